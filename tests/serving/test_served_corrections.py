"""A request's own bounds, unknown rewards, `amend` and `erase`, through the server."""

import contextlib
import json
import sqlite3
from datetime import timedelta

import polars as pl
import pytest
from servers import BUY, SPEC, fetch, metrics, send, serving

import budgetrl as brl
from budgetrl.cli import main

SHOP = brl.Spec(brl.Features({"basket": float, "site": str}), 2, 1, (0, 10), 4, action_max_costs=[0, 4])


def figures(url):
    """The money and the reward, on which the status and the metrics must agree."""
    status, gauges = brl.connect(url).status(), metrics(url)
    found = status["costs"]["cost"]["spent"], status["costs"]["cost"]["reserved"], status["reward"]
    assert found == (gauges["spent", "cost", "run"], gauges["reserved", "cost", "run"], gauges["reward",])
    return found


@pytest.mark.slow
def test_each_new_call_counts_once_and_keeps_its_reply_across_a_kill(tmp_path):
    brl.Agent(SPEC, 9, budget=3, journal=(journal := tmp_path / "journal")).close()
    calls = [
        ({"call": "act", "episode": "a", "state": 0, "mask": BUY, "max_costs": [0, 0.25]}, (0, 0.25, 0)),
        ({"call": "observe", "episode": "a", "reward": None, "cost": 0.25, "terminated": True}, (0.25, 0, 0)),
        ({"call": "amend", "episode": "a", "reward": 2, "cost": 1}, (1, 0, 2)),
        ({"call": "amend", "episode": "a", "cost": 5}, (5, 0, 2)),
        ({"call": "act", "episode": "b", "state": 0, "mask": BUY}, (5, 0, 2)),
        ({"call": "amend", "episode": "a", "cost": 0.5}, (0.5, 0, 2)),
        ({"call": "erase", "episode": "a"}, (0.5, 0, 2)),
        ({"call": "erase", "episode": "a"}, (0.5, 0, 2)),
        ({"call": "act", "episode": "a", "state": 0, "mask": BUY, "max_costs": [0, 0.125]}, (0.5, 0.125, 2)),
    ]
    bodies, replies = [{"id": str(i), **call} for i, (call, _) in enumerate(calls)], []
    with serving(journal) as (url, process):
        for body, (_, expected) in zip(bodies, calls, strict=True):
            replies.append(send(url, body["call"], body))
            assert (send(url, body["call"], body), figures(url)) == (replies[-1], expected), body
        assert metrics(url)["calls_total", "amend", "200"] == 6
        process.kill()
    assert [status for status, _ in replies] == [200, 200, 200, 200, 409, 200, 200, 422, 200]
    with serving(journal) as (url, _):
        assert send(url, "batch", {"calls": bodies})[1]["replies"] == [reply for _, reply in replies]
        assert figures(url) == (0.625, 0, 2)  # The pending action counts at its own bound.
        assert list(brl.connect(url).open_episodes) == ["a"]


def test_an_amendment_reaches_the_status_of_the_period_and_says_that_the_budget_is_passed(tmp_path, capsys):
    brl.Agent(SPEC, 9, budget=3, period="month", period_budget=2, journal=tmp_path / "journal").close()
    with serving(tmp_path / "journal") as (url, _), brl.connect(url) as remote:
        remote.act(0, BUY)
        remote.observe(1, 1, None, True)
        remote.amend(cost=7)
        assert (figures(url), metrics(url)["spent", "cost", "period"]) == ((7, 0, 1), 7)
        assert remote.act(0) == "skip"
        for source in (url, tmp_path / "journal"):
            assert main(["status", str(source)]) == 0
            assert "The budget has been passed: 7 of 3 is spent." in capsys.readouterr().out


@pytest.mark.slow
def test_the_warning_of_an_amendment_reaches_its_own_client_and_its_retry(tmp_path, caplog):
    def warnings_of(agent):
        caplog.clear()
        agent.act(0, BUY, "a")
        agent.observe(1, 1, None, True, episode="a")
        agent.amend("a", cost=0.5)
        return caplog.messages

    with brl.Agent(SPEC, 9, budget=9, algorithm="paced-q", journal=tmp_path / "journal") as local:
        (expected,) = warnings_of(local)
    with serving(tmp_path / "journal") as (url, _):
        assert warnings_of(brl.connect(url)) == [expected]
        amend = {"call": "amend", "id": "1", "episode": "a", "cost": 0}
        batch = [amend, {"call": "adjust", "id": "2"}, amend]
        first, other, again = send(url, "batch", {"calls": batch})[1]["replies"]
    assert (expected.endswith(first["warnings"][0]), other, again) == (True, {}, first)


def traces_of(journal, *secrets):
    content = b"".join(file.read_bytes() for file in journal.parent.glob(f"{journal.name}*"))
    return [
        secret
        for secret in secrets
        if any(each in content for each in (secret.encode(), json.dumps(secret)[1:-1].encode()))
    ]


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"feedback_window": timedelta(1)}, marks=pytest.mark.slow)], ids=str
)
def test_erase_leaves_no_byte_of_a_key_or_a_feature_in_the_journals_files(tmp_path, options):
    def visits(numbers):
        for number in numbers:
            remote.act({"basket": number, "site": "news"}, BUY, f"other {number}")
            remote.observe(1, 1, None, episode=f"other {number}")

    key, site, basket, slip = secrets = "zoë@example.com", "rare-site.example", "4187.6543", "4187,6543 €"
    state, journal = {"basket": float(basket), "site": site}, tmp_path / "journal"
    calls = [
        {"call": "act", "state": state | {"basket": slip}},  # Its refusal quotes the feature, and no key.
        {"call": "act", "state": state, "mask": BUY},
        {"call": "act", "state": state},
        {"call": "observe", "reward": None, "cost": 3},
        {"call": "amend", "cost": 2},
        {"call": "act", "state": state, "mask": BUY, "max_costs": [0, 0.5]},
        {"call": "erase"},
        {"call": "erase"},
        {"call": "credit", "reward": 1},
    ]
    calls = [{"id": f"{key}/{i}", "episode": key, **call} for i, call in enumerate(calls)]
    brl.Agent(SHOP, 999, budget=999, **options, journal=journal).close()
    with serving(journal) as (url, process), brl.connect(url) as remote:
        visits(range(40))
        replies = [send(url, call["call"], call)[1] for call in calls[:6]]
        visits(range(40, 80))
        assert traces_of(journal, *secrets) == [key, site, basket]
        replies += send(url, "batch", {"calls": calls[6:]})[1]["replies"]
        assert (traces_of(journal, *secrets), figures(url)) == ([], (82.5, 0, 80))
        process.kill()
    assert (slip in replies[0]["message"], key in replies[-2]["message"]) == (True, True)
    with serving(journal) as (url, _):
        assert send(url, "batch", {"calls": calls})[1]["replies"] == replies
        assert (traces_of(journal, *secrets), figures(url)) == ([], (82.5, 0, 80))
        log = pl.read_csv(fetch(url, "log").data)
    assert (log["cost"].sum(), log["key"].null_count(), log["site"].null_count()) == (82.5, 2, 2)


def test_what_a_reader_holds_of_an_erased_key_goes_with_the_next_call(url, journal):
    with brl.connect(url) as remote, contextlib.closing(sqlite3.connect(journal)) as reader:
        remote.act(0, BUY, key := "read-while-erased")
        reader.executescript("BEGIN; SELECT count(*) FROM events")
        remote.erase(key)
        reader.rollback()
        remote.act(0, BUY, "the next")
        assert traces_of(journal, key) == []
        remote.cancel("the next")
