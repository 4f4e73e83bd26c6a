"""`allocate`, against HiGHS on the same integer program."""

import numpy as np
import pytest
from scipy import optimize, sparse

from budgetrl.planning.assignment import Payers, allocate


def instance(seed, rows):
    """The first action is free. Costs are whole or not, and some rows are alike."""
    rng = np.random.default_rng([seed, rows])
    actions, resources, kinds = rng.integers(2, 5), rng.integers(1, 3), rng.choice([rows, 5])
    which = np.arange(rows) % kinds
    uses = rng.integers(1, 6, (resources, actions, 1)) * (
        rng.random((actions, kinds)) if seed % 2 else np.ones(kinds)
    )
    uses[:, 0] = 0
    rewards = (rng.normal(size=(actions, kinds)) + np.sqrt(uses.sum(axis=0))) * 10.0 ** rng.integers(-3, 4)
    allowed = (rng.random((actions, kinds)) < 0.9) | (np.arange(actions) == 0)[:, None]
    totals = rng.uniform(0.1, 0.5, resources) * rows * uses.mean(axis=(1, 2))
    payers = (
        Payers(rng.integers(-1, 3, rows), totals * rng.uniform(0.05, 0.4, (3, 1))) if seed % 3 == 0 else None
    )
    return rewards[:, which], uses[..., which], allowed[:, which], totals, payers


def limits_of(uses, totals, payers):
    masks = [1] + ([payers.accounts == each for each in range(3)] if payers else [])
    return np.vstack([(uses * each).reshape(len(uses), -1) for each in masks]), np.append(
        totals, payers.totals if payers else []
    )


def optimum(rewards, uses, allowed, totals, payers, is_whole):
    one_each, scale = sparse.hstack([sparse.eye_array(rewards.shape[1])] * len(rewards)), abs(rewards).max()
    weights, limits = limits_of(uses, totals, payers)
    constraints = [(one_each, 1, 1), (weights, -np.inf, limits)]
    return (
        -scale
        * optimize.milp(
            -rewards.ravel() / scale,
            integrality=is_whole,
            bounds=(0, allowed.ravel()),
            constraints=constraints,
        ).fun
    )


@pytest.mark.parametrize(("rows", "seeds", "tolerance"), [(7, 30, 1e-9), (40, 12, 1e-2), (3000, 6, 2e-3)])
def test_a_list_keeps_every_total_and_is_near_the_optimum(rows, seeds, tolerance):
    """Of the gain over doing nothing. The largest are held to the relaxation, which no list can reach."""
    for seed in range(seeds):
        rewards, uses, allowed, totals, payers = given = instance(seed, rows)
        found = allocate(rewards, uses, allowed, totals, np.random.default_rng(0), payers)
        is_taken, (weights, limits) = (
            np.arange(len(rewards))[:, None] == found.actions,
            limits_of(uses, totals, payers),
        )
        assert allowed[is_taken].all()
        assert (weights @ is_taken.ravel() <= limits * (1 + 1e-12)).all()
        best = optimum(*given, is_whole=rows < 100)
        assert best - rewards[is_taken].sum() <= tolerance * (best - rewards[0].sum()) + 1e-9 * abs(best), (
            seed
        )


def test_only_like_rows_depend_on_the_seed_and_their_probability_is_their_share():
    rewards, uses = np.array([[0] * 12, [3, 4] + [2] * 8 + [1, 0]]), np.array([[[0], [1]]])
    lists = [allocate(rewards, uses, True, np.array([4]), np.random.default_rng(seed)) for seed in range(200)]
    assert np.mean([each.actions for each in lists], axis=0) == pytest.approx(
        [1, 1] + [0.25] * 8 + [0, 0], abs=0.1
    )
    assert lists[0].probabilities[2:10].tolist() == np.where(lists[0].actions[2:10], 0.25, 0.75).tolist()
    assert lists[0].prices == pytest.approx([2], rel=1e-2)


def test_a_total_that_cannot_be_kept_is_flagged_and_a_soft_one_gives_way():
    """Each of four rows must use 1 or 2, and a floor asks for 7."""
    uses, rng = np.array([[[1], [2]], [[-1], [-2]]]), np.random.default_rng(0)
    for most, used, is_over in ((3, 4, [True, True]), (6, 6, [False, True]), (9, 7, [False, False])):
        found = allocate(np.array([[1] * 4, [0] * 4]), uses, True, np.array([most, -7]), rng, is_soft=[0, 1])
        assert (found.used[0], found.is_over.tolist()) == (used, is_over)
