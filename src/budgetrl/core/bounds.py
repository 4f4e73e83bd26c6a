"""Values that pass a declared bound only because one of the two was rounded to single precision."""

import numpy as np

from budgetrl.base.checks import Array

SINGLE_PRECISION = 2.0**-23  # np.float32(0.1) is above 0.1 by less than this part of it


def snapped(values: Array | float, low: Array | float, high: Array | float) -> Array:
    """Such a value stands for the bound, and becomes it. Others stay as they are."""
    inside = np.clip(values, low, high)
    return np.where(abs(values - inside) <= SINGLE_PRECISION * abs(inside), inside, values)
