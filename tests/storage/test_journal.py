import contextlib
import multiprocessing
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from helpers import play

import budgetrl as brl
from budgetrl.agent import stores
from budgetrl.cli import main
from budgetrl.storage import journal, journal_reader, journal_tables

SPEC = brl.Spec(["a", "b"], ["x", "y"], 4, (0, 1), 1.0)


def new_agent(path, budget=10):
    return brl.Agent(SPEC, 1000, budget=budget, algorithm="paced-q", journal=path)


def work_until_killed(path, diary, ready, seed):
    """Writes down each cost as it is really paid, and each observation once it is acknowledged."""
    stores._REPLAY = 2e-4
    rng, file = np.random.default_rng(seed), os.open(diary, os.O_WRONLY | os.O_APPEND)
    agent = brl.Agent.resume(path)
    os.write(ready, b"!")
    with contextlib.suppress(brl.BudgetExhausted):
        while True:
            key, cost, mark = int(rng.integers(3)), rng.integers(1, 9) / 8, rng.random()
            agent.act("a", episode=key)
            os.write(file, f"paid {cost}\n".encode())
            agent.observe(mark, cost, "a", episode=key)
            os.write(file, f"acknowledged {mark}\n".encode())


def kill_repeatedly(folder):
    path, diary, rng = folder / "journal", folder / "diary", np.random.default_rng(0)
    diary.touch()
    new_agent(path).close()
    for seed in range(100):
        listen, ready = os.pipe()
        if not (child := os.fork()):
            try:
                work_until_killed(path, diary, ready, seed)
            finally:
                os._exit(0)
        os.close(ready)
        assert os.read(listen, 1)
        time.sleep(rng.uniform(0, 0.05))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        paid = sum(
            float(line.split()[1]) for line in diary.read_text().splitlines() if line.startswith("paid")
        )
        with brl.Agent.resume(path) as agent:
            assert paid <= agent.spent[0] <= agent.budget[0]
            agent.adjust(budget=agent.spent[0] + rng.choice([2, 30]))  # Often little, so that it binds.


@pytest.mark.slow
def test_a_hundred_kills_lose_no_observation_and_never_overspend(tmp_path):
    # The forks happen in a process of their own, which has no threads.
    process = multiprocessing.get_context("spawn").Process(target=kill_repeatedly, args=(tmp_path,))
    process.start()
    process.join()
    assert process.exitcode == 0
    with brl.Agent.resume(tmp_path / "journal") as agent:
        agent.export_log(tmp_path / "log.parquet")
    lines = (tmp_path / "diary").read_text().splitlines()
    acknowledged = {float(line.split()[1]) for line in lines if line.startswith("ack")}
    assert len(acknowledged) > 30
    assert acknowledged <= set(pl.read_parquet(tmp_path / "log.parquet")["reward"])


@pytest.mark.parametrize(
    ("then", "spent"),
    [
        (lambda a: a.observe(1, 0.25, "b"), 0.25),
        (lambda a: a.cancel(), 0),
        (lambda a: (a.act("a"), a.cancel()), 1),
    ],
)
def test_an_unsettled_action_costs_the_most_unless_its_outcome_is_reported(tmp_path, then, spent):
    with new_agent(tmp_path / "j") as agent:
        agent.act("a")
    with brl.Agent.resume(tmp_path / "j") as agent:
        assert (agent.spent[0], agent.reserved[0]) == (1, 0)
        then(agent)
    with brl.Agent.resume(tmp_path / "j") as agent:
        assert agent.spent[0] == spent


def test_a_resumed_agent_equals_one_that_never_stopped_and_exports_its_log(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "_REPLAY", 0.01)
    problem = brl.problems.load("media-streaming")
    plain = brl.Agent(problem.spec, 40, budget=150)
    with brl.Agent(problem.spec, 40, budget=150, journal=tmp_path / "j") as agent:
        rows = play(agent, problem, 20)
    assert rows == play(plain, problem, 20)
    with brl.Agent.resume(tmp_path / "j") as agent:
        agent.export_log(tmp_path / "log.csv")
        assert play(agent, problem, 20, seed=1) == play(plain, problem, 20, seed=1)
    assert brl.fit(tmp_path / "log.csv", 10).logged_reward == pytest.approx(sum(row[4] for row in rows) / 20)


def test_a_second_process_is_refused(tmp_path):
    with new_agent(tmp_path / "j"):
        code = f"import budgetrl; budgetrl.Agent.resume({str(tmp_path / 'j')!r})"
        assert (
            "in use by another"
            in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
        )
    with pytest.raises(brl.InputError, match="already exists"):
        new_agent(tmp_path / "j")


def test_a_full_disk_is_a_clear_error_and_the_call_can_be_retried(tmp_path):
    with new_agent(tmp_path / "j", budget=10**4) as agent:
        agent.act("a"), agent.observe(1, 1, "a")
        steps, before = 1, resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "j-wal").stat().st_size + 50_000, before[1]))
        try:
            with pytest.raises(OSError, match="cannot write the journal"):  # noqa: PT012
                while True:
                    agent.act("a")
                    agent.observe(1, 1, "a")
                    steps += 1
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        if not agent.reserved.any():
            agent.act("a")
        agent.observe(1, 1, "a")
    with brl.Agent.resume(tmp_path / "j") as agent:
        assert agent.spent[0] == steps + 1


def test_a_save_that_does_not_fit_leaves_the_earlier_one(tmp_path):
    agent = new_agent(None)
    agent.save(tmp_path / "agent.zip")
    before, limits = (tmp_path / "agent.zip").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write"):
            agent.save(tmp_path / "agent.zip")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def run_sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: os.truncate(path, path.stat().st_size // 2), "damaged"),
        (lambda path: os.truncate(path, path.stat().st_size - 10), "damaged"),
        (lambda path: path.write_text("state,action\n" * 100), "not a budgetrl journal"),
        (lambda path: (path.unlink(), run_sql(path, "CREATE TABLE events (x)")), "not a budgetrl journal"),
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "newer budgetrl"),
    ],
)
def test_a_spoilt_journal_is_refused_and_left_alone(tmp_path, spoil, message):
    new_agent(tmp_path / "j").close()
    spoil(tmp_path / "j")
    before = (tmp_path / "j").read_bytes()
    with pytest.raises(brl.InputError, match=message):
        brl.Agent.resume(tmp_path / "j")
    assert (tmp_path / "j").read_bytes() == before


def step(agent, times=1):
    for _ in range(times):
        agent.act("a"), agent.observe(1, 1, "a")


def python(code, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True
    )
    return done.stdout.strip()


COUNT_EVENTS = (
    "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('SELECT count(*) FROM events'))"
)


@pytest.mark.parametrize("slip", [brl.Agent.resume, brl.Agent.load, brl.Policy.load])
def test_opening_a_journal_in_its_owners_process_loses_no_event(tmp_path, slip):
    if slip == brl.Policy.load and sys.platform != "linux":
        pytest.skip("only Linux has locks that outlast a plain open and close")
    with new_agent(path := tmp_path / "j", budget=100) as agent:
        for turn in range(1, 4):
            with pytest.raises(brl.InputError):
                slip(path)
            python(COUNT_EVENTS, path)  # Finding no lock, it would remove the write-ahead log as it leaves.
            step(agent)
            assert python(COUNT_EVENTS, path) == f"({2 * turn},)"


@pytest.mark.parametrize("opens_first", [False, True])
def test_another_programs_read_cursor_never_blocks_the_agent(tmp_path, monkeypatch, opens_first):
    monkeypatch.setattr(journal_reader, "PATIENCE", 0)
    with new_agent(tmp_path / "j", budget=100) as agent:
        step(agent, 3)
    with contextlib.ExitStack() as stack:
        agent = None if opens_first else stack.enter_context(brl.Agent.resume(tmp_path / "j"))
        cursor = stack.enter_context(contextlib.closing(sqlite3.connect(tmp_path / "j"))).cursor()
        cursor.execute("SELECT * FROM events").fetchone()
        step(agent := agent or stack.enter_context(brl.Agent.resume(tmp_path / "j")), 3)
        agent.close()
        assert len(cursor.fetchall()) == 5
    assert brl.Agent.resume(tmp_path / "j").spent[0] == 6


def test_an_old_or_frugal_sqlite_is_enough(tmp_path, monkeypatch):
    """It has no `serialize`, takes 999 values in a statement, and no value as large as a snapshot."""
    settings = []

    class Frugal(sqlite3.Connection):
        serialize = deserialize = None

        def close(self):
            settings.append(self.execute("PRAGMA fullfsync").fetchone()[0])
            super().close()

    def connect(path, /, **keywords):  # Since Python 3.15, the rest are keywords only.
        db = real(path, factory=Frugal, **keywords)
        db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1500)
        return db

    real = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.setattr(journal_tables, "_PIECE", 1000)
    monkeypatch.setattr(stores, "_REPLAY", 0)
    with new_agent(tmp_path / "j", budget=100) as agent:
        step(agent, 12)
    with journal.Journal(tmp_path / "j") as opened, opened.one_flush():
        assert opened.snapshot()[0] > 0
        assert len(opened.snapshot()[1]) > 1500
        for name in range(600):
            opened.add_request(str(name), b"", 200, b"")
    assert settings[-1] == 1
    assert brl.Agent.resume(tmp_path / "j").spent[0] == 12


def test_only_the_owner_can_read_a_new_file_and_a_rewrite_keeps_its_mode(tmp_path):
    umask = os.umask(0)
    try:
        with new_agent(tmp_path / "j") as agent:
            step(agent)
            writes = {"a.zip": agent.save, "a.csv": agent.export_log, "a.parquet": agent.export_log}
            for name, write in writes.items():
                write(tmp_path / name)
            assert main(["backup", str(tmp_path / "j"), str(tmp_path / "backup")]) == 0
            modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
            assert {"j", "j-wal", "backup", *writes} <= set(modes)
            assert set(modes.values()) == {0o600}
            for name, write in writes.items():
                (tmp_path / name).chmod(0o640)
                write(tmp_path / name)
                assert (tmp_path / name).stat().st_mode & 0o777 == 0o640
    finally:
        os.umask(umask)
