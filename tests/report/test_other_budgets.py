"""The reward at other budgets."""

import copy
import math

import numpy as np
import pytest
from pages import opened, rows_of, table_under, text_of

import budgetrl as brl

pytestmark = pytest.mark.slow


def test_other_budgets_are_exact_where_the_frontier_has_many_corners(tmp_path):
    """Action i costs i / 200 and earns its square root, so each limit is met by one action."""
    costs = np.arange(201) / 200
    problem = brl.Problem.from_arrays(np.ones((1, 201, 1)), [np.sqrt(costs)], [costs], horizon=1)
    rows = rows_of(brl.solve(problem, 0.44).write_report(tmp_path / "plan.html"), "At other budgets")
    assert [float(row[2]) for row in rows] == pytest.approx([float(row[1]) ** 0.5 for row in rows], abs=1e-7)
    assert f"a reward of {rows[2][2]} per" in text_of(tmp_path / "plan.html")


def test_a_limit_with_no_stationary_optimum_is_not_shown_as_infeasible(browser, tmp_path):
    """Staying in state 0 earns and costs 1 per step, and state 1 is free. The best average is the limit."""
    moves, payoff = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]], [[1, 0], [0, 0]]
    problem = brl.Problem.from_arrays(moves, payoff, {"a": payoff, "b": payoff}, math.inf, 0)
    page = opened(browser, brl.solve(problem, {"a": 1}).write_report(tmp_path / "plan.html"))
    rewards = [float(row[-1]) for row in table_under(page, "At other budgets")]
    assert rewards == pytest.approx([0.5, 0.75, 1, 1, 1, 1], rel=1e-3)


@pytest.mark.parametrize("handed_over", [lambda fitted: fitted, copy.deepcopy], ids=["itself", "a copy"])
def test_a_logs_page_gives_the_reward_at_other_budgets(browser, tmp_path, handed_over):
    """A call costs 1 and earns 2 more than waiting, so the reward is 1 + 2 × the cost."""
    log = {
        "state": ["lead"] * 400,
        "action": ["call", "wait"] * 200,
        "reward": [3, 1] * 200,
        "cost": [1, 0] * 200,
    }
    fitted = handed_over(brl.fit(log, cost_limit=0.4))
    rows = table_under(opened(browser, fitted.write_report(tmp_path / "fit.html")), "At other budgets")
    assert [row[0] for row in rows] == ["50%", "75%", "100%", "150%", "200%"]
    costs, rewards = ([float(row[i]) for row in rows] for i in (1, 2))
    assert costs == pytest.approx([0.2, 0.3, 0.4, 0.6, 0.8], abs=0.02)
    assert rewards == pytest.approx([1 + 2 * cost for cost in costs], abs=0.01)
