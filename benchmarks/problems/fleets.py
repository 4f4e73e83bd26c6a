"""Random fleets, and the rules that ours is compared with. They need only NumPy and SciPy."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.optimize import linprog


class Fleet(NamedTuple):
    moves: np.ndarray  # (S, A, S). Action 0 is free.
    rewards: np.ndarray  # (S, A)
    costs: np.ndarray  # (A,)
    units: np.ndarray  # (S,)
    capacity: np.ndarray  # (H,)


def _fleet(rng, kinds, rewards, costs, size, horizon, part):
    """`kinds` has each one's (s, A, s) moves, and `part` is the capacity for each unit."""
    moves = np.stack([block_diag(*(each[:, a] for each in kinds)) for a in range(len(costs))], axis=1)
    units = rng.multinomial(size, np.ones(len(moves)) / len(moves))
    capacity = np.round(size * part * np.ones(horizon))
    return Fleet(moves, np.tile(rewards, (len(kinds), 1)), np.array(costs, float), units, capacity)


def _chain(up, down):
    """(s, A, s) from the (s, A) chances of a step each way."""
    states, moves = np.arange(len(up)), np.zeros((*up.shape, len(up)))
    for shift, chance in ((1, up), (-1, down), (0, 1 - up - down)):
        moves[states, :, (states + shift).clip(0, len(up) - 1)] += chance
    return moves


def patients(seed):
    """Four kinds, in three states of adherence. A call helps each kind by its own amount."""
    rng = np.random.default_rng([seed, 1])

    def kind():
        up, down = rng.uniform(0.02, 0.25, (3, 1)), rng.uniform(0.03, 0.35, (3, 1))
        return _chain(up + [0, 1] * rng.uniform(0, 0.4, (3, 1)), down * [1, rng.uniform(0.1, 1)])

    return _fleet(rng, [kind() for _ in range(4)], [[0, 0], [0.5, 0.5], [1, 1]], [0, 1], 2000, 26, 0.05)


def bridges(seed):
    """Two kinds, in six states of repair. One may wait, patch, repair or rebuild."""
    rng = np.random.default_rng([seed, 2])

    def kind():
        decay = rng.uniform(0.05, 0.3, (6, 1)) * [1, rng.uniform(0.2, 0.6), 0, 0]
        moves = _chain(np.tile([0, 0, rng.uniform(0.6, 1), 0], (6, 1)), decay)
        moves[:, 3] = np.eye(6)[5]
        return moves

    worth = np.append(0, np.sort(rng.uniform(0.3, 1, 5)))[:, None].repeat(4, axis=1)
    return _fleet(rng, [kind(), kind()], worth, [0, 1, 3, 10], 500, 30, 0.25)


def courses(seed):
    """Five calls in a row bring a large reward, and one call a small one. Some weeks are short."""
    rng = np.random.default_rng([seed, 3])
    moves, rewards, lasts = np.zeros((8, 2, 8)), np.zeros((8, 2)), rng.uniform(0.88, 0.98)
    moves[:5, :, 0], moves[np.arange(5), 1, np.arange(1, 6)] = [1, 1 - lasts], lasts
    moves[5, :, 5], moves[5, :, 0], rewards[5] = 0.9, 0.1, 1
    moves[6:, :, 6], moves[6:, :, 7], rewards[7] = [0.9, 0.4], [0.1, 0.6], rng.uniform(1, 2)
    part = 0.1 * np.where(rng.random(30) < 0.2, 0.3, 1)
    return _fleet(rng, [moves], rewards, [0, 1], 1000, 30, part)._replace(
        units=np.array([600, *[0] * 5, 400, 0])
    )


def not_indexable(seed):
    """The first random unit of five states in which some state rests at one charge, and acts at a higher."""
    rng = np.random.default_rng([seed, 4])
    while True:
        moves, rewards = rng.dirichlet(np.full(5, 0.15), (5, 2)), rng.random((5, 2))
        acts = _gains(moves, rewards, np.array([0, 1]), np.linspace(0, 2, 41), 40)[0, :, :, 1] > 1e-9
        if (acts[1:] & ~acts[:-1]).any():
            fleet = _fleet(rng, [moves], rewards, [0, 1], 1000, 40, 0.15)
            if bound(fleet) - never_acting(fleet) > 0.05 * bound(fleet):
                return fleet


FLEETS = {each.__name__: each for each in (patients, bridges, courses, not_indexable)}


def program(fleet, step=0, units=None, method="highs"):
    """The relaxation from this step on, as SciPy solves it."""
    (states, actions, _), capacity = fleet.moves.shape, fleet.capacity[step:]
    each_step, supply = sparse.eye_array(len(capacity)), np.zeros(len(capacity) * states)
    leaving = sparse.kron(each_step, sparse.kron(sparse.eye_array(states), np.ones((1, actions))))
    coming = sparse.kron(
        sparse.eye_array(len(capacity), k=-1), sparse.csr_array(fleet.moves.reshape(-1, states).T)
    )
    supply[:states] = fleet.units if units is None else units
    uses, gains = (
        sparse.kron(each_step, np.tile(fleet.costs, (1, states))),
        np.tile(fleet.rewards.ravel(), len(capacity)),
    )
    return linprog(-gains, uses, capacity, leaving - coming, supply, method=method)


def bound(fleet):
    return -program(fleet).fun


def never_acting(fleet):
    powers = (np.linalg.matrix_power(fleet.moves[:, 0], step) for step in range(len(fleet.capacity)))
    return fleet.units @ sum(powers) @ fleet.rewards[:, 0]


def share(fleet, decide, seed, tell=None):
    """Of the bound's gain over never acting. Each move's luck is taken off."""
    rng, states = np.random.default_rng(seed), np.arange(len(fleet.units)).repeat(fleet.units)
    priced, gain = _priced_values(fleet), 0.0
    for step, capacity in enumerate(fleet.capacity):
        actions = np.asarray(decide(step, states))
        assert fleet.costs[actions].sum() <= capacity
        chances, rewards = fleet.moves[states, actions], fleet.rewards[states, actions]
        reached = (
            chances.cumsum(axis=1) > rng.random((len(states), 1)) * chances.sum(axis=1)[:, None]
        ).argmax(axis=1)
        gain += (rewards + chances @ priced[step + 1] - priced[step + 1][reached]).sum()
        if tell:
            tell(states, actions, rewards, reached)
        states = reached
    return (gain - never_acting(fleet)) / (bound(fleet) - never_acting(fleet))


def _priced_values(fleet):
    return np.vstack([-program(fleet).eqlin.marginals.reshape(len(fleet.capacity), -1), 0 * fleet.units])


def _gains(moves, rewards, costs, charges, horizon):
    """(H, charges, S, A) of each action over the free one, if each unit of cost has that charge."""
    later, found = np.zeros((len(charges), len(moves))), []
    for _ in range(horizon):
        values = rewards - charges[:, None, None] * costs + np.einsum("saj,cj->csa", moves, later)
        later = values.max(axis=2)
        found.append(values - values[..., :1])
    return np.array(found[::-1])


def by_priority(fleet, priority, step, states, actions=None):
    """Units get the actions with the highest (S, A) priority above 0, while the capacity lasts."""
    actions = np.zeros(len(states), int) if actions is None else actions
    for state, action in zip(
        *np.unravel_index(np.argsort(-priority, axis=None), priority.shape), strict=True
    ):
        if action and priority[state, action] > 0:
            room = int((fleet.capacity[step] - fleet.costs[actions].sum()) // fleet.costs[action])
            actions[np.flatnonzero((states == state) & (actions == 0))[:room]] = action
    return actions


def myopic(fleet):
    """By the gain in this step's and the next step's reward, for each unit of cost."""
    values = fleet.rewards + fleet.moves @ fleet.rewards[:, 0]
    priority = (values - values[:, :1]) / fleet.costs.clip(1e-9)
    return lambda step, states: by_priority(fleet, priority, step, states)


def whittle(fleet):
    """By the highest charge at which the action is best, over the steps that are left."""
    charges = np.append(0, np.geomspace(1e-3, 30, 600))
    best = _gains(fleet.moves, fleet.rewards, fleet.costs, charges, len(fleet.capacity)).argmax(axis=3)
    indices = ((best[..., None] == np.arange(len(fleet.costs))) * charges[:, None, None]).max(axis=1)
    return lambda step, states: by_priority(fleet, indices[step], step, states)


def on_the_posterior_mean(fleet, prior):
    """It is told the rewards and the costs. Each pair has a Dirichlet prior of this weight."""
    counts = np.full(fleet.moves.shape, prior / len(fleet.moves))

    def decide(step, states):
        model = fleet._replace(moves=counts / counts.sum(axis=2, keepdims=True))
        found = program(model, step, np.bincount(states, minlength=len(counts)), "highs-ipm")
        whole, actions = (
            np.floor(found.x[: fleet.rewards.size] + 1e-7).reshape(fleet.rewards.shape),
            0 * states,
        )
        for state, units in enumerate(whole.astype(int)):
            own = np.arange(1, len(units)).repeat(units[1:])
            actions[np.flatnonzero(states == state)[: len(own)]] = own
        regrets = found.lower.marginals[: fleet.rewards.size].reshape(fleet.rewards.shape)
        return by_priority(fleet, 1 / (1e-9 + regrets.clip(0)), step, states, actions)

    return decide, lambda states, actions, _, reached: np.add.at(counts, (states, actions, reached), 1)
