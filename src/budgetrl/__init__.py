"""Reinforcement learning under a budget."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from budgetrl import problems
    from budgetrl.base.errors import BudgetExhausted, EpisodeBudgetExhausted, Infeasible, InputError
    from budgetrl.experiments.compare import compare
    from budgetrl.experiments.results import Comparison
    from budgetrl.io.gym_models import from_gymnasium, to_gymnasium
    from budgetrl.io.logs import read_log
    from budgetrl.io.models import read_problem, write_problem
    from budgetrl.learners.baselines.conrl import ConRl
    from budgetrl.learners.baselines.dope import Dope
    from budgetrl.learners.baselines.eps_greedy import EpsGreedy
    from budgetrl.learners.baselines.opt_cmdp import OptCmdp
    from budgetrl.learners.baselines.psrl import Psrl
    from budgetrl.learners.baselines.triple_q import TripleQ
    from budgetrl.learners.features.learner import PacedFeatures
    from budgetrl.learners.paced.model_based import PacedModel
    from budgetrl.learners.paced.model_free import PacedQ
    from budgetrl.learners.plain import Learner
    from budgetrl.learners.protocol import Algorithm
    from budgetrl.learners.task import Task
    from budgetrl.learners.thesis.ucb_hcq import UcbHcq
    from budgetrl.learners.thesis.ucb_scq import UcbScq
    from budgetrl.live.agent import Agent
    from budgetrl.model.features import Features
    from budgetrl.model.log import Log
    from budgetrl.model.policy import Policy
    from budgetrl.model.problem import Problem
    from budgetrl.model.spec import Spec
    from budgetrl.offline.estimate import Estimate
    from budgetrl.offline.evaluate import evaluate
    from budgetrl.offline.fit import Fit, fit
    from budgetrl.planning.evaluations import Evaluation
    from budgetrl.planning.frontiers import frontier
    from budgetrl.planning.plans import Plan, solve
    from budgetrl.running.run import Run
    from budgetrl.serving.client import connect
    from budgetrl.training.conformance import check_learner
    from budgetrl.training.learn import learn

__version__ = "0.1.0"

# Names are imported on first use, so that `budgetrl --help` loads neither Numba nor polars.
_HOMES = {
    "BudgetExhausted": "base.errors",
    "EpisodeBudgetExhausted": "base.errors",
    "Infeasible": "base.errors",
    "InputError": "base.errors",
    "compare": "experiments.compare",
    "Comparison": "experiments.results",
    "from_gymnasium": "io.gym_models",
    "to_gymnasium": "io.gym_models",
    "read_problem": "io.models",
    "write_problem": "io.models",
    "ConRl": "learners.baselines.conrl",
    "Dope": "learners.baselines.dope",
    "EpsGreedy": "learners.baselines.eps_greedy",
    "OptCmdp": "learners.baselines.opt_cmdp",
    "PacedFeatures": "learners.features.learner",
    "PacedModel": "learners.paced.model_based",
    "PacedQ": "learners.paced.model_free",
    "Algorithm": "learners.protocol",
    "Learner": "learners.plain",
    "Psrl": "learners.baselines.psrl",
    "Task": "learners.task",
    "TripleQ": "learners.baselines.triple_q",
    "UcbHcq": "learners.thesis.ucb_hcq",
    "UcbScq": "learners.thesis.ucb_scq",
    "Features": "model.features",
    "Policy": "model.policy",
    "Problem": "model.problem",
    "Spec": "model.spec",
    "Fit": "offline.fit",
    "fit": "offline.fit",
    "Evaluation": "planning.evaluations",
    "Plan": "planning.plans",
    "evaluate": "offline.evaluate",
    "Estimate": "offline.estimate",
    "read_log": "io.logs",
    "Log": "model.log",
    "frontier": "planning.frontiers",
    "solve": "planning.plans",
    "Agent": "live.agent",
    "connect": "serving.client",
    "check_learner": "training.conformance",
    "learn": "training.learn",
    "Run": "running.run",
}

__all__ = [
    "Agent",
    "Algorithm",
    "BudgetExhausted",
    "Comparison",
    "ConRl",
    "Dope",
    "EpisodeBudgetExhausted",
    "EpsGreedy",
    "Estimate",
    "Evaluation",
    "Features",
    "Fit",
    "Infeasible",
    "InputError",
    "Learner",
    "Log",
    "OptCmdp",
    "PacedFeatures",
    "PacedModel",
    "PacedQ",
    "Plan",
    "Policy",
    "Problem",
    "Psrl",
    "Run",
    "Spec",
    "Task",
    "TripleQ",
    "UcbHcq",
    "UcbScq",
    "check_learner",
    "compare",
    "connect",
    "evaluate",
    "fit",
    "from_gymnasium",
    "frontier",
    "learn",
    "problems",
    "read_log",
    "read_problem",
    "solve",
    "to_gymnasium",
    "write_problem",
]


def __getattr__(name: str) -> object:
    if name == "problems":
        return importlib.import_module("budgetrl.problems")
    if name not in _HOMES:
        raise AttributeError(f"module 'budgetrl' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"budgetrl.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
