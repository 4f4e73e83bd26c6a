"""Budget pacing by a calendar: the traffic so far, and the cost per episode that its forecast allows."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import msgspec
import numpy as np

from budgetrl.accounting.books import Books
from budgetrl.accounting.calendars import DAY, HOUR, PERIODS, Calendar, Period
from budgetrl.accounting.ledger import Ledger, committed
from budgetrl.accounting.pace import OPEN, OPEN_STEPS, STARTED, Pace
from budgetrl.accounting.table_traffic import Tables
from budgetrl.accounting.traffic import Forecast, Hour, Traffic
from budgetrl.base.checks import Array
from budgetrl.storage.archive import Count, checked_like

_AMPLE = 2.0  # A period whose money would last this many times over needs no plan of its own.
_MOMENT, _GRACE = 1e-3, 60.0  # seconds
_UNPAID_STARTS = 4  # in a row. A single episode that starts with no paid action may still meet one later.
_ENDLESS = 14 * DAY  # A run with no end explores as if at least this much of it were left.
# The pace is set again after a part of the requests so far, or of what is left of the period or the run.
_OF_THE_PAST, _OF_THE_REST, _LEAST_OF_ALL = 0.3, 0.12, 0.003


class Allowance(NamedTuple):
    """For the rest of the run, or of the period."""

    requests: float  # that are expected in it; infinite for a run with no end
    pace: Array  # (M,) cost per episode, infinite where there is no cap
    by_hour_of_day: Array  # (24,) the parts of the episodes that can spend; they sum to at most 1


def allowances(
    calendar: Calendar,
    forecast: Forecast,
    paying: Forecast,
    money_left: Array,
    period_money_left: Array,
    period_budget: Array,
    most_requests: float,
    episode_length: float,
) -> tuple[Allowance, Allowance]:
    """The run's and the period's. Money is spread over requests, since an episode may span periods.

    Only the `paying` requests, which have a paid action on offer, can use it. Both allowances take those to
    be the same part of all requests, so that the lower pace is the tighter one.
    """
    now, end = forecast.edges[0], min(calendar.end, forecast.time_of(most_requests))
    in_run = min(float(forecast.by(calendar.end)), most_requests)
    ends = calendar.period_ends(now, max(min(end, forecast.edges[-1]), now))
    part = min(max(float(paying.by(ends[-1])), 1) / max(float(forecast.by(ends[-1])), 1), 1)
    requests = np.diff(paying.by(ends), prepend=0)
    work = np.append(max(requests[0], 1), requests[1:]) / part / episode_length

    pace = np.full(len(money_left), math.inf)
    for i in np.flatnonzero(np.isfinite(money_left)) if in_run < math.inf else ():
        caps = np.append(period_money_left[i], np.full(len(ends) - 1, period_budget[i]))
        # The periods beyond the forecast are taken to be like those within it.
        within = min(max(float(requests.sum()), 1) / max(float(paying.by(end)), 1), 1)
        pace[i] = even_pace(money_left[i] * within, caps, work)
    period_money = np.where(
        np.isfinite(period_money_left), np.minimum(period_money_left, money_left), math.inf
    )
    return (
        Allowance(in_run, pace, part * paying.by_hour_of_day(end)),
        Allowance(float(forecast.by(ends[0])), period_money / work[0], part * paying.by_hour_of_day(ends[0])),
    )


def even_pace(money: float, caps: Array, episodes: Array) -> float:
    """The s for which Σ min(cap, s·episodes) = money over the periods, or infinity if the caps allow less.

    With diminishing returns, an equal cost per episode earns most. What a busy period may not spend goes to
    the others.
    """
    caps, episodes = caps[episodes > 0], episodes[episodes > 0]
    order = np.argsort(caps / episodes)
    caps, episodes = caps[order], episodes[order]
    paces = (money - np.append(0, caps[:-1].cumsum())) / episodes[::-1].cumsum()[::-1]
    fits = paces <= caps / episodes
    return float(paces[fits.argmax()]) if fits.any() else math.inf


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

    def binding(self) -> list[Allowance]:
        """What a plan must keep to. A cost that one of the two does not cap keeps the other's pace there."""
        capping = [each for each in (self.run, self.rest_of_period) if np.isfinite(each.pace).any()]
        return [
            each._replace(pace=np.where(np.isfinite(each.pace), each.pace, self.pace))
            for each in (capping if _outlasting(self.rest_of_period, self.run) < _AMPLE else []) or [self.run]
        ]

    def saved(self) -> dict[str, Array]:
        """As arrays, since many of its numbers may be infinite."""
        run, rest = (np.hstack(each) for each in (self.run, self.rest_of_period))
        times = np.array([*self.period, self.asked_before, self.planned, self.due_time, self.due_count])
        return {"pacing.run": run, "pacing.rest": rest, "pacing.cap": self.cap, "pacing.times": times}

    @classmethod
    def restored(cls, arrays: Mapping[str, Array], costs: int) -> Self:
        def numbers(name: str, size: int) -> Array:
            return checked_like(np.zeros(size), name, arrays[name])

        run, rest = (numbers(name, 25 + costs) for name in ("pacing.run", "pacing.rest"))
        of_run, of_rest = (Allowance(float(each[0]), each[1:-24], each[-24:]) for each in (run, rest))
        start, end, before, planned, due_time, due_count = numbers("pacing.times", 6).tolist()
        cap = numbers("pacing.cap", costs)
        return cls((start, end), int(before), of_run, of_rest, max(int(planned), 1), cap, due_time, due_count)


class RequestCounts(msgspec.Struct):
    """The traffic so far, refused requests included. Money is spread over the *paying* ones: all but those
    that come while no paid action is on offer, as outside opening hours."""

    asked: Count = 0
    unpaying: Count = 0
    hours: dict[int, Hour] = {}
    paying_hours: dict[int, Hour] = {}
    unpaid_starts: Count = 0  # episodes begun since a paid action was last on offer
    pays_first: bool | None = None  # whether a first step has offered one; None until any step has
    tables: Tables | None = None  # Their rows are among those asked, but in no hour.

    def note(self, now: float, is_first: bool, offers_paid: bool, horizon: float) -> bool:
        """Returns whether it is a paying one."""
        if offers_paid:
            self.unpaid_starts, self.pays_first = 0, is_first or bool(self.pays_first)
        else:
            self.unpaid_starts += is_first
        # A problem that never ends is planned as one stream, from which no step can be left out.
        needed = {1: 1, math.inf: math.inf}.get(horizon, _UNPAID_STARTS)
        is_paying = offers_paid or self.unpaid_starts < needed or self.pays_first is False
        self.asked += 1
        self.unpaying += not is_paying
        Traffic(self.hours).add(now)
        if is_paying:
            Traffic(self.paying_hours).add(now)
        return is_paying

    def withdraw(self, acted_at: float) -> None:
        """A request whose action was cancelled."""
        self.asked -= 1
        Traffic(self.hours).withdraw(acted_at)
        Traffic(self.paying_hours).withdraw(acted_at)

    def is_due(self, pacing: Pacing, now: float) -> bool:
        return now >= pacing.due_time or self.asked - self.unpaying >= pacing.due_count


def period_at(calendar: Calendar, now: float) -> Period:
    """Once the run has ended, it stays in its last period."""
    return calendar.period_around(min(now, calendar.end - _MOMENT))


def paced(
    calendar: Calendar,
    requests: RequestCounts,
    last: Pacing | None,
    now: float,
    books: Books,
    in_period: Ledger,
    taken: int,
) -> Pacing:
    """A fresh pace for the period that holds `now`, given its ledger and the actions `taken` so far."""
    period, has_ended, now = period_at(calendar, now), now >= calendar.end, min(now, calendar.end - _MOMENT)
    traffic, paying_traffic = Traffic(requests.hours), Traffic(requests.paying_hours)
    asked_before = max(requests.asked - traffic.between(*period), 0)
    if last is not None and last.period == period:
        asked_before = last.asked_before
    began, started = traffic.up_to(now).began(now), int(books.pace.clock[STARTED])
    length = min(PERIODS.get(str(calendar.period), math.inf), calendar.end - began)
    grace = min(_GRACE, max(length / 1000, _MOMENT))
    forecast = traffic.forecast(now, calendar.zone, grace)
    paying = paying_traffic.forecast(now, calendar.zone, grace) if requests.unpaying else forecast
    if tables := requests.tables:
        weight = 1.0 if any(each.requests for each in requests.hours.values()) else 1e-12
        forecast, paying = (
            tables.added_to(each._replace(requests=weight * each.requests), calendar, period, requests.asked)
            for each in (forecast, paying)
        )
    steps, under_way = episode_steps(books.pace, taken)
    unstarted = _unstarted(calendar, started, under_way)
    money = _left(books.ledger), _left(in_period), in_period.budget
    run, rest = allowances(
        calendar, forecast, paying, *money, 0 if has_ended else unstarted * steps + under_way, steps
    )

    ahead = run.requests
    if ahead == math.inf:
        ahead = max(float(forecast.by(now + _ENDLESS)), requests.asked)
    planned = started + math.ceil(min(max(ahead / steps, 1), unstarted, 2**60))
    episodes_per_period = max(float(forecast.by(now + min(length, 2**32))), 1) / steps
    episodes_per_period = min(episodes_per_period, started + unstarted)
    cap = np.minimum(run.pace, in_period.budget / episodes_per_period)

    # The closer the money is to running out, the sooner the pace is set again.
    lasting = _outlasting(rest, run)
    seconds = min(lasting * (period[1] - now), calendar.end - now)
    seconds = min(max(_OF_THE_REST * seconds, _LEAST_OF_ALL * length), 2 * HOUR)
    in_rest = min(float(paying.by(period[1])), rest.requests)
    count = min(lasting * in_rest, float(paying.by(calendar.end)), run.requests)
    count = max(_OF_THE_REST * count, _LEAST_OF_ALL * (paying_traffic.between(*period) + in_rest))
    due_time = math.inf if has_ended else min(now + seconds, period[1], calendar.end)
    so_far = requests.asked - requests.unpaying
    due_count = so_far + max(min(count, _OF_THE_PAST * so_far), 1)
    return Pacing(period, asked_before, run, rest, planned, cap, due_time, due_count)


def note_table(
    calendar: Calendar, requests: RequestCounts, now: float, rows: int, pace: Pace, taken: int
) -> None:
    steps, under_way = episode_steps(pace, taken)
    to_come = _unstarted(calendar, int(pace.clock[STARTED]), under_way) * steps + under_way
    requests.tables = Tables.after(
        requests.tables, calendar, period_at(calendar, now), now, rows, requests.asked, to_come
    )


def _unstarted(calendar: Calendar, started: int, under_way: float) -> float:
    """The episodes that the user expects yet. Once they are over, the traffic alone counts."""
    if calendar.episodes is None or started > calendar.episodes:
        return math.inf
    return calendar.episodes - started if started < calendar.episodes or under_way else math.inf


def episode_steps(pace: Pace, taken: int) -> tuple[float, float]:
    """The mean steps of an episode, and the steps that the open ones are expected to take yet."""
    clock, horizon = pace.clock, pace.horizon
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
