"""UCB-SCQ, Algorithm 1 of Kuang (2020): optimistic Q-learning on reward − price·cost.

a = argmax F_h(s, ·)
F_h(s, a) ← (1 − α_t)·F_h(s, a) + α_t·[r − λc + W_{h+1}(s′) + U₁(t)]
W_h(s) ← min(H, max F_h(s, ·))
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.base.jit import compiled_methods, short_range
from budgetrl.core.limits import cap_array
from budgetrl.core.request import Decision, Outcome, Request
from budgetrl.core.spec import shape_of
from budgetrl.learners.greedy import any_tied, best, greedy, highest
from budgetrl.learners.plan import Playing
from budgetrl.learners.protocol import Forecasts, Tabular
from budgetrl.learners.settings import BONUS_HELP, DELTA_HELP, check_settings, setting
from budgetrl.learners.task import Task, Units, learner_stream, require_tables
from budgetrl.learners.thesis import formulas
from budgetrl.learners.thesis.formulas import step_size
from budgetrl.models.dynamics import layer
from budgetrl.models.offers import Offers
from budgetrl.policies.choices import Choices


@dataclass(frozen=True, kw_only=True)
class UcbScq:
    """UCB-SCQ, the learner for soft constraints from Kuang's thesis. It follows `price`, and not a cap."""

    name: ClassVar[str] = "ucb-scq"

    price: float | Mapping[str, float] | None = setting(None, "Reward given up per unit of cost.")
    bonus_scale: float = setting(1.0, BONUS_HELP)
    delta: float = setting(0.05, DELTA_HELP, high=1, zero=False)
    beta: float | None = setting(None, formulas.BETA_HELP, high=0.5, zero=False)
    omega: float = setting(1.0, formulas.OMEGA_HELP, 0.5, 1)
    random_ties: bool = setting(False, formulas.TIES_HELP)

    def __post_init__(self) -> None:
        check_settings(self)

    def _prices(self, task: Task) -> Array:
        if self.price is None:
            raise InputError("ucb-scq needs a price: the reward that you would give up per unit of cost")
        return np.nan_to_num(cap_array("price", self.price, task.spec.cost_names), posinf=0)

    def start(self, task: Task) -> "ScqState":
        spec, units = task.spec, Units.of(task.spec)
        require_tables(spec, 5)
        prices = self._prices(task) / units.reward
        # The thesis has r − λc in [−1, 1]. A wider range widens the bonus.
        width = max(1.0, (units.most - units.least + prices @ spec.max_cost) / 2)
        top = spec.horizon * max(units.most, 0.0)
        values = np.full((spec.horizon + 1, shape_of(spec)[1]), top)
        values[-1] = 0
        return ScqState(
            offers=Offers.of(spec),
            f=np.full(shape_of(spec), top),
            w=values,
            visits=np.zeros(shape_of(spec), np.int64),
            rng=learner_stream(task),
            prices=prices,
            per_reward=1 / units.reward,
            top=top,
            bonus=float(
                2 * spec.horizon * width * formulas.confidence(task, self.bonus_scale, self.delta, self.beta)
            ),
            beta=formulas.beta_of(task, self.beta),
            omega=self.omega,
            random_ties=self.random_ties,
        )


class _Fields(NamedTuple):
    offers: Offers
    f: Array  # (H, S, A)
    w: Array  # (H + 1, S)
    visits: Array  # (H, S, A)
    rng: Array
    prices: Array  # (M,) scaled reward per unit of the user's cost
    per_reward: float
    top: float
    bonus: float  # U₁ at t = 1
    beta: float
    omega: float
    random_ties: bool


@compiled_methods
class ScqState(_Fields, Tabular):
    def act(self, request: Request, allowed: Array) -> Decision:
        step, state = request.step, request.state
        scores = self.f[step, state]
        action = best(scores, allowed)
        return any_tied(action, scores, allowed, self.rng) if self.random_ties else (action, 1.0)

    def observe(self, outcome: Outcome) -> None:
        step, state, action, reward, cost, reached, terminated = outcome[:7]
        self.visits[step, state, action] += 1
        t = float(self.visits[step, state, action])
        alpha = step_size(t, self.beta, self.omega)
        target = reward * self.per_reward
        for i in short_range(len(cost)):
            target -= self.prices[i] * cost[i]
        target += 0.0 if terminated else self.w[step + 1, reached]
        f = self.f[step, state]
        f[action] = (1 - alpha) * f[action] + alpha * (target + self.bonus / math.sqrt(t))
        self.w[step, state] = min(
            self.top, highest(f, self.offers.available[layer(self.offers.available, step), state])
        )

    def fixed_prices(self, task: Task) -> Array:
        return self.prices / self.per_reward

    def playing(self) -> Playing:
        return [(1.0, greedy(self.f, self.offers.available, self.random_ties))]

    def deploy(self, task: Task, forecasts: Forecasts) -> Choices:
        return greedy(self.f, self.offers.available)
