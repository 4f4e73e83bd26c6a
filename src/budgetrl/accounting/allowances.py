"""What a calendar's caps allow per episode, given a forecast of the traffic."""

import math
from typing import NamedTuple

import numpy as np

from budgetrl.accounting.calendars import Calendar
from budgetrl.accounting.traffic import Forecast
from budgetrl.base.checks import Array


class Allowance(NamedTuple):
    """One stretch of time: the rest of the run, or of the period."""

    requests: float  # that are expected in it; infinite for a run with no end
    pace: Array  # (M,) cost per episode, infinite where the stretch sets no cap
    by_hour_of_day: (
        Array  # (24,) the parts of the episodes in which money can be spent; they sum to at most 1
    )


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
