"""A learner's policy, with what it needs to keep the cap on a table of one-step episodes."""

from typing import cast

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.features import Features
from budgetrl.core.spec import worst_costs
from budgetrl.learners.paced_q import PacedQState
from budgetrl.learners.protocol import Forecasts, LearnerState, ModelBased, Tabular
from budgetrl.learners.task import Task, episode_cap
from budgetrl.models.delayed import summary_with
from budgetrl.policies.deployed import policy_for
from budgetrl.policies.policy import Policy, with_terms
from budgetrl.policies.table_terms import Options, TableTerms


def policy_of(learner: LearnerState, task: Task, forecasts: Forecasts) -> Policy:
    policy = policy_for(task.spec, episode_cap(task), learner.deploy(task, forecasts))
    if task.spec.horizon != 1:
        return policy
    terms = TableTerms(task.cap, np.ones(len(task.cap)))
    if isinstance(task.spec.states, Features):
        return with_terms(policy, terms)
    learner = cast(Tabular, learner)
    if isinstance(learner, ModelBased):
        seen = summary_with(learner.counts, task.spec, forecasts.delayed)
        known = seen.visits[0], seen.means[0], seen.variances[0, ..., 0]
    elif isinstance(learner, PacedQState):
        (visits, noise), units = learner.cells[0].T[:2], np.append(learner.units.reward, learner.units.cost)
        known = visits.T, learner.cells[0, ..., -len(units) :] * units, noise.T * units[0] ** 2
    else:  # It keeps no estimate of an action's reward and costs, so they are taken at their worst.
        shape = learner.offers.available.shape[1:]
        known = np.zeros(shape), np.zeros((*shape, 1 + len(task.cap))), np.zeros(shape)
    return with_terms(policy, terms._replace(listed=_options(*known, learner.offers.available[0], task)))


def _options(visits: Array, means: Array, variances: Array, available: Array, task: Task) -> Options:
    """From (S, A) outcomes, their (S, A, 1 + M) means and the (S, A) variances of their rewards.

    Each pair gets one more outcome: the lowest mean reward anywhere, and its action's highest mean costs.
    """
    worst, is_tried = worst_costs(task.spec)[0], (visits > 0)[..., None]
    highest = means[..., 1:].max(axis=0, where=is_tried, initial=0)
    bad = np.empty(means.shape)
    bad[..., 0] = means[..., :1].min(where=is_tried, initial=task.spec.reward_range[1])
    bad[..., 1:] = np.where(is_tried.any(axis=0), np.minimum(highest, worst), worst)
    payoffs = means + (bad - means) / (1 + visits[..., None])
    is_open = available & (worst <= episode_cap(task).budget).all(axis=2)
    return Options(payoffs.T, np.where(is_open, np.sqrt(variances.clip(0) / np.maximum(visits, 1)), np.inf).T)
