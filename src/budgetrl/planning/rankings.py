"""Backward induction where the actions on offer are random.

The best policy is then a ranking of each state's actions: take the first that is offered. The offers
are given as sample masks, a bit each, so actions that come and go together are handled too.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import allocating_kernel, inlined, kernel
from budgetrl.models.dynamics import Dynamics, expected, layer
from budgetrl.policies.choices import Choices


def best_rankings(dynamics: Dynamics, masks: Array, weight: float, prices: Array) -> Choices:
    """(H, S, A) available actions, best first for weight·reward − prices·costs, with how often each is taken.

    Bit j of the (L, S, A) `masks` says whether sample j offers the action. A state with none offers all.
    """
    shape = (dynamics.horizon, *masks.shape[1:])
    ranked = Choices(np.full(shape, -1, np.int32), np.zeros(shape))
    _rank(dynamics, masks, float(weight), dynamics.cost @ prices, ranked.actions, ranked.weights)
    return ranked


def shares_of(rankings: Array, masks: Array | None) -> Choices:
    """(H, S, depth) rankings with how often each place is taken. Without masks, it is always the first."""
    if masks is None:
        return Choices.certain(rankings[..., 0])
    taken = np.zeros(rankings.shape)
    _share_all(rankings, masks, taken)
    return Choices(rankings, taken)


@kernel
def _share_all(rankings: Array, masks: Array, taken: Array) -> None:
    for step in range(len(rankings)):
        for state in range(masks.shape[1]):
            _share(rankings[step, state], masks[layer(masks, step), state], taken[step, state])


@inlined
def _share(ranking: Array, masks: Array, taken: Array) -> None:
    unserved = np.uint64(0)
    for action in ranking:
        unserved |= masks[action] if action >= 0 else np.uint64(0)
    samples = _bits_set(unserved)
    for place, action in enumerate(ranking):
        if action >= 0:
            served = unserved & masks[action]
            unserved ^= served
            taken[place] = _bits_set(served) / samples if samples else place == 0


@allocating_kernel
def _rank(dynamics: Dynamics, masks: Array, weight: float, charge: Array, order: Array, taken: Array) -> None:
    _, n_states, n_actions = masks.shape
    later, values, scores = np.zeros(n_states), np.zeros(n_states), np.zeros(n_actions)
    for step in range(dynamics.horizon - 1, -1, -1):
        at, paid = layer(masks, step), layer(dynamics.reward, step)
        available = dynamics.available[layer(dynamics.available, step)]
        for state in range(n_states):
            ranking, ranked = order[step, state], 0
            for action in range(n_actions):
                if available[state, action]:
                    future = expected(dynamics, (at * n_states + state) * n_actions + action, later)
                    score = weight * dynamics.reward[paid, state, action] - charge[at, state, action]
                    score += dynamics.continuing[step] * future
                    place = ranked
                    while place > 0 and scores[place - 1] < score:
                        scores[place], ranking[place] = scores[place - 1], ranking[place - 1]
                        place -= 1
                    scores[place], ranking[place] = score, action
                    ranked += 1
            _share(ranking, masks[at, state], taken[step, state])
            values[state] = 0.0 if ranked else weight * dynamics.idle * (dynamics.horizon - step)
            for place in range(ranked):
                values[state] += taken[step, state, place] * scores[place]
        later, values = values, later


@inlined
def _bits_set(bits: np.uint64) -> int:
    found = 0
    while bits:
        bits &= bits - np.uint64(1)
        found += 1
    return found
