"""Posterior sampling with a dual price, after Kalagarla, Jain and Nuzzo (AISTATS 2025).

    p ~ Dirichlet(prior + counts),   π = the best policy for r̂ − (λ/η_k)·ĉ under p
    λ ← max(0, λ + π's cost under p + ε_k − cap),   η_k = eta·H·√k,   ε_k = slack/√k

The rule is our reading of the method's outline, and has not been checked against the paper.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from budgetrl.base.checks import require_memory
from budgetrl.base.streams import generator
from budgetrl.learners.baselines.planned import GAP_HELP, PlannedState, start_planned
from budgetrl.learners.plan import Playbook
from budgetrl.learners.settings import check_settings, setting
from budgetrl.learners.task import STARTED, Pace, Task, availability
from budgetrl.model.spec import shape_of
from budgetrl.planning.induction import corner


@dataclass(frozen=True, kw_only=True)
class Psrl:
    """A model-based baseline that plans on a draw from its posterior before every episode."""

    name: ClassVar[str] = "psrl"

    prior: float = setting(0.1, "The Dirichlet prior's weight on each next state.", zero=False)
    eta: float = setting(0.1, "Divides the queue to give the price.", zero=False)
    slack: float = setting(0.0, "Tightens the cap by this many times the largest step cost.")
    replan_gap: float = setting(0.0, GAP_HELP)

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> PlannedState:
        pairs, states = int(availability(task.spec).sum()), len(task.spec.states)
        require_memory(f"psrl's dense draw of {pairs:,} pairs by {states:,} states", 64.0 * pairs * states)
        return start_planned(self, task)

    def plan(self, state: PlannedState, task: Task, pace: Pace) -> Playbook:
        counts, (horizon, states, _) = state.counts, shape_of(task.spec)
        pair, target, tally = counts.transitions()
        pairs, kept = np.flatnonzero(state.available), state.available.ravel()[pair]
        seen = np.zeros((len(pairs), states + 1))  # The last outcome is the episode's end.
        seen[pairs.searchsorted(pair[kept]), target[kept]] = tally[kept]
        seen[:, -1] = counts.visits.ravel()[pairs] - seen.sum(axis=1)
        draw = generator(state.rng).standard_gamma(seen + self.prior) + 1e-300
        chance = (draw[:, :-1] / draw.sum(axis=1, keepdims=True)).ravel()
        payoffs = counts.means(unseen=[counts.units.most, *np.zeros(len(pace.cap))])
        targets = np.tile(np.arange(states, dtype=np.uint32), len(pairs))
        model = counts.dynamics(state.available, payoffs, pairs.repeat(states), targets, chance)

        k, queues = int(pace.clock[STARTED]) + 1, state.prices
        found = corner(model, 1.0, queues / (self.eta * horizon * math.sqrt(k)))
        excess = found.costs + self.slack / math.sqrt(k) - pace.cap / counts.units.cost
        queues[:] = np.maximum(0, queues + max(1, k - 1 - state.book.made_at[0]) * excess)
        return Playbook.of([found.actions], np.ones(1), model.reward, pace)
