"""Empirical Bayes for a table of means."""

import numpy as np
import pytest

from budgetrl.models.tables import shrunk


@pytest.mark.parametrize("shape", [(1000, 4), (4, 1000)])
def test_shrinkage_is_that_of_james_and_stein_where_only_pairs_differ(shape):
    rng = np.random.default_rng(0)
    means = rng.normal(size=shape) + 2 * rng.normal(size=shape)
    estimates, _ = shrunk(means, np.full(means.shape, 4.0))
    assert np.std(estimates - means / 5) < 0.1
