"""Whole rows for a `Knapsack`, from the solution in which a row may be split.

The shares are rounded, and single rows then change their action, the least regret first: to get within the
limits, and to use what is left. If that may still be short of the optimum, as in a small table, a search
tries several changes at once. It is bounded, since a list falls short of the relaxation by its rows' regrets.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, kernel
from budgetrl.base.streams import GOLDEN
from budgetrl.planning.knapsack import TABLE, Knapsack

_ROUNDING = 1e-13  # of a limit, so that 30 times 0.1 fits within 3
_NEAR_ENOUGH = 2e-4  # of what the list gains over the cheapest
_NO_EXCESS = 1e-10  # in typical uses
_MOST_PASSES, _MOST_SEARCHES = 20, 8
_CORE, _DEEPEST, _MOST_NODES = 200, 12, 500_000  # changes that are considered, made at once, and tried


class _List(NamedTuple):
    """A problem as the kernels take it, with the (K, J) counts that they change and the (L, R) slack."""

    values: Array
    uses: Array
    payers: Array
    is_soft: Array
    units: Array
    taken: Array
    slack: Array


def slack_of(problem: Knapsack, taken: Array) -> Array:
    """(L, R), negative where (K, J) counts pass a limit."""
    return problem.limits + _ROUNDING * abs(problem.limits) - problem.used(taken)


def rounded(problem: Knapsack, prices: Array, chances: Array) -> Array:
    """(K, J) how many rows of each kind take each action."""
    cumulative, counts = chances.cumsum(axis=0), problem.counts
    # The offsets lie evenly, so errors cancel.
    offsets = (0.5 + GOLDEN * np.cumsum(chances.max(axis=0) < 0.999)) % 1
    ends = np.floor(cumulative / cumulative[-1] * counts + offsets.clip(0.01, 0.99))
    taken = np.ascontiguousarray(np.diff(ends, axis=0, prepend=0), np.int64)
    regrets, units = problem.regrets(prices), problem.typical_uses()
    ranks = _ranks(problem, prices, regrets, units)
    moves = np.argsort(ranks, axis=None)[: np.isfinite(ranks).sum()]
    values, uses, payers = (np.require(each, requirements=["C", "W"]) for each in problem[:3])
    cheapest = np.where(np.isfinite(regrets), problem.charges(prices), np.inf).argmin(axis=0)
    least = np.take_along_axis(values, cheapest[None], 0)[0] @ counts

    def present() -> _List:
        return _List(values, uses, payers, problem.is_soft, units, taken, slack_of(problem, taken))

    for search in range(_MOST_SEARCHES + 1):
        for _ in range(_MOST_PASSES):
            if not _make_moves(present(), moves):
                break
        slack, is_taken = (found := present()).slack, taken > 0
        gap = float(prices[prices > 0] @ slack[prices > 0]) if (slack >= 0).all() else np.inf
        regret, gain = regrets[is_taken] @ taken[is_taken], values[is_taken] @ taken[is_taken] - least
        if regret + gap <= _NEAR_ENOUGH * gain or search == _MOST_SEARCHES:
            break
        if not _search(found, *_changes(taken, regrets), gap, np.zeros((2, _DEEPEST), np.int64)):
            break
    return taken


def _ranks(problem: Knapsack, prices: Array, regrets: Array, units: Array) -> Array:
    """(K, J) the regret of a move from the best action, for the worth of the resources that it shifts."""
    best, sizes = regrets.argmin(axis=0)[None], np.full(regrets.shape, 1e-300)
    for uses, own, unit in zip(problem.uses, prices.T, units, strict=True):
        worth = uses * (own[TABLE] + own[problem.payers] + 1e-6 * problem.typical_value() / unit)
        sizes += abs(worth - np.take_along_axis(worth, best, 0))
    return np.where(np.isfinite(regrets), np.minimum(regrets, sizes * 1e30) / sizes, np.inf)


def _changes(taken: Array, regrets: Array) -> tuple[Array, Array]:
    """(C, 3) a kind, its old action and its new one; and the (C,) regret that each adds, in rising order."""
    old, kind = np.nonzero(taken)
    added = regrets[:, kind] - regrets[old, kind]
    added[old, np.arange(len(old))] = np.inf
    core = np.argpartition(added, min(_CORE, added.size - 1), axis=None)[:_CORE]
    core = core[np.isfinite(added.ravel()[core])]
    new, which = np.divmod(core[np.argsort(added.ravel()[core], kind="stable")], len(old))
    return np.column_stack([kind[which], old[which], new]).astype(np.int64), added[new, which]


@inlined
def _more_excess(slack: float, more: float) -> float:
    return max(more - slack, 0.0) if slack >= 0 else max(more, slack)


@inlined
def _harm(found: _List, kind: int, old: int, new: int) -> tuple[float, float, float]:
    """What one row's change adds to the excess over hard limits, to that over soft ones, and to the loss."""
    last, slack, hard, soft = len(found.payers) - 1, found.slack, 0.0, 0.0
    was, payer = found.payers[min(old, last), kind], found.payers[min(new, last), kind]
    for resource in range(len(found.uses)):
        freed, needed = found.uses[resource, old, kind], found.uses[resource, new, kind]
        excess = _more_excess(slack[TABLE, resource], needed - freed)
        excess += _more_excess(slack[payer, resource], needed - freed * (was == payer))
        excess += _more_excess(slack[was, resource], -freed * (was != payer))
        hard += excess / found.units[resource] * (not found.is_soft[resource])
        soft += excess / found.units[resource] * found.is_soft[resource]
    return hard, soft, found.values[old, kind] - found.values[new, kind]


@inlined
def _change(found: _List, kind: int, old: int, new: int) -> None:
    last, slack = len(found.payers) - 1, found.slack
    for resource in range(len(found.uses)):
        freed, needed = found.uses[resource, old, kind], found.uses[resource, new, kind]
        slack[TABLE, resource] += freed - needed
        slack[found.payers[min(old, last), kind], resource] += freed
        slack[found.payers[min(new, last), kind], resource] -= needed
    found.taken[old, kind] -= 1
    found.taken[new, kind] += 1


@kernel
def _make_moves(found: _List, moves: Array) -> bool:
    """Each move gives a kind's rows an action, one at a time, while the first harm that it alters falls."""
    has_moved = False
    for move in moves:
        new, kind = divmod(move, found.values.shape[1])
        for old in range(len(found.values)):
            while old != new and found.taken[old, kind] > 0:
                hard, soft, loss = _harm(found, kind, old, new)
                if (hard if hard else soft if soft else loss) >= 0:
                    break
                _change(found, kind, old, new)
                has_moved = True
    return has_moved


@kernel
def _search(found: _List, changes: Array, regrets: Array, gap: float, paths: Array) -> bool:
    """Make the best set of changes that is found, the smallest sets first. A better list adds less regret
    than the `gap`, the worth of the unused resources. `paths` is room for the present set and the best."""
    path, best, nodes, size = paths[0], paths[1], 0, 0
    least_hard = least_soft = least_loss = 0.0
    for deepest in range(2, len(path) + 1):
        depth, at, was_cut = 0, 0, False
        hard = soft = loss = regret = 0.0
        while depth or (at < len(changes) and nodes < _MOST_NODES):
            goes_on = depth < deepest and at < len(changes) and nodes < _MOST_NODES
            if goes_on and regrets[at] >= 0 and regret + regrets[at] >= gap + least_loss:
                at = len(changes)
                continue
            if goes_on and not found.taken[changes[at, 1], changes[at, 0]]:
                at += 1
                continue
            was_cut |= depth == deepest
            if goes_on:
                path[depth], depth, nodes = at, depth + 1, nodes + 1
                kind, old, new, regret = changes[at, 0], changes[at, 1], changes[at, 2], regret + regrets[at]
            else:
                depth -= 1
                at = path[depth]
                kind, new, old, regret = changes[at, 0], changes[at, 1], changes[at, 2], regret - regrets[at]
                at += 1
            more_hard, more_soft, more_loss = _harm(found, kind, old, new)
            hard, soft, loss = hard + more_hard, soft + more_soft, loss + more_loss
            _change(found, kind, old, new)
            worse = hard - least_hard if abs(hard - least_hard) > _NO_EXCESS else soft - least_soft
            if (
                goes_on
                and (worse if abs(worse) > _NO_EXCESS else loss - least_loss + 1e-9 * abs(more_loss)) < 0
            ):
                least_hard, least_soft, least_loss, size = hard, soft, loss, depth
                for k in range(depth):
                    best[k] = path[k]
        if not was_cut:
            break
    for k in range(size):
        _change(found, changes[best[k], 0], changes[best[k], 1], changes[best[k], 2])
    return size > 0
