"""A policy for units that move together through the steps, and share a hard capacity at each one."""

from dataclasses import dataclass

from budgetrl.base.checks import Array
from budgetrl.models.dynamics import Dynamics
from budgetrl.policies.strategy import Wrapper


@dataclass(frozen=True, eq=False)
class Fleet(Wrapper):
    """The strategy inside says what a unit does on average. Only a whole table can keep the capacity."""

    capacity: Array  # (H, M)
    worst: Array  # (1 or H, S or 1, A, M) what an action takes of it
    model: Dynamics | None  # on which each step is planned anew. Over features, the inner one has the values.
