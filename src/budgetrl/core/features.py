"""States that are rows of numbers and categories, and their encoding as floats."""

import contextlib
import functools
import math
import numbers
import re
import reprlib
import unicodedata
import zlib
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, SupportsFloat, cast

import numpy as np

from budgetrl.base.checks import Array, unknown
from budgetrl.base.errors import InputError
from budgetrl.core.labels import Label, Labels

LARGEST = 1e100  # so that squares stay finite
MOST_FEATURES = 2000

Kind = type[float] | type[str] | Iterable[Hashable]


class Features:
    """Declare that a state is a row of numbers and categories. Give it to `Spec` as its `states`.

    A state is then a dictionary with these names. Any value may be None or NaN, for missing. As a spec's
    `actions`, it describes candidates that differ from request to request: see `Agent.act`.

    Args:
        kinds: a kind for each name. `float` is a number in any units. A list is a fixed set of categories.
            `str` is an open set of categories, to which new values may come at any time.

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

    def __repr__(self) -> str:
        shown = (kind if isinstance(kind, Labels) else kind.__name__ for kind in self.kinds.values())
        return f"Features({{{', '.join(f'{n!r}: {k}' for n, k in zip(self.kinds, shown, strict=True))}}})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Features) and features_to_json(self) == features_to_json(other)


def _checked_kind(name: str, kind: Kind) -> type[float] | type[str] | Labels:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a feature's name must be a non-empty string, not {name!r}")
    if isinstance(kind, type) and issubclass(kind, numbers.Real | str):
        return str if issubclass(kind, str) else float
    if isinstance(kind, str | type | Mapping) or not isinstance(kind, Iterable):
        raise InputError(f"feature {name!r} must be float, str or a list of categories, not {kind!r}")
    listed = [each for each in kind if each is not None]
    # A set's order differs between processes, and a seed must fix the run.
    return Labels(
        f"{name!r} value", sorted(listed, key=repr) if isinstance(kind, set | frozenset) else listed
    )


def _reader(name: str, kind: type | Labels) -> Callable[[object], tuple[Label, float]]:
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


def is_category(features: Features) -> Array:
    """(d,)."""
    return np.array([kind is not float for kind in features.kinds.values()], bool)


def features_to_json(features: Features) -> list[tuple[str, str | list[Label]]]:
    return [
        (name, list(kind) if isinstance(kind, Labels) else kind.__name__)
        for name, kind in features.kinds.items()
    ]


def features_from_json(saved: Iterable[tuple[str, str | list[Label]]]) -> Features:
    types: dict[str, Kind] = {"float": float, "str": str}
    return Features({name: types[kind] if isinstance(kind, str) else kind for name, kind in saved})


class FeatureState(NamedTuple):
    """A state that has been checked. Each list has an entry for each feature."""

    values: list[Label]  # as the user would write them, with None for a missing one
    codes: list[float]  # a number, a category's position or hash, or NaN


def checked_state(features: Features, state: object) -> FeatureState:
    """From anything with `keys` and values by key, such as a dictionary; or from an observation."""
    given = cast(Mapping[str, object], {} if state is None and not features.kinds else state)
    with contextlib.suppress(LookupError, TypeError, InputError):
        if len(given) == len(features.kinds):
            return _read(features, given)
    if isinstance(state, str) or not (hasattr(state, "keys") or isinstance(state, Sequence | np.ndarray)):
        if len(features.kinds) == 1:
            return _read(features, as_dict(features, [state]))
        raise InputError(
            f"a state must be a dictionary with the features {reprlib.repr(list(features.kinds))}, "
            f"not {reprlib.repr(state)}"
        )
    given = dict(flattened(state, features.kinds))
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
    return FeatureState([value for value, _ in pairs], [code for _, code in pairs])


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
