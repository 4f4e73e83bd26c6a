"""Requests on which the time of a decision is measured. The peers make them too, without budgetrl."""

from typing import NamedTuple

import numpy as np

BLOCK = 1000  # requests that are made at a time
# The numbers of a state, the actions of a request, and the numbers of a candidate if actions are not listed.
SHAPES = {"numbers": (10, 10, 0), "embedding": (384, 5, 0), "candidates": (5, 100, 4)}
_CATALOGUE = 1000


class Block(NamedTuple):
    states: np.ndarray  # (N, d)
    offered: np.ndarray  # (N, K) positions among the actions, or in the catalogue
    rewards: np.ndarray  # (N, K), each 0 or 1


class Workload:
    """Rewards are logistic in the state, and rise with the action's cost."""

    def __init__(self, name):
        self.numbers, self.actions, described = SHAPES[name]
        rng, count = np.random.default_rng(0), _CATALOGUE if described else self.actions
        self.catalogue, self.costs = rng.normal(size=(count, described)), np.linspace(0, 1, count)
        # An embedding's variance falls off from its leading directions.
        self._spreads = (1 + np.arange(self.numbers)) ** (-0.5 * (name == "embedding"))
        self._weights = rng.normal(0, 0.3, (self.numbers, described or count))
        if described:
            self._weights = self._weights @ self.catalogue.T / described**0.5

    def block(self, number, size=BLOCK):
        rng = np.random.default_rng([1, number])
        states, count = rng.normal(size=(size, self.numbers)) * self._spreads, len(self.costs)
        offered = np.tile(np.arange(count), (size, 1))
        if count > self.actions:  # The first item is free, and is always on offer.
            offered[:, 1:] = rng.permuted(offered[:, 1:], axis=1)
            offered = offered[:, : self.actions]
        linear = np.take_along_axis(states @ self._weights + self.costs - 2, offered, axis=1)
        return Block(states, offered, 1.0 * (rng.logistic(size=offered.shape) < linear))
