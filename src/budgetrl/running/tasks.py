"""A run's arguments, checked and made into a `Task`."""

import math
from typing import TYPE_CHECKING

import numpy as np

from budgetrl.base.checks import real, whole_number
from budgetrl.base.errors import InputError
from budgetrl.learners.task import Task
from budgetrl.model.caps import Cap, cap_array, episode_caps
from budgetrl.model.horizons import never_ends
from budgetrl.model.spec import Spec, declared_mask, worst_costs
from budgetrl.model.spending_grid import fits

if TYPE_CHECKING:
    pass


def make_task(
    spec: Spec,
    episodes: int,
    *,
    budget: Cap = None,
    cost_limit: Cap = None,
    seed: int = 0,
    half_life: float | None = None,
    episode_budget: Cap = None,
    risk: float | None = None,
) -> Task:
    if half_life is not None and real("half_life", half_life, 0) == 0:
        raise InputError("half_life must be above 0; leave it out to forget nothing")
    cap = episode_caps(episode_budget, risk, _checked(spec).cost_names, spec.horizon)
    if (
        cap.is_given
        and not (fits(np.zeros(()), worst_costs(spec)[0], cap.hard) & declared_mask(spec)[0]).any()
    ):
        raise InputError(
            "every action may cost more than episode_budget, so none could be taken. Declare tighter bounds "
            "in max_cost and action_max_costs, or allow some episodes to go over with risk"
        )
    return Task(
        spec,
        whole_number("episodes", episodes),
        cap_array("budget", budget, spec.cost_names),
        cap_array("cost_limit", cost_limit, spec.cost_names),
        whole_number("seed", seed, 0),
        math.inf if half_life is None else float(half_life),
        *cap,
    )


def _checked(spec: object) -> Spec:
    if not isinstance(spec, Spec):
        raise InputError(f"expected a Spec, such as problem.spec, not {spec!r}")
    return spec


def run_length(spec: Spec, episodes: float | None, steps: float | None) -> int | None:
    """In episodes. Where the problem never ends, each step counts as one."""
    if not never_ends(_checked(spec).horizon):
        if steps is not None:
            raise InputError(
                f"steps is for a problem that never ends. With a horizon of {spec.horizon}, give episodes, "
                f"or make it horizon=math.inf"
            )
        return None if episodes is None else whole_number("episodes", episodes)
    if episodes is not None:
        raise InputError("this problem never ends, so give the length of the run as steps, not episodes")
    return None if steps is None else whole_number("steps", steps)


def required_length(spec: Spec, episodes: float | None, steps: float | None) -> int:
    if (length := run_length(spec, episodes, steps)) is None:
        raise InputError(f"give the length of the run as {length_word(spec)}")
    return length


def length_word(spec: Spec) -> str:
    return "steps" if never_ends(spec.horizon) else "episodes"
