"""The Gaussian (Laplace) posterior of the weights, and the prior variances that make the data likeliest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

from budgetrl.base.checks import Array
from budgetrl.regression.terms import Term

_JITTER = 1e-5  # of the diagonal: the curvature is summed in single precision
_TERM_PULL = 0.6  # well-determined weights' worth, towards the variance of the term's kind
_KIND_PULL = 1.0  # the same for a kind, towards the first guess
_LEAST_VARIANCE, _LARGEST_VARIANCE = 1e-8, 100.0


class Posterior(NamedTuple):
    mean: Array  # (P,)
    root: Array  # (P, P): the covariance is root·rootᵀ

    @classmethod
    def near(cls, weights: Array, gradient: Array, curvature: Array, prior: Array) -> "Posterior":
        """One Newton step from `weights`, given the log-likelihood's derivatives and (P,) prior variances."""
        precision = curvature.copy()
        precision[np.diag_indices(len(prior))] += 1 / prior + _JITTER * curvature.diagonal()
        root = lapack.dtrtri(cholesky(precision, overwrite_a=True, check_finite=False), overwrite_c=True)[0]
        return cls(weights + root @ ((gradient - weights / prior) @ root), root)

    @property
    def variances(self) -> Array:
        return np.einsum("pq,pq->p", self.root, self.root)


def determined(posterior: Posterior, prior: Array) -> Array:
    """(P,) γ = 1 − posterior variance ÷ prior variance: how far the data have settled each weight."""
    return np.maximum(1 - posterior.variances / prior, 0)


def likeliest_variances(terms: Sequence[Term], squares: Array, settled: Array, first_guess: Array) -> Array:
    """(T,) MacKay's update, Σ weight² ÷ Σ γ over each term, with a pull towards the terms of its kind.

    The pull keeps a term that has not yet shown an effect uncertain, and so worth exploring.
    """
    kinds: dict[tuple[int, bool, int], int] = {}
    kind = np.array([kinds.setdefault(term.kind, len(kinds)) for term in terms])
    of_kind = np.bincount(kind, squares)[kind], np.bincount(kind, settled)[kind]
    pooled = _pulled(*of_kind, first_guess, _KIND_PULL)
    return _pulled(squares, settled, pooled, _TERM_PULL).clip(_LEAST_VARIANCE, _LARGEST_VARIANCE)


def _pulled(squares: Array, settled: Array, guess: Array, pull: float) -> Array:
    """A weighted geometric mean, so that a large guess cannot hold a variance far from 0."""
    return guess * ((squares + 1e-12) / (settled * guess + 1e-12)) ** (settled / (settled + pull))


def evidence_for(posterior: Posterior, prior: Array) -> Array:
    """(P,) ln of the Bayes factor of each weight against 0 (the Savage–Dickey ratio)."""
    variances = posterior.variances
    return (posterior.mean**2 / variances + np.log(variances / prior)) / 2
