"""A check of the claim that a log's actions were drawn at random.

If the logged chances p are true, then any prediction q of the action from what was known before it has
E[q(action) ÷ p(action)] ≤ 1. A column that was recorded after the action breaks this, and would pass the
action's effect off as its own, or its own as the action's.
"""

from collections.abc import Callable

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.offline.evidence import Evidence

_SURE = 5.0  # standard errors
_SLIGHT = 0.002  # the excess from a feature whose means in two arms differ by about 0.1 standard deviations


def check_randomization(evidence: Evidence, predicted: Array, telltale: Callable[[], str]) -> None:
    """`predicted` is (N,): the chance of each row's action, by a model of the other folds."""
    log, rows, weight = evidence.log, evidence.rows, evidence.weight
    if not evidence.is_randomized or log._unknown_outcomes:  # Which were lost may go by state and action.
        return
    # Chances that are merely off for all rows alike are not the state's doing.
    shares = (np.bincount(rows.action, weight) / weight.sum())[rows.action]
    for chances in [shares] if rows.probability is None else [shares, rows.probability]:
        excess = np.bincount(evidence.cluster, weight * (predicted / chances - 1))
        if excess.sum() <= max(_SURE * np.linalg.norm(excess), _SLIGHT * weight.sum()):
            return
    claim = "randomized=True" if rows.probability is None else f"the column {log._probability_title!r}"
    raise InputError(
        f"{log.name}: {telltale()} predicts the action, which {claim} says was drawn at random. If it was "
        "recorded after the action, or is a copy of it, leave it out of `features` or `state`. If the "
        "chances went by it, give each row's own as `probability`. If whole groups got one action, give "
        "`group`"
    )
