"""The one guard of the hard budgets.

An action is allowed only if spent + reserved + its worst case ≤ budget for every cost. Sums are rounded up,
so `spent` is never below the exact sum of the costs.

The run has one ledger. Those of narrower scopes are the rows of one table, and each has a *name*: its scope,
and which one of that scope it is. A period's is its start and end.
"""

from collections.abc import Hashable
from typing import NamedTuple

import msgspec
import numpy as np

from budgetrl.accounting.calendars import Period
from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.core.limits import Amount, Scope


class Ledger(NamedTuple):
    """Each entry is (M,)."""

    budget: Array  # infinite where uncapped
    spent: Array
    reserved: Array  # the worst cases of actions whose outcome is not yet known
    settled: Array  # the worst cases of the actions that were reserved and then charged

    @classmethod
    def opening(cls, budget: Array) -> "Ledger":
        return cls(budget.copy(), *np.zeros((3, len(budget))))


@inlined
def add_up(a: float, b: float) -> float:
    """a + b for a, b ≥ 0, and a little more if rounding lost anything."""
    total = a + b
    # Taking the larger term off the sum is exact, so it shows whether the smaller was added in full.
    return total * (1 + 2.0**-52) if total - max(a, b) < min(a, b) else total


@inlined
def surely_fit(ledger: Ledger, steps: int, worst: Array) -> bool:
    """Whether this many steps fit at the (M,) `worst` each, with a wide margin for rounding."""
    fit = True
    for i in short_range(len(ledger.budget)):
        most = ledger.spent[i] + ledger.reserved[i] + steps * worst[i]
        fit &= most * (1 + 1e-15 * (steps + 4)) <= ledger.budget[i]
    return fit


@inlined
def permit(ledger: Ledger, worst: Array, offered: Array, allowed: Array) -> bool:
    """Fill (A,) `allowed` with the `offered` actions whose (A, M) worst case fits. False if none does."""
    found = False
    for action in short_range(len(worst)):
        fits = offered[action] & has_room(ledger, worst[action])
        allowed[action] = fits
        found |= fits
    return found


@inlined
def has_room(ledger: Ledger, worst: Array) -> bool:
    """For an action with this (M,) worst case."""
    fits = True
    for i in short_range(len(ledger.budget)):
        # A free action can do no harm, even after a cost above its bound has broken the budget.
        total = add_up(add_up(ledger.spent[i], ledger.reserved[i]), worst[i])
        fits &= (total <= ledger.budget[i]) | (worst[i] == 0)
    return fits


@inlined
def permit_in_episode(cap: Array, spent: Array, worst: Array, offered: Array, allowed: Array) -> bool:
    """As `permit`, for what one episode has `spent` of its own cap. It has one action out at a time."""
    found = False
    for action in short_range(len(worst)):
        fits = offered[action]
        for i in short_range(len(cap)):
            fits &= (spent[i] + worst[action, i] <= cap[i]) | (worst[action, i] == 0)
        allowed[action] = fits
        found |= fits
    return found


@inlined
def reserve(ledger: Ledger, worst: Array) -> None:
    for i in short_range(len(worst)):
        ledger.reserved[i] = add_up(ledger.reserved[i], worst[i])


@inlined
def take_off(total: float, part: float) -> float:
    """total − part, and a little more if rounding lost anything."""
    left = total - part
    return max(left * (1 + 2.0**-52) if total - left > part else left, 0.0)


@inlined
def release(ledger: Ledger, worst: Array, was_charged: bool, is_last: bool) -> None:
    """Undo `reserve`. With the last reservation, the rounding that has built up is dropped too."""
    for i in short_range(len(worst)):
        ledger.reserved[i] = 0.0 if is_last else take_off(ledger.reserved[i], worst[i])
        ledger.settled[i] += worst[i] if was_charged else 0.0


@inlined
def charge(ledger: Ledger, cost: Array) -> None:
    for i in short_range(len(cost)):
        ledger.spent[i] = add_up(ledger.spent[i], cost[i])


@inlined
def recharge(ledger: Ledger, old: Array, new: Array) -> None:
    """Put one charge in the place of another."""
    for i in short_range(len(new)):
        ledger.spent[i] = add_up(take_off(ledger.spent[i], old[i]), new[i])


@inlined
def committed(ledger: Ledger, i: int) -> float:
    """spent + reserved·(spent / settled): pending actions cost the usual part of their worst case."""
    if ledger.reserved[i] == 0:
        return ledger.spent[i]
    usual = min(ledger.spent[i] / ledger.settled[i], 1.0) if ledger.settled[i] > 0 else 1.0
    return ledger.spent[i] + usual * ledger.reserved[i]


KEPT_PERIODS, _KEPT_SPANS = 400, 32
NO_LEDGER = -1  # in place of a row


class Name(NamedTuple):
    scope: Scope
    which: Hashable


class Span(msgspec.Struct):
    """Periods that no longer have a ledger each. Each counts as having spent as much as the fullest."""

    start: float
    end: float
    most: list[Amount]


def empty_table(rows: int, costs: int) -> Array:
    return np.zeros((rows, len(Ledger._fields), costs))


@inlined
def ledger_at(table: Array, row: int) -> Ledger:
    return Ledger(table[row, 0], table[row, 1], table[row, 2], table[row, 3])


def spent_before(spans: list[Span], period: Period) -> Array | float:
    """What a period with no ledger of its own must be taken to have spent."""
    overlapping = [each.most for each in spans if each.start < period[1] and period[0] < each.end]
    return np.max(overlapping, axis=0) if overlapping else 0.0


def with_period(spans: list[Span], period: Period, ledger: Ledger) -> list[Span]:
    """If there are too many, the two closest become one. So the time up to a far-off date stays unspent."""
    most = list(map(add_up, ledger.spent.tolist(), ledger.reserved.tolist()))
    spans = sorted([*spans, Span(*period, most)], key=lambda each: each.start)
    if len(spans) > _KEPT_SPANS:
        k = min(range(len(spans) - 1), key=lambda k: spans[k + 1].start - spans[k].end)
        a, b = spans[k : k + 2]
        spans[k : k + 2] = [Span(a.start, max(a.end, b.end), list(map(max, a.most, b.most)))]
    return spans
