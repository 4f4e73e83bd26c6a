"""paced-features under a cap on every episode.

Payoffs and moves are regressed once, whatever has been spent. This file adds how costs scatter around their
predictions. The moves between levels of spending then follow by arithmetic.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.spec import worst_costs
from budgetrl.core.steps import Steps
from budgetrl.learners.task import Task, spending_grid
from budgetrl.models.fitting import with_step
from budgetrl.policies.rule import PricedRule
from budgetrl.policies.spend_model import NOT_FOLLOWED, SpendModel, size_outputs

_LEVELS, _EXACT_LEVELS = 24, 48
_EDGES = np.array([0, 0.15, 0.5, 0.85, 0.97, 1])  # of the quantiles whose means are the ratios
_RATIO_ROWS, _OWN_RATIOS = 3000, 30  # the newest rows in all, and the fewest for an action to have its own


def spend_model(task: Task, rule: PricedRule, table: Steps) -> SpendModel:
    """`table` is in the order of arrival."""
    spec, table = task.spec, table.take(slice(-_RATIO_ROWS, None))
    if not len((grid := spending_grid(task, table.payoffs[:, 1:], _LEVELS, _EXACT_LEVELS)).cap):
        return NOT_FOLLOWED
    floor, actions = rule.payoffs.floor, len(spec.actions)
    excess = table.payoffs - floor.T[table.action]
    outputs = size_outputs(rule.payoffs, with_step(spec, table.features, table.step))
    outputs = outputs.reshape(-1, len(floor) + 1, actions)
    event, _, *sizes = outputs[np.arange(len(excess)), :, table.action].T
    ratios = np.ones((len(_EDGES) - 1, actions, len(sizes)))
    happened = (excess != 0).any(axis=1) | (event == 1)
    for i, size in enumerate(sizes):
        known = happened & (size > 0)
        ratio, action = excess[known, 1 + i] / size[known], table.action[known]
        for each in range(actions if known.any() else 0):
            own = ratio[action == each]
            ratios[:, each, i] = _quantile_means(own if len(own) >= _OWN_RATIOS else ratio)
    if np.ptp(ratios, axis=0).max() < 1e-6:
        ratios = ratios[:1]
    shares = np.diff(_EDGES) if len(ratios) > 1 else np.ones(1)
    return SpendModel(grid, ratios, shares, np.zeros(1), worst_costs(spec)[:, 0] * (not task.risk))


def _quantile_means(values: Array) -> Array:
    totals = np.append(0, np.sort(values).cumsum()) / len(values)
    return np.diff(np.interp(_EDGES, np.linspace(0, 1, len(totals)), totals)) / np.diff(_EDGES)
