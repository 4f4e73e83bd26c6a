"""Checks on the arguments of `Agent` and its calls."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import SupportsFloat, cast

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.accounting.calendars import DAY, Calendar, checked, seconds_of, zone_named
from budgetrl.base.checks import Array, flags, real, whole_number
from budgetrl.base.errors import InputError
from budgetrl.learners.task import Task
from budgetrl.live.options import Caps, calendar_to_json
from budgetrl.live.session import Session
from budgetrl.model.bounds import snapped
from budgetrl.model.caps import Cap, cap_array, cap_value
from budgetrl.model.spec import Spec
from budgetrl.running.tasks import length_word

_GUESSED_EPISODES = 10_000  # what a learner is told at its start, until there is a forecast
_BEYOND_BELIEF = 1e9  # times its bound. After such a charge, the ledger would lose small costs to rounding.


def planned_episodes(length: int | None) -> int:
    return _GUESSED_EPISODES if length is None else length


def calendar(
    task: Task,
    episodes: int | None,
    until: datetime | None,
    period: str | None,
    period_budget: Cap,
    timezone: str | None,
) -> Calendar | None:
    if until is None and period is None and period_budget is None:
        if episodes is None:
            raise InputError(
                f"give {length_word(task.spec)}, or a calendar: until, or period with period_budget"
            )
        if timezone is not None:
            raise InputError("timezone has no effect without until or period")
        return None
    end = math.inf if until is None else seconds_of("until", until)
    per_period = cap_array("period_budget", period_budget, task.spec.cost_names)
    zone = zone_named("UTC" if timezone is None else timezone)
    return checked(Calendar(end, period, per_period, zone, episodes and task.episodes), task.budget)


def require_time_left(calendar: Calendar | None, now: float) -> None:
    if calendar and calendar.until <= now:
        raise InputError(
            f"until is {calendar.text(calendar.until)}, which has passed: it is now {calendar.text(now)}"
        )


def window(feedback_window: timedelta | None) -> float | None:
    if feedback_window is None:
        return None
    if not isinstance(feedback_window, timedelta) or not feedback_window > timedelta(0):
        raise InputError(
            "feedback_window must be a timedelta above 0, such as timedelta(hours=24), "
            f"not {feedback_window!r}"
        )
    return feedback_window.total_seconds()


def adjusted(
    session: Session,
    budget: Cap,
    episodes: int | None,
    cost_limit: Cap,
    period_budget: Cap,
    until: datetime | None,
) -> Caps | None:
    """None if nothing would change."""
    old, names, ledger = session.caps, session.task.spec.cost_names, session.player.ledger

    def updated(what: str, given: Cap, present: Array) -> Array:
        caps = cap_array(what, given, names)
        return np.where(np.isfinite(caps), caps, present)

    new = Caps(
        old.episodes if episodes is None else whole_number("episodes", episodes),
        updated("budget", budget, old.budget),
        updated("cost_limit", cost_limit, old.cost_limit),
        old.calendar,
    )
    committed = ledger.spent + ledger.reserved
    if (new.budget < np.minimum(committed, old.budget)).any():
        raise InputError(
            f"the budget cannot go below the {cap_value(committed, names)} that is spent or reserved"
        )
    if period_budget is not None and not (old.calendar and old.calendar.period):
        raise InputError("period_budget can be adjusted only if the agent was created with a period")
    if old.calendar:
        changed = replace(
            old.calendar,
            until=old.calendar.until if until is None else _moved_end(old.calendar, until, session.now),
            period_budget=updated("period_budget", period_budget, old.calendar.period_budget),
            episodes=old.calendar.episodes if episodes is None else new.episodes,
        )
        new = new._replace(calendar=checked(changed, new.budget))
    elif until is not None:
        raise InputError("until can be adjusted only if the agent was created with until or a period")
    is_same = new.episodes == old.episodes and np.array_equal(new[1:3], old[1:3])
    return None if is_same and calendar_to_json(new.calendar) == calendar_to_json(old.calendar) else new


def _moved_end(calendar: Calendar, until: datetime, now: float) -> float:
    """An end that has just passed means now. One that is long past is a slip."""
    end, earliest = seconds_of("until", until), min(now, calendar.until)
    require_time_left(replace(calendar, until=end) if end < earliest - DAY else None, now)
    return max(end, earliest)


def mask(spec: Spec, name: str, given: ArrayLike) -> Array:
    try:
        return flags(name, given, (len(spec.actions),))
    except InputError as error:
        order = reprlib.repr(list(spec.actions))
        raise InputError(f"{error}. Give true or false for each action, in the order {order}") from None


def reward(spec: Spec, given: float) -> float:
    (low, high), value = spec.reward_range, real("reward", given)
    return value if low <= value <= high else real("reward", snapped(value, low, high), low, high)


def costs(spec: Spec, given: float | Mapping[str, float] | ArrayLike) -> list[float]:
    names = spec.cost_names
    values: Iterable[object] = [given]
    if isinstance(given, Mapping):
        values = [given[name] for name in names] if given.keys() == set(names) else []
    elif isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0:
        values = cast(Iterable[object], given)
    if len(values := list(values)) != len(names):
        raise InputError(f"cost must have a value for each of {list(names)}, not {reprlib.repr(given)}")
    amounts = [real("cost", cast(SupportsFloat, value), 0) for value in values]
    for name, amount, most in zip(names, amounts, spec.max_cost.tolist(), strict=True):
        if amount > _BEYOND_BELIEF * (most or 1):
            raise InputError(
                f"{name} {amount:g} is far beyond its declared bound of {most:g} (max_cost), so it is taken "
                "for a slip and has not been charged. Report the right cost"
            )
    return amounts
