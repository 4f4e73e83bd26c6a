"""One contract for both stores: all that an agent does with a journal, whichever holds it."""

import contextlib
import itertools
import json
import os
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from helpers import Clock

import budgetrl as brl
from budgetrl.agent import stores
from budgetrl.agent.agent import agent_of
from budgetrl.agent.replicas import resumed
from budgetrl.cli import main

SPEC = brl.Spec(["new", "loyal"], ["skip", "buy"], 1, (0, 9), 1, action_max_costs=[0, 1])
BUY, START = [False, True], datetime(2030, 1, 7, tzinfo=UTC)
STORES = "sqlite", "postgres"


@pytest.fixture
def place_in(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = (str(tmp_path / f"journal {n}") for n in itertools.count())
    return lambda store: next(files) if store == "sqlite" else request.getfixturevalue("database").new_url()


@pytest.fixture(params=STORES)
def place(request, place_in):
    return place_in(request.param)


def buy(agent, *keys, cost=1):
    for key in keys:
        agent.act("new", BUY, key)
        agent.observe(2, cost, None, episode=key)


def buys_left(agent):
    with contextlib.suppress(brl.BudgetExhausted):
        for bought in itertools.count():  # noqa: B007
            buy(agent, "more")
    return bought


def keys_in(place):
    assert main(["export", place, "log.csv"]) == 0
    return pl.read_csv("log.csv", infer_schema=False)["key"].to_list()


@pytest.mark.parametrize("snapshots", [False, True])
def test_a_resumed_agent_has_all_that_was_acknowledged(place, snapshots, monkeypatch):
    monkeypatch.setattr(stores, "_REPLAY", 0 if snapshots else 99)
    clock, keys = Clock(START), ["'; DROP TABLE events; -- %s ? @", ("é", 7), "\0"]
    with brl.Agent(SPEC, 100, budget=10, period="day", period_budget=8, journal=place, clock=clock) as agent:
        buy(agent, *keys)
        agent.act("loyal", BUY, "open")
        agent.adjust(budget=12)
        before = agent.status()
    with pytest.raises(brl.InputError, match="is closed"):
        agent.cancel("open")
    with pytest.raises(brl.InputError, match="already exists"):
        brl.Agent(SPEC, 100, budget=99, journal=place)
    with brl.Agent.resume(place, clock=clock) as agent:
        assert [agent.status()[name] for name in ("reward", "chosen")] == [before["reward"], before["chosen"]]
        agent.observe(1, 0.5, None, episode="open")
        agent.amend(keys[1], cost=0.5)
        assert buys_left(agent) == 5
        clock.advance(days=1)
        assert buys_left(agent) == 4


def test_a_failed_flush_leaves_nothing_and_a_refused_call_loses_no_other(place):
    brl.Agent(SPEC, 100, budget=10, journal=place).close()
    with agent_of(store := resumed(place)) as agent:
        with contextlib.suppress(KeyboardInterrupt), store.one_flush():
            buy(agent, 1)
            raise KeyboardInterrupt
        with store.one_flush():
            buy(agent, 2)
            with pytest.raises(brl.InputError, match="lacks the state"):
                agent.adjust(spec=brl.Spec(["new"], ["skip", "buy"], 1, (0, 9), 1))
            buy(agent, 3)
    assert keys_in(place) == ["2", "3"]


def test_a_reply_is_kept_under_its_id_with_its_flush(place):
    brl.Agent(SPEC, 100, budget=10, journal=place).close()
    with contextlib.closing(store := resumed(place)):
        journal = store.journal
        with store.one_flush():
            journal.expect_requests(["a", "b"])
            journal.add_request("a", b"\0digest", 200, b"\xffreply")
            assert (journal.earlier_request("a")[1], journal.earlier_request("b")) == (200, None)
        with store.one_flush():
            assert tuple(journal.earlier_request("a")) == (b"\0digest", 200, b"\xffreply")


def test_the_commands_take_either_and_show_no_password(place, tmp_path, capsys):
    (tmp_path / "agent.toml").write_text(
        "states=['new']\nactions=['skip','buy']\nreward_range=[0,9]\nmax_cost=1\nepisodes=50\nbudget=9"
    )
    assert [main(["init", place, "--config", "agent.toml"]) for _ in range(2)] == [0, 2]
    with brl.Agent.resume(place) as agent:
        buy(agent, "ann", "bob", "cy")
        agent.save("saved.zip")
    for command in ("erase --episode bob", "backup backup.sqlite", "status", "report --out page.html"):
        name, *options = command.split()
        assert main([name, place, *options]) == 0
    assert keys_in(place) == keys_in("backup.sqlite") == ["ann", None, "cy"]
    assert (main(["solve", place]), main(["status", place, place]), main(["fit", place])) == (2, 2, 2)
    assert "s3cret" not in "".join(capsys.readouterr()) + (tmp_path / "page.html").read_text()
    assert main(["status", place, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["costs"]["cost"]["spent"] == 3
    assert brl.Agent(SPEC, 9, budget=9, warm_start=place).spent[0] == 0
    for copy in (brl.Agent.load("saved.zip"), brl.Agent.resume("backup.sqlite")):
        with copy, pytest.raises(brl.InputError, match="may not know all|is a copy|has been moved|is in use"):  # noqa: RUF043
            copy.act("new")


@pytest.mark.parametrize(
    "route", [("sqlite", "postgres", "sqlite"), ("postgres", "postgres"), ("sqlite", "sqlite")]
)
def test_a_copy_has_everything_and_only_the_newest_may_spend(route, place_in):
    places = [*map(place_in, route)]
    with brl.Agent(SPEC, 100, budget=10, journal=places[0]) as agent:
        buy(agent, "first")
        agent.act("new", BUY, "open")
    for source, target in itertools.pairwise(places):
        assert [main(["copy", source, each]) for each in (source, target, place_in("sqlite"))] == [2, 0, 2]
        with (
            brl.Agent.resume(source) as old,
            pytest.raises(brl.InputError, match=r"moved|taken its place|is a copy"),
        ):
            old.act("new")
    with brl.Agent.resume(places[-1]) as agent:
        agent.observe(0, 1, None, episode="open")
        agent.amend("first", cost=0)
        assert buys_left(agent) == 9
    assert keys_in(places[-1])[:2] == ["first", "open"]


def test_a_backup_is_restored_into_either(place, place_in):
    with brl.Agent(SPEC, 100, budget=10, journal=(old := place_in("sqlite"))) as agent:
        buy(agent, 1, 2)
    assert main(["backup", old, "backup.sqlite"]) == 0
    assert main(["restore", "backup.sqlite", place, "--spent", "3"]) == 2  # The original is still there.
    os.remove(old)
    with brl.Agent.restore("backup.sqlite", place, spent=3) as agent:
        assert buys_left(agent) == 5


def test_old_events_are_archived_while_the_agent_runs_and_it_forgets_nothing(place, monkeypatch, caplog):
    monkeypatch.setattr(stores, "_REPLAY", 0)
    monkeypatch.setattr(stores, "_REPLAY_PER_SNAPSHOT", 0)
    clock = Clock(START)
    with brl.Agent(SPEC, 100, budget=20, journal=place, clock=clock, feedback_window=timedelta(1)) as agent:
        for day in range(10):
            buy(agent, day)
            agent.amend(day, reward=3)
            clock.advance(days=1)
        assert main(["archive", place, "old.sqlite", "--keep-days", "3"]) == 0
        buy(agent, 10)
        with pytest.raises(brl.InputError, match="holds no observed step"):
            agent.amend(2, cost=0)
        agent.amend(7, cost=0)
    assert (keys_in("old.sqlite"), keys_in(place)) == ([*"0123456789"], [*"6789", "10"])
    assert "lacks the steps that were archived" in caplog.text
    assert main(["archive", place, "none.sqlite", "--keep-days", "0"]) == 0
    assert keys_in(place) == ["8", "9", "10"]  # Twice the feedback window stays.
    assert main(["report", place, "--out", "page.html"]) == 0
    with brl.Agent.resume(place, clock=clock) as agent:
        assert (agent.status()["reward"], buys_left(agent)) == (32, 10)


def test_an_archive_leaves_an_open_episode_whole_and_erasing_says_what_it_cannot_reach(
    place, monkeypatch, caplog
):
    monkeypatch.setattr(stores, "_REPLAY", 0)
    monkeypatch.setattr(stores, "_REPLAY_PER_SNAPSHOT", 0)
    clock = Clock(START)
    with brl.Agent(SPEC, 100, budget=20, journal=place, clock=clock) as agent:
        for day in range(5):
            agent.act("new", BUY, day) if day == 1 else buy(agent, day)
            clock.advance(days=1)
        assert main(["archive", place, "old.sqlite", "--keep-days", "0"]) == 0
        agent.observe(2, 1, None, episode=1)
        assert sorted(keys_in(place)) == [*"1234"]
        with pytest.raises(brl.InputError, match="archived are not erased"):
            agent.erase(0)
        agent.erase(2)
    assert "archived are not erased" in caplog.text
