"""Adding bonuses or penalties to a model's rewards, in one backward pass at given prices."""

import math
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import kernel, short_range
from budgetrl.learners.paced_model.estimate import Scale, on_grid
from budgetrl.models.dynamics import Dynamics, layer
from budgetrl.models.summary import Summary


class Bonuses(NamedTuple):
    """With negative widths and weights they are penalties, and the targets are floors."""

    tries: Array  # (L, S, A)
    width: Array  # (L, S, A)
    unseen_weight: Array  # (L, S, A)
    insurance: Array  # (L, S, A)
    target: Array  # (H,) for a tried pair
    untried_target: Array  # (H,)
    ceiling: Array  # (H,)


def with_bonuses(
    seen: Summary, scale: Scale, model: Dynamics, offered: Array, prices: Array, bonuses: Bonuses
) -> tuple[Array, Array]:
    """(H, S, A) rewards with their bonuses, and the priced values that they lead to."""
    weights = np.append(1, prices**2)
    noise = on_grid(seen.variances / np.append(scale.reward, scale.cost) ** 2) @ weights
    reward, values = np.zeros((2, model.horizon, *offered.shape[1:]))
    scratch = np.zeros(offered.shape[1]), np.zeros(offered.shape[1:])
    _add_bonuses(
        model, offered, model.cost @ prices, noise, weights.sum() / 4, bonuses, reward, values, *scratch
    )
    return reward, values


@kernel
def _add_bonuses(
    model: Dynamics,
    offered: Array,
    charge: Array,
    noise: Array,
    widest: float,
    bonuses: Bonuses,
    reward: Array,
    values: Array,
    later: Array,
    variance: Array,
) -> None:
    """`noise` is the variance of a pair's priced payoff, and `widest` that of a fair coin over its range."""
    tries, width, unseen_weight, insurance, target, untried_target, ceiling = bonuses
    _, n_states, n_actions = offered.shape
    for step in range(model.horizon - 1, -1, -1):
        at, q = layer(offered, step), values[step]
        # A few equal samples show no variance, so each pair borrows one sample's worth from all the others.
        pooled, pairs = widest, 1.0
        for state in range(n_states):
            for action in short_range(n_actions):
                if model.available[at, state, action]:
                    pair, mean, square = (at * n_states + state) * n_actions + action, 0.0, 0.0
                    for move in range(model.first[pair], model.first[pair + 1]):
                        value = model.continuing[step] * later[model.target[move]]
                        mean += model.chance[move] * value
                        square += model.chance[move] * value * value
                    q[state, action] = model.reward[at, state, action] + mean
                    variance[state, action] = max(square - mean * mean, 0.0) + noise[at, state, action]
                    pooled += variance[state, action]
                    pairs += 1 - 1 / max(tries[at, state, action], 1.0)
        pooled /= pairs
        for state in range(n_states):
            best = -np.inf
            for action in short_range(n_actions):
                if model.available[at, state, action]:
                    n, price = tries[at, state, action], charge[at, state, action]
                    weight, value = unseen_weight[at, state, action], q[state, action]
                    bonus = untried_target[step] - value
                    if n > 0:
                        bonus = width[at, state, action] * math.sqrt(variance[state, action] + pooled / n)
                        bonus += max(weight * (target[step] - value), 0.0) * np.sign(weight)
                        bonus = min(
                            bonus + insurance[at, state, action] / n, max(ceiling[step] - value + price, 0.0)
                        )
                    reward[step, state, action] = model.reward[at, state, action] + bonus
                    q[state, action] += bonus - price
                    if offered[at, state, action]:
                        best = max(best, q[state, action])
            later[state] = best if best > -np.inf else 0.0
