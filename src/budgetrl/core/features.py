"""States that are rows of numbers and categories, and their encoding as floats."""

import functools
import math
import numbers
import operator
import re
import reprlib
import unicodedata
import zlib
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, SupportsFloat, cast

import numpy as np

from budgetrl.base.checks import Array, unknown, whole_number
from budgetrl.base.errors import InputError
from budgetrl.core.labels import Label, Labels

LARGEST = 1e100  # so that squares stay finite
MOST_FEATURES = 2000
MOST_VECTOR_NUMBERS = 16_384  # in all the vectors of one `Features`


@dataclass(frozen=True)
class Vector:
    """Declare a feature that is many numbers in the same units, such as an embedding.

    Its value is a list or an array of that `length`, or None if it is missing as a whole. The vectors of one
    `Features` may have 16,384 numbers in all. They need episodes of one step.

    Examples:
        >>> import budgetrl as brl
        >>> states = brl.Features({"prompt": brl.Vector(384), "team": str})
        >>> spec = brl.Spec(states, ["small", "large"], 1, (0, 1), max_cost=1, action_max_costs=[0, 1])
        >>> brl.Agent(spec, episodes=1000, budget=0).act({"prompt": [0.05] * 384, "team": "search"})
        'small'
    """

    length: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", whole_number("a Vector's length", self.length, 1))
        if self.length > MOST_VECTOR_NUMBERS:
            raise InputError(f"a Vector has at most {MOST_VECTOR_NUMBERS:,} numbers, not {self.length:,}")

    def __repr__(self) -> str:
        return f"Vector({self.length})"


Kind = type[float] | type[str] | Vector | Iterable[Hashable]


class Features:
    """Declare that a state is a row of numbers and categories. Give it to `Spec` as its `states`.

    A state is then a dictionary with these names. Any value may be None or NaN, for missing. As a spec's
    `actions`, it describes candidates that differ from request to request: see `Agent.act`.

    Args:
        kinds: a kind for each name. `float` is a number in any units. A list is a fixed set of categories.
            `str` is an open set of categories, to which new values may come at any time. A `Vector` is an
            embedding.

    Examples:
        >>> import budgetrl as brl
        >>> states = brl.Features({"basket": float, "device": ["phone", "desktop"], "site": str})
        >>> spec = brl.Spec(states, [0, 2, 4], 1, (0, 30), max_cost=4, action_max_costs=[0, 2, 4])
        >>> agent = brl.Agent(spec, episodes=1000, budget=0)
        >>> agent.act({"basket": 41.5, "device": "phone", "site": None})
        0
    """

    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        if not isinstance(kinds, Mapping) or len(kinds) > MOST_FEATURES:
            raise InputError(
                f"Features takes up to {MOST_FEATURES:,} names with their kinds, such as "
                f"{{'age': float, 'plan': ['free', 'paid'], 'city': str}}, not {reprlib.repr(kinds)}"
            )
        self.kinds = {name: _checked_kind(name, kind) for name, kind in kinds.items()}
        self._readers = [(name, _reader(name, kind)) for name, kind in self.kinds.items()]
        # A row of codes has one for each feature, and then the numbers of each vector.
        self._spans: dict[str, slice] = {}
        self._width = len(self.kinds)
        for name, kind in self.kinds.items():
            if isinstance(kind, Vector):
                self._spans[name] = slice(self._width, self._width + kind.length)
                self._width += kind.length
        if (count := self._width - len(self.kinds)) > MOST_VECTOR_NUMBERS:
            raise InputError(
                f"the vectors {reprlib.repr([*self._spans])} have {count:,} numbers in all, "
                f"and the most is {MOST_VECTOR_NUMBERS:,}"
            )

    def __repr__(self) -> str:
        shown = (kind.__name__ if isinstance(kind, type) else kind for kind in self.kinds.values())
        return f"Features({{{', '.join(f'{n!r}: {k}' for n, k in zip(self.kinds, shown, strict=True))}}})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Features) and features_to_json(self) == features_to_json(other)


def _checked_kind(name: str, kind: Kind) -> type[float] | type[str] | Vector | Labels:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a feature's name must be a non-empty string, not {name!r}")
    if isinstance(kind, Vector):
        return kind
    if isinstance(kind, type) and issubclass(kind, numbers.Real | str):
        return str if issubclass(kind, str) else float
    if isinstance(kind, str | type | Mapping) or not isinstance(kind, Iterable):
        raise InputError(
            f"feature {name!r} must be float, str, a list of categories or a Vector(length), not {kind!r}"
        )
    listed = [each for each in kind if each is not None]
    # A set's order differs between processes, and a seed must fix the run.
    return Labels(
        f"{name!r} value", sorted(listed, key=repr) if isinstance(kind, set | frozenset) else listed
    )


def _reader(name: str, kind: type | Vector | Labels) -> Callable[[object], tuple[Label, float]]:
    if isinstance(kind, Vector):
        return partial(_vector, name, kind.length)
    if isinstance(kind, Labels):
        return partial(_listed_category, kind)
    return partial(_number if kind is float else _open_category, name)


_MISSING = None, math.nan
_RESPELT = re.compile(rb"(?i)-?\d+\.0|true|false")


def is_missing(value: object) -> bool:
    is_nan = isinstance(value, float | np.floating) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")  # those of pandas


def _number(name: str, value: object) -> tuple[Label, float]:
    if type(value) is float and -LARGEST <= value <= LARGEST:
        return value, value
    try:
        number = (
            math.inf if isinstance(value, str | bytes | np.ndarray) else float(cast(SupportsFloat, value))
        )
    except (TypeError, ValueError, OverflowError):
        number = math.nan if is_missing(value) else math.inf
    if abs(number) > LARGEST:
        raise InputError(
            f"feature {name!r} must be a finite number within ±{LARGEST:g}, or None, "
            f"not {reprlib.repr(value)}"
        )
    return _MISSING if number != number else (number, number)


def _vector(name: str, length: int, value: object) -> tuple[Label, float]:
    """As an array. Its own code only tells that it was given."""
    if is_missing(value):
        return _MISSING
    try:
        given = np.asarray(value)
    except (TypeError, ValueError):
        given = np.array("")
    if given.dtype.kind not in "biuf" or not given.ndim:
        found = reprlib.repr(value)
    elif given.shape != (length,):
        found = f"{len(given):,} of them" if given.ndim == 1 else f"an array of shape {given.shape}"
    elif not abs(given := given.astype(float, copy=False)).max() <= LARGEST:
        at = int(np.argmin(abs(given) <= LARGEST))
        found = f"one with {given[at]} at position {at}"
    else:
        return given, 1.0
    raise InputError(
        f"feature {name!r} must be a list or array of {length:,} finite numbers within ±{LARGEST:g}, "
        f"or None if it is missing as a whole, not {found}"
    )


def _listed_category(categories: Labels, value: object) -> tuple[Label, float]:
    if is_missing(value):
        return _MISSING
    position = categories.index(value)
    return categories[position], position


def _open_category(name: str, value: object) -> tuple[Label, float]:
    """The code is the text's CRC-32, so nothing has to remember which values have been seen.

    A value must keep its code through a CSV file, where 7 may become 7.0, and true may become True.
    A UUID, an interval or a period counts as its text, as it does in a table.
    """
    if not isinstance(value, str):
        if is_missing(value):
            return _MISSING
        is_whole = isinstance(value, numbers.Real) and value % 1 == 0
        if not is_whole and (
            isinstance(value, numbers.Number | Iterable) or type(value).__str__ is object.__str__
        ):
            raise InputError(
                f"feature {name!r} must be text, a whole number or None, not {reprlib.repr(value)}"
            )
        value = str(int(cast(int, value)) if is_whole and not isinstance(value, bool) else value)
    encoded = unicodedata.normalize("NFKC", value).strip().encode(errors="replace")
    if _RESPELT.fullmatch(encoded):
        encoded = encoded.lower().removesuffix(b".0")
    return (encoded.decode(), zlib.crc32(encoded)) if encoded else _MISSING


@functools.lru_cache(2**16, typed=True)
def key_code(key: Label) -> float:
    """Of a candidate's key, which is an open category."""
    return _open_category("key", str(key))[1]


def column_codes(features: Features, name: str, values: Iterable[object]) -> Array:
    """(N,) for one feature."""
    read = _reader(name, features.kinds[name])
    return np.array([read(value)[1] for value in values], float)


def row_width(features: Features) -> int:
    """d: a code for each feature, and then the numbers of each vector."""
    return features._width


def vector_columns(features: Features) -> Mapping[str, slice]:
    """Where each vector's numbers stand in a row. They are NaN if it is missing."""
    return features._spans


def vector_spans(features: object, first: int = 0) -> Array:
    """(n, 2) where each vector begins and ends, if the row begins at `first`. Only `Features` have any."""
    spans = features._spans.values() if isinstance(features, Features) else ()
    return first + np.array([(each.start, each.stop) for each in spans], np.int64).reshape(-1, 2)


def feature_columns(features: Features) -> dict[str, Array]:
    """All the positions of each feature in a row."""
    return {name: np.r_[j, features._spans.get(name, slice(0, 0))] for j, name in enumerate(features.kinds)}


def is_category(features: Features) -> Array:
    """(d,)."""
    flags = [kind is str or isinstance(kind, Labels) for kind in features.kinds.values()]
    return np.pad(np.array(flags, bool), (0, features._width - len(flags)))


def require_one_step(features: Features, horizon: float) -> None:
    """No model says how a vector moves."""
    if features._spans and horizon != 1:
        raise InputError(
            f"the feature {next(iter(features._spans))!r} is a Vector, which needs episodes of one step. "
            "With several steps, give a few of its principal components as numbers"
        )


def features_to_json(features: Features) -> list[tuple[str, str | int | list[Label]]]:
    """A vector is its length."""
    return [
        (
            name,
            kind.__name__ if isinstance(kind, type) else kind.length if isinstance(kind, Vector) else [*kind],
        )
        for name, kind in features.kinds.items()
    ]


def features_from_json(saved: Iterable[tuple[str, str | int | list[Label]]]) -> Features:
    types: dict[str, Kind] = {"float": float, "str": str}
    return Features(
        {
            name: types[kind] if isinstance(kind, str) else Vector(kind) if isinstance(kind, int) else kind
            for name, kind in saved
        }
    )


class FeatureState(NamedTuple):
    """A state that has been checked."""

    values: list[Label]  # of each feature, as the user would write it, or None if it is missing
    codes: Array  # its row: a number, a category's position or hash, or NaN; and then the vectors


class TableRow:
    """A `FeatureState` from a table. Its values are made when asked for, to save memory."""

    __slots__ = ("_features", "_texts", "codes")

    def __init__(self, features: Features, codes: Array, texts: tuple[str, ...]) -> None:
        """`texts` are the cells of the open categories."""
        self._features, self.codes, self._texts = features, codes, texts

    @property
    def values(self) -> list[Label]:
        features, texts = self._features, iter(self._texts)
        values: list[Label] = []
        for (name, kind), code in zip(features.kinds.items(), self.codes.tolist(), strict=False):
            if kind is str:
                values.append(_open_category(name, next(texts))[0])
            elif code != code or kind is float:
                values.append(None if code != code else code)
            else:
                values.append(
                    kind[int(code)]
                    if isinstance(kind, Labels)
                    else tuple(self.codes[features._spans[name]].tolist())
                )
        return values


def checked_state(features: Features, state: object) -> FeatureState:
    """From anything with `keys` and values by key, such as a dictionary; or from an observation."""
    given = cast(Mapping[str, object], {} if state is None and not features.kinds else state)
    try:  # `contextlib.suppress` would add a microsecond.
        if len(given) == len(features.kinds):
            return _read(features, given)
    except (LookupError, TypeError, InputError):
        pass
    if len(features.kinds) == len(features._spans) == 1 and not hasattr(state, "keys"):
        return _read(features, as_dict(features, [state]))
    if isinstance(state, str) or not (hasattr(state, "keys") or isinstance(state, Sequence | np.ndarray)):
        if len(features.kinds) == 1:
            return _read(features, as_dict(features, [state]))
        raise InputError(
            f"a state must be a dictionary with the features {reprlib.repr(list(features.kinds))}, "
            f"not {reprlib.repr(state)}"
        )
    if features._spans and not hasattr(state, "keys"):
        raise InputError(f"a state with the vector {next(iter(features._spans))!r} must be a dictionary")
    vectors = {name: given[name] for name in features._spans if name in given}
    given = dict(flattened(state, features.kinds)) | vectors
    if not hasattr(state, "keys"):
        if len(given) != len(features.kinds):
            raise InputError(
                f"the state has {len(given)} values for the features {reprlib.repr(list(features.kinds))}"
            )
        given = as_dict(features, given.values())
    if strangers := [name for name in given if name not in features.kinds]:
        raise unknown("feature", strangers[0], features.kinds)
    if absent := [name for name in features.kinds if name not in given]:
        raise InputError(
            f"the state lacks the feature {', '.join(map(repr, absent[:9]))}. "
            "Give None where a value is not known"
        )
    return _read(features, given)


def _read(features: Features, given: Mapping[str, object]) -> FeatureState:
    pairs = [read(given[name]) for name, read in features._readers]
    values, codes = [value for value, _ in pairs], [code for _, code in pairs]
    if not features._spans:
        return FeatureState(values, np.array(codes, float))
    row = np.empty(features._width)
    row[: len(codes)] = codes
    for j, name in enumerate(features.kinds):
        if span := features._spans.get(name):
            row[span] = math.nan if values[j] is None else values[j]
            values[j] = None if values[j] is None else tuple(values[j].tolist())
    return FeatureState(values, row)


def checked_rows(features: Features, rows: Sequence[object]) -> tuple[list[Sequence[Label]], Array]:
    """The values and the (N, d) codes of many states. An error does not say which one is at fault.

    Plain dictionaries are read a feature at a time, which is quicker.
    """
    plain = cast(Sequence[Mapping[str, object]], rows)
    try:
        is_plain = {*map(type, rows)} == {dict} and {*map(len, plain)} == {len(features.kinds)}
        if is_plain and features.kinds and not features._spans:
            values, codes = zip(
                *(_read_column(features, *each, plain) for each in features._readers), strict=True
            )
            return list(zip(*values, strict=True)), np.array(codes, float).T
    except (KeyError, OverflowError, InputError):
        pass
    states = [checked_state(features, row) for row in rows]
    return [each.values for each in states], np.reshape(
        [each.codes for each in states], (len(rows), features._width)
    )


def _read_column(
    features: Features,
    name: str,
    read: Callable[[object], tuple[Label, float]],
    rows: Sequence[Mapping[str, object]],
) -> tuple[Sequence[Label], Sequence[float]]:
    cells = list(map(operator.itemgetter(name), rows))
    if features.kinds[name] is float and {*map(type, cells)} <= {float, int, np.float64}:
        codes = list(map(float, cast(list[float], cells)))
        if math.hypot(*codes) <= LARGEST:
            return codes, codes
    return cast(tuple[Sequence[Label], Sequence[float]], tuple(zip(*map(read, cells), strict=True)))


def flattened(value: object, whole: Container[str] = (), name: str = "") -> Iterator[tuple[str, object]]:
    """The single values in nested dictionaries and arrays, with names such as `x[0]` and `car.fuel`.

    A value whose name is in `whole` is not taken apart, unless it is an array of one number.
    """
    if isinstance(value, np.ndarray):
        value = value.item() if value.size == 1 and name else value.ravel().tolist()
    if name not in whole and hasattr(value, "keys"):
        for key in value.keys():  # noqa: SIM118 (a pandas row iterates over its values)
            yield from flattened(
                cast(Mapping[str, object], value)[key], whole, f"{name}.{key}" if name else str(key)
            )
    elif name not in whole and isinstance(value, list | tuple):
        for position, part in enumerate(value):
            yield from flattened(part, whole, f"{name or 'x'}[{position}]")
    else:
        yield name, value


def state_of_values(features: Features, values: Sequence[Label]) -> FeatureState:
    """From a saved `FeatureState.values`, in which tuples have become lists."""
    return checked_state(
        features, as_dict(features, [tuple(v) if isinstance(v, list) else v for v in values])
    )


def as_dict(features: Features, values: Iterable[Label]) -> dict[str, Label]:
    return dict(zip(features.kinds, values, strict=True))
