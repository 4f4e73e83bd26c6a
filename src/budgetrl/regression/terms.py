"""Terms: the groups of weights that share a prior variance, and that enter or leave a fit together."""

import itertools
import numbers
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from budgetrl.base.checks import Array
from budgetrl.regression.basis import LINES, WIDTH, Basis

# How an effect depends on the action: not at all, in line with its label, smoothly, or freely. Where features
# tell the action, a term of the part BEND has the products that hold a wave of those, and SHARED the others.
SHARED, TREND, BEND, OWN = PARTS = range(4)
MOST_FEATURES = 3
_WAVES = (0, WIDTH, 4, 3)  # that a number brings to a term of 0, 1, 2 or 3 features
_ACTION_WAVES = 4


class Cut(NamedTuple):
    """A condition on a number. A missing one passes on neither side."""

    feature: int
    threshold: float
    is_above: bool


class Term(NamedTuple):
    features: tuple[int, ...]  # rising
    is_curved: bool  # whether it has the products that hold a wave of the state's, or those that hold none
    part: int
    cuts: tuple[Cut, ...] = ()  # one for each feature of a *jump*, whose product is 1 where all pass
    action: int = -1  # the only one that a jump of the part OWN is for

    @property
    def kind(self) -> tuple[int, bool, int]:
        return (-1, False, SHARED) if self.cuts else (len(self.features), self.is_curved, self.part)


def functions_of_action(parts: list[Array], term: Term) -> Array:
    """(columns, A)."""
    if term.action < 0:
        return parts[term.part]
    return (np.arange(parts[SHARED].shape[1]) == term.action)[None].astype(float)


def action_parts(labels: Sequence[object]) -> list[Array]:
    """For each part, (columns, A) functions of the action. Only labels that are numbers have an order."""
    count, none = len(labels), np.zeros((0, len(labels)))
    parts = [np.ones((1, count)), none, none, helmert(count)]
    if count > 2 and all(isinstance(label, numbers.Real) for label in labels):
        values = np.array(labels, float)
        place = (values.argsort().argsort() / (count - 1) + (values - values.min()) / np.ptp(values)) / 2
        waves = np.arange(2, min(count, 2 + _ACTION_WAVES))[:, None]
        bends = np.cos(np.pi * waves * place) * 2 / waves
        parts[TREND] = ((place - place.mean()) / place.std())[None]
        parts[BEND] = bends - bends.mean(axis=1, keepdims=True)
    return parts


UNLISTED_PARTS = [np.ones((1, 1)), np.zeros((0, 1)), np.ones((1, 1)), np.zeros((0, 1))]


def wave_kinds(basis: Basis, of_action: range) -> tuple[Array, Array]:
    """(1 + d·WIDTH,) whether each column is a wave of one of the state's features, and of the action's."""
    is_wave, is_own = ~basis.is_straight, np.isin(np.arange(len(basis.knots)), of_action)[:, None]
    return np.append(False, is_wave & ~is_own), np.append(False, is_wave & is_own)


def usable(basis: Basis, order: int) -> Array:
    """(d, WIDTH): the columns that may stand in a product of this many features."""
    return basis.is_used & (basis.is_straight | (np.arange(WIDTH) < LINES + _WAVES[order]))


class Products:
    """Lists the products of a basis's columns that a term has."""

    def __init__(self, basis: Basis, of_action: range) -> None:
        positions = 1 + np.arange(basis.values[:, 0].size).reshape(-1, WIDTH)
        self._waves, self._bends = ({*np.flatnonzero(each).tolist()} for each in wave_kinds(basis, of_action))
        self._is_listed = not of_action
        self._choices = [
            [row[mask].tolist() for row, mask in zip(positions, usable(basis, order), strict=True)]
            for order in range(MOST_FEATURES + 1)
        ]

    def __call__(self, term: Term) -> list[tuple[int, ...]]:
        """Each as three positions among the basis's columns, where 0 is the constant."""
        choices = [self._choices[len(term.features)][j] for j in term.features]
        choices += [[0]] * (MOST_FEATURES - len(choices))
        products = [
            each for each in itertools.product(*choices) if self._waves.isdisjoint(each) != term.is_curved
        ]
        if self._is_listed:
            return products
        return [each for each in products if self._bends.isdisjoint(each) != (term.part == BEND)]
