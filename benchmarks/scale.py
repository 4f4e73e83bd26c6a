"""Time and peak memory at one size and at ten times that size, each in a process of its own."""

import resource
import subprocess
import sys
import time

import numpy as np
import polars as pl
from common import RUNS, publish
from helpers import sample_log, uniform

import budgetrl as brl


def learn(episodes):
    brl.learn(brl.problems.load("river-swim"), episodes, budget=8 * episodes)


def solve(states):
    brl.solve(brl.problems.load("random", states=states, actions=10, branching=5, horizon=50), 15).policy.act(
        0, 0
    )


def fit(rows):
    brl.fit(RUNS / f"log-{rows}.csv", 20, 8)


def fit_features(rows):
    brl.fit(brl.read_log(RUNS / f"features-{rows}.csv", features=[f"x{j}" for j in range(20)]), 1, 0.5)


def write_features(rows):
    rng = np.random.default_rng(0)
    values, action = rng.normal(size=(20, rows)).round(4), rng.integers(3, size=rows)
    sold = rng.logistic(size=rows) < values[0] - 2 + action * np.sin(values[1] + values[2])
    columns = {f"x{j}": each for j, each in enumerate(values)} | {
        "action": action,
        "reward": 1 * sold,
        "cost": action,
    }
    pl.DataFrame(columns).write_csv(RUNS / f"features-{rows}.csv")


def write_log(rows):
    problem = brl.problems.load("random", states=500, horizon=20)
    pl.DataFrame(sample_log(problem, uniform(problem), rows // 20, 0)).write_csv(RUNS / f"log-{rows}.csv")


def measured(work, size):
    done = subprocess.run(
        [sys.executable, __file__, work.__name__, str(size)], check=True, stdout=subprocess.PIPE, text=True
    )
    return done.stdout.strip()


if __name__ == "__main__" and sys.argv[1:]:
    began = time.perf_counter()
    globals()[sys.argv[1]](int(sys.argv[2]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{time.perf_counter() - began:.1f} s, {peak / 1e9:.2f} GB")
elif __name__ == "__main__":
    RUNS.mkdir(exist_ok=True)
    for size in (1000, 10**6, 10**7):
        measured(write_log, size)
    for size in (100, 10**5, 10**6):
        measured(write_features, size)
    jobs = [
        ("paced-model on river-swim: 10⁶, then 10⁷ episodes", learn, 10**6),
        ("`solve` with 10 actions, 5 outcomes each and H = 50: 10⁴, then 10⁵ states", solve, 10**4),
        ("`fit` on a CSV log: 10⁶, then 10⁷ rows", fit, 10**6),
        ("`fit` on a CSV log with 20 features: 10⁵, then 10⁶ rows", fit_features, 10**5),
    ]
    rows = [["work", "smaller", "ten times larger"]]
    for name, work, size in jobs:
        measured(work, size // 1000)  # compiles
        rows.append([name, measured(work, size), measured(work, 10 * size)])
    publish("scale", rows)
