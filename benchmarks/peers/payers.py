"""What an engineer would write for many accounts: pooled regressions, and a price for each account.

Each price follows dual gradient descent towards the account's pace.
The defaults were tuned one at a time on seeds 0 and 1, which no table uses.
"""

import numpy as np
from scipy.special import expit

from benchmarks.problems.payers import HIGHEST_BID

BIDS = np.append(0, np.geomspace(0.2, HIGHEST_BID, 24))


def logistic(inputs, labels, ridge, weights):
    """A few of Newton's steps from the last weights."""
    for _ in range(4):
        chance = expit(inputs @ weights)
        hessian = (inputs.T * (chance * (1 - chance))) @ inputs + np.diag(ridge)
        weights = weights + np.linalg.solve(hessian, inputs.T @ (labels - chance) - ridge * weights)
    return weights


def _refits(size):
    return set(np.geomspace(10, size, 50).astype(int).tolist())


def bidder(job, seed, step=0.04, first_price=1.5, random_bids=30, own_ridge=25.0):
    """It models the chance of winning, the price paid and the chance of a click, and knows that a click pays
    the advertiser's value. Returns its bids."""
    rng, size, count = np.random.default_rng(seed), len(job.advertiser), len(job.budgets)
    plain, logs = np.column_stack([np.ones(size), job.numbers]), np.log(BIDS[1:])
    of_click = np.hstack([plain, np.eye(count)[job.advertiser]])
    win, paid, click = np.zeros(6), np.append(0.6, np.zeros(5)), np.zeros(5 + count)
    left, prices, asked = job.budgets.copy(), np.full(count, first_price), np.zeros(count)
    taken, outcomes, refits = np.zeros(size, int), np.zeros((size, 2)), _refits(size)
    for t, payer in enumerate(job.advertiser):
        if t in refits:
            rows = np.flatnonzero(taken[:t])
            inputs, cost = np.column_stack([plain[rows], logs[taken[rows] - 1]]), outcomes[rows, 1]
            win = logistic(inputs, cost > 0, np.full(6, 0.3), win)
            won, parts = inputs[cost > 0], (cost / BIDS[taken[rows]])[cost > 0]
            paid = np.linalg.solve(won.T @ won + np.eye(6), won.T @ (parts - 0.6)) + 0.6 * np.eye(6)[0]
            rows, ridge = rows[cost > 0], np.append(np.ones(5), np.full(count, own_ridge))
            click = logistic(of_click[rows], outcomes[rows, 0] > 0, ridge, click)
        wins = expit(plain[t] @ win[:5] + win[5] * logs)
        costs = wins * BIDS[1:] * np.clip(plain[t] @ paid[:5] + paid[5] * logs, 0.05, 1)
        scores = np.append(0, wins * expit(of_click[t] @ click) * job.value[payer] - prices[payer] * costs)
        scores = rng.random(len(BIDS)) if t < random_bids else scores
        taken[t] = bid = np.where(left[payer] >= BIDS, scores, -np.inf).argmax()

        asked[payer] += 1
        to_come = 1 + (size - t - 1) * (asked[payer] + 1) / (t + 1 + count)
        even = job.budgets[payer] / (asked[payer] + to_come)
        expected = costs[bid - 1] if bid else 0.0
        prices[payer] *= np.exp(step * np.clip((expected - left[payer] / to_come) / even, -10, 10))
        outcomes[t] = job.outcome(t, BIDS[bid])
        left[payer] -= outcomes[t, 1]
    return BIDS[taken]


def recommender(job, seed, step=0.5, first_price=1.0, random_shows=100, own_ridge=25.0):
    """A logistic regression on the visitor, the item's attributes, their products and the item itself. It
    knows that a sale pays the item's margin. Returns the places of the candidates that it shows."""
    rng, (size, offered), items = np.random.default_rng(seed), job.candidates.shape, len(job.margin)
    visitors, attributes = (np.column_stack([np.ones(len(each)), each]) for each in job[:2])
    shared, own = np.zeros(16), np.zeros(items)
    left, asked = np.array([job.stock.get(each, np.inf) for each in range(items)], float), np.zeros(items)
    prices, taken, refits = first_price * np.isfinite(left), np.zeros(size, int), _refits(size)
    for t, candidates in enumerate(job.candidates):
        if t in refits:
            rows = np.arange(t)
            shown = job.candidates[rows, taken[rows]]
            products = (visitors[rows, :, None] * attributes[shown, None]).reshape(t, -1)
            inputs, ridge = (
                np.hstack([products, np.eye(items)[shown]]),
                np.repeat([4.0, own_ridge], [16, items]),
            )
            weights = logistic(inputs, job.is_sold[rows, taken[rows]], ridge, np.append(shared, own))
            shared, own = weights[:16], weights[16:]
        chances = expit(attributes[candidates] @ (visitors[t] @ shared.reshape(4, 4)) + own[candidates])
        scores = chances * (job.margin[candidates] - prices[candidates])
        if t < random_shows:  # Stock is not wasted on exploring.
            scores = rng.random(offered) - np.isfinite(left[candidates])
        taken[t] = place = np.where(left[candidates] >= 1, scores, -np.inf).argmax()

        scarce = candidates[np.isfinite(left[candidates])]
        asked[scarce] += 1
        to_come = 1 + (size - t - 1) * (asked[scarce] + 1) / (t + 1 + items / offered)
        used = chances[place] * (scarce == candidates[place])
        prices[scarce] = np.maximum(prices[scarce] + step * (used - left[scarce] / to_come), 0)
        left[candidates[place]] -= job.is_sold[t, place]
    return taken
