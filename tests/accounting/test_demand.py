"""A demand curve stays near the exact one, whatever the scale of its prices."""

import numpy as np
import pytest

from budgetrl.accounting.demand import FORCED, POINTS, add_point, price_at, spending


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_the_price_of_a_pace_spends_that_pace(scale):
    rng, curve = np.random.default_rng(0), np.zeros((2, POINTS))
    prices, amounts = scale * rng.lognormal(0, 1.5, 500), rng.random(500)
    prices[:25] = FORCED
    for price, amount in zip(prices, amounts, strict=True):
        add_point(curve, price, amount)
    total = amounts.sum()
    assert spending(curve, 0) == pytest.approx(total)
    for part in (0.1, 0.3, 0.6, 0.9):
        price = price_at(part * total, curve, 0.5, curve, 0.5)
        assert spending(curve, price) == pytest.approx(part * total)
        assert amounts @ (prices > price) == pytest.approx(part * total, abs=0.03 * total)
    assert price_at(total * 1.01, curve, 1, curve, 0) == 0
    assert spending(curve, price_at(0, curve, 1, curve, 0)) == pytest.approx(amounts[:25].sum())
