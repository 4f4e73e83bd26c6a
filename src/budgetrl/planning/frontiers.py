"""`frontier`: the best reward at every limit on one cost."""

import heapq
import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import whole_number
from budgetrl.base.errors import InputError
from budgetrl.base.results import made_from
from budgetrl.core.limits import EpisodeCap
from budgetrl.core.problem import Problem
from budgetrl.core.spec import never_ends
from budgetrl.planning.criteria import checked_discount, checked_problem, criterion_for, thrifty_oracle
from budgetrl.planning.evaluations import Question
from budgetrl.planning.induction import Corner
from budgetrl.planning.plans import Plan
from budgetrl.planning.search import best_mixture
from budgetrl.policies.choices import Choices
from budgetrl.policies.policy import Policy, policy_on


class _Point(NamedTuple):
    """A point of the frontier. It keeps the way to find its policy again, which is far smaller than one."""

    cost: float
    reward: float
    find: Callable[[], Corner]


def frontier(
    problem: Problem, max_corners: int | None = None, *, discount: float | None = None
) -> list[Plan]:
    """Find the best expected reward at every cost limit, for a problem with one cost.

    That curve is concave and piecewise linear. The result has a plan for each of its corners, cheapest first,
    and a corner's price is the slope to the next one. Large problems have thousands of corners; `max_corners`
    keeps only those that shape the curve most. `discount` is as in `solve`.

    Examples:
        Three actions cost 0, 1 and 3, and earn 0, 2 and 3. The first unit of cost buys 2, and the next two
        buy 0.5 each.

        >>> import budgetrl as brl
        >>> problem = brl.Problem.from_arrays([[[1], [1], [1]]], [[0, 2, 3]], [[0, 1, 3]], horizon=1)
        >>> [(plan.costs.item(), plan.reward, plan.prices.item()) for plan in brl.frontier(problem)]
        [(0.0, 0.0, 2.0), (1.0, 2.0, 0.5), (3.0, 3.0, 0.0)]
    """
    criterion = criterion_for(checked_problem(problem), factor := checked_discount(discount))
    if len(problem.cost_names) > 1:
        raise InputError(f"a frontier needs one cost, and this problem has {list(problem.cost_names)}")
    corner_limit = np.inf if max_corners is None else whole_number("max_corners", max_corners, 2)
    oracle = thrifty_oracle(criterion)

    def point(find: Callable[[], Corner]) -> _Point:
        found = find()
        # Policy iteration starts from its last policy, so among ties it might not find the same one again.
        again = (lambda: found) if never_ends(problem.horizon) else find
        return _Point(float(found.costs[0]), float(found.reward), again)

    at_least_cost = best_mixture(oracle, criterion.corner(0, np.ones(1)).costs).corners
    cheapest = min(at_least_cost, key=lambda each: each.costs[0])
    points = [point(lambda: cheapest), point(partial(oracle, 1.0, np.zeros(1)))]
    slack = 1e-10 * max(abs(points[0].reward), abs(points[1].reward))
    gaps: list[tuple[float, int, int, int]] = []

    def look_between(left: int, right: int) -> None:
        (low_cost, low_reward, _), (high_cost, high_reward, _) = points[left], points[right]
        if high_cost > low_cost and high_reward > low_reward + slack:
            slope = (high_reward - low_reward) / (high_cost - low_cost)
            cost, reward, _ = found = point(partial(oracle, 1.0, np.array([slope])))
            if (gap := reward - low_reward - slope * (cost - low_cost)) > slack:
                points.append(found)
                heapq.heappush(gaps, (-gap, left, len(points) - 1, right))

    kept = [0, 1]
    look_between(0, 1)
    while gaps and len(kept) < corner_limit:
        _, left, middle, right = heapq.heappop(gaps)
        kept.append(middle)
        look_between(left, middle)
        look_between(middle, right)

    hull = _upper_hull([points[i] for i in kept], slack)
    slopes = [(b.reward - a.reward) / (b.cost - a.cost) for a, b in itertools.pairwise(hull)]

    def policy(find: Callable[[], Corner]) -> Policy:
        return policy_on(problem, Choices.certain(find().actions))

    no_cap = EpisodeCap(np.full(1, np.inf), 0.0)
    return [
        made_from(
            Question(problem, np.array([cost]), no_cap, factor),
            Plan(reward, np.array([cost]), np.array([slope]), partial(policy, find)),
        )
        for (cost, reward, find), slope in zip(hull, [*slopes, 0.0], strict=True)
    ]


def _upper_hull(points: list[_Point], slack: float) -> list[_Point]:
    """Drop the points that ties put on an edge or behind a corner."""
    hull: list[_Point] = []
    for new in sorted(points, key=lambda point: (point.cost, -point.reward)):
        if hull and new.reward <= hull[-1].reward + slack:
            continue
        while len(hull) > 1:
            a, b = hull[-2:]
            if (
                b.reward - a.reward - (new.reward - a.reward) * (b.cost - a.cost) / (new.cost - a.cost)
                > slack
            ):
                break
            hull.pop()
        hull.append(new)
    return hull
