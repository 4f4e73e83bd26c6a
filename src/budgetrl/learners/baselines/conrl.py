"""ConRL (Brantley et al., NeurIPS 2020): constrained planning on the estimate, with bonuses on the payoffs.

maximise the value of r̂ + β   subject to   the value of ĉ − β ≤ cap,   β = bonus/√n, or 1 if n = 0
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from budgetrl.learners.baselines.planned import GAP_HELP, PlannedState, aims, scaled_means, start_planned
from budgetrl.learners.plan import TablePlan
from budgetrl.learners.protocol import RemainingRun
from budgetrl.learners.settings import PACED_HELP, check_settings, setting
from budgetrl.learners.task import Task, Units
from budgetrl.models.summary import summarise
from budgetrl.planning.induction import corner
from budgetrl.planning.search import best_mixture


@dataclass(frozen=True, kw_only=True)
class ConRl:
    """ConRL, a model-based baseline that plans before every episode."""

    name: ClassVar[str] = "conrl"

    bonus: float = setting(0.001, "The constant of the exploration bonus.")
    replan_gap: float = setting(0.0, GAP_HELP)
    paced: bool = setting(False, PACED_HELP)

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> PlannedState:
        return start_planned(self.name, task, self.replan_gap)

    def make_plan(self, learner: PlannedState, task: Task, remaining_run: RemainingRun) -> TablePlan:
        seen = summarise(learner.counts)
        units = Units.of(task.spec)
        available = learner.offers.available.copy()
        bonus = np.where(seen.visits > 0, self.bonus / np.sqrt(np.maximum(seen.visits, 1)), 1.0)
        payoffs = scaled_means(seen, units) + bonus[..., None] * [1, *[-1] * len(task.cap)]
        # An untried pair is taken to stay where it is, so that its bonus lasts to the horizon.
        model = seen.dynamics(available, payoffs, seen.moves.staying(available & (seen.visits == 0)))
        oracle = partial(corner, model)
        known = [oracle(1.0, learner.plan.prices)]
        mixture = best_mixture(oracle, aims(task, remaining_run, self.paced), known=known, tolerance=1e-4)
        lists = [each.actions for each in mixture.corners]
        return TablePlan.of(lists, mixture.shares, model.reward, mixture.prices, seen, remaining_run.pace)
