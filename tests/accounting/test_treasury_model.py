"""Any calls, interrupts, kills and restarts keep an agent equal to a plain model of its treasury."""

import contextlib
import os
import signal
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import pytest
from helpers import interrupted_at
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import budgetrl as brl

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]

# Powers of two add up exactly, so the model needs no rounding.
WORST, HORIZON = [0, 0.5, 2], 3
SPEC = brl.Spec(2, 3, HORIZON, (0, 1), 2, action_max_costs=WORST)
keys, quarters = st.integers(0, 3), st.integers(0, 4).map(lambda count: count / 4)
# What strikes a call, before which of the package's lines.
mishaps = st.none() | st.tuples(st.sampled_from(["interrupt", "kill"]), st.integers(0, 400))


@dataclass
class Treasury:
    """Each call returns the error that it must raise, or None."""

    budget: float
    spent: float = 0
    earned: float = 0
    started: int = 0
    steps: dict = field(default_factory=dict)
    pending: dict = field(default_factory=dict)  # each action, and what is reserved for it
    in_doubt: set = field(default_factory=set)
    # What the present journal holds: its rows of [reward, cost], the one that each key's `amend` would reach
    # and whether that is lost, and its keys.
    log: list | None = None
    last: dict = field(default_factory=dict)
    known: set = field(default_factory=set)
    observed: set = field(default_factory=set)  # the keys whose latest episode has an observed step in it

    def committed(self):
        return self.spent + sum(amount for _, amount in self.pending.values())

    def figures(self):
        spent = self.spent + sum(self.pending[key][1] for key in self.in_doubt)
        episodes = {key: (step, self.pending.get(key, [None])[0]) for key, step in self.steps.items()}
        return self.budget, spent, self.committed() - spent, self.earned, self.started, episodes

    def begin_journal(self, has_one):
        self.log, self.last, self.known = [] if has_one else None, {}, set()
        self.observed = set()

    def act(self, key, mask, bounds, action):
        if key in self.pending:
            return brl.InputError
        self.known.add(key)
        fitting = [
            a for a in range(3) if mask[a] and (bounds[a] == 0 or self.committed() + bounds[a] <= self.budget)
        ]
        if not fitting:
            return brl.BudgetExhausted
        assert action in fitting
        self.started += key not in self.steps
        self.observed -= {key} - set(self.steps)
        self.pending[key], self.steps[key] = (action, bounds[action]), self.steps.get(key, 0)
        return None

    def settle(self, key, row, advance, ends):
        if key not in self.pending:
            return brl.InputError
        del self.pending[key]
        self.in_doubt.discard(key), self.known.add(key)
        if row:
            self.earned, self.spent = self.earned + (row[0] or 0), self.spent + row[1]
        if row and self.log is not None:
            self.log.append(row)
            self.last |= {key: (row, not advance)} if advance or key not in self.observed else {}
        self.observed |= {key} if advance and self.log is not None else set()
        self.steps[key] += advance
        if ends or self.steps[key] == HORIZON:
            del self.steps[key]
        return None

    def cancel(self, key):
        is_first = key in self.pending and self.steps[key] == 0
        self.started -= is_first
        return self.settle(key, None, 0, is_first)

    def abandon(self, key):
        if key in self.pending:
            return self.settle(key, [None, self.pending[key][1]], 0, True)
        if self.steps.pop(key, None) is None:
            return brl.InputError
        return self.known.add(key)

    def amend(self, key, reward, cost):
        row, is_lost = self.last.get(key, (None, False))
        if row is None or reward is cost is None or (is_lost and reward is not None):
            return brl.InputError
        old_reward, old_cost = row
        row[:] = old_reward if reward is None else reward, old_cost if cost is None else cost
        self.earned += (row[0] or 0) - (old_reward or 0)
        self.spent += row[1] - old_cost
        return None

    def erase(self, key):
        if self.log is None or key not in {*self.known, *self.steps}:
            return brl.InputError
        self.abandon(key), self.known.remove(key), self.last.pop(key, None)
        return None

    def adjust(self, budget):
        if budget < min(self.committed(), self.budget):
            return brl.InputError
        self.budget = budget
        return None


def error_of(call, agent):
    try:
        call(agent)
    except (brl.InputError, brl.BudgetExhausted) as error:
        return brl.InputError if isinstance(error, brl.InputError) else brl.BudgetExhausted
    return None


class AgentAndModel(RuleBasedStateMachine):
    @initialize(
        algorithm=st.sampled_from(["paced-model", "paced-q"]),
        budget=st.integers(1, 6),
        has_journal=st.sampled_from([True, True, False]),
    )
    def start(self, algorithm, budget, has_journal):
        self.folder, self.files, self.treasury = tempfile.TemporaryDirectory(), 0, Treasury(budget)
        self.agent = brl.Agent(
            SPEC, 8, budget=budget, algorithm=algorithm, journal=self.new_journal(has_journal)
        )

    def teardown(self):
        if hasattr(self, "agent"):
            self.log_agrees()
            self.agent.close()
            self.folder.cleanup()

    def new_file(self, suffix=""):
        self.files += 1
        return Path(self.folder.name) / f"{self.files}{suffix}"

    def new_journal(self, has_one):
        self.journal = self.new_file() if has_one else None
        self.treasury.begin_journal(has_one)
        return self.journal

    def figures(self):
        agent = self.agent
        episodes = {key: (each.step, each.action) for key, each in agent.open_episodes.items()}
        money = agent.budget[0], agent.spent[0], agent.reserved[0], agent.status()["reward"]
        return *money, agent.episodes_played, episodes

    def kill_in(self, line, call):
        """Another process takes the journal, and dies in the call or just after it."""

        def die():
            os.kill(os.getpid(), signal.SIGKILL)

        self.agent.close()
        if not (child := os.fork()):
            with contextlib.suppress(BaseException):
                agent = brl.Agent.resume(self.journal)
                interrupted_at(line, lambda: error_of(call, agent), die)
                die()
            os._exit(1)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        self.agent = brl.Agent.resume(self.journal)

    def both(self, mishap, call, on_model, may_repeat_in_vain=False):
        """A call that is struck has happened whole, or not at all. Then it is repeated."""
        treasury, errors = self.treasury, []
        is_killed = bool(mishap and mishap[0] == "kill" and self.journal)
        treasury.in_doubt |= set(treasury.pending) if is_killed else set()
        before = treasury.figures()
        if is_killed:
            self.kill_in(mishap[1], call)
        elif mishap:
            interrupted_at(mishap[1], lambda: errors.append(error_of(call, self.agent)))
        if mishap and not errors and self.figures() != before:
            assert on_model(treasury) is None
            treasury.in_doubt |= set(treasury.pending) if is_killed else set()
            return
        error = errors[0] if errors else error_of(call, self.agent)
        assert error == on_model(treasury) or (mishap and may_repeat_in_vain)

    @rule(
        key=keys,
        state=st.integers(0, 1),
        mask=st.sampled_from([(1, 1, 1), (0, 1, 1), (0, 0, 1)]),
        part=st.none() | quarters,
        mishap=mishaps,
    )
    def act(self, key, state, mask, part, mishap):
        if key in self.treasury.pending:
            mishap = None
        if key in self.treasury.in_doubt:  # The old episode is abandoned first.
            self.treasury.abandon(key)
        bounds = None if part is None else [part * each for each in WORST]

        def on_model(treasury):
            return treasury.act(key, mask, bounds or WORST, self.figures()[-1].get(key, (0, None))[1])

        self.both(mishap, lambda agent: agent.act(state, mask, key, max_costs=bounds), on_model)

    @rule(
        key=keys,
        reward=st.none() | quarters,
        part=quarters,
        ending=st.sampled_from([(0, 0), (0, 0), (1, 0), (0, 1)]),
        mishap=mishaps,
    )
    def observe(self, key, reward, part, ending, mishap):
        key = key if key in self.treasury.pending else next(iter(self.treasury.pending), key)
        cost = part * self.treasury.pending.get(key, (0, 0))[1]
        self.both(
            mishap,
            lambda agent: agent.observe(reward, cost, key % 2, *ending, episode=key),
            lambda treasury: treasury.settle(key, [reward, cost], 1, any(ending)),
        )

    @rule(key=keys, reward=st.none() | quarters, cost=st.sampled_from([None, 0, 0.25, 2, 8]), mishap=mishaps)
    def amend(self, key, reward, cost, mishap):
        key = key if key in self.treasury.last else next(iter(self.treasury.last), key)
        self.both(
            mishap,
            lambda agent: agent.amend(key, cost=cost, reward=reward),
            lambda treasury: treasury.amend(key, reward, cost),
        )

    @rule(key=keys, mishap=mishaps)
    def erase(self, key, mishap):
        self.both(mishap, lambda agent: agent.erase(key), lambda treasury: treasury.erase(key), True)

    @rule(key=keys, mishap=mishaps)
    def cancel(self, key, mishap):
        self.both(mishap, lambda agent: agent.cancel(key), lambda treasury: treasury.cancel(key))

    @rule(key=keys, mishap=mishaps)
    def abandon(self, key, mishap):
        self.both(mishap, lambda agent: agent.abandon(key), lambda treasury: treasury.abandon(key))

    @rule(budget=st.integers(0, 9), mishap=mishaps)
    def adjust(self, budget, mishap):
        self.both(mishap, lambda agent: agent.adjust(budget=budget), lambda treasury: treasury.adjust(budget))

    @rule(has_journal=st.sampled_from([True, True, False]))
    def save_and_load(self, has_journal):
        self.log_agrees()
        self.agent.save(saved := self.new_file())
        self.agent.close()
        self.agent = brl.Agent.load(saved, self.new_journal(has_journal))

    @precondition(lambda self: self.journal)
    @rule()
    def resume(self):
        policy = self.agent.policy.probabilities()
        self.agent.close()
        self.agent = brl.Agent.resume(self.journal)
        self.treasury.in_doubt = set(self.treasury.pending)
        assert (self.agent.policy.probabilities() == policy).all()

    def log_agrees(self):
        if self.journal:
            self.agent.export_log(log := self.new_file(".parquet"))
            assert pl.read_parquet(log).select("reward", "cost").rows() == list(map(tuple, self.treasury.log))

    @invariant()
    def agrees(self):
        assert self.figures() == self.treasury.figures()


TestAgentAndModel = AgentAndModel.TestCase
TestAgentAndModel.settings = settings(max_examples=40, stateful_step_count=40)
