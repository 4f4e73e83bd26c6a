"""Requests that come as whole tables, such as one each week, and a forecast of the rows to come.

A table arrives all at once, so the hours say nothing of the next one. The gap between tables does.
"""

import math

import msgspec
import numpy as np

from budgetrl.accounting.calendars import PERIODS, Calendar, Period
from budgetrl.accounting.traffic import Forecast
from budgetrl.core.limits import Amount
from budgetrl.storage.archive import Count

_MOMENT = 1e-3  # seconds, within which the present table's rows come
_SPARE = 0.25  # of a gap. A table that would be due so near the end is not counted on.
_MOST_PERIODS = 400


class Tables(msgspec.Struct, frozen=True):
    """Those since the `first` of the latest period that had any."""

    first: Amount
    last: Amount
    count: Count
    rows: Count
    asked_after: Count  # the run's requests once the last one is in
    gap: Amount | None = None  # seconds, as the earlier ones have shown it
    usual_rows: Amount = 0.0

    @classmethod
    def after(
        cls,
        old: "Tables | None",
        calendar: Calendar,
        period: Period,
        now: float,
        rows: int,
        asked: int,
        to_come: float,
    ) -> "Tables":
        """With one more table. `to_come` are the requests that the user still expects, these included."""
        if old is None or now < old.first:
            is_told = to_come < math.inf and calendar.until is not None
            gap = (calendar.end - now) * rows / max(to_come, rows) if is_told else None
            return cls(now, now, 1, rows, asked + rows, gap, rows)
        seen = max((now - old.first) / old.count, _MOMENT), old.rows / old.count
        if old.first < period[0]:
            return cls(now, now, 1, rows, asked + rows, *seen)
        usual = (old.gap, old.usual_rows) if calendar.period or calendar.episodes else seen
        return cls(old.first, now, old.count + 1, old.rows + rows, asked + rows, *usual)

    def added_to(self, forecast: Forecast, calendar: Calendar, period: Period, asked: int) -> Forecast:
        now, end = forecast.edges[0], min(period[1], calendar.end)
        at_once = max(self.asked_after - asked, 0) * (now == self.last)
        so_far, rate = self.count * (self.first >= period[0]), 0.0
        if calendar.period:
            length = PERIODS[calendar.period]
            gap = self.gap or length / self.count
            in_each = max(round(length / gap), 1)
            in_rest, rate = (
                in_each - so_far,
                self.usual_rows / (length / in_each if gap < 1.5 * length else gap),
            )
            far = (
                max(min(calendar.end, now + _MOST_PERIODS * length), end) if calendar.until else end + length
            )
        else:
            in_rest = math.ceil((end - self.last) / self.gap - _SPARE) - 1 if self.gap else 0
            far = end
        times = np.maximum.accumulate([now, now + _MOMENT, max(end, now + 2 * _MOMENT), far])
        rows = np.cumsum([0, at_once, max(in_rest, 0) * self.usual_rows, rate * (times[3] - times[2])])
        edges = np.union1d(forecast.edges[forecast.edges < times[3]], times)
        hours = forecast.hour_of_day[
            (forecast.edges.searchsorted(edges[:-1], "right") - 1) % len(forecast.hour_of_day)
        ]
        return Forecast(edges, forecast.by(edges) + np.interp(edges, times, rows), hours)
