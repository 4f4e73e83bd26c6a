"""Finding where the log never took an action, with a decision tree.

A practice often follows thresholds, such as "mail whoever spent over 100". A regression blurs a threshold,
and would have both actions tried on either side of it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from budgetrl.base.checks import Array
from budgetrl.offline.evidence import FEW_VISITS
from budgetrl.policies.cautious import Gaps

_DEPTH = 5
_SURE = 12.0  # nats that a split must gain, besides one for each action
_MOST_LEVELS = 10  # of a category, that may be split off


class _Condition(NamedTuple):
    input: int
    range: tuple[float, float]
    is_inside: bool


_ALWAYS = _Condition(0, (np.inf, -np.inf), False)


def gaps_in(rows: Array, is_category: Array, action: Array, actions: int, sample: Array) -> Gaps:
    """For (N, d) inputs. The tree grows on the positions in `sample`, and all rows must bear a gap out."""
    shares = np.bincount(action[sample], minlength=actions) / len(sample)
    is_sampled = np.isin(np.arange(len(rows)), sample)

    def leaves(here: Array, path: list[_Condition]) -> Iterator[tuple[list[_Condition], Array]]:
        own = here[is_sampled[here]]
        if len(path) < _DEPTH and (split := _best_split(rows[own], is_category, action[own])):
            values, (low, high) = rows[here, split.input], split.range
            for side in (True, False):
                part = here[((low <= values) & (values <= high)) == side]
                yield from leaves(part, [*path, split._replace(is_inside=side)])
            return
        is_absent = np.bincount(action[here], minlength=actions) == 0
        if (lacks := is_absent & (len(own) * shares >= FEW_VISITS)).any():
            yield path + [_ALWAYS] * (_DEPTH - len(path)), lacks

    if not (found := list(leaves(np.arange(len(rows)), []))):
        return Gaps.none(actions)
    fields = ([[condition[k] for condition in path] for path, _ in found] for k in range(3))
    inputs, ranges, is_inside = map(np.array, fields)
    return Gaps(inputs.astype(np.int64), ranges, is_inside, np.array([lacks for _, lacks in found]))


def _best_split(rows: Array, is_category: Array, action: Array) -> _Condition | None:
    """By the log-likelihood of the actions."""
    counts = np.bincount(action)
    if np.count_nonzero(counts) < 2:
        return None
    best, most = None, _log_likelihood(counts) + _SURE + int(np.count_nonzero(counts))
    for j, column in enumerate(rows.T):
        for bounds, fit in (_levels if is_category[j] else _thresholds)(column, action, counts):
            if fit > most:
                best, most = _Condition(j, bounds, True), fit
    return best


def _log_likelihood(counts: Array) -> float:
    return float(xlogy(counts, counts / max(counts.sum(), 1)).sum())


def _levels(column: Array, action: Array, counts: Array) -> Iterator[tuple[tuple[float, float], float]]:
    codes, sizes = np.unique(column[~np.isnan(column)], return_counts=True)
    for code in codes[np.argsort(-sizes)[:_MOST_LEVELS]].tolist():
        inside = np.bincount(action[column == code], minlength=len(counts))
        yield (code, code), _log_likelihood(inside) + _log_likelihood(counts - inside)


def _thresholds(column: Array, action: Array, counts: Array) -> Iterator[tuple[tuple[float, float], float]]:
    """The best one. Missing values sort last, and may be split off by themselves."""
    order = np.argsort(column)
    values, action, size = column[order], action[order], len(column)
    earlier = np.empty(size, int)  # rows with the same action
    earlier[np.argsort(action.astype(np.min_scalar_type(len(counts))), kind="stable")] = np.arange(size)
    earlier -= (counts.cumsum() - counts)[action]
    growth = np.diff(xlogy(np.arange(size + 1), np.arange(size + 1)))  # of n·ln n
    below = (growth[earlier] - growth).cumsum()
    above = (growth[counts[action] - 1 - earlier][::-1] - growth).cumsum()[::-1]
    if len(cuts := np.flatnonzero((values[:-1] != values[1:]) & ~np.isnan(values[:-1]))):
        cut = cuts[(below[cuts] + above[cuts + 1]).argmax()]
        middle = np.inf if np.isnan(values[cut + 1]) else values[cut] / 2 + values[cut + 1] / 2
        yield (-np.inf, float(middle)), below[cut] + above[cut + 1]
