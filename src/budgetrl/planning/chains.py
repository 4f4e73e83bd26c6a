"""The Markov chain of one stationary policy: its value in each state, and where it spends its time.

Both are linear equations, which are solved in the way that suits their size and pattern.
"""

import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy import sparse

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError

_MOST_DENSE = 250
_MOST_ITERATIONS = 500
_PRECISION = 1e-13
_NEAR = 20  # states
# States that are left only after some 10¹³ steps make the equations singular. A leak keeps their sign right.
_LEAK = 1e-13
_LONGEST_MIXING = 1e10  # steps, beyond which rounding spoils the long-run shares


class Method:
    """What has worked for one problem. A chain that mixes quickly fills in when it is factorised, but is
    solved by a few iterations. For one that mixes slowly, such as a queue, it is the other way round."""

    def __init__(self, pattern: sparse.sparray) -> None:
        """`pattern` is (S, S), and holds the moves of all actions."""
        moves = pattern.tocoo()
        far_targets = moves.col[abs(moves.row - moves.col) > _NEAR]
        # Moves into a few states, such as a repair's, do not fill the factors in if those states come last.
        self.is_direct = len(np.unique(far_targets)) <= _NEAR
        self.ordering = "NATURAL" if len(far_targets) <= _NEAR**2 else "COLAMD"


class Equations:
    """A square matrix, given by its entries. Repeated entries add up."""

    def __init__(self, size: int, row: Array, column: Array, value: Array, method: Method) -> None:
        self._size, self._entries, self._method = size, (value, (row, column)), method

    def solve(self, right: Array, transposed: bool = False, guess: Array | None = None) -> Array:
        if self._size == 0:
            return right
        if self._size <= _MOST_DENSE:
            return scipy.linalg.lu_solve(self._dense_factors, right, int(transposed), check_finite=False)
        if not self._method.is_direct:
            if (found := self._iterated(right, transposed, guess)) is not None:
                return found
            self._method.is_direct = True
        return self._sparse_factors.solve(right, "T" if transposed else "N")

    def _iterated(self, right: Array, transposed: bool, guess: Array | None) -> Array | None:
        """BiCGSTAB breaks down when its first residual is sparse, so it starts a little off the guess."""
        matrix = self._matrix.T if transposed else self._matrix
        found = np.zeros(self._size) if guess is None else guess
        for attempt in range(3):
            residual = right - matrix @ found
            scale, error = abs(right).sum() + abs(found).sum(), abs(residual).sum()
            if error <= _PRECISION * scale:
                return found
            nudge = np.random.default_rng(attempt).random(self._size) / self._size
            step, unfinished = sparse.linalg.bicgstab(
                matrix,
                residual / error,
                nudge,
                rtol=0.01 * _PRECISION * scale / error,
                maxiter=_MOST_ITERATIONS,
            )
            if unfinished > 0:
                return None
            found = found + error * step
        return None

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        return sparse.csr_array(self._entries, shape=(self._size, self._size))

    @cached_property
    def _sparse_factors(self) -> "sparse.linalg.SuperLU":
        return sparse.linalg.splu(self._matrix.tocsc(), self._method.ordering, panel_size=1, relax=1)

    @cached_property
    def _dense_factors(self) -> tuple[Array, Array]:
        value, (row, column) = self._entries
        matrix = np.bincount(row * self._size + column, value, self._size**2).reshape(self._size, -1)
        with warnings.catch_warnings(action="ignore", category=scipy.linalg.LinAlgWarning):
            return scipy.linalg.lu_factor(matrix, check_finite=False)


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
