"""A run's money and progress, and what each step does to them. The compiled loop and `Treasury` share these.

An episode calls `clear`, and each step `find_allowed` and `pay`. `open_episode` follows the first step's
`find_allowed`, and `close_episode` the last `pay`. An episode's *totals* are its (1 + M,) reward and costs.
Where the problem never ends, each step is an episode of its own, which begins where the last one ended.
"""

from typing import NamedTuple, Self

import numpy as np

from budgetrl.accounting.ledger import Ledger, charge, permit, permit_in_episode
from budgetrl.accounting.pace import EXHAUSTED, OPEN, OPEN_STEPS, OVER, STARTED, Pace
from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.core.limits import ROUNDING, Limits
from budgetrl.core.spec import distinct_steps, never_ends

UNAFFORDABLE, EPISODE_EXHAUSTED, ACCOUNT_EXHAUSTED = -1, -2, -5  # why no action is allowed


class Books(NamedTuple):
    ledger: Ledger  # of the whole run
    pace: Pace
    episode_cap: Array  # (M,) with its allowance for rounding
    guards_episodes: bool  # whether that cap is a hard one
    allowed: Array  # (A,) room for the answer of `find_allowed`

    @classmethod
    def opening(cls, limits: Limits, episodes: int, horizon: int, actions: int) -> Self:
        budget, cost_limit, cap = limits.cap("budget"), limits.cap("cost_limit"), limits.episode_cap
        return cls(
            Ledger.opening(budget),
            Pace.opening(episodes, distinct_steps(horizon), never_ends(horizon), budget, cost_limit),
            episode_cap=cap.budget * (1 + ROUNDING),
            guards_episodes=cap.is_given and not cap.risk,
            allowed=np.zeros(actions, bool),
        )


@inlined
def clear(totals: Array) -> None:
    for i in short_range(len(totals)):
        totals[i] = 0.0


@inlined
def find_allowed(books: Books, totals: Array, offered: Array, max_costs: Array) -> int:
    """Fill `books.allowed` with the offered actions whose (A, M) bounds fit. Returns 0, or why none do."""
    if books.guards_episodes:
        if not permit_in_episode(books.episode_cap, totals[1:], max_costs, offered, books.allowed):
            return EPISODE_EXHAUSTED
        offered = books.allowed
    return 0 if permit(books.ledger, max_costs, offered, books.allowed) else UNAFFORDABLE


@inlined
def open_episode(books: Books) -> None:
    books.pace.clock[STARTED] += 1
    books.pace.clock[OPEN] += 1


@inlined
def pay(books: Books, totals: Array, reward: float, cost: Array) -> None:
    charge(books.ledger, cost)
    totals[0] += reward
    for i in short_range(len(cost)):
        totals[1 + i] += cost[i]


@inlined
def close_episode(books: Books, totals: Array, actions_taken: int) -> None:
    books.pace.clock[OPEN] -= 1
    books.pace.clock[OPEN_STEPS] -= actions_taken
    books.pace.clock[OVER] += is_over(books, totals)


@inlined
def is_over(books: Books, totals: Array) -> bool:
    found = False
    for i in short_range(len(books.episode_cap)):
        found |= totals[1 + i] > books.episode_cap[i]
    return found


@inlined
def count_exhausted(books: Books, actions_taken: int) -> None:
    """An episode in which not even a first action fits is never opened, but it counts as played."""
    books.pace.clock[EXHAUSTED] += 1
    books.pace.clock[STARTED] += actions_taken == 0
