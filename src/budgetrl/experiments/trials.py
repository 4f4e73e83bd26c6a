"""One run of a comparison: what identifies it, and what is kept of it."""

import dataclasses
import functools
import hashlib
import inspect
import sys
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypedDict

import numpy as np

from budgetrl.base.jit import seconds_compiling, source_digest
from budgetrl.core.actions import listed_actions
from budgetrl.core.limits import Cap
from budgetrl.core.problem import FeatureProblem, Problem, outcomes_of
from budgetrl.learners import registry
from budgetrl.learners.protocol import Algorithm
from budgetrl.learners.task import make_task
from budgetrl.planning.evaluations import exact_evaluation
from budgetrl.policies.policy import Policy, choices_of, states_of
from budgetrl.simulation.learn import drive
from budgetrl.simulation.runners import runner_for


class Record(TypedDict, total=False):
    """A trial's figures, or else only `error`, which says why there are none."""

    share: float | None
    benchmark: float | None
    episodes_played: int
    seconds: float
    deployed_reward: float
    deployed_costs: list[float]
    curve: dict[str, list[float]]
    error: str


class Trial(NamedTuple):
    problem: Problem
    algorithm: Algorithm
    episodes: int
    budget: Cap
    cost_limit: Cap
    seed: int

    def key(self) -> str:
        """Changes with anything that could change the result, our code and the learner's included."""
        return _digest([source_digest(), *self])[:32]


def run_trial(trial: Trial) -> Record:
    problem = trial.problem
    task = make_task(
        problem.spec, trial.episodes, budget=trial.budget, cost_limit=trial.cost_limit, seed=trial.seed
    )
    runner = runner_for(problem, task, trial.algorithm)
    began = time.perf_counter() - seconds_compiling()
    run = drive(runner, progress=False)
    seconds = time.perf_counter() - seconds_compiling() - began
    if run.stopped == "interrupted":
        raise KeyboardInterrupt
    deployed = exact_evaluation(problem, run.policy)
    return {
        "share": run.share,
        "benchmark": run.benchmark,
        "episodes_played": run.episodes_played,
        "seconds": seconds,
        "deployed_reward": deployed.reward,
        "deployed_costs": deployed.costs.tolist(),
        "curve": {name: column.tolist() for name, column in run.curve.items()},
    }


def _digest(value: object) -> str:
    parts: object
    if isinstance(value, np.ndarray):
        parts = [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    elif isinstance(value, Problem):
        return _problem_digest(value)
    elif isinstance(value, Policy):
        parts = [_digest(choices_of(value)), list(states_of(value)), [*listed_actions(value.actions)]]
    elif isinstance(value, Mapping):
        parts = sorted((repr(key), _digest(each)) for key, each in value.items())
    elif isinstance(value, list | tuple):
        parts = [_digest(each) for each in value]
    elif callable(getattr(value, "start", None)) or (
        dataclasses.is_dataclass(value) and not isinstance(value, type)
    ):
        state = {**getattr(value, "__dict__", {}), **registry.settings_of(value)}
        cls: type = type(value)
        parts = [cls.__qualname__, _source(cls) or uuid.uuid4(), _digest(state)]
    else:
        parts = float(value) if type(value) is int and abs(value) < 2**53 else value
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.lru_cache(maxsize=1)
def _problem_digest(problem: Problem) -> str:
    labels = [repr(axis) for axis in (problem.states, problem.actions, problem.cost_names)]
    features = [problem.codes] if isinstance(problem, FeatureProblem) else []
    return _digest([outcomes_of(problem), problem.start, problem.horizon, labels, *features])


@functools.cache
def _source(cls: type) -> str | None:
    """The class's whole file, and the user's modules that it reaches. A class from a notebook has none."""
    modules = [sys.modules[cls.__module__]] if cls.__module__ in sys.modules else []
    try:
        for module in modules:
            used = {inspect.getmodule(each) for each in list(vars(module).values())}
            modules += [each for each in used if each and _is_the_users(each) and each not in modules]
        return "".join(sorted(_digest(Path(inspect.getfile(each)).read_bytes()) for each in modules))
    except (OSError, TypeError):
        return None


def _is_the_users(module: ModuleType) -> bool:
    folders, package = Path(getattr(module, "__file__", None) or "").parts, module.__name__.partition(".")[0]
    is_installed = "site-packages" in folders or "dist-packages" in folders
    return bool(folders) and not is_installed and package not in {"budgetrl", *sys.stdlib_module_names}
