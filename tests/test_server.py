"""The real server, on loopback."""

import concurrent.futures
import contextlib
import json
import multiprocessing
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import urllib3
from helpers import ROOT

import budgetrl as brl
from budgetrl.cli import main

SPEC = brl.Spec([0, "new", (1, 2)], ["skip", ("buy", 1)], 2, (0, 10), 1, action_max_costs=[0, 1])
BUY, JSON = [False, True], {"Content-Type": "application/json"}
CAMPAIGN = {"budget": 1e6, "period": "month", "period_budget": 1e5, "feedback_window": timedelta(1)}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(journal, *options, port=0, **popen):
    command = [sys.executable, "-m", "budgetrl", "serve", journal, "--port", str(port), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen) as process:
        try:
            yield re.search(r"http://[\d.:]*\d", process.stdout.readline())[0], process
        finally:
            process.terminate()


def send(url, route, body=None, headers=JSON):
    body = json.dumps(body) if isinstance(body, dict) else body
    response = urllib3.request(
        "GET" if body is None else "POST", f"{url}/{route}", body=body, headers=headers
    )
    return response.status, response.json()


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    brl.Agent(SPEC, **CAMPAIGN, journal=(path := tmp_path_factory.mktemp("server") / "journal")).close()
    return path


@pytest.fixture(scope="module")
def url(journal):
    with serving(journal) as (url, process):
        yield url
        process.terminate()
        assert process.wait() == 0
    assert not Path(f"{journal}-journal").exists()


def account(url):
    status = brl.connect(url).status()
    return status["episodes"], status["reward"], status["pending"], status["costs"]["cost"]["spent"]


def test_the_client_answers_and_fails_as_an_agent_does(tmp_path):
    def outcome(agent, name, *arguments, **named):
        try:
            answer = getattr(agent, name)(*arguments, **named)
        except (brl.InputError, brl.BudgetExhausted) as error:
            answer = type(error)
        money = [each.tolist() for each in (agent.spent, agent.reserved, agent.budget)]
        return (
            answer,
            money,
            agent.open_episodes,
            agent.episodes,
            agent.episodes_played,
            agent.status()["reward"],
        )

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
    assert {name for name in vars(brl.Agent) if name[0] != "_"} - set(dir(remote)) == {"load", "resume"}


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


def test_a_retry_gets_the_first_reply_and_counts_once_even_in_the_same_flush(url):
    before, act = account(url), {"id": "1", "episode": "r", "state": 0, "mask": BUY}
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: send(url, "act", act), range(8)))
    assert replies == [(200, {"action": ["buy", 1]})] * 8
    observe = {"call": "observe", "id": "2", "episode": "r", "reward": 1, "cost": 0.5, "terminated": True}
    credit = {"call": "credit", "id": "3", "episode": "r", "reward": 2}
    calls = [observe, credit, credit, {**credit, "reward": 3}, observe, {"call": "act", **act}]
    status, reply = send(url, "batch", {"calls": calls})
    assert [each.get("error") for each in reply["replies"]] == [None, None, None, "invalid", None, None]
    assert (status, np.subtract(account(url), before).tolist()) == (200, [1, 3, 0, 0.5])


def test_a_call_that_was_refused_stays_refused_when_its_batch_is_retried(url):
    act = {"call": "act", "id": "5", "episode": "s", "state": 0, "mask": BUY}
    batch = {"calls": [{"call": "cancel", "id": "4", "episode": "s"}, act]}
    first, after = send(url, "batch", batch), account(url)
    assert (send(url, "batch", batch), account(url)) == (first, after)
    assert send(url, "cancel", {"id": "6", "episode": "s"}) == (200, {})


ACT = {"id": "refused", "episode": "refused", "state": 0}


@pytest.mark.parametrize(
    ("route", "body", "headers", "status", "cause"),
    [
        ("act", ACT, {**JSON, "Origin": "https://shop.example"}, 403, "another origin"),
        ("act", ACT, {**JSON, "Origin": "null"}, 403, "another origin"),
        ("act", ACT, {**JSON, "Host": "shop.example", "Origin": "http://shop.example"}, 403, "Host"),
        ("act", ACT, {"Content-Type": "text/plain"}, 415, "Content-Type"),
        ("act", {**ACT, "state": "x" * 2**20}, JSON, 413, "1,048,576 bytes"),
        ("act", {"state": 0}, JSON, 422, "id: Field required"),
        ("act", {**ACT, "maks": BUY}, JSON, 422, "maks: this name is unknown"),
        ("act", {**ACT, "episode": {"uuid": 5}}, JSON, 422, "episode must be"),
        ("act", '{"id": "1", "state": ' + "[" * 5000, JSON, 422, "Invalid JSON"),
        ("act", b"\xff\xfe", JSON, 422, "Invalid JSON"),
        ("adjust", {"id": "u", "until": "2040-01-01T00:00:00"}, JSON, 422, "until: .*timezone"),
        ("batch", {"calls": [{**ACT, "call": "act"}] * 1001}, JSON, 422, "at most 1000"),
        ("batch", {"calls": [{**ACT, "call": "act"}, {"call": "act"}]}, JSON, 422, r"calls\.1"),
        ("act", None, {}, 405, "another method"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_bad_request_is_refused_with_its_cause_and_changes_nothing(
    url, route, body, headers, status, cause
):
    body = {**body, "id": cause} if isinstance(body, dict) and "id" in body else body
    before, (code, reply) = account(url), send(url, route, body, headers)
    assert (code, account(url)) == (status, before)
    assert re.search(cause, reply["message"])


def test_the_pages_describe_every_route_and_the_metrics_parse(url):
    from prometheus_client.parser import text_string_to_metric_families

    page, metrics = (urllib3.request("GET", f"{url}/{route}").data.decode() for route in ("docs", "metrics"))
    assert all(f" {path}</h2>" in page for path in send(url, "openapi.json")[1]["paths"])
    assert not re.search("https?://|<script", page)
    samples = (each for family in text_string_to_metric_families(metrics) for each in family.samples)
    budgets = {each.labels["over"]: each.value for each in samples if each.name == "budgetrl_budget"}
    assert budgets == {"run": 1e6, "period": 1e5}


def test_status_report_and_backup_work_while_calls_go_on(url, journal, tmp_path, capsys):
    def calls():
        while not (tmp_path / "stop").exists():
            remote.act(0, BUY, "busy")
            remote.observe(1, 1, None, True, episode="busy")

    remote = brl.connect(url)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        work, before = thread.submit(calls), remote.spent[0]
        try:
            assert main(["backup", str(journal), str(tmp_path / "copy")]) == 0
            assert main(["report", str(journal), "--out", str(tmp_path / "page.html")]) == 0
            assert main(["status", str(journal)]) == 0
        finally:
            (tmp_path / "stop").touch()
    work.result()
    assert "this month" in capsys.readouterr().out
    assert "What it is choosing" in (tmp_path / "page.html").read_text()
    spent = []
    for source in (tmp_path / "copy", journal, url):
        assert main(["status", str(source), "--json"]) == 0
        spent.append(json.loads(capsys.readouterr().out)["costs"]["cost"]["spent"])
    assert before <= spent[0] < spent[1] == spent[2]
    assert (
        main(["serve", str(tmp_path / "copy"), "--port", "0"])
        == main(["serve", str(journal), "--port", "0"])
        == 2
    )
    assert re.search("is a copy of.*\n.*is in use", capsys.readouterr().err)


def test_beyond_loopback_it_needs_a_token(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("BUDGETRL_TOKEN", raising=False)
    monkeypatch.setattr("socket.create_server", None)  # Even if this test fails, nothing listens there.
    assert main(["serve", str(tmp_path / "journal"), "--host", "0.0.0.0"]) == 2
    assert "BUDGETRL_TOKEN" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
def test_a_token_guards_the_routes_and_a_full_disk_loses_nothing(tmp_path):
    import resource

    brl.Agent(SPEC, 100, budget=50, journal=tmp_path / "journal").close()
    with serving(tmp_path / "journal", env={**os.environ, "BUDGETRL_TOKEN": "s3cret"}) as (url, process):
        assert [send(url, route)[0] for route in ("health", "status", "metrics", "agent")] == [
            200,
            401,
            401,
            401,
        ]
        with pytest.raises(brl.InputError, match="token"):
            brl.connect(url, "s3cre").act(0)
        remote, unlimited = brl.connect(url, "s3cret", timeout=2), resource.RLIM_INFINITY
        remote.act(0, BUY)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, unlimited))
        with pytest.raises(ConnectionError, match="cannot write the journal"):
            remote.observe(1, 0.5, None, True)
        assert (remote.spent[0], remote.reserved[0], send(url, "health")[0]) == (0, 1, 503)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        remote.observe(1, 0.5, None, True)
        assert (remote.spent[0], remote.reserved[0], send(url, "health")[0]) == (0.5, 0, 200)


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


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(url, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{url}/openapi.json",
        "--checks",
        checks,
    ]
    run = subprocess.run([*command, "--seed", "0", "-n", "60"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:]
    assert "POST /act" in run.stdout or re.search(r"Tested: 1\d", run.stdout)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_manuals_commands_run_as_written(tmp_path):
    page = (ROOT / "docs" / "server.md").read_text().replace("8000", str(free_port()))
    config, commands, client = (
        re.findall(f"```{kind}\n(.*?)```", page, re.S) for kind in ("toml", "bash", "py")
    )
    (tmp_path / "agent.toml").write_text(config[0])
    (tmp_path / "client.py").write_text(client[0])
    script = [
        "set -e; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT",
        *commands[:-1],
        "python client.py",
        commands[-1],
    ]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "no_proxy": "*"}
    printed = subprocess.check_output(["bash", "-c", "\n".join(script)], cwd=tmp_path, env=env, text=True)
    assert '"error"' not in printed
    assert re.search(r"3 episodes, which earned 12\.5\..*this day .* 3,000", printed, re.S)
