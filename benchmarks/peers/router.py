"""What an engineer would write to route prompts: a pooled logistic regression, and a price of money."""

import numpy as np
from scipy.special import expit

from benchmarks.peers.bidder import logistic
from benchmarks.problems.prompts import price_of_money

# The first value of each is where the search starts.
SETTINGS = {
    "components": [12, 6, 24, 48],
    "shared": [1, 0.3, 3],
    "own": [5, 1.5, 15],
    "optimism": [1, 0, 0.5, 2],
}
_EVERY, _PRICED, _PLACED = 100, 600, 2000  # prompts between two fits, that set the price, and the axes


def route(made, components, shared, own, optimism):
    """The (N,) models, or -1 once the money is gone.

    The regression is on the embedding's leading principal components, with slopes that the models share and
    slopes of their own, each with its penalty. A model's bonus falls with the root of its ratings.
    """
    (count, models), width = made.prices.shape, 1 + components
    taken, left, done = np.full(count, -1), made.budget, 0
    penalty = np.r_[0.1, [shared] * components, np.tile(np.r_[0.5, [own] * components], models)]
    weights = np.zeros(len(penalty))
    while done < count:
        end = min(done + min(_EVERY, max(min(done, count - done) // 4, 10)), count)
        if is_moved := done == 0 or (done < _PLACED and end.bit_length() > done.bit_length()):
            seen = made.embeddings[: max(done, 1)]
            centred = seen - seen.mean(axis=0)
            variances, axes = np.linalg.eigh(centred.T @ centred / len(seen))
            x = (made.embeddings - seen.mean(axis=0)) @ axes[:, -components:]
            x, weights = np.column_stack([np.ones(count), x / (variances[-1] or 1) ** 0.5]), 0 * weights
        rated = np.flatnonzero((taken >= 0) & ~np.isnan(made.ratings[:, 0]))
        by_model = np.eye(models)[taken[rated], :, None] * x[rated, None]
        inputs = np.hstack([x[rated], by_model.reshape(len(rated), models * width)])
        for _ in range(3 if is_moved else 1):
            weights = logistic(inputs, made.ratings[rated, taken[rated]], penalty, weights)
        slopes = weights[:width] + weights[width:].reshape(models, width)
        bonus = 2 * optimism / np.sqrt(1 + np.bincount(taken[rated], minlength=models))
        rows = slice(max(done - _PRICED, 0), end)
        worth = np.where(made.is_offered[rows], expit(x[rows] @ slopes.T + bonus), -np.inf)
        past = slice(max(done - rows.start, 1))
        price = price_of_money(worth[past], made.prices[rows][past], left / (count - done))
        for row, scores in enumerate((worth - price * made.prices[rows])[done - end :], done):
            # It keeps back what the cheapest model would cost for the rest of the run.
            kept = 2 * made.list_prices.min() * (count - row - 1)
            fits = made.prices[row] <= min(max(left - kept, made.prices[row].min()), left)
            if fits.any():
                taken[row] = np.where(fits, scores, -np.inf).argmax()
                left -= made.prices[row, taken[row]]
        done = end
    return taken
