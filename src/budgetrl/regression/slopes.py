"""Random slopes on what a vector's principal components leave of it, so that a signal in a direction of low
variance is found too. They have the same parts as a category's levels.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.regression.projection import NEGLIGIBLE
from budgetrl.regression.terms import BEND

_FIRST_VARIANCE, _DOUBT = 0.3, 1.0  # of each part's effect on the linear predictor, and that guess's error
_LEAST_ERRORS = 1 / 3  # A variance is at least this part of its standard error.
_PAIRED_ROWS = 128
_MOST_STEPS, _TOLERANCE = 12, 1e-3  # of the conjugate gradients
_LONGEST_STEP = 4.0


class Slopes:
    """A slope for each action on each number of a vector's rest. `effects` is (A, length).

    Each part has one prior variance, which is estimated by moments (Haseman–Elston regression): the more the
    slopes vary, the more alike are the residuals of rows whose vectors are alike.
    """

    def __init__(self, rest: Array, rows: list[slice], parts: list[Array]) -> None:
        """`rest` is (N, length), and `rows` has each action's slice of it."""
        self._blocks, self._rows = [rest[each] for each in rows], rows
        self._action = np.repeat(np.arange(len(rows)), [len(each) for each in self._blocks])
        self._squares = np.einsum("nv,nv->n", rest, rest, dtype=float)
        self._size = self._squares.sum() / max(len(rest), 1)
        self._kernels = np.array([each.T @ each for part, each in enumerate(parts) if part != BEND])
        # The mean squared product of two rows, which is size² ÷ length if no direction stands out.
        few = rest[:: len(rest) // _PAIRED_ROWS + 1]
        overlap = np.triu(few @ few.T, 1).astype(float) ** 2
        pairs = max(len(few) * (len(few) - 1) / 2, 1)
        self._overlap = max(overlap.sum() / pairs, self._size**2 / rest.shape[1])
        self.effects, self._of_rows = np.zeros((len(rows), rest.shape[1])), np.zeros(len(rest))
        self.determined, self._doubt = 0.0, np.zeros((len(rows), len(rows)))

    def of_rows(self) -> Array:
        return self._of_rows

    def update(self, slopes: Array, curvatures: Array) -> None:
        """Given each row's two derivatives of the log-likelihood at the present effects."""
        if self._size < NEGLIGIBLE:
            return
        free = slopes + curvatures * self._of_rows  # the first derivatives, were there no effects
        scores, totals = self._summed(free), self._by_action(curvatures)
        # effects = root @ weights, where the weights are standard normal under the prior.
        variances, turn = np.linalg.eigh(self._prior(scores, free, curvatures))
        root = turn * np.sqrt(variances.clip(1e-9 * variances.max()))
        # The posterior's covariance in each direction, were all directions alike.
        directions = self._size**2 / self._overlap
        typical = np.linalg.inv(np.eye(len(root)) + root.T * (totals * self._size / directions) @ root)

        weights = np.linalg.solve(root, self.effects)
        residual = root.T @ self._summed(slopes) - weights
        enough = _TOLERANCE * np.vdot(wanted := root.T @ scores, typical @ wanted)
        step, last = 0 * weights, np.inf
        for _ in range(_MOST_STEPS):
            if (left := np.vdot(residual, eased := typical @ residual)) <= enough:
                break
            step = eased + left / last * step
            image = step + root.T @ self._summed(curvatures * self._predicted(root @ step))
            length, last = left / np.vdot(step, image), left
            weights, residual = weights + length * step, residual - length * image

        change = self._predicted(step := root @ weights - self.effects)
        part = _LONGEST_STEP / max(abs(change).max(), _LONGEST_STEP)
        self.effects, self._of_rows = self.effects + part * step, self._of_rows + part * change
        settled = directions * (len(root) - typical.trace())
        self.determined = settled / (1 + settled / len(free))
        self._doubt = self._size**0.5 * root @ np.linalg.cholesky(typical)

    def deviations(self, draws: int, rng: np.random.Generator) -> Array:
        """(draws, A) of the effect on a typical row. With many numbers, all rows are about as uncertain."""
        return rng.standard_normal((draws, len(self._doubt))) @ self._doubt.T

    def _prior(self, scores: Array, free: Array, curvatures: Array) -> Array:
        """(A, A) the covariance of the actions' slopes on one number."""
        totals, kernels = self._by_action(curvatures), self._kernels
        # Sums over pairs of different rows. The mean of `alike` is `weight` times the covariance.
        alike = scores @ scores.T - np.diag(self._by_action(free**2 * self._squares))
        weight = self._overlap * (np.outer(totals, totals) - np.diag(self._by_action(curvatures**2)))
        pull = (self._size / _DOUBT) ** 2
        errors = np.linalg.inv(
            np.einsum("pab,qab->pq", kernels * weight, kernels) / 2 + pull * np.eye(len(kernels))
        )
        found = errors @ (np.einsum("pab,ab->p", kernels, alike) / 2 + pull * _FIRST_VARIANCE / self._size)
        return np.tensordot(np.maximum(found, _LEAST_ERRORS * np.sqrt(errors.diagonal())), kernels, 1)

    def _by_action(self, values: Array) -> Array:
        return np.bincount(self._action, values, len(self._rows))

    def _summed(self, values: Array) -> Array:
        """(A, length) for (N,) multipliers of the rows."""
        values = values.astype(np.float32)
        return np.array(
            [values[rows] @ block for rows, block in zip(self._rows, self._blocks, strict=True)], float
        )

    def _predicted(self, effects: Array) -> Array:
        return np.concatenate([*map(np.matmul, self._blocks, effects.astype(np.float32))], dtype=float)
