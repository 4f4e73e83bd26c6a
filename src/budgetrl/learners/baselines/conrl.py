"""ConRL (Brantley et al., NeurIPS 2020): constrained planning on the estimate, with bonuses on the payoffs.

maximise the value of r̂ + β   subject to   the value of ĉ − β ≤ cap,   β = bonus/√n, or 1 if n = 0
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from budgetrl.learners.baselines.planned import GAP_HELP, PlannedState, start_planned
from budgetrl.learners.plan import Playbook
from budgetrl.learners.settings import check_settings, setting
from budgetrl.learners.task import Pace, Task
from budgetrl.model.spec import shape_of
from budgetrl.planning.induction import corner
from budgetrl.planning.search import best_mixture


@dataclass(frozen=True, kw_only=True)
class ConRl:
    """A model-based baseline that plans before every episode."""

    name: ClassVar[str] = "conrl"

    bonus: float = setting(0.001, "The constant of the exploration bonus.")
    replan_gap: float = setting(0.0, GAP_HELP)

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> PlannedState:
        return start_planned(self, task)

    def plan(self, state: PlannedState, task: Task, pace: Pace) -> Playbook:
        counts, (_, states, actions) = state.counts, shape_of(task.spec)
        bonus = np.where(counts.visits > 0, self.bonus / np.sqrt(np.maximum(counts.visits, 1)), 1.0)
        payoffs = counts.means() + bonus[..., None] * [1, *[-1] * len(pace.cap)]

        # An untried pair is taken to stay where it is, so that its bonus lasts to the horizon.
        pair, target, tally = counts.transitions()
        untried = np.flatnonzero(state.available & (counts.visits == 0))
        at = pair.searchsorted(untried)
        model = counts.dynamics(
            state.available,
            payoffs,
            np.insert(pair, at, untried),
            np.insert(target, at, untried // actions % states),
            np.insert(tally / counts.visits.ravel()[pair], at, 1.0),
        )
        oracle = partial(corner, model)
        known = [oracle(1.0, state.prices)]
        mixture = best_mixture(oracle, pace.cap / counts.units.cost, known=known, tolerance=1e-4)
        state.prices[:] = mixture.prices
        return Playbook.mixing(mixture, model.reward, pace)
