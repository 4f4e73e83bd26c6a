"""The result of `learn`, and its curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.model.policy import Policy


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """What a run earned, spent and learned.

    Attributes:
        total_reward: with the forfeit for whatever the budget left unplayed, where rewards can be negative.
        total_costs: (M,).
        episodes_played: those in which an action was taken.
        benchmark: the best expected reward an episode at the cap; None without a model.
        share: total_reward ÷ (episodes × benchmark); None without a budget or a model, or with negative rewards.
        policy: for deployment. It aims at the cap an episode, and never stops.
        curve: `{column: array}` at up to 100 episodes (docs/formats.md).
        stopped: None, or why the run ended early: "budget" or "interrupted".
        details: the learner's own figures, such as UCB-HCQ's stable time.
    """

    total_reward: float
    total_costs: Array
    episodes_played: int
    steps: int
    benchmark: float | None
    share: float | None
    stopped: str | None
    details: dict[str, float]
    policy: Policy = field(repr=False)
    curve: dict[str, Array] = field(repr=False)


def checkpoints(episodes: int) -> list[int]:
    """Even steps for a linear axis, and geometric ones for a logarithmic one."""
    points = np.concatenate([np.linspace(1, episodes, 50), np.geomspace(1, episodes, 50)])
    return sorted({min(round(point), episodes) for point in points.tolist()} | {episodes})


def curve_of(rows: list[Mapping[str, Any]], cost_names: Sequence[str]) -> dict[str, Array]:
    """Rows as columns. A figure with an entry for each of several costs gets a column `<figure>_<name>` each."""
    curve = {}
    for figure in rows[0]:
        values = np.array([row[figure] for row in rows])
        if values.ndim == 1 or len(cost_names) == 1:
            curve[figure] = values.ravel()
        else:
            curve.update({f"{figure}_{name}": values[:, i].copy() for i, name in enumerate(cost_names)})
    return curve
