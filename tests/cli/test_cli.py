import json
import os
import subprocess
import sys
import uuid

import polars as pl
import pytest
from helpers import ROOT

import budgetrl as brl
from budgetrl.cli import main

MACHINE = f"{ROOT}/examples/machine.csv --horizon 12 --start new"


@pytest.fixture
def cli(capsys):
    def run(command, code=0):
        assert main(command.split()) == code
        captured = capsys.readouterr()
        return captured.err if code == 2 else captured.out

    return run


def test_problems_lists_every_built_in(cli):
    assert [line.split()[0] for line in cli("problems").splitlines()[1:]] == brl.problems.names()


def test_amounts_are_read_whether_or_not_pydantic_is_imported(cli):
    pytest.importorskip("pydantic")
    assert "0.2282379" in cli("solve frozen-lake --cost-limit 0.05")


def test_solve(cli):
    assert "0.2282379" in cli("solve frozen-lake --cost-limit 0.05")
    result = json.loads(
        cli("solve random --option costs=2 --horizon 5 --cost-limit c0=2 --cost-limit c1=2.1 --json")
    )
    plan = brl.solve(brl.problems.load("random", costs=2, horizon=5), {"c0": 2, "c1": 2.1})
    assert (result["reward"], result["prices"]) == (plan.reward, plan.prices.tolist())


def test_learn_passes_settings_and_saves_everything(cli, tmp_path):
    options = "--algorithm ucb-scq --price 1.5 --bonus-scale 1e-4 --random-ties --seed 4"
    result = json.loads(
        cli(f"learn {MACHINE} --episodes 1e3 --budget 90000 {options} --json --out {tmp_path}")
    )
    problem = brl.read_problem(ROOT / "examples" / "machine.csv", 12, "new")
    run = brl.learn(
        problem,
        1000,
        budget=90_000,
        seed=4,
        algorithm=brl.UcbScq(price=1.5, bonus_scale=1e-4, random_ties=True),
    )
    assert (result["total_reward"], result["share"], result["steps"]) == (
        run.total_reward,
        run.share,
        run.steps,
    )
    assert brl.evaluate(problem, brl.Policy.load(tmp_path / "policy.zip")).reward == result["policy_reward"]
    assert pl.read_csv(tmp_path / "curve.csv")["regret"].to_list() == run.curve["regret"].tolist()
    assert pl.read_csv(tmp_path / "policy.csv").row(0) == (0, "new", "run", 1.0)
    page = (tmp_path / "report.html").read_bytes()
    (tmp_path / "report.html").unlink()
    cli(f"report {tmp_path}")
    assert (tmp_path / "report.html").read_bytes() == page


def test_a_cap_on_every_episode_from_solving_to_scoring(cli, tmp_path):
    assert "5% of the episodes go over the episode budget of 24 (5% may)" in cli(
        f"solve battery --episode-budget 24 --risk 0.05 --out {tmp_path}"
    )
    assert json.loads(cli(f"evaluate battery --policy {tmp_path}/policy.zip --json"))[
        "policy_risk"
    ] == pytest.approx(0.05)
    assert "went over the episode budget: 0" in cli(
        f"learn battery --episodes 30 --episode-budget 24 --out {tmp_path}"
    )


def test_problems_that_never_end(cli, tmp_path):
    assert "-1.919425 per step" in cli(f"solve queue --cost-limit 0.9 --out {tmp_path}")
    assert "discounted by 0.9" in cli(
        f"solve {MACHINE.replace('12 ', 'inf ')} --discount 0.9 --out {tmp_path}"
    )
    assert "in 300 steps" in cli(f"learn queue --steps 300 --budget 270 --out {tmp_path}")
    assert "use it with solve" in cli("learn queue --steps 300 --budget 270 --discount 0.9", code=2)


def test_fit(cli):
    result = json.loads(cli(f"fit {ROOT}/examples/machine_log.csv --horizon 12 --cost-limit 90 --json"))
    assert result["reward"] == brl.fit(ROOT / "examples" / "machine_log.csv", 12, 90).reward


@pytest.mark.slow
def test_compare_with_a_grid(cli, tmp_path):
    printed = cli(
        f"compare inventory --algorithm paced-q ucb-hcq:bonus_scale=1,1e-4 "
        f"--episodes 500 --seeds 2 --out {tmp_path}"
    )
    assert "ucb-hcq tuned" in printed
    assert "paced-q came closest" in printed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve frozen-lak", "Did you mean 'frozen-lake'"),
        ("solve missing.csv --horizon 3", "cannot read missing.csv"),
        ("solve box --cost-limit 0", "least is 0.033255"),
        ("solve box --cost-limit much", "must be a number"),
        ("solve box --horizon 1000000000", "GB of memory"),
        ("learn box --episodes 10", "needs a budget"),
        ("learn box --budget 1", "--episodes"),
        ("learn box --episodes 10 --budget 1 --price 2", "unknown setting of paced-model"),
        ("report nowhere", "cannot read"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_bad_input_exits_2_with_a_message(cli, command, message):
    assert message in cli(command, code=2)


def test_labels_cannot_act_on_the_terminal(cli, tmp_path):
    (tmp_path / "m.csv").write_text("state,action,next_state,probability,reward,cost_\x1b[2J\na,x,a,1,1,1\n")
    printed = cli(f"solve {tmp_path}/m.csv --horizon 1 --cost-limit 2")
    assert "\x1b" not in printed
    assert r"\x1b[2J" in printed


def test_help_does_not_import_numba():
    code = "import sys, budgetrl.cli as c; c.main(['learn', '--help']); assert 'numba' not in sys.modules"
    assert (
        "--bonus-scale"
        in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    )


def test_help_works_on_a_narrow_encoding():
    env = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    assert (
        b"--budget"
        in subprocess.run(
            [sys.executable, "-m", "budgetrl", "learn", "--help"], env=env, capture_output=True, check=True
        ).stdout
    )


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


def test_built_in_problems_on_the_command_line(tmp_path):
    small = "--option population=300 --episodes 200 --budget 20"
    assert main(f"learn coupons {small} --out {tmp_path}".split()) == 0
    assert "days_away" in (tmp_path / "report.html").read_text()
    assert (
        brl.Policy.load(tmp_path / "policy.zip").states
        == brl.problems.load("coupons", population=5).spec.states
    )
    assert main(["solve", "dosing", "--option", "points=8", "--cost-limit", "10"]) == 0


def test_erase_takes_keys_that_are_numbers_or_text(tmp_path, capsys):
    keys = [7, "7", 8, "007", 2.5, "visit 1", "-x", uuid.UUID(int=5), ("shop", 3), "stays"]
    spec, journal = brl.Spec(1, 1, 1, (0, 1), 1), tmp_path / "journal"
    with brl.Agent(spec, 100, budget=100, journal=journal) as agent:
        for key in keys:
            agent.act(0, episode=key), agent.observe(1, 1, None, episode=key)
    typed = ["7", "8", "007", "2.5", "visit 1", str(uuid.UUID(int=5)), "('shop', 3)"]
    assert main(["erase", str(journal), "--episode", *typed, "--episode=-x"]) == 0
    assert "Erased 8 of 8 keys" in capsys.readouterr().out
    assert main(["erase", str(journal), "--episode", "8", "unheard-of"]) == 1
    assert "'unheard-of': the journal holds nothing" in capsys.readouterr().err
    with brl.Agent.resume(journal) as agent:
        agent.export_log(tmp_path / "log.csv")
        assert agent.spent[0] == 10
    assert pl.read_csv(tmp_path / "log.csv")["key"].to_list() == [None] * 9 + ["stays"]


@pytest.mark.parametrize("option", ["--budget 4500", "--budget=4500", "--episode-budget 2"])
def test_fit_with_another_kind_of_limit_points_to_its_own(option, capsys):
    assert main(f"fit log.csv {option}".split()) == 2
    assert "fit takes --cost-limit" in capsys.readouterr().err
