"""Empirical Bayes for costs: what all pairs have cost says what a seldom tried one will."""

import numpy as np

from budgetrl.base.checks import Array

# The fractions of its worst case that a pair may cost on average: dense near 0 and 1, for rare events.
_LEVELS = 1 / (1 + np.exp(-np.array([-20, *np.linspace(-6, 6, 23), 20])))
_LOG_ODDS = np.log([_LEVELS, 1 - _LEVELS])
_ROUNDS = 15  # of EM: stopping early keeps the prior smooth
_OWN_SAMPLES = 300  # beyond which a pair's own mean is finer than the levels, and takes over
_LEAST_TAIL, _TAIL_PER_STRAIN, _UNTRIED_PER_STRAIN = 0.5, 15.0, 2.0


def cost_fractions(visits: Array, means: Array, worst: Array, funds: float) -> Array:
    """Each pair's cost as a part of its worst case, from arrays of one shape.

    A cost is treated as flips of a coin between 0 and its worst case. The *strain* is the cost of
    trying every pair once, over the `funds`. The lower it is, the more it is worth finding out, and the
    cheaper a doubtful pair is taken to be. With no funds, the answer is the posterior mean.
    """
    tried = (visits > 0) & (worst > 0)
    flips, mean = visits[tried], np.minimum(means[tried] / worst[tried], 1)
    evidence = np.column_stack([flips * mean, flips * (1 - mean)]) @ _LOG_ODDS
    likelihood = np.exp(np.maximum(evidence - evidence.max(axis=1, keepdims=True), -50))
    prior = learned_prior(likelihood)
    typical = prior @ _LEVELS
    strain = typical * worst.sum() / max(funds, 1e-9)
    below = (likelihood * prior).cumsum(axis=1)
    low_end = np.diff(np.minimum(below / (posterior_tail(strain) * below[:, -1:]), 1), prepend=0) @ _LEVELS
    fractions = np.full(visits.shape, typical * untried_discount(strain))
    fractions[tried] = mean + (low_end - mean) * _OWN_SAMPLES / (_OWN_SAMPLES + flips)
    return fractions


def posterior_tail(strain: float) -> float:
    """A tried pair is valued at the mean of this low part of its posterior: 15·strain, within [½, 1]."""
    return min(max(_TAIL_PER_STRAIN * strain, _LEAST_TAIL), 1)


def untried_discount(strain: float) -> float:
    """An untried pair is valued at this part of the typical cost: min(1, 2·strain)."""
    return min(1, _UNTRIED_PER_STRAIN * strain)


def learned_prior(likelihood: Array) -> Array:
    """The prior over a coin's bias that makes all pairs' flips likeliest, by EM.

    On a grid with hazards it learns that a step is either nearly safe or nearly fatal, which no single mean
    and variance could express.
    """
    uniform = prior = np.full(len(_LEVELS), 1 / len(_LEVELS))
    for _ in range(_ROUNDS):
        prior = (prior * ((1 / (likelihood @ prior)) @ likelihood) + uniform) / (len(likelihood) + 1)
    return prior
