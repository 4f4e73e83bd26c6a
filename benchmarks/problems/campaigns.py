"""Random one-step problems with features. They need only NumPy and SciPy, so that peers can play them too.

A family is a function of a seed, which fixes both the truth and the visitors. The budget is set between the
cost of the cheapest policy and that of the best one, so that it binds.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr


class Campaign(NamedTuple):
    columns: dict  # each feature's N raw values: numbers with NaN where missing, or strings
    actions: list
    worst: np.ndarray  # (A,) costs
    reward_range: tuple
    mean_reward: np.ndarray  # (N, A)
    mean_cost: np.ndarray
    reward: np.ndarray  # (N, A) what each action would have brought
    cost: np.ndarray
    budget: float
    relevant: list  # the features that matter most, for whoever must pick some to bin


def best_total(reward, cost, budget):
    """The most expected reward from (N, A) means, by Lagrangian duality."""
    rows, low, high = np.arange(len(reward)), 0.0, 1e3 * np.ptp(reward) / (cost.max() or 1)
    for _ in range(50):
        price = (low + high) / 2
        overspends = cost[rows, (reward - price * cost).argmax(axis=1)].sum() > budget
        low, high = (price, high) if overspends else (low, price)
    return (reward - high * cost).max(axis=1).sum() + high * budget


def share(campaign, taken):
    """The expected reward of the (N,) actions, over that of the best policy for these very visitors."""
    earned = campaign.mean_reward[np.arange(len(taken)), taken].sum()
    return earned / best_total(campaign.mean_reward, campaign.mean_cost, campaign.budget)


def blind_share(campaign):
    totals = (each.sum(axis=0, keepdims=True) for each in (campaign.mean_reward, campaign.mean_cost))
    return best_total(*totals, campaign.budget) / best_total(
        campaign.mean_reward, campaign.mean_cost, campaign.budget
    )


def _raw(rng, latent, skewed=0.4, missing=0.0):
    """Standard normal (N, d) values as a user would have them: in any units, some skewed, some with gaps."""
    columns = {}
    for j, values in enumerate(latent.T):
        values = (
            np.exp(rng.uniform(0.6, 1.2) * values) if rng.random() < skewed else values + rng.normal(0, 5)
        )
        gaps = rng.random(len(values)) < missing * (j % 2)
        columns[f"x{j}"] = np.where(gaps, np.nan, values * 10 ** rng.uniform(-2, 4))
    return columns


def _category(rng, size, levels, effects):
    """Labels with a long tail, and (N, effects) standard normal effects."""
    chances = 1 / np.arange(1, levels + 1) ** 0.9
    level = rng.choice(levels, size, p=chances / chances.sum())
    return np.char.add("v", level.astype(str)), rng.normal(size=(levels, effects))[level]


def _standard(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def _line(rng, latent):
    return _standard(latent @ rng.normal(size=latent.shape[1]))


def _curved(rng, latent):
    """A smooth function with a bump, a wave and a product."""
    a, b, c = latent[:, rng.permutation(latent.shape[1])[:3]].T
    bump = np.exp(-((a - rng.normal(0, 0.6)) ** 2 + (b - rng.normal(0, 0.6)) ** 2) / rng.uniform(1, 2))
    parts = [bump, np.sin(rng.uniform(1, 2) * c + rng.uniform(0, 6)), np.tanh(a) * np.tanh(c), b]
    return _standard(_standard(np.column_stack(parts)) @ (rng.choice([-1, 1], 4) * rng.uniform(0.4, 1, 4)))


def _stepped(rng, latent):
    """A sum of four rules, each on two thresholds: what trees are made for."""
    rules = [
        (
            latent[:, rng.permutation(latent.shape[1])[:2]] * rng.choice([-1, 1], 2)
            > rng.normal(-0.2, 0.5, 2)
        ).all(1)
        for _ in range(4)
    ]
    return _standard(np.column_stack(rules) @ (rng.choice([-1, 1], 4) * rng.uniform(0.5, 1, 4)))


def _campaign(rng, columns, actions, worst, reward_range, means, outcomes, relevant):
    mean_reward, mean_cost = np.broadcast_arrays(*means)
    most = mean_cost[np.arange(len(mean_cost)), mean_reward.argmax(axis=1)].sum()
    budget = most * rng.uniform(0.15, 0.4)
    reward, cost = (np.array(each, float) for each in np.broadcast_arrays(*outcomes))
    worst = np.array(worst, float)
    return Campaign(
        columns, actions, worst, reward_range, mean_reward, mean_cost, reward, cost, budget, relevant
    )


def linear(seed, size=10_000):
    """Ten numbers, five unordered actions, continuous rewards that are linear in six, and random costs."""
    rng = np.random.default_rng([seed, 1])
    latent, prices = rng.normal(size=(size, 10)), np.append(0, rng.uniform(0.3, 1, 4))
    effects = [0.15 * (price > 0) * (1 + price + _line(rng, latent[:, :6])) for price in prices]
    mean = 0.3 + 0.1 * _line(rng, latent[:, :6])[:, None] + np.column_stack(effects)
    outcomes = mean + rng.uniform(-0.6, 0.6, (size, 1)), prices * rng.uniform(0, 2, (size, 1))
    columns, labels = _raw(rng, latent, skewed=0), list("abcde")
    return _campaign(rng, columns, labels, 2 * prices, (-2, 3), (mean, prices), outcomes, ["x0", "x1", "x2"])


def _treatments(rng, size, shape):
    latent, prices = rng.normal(size=(size, 8)), np.append(0, rng.uniform(0.5, 2, 3))
    effects = [(price > 0) * (0.5 * price + 1.2 * shape(rng, latent[:, :4])) for price in prices]
    mean = expit(-1.2 + 0.5 * shape(rng, latent[:, :4])[:, None] + np.column_stack(effects))
    outcomes = rng.random((size, 1)) < mean, prices
    return _campaign(
        rng, _raw(rng, latent), list("abcd"), prices, (0, 1), (mean, prices), outcomes, ["x0", "x1", "x2"]
    )


def treatments(seed, size=10_000):
    """Success or failure, with three treatments whose effects are curved in four of eight numbers."""
    return _treatments(np.random.default_rng([seed, 2]), size, _curved)


def rules(seed, size=30_000):
    """The same, where the effects jump at thresholds."""
    return _treatments(np.random.default_rng([seed, 3]), size, _stepped)


def doses(seed, size=10_000):
    """Eight ordered doses. The best is a curved function of three of nine numbers, some of them missing."""
    rng = np.random.default_rng([seed, 4])
    latent, ladder = rng.normal(size=(size, 9)), np.arange(8.0)
    best = 3.5 + 1.4 * _curved(rng, latent[:, :3])
    mean = np.exp(-(((ladder - best[:, None]) / rng.uniform(1.5, 2.5)) ** 2))
    outcomes = mean + rng.uniform(-0.5, 0.5, (size, 1)), ladder
    columns = _raw(rng, latent)
    columns |= {name: np.where(rng.random(size) < 0.2, np.nan, columns[name]) for name in ("x3", "x5")}
    columns["x0"] = np.where(rng.random(size) < 0.03, np.nan, columns["x0"])
    return _campaign(
        rng, columns, ladder.tolist(), ladder, (-0.5, 1.5), (mean, ladder), outcomes, ["x0", "x1", "x2"]
    )


def coupons(seed, size=100_000):
    """Five coupons and seven features. About 3% buy. A sale earns a random margin and costs the coupon."""
    rng = np.random.default_rng([seed, 5])
    latent, values = rng.normal(size=(size, 6)), np.arange(5.0) * 2
    segment, effects = _category(rng, size, 5, 2)
    pull = 2.5 * expit(1.5 * _curved(rng, latent[:, :3]) + 0.5 * effects[:, 0] - 0.5)
    habit = -4 + 0.6 * _line(rng, latent[:, :4]) + 0.3 * effects[:, 1]
    sale = expit(habit[:, None] + pull[:, None] * (values / 8) ** rng.uniform(0.5, 1))
    margin, sold = 10 + 5 * np.tanh(latent[:, [3]]), rng.random((size, 1)) < sale
    outcomes = sold * margin * rng.uniform(0.5, 1.5, (size, 1)), sold * values
    columns, means = {**_raw(rng, latent), "segment": segment}, (sale * margin, sale * values)
    return _campaign(rng, columns, values.tolist(), values, (0, 23), means, outcomes, ["x0", "x1", "x2"])


def _auction(rng, columns, bids, click, rivals, relevant):
    """The highest rival bid is log-normal around exp(`rivals`), and the winner pays it."""
    spread, logs = 0.6, np.log(bids.clip(1e-9)) - rivals[:, None]
    paid = np.exp(rivals[:, None] + spread**2 / 2) * ndtr(logs / spread - spread)
    price = np.exp(rivals + spread * rng.normal(size=len(click)))[:, None]
    outcomes = (bids > price) & (rng.random(len(click)) < click)[:, None], (bids > price) * price
    means = ndtr(logs / spread) * click[:, None], paid
    return _campaign(rng, columns, bids.tolist(), bids, (0, 1), means, outcomes, relevant)


def _bidding(rng, size, shape, base):
    latent, (slot, effects) = rng.normal(size=(size, 7)), _category(rng, size, 4, 2)
    click = expit(base + shape(rng, latent[:, :4]) + 0.4 * effects[:, 0])
    rivals = 0.3 * _line(rng, latent[:, 2:5]) + 0.2 * effects[:, 1]
    bids = np.append(0, np.geomspace(0.25, 4, 14).round(2))
    return _auction(rng, {**_raw(rng, latent), "slot": slot}, bids, click, rivals, ["x0", "x1", "x2"])


def logistic_bids(seed, size=100_000):
    """Fifteen bids in second-price auctions and eight features. About 1% click, at logistic rates."""
    return _bidding(np.random.default_rng([seed, 6]), size, _line, -5.0)


def curved_bids(seed, size=100_000):
    """The same, where about 2% click and the rates are not logistic."""
    return _bidding(np.random.default_rng([seed, 7]), size, _curved, -4.3)


def many_sites(seed, size=50_000):
    """Auctions on 3,000 sites, of which half first appear half way. About 8% click."""
    rng = np.random.default_rng([seed, 8])
    latent, (site, effects) = rng.normal(size=(size, 4)), _category(rng, size, 1500, 2)
    later, later_effects = _category(rng, size, 1500, 2)
    is_new = (np.arange(size) > size / 2) & (rng.random(size) < 0.4)
    site, effects = (
        np.where(is_new, np.char.add("n", later), site),
        np.where(is_new[:, None], later_effects, effects),
    )
    click = expit(-2.8 + 0.7 * _line(rng, latent[:, :2]) + 0.6 * effects[:, 0])
    bids, rivals = np.array([0, 0.4, 0.6, 0.9, 1.3, 2, 3]), 0.2 * latent[:, 2] + 0.25 * effects[:, 1]
    return _auction(rng, {**_raw(rng, latent), "site": site}, bids, click, rivals, ["x0", "x1", "x2"])


def dataset(rows, labels, seed):
    """One shuffled pass over labelled rows. An action is a free guess, which earns 1 if it is right."""
    order = np.random.default_rng(seed).permutation(len(labels))
    rows, right = np.array(rows)[order], np.eye(max(labels) + 1)[labels][order]
    columns, guesses = (
        {f"x{j}": each for j, each in enumerate(rows.T)},
        [f"class {k}" for k in range(right.shape[1])],
    )
    return Campaign(columns, guesses, 0 * right[0], (0, 1), right, 0 * right, right, 0 * right, 0.0, [])


def network(seed, size=20_000):
    """Six unordered offers, whose success rates are a random neural network of five of twelve numbers."""
    rng = np.random.default_rng([seed, 9])
    latent, prices = rng.normal(size=(size, 12)), np.append(0, rng.uniform(0.5, 2, 5))
    hidden = np.tanh(latent[:, :5] @ rng.normal(0, 0.7, (5, 8)) + rng.normal(size=8))
    mean = expit(-1.5 + 0.4 * prices + 0.8 * _standard(hidden @ rng.normal(size=(8, 6))))
    outcomes, columns = (rng.random((size, 1)) < mean, prices), _raw(rng, latent, missing=0.05)
    return _campaign(
        rng, columns, list("abcdef"), prices, (0, 1), (mean, prices), outcomes, ["x0", "x1", "x2"]
    )


def retention(seed, size=30_000):
    """Three ways to keep a customer, whose effects depend on two categories together and on tenure."""
    rng = np.random.default_rng([seed, 10])
    latent, prices = rng.normal(size=(size, 4)), np.array([0, 0.3, 1, 2])
    (plan, by_plan), (city, by_city) = _category(rng, size, 6, 8), _category(rng, size, 40, 4)
    effects = 0.6 * by_plan[:, :4] + 0.4 * by_city * np.sign(by_plan[:, 4:]) + 0.5 * abs(latent[:, [0]])
    mean = expit(-1.8 + 0.5 * latent[:, [1]] + np.sqrt(prices) * effects)
    outcomes, columns = (
        (rng.random((size, 1)) < mean, prices),
        {**_raw(rng, latent), "plan": plan, "city": city},
    )
    return _campaign(rng, columns, list("abcd"), prices, (0, 1), (mean, prices), outcomes, ["x0", "x1"])


def discounts(seed, size=20_000):
    """Ten discounts on a skewed basket. A sale needs a discount above a hidden threshold, and costs it."""
    rng = np.random.default_rng([seed, 11])
    latent, rates = rng.normal(size=(size, 6)), np.arange(10) / 20
    basket = np.minimum(20 * np.exp(0.6 * latent[:, [0]]), 100)
    threshold = 0.25 + 0.12 * _standard(
        np.maximum(latent[:, 1], latent[:, 2]) + 0.5 * _line(rng, latent[:, :4])
    )
    sale = 0.5 * ndtr((rates - threshold[:, None]) / rng.uniform(0.08, 0.15))
    sold, columns = rng.random((size, 1)) < sale, {**_raw(rng, latent), "x0": basket[:, 0]}
    means, outcomes = ((each * basket, each * basket * rates) for each in (sale, sold))
    return _campaign(rng, columns, rates.tolist(), 100 * rates, (0, 100), means, outcomes, ["x1", "x2", "x0"])


_TUNED_ON = linear, treatments, rules, doses, coupons, logistic_bids, curved_bids, many_sites
CAMPAIGNS = {each.__name__: each for each in (*_TUNED_ON, network, retention, discounts)}
