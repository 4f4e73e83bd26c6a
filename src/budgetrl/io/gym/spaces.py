"""Gymnasium spaces as lists of labels."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, floats, require_memory
from budgetrl.base.errors import InputError
from budgetrl.core.labels import Label, Labels

# An observation or an action in the form that the user's environment has for it, which its space decides.
Element: TypeAlias = Any
# The edges of the bins, for each continuous coordinate of a space.
Bins = Iterable[ArrayLike]


class Tabular:
    """A label for each element of a space: its number for `Discrete`, and else a flat tuple of numbers.

    `bins` holds the edges for each continuous coordinate, whose number is that of `np.digitize`.
    """

    def __init__(self, kind: str, space: spaces.Space[Element], bins: Bins | None = None) -> None:
        self._space = space
        edges = iter([] if bins is None else [_edges(each) for each in bins])
        self._axes = list(_axes(space, edges))
        if next(edges, None) is not None:
            raise InputError(f"bins has more lists of edges than {space} has continuous coordinates")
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
        return _build(self._space, iter(label if isinstance(label, tuple) else [label]).__next__)


def _edges(given: ArrayLike) -> Array:
    edges = floats("bins", given)
    if edges.ndim != 1 or (np.diff(edges) <= 0).any():
        raise InputError(f"bins must hold a list of rising edges for each coordinate, not {given!r}")
    return edges


def ranges_of(space: spaces.MultiDiscrete) -> Iterator[range]:
    start = getattr(space, "start", 0 * space.nvec)  # Gymnasium 0.28 has none.
    return map(range, start.ravel(), (start + space.nvec).ravel())


def _axes(space: spaces.Space[Element], edges: Iterator[Array]) -> Iterator[range | Array]:
    if isinstance(space, spaces.Tuple):
        for part in space:
            yield from _axes(part, edges)
    elif isinstance(space, spaces.Discrete):
        yield range(int(space.start), int(space.start + space.n))
    elif isinstance(space, spaces.MultiDiscrete):
        yield from ranges_of(space)
    elif isinstance(space, spaces.MultiBinary):
        yield from [range(2)] * math.prod(space.shape)
    elif isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "iub":
        yield from (
            range(int(low), int(high) + 1) for low, high in zip(space.low.flat, space.high.flat, strict=True)
        )
    elif isinstance(space, spaces.Box):
        for _ in space.low.flat:
            if (given := next(edges, None)) is None:
                raise InputError(
                    f"{space} is continuous. Actions must be discrete, and bins for observations need a list "
                    f"of edges for each of the {space.low.size} coordinates"
                )
            yield given
    else:
        raise InputError(f"{space} is not supported: use Discrete, MultiDiscrete, MultiBinary, Box or Tuple")


def _flat(element: Element) -> list[float]:
    if isinstance(element, tuple):
        return [value for part in element for value in _flat(part)]
    return np.ravel(element).tolist()


def _build(space: spaces.Space[Element], next_coordinate: Callable[[], int]) -> Element:
    if isinstance(space, spaces.Tuple):
        return tuple(_build(part, next_coordinate) for part in space)
    if isinstance(space, spaces.Discrete):
        return next_coordinate()
    shape = space.shape or ()
    return np.array([next_coordinate() for _ in range(math.prod(shape))], space.dtype).reshape(shape)
