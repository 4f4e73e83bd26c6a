"""`learn` with floors, over several steps and without an end, against the exact optimum."""

import numpy as np
import pytest
from helpers import arms

import budgetrl as brl
from budgetrl.cli import main


@pytest.mark.parametrize("floor", [{"cost_floor": 6}, {"min_return": 2.2}])
def test_a_run_and_its_policy_keep_a_floor_that_binds(floor):
    problem = (
        arms((1, 0), (3, 1), (4, 3), (0, 4), horizon=3)
        if "min_return" in floor
        else arms((2, 0), (1, 3), horizon=3)
    )
    best, run = brl.solve(problem, **floor), brl.learn(problem, 400, **floor)
    deployed = brl.evaluate(problem, run.policy)
    assert run.benchmark == pytest.approx(best.reward)
    for figures in (np.append(run.total_reward, run.total_costs) / 400, [deployed.reward, *deployed.costs]):
        assert figures == pytest.approx([best.reward, *best.costs], rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("cap", [{}, {"episode_budget": 14}])
def test_a_return_is_kept_where_the_moves_must_be_learned(cap):
    shop = brl.problems.load("inventory")
    run = brl.learn(shop, 1500, min_return=2, **cap)
    deployed = brl.evaluate(shop, run.policy)
    assert run.total_reward / run.total_costs[0] == pytest.approx(2, rel=0.02)
    assert deployed.reward / deployed.costs[0] == pytest.approx(2, rel=0.04)
    assert run.total_reward > 0.9 * 1500 * run.benchmark


@pytest.mark.slow
def test_a_floor_per_step_is_kept_where_the_problem_never_ends():
    """Staying at work makes 1, staying at home earns 1, and a move fails a fifth of the time."""
    moves = [[[0.9, 0.1], [0.2, 0.8]], [[0.1, 0.9], [0.8, 0.2]]]
    problem = brl.Problem.from_arrays(moves, [[0, 0], [1, 0]], [[1, 0], [0, 0]], np.inf, start=0)
    run = brl.learn(problem, steps=3000, cost_floor=0.4)
    assert run.total_costs[0] / 3000 == pytest.approx(0.4, rel=0.02)
    assert brl.evaluate(problem, run.policy).costs[0] == pytest.approx(0.4, rel=0.1)


def test_a_quota_that_no_policy_meets_is_refused_before_the_run():
    with pytest.raises(brl.Infeasible, match="the quota of 'c1' is 80, and its most is 50"):
        brl.learn(arms((0, 0, 0), (1, 2, 1)), 100, budget={"c0": 100}, quota={"c1": 80})


def test_the_commands_say_whether_a_floor_is_met(capsys):
    assert main(["solve", "inventory", "--min-return", "2"]) == 0
    said = capsys.readouterr().out
    assert "The least return, 2, is met, at 2." in said
    assert "Raising the least return from 2 loses" in said
