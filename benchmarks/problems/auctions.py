"""Second-price auctions in which the bidder has a target: a return on its spending, or a part to win.

An auction has a site, a device, an hour and three numbers. Its chance of a sale and its market price both
depend on them, with a bend and an interaction each, and auctions that sell more often are dearer. The winner
pays the market price. A bidder learns nothing of an auction that it loses.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

BIDS = np.array([0, 0.25, 0.4, 0.6, 0.9, 1.3, 2, 3])
RETURN, PART_TO_WIN = 4, 0.45


class Auctions(NamedTuple):
    columns: dict
    price: np.ndarray  # (N,) of the market
    value: np.ndarray  # (N,) that winning would bring
    means: np.ndarray  # (3, N, A) the expected value, money and wins of each bid
    budget: float = np.inf
    quota: float = 0.0
    min_return: float = 0.0

    def outcomes(self, rows, actions):
        """(3, n) value, money and wins."""
        won = BIDS[actions] > self.price[rows]
        return won * np.array([self.value[rows], self.price[rows], np.ones(np.shape(won))])


def auctions(seed, size, sale, elasticity):
    """A sale is worth `sale`. The price follows the odds of a sale to the power `elasticity`."""
    rng = np.random.default_rng(seed)
    site = rng.choice(20, size, p=rng.dirichlet(np.full(20, 2)))
    device, hour, x = rng.integers(3, size=size), rng.uniform(0, 24, size), rng.standard_normal((size, 3))

    def effect():
        parts = [
            rng.standard_normal(20)[site],
            rng.standard_normal(3)[device],
            x @ rng.standard_normal(3),
            0.5 * np.sin(2 * np.pi * (hour / 24 + rng.random())),
            0.5 * (x[:, 0] > rng.normal(0, 0.5)) * rng.standard_normal(3)[device],
        ]
        return (sum(parts) - np.mean(sum(parts))) / np.std(sum(parts))

    appeal, spread = rng.uniform(0.7, 1.1) * effect(), rng.uniform(0.35, 0.55)
    chance, centre = (
        expit(rng.uniform(-1.8, -1.2) + appeal),
        np.log(0.7) + elasticity * appeal + 0.3 * effect(),
    )
    z = (np.log(BIDS.clip(1e-30)) - centre[:, None]) / spread
    wins, paid = ndtr(z), np.exp(centre[:, None] + spread**2 / 2) * ndtr(z - spread)
    columns = {"site": site.astype(str), "device": device.astype(str), "hour": hour}
    return Auctions(
        columns | {f"x{i}": x[:, i] for i in range(3)},
        np.exp(centre + spread * rng.standard_normal(size)),
        sale / chance.mean() * (rng.random(size) < chance),
        np.array([sale / chance.mean() * chance[:, None] * wins, paid, wins]),
    )


def with_a_return(seed, size=10_000):
    """Winning every auction would return about 3.4."""
    return auctions(seed, size, sale=2.7, elasticity=0.3)._replace(min_return=RETURN)


def with_a_quota(seed, size=10_000):
    """The auctions that are worth their price are the dear ones, so the best use of the budget alone would
    win too few. The budget is a quarter more than the quota needs."""
    made = auctions(seed, size, sale=2.1, elasticity=0.4)
    least = -bound(np.array([-made.means[1], 0 * made.means[1], made.means[2]]), np.inf, PART_TO_WIN, 0)
    return made._replace(budget=1.25 * least * size, quota=PART_TO_WIN * size)


def prices_for(means, money, wins, min_return, halvings=30):
    """The weights on (3, N, A) value, money and wins at which the best bids just keep the mean targets.

    A return goes alone, and a budget with a quota.
    """

    def totals(weights):
        return means[:, np.arange(means.shape[1]), np.tensordot(weights, means, 1).argmax(axis=1)].mean(
            axis=1
        )

    def least(is_enough):
        low, high = 0.0, 1.0
        for _ in range(halvings):
            middle = (low + high) / 2
            low, high = (low, middle) if is_enough(3 * middle / (1 - middle)) else (middle, high)
        return 3 * high / (1 - high) if high < 1 else 3 * 2.0**halvings

    def within_budget(bonus):
        price = least(lambda price: totals([1, -price, bonus])[1] <= money) if money < np.inf else 0.0
        return np.array([1, -price, bonus])

    if min_return:
        dual = least(lambda dual: totals([1 + dual, -dual * min_return, 0]) @ [1, -min_return, 0] >= money)
        return np.array([1 + dual, -dual * min_return, 0])
    return within_budget(least(lambda bonus: totals(within_budget(bonus))[2] >= wins))


def bound(means, money, wins, min_return):
    """The best value per auction, as the least value of the Lagrangian dual."""
    weights = prices_for(means, 0 if min_return else money, wins, min_return, 20)
    spare = 0 if min_return or money == np.inf else -weights[1] * money
    return np.tensordot(weights, means, 1).max(axis=1).mean() + spare - weights[2] * wins


def optimum(made):
    size = len(made.price)
    return size * bound(made.means, made.budget / size, made.quota / size, made.min_return)
