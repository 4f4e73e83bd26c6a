"""Inputs on which budgetrl once gave a wrong answer in silence, or a raw error. The pages' are in
test_report."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import psutil
import pytest
from helpers import ROOT, arms, settings_for

import budgetrl as brl
from budgetrl.cli import main
from budgetrl.experiments.trials import Trial
from budgetrl.report import figures

MACHINE = (ROOT / "examples" / "machine.csv").read_text()
COMMAND = [sys.executable, "-m", "budgetrl"]


def machine(tmp_path, text=MACHINE):
    (tmp_path / "machine.csv").write_text(text)
    return brl.read_problem(tmp_path / "machine.csv", 12, "new")


@pytest.mark.parametrize("limit", [0, 15.2, 40, 90])
@pytest.mark.parametrize("payoffs", ["1000,1e14", "1e9,1e30", "-1e18,0", "-1e18,1e18"])
def test_an_enormous_value_that_forbids_an_action_changes_nothing(tmp_path, payoffs, limit):
    best = brl.solve(machine(tmp_path), limit)
    plan = brl.solve(machine(tmp_path, f"{MACHINE}worn,forbidden,worn,1,{payoffs}\n"), limit)
    assert (plan.reward, *plan.costs) == pytest.approx((best.reward, *best.costs))
    assert limit != 40 or round(plan.reward, 2) == 1026.70


def test_values_that_would_overflow_are_refused_with_their_line(tmp_path):
    with pytest.raises(brl.InputError, match=r"line 16: .* beyond 1e\+100"):
        machine(tmp_path, MACHINE + "worn,forbidden,worn,1,1e308,1e308\n")


def test_at_a_corner_the_price_is_that_of_the_next_unit(tmp_path):
    problem = machine(tmp_path)
    corners = brl.frontier(problem)
    for here, following in zip(corners, [*corners[1:], None], strict=True):
        plan = brl.solve(problem, here.costs[0])
        assert plan.prices == pytest.approx(here.prices)
        assert plan.price_holds_to == (following and pytest.approx(following.costs[0]))
    assert round(brl.solve(problem, 15.2).prices[0], 3) == 8.573


def test_a_last_observation_outside_the_space_is_accepted_and_a_vector_is_not():
    class Once(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def reset(self, seed=None):
            return 0, {}

        def step(self, action):
            return -1, float(action), True, False, {"cost": 0.0}

    options = {"budget": 1, "horizon": 3, "reward_range": (0, 1), "max_cost": 1}
    assert brl.learn(Once(), 50, **options).total_reward > 40
    with pytest.raises(brl.InputError, match="not a vector"):
        brl.learn(gymnasium.make_vec("FrozenLake-v1", 2), 50, **options)


def test_a_models_columns_that_are_not_read_are_named(tmp_path, caplog):
    header, *rows = MACHINE.splitlines()
    machine(tmp_path, "\n".join([f"{header},Notes", *(f"{row},fine" for row in rows)]))
    assert not caplog.text
    machine(tmp_path, "\n".join([f"{header},terminal_reward,discount", *(f"{row},5,0.9" for row in rows)]))
    assert "['terminal_reward', 'discount']. Give the discount to solve" in caplog.text


def test_help_works_on_a_narrow_encoding():
    env = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    assert (
        b"--budget"
        in subprocess.run([*COMMAND, "learn", "--help"], env=env, capture_output=True, check=True).stdout
    )


@pytest.mark.slow
def test_violations_count_only_what_the_budget_allowed():
    run = brl.learn(brl.problems.load("obstacle-grid"), 2000, budget=4000, algorithm="opt-cmdp")
    assert 0 < run.curve["strict_violation"][-1] < run.total_costs[0]
    assert run.curve["policy_cost"][-1] == pytest.approx(0, abs=0.1)


@pytest.mark.slow
def test_an_overspender_is_flagged_and_ranked_last(tmp_path, capsys):
    options = "--algorithm paced-model triple-q --episodes 1000 --seeds 3 --soft --out"
    assert main(["compare", "media-streaming", *options.split(), str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert "paced-model came closest" in printed
    assert printed.splitlines()[3].startswith("triple-q")
    assert "% over the limit" in printed.splitlines()[3]


@pytest.mark.slow
def test_seconds_leave_out_the_compiling(tmp_path):
    options = "inventory --algorithm eps-greedy --episodes 10 --seeds 1 --workers 1 --json --out"
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [*COMMAND, "compare", *options.split(), tmp_path], env=env, capture_output=True, check=True
    )
    assert b"compiling" in done.stderr
    assert json.loads(done.stdout)["seconds"][0] < 0.3


def test_settings_that_differ_in_a_range_are_different_trials():
    @dataclasses.dataclass(frozen=True)
    class Mine:
        arms: range

        def start(self, task): ...

    assert len({Trial(arms((1, 1)), Mine(range(n)), 1, 1, None, 0).key() for n in (1, 2)}) == 2


def test_a_file_does_not_get_the_limit_of_a_built_in_with_its_name(tmp_path):
    brl.write_problem(arms((1, 1)), tmp_path / "inventory.csv")
    with ThreadPoolExecutor(1) as executor, pytest.raises(brl.InputError, match="no cost limit of its own"):
        brl.compare([brl.read_problem(tmp_path / "inventory.csv")], ["paced-model"], 10, 1, executor)


def comparing(tmp_path, *options):
    """A long comparison, once its first run has been saved."""
    arguments = "compare river-swim --algorithm paced-q --episodes 3e5 --seeds 500 --out"
    command = [*COMMAND, *arguments.split(), tmp_path, *options]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while not any(tmp_path.glob("runs/*.json")) and process.poll() is None:
        time.sleep(0.1)
    return process


@pytest.mark.slow
def test_ctrl_c_stops_a_comparison_and_its_workers(tmp_path):
    with comparing(tmp_path, "--workers", "1") as process:
        children = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)
        said = process.communicate(timeout=30)[1]
    assert (process.returncode, "interrupted" in said, "Traceback" in said) == (130, True, False)
    assert all(child.status() == "zombie" for child in psutil.wait_procs(children, 3)[1])


@pytest.mark.slow
def test_a_lost_scheduler_stops_a_comparison_with_a_message(tmp_path):
    from distributed import LocalCluster

    quiet = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None, "scheduler_kwargs": quiet}
    with LocalCluster(host="127.0.0.1", **options) as cluster:
        process = comparing(tmp_path, "--scheduler", cluster.scheduler_address)
    with process:
        said = process.communicate(timeout=90)[1]
    assert (process.returncode, "scheduler is lost" in said, "Traceback" in said) == (2, True, False), said


def test_a_band_stays_within_a_hard_budget():
    spent = figures.Series("spent", [1, 2], [4000, 7900], [100, 4104])
    assert max(figures.lines([spent], "cost", ceiling=8000)["data"][0]["y"]) == 8000


def test_a_folder_holds_only_its_last_results_files(tmp_path):
    assert main(f"learn inventory --episodes 10 --budget 35 --out {tmp_path}".split()) == 0
    (tmp_path / "mine.csv").touch()
    assert main(f"solve inventory --out {tmp_path}".split()) == 0
    assert {each.name for each in tmp_path.iterdir()} == {
        "mine.csv",
        "policy.csv",
        "policy.zip",
        "report.html",
        "result.json",
    }


@pytest.mark.parametrize("name", ["ucb-hcq", "eps-greedy", "triple-q", "conrl", "opt-cmdp", "dope", "psrl"])
def test_a_paced_baseline_makes_up_for_early_spending(name):
    """The cap is 0.4 per episode. After 250 forced purchases, the pace is 0.22."""
    problem, spent = arms((0, 0), (0.6, 0.3), (1, 1)), []
    settings = brl.learners.registry.resolve(settings_for(name, problem))
    settings = {"triple-q": brl.TripleQ(eta=0.3, bonus=0.01), "ucb-hcq": brl.UcbHcq(bonus_scale=1e-6)}.get(
        name, settings
    )
    for paced in (False, True):
        agent = brl.Agent(
            problem.spec, 1100, budget=440, algorithm=dataclasses.replace(settings, paced=paced)
        )
        with contextlib.suppress(() if paced else brl.BudgetExhausted):
            for episode in range(900):
                action = agent.act(0, [False, False, True] if episode < 250 else None)
                agent.observe((0, 0.6, 1)[action], (0, 0.3, 1)[action], 0)
        spent.append(agent.spent[0])
    assert np.diff(spent) < -5
