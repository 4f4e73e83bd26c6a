"""What an engineer would write for a bidder with targets: pooled regressions, and a price for each target."""

import numpy as np
from scipy.special import expit

from benchmarks.problems.auctions import BIDS, prices_for

# The first value of each is where the search starts.
SETTINGS = {"exploring": [0.02, 0, 0.05], "penalty": [3, 1, 10], "opening": [100, 50, 200]}
_EVERY, _PRICED = 100, 600  # auctions between two fits, and those on which the prices are set


def design(columns):
    angle = 2 * np.pi * columns["hour"] / 24
    flags = [columns[name][:, None] == np.unique(columns[name]) for name in ("site", "device")]
    numbers = [each for name, each in columns.items() if name[0] == "x"]
    return np.column_stack([np.ones(len(angle)), *flags, *numbers, np.sin(angle), np.cos(angle)])


def logistic(inputs, happened, penalty, start):
    """Two steps of Newton's method, from the last fit."""
    weights = start
    for _ in range(2):
        chance = expit(inputs @ weights)
        curvature = inputs.T * (chance * (1 - chance)) @ inputs + np.diag(penalty)
        weights = weights + np.linalg.solve(curvature, inputs.T @ (happened - chance) - penalty * weights)
    return weights


def bid(made, seed, exploring, penalty, opening):
    """The (N,) actions. It bids at random on the `opening` auctions, and later on a part `exploring`.

    It fits the chance of winning, the price paid as a part of the bid, and the chance of a sale. The prices
    are set so that the rest of the run would make up for what the run so far has missed.
    """
    rng, x, size = np.random.default_rng(seed), design(made.columns), len(made.price)
    log_bids, sale = np.log(BIDS.clip(BIDS[1])), made.value.max()
    ridge = np.append(0.01, np.full(x.shape[1] - 1, penalty))
    of_sale, of_win, with_bid = np.zeros(len(ridge)), np.zeros(len(ridge) + 1), np.append(ridge, 0.01)
    actions, outcomes, totals, done = np.zeros(size, int), np.zeros((3, size)), np.zeros(3), 0
    while done < size:
        rows = np.arange(
            done, min(done + (min(_EVERY, max((size - done) // 4, 10)) if done else opening), size)
        )
        chosen = rng.integers(1, len(BIDS), size=len(rows))
        if done:
            tried, won = np.flatnonzero(actions[:done]), np.flatnonzero(outcomes[2])
            inputs = np.column_stack([x, log_bids[actions]])
            of_win = logistic(inputs[tried], outcomes[2, tried], with_bid, of_win)
            of_sale = logistic(x[won], outcomes[0, won] > 0, ridge, of_sale)
            parts = np.log(outcomes[1, won] / BIDS[actions[won]])
            of_price = np.linalg.solve(inputs[won].T @ inputs[won] + np.diag(with_bid), inputs[won].T @ parts)
            smear = np.exp(parts - inputs[won] @ of_price).mean()
            own = x[max(done - _PRICED, 0) : rows[-1] + 1]
            wins = expit((own @ of_win[:-1])[:, None] + of_win[-1] * log_bids) * (BIDS > 0)
            paid = BIDS * (smear * np.exp((own @ of_price[:-1])[:, None] + of_price[-1] * log_bids)).clip(
                max=1
            )
            means, left = (
                wins * np.array([sale * expit(own @ of_sale)[:, None] + 0 * paid, paid, 1 + 0 * paid]),
                size - done,
            )
            money = made.min_return * totals[1] - totals[0] if made.min_return else made.budget - totals[1]
            weights = prices_for(means, money / left, (made.quota - totals[2]) / left, made.min_return, 10)
            best = np.tensordot(weights, means[:, -len(rows) :], 1).argmax(axis=1)
            chosen = np.where(rng.random(len(rows)) < exploring, chosen, best)
        for row, action in zip(rows, chosen, strict=True):
            actions[row] = min(action, BIDS.searchsorted(made.budget - totals[1], "right") - 1)
            outcomes[:, row] = made.outcomes(row, actions[row])
            totals += outcomes[:, row]
        done += len(rows)
    return actions
