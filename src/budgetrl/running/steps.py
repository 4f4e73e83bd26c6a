"""The steps of an episode. The compiled loop and `Agent` are both made of these, in this order:

    find_allowed → begin → the learner acts → open_episode → send → pay → teach

`begin` and `open_episode` are for an episode's first step, and `close_episode` follows its last `pay`.
Nothing changes until an action is known to be allowed. Only `Agent` reserves money between `send` and `pay`,
since in the loop nothing comes between them; and only `Agent` may take the pace of `begin` from a calendar.

Where the problem never ends, each step is an episode of its own, which begins where the last one ended.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.accounting.ledger import Ledger, charge, permit, permit_in_episode
from budgetrl.accounting.pace import EXHAUSTED, OPEN, OPEN_STEPS, OVER, STARTED, Pace, set_pace
from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.base.streams import Role, stream
from budgetrl.learners.protocol import LearnerState
from budgetrl.learners.task import Task, episode_cap
from budgetrl.model.horizons import never_ends
from budgetrl.model.spec import shape_of, worst_costs
from budgetrl.model.spending_grid import ROUNDING
from budgetrl.planning.dynamics import layer

# Why a kernel stopped short of an action or an outcome. They are negative, and so are never an action.
UNAFFORDABLE, NEEDS_PLAN, NEEDS_ROOM, EPISODE_EXHAUSTED = -1, -2, -3, -4


class Player(NamedTuple):
    """A learner with its account."""

    learner: LearnerState
    ledger: Ledger
    pace: Pace
    worst: Array  # (1 or H, S, A, M) the most that each action can cost
    max_cost: Array  # (M,)
    episode_cap: Array  # (M,) with its allowance for rounding
    guards_episodes: bool  # whether that cap is a hard one
    allowed: Array  # (A,) room for the answer of `find_allowed`
    draws: Array  # the stream of each episode's draw

    @classmethod
    def opening(cls, task: Task, learner: LearnerState) -> "Player":
        spec, worst = task.spec, worst_costs(task.spec)
        if learner.reserves_max_cost:
            worst[...] = spec.max_cost
        return cls(
            learner=learner,
            ledger=Ledger.opening(task.budget),
            pace=Pace.opening(
                task.episodes, shape_of(spec)[0], never_ends(spec.horizon), task.budget, task.cost_limit
            ),
            worst=worst,
            max_cost=spec.max_cost.copy(),
            episode_cap=episode_cap(task).budget * (1 + ROUNDING),
            guards_episodes=episode_cap(task).is_given and not task.risk,
            allowed=np.zeros(len(spec.actions), bool),
            draws=stream(task.seed, Role.EPISODES),
        )


@inlined
def clear(totals: Array) -> None:
    """Before an episode's first step."""
    for i in short_range(len(totals)):
        totals[i] = 0.0


@inlined
def find_allowed(player: Player, step: int, state: int, totals: Array, offered: Array) -> int:
    """Fill `player.allowed` with the (A,) offered actions that the caps can bear, given the episode's (1 +
    M,) totals. Returns 0, or why there is none."""
    worst = player.worst[layer(player.worst, step), state]
    if player.guards_episodes:
        if not permit_in_episode(player.episode_cap, totals[1:], worst, offered, player.allowed):
            return EPISODE_EXHAUSTED
        offered = player.allowed
    return 0 if permit(player.ledger, worst, offered, player.allowed) else UNAFFORDABLE


@inlined
def begin(player: Player) -> None:
    set_pace(player.ledger, player.pace, True)
    player.learner.begin(player.pace)


@inlined
def open_episode(player: Player) -> None:
    player.pace.clock[STARTED] += 1
    player.pace.clock[OPEN] += 1


@inlined
def send(player: Player, step: int, state: int, action: int) -> None:
    player.pace.clock[OPEN_STEPS] += 1
    player.learner.sent(player.pace, step, state, action)


@inlined
def pay(player: Player, totals: Array, reward: float, cost: Array) -> None:
    """Charge the cost, and add the outcome to the episode's (1 + M,) totals."""
    charge(player.ledger, cost)
    totals[0] += reward
    for i in short_range(len(cost)):
        totals[1 + i] += cost[i]


@inlined
def teach(
    player: Player, step: int, state: int, action: int, reward: float, cost: Array, reached: int, ended: bool
) -> None:
    player.learner.arrived(player.pace, step, state, action, reward, cost, reached, ended)
    player.learner.observe(step, state, action, reward, cost, reached, ended)


@inlined
def close_episode(player: Player, totals: Array, actions_taken: int) -> None:
    player.pace.clock[OPEN] -= 1
    player.pace.clock[OPEN_STEPS] -= actions_taken
    player.pace.clock[OVER] += is_over(player, totals)


@inlined
def is_over(player: Player, totals: Array) -> bool:
    found = False
    for i in short_range(len(player.episode_cap)):
        found |= totals[1 + i] > player.episode_cap[i]
    return found


@inlined
def count_exhausted(player: Player, actions_taken: int) -> None:
    """An episode in which not even a first action fits is never opened, but it counts as played."""
    player.pace.clock[EXHAUSTED] += 1
    player.pace.clock[STARTED] += actions_taken == 0
