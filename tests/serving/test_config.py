"""The TOML file that describes a server's agent."""

import re
from datetime import UTC, datetime

import pytest

import budgetrl as brl
from budgetrl.agent.agent import state_of
from budgetrl.cli import main
from budgetrl.serving.config import Config

BOUNDS = 'actions = ["skip", "buy"]\nreward_range = [0, 1]\nmax_cost = 1\n'
PLAIN = BOUNDS + 'states = ["a", "b"]\nepisodes = 100\nbudget = 10\n'
CAMPAIGN = (
    BOUNDS
    + """states = 2
budget = 10
until = 2200-03-15T00:00:00
timezone = "Asia/Tokyo"
period = "week"
period_budget = 4
feedback_window = "1.5 Hours"
"""
)


def read(tmp_path, text):
    (tmp_path / "agent.toml").write_text(text, "utf-8")
    return Config.read(tmp_path / "agent.toml")


def test_a_config_makes_the_agent_that_it_describes(tmp_path):
    read(tmp_path, "\ufeff" + CAMPAIGN + "[settings]\nbonus_scale = 0.5").create(tmp_path / "journal")
    with brl.Agent.resume(tmp_path / "journal") as agent:
        status, session = agent.status(), state_of(agent)
    assert datetime.fromisoformat(status["until"]) == datetime(2200, 3, 14, 15, tzinfo=UTC)
    assert (status["costs"]["cost"]["budget"], status["costs"]["cost"]["period"]["budget"]) == (10, 4)
    assert (session.window.seconds, session.algorithm) == (5400, brl.PacedModel(bonus_scale=0.5))


def test_only_init_creates_a_budget_and_only_once(tmp_path, capsys, monkeypatch):
    read(tmp_path, PLAIN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("socket.create_server", None)  # Even if this test fails, no server runs.
    assert main(["serve", "journal", "--config", "agent.toml"]) == main(["serve", "journal"]) == 2
    refusal = capsys.readouterr().err
    assert all(each in refusal for each in (str(tmp_path / "journal"), "budgetrl init", "budgetrl restore"))
    assert [each.name for each in tmp_path.iterdir()] == ["agent.toml"]

    assert main(["init", "journal", "--config", "agent.toml"]) == 0
    assert re.search(r"the run .* 10\n", capsys.readouterr().out)
    with brl.Agent.resume("journal") as agent:
        agent.act("a", [False, True])
        agent.observe(1, 0.75, None)
    assert main(["init", "journal", "--config", "agent.toml"]) == 2
    assert "already exists" in capsys.readouterr().err
    with brl.Agent.resume("journal") as agent:
        assert (agent.spent[0], agent.budget[0]) == (0.75, 10)


@pytest.mark.parametrize(
    ("text", "seconds"), [("30s", 30), ("30 secs", 30), ("5 m", 300), ("2 mins", 120), ("1 Week", 604800)]
)
def test_a_window_may_have_a_short_unit(tmp_path, text, seconds):
    assert read(tmp_path, PLAIN + f"feedback_window = '{text}'").options.window == seconds


def test_a_feature_or_a_cost_may_have_the_name_of_a_setting(tmp_path):
    text = BOUNDS.replace("max_cost = 1", "max_cost = { risk = 1, steps = 2 }") + "episodes = 9\n"
    spec = read(tmp_path, text + "[features]\nstates = ['CA', 'NY']\ntimezone = 'text'").task.spec
    assert (list(spec.cost_names), list(spec.states.kinds)) == (["risk", "steps"], ["states", "timezone"])


def test_a_config_may_have_no_end_or_a_cap_on_every_episode(tmp_path):
    endless = read(tmp_path, PLAIN.replace("episodes", "horizon = inf\nsteps")).task
    capped = read(tmp_path, PLAIN + "horizon = 5\nepisode_budget = 2\nrisk = 0.1").task
    assert (endless.spec.horizon, endless.episodes) == (float("inf"), 100)
    assert (capped.episode_budget.tolist(), capped.risk) == ([2], 0.1)


@pytest.mark.parametrize("text", [PLAIN, CAMPAIGN], ids=["episodes", "calendar"])
def test_a_restart_takes_the_first_caps_or_the_adjusted_ones_and_no_other_edit(tmp_path, text):
    read(tmp_path, text).create(journal := tmp_path / "journal")
    with brl.Agent.resume(journal) as agent:
        agent.adjust(budget=20)
        agent.save(tmp_path / "saved")
    session = state_of(brl.Agent.load(tmp_path / "saved"))
    for budget in ("10", "20"):
        read(tmp_path, text.replace("budget = 10", f"budget = {budget}")).require_same(session, journal)
    for old, new, name in ("budget = 10", "budget = 5", "budget"), ("skip", "pass", "actions"):
        with pytest.raises(brl.InputError, match=f"in its {name}\\."):
            read(tmp_path, text.replace(old, new)).require_same(session, journal)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN + "buget = 3", "unknown setting 'buget'. Did you mean 'budget'"),
        (PLAIN + "seed = ", "line|end of document"),
        (PLAIN.replace("10\n", '"10"\n'), "budget: Input should be a valid number"),
        (PLAIN.replace("max_cost = 1", ""), "max_cost: Field required"),
        (PLAIN + "[features]\nx = 'number'", "either states or"),
        (BOUNDS + "[features]\nx = 'number'\nbudget = 5", r"above \[features\]"),
        (BOUNDS + "period_budget = 1\nperiod = 'day'\n[features]\nx = 'float'", 'must be "number", "text"'),
        (CAMPAIGN.replace('"1.5 Hours"', "24"), "feedback_window: give a number and a unit"),
        (CAMPAIGN.replace('"1.5 Hours"', '"2 months"'), "feedback_window: give a number and a unit"),
        (CAMPAIGN.replace('"1.5 Hours"', '"500 ms"'), "feedback_window: give a number and a unit"),
        (BOUNDS + "episodes = 9\n[features]\nx = 'text'\naction_max_costs = [0, 1]", r"above \[features\]"),
        (PLAIN.replace("max_cost = 1", "") + "[max_cost]\ncost = 1\nrisk = 0.1", r"above \[max_cost\]"),
        (PLAIN + "warm_start = ''", "warm_start: .*at least 1"),
        (CAMPAIGN.replace("T00:00:00", ""), "until: give a date and a time"),
        (CAMPAIGN.replace('timezone = "Asia/Tokyo"', ""), "until has no time zone"),
        (CAMPAIGN.replace("2200", "2020"), "has passed"),
        (PLAIN + "warm_start = 'absent.csv'", "absent.csv"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_wrong_config_names_the_file_and_the_cause_and_makes_no_journal(tmp_path, text, cause):
    with pytest.raises(brl.InputError, match=f"agent.toml.*({cause})"):
        read(tmp_path, text).create(tmp_path / "journal")
    assert not (tmp_path / "journal").exists()
