"""The columns that stand for each feature, as tables to look up. They do not depend on its units."""

from typing import NamedTuple

import numpy as np
import scipy

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, kernel
from budgetrl.regression.projection import COMPONENTS, NO_VECTORS, Projection

# A number's columns: its line, whether it is missing, and then the curved ones: its raw value if the line is
# the normal score of a skewed number, and waves.
# A category's columns are its most frequent levels.
WIDTH, LINES = 9, 2
_FIRST_WAVE = 3
_INNER_KNOTS = 32
_MOST_ROWS = 2048  # that the knots are placed by
_LEAST_LEVEL_SHARE = 0.02
_SKEWED = 2.0  # times the kurtosis of its own normal score, above which a number counts as skewed
_NORMAL_SPREAD = 0.24  # of v, for a normal number
_REACH = 0.5  # of the range seen: how far a line goes on beyond it


class Basis(NamedTuple):
    """For d features. Each column has mean 0, and is scaled by how large its effect is expected to be."""

    knots: Array  # (d, K) rising and padded with infinity: values of a number, or codes of a category
    values: Array  # (d, K + 1, WIDTH) at the knots; the last row is for a missing value or another level
    is_category: Array  # (d,)
    projection: Projection = NO_VECTORS  # which gives the d features, from a row that holds vectors

    @classmethod
    def of(cls, rows: Array, is_category: Array, spans: Array = NO_VECTORS.spans) -> "Basis":
        """From (N, width) rows, with (width,) flags, and the `spans` of any vectors in them."""
        projection = Projection.of(rows, spans)
        rows = projection(rows[:: len(rows) // _MOST_ROWS + 1])[0]
        is_category = np.isin(np.arange(rows.shape[1]), [*map(projection.place, np.flatnonzero(is_category))])
        knots = np.full((len(is_category), _INNER_KNOTS + 2), np.inf)
        values = np.zeros((len(knots), knots.shape[1] + 1, WIDTH), np.float32)
        for j, column in enumerate(rows.T):
            if len(known := np.sort(column[~np.isnan(column)])):
                tabulate = _level_columns if is_category[j] else _number_columns
                places, table = tabulate(known, 1 - len(known) / len(column))
                knots[j, : len(places)], values[j, : len(places)] = places, table[:-1]
                values[j, -1] = table[-1]
        return cls(knots, values, is_category, projection)

    @property
    def width(self) -> int:
        """Of a row, with its vectors whole."""
        return len(self.knots) + len(self.projection.centre) - COMPONENTS * len(self.projection.spans)

    @property
    def is_used(self) -> Array:
        """(d, WIDTH)."""
        return np.count_nonzero(self.values, axis=1) > 0

    @property
    def is_straight(self) -> Array:
        """(d, WIDTH): the columns that a linear model would have."""
        return self.is_used & (self.is_category[:, None] | (np.arange(WIDTH) < LINES))

    def columns(self, rows: Array) -> Array:
        """(1 + d·WIDTH, N) for (N, d) features, after the projection. The first is the constant."""
        columns = np.empty((1 + self.values[:, 0].size, len(rows)), np.float32)
        _expand_all(self, np.ascontiguousarray(rows), columns)
        return columns


def _level_columns(known: Array, missing: float) -> tuple[Array, Array]:
    codes, counts = np.unique(known, return_counts=True)
    shares = counts / len(known) * (1 - missing)
    frequent = np.sort(np.argsort(-counts, kind="stable")[:WIDTH])
    frequent = frequent[(shares[frequent] >= _LEAST_LEVEL_SHARE) & (shares[frequent] < 1)]
    table = np.zeros((len(frequent) + 1, WIDTH))
    table[:, : len(frequent)] = np.eye(len(table), len(frequent)) - shares[frequent]
    return codes[frequent], table


def _number_columns(known: Array, missing: float) -> tuple[Array, Array]:
    """The waves are cos(kπv)/k for k = 2, 3, …, where v is the mean of a value's rank and its place in the
    range. So they are finest where values are dense, and still see the tails. All columns grow with the
    spread of v, so that a number which is nearly always the same is expected to matter less."""
    distinct, counts = np.unique(known, return_counts=True)
    distinct = distinct / (unit := abs(distinct).max() or 1.0)
    rank = (counts.cumsum() - counts / 2) / len(known)
    table, mass = np.zeros((len(distinct) + 1, WIDTH)), counts / len(known)
    if len(distinct) > 1:
        low, high = np.interp([0.005, 0.995], rank, distinct)
        blend = (rank + np.clip((distinct - low) / (high - low or 1.0), 0, 1)) / 2
        table[:-1, 0], score = distinct, scipy.special.ndtri(rank)
        if _kurtosis(distinct, mass) > _SKEWED * _kurtosis(score, mass):
            table[:-1, 0], table[:-1, 2] = score, distinct
        waves = np.arange(2, 2 + WIDTH - _FIRST_WAVE)
        table[:-1, _FIRST_WAVE:] = np.cos(np.pi * np.outer(blend, waves))
        table[:-1] = _orthonormal(table[:-1], mass) * _moment(blend, mass, 2) ** 0.5 / _NORMAL_SPREAD
        table[:, _FIRST_WAVE:] *= 2 / waves
        if len(distinct) > _INNER_KNOTS:
            kept = np.unique(blend.searchsorted(np.linspace(0, 1, _INNER_KNOTS)).clip(0, len(blend) - 1))
            distinct, table = distinct[kept], table[[*kept, -1]]
        distinct, table = _extended(distinct, table)
    if missing:
        table[:-1, 1], table[-1, 1] = -missing, 1 - missing
    return distinct * unit, table


def _moment(values: Array, mass: Array, order: int) -> float:
    return mass @ (values - mass @ values) ** order


def _kurtosis(values: Array, mass: Array) -> float:
    scaled = values / np.ptp(values)
    return _moment(scaled, mass, 4) / _moment(scaled, mass, 2) ** 2


def _orthonormal(table: Array, mass: Array) -> Array:
    """Gram–Schmidt under (K,) `mass`. A column that the earlier ones nearly span becomes 0."""
    table = table - mass @ table
    for k, column in enumerate(table.T):
        before = mass @ column**2
        column -= table[:, :k] @ ((mass * column) @ table[:, :k])
        after = mass @ column**2
        column *= after**-0.5 if after > 0.01 * before + 1e-24 else 0.0
    return table


def _extended(knots: Array, table: Array) -> tuple[Array, Array]:
    """With a knot beyond each end, to which the lines go on and the waves stay level."""
    ends = table[[0, -2]]
    ends[:, :_FIRST_WAVE] += _REACH * (ends - ends[::-1])[:, :_FIRST_WAVE]
    reach = _REACH * (knots[-1] - knots[0])
    knots = np.r_[knots[0] - reach, knots, knots[-1] + reach]
    return knots, np.r_[ends[:1], table[:-1], ends[1:], table[-1:]]


@inlined
def first_above(values: Array, low: int, high: int, value: float) -> int:
    """The first position in [low, high) of the rising `values` that is above `value`, or else `high`."""
    while low < high:
        middle = (low + high) // 2
        if values[middle] > value:
            high = middle
        else:
            low = middle + 1
    return low


@inlined
def expand(basis: Basis, row: Array, columns: Array, first: int = 0) -> None:
    """Fill (1 + d·WIDTH,) `columns` for one row of features. Those before the `first` stay as they are."""
    columns[0], size = 1.0, basis.knots.shape[1]
    for j in range(first, len(basis.knots)):
        knots, value = basis.knots[j], row[j]
        above = first_above(knots, 0, size, value)
        left, right, part = max(above - 1, 0), min(above, size - 1), 0.0
        if value != value or (basis.is_category[j] and knots[left] != value):
            left = size
        elif left < right and not basis.is_category[j]:
            part = (value - knots[left]) / (knots[right] - knots[left])
        for k in range(WIDTH):
            start = basis.values[j, left, k]
            columns[1 + j * WIDTH + k] = start + part * (basis.values[j, right, k] - start)


@kernel
def _expand_all(basis: Basis, rows: Array, columns: Array) -> None:
    for i in range(len(rows)):
        expand(basis, rows[i], columns[:, i])
