"""An agent's calendar at work: the present period, the traffic so far, and the pace that follows."""

import math
from typing import NamedTuple

import numpy as np

from budgetrl.accounting.allowances import Allowance, allowances
from budgetrl.accounting.calendars import DAY, HOUR, PERIODS, Calendar
from budgetrl.accounting.closure import Closure
from budgetrl.accounting.ledger import Ledger, committed
from budgetrl.accounting.pace import OPEN, OPEN_STEPS, STARTED
from budgetrl.accounting.periods import Period, PeriodLedgers
from budgetrl.accounting.traffic import Traffic, local_hour
from budgetrl.base.checks import Array
from budgetrl.experience.arrivals import Arrivals
from budgetrl.live.calls import ACTIONS, AgentState
from budgetrl.running.replanning import Stretch

_AMPLE = 2.0  # A period whose money would last this many times over needs no plan of its own.
_MOMENT, _GRACE = 1e-3, 60.0  # seconds
_ENDLESS = 14 * DAY  # A run with no end explores as if at least this much of it were left.
# The pace is set again after a part of the requests so far, or of what is left of the period or the run.
_OF_THE_PAST, _OF_THE_REST, _LEAST_OF_ALL = 0.3, 0.12, 0.003


class Pacing(NamedTuple):
    """What holds until the pace is next set."""

    period: Period
    asked_before: int  # requests before this period
    run: Allowance
    rest_of_period: Allowance
    planned: int  # episodes in all
    cap: Array  # (M,) the mean cost per episode that the caps allow from here on
    due_time: float
    due_count: float  # of paying requests

    @property
    def pace(self) -> Array:
        return np.minimum(self.run.pace, self.rest_of_period.pace)


class Pacer:
    def __init__(self, calendar: Calendar, features: int, is_paid: Array, horizon: float) -> None:
        """`is_paid` is (A,): whether the action can cost anything."""
        self.calendar, self.closure = calendar, Closure(is_paid, horizon)
        self.asked = self.unpaying = 0  # requests, with the refused ones; and those that met a closure
        self.traffic, self.paying = Traffic({}), Traffic({})
        self.arrivals = Arrivals.empty(features, len(is_paid))
        self.ledgers = PeriodLedgers({}, [])
        nothing = Allowance(0.0, np.zeros(len(calendar.period_budget)), np.zeros(24))
        self.pacing = Pacing((-math.inf, -math.inf), 0, nothing, nothing, 1, nothing.pace, -math.inf, 0)

    def note(self, now: float, first_state: list[float] | None, offered: Array) -> None:
        """A request, with its state if it begins an episode."""
        self.asked += 1
        self.traffic.add(now)
        if self.closure.holds(first_state is not None, offered):
            self.unpaying += 1
            return
        self.paying.add(now)
        if first_state is not None:
            self.arrivals.add(local_hour(int(now // HOUR), self.calendar.zone) % 24, first_state, offered)

    def withdraw(self, acted_at: float) -> None:
        """A request whose action was cancelled."""
        self.asked -= 1
        self.traffic.withdraw(acted_at)
        self.paying.withdraw(acted_at)

    def is_due(self, now: float) -> bool:
        return now >= self.pacing.due_time or self.asked - self.unpaying >= self.pacing.due_count

    def as_of(self, now: float, state: AgentState, calendar: Calendar) -> tuple[AgentState, Pacing]:
        """The state in the period that holds `now`, and a fresh pace. It changes nothing."""
        period, asked_before = self.pacing[:2]
        has_ended = now >= calendar.until
        now = min(now, calendar.until - _MOMENT)
        if not period[0] <= now < period[1]:
            period = calendar.period_around(now)
            asked_before = max(self.asked - self.traffic.between(*period), 0)
        ledger = self.ledgers.of(period, calendar.period_budget)
        period_from = state.period_from if ledger.spent is state.period.spent else int(state.tally[ACTIONS])
        state = state._replace(period=ledger, period_from=period_from)
        return state, self._pacing(now, has_ended, state, calendar, period, asked_before)

    def _pacing(
        self,
        now: float,
        has_ended: bool,
        state: AgentState,
        calendar: Calendar,
        period: Period,
        asked_before: int,
    ) -> Pacing:
        began, started = self.traffic.up_to(now).began(now), int(state.player.pace.clock[STARTED])
        length = min(PERIODS.get(str(calendar.period), math.inf), calendar.until - began)
        grace = min(_GRACE, max(length / 1000, _MOMENT))
        forecast = self.traffic.forecast(now, calendar.zone, grace)
        paying = self.paying.forecast(now, calendar.zone, grace) if self.unpaying else forecast
        steps, under_way = episode_steps(state)
        unstarted = _unstarted(calendar, started, under_way)
        money = _left(state.player.ledger), _left(state.period)
        run, rest = allowances(
            calendar, forecast, paying, *money, 0 if has_ended else unstarted * steps + under_way, steps
        )

        ahead = run.requests
        if ahead == math.inf:
            ahead = max(float(forecast.by(now + _ENDLESS)), self.asked)
        planned = started + math.ceil(min(max(ahead / steps, 1), unstarted, 2**60))
        episodes_per_period = max(float(forecast.by(now + min(length, 2**32))), 1) / steps
        cap = np.minimum(run.pace, calendar.period_budget / episodes_per_period)

        # The closer the money is to running out, the sooner the pace is set again.
        lasting = _outlasting(rest, run)
        seconds = min(lasting * (period[1] - now), calendar.until - now)
        seconds = min(max(_OF_THE_REST * seconds, _LEAST_OF_ALL * length), 2 * HOUR)
        in_period = min(float(paying.by(period[1])), rest.requests)
        requests = min(lasting * in_period, float(paying.by(calendar.until)), run.requests)
        requests = max(_OF_THE_REST * requests, _LEAST_OF_ALL * (self.paying.between(*period) + in_period))
        due_time = math.inf if has_ended else min(now + seconds, period[1], calendar.until)
        so_far = self.asked - self.unpaying
        due_count = so_far + max(min(requests, _OF_THE_PAST * so_far), 1)
        return Pacing(period, asked_before, run, rest, planned, cap, due_time, due_count)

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


def _unstarted(calendar: Calendar, started: int, under_way: float) -> float:
    """The episodes that the user expects yet. Once they are over, the traffic alone counts."""
    if calendar.episodes is None or started > calendar.episodes:
        return math.inf
    return calendar.episodes - started if started < calendar.episodes or under_way else math.inf


def episode_steps(state: AgentState) -> tuple[float, float]:
    """The mean steps of an episode, and the steps that the open ones are expected to take yet."""
    clock, horizon, taken = state.player.pace.clock, state.player.pace.horizon, int(state.tally[ACTIONS])
    closed, under_way = clock[STARTED] - clock[OPEN], float(clock[OPEN] * horizon - clock[OPEN_STEPS])
    if not closed:
        return horizon, under_way
    under_way = min(under_way, float(clock[OPEN] * taken / closed))
    return min(max(float((taken + under_way) / clock[STARTED]), 1), horizon), under_way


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
