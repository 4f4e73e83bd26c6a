"""Families of systems with two continuous states and continuous actions, and their optima on a grid.

A learner plays the continuous system, as a Gymnasium environment. Actions lie in [−1, 1].
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import gymnasium
import numpy as np
from scipy import optimize, sparse

_NOISE = {-(3**0.5): 1 / 6, 0.0: 2 / 3, 3**0.5: 1 / 6}  # Gauss–Hermite


@dataclass
class System:
    # From (2, N) states, (e, N) actions and (2, N) normal noise, to states, rewards, costs, chances to end.
    move: Callable
    box: tuple  # the least and the greatest state
    start: tuple  # the same of first states, which are uniform
    horizon: int
    share: float  # the limit, as a part of what the best policy with no limit costs
    actions: int = 1
    noises: int = 1  # the rows of noise that `move` reads

    def step(self, states, actions, noise):
        reached, *rest = self.move(states, actions, noise)
        low, high = np.array(self.box, float)[..., None]
        return np.clip(reached, low, high), *(each + np.zeros(states.shape[1]) for each in rest)

    def first_states(self, count, rng):
        return rng.uniform(*self.start, (count, 2)).T


def _soft(x):
    return (1 + np.tanh(x)) / 2


def patch(rng):
    """The short way to the goal crosses a costly patch, and the way round takes time."""
    centre, radius = rng.uniform(0.45, 0.55, (2, 1)), rng.uniform(0.2, 0.27)
    goal = rng.uniform(0.82, 0.92, (2, 1))

    def move(place, push, noise):
        place = place + 0.045 * push + 0.01 * noise
        inside = _soft((radius - np.hypot(*(place - centre))) / 0.02)
        return place, np.exp(-((np.hypot(*(place - goal)) / 0.3) ** 2)), inside, 0

    return System(move, ([0, 0], [1, 1]), ([0, 0], [0.25, 0.25]), 35, rng.uniform(0.2, 0.4), 2, 2)


def bends(rng):
    """A car earns its speed, and pays for going faster than the road allows at that place."""
    phase, waves, drag = rng.uniform(0, 6.3), rng.uniform(1.5, 2.5), rng.uniform(0.03, 0.06)

    def move(state, pedal, noise):
        speed = np.clip((1 - drag) * state[1] + 0.1 * pedal[0] + 0.015 * noise[0], 0, 1)
        place = state[0] + speed / 60
        allowed = 0.55 + 0.25 * np.sin(2 * np.pi * waves * place + phase)
        return [place, speed], speed, _soft((speed - allowed) / 0.04), 0

    return System(move, ([0, 0], [1.1, 1]), ([0, 0], [0.1, 0.3]), 60, rng.uniform(0.1, 0.3))


def far_shore(rng):
    """A boat burns fuel to reach a shore over 50 steps away at full power. Only the shore pays."""
    shore, side = rng.uniform(0.86, 0.92), rng.choice([-1, 1])

    def move(state, power, noise):
        speed = 0.8 * state[1] + 0.2 * side * power[0] + 0.02 * noise[0]
        place = state[0] + 0.016 * speed
        return [place, speed], (place > shore - 0.02) * _soft((place - shore) / 0.01), power[0] ** 2, 0

    return System(move, ([0, -1.1], [1, 1.1]), ([0, 0], [0.04, 0]), 150, rng.uniform(0.75, 0.9))


def dosing(rng):
    """Keep a drug's level in its window. Each dose costs, and tolerance builds up."""
    kept, width, habit = rng.uniform(0.6, 0.8), rng.uniform(0.4, 0.6), rng.uniform(0.04, 0.1)

    def move(state, action, noise):
        dose = (action[0] + 1) / 2
        level = (kept * state[0] + dose) * np.exp(0.1 * noise[0])
        reward = np.exp(-(((level / (1 + state[1]) - 1) / width) ** 2))
        return [level, 0.88 * state[1] + habit * level], reward, dose, 0

    return System(move, ([0, 0], [3, 1.5]), ([0, 0], [1, 0.6]), 30, rng.uniform(0.5, 0.75))


def ledge(rng):
    """The reward grows towards an edge, in a gusty wind. A fall costs 1 and ends the episode."""
    edge, gusts = rng.uniform(0.7, 0.85), rng.uniform(0.15, 0.25)

    def move(state, push, noise):
        place = state[0] + 0.08 * push[0] + 0.08 * state[1]
        falls = _soft((place - edge) / 0.08)
        return [place, 0.8 * state[1] + gusts * noise[0]], np.clip(place, 0, 1) ** 2, falls, falls

    return System(move, ([0, -1.5], [1, 1.5]), ([0, -0.3], [0.3, 0.3]), 40, rng.uniform(0.4, 0.6))


FAMILIES = {each.__name__: each for each in (patch, bends, far_shore, dosing, ledge)}


def draw(family, seed):
    return FAMILIES[family](np.random.default_rng([seed, len(family)]))


class Environment(gymnasium.Env):
    def __init__(self, system):
        self.system = system
        self.observation_space = gymnasium.spaces.Box(*np.array(system.box, float), dtype=float)
        self.action_space = gymnasium.spaces.Box(-1, 1, (system.actions,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.system.first_states(1, self.np_random)
        return self.state[:, 0], {}

    def step(self, action):
        noise = self.np_random.standard_normal((2, 1))
        self.state, reward, cost, ends = self.system.step(self.state, np.reshape(action, (-1, 1)), noise)
        ended = bool(self.np_random.random() < ends[0])
        return self.state[:, 0], reward[0], ended, False, {"cost": _paid(cost, ends, ended)[0]}


def _paid(cost, ends, ended):
    """Where the cost is that of the end itself, it is paid only if the end comes."""
    return np.where((ends > 0) & (cost == ends), ended, cost).astype(float)


def played(system, act, episodes, seed):
    """The mean reward and cost of `act(step, (N, 2) states)`, which gives (N, e) actions."""
    rng = np.random.default_rng(seed)
    states, alive, totals = system.first_states(episodes, rng), np.ones(episodes), np.zeros(2)
    for step in range(system.horizon):
        actions = np.reshape(act(step, states.T), (episodes, -1)).T
        states, reward, cost, ends = system.step(states, actions, rng.standard_normal(states.shape))
        totals, alive = totals + np.array([reward, cost]) @ alive / episodes, alive * (1 - ends)
    return totals


def optimum(system, points=101):
    """The limit, and the most reward within it on a grid of states and actions, by the Lagrangian dual."""
    axes = [np.linspace(low, high, points) for low, high in zip(*system.box, strict=True)]
    states = np.array(np.meshgrid(*axes, indexing="ij")).reshape(2, -1)
    levels, moves, payoffs = np.linspace(-1, 1, 21 if system.actions == 1 else 5), [], []
    for action in itertools.product(levels, repeat=system.actions):
        move, payoff, actions = 0, 0, np.outer(action, np.ones(points**2))
        for draws in itertools.product(_NOISE.items(), repeat=system.noises):
            noise, weights = np.array(draws).T
            reached, reward, cost, ends = system.step(states, actions, noise[:, None])
            move = move + _shared(axes, reached, weights.prod() * (1 - ends))
            payoff = payoff + weights.prod() * np.column_stack([reward, cost])
        moves.append(move)
        payoffs.append(payoff)
    moves, payoffs = sparse.vstack(moves, "csr"), np.vstack(payoffs)
    first = system.first_states(20_000, np.random.default_rng(0))
    start = _shared(axes, first, np.ones(20_000)).mean(axis=0)

    def best(price):
        values = np.zeros((points**2, 2))
        for _ in range(system.horizon):
            both = (payoffs + moves @ values).reshape(-1, points**2, 2)
            values = both[(both @ [1, -price]).argmax(axis=0), np.arange(points**2)]
        return start @ values

    limit = float(f"{system.share * best(1e-6)[1]:.2g}")

    def dual(log_price):
        reward, cost = best(np.exp(log_price))
        return reward + np.exp(log_price) * (limit - cost)

    return limit, optimize.minimize_scalar(dual, bounds=(-6, 5), options={"xatol": 0.03}).fun


def _shared(axes, states, weights):
    """(N, grid points): each state's weight, shared among the corners of its cell so that its mean stays."""
    places = np.array([np.interp(x, axis, range(len(axis))) for x, axis in zip(states, axes, strict=True)])
    size, count = len(axes[0]), len(weights)
    low = np.minimum(places.astype(int), size - 2)
    corners = [low + np.array(corner)[:, None] for corner in itertools.product([0, 1], repeat=2)]
    shares = np.concatenate([weights * (1 - abs(places - each)).prod(axis=0) for each in corners])
    columns = np.concatenate([each[0] * size + each[1] for each in corners])
    return sparse.csr_array((shares, (np.tile(np.arange(count), 4), columns)), (count, size**2))
