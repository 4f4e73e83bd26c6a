"""A live treasury's open episodes and their reservations, and the kernels that change them.

Those are the methods of `Register`. Each makes its whole change. Compiled, it cannot be interrupted, so the
money is never left half done.
"""

from typing import NamedTuple, Self

import numpy as np

from budgetrl.accounting import books as shared
from budgetrl.accounting.account_table import (
    EARNED,
    NO_ACCOUNT,
    AccountTable,
    ledger_rows,
    permit_by_accounts,
)
from budgetrl.accounting.books import ACCOUNT_EXHAUSTED, UNAFFORDABLE, Books
from budgetrl.accounting.ledger import (
    NO_LEDGER,
    charge,
    empty_table,
    ledger_at,
    permit,
    recharge,
    release,
    reserve,
)
from budgetrl.accounting.pace import OPEN, OPEN_STEPS, OVER, OVERTAKEN, STARTED, set_pace
from budgetrl.base.checks import Array
from budgetrl.base.jit import compiled_methods, inlined, short_range
from budgetrl.core.limits import SINGLE_PRECISION

# An episode's status. SUSPENDED: silent for too long to be counted on, but it has a cap of its own, so its
# total is kept. IN_DOUBT: waiting for an outcome since before the process died.
STATUSES = ("closed", "suspended", "between steps", "waiting", "in doubt")
CLOSED, SUSPENDED, BETWEEN_STEPS, WAITING, IN_DOUBT = range(5)
# Ways to give up: an action, its episode, an episode in which nothing fits its own cap, or one gone silent.
WAYS = ("cancel", "abandon", "exhaust", "lapse")
CANCEL, ABANDON, EXHAUST, LAPSE = range(4)
# The entries of `Register.tally`. `newest_settled` is 1 + the highest ticket that is settled.
TALLY = ("episodes", "actions", "settled", "newest_settled", "refused")
EPISODES_BEGUN, ACTIONS, _SETTLED, _NEWEST_SETTLED, REFUSED = range(5)
# Flags in the answers. OVER_FOR_NOW: it no longer counts as under way, although it may be suspended.
# LOWERED: only rounding had taken a cost past its bound.
ENDED, OVER_FOR_NOW, ABOVE_BOUND, LOWERED = 1, 2, 4, 8
NO_ACTION = -1


class EpisodeTable(NamedTuple):
    """Each array has a row for each of N slots."""

    status: Array
    number: Array  # in order of starting
    step: Array  # always 0 where the problem never ends
    ticket: Array  # its last action's place among all that were taken
    heard_at: Array  # the time of that action, and once it is observed, of its outcome
    totals: Array  # (N, 1 + M) reward and costs so far
    reserved: Array  # (N, M) for that action
    ledgers: Array  # (N, R) the rows of the ledgers, beside the run's, in which it is reserved
    account_ledgers: Array  # (N, 2) likewise, of its account's total and period

    @classmethod
    def empty(cls, costs: int, ledgers: int) -> Self:
        status, number, step, ticket = (np.zeros(1, np.int64) for _ in range(4))
        money = np.zeros((1, 1 + costs)), np.zeros((1, costs))
        rows = np.zeros((1, ledgers), np.int64), np.zeros((1, 2), np.int64)
        return cls(status, number, step, ticket, np.zeros(1), *money, *rows)

    def grown(self) -> "EpisodeTable":
        return EpisodeTable(*(np.concatenate([each, np.zeros_like(each)]) for each in self))

    def is_under_way(self) -> Array:
        """Those that the pace counts as open. A stream that never ends is so only while an action is out."""
        return (self.status >= WAITING) | ((self.status == BETWEEN_STEPS) & (self.step > 0))


@compiled_methods
class Register(NamedTuple):
    books: Books
    ledgers: Array  # (K, 4, M), as in `accounting.ledger`
    episodes: EpisodeTable
    tally: Array
    calendar_pace: Array  # (M,) takes the place of `pace.hard`; empty without a calendar
    earned: Array  # (1,) NaN if a saved agent did not record it
    accounts: AccountTable

    @classmethod
    def opening(cls, books: Books, ledgers_per_action: int, ledgers_per_account: int) -> Self:
        costs, tally = len(books.episode_cap), np.zeros(len(TALLY), np.int64)
        episodes = EpisodeTable.empty(costs, ledgers_per_action)
        accounts = AccountTable.empty(costs, ledgers_per_account)
        return cls(books, empty_table(0, costs), episodes, tally, np.zeros(0), np.zeros(1), accounts)

    def allow(self, slot: int, offered: Array, max_costs: Array, taken: int) -> int:
        """Fill `books.allowed`, and for a first step set the pace. Returns 0, or why no action is allowed.

        An action that was already `taken`, as in a replay, is allowed whatever it may cost.
        """
        books, episodes = self.books, self.episodes
        status, totals = episodes.status[slot], episodes.totals[slot]
        opening = status == CLOSED or episodes.step[slot] == 0
        if opening and status != SUSPENDED:
            episodes.step[slot] = 0
            shared.clear(totals)
        refusal = shared.find_allowed(books, totals, offered, max_costs)
        for k in short_range(episodes.ledgers.shape[1]):
            ledger = ledger_at(self.ledgers, episodes.ledgers[slot, k])
            if not permit(ledger, max_costs, books.allowed, books.allowed):
                refusal = refusal or UNAFFORDABLE
        if len(self.accounts.payers.account) and not permit_by_accounts(
            self.accounts, max_costs, books.allowed
        ):
            refusal = refusal or ACCOUNT_EXHAUSTED
        if taken != NO_ACTION:
            refusal, books.allowed[taken] = 0, True
        if opening and not refusal:
            set_pace(books.ledger, books.pace, True)
            for i in short_range(len(self.calendar_pace)):
                books.pace.hard[i] = self.calendar_pace[i]
        return refusal

    def set_aside(self, slot: int, max_costs: Array, action: int, now: float) -> None:
        """Reserve the bound of an action that `allow` has just allowed."""
        books, episodes, tally = self.books, self.episodes, self.tally
        status, step, clock = episodes.status[slot], episodes.step[slot], books.pace.clock
        for i in short_range(max_costs.shape[1]):
            episodes.reserved[slot, i] = max_costs[action, i]
        reserve(books.ledger, episodes.reserved[slot])
        _reserve_in(self.ledgers, episodes.ledgers[slot], episodes.reserved[slot])
        payers, rows = self.accounts.payers, episodes.account_ledgers[slot]
        account = payers.account[action] if len(payers.account) else NO_ACCOUNT
        rows[0], rows[1] = ledger_rows(self.accounts, account, payers.period[0])
        _reserve_in(self.accounts.ledgers, rows, episodes.reserved[slot])
        if status == CLOSED:
            episodes.number[slot] = tally[EPISODES_BEGUN]
            tally[EPISODES_BEGUN] += 1
        if status == SUSPENDED:  # It was counted as closed, and is now open again.
            clock[OPEN] += 1
            clock[OPEN_STEPS] += step
            clock[OVER] -= shared.is_over(books, episodes.totals[slot])
        elif step == 0:
            shared.open_episode(books)
        clock[OPEN_STEPS] += 1
        episodes.status[slot], episodes.ticket[slot], episodes.heard_at[slot] = WAITING, tally[ACTIONS], now
        tally[ACTIONS] += 1

    def settle(self, slot: int, reward: float, cost: Array, ends: bool, now: float) -> int:
        """Replace the reservation with the (M,) cost, lowered to its bound if only rounding passes that."""
        books, episodes = self.books, self.episodes
        step, bound, answer = episodes.step[slot], episodes.reserved[slot], 0
        for i in short_range(len(cost)):
            if cost[i] > bound[i] * (1 + SINGLE_PRECISION):
                answer |= ABOVE_BOUND
            elif cost[i] > bound[i]:
                cost[i], answer = bound[i], answer | LOWERED
        _settle(self, slot, reward, cost, True)
        episodes.step[slot], episodes.heard_at[slot] = 0 if books.pace.never_ends else step + 1, now
        if ends or episodes.step[slot] == books.pace.horizon:
            answer |= ENDED
        episodes.status[slot] = CLOSED if answer & ENDED else BETWEEN_STEPS
        if answer & ENDED or books.pace.never_ends:
            shared.close_episode(books, episodes.totals[slot], step + 1)
        return answer

    def give_up(self, slot: int, how: int) -> int:
        """Unless it is cancelled, a pending action is charged all that was reserved for it."""
        books, episodes = self.books, self.episodes
        status, step, totals = episodes.status[slot], episodes.step[slot], episodes.totals[slot]
        if how == EXHAUST:
            shared.count_exhausted(books, status != CLOSED)
        if status == CLOSED:
            return ENDED
        if status >= WAITING:
            _settle(self, slot, 0.0, episodes.reserved[slot], how != CANCEL)
            books.pace.clock[OPEN_STEPS] -= 1
        is_kept, answer = False, 0
        for i in short_range(len(books.episode_cap)):
            is_kept |= books.episode_cap[i] < np.inf and (
                how == LAPSE or (how == CANCEL and totals[1 + i] > 0)
            )
        if how == CANCEL and step == 0:
            shared.close_episode(books, totals, 0)
            books.pace.clock[STARTED] -= not is_kept
        elif how != CANCEL and status != SUSPENDED and (status >= WAITING or step > 0):
            shared.close_episode(books, totals, step)
            answer = OVER_FOR_NOW
        ends = how != CANCEL or (step == 0 and not books.pace.never_ends)
        episodes.status[slot] = BETWEEN_STEPS if not ends else SUSPENDED if is_kept else CLOSED
        return answer | (ENDED if episodes.status[slot] == CLOSED else 0)

    def correct(
        self, rows: Array, account_rows: Array, totals: Array, is_counted: bool, old: Array, new: Array
    ) -> None:
        """Replace a step's (1 + M,) reward and costs, in these rows' ledgers and in its episode's totals.

        The episode `is_counted` if it is already among those that did or did not pass their cap.
        """
        books = self.books
        recharge(books.ledger, old[1:], new[1:])
        for row in rows:
            recharge(ledger_at(self.ledgers, row), old[1:], new[1:])
        for row in account_rows:
            if row != NO_LEDGER:
                recharge(ledger_at(self.accounts.ledgers, row), old[1:], new[1:])
        _earn(self, account_rows[0], new[0] - old[0])
        books.pace.clock[OVER] -= is_counted and shared.is_over(books, totals)
        totals[0] += new[0] - old[0]
        for i in range(1, len(totals)):
            totals[i] = max(totals[i] - old[i], 0.0) + new[i]
        books.pace.clock[OVER] += is_counted and shared.is_over(books, totals)


@inlined
def request_count(register: Register) -> int:
    return register.tally[ACTIONS] + register.tally[REFUSED]


@inlined
def _earn(register: Register, account_ledger: int, reward: float) -> None:
    register.earned[0] += reward
    if account_ledger != NO_LEDGER:
        register.accounts.records[account_ledger // register.accounts.width, EARNED] += reward


@inlined
def _reserve_in(ledgers: Array, rows: Array, worst: Array) -> None:
    for k in short_range(len(rows)):
        if rows[k] != NO_LEDGER:
            reserve(ledger_at(ledgers, rows[k]), worst)


@inlined
def _settle_in(
    ledgers: Array, rows: Array, worst: Array, cost: Array, is_charged: bool, is_last: bool
) -> None:
    for k in short_range(len(rows)):
        if rows[k] != NO_LEDGER:
            ledger = ledger_at(ledgers, rows[k])
            if is_charged:
                charge(ledger, cost)
            release(ledger, worst, is_charged, is_last)


@inlined
def _settle(register: Register, slot: int, reward: float, cost: Array, is_charged: bool) -> None:
    books, episodes, tally = register.books, register.episodes, register.tally
    reserved, is_last = episodes.reserved[slot], tally[_SETTLED] + 1 == tally[ACTIONS]
    if is_charged:
        shared.pay(books, episodes.totals[slot], reward, cost)
        _earn(register, episodes.account_ledgers[slot, 0], reward)
    release(books.ledger, reserved, is_charged, is_last)
    _settle_in(register.ledgers, episodes.ledgers[slot], reserved, cost, is_charged, is_last)
    _settle_in(register.accounts.ledgers, episodes.account_ledgers[slot], reserved, cost, is_charged, is_last)
    tally[_SETTLED] += 1
    tally[_NEWEST_SETTLED] = max(tally[_NEWEST_SETTLED], episodes.ticket[slot] + 1)
    books.pace.clock[OVERTAKEN] = tally[_NEWEST_SETTLED] - tally[_SETTLED]
