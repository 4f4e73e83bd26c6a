"""What each period has spent, so that a clock that returns to one finds only what is left of its cap."""

from typing import NamedTuple

import numpy as np

from budgetrl.accounting.ledger import Ledger, add_up
from budgetrl.base.checks import Array

KEPT_PERIODS, _KEPT_SPANS = 400, 32

Period = tuple[float, float]  # its start and end


class Span(NamedTuple):
    """Periods that no longer have a ledger each."""

    start: float
    end: float
    most: Array  # (M,) None of them has spent more.


class PeriodLedgers(NamedTuple):
    recent: dict[Period, Ledger]  # in the order in which they were last entered
    older: list[Span]  # by their starts

    def of(self, period: Period, budget: Array) -> Ledger:
        """The period's ledger under this cap. If it is a recent one, the two share their sums."""
        if period in self.recent:
            return self.recent[period]._replace(budget=budget.copy())
        ledger = Ledger.opening(budget)
        for span in self.older:
            if span.start < period[1] and period[0] < span.end:
                np.maximum(ledger.spent, span.most, out=ledger.spent)
        return ledger

    def at(self, time: float) -> Ledger | None:
        return next(
            (each for (start, end), each in reversed(self.recent.items()) if start <= time < end), None
        )

    def entering(self, period: Period, ledger: Ledger) -> "PeriodLedgers":
        recent = {other: each for other, each in self.recent.items() if other != period} | {period: ledger}
        if len(recent) <= KEPT_PERIODS:
            return PeriodLedgers(recent, self.older)
        dropped = recent.pop(oldest := next(iter(recent)))
        most = np.array(list(map(add_up, dropped.spent, dropped.reserved)))
        return PeriodLedgers(recent, _joined([*self.older, Span(*oldest, most)]))


def _joined(spans: list[Span]) -> list[Span]:
    """If there are too many, the two closest become one. So the time up to a far-off date stays unspent."""
    spans = sorted(spans, key=lambda each: each.start)
    if len(spans) > _KEPT_SPANS:
        k = min(range(len(spans) - 1), key=lambda k: spans[k + 1].start - spans[k].end)
        a, b = spans[k : k + 2]
        spans[k : k + 2] = [Span(a.start, max(a.end, b.end), np.maximum(a.most, b.most))]
    return spans
