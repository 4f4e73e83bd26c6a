"""The payoffs of actions that a request describes, by their features, their bounds or the user's predictions.

Each action is then a row of its own for the `PayoffModel`: the state's inputs, and after them the action's.
Two things are added to that model's *own* estimate:

    own cost = (the request's bound ÷ the declared one)·(the model's cost), if costs follow their bounds
    payoff = w·own + (1 − w)·(intercept + slope·prediction)

The line starts as the prediction itself, and learns its bias. The weight w starts at 0, and is the one that
would have predicted best, with the own model charged for its degrees of freedom (stacking by Mallows' Cp).
"""

import math
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.core.request import Steps
from budgetrl.core.spec import Spec, action_columns, state_categories, worst_costs
from budgetrl.models.fitting import EVENT, SIZE, Experience, Fitter, model_inputs
from budgetrl.models.payoffs import PayoffModel
from budgetrl.regression.predictor import Draws, Scratch, linked, sum_draws, take_row

_SWEEPS = 6
_FIRST_BIAS, _FIRST_SLOPE = 0.2, 0.2  # prior deviations of a line: of the outcomes' spread, and from 1
_STACKING_PULL = 4.0  # degrees of freedom, towards the first weight
_TIGHT = 0.5  # of the mean paid cost
_TAKES_OVER = 300  # rows without a prediction, after which the own model starts with half of the weight
_LEAST_EXPLORED = 0.2  # of the own model's uncertainty, however good the predictions look


class ActionModel(NamedTuple):
    """How a `PayoffModel` is applied to a request's action features."""

    layout: Array  # where they begin among the inputs, and where their bounds and predictions do; or empty
    scales: Array  # (2, M, A): 1 ÷ the declared bound if the cost follows it, or 0; and the mean factor
    lines: Array  # (1 + S, 2, 1 + M, A) intercepts and slopes: their means, and then draws
    own_weights: Array  # (2, 1 + M) of the own model's mean, and of its draws' deviations


UNDESCRIBED = ActionModel(
    np.zeros(0, np.int64), np.zeros((0, 0, 0)), np.zeros((0, 0, 0, 0)), np.zeros((0, 0))
)


@inlined
def is_described(model: ActionModel, inputs: Array, action_features: Array) -> bool:
    """Whether a request's actions need a row each."""
    return len(model.layout) > 0 and (len(action_features) > 0 or len(inputs) > model.layout[0])


@inlined
def find_described_payoffs(
    own: PayoffModel,
    model: ActionModel,
    inputs: Array,
    action_features: Array,
    actions: int,
    scratch: Scratch,
    sums: Array,
    payoffs: Array,
) -> None:
    """Fill the first `actions` of the (1 + S, 1 + M, K) `payoffs`. `inputs` has the state's, and room."""
    first, bounds_at, expected_at = model.layout[0], model.layout[1], model.layout[2]
    predictor, (count, arms), is_told = own.predictor, own.floor.shape, len(action_features) > 0
    for k in range(actions):
        for j in range(len(inputs) - first):
            inputs[first + j] = action_features[k, j] if is_told else np.nan
        take_row(predictor, inputs, scratch, first if k else 0)
        arm = k if arms > 1 else 0
        sum_draws(predictor, arm, arms, scratch, sums)
        for draw in range(len(payoffs)):
            at = draw * (1 + count)
            event = linked(predictor, scratch, arm, sums[at])
            for i in short_range(count):
                amount = event * linked(predictor, scratch, (1 + i) * arms + arm, sums[at + 1 + i])
                payoffs[draw, i, k] = own.floor[i, arm] + (max(amount, 0.0) if i else amount)
        for i in short_range(count):
            bound = action_features[k, bounds_at + i - 1] if is_told and i else np.nan
            prediction = action_features[k, expected_at + i] if is_told else np.nan
            factor = _factor(model.scales, i - 1, arm, bound) if i else 1.0
            _combine(model, i, arm, factor, bound, prediction, payoffs[:, i, k])


@inlined
def _factor(scales: Array, cost: int, arm: int, bound: float) -> float:
    if bound != bound:
        return scales[1, cost, arm]
    return bound * scales[0, cost, arm] if scales[0, cost, arm] > 0 else 1.0


@inlined
def _combine(
    model: ActionModel, i: int, arm: int, factor: float, bound: float, prediction: float, draws: Array
) -> None:
    """In place, from the own model's (1 + S,) `draws` of payoff i."""
    own, weight, spread = factor * draws[0], model.own_weights[0, i], model.own_weights[1, i]
    for draw in range(len(draws)):
        value = factor * draws[draw]
        if prediction == prediction:
            line = model.lines[draw, 0, i, arm] + model.lines[draw, 1, i, arm] * prediction
            value = weight * own + spread * (value - own) + (1 - weight) * line
        value = max(value, 0.0) if i else value
        draws[draw] = bound if value > bound else value


def at_declared_bounds(experience: Experience) -> tuple[Experience, Array]:
    """With the costs that the own model is fitted to, and the `scales`. A bound of 0 makes a cost unknown."""
    spec, steps, weight = experience.spec, experience.steps, experience.inputs.weight
    bounds, declared = _bounds(spec, steps), worst_costs(spec).max(axis=(0, 1)).T
    scales = np.array([np.divide(1, declared, out=0 * declared, where=declared > 0), 1 + 0 * declared])
    payoffs, arms = steps.payoffs.copy(), declared.shape[1]
    for i, (costs, own) in enumerate(zip(steps.payoffs.T[1:], bounds.T, strict=True)):
        if np.isnan(own).all():
            continue
        scales[0, i] *= _follows(costs, own, steps.action)
        factors = _factors(scales[0, i], steps.action, own, np.ones(arms))
        scaled = costs / np.where(factors > 0, factors, np.nan)
        payoffs[:, 1 + i] = np.minimum(
            scaled, declared[i, steps.action]
        )  # A slip must not become an outlier.
        totals = (np.bincount(steps.action, weight * each, arms) for each in (factors, 1))
        scales[1, i] = np.divide(*(each + 1e-9 for each in totals))
    return experience._replace(steps=steps._replace(payoffs=payoffs)), scales


def _bounds(spec: Spec, steps: Steps) -> Array:
    return steps.action_features[:, action_columns(spec).bounds]


def _factors(per_bound: Array, action: Array, bounds: Array, usual: Array) -> Array:
    factors = np.where(per_bound[action] > 0, bounds * per_bound[action], bounds > 0)
    return np.where(np.isnan(bounds), usual[action], factors)


def _follows(costs: Array, bounds: Array, action: Array) -> bool:
    """Whether, action by action, the paid costs vary less as parts of their bounds than by themselves.

    They must follow, too, if some bound leaves no room for its action's usual cost, as a low bid does.
    """
    is_paid = (costs > 0) & (bounds > 0)
    paid, times = (np.bincount(action, is_paid * each) for each in (costs, 1))
    if ((bounds > 0) & (bounds * times[action] < _TIGHT * paid[action])).any():
        return True
    action, logs = action[is_paid], np.log([costs[is_paid], costs[is_paid] / bounds[is_paid]])
    counts = np.bincount(action)[action]
    plain, relative = (((each - np.bincount(action, each)[action] / counts) ** 2).sum() for each in logs)
    return bool(relative <= plain + 1e-9)


def own_means(spec: Spec, own: PayoffModel, model: ActionModel, steps: Steps) -> Array:
    """(N, 1 + M) the own model's, for the actions that were taken."""
    width = own.predictor.basis.width
    inputs = model_inputs(spec, steps, width > steps.features.shape[1] + spec.time_varying)[:, :width]
    means = own.means(inputs)[:, steps.action, np.arange(len(inputs))].T
    for i, bounds in enumerate(_bounds(spec, steps).T if len(model.layout) else ()):
        means[:, 1 + i] *= _factors(model.scales[0, i], steps.action, bounds, model.scales[1, i])
    return means


def fit_action_model(
    experience: Experience, own: PayoffModel, scales: Array, fit: Fitter, draws: Draws
) -> ActionModel:
    """`fit` has just made the own model."""
    spec, steps, weight = experience.spec, experience.steps, experience.inputs.weight
    columns, (count, arms) = action_columns(spec), own.floor.shape
    layout = np.array([len(state_categories(spec)) + spec.time_varying, *(c.start for c in columns[2:])])
    model = ActionModel(layout, scales, np.zeros((1 + draws.number, 2, count, arms)), np.zeros((2, count)))
    predictions = steps.action_features[:, columns.expected]
    means = predictions if np.isnan(predictions).all() else own_means(spec, own, model, steps)
    model.lines[:, 1] = 1.0
    for i, is_given in enumerate(~np.isnan(predictions.T)):
        without = weight[~is_given].sum()
        model.own_weights[:, i] = first_weight = without / (without + _TAKES_OVER)
        if is_given.any():
            rows = _Predicted(
                *(each[is_given] for each in (predictions[:, i], steps.payoffs[:, i], weight, steps.action))
            )
            model.lines[:, :, i], line_degrees = _lines(rows, i > 0, arms, draws)
            intercept, slope = model.lines[0, :, i][:, rows.action]
            degrees = (fit.degrees.get((EVENT, 0), 0) + fit.degrees.get((SIZE, i), 0)) * is_given.mean()
            line = intercept + slope * rows.prediction
            stacked = _stacked(rows, means[is_given, i], line, degrees - line_degrees, first_weight, i > 0)
            model.own_weights[:, i] = stacked, max(stacked, 1 - np.clip(slope.mean(), 0, 1))
    model.own_weights[1].clip(_LEAST_EXPLORED, out=model.own_weights[1])
    return model


class _Predicted(NamedTuple):
    """N outcomes of one payoff."""

    prediction: Array
    outcome: Array
    weight: Array
    action: Array


def _lines(rows: _Predicted, is_cost: bool, arms: int, draws: Draws) -> tuple[Array, float]:
    """(1 + S, 2, A), with their degrees of freedom.

    A line's departure from the prediction is the sum of one that all actions share and one of the action's
    own, each with a prior variance that the evidence sets. A cost's has no intercept, so that it stays right
    for small costs, and its noise grows with its size.
    """
    prediction, outcome, weight, action = rows
    center = 0.0 if is_cost else prediction.mean()
    weight = weight / (prediction / (prediction.mean() or 1) + 0.01) if is_cost else weight
    # Each effect: whether it is a slope, its column, each row's group, and the number of groups.
    slopes = [(1, prediction - center)] if is_cost else [(0, 1 + 0 * prediction), (1, prediction - center)]
    groupings = [(0 * action, 1), (action, arms)][: 1 + (arms > 1)]
    effects = [(*each, *groups) for groups in groupings for each in slopes]
    first = [
        _FIRST_SLOPE**2 if slope else (_FIRST_BIAS * outcome.std()) ** 2 + 1e-300 for slope, *_ in effects
    ]
    priors, residual = list(first), outcome - prediction
    means, variances = ([np.zeros(size) for *_, size in effects] for _ in range(2))
    for _ in range(_SWEEPS):
        noise = (weight @ residual**2 + outcome.var() + prediction.var()) / (len(weight) + 1) + 1e-300
        degrees = 0.0
        for j, (_, column, group, size) in enumerate(effects):
            residual = residual + means[j][group] * column
            information, score = (
                np.bincount(group, weight * column * each, size) for each in (column, residual)
            )
            variances[j] = noise / (information + noise / priors[j])
            means[j] = score * variances[j] / noise
            residual = residual - means[j][group] * column
            degrees += (settled := information @ variances[j] / noise)
            priors[j] = (means[j] @ means[j] + first[j]) / (settled + 1)
    lines = np.zeros((1 + draws.number, 2, arms))
    for (slope, *_), mean, variance in zip(effects, means, variances, strict=True):
        normal = np.vstack([0 * mean, draws.rng.standard_normal((draws.number, len(mean)))])
        lines[:, slope] += mean + draws.spread * np.sqrt(variance) * normal
    lines[:, 0] -= center * lines[:, 1]
    lines[:, 1] += 1
    return lines, degrees


def _stacked(rows: _Predicted, own: Array, line: Array, degrees: float, first: float, is_cost: bool) -> float:
    """The own model's weight, given by how many `degrees` of freedom it has more than the line."""
    size = abs(own) + abs(line)
    weight = rows.weight / (size / (size.mean() or 1) + 0.01) if is_cost else rows.weight
    errors, difference = rows.outcome - line, own - line
    noise = weight @ errors**2 / rows.weight.sum()
    gain = weight @ (errors * difference) - noise * (max(degrees, 0) - _STACKING_PULL * first)
    room = weight @ difference**2 + _STACKING_PULL * noise
    return min(max(gain / room, 0.0), 1.0) if room > 0 and math.isfinite(gain) else first
