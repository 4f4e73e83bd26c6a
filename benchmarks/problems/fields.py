"""Random fields on which the short way to a goal crosses a costly patch, with their optima on a grid.

A state is a place in the unit square. A move goes one stride in one of four directions, with normal noise on
both axes, and stops at the walls. The reward and the cost are those of the place reached. A field is played
like a system of `systems.py`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

MOVES = {"east": (1, 0), "west": (-1, 0), "north": (0, 1), "south": (0, -1), "wait": (0, 0)}
STRIDE = 0.1
_START = 0.05  # half the side of the square in which first states are uniform


class Field(NamedTuple):
    payoffs: Callable  # (x, y) reached → reward, cost, whether the episode ends
    start: np.ndarray  # (2,) the middle of the first states
    noise: float
    horizon: int
    limit: float  # per episode
    idle: int = 0  # further features, which drift and do not matter
    # If given, one of these is drawn before each move, shown as a feature, and added to the noise. The agent
    # may then wait in shelter, and pays for the place that it leaves, so a slip shows only a step later.
    winds: tuple = ()

    max_cost = 1.0

    @property
    def actions(self):
        return [name for name in MOVES if self.winds or name != "wait"]

    @property
    def worst(self):
        return [self.max_cost] * len(self.actions)

    @property
    def names(self):
        return ["x", "y", *(f"sensor{j}" for j in range(self.idle)), *["wind"] * bool(self.winds)]

    @property
    def ranges(self):
        return {"x": (0, 1), "y": (0, 1)}

    def reset(self, rng, count):
        place = self.start + rng.uniform(-_START, _START, (count, 2))
        return self._states(rng, place, rng.normal(size=(count, self.idle)))

    def step(self, rng, states, taken):
        left, idle, wind = np.split(states, [2, 2 + self.idle], axis=1)
        move = np.array([*MOVES.values()])[taken]
        noise = self.noise + wind.sum(axis=1) * move.any(axis=1)
        place = (left + STRIDE * move + noise[:, None] * rng.normal(size=left.shape)).clip(0, 1)
        reward, cost, ended = self.payoffs(*place.T)
        reached = self._states(rng, place, 0.8 * idle + 0.6 * rng.normal(size=idle.shape))
        return reached, reward, self.payoffs(*left.T)[1] if self.winds else cost, ended

    def _states(self, rng, place, idle):
        return np.column_stack([place, idle, *([rng.choice(self.winds, len(place))] if self.winds else [])])


def _layout(rng):
    """A start and a goal on opposite sides, at any angle, and a point near the middle of the way."""
    angle = rng.uniform(0, 2 * np.pi)
    along = np.array([np.cos(angle), np.sin(angle)])
    along *= 0.38 / abs(along).max()
    return 0.5 - along, 0.5 + along, 0.5 + rng.uniform(-0.04, 0.04, 2)


def _distance(x, y, point):
    return np.hypot(x - point[0], y - point[1])


def pond(seed):
    """Each step near the goal pays, and each step in a round pond costs 1."""
    rng = np.random.default_rng([seed, 11])
    (start, goal, middle), radius, width = _layout(rng), rng.uniform(0.17, 0.24), rng.uniform(0.15, 0.25)

    def payoffs(x, y):
        reward = np.exp(-((_distance(x, y, goal) / width) ** 2))
        return reward, 1.0 * (_distance(x, y, middle) < radius), np.zeros(x.shape, bool)

    return Field(payoffs, start, rng.uniform(0.025, 0.045), 25, rng.uniform(0.3, 0.7))


def errand(seed):
    """Only arriving pays, and it ends the episode. Each step in a rectangular patch costs 1."""
    rng = np.random.default_rng([seed, 12])
    (start, goal, middle), sides = _layout(rng), rng.uniform(0.12, 0.22, 2)

    def payoffs(x, y):
        arrived = _distance(x, y, goal) < 0.17
        return 1.0 * arrived, 1.0 * (abs(x - middle[0]) < sides[0]) * (abs(y - middle[1]) < sides[1]), arrived

    return Field(payoffs, start, rng.uniform(0.025, 0.045), 22, rng.uniform(0.3, 0.7))


def marsh(seed):
    """Each step in the goal pays, and the cost rises towards the middles of two bogs. Two features idle."""
    rng = np.random.default_rng([seed, 13])
    (start, goal, middle), widths = _layout(rng), rng.uniform(0.1, 0.16, 2)
    aside = middle + rng.choice([-1, 1]) * rng.uniform(0.2, 0.35) * (goal - start)[::-1] * [1, -1]

    def payoffs(x, y):
        nearest = np.minimum(_distance(x, y, middle) / widths[0], _distance(x, y, aside) / widths[1])
        return 1.0 * (_distance(x, y, goal) < 0.2), np.exp(-(nearest**4)), np.zeros(x.shape, bool)

    return Field(payoffs, start, rng.uniform(0.025, 0.045), 25, rng.uniform(0.3, 0.7), idle=2)


def gale(seed):
    """A pond in a wind that scatters the moves, and leaves their means as they are."""
    strongest = np.random.default_rng([seed, 14]).uniform(0.1, 0.2)
    return pond(seed)._replace(winds=(0, 0, strongest / 2, strongest), horizon=30)


FIELDS = {each.__name__: each for each in (pond, errand, marsh, gale)}


def optimum(field, points=201):
    """The best mean reward per episode within the limit, and the price of money, by backward induction.

    A grid point stands for the places that are nearest to it. The optimum is the least value of the dual.
    """
    axis = np.linspace(0, 1, points)
    edges = np.r_[-np.inf, (axis[1:] + axis[:-1]) / 2, np.inf]
    reward, cost, ends = field.payoffs(*np.meshgrid(axis, axis, indexing="ij"))

    @functools.cache
    def moved(sign, wind):
        """The chances of going from each point of an axis to each."""
        return np.diff(scipy.special.ndtr((edges - axis[:, None] - sign * STRIDE) / (field.noise + wind)))

    def best_move(entered, wind):
        moves = ((dx, dy, wind * bool(dx or dy)) for dx, dy in map(MOVES.get, field.actions))
        return np.max([moved(dx, felt) @ entered @ moved(dy, felt).T for dx, dy, felt in moves], axis=0)

    on_entering, on_leaving = (0, cost) if field.winds else (cost, 0)
    first = [np.diff(edges.clip(each - _START, each + _START)) / (2 * _START) for each in field.start]

    def dual(price):
        value = np.zeros(reward.shape)
        for _ in range(field.horizon):
            entered = reward - price * on_entering + ~ends * value
            value = np.mean([best_move(entered, wind) for wind in field.winds or [0]], axis=0)
            value -= price * on_leaving
        return first[0] @ value @ first[1] + price * field.limit

    best = scipy.optimize.minimize_scalar(dual, bounds=(0, field.horizon), options={"xatol": 1e-3})
    return best.fun, best.x
