"""No backup, copy or saved file gives out money that its agent has already spent."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from datetime import UTC, datetime

import polars as pl
import pytest
from helpers import ROOT, Clock, buy_until_refused

import budgetrl as brl
from budgetrl.cli import main

SPEC = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1])
BUY = [False, True]


def buy(agent, times):
    for _ in range(times):
        agent.act(0, BUY), agent.observe(1, 1, 0)


def command(*words):
    return main([str(each) for each in words])


def with_sqlite(agent, journal, copy):
    with (
        contextlib.closing(sqlite3.connect(journal)) as live,
        contextlib.closing(sqlite3.connect(copy)) as to,
    ):
        live.backup(to)


COPYING = {
    "backup": lambda agent, journal, copy: command("backup", journal, copy),
    "save": lambda agent, journal, copy: agent.save(copy),
    "cp": lambda agent, journal, copy: shutil.copy(journal, copy),
    "sqlite": with_sqlite,
}


@pytest.mark.parametrize("how", COPYING)
@pytest.mark.parametrize("loss", ["none", "the file", "the folder"])
def test_a_stale_copy_acts_only_once_it_is_told_what_was_spent(tmp_path, how, loss):
    (folder := tmp_path / "live").mkdir()
    journal, copy = folder / "j", tmp_path / "copy"
    with brl.Agent(SPEC, 1000, budget=100, journal=journal) as agent:
        buy(agent, 8)
    with brl.Agent.resume(journal) as agent:
        COPYING[how](agent, journal, copy)
        buy(agent, 80)
    {"none": lambda: None, "the file": journal.unlink, "the folder": lambda: shutil.rmtree(folder)}[loss]()
    with (brl.Agent.load if how == "save" else brl.Agent.resume)(copy) as stale:
        assert stale.spent[0] == 8
        with pytest.raises(brl.InputError, match=r"budgetrl restore .* --spent|is a copy of"):
            stale.act(0, BUY)
    folder.mkdir(exist_ok=True)
    with brl.Agent.restore(copy, journal, spent=80) as restored:
        assert buy_until_refused(restored) == 12
        restored.export_log(tmp_path / "log.csv")
    assert len(pl.read_csv(tmp_path / "log.csv")) == 12 + 8 * (how != "save")
    assert brl.Agent.resume(journal).spent[0] == 100


def test_an_old_copy_put_in_the_journals_place_is_noticed(tmp_path):
    with brl.Agent(SPEC, 1000, budget=10, journal=(journal := tmp_path / "j")) as agent:
        buy(agent, 1)
    old = journal.read_bytes()
    with brl.Agent.resume(journal) as agent:
        buy(agent, 5)
    for file in tmp_path.glob("j*"):
        file.unlink()
    journal.write_bytes(old)
    with brl.Agent.resume(journal) as agent, pytest.raises(brl.InputError, match="may not know all"):
        agent.act(0)
    assert command("restore", journal, journal, "--spent", 5) == 0
    assert buy_until_refused(brl.Agent.resume(journal)) == 4


@pytest.mark.parametrize("moved", ["live/j", "live"])
def test_a_moved_journal_goes_on_beside_a_new_one_in_its_place(tmp_path, moved):
    (tmp_path / "live").mkdir()
    with brl.Agent(SPEC, 1000, budget=4, journal=tmp_path / "live/j") as agent:
        buy(agent, 1)
    shutil.copy(tmp_path / "live/j", tmp_path / "twin")
    (tmp_path / moved).rename(tmp_path / "old")
    (tmp_path / "live").mkdir(exist_ok=True)
    with (
        brl.Agent(SPEC, 1000, budget=5, journal=tmp_path / "live/j") as new,
        brl.Agent.resume(tmp_path / ("old/j" if moved == "live" else "old")) as old,
    ):
        assert (buy_until_refused(new), buy_until_refused(old)) == (5, 3)
    with pytest.raises(brl.InputError, match="is a copy of"):
        brl.Agent.resume(tmp_path / "twin").act(0)


def test_a_saved_agent_takes_over_from_an_idle_journal_that_knows_no_more(tmp_path):
    with brl.Agent(SPEC, 1000, budget=10, journal=tmp_path / "j") as agent:
        buy(agent, 3)
        agent.save(tmp_path / "first")
        brl.Agent.load(tmp_path / "first").save(tmp_path / "second")
        with pytest.raises(brl.InputError, match="in use"):
            brl.Agent.load(tmp_path / "second").act(0)
    assert buy_until_refused(brl.Agent.load(tmp_path / "second")) == 7
    with pytest.raises(brl.InputError, match="may not know all"):
        brl.Agent.load(tmp_path / "first", journal=tmp_path / "new")
    with pytest.raises(brl.InputError, match="may not know all"):
        brl.Agent.resume(tmp_path / "j").act(0)


KILLED = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute(f"PRAGMA journal_mode = {sys.argv[2]}"), db.execute("PRAGMA cache_size = 1")
db.execute("UPDATE snapshot SET archive = randomblob(100000)")
db.execute("BEGIN"), db.execute("UPDATE snapshot SET archive = zeroblob(1000000)")
os._exit(0)
"""


@pytest.mark.parametrize(("mode", "leftover"), [("WAL", "j-wal"), ("PERSIST", "j-journal")])
@pytest.mark.parametrize("first", ["nothing", "remove", "move"])
def test_what_a_kill_in_mid_commit_leaves_cannot_harm_the_backup(tmp_path, mode, leftover, first):
    journal, backup = tmp_path / "j", tmp_path / "backup"
    with brl.Agent(SPEC, 1000, budget=20, journal=journal) as agent:
        buy(agent, 5)
        command("backup", journal, backup)
        buy(agent, 5)
    subprocess.run([sys.executable, "-c", KILLED, journal, mode], check=True)
    assert (tmp_path / leftover).stat().st_size
    contents = backup.read_bytes()
    if first == "remove":
        journal.unlink()
    elif first == "move":
        backup = backup.rename(journal)
        with brl.Agent.resume(journal) as agent:
            assert agent.spent[0] == 5
    assert command("restore", backup, journal, "--spent", 5) == 0
    assert (tmp_path / "j.replaced-1" if first == "move" else backup).read_bytes() == contents
    assert buy_until_refused(brl.Agent.resume(journal)) == 10


def test_a_slip_in_a_restore_changes_nothing(tmp_path, capsys):
    journal, backup, other, notes = (tmp_path / name for name in ("j", "backup", "other", "notes"))
    brl.Agent(SPEC, 10, budget=1, journal=other).close()
    notes.write_text("mine")
    with brl.Agent(SPEC, 1000, budget=20, journal=journal) as agent:
        command("backup", journal, backup)
        buy(agent, 5)
        assert command("restore", backup, journal, "--spent", 5) == 2
    assert "in use" in capsys.readouterr().err
    before = {file: file.read_bytes() for file in (journal, backup, other, notes)}
    for words, cause in [
        ((backup, journal, "--spent", 2), "shows 3"),
        ((backup, journal, "--spent", -5), "at least 0"),
        ((backup, journal), "--spent"),
        ((journal, backup, "--spent", 5), "Name the backup first"),
        ((journal, other, "--spent", 5), "another journal"),
        ((journal, notes, "--spent", 5), "not a journal"),
        ((backup, tmp_path / "new", "--spent", 5), "both would spend"),
        ((backup, journal, "--spent", 5, "--period-spent", 1), "with a period"),
    ]:
        assert command("restore", *words) == 2
        assert cause in capsys.readouterr().err
    assert {file: file.read_bytes() for file in before} == before
    assert buy_until_refused(brl.Agent.resume(journal)) == 15


@pytest.mark.parametrize(("period_spent", "left_today"), [(None, 0), (4, 6)])
def test_a_restore_gives_no_period_its_cap_again(tmp_path, period_spent, left_today):
    clock, journal = Clock(datetime(2030, 1, 7, 12, tzinfo=UTC)), tmp_path / "j"
    with brl.Agent(SPEC, period="day", period_budget=10, budget=30, journal=journal, clock=clock) as agent:
        command("backup", journal, tmp_path / "backup")
        buy(agent, 10), clock.advance(days=1), buy(agent, 4)
    journal.unlink()
    agent = brl.Agent.restore(tmp_path / "backup", journal, spent=14, period_spent=period_spent, clock=clock)
    assert buy_until_refused(agent) == left_today
    clock.advance(days=1)
    assert buy_until_refused(agent) == 10


def test_a_restore_gives_no_open_episode_its_cap_again(tmp_path):
    spec = brl.Spec(1, 2, 20, (0, 1), 1, action_max_costs=[0, 1])
    with brl.Agent(spec, 100, episode_budget=12, journal=tmp_path / "j") as agent:
        buy(agent, 4), agent.save(tmp_path / "saved"), buy(agent, 5)
    assert buy_until_refused(brl.Agent.restore(tmp_path / "saved", tmp_path / "j", spent=5)) == 3


def test_a_version_2_copy_is_found_stale_once_its_journal_has_gone_on(tmp_path):
    for name in ("j", "copy"):
        shutil.copy(ROOT / "tests/saved/v2-endless/journal.sqlite", tmp_path / name)
    with brl.Agent.resume(tmp_path / "j") as agent:
        agent.act(0)
    with pytest.raises(brl.InputError, match="is a copy of"):
        brl.Agent.resume(tmp_path / "copy").act(0)


def test_a_second_restore_corrects_a_mistyped_amount_and_retires_the_first(tmp_path):
    journal, backup = tmp_path / "j", tmp_path / "backup"
    with brl.Agent(SPEC, 1000, budget=20, journal=journal) as agent:
        command("backup", journal, backup)
        buy(agent, 5)
    journal.unlink()
    assert command("restore", backup, journal, "--spent", 500) == 0
    assert command("restore", backup, journal, "--spent", 5) == 0
    with brl.Agent.resume(tmp_path / "j.replaced-1") as first, pytest.raises(brl.InputError):
        first.act(0)
    assert buy_until_refused(brl.Agent.resume(journal)) == 15


def test_one_backup_cannot_be_put_to_work_twice(tmp_path):
    with brl.Agent(SPEC, 1000, budget=20, journal=tmp_path / "j"):
        command("backup", tmp_path / "j", backup := tmp_path / "backup")
    (tmp_path / "j").unlink()
    assert command("restore", backup, tmp_path / "first", "--spent", 0) == 0
    assert command("restore", backup, tmp_path / "second", "--spent", 0) == 2
    assert command("restore", backup, backup, "--spent", 0) == 2
    assert buy_until_refused(brl.Agent.resume(tmp_path / "first")) == 20


def test_a_crashed_journal_that_is_moved_without_its_log_says_where_its_events_are(tmp_path):
    (live := tmp_path / "live").mkdir()
    with brl.Agent(SPEC, 1000, budget=20, journal=live / "j") as agent:
        buy(agent, 5)
        left = {name: (live / name).read_bytes() for name in ("j", "j-wal")}
    (live / "j").unlink()
    (live / "moved").write_bytes(left["j"]), (live / "j-wal").write_bytes(left["j-wal"])
    with brl.Agent.resume(live / "moved") as agent, pytest.raises(brl.InputError, match="move it back"):
        agent.act(0)
    (live / "moved").rename(live / "j")
    assert buy_until_refused(brl.Agent.resume(live / "j")) == 15


def test_a_restore_keeps_to_all_that_a_readable_journal_shows(tmp_path):
    clock, journal, backup = Clock(datetime(2030, 1, 7, 12, tzinfo=UTC)), tmp_path / "j", tmp_path / "backup"
    with brl.Agent(SPEC, period="day", period_budget=10, budget=99, journal=journal, clock=clock) as agent:
        command("backup", journal, backup)
        buy(agent, 3), agent.act(0, BUY), agent.adjust(budget=6)
    for amounts, cause in [({"spent": 3}, "as spent"), ({"spent": 4, "period_spent": 0}, "as period_spent")]:
        with pytest.raises(brl.InputError, match=cause):
            brl.Agent.restore(backup, journal, clock=clock, **amounts)
    assert buy_until_refused(brl.Agent.restore(backup, journal, spent=4, clock=clock)) == 2


def test_a_floor_that_was_lifted_after_the_backup_stays_lifted(tmp_path):
    with brl.Agent(SPEC, 100, budget=80, quota=50, min_return=0.5, journal=tmp_path / "j") as agent:
        agent.save(tmp_path / "backup")
        agent.adjust(quota=0)
    with brl.Agent.restore(tmp_path / "backup", tmp_path / "j", spent=0) as agent:
        assert [each["name"] for each in agent.status()["floors"]] == ["min_return"]
