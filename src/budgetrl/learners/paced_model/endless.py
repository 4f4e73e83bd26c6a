"""paced-model where the problem never ends: its plan is one stationary policy.

Policy iteration maximises the reward, with its bonuses, over the next 10,000 steps or so, which is the
long-run average without its fragile cases. Nothing here depends on the length of the run.
The bonuses are those of `optimism`, for a stand-in episode.
"""

from functools import cache, partial

import numpy as np

from budgetrl.accounting.pace import episodes_left
from budgetrl.base.checks import Array
from budgetrl.core.spec import with_finite_horizon
from budgetrl.learners.greedy import in_proportion
from budgetrl.learners.paced_model import optimism
from budgetrl.learners.paced_model.estimate import STAND_IN_HORIZON, Estimate, estimate_of
from budgetrl.learners.paced_model.optimism import TOLERANCE, Plan
from budgetrl.learners.paced_model.remaining import offers_to_come
from budgetrl.learners.plan import TablePlan
from budgetrl.learners.prices import NEAR, cornered, mixture_at_pace, stationary_within
from budgetrl.learners.protocol import RemainingRun
from budgetrl.learners.task import Task, rounded
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.offers import Offers
from budgetrl.models.summary import Summary
from budgetrl.planning.induction import local_shares
from budgetrl.planning.rankings import shares_of
from budgetrl.planning.search import Mixture, best_mixture
from budgetrl.planning.signed import Oracle, measured_by
from budgetrl.planning.stationary import Stationary
from budgetrl.policies.choices import Choices

_LOOKAHEAD, _MIXED_OVER, _LONG_RUN = 1e4, 500, 1e8  # steps
# A deployed policy's mean cost on the draws, plus so many deviations, is at most this part of its limit.
# They are many, since a cost that goes as one over a rare chance has a long tail.
_DRAWS, _DEVIATIONS, _TOLERATED = 40, 4, 1.05
# Where the best policy shares its time between closed classes, something must carry it from one to another:
# a little of every action, or more of the cheapest. Each is tried, unless one comes close to the best reward.
_BLENDS, _CLOSE = ((0, 0), (0.002, 0), (0, 0.1)), 0.02
_WELL_KNOWN = 10  # outcomes per action, in a state


def plan_without_end(
    seen: Summary,
    offers: Offers,
    last_prices: Array,
    task: Task,
    remaining_run: RemainingRun,
    strength: float,
) -> Plan:
    pace, (offered, masks) = remaining_run.pace, offers_to_come(offers, remaining_run)
    estimate = _estimate(seen, task, offered if masks is None else offers.declared)
    _, scale, _, model = estimate
    hard, soft, left = scale.costs(pace.hard), scale.costs(pace.soft), episodes_left(pace, True)
    target, prices = np.minimum(hard, soft), rounded(last_prices * scale.cost / scale.reward)
    bonuses_at = partial(optimism.bonuses, estimate, steps_left=left, strength=strength)
    bonus = bonuses_at(prices)[:1]
    hopeful = model._replace(reward=model.reward + bonus)
    criterion = _stationary(hopeful, _LOOKAHEAD, masks)

    forfeit = float(scale.rewards(np.array(min(task.spec.reward_range[0], 0.0))))
    floors = scale.floors(remaining_run.floors, 1)

    def at_pace(criterion: Stationary) -> Mixture:
        return mixture_at_pace(
            _measured(criterion, model, masks), prices, hard, soft, forfeit, TOLERANCE, floors
        )

    mixture = at_pace(criterion)
    is_cornered = cornered(criterion.corner, mixture, pace, scale.cost)
    if (saved := optimism.cost_bonuses(estimate, bonuses_at, is_cornered)).any():
        mixture = at_pace(_stationary(hopeful._replace(cost=model.cost - saved), _LOOKAHEAD, masks))
    lists = [each.actions.reshape(1, len(model.start), -1) for each in mixture.corners]
    gains, chances = _local_chances(model, lists, mixture.shares, masks)
    values = optimism.action_values(hopeful, mixture.prices)[:1]
    prices = optimism.bounded_prices(mixture, gains - forfeit, target) * scale.reward / scale.cost
    plan = TablePlan.of(lists, chances, values * scale.reward, prices, seen, pace)
    plan = plan._replace(nearest=scale.nearest(mixture, 1))
    return Plan.of(plan, estimate, values, bonus, left * target, task.cap)


def stationary_policy(seen: Summary, offers: Offers, task: Task) -> Choices:
    """To deploy: at the cap, among tried actions, with the bonuses reversed.

    Its long-run cost may hang on a few rare moves, so it is also checked on draws from the posterior.
    """
    actions, is_known = seen.visits.shape[2], _is_known(seen.visits, offers.available)
    usable = np.where(is_known, seen.tried_or_all(offers.available), offers.available)
    estimate = optimism.cautious(mean := _estimate(seen, task, usable))
    model, limits = estimate.model, estimate.scale.costs(task.cap)
    floors = estimate.scale.floors(task.mean_floors, 1)
    first = best_mixture(
        _stationary(model, _LOOKAHEAD, None).corner, limits, tolerance=TOLERANCE, floors=floors
    )
    prices, floors = first.prices, floors.sized_for(first.payoffs)
    reward = optimism.with_penalties(estimate, prices).reward[:1]
    criterion = _stationary(model._replace(reward=reward), _LOOKAHEAD, None)
    long_run, rng = _stationary(model, _LONG_RUN, None), np.random.default_rng(task.seed)
    drawn = [_stationary(_drawn(mean, rng), _LONG_RUN, None) for _ in range(_DRAWS)]
    cheapest = Choices.certain(criterion.corner(0, 1 / limits.clip(1e-12)).actions).table(actions)[0]

    def aiming_at(aims: Array, noise: float, thrift: float) -> tuple[Choices, Array]:
        aims, aimed_floors = floors.split(aims)
        best = best_mixture(_measured(criterion, mean.model, None), aims, tolerance=1e-6, floors=aimed_floors)
        lists = [each.actions[..., None] for each in best.corners]
        mixed = Choices(np.concatenate(lists, axis=2), _local_chances(model, lists, best.shares, None)[1])
        chances = mixed.table(actions)[0] + noise + thrift * cheapest
        chances = in_proportion((chances * model.available[0])[None]).weights[0]
        choices = Choices.dense(_like_the_known(chances, is_known[0, :, 0], offers.available[0])[None])
        costs = np.array([each.costs_from_each_state(choices) for each in (long_run, *drawn)]) / _LONG_RUN
        costs = costs.max(axis=2, where=seen.visits[0].any(axis=1), initial=0)
        costs = np.maximum(costs[0], (costs.mean(axis=0) + _DEVIATIONS * costs.std(axis=0)) / _TOLERATED)
        if floors.are_given:
            costs = np.append(
                costs, floors.as_costs(_stationary(mean.model, _LONG_RUN, None).follow(choices)[0])
            )
        return choices, costs

    found = []
    for noise, thrift in _BLENDS:
        blended = partial(aiming_at, noise=noise, thrift=thrift)
        choices, use = stationary_within(blended, floors.limits_with(limits), prices)
        found.append((-max(use, 1 + NEAR), min(each.figures_of(choices)[0] for each in drawn), choices))
        if use <= 1 + NEAR and first.reward - long_run.figures_of(choices)[0] <= _CLOSE * abs(first.reward):
            break
    return max(found, key=lambda each: each[:2])[2]


def _drawn(estimate: Estimate, rng: np.random.Generator) -> Dynamics:
    """With each pair's moves from a Dirichlet and its costs from a normal, at the posterior's doubt."""
    _, scale, (_, variances, (pair, *_), _, doubt), model = estimate
    weight = rng.gamma(model.chance * (1 / doubt.ravel()[pair] - 1).clip(1)) + 1e-9 * model.chance
    cost = rng.normal(model.cost, np.sqrt(variances[..., 1:])).clip(0, scale.worst)
    return model._replace(chance=weight / np.bincount(pair, weight)[pair], cost=cost)


def _measured(criterion: Stationary, mean: Dynamics, masks: Array | None) -> Oracle:
    """Its corners, with their payoffs on the model that has neither bonuses nor penalties."""
    unbiased = cache(partial(_stationary, mean, _LOOKAHEAD, masks))
    return measured_by(
        criterion.corner,
        lambda actions: unbiased().follow(shares_of(actions.reshape(1, len(mean.start), -1), masks))[0],
    )


def _local_chances(
    model: Dynamics, lists: list[Array], shares: Array, masks: Array | None
) -> tuple[Array, Array]:
    """Each policy's reward per step, and its (1, S, k) chances. Weighed by their visits in the long run,
    policies that keep to different states would take turns too seldom, so the next few hundred steps
    decide."""
    soon = _stationary(model, _MIXED_OVER, masks)
    rewards, occupancies = zip(*(soon.figures_of(shares_of(each, masks)) for each in lists), strict=True)
    return np.array(rewards), local_shares(list(occupancies), shares)


def _estimate(seen: Summary, task: Task, available: Array) -> Estimate:
    """Where an outcome ends the problem, it begins again in the commonest first state."""
    own = seen.branches
    again = own._replace(reached=np.where(own.ends, seen.starts.argmax(), own.reached), ends=own.ends & False)
    seen = seen._replace(branches=again, continuing=np.ones(STAND_IN_HORIZON), length=np.inf)
    return estimate_of(seen, with_finite_horizon(task.spec, STAND_IN_HORIZON), available)


def _stationary(model: Dynamics, lookahead: float, masks: Array | None) -> Stationary:
    """Its figures are per step."""
    return Stationary(model._replace(start=model.start / lookahead), 1 - 1 / lookahead, masks)


def _is_known(visits: Array, available: Array) -> Array:
    """(1, S, 1)."""
    return (visits.sum(axis=2) >= _WELL_KNOWN * np.maximum(available.sum(axis=2), 1))[..., None]


def _like_the_known(chances: Array, is_known: Array, available: Array) -> Array:
    """(S, A). A state that was hardly seen gets the mean choice of the well-known ones.

    A run that never ends does get there at last. Left to chance or to the cheapest action, such states could
    hold it for good, as a full queue holds a slow server.
    """
    if not is_known.any():
        return chances
    usual = (chances[is_known].mean(axis=0) + 1e-3) * available
    return np.where(is_known[:, None], chances, usual / usual.sum(axis=1, keepdims=True).clip(1e-300))
