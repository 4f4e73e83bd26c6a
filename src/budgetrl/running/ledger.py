"""The one guard of the hard budget.

An action is allowed only if spent + reserved + its worst case ≤ budget for every cost. Sums are rounded up,
so `spent` is never below the exact sum of the costs.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.learners.task import EPISODES, OPEN, STARTED, Pace, Task
from budgetrl.model.spec import worst_costs
from budgetrl.planning.dynamics import layer


class Ledger(NamedTuple):
    budget: Array  # (M,), infinite where uncapped
    spent: Array  # (M,)
    reserved: Array  # (M,) for actions whose outcome is not yet known
    max_cost: Array  # (M,)
    worst: Array  # (1 or H, S, A, M)
    allowed: Array  # (A,) room for the answer of `permit`

    @classmethod
    def opening(cls, task: Task, reserves_max_cost: bool) -> "Ledger":
        spec, worst = task.spec, worst_costs(task.spec)
        if reserves_max_cost:
            worst[...] = spec.max_cost
        nothing = np.zeros(len(task.budget))
        return cls(
            task.budget.copy(),
            nothing,
            nothing.copy(),
            spec.max_cost.copy(),
            worst,
            np.zeros(len(spec.actions), bool),
        )


@inlined
def add_up(a: float, b: float) -> float:
    """a + b for a, b ≥ 0, and a little more if rounding lost anything."""
    total = a + b
    # Taking the larger term off the sum is exact, so it shows whether the smaller was added in full.
    return total * (1 + 2.0**-52) if total - max(a, b) < min(a, b) else total


@inlined
def is_roomy(ledger: Ledger, steps: int) -> bool:
    """Whether this many steps fit whatever they cost, with a wide margin for rounding."""
    roomy = True
    for i in short_range(len(ledger.budget)):
        most = ledger.spent[i] + ledger.reserved[i] + steps * ledger.max_cost[i]
        roomy &= most * (1 + 1e-15 * (steps + 4)) <= ledger.budget[i]
    return roomy


@inlined
def permit(ledger: Ledger, step: int, state: int, available: Array) -> bool:
    """Fill `ledger.allowed` with the (A,) available actions that fit. False if none does."""
    worst, found = ledger.worst[layer(ledger.worst, step), state], False
    for action in short_range(len(available)):
        fits = available[action]
        for i in short_range(len(ledger.budget)):
            # A free action can do no harm, even after a cost above its bound has broken the budget.
            total = add_up(add_up(ledger.spent[i], ledger.reserved[i]), worst[action, i])
            fits &= (total <= ledger.budget[i]) | (worst[action, i] == 0)
        ledger.allowed[action] = fits
        found |= fits
    return found


@inlined
def reserve(ledger: Ledger, step: int, state: int, action: int) -> None:
    for i in short_range(len(ledger.budget)):
        ledger.reserved[i] = add_up(
            ledger.reserved[i], ledger.worst[layer(ledger.worst, step), state, action, i]
        )


@inlined
def release(ledger: Ledger, step: int, state: int, action: int, others: int) -> None:
    """Undo `reserve`. With no `others` waiting, the rounding that has built up is dropped too."""
    for i in short_range(len(ledger.budget)):
        held = ledger.worst[layer(ledger.worst, step), state, action, i]
        left = ledger.reserved[i] - held
        left *= 1 + 2.0**-52 if ledger.reserved[i] - left > held else 1.0
        ledger.reserved[i] = max(left, 0.0) if others else 0.0


@inlined
def charge(ledger: Ledger, cost: Array) -> None:
    for i in short_range(len(cost)):
        ledger.spent[i] = add_up(ledger.spent[i], cost[i])


def opening_pace(task: Task) -> Pace:
    return Pace(np.array([0, task.episodes, 0]), task.cap, task.cost_limit.copy(), task.cap, task.cap)


@inlined
def set_pace(ledger: Ledger, pace: Pace) -> None:
    """Spread what is left over the episodes that are left, of which open ones are on average half done."""
    left = pace.clock[EPISODES] - pace.clock[STARTED] + 0.5 * pace.clock[OPEN]
    for i in short_range(len(pace.cap)):
        limit, spent = pace.cost_limit[i], ledger.spent[i]
        pace.hard[i] = max(ledger.budget[i] - spent, 0.0) / max(left, 1.0)
        pace.soft[i] = min(limit, max(limit * pace.clock[EPISODES] - spent, 0.0) / max(left, 1.0))
        if pace.clock[STARTED] >= pace.clock[EPISODES]:  # An agent may be kept on past its last episode.
            pace.hard[i], pace.soft[i] = min(pace.hard[i], ledger.budget[i] / pace.clock[EPISODES]), limit
