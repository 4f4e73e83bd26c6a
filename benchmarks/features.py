"""paced-features at its defaults on unseen problems, beside peers that are tuned for each family.

The parts `campaigns`, `systems` and `traffic` measure our learners. `libraries` measures the other libraries'
columns beside them, which no change to our learners can move. It needs `uv` to install them, as do
`catching_up`, `datasets` and `speed`, and takes an hour or more. `speed` needs an otherwise idle machine.
"""

import resource
import time

import numpy as np
from campaigns import CAMPAIGNS, blind_share, dataset, share
from common import publish, run_parts
from feature_runs import agent_for, play_campaign, play_system, rows_of
from feature_tuning import SEEDS, ask_peer, optimum, peer_shares, ppo_rewards, tuned
from systems import EPISODES, SYSTEMS

import budgetrl as brl
from budgetrl.experiments.dispatch import local_executor

LIBRARIES, ON_BINS = ["LinUCB", "Vowpal Wabbit", "LightGBM"], "paced-model on bins"
DATASETS = ["digits", "wine", "breast_cancer", "iris"]
PPO_TUNED_FOR, PPO_LONGEST = 1000, 4000  # episodes, when it is to catch up


def cell(shares):
    return f"{np.mean(shares):.3f} ({np.min(shares):.2f})"


def with_means(header, named_shares):
    means = [f"{each:.3f}" for each in np.mean(list(named_shares.values()), axis=(0, 2))]
    rows = ([name.replace("_", " "), *map(cell, columns)] for name, columns in named_shares.items())
    return [header, *rows, ["mean", *means]]


def over_seeds(work, *arguments):
    return list(local_executor().map(work, *([each] * len(SEEDS) for each in arguments), SEEDS))


def campaign_share(family, seed):
    campaign = CAMPAIGNS[family](seed)
    return share(campaign, play_campaign(campaign, agent_for(campaign, seed=seed)))


def campaigns():
    shares = {
        family: [
            over_seeds(campaign_share, family),
            peer_shares(ON_BINS, family),
            [blind_share(make(seed)) for seed in SEEDS],
        ]
        for family, make in CAMPAIGNS.items()
    }
    header = ["family", "paced-features", ON_BINS, "best blind policy"]
    publish("feature-campaigns", with_means(header, shares), keep=True)


def system_share(family, seed):
    return play_system(SYSTEMS[family](seed), seed) / optimum(family=family, seed=seed)[0]


def systems():
    shares = {family: [over_seeds(system_share, family), peer_shares(ON_BINS, family)] for family in SYSTEMS}
    publish("feature-systems", with_means(["family", "paced-features", ON_BINS], shares), keep=True)


def libraries():
    for table, families, peers in (
        ("feature-campaigns", CAMPAIGNS, LIBRARIES),
        ("feature-systems", SYSTEMS, [*LIBRARIES, "PPO"]),
    ):
        shares = {family: [peer_shares(peer, family) for peer in peers] for family in families}
        publish(table, with_means(["family", *peers], shares), keep=True)


def ppo_catches_up(family):
    """The end of the first 300 episodes in which PPO, on two seeds, earns what we do in our first 300."""
    seeds, settings = SEEDS[:2], tuned("PPO", family, PPO_TUNED_FOR)
    rewards = np.mean([ppo_rewards(family, seed, PPO_LONGEST, settings) for seed in seeds], axis=0)
    recent = np.convolve(rewards, np.full(EPISODES, 1 / EPISODES), "valid")
    level = np.flatnonzero(recent >= np.mean([system_share(family, seed) for seed in seeds]))
    return f"{level[0] + EPISODES:,}" if len(level) else f"over {PPO_LONGEST:,}"


def catching_up():
    rows = ([family, ppo_catches_up(family)] for family in SYSTEMS)
    publish("feature-systems", [["family", "PPO's episodes to catch up"], *rows], keep=True)


def accuracy(data, seed):
    campaign = dataset(*data, seed)
    return share(campaign, play_campaign(campaign, agent_for(campaign, seed=seed)))


def datasets():
    shares = {
        name: [
            over_seeds(accuracy, ask_peer(peer="scikit-learn", family=name, seed=0)),
            peer_shares("LinUCB", name),
        ]
        for name in DATASETS
    }
    publish("feature-datasets", with_means(["data", "paced-features", "LinUCB"], shares))


def late_share(family, lateness, seed):
    campaign = CAMPAIGNS[family](seed)
    delay = int(lateness * len(campaign.reward))
    return share(campaign, play_campaign(campaign, agent_for(campaign, seed=seed), delay=delay))


def traffic():
    shares = {
        family: [over_seeds(late_share, family, lateness) for lateness in (0.01, 0.1)]
        for family in ("linear", "treatments", "doses", "many_sites")
    }
    publish("feature-traffic", with_means(["family", "late by 1% of the run", "by 10%"], shares))


def timed(episodes):
    """Seconds per episode and peak gigabytes, with 10 numbers and 10 actions whose rewards are logistic."""
    rng, names = np.random.default_rng(0), [f"x{j}" for j in range(10)]
    weights, costs = rng.normal(0, 0.3, (10, 10)), np.linspace(0, 1, 10).tolist()
    spec = brl.Spec(brl.Features(dict.fromkeys(names, float)), 10, 1, (0, 1), 1, action_max_costs=costs)
    agent, seconds = brl.Agent(spec, episodes, budget=0.2 * episodes), 0.0
    for _ in range(episodes // 1000):
        rows = rng.normal(size=(1000, 10))
        rewards = (1.0 * (rng.logistic(size=(1000, 10)) < rows @ weights + costs - 2)).tolist()
        states, began = rows_of(dict(zip(names, rows.T, strict=True))), time.perf_counter()
        for state, reward in zip(states, rewards, strict=True):
            action = agent.act(state)
            agent.observe(reward[action], costs[action], None)
        seconds += time.perf_counter() - began
    return seconds / episodes, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def speed():
    timed(1000)
    theirs, rows = ask_peer(peer="Vowpal Wabbit", family="speed", seed=0, size=20_000), []
    for episodes in (10**4, 10**5, 10**6):
        ours, memory = timed(episodes)
        times = f"{ours * episodes:.1f} s", f"{ours * 1e6:.0f} µs", f"{theirs * 1e6:.0f} µs"
        rows.append([f"{episodes:,}", *times, f"{memory:.2f} GB"])
    publish(
        "feature-speed",
        [["episodes", "in all", "`act` plus `observe`", "Vowpal Wabbit", "peak memory"], *rows],
    )


if __name__ == "__main__":
    run_parts(campaigns, systems, libraries, catching_up, datasets, traffic, speed)
