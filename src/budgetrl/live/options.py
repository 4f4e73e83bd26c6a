"""What an agent is set up with, beyond its learner's task."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from budgetrl.accounting.calendars import PERIODS, Calendar, zone_named
from budgetrl.base.checks import Array, real, whole_number
from budgetrl.learners.task import Task
from budgetrl.model.caps import caps_from_json, caps_to_json, finite_or_none
from budgetrl.storage.archive import Document


class Options(NamedTuple):
    background: bool = False
    calendar: Calendar | None = None  # the first one
    window: float | None = None  # seconds

    def for_learner(self, task: Task) -> Task:
        """Some learners refuse to start without a cap, so a period's budget stands in for a missing total."""
        if self.calendar is None:
            return task
        return replace(
            task, budget=np.where(task.budget < math.inf, task.budget, self.calendar.period_budget)
        )


class Caps(NamedTuple):
    """What `adjust` can change. A calendar has its own `episodes`, which then counts instead."""

    episodes: int
    budget: Array
    cost_limit: Array
    calendar: Calendar | None


def calendar_to_json(calendar: Calendar | None) -> Document | None:
    if calendar is None:
        return None
    return {
        "until": finite_or_none(calendar.until),
        "period": calendar.period,
        "period_budget": caps_to_json(calendar.period_budget),
        "timezone": calendar.zone.key,
        "episodes": calendar.episodes,
    }


def calendar_from_json(saved: Document | None, costs: int) -> Calendar | None:
    if saved is None:
        return None
    if saved["period"] not in (None, *PERIODS):
        raise ValueError("its period is unknown")
    return Calendar(
        math.inf if saved["until"] is None else real("until", saved["until"], 0),
        saved["period"],
        caps_from_json(saved["period_budget"]).reshape(costs),
        zone_named(saved["timezone"]),
        saved["episodes"] and whole_number("episodes", saved["episodes"]),
    )
