"""A log's actions: labels, or numbers in a range."""

from typing import Literal, NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, warn
from budgetrl.core.actions import Range
from budgetrl.core.bands import Bands
from budgetrl.core.features import LARGEST
from budgetrl.core.labels import Labels
from budgetrl.core.limits import snapped
from budgetrl.io.tables.column import Column, labels_in
from budgetrl.io.tables.table import Table

ActionKind = Range | Literal["listed"] | None
_FRACTION = r"^[-+−\p{Sc}\s]*\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)?[%\p{Sc}\s]*$"
_MANY, _SOME = 100, 20  # distinct amounts, from which on they are a range; or where few rows share one


class TakenActions(NamedTuple):
    labels: Labels  # of a range, its bands; or only 0, if an action has several numbers
    taken: Array  # (N,) positions among those
    within: Range | None = None
    numbers: Array | None = None  # (N, n)
    bands: Bands | None = None

    @property
    def note(self) -> str:
        if self.bands is None:
            return ""
        return (
            f"The actions are numbers, which are judged in {len(self.labels)} bands. Each band is named by "
            "its mean, and a policy that takes other amounts is moved along the slope between the bands."
        )


def action_titles(count: int) -> list[str]:
    """The usual names of the columns that hold an action's numbers."""
    return [f"action_{j}" for j in range(count)] if count > 1 else ["action"]


def actions_in(table: Table, kind: ActionKind) -> TakenActions:
    columns = [table["action"]]
    while (name := f"action_{len(columns)}") in table:
        columns.append(table[name])
    if not (isinstance(kind, Range) or len(columns) > 1 or (kind is None and _are_amounts(columns[0]))):
        labels, (taken,) = labels_in("action", columns[0])
        if kind is None and len(labels) > _SOME and _has_fractions(columns[0]):
            warn(
                f"{table.name}: the actions are read as {len(labels)} separate labels. If they are amounts, "
                'give actions=brl.Range(least, greatest); if not, actions="listed"'
            )
        return TakenActions(labels, taken)

    numbers = np.column_stack([column.numbers(largest=LARGEST) for column in columns])
    if not isinstance(kind, Range):
        if not np.ptp(numbers, axis=0).all():
            raise InputError(
                f"{table.name}: a column of the action never varies: give actions=brl.Range(...)"
            )
        kind = Range(*(np.squeeze(end(axis=0)) for end in (numbers.min, numbers.max)))
    if kind.low.size != len(columns):
        raise InputError(
            f"{table.name}: an action in {kind} has {kind.low.size} numbers, and the log has {len(columns)}. "
            f"Name their columns as `action`, or call them {', '.join(action_titles(kind.low.size)[:3])}"
        )
    numbers = snapped(numbers, kind.low.ravel(), kind.high.ravel())
    for column, values, low, high in zip(columns, numbers.T, kind.low.flat, kind.high.flat, strict=True):
        column.refuse((values < low) | (values > high), f"from {low:g} to {high:g}")
    if len(columns) > 1:
        return TakenActions(Labels("action", 1), np.zeros(len(table), np.int32), kind, numbers)
    bands = Bands.of(numbers[:, 0])
    return TakenActions(bands.labels(), bands.positions(numbers[:, 0]).astype(np.int32), kind, numbers, bands)


def _are_amounts(column: Column) -> bool:
    """Whole numbers may be ids, and a few fractions a list. A stray word among amounts is refused later."""
    distinct = len(column.coded()[0])
    return (distinct > _MANY or distinct > max(_SOME, len(column.table) / 2)) and _has_fractions(column)


def _has_fractions(column: Column) -> bool:
    distinct = column.coded()[0]
    return distinct.str.contains(_FRACTION).sum() > len(distinct) / 3
