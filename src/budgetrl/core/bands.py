"""A log's continuous actions in bands, so that all that is done for listed actions serves for them too.

Each band holds about as many rows as any other. A value that many rows share has one to itself, and no band
spans a wide gap. A band's label is the mean of its rows' actions.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.labels import Labels

_FEWEST, _MOST, _ROWS = 3, 20, 25  # N rows get √(N ÷ 25) bands: each is narrower and fuller as N grows.
_REACH = 0.2  # of a band's width: how far beyond its logged actions it still counts
_CELLS = 5  # in a band, over each of which the log's actions count as evenly spread


class Bands(NamedTuple):
    lows: Array  # (B,) rising: each one's least logged action
    highs: Array
    means: Array
    spacing: float  # the usual distance between two logged values

    @classmethod
    def of(cls, values: Array) -> "Bands":
        count = int(np.clip(round((len(values) / _ROWS) ** 0.5), _FEWEST, _MOST))
        distinct, times = np.unique(values, return_counts=True)
        is_shared = times * 2 * count > len(values)
        part = (times.cumsum() - times / 2) * count // len(values)
        gaps = np.diff(distinct)
        is_split = (np.diff(part) > 0) | is_shared[1:] | is_shared[:-1] | (gaps * count > np.ptp(distinct))
        is_first, is_last = np.append(True, is_split), np.append(is_split, True)
        band, lows, highs = is_first.cumsum() - 1, distinct[is_first], distinct[is_last]
        means = np.bincount(band, distinct * times) / np.bincount(band, times)
        return cls(lows, highs, means.clip(lows, highs), float(np.median(gaps)) if len(gaps) else 0.0)

    def labels(self) -> Labels:
        """With no more digits than tell them apart, and at least four."""
        shortened = ([float(f"{mean:.{digits}g}") for mean in self.means] for digits in range(4, 18))
        return Labels("action", next(each for each in shortened if len(set(each)) == len(each)))

    def positions(self, values: Array) -> Array:
        """Of the nearest band, or B for a value that is not close to any."""
        nearest = (self.lows[1:] / 2 + self.highs[:-1] / 2).searchsorted(values)
        low, high = self.lows[nearest], self.highs[nearest]
        margin = np.maximum(_REACH * (high - low), self.spacing)
        return np.where((values < low - margin) | (values > high + margin), len(self.lows), nearest)

    def widths(self, values: Array) -> Array:
        """(N,) what turns the density of each logged action into the chance of its band.

        It is the band's width if the log's actions are spread evenly over it, and 1 for a band of one value.
        """
        band, widths = self.positions(values), np.ones(len(values))
        for b in np.flatnonzero(self.highs > self.lows):
            edges = np.unique(np.quantile(own := values[band == b], np.linspace(0, 1, _CELLS + 1)))
            cell = (edges.searchsorted(own, "right") - 1).clip(0, len(edges) - 2)
            widths[band == b] = np.diff(edges)[cell] * len(own) / np.bincount(cell)[cell]
        return widths
