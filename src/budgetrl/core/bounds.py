"""Values that pass a bound only by rounding."""

import numpy as np

from budgetrl.base.checks import Array

# Amounts are compared to twelve digits, so that three costs of 0.1 fit a cap of 0.3.
ROUNDING = 1e-12
SINGLE_PRECISION = 2.0**-23  # np.float32(0.1) is above 0.1 by less than this part of it


def snapped(values: Array | float, low: Array | float, high: Array | float) -> Array:
    """Such a value stands for the bound, and becomes it. Others stay as they are."""
    inside = np.clip(values, low, high)
    return np.where(abs(values - inside) <= SINGLE_PRECISION * abs(inside), inside, values)
