"""What `solve`, `learn`, `fit` and `evaluate` found, as the documents that `result.json` holds."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from budgetrl import __version__
from budgetrl.base.checks import Array
from budgetrl.base.errors import Infeasible, InputError
from budgetrl.base.results import Reportable
from budgetrl.core.floors import floors_to_json
from budgetrl.core.limits import Constraint, EpisodeCap, cap_value, caps_to_json, finite_or_none
from budgetrl.core.problem import Problem
from budgetrl.core.spec import horizon_to_json, worst_costs
from budgetrl.learners.task import episode_cap
from budgetrl.planning.evaluations import Evaluation, Question, exact_evaluation
from budgetrl.planning.fleet_plans import FleetQuestion
from budgetrl.planning.frontiers import frontier
from budgetrl.planning.plans import Plan, optimal_plan
from budgetrl.planning.stationary import NoStationaryOptimum
from budgetrl.policies.origins import FromALog
from budgetrl.policies.policy import Policy
from budgetrl.report.fleets import fleet_figures, for_the_fleets_page
from budgetrl.report.policy_views import of_a_policy, of_a_problem
from budgetrl.simulation.run import Run, RunSettings
from budgetrl.storage.archive import Document

_MOST_STARTS, _MOST_CORNERS = 8, 40
_FACTORS = (0.5, 0.75, 1, 1.25, 1.5, 2)  # of the caps, for the table of other budgets


class Described(NamedTuple):
    document: Document
    policy: Policy | None  # to save beside it
    for_the_page: Callable[[], dict[str, object]]  # which takes longer to work out


def described(result: Reportable) -> Described:
    origin = result._origin
    if isinstance(origin, Question) and isinstance(result, Evaluation):
        return _of_exact_figures(origin, result)
    if isinstance(origin, FleetQuestion) and isinstance(result, Plan):
        document = _about("fleet", origin.problem) | {
            "start": None,
            "reward": result.reward,
            "costs": result.costs,
        }
        return Described(document | fleet_figures(origin), result.policy, lambda: for_the_fleets_page(origin))
    if isinstance(origin, RunSettings) and isinstance(result, Run):
        return _of_run(origin, result)
    if isinstance(origin, FromALog):
        return _of_estimate(origin, result)
    raise InputError("only a result of solve, evaluate, learn, fit or compare has a report")


def _fields(record: Reportable) -> Document:
    assert dataclasses.is_dataclass(record)
    return {
        field.name: getattr(record, field.name)
        for field in dataclasses.fields(record)
        if field.name != "policy"
    }


def _about(kind: str, problem: Problem) -> Document:
    first = np.flatnonzero(problem.start)
    starts = ", ".join(
        f"{problem.states[i]} ({problem.start[i]:.3g})" if len(first) > 1 else str(problem.states[i])
        for i in first[:_MOST_STARTS]
    )
    legend = problem._legend
    return {
        "kind": kind,
        "problem": problem.name,
        "horizon": horizon_to_json(problem.horizon),
        "start": starts + f" and {len(first) - _MOST_STARTS:,} more" * (len(first) > _MOST_STARTS),
        "cost_names": list(problem.cost_names),
        "meaning": legend and [legend.reward, legend.cost],
        "budgetrl": __version__,
    }


def _of_the_cap(cap: EpisodeCap, figures: Evaluation | None) -> Document:
    if not cap.is_given:
        return {}
    allowed = {"episode_budget": caps_to_json(cap.budget), "risk": cap.risk}
    return (
        {**allowed, "policy_risk": figures.risk, "policy_exhausted": figures.exhausted}
        if figures
        else allowed
    )


def _of_exact_figures(asked: Question, result: Evaluation) -> Described:
    problem, limits, cap, discount, policy, floors = asked
    document = {
        **_about("evaluation", problem),
        "discount": discount if discount < 1 else None,
        "reward": result.reward,
        "costs": result.costs,
        **_of_the_cap(cap, result),
    }
    if not isinstance(result, Plan):
        assert policy is not None
        return Described(document, None, lambda: of_a_problem(problem, policy, discount))
    document |= {"kind": "solve", "cost_limit": caps_to_json(limits), "prices": result.prices}
    document |= {"price_holds_to": result.price_holds_to}
    if floors:
        document |= floors_to_json(floors, len(limits)) | {"floor_prices": result.floor_prices}
    if result.resolution:
        document |= {"resolution": result.resolution, "rounding_loss": result.rounding_loss}
    return Described(
        document,
        result.policy,
        lambda: (
            of_a_problem(problem, result.policy, discount)
            | _at_other_budgets(problem, limits, floors, cap, discount)
        ),
    )


def _of_run(settings: RunSettings, run: Run) -> Described:
    problem, task, algorithm, own_settings, warm_start, prices, sample = settings
    cap = episode_cap(settings.task)
    document = {
        "kind": "learn",
        "problem": problem,
        "horizon": horizon_to_json(task.spec.horizon),
        "cost_names": list(task.spec.cost_names),
        "algorithm": algorithm,
        "settings": own_settings,
        "episodes": task.episodes,
        "budget": caps_to_json(task.budget),
        "cost_limit": caps_to_json(task.cost_limit),
        **floors_to_json(task.floors, len(task.cap)),
        "seed": task.seed,
        "half_life": finite_or_none(task.half_life),
        "warm_start": warm_start,
        **_fields(run),
    }
    if not isinstance(problem, Problem):
        spec, names = task.spec, task.spec.cost_names
        bounds = {"reward_range": list(spec.reward_range), "max_cost": spec.max_cost}
        bounds["action_max_costs"] = worst_costs(spec).max(axis=(0, 1))
        return Described(
            document | bounds | _of_the_cap(cap, None),
            run.policy,
            lambda: of_a_policy(run.policy, sample, names),
        )
    deployed = exact_evaluation(problem, run.policy, cap_value(cap.budget, problem.cost_names))
    per_episode = tuple(
        msgspec.structs.replace(each, bound=bound)
        for each, bound in zip(task.floors, task.mean_floors.bounds.tolist(), strict=True)
    )
    document |= {"policy_reward": deployed.reward, "policy_costs": deployed.costs, "prices": prices}
    return Described(
        document | _about("learn", problem) | _of_the_cap(cap, deployed),
        run.policy,
        lambda: (
            of_a_problem(problem, run.policy, 1.0)
            | _at_other_budgets(problem, task.cap, per_episode, cap, 1.0)
        ),
    )


def _of_estimate(origin: FromALog, result: Reportable) -> Described:
    document, policy = _fields(result), origin.policy
    about = {
        "kind": "fit" if policy else "estimate",
        "problem": origin.name,
        "horizon": origin.horizon,
        "budgetrl": __version__,
    }
    document = {**about, "cost_limit": caps_to_json(origin.limits), "settings": origin.settings, **document}
    document |= floors_to_json(origin.floors, len(origin.limits))
    if policy is None:
        return Described(document, None, dict)
    return Described(
        document,
        getattr(result, "policy", policy),
        lambda: of_a_policy(policy, origin.sample, (), origin) | {"other_limits": list(origin.other_limits)},
    )


def _at_other_budgets(
    problem: Problem, limits: Array, floors: tuple[Constraint, ...], cap: EpisodeCap, discount: float
) -> dict[str, object]:
    """With the frontier, if there is one. All the limits are scaled together, and the floors stay."""
    corners, rows = [], []
    if len(problem.cost_names) == 1 and not cap.is_given and not floors:
        corners = [
            [plan.costs[0], plan.reward] for plan in frontier(problem, _MOST_CORNERS, discount=discount)
        ]

    def best_reward(factor: float) -> float | None:
        scaled = EpisodeCap(factor * cap.budget, cap.risk)
        try:
            return optimal_plan(problem, factor * limits, scaled, discount, floors=floors).reward
        except NoStationaryOptimum as refusal:
            return refusal.reward
        except Infeasible:
            return None

    for factor in _FACTORS if np.isfinite([limits, cap.budget]).any() else ():
        with contextlib.suppress(InputError):  # as where a larger cap would not fit in memory
            rows.append((factor, best_reward(factor)))
    return {"frontier": corners, "other_budgets": rows}
