"""What an agent is created with: its arguments, checked once for Python and for a config file."""

import math
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Annotated, Self

import msgspec
import numpy as np

from budgetrl.accounting.accounts import Terms
from budgetrl.accounting.calendars import Calendar, require_fitting, seconds_of, zone_named
from budgetrl.base.errors import InputError
from budgetrl.core.floors import floors_to_json
from budgetrl.core.labels import Labels
from budgetrl.core.limits import CAPS, FLOORS, Limits, StepCap, caps_to_json, finite_or_none
from budgetrl.core.spec import Spec, distinct_steps
from budgetrl.launch.assignment import LaunchTerms
from budgetrl.learners.task import Task, length_word, limits_of, run_length, task_within
from budgetrl.storage.archive import Count, Document

_GUESSED_EPISODES = 10_000  # what a learner is told at its start, until there is a forecast

Positive = Annotated[float, msgspec.Meta(gt=0)]


class Setup(msgspec.Struct, frozen=True):
    limits: Limits
    episodes: Annotated[int, msgspec.Meta(ge=1)]
    seed: Count
    half_life: Positive | None = None  # in episodes
    calendar: Calendar | None = None
    feedback_window: Positive | None = None  # in seconds
    background: bool = False
    accounts: str | None = None  # the digest of those that it was created with, if it was given any, even {}
    launch: LaunchTerms | None = None

    @classmethod
    def of(
        cls,
        spec: Spec,
        *,
        episodes: int | None,
        steps: int | None,
        risk: float | None,
        seed: int,
        half_life: float | None,
        background: bool,
        until: datetime | None,
        period: str | None,
        timezone: str | None,
        feedback_window: timedelta | None,
        accounts: object,
        holdout: float | None,
        max_loss: float | None,
        **caps: StepCap,
    ) -> tuple[Self, Terms]:
        """From the arguments of `Agent`, with the accounts that it is to open."""
        length = run_length(spec, episodes, steps)
        limits = Limits.of(spec.cost_names, spec.horizon, risk, **caps)
        if caps["step_budget"] is not None:
            _require_fleet(spec, limits, LaunchTerms.of(spec, holdout, max_loss))
        task = task_within(spec, length or _GUESSED_EPISODES, limits, seed, half_life)
        calendar = None
        if until is not None or period is not None or caps["period_budget"] is not None:
            end = None if until is None else seconds_of("until", until)
            zone = "UTC" if timezone is None else timezone
            calendar = Calendar(end, period, zone_named(zone).key, length)
            require_fitting(calendar, limits, accounts is not None)
        elif length is None:
            raise InputError(f"give {length_word(spec)}, or a calendar: until, or period with period_budget")
        elif timezone is not None:
            raise InputError("timezone has no effect without until or period")
        half_life, window = finite_or_none(task.half_life), _seconds(feedback_window)
        terms = Terms.of({} if accounts is None else accounts, spec.cost_names, calendar)
        digest = None if accounts is None else terms.digest()
        others = (
            half_life,
            calendar,
            window,
            bool(background),
            digest,
            LaunchTerms.of(spec, holdout, max_loss),
        )
        return cls(limits, task.episodes, task.seed, *others), terms

    @classmethod
    def of_task(cls, task: Task, launch: LaunchTerms | None) -> Self:
        return cls(limits_of(task), task.episodes, task.seed, finite_or_none(task.half_life), launch=launch)

    def terms(self) -> Document:
        """Its caps, its floors and its length, by the names of their arguments."""
        cap, calendar = self.limits.episode_cap, self.calendar
        caps: Document = {name: caps_to_json(self.limits.cap(name)) for name in CAPS}
        caps["step_budget"] = [
            [each.step, *each.weights, each.bound]
            for each in self.limits.constraints
            if each.step is not None
        ] or None
        caps |= dict.fromkeys(FLOORS) | floors_to_json(self.limits.floors, self.limits.costs)
        times = dict.fromkeys(Calendar.__struct_fields__) | {"episodes": self.episodes}
        times = msgspec.structs.asdict(calendar) if calendar else times
        return times | caps | {"episode_budget": caps_to_json(cap.budget), "risk": cap.risk}

    def task(self, spec: Spec, limits: Limits, episodes: int) -> Task:
        return task_within(spec, episodes, limits, self.seed, self.half_life)

    def first_task(self, spec: Spec) -> Task:
        """Some learners refuse to start without a cap, so a period's budget stands in for a missing total.

        Where only accounts or steps have caps, the most that the run can cost does.
        """
        task = self.task(spec, self.limits, self.episodes)
        budget = np.where(task.budget < math.inf, task.budget, self.limits.cap("period_budget"))
        if (self.accounts is not None or self.limits.has_fleet) and np.isinf(budget).all():
            budget = spec.max_cost * float(self.episodes * distinct_steps(spec.horizon))
        return replace(task, budget=budget)


def _require_fleet(spec: Spec, limits: Limits, launch: LaunchTerms | None) -> None:
    if not isinstance(spec.actions, Labels):
        raise InputError("step_budget needs listed actions")
    if launch or limits.floors or limits.episode_cap.is_given:
        raise InputError(
            "step_budget cannot be combined with an episode_budget, a floor, a holdout or a max_loss"
        )


def require_time_left(calendar: Calendar | None, now: float) -> None:
    if calendar and calendar.end <= now:
        raise InputError(
            f"until is {calendar.text(calendar.end)}, which has passed: it is now {calendar.text(now)}"
        )


def _seconds(window: timedelta | None) -> float | None:
    if window is None:
        return None
    if not isinstance(window, timedelta) or not window > timedelta(0):
        raise InputError(
            f"feedback_window must be a timedelta above 0, such as timedelta(hours=24), not {window!r}"
        )
    return window.total_seconds()
