"""What a learner hands over, as a `Policy` with the spec's labels that keeps the cap per episode."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.limits import EpisodeCap
from budgetrl.core.spec import Spec, declared_mask, features_of, listed_states, worst_costs
from budgetrl.policies.choices import Choices, ChoicesByLevel
from budgetrl.policies.feature_policy import FeaturePolicy
from budgetrl.policies.policy import Policy
from budgetrl.policies.rule import PricedRule
from budgetrl.policies.spending_grid import Grid, grid_within, levels

Deployed = Choices | ChoicesByLevel | PricedRule
_FEWEST_LEVELS, _MOST_LEVELS, _MOST_CELLS = 16, 256, 1e7


def policy_for(spec: Spec, cap: EpisodeCap, deployed: Deployed) -> Policy:
    if isinstance(deployed, PricedRule):
        axes = features_of(spec), spec.actions, spec.horizon
        return FeaturePolicy(deployed, *axes, declared_mask(spec)[:, 0], spec.time_varying, spec.cost_names)
    choices, grid = _at_every_level(deployed, spec, cap) if isinstance(deployed, Choices) else deployed
    if len(grid.cap):
        choices = _with_fitting_actions(choices, grid, spec, is_hard=not cap.risk)
    return Policy(choices, listed_states(spec), spec.actions, spec.horizon, grid, spec.cost_names)


def _at_every_level(choices: Choices, spec: Spec, cap: EpisodeCap) -> ChoicesByLevel:
    """For a learner that did not plan with the cap, and was held to it by the account."""
    if not cap.is_given:
        return ChoicesByLevel(choices, Grid.none())
    most = np.clip(_MOST_CELLS / choices.actions.size, _FEWEST_LEVELS, _MOST_LEVELS)
    worst = worst_costs(spec).reshape(-1, len(cap.budget))
    grid = grid_within(cap.binding(spec.horizon * spec.max_cost), [worst], most, most)
    if len(
        grid.cap
    ):  # Real costs may be far below their bounds, so each unit is divided as far as there is room.
        parts = max(int((most / levels(grid)) ** (1 / np.isfinite(grid.cap).sum())), 1)
        grid = Grid.of(grid.cap, grid.unit / parts)
    return ChoicesByLevel(Choices(*(each.repeat(levels(grid), axis=1) for each in choices)), grid)


def _with_fitting_actions(choices: Choices, grid: Grid, spec: Spec, is_hard: bool) -> Choices:
    """Where none of the policy's own actions fits, it takes the cheapest that does, if any."""
    worst, count = worst_costs(spec), levels(grid)
    fitting: Array = declared_mask(spec)[:, :, None] & (grid.fitting(worst) | (not is_hard))
    dearness = np.where(fitting, (worst / grid.unit).sum(axis=-1)[:, :, None], np.inf)
    fitting, dearness = (each.reshape(len(each), each.shape[1] * count, -1) for each in (fitting, dearness))
    actions = choices.actions.copy()
    weights = choices.weights * np.take_along_axis(fitting, choices.actions, 2)
    total = weights.sum(axis=2)
    falls_back = (total == 0) & fitting.any(axis=2)
    weights /= np.where(total > 0, total, 1)[..., None]
    actions[..., 0] = np.where(falls_back, dearness.argmin(axis=2), actions[..., 0])
    weights[..., 0] += falls_back
    return Choices(actions, weights)
