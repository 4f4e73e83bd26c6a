"""Finding the terms that the residuals call for, without fitting any of them.

A column with score z and information I would raise the log evidence by ½·(s·z²/(1 + s·I) − ln(1 + s·I)) under
a prior variance s. A term's gain is the sum over its columns, at the best of a few values of s.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.regression.basis import WIDTH
from budgetrl.regression.design import Inputs, multiplied
from budgetrl.regression.terms import BEND, PARTS, SHARED, Term, usable, wave_kinds

_STRENGTHS = np.array([4, 40, 1000], np.float32)  # s·I of a column of unit size
_MOST_COLUMNS = 80  # that are crossed with each other. Beyond it, waves are left out, and then the last ones.
_MOST_PAIRS = 2  # that are crossed with every third feature


def candidates(
    inputs: Inputs, slopes: Array, curvatures: Array, ranked: Iterable[Term]
) -> Iterator[tuple[Term, float, float]]:
    """Terms with their gains and prior variances, from each row's two derivatives of the log-likelihood.

    `ranked` are the terms of the fit, strongest first.
    """
    basis, ranked = inputs.basis, list(ranked)
    is_wave, is_bend = wave_kinds(basis, inputs.of_action)
    singles, paired, thirds = (1 + np.flatnonzero(usable(basis, order)) for order in (1, 2, 3))
    if len(paired) > _MOST_COLUMNS:
        strongest = dict.fromkeys([*(j for term in ranked for j in term.features), *range(len(basis.knots))])
        place = np.argsort([*strongest])[(paired - 1) // WIDTH]
        paired = np.sort(paired[np.lexsort((place, (is_wave | is_bend)[paired]))[:_MOST_COLUMNS]])
        thirds = np.intersect1d(thirds, paired)
    pairs = list(dict.fromkeys(term.features for term in ranked if len(term.features) == 2))[:_MOST_PAIRS]
    of_feature = {j: thirds[(thirds - 1) // WIDTH == j] for pair in pairs for j in pair}
    parents_of_thirds = [each for i, j in pairs for each in itertools.product(of_feature[i], of_feature[j])]
    rounded = slopes.astype(np.float32), curvatures.astype(np.float32)
    for parents, children in (
        ([(0, 0)], np.append(0, singles)),
        ([(each, 0) for each in paired], paired),
        (parents_of_thirds, thirds),
    ):
        if parents:
            factors = np.array(parents)
            gains = _gains(inputs, factors, children, *rounded)
            if inputs.of_action:
                holds_bend = is_bend[factors].any(axis=1, keepdims=True) | is_bend[children]
                gains[SHARED], gains[BEND] = gains[SHARED] * ~holds_bend, gains[BEND] * holds_bend
            for term, gain, strength in _by_term(gains, factors, children, is_wave):
                yield term, gain, strength / curvatures.sum()


def _gains(inputs: Inputs, parents: Array, children: Array, slopes: Array, curvatures: Array) -> Array:
    """(parts, strengths, parents, children)."""
    scores, information = np.empty((2, len(inputs.parts[0].T), len(parents), len(children)), np.float32)
    for action, rows in enumerate(inputs.action_slices()):
        left, right = multiplied(inputs.columns[:, rows], parents), inputs.columns[children, rows]
        scores[action] = (left * slopes[rows]) @ right.T
        information[action] = (left * left * curvatures[rows]) @ (right * right).T
    variances = (_STRENGTHS / curvatures.sum())[:, None, None, None]
    gains = []
    for part in inputs.parts:
        part = part.astype(np.float32)
        score, ratio = np.tensordot(part, scores, 1), variances * np.tensordot(part**2, information, 1)
        gains.append((variances * score**2 / (1 + ratio) - np.log1p(ratio)).sum(axis=1) / 2)
    return np.array(gains)


def _by_term(
    gains: Array, parents: Array, children: Array, is_wave: Array
) -> Iterator[tuple[Term, float, float]]:
    def grouped(factors: Array) -> tuple[Array, Array]:
        features, group = np.unique((factors - 1) // WIDTH, axis=0, return_inverse=True)
        return features, (np.arange(len(features))[:, None] == group.ravel()).astype(np.float32)

    (left, in_left), (right, in_right) = grouped(parents), grouped(children[:, None])
    holds_wave = is_wave[parents].any(axis=1, keepdims=True) | is_wave[children]
    for is_curved in (False, True):
        totals = in_left @ (gains * (holds_wave == is_curved)) @ in_right.T
        best, strength = totals.max(axis=1), _STRENGTHS[totals.argmax(axis=1)]
        for part, i, j in np.argwhere(best > 1):
            features = sorted(each for each in (*left[i].tolist(), *right[j].tolist()) if each >= 0)
            if len(set(features)) == len(features):
                yield Term(tuple(features), is_curved, PARTS[part]), best[part, i, j], strength[part, i, j]
