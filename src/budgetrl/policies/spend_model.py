"""How a `PricedRule` follows an episode's spending: the levels that an action may lead to, and their chances.

An action costs its floor, and with the chance of an event, also its predicted size times one of a few ratios.
A total between two levels is shared between them, which keeps its mean.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, kernel
from budgetrl.models.payoffs import PayoffModel
from budgetrl.policies.spending_grid import Grid, levels

_PREDICTION_SLACK = 1e-6  # of the predictions


class SpendModel(NamedTuple):
    grid: Grid
    ratios: Array  # (Q, A, M)
    shares: Array  # (Q,) of the ratios
    overrun_prices: Array  # (k,) the reward that each price vector gives up to avoid going over the cap
    worst: Array  # (1 or H, A, M) what must fit for an action to be taken; 0 where a risk is allowed

    def most_branches(self) -> int:
        return (len(self.shares) + 1) * 2 ** int(np.isfinite(self.grid.cap).sum())


NOT_FOLLOWED = SpendModel(Grid.none(), np.zeros((0, 0, 0)), np.zeros(0), np.zeros(0), np.zeros((0, 0, 0)))


@inlined
def find_next_levels(
    model: SpendModel, floor: Array, sizes: Array, action: int, spent: Array, reached: Array, chances: Array
) -> int:
    """Fill `reached` and `chances`, and return how many there are. `floor` and `sizes` are a `PayoffModel`'s
    floor and outputs."""
    grid, actions, found = model.grid, floor.shape[1], 0
    if not len(grid.cap):
        reached[0], chances[0] = 0, 1.0
        return 1
    for q in range(len(model.shares) + 1):
        is_event = q < len(model.shares)
        chance = sizes[action] * model.shares[q] if is_event else 1 - sizes[action]
        if chance <= 0:
            continue
        first, count, is_over = found, 1, False
        reached[first], chances[first] = 0, chance
        for i in range(len(grid.cap)):
            if grid.cap[i] < np.inf:
                size = 0.0
                if is_event:
                    size = max(sizes[(2 + i) * actions + action], 0.0) * model.ratios[q, action, i]
                total = spent[i] + floor[1 + i, action] + size
                is_over |= total > grid.cap[i] * (1 + _PREDICTION_SLACK)
                units = min(total / grid.unit[i], grid.top[i])
                low = int(units + _PREDICTION_SLACK)
                part = units - low
                for j in range(first, first + count):
                    reached[j] = reached[j] * (grid.top[i] + 1) + low
                    if part > _PREDICTION_SLACK:
                        reached[j + count], chances[j + count] = reached[j] + 1, chances[j] * part
                        chances[j] *= 1 - part
                count *= 2 if part > _PREDICTION_SLACK else 1
        if is_over:
            reached[first], chances[first], count = levels(grid) - 1, chance, 1
        found += count
    return found


def size_outputs(payoffs: PayoffModel, inputs: Array) -> Array:
    """(N, (2 + M)·A): each action's chance of an event, and then the sizes of its reward and costs."""
    return np.ascontiguousarray(payoffs.predictor.means(inputs).T)


def next_levels(model: SpendModel, payoffs: PayoffModel, inputs: Array, spent: Array) -> tuple[Array, Array]:
    """(N, K, A, branches) levels and chances, for N states at each of the (K, M) amounts."""
    shape = len(inputs), len(spent), payoffs.floor.shape[1], model.most_branches()
    reached, chances = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    used = _fill_levels(model, payoffs.floor, size_outputs(payoffs, inputs), spent, reached, chances)
    return np.ascontiguousarray(reached[..., :used]), np.ascontiguousarray(chances[..., :used])


@kernel
def _fill_levels(
    model: SpendModel, floor: Array, sizes: Array, spent: Array, reached: Array, chances: Array
) -> int:
    used = 1
    for point in range(len(sizes)):
        for level in range(len(spent)):
            for action in range(floor.shape[1]):
                at = point, level, action
                found = find_next_levels(
                    model, floor, sizes[point], action, spent[level], reached[at], chances[at]
                )
                chances[at][found:] = 0
                used = max(used, found)
    return used
