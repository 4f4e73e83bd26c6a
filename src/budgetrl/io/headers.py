"""Which of a table's columns is which, however its header is spelt."""

import difflib
import re
from collections.abc import Mapping, Sequence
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


# A layout names a column of the user's own by its title, after one of these. For EITHER, its cells decide.
NUMBER, LABEL, EITHER = "number:", "label:", "either:"
UNKNOWN = "outcome_unknown"
FLAGS = ("terminated", "truncated", "began_earlier", UNKNOWN)
PROBABILITY = "logged_probability"  # of a log's action, as opposed to a model's outcome
GROUP, WEIGHT = "logged_group", "sample_weight"
_DATUM = re.compile(r"^[-+]?\d[-\d.,:/ ]*$|\w@\w")


def title_of(column: str) -> str:
    return column.partition(":")[2] if column.startswith((NUMBER, LABEL, EITHER)) else column


def standard(title: str, aliases: Mapping[str, str] = _ALIASES) -> str:
    """`Next State` is next_state, `Cost (EUR)` is cost, and `COST_FUEL` is cost_fuel."""
    title = title.strip().strip('"')
    if title.startswith("cost_"):
        return title
    name = re.sub(r"[\s_-]+", "_", re.sub(r"[(\[].*[)\]]$", "", title).strip().lower())
    return aliases.get(name, name)


def is_cost(name: str) -> bool:
    return name == "cost" or name.startswith("cost_")


def cost_column(name: str) -> str:
    return name if name == "cost" else f"cost_{name}"


class Layout(NamedTuple):
    """The columns of a kind of table."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    is_states: bool = False  # In such a table a row counts even if all its states are missing.
    has_costs: bool = True  # whether it takes the columns `cost` and `cost_<name>`
    is_export: bool = False  # A number in an exported log always has a point, so 7 is a category there.
    titles: Mapping[str, str] = {}  # that the user gave for some of the columns
    synonyms: Mapping[str, Sequence[str]] = {}  # which serve where a column's own name is absent
    checked: tuple[str, ...] | None = None  # optional columns whose misspellings are refused; None for all

    def title(self, column: str) -> str:
        return self.titles.get(column, title_of(column))

    def likeness(self, titles: Sequence[str]) -> int:
        """How many of the titles are required, or 0 if too few are for this to be the header."""
        names = {standard(title) for title in titles}
        found = sum(
            not names.isdisjoint([standard(self.title(column)), *self.synonyms.get(column, ())])
            for column in self.required
        )
        return found * (found >= min(2, len(self.required) - self.is_states))

    def locate(self, titles: Sequence[str]) -> dict[str, int]:
        """The position of each column of this layout. Others are ignored, unless they look like a typo."""
        exact, names = [from_cell(title.strip().strip('"')) for title in titles], [*map(standard, titles)]
        found: dict[str, int] = {}

        def take(column: str, positions: list[int]) -> None:
            if len(positions) > 1:
                first, second = positions[:2]
                raise InputError(
                    f"columns {first + 1} and {second + 1} both stand for {self.title(column)!r}"
                )
            found.update({column: positions[0]} if positions else {})

        def free(*wanted: str) -> list[int]:
            taken = {position for column, position in found.items() if column != GROUP}
            return [i for i, name in enumerate(names) if name in wanted and i not in taken]

        listed = self.required + self.optional
        own = [column for column in listed if column in self.titles or title_of(column) != column]
        wanted = {*map(self.title, own)}
        for column in own:
            title, others = self.title(column), (pair for pair in enumerate(exact) if pair[1] not in wanted)
            same = [i for i, each in enumerate(exact) if each == title]
            take(column, same or [i for i, each in others if _is_spelt_alike(title, each)])
        costs = [name for name in dict.fromkeys(names) if is_cost(name) and self.has_costs]
        for column in (each for each in (*listed, *costs) if each not in own):
            take(column, free(column) or free(*self.synonyms.get(column, ())))
        if missing := [self.title(column) for column in self.required if column not in found]:
            raise InputError(f"no column named {', '.join(missing)}; {_shown(titles, bool(found))}")

        absent = [name for name in self.optional if name not in found and name == title_of(name)]
        absent = [name for name in absent if self.checked is None or name in self.checked]
        absent += ["cost"] * (self.has_costs and not any(map(is_cost, found)))
        for position in free(*names):
            close = difflib.get_close_matches(names[position], absent, 1, 0.75)
            if close or ("cost" in names[position] and "cost" in absent):
                meant = close[0] if close else "cost"
                raise InputError(
                    f"column {titles[position]!r} is not known: rename it {meant!r}, or remove it"
                    + ". Several costs are named like cost_money and cost_time" * (meant == "cost")
                )
        return found


def _is_spelt_alike(wanted: str, title: str) -> bool:
    """What the user put in brackets counts: x[1] is not x[2]."""
    brackets = ["".join(re.findall(r"[(\[].*[)\]]", each)).casefold() for each in (wanted, title)]
    return standard(wanted) == standard(title) and brackets[0] in ("", brackets[1])


def _shown(titles: Sequence[str], is_header: bool) -> str:
    """In a table with no header, these would be a customer's row."""
    if not is_header and sum(bool(_DATUM.search(title)) for title in titles) > len(titles) / 5:
        return "the first row looks like data, so add a header above it"
    others = f" and {len(titles) - 30} more" * (len(titles) > 30)
    return f"the columns are {[title[:60] for title in titles[:30]]}{others}"
