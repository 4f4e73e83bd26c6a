"""How many visits to its state each row stands for: the inverse of its action's propensity."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array

_PLENTY = 10.0  # rows of an action, with which a state's own counts outweigh the rest of the log
_STRENGTHS = 0.01, 1e6


class Propensities(NamedTuple):
    inverse: Array  # (N,)
    avoided: Array  # (S, A) for a pair with no rows: how surely that is the logger's doing, and not chance


def propensities(pair: Array, counts: Array, weight: Array, logged: Array | None) -> Propensities:
    """The first guess is the logged probability, or else the action's frequency in the whole log.

    The other rows of the same state correct it, as in a Dirichlet model whose strength comes from how much
    states differ. So large states get exact counts, and a randomised trial with tiny states keeps its design.
    `counts` are (S, A) sums of the (N,) sample `weight`.
    """
    visits, frequency = counts.sum(axis=1, keepdims=True), counts.sum(axis=0) / counts.sum()
    state, action = np.divmod(pair, counts.shape[1])
    guess = (
        (1 / np.maximum(frequency, 1e-12)).astype(np.float32)[action]
        if logged is None
        else (1 / logged.clip(1e-12)).astype(np.float32)
    )
    total, squares, own = (
        np.bincount(pair, weight * each, counts.size).reshape(counts.shape)
        for each in (guess, weight * (guess - 1) ** 2, weight)
    )

    all_own, sizes = own.sum(axis=1, keepdims=True), visits.clip(1e-30)
    excess = ((total - visits) ** 2 - squares - (all_own - own)) @ frequency / sizes[:, 0]
    scale = (np.count_nonzero(frequency) - 1) * (visits - all_own / sizes).sum()
    strength = np.clip(scale / excess.sum() - 1 if excess.sum() > 1e-9 else np.inf, *_STRENGTHS)
    prior = np.minimum(strength, _PLENTY / np.maximum(frequency, 1e-12)).astype(np.float32)[action]
    rows = visits[:, 0].astype(np.float32)[state] + prior
    others = np.maximum(total.ravel()[pair] - weight * guess, 0).astype(np.float32)
    inverse = np.minimum((rows - weight) * guess / (others + prior), np.maximum(rows / weight, guess))
    is_plain = (visits * frequency >= _PLENTY) | (visits * frequency == 0)
    return Propensities(inverse, np.where(is_plain, 1, visits / (visits + strength)))
