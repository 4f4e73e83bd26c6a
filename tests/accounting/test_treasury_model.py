"""Any calls, interrupts, kills and restarts keep an agent equal to a plain model of its treasury."""

import contextlib
import math
import os
import signal
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from helpers import Clock, interrupted_at
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import budgetrl as brl

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]

# Powers of two add up exactly, so the model needs no rounding.
WORST, HORIZON = [0, 0.5, 2], 3
SPEC = brl.Spec(2, 3, HORIZON, (0, 1), 2, action_max_costs=WORST)
keys, quarters = st.integers(0, 3), st.integers(0, 4).map(lambda count: count / 4)
# Each has a total and a cap per day. "c" is unknown until it is opened.
ACCOUNTS, FIRST_DAY = {"a": [3, 2], "b": [math.inf, 0.5]}, datetime(2030, 1, 7, 12, tzinfo=UTC)
names = st.sampled_from("aaabbc")
payers = st.none() | names | st.lists(st.none() | names, min_size=3, max_size=3)
# What strikes a call, before which of the package's lines.
mishaps = st.none() | st.tuples(st.sampled_from(["interrupt", "kill"]), st.integers(0, 400))


@dataclass
class Treasury:
    """Each call returns the error that it must raise, or None."""

    budget: float
    caps: dict  # of the accounts
    takes_accounts: bool
    has_days: bool
    day: int = 0
    charges: list = field(default_factory=list)  # each [reward, cost], with its account and its day
    spent: float = 0
    earned: float = 0
    started: int = 0
    steps: dict = field(default_factory=dict)
    pending: dict = field(
        default_factory=dict
    )  # each action, what is reserved for it, its account and its day
    in_doubt: set = field(default_factory=set)
    # What the present journal holds: its rows of [reward, cost], the one that each key's `amend` would reach
    # and whether that is lost, and its keys.
    log: list | None = None
    last: dict = field(default_factory=dict)
    known: set = field(default_factory=set)
    observed: set = field(default_factory=set)  # the keys whose latest episode has an observed step in it

    def committed(self):
        return self.spent + sum(each[1] for each in self.pending.values())

    def money_of(self, account, day=None):
        """What it has spent and has reserved, in all or on one day."""

        def is_own(payer, when):
            return payer == account and day in (None, when)

        held = {key: amount for key, (_, amount, *whose) in self.pending.items() if is_own(*whose)}
        in_doubt = sum(held[key] for key in self.in_doubt & set(held))
        spent = sum(row[1] for row, *whose in self.charges if is_own(*whose))
        return spent + in_doubt, sum(held.values()) - in_doubt

    def has_room(self, account, amount):
        caps = zip(self.caps.get(account, ()), (None, self.day), strict=False)
        return amount == 0 or all(sum(self.money_of(account, day)) + amount <= cap for cap, day in caps)

    def account_figures(self, account):
        earned = sum(row[0] or 0 for row, payer, _ in self.charges if payer == account)
        days = (None, self.day)[: 1 + self.has_days]
        return earned, [
            (cap, *self.money_of(account, day)) for cap, day in zip(self.caps[account], days, strict=False)
        ]

    def figures(self):
        spent = self.spent + sum(self.pending[key][1] for key in self.in_doubt)
        episodes = {key: (step, self.pending.get(key, [None])[0]) for key, step in self.steps.items()}
        accounts = {name: self.account_figures(name) for name in self.caps}
        return self.budget, spent, self.committed() - spent, self.earned, self.started, accounts, episodes

    def begin_journal(self, has_one):
        self.log, self.last, self.known = [] if has_one else None, {}, set()
        self.observed = set()

    def knows(self, paying):
        return {*paying} <= {None, *self.caps}

    def act(self, key, mask, bounds, paying, action):
        if key in self.pending or not self.knows(paying):
            return brl.InputError
        self.known.add(key)
        fitting = [
            a for a in range(3) if mask[a] and (bounds[a] == 0 or self.committed() + bounds[a] <= self.budget)
        ]
        if not fitting:
            return brl.BudgetExhausted
        self.started += key not in self.steps
        if not (fitting := [a for a in fitting if self.has_room(paying[a], bounds[a])]):
            return brl.AccountBudgetExhausted
        assert action in fitting
        self.observed -= {key} - set(self.steps)
        self.pending[key] = action, bounds[action], paying[action], self.day
        self.steps[key] = self.steps.get(key, 0)
        return None

    def settle(self, key, row, advance, ends):
        if key not in self.pending:
            return brl.InputError
        _, _, *whose = self.pending.pop(key)
        self.in_doubt.discard(key), self.known.add(key)
        if row:
            self.charges.append((row, *whose))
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

    def adjust_account(self, account, *caps):
        old = self.caps.get(account, [math.inf, math.inf])
        new = [before if cap is None else cap for before, cap in zip(old, caps, strict=True)]
        if not self.takes_accounts or caps == (None, None) or (caps[1] is not None and not self.has_days):
            return brl.InputError
        if new[0] < min(sum(self.money_of(account)), old[0]):
            return brl.InputError
        self.caps[account] = new
        return None


def error_of(call, agent):
    try:
        call(agent)
    except (brl.InputError, brl.BudgetExhausted) as error:
        return brl.InputError if isinstance(error, brl.InputError) else type(error)
    return None


class AgentAndModel(RuleBasedStateMachine):
    @initialize(
        algorithm=st.sampled_from(["paced-model", "paced-model", "paced-q"]),
        budget=st.integers(1, 6) | st.just(30),
        has_accounts=st.sampled_from([True, True, False]),
        has_days=st.booleans(),
        has_journal=st.sampled_from([True, True, False]),
    )
    def start(self, algorithm, budget, has_accounts, has_days, has_journal):
        takes_accounts = algorithm == "paced-model"
        caps = ACCOUNTS if has_accounts and takes_accounts else {}
        has_days &= bool(caps)
        caps = {name: [total, daily if has_days else math.inf] for name, (total, daily) in caps.items()}
        self.folder, self.files, self.clock = tempfile.TemporaryDirectory(), 0, Clock(FIRST_DAY)
        self.treasury = Treasury(budget, caps, takes_accounts, has_days)
        accounts = {
            name: {
                word: cap
                for word, cap in zip(["budget", "period_budget"], own, strict=True)
                if cap < math.inf
            }
            for name, own in caps.items()
        }
        self.agent = brl.Agent(
            SPEC,
            8,
            budget=budget,
            accounts=accounts or None,
            period="day" if has_days else None,
            algorithm=algorithm,
            journal=self.new_journal(has_journal),
            clock=self.clock,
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
        accounts = {}
        for name in "abc":
            with contextlib.suppress(brl.InputError):
                status = agent.status(name)
                ledgers = filter(None, [cost := status["costs"]["cost"], cost["period"]])
                accounts[name] = (
                    status["reward"],
                    [
                        (
                            math.inf if each["budget"] is None else each["budget"],
                            each["spent"],
                            each["reserved"],
                        )
                        for each in ledgers
                    ],
                )
        return *money, agent.episodes_played, accounts, episodes

    def kill_in(self, line, call):
        """Another process takes the journal, and dies in the call or just after it."""

        def die():
            os.kill(os.getpid(), signal.SIGKILL)

        self.agent.close()
        if not (child := os.fork()):
            with contextlib.suppress(BaseException):
                agent = brl.Agent.resume(self.journal, clock=self.clock)
                interrupted_at(line, lambda: error_of(call, agent), die)
                die()
            os._exit(1)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL
        self.agent = brl.Agent.resume(self.journal, clock=self.clock)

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
            assert on_model(treasury) in (None, brl.AccountBudgetExhausted)
            treasury.in_doubt |= set(treasury.pending) if is_killed else set()
            return
        error = errors[0] if errors else error_of(call, self.agent)
        assert error == on_model(treasury) or (mishap and may_repeat_in_vain)

    @rule(
        key=keys,
        state=st.integers(0, 1),
        mask=st.sampled_from([(1, 1, 1), (0, 1, 1), (0, 0, 1)]),
        part=st.none() | quarters,
        account=payers,
        mishap=mishaps,
    )
    def act(self, key, state, mask, part, account, mishap):
        account = account if self.treasury.caps or account == "c" else None
        paying = account if isinstance(account, list) else [account] * 3
        if key in self.treasury.pending:
            mishap = None
        if key in self.treasury.in_doubt and self.treasury.knows(
            paying
        ):  # The old episode is abandoned first.
            self.treasury.abandon(key)
        bounds = None if part is None else [part * each for each in WORST]

        def on_model(treasury):
            return treasury.act(key, mask, bounds or WORST, paying, self.figures()[-1].get(key, (0, None))[1])

        self.both(
            mishap, lambda agent: agent.act(state, mask, key, max_costs=bounds, account=account), on_model
        )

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

    @rule(
        account=names,
        budget=st.none() | st.integers(0, 5),
        daily=st.sampled_from([None, None, 0, 1, 4]),
        mishap=mishaps,
    )
    def adjust_account(self, account, budget, daily, mishap):
        self.both(
            mishap,
            lambda agent: agent.adjust(account=account, budget=budget, period_budget=daily),
            lambda treasury: treasury.adjust_account(account, budget, daily),
        )

    @precondition(lambda self: self.treasury.has_days)
    @rule(day=st.integers(0, 2))
    def set_the_clock(self, day):
        """Forwards or back."""
        self.clock.now, self.treasury.day = FIRST_DAY + timedelta(day), day

    @rule(has_journal=st.sampled_from([True, True, False]))
    def save_and_load(self, has_journal):
        self.log_agrees()
        self.agent.save(saved := self.new_file())
        self.agent.close()
        self.agent = brl.Agent.load(saved, self.new_journal(has_journal), clock=self.clock)

    @precondition(lambda self: self.journal)
    @rule()
    def resume(self):
        policy = self.agent.policy.probabilities()
        self.agent.close()
        self.agent = brl.Agent.resume(self.journal, clock=self.clock)
        self.treasury.in_doubt = set(self.treasury.pending)
        assert (self.agent.policy.probabilities() == policy).all()

    def log_agrees(self):
        if self.journal:
            self.agent.export_log(log := self.new_file(".parquet"))
            assert pl.read_parquet(log).select("reward", "cost").rows() == list(map(tuple, self.treasury.log))

    @invariant()
    def agrees(self):
        """The model takes no action that could pass a cap, so equal figures show that none is passed."""
        assert self.figures() == self.treasury.figures()


TestAgentAndModel = AgentAndModel.TestCase
TestAgentAndModel.settings = settings(max_examples=40, stateful_step_count=40)
