"""The correction of a plan's aim, on costs whose answer to an aim is known."""

import numpy as np
import pytest

from budgetrl.planning.aims import Attempt, corrected_aim

LIMITS = np.array([10.0, 4.0, np.inf])


def corrected(real_costs, is_smooth, **options):
    """The real costs of the plan that is chosen, and how many were made."""
    tried = []

    def attempt_at(aims):
        tried.append(costs := np.array([*real_costs(*aims[:2]), 7.0]))
        return Attempt(costs, costs - LIMITS, aims if is_smooth else None)

    return corrected_aim(attempt_at, LIMITS, under=0.01, over=0.005, **options)[0].result[:2], len(tried)


def test_a_plan_within_its_limits_is_made_once():
    costs, plans = corrected(lambda first, second: (first, 1.0), is_smooth=True)
    assert (costs.tolist(), plans) == ([10, 1], 1)


def test_the_secant_method_finds_the_aims_of_linear_costs_in_three_plans():
    costs, plans = corrected(lambda first, second: (1 + 1.5 * first, 1.2 * second), is_smooth=True)
    assert (costs, plans) == (pytest.approx([10, 4]), 3)


def test_where_a_cost_jumps_over_its_limit_the_nearest_plan_below_is_chosen():
    costs, _ = corrected(lambda first, second: (first + 6 * (first > 7), 1.0), is_smooth=False)
    assert 6.99 < costs[0] <= 7


def test_an_aim_rises_above_its_limit_only_where_that_is_allowed():
    costs, _ = corrected(lambda *aims: 0.8 * np.array(aims), is_smooth=False, highest=LIMITS * [2, 1, 1])
    assert costs == pytest.approx([10, 3.2], rel=0.01)


def test_a_limit_that_cannot_be_met_is_passed_as_little_as_possible():
    costs, plans = corrected(lambda first, second: (12 + first, 1.0), is_smooth=True, rounds=4)
    assert (costs[0], plans) == (12, 4)
