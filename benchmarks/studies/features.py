"""paced-features at its defaults on unseen problems, beside peers that are tuned for each family."""

import functools

import numpy as np

from benchmarks.peers import features as peers
from benchmarks.peers import remembered, tuned
from benchmarks.problems import playing
from benchmarks.problems.campaigns import CAMPAIGNS, blind_share, dataset, share
from benchmarks.problems.systems import EPISODES, SYSTEMS
from benchmarks.runner import measurement, over_seeds, sized, summary, table, with_means

SEEDS = range(1000, 1005)
LIBRARIES = ["LinUCB", "Vowpal Wabbit", "LightGBM"]
# The first value of each is where the search starts.
BINS = {"features": [2, 1, 3], "bins": [4, 2, 3, 6, 10, 16]}
PPO_TUNED_FOR, PPO_LONGEST = 1000, 4000  # episodes, when it is to catch up


def best_of(choices, share_with, seeds):
    """Tuned on that many seeds, none of which is reported. A trial takes the first settings."""

    def score(settings):
        return sum(share_with(seed, **settings) for seed in range(seeds))

    return tuned(choices, sized(score, lambda settings: 0))


def when_tuned(choices, share_with, tuning_seeds=2):
    share_with = functools.cache(share_with)
    best = best_of(choices, share_with, tuning_seeds)
    return summary([share_with(seed, **best) for seed in sized(SEEDS, SEEDS[:2])])


def size():
    return sized({}, {"size": 600})


def campaign(family, seed):
    """Of a family, or of one of scikit-learn's data sets."""
    return CAMPAIGNS[family](seed, **size()) if family in CAMPAIGNS else dataset(*peers.bundled(family), seed)


def tuning_seeds(family):
    return 1 if len(campaign(family, 0).reward) >= 30_000 else 2


def campaign_share(family, lateness, seed):
    made = campaign(family, seed)
    agent, delay = playing.agent_for(made, seed=seed), int(lateness * len(made.reward))
    return share(made, playing.play_campaign(made, agent, delay=delay))


@measurement("traffic, features, one step")
def on_campaign(family, lateness):
    """Outcomes are late by that part of the run."""
    return summary(over_seeds(campaign_share, SEEDS, family, lateness))


@measurement()
def peer_on_campaign(family, peer):
    def share_with(seed, **settings):
        return peers.share_of_campaign(peer, family, seed, size(), **settings)

    one_by_one = {} if family in CAMPAIGNS else {"growth": [0]}
    return when_tuned(one_by_one | peers.SETTINGS[peer], share_with, tuning_seeds(family))


@measurement("traffic, listed")
def bins_on_campaign(family):
    def share_with(seed, **settings):
        return playing.campaign_on_bins(campaign(family, seed), seed, **settings)

    return when_tuned(BINS | {"categories": [False, True]}, share_with, tuning_seeds(family))


@measurement()
def blind(family):
    return summary([blind_share(campaign(family, seed)) for seed in SEEDS])


@table("feature-campaigns")
def campaigns_table():
    def row(family):
        libraries = (peer_on_campaign(family, peer) for peer in LIBRARIES)
        return on_campaign(family, 0), *libraries, bins_on_campaign(family), blind(family)

    header = "family", "paced-features", *LIBRARIES, "paced-model on bins", "best blind policy"
    return with_means(header, {family: row(family) for family in CAMPAIGNS})


@table("feature-traffic")
def late_table():
    families = "linear", "treatments", "doses", "many_sites"
    rows = {family: [on_campaign(family, lateness) for lateness in (0.01, 0.1)] for family in families}
    return with_means(("family", "late by 1% of the run", "by 10%"), rows)


@table("feature-datasets")
def datasets_table():
    names = "digits", "wine", "breast_cancer", "iris"
    rows = {name: [on_campaign(name, 0), peer_on_campaign(name, "LinUCB")] for name in names}
    return with_means(("data", "paced-features", "LinUCB"), rows)


@remembered
def optimum(family, seed):
    """The best reward per episode, and the price of money."""
    return playing.optimum(SYSTEMS[family](seed))


def system_share(family, seed):
    return playing.play_system(SYSTEMS[family](seed), sized(EPISODES, 5), seed) / optimum(family, seed)[0]


@measurement("traffic, features, several steps")
def on_system(family):
    return summary(over_seeds(system_share, SEEDS, family))


@measurement()
def peer_on_system(family, peer):
    def share_with(seed, **settings):
        return peers.reward_on_system(peer, family, seed, **settings) / optimum(family, seed)[0]

    choices = {"discount": [0.7, 0, 0.9], **peers.SETTINGS[peer]}
    choices.pop("scaling", None)
    return when_tuned(choices | ({} if peer == "Vowpal Wabbit" else {"fading": [1, 0.95]}), share_with)


@measurement("traffic, listed")
def bins_on_system(family):
    def share_with(seed, **settings):
        reward = playing.system_on_bins(SYSTEMS[family](seed), sized(EPISODES, 5), seed, **settings)
        return reward / optimum(family, seed)[0]

    return when_tuned(BINS, share_with)


def ppo_shares(family, episodes, seed, **settings):
    """Each episode's reward less the price of its overspending, as a share of the optimum.

    PPO has no hard budget. Spending more than the limit is charged at the optimum's own price of money, and
    spending less is credited at it, which favours PPO.
    """
    reward, cost = np.transpose(peers.play_ppo(family, seed, sized(episodes, 10), **settings))
    best, price = optimum(family, seed)
    return (reward - price * (cost - SYSTEMS[family](seed).limit)) / best


def ppo_share(family, episodes):
    return lambda seed, **settings: ppo_shares(family, episodes, seed, **settings).mean()


@measurement()
def ppo(family):
    return when_tuned(peers.SETTINGS["PPO"], ppo_share(family, EPISODES), 1)


@measurement("traffic, features, several steps")
def ppo_catches_up(family):
    """The end of the first 300 episodes in which PPO, on two seeds, earns what we do in our first 300."""
    settings = best_of(peers.SETTINGS["PPO"], ppo_share(family, PPO_TUNED_FOR), 1)
    shares = np.mean([ppo_shares(family, PPO_LONGEST, seed, **settings) for seed in SEEDS[:2]], axis=0)
    recent = np.convolve(shares, np.full(EPISODES, 1 / EPISODES), "valid")
    level = np.flatnonzero(recent >= over_seeds(system_share, SEEDS[:2], family).mean())
    return level[0] + EPISODES if len(level) else None


@table("feature-systems")
def systems_table():
    def row(family):
        libraries = (peer_on_system(family, peer) for peer in LIBRARIES)
        return on_system(family), *libraries, bins_on_system(family), ppo(family)

    header = "family", "paced-features", *LIBRARIES, "paced-model on bins", "PPO"
    rows = with_means(header, {family: row(family) for family in SYSTEMS})
    episodes = (f"{each:,}" if each else f"over {PPO_LONGEST:,}" for each in map(ppo_catches_up, SYSTEMS))
    last_column = "PPO's episodes to catch up", *episodes, ""
    return [(*cells, last) for cells, last in zip(rows, last_column, strict=True)]
