"""Replicas that share an agent in PostgreSQL: their speed and CPU time, and what they earn.

Both need PostgreSQL's programs. The first also needs `wrk`, Linux and an otherwise idle machine.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import budgetrl as brl
from benchmarks import SCRATCH
from benchmarks.problems.fortnights import RATES, figures, fortnight
from benchmarks.problems.playing import play_fortnight
from benchmarks.runner import measurement, sized, table
from benchmarks.studies.serving import AGENTS, ROUNDS, SECONDS, STATES, new_agent, running, wrk

COUNTS, CALLS_IN_A_TURN, SEED = (1, 2, 4), 32, 1000


@contextlib.contextmanager
def database():
    """On loopback, with PostgreSQL's default settings. Gives its folder, its URL and its process's number."""
    SCRATCH.mkdir(exist_ok=True)
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    user = "postgres" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:

        def run(program, *arguments):
            command = [Path(initdb).resolve().parent / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        run("initdb", "-U", "owner", "--auth=trust")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        try:
            process = int(Path(folder, "data", "postmaster.pid").read_text().split()[0])
            yield folder, f"postgresql://owner@127.0.0.1:{port}/postgres", process
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def cpu_seconds(processes):
    """Of those processes and their children, living or not."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if {int(path.parent.name), int(fields[1])} & set(processes):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def loaded(servers, folder, state, database_process):
    """Requests per second, the worst p99, and the CPU microseconds per call in servers and database."""
    urls, processes = zip(*servers, strict=True)
    before = np.array([cpu_seconds(processes), cpu_seconds([database_process])])
    with ThreadPoolExecutor(len(urls)) as threads:
        rates, _, slowest = np.transpose(list(threads.map(lambda url: wrk(url, folder, state), urls)))
    used = [cpu_seconds(processes), cpu_seconds([database_process])] - before
    return sum(rates), max(slowest), *(1e6 * used / (sum(rates) * sized(SECONDS, 1)))


@measurement(paths=["src"])
def under_load_together(name):
    found = {}
    with database() as (folder, url, process):
        places = {"SQLite": (Path(folder, "agent.sqlite"), 1)}
        places |= {str(count): (f"{url}?agent=of-{count}", count) for count in COUNTS}
        for label, (place, count) in places.items():
            new_agent(*AGENTS[name], place).close()
            with contextlib.ExitStack() as stack:
                command = "-m", "budgetrl", "serve", place, "--port", "0"
                servers = [stack.enter_context(running(*command)) for _ in range(count)]
                rounds = [loaded(servers, folder, STATES[name], process) for _ in range(1 + ROUNDS)]
            medians = np.median(rounds[1:], axis=0)  # Plans are frequent at first.
            found[label] = dict(zip(("rate", "p99", "servers", "database"), medians, strict=True))
    return found


@table("replicas")
def replicas_table():
    yield "agent", "servers", "requests per second", "÷ SQLite's", "p99", "CPU in servers", "in the database"
    for name in AGENTS:
        found = under_load_together(name)
        for label, each in found.items():
            rate, p99, in_servers, in_database = each.values()
            servers = "1 on SQLite" if label == "SQLite" else f"{label} on PostgreSQL"
            times = f"{p99:.0f} ms", f"{in_servers:.0f} µs", f"{in_database:.0f} µs" * (label != "SQLite")
            yield name, servers, f"{rate:,.0f}", f"{rate / found['SQLite']['rate']:.2f}", *times


class Balancer:
    """Sends each group of calls to a random replica, which takes one turn for it, as a server does."""

    def __init__(self, url, count, stack, *given, clock, **terms):
        brl.Agent(*given, **terms, clock=clock, journal=url, background=True).close()
        self._agents = [stack.enter_context(brl.Agent.resume(url, clock=clock)) for _ in range(count)]
        self._turn, self._rng = stack.enter_context(contextlib.ExitStack()), np.random.default_rng(0)
        self._calls = self._chosen = 0

    def __getattr__(self, call):
        if self._calls % CALLS_IN_A_TURN == 0:
            self._turn.close()
            self._chosen = self._rng.integers(len(self._agents))
            self._turn.enter_context(self._agents[self._chosen]._store.one_flush())
        self._calls += 1
        return getattr(self._agents[self._chosen], call)


@measurement("traffic, calendar")
def campaign_on(count, rates):
    world = fortnight(rates, SEED, sized(20_000, 100))
    with database() as (_, url, _), contextlib.ExitStack() as stack:

        def create(*given, **terms):
            if count == 1:
                return stack.enter_context(brl.Agent(*given, **terms))
            return Balancer(f"{url}?agent=campaign", count, stack, *given, **terms)

        share, spent, fullest = figures(world, play_fortnight(world, SEED, create))
    assert max(spent, fullest) <= 1 + 1e-9
    return {"share": share, "spent": spent}


@table("replicas-campaign")
def replicas_campaign_table():
    yield "rates", "one agent's share", "four replicas'", "part of the total that they spent"
    for rates in RATES:
        alone, shared = campaign_on(1, rates), campaign_on(4, rates)
        yield rates, f"{alone['share']:.3f}", f"{shared['share']:.3f}", f"{shared['spent']:.3f}"
