"""How many visits to its state each row stands for: the inverse of its action's propensity."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array

_PLENTY = 10.0  # rows of an action, with which a state's own counts outweigh the rest of the log
_STRENGTHS = 0.01, 1e6


class Propensities(NamedTuple):
    inverse: Array  # (N,)
    avoided: Array  # (S, A) for a pair with no rows: how surely that is the logger's doing, and not chance


def propensities(pair: Array, counts: Array, logged_weight: Array | None) -> Propensities:
    """The first guess is the logged probability, or else the action's frequency in the whole log.

    The other rows of the same state correct it, as in a Dirichlet model whose strength comes from how much
    states differ. So large states get exact counts, and a randomised trial with tiny states keeps its design.
    """
    visits, frequency = counts.sum(axis=1, keepdims=True), counts.sum(axis=0) / counts.sum()
    state, action = np.divmod(pair, counts.shape[1])
    guess = (
        (1 / np.maximum(frequency, 1e-12)).astype(np.float32)[action]
        if logged_weight is None
        else logged_weight
    )
    total, squares = (
        np.bincount(pair, each, counts.size).reshape(counts.shape) for each in (guess, (guess - 1) ** 2)
    )

    excess = ((total - visits) ** 2 - squares - (visits - counts)) @ frequency / np.maximum(visits[:, 0], 1)
    scale = (np.count_nonzero(frequency) - 1) * np.maximum(visits - 1, 0).sum()
    strength = np.clip(scale / excess.sum() - 1 if excess.sum() > 1e-9 else np.inf, *_STRENGTHS)
    prior = np.minimum(strength, _PLENTY / np.maximum(frequency, 1e-12)).astype(np.float32)[action]
    rows = visits[:, 0].astype(np.float32)[state] + prior
    others = np.maximum(total.ravel()[pair] - guess, 0).astype(np.float32)
    inverse = np.minimum((rows - 1) * guess / (others + prior), np.maximum(rows, guess))
    is_plain = (visits * frequency >= _PLENTY) | (visits * frequency == 0)
    return Propensities(inverse, np.where(is_plain, 1, visits / (visits + strength)))
