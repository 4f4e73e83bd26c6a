"""ε-greedy Q-learning on reward − price·cost, with dual ascent on the price.

    Q_h(s, a) ← Q_h(s, a) + α·[r − λc + max Q_{h+1}(s′, ·) − Q_h(s, a)]
    λ ← max(0, λ + η·(episode's cost − cap) / H)

Q starts at 0, and ε falls in a straight line to 0 at the last episode.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from budgetrl.accounting.pace import EPISODES, STARTED, Pace, aim
from budgetrl.base.checks import Array
from budgetrl.base.jit import compiled_methods
from budgetrl.base.streams import uniform
from budgetrl.core.actions import arm_count
from budgetrl.core.request import Decision, Outcome, Request
from budgetrl.core.spec import shape_of
from budgetrl.learners.greedy import any_tied, best, greedy, highest, in_proportion
from budgetrl.learners.plan import Playing
from budgetrl.learners.protocol import Forecasts, Tabular
from budgetrl.learners.settings import PACED_HELP, check_settings, setting
from budgetrl.learners.task import Task, Units, learner_stream, require_cap, require_tables
from budgetrl.models.dynamics import layer
from budgetrl.models.offers import Offers
from budgetrl.policies.choices import Choices


@dataclass(frozen=True, kw_only=True)
class EpsGreedy:
    """A baseline: ε-greedy Q-learning with a learned price on cost."""

    name: ClassVar[str] = "eps-greedy"

    epsilon: float = setting(0.1, "The probability of a random action at the start of the run.", high=1)
    step_size: float = setting(0.1, "The weight of the newest sample.", high=1, zero=False)
    price_step: float = setting(0.01, "How fast the price follows overspending.")
    paced: bool = setting(False, PACED_HELP)

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> "EpsGreedyState":
        require_cap(task, self.name)
        require_tables(task.spec, 6)
        return EpsGreedyState(
            offers=Offers.of(task.spec),
            q=np.zeros(shape_of(task.spec)),
            prices=np.zeros(len(task.cap)),
            epsilon=np.full(1, self.epsilon),
            level=np.zeros(arm_count(task.spec.actions)),
            rng=learner_stream(task),
            units=Units.of(task.spec),
            first_epsilon=self.epsilon,
            step_size=self.step_size,
            price_step=self.price_step / task.spec.horizon,
            paced=self.paced,
        )


class _Fields(NamedTuple):
    offers: Offers
    q: Array  # (H, S, A)
    prices: Array  # (M,) scaled
    epsilon: Array  # (1,) for this episode
    level: Array  # (A,) equal scores, so that every action ties
    rng: Array
    units: Units
    first_epsilon: float
    step_size: float
    price_step: float
    paced: bool


@compiled_methods
class EpsGreedyState(_Fields, Tabular):
    def begin(self, pace: Pace) -> None:
        self.epsilon[0] = self.first_epsilon * max(0.0, 1 - pace.clock[STARTED] / pace.clock[EPISODES])

    def act(self, request: Request, allowed: Array) -> Decision:
        step, state = request.step, request.state
        scores = self.level if uniform(self.rng) < self.epsilon[0] else self.q[step, state]
        action, _ = any_tied(best(scores, allowed), scores, allowed, self.rng)
        q, choices, greedy_choices = self.q[step, state], 0, 0
        top = highest(q, allowed)
        for other in range(len(allowed)):
            choices += allowed[other]
            greedy_choices += allowed[other] and q[other] == top
        as_greedy = (1 - self.epsilon[0]) * (q[action] == top) / max(greedy_choices, 1)
        return action, self.epsilon[0] / choices + as_greedy

    def observe(self, outcome: Outcome) -> None:
        step, state, action, reward, cost, reached, terminated = outcome[:7]
        target = reward / self.units.reward
        for i in range(len(cost)):
            target -= self.prices[i] * cost[i] / self.units.cost[i]
        if not terminated and step + 1 < len(self.q):
            available = self.offers.available[layer(self.offers.available, step + 1), reached]
            target += highest(self.q[step + 1, reached], available)
        self.q[step, state, action] += self.step_size * (target - self.q[step, state, action])

    def end(self, pace: Pace, totals: Array, cut_at: int) -> None:
        for i in range(len(self.prices)):
            if pace.cap[i] < np.inf:
                excess = (totals[1 + i] - aim(pace, i, self.paced)) / self.units.cost[i]
                self.prices[i] = max(0.0, self.prices[i] + self.price_step * excess)

    def playing(self) -> Playing:
        uniform_weights = in_proportion(np.broadcast_to(self.offers.available, self.q.shape)).weights
        greedy_weights = greedy(self.q, self.offers.available, share_ties=True).weights
        return [(1.0, Choices.dense(greedy_weights + self.epsilon[0] * (uniform_weights - greedy_weights)))]

    def deploy(self, task: Task, forecasts: Forecasts) -> Choices:
        return greedy(self.q, self.offers.available)
