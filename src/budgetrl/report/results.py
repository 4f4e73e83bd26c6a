"""What `solve`, `learn`, `fit` and `evaluate` found, as the documents that `result.json` holds."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.learners import registry
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import Task, episode_cap
from budgetrl.model.caps import EpisodeCap, cap_value, caps_to_json
from budgetrl.model.choices import ChoicesByLevel
from budgetrl.model.features import Features
from budgetrl.model.horizons import horizon_to_json
from budgetrl.model.policy import Policy, choices_of, grid_of, on_states_of
from budgetrl.model.problem import FeatureProblem, Problem
from budgetrl.offline.estimate import Estimate
from budgetrl.offline.fit import Fit
from budgetrl.planning.evaluations import Evaluation, exact_evaluation, visits_of
from budgetrl.planning.frontiers import frontier
from budgetrl.planning.plans import Plan
from budgetrl.report.policy_views import Shown, rules_of, spending_maps
from budgetrl.running.run import Run

_MOST_CORNERS = 40


def _fields(record: Run | Estimate) -> dict[str, object]:
    return {
        field.name: getattr(record, field.name)
        for field in dataclasses.fields(record)
        if field.name != "policy"
    }


def _about(kind: str, problem: Problem) -> dict[str, object]:
    return {
        "kind": kind,
        "problem": problem.name,
        "horizon": horizon_to_json(problem.horizon),
        "cost_names": list(problem.cost_names),
    }


def _of_the_cap(cap: EpisodeCap, figures: Evaluation) -> dict[str, object]:
    if not cap.is_given:
        return {}
    allowed = {"episode_budget": caps_to_json(cap.budget), "risk": cap.risk}
    return {**allowed, "policy_risk": figures.risk, "policy_exhausted": figures.exhausted}


def of_plan(
    problem: Problem, limits: Array, cap: EpisodeCap, discount: float | None, plan: Plan
) -> dict[str, object]:
    figures = {
        "reward": plan.reward,
        "costs": plan.costs,
        "prices": plan.prices,
        "price_holds_to": plan.price_holds_to,
    }
    rounding = {"resolution": plan.resolution, "rounding_loss": plan.rounding_loss} if plan.resolution else {}
    about = {**_about("solve", problem), "cost_limit": caps_to_json(limits), "discount": discount}
    return {**about, **figures, **_of_the_cap(cap, plan), **rounding}


def of_run(problem: Problem, task: Task, algorithm: Algorithm, run: Run, prices: Array) -> dict[str, object]:
    cap = episode_cap(task)
    deployed = exact_evaluation(problem, run.policy, cap_value(cap.budget, problem.cost_names))
    return {
        **_about("learn", problem),
        "algorithm": registry.name_of(algorithm),
        "settings": registry.summary_of(algorithm),
        "episodes": task.episodes,
        "budget": caps_to_json(task.budget),
        "cost_limit": caps_to_json(task.cost_limit),
        "seed": task.seed,
        **_fields(run),
        "policy_reward": deployed.reward,
        "policy_costs": deployed.costs,
        "prices": prices,
        **_of_the_cap(cap, deployed),
    }


def of_fit(name: str, limits: Array, settings: Mapping[str, object], fitted: Fit) -> dict[str, object]:
    about = {
        "kind": "fit",
        "problem": name,
        "horizon": fitted.policy.horizon,
        "cost_limit": caps_to_json(limits),
    }
    return {**about, "settings": settings, **_fields(fitted)}


def of_estimate(name: str, settings: Mapping[str, object], estimate: Estimate) -> dict[str, object]:
    about = {"kind": "estimate", "problem": name, "cost_limit": [None] * len(estimate.cost_names)}
    return {**about, "settings": settings, **_fields(estimate)}


def of_evaluation(
    problem: Problem,
    settings: Mapping[str, object],
    cap: EpisodeCap,
    discount: float | None,
    exact: Evaluation,
) -> dict[str, object]:
    return {
        **_about("evaluation", problem),
        "settings": settings,
        "reward": exact.reward,
        "costs": exact.costs,
        "discount": discount,
        **_of_the_cap(cap, exact),
    }


def _name_of(state: int, owner: Problem | Policy) -> str:
    if isinstance(owner, FeatureProblem):
        return ", ".join(f"{name} {value}" for name, value in owner.described(state).items())
    return str(owner.states[state])


def plot_data(policy: Policy, problem: Problem | None, discount: float | None = None) -> dict[str, object]:
    """What only the page needs: the policy's rules and, with a model of one cost, the frontier."""
    if problem is None and isinstance(policy.states, Features):
        return {}
    owner = problem or policy
    names = [_name_of(state, owner) for state in range(len(owner.states))], [*map(str, owner.actions)]
    if problem is None:
        table = ChoicesByLevel(choices_of(policy), grid_of(policy))
        return {
            "policy_rules": rules_of(
                Shown(table, np.ones(table.choices.actions.shape[:2]), *names, ()), False
            )
        }
    table = on_states_of(policy, problem)
    shown = Shown(table, visits_of(problem, table, discount or 1.0), *names, problem.cost_names)
    has_frontier = len(problem.cost_names) == 1 and policy.episode_budget is None
    corners = frontier(problem, _MOST_CORNERS, discount=discount) if has_frontier else []
    points = [[plan.costs[0], plan.reward] for plan in corners]
    return {"policy_rules": rules_of(shown, True), "spending_maps": spending_maps(shown), "frontier": points}
