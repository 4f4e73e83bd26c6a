"""What the price search asks about features: the best policy at given prices, and its expected totals."""

from abc import ABC, abstractmethod

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.models.moves import MoveModel
from budgetrl.models.payoffs import PayoffModel
from budgetrl.planning.induction import Corner
from budgetrl.planning.search import Mixture
from budgetrl.policies.rule import Rule, ValueModel
from budgetrl.regression.basis import Basis


class PricedOracle(ABC):
    """An `Oracle`. It keeps the policies that it finds, and a corner's `actions` hold one's number.

    Under a cap on every episode, it has one more cost: the chance of going over.
    """

    stranding_price = 0.0  # the least price of that cost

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
        totals, value_weights = self._solve(np.append(weight, -prices))
        self._objectives.append(np.append(weight, prices))
        self._value_weights.append(value_weights)
        return Corner(totals[0], totals[1:], np.array(len(self._objectives) - 1))

    def following(self, rule: Rule, mixture: Mixture) -> Rule:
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


def rule_without_values(payoffs: PayoffModel, moves: MoveModel, prices: Array, horizon: int) -> Rule:
    objectives = np.append(1.0, prices)[None]
    return Rule(payoffs, moves, no_values(payoffs, moves), objectives, np.ones(1), prices, horizon)


def no_values(payoffs: PayoffModel, moves: MoveModel) -> ValueModel:
    entries, draws, actions = len(moves.source), payoffs.predictor.weights.shape[1], payoffs.floor.shape[1]
    basis, constant = Basis.of(np.zeros((0, entries)), np.zeros(entries, bool)), np.zeros((1, 3), np.int64)
    return ValueModel(basis, constant, np.zeros((1, 1, actions, 1)), np.zeros((draws, actions, 1)))
