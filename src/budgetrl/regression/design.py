"""The design matrix of a set of terms, kept as its two factors: products of features, and the action.

With rows sorted by action, the curvature takes N·D² operations for D products, not N·P² for all P weights.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import allocating_kernel
from budgetrl.regression.basis import Basis
from budgetrl.regression.terms import MOST_FEATURES, Cut, Products, Term, functions_of_action


class Inputs(NamedTuple):
    """N rows, sorted by action. Several outcomes may be regressed on them."""

    basis: Basis
    parts: list[Array]  # from `action_parts`
    features: Array  # (N, d)
    columns: Array  # (1 + d·WIDTH, N)
    action: Array  # (N,)
    weight: Array  # (N,)
    penalty: float = 0.0  # further nats that a term must gain, for each of its features
    of_action: range = range(0)  # the features that tell what the action is, where actions are not listed
    rests: tuple[Array, ...] = ()  # (N, length) of each vector

    @classmethod
    def of(
        cls,
        basis: Basis,
        parts: list[Array],
        rows: Array,
        action: Array,
        weight: Array,
        of_action: range = range(0),
    ) -> "Inputs":
        """From `rows` whose vectors are whole. `of_action` counts their positions."""
        features, rests = basis.projection(rows)
        of_action = range(*map(basis.projection.place, (of_action.start, of_action.stop)))
        return cls(basis, parts, features, basis.columns(features), action, weight, 0.0, of_action, rests)

    def where(self, chosen: Array) -> "Inputs":
        """The rows that are true in (N,) `chosen`."""
        if chosen.all():
            return self
        return self._replace(
            features=self.features[chosen],
            columns=self.columns.compress(chosen, axis=1),
            action=self.action[chosen],
            weight=self.weight[chosen],
            rests=tuple(each[chosen] for each in self.rests),
        )

    def passing(self, cuts: Iterable[Cut], rows: slice = slice(None)) -> Array:
        """Whether each of those rows passes all the cuts."""
        passes = np.ones(len(self.action[rows]), bool)
        for feature, threshold, is_above in cuts:
            passes &= (np.greater if is_above else np.less_equal)(self.features[rows, feature], threshold)
        return passes

    def action_slices(self) -> list[slice]:
        bounds = self.action.searchsorted(np.arange(self.parts[0].shape[1] + 1)).tolist()
        return [slice(*each) for each in itertools.pairwise(bounds)]


def multiplied(columns: Array, factors: Array) -> Array:
    """(D, N): the products of `columns` that (D, 3) `factors` name."""
    matrix = columns[factors[:, 0]]
    for others in factors.T[1:]:
        for product in np.flatnonzero(others):
            matrix[product] *= columns[others[product]]
    return matrix


class Design:
    """P weights, term by term. Weight p multiplies product `product[p]` by `of_action[p, action]`.

    Among the products' `factors`, the `cuts` come after the basis's columns.
    """

    def __init__(self, inputs: Inputs, products: Products, terms: Sequence[Term]) -> None:
        positions: dict[tuple[int, ...], int] = {}
        self.cuts = list(dict.fromkeys(cut for term in terms for cut in term.cuts))
        product, of_action, jumps, width = [], [], {}, len(inputs.columns)
        for term in terms:
            of_cuts = (*(width + self.cuts.index(cut) for cut in term.cuts), 0, 0)[:MOST_FEATURES]
            factors = [of_cuts] if term.cuts else products(term)
            own = [positions.setdefault(each, len(positions)) for each in factors]
            functions = functions_of_action(inputs.parts, term)
            product.append(np.repeat(own, len(functions)).astype(np.int64))
            of_action.append(np.tile(functions, (len(own), 1)))
            if term.cuts:
                jumps[own[0]] = term.cuts
        self.sizes = np.array([len(each) for each in product])
        self.product, self.of_action = np.concatenate(product), np.concatenate(of_action)
        self.factors = np.array(list(positions), np.int64)
        self._matrix = multiplied(inputs.columns, self.factors * (self.factors < width))
        for row, cuts in jumps.items():
            self._matrix[row] = inputs.passing(cuts)
        self._rows = inputs.action_slices()

    def table(self, weights: Array) -> Array:
        """(D, n, A) the weight on each product under each action, for (P, n) weights."""
        membership = np.arange(len(self.factors))[:, None] == self.product
        spread = weights[:, :, None] * self.of_action[:, None]
        return (membership @ spread.reshape(len(spread), -1)).reshape(-1, *spread.shape[1:])

    def predict(self, weights: Array) -> Array:
        """(N,)."""
        table = self.table(weights[:, None])[:, 0].T.astype(np.float32)
        return np.concatenate(
            [own @ self._matrix[:, rows] for own, rows in zip(table, self._rows, strict=True)], dtype=float
        )

    def gradient(self, slopes: Array) -> Array:
        """(P,) Xᵀ·slopes."""
        return self.gradients(slopes.astype(np.float32)[None])[:, 0]

    def gradients(self, slopes: Array) -> Array:
        """(P, n) for (n, N) slopes in single precision."""
        sums = np.array([self._matrix[:, rows] @ slopes[:, rows].T for rows in self._rows])
        return np.einsum("apn,pa->pn", sums[:, self.product], self.of_action)

    def curvature(self, weights: Array) -> Array:
        """(P, P) Xᵀ·diag(weights)·X."""
        roots = np.sqrt(weights).astype(np.float32)
        grams = np.stack([(each := self._matrix[:, rows] * roots[rows]) @ each.T for rows in self._rows], -1)
        return _assembled(grams, self.product, self.of_action)

    def dense(self) -> Array:
        """(P, N) Xᵀ."""
        action = np.repeat(np.arange(len(self._rows)), [rows.stop - rows.start for rows in self._rows])
        return self._matrix[self.product] * self.of_action.astype(np.float32)[:, action]


@allocating_kernel
def _assembled(grams: Array, product: Array, of_action: Array) -> Array:
    result = np.empty((len(product), len(product)))
    for p in range(len(product)):
        for q in range(p + 1):
            gram, total = grams[product[p], product[q]], 0.0
            for action in range(len(gram)):
                total += gram[action] * of_action[p, action] * of_action[q, action]
            result[p, q] = result[q, p] = total
    return result
