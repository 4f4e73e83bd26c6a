"""The linear equations of a Markov chain, solved in the way that suits their size and pattern."""

import warnings
from functools import cached_property

import numpy as np
import scipy.linalg
from scipy import sparse

from budgetrl.base.checks import Array

_MOST_DENSE = 250
_MOST_ITERATIONS = 500
_PRECISION = 1e-13
_NEAR = 20  # states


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
