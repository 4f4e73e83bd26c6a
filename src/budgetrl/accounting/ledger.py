"""The one guard of the hard budgets.

An action is allowed only if spent + reserved + its worst case ≤ budget for every cost. Sums are rounded up,
so `spent` is never below the exact sum of the costs.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range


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
    for action in short_range(len(offered)):
        fits = offered[action]
        for i in short_range(len(ledger.budget)):
            # A free action can do no harm, even after a cost above its bound has broken the budget.
            total = add_up(add_up(ledger.spent[i], ledger.reserved[i]), worst[action, i])
            fits &= (total <= ledger.budget[i]) | (worst[action, i] == 0)
        allowed[action] = fits
        found |= fits
    return found


@inlined
def permit_in_episode(cap: Array, spent: Array, worst: Array, offered: Array, allowed: Array) -> bool:
    """As `permit`, for what one episode has `spent` of its own cap. It has one action out at a time."""
    found = False
    for action in short_range(len(offered)):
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
