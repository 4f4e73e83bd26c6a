import importlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from distributed import LocalCluster
from helpers import arms

import budgetrl as brl
from budgetrl.cli import main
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


def test_an_overspender_is_flagged_and_ranked_last(tmp_path, capsys):
    options = "--algorithm paced-model triple-q --episodes 1000 --seeds 3 --soft --out"
    assert main(["compare", "media-streaming", *options.split(), str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert "paced-model came closest" in printed
    assert printed.splitlines()[3].startswith("triple-q")
    assert "% over the limit" in printed.splitlines()[3]


def test_seconds_leave_out_the_compiling(tmp_path):
    options = "inventory --algorithm eps-greedy --episodes 10 --seeds 1 --workers 1 --json --out"
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [sys.executable, "-m", "budgetrl", "compare", *options.split(), tmp_path],
        env=env,
        capture_output=True,
        check=True,
    )
    assert b"compiling" in done.stderr
    assert json.loads(done.stdout)["seconds"][0] < 0.3


def runs_needed(folder, settings):
    brl.compare([arms((1, 1))], [settings], 5, 1, pool := Counting(), folder, budget=5)
    return len(pool.trials)


def test_settings_that_differ_in_a_range_are_different_runs(tmp_path):
    @dataclass(frozen=True)
    class Mine:
        arms: range

        def start(self, task):
            return brl.PacedQ().start(task)

    assert [runs_needed(tmp_path, Mine(range(n))) for n in (1, 2, 1)] == [1, 1, 0]


MINE = "import budgetrl as brl\nclass Mine:\n    def start(self, task): return brl.PacedQ().start(task)\n"


def test_saved_runs_are_not_used_once_a_module_that_the_learner_imports_has_changed(tmp_path, monkeypatch):
    def runs_with(helper):
        (tmp_path / "my_helper.py").write_text(helper)
        return runs_needed(tmp_path, importlib.reload(importlib.import_module("my_learner_file")).Mine())

    (tmp_path / "my_learner_file.py").write_text(f"from my_helper import rate\n{MINE}")
    monkeypatch.syspath_prepend(tmp_path)
    assert [runs_with(f"def rate(): return {rate}") for rate in (1, 1, 2)] == [1, 0, 1]


def test_saved_runs_are_not_used_for_a_learner_from_a_notebook(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "notebook", notebook := types.ModuleType("notebook"))
    exec(MINE, vars(notebook))
    assert [runs_needed(tmp_path, notebook.Mine()) for _ in range(2)] == [1, 1]


def test_a_file_does_not_get_the_limit_of_a_built_in_with_its_name(tmp_path):
    brl.write_problem(arms((1, 1)), tmp_path / "inventory.csv")
    with ThreadPoolExecutor(1) as executor, pytest.raises(brl.InputError, match="no cost limit of its own"):
        brl.compare([brl.read_problem(tmp_path / "inventory.csv")], ["paced-model"], 10, 1, executor)


def comparing(tmp_path, *options):
    """A long comparison, once its first run has been saved."""
    arguments = "compare river-swim --algorithm paced-q --episodes 3e5 --seeds 500 --out"
    command = [sys.executable, "-m", "budgetrl", *arguments.split(), tmp_path, *options]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while not any(tmp_path.glob("runs/*.json")) and process.poll() is None:
        time.sleep(0.1)
    return process


def test_ctrl_c_stops_a_comparison_and_its_workers(tmp_path):
    with comparing(tmp_path, "--workers", "1") as process:
        children = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)
        said = process.communicate(timeout=30)[1]
    assert (process.returncode, "interrupted" in said, "Traceback" in said) == (130, True, False)
    assert all(child.status() == "zombie" for child in psutil.wait_procs(children, 3)[1])


def test_a_lost_scheduler_stops_a_comparison_with_a_message(tmp_path):
    quiet = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None, "scheduler_kwargs": quiet}
    with LocalCluster(host="127.0.0.1", **options) as cluster:
        process = comparing(tmp_path, "--scheduler", cluster.scheduler_address)
    with process:
        said = process.communicate(timeout=90)[1]
    assert (process.returncode, "scheduler is lost" in said, "Traceback" in said) == (2, True, False), said


def test_compare_runs_features_and_refuses_a_baseline_at_once():
    problem = brl.problems.load("auction", population=200)
    with pytest.raises(brl.InputError, match="conrl needs listed states"):
        brl.compare([problem], ["conrl"], 100, budget=20)
    results = brl.compare([problem], ["paced-features"], 100, seeds=1, budget=20)
    assert results["total_reward"] == [brl.learn(problem, 100, budget=20).total_reward]
