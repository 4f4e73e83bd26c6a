"""What a fitted one-step policy needs to keep its limit on a table."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.features import Features
from budgetrl.offline.evidence import HURDLE, Evidence
from budgetrl.offline.listed.tables import Pairs, Tally
from budgetrl.policies.policy import Policy, TableLimit, for_tables
from budgetrl.policies.strategy import ExpectedPayoffs


def with_limit(policy: Policy, evidence: Evidence, limits: Array, aims: Array, min_visits: int) -> Policy:
    """`aims` are the (M,) predicted costs at which the held-out costs kept the `limits`."""
    if evidence.horizon != 1:
        return policy
    is_uncertain = np.isnan(evidence.known_costs).any(axis=0) & (aims < limits)
    usable = np.divide(aims, limits, out=np.ones(len(limits)), where=is_uncertain).clip(1e-9)
    listed = None
    if not isinstance(policy.states, Features):
        pairs = Pairs.of(evidence, len(policy.states))
        model = Tally(evidence, pairs, np.ones(len(pairs.number), bool)).shrunken()
        payoffs, counts, variances = (
            each[0, :-1].T for each in (model.payoffs, model.counts, model.variances)
        )
        has_costs = (counts > 0) | np.isfinite(evidence.known_costs).all(axis=1, keepdims=True)
        hurdles = np.where(has_costs, HURDLE * np.sqrt(variances.clip(0)), np.inf)
        listed = ExpectedPayoffs(payoffs, hurdles, counts < min_visits)
    return for_tables(policy, TableLimit(limits, usable), listed)
