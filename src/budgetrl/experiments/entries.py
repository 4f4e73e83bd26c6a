"""The problems and learners of a comparison, from the several ways of giving them."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from budgetrl import problems as built_in
from budgetrl.base.errors import InputError
from budgetrl.core.limits import Cap, cap_array, cap_value
from budgetrl.core.problem import Problem
from budgetrl.learners import registry
from budgetrl.learners.baselines.dope import Dope
from budgetrl.learners.protocol import Algorithm
from budgetrl.learners.task import make_task
from budgetrl.learners.thesis.ucb_scq import UcbScq
from budgetrl.models.dynamics import dynamics_of
from budgetrl.planning.induction import corner
from budgetrl.policies.choices import Choices
from budgetrl.policies.policy import policy_on
from budgetrl.simulation.evaluator import best_at_caps
from budgetrl.storage.archive import Json

_Item = TypeVar("_Item")

# A problem or a built-in one's name, perhaps with its own cost limit.
ProblemEntry = Problem | str | tuple[Problem | str, Cap]
Problems = Problem | str | Iterable[ProblemEntry] | Mapping[str, ProblemEntry]
# A learner's name or settings, or several settings to choose from.
AlgorithmEntry = Algorithm | str | Iterable[Algorithm | str]
Algorithms = Algorithm | str | Iterable[AlgorithmEntry] | Mapping[str, AlgorithmEntry]


class CappedProblem(NamedTuple):
    """A problem with its caps."""

    problem: Problem
    budget: Cap
    cost_limit: Cap


def _labelled_items(items: object, what: str) -> list[tuple[str | None, Json]]:
    """Each of one or many items, with the label that the user gave it, if any."""
    many = [items] if isinstance(items, str) or not isinstance(items, Iterable) else items
    labels = map(str, many) if isinstance(many, Mapping) else itertools.repeat(None)
    if not (listed := list(zip(labels, many.values() if isinstance(many, Mapping) else many, strict=False))):
        raise InputError(f"give at least one {what}")
    return listed


def _add_with_unique_label(entries: dict[str, _Item], label: str, entry: _Item) -> None:
    names = (label if n == 1 else f"{label} #{n}" for n in range(1, len(entries) + 2))
    entries[next(name for name in names if name not in entries)] = entry


def capped_problems(
    problems: Problems, episodes: int, budget: Cap, cost_limit: Cap, soft: bool
) -> dict[str, CappedProblem]:
    entries: dict[str, CappedProblem] = {}
    for label, item in _labelled_items(problems, "problem"):
        problem, limit = item if isinstance(item, tuple) else (item, None)
        problem = built_in.load(problem) if isinstance(problem, str) else problem
        if not isinstance(problem, Problem):
            raise InputError(f"expected a Problem or a built-in problem's name, not {problem!r}")
        capped = CappedProblem(problem, budget, cost_limit)
        if limit is None and budget is None and cost_limit is None:
            limit = built_in.SUITE.get(problem.name) if problem._legend else None
            if limit is None:
                raise InputError(
                    f"{problem.name} has no cost limit of its own: give a budget or a cost limit"
                )
        if limit is not None:
            names = problem.cost_names
            total = cap_value(episodes * cap_array("the limit", limit, names), names)
            capped = CappedProblem(problem, None, limit) if soft else CappedProblem(problem, total, None)
        make_task(problem.spec, episodes, budget=capped.budget, cost_limit=capped.cost_limit)
        _add_with_unique_label(entries, label or problem.name, capped)
    return entries


def grids(algorithms: Algorithms) -> dict[str, list[Algorithm]]:
    """Each learner's label, and the settings to choose from."""
    entries: dict[str, list[Algorithm]] = {}
    for label, item in _labelled_items(algorithms, "algorithm"):
        grid = [registry.resolve(each) for _, each in _labelled_items(item, "choice of settings")]
        paced = " and paced" * all(getattr(each, "paced", False) for each in grid)
        default = f"{registry.name_of(grid[0])} tuned{paced}" if len(grid) > 1 else describe(grid[0])
        _add_with_unique_label(entries, label or default, grid)
    return entries


def describe(algorithm: Algorithm) -> str:
    """Its name, and the settings that differ from their defaults."""
    defaults: dict[str, object] = {}
    if dataclasses.is_dataclass(algorithm):
        defaults = {field.name: field.default for field in dataclasses.fields(algorithm)}
    changed = [
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in registry.summary_of(algorithm).items()
        if name not in defaults or value != defaults[name]
    ]
    return f"{registry.name_of(algorithm)}({', '.join(changed)})" if changed else registry.name_of(algorithm)


def with_model_knowledge(algorithm: Algorithm, capped: CappedProblem, episodes: int) -> tuple[Algorithm, str]:
    """Two baselines cannot start without knowledge of the model. They get it, with a note that says so."""
    problem, names = capped.problem, capped.problem.cost_names
    task = make_task(problem.spec, episodes, budget=capped.budget, cost_limit=capped.cost_limit)
    if isinstance(algorithm, UcbScq) and algorithm.price is None:
        price = cap_value(best_at_caps(problem, task).mixture.prices, names)
        return dataclasses.replace(algorithm, price=price), "given the optimal price"
    if isinstance(algorithm, Dope) and algorithm.safe_policy is None:
        capped_cost = np.eye(len(names))[task.cap.argmin()]
        cheapest = corner(dynamics_of(problem), 0, capped_cost)
        policy = policy_on(problem, Choices.certain(cheapest.actions))
        given = dataclasses.replace(algorithm, safe_policy=policy, safe_cost=cheapest.costs @ capped_cost)
        return given, "given the cheapest policy"
    return algorithm, ""
