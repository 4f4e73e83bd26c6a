"""What a learner is told: the task, and the bounds that follow from it."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from budgetrl.base.checks import Array, real, require_memory, whole_number
from budgetrl.base.errors import InputError
from budgetrl.base.jit import inlined
from budgetrl.base.streams import Role, stream
from budgetrl.core.actions import Range
from budgetrl.core.floors import Floors
from budgetrl.core.limits import Cap, Constraint, EpisodeCap, Limits
from budgetrl.core.spec import Spec, bounds_at_ends, declared_mask, never_ends, shape_of, worst_costs
from budgetrl.policies.spending_grid import Grid, fits, grid_within

Scaled = TypeVar("Scaled", float, Array)


@dataclass(frozen=True, eq=False)
class Task:
    """What a learner is told before a run.

    `budget`, `cost_limit` and `episode_budget` have one entry per cost, which is infinite where the cost is
    uncapped. Where the problem never ends, each step counts as an episode.
    """

    spec: Spec
    episodes: int
    budget: Array
    cost_limit: Array
    seed: int
    half_life: float = math.inf  # in episodes
    episode_budget: Array | None = None
    risk: float = 0.0  # the fraction of episodes that may pass `episode_budget`
    floors: tuple[Constraint, ...] = ()  # quotas, floors on costs and least returns

    @property
    def cap(self) -> Array:
        """(M,) the mean cost per episode that meets both the budget and the limit."""
        return np.minimum(self.budget / self.episodes, self.cost_limit)

    @property
    def mean_floors(self) -> Floors:
        """Per episode, over the whole run."""
        return Floors.of(self.floors, self.episodes)


def make_task(
    spec: Spec,
    episodes: int,
    *,
    seed: int = 0,
    half_life: float | None = None,
    risk: float | None = None,
    **caps: Cap,
) -> Task:
    """From a run's arguments."""
    return task_within(
        spec, episodes, Limits.of(_checked(spec).cost_names, spec.horizon, risk, **caps), seed, half_life
    )


def task_within(spec: Spec, episodes: int, limits: Limits, seed: int, half_life: float | None) -> Task:
    if half_life is not None and real("half_life", half_life, 0) == 0:
        raise InputError("half_life must be above 0; leave it out to forget nothing")
    cap = limits.episode_cap
    cheapest = bounds_at_ends(spec) if isinstance(spec.actions, Range) else worst_costs(spec)
    if cap.is_given and not (fits(np.zeros(()), cheapest[0], cap.hard) & declared_mask(spec)[0]).any():
        raise InputError(
            "every action may cost more than episode_budget, so none could be taken. Declare tighter bounds "
            "in max_cost and action_max_costs, or allow some episodes to go over with risk"
        )
    return Task(
        spec,
        whole_number("episodes", episodes),
        limits.cap("budget"),
        limits.cap("cost_limit"),
        whole_number("seed", seed, 0),
        math.inf if half_life is None else float(half_life),
        *cap,
        limits.floors,
    )


def _checked(spec: object) -> Spec:
    if not isinstance(spec, Spec):
        raise InputError(f"expected a Spec, such as problem.spec, not {spec!r}")
    return spec


def run_length(spec: Spec, episodes: float | None, steps: float | None) -> int | None:
    """In episodes. Where the problem never ends, each step counts as one."""
    if not never_ends(_checked(spec).horizon):
        if steps is not None:
            raise InputError(
                f"steps is for a problem that never ends. With a horizon of {spec.horizon}, give episodes, "
                f"or make it horizon=math.inf"
            )
        return None if episodes is None else whole_number("episodes", episodes)
    if episodes is not None:
        raise InputError("this problem never ends, so give the length of the run as steps, not episodes")
    return None if steps is None else whole_number("steps", steps)


def required_length(spec: Spec, episodes: float | None, steps: float | None) -> int:
    if (length := run_length(spec, episodes, steps)) is None:
        raise InputError(f"give the length of the run as {length_word(spec)}")
    return length


def length_word(spec: Spec) -> str:
    return "steps" if never_ends(spec.horizon) else "episodes"


def limits_of(task: Task) -> Limits:
    caps = {"budget": task.budget, "cost_limit": task.cost_limit, "episode_budget": task.episode_budget}
    return Limits.of(task.spec.cost_names, task.spec.horizon, task.risk or None, **caps).updated(task.floors)


def episode_cap(task: Task) -> EpisodeCap:
    given = task.episode_budget
    return EpisodeCap(np.full(len(task.budget), np.inf) if given is None else given, task.risk)


def spending_grid(task: Task, costs_seen: Array, most: float, most_if_exact: float) -> Grid:
    """As `grid_within`, for the (N, M) costs so far and, if possible, the declared bounds too."""
    spec = task.spec
    with_bounds = np.vstack([costs_seen, worst_costs(spec).reshape(-1, len(spec.cost_names))])
    cap = episode_cap(task).binding(spec.horizon * spec.max_cost)
    return grid_within(cap, [with_bounds, costs_seen], most, most_if_exact)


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
def rounded(scaled: Scaled) -> Scaled:
    """To single precision. A change of units alters only the last bits, which must not break ties."""
    # Before NumPy 2.4, np.float64(…) would turn an array of one entry into a number.
    return np.float32(scaled) * np.float64(1)  # type: ignore[return-value]


def best_returns(spec: Spec) -> Array:
    """(H,) the most reward that can be still to come at each step, given that any step may be the last."""
    most = spec.reward_range[1]
    bound = most * (np.arange(spec.horizon, 0, -1) if most > 0 else np.ones(spec.horizon))
    return bound if spec.max_return is None else np.minimum(bound, spec.max_return)


def learner_stream(task: Task) -> Array:
    return stream(task.seed, Role.LEARNER)


def require_cap(task: Task, name: str) -> None:
    if np.isinf(task.cap).all() and not episode_cap(task).is_given and not task.floors:
        raise InputError(f"{name} needs a budget or a cost_limit, or else an episode_budget")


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
