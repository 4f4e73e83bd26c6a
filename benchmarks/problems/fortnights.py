"""Random 14-day bidding campaigns. They need only NumPy and SciPy, so that a peer can play them too.

A request has seven numbers and a segment, and is a second-price auction with fifteen bids. About 2% of the
auctions that are won convert, up to a day later. Traffic has a daily and a weekly cycle, a trend, and noise
from hour to hour. What visitors are worth depends on the hour, and a new segment appears on day 7.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.problems.campaigns import Campaign, _auction, _category, _curved, _line, _raw

DAYS, HOUR, DAY = 14, 3600, 86400
RATES = {"logistic": _line, "curved": _curved}


class Fortnight(NamedTuple):
    campaign: Campaign
    time: np.ndarray  # (N,) seconds since the first midnight
    delay: np.ndarray  # (N,) seconds from a request to its conversion, if it has one
    daily_cap: float

    @property
    def day(self):
        return (self.time // DAY).astype(int)


def _times(rng, per_day):
    hours = np.arange(24 * DAYS)
    phase = 2 * np.pi * (hours - rng.uniform(12, 21)) / 24
    daily = np.exp(rng.uniform(0.6, 1.1) * np.cos(phase) + 0.25 * np.cos(2 * phase + rng.uniform(0, 6)))
    weekly = np.where((hours // 24 + rng.integers(7)) % 7 < 2, rng.choice([0.6, 0.75, 1.3, 1.5]), 1)
    trend = np.exp(rng.choice([-1, 1]) * rng.uniform(0.01, 0.035) * hours / 24)
    rate = daily * weekly * trend * rng.lognormal(0, 0.1, len(hours))
    counts = rng.poisson(rate / rate.sum() * per_day * DAYS)
    return np.sort(np.repeat(hours, counts) + rng.random(counts.sum())) * HOUR


def fortnight(rates, seed, per_day=20_000):
    rng = np.random.default_rng([seed, 12, list(RATES).index(rates)])
    size = len(time := _times(rng, per_day))
    latent, (segment, effects) = rng.normal(size=(size, 7)), _category(rng, size, 4, 2)
    latent[:, 0] += 0.7 * np.cos(2 * np.pi * (time / DAY - rng.random()))
    is_new = (time > 6 * DAY) & (rng.random(size) < 0.2)
    segment, effects[is_new] = np.where(is_new, "new", segment), (rng.uniform(1, 2.5), rng.normal())
    score = RATES[rates](rng, latent[:, :4]) + 0.4 * effects[:, 0]
    conversion = expit(score + np.log(0.02 / np.exp(score).mean()))
    rivals = 0.3 * _line(rng, latent[:, 2:5]) + 0.2 * effects[:, 1]
    bids = np.append(0, np.geomspace(0.25, 4, 14).round(2))
    campaign = _auction(rng, {**_raw(rng, latent), "segment": segment}, bids, conversion, rivals, [])
    scale = rng.uniform(2, 10) * HOUR  # of an exponential delay, cut off at a day
    delay = -scale * np.log1p(rng.random(size) * np.expm1(-DAY / scale))
    return Fortnight(campaign, time, delay, campaign.budget / DAYS * 1.2)


def _price_for(reward, cost, money, floors=0.0):
    rows, low, high = np.arange(len(reward)), 0.0, 1.0
    for _ in range(30):
        price = (low + high) / 2
        taken = (reward - np.maximum(price, floors) * cost).argmax(axis=1)
        low, high = (price, high) if cost[rows, taken].sum() > money else (low, price)
    return high


def best_reward(world):
    """That of a pacer which knows the true rates, and all the traffic too: one price, raised on busy days."""
    reward, cost, day = world.campaign.mean_reward, world.campaign.mean_cost, world.day
    by_day = np.array([_price_for(reward[day == d], cost[day == d], world.daily_cap) for d in range(DAYS)])
    floors = by_day[day, None]
    prices = np.maximum(_price_for(reward, cost, world.campaign.budget, floors), floors)
    return reward[np.arange(len(day)), (reward - prices * cost).argmax(axis=1)].sum()


def figures(world, taken):
    """The share of the best reward, the part of the total that was spent, and the fullest day's part."""
    rows, campaign = np.arange(len(taken)), world.campaign
    by_day = np.bincount(world.day, campaign.cost[rows, taken])
    share = campaign.mean_reward[rows, taken].sum() / best_reward(world)
    return [share, by_day.sum() / campaign.budget, by_day.max() / world.daily_cap]
