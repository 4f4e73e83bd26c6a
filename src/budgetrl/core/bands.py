"""A log's continuous actions in bands, so that all that is done for listed actions serves for them too.

Each band holds about as many rows as any other, and a value that many rows share has one to itself. A band's
label is the mean of its rows' actions.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.labels import Labels

_FEWEST, _MOST, _ROWS = 3, 20, 25  # N rows get √(N ÷ 25) bands: each is narrower and fuller as N grows.
_CELLS = 5  # in a band, over each of which the log's actions count as evenly spread


class Bands(NamedTuple):
    starts: Array  # (B,) rising. The first is the least action of the log.
    end: float  # its greatest
    means: Array  # (B,)

    @classmethod
    def of(cls, values: Array) -> "Bands":
        count = int(np.clip(round((len(values) / _ROWS) ** 0.5), _FEWEST, _MOST))
        distinct, times = np.unique(values, return_counts=True)
        is_shared = times * 2 * count > len(values)
        part = (times.cumsum() - times / 2) * count // len(values)
        is_first = np.append(True, (np.diff(part) > 0) | is_shared[1:] | is_shared[:-1])
        starts = np.append(distinct[0], (distinct[1:] / 2 + distinct[:-1] / 2)[is_first[1:]])
        band = is_first.cumsum() - 1
        means = np.bincount(band, distinct * times) / np.bincount(band, times)
        return cls(starts, float(distinct[-1]), np.where(is_shared[is_first], distinct[is_first], means))

    def labels(self) -> Labels:
        """With no more digits than tell them apart, and at least four."""
        shortened = ([float(f"{mean:.{digits}g}") for mean in self.means] for digits in range(4, 18))
        return Labels("action", next(each for each in shortened if len(set(each)) == len(each)))

    def positions(self, values: Array) -> Array:
        """B for a value that is further out than the log's by over a tenth of the outer band's width."""
        margins = np.array([self.means[0] - self.starts[0], self.end - self.means[-1]]) / 5
        is_outside = (values < self.starts[0] - margins[0]) | (values > self.end + margins[1])
        inside = (self.starts.searchsorted(values, "right") - 1).clip(0)
        return np.where(is_outside, len(self.starts), inside)

    def widths(self, values: Array) -> Array:
        """(N,) what turns the density of each logged action into the chance of its band.

        It is the band's width if the log's actions are spread evenly over it, and 1 for a band of one value.
        """
        band, widths = self.positions(values), np.ones(len(values))
        for b, (start, end) in enumerate(zip(self.starts, [*self.starts[1:], self.end], strict=True)):
            if np.ptp(own := values[band == b]):
                edges = np.unique([start, *np.quantile(own, np.arange(1, _CELLS) / _CELLS), end])
                cell = (edges.searchsorted(own, "right") - 1).clip(0, len(edges) - 2)
                widths[band == b] = np.diff(edges)[cell] * len(own) / np.bincount(cell)[cell]
        return widths
