"""A vector's regression, beside a ridge regression that is told the true variances."""

import numpy as np
import pytest
import scipy

from budgetrl.regression.basis import Basis
from budgetrl.regression.design import Inputs
from budgetrl.regression.predictor import Output, Predictor
from budgetrl.regression.regressor import Regression
from budgetrl.regression.response import Response
from budgetrl.regression.terms import action_parts

LENGTH, ACTIONS = 200, 3


def fitted(vectors, action, outcome):
    basis = Basis.of(vectors, np.zeros(LENGTH, bool), np.array([[0, LENGTH]]))
    inputs = Inputs.of(basis, action_parts("abc"), vectors, action, np.ones(len(action)))
    fit = Regression(inputs, outcome, {}, 2)
    return fit, Predictor.of(basis, ACTIONS, [Output(fit)])


def embeddings(rng, count):
    """Their spectrum falls off, and their mean square length is 1."""
    spreads = (3 + np.arange(LENGTH)) ** -0.4
    return rng.normal(size=(count, LENGTH)) * spreads / np.linalg.norm(spreads)


@pytest.mark.parametrize(
    ("rows", "shared", "own", "noise"),
    [(900, 1, 0, 1), (900, 0, 1, 1), (150, 1, 0.5, 0.5), (1200, 1, 1, 0.1)],
)
def test_it_predicts_nearly_as_well_as_the_true_priors_posterior(rows, shared, own, noise):
    rng, action = np.random.default_rng(rows), np.arange(rows) * ACTIONS // rows
    slopes = shared * rng.normal(size=LENGTH) + own * rng.normal(size=(ACTIONS, LENGTH))
    vectors, new = embeddings(rng, rows), embeddings(rng, 500)
    values = (vectors * slopes[action]).sum(axis=1) + noise * rng.normal(size=rows)
    prior = shared**2 + own**2 * np.eye(ACTIONS)
    dual = np.linalg.solve(vectors @ vectors.T * prior[action][:, action] + noise**2 * np.eye(rows), values)
    best = (prior[:, action] * dual) @ vectors @ new.T

    fit, predictor = fitted(1e6 * vectors + 7, action, Response.additive(values))
    errors = [np.mean((each - slopes @ new.T) ** 2) for each in (predictor.means(1e6 * new + 7), best)]
    assert errors[0] < 1.4 * errors[1] + 0.025 * (shared**2 + own**2)
    np.testing.assert_allclose(predictor.means(1e6 * vectors + 7)[action, range(rows)], fit.fitted, atol=1e-3)


def test_a_useless_vector_with_gaps_and_an_outlier_leaves_a_rare_events_chance_alone():
    rng, action = np.random.default_rng(0), np.arange(1500) // 500
    vectors = embeddings(rng, 1500)
    vectors[::7], vectors[2] = np.nan, 1e100
    chances = fitted(vectors, action, Response.binary(rng.random(1500) < 0.05))[1].means(embeddings(rng, 300))
    assert np.std(scipy.special.logit(chances)) < 0.5
