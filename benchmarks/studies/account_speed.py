"""The time of a call as accounts grow in number."""

import contextlib
import tempfile
import time
from pathlib import Path

import numpy as np

import budgetrl as brl
from benchmarks.runner import measurement, sized, table
from benchmarks.timing import duration

COSTS, FEW, MANY, _TURNS = [0.0, 0.25, 0.5, 1.0], 10, 100_000, 20


def _seconds(agent, accounts, requests, turn):
    """On the processor, so that waiting for the disk hides nothing."""
    rng = np.random.default_rng(turn)
    states, payers, lucks = (rng.integers(each, size=requests).tolist() for each in (16, accounts, 10))
    asked, began = [*zip(states, map("account {}".format, payers), lucks, strict=True)], time.process_time()
    for state, payer, luck in asked:
        action = agent.act(state, account=payer)
        agent.observe(float(luck <= action + state % 4), COSTS[action], None)
    return time.process_time() - began


def _agent(accounts, requests):
    caps = {f"account {each}": {"budget": max(0.2 * requests / accounts, 2)} for each in range(accounts)}
    return brl.Agent(brl.Spec(16, 4, 1, (0, 1), 1.0, action_max_costs=COSTS), requests, accounts=caps)


def _in_turns(agents, requests, turns):
    """Seconds per request of each agent. They take turns, so that drift slows them alike."""
    seconds = [
        [_seconds(agent, accounts, requests // len(turns), turn) for accounts, agent in agents.items()]
        for turn in turns
    ]
    return np.sum(seconds, axis=0) / requests


@measurement(paths=["src"])
def timed():
    """In memory, and then with a journal, by when most accounts have a demand curve to be saved."""
    first, second = sized((200_000, 40_000), (100, 40))
    _seconds(_agent(1, 100), 1, 100, 0)  # It may compile.
    agents = {accounts: _agent(accounts, first + second) for accounts in (FEW, sized(MANY, 20))}
    in_memory = _in_turns(agents, first, range(_TURNS))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for accounts, agent in agents.items():
            agent.save(saved := Path(folder, "saved"))
            agents[accounts] = stack.enter_context(brl.Agent.load(saved, Path(folder, f"journal {accounts}")))
        return {
            "in memory": in_memory,
            "with a journal": _in_turns(agents, second, range(_TURNS, 2 * _TURNS)),
        }


@table("account-speed")
def speed_table():
    yield "`act` plus `observe`", f"{FEW} accounts", f"{MANY:,} accounts", "times as long"
    for title, (few, many) in timed().items():
        yield title, duration(few), duration(many), f"{many / few:.2f}"
