"""The steps of an episode. The compiled loop and `Agent` are both made of these, in this order:

    find_allowed → begin → the learner acts → open_episode → send → pay → teach

`begin` and `open_episode` are for an episode's first step, and `close_episode` follows its last `pay`.
Nothing changes until an action is known to be allowed. Only `Agent` reserves money between `send` and `pay`,
since in the loop nothing comes between them; and only `Agent` may take the pace of `begin` from a calendar.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.accounting.ledger import Ledger, charge, permit
from budgetrl.accounting.pace import OPEN, OPEN_STEPS, STARTED, Pace, set_pace
from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.base.streams import Role, stream
from budgetrl.learners.protocol import LearnerState
from budgetrl.learners.task import Task
from budgetrl.model.spec import worst_costs
from budgetrl.planning.dynamics import layer

# Why a kernel stopped short of an action or an outcome. They are negative, and so are never an action.
UNAFFORDABLE, NEEDS_PLAN, NEEDS_ROOM = -1, -2, -3


class Player(NamedTuple):
    """A learner with its account."""

    learner: LearnerState
    ledger: Ledger
    pace: Pace
    worst: Array  # (1 or H, S, A, M) the most that each action can cost
    max_cost: Array  # (M,)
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
            pace=Pace.opening(task.episodes, spec.horizon, task.budget, task.cost_limit),
            worst=worst,
            max_cost=spec.max_cost.copy(),
            allowed=np.zeros(len(spec.actions), bool),
            draws=stream(task.seed, Role.EPISODES),
        )


@inlined
def find_allowed(player: Player, step: int, state: int, offered: Array) -> bool:
    """Fill `player.allowed` with the (A,) offered actions that the budget can bear. False if there is
    none."""
    return permit(player.ledger, player.worst[layer(player.worst, step), state], offered, player.allowed)


@inlined
def begin(player: Player) -> None:
    set_pace(player.ledger, player.pace, True)
    player.learner.begin(player.pace)


@inlined
def open_episode(player: Player, totals: Array) -> None:
    player.pace.clock[STARTED] += 1
    player.pace.clock[OPEN] += 1
    for i in short_range(len(totals)):
        totals[i] = 0.0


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
def close_episode(player: Player, actions_taken: int) -> None:
    player.pace.clock[OPEN] -= 1
    player.pace.clock[OPEN_STEPS] -= actions_taken
