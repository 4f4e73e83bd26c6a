"""Pacing the accounts, each by a price of its own. Nothing here changes any money.

    pace      = what the account has left ÷ the requests that it can still expect
    own price = the lowest at which its demand curve spends no more than that
    price     = max(own price, (1 − waived)·the plan's price)

A floor may make the plan's price negative. None of that is waived, and an account pays it unless its own
price is above 0. Nor is the price waived that a return puts on a cost without a cap.

The learner gets the difference from its plan's price as a *surcharge* on the costs of each action. Its scores
then show what the account would have spent at any other price, which extends the account's curve.

The plan knows no accounts, so it takes what they hold back for spent. A part of its price is therefore
*waived*, until the actions taken cost as much as those that the plan would have taken. While no account
binds, every surcharge is 0. No guarantee is proved.
"""

import math

import numpy as np

from budgetrl.accounting.account_table import (
    APPRAISED,
    GAP,
    LAST,
    NO_ACCOUNT,
    POOLED,
    REFUSALS,
    REQUESTS,
    SQUARES,
    WAIVED,
    AccountTable,
    Payers,
    ledger_rows,
)
from budgetrl.accounting.demand import add_point, fade, price_at
from budgetrl.accounting.ledger import NO_LEDGER, committed, ledger_at
from budgetrl.accounting.pace import EPISODES, OPEN, OPEN_STEPS, STARTED, unstarted
from budgetrl.accounting.reservations import Register, request_count
from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range

_LEAST_STEP = 1e-3  # the weight of the newest request in a mean, however many came before it
_PRIOR_REQUESTS = 8.0  # After this many of its own, a quarter of an account's curve is the pooled one.
_WAIVER_STEP = 0.15


@inlined
def _step(earlier: float) -> float:
    """The weight of the newest request in a mean. The n-th weighs as n, since the learner keeps improving."""
    return max(2 / (earlier + 2), _LEAST_STEP)


@inlined
def _group_end(payers: Payers, start: int, actions: int) -> int:
    """The first place in `payers.order` that has another account than `start` has."""
    end = start + 1
    while end < actions and payers.account[payers.order[end]] == payers.account[payers.order[start]]:
        end += 1
    return end


# Traffic


@inlined
def _gap(table: AccountTable, account: int, count: int) -> float:
    """The run's requests for each of the account's, if its next one is the run's `count`-th."""
    record = table.records[account]
    return max(record[GAP] + _step(record[REQUESTS]) * (count - record[LAST] - record[GAP]), 1.0)


@inlined
def note_request(register: Register, actions: int, is_refused: bool) -> None:
    """For each of the present request's accounts, once the run has counted it."""
    table, count, start = register.accounts, request_count(register), 0
    while start < actions:
        account = table.payers.account[table.payers.order[start]]
        if account != NO_ACCOUNT:
            record = table.records[account]
            record[GAP], record[LAST] = _gap(table, account, count), count
            record[REQUESTS] += 1
            record[REFUSALS] += is_refused
        start = _group_end(table.payers, start, actions)


@inlined
def requests_to_come(register: Register) -> tuple[float, float]:
    """The run's, in the rest of it and in the rest of the period."""
    count, pace, ends = request_count(register), register.books.pace, register.accounts.ends
    if len(register.calendar_pace):
        return max(ends[0] - count, 0.0), max(ends[1] - count, 0.0)
    clock = pace.clock
    closed = clock[STARTED] - clock[OPEN]
    if closed >= clock[EPISODES]:  # An agent that is kept on may well go on for as long again.
        return float(count), np.inf
    steps = (count - clock[OPEN_STEPS] + pace.horizon) / (closed + 1)
    return unstarted(pace, False) * steps + max(clock[OPEN] * steps - clock[OPEN_STEPS], 0.0), np.inf


@inlined
def own_requests(register: Register, account: int, of_the_run: float) -> float:
    """The account's part of the run's next requests, of which the first is its own."""
    return 1 + max(of_the_run - 1, 0.0) / _gap(register.accounts, account, request_count(register) + 1)


# Prices


@inlined
def pace_of(left: float, requests: float) -> float:
    """A total does not pace a run that has no end. There the period's cap does."""
    return max(left, 0.0) / requests if left < np.inf and requests < np.inf else np.inf


@inlined
def _own_price(table: AccountTable, account: int, i: int, pace: float) -> float:
    if pace == np.inf:
        return 0.0
    pooled = (_PRIOR_REQUESTS / (_PRIOR_REQUESTS + table.records[account, APPRAISED])) ** 2
    return price_at(pace, table.demand[account, i], 1 - pooled, table.pooled_demand[i], pooled)


@inlined
def account_price(register: Register, account: int, i: int, pace: float, plan_price: float) -> float:
    table, run = register.accounts, register.books.pace
    own = _own_price(table, account, i, pace)
    is_of_a_cap = plan_price > 0 and min(run.hard[i], run.soft[i], run.cap[i]) < np.inf
    shared = (1 - table.shared[WAIVED, i]) * plan_price if is_of_a_cap else plan_price
    return max(own, shared) if own > 0 else shared


@inlined
def set_surcharges(register: Register, actions: int, plan_prices: Array) -> None:
    table, to_come, start = register.accounts, requests_to_come(register), 0
    payers = table.payers
    while start < actions:
        account, end = payers.account[payers.order[start]], _group_end(payers, start, actions)
        rows = ledger_rows(table, account, payers.period[0])
        for i in short_range(len(plan_prices)):
            pace = np.inf
            for k in short_range(2):
                if rows[k] != NO_LEDGER:
                    ledger = ledger_at(table.ledgers, rows[k])
                    left = ledger.budget[i] - committed(ledger, i)
                    pace = min(pace, pace_of(left, own_requests(register, account, to_come[k])))
            price = account_price(register, account, i, pace, plan_prices[i])
            for place in range(start, end):
                payers.surcharges[payers.order[place], i] = price - plan_prices[i]
        start = end


# Demand


@inlined
def note_demand(table: AccountTable, allowed: Array, actions: int, plan_prices: Array) -> None:
    """Once the learner has filled in the payers' `scores` and `costs`."""
    payers, start = table.payers, 0
    best = _best(payers, allowed, actions, NO_ACCOUNT - 1)
    runner_up = _best(payers, allowed, actions, payers.account[best])
    _correct_waiver(table, actions, best)
    while start < actions:
        account, end = payers.account[payers.order[start]], _group_end(payers, start, actions)
        if account != NO_ACCOUNT:
            rival = runner_up if account == payers.account[best] else best
            otherwise = payers.scores[rival] if rival >= 0 else -np.inf
            for i in short_range(len(plan_prices)):
                if _is_capped(table, account, i):
                    _extend_curves(table, account, i, start, end, otherwise, plan_prices[i])
            table.records[account, APPRAISED] += 1
        start = end


@inlined
def _best(payers: Payers, allowed: Array, actions: int, but_account: int) -> int:
    best = -1
    for action in short_range(actions):
        is_open = allowed[action] and payers.account[action] != but_account
        if is_open and (best < 0 or payers.scores[action] > payers.scores[best]):
            best = action
    return best


@inlined
def _is_capped(table: AccountTable, account: int, i: int) -> bool:
    first = account * table.width
    return min(table.ledgers[first, 0, i], table.ledgers[first + table.width - 1, 0, i]) < np.inf


@inlined
def _extend_curves(
    table: AccountTable, account: int, i: int, start: int, end: int, otherwise: float, plan_price: float
) -> None:
    """Raise the account's price of one cost from 0, and note each at which a cheaper action becomes the best.

    Its actions are those from `start` to `end` in the order. The best of the others scores `otherwise`.
    """
    payers, own, pooled = table.payers, table.demand[account, i], table.pooled_demand[i]
    own_step, pooled_step = _step(table.records[account, APPRAISED]), _step(table.shared[POOLED, i])
    fade(own, 1 - own_step)
    fade(pooled, 1 - pooled_step)
    table.shared[POOLED, i] += 1
    charged = plan_price + payers.surcharges[payers.order[start], i]

    gain, cost = otherwise, 0.0  # of the best action so far, with that cost free
    for place in range(start, end):
        action = payers.order[place]
        its_gain = payers.scores[action] + charged * payers.costs[action, i]
        if payers.fits_run[action] and its_gain > gain:
            gain, cost = its_gain, payers.costs[action, i]
    while cost > 0:
        price, next_gain, next_cost = (gain - otherwise) / cost, otherwise, 0.0
        for place in range(start, end):
            action = payers.order[place]
            its_cost = payers.costs[action, i]
            its_gain = payers.scores[action] + charged * its_cost
            if payers.fits_run[action] and its_cost < cost and (gain - its_gain) / (cost - its_cost) < price:
                price, next_gain, next_cost = (gain - its_gain) / (cost - its_cost), its_gain, its_cost
        if price > 0:
            add_point(own, price, own_step * (cost - next_cost))
            add_point(pooled, price, pooled_step * (cost - next_cost))
        gain, cost = next_gain, next_cost


@inlined
def _correct_waiver(table: AccountTable, actions: int, best: int) -> None:
    """One step of RMSProp, on what the plan's own choice would have cost beyond the `best` action."""
    payers, shared, planned, highest = table.payers, table.shared, best, -np.inf
    for action in short_range(actions):
        score = payers.scores[action]
        for i in short_range(shared.shape[1]):
            score += payers.surcharges[action, i] * payers.costs[action, i]
        if payers.fits_run[action] and score > highest:
            planned, highest = action, score
    for i in short_range(shared.shape[1]):
        held_back = payers.costs[planned, i] - payers.costs[best, i]
        shared[SQUARES, i] = (1 - _LEAST_STEP) * shared[SQUARES, i] + held_back**2
        if shared[SQUARES, i] > 0:
            waived = shared[WAIVED, i] + _WAIVER_STEP * held_back / math.sqrt(shared[SQUARES, i])
            shared[WAIVED, i] = min(max(waived, 0.0), 1.0)
