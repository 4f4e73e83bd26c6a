"""Who may call the server."""

import concurrent.futures
import contextlib
import os
import re
import socket
import subprocess
import time

import pytest
import urllib3
from servers import (
    ACT,
    BUY,
    JSON,
    SPEC,
    fetch,
    free_port,
    mock_server,
    send,
    serving,
    tallies,
    token_file,
    token_of,
)

import budgetrl as brl
from budgetrl.cli import main


def test_beyond_loopback_it_needs_a_token(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("socket.create_server", None)  # Even if this test fails, nothing listens there.
    assert main(["serve", str(tmp_path / "journal"), "--host", "0.0.0.0"]) == 2
    assert main(["serve", str(tmp_path / "journal"), "--host", "0.0.0.0", "--no-token"]) == 2
    assert capsys.readouterr().err.count("BUDGETRL_TOKEN") == 2


def test_without_its_token_a_server_on_loopback_tells_nothing_and_does_nothing(url, capsys):
    token, before, paths = token_of(url), tallies(url), send(url, "openapi.json", token="")[1]["paths"]
    for path, methods in paths.items():
        for wrong in ("", token[:-1]):
            reply = fetch(
                url, path[1:], {"id": "x", "budget": 9e9} if "post" in methods else None, token=wrong
            )
            assert reply.status == (200 if path == "/health" else 401)
    assert (tallies(url), brl.connect(url).budget[0]) == (before, 1e6)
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


def listening_in(heard, *address):
    """A server that refuses all, and notes each request's token."""

    def answer(request, body):
        heard.append(request.headers["Authorization"])
        return 401, JSON, [b'{"error": "unauthorized", "message": "no token"}']

    return mock_server(answer, *address)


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
        assert tallies(f"http://localhost:{port}") == tallies(f"http://LOCALHOST:{port}/") == tallies(url)
        for address in addresses:
            with pytest.raises(brl.InputError, match="no token"):
                tallies(address)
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
