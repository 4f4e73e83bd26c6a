"""The prices at which a learner's estimated spending keeps the pace."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.planning.search import Mixture, Oracle, Stopping, best_mixture

_BRACKET = (0.9, 1.11)  # The new price is seldom far from the last, so corners around it shorten the search.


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
