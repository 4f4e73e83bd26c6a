"""The Markov chain of one stationary policy: what it is worth from each state, and where it spends its
time."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.planning.equations import Equations, Method

# States that are left only after some 10¹³ steps make the equations singular. A leak keeps their sign right.
_LEAK = 1e-13
_LONGEST_MIXING = 1e10  # steps, beyond which rounding spoils the long-run shares


class Transitions(NamedTuple):
    states: int
    source: Array
    target: Array
    chance: Array

    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array((self.chance, (self.source, self.target)), shape=(self.states, self.states))


class Worth(NamedTuple):
    """Each entry is (S,)."""

    gain: Array  # the long-run average per step; 0 under a discount
    values: Array  # the discounted total; or else the bias, which is the total of payoff − gain


class Occupancy(NamedTuple):
    """Each entry is (S,)."""

    lasting: Array  # discounted visits, or the long-run share of the steps
    passing: Array  # visits to the states that are left for good


class DiscountedChain:
    """values = payoff + discount·P·values"""

    def __init__(self, moves: Transitions, discount: float, method: Method) -> None:
        diagonal = np.arange(moves.states)
        row, column = np.append(diagonal, moves.source), np.append(diagonal, moves.target)
        value = np.append(np.ones(moves.states), -discount * moves.chance)
        self._equations = Equations(moves.states, row, column, value, method)

    def worth(self, payoff: Array, guess: Array | None) -> Worth:
        return Worth(np.zeros(len(payoff)), self._equations.solve(payoff, guess=guess))

    def occupancy(self, start: Array) -> Occupancy:
        return Occupancy(self._equations.solve(start, transposed=True).clip(0), np.zeros(len(start)))


class LongRunChain:
    """gain = P·gain, and gain + bias = payoff + P·bias (Puterman 1994, section 9.2).

    The bias is 0 at the first state of each closed class, so that state's unknown is free to hold the class's
    gain. Nothing is iterated over steps, so periodic chains need no care.
    """

    def __init__(self, moves: Transitions, method: Method) -> None:
        self._moves = matrix = moves.matrix()
        part = sparse.csgraph.connected_components(matrix, connection="strong")[1]
        is_left = np.bincount(part[moves.source], part[moves.source] != part[moves.target], moves.states) > 0
        self._closed, self._passing = np.flatnonzero(~is_left[part]), np.flatnonzero(is_left[part])
        _, self._firsts, self._class = np.unique(part[self._closed], return_index=True, return_inverse=True)

        row, column, value = _identity_minus(moves, self._closed, 0.0)
        kept, every = ~np.isin(column, self._firsts), np.arange(len(self._closed))
        row, column = np.append(row[kept], every), np.append(column[kept], self._firsts[self._class])
        self._within = Equations(len(every), row, column, np.append(value[kept], np.ones(len(every))), method)
        self._before = Equations(len(self._passing), *_identity_minus(moves, self._passing, _LEAK), method)

    def worth(self, payoff: Array, guess: Array | None) -> Worth:
        closed, passing, (gain, bias) = self._closed, self._passing, np.zeros((2, len(payoff)))
        found = self._within.solve(payoff[closed])
        gains, found[self._firsts] = found[self._firsts], 0
        gain[closed], bias[closed] = gains[self._class] - gains.min(), found
        gain[passing] = self._before.solve((self._moves @ gain)[passing])
        gain += gains.min()
        bias[passing] = self._before.solve((payoff - gain + self._moves @ bias)[passing])
        return Worth(gain, bias)

    def occupancy(self, start: Array) -> Occupancy:
        lasting, passing = np.zeros((2, len(start)))
        passing[self._passing] = self._before.solve(start[self._passing], transposed=True).clip(0)
        entering = np.bincount(self._class, (start + passing @ self._moves)[self._closed])
        mixing = abs(self._within.solve(np.linspace(0, 1, len(self._closed)))).max()
        if not (mixing < _LONGEST_MIXING and (len(entering) == 1 or entering.sum() > 1 - 1e-6)):
            raise InputError(
                "a policy takes billions of steps to get from some states to others, so its long-run average "
                "cannot be computed, and would not be seen. Give a discount or a finite horizon"
            )
        right = np.zeros(len(self._closed))
        right[self._firsts] = entering / entering.sum() if len(entering) > 1 else 1.0
        lasting[self._closed] = self._within.solve(right, transposed=True).clip(0)
        return Occupancy(lasting, passing)


def _identity_minus(moves: Transitions, states: Array, leak: float) -> tuple[Array, Array, Array]:
    """The entries of (1 + leak)·I − P, among those states."""
    position, diagonal = np.full(moves.states, -1), np.arange(len(states))
    position[states] = diagonal
    row, column = position[moves.source], position[moves.target]
    kept = (row >= 0) & (column >= 0)
    value = np.append(np.full(len(states), 1 + leak), -moves.chance[kept])
    return np.append(diagonal, row[kept]), np.append(diagonal, column[kept]), value


def reachable(moves: Transitions, start: Array) -> Array:
    """(S,) flags."""
    distance = sparse.csgraph.dijkstra(
        moves.matrix(), indices=np.flatnonzero(start), min_only=True, unweighted=True
    )
    return np.isfinite(distance)
