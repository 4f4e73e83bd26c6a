"""Which of a table's columns is which, however its header is spelt."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from budgetrl.base.errors import InputError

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

    def locate(self, titles: Sequence[str]) -> dict[str, int]:
        """The position of each column of this layout. Others are ignored, unless they look like a typo."""
        names = [standard(title) for title in titles]
        found: dict[str, int] = {}
        for position, name in enumerate(names):
            is_known = name in self.required + self.optional or is_cost(name)
            if is_known and found.setdefault(name, position) != position:
                raise InputError(f"columns {found[name] + 1} and {position + 1} both stand for {name!r}")
        if missing := [name for name in self.required if name not in found]:
            raise InputError(f"no column named {', '.join(missing)}; the columns are {list(titles)[:20]}")
        absent = [name for name in self.optional if name not in found]
        absent += [] if any(map(is_cost, found)) else ["cost"]
        for name, title in zip(names, titles, strict=True):
            close = difflib.get_close_matches(name, absent, 1, 0.75)
            if name not in found and (close or ("cost" in name and "cost" in absent)):
                meant = close[0] if close else "cost"
                raise InputError(f"column {title!r} is not known: rename it {meant!r}, or remove it")
        return found
