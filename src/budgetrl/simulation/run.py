"""The result of `learn`, and its curve."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.results import Reportable
from budgetrl.core.problem import Problem
from budgetrl.launch.gain import Gain
from budgetrl.learners.task import Task
from budgetrl.policies.origins import StepSample
from budgetrl.policies.policy import Policy

# A row of the curve: whole numbers, floats and (M,) arrays by name.
Figures = dict[str, Any]


class RunSettings(NamedTuple):
    problem: Problem | str  # or an environment's name
    task: Task
    algorithm: str
    settings: dict[str, object]
    warm_start: str | None
    prices: Array | None = None  # of the optimum
    sample: StepSample | None = None  # of an environment's states, if they are features


@dataclass(frozen=True, eq=False, kw_only=True)
class Run(Reportable):
    """What a run of `learn` earned, spent and learned.

    Attributes:
        total_reward: the sum over the run. Where rewards can be negative, an episode that the budget left
            unplayed counts as one under the worst policy.
        total_costs: the sum of each cost.
        episodes_played: how many episodes began. Where the problem never ends, each step counts as one.
        episodes_exhausted: how many were ended because no action fitted `episode_budget`.
        episodes_over: how many cost more than `episode_budget`, as `risk` allows.
        steps: how many actions were taken.
        benchmark: the best expected reward per episode at the cap, or None if there is no model.
        share: total_reward ÷ (episodes × benchmark). It is None without a hard cap or a model, and where
            rewards can be negative.
        policy: the `Policy` to deploy. It aims at the cap per episode, and no budget stops it.
        curve: `{column: array}`, the run's figures at up to 100 points. docs/formats.md lists the columns.
        stopped: None, or why the run ended early: "budget" or "interrupted".
        details: the learner's own figures, such as UCB-HCQ's stable time.
        gain: with a `baseline`, what the run gained over it per episode, as in `Agent.status`.
    """

    total_reward: float
    total_costs: Array
    episodes_played: int
    episodes_exhausted: int = 0
    episodes_over: int = 0
    steps: int
    benchmark: float | None
    share: float | None
    stopped: str | None
    details: dict[str, float]
    gain: Gain | None = None
    policy: Policy = field(repr=False)
    curve: dict[str, Array] = field(repr=False)


def checkpoints(episodes: int) -> list[int]:
    """Even steps for a linear axis, and geometric ones for a logarithmic one."""
    points = np.concatenate([np.linspace(1, episodes, 50), np.geomspace(1, episodes, 50)])
    return sorted({min(round(point), episodes) for point in points.tolist()} | {episodes})


def curve_of(rows: list[Figures], cost_names: Sequence[str]) -> dict[str, Array]:
    curve = {}
    for figure in rows[0]:
        values = np.array([row[figure] for row in rows])
        if values.ndim == 1:
            curve[figure] = values
        for i, name in enumerate(cost_names) if values.ndim > 1 else ():
            curve[column_of(figure, name, cost_names)] = values[:, i].copy()
    return curve


def column_of(figure: str, cost: str, cost_names: Sequence[str]) -> str:
    """A figure that has an entry for each of several costs gets a column `<figure>_<cost>` for each."""
    return figure if len(cost_names) == 1 else f"{figure}_{cost}"
