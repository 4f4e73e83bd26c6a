import itertools

import numpy as np
import pytest
from helpers import ROOT, arms, occupancy_lp, random_arrays
from hypothesis import given, settings
from hypothesis import strategies as st

import budgetrl as brl
from budgetrl.models.dynamics import dynamics_of
from budgetrl.planning.induction import Corner, follow
from budgetrl.planning.rankings import best_rankings
from budgetrl.planning.search import Stopping, best_mixture

# Computed independently, by an occupancy LP or by Storm: reward, price and unconstrained reward.
SUITE = {
    "media-streaming": ("3.253296", "0.495190", "4.606862"),
    "inventory": ("6.665322", "0.921212", "7.000000"),
    "river-swim": ("1.528663", "0.066083", "2.057293"),
    "mars-rover": ("0.479404", "15.98213", "1.402984"),
    "box": ("1.749677", "0.078233", "1.815769"),
    "obstacle-grid": ("874.898845", "88.22975", "963.979997"),
    "frozen-lake": ("0.228238", "4.475248", "0.347873"),
    "frozen-lake-8x8": ("0.620873", "0.759334", "0.640719"),
    "icu-sepsis": ("0.866704", "0.00355", "0.8691"),
}


def printed_as(value, digits):
    return f"{value:.{len(digits.partition('.')[2])}f}"


@pytest.mark.parametrize("name", SUITE)
def test_suite_optima(name):
    problem, limit = brl.problems.load(name), brl.problems.SUITE[name]
    plan = brl.solve(problem, limit)
    found = plan.reward, plan.prices[0], brl.solve(problem).reward
    assert tuple(map(printed_as, found, SUITE[name])) == SUITE[name]
    again = brl.evaluate(problem, plan.policy)
    assert (again.reward, again.costs[0]) == pytest.approx((plan.reward, limit), rel=1e-10)


@pytest.mark.parametrize(
    ("name", "options", "limit", "reward"),
    [
        ("mars-rover", {"rock_reward": 1}, 0.3, "1.536288"),
        ("obstacle-grid", {}, 1, "786.669098"),
        ("obstacle-grid", {}, 0, "619.759384"),
        ("frozen-lake-8x8", {}, 0, "0.514254"),
        ("frozen-lake-8x8", {"horizon": 200}, 0.05, "0.913220"),
        ("frozen-lake-8x8", {"horizon": 200}, 0, "0.885654"),
        ("icu-sepsis", {"horizon": 500}, None, "0.875142"),
        ("icu-sepsis", {"horizon": 500}, 1, "0.871718"),
    ],
)
def test_optima_of_variants(name, options, limit, reward):
    assert printed_as(brl.solve(brl.problems.load(name, **options), limit).reward, reward) == reward


@pytest.mark.parametrize(("name", "least"), [("box", "0.033255"), ("icu-sepsis", "0.11724")])
def test_a_limit_below_the_least_cost_is_infeasible(name, least):
    with pytest.raises(brl.Infeasible) as caught:
        brl.solve(brl.problems.load(name), 0)
    assert printed_as(caught.value.least_costs[0], least) == least


def test_plan_mixes_two_actions_when_the_limit_falls_between_them():
    plan = brl.solve(arms((1, 1), (0, 0)), cost_limit=0.3)
    assert plan.policy.probabilities()[0, 0] == pytest.approx([0.3, 0.7])
    assert (plan.reward, plan.prices[0]) == pytest.approx((0.3, 1))


@settings(max_examples=250)
@given(seed=st.integers(0, 10**6), costs=st.integers(1, 3), at_corner=st.booleans())
def test_solve_agrees_with_an_occupancy_lp(seed, costs, at_corner):
    arrays, rng = random_arrays(seed, costs), np.random.default_rng(seed)
    problem = brl.Problem.from_arrays(**arrays)
    priced = {
        **arrays,
        "rewards": arrays["rewards"] - sum(rng.exponential() * c for c in arrays["costs"].values()),
    }
    limits = brl.solve(brl.Problem.from_arrays(**priced)).costs * (
        1 if at_corner else rng.uniform(0.9, 1.3, costs)
    )
    named, expected = dict(zip(problem.cost_names, limits, strict=True)), occupancy_lp(arrays, limits)
    if expected is None:
        with pytest.raises(brl.Infeasible):
            brl.solve(problem, named)
        return
    plan = brl.solve(problem, named)
    again = brl.evaluate(problem, plan.policy.probabilities())
    assert plan.reward == pytest.approx(expected, abs=1e-7)
    assert [again.reward, *again.costs] == pytest.approx([plan.reward, *plan.costs], abs=1e-9)
    assert (again.costs <= limits + 1e-9).all()


@settings(max_examples=40)
@given(seed=st.integers(0, 10**6))
def test_frontier_is_the_lp_at_and_between_its_corners(seed):
    arrays = random_arrays(seed)
    problem = brl.Problem.from_arrays(**arrays)
    corners = brl.frontier(problem)
    costs, rewards = np.transpose([(plan.costs[0], plan.reward) for plan in corners])
    assert (np.diff(costs) > 0).all()
    assert (np.diff([plan.prices[0] for plan in corners]) < 0).all()
    assert occupancy_lp(arrays, [costs[0] - 1e-6]) is None
    for limit in np.linspace(costs[0], costs[-1] + 0.1, 7):
        assert np.interp(limit, costs, rewards) == pytest.approx(occupancy_lp(arrays, [limit]), abs=1e-7)
    assert [brl.evaluate(problem, plan.policy).reward for plan in corners] == pytest.approx(rewards)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    plan = brl.solve(arms((3 * unit, 2 / unit), (unit, 0), horizon=4), 2 / unit)
    assert plan.reward == pytest.approx(6 * unit)


def with_a_limit_for_each_step(seed, slip, horizon):
    """Each action leads to one of 8 states, or with chance `slip` to any. Costs or rewards may tie."""
    rng = np.random.default_rng(seed)
    moves = (1 - slip) * np.eye(8)[rng.integers(0, 8, (8, 3))] + slip * rng.dirichlet(np.ones(8), (8, 3))
    rewards, costs = rng.random((8, 3)).round(9 if seed % 3 else 1), rng.random((8, 3)) ** (seed % 2)
    by_step = np.eye(horizon)[..., None, None] * costs * [0, 1, 1]
    return {
        "transitions": np.broadcast_to(moves, (horizon, 8, 3, 8)),
        "rewards": np.broadcast_to(rewards, (horizon, 8, 3)),
        "costs": {f"step{step}": each for step, each in enumerate(by_step)},
        "horizon": horizon,
        "start": np.eye(8)[0],
        "mask": np.ones((8, 3), bool),
        "terminal": np.zeros(8, bool),
    }


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "slip"), list(enumerate([0, 0.05, 0.01, 1e-3, 1e-6, 1e-9])))
def test_a_limit_for_each_of_fifty_steps_gives_the_optimum(seed, slip):
    arrays = with_a_limit_for_each_step(seed, slip, 50)
    problem = brl.Problem.from_arrays(**arrays)
    plan = brl.solve(problem, dict.fromkeys(problem.cost_names, 0.1))
    again = brl.evaluate(problem, plan.policy)
    # HiGHS drops chances below 10⁻⁹.
    assert again.reward == pytest.approx(occupancy_lp(arrays, [0.1] * 50), rel=2e-7)
    assert plan.reward == pytest.approx(again.reward)
    assert again.costs.max() <= 0.1 * (1 + 1e-7)


def test_each_of_many_prices_is_what_more_of_that_limit_buys():
    arrays, limits = with_a_limit_for_each_step(0, 0, 8), np.full(8, 0.25)
    problem = brl.Problem.from_arrays(**arrays)
    plan = brl.solve(problem, dict.fromkeys(problem.cost_names, 0.25))
    bought = [(occupancy_lp(arrays, limits + 1e-4 * more) - plan.reward) / 1e-4 for more in np.eye(8)]
    assert plan.prices == pytest.approx(bought, abs=1e-5)


@pytest.mark.parametrize("wild", [np.nan, np.inf, 1e300, "ever better"])
def test_the_price_search_ends_whatever_its_oracle_returns(wild):
    calls = itertools.count()

    def oracle(weight, prices):
        call = next(calls)
        assert call < 10_000
        size = 1.1**call if wild == "ever better" else wild if call else 1.0
        return Corner(size, np.array([size if call % 2 else 0.3]), np.zeros(1))

    with np.errstate(all="ignore"):
        mixture = best_mixture(oracle, np.array([0.2]), Stopping(0.0, np.array([0.1])))
    assert np.isfinite([*mixture.shares, *mixture.prices]).all()


def test_a_saved_policy_evaluates_to_its_reported_value(tmp_path):
    problem = brl.problems.load("ad-bidding")
    plan = brl.solve(problem, 10)
    plan.policy.save(tmp_path / "policy.zip")
    loaded = brl.Policy.load(tmp_path / "policy.zip")
    assert brl.evaluate(problem, loaded).reward == pytest.approx(plan.reward)
    assert loaded.act(3, "buyer", np.random.default_rng(0)) in problem.actions


def test_a_policy_draws_actions_by_its_probabilities():
    policy, rng = brl.solve(arms((1, 1), (0, 0)), 0.3).policy, np.random.default_rng(0)
    assert np.mean([policy.act(0, 0, rng) for _ in range(4000)]) == pytest.approx(0.7, abs=0.03)


def test_evaluate_refuses_an_unavailable_action():
    with pytest.raises(brl.InputError, match="unavailable"):
        brl.evaluate(brl.problems.load("inventory"), np.full((7, 6, 6), 1 / 6))


@pytest.mark.parametrize("seed", range(5))
def test_rankings_are_as_good_as_choosing_after_seeing_the_mask(seed):
    rng = np.random.default_rng(seed)
    moves, (rewards, costs) = rng.dirichlet(np.ones(3), (3, 4)), rng.random((2, 3, 4))
    offered = rng.random((7, 3, 4)) < 0.5
    offered[..., 0] |= ~offered.any(axis=2)
    values = np.zeros(3)
    for _ in range(5):
        values = np.where(offered, rewards - 0.7 * costs + moves @ values, -np.inf).max(axis=2).mean(axis=0)
    model = dynamics_of(brl.Problem.from_arrays(moves, rewards, costs, 5, 0))
    bits = np.tensordot(2 ** np.arange(7), offered, 1).astype(np.uint64)[None]
    (reward, cost), _ = follow(model, best_rankings(model, bits, 1, np.array([0.7])))
    assert reward - 0.7 * cost == pytest.approx(values[0])


def test_a_price_at_a_limit_of_zero_is_what_that_cost_alone_would_buy():
    """Both kinds of work need labour, and only one needs money too."""
    costs = {"money": [[0, 10, 0]], "labour": [[0, 1, 4]]}
    problem = brl.Problem.from_arrays(np.ones((1, 3, 1)), [[0, 9, 8]], costs, horizon=3)
    assert brl.solve(problem, {"money": 0, "labour": 0}).prices == pytest.approx([0, 2], abs=1e-6)


def machine(tmp_path, more=""):
    """The example, with more rows."""
    (tmp_path / "machine.csv").write_text((ROOT / "examples" / "machine.csv").read_text() + more)
    return brl.read_problem(tmp_path / "machine.csv", 12, "new")


@pytest.mark.parametrize("limit", [0, 15.2, 40, 90])
@pytest.mark.parametrize("payoffs", ["1000,1e14", "1e9,1e30", "-1e18,0", "-1e18,1e18"])
def test_an_enormous_value_that_forbids_an_action_changes_nothing(tmp_path, payoffs, limit):
    best = brl.solve(machine(tmp_path), limit)
    plan = brl.solve(machine(tmp_path, f"worn,forbidden,worn,1,{payoffs}\n"), limit)
    assert (plan.reward, *plan.costs) == pytest.approx((best.reward, *best.costs))
    assert limit != 40 or round(plan.reward, 2) == 1026.70


def test_at_a_corner_the_price_is_that_of_the_next_unit(tmp_path):
    problem = machine(tmp_path)
    corners = brl.frontier(problem)
    for here, following in zip(corners, [*corners[1:], None], strict=True):
        plan = brl.solve(problem, here.costs[0])
        assert plan.prices == pytest.approx(here.prices)
        assert plan.price_holds_to == (following and pytest.approx(following.costs[0]))
    assert round(brl.solve(problem, 15.2).prices[0], 3) == 8.573
