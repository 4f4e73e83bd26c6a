"""The adapter by which floors and ratios enter the price search, each as one more cost.

At prices λ for the costs and μ for the floors, the best policy maximises

    reward − λ·costs − μ·(weights · payoffs)

which is again a weight on the reward and a *net price* for each cost. So any oracle can answer. A quota makes
its cost's net price negative, and a return of ρ raises it from λ towards ρ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.floors import Floors
from budgetrl.planning.induction import Corner

# Called with a weight on reward and (M,) prices; returns the corner that is best for them.
Oracle = Callable[[float, Array], Corner]


@dataclass(frozen=True)
class WithFloors:
    """An `Oracle` of M + K costs, around one of M. The inner one is asked at a weight of 1 or 0 only."""

    inner: Oracle
    floors: Floors

    @classmethod
    def around(cls, inner: Oracle, floors: Floors, costs: int) -> "WithFloors":
        """With the floors sized for the best policy without limits."""
        if floors.are_given:
            floors = floors.sized_for(payoffs_of(inner(1.0, np.zeros(costs))))
        return cls(inner, floors)

    def __call__(self, weight: float, prices: Array) -> Corner:
        return self.extended(self.inner(*self.net(weight, prices)))

    def net(self, weight: float, prices: Array) -> tuple[float, Array]:
        """The weight and the (M,) prices that rank policies as these do."""
        weights, costs = self.floors.weights, len(prices) - len(self.floors.bounds)
        objective = np.append(-weight, prices[:costs])
        objective[: weights.shape[1]] += prices[costs:] @ weights
        return (1.0, objective[1:] / -objective[0]) if objective[0] < 0 else (0.0, objective[1:])

    def extended(self, corner: Corner) -> Corner:
        return corner._replace(costs=self.floors.appended(payoffs_of(corner))[1:])


def measured_by(oracle: Oracle, unbiased: Callable[[Array], Array]) -> Oracle:
    """For an oracle with bonuses or margins. `unbiased` gives the (1 + M,) payoffs of a corner's actions."""

    def measured(weight: float, prices: Array) -> Corner:
        found = oracle(weight, prices)
        return found._replace(unbiased=partial(unbiased, found.actions))

    return measured


def payoffs_of(corner: Corner) -> Array:
    return np.append(corner.reward, corner.costs)
