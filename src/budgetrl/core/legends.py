"""What a page says about a built-in problem. None of it changes the problem's labels."""

from collections.abc import Sequence
from typing import NamedTuple


class GridMap(NamedTuple):
    """A state is cell·layers + layer."""

    places: Sequence[tuple[int, int]]  # the row and column of each cell
    marks: str  # a character for each cell, or "." for a plain one
    key: str  # what the marks mean
    symbols: str  # a character for each action
    layers: Sequence[str] = ("",)


class Legend(NamedTuple):
    reward: str
    cost: str
    actions: Sequence[str] = ()  # their names, where their labels are bare numbers
    grid_map: GridMap | None = None
