"""The protocol that every kind of policy follows, and the kinds that need no model.

A `Strategy` is a policy without labels. Asked about N requests, it gives the chances of the actions in each.
One request is a table of one row. A strategy may wrap others, and `Policy` puts labels on any of them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.policies.choices import Choices
from budgetrl.policies.spending_grid import Grid, levels
from budgetrl.regression.predictor import Predictor


class Requests(NamedTuple):
    steps: Array  # (N,), and all 0 where the problem never ends
    states: Array  # (N,) positions, or (N, d) codes of features
    spent: Array  # (N, M) by each episode so far, or (N, 0) for a strategy without a grid
    offered: Array  # (N, K) flags. If the actions are listed, K is A.
    action_features: Array | None = None  # (N, K, e) as in `ActionColumns`; a range's may end early

    def inputs(self, time_varying: bool) -> Array:
        """A model's inputs: the features, and then the step if outcomes depend on it."""
        return np.column_stack([self.states, self.steps]) if time_varying else self.states


class ExpectedPayoffs(NamedTuple):
    """What each of A actions should bring in N requests. It lets a policy set its price on a table."""

    means: Array  # (1 + M, A, N)
    is_open: Array  # (A, N) whether the action may be taken
    is_thin: Array  # (A, N) with so little evidence, an action is taken only to save money
    futures: Array | float = 0.0  # (A, N) the value of what follows, net of its priced costs

    @classmethod
    def among(cls, is_open: Array, means: Array, futures: Array | float = 0.0) -> "ExpectedPayoffs":
        return cls(means, is_open, np.zeros(is_open.shape, bool), futures)


class Strategy(ABC):
    def candidates(self, requests: Requests) -> Array:
        """(N, K, n) the actions in a range among which it will `choose`."""
        raise NotImplementedError

    @property
    def reads_action_features(self) -> bool:
        """Whether it goes by what a request says of its actions."""
        return False

    @abstractmethod
    def choose(self, requests: Requests) -> Choices:
        """(N, k) offered actions with their weights, which need not sum to 1. A row may have none."""

    def expected(self, requests: Requests) -> ExpectedPayoffs:
        """Of one step."""
        raise InputError("this policy does not know what its actions cost")

    @property
    def grid(self) -> Grid:
        """The levels of an episode's spending that it goes by."""
        return Grid.none()

    @property
    def predictor(self) -> Predictor | None:
        """Of its payoffs. It knows the features that it was fitted to."""
        return None

    def table(self, steps: int, states: Array, actions: int) -> Choices:
        """(steps, states × levels, k) for these states. A level stands for its highest amount."""
        amounts = self.grid.amounts()
        rows, spent = states.repeat(len(amounts), axis=0), np.tile(amounts, (len(states), 1))
        offered = np.ones((len(rows), actions), bool)
        found = [self.choose(Requests(np.full(len(rows), i), rows, spent, offered)) for i in range(steps)]
        chosen, weights = map(np.array, zip(*found, strict=True))
        return Choices(np.where(weights > 0, chosen, -1).astype(np.int32), weights)


@dataclass(frozen=True, eq=False)
class Lookup(Strategy):
    """A table over steps and listed states. It has no second choice for an action that is not offered."""

    choices: Choices  # (H, S·levels, k)
    spending: Grid

    def choose(self, requests: Requests) -> Choices:
        rows = requests.states * levels(self.grid) + self.grid.levels_of(requests.spent)
        actions, weights = (each[requests.steps, rows] for each in self.choices)
        return Choices(actions, weights * np.take_along_axis(requests.offered, actions, axis=1))

    @property
    def grid(self) -> Grid:
        return self.spending

    def table(self, steps: int, states: Array, actions: int) -> Choices:
        return self.choices


@dataclass(frozen=True, eq=False)
class Wrapper(Strategy):
    """It answers as the strategy inside it does. A subclass overrides what it changes."""

    inner: Strategy

    def choose(self, requests: Requests) -> Choices:
        return self.inner.choose(requests)

    def candidates(self, requests: Requests) -> Array:
        return self.inner.candidates(requests)

    @property
    def reads_action_features(self) -> bool:
        return self.inner.reads_action_features

    def expected(self, requests: Requests) -> ExpectedPayoffs:
        return self.inner.expected(requests)

    @property
    def grid(self) -> Grid:
        return self.inner.grid

    @property
    def predictor(self) -> Predictor | None:
        return self.inner.predictor


@dataclass(frozen=True, eq=False)
class KnownPayoffs(Wrapper):
    """A one-step strategy, with what each action brings in each listed state."""

    by_state: ExpectedPayoffs

    def expected(self, requests: Requests) -> ExpectedPayoffs:
        return ExpectedPayoffs(*(each[..., requests.states] for each in self.by_state[:3]))


@dataclass(frozen=True, eq=False)
class Average(Wrapper):
    """The mean of several strategies that share a grid, such as those of a fit's folds."""

    others: Sequence[Strategy]

    @property
    def parts(self) -> list[Strategy]:
        return [self.inner, *self.others]

    def choose(self, requests: Requests) -> Choices:
        chances = np.zeros(requests.offered.shape)
        for part in self.parts:
            chances += part.choose(requests).table(requests.offered.shape[1])
        return Choices.dense(chances / len(self.parts))

    def expected(self, requests: Requests) -> ExpectedPayoffs:
        """The evidence is thin where at least half of the parts find it so."""
        means, is_open, is_thin, _ = self.inner.expected(requests)
        means, thin_parts = np.array(means, float), is_thin.astype(np.int16)
        for more, is_also_open, is_thin, _ in (part.expected(requests) for part in self.others):
            means += more
            is_open, thin_parts = is_open & is_also_open, thin_parts + is_thin
        means /= len(self.parts)
        return ExpectedPayoffs(means, is_open, 2 * thin_parts >= len(self.parts))
