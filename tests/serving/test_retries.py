"""A call counts once, however often it is sent."""

import concurrent.futures
import contextlib
import json
import multiprocessing
import shutil
import signal
import time
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from helpers import ROOT
from servers import (
    BUY,
    SPEC,
    free_port,
    send,
    serving,
    tallies,
)

import budgetrl as brl


def test_a_retry_gets_the_first_reply_and_counts_once_even_in_the_same_flush(url):
    before, act = tallies(url), {"id": "1", "episode": "r", "state": 0, "mask": BUY}
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: send(url, "act", act), range(8)))
    assert replies == [(200, {"action": ["buy", 1]})] * 8
    observe = {"call": "observe", "id": "2", "episode": "r", "reward": 1, "cost": 0.5, "terminated": True}
    credit = {"call": "credit", "id": "3", "episode": "r", "reward": 2}
    calls = [observe, credit, credit, {**credit, "reward": 3}, observe, {"call": "act", **act}]
    status, reply = send(url, "batch", {"calls": calls})
    assert [each.get("error") for each in reply["replies"]] == [None, None, None, "invalid", None, None]
    assert (status, np.subtract(tallies(url), before).tolist()) == (200, [1, 3, 0, 0.5])


def test_a_call_that_was_refused_stays_refused_when_its_batch_is_retried(url):
    act = {"call": "act", "id": "5", "episode": "s", "state": 0, "mask": BUY}
    batch = {"calls": [{"call": "cancel", "id": "4", "episode": "s"}, act]}
    first, after = send(url, "batch", batch), tallies(url)
    assert (send(url, "batch", batch), tallies(url)) == (first, after)
    assert send(url, "cancel", {"id": "6", "episode": "s"}) == (200, {})


def test_an_id_that_holds_its_key_is_still_known_as_used(url):
    first = {"id": "act of visit 7", "episode": "visit 7", "state": 0, "mask": BUY}
    assert send(url, "act", first) == send(url, "act", dict(reversed(first.items())) | {"max_costs": None})
    assert "another call" in send(url, "act", first | {"episode": "visit 8"})[1]["message"]
    assert send(url, "cancel", {"id": "cancel of visit 7", "episode": "visit 7"}) == (200, {})


@pytest.mark.slow
def test_a_version_2_server_gives_retries_their_first_replies(tmp_path):
    folder = ROOT / "tests" / "saved" / "v2-served"
    expected = json.loads((folder / "expected.json").read_text())
    with serving(shutil.copy(folder / "journal.sqlite", tmp_path)) as (url, _):
        for call in expected["calls"]:
            assert send(url, call["route"], call["body"]) == (call["status"], call["reply"])
        other = expected["calls"][0]["body"] | {"max_costs": [0, 1, 1]}
        assert "another call" in send(url, "act", other)[1]["message"]
        status = brl.connect(url).status()
    assert (status["costs"]["cost"]["spent"], status["reward"]) == (expected["spent"] + 4, expected["reward"])


def drain(remote, worker, results):
    """Reports the key, cost and reward of each episode that was acknowledged."""
    rng, done = np.random.default_rng(worker), []
    with contextlib.suppress(brl.BudgetExhausted):
        while True:
            key, cost, reward = f"{worker}-{len(done)}", rng.integers(1, 5) / 4, int(rng.integers(1, 5))
            remote.act(0, BUY, key)
            remote.observe(1, cost, None, True, episode=key)
            remote.credit(reward, key)
            done.append((key, cost, 1 + reward))
    results.put(done)


@pytest.mark.slow
def test_forked_clients_drain_the_budget_exactly_while_the_server_is_killed(tmp_path):
    journal, port, fork = tmp_path / "journal", free_port(), multiprocessing.get_context("fork")
    brl.Agent(SPEC, 10**6, budget=10**6, feedback_window=timedelta(1), journal=journal).close()
    remote, results = brl.connect(f"http://127.0.0.1:{port}", timeout=200), fork.Queue()
    workers = [fork.Process(target=drain, args=(remote, i, results), daemon=True) for i in range(4)]
    for life in range(6):
        with serving(journal, port=port) as (_, server):
            enough = remote.episodes_played + 30  # This also opens a connection for the workers to inherit.
            for worker in workers * (life == 0):
                worker.start()
            while remote.episodes_played < enough:
                time.sleep(0.01)
            time.sleep(0.013 * (life + 1))
            server.send_signal(signal.SIGKILL)
    with serving(journal, port=port):
        remote.adjust(budget=(budget := remote.spent[0] + 100))
        acknowledged = sorted(each for _ in workers for each in results.get(timeout=200))
    with brl.Agent.resume(journal) as agent:
        agent.export_log(tmp_path / "log.csv")
        assert not agent.open_episodes
        assert budget - 1 < agent.spent[0] == sum(cost for _, cost, _ in acknowledged) <= budget
    assert sorted(pl.read_csv(tmp_path / "log.csv").select("key", "cost", "reward").rows()) == acknowledged
