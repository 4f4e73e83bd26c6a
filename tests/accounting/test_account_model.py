"""Any sequence of calls, interrupts and restarts keeps an agent equal to a plain model of its account."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from helpers import interrupted_at
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import budgetrl as brl

# Eighths add up exactly, so the model needs no rounding.
WORST, HORIZON = [0, 0.5, 2], 3
SPEC = brl.Spec(2, 3, HORIZON, (0, 1), 2, action_max_costs=WORST)
keys, lines = st.integers(0, 3), st.none() | st.integers(0, 150)


@dataclass
class Account:
    """Each call returns the error that it must raise, or None."""

    budget: float
    spent: float = 0
    started: int = 0
    steps: dict = field(default_factory=dict)
    pending: dict = field(default_factory=dict)
    in_doubt: set = field(default_factory=set)

    def committed(self):
        return self.spent + sum(WORST[action] for action in self.pending.values())

    def figures(self):
        spent = self.spent + sum(WORST[self.pending[key]] for key in self.in_doubt)
        episodes = {key: (step, self.pending.get(key)) for key, step in self.steps.items()}
        return self.budget, spent, self.committed() - spent, self.started, episodes

    def act(self, key, mask, action):
        if key in self.pending:
            return brl.InputError
        fitting = [a for a in range(3) if mask[a] and self.committed() + WORST[a] <= self.budget]
        if not fitting:
            return brl.BudgetExhausted
        assert action is None or action in fitting
        self.started += key not in self.steps
        self.pending[key], self.steps[key] = action or 0, self.steps.get(key, 0)
        return None

    def settle(self, key, cost, advance, ends):
        if key not in self.pending:
            return brl.InputError
        del self.pending[key]
        self.in_doubt.discard(key)
        self.spent += cost
        self.steps[key] += advance
        if ends or self.steps[key] == HORIZON:
            del self.steps[key]
        return None

    def cancel(self, key):
        is_first = key in self.pending and self.steps[key] == 0
        self.started -= is_first
        return self.settle(key, 0, 0, is_first)

    def abandon(self, key):
        if key in self.pending:
            return self.settle(key, WORST[self.pending[key]], 0, True)
        return brl.InputError if self.steps.pop(key, None) is None else None

    def adjust(self, budget):
        if budget < self.committed():
            return brl.InputError
        self.budget = budget
        return None


class AgentAndAccount(RuleBasedStateMachine):
    @initialize(
        algorithm=st.sampled_from(["paced-model", "paced-q"]), budget=st.integers(1, 6), journal=st.booleans()
    )
    def start(self, algorithm, budget, journal):
        self.folder, self.files = tempfile.TemporaryDirectory(), 0
        self.journal = self.new_file() if journal else None
        self.agent = brl.Agent(SPEC, 8, budget=budget, algorithm=algorithm, journal=self.journal)
        self.account = Account(budget)

    def teardown(self):
        if hasattr(self, "agent"):
            self.agent.close()
            self.folder.cleanup()

    def new_file(self):
        self.files += 1
        return Path(self.folder.name) / str(self.files)

    def figures(self):
        agent = self.agent
        episodes = {key: (each.step, each.action) for key, each in agent.open_episodes.items()}
        return agent.budget[0], agent.spent[0], agent.reserved[0], agent.episodes_played, episodes

    def both(self, line, on_agent, on_account):
        """An interrupted call has happened whole, or not at all. Then it is repeated."""
        errors = []

        def call():
            try:
                on_agent()
            except (brl.InputError, brl.BudgetExhausted) as error:
                errors.append(type(error))

        before = self.account.figures()
        if line is not None and interrupted_at(line, call):
            if self.figures() != before:
                on_account(self.account)
                return
            errors.clear()
            call()
        elif line is None:
            call()
        assert errors == [each for each in [on_account(self.account)] if each]

    @rule(
        key=keys, state=st.integers(0, 1), mask=st.sampled_from([(1, 1, 1), (0, 1, 1), (0, 0, 1)]), line=lines
    )
    def act(self, key, state, mask, line):
        if key in self.account.in_doubt:  # The old episode is abandoned first.
            self.account.abandon(key)
            line = None

        def taken():
            return None if key in self.account.pending else self.figures()[-1].get(key, (0, None))[1]

        self.both(
            line, lambda: self.agent.act(state, mask, key), lambda account: account.act(key, mask, taken())
        )

    @rule(
        key=keys,
        quarters=st.integers(0, 4),
        ending=st.sampled_from([(0, 0), (0, 0), (1, 0), (0, 1)]),
        line=lines,
    )
    def observe(self, key, quarters, ending, line):
        key = key if key in self.account.pending else next(iter(self.account.pending), key)
        cost = WORST[self.account.pending.get(key, 0)] * quarters / 4
        self.both(
            line,
            lambda: self.agent.observe(quarters / 4, cost, key % 2, *ending, episode=key),
            lambda account: account.settle(key, cost, 1, any(ending)),
        )

    @rule(key=keys, line=lines)
    def cancel(self, key, line):
        self.both(line, lambda: self.agent.cancel(key), lambda account: account.cancel(key))

    @rule(key=keys, line=lines)
    def abandon(self, key, line):
        self.both(line, lambda: self.agent.abandon(key), lambda account: account.abandon(key))

    @rule(budget=st.integers(0, 9), line=lines)
    def adjust(self, budget, line):
        self.both(line, lambda: self.agent.adjust(budget=budget), lambda account: account.adjust(budget))

    @rule(journal=st.booleans())
    def save_and_load(self, journal):
        self.agent.save(saved := self.new_file())
        self.agent.close()
        self.journal = self.new_file() if journal else None
        self.agent = brl.Agent.load(saved, self.journal)

    @precondition(lambda self: self.journal)
    @rule()
    def resume(self):
        policy = self.agent.policy.probabilities()
        self.agent.close()
        self.agent = brl.Agent.resume(self.journal)
        self.account.in_doubt = set(self.account.pending)
        assert (self.agent.policy.probabilities() == policy).all()

    @invariant()
    def agrees_and_keeps_the_budget(self):
        assert self.figures() == self.account.figures()
        assert self.account.committed() <= self.account.budget


pytestmark = pytest.mark.slow
TestAgentAndAccount = AgentAndAccount.TestCase
TestAgentAndAccount.settings = settings(max_examples=40, stateful_step_count=40)
