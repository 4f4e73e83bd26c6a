"""Control problems whose states are a few numbers. They are played and solved on a fine grid."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, require_memory, whole_number
from budgetrl.core.features import Features
from budgetrl.core.outcomes import Rows
from budgetrl.core.problem import FeatureProblem

# Gauss–Hermite: three values that have the first five moments of a standard normal.
_NOISE = {-(3**0.5): 1 / 6, 0.0: 2 / 3, 3**0.5: 1 / 6}


class Move(NamedTuple):
    """For N states at once. Each entry may also be one number for all of them."""

    reached: Sequence[Array]  # a column for each feature
    reward: Array | float
    cost: Array | float
    ending: Array | float = 0.0  # the chance that the episode terminates, with no reward


# Called with a column for each feature, the action, and a standard normal draw.
System = Callable[[Sequence[Array], float, float], Move]


def on_grid(
    system: System,
    axes: Mapping[str, Array],
    actions: Sequence[float],
    horizon: int,
    start: Callable[..., Array],
) -> FeatureProblem:
    """A next state between grid points is shared among its corners, which keeps its mean. One beyond the grid
    is put on its edge. `start` gives the weight of each first state, from its columns."""
    columns = [each.ravel() for each in np.meshgrid(*axes.values(), indexing="ij")]
    size, parts = len(columns[0]), []
    require_memory(f"a grid of {size:,} points", 500 * size * len(actions) * 2 ** len(axes))
    for (position, action), (noise, weight) in itertools.product(enumerate(actions), _NOISE.items()):
        move = system(columns, action, noise)
        outcomes: list[tuple[ArrayLike, ArrayLike, ArrayLike, bool]] = [
            (reached, weight * share * (1 - move.ending), move.reward, False)
            for reached, share in _corners(list(axes.values()), move.reached)
        ]
        outcomes.append((0, weight * move.ending, 0.0, True))
        for reached, chance, reward, ends in outcomes:
            parts.append(
                np.broadcast_arrays(np.arange(size), position, reached, chance, reward, move.cost, ends)
            )
    rows = Rows(*map(np.concatenate, zip(*parts, strict=True)))
    rows, first = rows._replace(cost=rows.cost[:, None]), start(*columns).astype(float)
    listed = {name: column.tolist() for name, column in zip(axes, columns, strict=True)}
    features = Features(dict.fromkeys(axes, float))
    return FeatureProblem(rows, features, listed, actions, horizon=horizon, start=first / first.sum())


def _corners(axes: list[Array], point: Sequence[Array]) -> list[tuple[Array, Array]]:
    """The flat position of each corner of the point's cell, with its weight."""
    sides = []
    for axis, values in zip(axes, point, strict=True):
        place = np.interp(values, axis, np.arange(len(axis)))
        low = np.minimum(place.astype(int), len(axis) - 2)
        sides.append([(low, low + 1 - place), (low + 1, place - low)])
    return [
        (
            np.ravel_multi_index([at for at, _ in corner], [*map(len, axes)]),
            np.prod([w for _, w in corner], axis=0),
        )
        for corner in itertools.product(*sides)
    ]


def dosing(horizon: int = 24, points: int = 50) -> FeatureProblem:
    """Keep a drug's level in its window, at a cost of each dose; tolerance builds up. It has features.

    The effect is the level ÷ (1 + tolerance), and the reward is highest where that is 1.
    """

    def system(state: Sequence[Array], dose: float, noise: float) -> Move:
        level, tolerance = state
        level = (0.7 * level + 0.5 * dose) * np.exp(0.1 * noise)
        reward = np.exp(-(((level / (1 + tolerance) - 1) / 0.35) ** 2))
        return Move([level, 0.88 * tolerance + 0.08 * level], reward, dose)

    points = whole_number("points", points, 5)
    axes = {"level": np.linspace(0, 3, points).round(4), "tolerance": np.linspace(0, 1.5, points).round(4)}
    return on_grid(
        system, axes, [0, 0.5, 1, 1.5, 2], horizon, lambda level, tolerance: (level < 1) & (tolerance < 0.6)
    )


def maintenance(horizon: int = 40, points: int = 50) -> FeatureProblem:
    """A machine earns less as it wears, and may break for good; repairs cost. It has features.

    The load drifts. It raises both the output and the wear. The action is how much is spent on repairs.
    """

    def system(state: Sequence[Array], effort: float, noise: float) -> Move:
        wear, load = state
        wear = wear * np.exp(-0.35 * effort)
        reached = [wear + 0.02 + 0.08 * load**2, load + 0.2 * (0.5 - load) + 0.12 * noise]
        output = (0.3 + 0.7 * load) * (1 - wear**2) * (1 - 0.2 * effort)
        return Move(reached, output, effort, 0.3 * wear**6)

    axis = np.linspace(0, 1, whole_number("points", points, 5)).round(4)
    return on_grid(system, {"wear": axis, "load": axis}, [0, 1, 2, 4], horizon, lambda wear, load: wear < 0.5)
