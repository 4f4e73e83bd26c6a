import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import LocalCluster
from helpers import arms

import budgetrl as brl
from budgetrl.experiments.dispatch import dask_executor

pytestmark = pytest.mark.slow


class Counting(ThreadPoolExecutor):
    def __init__(self):
        super().__init__(2)
        self.trials = []

    def submit(self, function, trial):
        self.trials.append(trial)
        return super().submit(function, trial)


def untimed(results):
    return {name: column for name, column in results.items() if name != "seconds"}


def test_results_are_tidy_and_equal_single_runs(tmp_path):
    results = brl.compare(
        ["inventory", "river-swim"], ["paced-q", "ucb-scq", "dope"], 200, 3, Counting(), tmp_path
    )
    frame = pd.DataFrame(results).set_index(["problem", "algorithm", "seed"])
    alone = brl.learn(brl.problems.load("river-swim"), 200, budget=1600, algorithm="paced-q", seed=2)
    assert frame.share["river-swim", "paced-q", 2] == alone.share
    assert set(frame.note) == {"", "given the optimal price", "given the cheapest policy"}
    assert pl.read_csv(tmp_path / "results.csv").shape == pl.DataFrame(results).shape == (18, len(results))
    shares = frame.share.to_numpy()[:3]
    assert results.summary["share_ci"][0] == pytest.approx(4.302653 * shares.std(ddof=1) / 3**0.5)


def test_settings_are_chosen_on_other_seeds():
    pool, grid = Counting(), [brl.UcbScq(price=price, bonus_scale=1e-4) for price in (5, 0)]
    results = brl.compare([arms((1, 1), (0, 0))], [grid], 100, 2, pool, budget=50, tuning_seeds=2)
    assert results["settings"] == ["ucb-scq(price=0, bonus_scale=0.0001)"] * 2
    assert not {trial.seed for trial in pool.trials[:4]} & set(results["seed"])


def test_under_a_soft_limit_a_setting_that_overspends_is_not_chosen():
    grid = [brl.UcbScq(price=price, bonus_scale=1e-4) for price in (0, 5)]
    results = brl.compare([(arms((1, 1), (0, 0)), 0.5)], [grid], 100, 1, Counting(), soft=True)
    assert "price=5" in results["settings"][0]


def test_only_what_is_missing_is_run_and_other_settings_never_mix_in(tmp_path):
    def new_runs(problem, algorithm, seeds, budget=50):
        pool = Counting()
        assert (
            len(brl.compare([problem], [algorithm], 100, seeds, pool, tmp_path, budget=budget)["seed"])
            == seeds
        )
        return len(pool.trials)

    problem = arms((1, 1), (0, 0))
    assert [new_runs(problem, "paced-q", seeds) for seeds in (2, 2, 3, 1)] == [2, 0, 1, 0]
    assert new_runs(problem, brl.PacedQ(bonus_scale=2), 2) == new_runs(problem, "paced-q", 2, budget=51) == 2
    assert new_runs(arms((1, 1), (0.1, 0)), "paced-q", 2) == 2


def test_a_run_that_raises_or_kills_its_process_does_not_lose_the_rest():
    @dataclass(frozen=True)
    class Fragile:
        def start(self, task):
            if task.seed == 1:
                raise RuntimeError("bad luck")
            if task.seed == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            return brl.PacedQ().start(task)

    results = brl.compare(["inventory"], [Fragile()], 50, 4)
    assert (
        [bool(error) for error in results["error"]]
        == [share is None for share in results["share"]]
        == [0, 1, 1, 0]
    )
    assert results["error"][1] == "RuntimeError: bad luck"


def wait_for_runs(folder, count):
    deadline = time.monotonic() + 120
    while len(list(folder.glob("runs/*.json"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_dask_cluster_that_loses_a_worker_gives_the_local_results(tmp_path):
    job, quiet = (
        (["river-swim"], ["paced-q"], 20_000, 12),
        {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
    local = brl.compare(*job, Counting())
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": quiet}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        victim, done_before = cluster.workers[0].pid, []

        def kill():
            wait_for_runs(tmp_path, 2)
            os.kill(victim, signal.SIGKILL)
            done_before.append(len(list(tmp_path.glob("runs/*.json"))))

        killer = threading.Thread(target=kill)
        killer.start()
        with dask_executor(cluster.scheduler_address) as executor:
            remote = brl.compare(*job, executor, tmp_path)
        killer.join()
    assert done_before[0] < 12
    assert untimed(remote) == untimed(local)


def test_a_killed_driver_resumes(tmp_path):
    command = "compare river-swim --algorithm paced-q --episodes 20000 --seeds 16 --workers 1 --out"
    driver = subprocess.Popen(
        [sys.executable, "-m", "budgetrl", *command.split(), tmp_path], start_new_session=True
    )
    try:
        wait_for_runs(tmp_path, 3)
    finally:
        os.killpg(driver.pid, signal.SIGKILL)
        driver.wait()
    pool, job = Counting(), (["river-swim"], ["paced-q"], 20_000, 16)
    resumed = brl.compare(*job, pool, tmp_path)
    assert 0 < len(pool.trials) <= 13
    assert np.array_equal(resumed["regret"], brl.compare(*job, Counting())["regret"])
