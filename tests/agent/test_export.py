"""The log that a journal gives."""

import contextlib
import datetime
import json
import sqlite3

import numpy as np
import polars as pl
import pytest
from helpers import play

import budgetrl as brl

SPEC = brl.Spec(["a", "b"], ["x", "y"], 3, (0, 1), 1.0)


def test_a_journal_that_begins_in_the_middle_of_an_episode_exports_a_log_that_fit_reads(tmp_path):
    problem = brl.problems.load("media-streaming", horizon=3)
    agent = brl.Agent(problem.spec, 40, budget=100)
    agent.act(0, episode="open"), agent.observe(0, 0, 1, episode="open")
    agent.save(tmp_path / "saved")
    with brl.Agent.load(tmp_path / "saved", journal=tmp_path / "j") as agent:
        agent.act(1, episode="open"), agent.observe(1, 0, 1, episode="open")
        rows = play(agent, problem, 10)
        agent.export_log(tmp_path / "log.csv")
    fitted = brl.fit(tmp_path / "log.csv", 3)
    assert len(pl.read_csv(tmp_path / "log.csv")) == 31
    assert (fitted.episodes, fitted.logged_reward) == (10, pytest.approx(sum(row[4] for row in rows) / 10))
    brl.Agent(problem.spec, 40, budget=100, warm_start=tmp_path / "log.csv")


def test_the_log_has_each_actions_time_key_and_true_probability(tmp_path):
    spec = brl.Spec(1, ["skip", "buy"], 2, (0, 1), 1.0, action_max_costs=[0, 1])
    began = datetime.datetime.now(datetime.UTC)
    for name in ("paced-model", brl.EpsGreedy(epsilon=0.9)):
        with brl.Agent(spec, 400, budget=240, algorithm=name, journal=tmp_path / str(name)) as agent:
            for step in range(800):
                bought = agent.act(0, episode=f"=user {step // 2}") == "buy"
                agent.observe(bought, bought, 0, episode=f"=user {step // 2}")
            agent.export_log(tmp_path / "log.csv")
        log = pl.read_csv(tmp_path / "log.csv", try_parse_dates=True)
        chance = np.where(log["action"] == "buy", log["probability"], 1 - log["probability"])
        surprise, variance = (log["action"] == "buy").to_numpy() - chance, chance * (1 - chance)
        assert variance.sum() > 20
        assert abs(surprise.sum()) < 3 * variance.sum() ** 0.5
        assert (surprise**2).sum() == pytest.approx(variance.sum(), rel=0.25)
        assert (log["key"][2], log["time"].is_sorted(), log["time"][0] > began) == ("'=user 1", True, True)


def test_a_pending_action_keeps_its_probability_through_a_resume(tmp_path):
    spec = brl.Spec(1, 2, 1, (0, 1), 1.0, action_max_costs=[0, 1])
    with brl.Agent(spec, 100, budget=30, journal=tmp_path / "j", background=True) as agent:
        for key in range(30):
            agent.act(0, episode=key)
    with brl.Agent.resume(tmp_path / "j") as agent:
        for key in range(30):
            agent.observe(0, 0, 0, episode=key)
    with contextlib.closing(sqlite3.connect(tmp_path / "j")) as db:
        chances = db.execute("SELECT json_extract(body, '$.probability') FROM events ORDER BY id").fetchall()
    assert chances[:30] == chances[30:]


@pytest.mark.parametrize("horizon", [1, 2])
@pytest.mark.parametrize("has_bounds", [False, True])
def test_the_masks_and_bounds_of_listed_actions_are_exported(tmp_path, horizon, has_bounds):
    spec, masks = brl.Spec(["a"], ["x", "y"], horizon, (0, 1), 1), [[True, False], [False, True]] * 30
    with brl.Agent(spec, 60, budget=60, journal=tmp_path / "j") as agent:
        for mask in masks:
            agent.act("a", mask, max_costs=[0.25, 0.5] if has_bounds else None)
            agent.observe(mask[0], 0.25, "a")
        agent.export_log(tmp_path / "log.csv")
    table, log = pl.read_csv(tmp_path / "log.csv"), brl.read_log(tmp_path / "log.csv")
    assert [*map(json.loads, table["mask"])] == masks
    assert not has_bounds or {*table["max_costs"]} == {"[0.25, 0.5]"}
    assert ("candidates" in table.columns) == (has_bounds and horizon == 1)
    assert (len(log), log.groups) == (60, None)


def test_the_log_of_a_range_has_its_bounds_and_is_read_with_its_features(tmp_path):
    spec = brl.Spec(brl.Features({"x": float}), brl.Range(0, 1), 1, (0, 1), 2)
    with brl.Agent(spec, 9, budget=9, journal=tmp_path / "j") as agent:
        for x in (0.5, 1.5):
            agent.act({"x": x}, max_costs=[0, x]), agent.observe(1, 0, None)
        agent.export_log(tmp_path / "log.csv")
    assert pl.read_csv(tmp_path / "log.csv")["max_costs"].to_list() == ["[0.0, 0.5]", "[0.0, 1.5]"]
    assert brl.read_log(tmp_path / "log.csv").states == spec.states


def test_an_action_that_the_spec_rules_out_is_not_exported_as_on_offer(tmp_path):
    spec = brl.Spec(["a", "b"], ["x", "y"], 1, (0, 1), 1, mask=[[True, True], [True, False]])
    with brl.Agent(spec, 60, budget=60, journal=tmp_path / "j") as agent:
        for state in "ab":
            agent.act(state, max_costs=[0.25, 0.5]), agent.observe(1, 0.25, None)
        agent.export_log(tmp_path / "log.csv")
    assert [*map(json.loads, pl.read_csv(tmp_path / "log.csv")["mask"])] == [[True, True], [True, False]]
