"""The regression behind paced-features, against dense linear algebra and known truths."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit

from budgetrl.regression.basis import Basis
from budgetrl.regression.design import Design, Inputs
from budgetrl.regression.posterior import Posterior
from budgetrl.regression.predictor import Output, Predictor
from budgetrl.regression.regressor import Regression
from budgetrl.regression.response import Response
from budgetrl.regression.terms import PARTS, Products, Term, action_parts


def inputs_of(rows, action, labels=(0, 1, 2, 4), categories=()):
    basis = Basis.of(rows, np.isin(np.arange(rows.shape[1]), categories))
    return Inputs(basis, action_parts(labels), rows, basis.columns(rows), action, np.ones(len(rows)))


def sample(size, features, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(size, features)), np.sort(rng.integers(4, size=size))


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), size=st.integers(1, 60))
def test_the_factored_design_agrees_with_its_dense_matrix(seed, size):
    rng, rows, action = sample(size, 3, seed)
    inputs = inputs_of(rows, action)
    terms = [
        Term(features, curved, part) for features in ((), (1,), (0, 2)) for curved in (0, 1) for part in PARTS
    ]
    products = Products(inputs.basis, range(0))
    dense = np.array(
        [
            inputs.columns[list(product)].prod(axis=0) * of_action[action]
            for term in terms
            for product in products(term)
            for of_action in inputs.parts[term.part]
        ]
    )
    design, weights, per_row = Design(inputs, products, terms), rng.normal(size=len(dense)), rng.random(size)
    close = {"rtol": 1e-3, "atol": 1e-3}
    np.testing.assert_allclose(design.predict(weights), weights @ dense, **close)
    np.testing.assert_allclose(design.gradient(per_row), dense @ per_row, **close)
    np.testing.assert_allclose(design.curvature(per_row), dense * per_row @ dense.T, **close)


def test_one_newton_step_gives_the_ridge_posterior():
    rng, rows, _ = sample(50, 6)
    values, prior, start = rng.normal(size=50), rng.uniform(0.1, 2, 6), rng.normal(size=6)
    posterior = Posterior.near(start, rows.T @ (values - rows @ start), rows.T @ rows, prior)
    covariance = np.linalg.inv(rows.T @ rows + np.diag(1 / prior))
    np.testing.assert_allclose(posterior.mean, covariance @ rows.T @ values, atol=1e-4)
    np.testing.assert_allclose(posterior.root @ posterior.root.T, covariance, atol=1e-5)


def test_rare_events_are_fitted_as_well_as_by_a_logistic_regression_that_knows_the_features():
    rng, rows, action = sample(30_000, 6)
    rate = expit(-5 + rows[:, 0] - 0.5 * rows[:, 1])
    happened, known = rng.random(len(rate)) < rate, np.column_stack([1 + 0 * rate, rows[:, :2]])
    best = minimize(lambda w: np.logaddexp(0, known @ w).sum() - happened @ known @ w, np.zeros(3)).x
    fit = Regression(inputs_of(rows, action), Response.of(1.0 * happened), {}, rounds=4)
    assert abs(fit.fitted - rate).mean() < abs(expit(known @ best) - rate).mean() + 0.15 * rate.mean()


def test_it_finds_a_wave_and_an_interaction_among_idle_features():
    rng, rows, action = sample(3000, 12)
    truth = np.sin(2 * rows[:, 3]) + rows[:, 5] * rows[:, 9] * (action == 2)
    fit = Regression(inputs_of(rows, action), Response.of(truth + rng.normal(size=3000)), {}, rounds=4)
    assert np.mean((fit.fitted - truth) ** 2) < 0.1 * truth.var()


def test_the_compiled_predictor_agrees_with_the_fit_where_a_category_has_rare_levels():
    rng, rows, action = sample(600, 2)
    rows[:, 0] = rng.integers(30, size=600)
    values = rng.normal(size=30)[rows[:, 0].astype(int)] + rows[:, 1] + 0.1 * rng.normal(size=600)
    fit = Regression(inputs := inputs_of(rows, action, categories=[0]), Response.of(values), {})
    predicted = Predictor.of(inputs.basis, 4, [Output(fit)]).means(rows)
    assert np.allclose(predicted[action, np.arange(600)], fit.fitted, atol=1e-3)


def test_rare_levels_are_shrunk_as_by_the_formula_for_random_effects():
    rng = np.random.default_rng(0)
    level, effects = np.arange(4000) % 1000, rng.normal(size=1000)
    values = effects[level] + 2 * rng.normal(size=4000)
    inputs = inputs_of(1.0 * level[:, None], np.zeros(4000, int), ["a", "b"], categories=[0])
    fit = Regression(inputs, Response.of(values), {}, rounds=4)
    for _ in range(3):
        fit = Regression(inputs, Response.of(values), fit.memory)
    halfway = np.bincount(level, values) / 4 * 4 / (4 + 2**2)
    assert np.std(fit.fitted[:1000] - halfway) < 0.15


@settings(max_examples=30)
@given(
    values=st.lists(st.integers(-50, 50) | st.just(np.nan), min_size=1, max_size=80),
    unit=st.sampled_from([2.0**-200, 2.0**-10, 2.0**30, 2.0**300]),
)
def test_columns_do_not_depend_on_a_numbers_units(values, unit):
    rows, is_category = np.array(values, float)[:, None], np.zeros(1, bool)
    plain, scaled = (Basis.of(each, is_category).columns(each) for each in (rows, unit * rows))
    assert np.isfinite(plain).all()
    np.testing.assert_allclose(plain, scaled, atol=1e-5)
