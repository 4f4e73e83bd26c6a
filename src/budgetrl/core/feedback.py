"""What a simulator gives an agent."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, Protocol

from numpy.typing import ArrayLike

from budgetrl.core.labels import Label


class Feedback(NamedTuple):
    """The arguments of `Agent.observe`, in order."""

    reward: float
    cost: float | Mapping[str, float] | ArrayLike
    next_state: Label
    terminated: bool
    truncated: bool
    next_mask: ArrayLike | None


class Simulation(Protocol):
    def reset(self, seed: int | None) -> tuple[Label, ArrayLike | None]:
        """The first state and its mask."""

    def step(self, label: Hashable) -> Feedback: ...
