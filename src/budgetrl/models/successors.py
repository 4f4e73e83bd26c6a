"""Where each pair of a state and an action leads: a mixture of Dirichlet distributions.

A pair's next states may resemble a *pool* of other pairs' next states: those of its state's other actions, of
its action in other states, of its action as shifts of position, or of itself at other steps. A pair is of one
of three kinds. It follows one pool, as if the pool's outcomes were its own. Or it has one next state, but for
slips to its state's others. Or it has a distribution of its own,

    Dirichlet(concentration · (Σ weight·pool + weight·uniform)).

Expectation–maximisation finds the pools, their weights and how common each kind is, and the likelihood gives
each pair's kind. A pair is judged against the others' pool, so one that predicts nothing gets no weight.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.outcomes import offsets, spans
from budgetrl.models.positions import Positions
from budgetrl.models.summary import Moves

_CONCENTRATIONS = np.array([0.1, 1, 10, 100])[:, None]
_MOST_BORROWED = 3000.0  # outcomes: no two pairs are taken to be more alike than that could show
_ROUNDS = 4
_MOST_SHIFTS = 12
_OTHER_SLIPS = 0.3  # the weight of the states that no action has led to yet, against 1 for each that one has
_OPEN = 0.9  # the chance beforehand that a shift is possible from a state
# A plan's time follows its moves. So a pool lends only its commoner states, and unlikely moves are dropped.
_COMMON, _LEAST_CHANCE = 0.02, 0.002


class Successors(NamedTuple):
    """The posterior. The arrays have an entry for each pair."""

    moves: Moves  # to the states that can be named, whether or not the episode then ends
    novelty: Array  # the chance of any other state
    doubt: Array  # the variance of a mean over next states, as a part of the variance of one draw


class _Pool:
    """Next states, pooled over the pairs of each group."""

    def __init__(self, own: Moves, group: Array, states: int) -> None:
        self._own, self._group, self._states = own, group, states
        self._keys, self._key = np.unique(group[own.pair] * states + own.target, return_inverse=True)

    def fit(self, lent: Array, owner: Array) -> tuple[Array, Array]:
        """From what each move lends: its chance by the other pairs, and how many outcomes those lend."""
        group = self._group[self._own.pair]
        self._counts = np.bincount(self._key, lent)
        self._totals = np.bincount(group, lent, self._group[-1] + 1)
        others = np.maximum(self._totals[group] - np.bincount(owner, lent)[owner], 0)
        return (np.maximum(self._counts[self._key] - lent, 0) + 1 / self._states) / (others + 1), others

    def sizes(self) -> Array:
        return self._totals[self._group]

    def lend(self, pairs: Array) -> Moves:
        group, target = np.divmod(self._keys, self._states)
        chance = self._counts / (self._totals[group] + 1)
        common = np.flatnonzero(chance >= _COMMON)
        owner, row = spans(offsets(group[common], len(self._totals)), self._group[pairs])
        return Moves(pairs[owner], target[common[row]], chance[common[row]])


class _Shifts:
    """Changes of position, pooled over each action's pairs. A state may block a shift, as a wall does, for
    all its actions. The shift's chance then goes to staying."""

    def __init__(self, own: Moves, state: Array, action: Array, positions: Positions) -> None:
        self._state, self._action, self._states = state, action, len(positions.codes)
        self._from, self._by = state[own.pair], action[own.pair]
        moved = positions.codes[own.target] - positions.codes[self._from]
        shifts, shift, pairs = np.unique(moved, return_inverse=True, return_counts=True)
        most = min(_MOST_SHIFTS, int(np.count_nonzero(shifts)))
        commonest = np.argsort(-pairs * (shifts != 0), kind="stable")[:most]
        self._targets = positions.shifted(shifts[commonest])  # (S, D), or −1
        # A move's column is its shift's. Staying and all other shifts are the last two.
        columns = len(commonest) + (shifts != 0)
        columns[commonest] = np.arange(len(commonest))
        self._column, self._width = columns[shift], len(commonest) + 2
        shown = self._table(self._from, self._states, own.chance) > 0
        self._is_shown, self._has_stayed = shown[:, :-2], shown[:, -2:-1]
        self._open = np.where(self._is_shown, 1, _OPEN * (self._targets >= 0))
        self._tries = self._by_pair(own.chance)
        self._firsts = np.flatnonzero(np.diff(own.pair, prepend=-1))

    def _table(self, row: Array, rows: int, weight: Array) -> Array:
        return np.bincount(row * self._width + self._column, weight, rows * self._width).reshape(rows, -1)

    def _by_pair(self, weight: Array) -> Array:
        """(S, A), over all steps."""
        shape = self._states, self._action[-1] + 1
        return np.bincount(self._from * shape[1] + self._by, weight, shape[0] * shape[1]).reshape(shape)

    def fit(self, lent: Array, owner: Array) -> tuple[Array, Array]:
        by_pair = self._by_pair(lent)
        self._counts, self._totals = self._table(self._by, by_pair.shape[1], lent), by_pair.sum(axis=0)
        rates = self._counts[:, :-2] / (by_pair.T @ self._open + 1)
        missed = np.exp(self._has_stayed * (self._tries @ np.log1p(-rates))) * _OPEN * (self._targets >= 0)
        self._open = np.where(self._is_shown, 1, missed / (missed + 1 - _OPEN))
        self._exposure = by_pair.T @ self._open

        own, action = self._table(owner, owner[-1] + 1, lent), self._by[self._firsts]
        mass, is_open = own.sum(axis=1), self._open[self._from[self._firsts]]
        others = np.maximum(self._totals[action] - mass, 0)
        exposure = self._exposure[action] - mass[:, None] * is_open
        chances = _shift_chances(np.maximum(self._counts[action] - own, 0), exposure, others, is_open)
        chances[:, -1] = 0
        return chances[owner, self._column] + 1 / self._states / (others[owner] + 1), others[owner]

    def sizes(self) -> Array:
        return self._totals[self._action]

    def lend(self, pairs: Array) -> Moves:
        state, action = self._state[pairs], self._action[pairs]
        chances = _shift_chances(
            self._counts[action], self._exposure[action], self._totals[action], self._open[state]
        )
        row, column = np.nonzero(chances[:, :-1] >= _LEAST_CHANCE)
        targets = np.column_stack([self._targets, np.arange(self._states)])
        return Moves(pairs[row], targets[state[row], column], chances[row, column])


def _shift_chances(counts: Array, exposure: Array, totals: Array, is_open: Array) -> Array:
    """(N, D + 2). A shift's rate is its count over the outcomes in which it was possible."""
    chances = np.empty(counts.shape)
    chances[:, :-2] = counts[:, :-2] / (exposure + 1) * is_open
    chances[:, -1] = (counts[:, -1] + 1) / (totals + 1)
    chances[:, -2] = np.maximum(1 - chances[:, :-2].sum(axis=1) - chances[:, -1], 0)
    return chances / chances.sum(axis=1, keepdims=True)


class _Slips:
    """A pair leads to its commonest next state. With a chance that all pairs share, it slips to any of those
    that its state is known to lead to."""

    def __init__(self, own: Moves, state: Array, tries: Array) -> None:
        states, self._state, self._tries = state[-1] + 1, state, tries
        keys, key, pairs = np.unique(
            state[own.pair] * states + own.target, return_inverse=True, return_counts=True
        )
        self._from, self._targets = np.divmod(keys, states)
        self._evenly = 1 / (np.bincount(self._from, minlength=states) + _OTHER_SLIPS)
        order = np.lexsort((-own.chance, own.pair))
        self._own, self._is_main = own, np.zeros(len(order), bool)
        self._is_main[order[np.diff(own.pair, prepend=-1) > 0]] = True
        self._is_drawn = self._is_main | (pairs[key] == 1)

    def evidence(self, lent: Array, base: Array) -> tuple[Array, Array]:
        """Each move's chance, and the log-likelihood of having drawn it from `base` in the first place."""
        evenly, repeats = (
            self._evenly[self._state[self._own.pair]],
            1 - 1 / self._tries[self._own.pair].clip(1),
        )
        self._rate = min((lent @ ~self._is_main + 0.1) / (lent @ (repeats * (1 - evenly)) + 1), 0.5)
        chances = self._rate * evenly + (1 - self._rate) * self._is_main
        return chances, self._is_drawn * np.log(base / np.where(self._is_main, 1, evenly))

    def unknown(self) -> Array:
        return self._rate * _OTHER_SLIPS * self._evenly[self._state]

    def lend(self, pairs: Array) -> Moves:
        owner, row = spans(offsets(self._from, len(self._evenly)), self._state[pairs])
        chance = self._rate * self._evenly[self._from[row]]
        pair, target = self._own.pair[self._is_main], self._own.target[self._is_main]
        main = Moves(pair, target, np.full(len(pair), 1 - self._rate))
        return Moves(pairs[owner], self._targets[row], chance).joined(main)


def successors(own: Moves, available: Array, positions: Positions) -> Successors:
    """`own` has the count of each distinct move in place of its chance, and `available` is (L, S, A)."""
    (_, states, actions), pairs = available.shape, np.arange(available.size)
    state, tries = pairs // actions % states, np.bincount(own.pair, own.chance, len(pairs))
    stays = np.flatnonzero(available.ravel() | (tries > 0))
    if not len(own.pair):
        return Successors(Moves(stays, state[stays], np.ones(len(stays))), *np.ones((2, len(pairs))))
    pools, slips = pools_of(own, available.shape, positions), _Slips(own, state, tries)
    kinds, weights, lent = _fitted(pools, slips, own, tries, pairs % actions, states)

    count, sizes = len(pools), np.array([each.sizes() for each in pools])
    others = np.maximum(sizes - [np.bincount(own.pair, each, len(pairs)) for each in lent], 0)
    # Which next state is the commonest becomes sure within a few tries.
    strength = _strengths(np.vstack([others, (2 * tries) ** 2 - 0.9]))
    borrowed = kinds * strength / (strength + tries)
    of_own = borrowed[count + 1 :].sum(axis=0)
    shares = np.vstack([borrowed[:count] + weights[:count, None] * of_own, borrowed[count]])
    novelty = (shares * np.vstack([1 / (sizes + 1), slips.unknown()])).sum(axis=0) + weights[-1] * of_own

    parts = [own._replace(chance=own.chance * (kinds / (strength + tries)).sum(axis=0)[own.pair])]
    parts.append(Moves(stays, state[stays], 1e-12 + (novelty * (tries == 0))[stays]))
    for lender, share in zip([*pools, slips], shares, strict=True):
        moves = lender.lend(stays[share[stays] >= _COMMON / 2])
        parts.append(moves._replace(chance=moves.chance * share[moves.pair]))
    doubt = (kinds / (strength + tries + 1)).sum(axis=0)
    return Successors(_joined(parts, 1 - novelty * (tries > 0), states), novelty, doubt)


def pools_of(own: Moves, shape: tuple[int, ...], positions: Positions) -> list[_Pool | _Shifts]:
    (layers, states, actions), pairs = shape, np.arange(np.prod(shape))
    groups = [pairs // actions, pairs % actions, pairs % (states * actions)][: 2 + (layers > 1)]
    shifts = _Shifts(own, pairs // actions % states, pairs % actions, positions)
    return [shifts, *(_Pool(own, each, states) for each in groups)]


def _strengths(others: Array) -> Array:
    """(kinds, N) the concentrations, from the outcomes that each pool and the slips lend."""
    of_own = _CONCENTRATIONS.repeat(others.shape[1], axis=1)
    return np.vstack([np.minimum(others + 1, _MOST_BORROWED), of_own])


def _fitted(
    pools: list[_Pool | _Shifts], slips: _Slips, own: Moves, tries: Array, action: Array, states: int
) -> tuple[Array, Array, Array]:
    """The (kinds, pairs) posterior of the kinds, the (pools + 1,) weights, and what each move lends to each
    pool. The kinds are the pools, the slips and the concentrations."""
    tried, firsts, owner = np.unique(own.pair, return_index=True, return_inverse=True)
    count, actions, kinds = len(pools), action[-1] + 1, len(pools) + 1 + len(_CONCENTRATIONS)
    weights, prior = np.full(count + 1, 1 / (count + 1)), np.full((kinds, actions), 1 / kinds)
    lent = np.tile(own.chance / 2, (count + 1, 1))
    cells = (np.arange(kinds)[:, None] * actions + action[tried]).ravel()
    for _ in range(_ROUNDS):
        used = lent[:count]
        chances, others = np.stack([pool.fit(used[i], owner) for i, pool in enumerate(pools)], axis=1)
        sources = np.vstack([weights[:count, None] * chances, np.full(len(owner), weights[-1] / states)])
        base = sources.sum(axis=0)
        slipping, drawing = slips.evidence(lent[count], base)
        strength = _strengths(np.vstack([others[:, firsts], np.full(len(tried), lent[count].sum())]))
        expected = np.vstack([chances, slipping, *[base] * len(_CONCENTRATIONS)]) * strength[:, owner]
        evidence = _log_rising(expected, own.chance)
        evidence[count] += drawing
        evidence = np.add.reduceat(evidence, firsts, axis=1) - _log_rising(strength, tries[tried])
        posterior = prior[:, action[tried]] * np.exp(evidence - evidence.max(axis=0))
        posterior /= posterior.sum(axis=0)
        found = np.bincount(cells, posterior.ravel(), prior.size).reshape(prior.shape)
        prior = found + 2 * (found.sum(axis=1, keepdims=True) + 1 / kinds) / (len(tried) + 1)
        prior /= prior.sum(axis=0)
        # A distribution of its own drew only some of its outcomes from the pools, and repeated the others.
        first, prone = np.minimum(own.chance, 1), expected[count + 1 :]
        drawn = first + prone * np.log1p((own.chance - first) / (prone + 0.5))
        drawn = (posterior[count + 1 :, owner] * drawn).sum(axis=0) + posterior[count, owner] * (drawing != 0)
        drawn = drawn * sources / base
        weights = (drawn.sum(axis=1) + 1 / len(weights)) / (drawn.sum() + 1)
        lent = posterior[: count + 1, owner] * own.chance
        lent[:count] += drawn[:count]
    # An untried pair's one next state is a draw from the pools, as at the least concentration.
    prior[count], prior[count + 1] = 0, prior[count] + prior[count + 1]
    everywhere = prior[:, action]
    everywhere[:, tried] = posterior
    return everywhere, weights, used


def _log_rising(start: Array, count: Array) -> Array:
    """ln Γ(start + count) − ln Γ(start), to within 0.003 by Stirling's series. SciPy's takes far longer."""
    end = start + count
    rest = np.log(start / end) - count * (1 + 1 / (12 * (start + 1) * (end + 1)))
    return (end + 0.5) * np.log(end + 1) - (start + 0.5) * np.log(start + 1) + rest


def _joined(parts: list[Moves], totals: Array, states: int) -> Moves:
    """The pair's own moves, its stay, and then all that it borrows, as one distribution. What the pools' rare
    states leave of its total goes to its own moves that no pool lent, or failing those, to staying."""
    pair, target, chance = map(np.concatenate, zip(*parts, strict=True))
    keys, move = np.unique(pair * states + target, return_inverse=True)
    own, stay, lent = np.split(move, np.cumsum([len(each.pair) for each in parts[:2]]))
    (pair, target), chance, claim = np.divmod(keys, states), np.bincount(move, chance), np.zeros(len(keys))
    claim[own] = parts[0].chance
    claim[lent] = 0
    claim[stay] += 1e-12
    left = np.maximum(totals - np.bincount(pair, chance, len(totals)), 0)
    chance += left[pair] * claim / np.bincount(pair, claim)[pair]
    is_kept = chance >= _LEAST_CHANCE * np.bincount(pair, chance)[pair]
    is_kept[own] = True
    pair, target, chance = pair[is_kept], target[is_kept], chance[is_kept]
    return Moves(pair, target, chance / np.bincount(pair, chance)[pair])
