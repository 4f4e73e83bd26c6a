"""Exact answers for a known problem: `solve`, `evaluate` and `frontier`."""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, whole_number
from budgetrl.base.errors import Infeasible, InputError
from budgetrl.model.caps import Cap, cap_array
from budgetrl.model.policy import Choices, Policy, on_states_of
from budgetrl.model.problem import Problem
from budgetrl.planning.dynamics import Dynamics, dynamics_of
from budgetrl.planning.induction import Corner, corner, follow, mix
from budgetrl.planning.search import Mixture, Oracle, best_mixture, least_costs


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A policy's exact expected reward and (M,) costs per episode."""

    reward: float
    costs: Array


@dataclass(frozen=True, eq=False)
class Plan(Evaluation):
    """An optimal policy. `prices` (M,) is the reward that one more unit of each limit would buy."""

    prices: Array
    _make_policy: Callable[[], Policy] = field(repr=False)

    @cached_property
    def policy(self) -> Policy:
        return self._make_policy()


def solve(problem: Problem, cost_limit: Cap = None) -> Plan:
    """Find the policy that earns the most in a known problem, within a limit on its expected costs.

    Over all randomised policies, it maximises E[reward per episode] subject to E[cost per episode] ≤ limit
    for each cost. `cost_limit` is a number, `{name: limit}` for several costs, or None for no limit. Raises
    `Infeasible` if no policy meets it.

    Example:
        At each of two steps, working earns 3 and costs 1, and resting earns 1 for free. Resting throughout
        earns 2, and each unit of cost adds 2 more, so a limit of 0.5 earns 3.

        >>> import budgetrl as brl
        >>> problem = brl.Problem.from_arrays([[[1], [1]]], rewards=[[3, 1]], costs=[[1, 0]], horizon=2)
        >>> plan = brl.solve(problem, cost_limit=0.5)
        >>> round(plan.reward, 6), plan.costs.round(6).tolist(), plan.prices.round(6).tolist()
        (3.0, [0.5], [2.0])
    """
    dynamics = _dynamics(problem)
    best = best_within(problem, cap_array("cost_limit", cost_limit, problem.cost_names))
    choices = mix(dynamics, best.corners, best.shares)
    policy = partial(Policy, choices, problem.states, problem.actions)
    return Plan(best.reward, best.costs, best.prices, policy)


def best_within(problem: Problem, limits: Array) -> Mixture:
    dynamics = dynamics_of(problem)
    best = best_mixture(thrifty_oracle(dynamics), limits)
    if best.feasible:
        return best
    least = least_costs(partial(corner, dynamics), len(limits))
    capped = [i for i in range(len(limits)) if np.isfinite(limits[i])]
    details = "; ".join(
        f"{problem.cost_names[i]!r} is limited to {limits[i]:.6g} and its least is {least[i]:.6g}"
        for i in capped
    )
    together = "" if (least > limits).any() else " (each can be met alone, but not all together)"
    raise Infeasible(f"no policy meets the cost limit: {details}{together}", least)


def thrifty_oracle(dynamics: Dynamics) -> Oracle:
    """Corners that break ties towards less cost, through a price too small to change any other choice."""
    largest = dynamics.cost.max(axis=(0, 1, 2))
    tie_break_price = 1e-13 * (abs(dynamics.reward).max() or 1.0) / np.where(largest > 0, largest, 1)
    return lambda weight, prices: corner(dynamics, weight, prices + weight * tie_break_price)


def exact_evaluation(problem: Problem, policy: Policy | ArrayLike) -> Evaluation:
    dynamics = _dynamics(problem)
    if isinstance(policy, Policy):
        choices = on_states_of(policy, problem)
    else:
        choices = Choices.checked(policy, (problem.horizon, len(problem.states), len(problem.actions)))
    totals, occupancy = follow(dynamics, choices)
    reached = occupancy[:-1] > 0
    available = np.broadcast_to(dynamics.available, (*reached.shape, len(problem.actions)))
    takes_unavailable = (
        reached[..., None] & (choices.weights > 0) & ~np.take_along_axis(available, choices.actions, 2)
    )
    if takes_unavailable.any():
        step, state, k = np.argwhere(takes_unavailable)[0]
        raise InputError(
            f"the policy takes action {problem.actions[choices.actions[step, state, k]]!r} in state "
            f"{problem.states[state]!r} at step {step}, where it is unavailable"
        )
    has_no_action = reached & ~choices.weights.any(axis=2)
    if has_no_action.any():
        step, state = np.argwhere(has_no_action)[0]
        raise InputError(
            f"the policy reaches state {problem.states[state]!r} at step {step} and has no action there"
        )
    return Evaluation(float(totals[0]), totals[1:])


class _Point(NamedTuple):
    """A point of the frontier. It keeps the way to find its policy again, which is far smaller than one."""

    cost: float
    reward: float
    find: Callable[[], Corner]


def frontier(problem: Problem, max_corners: int | None = None) -> list[Plan]:
    """Find the best expected reward at every cost limit, for a problem with one cost.

    That curve is concave and piecewise linear. The result has a plan for each of its corners, cheapest first,
    and a corner's price is the slope to the next one. Large problems have thousands of corners; `max_corners`
    keeps only those that shape the curve most.

    Example:
        Three actions cost 0, 1 and 3, and earn 0, 2 and 3. The first unit of cost buys 2, and the next two
        buy 0.5 each.

        >>> import budgetrl as brl
        >>> problem = brl.Problem.from_arrays([[[1], [1], [1]]], [[0, 2, 3]], [[0, 1, 3]], horizon=1)
        >>> [(plan.costs.item(), plan.reward, plan.prices.item()) for plan in brl.frontier(problem)]
        [(0.0, 0.0, 2.0), (1.0, 2.0, 0.5), (3.0, 3.0, 0.0)]
    """
    dynamics = _dynamics(problem)
    if len(problem.cost_names) > 1:
        raise InputError(f"a frontier needs one cost, and this problem has {list(problem.cost_names)}")
    corner_limit = np.inf if max_corners is None else whole_number("max_corners", max_corners, 2)
    oracle = thrifty_oracle(dynamics)

    def point(find: Callable[[], Corner]) -> _Point:
        found = find()
        return _Point(float(found.costs[0]), float(found.reward), find)

    cheapest = max(
        best_mixture(oracle, corner(dynamics, 0, np.ones(1)).costs).corners, key=lambda c: -c.costs[0]
    )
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
        return Policy(Choices.certain(find().actions), problem.states, problem.actions)

    return [
        Plan(reward, np.array([cost]), np.array([slope]), partial(policy, find))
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


def _dynamics(problem: Problem) -> Dynamics:
    if not isinstance(problem, Problem):
        raise InputError(f"expected a Problem, such as problems.load('frozen-lake'), not {problem!r}")
    return dynamics_of(problem)
