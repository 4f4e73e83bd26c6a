"""No fork, copy, exception or signal lets more than the budget be spent, or spoils a journal."""

import contextlib
import copy
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys

import pytest
from helpers import interrupted_at, learners

import budgetrl as brl
from budgetrl.agent import stores

BUYING = brl.Spec(1, ["buy"], 1, (0, 1), 1.0)
SPEC = brl.Spec(["a", "b"], ["x", "y"], 3, (0, 1), 1.0)


def drain(agent):
    spent = 0
    with contextlib.suppress(brl.BudgetExhausted):
        while True:
            agent.act(0)
            spent += 1
            agent.observe(1, 1, 0)
    return spent


def in_a_process_without_threads(work, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def fork_three_workers(journal):
    agent = brl.Agent(BUYING, 1000, budget=100, journal=journal)
    for _ in range(3):
        if not (child := os.fork()):
            try:
                drain(agent)
            except brl.InputError as error:
                agent.close()
                os._exit(0 if "forked copy" in str(error) and agent.spent[0] == 0 else 1)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    if journal:
        with pytest.raises(brl.InputError, match="in use"):
            brl.Agent.resume(journal)
    assert drain(agent) == 100
    agent.close()
    assert not journal or brl.Agent.resume(journal).spent[0] == 100


@pytest.mark.parametrize("has_journal", [False, True])
def test_a_forked_copy_refuses_to_act(tmp_path, has_journal):
    in_a_process_without_threads(fork_three_workers, tmp_path / "j" if has_journal else None)


def die_before_a_worker(journal):
    listen, finish = os.pipe()
    if not (owner := os.fork()):
        agent = brl.Agent(BUYING, 1000, budget=100, journal=journal)
        agent.act(0)
        if not os.fork():
            os.close(finish)
            os.read(listen, 1)
        os._exit(0)
    os.waitpid(owner, 0)
    try:
        for _ in range(500):  # The worker lets go of the lock as it starts.
            with contextlib.suppress(brl.InputError):
                assert brl.Agent.resume(journal).spent[0] == 1
                return
            os.sched_yield()
        raise AssertionError("the journal stayed locked")
    finally:
        os.close(finish)


@pytest.mark.slow
def test_a_worker_that_outlives_the_owner_does_not_keep_the_journal_locked(tmp_path):
    in_a_process_without_threads(die_before_a_worker, tmp_path / "j")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickle.dumps])
def test_an_agent_cannot_be_copied_or_sent_to_a_worker(duplicate):
    with pytest.raises(TypeError, match="spend its budget again"):
        duplicate(brl.Agent(BUYING, 10, budget=5))


def test_copying_the_journal_does_not_let_a_second_process_in(tmp_path):
    (folder := tmp_path / "live").mkdir()
    with brl.Agent(BUYING, 1000, budget=100, journal=folder / "j") as agent:
        agent.act(0)
        shutil.copytree(folder, tmp_path / "backup")
        code = f"import budgetrl; budgetrl.Agent.resume({str(folder / 'j')!r})"
        assert (
            "in use by" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
        )


def test_a_second_writer_that_gets_past_the_lock_still_cannot_spend_twice(tmp_path):
    first, paid = brl.Agent(BUYING, 1000, budget=9, journal=tmp_path / "j"), 0
    (tmp_path / "j.lock").unlink()
    agents = [first, brl.Agent.resume(tmp_path / "j")]
    for turn in range(60):
        with contextlib.suppress(brl.InputError, brl.BudgetExhausted):
            agents[turn // 2 % 2].act(0, episode=turn)
            paid += 1
    assert paid == 9


def summary(agent):
    money = agent.spent[0] + agent.reserved[0]
    return (
        money,
        agent.budget[0],
        agent.episodes_played,
        agent.open_episodes,
        agent.policy.probabilities().tolist(),
    )


CALLS = {
    "act": lambda agent: agent.act("b", [0, 1], episode="new"),
    "observe": lambda agent: agent.observe(1, 0.25, "b", episode="out"),
    "observe the end": lambda agent: agent.observe(1, 0.25, None, True, episode="out"),
    "cancel": lambda agent: agent.cancel("out"),
    "abandon": lambda agent: agent.abandon("out"),
    "adjust": lambda agent: agent.adjust(budget=9),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.slow
def test_memory_and_journal_agree_after_an_interrupt_at_any_line(tmp_path, monkeypatch, call):
    monkeypatch.setattr(stores, "_REPLAY", 0)
    outcomes = set()
    for line in range(0, 10**4, 3):
        agent = brl.Agent(SPEC, 10, budget=5, algorithm="paced-q", journal=tmp_path / str(line))
        agent.act("a", episode="out")
        before = summary(agent)
        was_interrupted = interrupted_at(line, lambda agent=agent: CALLS[call](agent))
        outcomes.add(summary(agent) == before)
        for repair in (CALLS[call], lambda agent: agent.abandon("new")):
            with contextlib.suppress(brl.InputError):
                repair(agent)
        agent.close()
        with brl.Agent.resume(tmp_path / str(line)) as resumed:
            assert summary(resumed) == summary(agent)
        if not was_interrupted:
            break
    assert outcomes == {True, False}


@pytest.mark.slow
def test_a_signal_handler_may_read_and_save_in_the_middle_of_a_call(tmp_path):
    with brl.Agent(SPEC, 100, budget=500, algorithm="paced-q", journal=tmp_path / "j") as agent:
        for line in range(0, 120, 2):
            for call in (lambda: agent.act("a"), lambda: agent.observe(1, 0.5, "a")):
                interrupted_at(line, call, lambda: agent.save(tmp_path / "saved"))
            assert brl.Agent.load(tmp_path / "saved").spent[0] <= agent.spent[0] == (line + 2) / 4
    assert summary(brl.Agent.resume(tmp_path / "j")) == summary(agent)


def test_nothing_is_written_over_a_journal(tmp_path):
    with brl.Agent(BUYING, 10, budget=5, journal=tmp_path / "j") as agent:
        for write in (agent.save, agent.export_log, agent.policy.save):
            with pytest.raises(brl.InputError, match="is an agent's journal"):
                write(tmp_path / "j")
        assert drain(agent) == 5
        agent.save(tmp_path / "saved")
    with pytest.raises(brl.InputError, match=r"with Agent\.resume"):
        brl.Agent.load(tmp_path / "j")
    with pytest.raises(brl.InputError, match=r"use Agent\.load"):
        brl.Agent.resume(tmp_path / "saved")


@pytest.mark.parametrize("name", learners("paced-model", "paced-q"))
def test_a_refused_act_with_a_mask_changes_nothing(tmp_path, name):
    spec = brl.Spec(1, ["skip", "buy"], 1, (0, 1), 1.0, action_max_costs=[0, 1])
    with brl.Agent(spec, 10, budget=0.5, algorithm=name, journal=tmp_path / "j") as agent:
        agent.save(tmp_path / "before")
        with pytest.raises(brl.BudgetExhausted):
            agent.act(0, mask=[0, 1])
    assert (
        summary(agent)
        == summary(brl.Agent.resume(tmp_path / "j"))
        == summary(brl.Agent.load(tmp_path / "before"))
    )


def test_a_state_that_returns_after_many_half_lives_can_be_saved(tmp_path):
    agent = brl.Agent(brl.Spec(2, 1, 1, (0, 1), 1.0), 100, cost_limit=1, half_life=1)
    for state, reward in [(1, 0.7), *[(0, 0.5)] * 60, (1, 0.1)]:
        agent.act(state), agent.observe(reward, 0, state)
    agent.save(tmp_path / "saved")
    assert summary(brl.Agent.load(tmp_path / "saved")) == summary(agent)
