"""The log that a journal gives."""

import contextlib
import datetime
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
