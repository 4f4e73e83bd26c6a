"""Randomised trials on which `fit` meets its peers. They need only NumPy and SciPy."""

import numpy as np

from benchmarks.problems.campaigns import CAMPAIGNS, best_total, blind_share

OTHERS = 50_000  # visitors that a policy is scored on


def campaign_trial(family, rows, seed):
    """The campaign, the actions that its first rows drew, and the campaign of the other visitors."""
    campaign = CAMPAIGNS[family](seed, rows + OTHERS)
    others = campaign._replace(
        columns={name: each[rows:] for name, each in campaign.columns.items()},
        mean_reward=campaign.mean_reward[rows:],
        mean_cost=campaign.mean_cost[rows:],
        budget=campaign.budget * OTHERS / (rows + OTHERS),
    )
    return campaign, np.random.default_rng(seed).integers(len(campaign.actions), size=rows), others


def captured(others, taken):
    """Of perfect targeting's gain over the best blind policy, where both may overspend as much as this."""
    reward, cost = (each[np.arange(OTHERS), taken].sum() for each in (others.mean_reward, others.mean_cost))
    best = best_total(others.mean_reward, others.mean_cost, max(cost, others.budget))
    blind = blind_share(others._replace(budget=max(cost, others.budget))) * best
    return (reward - blind) / (best - blind)


def linear_trial(rows, features, relevant, seed):
    """A coin toss's features, actions and rewards; and the features and true effects of 3,000 other people.

    The reward is linear in normal features. The base, the effect and the noise each have a variance of 1.
    """
    rng = np.random.default_rng([seed, rows, features, relevant])
    base, effect = rng.normal(size=(2, features)) * (np.arange(features) < [[features], [relevant]])
    base, effect = base / np.linalg.norm(base), effect / np.linalg.norm(effect)
    x, others = rng.normal(size=(rows, features)), rng.normal(size=(3000, features))
    action = rng.integers(2, size=rows)
    reward = x @ base + action * (0.2 + x @ effect) + rng.normal(size=rows)
    return x, action, reward, others, 0.2 + others @ effect


WEEKS = 10
WIDE_COSTS = np.array([0, 1, 2, 5])


def weekly_campaign(family, rows, seed):
    """So many rows a week. Each action costs its mean, so that a week's money can all be used."""
    campaign = CAMPAIGNS[family](seed, WEEKS * rows)
    costs = np.broadcast_to(prices := campaign.mean_cost.mean(axis=0), campaign.cost.shape)
    most = costs[np.arange(len(costs)), campaign.mean_reward.argmax(axis=1)].sum()
    budget = min(campaign.budget, (most + len(costs) * prices.min()) / 2)
    return campaign._replace(worst=prices, cost=costs, mean_cost=costs, budget=budget)


def weekly_share(campaign, taken):
    """Of perfect targeting's gain over the best blind policy, over all the weeks."""
    best = best_total(campaign.mean_reward, campaign.mean_cost, campaign.budget)
    earned, blind = campaign.mean_reward[np.arange(len(taken)), taken].sum(), blind_share(campaign) * best
    return (earned - blind) / (best - blind)


def wide_trial(rows, seed):
    """20 features, and 4 actions drawn alike, with their rewards and costs."""
    truth, rng = (
        np.random.default_rng(0).normal(size=(4, 20)) * (np.arange(20) < 6),
        np.random.default_rng(seed),
    )
    inputs, taken = rng.normal(size=(rows, 20)), rng.integers(4, size=rows)
    means = np.tanh(inputs @ truth.T / 2)[np.arange(rows), taken] + 0.3 * np.sqrt(WIDE_COSTS[taken])
    return inputs, taken, (means + rng.normal(size=rows)).clip(-9, 9), WIDE_COSTS[taken]
