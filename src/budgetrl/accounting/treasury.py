"""A live run's money: it allows, reserves, settles and corrects. It knows no states and no learner.

An exception may strike between any two lines. So every change to the money is one kernel call or one
assignment, and a key whose slot is closed counts as absent.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from typing import cast

import msgspec
import numpy as np

from budgetrl.accounting.account_table import AccountTable
from budgetrl.accounting.books import Books
from budgetrl.accounting.calendar_pacing import Pacing, RequestCounts, note_table, paced, period_at
from budgetrl.accounting.calendars import Calendar, Period
from budgetrl.accounting.ledger import (
    KEPT_PERIODS,
    NO_LEDGER,
    Ledger,
    Name,
    Span,
    charge,
    empty_table,
    ledger_at,
    spent_before,
    with_period,
)
from budgetrl.accounting.pace import ADJUSTMENTS, EPISODES, STARTED
from budgetrl.accounting.reservations import (
    ACTIONS,
    CANCEL,
    CLOSED,
    ENDED,
    EPISODES_BEGUN,
    IN_DOUBT,
    NO_ACTION,
    REFUSED,
    SUSPENDED,
    WAITING,
    EpisodeTable,
    Register,
    request_count,
)
from budgetrl.base.checks import Array
from budgetrl.base.jit import kernel_binder
from budgetrl.core.limits import Kind, Limits, Scope

_ACCOUNT_PERIODS = 3  # that have a ledger in each account
_JITTER = 60.0  # seconds that the clock may go back within a period, while the treasury's time stands still


def _cap_of(name: Name, limits: Limits) -> Array:
    return limits.bounds(name.scope, Kind.HARD, cast(int, name.which) if name.scope == Scope.STEP else None)


class InForce(msgspec.Struct, frozen=True):
    """The terms, with the register and its methods as compiled kernels, so that one assignment replaces all.

    From Python it stands in for the register.
    """

    limits: Limits
    calendar: Calendar | None
    pacing: Pacing | None
    register: Register
    books: Books
    episodes: EpisodeTable
    accounts: AccountTable
    status: memoryview  # of the episodes, as is `step`: NumPy takes three times as long to read a number
    step: memoryview
    allow: Callable[[int, Array, Array, int], int]
    set_aside: Callable[[int, Array, int, float], None]
    settle: Callable[[int, float, Array, bool, float], int]
    give_up: Callable[[int, int], int]


class Treasury:
    """With a calendar, call `adjust` once `now` is set. Unless `is_compiled`, it needs no Numba."""

    def __init__(
        self,
        limits: Limits,
        episodes: int,
        horizon: int,
        actions: int,
        calendar: Calendar | None,
        is_compiled: bool,
    ) -> None:
        self.now, self.requests = 0.0, RequestCounts()
        self.slots: dict[Hashable, int] = {}  # by the episode's key
        self.rows: dict[Name, int] = {}  # of the ledgers, the oldest first
        self.older_periods: list[Span] = []
        self._free, self._is_compiled = [0], is_compiled
        hard = {each.scope for each in limits.constraints if each.kind == Kind.HARD}
        has_periods = bool(calendar and calendar.period)
        hard |= {Scope.PERIOD} if has_periods else set()
        self.scopes = sorted(hard - {Scope.RUN, Scope.EPISODE})  # Those two are in the books.
        self.has_fleet = limits.has_fleet
        self.fleet = 0, 1  # the number of its first episode, and its size
        books = Books.opening(limits, episodes, horizon, actions)
        register = Register.opening(books, len(self.scopes), 1 + _ACCOUNT_PERIODS * has_periods)
        costs, max_costs = np.zeros(limits.costs), np.zeros((actions, limits.costs))
        self._binders = (
            self._binder(Register.allow, register, 0, register.books.allowed, max_costs, 0),
            self._binder(Register.set_aside, register, 0, max_costs, 0, 0.0),
            self._binder(Register.settle, register, 0, 0.0, costs, False, 0.0),
            self._binder(Register.give_up, register, 0, 0),
        )
        self._bind(limits, calendar, None, register)

    def _binder(self, kernel: Callable[..., object], register: Register, *example: object) -> Callable:
        return kernel_binder(kernel, register if self._is_compiled else None, register, *example)

    def bound(self, kernel: Callable[..., object], *example: object) -> Callable:
        """Another kernel of the present register, as a function of its other arguments."""
        return self._binder(kernel, self.register, *example)(self.register)

    def _bind(
        self, limits: Limits, calendar: Calendar | None, pacing: Pacing | None, register: Register
    ) -> None:
        table, kernels = register.episodes, (bind(register) for bind in self._binders)
        parts = register, register.books, table, register.accounts, table.status.data, table.step.data
        self.in_force = InForce(limits, calendar, pacing, *parts, *kernels)

    def replace(self, **parts: object) -> None:
        """Parts of the register."""
        self._bind(self.limits, self.calendar, self.pacing, self.register._replace(**parts))  # type: ignore[arg-type]

    @property
    def limits(self) -> Limits:
        return self.in_force.limits

    @property
    def calendar(self) -> Calendar | None:
        return self.in_force.calendar

    @property
    def pacing(self) -> Pacing | None:
        return self.in_force.pacing

    @property
    def register(self) -> Register:
        return self.in_force.register

    @property
    def books(self) -> Books:
        return self.in_force.books

    @property
    def episodes(self) -> EpisodeTable:
        return self.in_force.episodes

    @property
    def planned_episodes(self) -> int:
        return self.books.pace.clock.item(EPISODES)

    @property
    def ticket(self) -> int:
        """The number of the next action."""
        return self.register.tally.item(ACTIONS)

    # Which ledgers pay

    def period_at(self, time: float) -> Period | None:
        calendar, pacing = self.in_force.calendar, self.in_force.pacing
        if not (calendar and pacing and calendar.period):
            return None
        return pacing.period if pacing.period[0] <= time < pacing.period[1] else period_at(calendar, time)

    def ledger_names(self, time: float, step: int | None) -> list[Name]:
        """For each scope with a hard cap, the ledger that pays for an action at this time and step."""
        names = []
        for scope in self.scopes:
            match scope:
                case Scope.PERIOD:
                    names.append(Name(scope, self.period_at(time)))
                case Scope.STEP:
                    names += [] if step is None else [Name(scope, step)]
                case _:
                    raise NotImplementedError(f"no ledger is kept for the scope {scope}")
        return names

    def ledger(self, name: Name, limits: Limits | None = None) -> Ledger:
        """To read, with its cap under these limits. It need not have been opened."""
        budget = _cap_of(name, limits or self.limits)
        if name in self.rows:
            return ledger_at(self.register.ledgers, self.rows[name])._replace(budget=budget)
        ledger = Ledger.opening(budget)
        if name.scope == Scope.PERIOD and self.older_periods:
            ledger.spent[:] = spent_before(self.older_periods, cast(Period, name.which))
        return ledger

    def row_of(self, name: Name) -> int:
        """Opens the ledger if need be."""
        if name in self.rows:
            return self.rows[name]
        opening, row, table = self.ledger(name), len(self.rows), self.register.ledgers
        if name.scope == Scope.PERIOD:
            periods = [each for each in self.rows if each.scope == Scope.PERIOD]
            row = self._close(periods[0]) if len(periods) >= KEPT_PERIODS else row
        if row == len(table):
            self.replace(ledgers=np.concatenate([table, empty_table(row + 1, self.limits.costs)]))
        self.register.ledgers[row], self.rows[name] = opening, row
        return row

    def _close(self, period: Name) -> int:
        row, rows = self.rows[period], self.episodes.ledgers
        self.older_periods = with_period(self.older_periods, cast(Period, period.which), self.ledger(period))
        rows[rows == row] = NO_LEDGER
        return self.rows.pop(period)

    # An action's life

    def slot_for(self, key: Hashable) -> int:
        """The episode's slot. A key with none is shown a free one, which `reserve` then gives it."""
        if (slot := self.slots.get(key)) is not None:
            return slot
        if not self._free:
            size = len(self.episodes.status)
            self.replace(episodes=self.episodes.grown())
            self._free = list(range(2 * size - 1, size - 1, -1))
        return self._free[-1]

    def take_slot(self, key: Hashable) -> int:
        if key not in self.slots:
            if not self._free:
                self.slot_for(key)
            self.slots[key] = self._free.pop()
        return self.slots[key]

    def release_slot(self, key: Hashable) -> None:
        self._free.append(self.slots.pop(key))

    def name_ledgers(self, slot: int) -> None:
        """Say which ledgers, beside the run's, must have room for the episode's next action."""
        step = 0 if self.in_force.status[slot] == CLOSED else self.in_force.step[slot]
        rows = [self.row_of(name) for name in self.ledger_names(self.now, step)]
        self.episodes.ledgers[slot] = rows

    def note_table(self, rows: int) -> None:
        """Before its actions. If no episode is open, they begin a new fleet, whose capacity is all unused."""
        if self.has_fleet and not any(self.open_slots()):
            self.fleet = self.register.tally.item(EPISODES_BEGUN), rows
            self.register.ledgers[
                [row for name, row in self.rows.items() if name.scope == Scope.STEP], 1:
            ] = 0
        if self.calendar:
            note_table(self.calendar, self.requests, self.now, rows, self.books.pace, self.ticket)
            self.adjust(self.limits, self.planned_episodes, self.calendar)

    def allow(self, slot: int, offered: Array, max_costs: Array, taken: int = NO_ACTION) -> int:
        """Fill `books.allowed` with the (A,) offered actions whose (A, M) bounds fit every hard cap.

        Returns 0, or why none does. The episode must have no action pending, and its ledgers named.
        """
        return self.in_force.allow(slot, offered, max_costs, taken)

    def reserve(self, slot: int, max_costs: Array, action: int) -> None:
        """Call it after `allow` and `take_slot`."""
        self.in_force.set_aside(slot, max_costs, action, self.now)

    def refuse(self, is_played: bool) -> None:
        """A request that only its account could not pay for has still used up one of the run's episodes."""
        self.register.tally[REFUSED] += 1
        self.books.pace.clock[STARTED] += is_played

    def settle(self, slot: int, reward: float, cost: Array, ends: bool) -> int:
        """Of a pending action. Returns the flags of `reservations`. Release the slot if it has ENDED."""
        return self.in_force.settle(slot, reward, cost, ends, self.now)

    def give_up(self, key: Hashable, how: int) -> int:
        slot = self.take_slot(key)
        answer = self.in_force.give_up(slot, how)
        if how == CANCEL and self.calendar:
            self.requests.withdraw(self.episodes.heard_at.item(slot))
        if answer & ENDED:
            self.release_slot(key)
        return answer

    def correct(
        self,
        key: Hashable,
        episode: int,
        step: int,
        acted_at: float,
        paid_by: Array,
        totals: Array,
        old: Array,
        new: Array,
    ) -> None:
        """Replace a settled step's (1 + M,) reward and costs. `totals` serve if its episode has closed.

        `paid_by` has the rows of its account's ledgers.
        """
        names = self.ledger_names(acted_at, step if episode >= self.fleet[0] else None)
        rows = np.array([self.row_of(name) for name in names], np.int64)
        slot, table, is_counted = self.slots.get(key), self.episodes, True
        if slot is not None and table.status[slot] != CLOSED and table.number[slot] == episode:
            totals, is_counted = table.totals[slot], bool(table.status[slot] == SUSPENDED)
        arguments = rows, paid_by, totals, is_counted, old, new
        self.bound(Register.correct, *arguments)(*arguments)

    def catch_up(self, spent: Array, in_period: Array, since: float) -> None:
        """Charge what was spent after this was saved. Any open episode may have had all of it, and so
        may any of a fleet's later steps, or any period since then, to which a wrong clock could return."""
        table, cap = self.episodes, self.limits.episode_cap.hard
        charge(self.books.ledger, spent)
        if self.calendar and Scope.PERIOD in self.scopes:
            first, last = sorted(
                [period_at(self.calendar, since), present := period_at(self.calendar, self.now)]
            )
            for period, amount in ({first: spent, last: spent} | {present: in_period}).items():
                row = self.row_of(Name(Scope.PERIOD, period))
                charge(ledger_at(self.register.ledgers, row), amount)
            if first[1] < last[0]:
                self.older_periods = [*self.older_periods, Span(first[1], last[0], spent.tolist())]
        if self.has_fleet and len(steps := table.step[table.is_under_way()]):
            for step in range(steps.min(), self.books.pace.horizon):
                row = self.row_of(Name(Scope.STEP, step))
                charge(ledger_at(self.register.ledgers, row), spent)
        room = cap - table.totals[:, 1:] - table.reserved * (table.status >= WAITING)[:, None]
        table.totals[:, 1:] += np.where(np.isfinite(cap), np.clip(room, 0, spent), 0)

    def doubt_pending(self) -> None:
        """After a crash, nobody knows whether the pending actions were carried out."""
        status = self.episodes.status
        status[status == WAITING] = IN_DOUBT

    def open_slots(self) -> Iterator[tuple[Hashable, int]]:
        status = self.episodes.status
        return ((key, slot) for key, slot in self.slots.items() if status[slot] != CLOSED)

    # Time, and new terms

    def has_ended(self) -> bool:
        return (calendar := self.in_force.calendar) is not None and self.now >= calendar.end

    def is_due(self, now: float) -> bool:
        """Whether `adjust` must set the calendar's pace anew before any other call."""
        return (pacing := self.in_force.pacing) is not None and self.requests.is_due(pacing, now)

    def is_ahead_of(self, time: float) -> bool:
        """Whether the clock has gone back, so that `rewind` must come first."""
        if time >= self.now:
            return False
        period_start = self.calendar.period_around(self.now)[0] if self.calendar else -math.inf
        return time < max(self.now - _JITTER, period_start)

    def rewind(self, time: float) -> None:
        """Either of the clock's two times may be the wrong one, so nothing is forgotten."""
        if self.pacing:
            self._bind(self.limits, self.calendar, self.pacing._replace(due_time=0.0), self.register)
        self.now = time

    def pacing_at(self, now: float, limits: Limits, calendar: Calendar) -> Pacing:
        """A fresh one, under these terms. It changes nothing."""
        books = self.books._replace(ledger=self.books.ledger._replace(budget=limits.cap("budget")))
        in_period = self.ledger(Name(Scope.PERIOD, period_at(calendar, now)), limits)
        return paced(
            calendar, self.requests, self.pacing, now, books, in_period, self.register.tally.item(ACTIONS)
        )

    def adjust(
        self, limits: Limits, episodes: int, calendar: Calendar | None, pacing: Pacing | None = None
    ) -> None:
        """Put new terms in force. A calendar enters its present period, and forecasts the episodes."""
        budget, cost_limit, register = limits.cap("budget"), limits.cap("cost_limit"), self.register
        cap = budget / episodes
        if calendar:
            pacing = pacing or self.pacing_at(self.now, limits, calendar)
            ends = request_count(register) + np.array([pacing.run.requests, pacing.rest_of_period.requests])
            register = register._replace(
                calendar_pace=pacing.pace, accounts=register.accounts._replace(ends=ends)
            )
            episodes, cap = pacing.planned, pacing.cap
        clock, ledgers = register.books.pace.clock.copy(), register.ledgers.copy()
        clock[EPISODES], clock[ADJUSTMENTS] = episodes, clock[ADJUSTMENTS] + 1
        if limits != self.limits:
            for name, row in self.rows.items():
                ledger_at(ledgers, row).budget[:] = _cap_of(name, limits)
        books = register.books._replace(
            ledger=register.books.ledger._replace(budget=budget),
            pace=register.books.pace._replace(
                clock=clock, cap=np.minimum(cap, cost_limit), cost_limit=cost_limit
            ),
        )
        self._bind(limits, calendar, pacing, register._replace(books=books, ledgers=ledgers))
