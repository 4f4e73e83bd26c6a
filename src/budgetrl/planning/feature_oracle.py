"""What the price search asks about features: the best policy at given prices, and its expected totals."""

from abc import ABC, abstractmethod
from functools import cache

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.spec import Spec
from budgetrl.models.described import ActionModel
from budgetrl.models.fitting import with_step
from budgetrl.models.moves import MoveModel
from budgetrl.models.payoffs import PayoffModel
from budgetrl.planning.expected_states import ExpectedStates, States
from budgetrl.planning.induction import Corner
from budgetrl.planning.search import Mixture
from budgetrl.policies.rule import PricedRule, ValueModel, appraised, fitting_actions
from budgetrl.policies.spend_model import next_levels
from budgetrl.policies.spending_grid import levels
from budgetrl.regression.basis import Basis


class PricedOracle(ABC):
    """An `Oracle`. It keeps the policies that it finds, and a corner's `actions` hold one's number.

    Under a cap on every episode, it has one more cost: the chance of going over.
    """

    stranding_price = 0.0  # the least price of that cost
    tie_prices = np.zeros(0)  # the least prices of the others

    def __init__(self, values: ValueModel, least_reward: float) -> None:
        """`least_reward` is that of an episode under the worst actions."""
        self._values, self.least_reward = values, least_reward
        self._objectives: list[Array] = []
        self._value_weights: list[Array] = []

    @abstractmethod
    def _solve(self, objective: Array) -> tuple[Array, Array]:
        """For (1 + M,) weights on the payoffs: their totals, and the (L, A, D) weights of a `ValueModel`."""

    def __call__(self, weight: float, prices: Array) -> Corner:
        prices = np.append(prices[:-1], prices[-1] + weight * self.stranding_price)
        own = prices[: len(self.tie_prices)]  # Under a quota, one may be negative.
        np.maximum(own, weight * self.tie_prices, out=own, where=own >= 0)
        totals, value_weights = self._solve(np.append(weight, -prices))
        self._objectives.append(np.append(weight, prices))
        self._value_weights.append(value_weights)
        number, objective = np.array(len(self._objectives) - 1), np.append(weight, -prices)
        return Corner(
            totals[0],
            totals[1:],
            number,
            lambda: np.append(self._plain_reward(objective, totals[0]), totals[1:]),
        )

    def _plain_reward(self, objective: Array, with_bonuses: float) -> float:
        """Of the best policy for this objective, without its bonuses for exploring."""
        return with_bonuses

    def following(self, rule: PricedRule, mixture: Mixture) -> PricedRule:
        """The rule that plays the mixture, with its likeliest policy first."""
        order = np.argsort(-mixture.shares)
        numbers = [int(mixture.corners[k].actions) for k in order]
        objectives, overrun = np.hsplit(
            np.array([self._objectives[n] for n in numbers]), [len(rule.payoffs.floor)]
        )
        return rule._replace(
            spending=rule.spending._replace(overrun_prices=overrun.flatten()),
            values=self._values._replace(weights=np.array([self._value_weights[n] for n in numbers])),
            objectives=objectives.copy(),
            chances=mixture.shares[order] / mixture.shares.sum(),
        )


def rule_without_values(
    payoffs: PayoffModel, moves: MoveModel, actions: ActionModel, prices: Array, horizon: int
) -> PricedRule:
    objectives = np.append(1.0, prices)[None]
    return PricedRule(
        payoffs, moves, no_values(payoffs, moves), objectives, np.ones(1), prices, horizon, actions=actions
    )


def no_values(payoffs: PayoffModel, moves: MoveModel) -> ValueModel:
    entries, draws, actions = len(moves.source), payoffs.predictor.weights.shape[1], payoffs.floor.shape[1]
    basis, constant = Basis.of(np.zeros((0, entries)), np.zeros(entries, bool)), np.zeros((1, 3), np.int64)
    return ValueModel(basis, constant, np.zeros((1, 1, actions, 1)), np.zeros((draws, actions, 1)))


class Myopic(PricedOracle):
    """For episodes of one step, and for longer ones until a move has been seen."""

    def __init__(self, spec: Spec, rule: PricedRule, entering: States, expected: ExpectedStates) -> None:
        inputs = with_step(spec, entering.features, entering.step)
        last_step = 0 * entering.step + spec.horizon - 1
        self._payoffs = appraised(rule, last_step, inputs, entering.spent, entering.offered).payoffs
        self._offered = expected.declared(entering.step) & entering.offered.T
        self._steps = entering.weight * (spec.horizon - entering.step)
        self._plain_rewards = cache(lambda: rule.payoffs.means(inputs)[:1])
        least_reward = float(self._payoffs[0].min(axis=0) @ self._steps)
        values = no_values(rule.payoffs, rule.moves)
        if len((spending := rule.spending).grid.cap):
            nothing_spent = np.zeros((1, len(spending.grid.cap)))
            reached, chances = next_levels(spending, rule.payoffs, inputs, nothing_spent)
            risks = (chances * (reached == levels(spending.grid) - 1)).sum(axis=3)[:, 0].T
            fitting = np.transpose(fitting_actions(rule, entering.step, nothing_spent))
            self._payoffs, self._offered = np.vstack([self._payoffs, risks[None]]), self._offered & fitting
            values = values._replace(weights=values.weights.repeat(levels(spending.grid), axis=1))
        super().__init__(values, least_reward)

    def _solve(self, objective: Array) -> tuple[Array, Array]:
        return of_best_action(objective, self._payoffs, self._offered) @ self._steps, self._values.weights[0]

    def _plain_reward(self, objective: Array, with_bonuses: float) -> float:
        payoffs = np.vstack([self._payoffs, self._plain_rewards()])
        return float(of_best_action(np.append(objective, 0), payoffs, self._offered)[-1] @ self._steps)


def of_best_action(objective: Array, totals: Array, offered: Array) -> Array:
    """(1 + M, N) from (1 + M, A, N) `totals`, for the best of the (A, N) offered actions."""
    scores = (objective @ totals.reshape(len(totals), -1)).reshape(offered.shape)
    return totals[:, np.where(offered, scores, -np.inf).argmax(axis=0), np.arange(offered.shape[1])]
