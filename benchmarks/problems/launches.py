"""Campaigns that already have a rule, and an agent that goes live beside it."""

import heapq
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata

from benchmarks.problems.campaigns import CAMPAIGNS, Campaign, _campaign, share
from benchmarks.problems.playing import START, agent_for, rows_of

DAYS = 14
RULES = {"nearly optimal": 0.97, "mediocre": 0.8, "poor": 0.6}  # the share of the optimum that each aims at


def segments(seed, size=20_000):
    """Twelve listed states and four offers. About 15% buy, and a sale earns up to 30."""
    rng = np.random.default_rng([seed, 40])
    state, prices = rng.choice(12, size, p=rng.dirichlet([3] * 12)), np.array([0, 1, 2, 4.0])
    sale = expit(rng.normal(-2.4, 0.5, (12, 1)) + np.sqrt(prices) * rng.normal(0.4, 0.5, (12, 4)))[state]
    basket = rng.uniform(8, 20, 12)[state, None]
    outcomes = (rng.random((size, 1)) < sale) * basket * rng.uniform(0.5, 1.5, (size, 1)), prices
    means = sale * basket, prices
    return _campaign(rng, {"segment": state}, prices.tolist(), prices, (0, 30), means, outcomes, [])


FAMILIES = {"segments": segments} | {
    name: CAMPAIGNS[name] for name in ("linear", "treatments", "doses", "network", "retention", "discounts")
}


class World(NamedTuple):
    campaign: Campaign
    rule: np.ndarray  # (N,) the position of its action
    states: list

    def expected(self, taken):
        return self.campaign.mean_reward[np.arange(len(taken)), taken]


def world(family, seed, aim, size):
    """The rule is the best policy, misled by a function of the state until it earns `aim` of the optimum.
    It spends 98% of the budget."""
    campaign, rng = FAMILIES[family](seed, size), np.random.default_rng([seed, 41])
    ranks = np.column_stack([rankdata(each, nan_policy="omit") for each in [*campaign.columns.values()][:3]])
    waves = np.nan_to_num(ranks / size, nan=0.5) @ rng.normal(0, 4, (ranks.shape[1], len(campaign.actions)))
    error, rows = np.sin(waves + rng.uniform(0, 6, len(campaign.actions))), np.arange(size)
    reward, cost = campaign.mean_reward, campaign.mean_cost

    def rule_at(trust):
        belief = trust * reward + (1 - trust) * reward.std() * error
        low, high = 0.0, 100 * np.ptp(belief) / cost.max()
        for _ in range(22):
            spent = cost[rows, (belief - (price := (low + high) / 2) * cost).argmax(axis=1)].sum()
            low, high = (price, high) if spent > 0.98 * campaign.budget else (low, price)
        return (belief - high * cost).argmax(axis=1)

    best, low, high = 1 / share(campaign, rule_at(1)), -1.0, 1.0
    optimum = reward[rows, rule_at(1)].sum() * best
    for _ in range(7):
        earned = reward[rows, rule_at(trust := (low + high) / 2)].sum()
        low, high = (low, trust) if earned > aim * optimum else (trust, high)
    is_listed = family == "segments"
    states = campaign.columns["segment"].tolist() if is_listed else rows_of(campaign.columns)
    return World(campaign, rule_at(low), states)


def turned(world):
    """From half way, every action but the rule's earns nothing."""
    campaign, size = world.campaign, len(world.rule)
    stays = (np.arange(size) < size / 2)[:, None] | (world.rule[:, None] == np.arange(len(campaign.actions)))
    changed = campaign._replace(mean_reward=campaign.mean_reward * stays, reward=campaign.reward * stays)
    return world._replace(campaign=changed)


def heavy_tailed(world, seed):
    """Each reward is multiplied by a Pareto number of index 2 and mean 1, which is cut off at 200."""
    campaign, rng = world.campaign, np.random.default_rng([seed, 42])
    factors = np.minimum(1 + rng.pareto(2, (len(world.rule), 1)), 399) / (2 - 1 / 399)
    wider = tuple(200 * each for each in campaign.reward_range)
    return world._replace(campaign=campaign._replace(reward=campaign.reward * factors, reward_range=wider))


def play(world, seed, is_late=False, looks=0, upto=None, **options):
    """The positions of the actions, the gain at evenly spaced looks, and the agent.

    Requests come evenly over 14 days. A late reward is credited up to a day after its request.
    """
    campaign, size, now = world.campaign, len(world.rule), START
    options |= {"feedback_window": timedelta(1), "clock": lambda: now} if is_late else {}
    agent = agent_for(campaign, 12 if isinstance(world.states[0], int) else None, seed=seed, **options)
    position, has_rule = {label: i for i, label in enumerate(campaign.actions)}, options.keys() & _TERMS
    delays = np.random.default_rng([seed, 43]).exponential(0.2, size).clip(max=0.95) * size / DAYS
    taken, gains, due = [], [], []
    for i, (state, rule) in enumerate(zip(world.states[:upto], world.rule.tolist(), strict=False)):
        if is_late:
            while due and due[0][0] < i:
                _, key, reward = heapq.heappop(due)
                agent.credit(reward, key)
            now = START + timedelta(DAYS * i / size)
        baseline = campaign.actions[rule] if has_rule else None
        taken.append(action := position[agent.act(state, episode=i, baseline=baseline)])
        reward = campaign.reward.item(i, action)
        agent.observe(0 if is_late else reward, campaign.cost.item(i, action), None, episode=i)
        if is_late and reward:
            heapq.heappush(due, (i + delays[i], i, reward))
        if looks and (i + 1) % (size // looks) == 0:
            gains.append(agent.status()["gain"])
    return np.array(taken), gains, agent


_TERMS = {"holdout", "max_loss"}


def split(world, first):
    """The rule's own log of the first requests, and the world of the others."""
    campaign, rows, taken = world.campaign, np.arange(first), world.rule[:first]
    table = {name: each[:first] for name, each in campaign.columns.items()}
    table = {"state": table["segment"]} if isinstance(world.states[0], int) else table
    table |= {"action": np.array(campaign.actions)[taken]}
    table |= {"reward": campaign.reward[rows, taken], "cost": campaign.cost[rows, taken]}
    later = {name: getattr(campaign, name)[first:] for name in ("mean_reward", "mean_cost", "reward", "cost")}
    later["columns"] = {name: each[first:] for name, each in campaign.columns.items()}
    later["budget"] = campaign.budget * (1 - first / len(world.rule))
    return table, World(campaign._replace(**later), world.rule[first:], world.states[first:])
