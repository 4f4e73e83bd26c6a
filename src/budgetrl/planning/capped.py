"""A known problem under a cap on every episode: the grid that it is solved on, and its larger model."""

import math
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array, available_memory, real
from budgetrl.base.errors import Infeasible, InputError
from budgetrl.core.limits import Cap, EpisodeCap, cap_array, cap_value
from budgetrl.core.outcomes import ENDS
from budgetrl.core.problem import Problem, available_in, outcomes_of, worst_costs_in
from budgetrl.models.dynamics import Dynamics, dynamics_of
from budgetrl.planning.levels import Charges, by_level, within_cap
from budgetrl.policies.spending_grid import ROUNDING, Grid, common_unit, lies_on

# Where costs lie on no grid, there are this many levels, or fewer if a pass would visit more cells than this.
_USUAL_LEVELS, _FEWEST_LEVELS, _USUAL_WORK = 1000, 100, 1e8


def solving_grid(
    problem: Problem, cap: EpisodeCap, resolution: Cap = None, most_work: float = np.inf
) -> Grid:
    """A grid that needs no rounding is taken only if a pass over it visits at most `most_work` cells."""
    if isinstance(resolution, int | float) and cap.is_given:
        resolution = cap_value(
            np.where(np.isfinite(cap.budget), real("resolution", resolution), np.inf), problem.cost_names
        )
    costs, given = outcomes_of(problem).cost, cap_array("resolution", resolution, problem.cost_names)
    if (given == 0).any() or (np.isfinite(given) & np.isinf(cap.budget)).any():
        raise InputError("resolution must be above 0, and is only for a cost that has an episode_budget")
    caps = cap.binding(problem.horizon * costs.max(axis=0))
    followed = np.flatnonzero(np.isfinite(caps))
    usual = np.clip(_USUAL_WORK / _cells_per_pass(problem), _FEWEST_LEVELS, _USUAL_LEVELS)
    unit = np.ones(len(caps))
    for i in followed:
        fitting = costs[costs[:, i] <= caps[i] * (1 + ROUNDING), i]
        if given[i] < np.inf:
            unit[i] = given[i]
        elif fitting.any():
            unit[i] = common_unit(fitting) or caps[i] / int(usual ** (1 / len(followed)))
        else:
            unit[i] = caps[i] or 1.0
    if (caps[followed] / unit[followed] + 1).prod() * _cells_per_pass(problem) > most_work:
        unit[followed] = np.maximum(unit, caps / int(usual ** (1 / max(len(followed), 1))))[followed]
    _require_room(problem, caps, unit)
    return Grid.of(caps, unit)


def _cells_per_pass(problem: Problem) -> float:
    """At each level."""
    available = available_in(problem)
    return problem.horizon * (available.size + len(outcomes_of(problem).reward)) / len(available)


def _require_room(problem: Problem, caps: Array, unit: Array) -> None:
    (_, states, actions), pairs = available_in(problem).shape, available_in(problem).size
    per_level = 12 * len(outcomes_of(problem).reward) + (40 + 16 * len(caps)) * pairs
    per_level += problem.horizon * states * (64 + 24 * len(caps) + actions)

    def size(unit: Array) -> float:
        count = math.prod(cap / each + 2 for cap, each in zip(caps, unit, strict=True) if cap < np.inf)
        return count * (per_level + 12 * min(count, len(outcomes_of(problem).reward)))

    # Half the memory is left for everything else, and moves are numbered in 32 bits.
    if size(unit) <= 2**26 or size(unit) <= (room := min(available_memory() / 2, 12 * 2**32)):
        return
    factors = (step * 10.0**power for power in range(309) for step in (2, 5, 10))
    coarser = next((unit * each for each in factors if size(unit * each) <= room / 4), caps)

    def shown(units: Array) -> object:
        rounded = [
            float(f"{each:.6g}") if cap < np.inf else np.inf for each, cap in zip(units, caps, strict=True)
        ]
        return cap_value(np.array(rounded), problem.cost_names)

    raise InputError(
        f"following each episode's spending in units of {shown(unit)} would need {size(unit) / 1e9:,.1f} GB "
        f"of memory, and {room / 1e9:,.1f} GB can be used. With resolution={shown(coarser)}, costs are "
        "rounded up to a grid that fits"
    )


class Capped(NamedTuple):
    grid: Grid
    dynamics: Dynamics  # with the chance of going over the cap as one more cost
    is_sure: bool  # whether some policy never comes to a state in which nothing fits


def capped_model(problem: Problem, cap: EpisodeCap, grid: Grid, rounds_down: bool = False) -> Capped:
    """Rounding up keeps the promise. Rounding down gives a bound on what any policy can earn."""
    table, worst = outcomes_of(problem), worst_costs_in(problem)
    costs = table.cost
    if rounds_down:
        costs, worst = (_rounded_down(grid, each) for each in (costs, worst))
    target = np.where(table.terminated, ENDS, table.next_state.astype(np.int64))
    charges = Charges(table.pairs(), target, table.probability, grid.units_of(costs))
    dynamics = by_level(dynamics_of(problem), grid, charges)
    if cap.risk > 0:
        return Capped(grid, dynamics, True)
    rounded_worst = grid.units_of(worst) * np.where(grid.unit < np.inf, grid.unit, 0)
    dynamics, is_sure = within_cap(dynamics, grid.fitting(rounded_worst))
    return Capped(grid, dynamics, bool(is_sure[dynamics.start > 0].all()))


def _rounded_down(grid: Grid, costs: Array) -> Array:
    whole = np.floor(costs / grid.unit * (1 + ROUNDING)) * np.where(grid.unit < np.inf, grid.unit, 0)
    return np.where(costs > grid.cap * (1 + ROUNDING), np.inf * (grid.unit > 0), whole)


def is_exact(problem: Problem, grid: Grid) -> bool:
    return not len(grid.cap) or lies_on(grid, outcomes_of(problem).cost)


def never_sure(problem: Problem, cap: EpisodeCap, grid: Grid) -> Infeasible:
    least = _least_sure_costs(problem)
    details = "; ".join(
        f"{name!r} is capped at {budget:.6g}, and the least cap that a policy can be sure of is {each:.6g}"
        for name, budget, each in zip(problem.cost_names, cap.budget, least, strict=True)
        if budget < np.inf
    )
    advice = "Raise it, or allow some episodes to go over with risk"
    if (least <= cap.budget * (1 + ROUNDING)).all():
        advice = "They cannot be met together" if is_exact(problem, grid) else rounding_advice(problem, grid)
    return Infeasible(f"no policy is sure to stay within the episode_budget: {details}. {advice}", least)


def rounding_advice(problem: Problem, grid: Grid) -> str:
    unit = cap_value(grid.unit, problem.cost_names)
    return f"Costs were rounded up to units of {unit}: try a finer resolution"


def _least_sure_costs(problem: Problem) -> Array:
    """(M,) the least that the dearest episode can be held to."""
    table, available = outcomes_of(problem), available_in(problem)
    first = table.first[:-1][available.ravel()].astype(int)
    to_go = np.zeros((len(problem.states), table.cost.shape[1]))
    worst = np.full((*available.shape, table.cost.shape[1]), np.inf)
    for step in range(problem.horizon - 1, -1, -1):
        totals = table.cost + np.where(table.terminated[:, None], 0, to_go[table.next_state])
        worst[available] = np.maximum.reduceat(totals, first)
        to_go = worst[min(step, len(worst) - 1)].min(axis=1)
    return to_go[problem.start > 0].max(axis=0)
