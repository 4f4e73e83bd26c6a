"""The bounds that requests give. Under a cap on every episode, a plan goes by them and not by the spec's."""

import msgspec
import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.spec_change import RETIRED, SpecChange


class UsualBounds(msgspec.Struct):
    mean: Array  # (A, M)
    requests: int = 0  # that gave their own
    averaged: int = 0  # the latest of those, which the mean is taken over

    def add(self, max_costs: Array) -> None:
        self.requests += 1
        self.averaged += 1
        self.mean += (max_costs - self.mean) / self.averaged

    def under(self, change: SpecChange, kept: float) -> "UsualBounds":
        """`kept` is the part of the steps whose actions stay. With a new action, the mean begins again."""
        mean = np.minimum(change.by_action(self.mean, np.inf, 0), change.new.max_cost)
        has_new_action = len(mean) > np.count_nonzero(change.actions != RETIRED)
        return UsualBounds(mean, round(kept * self.requests), 0 if has_new_action else self.averaged)
