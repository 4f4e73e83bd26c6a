"""What the episode loop asks of a learner's state.

A built-in learner's state is a NamedTuple of arrays, numbers and other such tuples. States and actions are
positions, and rewards and costs arrive in the user's units.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.learners.task import Pace
from budgetrl.model.policy import Choices

# Policies with the chance of playing each for a whole episode.
Playing = list[tuple[float, Choices]]


class State(Protocol):
    """The first four methods are compiled, so they must not allocate or raise."""

    @property
    def available(self) -> Array:
        """(L, S, A). An `Agent` keeps it in line with the masks that it is shown."""

    def due(self, pace: Pace) -> bool:
        """Called before each episode. If true, it is replaced by its `replan(settings, task, pace)`."""

    def act(self, step: int, state: int, allowed: Array, draw: float) -> int:
        """One of the (A,) `allowed` actions. `draw` is uniform, and fixed for the episode."""

    def observe(
        self, step: int, state: int, action: int, reward: float, cost: Array, reached: int, terminated: bool
    ) -> None: ...

    def end(self, pace: Pace, totals: Array) -> None:
        """Called after each episode, with its (1 + M,) reward and costs."""

    def playing(self) -> Playing:
        """How it now behaves, exploration included."""

    def deploy(self, pace: Pace) -> Choices:
        """The policy to hand over. It must leave the state as it is."""


def arrays_of(state: Any, prefix: str) -> Iterator[tuple[str, Array]]:
    for name, value in state._asdict().items():
        if isinstance(value, np.ndarray):
            yield f"{prefix}.{name}", value
        elif isinstance(value, tuple):
            yield from arrays_of(value, f"{prefix}.{name}")


def restored(fresh: Any, prefix: str, saved: Mapping[str, Array]) -> Any:
    """`fresh` with its arrays replaced by saved ones, checked so that no kernel can index out of bounds.

    A tuple names the arrays that may have grown in `growing`, and checks the indices it holds in `sound`.
    """
    parts = {}
    for name, value in fresh._asdict().items():
        key = f"{prefix}.{name}"
        if isinstance(value, np.ndarray):
            array = parts[name] = saved[key]
            fixed = 1 if name in getattr(fresh, "growing", tuple)() else 0
            forms = {(each.dtype, each.ndim, each.shape[fixed:]) for each in (array, value)}
            if len(forms) > 1 or (array.dtype.kind == "f" and np.isnan(array).any()):
                raise ValueError(f"{key} does not fit the agent's settings")
        elif isinstance(value, tuple):
            parts[name] = restored(value, key, saved)
    state = fresh._replace(**parts)
    if hasattr(state, "sound") and not state.sound():
        raise ValueError(f"{prefix} holds positions that are out of range")
    return state
