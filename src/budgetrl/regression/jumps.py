"""Finding effects that jump at thresholds, which waves can only blur.

A *jump* is a term with one weight, on the rows that pass one or two cuts. Histograms of the residuals give a
short list. Smooth terms have already taken up most of a true jump, so each on the list is judged by what it
adds to the fit: its information is that of the part which the design does not span.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.regression.design import Design, Inputs
from budgetrl.regression.terms import OWN, SHARED, TREND, Cut, Term, functions_of_action

JUMP_VARIANCE = 0.5  # the first guess
_MOST_FEATURES, _MOST_EDGES = 6, 16
_LISTED, _LEAST_SCORE = 16, 3.0  # jumps that are judged, and the z²/2 that they need in a histogram
_REACH = 0.25  # of a jump's rows: how many one move of a cut may add or take away
_WORTH_MOVING = 0.5  # nats
_ROUNDING = 1e-4  # of single precision, in a difference of long sums


class Residuals(NamedTuple):
    """Each row's two derivatives of the log-likelihood, by its linear predictor."""

    inputs: Inputs
    slopes: Array
    curvatures: Array


def new_jumps(
    residuals: Residuals, design: Design, root: Array, ranked: Iterable[Term], entry: Callable[[Term], float]
) -> Iterator[Term]:
    """Those that gain their `entry`, each given the ones before it.

    `root` is the posterior's, and `ranked` are the terms of the fit, strongest first.
    """
    inputs, slopes, curvatures = residuals
    if not (listed := _short_list(residuals, ranked)):
        return
    columns = np.array([_column(inputs, each) for each in listed])
    weighted = columns * curvatures.astype(np.float32)
    spanned = root.T @ design.gradients(weighted)
    # Where the design spans a jump, rounding may leave less than no information.
    amounts, turn = np.linalg.eigh((whole := weighted @ columns.T) - spanned.T @ spanned)
    information = turn * amounts.clip(_ROUNDING * whole.max()) @ turn.T
    scores = (columns @ slopes.astype(np.float32)).astype(float)
    needed = np.array([entry(each) for each in listed])
    while True:
        precision = information.diagonal() + 1 / JUMP_VARIANCE
        surplus = (scores**2 / precision - np.log(JUMP_VARIANCE * precision)) / 2 - needed
        if surplus[best := surplus.argmax()] <= 0:
            return
        yield listed[best]
        along, needed[best] = information[best] / precision[best], np.inf
        scores, information = scores - along * scores[best], information - np.outer(along, information[best])


def _column(inputs: Inputs, jump: Term) -> Array:
    return functions_of_action(inputs.parts, jump)[0, inputs.action].astype(np.float32) * inputs.passing(
        jump.cuts
    )


def _short_list(residuals: Residuals, ranked: Iterable[Term]) -> list[Term]:
    inputs, actions = residuals.inputs, residuals.inputs.parts[SHARED].shape[1]
    edges = _edges(inputs, ranked)
    kinds = [Term((), False, part) for part in (SHARED, TREND) if len(inputs.parts[part])]
    kinds += [Term((), False, OWN, action=each) for each in range(actions if actions > 1 else 0)]
    functions = np.vstack([functions_of_action(inputs.parts, each) for each in kinds])
    bins, size = {j: _bins(inputs.features[:, j], own) for j, own in edges.items()}, _MOST_EDGES + 2
    found: list[tuple[float, Term]] = []
    for features in (*itertools.combinations(edges, 1), *itertools.combinations(edges, 2)):
        cell, sides = inputs.action, [_sides(len(edges[j])) for j in features]
        for j in features:
            cell = cell * size + bins[j]
        totals = []
        for derivative, by_action in zip(residuals[1:], (functions, functions**2), strict=True):
            histogram = np.bincount(cell, derivative, actions * size ** len(features)).reshape(actions, -1)
            passed = (by_action @ histogram).reshape(len(kinds), -1, size) @ sides[-1].T
            totals.append((sides[0] @ passed if len(sides) > 1 else passed).reshape(len(kinds), -1))
        scores = totals[0] ** 2 / (totals[1] + 1 / JUMP_VARIANCE) / 2
        for k in np.flatnonzero(scores.max(axis=1) > _LEAST_SCORE):
            places = np.unravel_index(scores[k].argmax(), [len(each) for each in sides])
            cuts = tuple(
                Cut(j, float(edges[j][place // 2]), bool(place % 2))
                for j, place in zip(features, places, strict=True)
            )
            found.append((scores[k].max(), kinds[k]._replace(features=features, cuts=cuts)))
    return [jump for _, jump in sorted(found, key=lambda each: -each[0])[:_LISTED]]


def _edges(inputs: Inputs, ranked: Iterable[Term]) -> dict[int, Array]:
    """The thresholds to try, for the numbers that matter most. They lie between the basis's knots."""
    basis = inputs.basis
    edges: dict[int, Array] = {}
    for j in dict.fromkeys(j for term in ranked for j in term.features):
        knots = basis.knots[j][np.isfinite(basis.knots[j])][1:-1]
        if len(knots) > 2 and not basis.is_category[j] and len(edges) < _MOST_FEATURES:
            edges[j] = (knots[:-1] / 2 + knots[1:] / 2)[:: math.ceil((len(knots) - 1) / _MOST_EDGES)]
    return dict(sorted(edges.items()))


def _bins(values: Array, edges: Array) -> Array:
    """How many edges each value is above. The missing ones have the last bin."""
    above = (np.ascontiguousarray(values) > edges[:, None]).sum(axis=0, dtype=np.uint8)
    return np.where(np.isnan(values), _MOST_EDGES + 1, above)


def _sides(edges: int) -> Array:
    """(2·edges, bins) which bins pass each cut: below the first edge, above it, below the second, …"""
    bins, edge = np.arange(_MOST_EDGES + 2), np.arange(edges)[:, None]
    return np.stack([bins <= edge, (bins > edge) & (bins <= edges)], axis=1).reshape(2 * edges, -1) * 1.0


def moved(residuals: Residuals, jump: Term, weight: float) -> Term:
    """With each cut at the nearby threshold where the jump's present `weight` fits best."""
    inputs, function = residuals.inputs, functions_of_action(residuals.inputs.parts, jump)[0]
    own = inputs.action_slices()[jump.action] if jump.action >= 0 else slice(0, len(inputs.action))
    cuts = list(jump.cuts)
    for k, cut in enumerate(cuts):
        values = inputs.features[own, cut.feature]
        rows = np.flatnonzero(inputs.passing(cuts[:k] + cuts[k + 1 :], own) & ~np.isnan(values))
        values, rows = values[rows], rows + own.start
        below = np.count_nonzero(values <= cut.threshold)
        reach = int(_REACH * min(below, len(rows) - below))
        if reach < 2:
            continue
        near = values.argpartition([below - reach, below + reach - 1])[below - reach : below + reach]
        near = near[values[near].argsort()]
        values, rows = values[near], rows[near]
        # Raising the threshold past a row changes its linear predictor by this much.
        change = (-weight if cut.is_above else weight) * function[inputs.action[rows]]
        change[:reach] *= -1
        gains = change * residuals.slopes[rows] - change**2 * residuals.curvatures[rows] / 2
        gains = np.concatenate([gains[reach - 1 : 0 : -1].cumsum()[::-1], [0], gains[reach:-1].cumsum()])
        gains[values[:-1] == values[1:]] = 0
        if gains[best := gains.argmax()] > _WORTH_MOVING:
            cuts[k] = cut._replace(threshold=float(values[best] / 2 + values[best + 1] / 2))
    return jump._replace(cuts=tuple(cuts))
