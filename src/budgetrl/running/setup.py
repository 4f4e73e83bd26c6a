"""What `learn` and `Agent` both begin with: a checked task and a learner, warm if a log is given."""

from typing import Any

import numpy as np

from budgetrl.base.checks import Array, whole_number
from budgetrl.base.errors import InputError
from budgetrl.base.jit import step_kernel
from budgetrl.learners import registry
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import Task
from budgetrl.model.caps import Cap, cap_array
from budgetrl.model.spec import Spec
from budgetrl.running.ledger import Ledger

_BATCH = 2**16  # rows between chances to make room, and to notice Ctrl-C


def make_task(spec: Spec, episodes: int, budget: Cap, cost_limit: Cap, seed: int) -> Task:
    if not isinstance(spec, Spec):
        raise InputError(f"expected a Spec, such as problem.spec, not {spec!r}")
    return Task(
        spec,
        whole_number("episodes", episodes),
        cap_array("budget", budget, spec.cost_names),
        cap_array("cost_limit", cost_limit, spec.cost_names),
        whole_number("seed", seed, 0),
    )


def make_ledger(task: Task, algorithm: Algorithm) -> Ledger:
    return Ledger.opening(task, getattr(algorithm, "reserves_max_cost", False))


def make_learner(task: Task, algorithm: Algorithm, warm_start: Any) -> Any:
    """A log's costs were paid before the run, so they are not charged to its budget."""
    learner: Any = registry.start(algorithm, task)
    if warm_start is None:
        return learner
    from budgetrl.io.logs import read_log_for

    columns = read_log_for(warm_start, task.spec)
    for start in range(0, len(columns[0]), _BATCH):
        batch = tuple(column[start : start + _BATCH].copy() for column in columns)
        if hasattr(learner, "counts"):
            learner = learner._replace(counts=learner.counts.with_room(len(batch[0])))
        step_kernel(_replay, learner, *batch)(learner, *batch)
    return learner


def _replay(
    learner: Any,
    step: Array,
    state: Array,
    action: Array,
    reward: Array,
    cost: Array,
    reached: Array,
    ended: Array,
) -> None:
    for i in range(len(step)):
        at = np.int64(step[i]), np.int64(state[i]), np.int64(action[i])
        learner.observe(at[0], at[1], at[2], reward[i], cost[i], np.int64(reached[i]), ended[i])
