"""Learning from outcomes of which some have no reward, by inverse probability weighting.

Such an outcome is left out. That alone would mislead where rewards go missing mostly when money was spent, as
when a bid is won and its sale cannot be traced: the action would seem cheaper and poorer than it is. So each
of the others weighs

    P(reward is known | action) / P(reward is known | action, whether it cost anything),

and an action's outcomes together weigh as much as those of them that are known. While none of an action's
paid outcomes has a known reward, there is nothing to weigh, so their costs are put back in another way.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.core.request import Steps

KNOWN, UNKNOWN = range(2)


def empty_tally(actions: int) -> Array:
    """(A, 2, 2) outcomes by action, by whether they cost anything, and by whether the reward is `KNOWN`."""
    return np.zeros((actions, 2, 2), np.int64)


@inlined
def is_paid(cost: Array) -> int:
    found = 0
    for i in short_range(len(cost)):
        found |= cost[i] > 0
    return found


@inlined
def response_weight(tally: Array, paid: int) -> float:
    """Of an outcome with a known reward that is in its action's (2, 2) tally."""
    known, unknown = tally[0, KNOWN] + tally[1, KNOWN], tally[0, UNKNOWN] + tally[1, UNKNOWN]
    if unknown == 0:
        return 1.0
    return known / (known + unknown) * (1 + tally[paid, UNKNOWN] / max(tally[paid, KNOWN], 1))


def with_known_rewards(table: Steps, weight: Array) -> tuple[Steps, Array]:
    """The rows that have a reward, and their weights."""
    is_unknown = np.isnan(table.payoffs[:, 0])
    if not is_unknown.any():
        return table, weight
    paid, tally = (table.payoffs[:, 1:] > 0).any(axis=1).astype(int), empty_tally(table.action.max() + 1)
    np.add.at(tally, (table.action, paid, is_unknown.astype(int)), 1)
    # Rows that no other can stand for stay, with the mean of the known rewards.
    is_alone, payoffs = (paid == 1) & (tally[table.action, 1, KNOWN] == 0), table.payoffs.copy()
    payoffs[is_alone, 0] = payoffs[~is_unknown, 0].sum() / max(np.count_nonzero(~is_unknown), 1)
    tally[tally[:, 1, KNOWN] == 0, 1] = tally[tally[:, 1, KNOWN] == 0, 1, ::-1]
    factors = np.array([[response_weight(each, paid) for paid in range(2)] for each in tally])
    is_kept = is_alone | ~is_unknown
    return table._replace(payoffs=payoffs).take(is_kept), (weight * factors[table.action, paid])[is_kept]


def overlooked_costs(tally: Array, unknown_costs: Array) -> Array:
    """(A, M) what each action costs on average in the outcomes that no other can stand for."""
    return unknown_costs * ((tally[:, 1, KNOWN] == 0) / np.maximum(tally.sum(axis=(1, 2)), 1))[:, None]
