"""Telling the times at which no paid action is on offer. Money is spread over the other requests."""

import math

import numpy as np

from budgetrl.base.checks import Array

_UNPAID_STARTS = 4  # in a row. A single episode that starts with no paid action may still meet one later.


class Closure:
    def __init__(self, is_paid: Array, horizon: float) -> None:
        self._paid = np.flatnonzero(is_paid).tolist()
        # A problem that never ends is planned as one stream, from which no step can be left out.
        self._needed = {1: 1, math.inf: math.inf}.get(horizon, _UNPAID_STARTS)
        self.unpaid_starts = 0  # episodes begun since a paid action was last on offer
        self.pays_first: bool | None = None  # whether a first step has offered one; None until any step has

    def holds(self, is_first: bool, offered: Array) -> bool:
        """Note a request with its (A,) offered actions, and say whether it meets a closure."""
        if any(map(offered.item, self._paid)):
            self.unpaid_starts, self.pays_first = 0, is_first or bool(self.pays_first)
            return False
        self.unpaid_starts += is_first
        return self.unpaid_starts >= self._needed and self.pays_first is not False
