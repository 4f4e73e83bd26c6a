"""What some of a log's rows estimate: a `TableModel`, and the logger's propensities.

The model has one state more than the log, `elsewhere`, which is the average of all. A pair whose moves are
not known leads there.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from budgetrl.base.checks import Array, require_memory
from budgetrl.core.request import GOES_ON, TERMINATED
from budgetrl.models.tables import TableModel, shrunk
from budgetrl.offline.evidence import Evidence

_PLENTY = 10.0  # rows of an action, with which a state's own counts outweigh the rest of the log
_STRENGTHS = 0.01, 1e6


class Pairs(NamedTuple):
    """The rows, by their pairs. L is H if outcomes depend on the step, and else 1. S counts `elsewhere`."""

    shape: tuple[int, int, int]  # L, S, A
    number: Array  # (N,)
    weight: Array | None  # (N,) the sample weight, over the logged probability
    move_weight: Array  # (N,)

    @classmethod
    def of(cls, evidence: Evidence, states: int) -> "Pairs":
        rows, horizon, actions = evidence.rows, evidence.horizon, len(evidence.actions)
        shape = horizon if evidence.time_varying else 1, states + 1, actions
        what = f"a model with a horizon of {horizon:,}, {states:,} states and {actions:,} actions"
        require_memory(what, 80.0 * states * actions * (horizon + shape[0] * rows.payoffs.shape[1]))
        index = (rows.step * np.int64(shape[1] * evidence.time_varying) + rows.state) * actions + rows.action
        index = index.astype(np.int32 if np.prod(shape) < 2**31 else np.int64)
        weight = None if rows.probability is None else (1 / rows.probability.clip(1e-12)).astype(np.float32)
        if evidence.log.weights is not None:
            weight = evidence.weight * (1 if weight is None else weight)
        return cls(shape, index, weight, evidence.move_weights(index, weight))


class Tally:
    """Weighted sums over some rows, from which both the plain model and the shrunken one follow."""

    def __init__(self, evidence: Evidence, pairs: Pairs, chosen: Array) -> None:
        self._evidence, self._shape, rows = evidence, pairs.shape, evidence.rows
        self._chosen, self._pair = chosen, pairs.number[chosen]
        self._weight = None if pairs.weight is None else pairs.weight[chosen]
        self._move_weight = pairs.move_weight[chosen]
        self._counts, self._total = self._sums(None, weighted=False), self._sums(None)
        self._reached, self._goes_on = rows.reached[chosen], rows.ending[chosen] == GOES_ON

    def _sums(self, values: Array | None, weighted: bool = True) -> Array:
        if weighted and self._weight is not None:
            values = self._weight if values is None else values * self._weight
        return np.bincount(self._pair, values, int(np.prod(self._shape))).reshape(self._shape).astype(float)

    def _means(self, values: Array) -> Array:
        return self._sums(values) / np.where(self._counts > 0, self._total, 1)

    def plain(self) -> TableModel:
        rows, counts = self._evidence.rows, self._counts
        payoffs = np.stack([self._means(column[self._chosen]) for column in rows.payoffs.T], axis=-1)
        weight = self._evidence.weight
        mass = counts if self._evidence.log.weights is None else self._sums(weight[self._chosen], False)
        visits, overall = mass.sum(axis=2, keepdims=True), mass.sum(axis=(0, 1))
        practice = np.where(visits > 0, mass / visits.clip(1e-30), overall / overall.sum())
        first = self._chosen & (rows.step == 0)
        first = first if first.any() else rows.step == 0
        starts = np.bincount(rows.state[first], weight[first], self._shape[1])
        moves, has_moves = self._moves()
        payoffs = self._filled(payoffs, counts > 0)
        horizon = self._evidence.horizon
        return TableModel(horizon, counts, mass, practice, payoffs, moves, has_moves, starts, 0 * counts)

    def _filled(self, payoffs: Array, is_estimated: Array) -> Array:
        """The others get their action's mean, or else the mean of all. Known costs stand everywhere."""
        visits = self._counts.sum(axis=(0, 1))[:, None]
        sums = np.einsum("lsa,lsap->ap", self._counts, payoffs)
        means = np.where(visits > 0, sums / np.maximum(visits, 1), sums.sum(axis=0) / visits.sum())
        payoffs, known = np.where(is_estimated[..., None], payoffs, means), self._evidence.known_costs
        payoffs[..., 1:] = np.where(np.isnan(known), payoffs[..., 1:].clip(0), known)
        return payoffs

    def _moves(self) -> tuple[list[sparse.csr_array], Array]:
        (layers, states, actions), ending = self._shape, self._evidence.rows.ending[self._chosen]
        shown, goes_on = self._sums(self._move_weight), self._goes_on
        ended, known = ending == TERMINATED, self._evidence.is_ending_known[self._chosen]
        has_moves = (self._sums(goes_on) > 0) | ((self._sums(known & ~ended) == 0) & (shown > 0))
        goes_on = goes_on & (self._evidence.horizon > 1)
        pair, weight = self._pair[goes_on], self._move_weight * (1 if self._weight is None else self._weight)
        shape = layers * states * actions, states
        moves = sparse.csr_array((weight[goes_on].astype(float), (pair, self._reached[goes_on])), shape)
        moves = sparse.diags_array(1 / np.where(shown > 0, shown, 1).ravel()) @ moves
        lost = np.flatnonzero(~has_moves)
        survival = np.full(len(lost), 1 - ended.sum() / max(known.sum(), 1))
        moves = (moves + sparse.csr_array((survival, (lost, 0 * lost + states - 1)), shape)).tocsr()
        return [moves[at * states * actions : (at + 1) * states * actions] for at in range(layers)], has_moves

    def shrunken(self) -> TableModel:
        """It shrinks each pair's payoff plus the practice's value after it, as their errors may cancel."""
        model, rows, (layers, _, actions) = self.plain(), self._evidence.rows, self._shape
        later = model.values(model.no_policy())[1:]
        if layers == 1:
            later = np.average(later, 0, np.bincount(rows.step, minlength=len(later)), keepdims=True)
        futures = np.array([model.futures(at, later[at]) for at in range(layers)])
        payoffs, variances = model.payoffs.copy(), np.zeros(model.payoffs.shape)
        is_visited = self._counts.sum(axis=2) > 0
        for i, is_known in enumerate([np.zeros(actions, bool), *~np.isnan(self._evidence.known_costs.T)]):
            if (is_open := (self._counts > 0) & ~is_known).any():
                noise = self._noise(rows.payoffs[self._chosen, i], later[..., i], futures[..., i], is_open)
                means = (payoffs + futures)[is_visited, :, i]
                totals, variances[is_visited, :, i] = shrunk(means, noise[is_visited])
                payoffs[is_visited, :, i] = totals - futures[is_visited, :, i]
        payoffs = self._filled(payoffs, is_visited[..., None])
        return model._replace(payoffs=payoffs, variances=variances[..., 0])

    def _noise(self, payoff: Array, later: Array, futures: Array, is_open: Array) -> Array:
        """(L, S, A) the variance of each pair's mean. It is pooled: a pair's own is least reliable just
        where it matters, when its few rows all happen to be good."""
        if later.any():
            after = later[self._pair // futures[0].size, self._reached] * self._goes_on
            payoff = payoff + np.where(self._move_weight > 0, after, futures.ravel()[self._pair])
        means = self._means(payoff)
        weight, squares = self._weight, (payoff - means.ravel()[self._pair]) ** 2
        squared_weights = self._sums(weight)[is_open]
        squares = self._sums(squares if weight is None else weight * squares)[is_open] / squared_weights
        rows = self._total[is_open] ** 2 / squared_weights  # effective
        freedom = (rows - 1).sum()
        noise = np.full(self._shape, np.inf)
        noise[is_open] = (rows @ squares / freedom if freedom > 1e-3 else means[is_open].var()) / rows
        return noise * self._evidence.design_effect()


def propensities(pair: Array, counts: Array, weight: Array, logged: Array | None) -> tuple[Array, Array]:
    """The (N,) inverse propensities; and (S, A) how surely the logger avoided a pair, if it has no rows.

    The first guess is the logged probability, or else the action's frequency in the whole log. The other
    rows of the same state correct it, as in a Dirichlet model whose strength comes from how much states
    differ. So large states get exact counts, and a randomised trial with tiny states keeps its design.
    `counts` are (S, A) sums of the (N,) sample `weight`.
    """
    visits, frequency = counts.sum(axis=1, keepdims=True), counts.sum(axis=0) / counts.sum()
    state, action = np.divmod(pair, counts.shape[1])
    guess = (1 / (frequency[action] if logged is None else logged).clip(1e-12)).astype(np.float32)
    total, squares, own = (
        np.bincount(pair, weight * each, counts.size).reshape(counts.shape)
        for each in (guess, weight * (guess - 1) ** 2, weight)
    )

    all_own, sizes = own.sum(axis=1, keepdims=True), visits.clip(1e-30)
    excess = ((total - visits) ** 2 - squares - (all_own - own)) @ frequency / sizes[:, 0]
    scale = (np.count_nonzero(frequency) - 1) * (visits - all_own / sizes).sum()
    strength = np.clip(scale / excess.sum() - 1 if excess.sum() > 1e-9 else np.inf, *_STRENGTHS)
    prior = np.minimum(strength, _PLENTY / np.maximum(frequency, 1e-12)).astype(np.float32)[action]
    rows = visits[:, 0].astype(np.float32)[state] + prior
    others = np.maximum(total.ravel()[pair] - weight * guess, 0).astype(np.float32)
    inverse = np.minimum((rows - weight) * guess / (others + prior), np.maximum(rows / weight, guess))
    is_plain = (visits * frequency >= _PLENTY) | (visits * frequency == 0)
    return inverse, np.where(is_plain, 1, visits / (visits + strength))
