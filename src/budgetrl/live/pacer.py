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
        now = min(now, math.nextafter(calendar.until, 0))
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
        episodes_left = max((calendar.episodes or 0) - started, 0) or math.inf
        money = _left(state.player.ledger), _left(state.period)
        run, rest = allowances(
            calendar, forecast, *money, episodes_left, clock[OPEN] - clock[OPEN_STEPS] / horizon
        )

        ahead = run.episodes if run.episodes < math.inf else max(float(forecast.by(now + _ENDLESS)), started)
        per_period = max(float(forecast.by(now + min(length, 2**32))), 1)
        cap = np.minimum(run.pace, calendar.period_budget / per_period)
        time_left, so_far = min(period[1], calendar.until) - now, self.asked - asked_before
        count = max(_OF_THE_REST * rest.episodes, _LEAST_OF_ALL * (so_far + rest.episodes))
        wait = min(max(_OF_THE_REST * time_left, _LEAST_OF_ALL * length), 2 * HOUR)
        due = min(now + wait, period[1]), self.asked + max(min(count, _OF_THE_PAST * self.asked), 1)
        due = due if due[0] < calendar.until else (math.inf, due[1])
        pacing = Pacing(
            period, asked_before, run, rest, started + math.ceil(min(max(ahead, 1), 2**60)), cap, *due
        )
        return state, pacing

    def stretches(self) -> list[Stretch]:
        """What a plan must keep to. A cost that one stretch does not cap keeps the other's pace there."""
        both = self.pacing.run, self.pacing.rest_of_period
        least = self.pacing.pace
        return [
            Stretch(
                np.where(np.isfinite(each.pace), each.pace, least),
                self.arrivals.expected(each.by_hour_of_day),
            )
            for each in [each for each in both if np.isfinite(each.pace).any()] or both[:1]
        ]


def _left(ledger: Ledger) -> Array:
    return np.maximum(ledger.budget - [committed(ledger, i) for i in range(len(ledger.budget))], 0)
