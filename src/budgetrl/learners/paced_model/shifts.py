"""Sharing what an action does between states, where it moves them alike.

In a queue, a stock or a grid, an action changes the state's position by much the same *shift* wherever it is
taken. Each pair is therefore either *typical*, and draws its shift from its action's pool, or has moves of
its own. The data decide, by expectation–maximisation. Where positions mean nothing, no pair is found typical,
and the estimate stays as it was.
"""

from typing import NamedTuple

import numpy as np
import scipy

from budgetrl.base.checks import Array
from budgetrl.models.summary import Moves, Summary

_ROUNDS = 4
_MOST_SHIFTS = 12  # of one action, the commonest
_MOST_BORROWED = 3000.0  # outcomes: no two states are taken to be more alike than that could show
_SCEPTICISM = 2.0  # pairs that count against each pool beforehand


class Shared(NamedTuple):
    moves: Moves  # An unseen pair has its pool's if most pairs are typical, and otherwise none.
    precision: Array  # (1, S, A) the outcomes that would tell as much about each pair's moves


def shared_moves(seen: Summary, available: Array) -> Shared:
    (_, states, actions), (pair, target, chance) = seen.visits.shape, seen.moves
    visits, parts, precision = seen.visits[0], [], seen.visits.copy()
    for action in range(actions):
        own = pair % actions == action
        state, reached, tries = pair[own] // actions, target[own], visits[:, action]
        typical, shifts, pool = _pooled(state, reached, chance[own] * tries[state], tries)
        typical *= available[0, :, action] & (typical > 0.01)
        typical = np.where(tries > 0, typical, typical > 0.5)
        rows = np.flatnonzero(typical)
        shifted = np.clip(rows[:, None] + shifts, 0, states - 1)
        borrowed = min(pool.sum(), _MOST_BORROWED)
        # A typical pair's own outcomes still count for as much as any that it borrows.
        part = typical * borrowed / np.maximum(borrowed + tries, 1e-300)
        parts.append((pair[own], reached, chance[own] * (1 - part[state])))
        pooled = np.outer(part[rows], pool / pool.sum().clip(1e-300))
        parts.append(((rows * actions + action).repeat(len(shifts)), shifted.ravel(), pooled.ravel()))
        variance = typical / np.maximum(borrowed + tries, 1e-300)
        variance += (1 - typical) ** 2 / np.maximum(tries, 1e-300)
        precision[0, :, action] = np.where(tries > 0, 1 / variance, 0)
    pair, target, chance = map(np.concatenate, zip(*parts, strict=True))
    keys, move = np.unique(pair * states + target, return_inverse=True)
    return Shared(Moves(*np.divmod(keys, states), np.bincount(move, chance).astype(float)), precision)


def _pooled(state: Array, reached: Array, weight: Array, tries: Array) -> tuple[Array, Array, Array]:
    """For one action's moves: each state's (S,) chance of being typical, the shifts, and their weights.

    A pair is judged against the pool of the others. Moves of its own have a Chinese restaurant's likelihood.
    The first and last states cut shifts short, so they stay out of the pool.
    """
    states = len(tries)
    shifts, shift = np.unique(reached - state, return_inverse=True)
    is_inner, is_seen = (state > 0) & (state < states - 1), tries > 0
    typical, prior = np.full(states, 0.5), 0.5
    for _ in range(_ROUNDS):
        lent = weight * typical[state] * is_inner
        pool, others = np.bincount(shift, lent, len(shifts)), lent.sum() - np.bincount(state, lent, states)
        expected = (pool[shift] - lent).clip(0) + 1 / states
        as_typical = np.bincount(state, _log_rising(expected, weight), states)
        as_typical = as_typical - _log_rising(others + 1, tries)
        base = (expected / (others[state] + 1) + 1 / states) / 2
        as_own = np.bincount(state, _log_rising(base, weight), states) - _log_rising(1, tries)
        typical = scipy.special.expit(np.log(prior / (1 - prior)) + as_typical - as_own)
        prior = (typical[is_seen].sum() + 0.1) / (is_seen.sum() + _SCEPTICISM)
    pool = np.bincount(shift, weight * typical[state] * is_inner, len(shifts))
    commonest = np.argsort(-pool)[: min(_MOST_SHIFTS, np.count_nonzero(pool))]
    kept = pool[commonest].sum() / max(pool.sum(), 1e-300)
    return typical * (kept > 0.98), shifts[commonest], pool[commonest]


def _log_rising(start: Array | float, count: Array) -> Array:
    """ln(start·(start + 1)·…), with `count` factors."""
    return scipy.special.gammaln(start + count) - scipy.special.gammaln(start)
