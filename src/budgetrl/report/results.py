"""What `solve`, `learn`, `fit` and `evaluate` found, as the documents that `result.json` holds."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.learners import registry
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import Task
from budgetrl.model.caps import caps_to_json
from budgetrl.model.features import Features
from budgetrl.model.policy import Policy, choices_of, on_states_of
from budgetrl.model.problem import FeatureProblem, Problem
from budgetrl.offline.estimate import Estimate
from budgetrl.offline.fit import Fit
from budgetrl.planning.dynamics import dynamics_of
from budgetrl.planning.evaluations import Evaluation, exact_evaluation
from budgetrl.planning.frontiers import frontier
from budgetrl.planning.induction import follow
from budgetrl.planning.plans import Plan
from budgetrl.running.run import Run

_MOST_CORNERS = 40
_MOST_STATES, _MOST_STEPS = 1000, 200  # of a policy, on the page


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
        "horizon": problem.horizon,
        "cost_names": list(problem.cost_names),
    }


def of_plan(problem: Problem, limits: Array, plan: Plan) -> dict[str, object]:
    figures = {"reward": plan.reward, "costs": plan.costs, "prices": plan.prices}
    return {**_about("solve", problem), "cost_limit": caps_to_json(limits), **figures}


def of_run(problem: Problem, task: Task, algorithm: Algorithm, run: Run, prices: Array) -> dict[str, object]:
    deployed = exact_evaluation(problem, run.policy)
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


def of_evaluation(problem: Problem, settings: Mapping[str, object], exact: Evaluation) -> dict[str, object]:
    return {
        **_about("evaluation", problem),
        "settings": settings,
        "reward": exact.reward,
        "costs": exact.costs,
    }


def _name_of(state: int, owner: Problem | Policy) -> str:
    if isinstance(owner, FeatureProblem):
        return ", ".join(f"{name} {value}" for name, value in owner.described(state).items())
    return str(owner.states[state])


def plot_data(policy: Policy, problem: Problem | None) -> dict[str, object]:
    """What only the page needs: the likeliest actions and, with a model of one cost, the frontier."""
    if problem is None and isinstance(policy.states, Features):
        return {}
    actions, weights = choices = (
        choices_of(policy) if problem is None else on_states_of(policy, problem).choices
    )
    reached = weights.any(axis=2).astype(float)
    if problem is not None:
        reached = follow(dynamics_of(problem), choices)[1][:-1]
    states = np.argsort(-reached.sum(axis=0), kind="stable")[: min(_MOST_STATES, reached.any(axis=0).sum())]
    steps = np.arange(0, policy.horizon, -(-policy.horizon // _MOST_STEPS))
    actions, weights, shown = (array[np.ix_(steps, states)] for array in (actions, weights, reached > 0))
    likeliest = np.take_along_axis(actions, weights.argmax(axis=2)[..., None], axis=2)
    view = {
        "steps": steps,
        "states": [_name_of(state, problem or policy) for state in states],
        "actions": [str(action) for action in (problem or policy).actions],
        "action": np.where(shown, likeliest[..., 0], -1).T,
        "probability": (weights * (actions == likeliest)).sum(axis=2).round(3).T,
        "by_visits": problem is not None,
    }
    corners = frontier(problem, _MOST_CORNERS) if problem is not None and len(problem.cost_names) == 1 else []
    return {"policy_view": view, "frontier": [[plan.costs[0], plan.reward] for plan in corners]}
