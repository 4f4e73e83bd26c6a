"""`solve` and `evaluate` under a cap on every episode."""

import csv
import math
import pickle
import re

import numpy as np
import pytest
from helpers import arms
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import capped_lp, enumerated, problem_of, random_rows
from scipy.stats import binom

import budgetrl as brl

SEEDS = st.integers(0, 10**6)


def named(values):
    return {f"c{i}": value for i, value in enumerate(values) if value < math.inf}


def chance_over(ended, caps):
    return sum(chance for total, chance in ended.items() if (np.array(total) > np.add(caps, 1e-9)).any())


@settings(max_examples=120)
@given(SEEDS, st.sampled_from([1, 0.1, 1 / 3]), st.integers(1, 2), st.sampled_from([0, 0, 0.05, 0.3]))
def test_solve_agrees_with_a_linear_program_and_with_every_episode(seed, unit, costs, risk):
    rng, rows = np.random.default_rng(seed), random_rows(seed, costs, unit * np.arange(4))
    horizon, discount = rng.integers(1, 6), 1 if risk else rng.choice([1, 0.8])
    caps = np.round(unit * (rng.integers(1, 2 * horizon + 2, costs) + rng.choice([0, 0.4])), 14)
    caps[1:] += rng.choice([0, np.inf])
    limits = np.where(rng.random(costs) < 0.4, 0.9 * unit * horizon, np.inf)
    problem, best = (
        problem_of(rows, horizon),
        capped_lp(rows, horizon, np.round(caps, 10), limits, risk, discount),
    )
    options = {"episode_budget": named(caps), "risk": risk, "discount": discount}
    if best is None:
        with pytest.raises(brl.Infeasible):
            brl.solve(problem, named(limits), **options)
        return
    plan = brl.solve(problem, named(limits), **options)
    again = brl.evaluate(problem, plan.policy, episode_budget=named(caps), discount=discount)
    reward, ended = enumerated(rows, plan.policy, horizon)
    assert (plan.reward, plan.resolution, plan.rounding_loss) == (pytest.approx(best, abs=1e-7), None, 0)
    assert [again.reward, *again.costs, again.risk] == pytest.approx([plan.reward, *plan.costs, plan.risk])
    assert chance_over(ended, caps) == pytest.approx(plan.risk, abs=1e-12)
    assert plan.risk <= risk * (1 + 1e-9)
    assert discount < 1 or reward == pytest.approx(plan.reward)


@settings(max_examples=40)
@given(SEEDS, st.sampled_from([None, 0.5]), st.sampled_from([0, 0.1]), st.booleans())
def test_rounding_keeps_the_promise_and_bounds_its_loss(seed, resolution, risk, is_limited):
    rows, limit = random_rows(seed, amounts=None), 3.0 if is_limited else math.inf
    problem, best = problem_of(rows, 3), capped_lp(rows, 3, [5.0], [limit], risk)
    try:
        plan = brl.solve(problem, named([limit]), episode_budget=5, risk=risk, resolution=resolution)
    except brl.Infeasible as error:
        assert best is None or "finer resolution" in str(error)  # noqa: PT017
        return
    reward, ended = enumerated(rows, plan.policy, 3)
    assert chance_over(ended, [5]) <= risk + 1e-9
    assert sum(total[0] * chance for total, chance in ended.items()) <= limit + 1e-8
    assert reward == pytest.approx(plan.reward) == brl.evaluate(problem, plan.policy).reward
    assert plan.reward - 1e-7 <= best <= plan.reward + plan.rounding_loss + 1e-7
    assert resolution is None or plan.resolution in (None, resolution)


def test_a_knapsack():
    """Items of value 60, 100 and 120 weigh 10, 20 and 30. The best that 50 can hold is 220."""
    moves = np.zeros((3, 2, 3))
    moves[[0, 1, 2], :, [1, 2, 2]] = 1
    problem = brl.Problem.from_arrays(moves, [[0, 60], [0, 100], [0, 120]], [[0, 10], [0, 20], [0, 30]], 3, 0)
    plan = brl.solve(problem, episode_budget=50)
    assert (plan.reward, plan.policy.act(0, 0), plan.policy.act(2, 2, spent=20)) == (220, 0, 1)
    assert (plan.policy.act(2, 2, spent=20.5), brl.solve(problem, cost_limit=50).reward) == (
        0,
        pytest.approx(240),
    )


def test_three_costs_of_a_tenth_fit_a_cap_of_three_tenths():
    problem = arms((0, 0), (1, 0.1), horizon=5)
    assert brl.solve(problem, episode_budget=0.3).reward == 3
    assert brl.solve(problem, episode_budget=0.2999999).reward == 2
    assert brl.learn(problem, 50, episode_budget=0.3).policy.act(4, 0, spent=0.1 + 0.1) == 1


def test_a_risk_lets_that_fraction_of_episodes_spend_freely():
    plan = brl.solve(arms((0, 0), (1, 1), horizon=10), episode_budget=4, risk=0.05)
    assert (plan.reward, plan.risk) == pytest.approx((4 + 0.05 * 6, 0.05))
    assert np.allclose(plan.cost_distribution(), [[4, 10], [0.95, 0.05]])


def test_a_chance_too_small_for_any_tolerance_still_makes_a_cap_unsure():
    rows = [(0, 0, 0, 1e-18, 0.0, (9,), False), (0, 0, 0, 1.0, 1.0, (1,), False)]
    with pytest.raises(brl.Infeasible, match="least cap that a policy can be sure of is 27") as error:
        brl.solve(problem_of(rows, 3), episode_budget=20)
    assert error.value.least_costs.tolist() == [27]


def test_any_policy_has_a_distribution_of_cost():
    coin = brl.evaluate(arms((0, 0), (1, 2), horizon=30), [[0.7, 0.3]], episode_budget=25)
    amounts, chances = coin.cost_distribution()
    assert amounts.tolist() == list(range(0, 61, 2))
    assert chances == pytest.approx(binom.pmf(range(31), 30, 0.3))
    assert coin.risk == pytest.approx(binom.sf(12, 30, 0.3))


def test_merged_totals_keep_the_mean_and_nearly_the_risk():
    problem = brl.problems.load("random", states=12, horizon=12, seed=1)
    chances = np.full((12, len(problem.actions)), 1 / len(problem.actions))
    result = brl.evaluate(problem, chances, episode_budget=6.5)
    amounts, weights = result.cost_distribution()
    env, rng, totals = brl.to_gymnasium(problem), np.random.default_rng(0), []
    for episode in range(3000):
        env.reset(seed=episode)
        totals.append(
            sum(env.step(action)[4]["cost"] for action in rng.integers(len(problem.actions), size=12))
        )
    assert amounts @ weights == pytest.approx(brl.evaluate(problem, chances).costs[0])
    assert result.risk == pytest.approx(np.mean(np.array(totals) > 6.5), abs=0.025)
    assert 0.1 < result.risk < 0.9


def test_a_grid_too_large_is_refused_with_a_resolution_that_fits(monkeypatch):
    monkeypatch.setattr("budgetrl.planning.capped.available_memory", lambda: 4e8)
    problem = arms((0, 0), (0, 1), (1, 10**7), horizon=40)
    with pytest.raises(brl.InputError, match="GB of memory") as error:
        brl.solve(problem, episode_budget=10**8)
    resolution = float(re.search(r"resolution=(\S+),", str(error.value))[1])
    assert brl.solve(problem, episode_budget=10**8, resolution=resolution).reward == 10


def test_a_policy_is_saved_exported_and_assigned_with_the_amount_spent(tmp_path):
    plan = pickle.loads(pickle.dumps(brl.solve(arms((0, 0), (1, 2), horizon=3), episode_budget=4)))
    plan.policy.save(tmp_path / "policy.zip")
    policy = brl.Policy.load(tmp_path / "policy.zip")
    assert policy.episode_budget == 4
    assert policy.assign({"state": [0, 0], "step": [2, 2], "spent": [2, 4]}) == [1, 0]
    policy.to_csv(tmp_path / "policy.csv")
    with open(tmp_path / "policy.csv") as file:
        assert {row["spent"]: row["action"] for row in csv.DictReader(file) if row["step"] == "2"} == {
            "0": "1",
            "2": "1",
            "4": "0",
            "inf": "0",
        }
    for call in (
        lambda: policy.act(1, 0),
        policy.probabilities,
        lambda: policy.assign({"state": [0], "step": [1]}),
    ):
        with pytest.raises(brl.InputError, match="spent"):
            call()
    with pytest.raises(brl.InputError, match=r"policy\.zip"):
        brl.evaluate(arms((0, 0), (1, 2), horizon=3), tmp_path / "policy.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"risk": 0.1}, "give that too"),
        ({"episode_budget": 1, "risk": 5}, "between 0 and 1"),
        ({"episode_budget": 1, "risk": 0.1, "discount": 0.9}, "cannot be combined"),
        ({"resolution": 1}, "only for a cost that has an episode_budget"),
        ({"discount": 0}, "above 0"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(brl.InputError, match=message):
        brl.solve(arms((0, 0), (1, 1), horizon=3), **options)
