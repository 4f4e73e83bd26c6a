"""The real server, on loopback."""

import concurrent.futures
import contextlib
import html
import http.server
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
import threading
import time
import tracemalloc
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


def token_file(url):
    (file,) = Path(os.environ["XDG_STATE_HOME"]).rglob(f"*-{url.rpartition(':')[2]}")
    return file


def token_of(url):
    return token_file(url).read_text()


def fetch(url, route, body=None, headers=JSON, token=None, method=None):
    """With the server's own token, or none if `token` is empty."""
    token = token_of(url) if token is None else token
    return urllib3.request(
        method or ("GET" if body is None else "POST"),
        f"{url}/{route}",
        body=json.dumps(body) if isinstance(body, dict) else body,
        headers=headers | ({"Authorization": f"Bearer {token}"} if token else {}),
    )


def send(*request, **options):
    response = fetch(*request, **options)
    return response.status, response.json()


@contextlib.contextmanager
def mock_server(answer, host="127.0.0.1", port=0):
    """`answer` takes the request's handler and body, and gives a status, headers, and the body's pieces."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, pieces = answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response_only(status)
            for each in headers.items():
                self.send_header(*each)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece)

        do_POST = do_GET

    class Server(http.server.HTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    with Server((host, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}"
        finally:
            server.shutdown()


def listening_in(heard, *address):
    """A server that refuses all, and notes each request's token."""

    def answer(request, body):
        heard.append(request.headers["Authorization"])
        return 401, JSON, [b'{"error": "unauthorized", "message": "no token"}']

    return mock_server(answer, *address)


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    brl.Agent(SPEC, **CAMPAIGN, journal=(path := tmp_path_factory.mktemp("server") / "journal")).close()
    return path


@pytest.fixture(scope="module")
def url(journal):
    (temporary := journal.with_name("temporary")).mkdir()
    with serving(journal, env={**os.environ, "TMPDIR": str(temporary)}) as (url, process):
        yield url
        process.terminate()
        assert process.wait() == 0
    assert not [*journal.parent.glob("journal-*"), *temporary.iterdir()]
    assert main(["token", url]) == 2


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
    assert {name for name in vars(brl.Agent) if name[0] != "_"} - set(dir(remote)) == {
        "load",
        "restore",
        "resume",
    }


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
        ("act", ACT, {"Content-Type": "text/plain"}, 415, "Content-Type"),
        ("act", {**ACT, "state": "x" * 2**20}, JSON, 413, "1,048,576 bytes"),
        ("act", {"state": 0}, JSON, 422, "id: Field required"),
        ("act", json.dumps({**ACT, "id": "x" * 201}), JSON, 422, "id: .*at most 200"),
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

    page, metrics = (fetch(url, route).data.decode() for route in ("docs", "metrics"))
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
    monkeypatch.setattr("socket.create_server", None)  # Even if this test fails, nothing listens there.
    assert main(["serve", str(tmp_path / "journal"), "--host", "0.0.0.0"]) == 2
    assert main(["serve", str(tmp_path / "journal"), "--host", "0.0.0.0", "--no-token"]) == 2
    assert capsys.readouterr().err.count("BUDGETRL_TOKEN") == 2


def test_without_its_token_a_server_on_loopback_tells_nothing_and_does_nothing(url, capsys):
    token, before, paths = token_of(url), account(url), send(url, "openapi.json", token="")[1]["paths"]
    for path, methods in paths.items():
        for wrong in ("", token[:-1]):
            reply = fetch(
                url, path[1:], {"id": "x", "budget": 9e9} if "post" in methods else None, token=wrong
            )
            assert reply.status == (200 if path == "/health" else 401)
    assert (account(url), brl.connect(url).budget[0]) == (before, 1e6)
    assert fetch(url, "health", token="", method="HEAD").status == 200
    assert b"buy" not in fetch(url, "docs", token="").data + fetch(url, "openapi.json", token="").data
    assert token.encode() not in fetch(url, "docs").data + fetch(url, "metrics").data
    assert [each.stat().st_mode & 0o777 for each in (token_file(url), token_file(url).parent)] == [
        0o600,
        0o700,
    ]
    assert (main(["token", url]), capsys.readouterr().out) == (0, f"{token}\n")


def test_a_browser_gives_the_token_as_a_password_for_the_examples_only(url):
    password = urllib3.make_headers(basic_auth=f"anyone:{token_of(url)}")
    assert fetch(url, "examples", token="").headers["WWW-Authenticate"].startswith("Basic")
    assert [fetch(url, each, None, password, "").status for each in ("examples", "log")] == [200, 401]


def test_the_client_finds_the_token_by_either_name_and_sends_it_to_no_other_address(url, monkeypatch):
    def ipv6_first(host, *rest):
        return [
            each
            for name in {"localhost": ["::1", "127.0.0.1"]}.get(host, [host])
            for each in resolve(name, *rest)
        ]

    port, heard, resolve = int(url.rpartition(":")[2]), [], socket.getaddrinfo
    monkeypatch.setattr("socket.getaddrinfo", ipv6_first)
    with contextlib.ExitStack() as others:
        addresses = [others.enter_context(listening_in(heard))]
        for host in ("::1", "127.0.0.2"):
            with contextlib.suppress(OSError):  # Not every machine has them.
                addresses.append(others.enter_context(listening_in(heard, host, port)))
        assert account(f"http://localhost:{port}") == account(f"http://LOCALHOST:{port}/") == account(url)
        for address in addresses:
            with pytest.raises(brl.InputError, match="no token"):
                account(address)
    assert heard == [None] * len(addresses)


@pytest.mark.parametrize("address", ["http://me:s3cret@127.0.0.1:1", "http://127.0.0.1:1/?token=s3cret"])
def test_a_secret_in_an_address_is_refused_and_not_shown(address):
    with pytest.raises(brl.InputError, match="BUDGETRL_TOKEN") as refusal:
        brl.connect(address)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.slow
def test_a_restart_makes_a_new_token_which_the_client_follows_and_clears_the_temporary_files(tmp_path):
    brl.Agent(SPEC, 9, budget=9, journal=(journal := tmp_path / "journal")).close()
    (temporary := tmp_path / "temporary").mkdir()
    port, options = (
        free_port(),
        {"stderr": subprocess.STDOUT, "env": {**os.environ, "TMPDIR": str(temporary)}},
    )
    remote = brl.connect(f"http://localhost:{port}", timeout=200)
    with serving(journal, port=port, **options) as (url, process):
        first = token_of(url)
        remote.act(0, BUY)
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            download = thread.submit(fetch, url, "log")  # The first takes long, as it imports the writer.
            while not (list(temporary.iterdir()) or download.done()):
                time.sleep(0.001)
            process.kill()
        printed = process.stdout.read()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(remote.observe, 1, 0.5, None, True)
        with serving(journal, port=port, **options):
            waiting.result()
            assert (remote.spent[0], fetch(url, "status", token=first).status) == (0.5, 401)
            assert not list(temporary.iterdir())
    assert "budgetrl token" in printed
    assert first not in printed


@pytest.mark.slow
def test_a_flag_turns_the_token_off_and_a_config_is_checked_against_the_journal(tmp_path, capsys):
    text = "states = 1\nactions = 2\nreward_range = [0, 1]\nmax_cost = 1\nepisodes = 9\nbudget = 5"
    (config := tmp_path / "agent.toml").write_text(text)
    journal = str(tmp_path / "journal")
    assert main(["init", journal, "--config", str(config)]) == 0
    with serving(journal, "--config", config, "--no-token") as (url, _):
        assert (send(url, "status", token="")[0], brl.connect(url).budget[0], main(["token", url])) == (
            200,
            5,
            2,
        )
        rebound = {**JSON, "Host": "shop.example", "Origin": "http://shop.example"}
        assert send(url, "act", ACT, rebound, "")[0] == 403
    config.write_text(text + "0")
    assert main(["serve", journal, "--config", str(config), "--port", "0"]) == 2
    assert main(["serve", journal, "--token", "s3cret", "--no-token"]) == 2
    assert re.search("in its budget.*\n.*--no-token", capsys.readouterr().err)


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
def test_a_given_token_guards_the_routes_and_a_full_disk_shows_in_the_health_and_loses_nothing(tmp_path):
    import resource

    def health():
        return [fetch(url, "health", token="", method=method).status for method in ("GET", "HEAD")]

    def fill():
        for key in range(10_000):
            remote.act(0, BUY, key)
            acted.append(key)

    brl.Agent(SPEC, 10**5, budget=10**5, journal=tmp_path / "journal").close()
    env, acted, unlimited = {**os.environ, "BUDGETRL_TOKEN": "s3cret"}, [], resource.RLIM_INFINITY
    with serving(tmp_path / "journal", env=env, stderr=subprocess.DEVNULL) as (url, process):
        with pytest.raises(brl.InputError, match="token"):
            brl.connect(url, "s3cre").act(0)
        brl.connect(url, "s3cret").act(0, BUY)
        remote = brl.connect(url, "s3cret", timeout=2)
        # As on a full disk, the files can still be written over, but cannot grow.
        largest = max(each.stat().st_size for each in tmp_path.iterdir())
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (largest, unlimited))
        with pytest.raises(ConnectionError, match="cannot write the journal"):
            fill()
        assert (health(), brl.connect(url, "s3cret").reserved[0]) == ([503, 503], 1 + len(acted))
        assert str(tmp_path) not in send(url, "health", token="")[1]["message"]
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        assert health() == [200, 200]
        remote.observe(1, 0.5, None, True)
        assert (remote.spent[0], remote.reserved[0]) == (0.5, len(acted))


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

    seen, before, token = [], account(url), token_of(url)
    with mock_server(answer) as proxy, brl.connect(proxy) as remote:
        assert remote.act(0, BUY, "proxied") == ("buy", 1)
        remote.observe(1, 0.25, None, True, episode="proxied")
        with pytest.raises(brl.InputError, match="no action awaits"):
            remote.cancel("proxied")
        remote.export_log(tmp_path / "log.csv")
    assert seen[::2] == seen[1::2]
    assert np.subtract(account(url), before).tolist() == [1, 1, 0, 0.25]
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


def test_a_refusal_shows_neither_the_whole_state_nor_another_customers_key(url):
    long, private = "a note " * 200, {f"field {i}": "a note " * 9 for i in range(50)}
    with brl.connect(url) as remote:
        remote.act(0, BUY, "alice@example.com")
        calls = [
            {"call": "act", "state": private},
            {"call": "act", "state": long},
            {"call": "act", "state": 0, "episode": private},
            {"call": "act", "state": 0, "episode": long},
            {"call": "act", "state": 0, "mask": private},
            {"call": "observe", "reward": 0, "cost": 0, "terminated": True},
            {
                "call": "observe",
                "reward": 0,
                "cost": 0,
                "episode": "alice@example.com",
                "next_state": private,
            },
            {"call": "observe", "reward": 0, "cost": private},
            {"call": "credit", "reward": 1},
            {"call": "cancel"},
            {"call": "abandon"},
        ]
        for number, call in enumerate(calls):
            status, reply = send(url, call["call"], {"id": f"shown {number}", "episode": "bob", **call})
            assert (status, "alice" in reply["message"]) == (422, False), call
            assert len(reply["message"]) < 500, call
        remote.cancel("alice@example.com")


HARD_TO_QUOTE = brl.Features({"it's <b>": float, "$HOME": ["</pre>`x`", "é"], "site": str})


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(
    ("spec", "options"),
    [
        (SPEC, CAMPAIGN),
        (
            brl.Spec(HARD_TO_QUOTE, 2, 1, (2, 5), {"water": 1, "time": 2}),
            {"episodes": 9, "budget": {"time": 50}},
        ),
        (
            brl.Spec(3, 2, np.inf, (-2, -1), 1),
            {"steps": 99, "cost_limit": 0.5, "feedback_window": timedelta(1)},
        ),
    ],
    ids=["listed", "features", "endless"],
)
def test_the_examples_on_the_page_of_routes_work_for_the_agent_that_is_served(spec, options, tmp_path):
    brl.Agent(spec, **options, journal=tmp_path / "journal").close()
    with serving(tmp_path / "journal") as (url, _):
        blocks = re.findall("<pre>([^<]*)</pre>", fetch(url, "docs").data.decode())
        assert len(blocks) == len(send(url, "openapi.json")[1]["paths"]) + ("feedback_window" in options)
        assert '"error"' not in run_in_bash(map(html.unescape, blocks), tmp_path)
        assert brl.connect(url).status()["pending"] == 0
    assert pl.read_csv(tmp_path / "log.csv").height >= 2


def run_in_bash(commands, folder):
    script = "\n".join(["set -e; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT", *commands])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "no_proxy": "*"}
    return subprocess.check_output(["bash", "-c", script], cwd=folder, env=env, text=True)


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
        "--header",
        f"Authorization: Bearer {token_of(url)}",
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
    printed = run_in_bash([*commands[:-1], "python client.py", commands[-1]], tmp_path)
    assert '"error"' not in printed
    assert re.search(r"3 episodes, which earned 12\.5\..*this day .* 3,000", printed, re.S)
