"""The prices at which a learner's estimated spending keeps the pace."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.planning.search import Mixture, Oracle, Stopping, best_mixture

_BRACKET = (0.9, 1.11)  # The new price is seldom far from the last, so corners around it shorten the search.
_AIMINGS = 12
NEAR = 0.003  # of a limit

Aimed = TypeVar("Aimed")


def mixture_at_pace(
    oracle: Oracle, last_prices: Array, hard: Array, soft: Array, forfeit: float, tolerance: float
) -> Mixture:
    """Under a budget, stopping early for `forfeit` is one of the options, which keeps the price finite."""
    if np.isinf(np.minimum(hard, soft)).all():
        return best_mixture(oracle, soft)
    known = [oracle(1.0, factor * last_prices) for factor in (_BRACKET if last_prices.any() else (1,))]
    # Where idling is as good as stopping, it must win, or the money would all be spent at the start.
    forfeit -= 3 * tolerance * max(abs(each.reward) for each in known)
    stopping = Stopping(forfeit, hard) if np.isfinite(hard).any() else None
    mixture = best_mixture(oracle, soft, stopping, known, tolerance)
    if mixture.corners:
        return mixture
    return best_mixture(oracle, np.minimum(hard, soft), None, known, tolerance)


def meeting_limits(
    aiming_at: Callable[[Array], tuple[Aimed, Array]], limits: Array, binds: bool
) -> tuple[float, Aimed]:
    """A stationary policy is not quite the mixture that it is made from, so the aim is moved by halves until
    its own costs meet the limits. Returns the highest part of a limit that it uses, and the policy."""
    low, high, aims, tried = np.zeros_like(limits), 2 * limits, limits, []
    for _ in range(_AIMINGS):
        policy, costs = aiming_at(aims)
        tried.append((use := float(np.max(costs / np.maximum(limits, 1e-12))), policy))
        if use <= 1 + NEAR and (use >= 1 - NEAR or not binds):
            break
        low, high = np.where(costs <= limits, aims, low), np.where(costs <= limits, high, aims)
        aims = (low + high) / 2
    return min(tried, key=lambda each: (max(each[0], 1 + NEAR), -each[0]))
