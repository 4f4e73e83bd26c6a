"""The TOML file that describes a server's agent."""

import json
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from helpers import Clock
from servers import metrics, serving

import budgetrl as brl
from budgetrl.agent.restoring import loaded
from budgetrl.cli import main
from budgetrl.serving.config import Config
from budgetrl.storage.archive import unpack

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


def init(folder, text):
    """The exit status of `budgetrl init`."""
    (folder / "agent.toml").write_text(text, "utf-8")
    return main(["init", str(folder / "journal"), "--config", str(folder / "agent.toml")])


def agent_from(folder, text, clock=None):
    assert init(folder, text) == 0
    return brl.Agent.resume(folder / "journal", clock=clock)


def test_a_config_makes_the_agent_that_it_describes(tmp_path):
    with agent_from(tmp_path, "\ufeff" + CAMPAIGN + "[settings]\nbonus_scale = 0.4375") as agent:
        status = agent.status()
        agent.save(tmp_path / "saved")
    assert datetime.fromisoformat(status["until"]) == datetime(2200, 3, 14, 15, tzinfo=UTC)
    assert (status["costs"]["cost"]["budget"], status["costs"]["cost"]["period"]["budget"]) == (10, 4)
    assert '"bonus_scale": 0.4375' in json.dumps(unpack(tmp_path / "saved", "agent")[0]["learner"])


def test_only_init_creates_a_budget_and_only_once(tmp_path, capsys, monkeypatch):
    (tmp_path / "agent.toml").write_text(PLAIN)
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
    ("text", "seconds"),
    [("30s", 30), ("30 secs", 30), ("5 m", 300), ("2 mins", 120), ("1.5 Hours", 5400), ("1 Week", 604800)],
)
def test_a_window_may_have_a_short_unit(tmp_path, text, seconds):
    with agent_from(
        tmp_path, PLAIN + f"feedback_window = '{text}'", clock := Clock(datetime.now(UTC))
    ) as agent:
        start = clock.advance(minutes=10)
        agent.act("a")
        for part, pending in (0.99, 1), (1.01, 0):
            clock.now = start + timedelta(seconds=part * seconds)
            assert agent.status()["pending"] == pending


def test_a_feature_or_a_cost_may_have_the_name_of_a_setting(tmp_path):
    text = BOUNDS.replace("max_cost = 1", "max_cost = { risk = 1, steps = 2 }") + "episodes = 9\n"
    with agent_from(tmp_path, text + "[features]\nstates = ['CA', 'NY']\ntimezone = 'text'") as agent:
        spec = agent.spec
    assert (list(spec.cost_names), list(spec.states.kinds)) == (["risk", "steps"], ["states", "timezone"])


def test_a_config_may_have_no_end(tmp_path):
    with agent_from(tmp_path, PLAIN.replace("episodes", "horizon = inf\nsteps")) as agent:
        assert (agent.spec.horizon, agent.episodes) == (float("inf"), 100)


def test_a_config_may_have_a_cap_on_every_episode(tmp_path):
    with agent_from(tmp_path, PLAIN + "horizon = 5\nepisode_budget = 2\nrisk = 0.1") as agent:
        assert (agent.status()["costs"]["cost"]["episode_budget"], agent.status()["risk"]) == (2, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("text", [PLAIN, CAMPAIGN], ids=["episodes", "calendar"])
def test_a_restart_takes_the_first_caps_or_the_adjusted_ones_and_no_other_edit(tmp_path, capsys, text):
    with agent_from(tmp_path, text) as agent:
        agent.adjust(budget=20)
    journal, config = tmp_path / "journal", tmp_path / "agent.toml"
    for budget in ("10", "20"):
        config.write_text(text.replace("budget = 10", f"budget = {budget}"))
        with serving(journal, "--config", config) as (url, _):
            assert brl.connect(url).budget[0] == 20
    for old, new, name in ("budget = 10", "budget = 5", "budget"), ("skip", "pass", "actions"):
        config.write_text(text.replace(old, new))
        assert main(["serve", str(journal), "--config", str(config), "--port", "0"]) == 2
        assert f"in its {name}." in capsys.readouterr().err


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
def test_a_wrong_config_names_the_file_and_the_cause_and_makes_no_journal(tmp_path, capsys, text, cause):
    assert init(tmp_path, text) == 2
    assert re.search(f"agent.toml.*({cause})", capsys.readouterr().err)
    assert not (tmp_path / "journal").exists()


@pytest.mark.slow
def test_floors_are_settings_and_can_be_adjusted_and_watched(tmp_path, capsys):
    assert init(tmp_path, PLAIN + "quota = 8\nmin_return = 0.5\n") == 0
    with serving(tmp_path / "journal", "--config", str(tmp_path / "agent.toml")) as (url, _):
        remote = brl.connect(url)
        remote.adjust(quota=40, min_return=0)
        assert [(each["name"], each["at_best"]) for each in remote.status()["floors"]] == [("quota", 10)]
        assert metrics(url)["floor_out_of_reach", "cost", "quota"] == 1
    assert main(["report", str(tmp_path / "journal"), "--out", str(tmp_path / "page.html")]) == 0
    assert "The quota, 40, cannot be met: expect at best about 10." in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_a_vector_is_declared_by_its_length_and_served_as_a_list(tmp_path):
    text = BOUNDS + "episodes = 100\nbudget = 10\n[features]\nprompt = { vector = 3 }\n"
    with agent_from(tmp_path, text) as agent:
        assert agent.spec.states == brl.Features({"prompt": brl.Vector(3)})
    with serving(tmp_path / "journal") as (url, _), brl.connect(url) as client:
        client.act({"prompt": np.array([1, 2, 0.5], "f4")}, episode=1)
        client.observe(1, 0, None, episode=1)
        with pytest.raises(brl.InputError, match=r"'prompt'.*2 of them"):
            client.act({"prompt": [1, 2]}, episode=2)
    with brl.Agent.resume(tmp_path / "journal") as agent:
        agent.export_log(tmp_path / "log.csv")
    assert '"[1.0,2.0,0.5]"' in (tmp_path / "log.csv").read_text().replace(" ", "")


def test_a_config_still_fits_an_agent_that_has_changed_its_learner_for_predictions(tmp_path, caplog):
    with agent_from(tmp_path, PLAIN) as agent:
        agent.act("a", expected_rewards=[0, 1])
        agent.save(tmp_path / "saved")
    Config.read(tmp_path / "agent.toml").require_same(loaded(tmp_path / "saved")[0], tmp_path / "journal")
    assert not caplog.text

    brl.Agent(agent.spec, 100, budget=10, algorithm="paced-features").save(tmp_path / "other")
    with pytest.raises(brl.InputError, match="in its algorithm"):
        Config.read(tmp_path / "agent.toml").require_same(loaded(tmp_path / "other")[0], tmp_path / "journal")
