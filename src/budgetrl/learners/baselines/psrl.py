"""Posterior sampling with a dual price, after Kalagarla, Jain and Nuzzo (AISTATS 2025).

    p ~ Dirichlet(prior + counts),   π = the best policy for r̂ − (λ/η_k)·ĉ under p
    λ ← max(0, λ + π's cost under p + ε_k − cap),   η_k = eta·H·√k,   ε_k = slack/√k

The rule is our reading of the method's outline, and has not been checked against the paper.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from budgetrl.accounting.pace import STARTED
from budgetrl.base.checks import require_memory
from budgetrl.core.spec import listed_states, shape_of
from budgetrl.learners.baselines.planned import GAP_HELP, PlannedState, aims, scaled_means, start_planned
from budgetrl.learners.plan import TablePlan
from budgetrl.learners.protocol import RemainingRun
from budgetrl.learners.settings import PACED_HELP, check_settings, setting
from budgetrl.learners.task import Task, Units
from budgetrl.models.offers import Offers
from budgetrl.models.summary import Moves, summarise
from budgetrl.planning.induction import corner


@dataclass(frozen=True, kw_only=True)
class Psrl:
    """A model-based baseline that plans on a draw from its posterior before every episode."""

    name: ClassVar[str] = "psrl"

    prior: float = setting(0.1, "The Dirichlet prior's weight on each next state.", zero=False)
    eta: float = setting(0.1, "The price is the virtual queue divided by this.", zero=False)
    slack: float = setting(0.0, "Tightens the cap by this many times the largest step cost.")
    replan_gap: float = setting(0.0, GAP_HELP)
    paced: bool = setting(False, PACED_HELP)

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> PlannedState:
        pairs, states = int(Offers.of(task.spec).declared.sum()), len(listed_states(task.spec))
        require_memory(f"psrl's dense draw of {pairs:,} pairs by {states:,} states", 64.0 * pairs * states)
        return start_planned(self.name, task, self.replan_gap)

    def make_plan(self, learner: PlannedState, task: Task, remaining_run: RemainingRun) -> TablePlan:
        seen = summarise(learner.counts)
        units = Units.of(task.spec)
        available = learner.offers.available.copy()
        (horizon, states, _), (pair, target, chance) = shape_of(task.spec), seen.moves
        pairs, kept = np.flatnonzero(available), available.ravel()[pair]
        chances = np.zeros((len(pairs), states + 1))  # The last outcome is the episode's end.
        chances[pairs.searchsorted(pair[kept]), target[kept]] = chance[kept]
        chances[:, -1] = seen.ending.ravel()[pairs]
        tallies = np.rint(chances * seen.visits.ravel()[pairs, None])
        draw = learner.generator().standard_gamma(tallies + self.prior) + 1e-300
        drawn = (draw[:, :-1] / draw.sum(axis=1, keepdims=True)).ravel()
        payoffs = scaled_means(seen, units)
        payoffs[seen.visits == 0, 0] = units.most
        targets = np.tile(np.arange(states, dtype=np.uint32), len(pairs))
        model = seen.dynamics(available, payoffs, Moves(pairs.repeat(states), targets, drawn))

        k, queues = int(remaining_run.pace.clock[STARTED]) + 1, learner.plan.prices
        found = corner(model, 1.0, queues / (self.eta * horizon * math.sqrt(k)))
        excess = found.costs + self.slack / math.sqrt(k) - aims(task, remaining_run, self.paced)
        queues = np.maximum(0, queues + max(1, k - 1 - learner.plan.made_at) * excess)
        return TablePlan.of([found.actions], np.ones(1), model.reward, queues, seen, remaining_run.pace)
