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
_EVEN = np.linspace(0, 1, _INNER_KNOTS)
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
        places = [projection.place(each) for each in np.flatnonzero(is_category).tolist()]
        is_category = np.zeros(rows.shape[1], bool)
        is_category[places] = True
        knots = np.full((len(is_category), _INNER_KNOTS + 2), np.inf)
        values = np.zeros((len(knots), knots.shape[1] + 1, WIDTH), np.float32)
        for j, column in enumerate(rows.T if len(rows) else ()):
            if len(known := np.sort(column[~np.isnan(column)])):
                tabulate = _level_columns if is_category[j] else _number_columns
                own, table = tabulate(known, 1 - len(known) / len(column))
                knots[j, : len(own)], values[j, : len(own)] = own, table[:-1]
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
    edges = np.flatnonzero(np.concatenate([[True], known[1:] != known[:-1], [True]]))
    distinct = known[edges[:-1]] / (unit := max(-known[0], known[-1]) or 1.0)
    rank, mass = (edges[:-1] + edges[1:]) / (2 * len(known)), (edges[1:] - edges[:-1]) / len(known)
    table = np.zeros((2, WIDTH))
    if len(distinct) > 1:
        low, high = np.interp([0.005, 0.995], rank, distinct)
        blend = (rank + ((distinct - low) / (high - low or 1.0)).clip(0, 1)) / 2
        columns = np.zeros((WIDTH, len(distinct)))
        columns[0], score = distinct, scipy.special.ndtri(rank)
        if _kurtosis(distinct, mass) > _SKEWED * _kurtosis(score, mass):
            columns[0], columns[2] = score, distinct
        _fill_waves(blend, columns[_FIRST_WAVE:])
        columns -= (columns @ mass)[:, None]
        turn = _orthonormalising(columns * mass @ columns.T)
        turn *= (mass @ (blend - mass @ blend) ** 2) ** 0.5 / _NORMAL_SPREAD
        turn[_FIRST_WAVE:] *= 2 / np.arange(2, 2 + WIDTH - _FIRST_WAVE)[:, None]
        if len(distinct) > _INNER_KNOTS:
            kept = sorted({*np.minimum(blend.searchsorted(_EVEN), len(blend) - 1).tolist()})
            distinct, columns = distinct[kept], columns[:, kept]
        distinct, table = _extended(distinct, (turn @ columns).T)
    if missing:
        table[:-1, 1], table[-1, 1] = -missing, 1 - missing
    return distinct * unit, table


def _fill_waves(blend: Array, waves: Array) -> None:
    """With cos(kπ·blend) for k = 2, 3, …, by Chebyshev's recurrence."""
    before, last = np.ones(len(blend)), np.cos(np.pi * blend)
    twice = 2 * last
    for wave in waves:
        before, last = last, np.subtract(twice * last, before, out=wave)


def _kurtosis(rising: Array, mass: Array) -> float:
    squares = ((rising - mass @ rising) / (rising[-1] - rising[0])) ** 2
    return mass @ squares**2 / (mass @ squares) ** 2


def _orthonormalising(gram: Array) -> Array:
    """Gram–Schmidt, as a row of weights for each column. One that the earlier ones nearly span becomes 0."""
    turn = np.eye(len(gram))
    for k, own in enumerate(gram):
        along = turn[:k] @ own
        left = own[k] - along @ along
        turn[k] = (turn[k] - along @ turn[:k]) * left**-0.5 if left > 0.01 * own[k] + 1e-24 else 0.0
    return turn


def _extended(knots: Array, table: Array) -> tuple[Array, Array]:
    """With a knot beyond each end, to which the lines go on and the waves stay level, and a row of zeros."""
    ends = table[[0, -1]]
    ends[:, :_FIRST_WAVE] += _REACH * (ends - ends[::-1])[:, :_FIRST_WAVE]
    reach = _REACH * (knots[-1] - knots[0])
    knots = np.concatenate([knots[:1] - reach, knots, knots[-1:] + reach])
    return knots, np.concatenate([ends[:1], table, ends[1:], np.zeros((1, WIDTH))])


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
