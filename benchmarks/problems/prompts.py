"""Prompts to be routed among language models whose prices are known."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

LENGTH, _TOPICS, _LATENT = 384, 24, 48
LONGEST = 10  # times a usual prompt
_RATED = 0.2
_LIST_PRICES = np.array([1, 5, 25, 120, 600, 15]) / 1000  # of a usual prompt. The last model comes late.
_RETIRED = 2


class Prompts(NamedTuple):
    """N prompts and K models."""

    embeddings: np.ndarray  # (N, LENGTH)
    list_prices: np.ndarray  # (K,)
    prices: np.ndarray  # (N, K)
    is_offered: np.ndarray  # (N, K)
    chances: np.ndarray  # (N, K) of a good answer
    ratings: np.ndarray  # (N, K) 0 or 1, or NaN for a prompt whose answer is not rated
    budget: float

    def share(self, taken):
        """Of the good answers that the optimum expects. A prompt that was not answered is -1."""
        rows = np.flatnonzero(taken >= 0)
        assert self.is_offered[rows, taken[rows]].all()
        assert self.prices[rows, taken[rows]].sum() <= self.budget * (1 + 1e-9)
        worth = np.where(self.is_offered, self.chances, -np.inf)
        price = price_of_money(worth, self.prices, self.budget / len(taken))
        bound = (worth - price * self.prices).max(axis=1).sum() + price * self.budget
        return self.chances[rows, taken[rows]].sum() / bound


def price_of_money(worth, prices, pace):
    """The least at which the best of each row of (N, K) `worth` costs no more than `pace` on average."""
    low, high, rows = 1e-6, 1e6, np.arange(len(worth))
    for _ in range(24):
        middle = (low * high) ** 0.5
        is_within = prices[rows, (worth - middle * prices).argmax(axis=1)].mean() <= pace
        low, high = (low, middle) if is_within else (middle, high)
    return high


def prompts(seed, count):
    """Embeddings of length 1 gather in topics. A prompt's ease is in part linear in what lies behind its
    embedding, and in part its topic's. Dearer models tend to be abler, and each has topics of its own.

    A model that is able for its price comes after a third of the run, and another goes after two thirds.
    """
    rng, models = np.random.default_rng(seed), len(_LIST_PRICES)
    topic = rng.choice(_TOPICS, count, p=rng.dirichlet(np.full(_TOPICS, 2)))
    spreads = (1 + np.arange(_LATENT)) ** -0.5
    latent = (rng.normal(size=(_TOPICS, _LATENT))[topic] + rng.normal(size=(count, _LATENT))) * spreads
    embeddings = latent @ rng.normal(size=(_LATENT, LENGTH)) + rng.normal(size=LENGTH)
    embeddings += 1.5 * rng.normal(size=embeddings.shape)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)

    linear = latent @ rng.normal(size=(_LATENT, 1 + models))
    effects = (linear - linear.mean(axis=0)) / linear.std(axis=0)
    effects += 0.5 * rng.normal(size=(_TOPICS, 1 + models))[topic]
    list_prices = _LIST_PRICES * rng.lognormal(0, 0.2, models)
    skill = -1.5 + 0.55 * np.log(_LIST_PRICES / _LIST_PRICES[0]) + rng.normal(0, 0.25, models)
    skill[-1] += 0.7
    chances = expit(skill + 1.2 * effects[:, :1] + 0.6 * effects[:, 1:])
    ratings = np.where(rng.random((count, 1)) < _RATED, rng.random(chances.shape) < chances, np.nan)

    is_offered = np.ones((count, models), bool)
    is_offered[: count // 3, -1] = is_offered[2 * count // 3 :, _RETIRED] = False
    prices = list_prices * rng.lognormal(0, 0.7, (count, 1)).clip(max=LONGEST)
    return Prompts(embeddings, list_prices, prices, is_offered, chances, ratings, 0.1 * prices[:, 4].sum())
