"""Requests that are refused, and the routes that only read."""

import concurrent.futures
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from servers import (
    ACT,
    BUY,
    CAMPAIGN,
    JSON,
    SPEC,
    fetch,
    metrics,
    send,
    serving,
    tallies,
    token_of,
)

import budgetrl as brl
from budgetrl.cli import main
from budgetrl.core.actions import MOST_CANDIDATE_NUMBERS


@pytest.mark.parametrize(
    ("route", "body", "headers", "status", "cause"),
    [
        ("act", ACT, {**JSON, "Origin": "https://shop.example"}, 403, "another origin"),
        ("act", ACT, {**JSON, "Origin": "null"}, 403, "another origin"),
        ("act", ACT, {"Content-Type": "text/plain"}, 415, "Content-Type"),
        ("act", {"state": 0}, JSON, 422, "id: Field required"),
        ("act", json.dumps({**ACT, "id": "x" * 201}), JSON, 422, "id: .*at most 200"),
        ("act", {**ACT, "maks": BUY}, JSON, 422, "maks: this name is unknown"),
        ("act", {**ACT, "episode": {"uuid": 5}}, JSON, 422, "episode must be"),
        ("act", '{"id": "1", "state": ' + "[" * 5000, JSON, 422, "Invalid JSON"),
        ("act", b"\xff\xfe", JSON, 422, "Invalid JSON"),
        ("adjust", {"id": "u", "until": "2040-01-01T00:00:00"}, JSON, 422, "until must be .*time zone"),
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
    before, (code, reply) = tallies(url), send(url, route, body, headers)
    assert (code, tallies(url)) == (status, before)
    assert re.search(cause, reply["message"])


def test_a_body_has_room_for_the_most_numbers_that_candidates_may_have(url):
    """JSON may end in spaces."""
    longest = len(json.dumps([-1.2345678901234567e-100]))
    for size, status in (longest * MOST_CANDIDATE_NUMBERS, 422), (2**26 + 1, 413):
        code, reply = send(url, "act", '{"state": 0}'.ljust(size), JSON)
        assert code == status
    assert "67,108,864 bytes" in reply["message"]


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


def test_the_pages_describe_every_route_and_the_metrics_parse(url):
    page = fetch(url, "docs").data.decode()
    assert all(f" {path}</h2>" in page for path in send(url, "openapi.json")[1]["paths"])
    assert not re.search("https?://|<script", page)
    figures = metrics(url)
    assert (figures["budget", "cost", "run"], figures["budget", "cost", "period"]) == (1e6, 1e5)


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


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(tmp_path):
    brl.Agent(SPEC, **CAMPAIGN, journal=tmp_path / "journal").close()
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with serving(tmp_path / "journal") as (url, _):
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {token_of(url)}", "--checks", checks]
        command += ["--seed", "0", "-n", "60"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:]
    assert "POST /act" in run.stdout or re.search(r"Tested: 1\d", run.stdout)
