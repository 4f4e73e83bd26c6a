"""Random one-step jobs in which many accounts pay: advertisers with budgets, and items with a stock.

A seed fixes both the truth and the requests.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit, ndtr

from benchmarks.problems.campaigns import best_total

HIGHEST_BID = 3.5


class Auctions(NamedTuple):
    numbers: np.ndarray  # (N, 4) of the visitor and the page
    advertiser: np.ndarray  # (N,) for whom the bid is made
    value: np.ndarray  # of a click, to each advertiser
    budgets: np.ndarray
    worth: np.ndarray  # (N,) the mean reward of winning
    centre: np.ndarray  # (N,) the mean of the price's logarithm
    spread: float  # and its deviation
    reward: np.ndarray  # (N,) that winning would bring
    price: np.ndarray  # (N,) the highest other bid

    def outcome(self, auction, bid):
        return (self.reward[auction], self.price[auction]) if self.price[auction] <= bid else (0.0, 0.0)

    def means(self, bids):
        """The (N, K) reward and cost of (K,) or (N, K) bids."""
        above = (np.log(np.clip(bids, 1e-300, None)) - self.centre[:, None]) / self.spread
        mean_price = np.exp(self.centre + self.spread**2 / 2)[:, None]
        return ndtr(above) * self.worth[:, None], mean_price * ndtr(above - self.spread)

    def share(self, bids):
        """Of the most expected reward that each advertiser's budget can buy in these very auctions."""
        rewards, costs = self.means(np.linspace(0, HIGHEST_BID, 141))
        best = sum(
            best_total(rewards[is_own], costs[is_own], budget)
            for each, budget in enumerate(self.budgets)
            if (is_own := self.advertiser == each).any()
        )
        return self.means(bids[:, None])[0].sum() / best


def auctions(seed, size=8000, advertisers=50):
    """Second-price auctions. Advertisers differ in their traffic, their value of a click, their click rate
    and their budget, which buys 10% to 70% of what they would spend with no cap."""
    rng = np.random.default_rng([seed, 31])
    traffic = rng.lognormal(0, 0.5, advertisers)
    advertiser = rng.choice(advertisers, size, p=traffic / traffic.sum())
    numbers, value = rng.normal(size=(size, 4)), rng.lognormal(1.8, 0.4, advertisers).clip(max=20)
    quality, rivalry = (numbers @ (each / np.linalg.norm(each)) for each in rng.normal(size=(2, 4)))
    click = expit(-1.2 + rng.uniform(0.7, 1.1) * quality + rng.normal(0, 0.3, advertisers)[advertiser])
    centre, spread = 0.15 * quality + rng.uniform(0.25, 0.45) * rivalry, rng.uniform(0.4, 0.6)

    price, reward = rng.lognormal(centre, spread), (rng.random(size) < click) * value[advertiser]
    made = Auctions(
        numbers, advertiser, value, None, click * value[advertiser], centre, spread, reward, price
    )
    uncapped = np.bincount(advertiser, made.means([HIGHEST_BID])[1][:, 0], advertisers)
    return made._replace(budgets=uncapped * np.exp(rng.uniform(np.log(0.1), np.log(0.7), advertisers)))


class Shop(NamedTuple):
    visitors: np.ndarray  # (N, 3)
    attributes: np.ndarray  # (items, 3)
    margin: np.ndarray  # (items,) the reward of a sale
    stock: dict  # by item, for those that have one
    candidates: np.ndarray  # (N, K) items
    chance: np.ndarray  # (N, K) of a sale, which uses one unit of a stock
    is_sold: np.ndarray

    def share(self, taken):
        """Of the most expected reward that the stocks allow with these very requests, by an LP."""
        values = self.chance * self.margin[self.candidates]
        has_stock = np.isin(self.candidates, list(self.stock))
        otherwise = np.where(has_stock, 0, values).max(axis=1)
        request, place = np.nonzero(has_stock & (values > otherwise[:, None]))
        item, pairs, size = self.candidates[request, place], np.arange(len(request)), len(values)
        uses = sparse.coo_array(
            (
                np.append(1 + 0 * pairs, self.chance[request, place]),
                (np.append(request, size + item), np.tile(pairs, 2)),
            ),
            (size + len(self.margin), len(pairs)),
        )
        bounds = np.append(np.ones(size), [self.stock.get(each, 0) for each in range(len(self.margin))])
        best = otherwise.sum() - linprog(otherwise[request] - values[request, place], uses, bounds).fun
        return values[np.arange(size), taken].sum() / best


def shop(seed, size=6000, items=300, offered=12, scarce=20, stock=10):
    """One of a few candidates is shown, and may sell. The chance follows the item's attributes, how they suit
    the visitor, and the item itself. The scarce items have high margins, so that their stocks bind."""
    rng = np.random.default_rng([seed, 32])
    visitors, attributes = rng.normal(size=(size, 3)), rng.normal(size=(items, 3))
    margin, limited = rng.lognormal(0, 0.3, items).clip(max=2.5), rng.choice(items, scarce, replace=False)
    margin[limited] *= rng.uniform(2, 4, scarce)
    appeal = attributes @ rng.normal(0, 0.3, 3) + rng.normal(0, 0.2, items)
    candidates = rng.random((size, items)).argpartition(offered, axis=1)[:, :offered]
    suits = np.einsum("ni,nki->nk", visitors @ rng.normal(0, 0.25, (3, 3)), attributes[candidates])
    chance = expit(-1.5 + (visitors @ rng.normal(0, 0.2, 3))[:, None] + appeal[candidates] + suits)
    stocks = dict.fromkeys(limited.tolist(), stock)
    return Shop(visitors, attributes, margin, stocks, candidates, chance, rng.random((size, 1)) < chance)
