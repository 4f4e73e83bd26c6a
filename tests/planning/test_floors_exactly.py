"""`solve` with floors and least returns, against linear programs."""

import math

import numpy as np
import pytest
from helpers import arms
from programs import (
    average_lp,
    capped_lp,
    discounted_program,
    enumerated,
    long_run_figures,
    problem_of,
    random_rows,
)

import budgetrl as brl

NO_CAPS = [math.inf] * 2


def asked(problem, seed, **how):
    """Arguments that often bind and often cannot be met, and the same as limits and signed limits."""
    free, rng = brl.solve(problem, **how), np.random.default_rng(seed)
    floor, limit = free.costs * [rng.uniform(0.9, 1.3), rng.uniform(0.7, 1.5)]
    ratio = rng.uniform(0.9, 1.4) * (abs(free.reward) + 0.01) / (free.costs[1] + 0.01)
    has_floor, has_ratio, has_limit = [(1, 0, 0), (0, 1, 0), (1, 1, 0), (1, 0, 1), (1, 1, 1)][seed % 5]
    arguments = {
        "cost_floor": {"c0": floor} if has_floor else None,
        "min_return": {"c1": ratio} if has_ratio else None,
        "cost_limit": {"c1": limit} if has_limit else None,
    }
    signed = [([0, -1, 0], -floor)] * has_floor + [([-1, 0, ratio], 0)] * has_ratio
    return arguments | how, [math.inf, limit if has_limit else math.inf], signed


def agrees(problem, arguments, limits, signed, best, figures_of, loss=1e-7):
    """Whether there is a policy. `figures_of` gives its reward and costs by other means."""
    if best is None:
        with pytest.raises(brl.Infeasible, match="no policy meets"):
            brl.solve(problem, **arguments)
        return False
    plan = brl.solve(problem, **arguments)
    figures = figures_of(plan.policy)
    assert plan.reward == pytest.approx(best, rel=loss, abs=1e-7)
    assert figures == pytest.approx([plan.reward, *plan.costs], abs=1e-6)
    assert all(np.dot(weights, figures) <= bound + 1e-6 for weights, bound in signed)
    assert (figures[1:] <= np.add(limits, 1e-6)).all()
    return True


def by_enumeration(rows, horizon):
    def figures_of(policy):
        reward, ended = enumerated(rows, policy, horizon)
        return np.array([reward, *sum(chance * np.array(costs) for costs, chance in ended.items())])

    return figures_of


@pytest.mark.parametrize(
    "cap", [{}, pytest.param({"episode_budget": {"c0": 5}, "risk": 0.3}, marks=pytest.mark.slow)]
)
def test_episodes_that_may_terminate_agree_with_a_linear_program(cap):
    solved = 0
    for seed in range(15 if cap else 30):
        problem = problem_of(rows := random_rows(seed, costs=2, endings=0.2), 3)
        arguments, limits, signed = asked(problem, seed)
        best = capped_lp(
            rows, 3, [5, math.inf] if cap else NO_CAPS, limits, cap.get("risk", 0), signed=signed
        )
        solved += agrees(problem, arguments | cap, limits, signed, best, by_enumeration(rows, 3))
    assert solved >= 4


@pytest.mark.slow
def test_long_run_averages_agree_with_a_linear_program():
    solved = 0
    for seed in range(20):
        problem = problem_of(rows := random_rows(seed, costs=2, endings=0), math.inf)
        arguments, limits, signed = asked(problem, seed)

        def figures_of(policy, rows=rows):
            chances = np.zeros((len(policy.states), 3))
            chances[np.ix_(list(policy.states), list(policy.actions))] = policy.probabilities()[0]
            return long_run_figures(rows, chances)

        solved += agrees(
            problem, arguments, limits, signed, average_lp(rows, limits, signed), figures_of, 1e-3
        )
    assert solved >= 5


def test_discounted_totals_agree_with_a_linear_program():
    solved = 0
    for seed in range(15):
        problem = problem_of(rows := random_rows(seed, costs=2), math.inf)
        arguments, limits, signed = asked(problem, seed, discount=0.9)

        def figures_of(policy, problem=problem):
            found = brl.evaluate(problem, policy, discount=0.9)
            return np.array([found.reward, *found.costs])

        best = discounted_program(rows, 0.9).best(0, limits, signed)
        solved += agrees(problem, arguments, limits, signed, best, figures_of)
    assert solved >= 4


def test_a_floor_that_needs_two_closed_classes_is_met_by_one_stationary_policy():
    """Staying at work makes 1, staying at home earns 1, and the way between does neither."""
    moves = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]
    problem = brl.Problem.from_arrays(moves, [[0, 0], [1, 0]], [[1, 0], [0, 0]], math.inf, start=0)
    found = brl.evaluate(problem, brl.solve(problem, cost_floor=0.3).policy)
    assert found.costs[0] >= 0.3 - 1e-8
    assert found.reward == pytest.approx(0.7, rel=1e-3)


def test_a_floor_is_met_where_costs_are_rounded_for_a_cap():
    problem = problem_of(random_rows(3, amounts=None, endings=0), 4)
    floor = 1.05 * brl.solve(problem, episode_budget=9, risk=0.2).costs[0]
    plan = brl.solve(problem, cost_floor=floor, episode_budget=9, risk=0.2, resolution=0.25)
    assert floor <= brl.evaluate(problem, plan.policy).costs[0] + 1e-9 < 1.02 * floor


def test_the_prices_of_floors_are_the_slopes_of_the_optimum():
    problem = arms((0, 0), (5, 1), (6, 3), (2, 5))
    assert brl.solve(problem, cost_floor=4).floor_prices["cost_floor"] == pytest.approx([2])
    at, above = (brl.solve(problem, min_return=each) for each in (3, 3 + 1e-6))
    assert at.floor_prices["min_return"] == pytest.approx([(at.reward - above.reward) / 1e-6], rel=1e-4)
    assert brl.solve(problem, cost_floor=1).floor_prices["cost_floor"] == pytest.approx([0])


def test_the_refusal_says_how_near_a_floor_can_come():
    with pytest.raises(
        brl.Infeasible, match="within the limits: the cost_floor of 'cost' is 4, and its most is 2"
    ):
        brl.solve(arms((0, 0), (1, 5)), cost_limit=2, cost_floor=4)
    with pytest.raises(brl.Infeasible, match="each can be met alone"):
        brl.solve(arms((4, 1), (1, 5)), cost_floor=4, min_return=3)
    with pytest.raises(brl.InputError, match="min_return must be"):
        brl.solve(arms((0, 0)), min_return=-1)


@pytest.fixture
def by_kind():
    """A call costs 1, and earns 6, 3 or −1 by the kind of customer."""
    stay = np.repeat(np.eye(3)[:, None], 2, axis=1)
    return brl.Problem.from_arrays(
        stay, [[0, 6], [0, 3], [0, -1]], [[0, 1]] * 3, horizon=1, start=[1 / 3] * 3
    )


def test_a_saved_policy_keeps_its_floors_on_a_table_of_another_mix(by_kind, tmp_path):
    states = np.repeat([0, 1, 2], [10, 40, 50])
    for floor, calls in ({"cost_floor": 0.7}, [10, 40, 20]), ({"min_return": 4}, [10, 20, 0]):
        brl.solve(by_kind, **floor).policy.save(tmp_path / "policy")
        actions = brl.Policy.load(tmp_path / "policy").assign({"state": states}, rng=0)
        assert np.bincount(states, actions).tolist() == calls


def test_a_tables_budget_comes_before_its_floors(by_kind, caplog):
    policy, table = brl.solve(by_kind, cost_floor=0.7).policy, {"state": [0, 1, 2, 2] * 25}
    assert sum(policy.assign(table, rng=0, budget=60)) == 60
    assert "cannot meet the policy's floors within 60" in caplog.text
