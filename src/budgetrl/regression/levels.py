"""Effects of a category's levels, where they are too many for columns: a random effect for each.

A level's effect has the same parts as a term. Levels do not overlap, so each part is a ratio of two sums.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.regression.terms import BEND, OWN, PARTS, SHARED

_ROUNDS = 3
_FIRST_VARIANCE, _PULL = 0.1, 1.0
_MOST_CELLS = 200_000  # levels × actions. Beyond it, the rarest levels count as never seen.
_LONGEST_STEP = 2.0


class Levels:
    """The last row of each table is for a level that was not seen."""

    def __init__(
        self, codes: Array, action: Array, parts: list[Array], variances: list[float | None]
    ) -> None:
        """`codes` and `action` are (N,), and `variances` has the last fit's for each part."""
        actions = parts[0].shape[1]
        codes = np.nan_to_num(codes, nan=-1)
        distinct, level, counts = np.unique(codes, return_inverse=True, return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[: _MOST_CELLS // actions])
        position = np.full(len(distinct), len(kept))
        position[kept] = np.arange(len(kept))
        self.codes, self._cell = distinct[kept], position[level] * actions + action
        self._parts = {
            part: np.eye(actions) if part == OWN else parts[part]
            for part in PARTS
            if part != BEND and len(parts[part])
        }
        self.variances = {part: variances[part] or _FIRST_VARIANCE for part in self._parts}
        self._means = {part: np.zeros((len(kept) + 1, len(each))) for part, each in self._parts.items()}
        self._posterior_variances = {part: self._means[part] + self.variances[part] for part in self._parts}
        self.determined = 0.0

    def effects(self) -> Array:
        """(levels + 1, A)."""
        return np.sum([self._means[part] @ each for part, each in self._parts.items()], axis=0)

    def of_rows(self) -> Array:
        return self.effects().ravel()[self._cell]

    def update(self, slopes: Array, curvatures: Array) -> None:
        """Given each row's two derivatives of the log-likelihood at the present effects."""
        shape = len(self.codes) + 1, self._parts[SHARED].shape[1]
        slope, curvature = (
            np.bincount(self._cell, each, shape[0] * shape[1]).reshape(shape) for each in (slopes, curvatures)
        )
        slope[-1] = curvature[-1] = 0
        for _ in range(_ROUNDS):
            self.determined = 0.0
            for part, columns in self._parts.items():
                mean, information = self._means[part], curvature @ (columns**2).T
                variance = self._posterior_variances[part] = 1 / (information + 1 / self.variances[part])
                step = variance * (slope @ columns.T - mean / self.variances[part])
                mean += (step := step.clip(-_LONGEST_STEP, _LONGEST_STEP))
                slope -= curvature * (step @ columns)
                self.determined += (settled := (variance * information).sum())
                self.variances[part] = ((mean**2).sum() + _PULL * _FIRST_VARIANCE) / (settled + _PULL)

    def deviations(self, draws: int, rng: np.random.Generator) -> Array:
        """(levels + 1, draws, A) from the posterior, around its mean."""
        total = np.zeros((len(self.codes) + 1, draws, self._parts[SHARED].shape[1]))
        for part, variance in self._posterior_variances.items():
            normal = rng.standard_normal((len(variance), draws, variance.shape[1]), np.float32)
            total += (normal * np.sqrt(variance)[:, None]) @ self._parts[part]
        return total
