"""Time and peak memory at one size and at ten times that size, each in a process of its own."""

import resource
import tempfile
import time
from pathlib import Path

import loky
import numpy as np
import polars as pl

import budgetrl as brl
from benchmarks.problems.traffic import sample_log, uniform
from benchmarks.runner import measurement, sized, table


def learn(episodes, file):
    brl.learn(brl.problems.load("river-swim"), episodes, budget=8 * episodes)


def solve(states, file):
    problem = brl.problems.load("random", states=states, actions=10, branching=5, horizon=50)
    brl.solve(problem, 15).policy.act(0, 0)


def fit(rows, file):
    brl.fit(file, 20, 8)


def fit_features(rows, file):
    brl.fit(brl.read_log(file, features=[f"x{j}" for j in range(20)]), 1, 0.5)


def write_log(rows, file):
    problem = brl.problems.load("random", states=500, horizon=20)
    pl.DataFrame(sample_log(problem, uniform(problem), rows // 20, 0)).write_csv(file)


def write_features(rows, file):
    rng = np.random.default_rng(0)
    values, action = rng.normal(size=(20, rows)).round(4), rng.integers(3, size=rows)
    sold = rng.logistic(size=rows) < values[0] - 2 + action * np.sin(values[1] + values[2])
    features = {f"x{j}": each for j, each in enumerate(values)}
    pl.DataFrame(features | {"action": action, "reward": 1 * sold, "cost": action}).write_csv(file)


WRITERS = {"fit": write_log, "fit_features": write_features}


def timed(work, size, file):
    began = time.perf_counter()
    work(size, file)
    return time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def alone(work, size, file):
    with loky.ProcessPoolExecutor(1) as process:
        return process.submit(timed, work, size, file).result()


@measurement(paths=["src"])
def seconds_and_gigabytes(job, size):
    """A run at a thousandth of the size comes first, since it may compile."""
    with tempfile.TemporaryDirectory() as folder:
        for each in (size // 1000, sized(size, size // 1000)):
            if job in WRITERS:
                alone(WRITERS[job], each, Path(folder, "log.csv"))
            figures = alone(globals()[job], each, Path(folder, "log.csv"))
    return figures


@table("scale")
def scale_table():
    yield "work", "smaller", "ten times larger"
    for name, job, size in (
        ("paced-model on river-swim: 10⁶, then 10⁷ episodes", "learn", 10**6),
        ("`solve` with 10 actions, 5 outcomes each and H = 50: 10⁴, then 10⁵ states", "solve", 10**4),
        ("`fit` on a CSV log: 10⁶, then 10⁷ rows", "fit", 10**6),
        ("`fit` on a CSV log with 20 features: 10⁵, then 10⁶ rows", "fit_features", 10**5),
    ):
        yield name, *("{:.1f} s, {:.2f} GB".format(*seconds_and_gigabytes(job, n)) for n in (size, 10 * size))
