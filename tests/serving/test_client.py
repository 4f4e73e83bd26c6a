"""`connect` beside an `Agent`, and behind a proxy."""

import inspect
import pickle
import tracemalloc
import uuid
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from servers import BUY, JSON, SPEC, fetch, mock_server, serving, tallies, token_of

import budgetrl as brl


def outcome(agent, name, *arguments, **named):
    """A call's answer or the kind of its error, and how it leaves the agent."""
    try:
        answer = getattr(agent, name)(*arguments, **named)
    except (brl.InputError, brl.BudgetExhausted) as error:
        answer = type(error)
    money = [each.tolist() for each in (agent.spent, agent.reserved, agent.budget)]
    return answer, money, agent.open_episodes, agent.episodes, agent.episodes_played, agent.status()["reward"]


def test_the_client_has_each_call_of_an_agent_with_its_signature():
    public = {name: member for name, member in vars(brl.Agent).items() if name[0] != "_"}
    remote = type(brl.connect("http://127.0.0.1:1"))
    assert public.keys() - set(dir(remote)) == {"load", "restore", "resume"}
    for name in filter(lambda name: inspect.isfunction(public[name]), public):
        assert inspect.signature(getattr(remote, name)) == inspect.signature(public[name])


def test_the_client_answers_and_fails_as_an_agent_does(tmp_path):
    key = (uuid.UUID(int=1), datetime(2030, 1, 1, tzinfo=UTC), 3)
    calls = [
        ("act", (1, 2), np.array(BUY)),
        ("act", 0),
        ("observe", np.float32(1), np.float64(0.5), "new"),
        ("credit", True),
        ("act", np.int64(0), [0, 1], key),
        ("observe", 11, 1, 0, False, False, None, key),
        ("observe", float("nan"), 1, 0, False, False, None, key),
        ("observe", 1, "1", 0, False, False, None, key),
        ("observe", 1, {"cost": 2}, 0, False, False, None, key),
        ("act", "unknown", None, 5),
        ("act", object(), None, 5),
        ("act", 0, [True], 5),
        ("act", 0, BUY, 5),
        ("cancel", 5),
        ("abandon", key),
        ("credit", 1, "nobody"),
    ]
    options = {"budget": 3, "feedback_window": timedelta(1)}
    local = brl.Agent(SPEC, 9, **options, journal=tmp_path / "local")
    brl.Agent(SPEC, 9, **options, journal=tmp_path / "served").close()
    with serving(tmp_path / "served") as (url, _), pickle.loads(pickle.dumps(brl.connect(url))) as remote:
        for call in calls:
            assert outcome(remote, *call) == outcome(local, *call), call
        for caps in ({"budget": 1}, {"until": key[1]}, {"budget": np.array([7.0]), "episodes": 1e2}):
            assert outcome(remote, "adjust", **caps) == outcome(local, "adjust", **caps)
        assert (remote.spec.states, remote.spec.actions) == (SPEC.states, SPEC.actions)
        assert remote.policy.probabilities().shape == (2, 3, 2)
        remote.save(tmp_path / "saved")
        for name, agent in ("local", local), ("remote", remote):
            agent.export_log(tmp_path / f"{name}.parquet")
    assert brl.Agent.load(tmp_path / "saved").spent == local.spent == 2.5
    logs = [pl.read_parquet(tmp_path / f"{name}.parquet").drop("time", "key") for name in ("local", "remote")]
    assert logs[0].equals(logs[1])


def test_with_features_and_several_costs_the_client_bounds_corrects_and_erases_as_an_agent_does(tmp_path):
    spec = brl.Spec(brl.Features({"x": float, "site": str}), 2, 1, (0, 10), {"water": 4, "time": 2})
    row, key = {"x": 1.5, "site": "news"}, uuid.UUID(int=7)

    def act(episode, **max_costs):
        return "act", {"state": row, "mask": BUY, "episode": episode, "max_costs": max_costs}

    def observe(episode, reward, cost):
        return "observe", {"reward": reward, "cost": cost, "next_state": None, "episode": episode}

    calls = [
        act("a", water=[0, 5], time=[0, 1]),
        act("a", water=[0, 1]),
        act("a", water=[0, 1, 1], time=[0, 1, 1]),
        act("a", water=[0, np.nan], time=[0, 1]),
        ("act", {"state": row, "max_costs": [0, 1]}),
        act("a", water=np.array([0, 0.5], "f4"), time=pd.Series([False, True])),
        act(key, water=(0, 3), time=pl.Series([0, 2])),
        act(None, water=[0, 3], time=[0, 2]),
        ("amend", {"episode": "a", "reward": 1}),
        observe("a", None, {"time": 1, "water": 0.25}),
        observe(key, 2, [3.5, 1]),
        observe(None, None, np.array([1, 1])),
        ("amend", {"reward": np.float32(4)}),
        ("amend", {"episode": "a"}),
        ("amend", {"episode": "a", "reward": 11}),
        ("amend", {"episode": "a", "cost": 1}),
        ("amend", {"episode": "a", "cost": [0.5, True], "reward": 3}),
        ("amend", {"episode": key, "cost": {"water": 40, "time": 0}}),
        act("b", water=[0, 0.5], time=[0, 1]),
        ("adjust", {"budget": np.array([60, np.inf])}),
        ("adjust", {"budget": [70, 70]}),
        act("b", water=[0, 0.5], time=[0, 1]),
        *(("erase", {"episode": each}) for each in ("b", key, key, None, "nobody")),
        ("amend", {"episode": key, "reward": 1}),
    ]
    local = brl.Agent(spec, 9, budget={"water": 10}, journal=tmp_path / "local")
    brl.Agent(spec, 9, budget={"water": 10}, journal=tmp_path / "served").close()
    with local, serving(tmp_path / "served") as (url, _), brl.connect(url) as remote:
        for name, arguments in calls:
            assert outcome(remote, name, **arguments) == outcome(local, name, **arguments), (name, arguments)
        assert (remote.spent.tolist(), remote.status()["reward"]) == ([42, 3], 9)
        for name, agent in ("local", local), ("remote", remote):
            agent.export_log(tmp_path / f"{name}.parquet")
    logs = [pl.read_parquet(tmp_path / f"{name}.parquet").drop("time", "key") for name in ("local", "remote")]
    assert logs[0].equals(logs[1])
    assert logs[1].select("site", "reward").rows() == [("news", 3), (None, 2), ("news", 4), (None, None)]


@pytest.mark.slow
def test_a_served_episode_that_is_ended_by_its_cap_raises_the_same_exception(tmp_path):
    brl.Agent(SPEC, 9, episode_budget=1.5, journal=tmp_path / "served").close()
    with serving(tmp_path / "served") as (url, _), brl.connect(url) as remote:
        remote.act(0, BUY)
        remote.observe(1, 1, 0)
        with pytest.raises(brl.EpisodeBudgetExhausted):
            remote.act(0, BUY)
        assert (remote.status()["exhausted"], remote.open_episodes, remote.policy.episode_budget) == (
            1,
            {},
            1.5,
        )


@pytest.mark.parametrize(
    ("status", "page"),
    [
        (500, b'{"error": "Internal Server Error", "message": "upstream closed"}'),
        (500, b'{"error": "invalid", "message": "upstream sent a bad header"}'),
        (524, b"<html>A timeout occurred</html>"),
        (404, b'{"error": {"code": 404}, "message": "no healthy upstream"}'),
        (429, b'["slow down"]'),
        (302, b""),
        (200, b"<html>Down for maintenance</html>"),
        (200, b'{"message": "queued"}'),
    ],
)
def test_what_a_proxy_says_after_a_call_took_effect_is_retried_and_counts_once(url, status, page, tmp_path):
    def answer(request, body):
        reply = fetch(url, request.path[1:], body or None, token=token)
        seen.append((request.path, body))
        if len(seen) % 2:
            return status, JSON, [page]
        return reply.status, {"Content-Type": reply.headers["Content-Type"]}, [reply.data]

    seen, before, token = [], tallies(url), token_of(url)
    with mock_server(answer) as proxy, brl.connect(proxy) as remote:
        assert remote.act(0, BUY, "proxied") == ("buy", 1)
        remote.observe(1, 0.25, None, True, episode="proxied")
        with pytest.raises(brl.InputError, match="no action awaits"):
            remote.cancel("proxied")
        remote.export_log(tmp_path / "log.csv")
    assert seen[::2] == seen[1::2]
    assert np.subtract(tallies(url), before).tolist() == [1, 1, 0, 0.25]
    assert pl.read_csv(tmp_path / "log.csv")["key"][-1] == "proxied"


def test_a_download_takes_little_memory_and_one_that_is_cut_short_is_fetched_again(tmp_path):
    def answer(request, body):
        if request.path == "/status":
            return 200, JSON, [b'{"costs": {}, "chosen": [], "creditable": 0}']
        headers = {"Content-Type": "application/octet-stream", "Content-Length": 500 * len(piece)}
        return 200, headers, [piece] * lengths.pop(0)

    piece, lengths = bytes(range(256)) * 256, [500, 100, 500]
    with mock_server(answer) as url:
        brl.connect(url).export_log(tmp_path / "first.csv")  # which makes the imports
        tracemalloc.start()
        try:
            brl.connect(url).export_log(tmp_path / "log.csv")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (tmp_path / "log.csv").read_bytes() == piece * 500
    assert peak < 50 * len(piece)


def test_a_served_agent_takes_a_new_spec_and_warms_the_next(tmp_path):
    first, second = (brl.Spec(["visitor"], actions, 1, (0, 1), 1) for actions in (["a", "b"], ["c", "b"]))
    brl.Agent(first, 9, budget=9, journal=tmp_path / "served").close()
    with serving(tmp_path / "served") as (url, _), brl.connect(url) as remote:
        for mask in [True, False], [False, True]:
            remote.act("visitor", mask)
            remote.observe(1, 1, None)
        remote.adjust(spec=second)
        assert (list(remote.spec.actions), remote.act("visitor", [True, False])) == (["c", "b"], "c")
        with pytest.raises(brl.InputError, match="same horizon"):
            remote.adjust(spec=brl.Spec(["visitor"], ["c"], 2, (0, 1), 1))
        remote.export_log(tmp_path / "log.csv")
        assert pl.read_csv(tmp_path / "log.csv")["action"].to_list() == ["a", "b"]
        assert brl.Agent(first, 9, budget=9, warm_start=remote).policy.act(0, "visitor") == "b"
