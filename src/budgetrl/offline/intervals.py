"""95% intervals for a mean of episodes' scores, which stay honest when events are rare or tails are heavy."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from budgetrl.base.checks import Array

Z = 1.96
_SKEW = (2 * Z**2 + 1) / 6  # Cornish–Fisher, for a studentised mean
_UNSEEN = 3.0  # the rule of three: so many events could well have been missed


class Powers(NamedTuple):
    """Sums over the first axis."""

    squares: Array
    cubes: Array

    @classmethod
    def of(cls, parts: Iterable[Array]) -> "Powers":
        sums = [((squared := part * part).sum(axis=0), (squared * part).sum(axis=0)) for part in parts]
        return cls(*np.sum(sums, axis=0))

    @property
    def typical(self) -> Array:
        """The size, with its sign, of the terms that make up most of the variance."""
        return self.cubes / np.where(self.squares > 0, self.squares, np.inf)


def margins(errors: Powers, shared_variance: Array, unseen: Array, clusters: int) -> Array:
    """(2, …) how far the truth may lie below and above an estimate.

        margin = √(t²·variance + (3·unseen)²) + (1.45·Σe³/Σe² on the side of the longer tail)

    `errors` are the clusters' parts of the estimate's error, and `unseen` is (2, …): how far one more extreme
    row would move it down and up. For a count of rare events this is close to the exact Poisson interval.
    """
    if clusters < 2:
        return np.full(unseen.shape, np.inf)
    variance = (errors.squares + shared_variance) * clusters / (clusters - 1)
    skew = _SKEW * np.maximum([-errors.typical, errors.typical], 0)
    return np.sqrt(stdtrit(clusters - 1, 0.975) ** 2 * variance + (_UNSEEN * unseen) ** 2) + skew
