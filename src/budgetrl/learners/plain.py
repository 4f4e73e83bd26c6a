"""The public protocol for a learner in plain Python, and its place in the episode loop."""

import operator
from typing import Any, Protocol

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.learners.protocol import Playing
from budgetrl.learners.task import Pace, Task, availability
from budgetrl.model.policy import Choices
from budgetrl.model.spec import shape_of


class Learner(Protocol):
    """States and actions are positions in the spec's labels; rewards and costs are in the user's units.

    It may also have `begin_episode(pace)`, which is given the (M,) cost an episode that the caps now allow.
    """

    def act(self, step: int, state: int, allowed: Array) -> int:
        """An action for which the (A,) `allowed` is true."""

    def observe(
        self,
        step: int,
        state: int,
        action: int,
        reward: float,
        cost: Array,
        next_state: int,
        terminated: bool,
    ) -> None:
        """`cost` is (M,). The future is worth 0 if `terminated`, and after the last step."""

    def policy(self) -> Array:
        """(H, S, A) probabilities of its current policy. Asking must not change what it does."""


class Algorithm(Protocol):
    """A learner's settings. Make it a frozen dataclass, so that `compare` can tell settings apart."""

    def start(self, task: Task) -> Any:
        """A fresh `Learner`, whose randomness comes from `task.seed`."""


class PlainState:
    """Checks what a user's learner returns, and hands it copies of the loop's arrays."""

    def __init__(self, learner: Learner, task: Task) -> None:
        for method in ("act", "observe", "policy"):
            if not callable(getattr(learner, method, None)):
                raise InputError(f"start returned {learner!r}, which has no method {method}")
        self._learner, self._shape = learner, shape_of(task.spec)
        self.available = availability(task.spec)

    def due(self, pace: Pace) -> bool:
        if hasattr(self._learner, "begin_episode"):
            self._learner.begin_episode(np.minimum(pace.hard, pace.soft))
        return False

    def act(self, step: int, state: int, allowed: Array, draw: float) -> int:
        action = self._learner.act(int(step), int(state), allowed.copy())
        if not hasattr(action, "__index__") or operator.index(action) not in np.flatnonzero(allowed):
            raise InputError(
                f"{type(self._learner).__name__}.act returned {action!r} at step {step} in state {state}, "
                f"where the allowed actions are {np.flatnonzero(allowed).tolist()}"
            )
        return int(action)

    def observe(
        self, step: int, state: int, action: int, reward: float, cost: Array, reached: int, terminated: bool
    ) -> None:
        seen = int(step), int(state), int(action), float(reward), cost.copy(), int(reached), bool(terminated)
        self._learner.observe(*seen)

    def end(self, pace: Pace, totals: Array) -> None:
        pass

    def playing(self) -> Playing:
        return [(1.0, Choices.checked(self._learner.policy(), self._shape))]

    def deploy(self, pace: Pace) -> Choices:
        return self.playing()[0][1]
