"""Gymnasium spaces as lists of labels, or as features. Both go by a space's single coordinates."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, floats, require_memory
from budgetrl.base.errors import InputError
from budgetrl.core.actions import Range
from budgetrl.core.features import MOST_FEATURES, Features, flattened
from budgetrl.core.labels import Label, Labels

# An observation or an action in the form that the user's environment has for it, which its space decides.
Element: TypeAlias = Any
# The edges of the bins, for each continuous coordinate of a space.
Bins = Iterable[ArrayLike]

_MOST_LISTED = 10**8  # combinations of an integer `Box`


def _coordinates(space: spaces.Space[Element], box_has_numbers: bool = False) -> Iterator[range | type]:
    """The values that each can take: a range, `float` or `str`."""
    match space:
        case spaces.Dict() | spaces.Tuple():
            for part in space.values() if isinstance(space, spaces.Dict) else space:
                yield from _coordinates(part, box_has_numbers)
        case spaces.Discrete():
            yield range(int(space.start), int(space.start + space.n))
        case spaces.MultiDiscrete():
            start = getattr(space, "start", 0 * space.nvec)  # Gymnasium 0.28 has none.
            yield from map(range, start.ravel(), (start + space.nvec).ravel())
        case spaces.MultiBinary():
            yield from [float if box_has_numbers else range(2)] * math.prod(space.shape)
        case spaces.Box() if box_has_numbers or np.dtype(space.dtype).kind not in "iub":
            yield from [float] * math.prod(space.shape)
        case spaces.Box():
            yield from (range(int(low), int(high) + 1) for low, high in np.broadcast(space.low, space.high))
        case spaces.Text():
            yield str
        case _:
            raise InputError(f"{space} is not supported: use Box, Dict, Tuple, Text or a discrete space")


def _element(space: spaces.Space[Element], coordinates: Iterator[int]) -> Element:
    if isinstance(space, spaces.Dict):
        return {key: _element(part, coordinates) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_element(part, coordinates) for part in space)
    if space.shape is None or isinstance(space, spaces.Discrete):
        return next(coordinates)
    return np.fromiter(coordinates, space.dtype, math.prod(space.shape)).reshape(space.shape)


def needs_features(space: spaces.Space[Element]) -> bool:
    """Whether its elements cannot be listed."""
    if isinstance(space, spaces.Tuple):
        return any(map(needs_features, space))
    if isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "iub":
        return bool(np.log1p(space.high.astype(float) - space.low).sum() > np.log(_MOST_LISTED))
    return isinstance(space, spaces.Box | spaces.Dict | spaces.Text)


class ListedSpace:
    """A label for each element of a space: its number for `Discrete`, and else a flat tuple of numbers.

    `bins` holds the edges for each continuous coordinate, whose number is that of `np.digitize`.
    """

    def __init__(self, kind: str, space: spaces.Space[Element], bins: Bins | None = None) -> None:
        self._space, coordinates = space, [*_coordinates(space)]
        if _has_names(space):
            raise InputError(
                f"{space} is not supported: use Discrete, MultiDiscrete, MultiBinary, Box or Tuple"
            )
        edges, continuous = [] if bins is None else [*map(_edges, bins)], coordinates.count(float)
        if len(edges) > continuous:
            raise InputError(f"bins has more lists of edges than {space} has continuous coordinates")
        if len(edges) < continuous:
            raise InputError(
                f"{space} is continuous, so its {kind}s cannot be listed without bins: a list of edges for "
                f"each of the {continuous} coordinates"
            )
        self._axes = [each if isinstance(each, range) else edges.pop(0) for each in coordinates]
        ranges = [axis if isinstance(axis, range) else range(len(axis) + 1) for axis in self._axes]
        count = math.prod(axis.stop - axis.start for axis in ranges)
        require_memory(f"the {count:,} {kind}s of {space}", 250 * count)
        if isinstance(space, spaces.Discrete):
            self.labels = Labels(kind, count if space.start == 0 else ranges[0])
        else:
            self.labels = Labels(kind, itertools.product(*ranges))

    def label(self, element: Element) -> Label:
        if isinstance(self._space, spaces.Discrete):
            return element.item() if isinstance(element, np.generic | np.ndarray) else element
        return tuple(
            value if isinstance(axis, range) else int(axis.searchsorted(value, side="right"))
            for value, axis in zip(_flat(element), self._axes, strict=True)
        )

    def element(self, label: Label) -> Element:
        return _element(self._space, iter(label if isinstance(label, tuple) else [label]))


class RangeSpace:
    """Has the interface of `ListedSpace`, for actions in a `Box` of real numbers."""

    def __init__(self, space: spaces.Box) -> None:
        if not (space.is_bounded() and (space.low < space.high).all()):
            raise InputError(
                f"the actions {space} need finite ends, with each low below its high: give the environment "
                "an action_space with the ends that make sense"
            )
        self._space, self.labels = space, Range(space.low, space.high)

    def element(self, label: Label) -> Element:
        return np.array(label, self._space.dtype)


def action_space(space: spaces.Space[Element]) -> "ListedSpace | RangeSpace":
    if isinstance(space, spaces.Box) and np.dtype(space.dtype).kind == "f":
        return RangeSpace(space)
    if float in _coordinates(space):
        raise InputError(f"the actions {space} are not supported: continuous ones must be a single Box")
    return ListedSpace("action", space)


def _has_names(space: spaces.Space[Element]) -> bool:
    return (
        any(map(_has_names, space))
        if isinstance(space, spaces.Tuple)
        else isinstance(space, spaces.Dict | spaces.Text)
    )


def _edges(given: ArrayLike) -> Array:
    edges = floats("bins", given)
    if edges.ndim != 1 or (np.diff(edges) <= 0).any():
        raise InputError(f"bins must hold a list of rising edges for each coordinate, not {given!r}")
    return edges


def _flat(element: Element) -> list[float]:
    if isinstance(element, tuple):
        return [value for part in element for value in _flat(part)]
    return np.ravel(element).tolist()


class FeatureSpace:
    """Has the interface of `ListedSpace`. An observation is a state as it stands: `Features` flatten it."""

    def __init__(self, space: spaces.Space[Element]) -> None:
        kinds = [*_coordinates(space, box_has_numbers=True)]
        if len(kinds) > MOST_FEATURES:
            raise InputError(
                f"{space} has {len(kinds):,} coordinates, and at most {MOST_FEATURES:,} can be features"
            )
        self._names = [name or "x" for name, _ in flattened(_element(space, itertools.repeat(0)))]
        self.labels = Features(dict(zip(self._names, kinds, strict=True)))

    def label(self, element: Element) -> object:
        if isinstance(element, np.ndarray) and element.size == len(self._names):
            return dict(zip(self._names, element.ravel().tolist(), strict=True))
        return {name or "x": value for name, value in flattened(element)}
