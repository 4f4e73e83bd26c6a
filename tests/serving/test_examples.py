"""The commands on the page of routes and in the manual."""

import html
import os
import re
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from databases import PASSWORD
from helpers import ROOT
from servers import CAMPAIGN, SPEC, fetch, free_port, send, serving

import budgetrl as brl

HARD_TO_QUOTE = brl.Features({"it's <b>": float, "$HOME": ["</pre>`x`", "é"], "site": str})


def run_in_bash(commands, folder):
    script = "\n".join(["set -e; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT", *commands])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "no_proxy": "*"}
    return subprocess.check_output(["bash", "-c", script], cwd=folder, env=env, text=True)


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
        assert all(each in "".join(blocks) for each in ("post amend", "post erase", "max_costs", "null"))
        assert '{"error"' not in run_in_bash(map(html.unescape, blocks), tmp_path)
        assert brl.connect(url).status()["pending"] == 0
    assert pl.read_csv(tmp_path / "log.csv").height >= 2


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
    assert re.search(r"4 episodes, which earned 15\.5\..*this day .* 3,000", printed, re.S)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_manual_leads_from_one_server_to_two_replicas(database, tmp_path, monkeypatch):
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("server.md", "replicas.md"))
    ports = {"8000": free_port(), "8001": free_port(), "8002": free_port(), "5432": database.port}
    pages = re.sub("|".join(ports), lambda found: str(ports[found[0]]), pages)
    config, commands = (re.findall(f"```{kind}\n(.*?)```", pages, re.S) for kind in ("toml", "bash"))
    (tmp_path / "agent.toml").write_text(config[0])
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    printed = run_in_bash(commands, tmp_path)
    assert '"error"' not in printed
    assert "4 episodes, which earned 22.5." in printed
    assert (tmp_path / "coupons-backup.sqlite").exists()
