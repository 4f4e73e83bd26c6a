"""Tunes each peer of paced-features for each family, and keeps the results, so that a run can resume.

After a change to a peer or a family, delete its files in results/features.
"""

import functools
import json
import os
import subprocess

import feature_runs
import numpy as np
from campaigns import CAMPAIGNS
from common import ROOT, RUNS, python_with
from systems import EPISODES, SYSTEMS

WORK = RUNS / "features"
PACKAGES = ["lightgbm==4.7.0", "scikit-learn==1.9.1", "stable-baselines3==2.9.2", "vowpalwabbit==9.11.9"]
TUNING_SEEDS, SEEDS = range(2), range(1000, 1005)

# The first value of each is where the search starts.
SETTINGS = {
    "LinUCB": {
        "scaling": ["standard", "ranks", "range"],
        "width": [1, 0, 0.3, 0.6, 2, 4],
        "ridge": [10, 1, 30, 100, 1000],
    },
    "Vowpal Wabbit": {
        "rate": [0.1, 0.02, 0.5],
        "epsilon": [0.05, 0.15],
        "pairs": [False, True],
        "scaling": ["ranks", "standard"],
        "estimate": ["mtr", "dr"],
    },
    "LightGBM": {"leaves": [6, 3, 16, 31], "trees": [60, 25, 150], "epsilon": [0.05, 0.02, 0.12, 0.005]},
    "paced-model on bins": {"features": [2, 1, 3], "bins": [4, 2, 3, 6, 10, 16], "categories": [False, True]},
    "PPO": {"rate": [0.003, 0.001, 0.01], "rollout": [256, 1024], "price_rate": [0.003, 0.001, 0.01]},
}


@functools.cache
def _process(environment, script, *packages):
    python = python_with(packages, WORK / environment)
    command, pipe, one_thread = (
        [python, ROOT / "benchmarks" / script],
        subprocess.PIPE,
        {"OMP_NUM_THREADS": "1"},
    )
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env={**os.environ, **one_thread})


def ask(job, *peer):
    """`peer` is the name of its environment, its script, and its packages."""
    print(json.dumps(job), file=_process(*peer).stdin, flush=True)
    return json.loads(_process(*peer).stdout.readline())


def ask_peer(**job):
    return ask(job, "peers", "feature_peers.py", *PACKAGES)


def remembered(work):
    def call(**job):
        path = (
            WORK
            / work.__name__
            / (",".join(f"{key}={value}" for key, value in sorted(job.items())) + ".json")
        )
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(work(**job)))
        return json.loads(path.read_text())

    return call


@remembered
def optimum(family, seed):
    return feature_runs.optimum(SYSTEMS[family](seed))


@remembered
def played(peer, family, seed, **settings):
    if peer == "paced-model on bins":
        return feature_runs.on_bins(family, seed, **settings)
    return ask_peer(peer=peer, family=family, seed=seed, **settings)


def ppo_rewards(family, seed, episodes, settings):
    """Each episode's reward less the price of its overspending, as a share of the optimum.

    PPO has no hard budget. Spending more than the limit is charged at the optimum's own price of money, and
    spending less is credited at it, which favours PPO.
    """
    system = SYSTEMS[family](seed)
    reward, cost = np.array(played(peer="PPO", family=family, seed=seed, episodes=episodes, **settings)).T
    best, price = optimum(family=family, seed=seed)
    return (reward - price * (cost - system.limit)) / best


def share_of(peer, family, seed, settings, episodes=EPISODES):
    if peer == "PPO":
        return ppo_rewards(family, seed, episodes, settings).mean()
    result = played(peer=peer, family=family, seed=seed, **settings)
    return result / optimum(family=family, seed=seed)[0] if family in SYSTEMS else result


def tuned(peer, family, episodes=EPISODES):
    """One setting at a time. A family of 30,000 episodes or more, and PPO, get one tuning seed."""
    choices, is_slow = dict(SETTINGS[peer]), peer == "PPO"
    if family in CAMPAIGNS:
        is_slow = len(CAMPAIGNS[family](0).reward) >= 30_000
    elif family not in SYSTEMS:
        choices = {"growth": [0], **choices}
    elif peer in ("LinUCB", "Vowpal Wabbit", "LightGBM"):
        choices = {"discount": [0.7, 0, 0.9], **{k: v for k, v in choices.items() if k != "scaling"}}
        choices |= {} if peer == "Vowpal Wabbit" else {"fading": [1, 0.95]}
    seeds, best = TUNING_SEEDS[: 1 if is_slow else None], {name: each[0] for name, each in choices.items()}
    for name, values in choices.items():
        trials = [{**best, name: value} for value in values]
        best = max(
            trials, key=lambda trial: sum(share_of(peer, family, seed, trial, episodes) for seed in seeds)
        )
    return best


def peer_shares(peer, family):
    settings = tuned(peer, family)
    return np.array([share_of(peer, family, seed, settings) for seed in SEEDS])
