"""Backward and forward passes over the steps of an episode."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import kernel, short_range
from budgetrl.models.dynamics import Dynamics, layer, move_matrix
from budgetrl.policies.choices import Choices


class Corner(NamedTuple):
    """A deterministic policy with its expected totals."""

    reward: float
    costs: Array  # (M,)
    actions: Array  # (H, S), or whatever else tells its oracle which policy it is
    # If those have bonuses or margins, this gives the (1 + M,) totals without them, on which floors count.
    unbiased: Callable[[], Array] | None = None


def best_response(dynamics: Dynamics, weight: float, prices: Array) -> tuple[Array, Array]:
    """The (H, S) actions that maximise weight·reward − prices·costs, and their (H + 1, S) values."""
    actions = np.empty((dynamics.horizon, len(dynamics.start)), np.int32)
    values = np.zeros((dynamics.horizon + 1, len(dynamics.start)))
    _maximise(dynamics, float(weight), dynamics.cost @ prices, actions, values)
    return actions, values


def corner(dynamics: Dynamics, weight: float, prices: Array) -> Corner:
    actions, _ = best_response(dynamics, weight, prices)
    totals, _ = follow(dynamics, Choices.certain(actions))
    return Corner(totals[0], totals[1:], actions)


def follow(dynamics: Dynamics, choices: Choices, entering: Array | None = None) -> tuple[Array, Array]:
    """A policy's (1 + M,) expected reward and costs, and its (H + 1, S) chance of being in each state.

    Episodes begin at the start, or else as the (H + 1, S) `entering` says.
    """
    totals = np.zeros(1 + dynamics.cost.shape[3])
    if entering is None:
        occupancy = np.zeros((dynamics.horizon + 1, len(dynamics.start)))
        occupancy[0] = dynamics.start
    else:
        occupancy = entering.copy()
    _forward(dynamics, choices.actions, choices.weights, totals, occupancy)
    return totals, occupancy


def policy_values(dynamics: Dynamics, choices: Choices, payoff: Array) -> Array:
    """A policy's (H + 1, S) expected total of the (L, S, A) `payoff`."""
    states, pairs, matrix = np.arange(len(dynamics.start))[:, None], payoff[0].size, move_matrix(dynamics)
    moves = [matrix[at * pairs : (at + 1) * pairs] for at in range(len(dynamics.cost))]
    values = np.zeros((dynamics.horizon + 1, len(states)))
    for step in reversed(range(dynamics.horizon)):
        at = layer(dynamics.cost, step)
        future = dynamics.continuing[step] * (moves[at] @ values[step + 1]).reshape(payoff[at].shape)
        chosen = (payoff[at] + future)[states, choices.actions[step]]
        values[step] = (choices.weights[step] * chosen).sum(axis=1)
    return values


def mix(dynamics: Dynamics, corners: list[Corner], shares: Array) -> Choices:
    """One randomised policy with the same totals as drawing a corner by `shares` for each episode.

    In each state, a corner's action is weighted by how much of the state's occupancy is that corner's.
    """
    if len(corners) == 1:
        return Choices.certain(corners[0].actions)
    actions = np.stack([each.actions for each in corners], axis=2)
    occupancies = [follow(dynamics, Choices.certain(each.actions))[1][:-1] for each in corners]
    return Choices(actions, local_shares(occupancies, shares) * (actions >= 0))


class Episodic(NamedTuple):
    """A `Criterion`: the totals of an episode."""

    dynamics: Dynamics

    @property
    def tie_break(self) -> float:
        return 1e-13

    def corner(self, weight: float, prices: Array) -> Corner:
        return corner(self.dynamics, weight, prices)

    def mix(self, corners: list[Corner], shares: Array) -> Choices:
        return mix(self.dynamics, corners, shares)

    def follow(self, choices: Choices) -> tuple[Array, Array]:
        totals, occupancy = follow(self.dynamics, choices)
        return totals, occupancy[:-1]


def local_shares(occupancies: list[Array], shares: Array) -> Array:
    """(H, S, k): each of k policies' part of the visits to a state. The largest share gets unvisited ones."""
    weights = np.array([share * each for share, each in zip(shares, occupancies, strict=True)])
    weights[shares.argmax()] += ~weights.any(axis=0)
    return np.ascontiguousarray(np.moveaxis(weights / weights.sum(axis=0), 0, 2))


@kernel
def _maximise(dynamics: Dynamics, weight: float, charge: Array, actions: Array, values: Array) -> None:
    """Most of a plan's time goes here, so it walks the moves in one sweep, and does not call `expected`."""
    (_, n_states, n_actions), one = dynamics.available.shape, np.uint64(1)
    for step in range(dynamics.horizon - 1, -1, -1):
        at, later, continuing = layer(dynamics.cost, step), values[step + 1], dynamics.continuing[step]
        available = dynamics.available[layer(dynamics.available, step)]
        reward = dynamics.reward[layer(dynamics.reward, step)]
        paid = charge[at]
        pair = np.uint64(at * n_states * n_actions)
        move = np.uint64(dynamics.first[pair])
        for state in range(n_states):
            best, chosen = -np.inf, -1
            for action in short_range(n_actions):
                pair += one
                end = np.uint64(dynamics.first[pair])
                if available[state, action]:
                    future = 0.0
                    while move < end:
                        future += dynamics.chance[move] * later[dynamics.target[move]]
                        move += one
                    value = weight * reward[state, action] - paid[state, action] + continuing * future
                    if value > best:
                        best, chosen = value, action
                move = end
            actions[step, state] = chosen
            values[step, state] = best if chosen >= 0 else weight * dynamics.idle * (dynamics.horizon - step)


@kernel
def _forward(dynamics: Dynamics, actions: Array, weights: Array, totals: Array, occupancy: Array) -> None:
    _, n_states, n_actions = dynamics.available.shape
    for step in range(dynamics.horizon):
        at, paid = layer(dynamics.cost, step), layer(dynamics.reward, step)
        for state in range(n_states):
            is_idle = True
            for k in short_range(actions.shape[2]):
                flow = occupancy[step, state] * weights[step, state, k]
                if flow > 0:
                    action, is_idle = actions[step, state, k], False
                    totals[0] += flow * dynamics.reward[paid, state, action]
                    for i in short_range(len(totals) - 1):
                        totals[1 + i] += flow * dynamics.cost[at, state, action, i]
                    pair = (at * n_states + state) * n_actions + action
                    flow *= dynamics.continuing[step]
                    for move in range(dynamics.first[pair], dynamics.first[pair + 1]):
                        occupancy[step + 1, dynamics.target[move]] += flow * dynamics.chance[move]
            if is_idle:
                totals[0] += occupancy[step, state] * dynamics.idle * (dynamics.horizon - step)
