"""The ledgers of the hard caps whose scope is narrower than the run, as the rows of one table.

Each has a *name*: its scope, and which one of that scope it is. A period's is its start and end.
"""

from collections.abc import Hashable
from typing import NamedTuple

import msgspec
import numpy as np

from budgetrl.accounting.calendars import Period
from budgetrl.accounting.ledger import Ledger, add_up
from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined
from budgetrl.core.limits import Amount, Scope

KEPT_PERIODS, _KEPT_SPANS = 400, 32


class Name(NamedTuple):
    scope: Scope
    which: Hashable


class Span(msgspec.Struct):
    """Periods that no longer have a ledger each. Each counts as having spent as much as the fullest."""

    start: float
    end: float
    most: list[Amount]


def empty_table(rows: int, costs: int) -> Array:
    return np.zeros((rows, len(Ledger._fields), costs))


@inlined
def ledger_at(table: Array, row: int) -> Ledger:
    return Ledger(table[row, 0], table[row, 1], table[row, 2], table[row, 3])


def spent_before(spans: list[Span], period: Period) -> Array | float:
    """What a period with no ledger of its own must be taken to have spent."""
    overlapping = [each.most for each in spans if each.start < period[1] and period[0] < each.end]
    return np.max(overlapping, axis=0) if overlapping else 0.0


def with_period(spans: list[Span], period: Period, ledger: Ledger) -> list[Span]:
    """If there are too many, the two closest become one. So the time up to a far-off date stays unspent."""
    most = list(map(add_up, ledger.spent.tolist(), ledger.reserved.tolist()))
    spans = sorted([*spans, Span(*period, most)], key=lambda each: each.start)
    if len(spans) > _KEPT_SPANS:
        k = min(range(len(spans) - 1), key=lambda k: spans[k + 1].start - spans[k].end)
        a, b = spans[k : k + 2]
        spans[k : k + 2] = [Span(a.start, max(a.end, b.end), list(map(max, a.most, b.most)))]
    return spans
