"""Reinforcement learning under a budget, for finite-horizon tabular problems."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from budgetrl import problems
    from budgetrl.base.errors import BudgetExhausted, Infeasible, InputError
    from budgetrl.experiments.compare import compare
    from budgetrl.experiments.results import Comparison
    from budgetrl.io.gym_models import from_gymnasium, to_gymnasium
    from budgetrl.io.models import read_problem, write_problem
    from budgetrl.learners.conrl import ConRl
    from budgetrl.learners.dope import Dope
    from budgetrl.learners.eps_greedy import EpsGreedy
    from budgetrl.learners.opt_cmdp import OptCmdp
    from budgetrl.learners.paced_model import PacedModel
    from budgetrl.learners.paced_q import PacedQ
    from budgetrl.learners.plain import Algorithm, Learner
    from budgetrl.learners.psrl import Psrl
    from budgetrl.learners.task import Task
    from budgetrl.learners.triple_q import TripleQ
    from budgetrl.learners.ucb_hcq import UcbHcq
    from budgetrl.learners.ucb_scq import UcbScq
    from budgetrl.model.policy import Policy
    from budgetrl.model.problem import Problem
    from budgetrl.model.spec import Spec
    from budgetrl.offline.fit import Fit, fit
    from budgetrl.planning.plans import Evaluation, Plan, evaluate, frontier, solve
    from budgetrl.running.agent import Agent
    from budgetrl.running.conformance import check_learner
    from budgetrl.running.learn import learn
    from budgetrl.running.run import Run

__version__ = "0.1.0"

# Names are imported on first use, so that `budgetrl --help` loads neither Numba nor polars.
_HOMES = {
    "BudgetExhausted": "base.errors",
    "Infeasible": "base.errors",
    "InputError": "base.errors",
    "compare": "experiments.compare",
    "Comparison": "experiments.results",
    "from_gymnasium": "io.gym_models",
    "to_gymnasium": "io.gym_models",
    "read_problem": "io.models",
    "write_problem": "io.models",
    "ConRl": "learners.conrl",
    "Dope": "learners.dope",
    "EpsGreedy": "learners.eps_greedy",
    "OptCmdp": "learners.opt_cmdp",
    "PacedModel": "learners.paced_model",
    "PacedQ": "learners.paced_q",
    "Algorithm": "learners.plain",
    "Learner": "learners.plain",
    "Psrl": "learners.psrl",
    "Task": "learners.task",
    "TripleQ": "learners.triple_q",
    "UcbHcq": "learners.ucb_hcq",
    "UcbScq": "learners.ucb_scq",
    "Policy": "model.policy",
    "Problem": "model.problem",
    "Spec": "model.spec",
    "Fit": "offline.fit",
    "fit": "offline.fit",
    "Evaluation": "planning.plans",
    "Plan": "planning.plans",
    "evaluate": "planning.plans",
    "frontier": "planning.plans",
    "solve": "planning.plans",
    "Agent": "running.agent",
    "check_learner": "running.conformance",
    "learn": "running.learn",
    "Run": "running.run",
}

__all__ = [
    "Agent",
    "Algorithm",
    "BudgetExhausted",
    "Comparison",
    "ConRl",
    "Dope",
    "EpsGreedy",
    "Evaluation",
    "Fit",
    "Infeasible",
    "InputError",
    "Learner",
    "OptCmdp",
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
    "evaluate",
    "fit",
    "from_gymnasium",
    "frontier",
    "learn",
    "problems",
    "read_problem",
    "solve",
    "to_gymnasium",
    "write_problem",
]


def __getattr__(name: str) -> Any:
    if name == "problems":
        return importlib.import_module("budgetrl.problems")
    if name not in _HOMES:
        raise AttributeError(f"module 'budgetrl' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"budgetrl.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
