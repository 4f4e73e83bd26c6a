"""Small neural networks as plain arrays. NumPy runs them to act, and JAX runs the same code to train them."""

import itertools
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from budgetrl.base.checks import Array

WIDTH = 64
FARTHEST = 100  # spreads from the mean, for a standardised value


class Network(NamedTuple):
    """Two hidden layers of SiLU units. An ensemble's arrays have its members as a first axis."""

    first: Array  # (inputs, WIDTH)
    first_bias: Array  # (1, WIDTH)
    second: Array
    second_bias: Array
    last: Array  # (WIDTH, outputs)
    last_bias: Array

    @classmethod
    def drawn(
        cls, rng: np.random.Generator, inputs: int, outputs: int, members: tuple[int, ...] = ()
    ) -> Self:
        """Its outputs start near 0."""
        arrays = []
        layers = itertools.pairwise([inputs, WIDTH, WIDTH, outputs])
        for (before, after), gain, bias in zip(layers, (1.5, 1.4, 0.1), (1.0, 0.0, 0.0), strict=True):
            arrays.append(rng.normal(0, gain / before**0.5, (*members, before, after)))
            arrays.append(rng.normal(0, bias, (*members, 1, after)))
        return cls(*(each.astype(np.float32) for each in arrays))

    def outputs(self, inputs: Array, xp: ModuleType = np) -> Array:
        """For (N, inputs), or an ensemble's (members, N, inputs). `xp` is NumPy or its twin in JAX."""
        for weights, bias in (self[:2], self[2:4]):
            half = (inputs @ weights + bias) / 2
            inputs = half + half * xp.tanh(half)  # x·sigmoid(x), in a form that cannot overflow
        return inputs @ self.last + self.last_bias


class Standardiser(NamedTuple):
    """What brings each column of a table to a mean of 0 and a variance of 1."""

    centre: Array
    spread: Array

    @classmethod
    def of(cls, table: Array) -> Self:
        """Missing values are left out. A constant column keeps its units."""
        known = np.ma.masked_invalid(table)
        if not len(table):
            return cls(np.zeros(table.shape[1]), np.ones(table.shape[1]))
        centre, spread = known.mean(axis=0).filled(0), known.std(axis=0).filled(0)
        return cls(centre, np.where(spread > 1e-12 * abs(centre), spread, 1.0))

    def standard(self, table: Array) -> Array:
        """A missing value stands at the mean, and one that is far out is brought nearer."""
        return np.nan_to_num((table - self.centre) / self.spread).clip(-FARTHEST, FARTHEST).astype(np.float32)
