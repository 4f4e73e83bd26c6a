"""A table's header, however it is spelt and wherever it stands, and the raw cells below it."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.features import Kind

HEADER_WITHIN = 100  # lines
OTHER_NAMES: dict[str, Sequence[str]] = {
    "state": ["idstatefrom"],
    "action": ["idaction"],
    "next_state": ["idstateto", "nextstate"],
    "probability": ["prob"],
    "reward": ["rewards"],
    "cost": ["costs"],
    "terminated": ["terminal", "done"],
}


def standard(title: str) -> str:
    """`Next State` is next_state, `Cost (EUR)` is cost, and `COST_FUEL` is cost_fuel."""
    title = title.strip().strip('"')
    if title.startswith("cost_"):
        return title
    return re.sub(r"[\s_-]+", "_", re.sub(r"[(\[].*[)\]]$", "", title).strip().lower())


def is_cost(name: str) -> bool:
    return name == "cost" or name.startswith("cost_")


def cost_column(name: str) -> str:
    return name if name == "cost" else f"cost_{name}"


class Header(NamedTuple):
    """What tells the header of a kind of table from the lines above it."""

    expected: Sequence[str]
    other_names: Mapping[str, Sequence[str]] = OTHER_NAMES  # which serve where a column's own is absent

    def matches(self, titles: Sequence[str]) -> int:
        names = {*map(standard, titles)}
        spellings = ([name, *self.other_names.get(name, ())] for name in map(standard, self.expected))
        return sum(not names.isdisjoint(each) for each in spellings)

    def fits(self, titles: Sequence[str]) -> bool:
        return self.matches(titles) >= min(2, len(self.expected))

    def among(self, candidates: Sequence[Sequence[str]], place: str) -> int:
        """The first with the most expected titles. If none fits, the widest, so that an error can list it."""
        scores = [self.matches(cells) * self.fits(cells) for cells in candidates]
        if not any(scores):
            scores = [len(cells) * any(cells[1:] or cells) for cells in candidates]
        if not any(scores):
            raise InputError(
                f"{place} has no header in its first {HEADER_WITHIN} lines. "
                f"It needs the columns {', '.join(self.expected)}"
            )
        return scores.index(max(scores))


class Source(NamedTuple):
    """Titles and raw cells. A column is fetched when it is wanted, so only one at a time takes much room."""

    name: str
    titles: list[str]
    cells: Callable[[int], pl.Series]  # of the column at a position
    header_place: str
    row_place: str  # such as "log.csv, line", which a row's number follows
    row_numbers: Array
    separator: str = ""  # of a file whose cells are all text
    is_file: bool = True
    kinds: Mapping[str, Kind] = {}  # of the columns that a frame declares to be categories
