"""A few rules that imitate a fitted policy over features, and their score on held-out rows.

The rules come from the whole log, so their own score on it is too high. Rules are therefore made again from
each fold's policy, and scored on the rows that the policy never saw.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.actions import listed_actions
from budgetrl.offline.crossfit import CrossFit
from budgetrl.offline.featured.models import Chooser, Points
from budgetrl.policies.decision_tree import Leaf, actions_by, imitation_of
from budgetrl.policies.origins import ScoredRules, StepSample

_ROUNDS, _MARGIN = 3, 0.98  # of aiming below the limit


class _Ruled(NamedTuple):
    """A `Chooser`."""

    leaves: list[Leaf]
    actions: int

    def chances(self, step: int, points: Points) -> Array:
        rows = np.column_stack([points.features, points.steps_at(step)])
        return (np.arange(self.actions)[:, None] == actions_by(self.leaves, rows)).astype(float)


def scored_rules(
    crossfit: CrossFit[Chooser], policies: Sequence[Chooser], sample: StepSample, limits: Array
) -> list[ScoredRules]:
    """One set of rules, for the folds' `policies`."""

    def imitation(policies: Sequence[Chooser]) -> _Ruled:
        policy = crossfit.folds.averaged(policies)
        return _Ruled(imitation_of(policy, sample, thrift), len(listed_actions(policy.actions)))

    thrift, overshoot = 1.0, 1.0
    for _ in range(_ROUNDS):
        thrift /= overshoot
        rules = imitation(policies)
        own = crossfit.judge(crossfit.score([rules] * len(policies)))
        if (own.totals[1:] <= limits).all():
            break
        overshoot = float((own.totals[1:] / limits.clip(1e-12)).max()) / _MARGIN
    held_out = crossfit.judge(crossfit.score([imitation([each]) for each in policies]))
    # The folds' rules may happen to be better than these, or cost another amount.
    low, high = np.transpose([each.intervals[:, 0] for each in (own, held_out)])
    reward = min(own.totals[0], held_out.totals[0])
    return [ScoredRules(rules.leaves, float(reward), np.array([low.min(), high.max()]), own.totals[1:])]
