"""The order that states' labels may have. Whether it means anything is left to the evidence."""

import functools
import math
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.labels import Label, Labels


class Positions(NamedTuple):
    """A number's position is its rank, and a tuple has one for each entry. Any other label has its place in
    the list."""

    coordinates: Array  # (d, S)
    codes: Array  # (S,) whole numbers, which differ alike where the coordinates do

    def shifted(self, shifts: Array) -> Array:
        """(S, D) the state whose code is higher by each shift, or −1."""
        order, wanted = np.argsort(self.codes), self.codes[:, None] + shifts
        found = order[self.codes.searchsorted(wanted, sorter=order) % len(order)]
        return np.where(self.codes[found] == wanted, found, -1)


def positions_of(states: Labels) -> Positions:
    labels = states.to_json()
    return _in_order(labels) if isinstance(labels, int) else _ranked(tuple(labels))


def _in_order(count: int) -> Positions:
    return Positions(np.arange(count)[None], np.arange(count))


@functools.lru_cache(4)
def _ranked(labels: tuple[Label, ...]) -> Positions:
    rows = [label if isinstance(label, tuple) else (label,) for label in labels]
    if len({len(row) for row in rows}) > 1 or not rows[0]:
        return _in_order(len(rows))
    coordinates = np.array([_ranks(column) for column in zip(*rows, strict=True)])
    sizes = (2 * coordinates.max(axis=1) + 1).tolist()  # with room for differences of either sign
    if math.prod(sizes) > 2**61:
        return _in_order(len(rows))
    return Positions(coordinates, np.cumprod([1, *sizes[:-1]]) @ coordinates)


def _ranks(values: tuple[Label, ...]) -> list[int]:
    distinct = list(dict.fromkeys(values))
    numbers = sorted(each for each in distinct if isinstance(each, int | float))
    rank = {
        each: i for i, each in enumerate(numbers + [e for e in distinct if not isinstance(e, int | float)])
    }
    return [rank[each] for each in values]
