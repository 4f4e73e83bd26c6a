"""A user's state, checked against its `Features`."""

import contextlib
import reprlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from budgetrl.base.checks import unknown
from budgetrl.base.errors import InputError
from budgetrl.core.features import Features
from budgetrl.core.labels import Label


class FeatureState(NamedTuple):
    """A state that has been checked. Each list has an entry for each feature."""

    values: list[Label]  # as the user would write them, with None for a missing one
    codes: list[float]  # a number, a category's position or hash, or NaN


def checked_state(features: Features, state: object) -> FeatureState:
    """From anything with `keys` and values by key, such as a dictionary; or from an observation."""
    given = cast(Mapping[str, object], state)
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
    values, codes = zip(*[read(given[name]) for name, read in features._readers], strict=True)
    return FeatureState(list(values), list(codes))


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
