"""What is added up: an episode's totals, discounted totals, or the long-run average per step."""

from typing import Protocol

import numpy as np

from budgetrl.base.checks import Array, real
from budgetrl.base.errors import InputError
from budgetrl.core.problem import Problem, outcomes_of
from budgetrl.core.spec import never_ends
from budgetrl.models.dynamics import Dynamics, dynamics_of
from budgetrl.planning.induction import Corner, Episodic
from budgetrl.planning.signed import Oracle
from budgetrl.policies.choices import Choices


class Criterion(Protocol):
    """All that the price search needs to know of a problem."""

    @property
    def dynamics(self) -> Dynamics: ...

    @property
    def tie_break(self) -> float:
        """The least difference between actions that it notices, as a part of the largest reward."""

    def corner(self, weight: float, prices: Array) -> Corner:
        """The deterministic policy that is best for weight·reward − prices·costs."""

    def mix(self, corners: list[Corner], shares: Array) -> Choices:
        """One randomised policy with the figures of that mixture."""

    def follow(self, choices: Choices) -> tuple[Array, Array]:
        """A policy's (1 + M,) reward and costs, and (H, S) weights that are above 0 where it gets to."""


def checked_discount(discount: float | None) -> float:
    if discount is not None and real("discount", discount, 0, 1) == 0:
        raise InputError("discount must be above 0")
    return 1.0 if discount is None else float(discount)


def checked_problem(problem: object) -> Problem:
    if not isinstance(problem, Problem):
        raise InputError(f"expected a Problem, such as problems.load('frozen-lake'), not {problem!r}")
    return problem


def criterion_for(problem: Problem, discount: float = 1.0) -> Criterion:
    dynamics = dynamics_of(problem)
    if not never_ends(problem.horizon):
        return Episodic(dynamics._replace(continuing=discount * dynamics.continuing))
    if discount == 1 and outcomes_of(problem).terminated.any():
        raise InputError(
            f"{problem.name} has outcomes that terminate it, so a long-run average per step does not "
            "describe it. Give a finite horizon or a discount, or let those outcomes lead back to the start"
        )
    from budgetrl.planning.stationary import Stationary

    return Stationary(dynamics, discount)


def thrifty_oracle(criterion: Criterion) -> Oracle:
    """Corners that break ties towards less cost, through a price too small to change any other choice."""
    dynamics = criterion.dynamics
    largest = dynamics.cost.max(axis=(0, 1, 2))
    # A state's best reward is never that of a "forbidden" action.
    best = np.where(dynamics.available.any(axis=0), dynamics.reward, -np.inf).max(axis=2)
    smallest = abs(dynamics.reward[dynamics.reward != 0]).min(initial=1)
    scale = abs(best[np.isfinite(best)]).max(initial=0) or smallest
    tie_break = criterion.tie_break * scale / np.where(largest > 0, largest, 1)
    return lambda weight, prices: criterion.corner(weight, prices + weight * tie_break)
