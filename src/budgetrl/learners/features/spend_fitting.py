"""paced-features under a cap on every episode.

Payoffs and moves are regressed once, whatever has been spent. This file adds how costs scatter around their
predictions. The moves between levels of spending then follow by arithmetic.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import kernel
from budgetrl.core.spec import worst_costs
from budgetrl.core.steps import Steps
from budgetrl.learners.task import Task, spending_grid
from budgetrl.models.fitting import with_step
from budgetrl.policies.rule import Rule
from budgetrl.policies.spend_model import NOT_FOLLOWED, SpendModel, find_next_levels
from budgetrl.policies.spending_grid import levels
from budgetrl.regression.predictor import predicted

_LEVELS, _EXACT_LEVELS = 24, 48
_EDGES = np.array([0, 0.15, 0.5, 0.85, 0.97, 1])  # of the quantiles whose means are the ratios
_RATIO_ROWS, _OWN_RATIOS = 3000, 30  # the newest rows in all, and the fewest for an action to have its own


def spend_model(task: Task, rule: Rule, table: Steps) -> SpendModel:
    """`table` is in the order of arrival."""
    spec, table = task.spec, table.take(slice(-_RATIO_ROWS, None))
    if not len((grid := spending_grid(task, table.payoffs[:, 1:], _LEVELS, _EXACT_LEVELS)).cap):
        return NOT_FOLLOWED
    floor, actions = rule.payoffs.floor, len(spec.actions)
    excess = table.payoffs - floor.T[table.action]
    outputs = _outputs(rule, with_step(spec, table.features, table.step)).reshape(-1, len(floor) + 1, actions)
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


def _outputs(rule: Rule, inputs: Array) -> Array:
    predictor = rule.payoffs.predictor
    return np.ascontiguousarray(predicted(predictor, inputs, predictor.scratch()).T)


def next_levels(rule: Rule, inputs: Array, amounts: Array) -> tuple[Array, Array]:
    """(N, amounts, A, branches) levels and chances, for N states at each of the (amounts, M)."""
    shape = len(inputs), len(amounts), rule.payoffs.floor.shape[1], rule.spending.most_branches()
    reached, chances = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    used = _fill_levels(rule.spending, rule.payoffs.floor, _outputs(rule, inputs), amounts, reached, chances)
    return np.ascontiguousarray(reached[..., :used]), np.ascontiguousarray(chances[..., :used])


@kernel
def _fill_levels(
    model: SpendModel, floor: Array, outputs: Array, amounts: Array, reached: Array, chances: Array
) -> int:
    used = 1
    for point in range(len(outputs)):
        for level in range(len(amounts)):
            for action in range(floor.shape[1]):
                at = point, level, action
                found = find_next_levels(
                    model, floor, outputs[point], action, amounts[level], reached[at], chances[at]
                )
                chances[at][found:] = 0
                used = max(used, found)
    return used


def first_step_risks(rule: Rule, inputs: Array, steps: Array) -> tuple[Array, Array]:
    """(A, N) the chance that each action takes a new episode over the cap, and whether it fits."""
    model = rule.spending
    reached, chances = next_levels(rule, inputs, np.zeros((1, len(model.grid.cap))))
    fitting = model.grid.fitting(model.worst)[np.minimum(steps, len(model.worst) - 1), 0]
    return (chances * (reached == levels(model.grid) - 1)).sum(axis=3)[:, 0].T, fitting.T
