"""Replicas of the server drain their budgets while they and their database fail in every way that we know."""

import collections
import concurrent.futures
import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time

import polars as pl
import pytest
import urllib3
from databases import PASSWORD, Database, Relay, free_port

import budgetrl as brl

SPEC = brl.Spec(1, ["buy"], 3, (0, 1), 1)
BUDGET, ACCOUNTS, EPISODE_BUDGET = 1500, {"small": 200, "large": 1400}, 2
# A paused replica loses its turn after two seconds here, and each has a wall clock that is off by days.
REPLICA = (
    "import sys, time; from budgetrl.storage import postgres; from budgetrl.cli import main; "
    "postgres.STALL = 2; real = time.time; time.time = lambda: real() + 1e5 * int(sys.argv[1]); "
    "sys.exit(main(sys.argv[2:]))"
)
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {'t' * 32}"}


class Replicas:
    def __init__(self, url, log):
        self._url, self._log, self.ports = url, log, [free_port() for _ in range(3)]
        self.processes, self._pool = (
            [*map(self.started, range(3))],
            urllib3.PoolManager(maxsize=8, retries=False),
        )

    def started(self, i):
        command = sys.executable, "-c", REPLICA, str(i - 1), "serve", self._url, "--port", str(self.ports[i])
        return subprocess.Popen(
            command, env=os.environ | {"BUDGETRL_TOKEN": "t" * 32}, stdout=self._log, stderr=self._log
        )

    def call(self, rng, name, **body):
        """As behind a load balancer: each try goes to any replica, with the same id."""
        body, deadline = json.dumps(body | {"id": f"{rng.getrandbits(64):x}"}), time.monotonic() + 120
        while time.monotonic() < deadline:
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                url = f"http://127.0.0.1:{rng.choice(self.ports)}/{name}"
                if (
                    reply := self._pool.request("POST", url, body, headers=HEADERS, timeout=0.5)
                ).status != 503:
                    return reply.json()
            time.sleep(0.02)
        raise TimeoutError(name)


def drain(replicas, seed, paid):
    rng, open_accounts = random.Random(seed), [*ACCOUNTS]
    for number in itertools.count():
        key, account = f"{seed}-{number}", rng.choice(open_accounts)
        for _ in range(SPEC.horizon):
            error = replicas.call(rng, "act", episode=key, state=0, account=account).get("error")
            if error:
                break
            paid.append(step := (key, account, rng.randint(4, 8) / 8, rng.random()))
            assert (
                replicas.call(rng, "observe", episode=key, cost=step[2], reward=step[3], next_state=0) == {}
            )
        assert error in (None, "episode_budget_exhausted", "account_budget_exhausted", "budget_exhausted")
        if error == "account_budget_exhausted":
            open_accounts.remove(account)
        if error == "budget_exhausted" or not open_accounts:
            return


def strike(fault, replicas, database, rng):
    process = replicas.processes[i := rng.randrange(3)]
    if fault == "kill":
        process.kill(), process.wait()
        replicas.processes[i] = replicas.started(i)
    elif fault == "crash":
        database.crash(), database.start()
    else:  # It is paused until it is caught in its turn, and then until the others have gone on without it.
        in_turn = "SELECT 1 FROM pg_stat_activity WHERE state = 'idle in transaction'"
        in_turn += " AND state_change < now() - interval '0.1 s'"
        for process in replicas.processes * 10:
            process.send_signal(signal.SIGSTOP), time.sleep(0.15)
            if is_caught := database.execute(database.new_url(), in_turn):
                time.sleep(3)
            process.send_signal(signal.SIGCONT), time.sleep(rng.random() / 20)
            if is_caught:
                return "pause in a turn"
    return fault


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0])
def test_no_cap_is_passed_and_no_outcome_lost_or_counted_twice(seed, tmp_path):
    rng, paid, faults = random.Random(seed), [], collections.Counter()

    def fate():
        found = rng.choices([None, "before", "after"], [200, 1, 1])[0]
        faults[found] += 1
        return found

    with (
        Database() as database,
        contextlib.closing(Relay(database, fate)) as relay,
        open(tmp_path / "log", "w") as log,
    ):
        accounts, caps = (
            {name: {"budget": each} for name, each in ACCOUNTS.items()},
            {"budget": BUDGET, "episode_budget": EPISODE_BUDGET},
        )
        with brl.Agent(
            SPEC,
            2000,
            **caps,
            period="year",
            period_budget=BUDGET - 100,
            accounts=accounts,
            journal=(url := database.new_url()),
        ) as agent:
            agent.act(0), agent.cancel()  # The replicas need then compile nothing.
        replicas = Replicas(relay.for_url(url), log)
        try:
            with concurrent.futures.ThreadPoolExecutor(6) as clients:
                draining = [clients.submit(drain, replicas, 6 * seed + each, paid) for each in range(6)]
                for number, fault in enumerate(["kill", "pause", "crash"] * 2, 1):
                    while len(paid) < 200 * number and not all(each.done() for each in draining):
                        time.sleep(0.01)
                    faults[strike(fault, replicas, database, rng)] += 1
                    for i, each in enumerate(
                        replicas.processes
                    ):  # One that starts with no database gives up.
                        replicas.processes[i] = each if each.poll() is None else replicas.started(i)
                [each.result() for each in draining]
        finally:
            for each in replicas.processes:
                each.kill(), each.wait()
        with brl.Agent.resume(url) as agent:
            agent.export_log(tmp_path / "log.parquet")
            status = agent.status()

    tally = pl.DataFrame(paid, ["key", "account", "cost", "reward"], orient="row")
    assert min(faults[each] for each in ("kill", "crash", "pause in a turn", "before", "after")) > 0
    assert 0.99 * (BUDGET - 100) <= tally["cost"].sum() == status["costs"]["cost"]["spent"] <= BUDGET - 100
    assert all(own <= ACCOUNTS[name] for name, own in tally.group_by("account").agg(pl.sum("cost")).rows())
    assert tally.group_by("key").agg(pl.sum("cost"))["cost"].max() <= EPISODE_BUDGET
    assert sorted(pl.read_parquet(tmp_path / "log.parquet").select(tally.columns).rows()) == sorted(paid)
    assert (status["pending"], PASSWORD in (tmp_path / "log").read_text()) == (0, False)
