"""`solve` for a fleet: the bound, the price of each step's capacity, and the policy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, floats, real
from budgetrl.base.errors import Infeasible, InputError
from budgetrl.core.labels import Label
from budgetrl.core.problem import FeatureProblem, Problem, worst_costs_in
from budgetrl.models.dynamics import Dynamics, dynamics_of
from budgetrl.planning.fleets import Flows, Group, best_flows
from budgetrl.policies.choices import Choices
from budgetrl.policies.fleet import Fleet
from budgetrl.policies.spending_grid import Grid
from budgetrl.policies.strategy import Lookup

Units = int | Mapping[Label, float] | ArrayLike


class FleetQuestion(NamedTuple):
    """What `solve` was asked of a fleet, and its program's solution."""

    problem: Problem
    fleet: Fleet
    group: Group
    flows: Flows


def solved_fleet(problem: Problem, units: Units, capacity: Array, discount: float) -> FleetQuestion:
    if isinstance(problem, FeatureProblem):
        raise InputError(
            f"{problem.name} has features, so only an Agent with a step_budget can run its fleet"
        )
    model, worst, counts = dynamics_of(problem), worst_costs_in(problem), _counts(problem, units)
    model = model._replace(continuing=discount * model.continuing)
    if (is_stuck := (counts > 0) & ~model.available[0].any(axis=1)).any():
        raise InputError(f"units: state {problem.states[is_stuck.argmax()]!r} has no available action")
    flows = best_flows(
        model, worst, capacity, group := Group(0, np.arange(len(counts)), model.available[0], counts)
    )
    if flows.passes(capacity):
        step, i = np.unravel_index(flows.excess.argmax(), capacity.shape)
        raise Infeasible(
            f"no policy keeps the step_budget: step {step} allows {capacity[step, i]:.6g} of "
            f"{problem.cost_names[i]!r}, and needs {capacity[step, i] + flows.excess[step, i]:.6g}",
            (capacity + flows.excess).max(axis=0),
        )
    return FleetQuestion(problem, fleet_following(model, worst, capacity, flows), group, flows)


def fleet_following(model: Dynamics, worst: Array, capacity: Array, flows: Flows) -> Fleet:
    """Where the program has no units, a unit's usual action is the best at its prices."""
    available = np.broadcast_to(model.available, flows.units.shape)
    net = np.where(available, flows.values - (worst @ flows.prices[:, None, :, None])[..., 0], -np.inf)
    is_best = (np.arange(net.shape[2]) == net.argmax(axis=2)[..., None]) & available
    weights = np.where(flows.units.sum(axis=2, keepdims=True) > 1e-9, flows.units, is_best)
    usual = Choices.dense(weights / weights.sum(axis=2, keepdims=True).clip(1e-300))
    return Fleet(Lookup(usual, Grid.none()), capacity, worst, model)


def _counts(problem: Problem, units: Units) -> Array:
    counts = np.zeros(len(problem.states))
    if isinstance(units, Mapping):
        counts[problem.states.positions_of(units)] = [real("units", each, 0) for each in units.values()]
    elif (given := floats("units", units)).shape in ((), counts.shape):
        counts = given * (1 if given.ndim else problem.start)
    if not (np.isfinite(counts).all() and counts.min() >= 0 and counts.sum() > 0):
        raise InputError(
            f"units must be {{state: number}}, a number for each of the {len(counts):,} states, or the size "
            "of a fleet that begins as the problem does"
        )
    return counts
