"""Empirical Bayes for costs: what all pairs have cost says what a seldom tried one will."""

import numpy as np

from budgetrl.base.checks import Array

# The fractions of its worst case that a pair may cost on average: dense near 0 and 1, for rare events.
_LEVELS = 1 / (1 + np.exp(-np.array([-20, *np.linspace(-6, 6, 23), 20])))
_LOG_ODDS = np.log([_LEVELS, 1 - _LEVELS])
_ROUNDS = 15  # of EM: stopping early keeps the prior smooth
_OWN_SAMPLES = 300  # beyond which a pair's own mean is finer than the levels, and takes over
_LEAST_TAIL = 0.5
_TAIL_PER_STRAIN = 15.0
_UNTRIED_PER_STRAIN = 2.0


def cost_fractions(visits: Array, means: Array, variances: Array, worst: Array, funds: float) -> Array:
    """Each pair's cost as a part of its worst case, from arrays of one shape.

    The *strain* is the cost of trying every pair once, over the `funds`. The lower it is, the more it is worth
    finding out, and the cheaper a doubtful pair is taken to be. With no funds, this is the posterior mean.
    """
    tried = (visits > 0) & (worst > 0)
    mean = np.minimum(means[tried] / worst[tried], 1)
    flips = coin_flips(visits[tried], mean, variances[tried] / worst[tried] ** 2)
    evidence = np.column_stack([flips * mean, flips * (1 - mean)]) @ _LOG_ODDS
    likelihood = np.exp(np.maximum(evidence - evidence.max(axis=1, keepdims=True), -50))
    prior = learned_prior(likelihood)

    typical = prior @ _LEVELS
    strain = typical * worst.sum() / max(funds, 1e-9)
    fractions = np.full(visits.shape, typical * untried_discount(strain))
    low_end = _mean_of_low_end(likelihood * prior, posterior_tail(strain))
    fractions[tried] = mean + (low_end - mean) * _OWN_SAMPLES / (_OWN_SAMPLES + flips)
    return fractions


def coin_flips(visits: Array, mean: Array, variance: Array) -> Array:
    """A cost is treated as flips of a coin between 0 and its worst case. One that varies less than a coin does
    is worth more flips per sample: visits·Σ mean·(1 − mean) / Σ variance, over all pairs."""
    repeated = visits > 1
    return visits * ((mean * (1 - mean))[repeated].sum() + 0.25) / (variance[repeated].sum() + 0.25)


def learned_prior(likelihood: Array) -> Array:
    """The prior over a coin's bias that makes all pairs' flips likeliest, by EM.

    On a grid with hazards it learns that a step is either nearly safe or nearly fatal, which no single mean and
    variance could express.
    """
    uniform = prior = np.full(len(_LEVELS), 1 / len(_LEVELS))
    for _ in range(_ROUNDS):
        prior = (prior * ((1 / (likelihood @ prior)) @ likelihood) + uniform) / (len(likelihood) + 1)
    return prior


def posterior_tail(strain: float) -> float:
    """A tried pair is valued at the mean of this low part of its posterior: 15·strain, within [½, 1]."""
    return min(max(_TAIL_PER_STRAIN * strain, _LEAST_TAIL), 1)


def untried_discount(strain: float) -> float:
    """An untried pair is valued at this part of the typical cost: min(1, 2·strain)."""
    return min(1, _UNTRIED_PER_STRAIN * strain)


def _mean_of_low_end(posterior: Array, tail: float) -> Array:
    below = posterior.cumsum(axis=1)
    return np.diff(np.minimum(below / (tail * below[:, -1:]), 1), axis=1, prepend=0) @ _LEVELS
