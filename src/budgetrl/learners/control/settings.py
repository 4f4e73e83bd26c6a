"""The settings of paced-control, and what it asks of a problem."""

import importlib.util
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from budgetrl.base.checks import whole_number
from budgetrl.base.errors import InputError, missing_extra
from budgetrl.core.actions import Range, actions_in_words
from budgetrl.core.features import Features
from budgetrl.core.labels import Labels
from budgetrl.core.spec import Spec, never_ends
from budgetrl.learners.protocol import RemainingRun
from budgetrl.learners.settings import BONUS_HELP, check_settings, setting
from budgetrl.learners.task import Task

if TYPE_CHECKING:
    from budgetrl.learners.control.learner import PacedControlState
    from budgetrl.learners.control.planner import ControlPlan


@dataclass(frozen=True, kw_only=True)
class PacedControl:
    """The default learner for a `Range` of actions over several steps. It needs the extra `control`.

    It learns how the state moves, and trains its policy on that model, at the prices that keep the pace.
    """

    name: ClassVar[str] = "paced-control"

    bonus_scale: float = setting(1.0, BONUS_HELP)
    effort: float = setting(
        1.0, "Multiplies the training in each plan, and so its time.", high=100, zero=False
    )
    plans: float = setting(40.0, "Plan at least this many times in the run, between episodes.", zero=False)
    stride: float = setting(
        0.0, "The steps that its model takes as one. With 0, it is horizon // 65, from 1 to 4."
    )

    def __post_init__(self) -> None:
        check_settings(self)
        whole_number("stride of paced-control", self.stride, 0)

    def start(self, task: Task) -> "PacedControlState":
        if not all(map(importlib.util.find_spec, ["jax", "optax"])):
            raise missing_extra(self.name, "control")
        if self.stride > task.spec.horizon / 2:
            raise InputError(f"stride of {self.name} must be at most half the horizon, not {self.stride:g}")
        from budgetrl.learners.control.learner import PacedControlState

        return PacedControlState.fresh(self, task)

    def make_plan(
        self, learner: "PacedControlState", task: Task, remaining_run: RemainingRun
    ) -> "ControlPlan":
        return learner.next_plan(task, remaining_run.pace)


def is_control(spec: Spec) -> bool:
    """Whether it is a problem of the kind that only paced-control takes."""
    return isinstance(spec.actions, Range) and spec.horizon != 1


def require_control(spec: Spec) -> None:
    name = PacedControl.name
    if not is_control(spec):
        raise InputError(
            f"{name} needs a Range of actions and several steps, and this problem has "
            f"{actions_in_words(spec.actions)} and a horizon of {spec.horizon}: leave algorithm out"
        )
    if never_ends(spec.horizon):
        raise InputError(f"{name} needs a finite horizon: cut the run into episodes, or list the actions")
    if not isinstance(spec.states, Features) or not spec.states.kinds:
        raise InputError(f"{name} needs states that are numbers: give Features, or list the actions")
    for feature, kind in spec.states.kinds.items():
        if kind is str or (isinstance(kind, Labels) and len(kind) > 2 and not _is_ordered(kind)):
            raise InputError(
                f"{name} needs states that are numbers, and feature {feature!r} is a category: "
                "give a number for each of its values, or list the actions"
            )


def _is_ordered(categories: Labels) -> bool:
    """Then a category's position can stand for it."""
    values = list(categories)
    return all(isinstance(each, int | float) for each in values) and values == sorted(values)
