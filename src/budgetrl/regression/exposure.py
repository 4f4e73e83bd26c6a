"""A number that amounts are proportional to, as a sale's revenue is to the price of its item.

Dividing by it leaves much less to learn, and often nothing. It is what a log-linear model calls an offset.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.regression.design import Inputs

_LEAST_AMOUNTS, _MOST_AMOUNTS = 5, 256  # other than 0, that are looked at
_LEFT = 0.25  # of the variance of their logarithms, at most, once there are many
_DOUBT = 30  # amounts, with which half as much may be left
_REACH = 2.0  # times the highest value seen. No larger one counts for more.


class Exposure(NamedTuple):
    feature: int
    usual: float  # for a missing value
    highest: float

    @classmethod
    def of(cls, inputs: Inputs, amounts: Array) -> "Exposure | None":
        """The number that explains (N,) amounts best, if any explains most of them."""
        rows = np.flatnonzero(amounts)
        if len(rows) < _LEAST_AMOUNTS or amounts.min() < 0:
            return None
        rows = rows[:: len(rows) // _MOST_AMOUNTS + 1]
        values, logs = inputs.features[rows], np.log(amounts[rows])
        numbers = np.flatnonzero(~inputs.basis.is_category & (values > 0).all(axis=0))
        left = (logs[:, None] - np.log(values[:, numbers])).var(axis=0)
        if np.ptp(logs) < 1e-9 or left.min(initial=np.inf) >= logs.var() * _LEFT / (1 + _DOUBT / len(rows)):
            return None
        column = inputs.features[:, feature := int(numbers[left.argmin()])]
        if not (column[amounts > 0] > 0).all():
            return None
        return cls(feature, float(np.nanmean(column)), _REACH * float(np.nanmax(column)))

    def values(self, inputs: Inputs) -> Array:
        """(N,)."""
        return np.nan_to_num(inputs.features[:, self.feature], nan=self.usual).clip(0, self.highest)


NO_EXPOSURE = Exposure(-1, 1.0, 1.0)
