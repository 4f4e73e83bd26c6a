"""Gymnasium observations as features."""

from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from budgetrl.base.errors import InputError
from budgetrl.core.feature_states import flattened
from budgetrl.core.features import MOST_FEATURES, Features, Kind
from budgetrl.io.gym.spaces import Element, ranges_of

_MOST_LISTED = 10**8  # combinations of an integer `Box`


def needs_features(space: spaces.Space[Element]) -> bool:
    """Whether its elements cannot be listed."""
    if isinstance(space, spaces.Tuple):
        return any(map(needs_features, space))
    if isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "iub":
        return bool(np.log1p(space.high.astype(float) - space.low).sum() > np.log(_MOST_LISTED))
    return isinstance(space, spaces.Box | spaces.Dict | spaces.Text)


class Described:
    """Has the interface of `Tabular`. An observation is a state as it stands, since `Features` flatten it."""

    def __init__(self, space: spaces.Space[Element]) -> None:
        kinds = list(_kinds(space))
        if len(kinds) > MOST_FEATURES:
            raise InputError(
                f"{space} has {len(kinds):,} coordinates, and at most {MOST_FEATURES:,} can be features"
            )
        self._names = [name or "x" for name, _ in flattened(_skeleton(space))]
        self.labels = Features(dict(zip(self._names, kinds, strict=True)))

    def label(self, element: Element) -> object:
        if isinstance(element, np.ndarray) and element.size == len(self._names):
            return dict(zip(self._names, element.ravel().tolist(), strict=True))
        return {name or "x": value for name, value in flattened(element)}


class _Number(spaces.Box):
    """Any number, or NaN for a missing one."""

    def __init__(self) -> None:
        super().__init__(-np.inf, np.inf, (), np.float64)

    def contains(self, x: object) -> bool:
        return np.ndim(value := np.asarray(x)) == 0 and np.can_cast(value.dtype, np.float64)


def space_of(features: Features) -> spaces.Dict:
    kinds = features.kinds.items()
    return spaces.Dict([(name, _Number() if kind is float else spaces.Text(100)) for name, kind in kinds])


def _skeleton(space: spaces.Space[Element]) -> object:
    """Has the form of an element."""
    if isinstance(space, spaces.Dict):
        return {key: _skeleton(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_skeleton, space))
    return np.zeros(space.shape) if space.shape else 0


def _kinds(space: spaces.Space[Element]) -> Iterator[Kind]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from _kinds(part)
    elif isinstance(space, spaces.Discrete):
        yield range(int(space.start), int(space.start + space.n))
    elif isinstance(space, spaces.MultiDiscrete):
        yield from ranges_of(space)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield from [float] * int(np.prod(space.shape))
    elif isinstance(space, spaces.Text):
        yield str
    else:
        raise InputError(f"{space} is not supported: use Box, Dict, Tuple, Text or a discrete space")
