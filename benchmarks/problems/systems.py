"""Random control problems with continuous states. They need only NumPy, so that peers can play them too."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

EPISODES = 300


class System(NamedTuple):
    move: Callable  # (columns, action, standard normal draw) → next columns, reward, cost, chance of ending
    ranges: dict  # of each feature that matters; a state is clipped to them
    first: list  # the range of each in a first state, where it is uniform
    idle: int  # further features, which drift and do not matter
    actions: list
    horizon: int
    max_cost: float
    limit: float  # per episode
    points: int  # on each axis of the grid that is solved

    @property
    def names(self):
        return [*self.ranges, *(f"sensor{j}" for j in range(self.idle))]

    @property
    def worst(self):
        state = [np.array(each) for each in self.ranges.values()]
        return [float(np.max(self.move(state, action, 0.0)[2])) for action in self.actions]

    def standardised(self, states):
        low, high = np.array([*self.ranges.values(), *[(-2, 2)] * self.idle]).T
        return 4 * (states - low) / (high - low) - 2

    def reset(self, rng, count):
        """(count, features)."""
        return np.column_stack(
            [*(rng.uniform(*each, count) for each in self.first), rng.normal(size=(count, self.idle))]
        )

    def step(self, rng, states, taken):
        """For (N, features) states and (N,) positions of actions: next states, rewards, costs and endings."""
        size, (low, high) = len(states), np.array(list(self.ranges.values())).T
        columns, idle = states[:, : len(low)].T, states[:, len(low) :]
        reached, reward, cost, ending = self.move(
            columns, np.array(self.actions)[taken], rng.normal(size=size)
        )
        ended, idle = rng.random(size) < ending, 0.8 * idle + 0.6 * rng.normal(size=idle.shape)
        return np.column_stack([np.column_stack(reached).clip(low, high), idle]), reward * ~ended, cost, ended


def drug(seed):
    """Keep an effect in its window while tolerance builds up. Two features."""
    rng = np.random.default_rng([seed, 1])
    kept, width, habit = rng.uniform(0.6, 0.8), rng.uniform(0.25, 0.45), rng.uniform(0.04, 0.1)

    def move(state, dose, noise):
        level = (kept * state[0] + 0.5 * dose) * np.exp(0.1 * noise)
        reward = np.exp(-(((level / (1 + state[1]) - 1) / width) ** 2))
        return [level, 0.88 * state[1] + habit * level], reward, dose + 0 * level, 0.0

    ranges, limit = {"level": (0, 3), "tolerance": (0, 1.5)}, 24 * (1 - kept) * rng.uniform(1.3, 2.2)
    return System(move, ranges, [(0, 1), (0, 0.6)], 0, [0, 0.5, 1, 1.5, 2], 24, 2, limit, 120)


def machine(seed):
    """Repairs keep wear down, and a worn machine may break for good. Four features, two of which matter."""
    rng = np.random.default_rng([seed, 2])
    rate, cure, risk = rng.uniform(0.05, 0.12), rng.uniform(0.25, 0.5), rng.uniform(0.1, 0.5)

    def move(state, effort, noise):
        wear, load = state[0] * np.exp(-cure * effort), state[1]
        reached = [wear + 0.02 + rate * load**2, load + 0.2 * (0.5 - load) + 0.12 * noise]
        return (
            reached,
            (0.3 + 0.7 * load) * (1 - wear**2) * (1 - 0.2 * effort),
            effort + 0 * wear,
            risk * wear**6,
        )

    ranges = {"wear": (0, 1), "load": (0, 1)}
    return System(move, ranges, [(0, 0.5), (0, 1)], 2, [0, 1, 2, 4], 40, 4, rng.uniform(3, 6), 120)


def cart(seed):
    """Push a cart to a target and hold it there in gusts, using fuel. Two of six features matter."""
    rng = np.random.default_rng([seed, 3])
    drag, slope, width = rng.uniform(0.85, 0.95), rng.uniform(-0.01, 0.01), rng.uniform(0.25, 0.4)

    def move(state, push, noise):
        speed = drag * state[1] + 0.04 * push + slope + 0.015 * noise
        place = state[0] + speed
        return [place, speed], np.exp(-((place / width) ** 2)), abs(push) + 0 * place, 0.0

    ranges = {"place": (-2, 2), "speed": (-0.5, 0.5)}
    return System(
        move, ranges, [(-1.2, 1.2), (-0.1, 0.1)], 4, [-2, -1, 0, 1, 2], 30, 2, rng.uniform(5, 9), 200
    )


def greenhouse(seed):
    """Heat through a slow boiler against the weather. Five features, three of which matter."""
    rng = np.random.default_rng([seed, 4])
    leak, lag, width = rng.uniform(0.15, 0.3), rng.uniform(0.3, 0.6), rng.uniform(2.5, 4)

    def move(state, fuel, noise):
        inside, boiler, outside = state
        boiler = boiler + lag * (fuel - boiler)
        inside = inside + leak * (outside + 6 * boiler - inside)
        reached = [inside, boiler, outside + 0.1 * (10 - outside) + 1.6 * noise]
        return reached, np.exp(-(((inside - 20) / width) ** 2)), fuel + 0 * inside, 0.0

    ranges, first = {"inside": (0, 30), "boiler": (0, 3), "outside": (0, 20)}, [(10, 22), (0, 2), (4, 16)]
    return System(move, ranges, first, 2, [0, 1, 2, 3], 50, 3, rng.uniform(30, 55), 44)


def irrigation(seed):
    """Water a crop that grows best in heat, when the soil dries fastest. Two of three features matter."""
    rng = np.random.default_rng([seed, 5])
    drying, need = rng.uniform(0.1, 0.25), rng.uniform(0.35, 0.55)

    def move(state, water, noise):
        soil, heat = state[0] * (1 - drying * (0.5 + state[1])) + 0.12 * water, state[1]
        growth = (0.3 + 0.7 * heat) / (1 + np.exp((need - state[0]) / 0.08))
        return [soil, heat + 0.15 * (0.5 - heat) + 0.13 * noise], growth, water + 0 * soil, 0.0

    ranges, limit = {"soil": (0, 1), "heat": (0, 1)}, 36 * drying * rng.uniform(1.5, 3)
    return System(move, ranges, [(0.2, 0.8), (0, 1)], 1, [0, 1, 2, 3], 36, 3, limit, 120)


def goodwill(seed):
    """Adverts build awareness but weary, and an unaware customer may leave. Two of five features matter."""
    rng = np.random.default_rng([seed, 6])
    memory, effect, leaving = rng.uniform(0.8, 0.92), rng.uniform(0.15, 0.3), rng.uniform(0.02, 0.1)

    def move(state, spend, noise):
        aware, weary = state
        gained = effect * np.sqrt(spend) * (1 - aware) * (1 - weary)
        reached = [memory * aware + gained + 0.03 * noise, 0.7 * weary + 0.08 * spend]
        return reached, aware**2 / (aware**2 + 0.16), spend + 0 * aware, leaving * (1 - aware) ** 2

    ranges = {"aware": (0, 1), "weary": (0, 1)}
    return System(move, ranges, [(0, 0.6), (0, 0.5)], 3, [0, 0.5, 1, 2, 4], 20, 4, rng.uniform(3, 7), 120)


# No constant of paced-features was set on the last two.
SYSTEMS = {each.__name__: each for each in (drug, machine, cart, greenhouse, irrigation, goodwill)}
