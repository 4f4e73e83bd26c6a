"""The hierarchical model of listed states: what each pair pays, costs and leads to, and how sure that is.

`successors` gives the next states. The reward, and each cost as a part of its declared bound, is

    the state entered + a level + the action + the state + a slope along the states' positions + the pair.

Each kind of term has a normal prior whose variance the evidence sets, so a kind that explains nothing fades.
The state entered counts only if it explains the outcomes better than the pair does. All amounts are scaled
so that their range is about 1.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.models.positions import Positions
from budgetrl.models.successors import successors
from budgetrl.models.summary import Branches, Moves, Summary

_WIDEST = 0.25  # the variance of a fair coin, of which every variance has one sample beforehand
_POOLED = 2.0  # samples of all pairs' noise in each pair's own, since a few equal outcomes show none
_SWEEPS = 3


class Posterior(NamedTuple):
    payoffs: Array  # (L, S, A, 1 + M) means of the reward, then of the costs
    variances: Array  # of those means
    branches: Branches  # whose payoffs are what each adds to its pair's mean
    novelty: Array  # (L, S, A) as in `Successors`
    doubt: Array


def posterior(seen: Summary, available: Array, worst: Array, positions: Positions) -> Posterior:
    """`worst` is (L, S, A, M). Of the pairs that were never tried, only the `available` ones get branches."""
    shape, pairs = seen.visits.shape, seen.visits.size
    bounds = np.vstack([np.ones(pairs), worst.reshape(pairs, -1).T])
    means, noise = (each.reshape(pairs, -1).T.copy() for each in (seen.means, seen.variances))
    entered, doubts = np.zeros((2, *bounds.shape))
    level, ahead = np.append(0, np.full(len(bounds) - 1, 0.5)), np.zeros((2, *shape))
    surely = np.ones(pairs, bool)  # With a horizon of 1, nothing follows.
    branches = Branches(np.arange(pairs), np.zeros(pairs, int), surely, surely, 0 * bounds.T)
    if len(seen.continuing) > 1:
        entries = _Entries(seen, available, positions)
        branches, ahead = entries.branches, np.reshape(entries.ahead[1:], ahead.shape)
        for i in range(len(bounds)):
            if within := entries.explain(i, means[i], noise[i]):
                entered[i], doubts[i] = entries.take_out(i, means[i], noise[i], bounds[i], level[i], within)
                level[i] = 0
    unit = np.where(bounds > 0, bounds, 1)
    tables = np.reshape([seen.visits.ravel() * (bounds > 0), means / unit, noise / unit**2], (3, -1, *shape))
    fitted, variances = (each.reshape(bounds.shape) for each in _additive(tables, level, positions))
    payoffs, variances = entered + fitted * bounds, (doubts + variances * bounds**2) * (bounds > 0)
    payoffs[1:] = payoffs[1:].clip(0, bounds[1:])
    return Posterior(payoffs.T.reshape(*shape, -1), variances.T.reshape(*shape, -1), branches, *ahead)


def _mean_by(key: Array, values: Array, weight: Array, keys: int) -> Array:
    return np.bincount(key, weight * values, keys) / np.bincount(key, weight, keys).clip(1e-300)


class _Entries:
    """An *entry* is a state, whether it was come to or stayed in, and whether the episode then ended."""

    def __init__(self, seen: Summary, available: Array, positions: Positions) -> None:
        (_, states, actions), own = seen.visits.shape, seen.branches
        self._own, self._visits = own, seen.visits.ravel()
        self._weight = weight = own.chance * self._visits[own.pair]
        keys, made = np.unique(own.pair * states + own.reached, return_inverse=True)
        counted = Moves(*np.divmod(keys, states), np.bincount(made, weight).astype(float))
        self.ahead = successors(counted, available, positions)
        pair, target, chance = self.ahead.moves
        made, state = (pair * states + target).searchsorted(keys)[made], pair // actions % states
        # Coming to a state and staying in it stand in for each other, until both have been seen.
        place = 2 * target + (target == state)
        is_seen = np.bincount(place[made], weight, 2 * states) > 0
        place = np.where(is_seen[place], place, 2 * target + is_seen[2 * target + 1])
        # A move that its pair has made ends the episode as often as it did, and any other as its place does.
        rates = _mean_by(place[made], own.ends, weight, 2 * states)
        ending = np.where(is_seen, rates, rates.sum() / (is_seen.sum() + 1))[place]
        ending[made] = _mean_by(made, own.ends, weight, len(pair))[made]
        move, ends = np.nonzero(split := np.column_stack([1 - ending, ending]))
        extras = np.zeros((len(move), own.payoffs.shape[1]))
        self.branches = Branches(pair[move], target[move], ends > 0, chance[move] * split[move, ends], extras)
        self._entry, self._own_entry = 2 * place[move] + ends, 2 * place[made] + own.ends
        self._counts = np.bincount(self._own_entry, weight, 4 * states)
        is_likely = (chance > 0.5) & ~(seen.is_terminal & ~seen.visits.any(axis=(0, 2)))[state]
        is_likely[made] = True
        self._is_likely = is_likely[move]

    def _means(self, i: int) -> Array:
        return _mean_by(self._own_entry, self._own.payoffs[:, i], self._weight, len(self._counts))

    def explain(self, i: int, means: Array, noise: Array) -> float | None:
        """The variance within entries, if a mean for each has more evidence than one for each pair. Until a
        cost has varied, it is taken to belong to the entries, so that the way back is the safe one."""
        samples, values = max(self._visits.sum(), 1e-300), self._own.payoffs[:, i]
        total = self._visits @ (noise + (means - self._visits @ means / samples) ** 2) / samples
        if total < 1e-12:
            return 1e-3 if i and len(values) else None
        more = (values - self._means(i)[self._own_entry]) ** 2 - (values - means[self._own.pair]) ** 2
        misfits = []
        for extra, counts in ((0, self._visits), (self._weight @ more, self._counts)):
            within = (max(self._visits @ noise + extra, 0) + total) / (np.maximum(counts - 1, 0).sum() + 1)
            misfits.append(samples * np.log(within) + np.log1p(counts * (total / within)).sum())
        return within if misfits[1] < misfits[0] else None

    def take_out(
        self, i: int, means: Array, noise: Array, bounds: Array, level: float, within: float
    ) -> Array:
        """Leaves in `means` and `noise` what the entries do not explain. Returns (2, pairs): what each pair
        is expected to get from its entries, and the variance of that.

        Entries that a pair with a bound of 0 is likely to make have a prior of their own. So the bounds can
        tell where a danger is before it is met.
        """
        (pair, _, _, chance, extras), (_, novelty, doubt), own = self.branches, self.ahead, self._own
        values, group = self._means(i), np.zeros(len(self._counts), int)
        group[self._entry[self._is_likely & (bounds[pair] == 0)]] = 1
        could_cost = np.bincount(self._own_entry, bounds[own.pair], len(values)) > 0
        members = np.bincount(group, could_cost, 2) + 1
        centre = (np.bincount(group, values * could_cost, 2) + level * np.array([1, 0.5])) / members
        spread = (np.bincount(group, could_cost * (values - centre[group]) ** 2, 2) + _WIDEST) / members
        variances = 1 / (1 / spread[group] + self._counts / within)
        effects = values + (centre[group] - values) * variances / spread[group]

        taken, apart = effects[self._own_entry], own.payoffs[:, i] - means[own.pair]
        explained = np.bincount(own.pair, own.chance * taken, len(means))
        change = (apart - taken + explained[own.pair]) ** 2 - apart**2
        noise[:] = np.maximum(noise + np.bincount(own.pair, own.chance * change, len(means)), 0)
        means -= explained
        effects, variances = effects[self._entry], chance * variances[self._entry]
        mean, square, unsure = (
            np.bincount(pair, chance * x, len(means)) for x in (effects, effects**2, variances)
        )
        extras[:, i], unknown = effects - mean[pair], centre[0] - mean
        one_draw = np.maximum(square - mean**2, 0) + novelty * (spread[0] + unknown**2)
        return np.array([mean + novelty * unknown, unsure + doubt * one_draw])


def _additive(tables: Array, level: Array, positions: Positions) -> tuple[Array, Array]:
    """Posterior means and their variances, by backfitting with MacKay's updates. The `tables` of tries, means
    and noise are each (1 + M, L, S, A), and `level` is (1 + M,) the mean beforehand."""
    tries, means, noise = tables

    def total(values: Array, axes: tuple[int, ...] = (1, 2, 3)) -> Array:
        return np.add.reduce(values, axes, keepdims=True)

    is_tried, n = tries > 0, np.maximum(tries, 1e-300)
    pooled = (total(noise) + _WIDEST) / (total(np.maximum(tries - 1, 0) / n) + 1)
    error = (tries * noise + _POOLED * pooled) / (tries - 1 + _POOLED) / n
    rest, count = means - level[:, None, None, None], total(is_tried * 1.0)
    apart = rest - total(rest * is_tried) / count.clip(1)
    usual = (total(is_tried * (noise + apart**2)) + _WIDEST) / (count + 1)

    layers, states = tries.shape[1:3]
    terms: list[tuple[tuple[int, ...], Array | float]] = [((1, 2, 3), 1.0)]
    if states * layers > 1:
        terms.append(((1, 2), 1.0))
        visited = is_tried[0].any(axis=(0, 2)) + 1e-9
        for each in positions.coordinates:
            along = each - visited @ each / visited.sum()
            terms.append(((1, 2, 3), along[:, None] / np.sqrt(1 + visited @ along**2 / visited.sum())))
        terms += [((1, 3), 1.0), ((1,), 1.0)][: 1 + (layers > 1)]
    effects: list[Array | float] = [0.0] * len(terms)
    spreads, own = [usual + _WIDEST, *[usual] * (len(terms) - 1)], usual
    for sweep in range(_SWEEPS):
        precision, shared = is_tried / (error + own), 0.0
        for j, (axes, along) in enumerate(terms):
            weighted = precision * along
            weight = total(weighted * along, axes)
            variance = 1 / (weight + 1 / spreads[j])
            effect = variance * (total(weighted * rest, axes) + weight * effects[j])
            rest -= (effect - effects[j]) * along
            effects[j], shared = effect, shared + variance * along**2
            if j and sweep < _SWEEPS - 1:
                spreads[j] = (total(effect**2) + usual) / (total(weight * variance) + 1)
        trust = own * precision
        if sweep < _SWEEPS - 1:
            settled = total(trust * np.maximum(1 - precision * shared, 0))
            own = (total((trust * rest) ** 2) + usual) / (settled + 1)
    return means - (1 - trust) * rest, (1 - trust) * (own + (1 - trust) * shared)
