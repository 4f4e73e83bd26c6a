"""Noticing that outcomes have changed, and forgetting what came before.

Each outcome is compared with its pair's mean so far: the reward, each cost, and a number that stands for the
next state. With z the difference as a part of the range that the pair has shown, two sums bet on a rise and
on a fall:

    evidence ← max(0, evidence + ln(1 + ½·(±z − standard error of the mean)))

This is the CUSUM test with a bet in place of a likelihood ratio, so it assumes no distribution.
When a pair's evidence passes the threshold, its state is forgotten. The same sums are kept for each action
over all states, where they see a change that is too thinly spread for any one pair; then all is forgotten.
"""

import math
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.core.request import Outcome
from budgetrl.models.counts import (
    HIGHEST,
    LOWEST,
    MEAN,
    SQUARES,
    WEIGHT,
    Counts,
    discount_all,
    discount_state,
)
from budgetrl.models.dynamics import layer
from budgetrl.models.missing_rewards import UNKNOWN

_THRESHOLD = 14.0  # A fair bet gains e¹⁴ about once in a million tries.
_STAKE = 0.5
_LEAST_VISITS = 5  # before which a pair's mean and range say too little
_GOLDEN = 40503  # 2¹⁶ over the golden ratio: its multiples, modulo 2¹⁶, spread the states evenly.
_DISORDER_FADES = 0.125  # per outcome


class Watch(NamedTuple):
    """A row is a pair or, after all the pairs, an action."""

    evidence: Array  # (rows, 2 + M, 2): for the reward, the costs and the next state; a rise and a fall
    alarms: Array  # (rows,) so far
    disorder: Array  # (rows,) the most outcomes that lately came out of order
    marks_seen: Array  # (pairs,) numbers that stand for next states
    mean_mark: Array  # (pairs,)
    changes: Array  # (1,) noticed so far

    @classmethod
    def over(cls, counts: Counts) -> "Watch":
        pairs, (_, _, actions, payoffs, _) = counts.visits.size, counts.payoffs.shape
        rows = pairs + actions
        return cls(
            evidence=np.zeros((rows, payoffs + 1, 2)),
            alarms=np.zeros(rows),
            disorder=np.zeros(rows),
            marks_seen=np.zeros(pairs),
            mean_mark=np.zeros(pairs),
            changes=np.zeros(1, np.int64),
        )


@inlined
def check(watch: Watch, counts: Counts, outcome: Outcome, overtaken: int) -> None:
    """Weigh an outcome that is about to be counted, and forget what it shows to be out of date."""
    step, state, action, reward, cost, reached, ended = outcome[:7]
    at, (_, n_states, n_actions) = layer(counts.visits, step), counts.visits.shape
    pair, pooled = (at * n_states + state) * n_actions + action, len(watch.mean_mark) + action
    per_weight = 1 / counts.aging[WEIGHT]
    visits = counts.visits[at, state, action] * per_weight

    # Where nothing can follow, users pass any next state that they like.
    goes_on = step + 2 < len(counts.steps) or (len(counts.steps) == 2 and not counts.has_one_step)
    mark = 0.0 if ended else ((reached + 1) * _GOLDEN & 0xFFFF) * 2.0**-16
    turn = mark - watch.mean_mark[pair] if goes_on else 0.0
    watch.marks_seen[pair] = marks = min(watch.marks_seen[pair], visits) + goes_on
    watch.mean_mark[pair] += turn / max(marks, 1.0)
    if visits < _LEAST_VISITS:
        return

    # Rewards that are known may differ from the mean of all, with no change in the world.
    lacks_rewards = (
        reward != reward or counts.responses[action, 0, UNKNOWN] + counts.responses[action, 1, UNKNOWN] > 0
    )
    own, together, per_visit = 0.0, 0.0, 1 / visits
    for i in short_range(2 + len(cost)):
        if i == 0 and lacks_rewards:
            continue
        if i <= len(cost):
            value, payoff = cost[i - 1] if i else reward, counts.payoffs[at, state, action, i]
            extent = max(payoff[HIGHEST], value) - min(payoff[LOWEST], value)
            # A spread that is only rounding must not be blown up to the whole range.
            if extent <= 1e-9 * abs(value):
                continue
            per_extent = 1 / extent
            difference = (value - payoff[MEAN]) * per_extent
            error = math.sqrt(payoff[SQUARES] * per_weight) * per_visit * per_extent
        else:
            difference, error = turn, 0.5 / math.sqrt(max(marks, 1.0))
        for side in range(2):
            gain = _log_gain((difference if side == 0 else -difference) - error)
            own = max(own, _add(watch.evidence[pair, i], side, gain))
            together = max(together, _add(watch.evidence[pooled, i], side, gain))

    if _is_alarm(watch, pair, own, min(overtaken, counts.pending[at, state, action])):
        discount_state(counts, at, state, 0.0)
        _clear(watch, pair - action, pair - action + n_actions)
        _clear(watch, pooled, pooled + 1)
    elif _is_alarm(watch, pooled, together, overtaken):
        discount_all(counts, 0.0)
        _clear(watch, 0, len(watch.evidence))


@inlined
def _log_gain(difference: float) -> float:
    """ln(1 + stake·difference), by its first three terms."""
    bet = _STAKE * difference
    return bet * (1 - bet * (1 / 2 - bet * (1 / 3)))


@inlined
def _add(sums: Array, side: int, gain: float) -> float:
    sums[side] = max(sums[side] + gain, 0.0)
    return sums[side]


@inlined
def _is_alarm(watch: Watch, row: int, evidence: float, overtaken: int) -> bool:
    """evidence > threshold·(1 + earlier alarms) + stake·(outcomes out of order).

    A row that keeps raising alarms more likely has a hidden state than a changing world. And if sales are
    reported before failures, the order alone gives up to one stake of evidence for each overtaken action.
    """
    watch.disorder[row] = max(watch.disorder[row] - _DISORDER_FADES, overtaken)
    if evidence <= _THRESHOLD * (1 + watch.alarms[row]) + _STAKE * watch.disorder[row]:
        return False
    watch.alarms[row] += 1
    watch.changes[0] += 1
    return True


@inlined
def _clear(watch: Watch, low: int, high: int) -> None:
    for row in range(low, high):
        for i in range(watch.evidence.shape[1]):
            watch.evidence[row, i, 0] = watch.evidence[row, i, 1] = 0.0
