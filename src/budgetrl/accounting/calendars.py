"""When a run ends, and when a period's money renews. Times are seconds since 1970."""

import math
import zoneinfo
from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
import numpy as np

from budgetrl.base.checks import Array, unknown
from budgetrl.base.errors import InputError
from budgetrl.core.limits import Limits

HOUR, DAY = 3600.0, 86400.0
PERIODS = {
    "hour": HOUR,
    "day": DAY,
    "week": 7 * DAY,
    "month": 31 * DAY,
    "quarter": 92 * DAY,
    "year": 366 * DAY,
}  # with their greatest lengths
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_YEARS = range(1971, 9000)


Period = tuple[float, float]  # its start and end


class Calendar(msgspec.Struct, frozen=True):
    until: float | None  # the run's last moment
    period: str | None
    timezone: str
    episodes: Annotated[int, msgspec.Meta(ge=1)] | None  # as the user gave it

    def __post_init__(self) -> None:
        zone_named(self.timezone)
        if self.period is not None and self.period not in [*PERIODS]:
            raise unknown("period", self.period, PERIODS)

    @property
    def end(self) -> float:
        return math.inf if self.until is None else self.until

    @property
    def zone(self) -> zoneinfo.ZoneInfo:
        return zoneinfo.ZoneInfo(self.timezone)

    def period_around(self, time: float) -> Period:
        """Periods go by the wall clock, so an hour that is repeated is one period."""
        if self.period is None:
            return -math.inf, math.inf
        local = datetime.fromtimestamp(time, self.zone).replace(minute=0, second=0, microsecond=0, fold=0)
        start = local if self.period == "hour" else local.replace(hour=0)
        start -= timedelta(start.weekday() * (self.period == "week"))
        if months := _MONTHS.get(self.period):
            start = start.replace(month=start.month - (start.month - 1) % months, day=1)
        while (end := self._after(start)).timestamp() <= time:
            start = end
        return start.timestamp(), end.timestamp()

    def _after(self, start: datetime) -> datetime:
        later = start + timedelta(seconds=PERIODS[str(self.period)])
        return later.replace(day=1) if self.period in _MONTHS else later

    def period_ends(self, start: float, stop: float) -> Array:
        """Those after `start`, with the last one cut at `stop`."""
        ends = [self.period_around(start)[1]]
        while ends[-1] < stop:
            ends.append(self.period_around(ends[-1])[1])
        return np.minimum(ends, stop)

    def text(self, time: float) -> str:
        return as_text(time, self.zone)


def as_text(time: float, zone: zoneinfo.ZoneInfo | None = None) -> str:
    return datetime.fromtimestamp(time, zone or UTC).isoformat(timespec="seconds")


def seconds_of(name: str, moment: object) -> float:
    if not isinstance(moment, datetime) or moment != moment or moment.utcoffset() is None:
        raise InputError(
            f"{name} must be a datetime with a time zone, such as "
            f"datetime(2030, 3, 15, tzinfo=ZoneInfo('Europe/Berlin')), not {moment!r}"
        )
    if moment.year not in _YEARS:
        raise InputError(
            f"{name} must lie between the years {_YEARS[0]} and {_YEARS[-1]}, not in {moment.year}"
        )
    return moment.timestamp()


def zone_named(name: str | zoneinfo.ZoneInfo) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(str(name))
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"unknown timezone {name!r}: give a name such as 'Europe/Berlin' or 'UTC'") from None


def require_fitting(calendar: Calendar, limits: Limits, has_accounts: bool) -> None:
    """With accounts, the periods may be theirs alone."""
    budget, has_period_budget = limits.cap("budget"), np.isfinite(limits.cap("period_budget"))
    has_period = calendar.period is not None
    if has_period != has_period_budget.any() and not (has_period and has_accounts):
        raise InputError("period and period_budget go together, as in period='day', period_budget=2400")
    is_endless = calendar.until is None and calendar.episodes is None
    if is_endless and any(each.floor.argument == "quota" for each in limits.floors):
        raise InputError(
            "a quota needs an end: give until or episodes, or use cost_floor, which is per episode"
        )
    if (np.isfinite(budget) & ~has_period_budget).any():
        require_length(calendar, "a budget")


def require_length(calendar: Calendar | None, budget: str) -> None:
    if calendar and calendar.until is None and calendar.episodes is None:
        raise InputError(
            f"{budget} needs a length to be spread over: give until, episodes or a period_budget"
        )
