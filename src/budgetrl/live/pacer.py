"""An agent's calendar at work: the present period, the traffic so far, and the pace that follows."""

import math
from typing import NamedTuple

import numpy as np

from budgetrl.accounting.allowances import Allowance, allowances
from budgetrl.accounting.calendars import DAY, HOUR, PERIODS, Calendar
from budgetrl.accounting.ledger import Ledger, committed
from budgetrl.accounting.pace import OPEN, OPEN_STEPS, STARTED
from budgetrl.accounting.traffic import Traffic, local_hour
from budgetrl.base.checks import Array
from budgetrl.experience.arrivals import Arrivals
from budgetrl.live.calls import ACTIONS, AgentState
from budgetrl.running.setup import Stretch

_AMPLE = 2.0  # A period whose money would last this many times over needs no plan of its own.
_GRACE = 60.0  # seconds
_ENDLESS = 14 * DAY  # A run with no end explores as if at least this much of it were left.
# The pace is set again after a part of the episodes so far, or of what is left of the period or the run.
_OF_THE_PAST, _OF_THE_REST, _LEAST_OF_ALL = 0.3, 0.12, 0.003


class Pacing(NamedTuple):
    """What holds until the pace is next set."""

    period: tuple[float, float]  # its start and end
    asked_before: int  # episodes that were asked for before this period
    run: Allowance
    rest_of_period: Allowance
    planned: int  # episodes in all
    cap: Array  # (M,) the mean cost per episode that the caps allow from here on
    due_time: float
    due_count: float  # of episodes asked for

    @property
    def pace(self) -> Array:
        return np.minimum(self.run.pace, self.rest_of_period.pace)


class Pacer:
    def __init__(self, calendar: Calendar, features: int, actions: int) -> None:
        self.calendar, self.asked = calendar, 0  # episodes, with those that were refused for lack of money
        self.traffic, self.arrivals = Traffic(None, {}), Arrivals.empty(features, actions)
        nothing = Allowance(0.0, np.zeros(len(calendar.period_budget)), np.zeros(24))
        self.pacing = Pacing((-math.inf, -math.inf), 0, nothing, nothing, 1, nothing.pace, -math.inf, 0)

    def note(self, now: float, state: list[float], offered: Array) -> None:
        self.asked += 1
        self.traffic.add(now)
        self.arrivals.add(local_hour(int(now // HOUR), self.calendar.zone) % 24, state, offered)

    def withdraw(self, acted_at: float) -> None:
        """An episode whose first action was cancelled."""
        self.traffic.add(acted_at, -1)

    def is_due(self, now: float) -> bool:
        return now >= self.pacing.due_time or self.asked >= self.pacing.due_count

    def as_of(self, now: float, state: AgentState) -> tuple[AgentState, Pacing]:
        """The state in the period that holds `now`, and a fresh pace. It changes nothing."""
        calendar, (period, asked_before) = self.calendar, self.pacing[:2]
        has_ended, now = (
            now >= calendar.until,
            max(min(now, math.nextafter(calendar.until, 0)), self.traffic.began or 0),
        )
        if now >= period[1]:
            period, asked_before = calendar.period_around(now), self.asked
            state = state._replace(
                period=Ledger.opening(calendar.period_budget), period_from=int(state.tally[ACTIONS])
            )
        state = state._replace(period=state.period._replace(budget=calendar.period_budget.copy()))

        clock, horizon = state.player.pace.clock, state.player.pace.horizon
        started, began = int(clock[STARTED]), self.traffic.began or now
        length = min(PERIODS.get(str(calendar.period), math.inf), calendar.until - began)
        forecast = self.traffic.forecast(now, calendar.zone, min(_GRACE, max(length / 1000, 1e-3)))
        episodes_left = 0 if has_ended else max((calendar.episodes or 0) - started, 0) or math.inf
        money = _left(state.player.ledger), _left(state.period)
        run, rest = allowances(
            calendar, forecast, *money, episodes_left, clock[OPEN] - clock[OPEN_STEPS] / horizon
        )

        ahead = run.episodes if run.episodes < math.inf else max(float(forecast.by(now + _ENDLESS)), started)
        per_period = max(float(forecast.by(now + min(length, 2**32))), 1)
        cap = np.minimum(run.pace, calendar.period_budget / per_period)
        due = self._next_due(now, period[1], length, self.asked - asked_before, run, rest)
        pacing = Pacing(
            period, asked_before, run, rest, started + math.ceil(min(max(ahead, 1), 2**60)), cap, *due
        )
        return state, pacing

    def _next_due(
        self, now: float, period_end: float, length: float, so_far: int, run: Allowance, rest: Allowance
    ) -> tuple[float, float]:
        """A time, and a count of episodes. The closer the money is to running out, the sooner they come."""
        until, stretch = self.calendar.until, _outlasting(rest, run)
        episodes, time_left = (
            min(stretch * rest.episodes, run.episodes),
            min(stretch * (period_end - now), until - now),
        )
        count = max(_OF_THE_REST * episodes, _LEAST_OF_ALL * (so_far + rest.episodes))
        time = min(now + min(max(_OF_THE_REST * time_left, _LEAST_OF_ALL * length), 2 * HOUR), period_end)
        return time if time < until else math.inf, self.asked + max(min(count, _OF_THE_PAST * self.asked), 1)

    def stretches(self) -> list[Stretch]:
        """What a plan must keep to. A cost that one stretch does not cap keeps the other's pace there."""
        run, rest, least = self.pacing.run, self.pacing.rest_of_period, self.pacing.pace
        capping = [each for each in (run, rest) if np.isfinite(each.pace).any()]
        return [
            Stretch(
                np.where(np.isfinite(each.pace), each.pace, least),
                self.arrivals.expected(each.by_hour_of_day),
            )
            for each in (capping if _outlasting(rest, run) < _AMPLE else []) or [run]
        ]


def _outlasting(rest: Allowance, run: Allowance) -> float:
    """How many times over the period's money would last at the run's pace, from 1 to 100."""
    ratios = [
        each / max(pace, 1e-300)
        for each, pace in zip(rest.pace.tolist(), run.pace.tolist(), strict=True)
        if each < math.inf
    ]
    return min(max(min(ratios, default=1), 1), 100)


def _left(ledger: Ledger) -> Array:
    return np.maximum(ledger.budget - [committed(ledger, i) for i in range(len(ledger.budget))], 0)
