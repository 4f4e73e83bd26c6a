"""What each action would earn and cost if it were always taken, by a one-step learner's own model."""

import msgspec
import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.spec import Spec, worst_costs
from budgetrl.models.counts import MEAN, SQUARES, WEIGHT, Counts
from budgetrl.models.payoffs import PayoffModel


class ActionMeans(msgspec.Struct, frozen=True):
    means: list[list[float]]  # (A, 1 + M)
    errors: list[list[float]]  # like those: standard errors
    spread: float  # the standard deviation of one reward
    made_at: float = 0.0  # the run's progress

    @classmethod
    def of(cls, means: Array, errors: Array, spread: float) -> "ActionMeans":
        return cls(means.tolist(), errors.tolist(), float(spread))


def of_counts(counts: Counts, spec: Spec) -> ActionMeans | None:
    """An action that was never tried in a state may have any payoff there."""
    visits, payoffs = counts.visits[0] / counts.aging[WEIGHT], counts.payoffs[0]
    if not visits.any():
        return None
    shares, tries = visits.sum(axis=1) / visits.sum(), visits[..., None]
    bounds = worst_costs(spec)[0]
    widths = np.concatenate([np.full((*visits.shape, 1), np.ptp(spec.reward_range)), bounds], axis=2)
    middles = widths / 2 + np.append(spec.reward_range[0], 0 * spec.max_cost)
    means, squares = (
        np.where(tries > 0, payoffs[..., MEAN], middles),
        payoffs[..., SQUARES] / counts.aging[WEIGHT],
    )
    # One outcome at the far end of the range is added, and each state's variance leans on its action's.
    pooled = (squares.sum(axis=0) + widths.max(axis=0) ** 2 / 4) / ((tries - 1).clip(0).sum(axis=0) + 1)
    variances = np.maximum(squares / tries.clip(1), pooled) / tries.clip(1e-9) * (tries > 0)
    errors = (
        np.sqrt(np.tensordot(shares**2, variances, 1)) + np.tensordot(shares, widths * (tries == 0), 1) / 6
    )
    rewards = means[..., 0] - np.average(means[..., 0], weights=visits)
    spread = np.sqrt((squares[..., 0] + visits * rewards**2).sum() / visits.sum())
    return ActionMeans.of(np.tensordot(shares, means, 1), errors, spread)


def of_model(model: PayoffModel, states: Array, draw_spread: float, rewards: Array) -> ActionMeans:
    """Over a sample of (N, d) states. The model's draws lie `draw_spread` as far out as its posterior's."""
    draws = model.draws(states).transpose(0, 2, 1, 3)
    means = draws.mean(axis=3)
    doubt = ((means[1:] - means[0]) ** 2).mean(axis=0) / draw_spread**2
    return ActionMeans.of(
        means[0], np.sqrt(doubt + draws[0].var(axis=2) / len(states)), np.nanstd(rewards).item()
    )
