"""What a learner is told: the task before the run, and the pace before each episode."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from budgetrl.base.checks import Array, require_memory
from budgetrl.base.errors import InputError
from budgetrl.base.jit import inlined
from budgetrl.base.streams import Role, stream
from budgetrl.model.spec import Spec, declared_mask, shape_of


@dataclass(frozen=True, eq=False)
class Task:
    """`budget` and `cost_limit` have one entry a cost, which is infinite where the cost is uncapped."""

    spec: Spec
    episodes: int
    budget: Array
    cost_limit: Array
    seed: int

    @property
    def cap(self) -> Array:
        """(M,) the mean cost an episode that meets both the budget and the limit."""
        return np.minimum(self.budget / self.episodes, self.cost_limit)


STARTED, EPISODES, OPEN = range(3)


class Pace(NamedTuple):
    """Where the run stands. The costs are (M,), for one episode, and infinite where uncapped."""

    clock: Array  # episodes STARTED, EPISODES planned in all, and episodes now OPEN
    cap: Array
    cost_limit: Array
    hard: Array  # the budget that is left, over the episodes that are left
    soft: Array  # the limit, less what repays any overspending so far


class Units(NamedTuple):
    """Learners divide by these, so that rewards lie in [−1, 1] and costs in [0, 1]. Nothing is shifted."""

    reward: float
    cost: Array  # (M,)
    least: float  # scaled reward
    most: float

    @classmethod
    def of(cls, spec: Spec) -> "Units":
        low, high = spec.reward_range
        reward = max(abs(low), abs(high)) or 1.0
        return cls(reward, np.where(spec.max_cost > 0, spec.max_cost, 1.0), low / reward, high / reward)


@inlined
def rounded(scaled: Any) -> Any:
    """To single precision. A change of units alters only the last bits, which must not break ties."""
    return np.float64(np.float32(scaled))


def best_returns(spec: Spec) -> Array:
    """(H + 1,) the most scaled reward that can be still to come, given that any step may be the last."""
    units = Units.of(spec)
    steps_left = np.arange(spec.horizon, -1, -1)
    bound = units.most * (steps_left if units.most > 0 else steps_left > 0)
    if spec.max_return is not None:
        bound[:-1] = np.minimum(bound[:-1], spec.max_return / units.reward)
    return rounded(bound)


def availability(spec: Spec) -> Array:
    """A fresh (L, S, A) mask, where L is H if the outcomes or the mask depend on the step, and else 1."""
    mask = declared_mask(spec)
    return np.broadcast_to(mask, shape_of(spec)).copy() if spec.time_varying else mask


def learner_stream(task: Task) -> Array:
    return stream(task.seed, Role.LEARNER)


def require_cap(task: Task, name: str) -> None:
    if np.isinf(task.cap).all():
        raise InputError(f"{name} needs a budget or a cost_limit")


def require_one_cap(task: Task, name: str) -> int:
    """The position of the only capped cost."""
    require_cap(task, name)
    if np.isfinite(task.cap).sum() > 1:
        raise InputError(f"{name} handles one capped cost, not several")
    return int(task.cap.argmin())


def require_tables(spec: Spec, tables: float) -> None:
    """Refuse a problem on which this many (H, S, A) tables would not fit."""
    horizon, states, actions = shape_of(spec)
    what = f"learning with a horizon of {horizon:,}, {states:,} states and {actions:,} actions"
    require_memory(what, 8.0 * tables * horizon * states * actions)
