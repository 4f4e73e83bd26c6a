"""The scores of the folds' policies, against those of the one policy that is made of them."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from logged import covers

import budgetrl as brl
from budgetrl.offline.crossfit import CrossFit
from budgetrl.offline.evidence import Evidence
from budgetrl.offline.featured.folds import FeatureFolds


class Always(NamedTuple):
    action: int

    def chances(self, step, points):
        return np.eye(2)[:, [self.action] * len(points.features)]


def test_an_average_that_draws_anew_at_each_step_is_charged_for_it():
    """Changing the action costs 1. No fold's policy does, but their average does with chance 2·0.6·0.4."""
    step, action = np.tile([0, 1], 1000), np.random.default_rng(0).integers(2, size=2000)
    last = np.where(step, np.roll(action, 1), 0.5)
    table = {"step": step, "last": last, "action": action, "reward": action, "cost": step * (action != last)}
    log = brl.read_log(table, features=["last"])
    evidence = Evidence.of(log, None, False, 0, log.actions)
    crossfit, policies = (
        CrossFit(evidence, partial(FeatureFolds, log.states)),
        [*map(Always, [0, 0, 0, 1, 1])],
    )
    own, averaged = (crossfit.judge(score(policies)) for score in (crossfit.score, crossfit.score_averaged))
    assert (own.totals[1], averaged.totals[1]) == pytest.approx((0, 0.48), abs=0.05)
    assert covers(averaged.intervals[:, 1], 0.48)
