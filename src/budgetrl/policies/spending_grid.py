"""What an episode has spent, as a *level* on a grid. Under a cap per episode, a policy depends on it.

A capped cost has the amounts 0, unit, 2·unit, …, top·unit. A level is one amount of each cost, and the last
level stands for all that is over the cap. A table over states and levels has row state·levels + level.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.core.limits import ROUNDING

_FINEST = 10_000  # parts of the largest cost


class Grid(NamedTuple):
    """Each entry is (M,), or empty for a policy that does not look at its spending."""

    cap: Array  # infinite for a cost that is not followed, and so is its unit
    unit: Array
    top: Array  # int64

    @classmethod
    def none(cls) -> "Grid":
        return cls(np.zeros(0), np.zeros(0), np.zeros(0, np.int64))

    @classmethod
    def of(cls, cap: Array, unit: Array) -> "Grid":
        if not (is_capped := np.isfinite(cap)).any():
            return cls.none()
        top = np.floor(np.where(is_capped, cap, 0) / unit * (1 + ROUNDING))
        return cls(cap.copy(), np.where(is_capped, unit, np.inf), top.astype(np.int64))

    def is_sound(self, costs: int) -> bool:
        """For one that was read from a file."""
        shapes, kinds = {each.shape for each in self}, [each.dtype for each in self]
        if shapes not in ({(0,)}, {(costs,)}) or kinds != [float, float, np.int64]:
            return False
        return bool((self.unit > 0).all() and (self.top >= 0).all() and (self.top + 1.0).prod() < 2**31)

    def units_of(self, amounts: Array) -> Array:
        """(..., M) amounts in whole units, rounded up. Whatever is over the cap becomes top + 1."""
        return np.minimum(np.ceil(amounts / self.unit * (1 - ROUNDING)), self.top + 1).astype(np.int64)

    def level_at(self, units: Array) -> Array:
        """(...) for (..., M) whole units."""
        within = np.ravel_multi_index(tuple(np.moveaxis(units, -1, 0)), self.top + 1, mode="clip")
        return np.where((units > self.top).any(axis=-1), levels(self) - 1, within)

    def levels_of(self, spent: Array) -> Array:
        """(N,) for (N, M) amounts."""
        return self.level_at(self.units_of(spent)) if len(self.cap) else np.zeros(len(spent), np.int64)

    def units(self) -> Array:
        """(levels, M) the whole units of each level."""
        within = np.indices((self.top + 1).tolist()).reshape(len(self.top), -1).T
        return np.vstack([within, self.top + np.isfinite(self.cap)])

    def amounts(self) -> Array:
        """(levels, M) the most that each level stands for."""
        if not len(self.cap):
            return np.zeros((1, 0))
        amounts = self.units() * np.where(np.isfinite(self.cap), self.unit, 0)
        amounts[-1, np.isfinite(self.cap)] = np.inf
        return amounts

    def fitting(self, worst: Array) -> Array:
        """(..., levels, A): whether each of the (..., A, M) worst cases stays within the cap."""
        return fits(self.amounts()[:, None], worst[..., None, :, :], self.cap)


@inlined
def levels(grid: Grid) -> int:
    count = 1
    for i in short_range(len(grid.top)):
        count *= grid.top[i] + 1
    return int(count + (len(grid.top) > 0))


@inlined
def level_of(grid: Grid, spent: Array) -> int:
    """As `Grid.levels_of`, for one (M,) amount."""
    level = 0
    for i in short_range(len(grid.top)):
        units = spent[i] / grid.unit[i] * (1 - ROUNDING)
        if units > grid.top[i]:
            return levels(grid) - 1
        level = level * (grid.top[i] + 1) + math.ceil(units)
    return level


def fits(spent: Array, worst: Array, cap: Array) -> Array:
    """(...) for (..., M) amounts. This is the treasury's rule: a free action fits whatever has been spent."""
    return np.asarray(((spent + worst <= cap * (1 + ROUNDING)) | (worst == 0)).all(axis=-1))


def is_over(spent: Array, cap: Array) -> Array:
    """(...) for (..., M) amounts."""
    return np.asarray((spent > cap * (1 + ROUNDING)).any(axis=-1))


def spent_columns(grid: Grid, cost_names: Sequence[str]) -> dict[str, int]:
    """The title of each amount that a policy goes by, with its cost's position."""
    followed = np.flatnonzero(np.isfinite(grid.cap)).tolist()
    return {"spent" if len(cost_names) == 1 else f"spent_{cost_names[i]}": i for i in followed}


def common_unit(costs: Array) -> float | None:
    """The greatest amount of which all costs are whole multiples, or None if they lie on no grid.

    Any numbers lie on some fine grid. So it must be thousandths, or within 10,000 parts of the largest cost.
    """
    costs = np.unique(costs[costs > 0])
    if not len(costs):
        return None
    if costs[-1] < 1e12 and _is_whole(costs * 1000).all():
        return int(np.gcd.reduce(np.rint(costs * 1000).astype(np.int64))) / 1000
    parts = 1
    while not (is_whole := _is_whole(costs / costs[-1] * parts)).all():
        stray = Fraction(costs[~is_whole][0] / costs[-1] * parts).limit_denominator(_FINEST // parts)
        if stray.denominator == 1:
            return None
        parts *= stray.denominator
    return float(costs[-1] / parts)


def grid_within(cap: Array, samples: Sequence[Array], most: float, most_if_exact: float) -> Grid:
    """A grid on which one of the (N, M) samples of costs lies, the first if possible. Failing that, one with
    about `most` levels."""
    followed, unit = np.flatnonzero(np.isfinite(cap)), np.ones(len(cap))
    parts, exact_parts = (max(int(each ** (1 / max(len(followed), 1))), 2) for each in (most, most_if_exact))
    for i in followed:
        units = (common_unit(each[each[:, i] <= cap[i] * (1 + ROUNDING), i]) for each in samples)
        exact = (each for each in units if each and cap[i] / each <= exact_parts)
        unit[i] = next(exact, cap[i] / parts or 1.0)
    return Grid.of(cap, unit)


def lies_on(grid: Grid, costs: Array) -> bool:
    """Whether the (N, M) costs need no rounding."""
    return bool((_is_whole(costs / grid.unit) | (costs > grid.cap * (1 + ROUNDING))).all())


def _is_whole(numbers: Array) -> Array:
    return abs(numbers - np.rint(numbers)) <= ROUNDING / 10 * numbers
