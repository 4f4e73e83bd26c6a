"""Which of a table's columns is which, however its header is spelt."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from budgetrl.base.errors import InputError
from budgetrl.storage.cells import from_cell

_ALIASES = {
    "idstatefrom": "state",
    "idaction": "action",
    "idstateto": "next_state",
    "nextstate": "next_state",
    "prob": "probability",
    "rewards": "reward",
    "costs": "cost",
    "terminal": "terminated",
    "done": "terminated",
}


# A layout names a column of the user's own by its title, after one of these.
NUMBER, LABEL = "number:", "label:"


def title_of(column: str) -> str:
    return column.partition(":")[2] if column.startswith((NUMBER, LABEL)) else column


def standard(title: str) -> str:
    """`Next State` is next_state, `Cost (EUR)` is cost, and `COST_FUEL` is cost_fuel."""
    title = title.strip().strip('"')
    if title.startswith("cost_"):
        return title
    name = re.sub(r"[\s_-]+", "_", re.sub(r"[(\[].*[)\]]$", "", title).strip().lower())
    return _ALIASES.get(name, name)


def is_cost(name: str) -> bool:
    return name == "cost" or name.startswith("cost_")


def cost_column(name: str) -> str:
    return name if name == "cost" else f"cost_{name}"


class Layout(NamedTuple):
    """The columns of a kind of table, besides its costs."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    is_states: bool = False  # Such a table has no costs, and a row counts even if all its states are missing.

    def likeness(self, titles: Sequence[str]) -> float:
        """How many of the titles are required, or 0 if too few are for this to be the header."""
        wanted = {standard(title_of(column)) for column in self.required}
        found = [name for name in map(standard, titles) if name in wanted]
        return len(found) * (len(set(found)) >= min(2, len(wanted) - self.is_states))

    def locate(self, titles: Sequence[str]) -> dict[str, int]:
        """The position of each column of this layout. Others are ignored, unless they look like a typo."""
        names, listed = self._names(titles), self.required + self.optional
        found: dict[str, int] = {}
        for position, name in enumerate(names):
            is_known = name in listed or (is_cost(name) and not self.is_states)
            if is_known and found.setdefault(name, position) != position:
                raise InputError(
                    f"columns {found[name] + 1} and {position + 1} both stand for {title_of(name)!r}"
                )
        if missing := [title_of(name) for name in self.required if name not in found]:
            raise InputError(f"no column named {', '.join(missing)}; the columns are {list(titles)[:20]}")
        absent = [name for name in self.optional if name not in found and name == title_of(name)]
        absent += [] if self.is_states or any(map(is_cost, found)) else ["cost"]
        for name, title in zip(names, titles, strict=True):
            close = difflib.get_close_matches(name, absent, 1, 0.75)
            if name not in found and (close or ("cost" in name and "cost" in absent)):
                meant = close[0] if close else "cost"
                raise InputError(f"column {title!r} is not known: rename it {meant!r}, or remove it")
        return found

    def _names(self, titles: Sequence[str]) -> list[str]:
        """A column of the user's own goes to its exact title, and failing that to one that is spelt alike."""
        own = {
            title_of(column): column for column in self.required + self.optional if title_of(column) != column
        }
        titles = [from_cell(title.strip().strip('"')) for title in titles]
        alike = {standard(title): column for title, column in own.items() if title not in titles}
        return [own.get(title) or alike.get(standard(title), standard(title)) for title in titles]
