"""Wrappers that let a strategy serve other kinds of states or actions than its own."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.actions import ActionColumns, Range, point_count, points_in, range_features
from budgetrl.core.bands import Bands
from budgetrl.core.features import Features
from budgetrl.core.spec import Spec, bounds_at_ends, declared_mask
from budgetrl.policies.choices import Choices
from budgetrl.policies.rule import Greedy, PricedRule
from budgetrl.policies.strategy import ExpectedPayoffs, Requests, Strategy, Wrapper

_FINER = 2  # times the points of a live request


@dataclass(frozen=True, eq=False)
class ByPosition(Wrapper):
    """A listed state becomes a row of one category."""

    declared: Array  # the spec's (S, A) mask

    def choose(self, requests: Requests) -> Choices:
        return self.inner.choose(self._as_rows(requests))

    def expected(self, requests: Requests) -> ExpectedPayoffs:
        return self.inner.expected(self._as_rows(requests))

    def _as_rows(self, requests: Requests) -> Requests:
        offered = requests.offered & self.declared[requests.states]
        return requests._replace(states=requests.states[:, None].astype(float), offered=offered)


@dataclass(frozen=True, eq=False)
class OnPoints(Wrapper):
    """It chooses among evenly spread points of a range, each with its bound on the costs."""

    actions: Range
    ends: Array  # (S, 2, M) the bounds at the range's two ends

    def candidates(self, requests: Requests) -> Array:
        points = points_in(self.actions, _FINER * point_count(self.actions), 0.5)
        return np.broadcast_to(points, (len(requests.steps), *points.shape))

    def choose(self, requests: Requests) -> Choices:
        return self.inner.choose(self._described(requests))

    def expected(self, requests: Requests) -> ExpectedPayoffs:
        return self.inner.expected(self._described(requests))

    def _described(self, requests: Requests) -> Requests:
        columns, (rows, count) = ActionColumns.of(self.actions, self.ends.shape[2], 1), requests.offered.shape
        given = cast(Array, requests.action_features)[:, [0, -1], columns.bounds]
        if given.size:  # The requests have bounds of their own.
            return requests._replace(action_features=range_features(self.actions, columns, count, given))
        features = range_features(self.actions, columns, count, self.ends)
        if len(features) > 1:
            return requests._replace(action_features=features[requests.states])
        return requests._replace(action_features=np.broadcast_to(features, (rows, *features.shape[1:])))


def following(rule: PricedRule, spec: Spec) -> Strategy:
    """The strategy that takes the best action by a rule that was made for this spec."""
    declared = declared_mask(spec)
    strategy: Strategy = Greedy(rule, declared.max(axis=1), spec.time_varying)
    if not isinstance(spec.states, Features):
        strategy = ByPosition(strategy, declared[0])
    return (
        OnPoints(strategy, spec.actions, bounds_at_ends(spec)[0])
        if isinstance(spec.actions, Range)
        else strategy
    )


@dataclass(frozen=True, eq=False)
class AtNumbers(Wrapper):
    """A strategy for listed actions, each of which stands for a number in a range."""

    numbers: Array  # (A,)

    def candidates(self, requests: Requests) -> Array:
        return np.broadcast_to(self.numbers[:, None], (len(requests.steps), len(self.numbers), 1))


@dataclass(frozen=True, eq=False)
class InBands(Wrapper):
    """A strategy for a range, as one for the listed bands of a log, and one more action for all beyond."""

    bands: Bands

    def choose(self, requests: Requests) -> Choices:
        numbers = self.inner.candidates(requests)
        offered = np.ones(numbers.shape[:2], bool)
        chosen, weights = self.inner.choose(requests._replace(offered=offered, action_features=numbers))
        positions = self.bands.positions(np.take_along_axis(numbers[..., 0], chosen, axis=1))
        return Choices.dense(Choices(positions, weights).table(requests.offered.shape[1]))
