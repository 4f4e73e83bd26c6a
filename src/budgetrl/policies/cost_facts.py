"""What is known of the costs of a one-step policy's actions, beside their predictions."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array

_SURELY_FREE = 200  # rows that would have had a cost at the usual rate, and had none


class CostFacts(NamedTuple):
    """Each is (M, A)."""

    fixed: Array  # NaN unless the action costs the same in every state
    dispersion: Array  # variance ÷ mean, which is 0 where the cost is certain

    @classmethod
    def of_states(cls, weights: Array, means: Array, variances: Array) -> "CostFacts":
        """From (S, A) weights, and the (S, A, M) means and variances of the costs."""
        variances = np.where(variances > 1e-14 * means**2, variances, 0)
        total, noise = (np.einsum("sa,sam->ma", weights, each) for each in (means, variances))
        return cls(np.full(total.shape, np.nan), noise / total.clip(1e-300))

    @classmethod
    def of_rows(cls, action: Array, costs: Array, fixed: Array) -> "CostFacts":
        """From (N,) actions and their (N, M) costs. What the state explains counts as noise too."""
        count, costs = fixed.shape[1], np.nan_to_num(np.asarray(costs, float))
        rows = np.bincount(action, minlength=count).clip(1)
        means, squares = (
            np.array([np.bincount(action, each, count) for each in costs.T**p]) / rows for p in (1, 2)
        )
        would_have_paid = rows * (costs > 0).mean(axis=0)[:, None]
        fixed = np.where((means == 0) & (would_have_paid >= _SURELY_FREE), 0.0, fixed)
        noise = np.where(squares > (1 + 1e-9) * means**2, squares - means**2, 0)
        return cls(fixed, np.where(np.isnan(fixed), noise / means.clip(1e-300), 0))

    def variances(self, actions: Array, costs: Array) -> Array:
        """(M, N) of these (N,) actions, whose expected costs are (M, N)."""
        if actions.max() >= self.dispersion.shape[1]:  # They are not listed.
            return self.dispersion.max(axis=1, keepdims=True) * costs
        return self.dispersion[:, actions] * costs
