"""The server's requests per second beside an empty route's, and the time to resume a long journal.

The first needs `wrk`. Both need an otherwise idle machine.
"""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

import budgetrl as brl
from benchmarks import ROOT, SCRATCH
from benchmarks.runner import measurement, sized, table
from benchmarks.timing import seconds
from budgetrl.agent import replicas
from budgetrl.agent.agent import agent_of

CONNECTIONS, SECONDS, ROUNDS = 64, 5, 3
TOKEN = secrets.token_urlsafe()
FEATURES = {**{f"x{j}": float for j in range(7)}, "segment": str}
AGENTS = {"100 states, 4 actions": (100, 4), "8 features, 15 actions": (brl.Features(FEATURES), 15)}

# Requests alternate between an `act` and the `observe` of the episode that acted 200 episodes before.
SCRIPT = """
local n, tag, size = 0, "%(tag)s", %(batch)d
local headers = {["Content-Type"] = "application/json", ["Authorization"] = "Bearer %(token)s"}
local function call()
  n = n + 1
  local episode, head = math.floor(n / 2), string.format('{"id":"%%s-%%09d",', tag, n)
  if n %% 2 == 1 and episode > 200 then
    return "observe", head .. string.format(
      '"call":"observe","episode":"%%s%%d","reward":%%d,"cost":0,"terminated":true}',
      tag, episode - 200, math.random() < 0.05 and 1 or 0)
  end
  local r = math.random
  local state = %(state)s
  local key = n %% 2 == 1 and -n or episode
  return "act", head .. string.format('"call":"act","episode":"%%s%%d","state":%%s}', tag, key, state)
end
function request()
  local route, body = call()
  if size > 1 then
    local calls = {body}
    for i = 2, size do calls[i] = select(2, call()) end
    route, body = "batch", '{"calls":[' .. table.concat(calls, ",") .. "]}"
  end
  return wrk.format("POST", "/" .. (%(route)s), headers, body)
end
function done(summary, latency)
  local errors = summary.errors
  print(string.format("[%%f, %%f, %%f, %%d]", summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000, errors.status + errors.timeout))
end
"""
ROW = "{" + "".join(f'"x{j}":%.3f,' for j in range(7)) + '"segment":"s%d"}'
STATES = dict(zip(AGENTS, ["r(0, 99)", f"string.format('{ROW}', {'r(), ' * 7}r(5))"], strict=True))


def new_agent(states, actions, journal):
    spec = brl.Spec(states, actions, 1, (0, 1), 1.0, action_max_costs=np.linspace(0, 1, actions))
    until, window = datetime.now(UTC) + timedelta(14), timedelta(minutes=1)
    caps = {"budget": 1e8, "until": until, "period": "day", "period_budget": 1e7}
    return brl.Agent(spec, **caps, feedback_window=window, journal=journal)


def serve_an_empty_route():
    from fastapi import FastAPI

    from budgetrl.serving.server import listening, run

    app, listener = FastAPI(), listening("127.0.0.1", 0)

    @app.post("/empty")
    async def empty():
        return {}

    async def nothing():
        pass

    run(
        app,
        listener,
        lambda: print(f"http://127.0.0.1:{listener.getsockname()[1]}/docs", flush=True),
        nothing,
    )


@contextlib.contextmanager
def running(*command):
    """Gives the server's address, and its process's number."""
    env = {**os.environ, "BUDGETRL_TOKEN": TOKEN}
    with subprocess.Popen(
        [sys.executable, *command], stdout=subprocess.PIPE, text=True, env=env, cwd=ROOT
    ) as server:
        try:
            yield server.stdout.readline().split()[-1].removesuffix("/docs"), server.pid
        finally:
            server.terminate()


def wrk(url, folder, state, route="route", batch=1):
    """Requests per second, and the median and the 99th percentile of their milliseconds."""
    tag = f"{time.time_ns() // 10**3:x}"
    script = Path(folder, f"{tag}.lua")
    script.write_text(SCRIPT % {"tag": tag, "state": state, "route": route, "batch": batch, "token": TOKEN})
    load = f"-c{CONNECTIONS if batch == 1 else 4}", f"-d{sized(SECONDS, 1)}s"
    options = "-t1", *load, "--timeout", "10s", "-s", script
    *figures, errors = json.loads(subprocess.check_output(["wrk", *options, url]).splitlines()[-1])
    assert not errors
    return figures


@measurement(paths=["src"])
def under_load(name):
    SCRATCH.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:  # The system's own may be in memory.
        new_agent(*AGENTS[name], journal := Path(folder, "agent.sqlite")).close()
        with (
            running("-m", "budgetrl", "serve", journal, "--port", "0") as (url, _),
            running("-c", f"from {__name__} import serve_an_empty_route as serve; serve()") as (empty, _),
        ):
            wrk(url, folder, state := STATES[name])  # Plans are frequent at first.
            rounds = [(wrk(url, folder, state), wrk(empty, folder, state, '"empty"')) for _ in range(ROUNDS)]
            in_batches = 100 * wrk(url, folder, state, batch=100)[0]
    (rate, median, p99), (bare, _, _) = np.median(rounds, axis=0)
    return {"rate": rate, "empty": bare, "median": median, "p99": p99, "in_batches": in_batches}


@table("serving")
def serving_table():
    in_batches = "calls per second in batches of 100"
    yield "agent", "requests per second", "empty route", "ratio", "median", "p99", in_batches
    for name in AGENTS:
        rate, bare, median, p99, in_batches = under_load(name).values()
        times = f"{median:.0f} ms", f"{p99:.0f} ms"
        yield name, f"{rate:,.0f}", f"{bare:,.0f}", f"{rate / bare:.2f}", *times, f"{in_batches:,.0f}"


def write_journal(path, events):
    """As a crash would leave it. Calls share flushes."""
    spec = brl.Spec(100, 4, 1, (0, 1), 1.0, action_max_costs=[0, 0.25, 0.5, 1])
    brl.Agent(spec, 5 * 10**6, budget=10**6, journal=path).close()
    agent, rng = agent_of(store := replicas.resumed(path)), np.random.default_rng(0)
    for _ in range(events // 1000 - 1):
        states, lucks = rng.integers(100, size=500).tolist(), rng.random(500).tolist()
        with store.one_flush():
            for state, luck in zip(states, lucks, strict=True):
                action = agent.act(state)
                agent.observe(float(luck < 0.1 + action * state / 400), (0.0, 0.25, 0.5, 1.0)[action], None)
    store.journal.close()


@measurement(paths=["src"])
def resumed(events):
    SCRATCH.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        write_journal(path := Path(folder, "agent.sqlite"), sized(events, 2000))
        return {"bytes": path.stat().st_size, "seconds": seconds(lambda: brl.Agent.resume(path).close(), 5)}


@table("resume")
def resume_table():
    yield "events", "file", "`Agent.resume`"
    for label, events in (("10⁵", 10**5), ("10⁷", 10**7)):
        size, taken = resumed(events).values()
        yield label, f"{size / 1e6:,.0f} MB", f"{taken:.2f} s"
