"""The public protocol for a learner in plain Python, and its place in the episode loop."""

import operator
from typing import Protocol, SupportsIndex, runtime_checkable

import numpy as np

from budgetrl.accounting.pace import Pace
from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.request import Decision, Outcome, Request
from budgetrl.core.spec import shape_of
from budgetrl.learners.plan import Playing
from budgetrl.learners.protocol import Forecasts, Tabular
from budgetrl.learners.task import Task
from budgetrl.models.offers import Offers
from budgetrl.policies.choices import Choices


@runtime_checkable
class Learner(Protocol):
    """What a learner of your own must do.

    States and actions are positions in the spec's labels. Rewards and costs are in the user's units. A
    learner may also have `begin_episode(pace)`, which is given the cost per episode that the caps now allow,
    as an (M,) array.
    """

    def act(self, step: int, state: int, allowed: Array) -> int:
        """Return an action for which the (A,) array `allowed` is true."""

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
        """Learn from one step. `cost` is (M,). Nothing follows if `terminated`, or after the last step."""

    def policy(self) -> Array:
        """Return the (H, S, A) probabilities of its current policy, without changing what it does."""


@runtime_checkable
class _FollowsPace(Protocol):
    def begin_episode(self, pace: Array) -> None: ...


class PlainState(Tabular):
    """Checks what a user's learner returns, and hands it copies of the loop's arrays."""

    def __init__(self, learner: object, task: Task) -> None:
        if not isinstance(learner, Learner):
            raise InputError(
                f"start returned {learner!r}, which must have the methods act, observe and policy"
            )
        self._learner, self._shape, self._offers = learner, shape_of(task.spec), Offers.of(task.spec)
        self._begin = learner.begin_episode if isinstance(learner, _FollowsPace) else lambda pace: None

    @property
    def offers(self) -> Offers:
        return self._offers

    def begin(self, pace: Pace) -> None:
        self._begin(np.minimum(pace.hard, pace.soft))

    def act(self, request: Request, allowed: Array) -> Decision:
        step, state = request.step, request.state
        action = self._learner.act(int(step), int(state), allowed.copy())
        if not isinstance(action, SupportsIndex) or operator.index(action) not in np.flatnonzero(allowed):
            raise InputError(
                f"{type(self._learner).__name__}.act returned {action!r} at step {step} in state {state}, "
                f"where the allowed actions are {np.flatnonzero(allowed).tolist()}"
            )
        return int(action), np.nan  # It does not say how it chose.

    def observe(self, outcome: Outcome) -> None:
        step, state, action, reward, cost, reached, terminated = outcome[:7]
        seen = int(step), int(state), int(action), float(reward), cost.copy(), int(reached), bool(terminated)
        self._learner.observe(*seen)

    def playing(self) -> Playing:
        return [(1.0, Choices.checked(self._learner.policy(), self._shape))]

    def deploy(self, task: Task, forecasts: Forecasts) -> Choices:
        return self.playing()[0][1]
