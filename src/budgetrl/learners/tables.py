"""What a learner makes of a whole table, whose rows are then priced together.

A row's *values* are its actions' expected rewards, with the value of what follows and a bonus for doubt.
Gumbel noise is added to them, in proportion to the doubt. So like rows try different actions, and each
action's probability is a softmax. The constants were chosen by trial, and no guarantee is proved.
"""

from typing import NamedTuple, cast

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.spec import worst_costs
from budgetrl.learners.features.learner import PacedFeaturesState
from budgetrl.learners.handover import policy_of
from budgetrl.learners.paced_model.estimate import estimate_of
from budgetrl.learners.paced_model.learner import PacedModelState
from budgetrl.learners.protocol import Forecasts, LearnerState
from budgetrl.learners.task import Task
from budgetrl.models.delayed import summary_with
from budgetrl.models.dynamics import Dynamics, layer, move_matrix
from budgetrl.planning.fleets import best_flows, grouped
from budgetrl.planning.induction import best_response
from budgetrl.policies.fleet import Fleet
from budgetrl.policies.policy import Policy
from budgetrl.policies.rule import OPTIMISM, appraised
from budgetrl.policies.strategy import Requests

_LISTED_NOISE, _FEATURE_NOISE = 0.15, 0.3  # of the doubt
_LEAST_NOISE = 1e-4  # of the values' range


class RestOfRun(NamedTuple):
    part: float  # of the whole run that comes after this table
    capacity: Array | None  # (H, M) of a fleet, with what is left of the present step's
    money: Array  # (M,) that the fleet may expect to spend from here on


class Valued(NamedTuple):
    """A actions in N rows."""

    payoffs: Array  # (1 + M, A, N) expected of this step
    values: Array  # (A, N)
    noise: Array  # (N,) the scale of the Gumbel noise


def values_tables(learner: LearnerState) -> bool:
    return isinstance(learner, PacedModelState | PacedFeaturesState)


def valued(
    learner: LearnerState, task: Task, forecasts: Forecasts, requests: Requests, rest: RestOfRun
) -> Valued:
    """The rows are episodes of one step, or a fleet's units."""
    steps, states, spent, offered, described = requests
    if isinstance(learner, PacedFeaturesState):
        found = appraised(learner.plan.rule, steps, states, spent, offered, described)
        values, payoffs = found.payoffs[0] + found.futures, found.payoffs
        noise, payoffs[0] = _FEATURE_NOISE / OPTIMISM * abs(payoffs[0] - found.rewards), found.rewards
    else:
        (model, doubt), step = learned_model(learner, task, forecasts), int(steps[0])
        means = np.dstack([model.reward[at := layer(model.cost, step)], model.cost[at]])
        worth, doubt = means[..., 0], rest.part**0.5 * doubt[at]
        if rest.capacity is not None:
            group, _ = grouped(step, states, offered, len(model.start))
            worth = best_flows(model, worst_costs(task.spec), rest.capacity, group, rest.money).values[0]
        payoffs, values, noise = (
            each.T[..., states] for each in (means, worth + doubt, _LISTED_NOISE * doubt)
        )
    least = _LEAST_NOISE * (np.ptp(values) or np.ptp(task.spec.reward_range) or 1.0)
    return Valued(payoffs, values, np.maximum(noise.mean(axis=0, where=offered.T), least))


def learned_model(learner: LearnerState, task: Task, forecasts: Forecasts) -> tuple[Dynamics, Array]:
    """paced-model's posterior mean in the user's units, and the (L, S, A) doubt about each pair's value.

    An action that was never tried is taken to cost its bound.
    """
    own, spec = cast(PacedModelState, learner), task.spec
    summary = summary_with(own.counts, spec, forecasts.delayed)
    _, scale, posterior, model = estimate_of(summary, spec, own.offers.available)
    visits, worst = summary.visits, worst_costs(spec)
    worst = worst if len(visits) > 1 else worst.max(axis=0)
    is_certain = (summary.lowest == summary.highest)[..., 1:].all(axis=(0, 1, 2))
    cost = np.where(is_certain, summary.highest[..., 1:], model.cost * scale.cost)
    cost = np.where(visits[..., None] > 0, np.minimum(cost, worst), worst)
    variances = posterior.variances[..., 0]
    if model.horizon > 1:
        prices, tries = own.plan.prices * scale.cost / scale.reward, visits + summary.pending + 1
        later, moves = best_response(model, 1, prices)[1][model.horizon // 2], move_matrix(model)
        spread = (moves @ later**2 - (moves @ later) ** 2).reshape(variances.shape).clip(0)
        variances = variances + (spread + later.var() / tries) / tries
    model = model._replace(reward=model.reward * scale.reward + scale.shift, cost=cost)
    return model, np.sqrt(variances) * scale.reward


def fleet_policy_of(learner: LearnerState, task: Task, forecasts: Forecasts, capacity: Array) -> Policy:
    """It does not explore, and keeps the (H, M) capacity alone."""
    policy, spec = policy_of(learner, task, forecasts), task.spec
    model = learned_model(learner, task, forecasts)[0] if isinstance(learner, PacedModelState) else None
    fleet = Fleet(policy._strategy, capacity, np.ascontiguousarray(worst_costs(spec)), model)
    return Policy(fleet, spec.states, spec.actions, spec.horizon, spec.cost_names)
