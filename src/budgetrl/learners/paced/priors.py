"""Empirical Bayes for costs: what all pairs have cost says what a seldom tried one will."""

import numpy as np

from budgetrl.base.checks import Array

# The fractions of its worst case that a pair may cost on average: dense near 0 and 1, for rare events.
_LEVELS = 1 / (1 + np.exp(-np.array([-20, *np.linspace(-6, 6, 23), 20])))
_LOG_ODDS = np.log([_LEVELS, 1 - _LEVELS])
# Strain is the cost of trying every pair once, over the funds. A tried pair is valued at the low half of its
# posterior, or more of it as the strain passes 1/30; an untried one counts in full from a strain of 1/2.
_LEAST_TAIL, _TRIALS, _FIRST = 0.5, 15.0, 2.0
_ROUNDS = 15  # of EM: stopping early keeps the prior smooth
_OWN_SAMPLES = 300  # beyond which a pair's own mean is finer than the levels, and takes over


def shrunk_costs(visits: Array, sums: Array, squares: Array, worst: Array, funds: float) -> Array:
    """Each pair's cost, from arrays of one shape: the mean of the low end of its posterior.

    A cost is treated as coin flips between 0 and its worst case, and the prior over the coin's bias is the
    one that makes all pairs' flips likeliest (Kiefer and Wolfowitz, 1956). On a grid with hazards it learns
    that a step is either nearly safe or nearly fatal, which no single mean and variance could express.

    The more often `funds` could pay for trying every pair, the lower the end: it is then worth finding out.
    With no funds, it is the plain posterior mean.
    """
    tried = (visits > 0) & (worst > 0)
    n, bound = visits[tried], worst[tried]
    mean = np.minimum(sums[tried] / (n * bound), 1)
    # A cost that varies less than a coin does is worth more flips a sample.
    variation = np.maximum(squares[tried] / (n * bound**2) - mean**2, 0)[n > 1].sum()
    flips = n * ((mean * (1 - mean))[n > 1].sum() + 0.25) / (variation + 0.25)

    evidence = np.column_stack([flips * mean, flips * (1 - mean)]) @ _LOG_ODDS
    likelihood = np.exp(np.maximum(evidence - evidence.max(axis=1, keepdims=True), -50))
    uniform = prior = np.full(len(_LEVELS), 1 / len(_LEVELS))
    for _ in range(_ROUNDS):
        prior = (prior * ((1 / (likelihood @ prior)) @ likelihood) + uniform) / (len(n) + 1)

    typical = prior @ _LEVELS
    strain = typical * worst.sum() / max(funds, 1e-9)
    tail = min(max(_TRIALS * strain, _LEAST_TAIL), 1)
    below = (likelihood * prior).cumsum(axis=1)
    low_end = np.diff(np.minimum(below / (tail * below[:, -1:]), 1), axis=1, prepend=0) @ _LEVELS
    fractions = np.full(visits.shape, typical * min(1, _FIRST * strain))
    fractions[tried] = mean + (low_end - mean) * _OWN_SAMPLES / (_OWN_SAMPLES + flips)
    return fractions * worst
