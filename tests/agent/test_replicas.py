"""Several agents in one process that share a journal in PostgreSQL."""

import contextlib
import threading
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from databases import PASSWORD, Relay, free_port
from helpers import Clock, learner_of

import budgetrl as brl
from budgetrl.agent import replanning
from budgetrl.agent.agent import agent_of
from budgetrl.agent.replicas import resumed
from budgetrl.cli import main

SPEC = brl.Spec(["poor", "good"], ["skip", "buy"], 1, (0, 9), 1, action_max_costs=[0, 1])
FEATURES = brl.Spec(
    brl.Features({"state": ["poor", "good"], "x": float}),
    ["skip", "buy"],
    1,
    (0, 9),
    1,
    action_max_costs=[0, 1],
)
BUY, START = [False, True], datetime(2030, 1, 7, 23, 30, tzinfo=UTC)


@pytest.fixture
def replicas(database):
    with contextlib.ExitStack() as agents:

        def opened(count, spec=SPEC, clocks=(None,), **terms):
            brl.Agent(
                spec, journal=(url := database.new_url()), clock=clocks[0], **{"episodes": 100} | terms
            ).close()
            each = (brl.Agent.resume(url, clock=clocks[i % len(clocks)]) for i in range(count))
            return url, *map(agents.enter_context, each)

        yield opened


@pytest.mark.parametrize("spec", [SPEC, pytest.param(FEATURES, marks=pytest.mark.slow)])
def test_three_replicas_make_the_decisions_and_the_plans_of_one_agent(spec, replicas, monkeypatch):
    def played(agents):
        rng, taken = np.random.default_rng(0), []
        for key, (first, second) in enumerate(rng.integers(3, size=(300, 2)) % len(agents)):
            state = str(rng.choice(["poor", "good"]))
            taken.append(
                agents[first].act(state if spec is SPEC else {"state": state, "x": key % 7}, episode=key)
                == "buy"
            )
            agents[second].observe(
                taken[-1] * rng.random() * (8 if state == "good" else 1), taken[-1], None, episode=key
            )
        return taken, len(plans)

    job, plans = replanning.planning_job, []
    monkeypatch.setattr(replanning, "planning_job", lambda *each: plans.append(1) or job(*each))
    alone = played([brl.Agent(spec, 300, budget=90)])
    plans.clear()
    assert played(replicas(3, spec, episodes=300, budget=90)[1:]) == alone


def test_only_one_replica_at_a_time_plans_in_the_background(replicas, monkeypatch):
    _, first, second = replicas(2, budget=50, background=True)
    job, plans, may_end = replanning.planning_job, [], threading.Event()

    def held_up(*each):
        plans.append(work := job(*each))
        return lambda: may_end.wait() and work()

    monkeypatch.setattr(replanning, "planning_job", held_up)
    for agent in [first, second] * 20:
        agent.observe(1, agent.act("good") == "buy", None)
    made_at = learner_of(first).plan.made_at
    may_end.set()
    while learner_of(first).plan.made_at == made_at or learner_of(second).plan.made_at == made_at:
        first.adjust(), second.adjust()
    assert (len(plans), learner_of(first).plan.made_at) == (1, learner_of(second).plan.made_at)


def test_threads_on_replicas_whose_clocks_differ_pass_no_cap(replicas):
    """One clock is still on the first day, and the others are on the second."""
    clocks = [Clock(START + timedelta(minutes=each)) for each in (0, 45, 50)]
    accounts, bought = {"small": {"budget": 7}, "large": {"budget": 99}}, []
    _, *agents = replicas(3, clocks=clocks, budget=99, period="day", period_budget=20, accounts=accounts)

    def drain(agent, day, account):
        with contextlib.suppress(brl.BudgetExhausted):
            while True:
                agent.act("good", BUY, key := threading.get_ident(), account=account)
                bought.append((day, account))
                agent.observe(1, 1, None, episode=key)

    threads = [
        threading.Thread(target=drain, args=(agent, i > 0, name))
        for i, agent in enumerate(agents)
        for name in accounts
    ]
    for step in ("start", "join"):
        for each in threads:
            getattr(each, step)()
    days, payers = map(list, zip(*bought, strict=True))
    assert (days.count(False), days.count(True), agents[0].spent[0]) == (20, 20, 40)
    assert payers.count("small") <= 7


def test_the_time_is_the_databases(replicas, monkeypatch):
    _, agent = replicas(1, period="day", period_budget=1)
    agent.act("good", BUY)
    monkeypatch.setattr(time, "time", lambda: 4e9)
    with pytest.raises(brl.BudgetExhausted):
        agent.act("good", BUY, "next")


def test_each_call_reaches_the_others(replicas):
    several = brl.Spec(["poor", "good"], ["skip", "buy"], 3, (0, 9), 1, action_max_costs=[0, 1])
    _, first, second = replicas(2, several, budget=9, episode_budget=2)
    for agent, other in ((first, second), (second, first)):
        agent.act("good", BUY, "visit")
        other.observe(1, 1, "good", episode="visit")
    with pytest.raises(brl.EpisodeBudgetExhausted):
        first.act("good", BUY, "visit")
    assert second.status()["exhausted"] == 1
    first.act("good", BUY), second.act("poor", BUY)  # With no key, each has an episode of its own.
    assert [each.open_episodes[None].state for each in (first, second)] == ["good", "poor"]
    first.adjust(
        spec=brl.Spec(["poor", "good", "new"], ["skip", "buy"], 3, (0, 9), 1, action_max_costs=[0, 1])
    )
    second.act_all({"id": ["a", "b"], "state": ["new", "good"]})
    first.erase("a")
    second.cancel("b")
    assert ("a" in second.open_episodes, second.status()["pending"]) == (False, 2)


@pytest.mark.parametrize("fate", ["before", "after"])
def test_a_call_that_is_cut_off_in_mid_commit_learns_its_fate(fate, database, replicas):
    (url, other), fates = replicas(1, budget=9), [fate]
    with (
        contextlib.closing(Relay(database, lambda: fates and fates.pop())) as relay,
        brl.Agent.resume(relay.for_url(url)) as agent,
    ):
        other.act("good", BUY, "visit")
        if fate == "before":
            with pytest.raises(ConnectionError, match="The call was not recorded"):
                agent.observe(5, 1, None, episode="visit")
        agent.observe(5, 1, None, episode="visit")
        assert (fates, agent.status()["reward"], other.status()["reward"]) == ([], 5, 5)


def test_a_long_turn_is_kept_alive(replicas, monkeypatch):
    monkeypatch.setattr("budgetrl.storage.postgres.STALL", 0.4)
    url, other = replicas(1, budget=9)
    with agent_of(store := resumed(url)) as agent, store.one_flush():
        agent.act("good", BUY)
        time.sleep(1)
    assert other.reserved[0] == 1


def test_a_database_that_lost_commits_spends_nothing_until_it_is_told_what_they_spent(database, replicas):
    url, agent = replicas(1, budget=9)
    for key in range(3):
        agent.act("good", BUY, key)
    database.execute(url, "DELETE FROM events WHERE id > 1")
    with brl.Agent.resume(url) as fresh:
        for each in (agent, fresh):
            with pytest.raises(brl.InputError, match="has lost calls"):
                each.act("good")
        assert main(["restore", url, url, "--spent", "2"]) == 0
        agent.act("good", BUY)
        assert (fresh.spent[0], fresh.reserved[0]) == (2, 2)


def test_a_backup_cannot_become_a_second_agent_in_the_database(database, replicas, tmp_path):
    url, _ = replicas(1, budget=9)
    assert main(["backup", url, str(tmp_path / "backup")]) == 0
    with pytest.raises(brl.InputError, match="already in the database as"):
        brl.Agent.restore(tmp_path / "backup", database.new_url(), spent=0)


def test_tables_of_a_later_version_are_refused(database, replicas):
    url, agent = replicas(1, budget=9)
    database.execute(url, "UPDATE home SET version = version + 1")
    with pytest.raises(brl.InputError, match="upgrade to a newer budgetrl"):
        agent.act("good")


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda url: url + "x", "there is no agent at postgresql://owner@127"),
        (lambda url: url.partition("?")[0], "must be like postgresql://"),
        (lambda url: url.replace("owner:", "owner:x"), "password authentication failed"),
        (lambda url: url.replace("owner:", "owner:x@"), "stray @"),
        (lambda url: url.replace("owner:", "owner:x/"), "stray @"),
        (lambda url: url.replace("owner:", "owner:%x"), "stray %"),
        (lambda url: url + f"&password={PASSWORD}&port={free_port()}", "cannot reach"),
    ],
)
def test_a_slip_in_the_url_is_named_without_the_password(slip, message, replicas):
    with pytest.raises((brl.InputError, ConnectionError), match=message) as caught:
        brl.Agent.resume(slip(replicas(0, budget=9)[0]))
    assert PASSWORD not in str(caught.value)


def after_a_loss(database, replicas):
    """Two replicas that have seen three calls, of which the database has lost two."""
    url, *agents = replicas(2, budget=9)
    for key in range(3):
        agents[0].act("good", BUY, key)
    assert agents[1].reserved[0] == 3
    database.execute(url, "DELETE FROM events WHERE id > 1")
    return url, *agents


@pytest.mark.parametrize("notice", ["reading", "closing", "after an erasure"])
def test_a_replica_that_outlives_a_loss_halts_the_agent_and_leaves_it_whole(notice, database, replicas):
    url, agent, _ = after_a_loss(database, replicas)
    with brl.Agent.resume(url) as fresh:
        if notice == "after an erasure":
            for key in "abc":
                fresh.act("good", [True, False], key)
            fresh.erase("a")
        if notice == "closing":
            agent._store._to_replay = 1.0
        else:
            assert agent.reserved[0] == 1
        agent.close()
        with pytest.raises(brl.InputError, match="has lost calls"):
            fresh.act("good")
    assert main(["restore", url, url, "--spent", "2"]) == 0


def test_one_restore_settles_a_loss_for_every_replica(database, replicas):
    url, first, second = after_a_loss(database, replicas)
    assert first.reserved[0] == 1
    assert main(["restore", url, url, "--spent", "2"]) == 0
    second.act("good", BUY)
    assert (first.spent[0], first.reserved[0]) == (2, 2)


def test_an_action_with_no_key_can_be_reported_after_a_copy(database, tmp_path):
    with brl.Agent(SPEC, 9, budget=9, journal=tmp_path / "file") as agent:
        agent.act("good", BUY)
    url = database.new_url()
    assert main(["copy", str(tmp_path / "file"), url]) == 0
    with brl.Agent.resume(url) as agent:
        agent.observe(1, 0.5, None)
        assert (agent.spent[0], agent.reserved[0]) == (0.5, 0)


def test_a_password_among_keywords_is_not_shown(capsys):
    assert main(["status", f"host=127.0.0.1 password={PASSWORD}"]) == 2
    assert "password=***" in capsys.readouterr().err
