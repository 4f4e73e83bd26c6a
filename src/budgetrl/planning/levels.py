"""A cap on every episode, as a larger model: its states are the problem's states × the levels of spending.

It has one more cost than the problem: the chance that a step takes the episode over the cap. A risk is a
limit on that cost. A hard cap instead makes every action unavailable that could lead there.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import allocating_kernel, kernel
from budgetrl.core.outcomes import ENDS, offsets
from budgetrl.models.dynamics import Dynamics, layer
from budgetrl.policies.spending_grid import Grid, levels


class Charges(NamedTuple):
    """N outcomes, sorted by pair, with their costs in a grid's whole units."""

    pair: Array
    target: Array  # a state, or ENDS
    chance: Array
    units: Array  # (N, M)


def by_level(model: Dynamics, grid: Grid, charges: Charges) -> Dynamics:
    """With the model's own rewards, costs and available actions at every level. Its moves are not used."""
    count = levels(grid)
    jumps, first_row, jump = np.unique(grid.level_at(charges.units), return_index=True, return_inverse=True)
    after = np.array([grid.level_at(grid.units() + each) for each in charges.units[first_row]], np.uint32)
    pair, target = charges.pair.astype(np.int64), charges.target.astype(np.int64)
    keys, key_of_row = np.unique(
        (pair * (len(model.start) + 1) + target + 1) * len(jumps) + jump, return_inverse=True
    )
    keys, jump = np.divmod(keys, max(len(jumps), 1))
    pair, target = np.divmod(keys, len(model.start) + 1)
    merged = offsets(pair, model.cost[..., 0].size), target - 1, jump, np.bincount(key_of_row, charges.chance)

    start = np.zeros(count * len(model.start))
    start[::count] = model.start
    cost = np.pad(model.cost, [(0, 0)] * 3 + [(0, 1)]).repeat(count, axis=1)
    moves = count * np.count_nonzero(target)
    larger = model._replace(
        start=start,
        available=model.available.repeat(count, axis=1),
        reward=model.reward.repeat(count, axis=1),
        cost=cost,
        first=np.zeros(cost[..., 0].size + 1, np.uint32),
        target=np.empty(moves, np.uint32),
        chance=np.empty(moves),
    )
    _fill_moves(*merged[:3], merged[3].astype(float), after.reshape(-1, count), larger)
    return larger


@kernel
def _fill_moves(
    first: Array, target: Array, jump: Array, chance: Array, after: Array, larger: Dynamics
) -> None:
    (layers, rows, actions, _), count, move = larger.cost.shape, after.shape[1], 0
    for at in range(layers):
        for row in range(rows):
            state, level = divmod(row, count)
            for action in range(actions):
                pair = (at * (rows // count) + state) * actions + action
                for outcome in range(first[pair], first[pair + 1]):
                    reached = after[jump[outcome], level]
                    if level < count - 1 and reached == count - 1:
                        larger.cost[at, row, action, -1] += chance[outcome]
                    if target[outcome] != ENDS:
                        larger.target[move] = target[outcome] * count + reached
                        larger.chance[move] = chance[outcome]
                        move += 1
                larger.first[(at * rows + row) * actions + action + 1] = move


def within_cap(larger: Dynamics, fitting: Array) -> tuple[Dynamics, Array]:
    """The model under a hard cap, and for each first state, whether it is *sure*: some policy never comes to
    a state in which nothing fits. `fitting` is (1 or H, S, levels, A).

    In a sure state, only the actions that stay sure are available. In any other, all that fit are.
    """
    available = larger.available & fitting.reshape(len(fitting), *larger.available.shape[1:])
    usable = np.zeros((larger.horizon, *available.shape[1:]), bool)
    is_sure = _keep_sure(larger._replace(available=available), usable)
    return larger._replace(available=usable), is_sure


@allocating_kernel
def _keep_sure(model: Dynamics, usable: Array) -> Array:
    _, rows, actions = usable.shape
    later, now = np.ones(rows, np.bool_), np.ones(rows, np.bool_)
    for step in range(model.horizon - 1, -1, -1):
        at = layer(model.cost, step)
        available = model.available[layer(model.available, step)]
        is_all_sure = later.all()
        for row in range(rows):
            now[row] = False
            for action in range(actions):
                stays_sure, pair = available[row, action], (at * rows + row) * actions + action
                if stays_sure and not is_all_sure:
                    for move in range(model.first[pair], model.first[pair + 1]):
                        stays_sure &= later[model.target[np.uint64(move)]]
                usable[step, row, action] = stays_sure
                now[row] |= stays_sure
            if not now[row]:
                for action in range(actions):
                    usable[step, row, action] = available[row, action]
        later, now = now, later
    return later
