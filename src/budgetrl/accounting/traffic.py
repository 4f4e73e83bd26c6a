"""The requests for an action in each hour, and a forecast of those to come.

    rate = level·(1 + trend·days)·daily[hour of the day]·weekly[day of the week]·(a surge that fades)

Each factor is a ratio of what came to what the others expect, pulled towards 1 while data is scarce. Hours
and days on which the system is closed stand outside the formula.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from budgetrl.accounting.calendars import DAY, HOUR
from budgetrl.base.checks import Array

KEPT_HOURS = 5 * 168
_PRIOR_REQUESTS = 3.0  # Each ratio has this many, and a part of one hour's or one day's traffic.
_PRIOR_HOURS, _PRIOR_DAYS = 0.05, 0.15
_LEVEL_HALF_LIFE = 5.0  # days
_TREND_PRIOR, _TREND_FADES = 25.0, 20.0  # days³: the trend is halved at about a week of traffic; and days
_SURGE_MEMORY, _SURGE_FADES = 1.5, 4.0  # hours
_BUSY = 5  # requests, from which on a silence is no accident
_FIRST_DAY_MARGIN = 0.3
_LONGEST_BATCH = 900.0  # seconds
_REHEARSAL = 20  # requests, or a twentieth of all
_ROUNDS = 6
_QUIET, _MISSED = (
    0.03,
    10,
)  # Closed times have under this part of the usual rate, and lack this many requests.
_SHORTEST_NIGHT = 6  # hours
_WEEKEND = np.isin(np.arange(7), [2, 3])  # 1970 began on a Thursday.
_UNSEEN_WEEKEND = 0.1  # of a working day


class Forecast(NamedTuple):
    """For N hours, of which the first starts now. Beyond them, their mean rate goes on."""

    edges: Array  # (N + 1,) times
    requests: Array  # (N + 1,) expected by then
    hour_of_day: Array  # (N,)

    def by(self, time: Array | float) -> Array:
        """The requests from now until then."""
        mean_rate = self.requests[-1] / (self.edges[-1] - self.edges[0])
        return np.interp(time, self.edges, self.requests) + mean_rate * np.maximum(time - self.edges[-1], 0)

    def time_of(self, requests: float) -> float:
        """When so many will have come."""
        mean_rate = self.requests[-1] / (self.edges[-1] - self.edges[0])
        beyond = max(requests - self.requests[-1], 0) / mean_rate
        return float(np.interp(requests, self.requests, self.edges) + beyond)

    def by_hour_of_day(self, time: float) -> Array:
        """(24,) the parts in which the requests until then fall."""
        requests = np.bincount(self.hour_of_day, np.diff(np.minimum(self.requests, self.by(time))), 24)
        return requests / max(requests.sum(), 1e-300)


class Hour(NamedTuple):
    requests: int
    first: float  # times
    last: float


@dataclass
class Traffic:
    hours: dict[int, Hour]  # by hours since 1970, in the order in which the clock first showed them

    def add(self, time: float) -> None:
        hour = int(time // HOUR)
        if hour not in self.hours and len(self.hours) >= KEPT_HOURS:
            del self.hours[next(iter(self.hours))]
        requests, first, last = self.hours.get(hour, (0, time, time))
        self.hours[hour] = Hour(requests + 1, min(first, time), max(last, time))

    def withdraw(self, time: float) -> None:
        if each := self.hours.get(hour := int(time // HOUR)):
            self.hours[hour] = each._replace(requests=max(each.requests - 1, 0))

    def between(self, start: float, end: float) -> int:
        """The requests of the hours whose first came in this time."""
        return sum(each.requests for each in self.hours.values() if start <= each.first < end)

    def up_to(self, now: float) -> "Traffic":
        """The last weeks, in order. A clock that was wrong has left other hours too."""
        oldest = now // HOUR - KEPT_HOURS
        return Traffic(
            {at: each for at, each in sorted(self.hours.items()) if oldest < at and each.first <= now}
        )

    def began(self, now: float) -> float:
        return min((each.first for each in self.hours.values()), default=now)

    def _launch(self, now: float) -> float:
        """When the traffic began in earnest. A few requests before a long silence were a rehearsal."""
        launch, so_far, total = self.began(now), 0, sum(each.requests for each in self.hours.values())
        for earlier, later in itertools.pairwise(self.hours.values()):
            so_far += earlier.requests
            if so_far > min(max(_REHEARSAL, total / 20), total / 2):
                break
            launch = later.first if later.first - earlier.last > DAY / 4 else launch
        return launch

    def _comes_in_batches(self, this_hour: int) -> bool:
        """Whether most hours have had all their requests within a few minutes, as from a scheduled job."""
        busy = [each for at, each in self.hours.items() if at < this_hour and each.requests >= _BUSY]
        return 2 * sum(each.last - each.first < _LONGEST_BATCH for each in busy) > len(busy)

    def _part_gone(self, same_hours: Array, now: float) -> float:
        """Of this hour's requests, going by those earlier ones. A system may open or close within an hour."""
        earlier = [each for at in same_hours.tolist() if (each := self.hours.get(at))]
        if sum(each.requests for each in earlier) < _MISSED:
            return now % HOUR / HOUR
        first, last = min(each.first % HOUR for each in earlier), max(each.last % HOUR for each in earlier)
        return min(max((now % HOUR - first) / max(last - first, 1), 0), 1)

    def forecast(self, now: float, zone: ZoneInfo, grace: float) -> Forecast:
        """The first request counts as having taken `grace` seconds, so that the first rate is finite."""
        seen, this_hour = self.up_to(now), int(now // HOUR)
        began = seen._launch(now)
        past = np.arange(int(began // HOUR), this_hour + 1)
        counts = np.array([seen.hours.get(hour, (0,))[0] for hour in past.tolist()], float)
        counts[-1] += not counts.any()
        watched = np.minimum(past + 1, now / HOUR) - np.maximum(past, began / HOUR)
        watched[0] += grace / HOUR
        so_far, in_batches = counts[-1], seen._comes_in_batches(this_hour) and bool(counts[:-1].any())
        if in_batches:  # The clock says nothing of how much of this hour's batch is still to come.
            counts[-1], watched[-1], watched[0] = 0, 0, 1
        hour, day, date = _local(past, zone)
        days, gone = (past + 0.5) / 24 - now / DAY, now % HOUR / HOUR
        open_hours, open_days = _opening_times(counts, watched, hour, day, days, in_batches)
        if not (open_hours.all() or in_batches):
            gone = watched[-1] = seen._part_gone(past[:-1][hour[:-1] == hour[-1]], now)
        is_open = open_hours[hour] & (open_days[day] > 0)
        trickle = (counts @ ~is_open + 1e-6) / (watched @ ~is_open + 1)
        watched *= is_open & ~_outages(counts, hour, day, date)
        counts *= is_open
        watched[-1] += grace / HOUR * (not watched.any())

        level, trend, daily, weekly = _factors(counts, watched, hour, day, days)
        expected = watched * level * _growth(trend, days) * daily[hour] * weekly[day]
        lately = np.exp(days * 24 / _SURGE_MEMORY)
        surge = (lately @ counts + 10 * _PRIOR_REQUESTS) / (lately @ expected + 10 * _PRIOR_REQUESTS)

        daily = _with_unseen_hours(daily, hour, surge)
        future = this_hour + np.arange(KEPT_HOURS)
        edges, (hour, day, _) = np.append(now, (future + 1) * HOUR), _local(future, zone)
        ahead = (edges[1:] + edges[:-1]) / 2 - now
        rate = level * _growth(trend, _TREND_FADES * -np.expm1(-ahead / DAY / _TREND_FADES))
        rate *= daily[hour] * weekly[day] * (1 + (surge - 1) * np.exp(-ahead / HOUR / _SURGE_FADES))
        requests = np.maximum(rate * open_hours[hour] * open_days[day], trickle)
        requests[0] = max(requests[0] - so_far, math.sqrt(so_far)) if in_batches else requests[0] * (1 - gone)
        return Forecast(edges, np.append(0, np.cumsum(requests)), hour)


def _opening_times(
    counts: Array, watched: Array, hour: Array, day: Array, days: Array, in_batches: bool
) -> tuple[Array, Array]:
    """Whether each of the (24,) hours of the day is open, and how far each of the (7,) days of the week is.

    A system that closes at night is taken to do little at the weekend, until it has seen one. Money that is
    kept for a closed day is lost, while money that is spent too early still buys something.
    """
    recency = 0.5 ** (-days / _LEVEL_HALF_LIFE)

    def quiet(group: Array, size: int, exposure: Array) -> tuple[Array, Array]:
        """Whether each group is, and the requests that it would have had at the usual rate."""
        came, time = np.bincount(group, recency * counts, size), np.bincount(group, recency * exposure, size)
        is_busy = came * time.sum() >= came.sum() * time
        usual = came @ is_busy / max(time @ is_busy, 1e-300)
        return came < _QUIET * usual * time, usual * np.bincount(group, exposure, size)

    is_quiet, missed = quiet(hour, 24, watched)
    # Quiet hours in a row share a number, across midnight too.
    run = np.cumsum(~is_quiet) % max(np.count_nonzero(~is_quiet), 1)
    hours, missed = (np.bincount(run, each * is_quiet)[run] for each in (1, missed))
    open_hours = ~(is_quiet & (hours >= _SHORTEST_NIGHT) & (missed >= 2 * _MISSED))

    is_quiet, missed = quiet(day, 7, watched * open_hours[hour])
    is_off = is_quiet & (missed >= _MISSED)
    if open_hours.all() or in_batches:  # Any other silent day is an outage, until it recurs.
        return open_hours, 1.0 - is_off * np.array_equal(is_off, _WEEKEND)
    has_weekends = (_WEEKEND & ~is_quiet)[day] @ counts > 0
    return open_hours, ~is_off * np.where(_WEEKEND & ~has_weekends, _UNSEEN_WEEKEND, 1)


def _with_unseen_hours(daily: Array, seen: Array, surge: float) -> Array:
    """On the first day, the hours to come are taken to be at least as busy as the present, and then some.

    Too low a forecast spends the day's money early, while what too high a forecast saves can be spent later.
    """
    hours_ahead = (np.arange(24) - seen[-1]) % 24
    guess = max(daily[seen[-1]] * surge, 1) * (1 + _FIRST_DAY_MARGIN * np.minimum(hours_ahead / 6, 1))
    return np.where(np.isin(np.arange(24), seen), daily, guess)


def _growth(trend: float, days: Array) -> Array:
    return np.clip(1 + trend * days, 0.2, 5)


def _factors(
    counts: Array, watched: Array, hour: Array, day: Array, days: Array
) -> tuple[float, float, Array, Array]:
    """The level per hour and its trend per day, as of now; and the (24,) daily and (7,) weekly shapes."""
    recency, daily, weekly, trend = 0.5 ** (-days / _LEVEL_HALF_LIFE), np.ones(24), np.ones(7), 0.0

    def ratio(group: Array, size: int, expected: Array, prior_hours: float) -> Array:
        prior = _PRIOR_REQUESTS + prior_hours * level
        return (np.bincount(group, counts, size) + prior) / (np.bincount(group, expected, size) + prior)

    for _ in range(_ROUNDS):
        shape = watched * daily[hour] * weekly[day]
        level = float(recency @ counts / (recency @ (shape * _growth(trend, days))))
        flat = watched * level * _growth(trend, days)
        daily = ratio(hour, 24, flat * weekly[day], _PRIOR_HOURS)
        weekly = ratio(day, 7, flat * daily[hour], 24 * _PRIOR_DAYS)
        # A day of the week that has been seen once explains itself, and says little about the trend.
        shape = watched * daily[hour] * weekly[day] / 24
        offset = days - (np.bincount(day, shape * days, 7) / np.bincount(day, shape, 7).clip(1e-12))[day]
        weight = _TREND_PRIOR + 30 * 24 / level + shape @ offset**2
        trend = float(offset @ counts / (24 * level) / weight)
    return level, trend, daily, weekly


def _outages(counts: Array, hour: Array, day: Array, date: Array) -> Array:
    """Silences of over a week; and those at times that are busy on most days, unless they recur each week."""
    silence = np.cumsum(counts > 0)
    is_long = (counts == 0) & (np.bincount(silence)[silence] > 168 + 12)
    is_empty, hour_of_week = (counts == 0) & ~is_long, 24 * day + hour
    active_days = np.bincount(hour, np.isin(date, date[counts > 0]), 24)
    # The requests that each hour has on most days, counted up to _BUSY.
    usual = np.sum([2 * np.bincount(hour, counts > n, 24) > active_days for n in range(_BUSY)], axis=0)[hour]
    is_usually_busy = (usual > 0) & (np.bincount(silence, usual * is_empty)[silence] >= _BUSY)
    is_once = np.bincount(hour_of_week, is_empty, 168)[hour_of_week] < 2
    return is_long | (is_empty & is_usually_busy & is_once)


def _local(hours: Array, zone: ZoneInfo) -> tuple[Array, Array, Array]:
    """The hour of the day, the day of the week and the day's number, for hours since 1970."""
    date, hour = np.divmod([local_hour(each, zone) for each in hours.tolist()], 24)
    return hour, date % 7, date


@functools.lru_cache(4 * KEPT_HOURS)
def local_hour(hour: int, zone: ZoneInfo) -> int:
    """The wall clock's hours since 1970."""
    offset = datetime.fromtimestamp(hour * HOUR, zone).utcoffset()
    return hour + math.floor(offset.total_seconds() / HOUR if offset else 0)
