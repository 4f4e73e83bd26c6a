"""paced-model over episodes: estimate, add bonuses, and find the best mixture that keeps the pace."""

from functools import partial

import numpy as np

from budgetrl.accounting.pace import OPEN, episodes_left, risk_pace
from budgetrl.base.checks import Array
from budgetrl.learners.paced_model import capped, optimism
from budgetrl.learners.paced_model.estimate import Scale, estimate_of
from budgetrl.learners.paced_model.optimism import TOLERANCE, Plan
from budgetrl.learners.paced_model.remaining import offers_to_come, starts_to_come, steps_to_go, work_left
from budgetrl.learners.plan import TablePlan
from budgetrl.learners.prices import cornered, mixture_at_pace
from budgetrl.learners.protocol import RemainingRun
from budgetrl.learners.task import Task, episode_cap, rounded
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.offers import Offers
from budgetrl.models.summary import Summary
from budgetrl.planning.induction import Corner, best_response, corner, follow, local_shares
from budgetrl.planning.rankings import best_rankings, shares_of
from budgetrl.planning.search import Mixture, best_mixture, least_costs, policy_within
from budgetrl.planning.signed import Oracle, measured_by
from budgetrl.policies.choices import Choices
from budgetrl.policies.spending_grid import Grid, levels
from budgetrl.policies.strategy import Lookup

_UNDER_WAY = 0.04  # of the money that is left: the most that the open episodes may spend on a search
_RESERVE = 2.0  # standard deviations of the number of accidents


def plan_to_learn(
    seen: Summary, offers: Offers, last: TablePlan, task: Task, remaining_run: RemainingRun, strength: float
) -> Plan:
    """For all that is left of the run, per episode of it. Prices are kept in the user's units."""
    pace, (offered, masks) = remaining_run.pace, offers_to_come(offers, remaining_run)
    estimate = estimate_of(seen, task.spec, offered if masks is None else offers.declared)
    scale, left = estimate.scale, episodes_left(pace, remaining_run.opening)
    hard, soft = scale.costs(pace.hard), scale.costs(pace.soft)
    target, others = np.minimum(hard, soft), max(int(pace.clock[OPEN]) + remaining_run.opening - 1, 0)
    # If accidents use up the money, all open episodes are lost. So the last ones keep a reserve.
    accident = optimism.accidents(scale, task.cap).max(axis=(0, 1, 2))
    hard = hard / (1 + _RESERVE * others / left * np.sqrt(accident / (left * hard).clip(1e-9)))
    model = estimate.model._replace(
        continuing=seen.continuing, start=starts_to_come(estimate.model, remaining_run)
    )
    if others and not seen.visits.any():  # Many episodes may act before the first outcome comes.
        model = model._replace(cost=scale.worst.copy())
    estimate = estimate._replace(model=model._replace(available=offered))
    entering = work_left(model, remaining_run) / left
    steps = float(entering.sum(axis=1) @ steps_to_go(model))

    prices = rounded(last.prices * scale.cost / scale.reward)
    steps_left = left * steps * seen.length / model.horizon
    bonuses_at = partial(optimism.bonuses, estimate, steps_left=steps_left, strength=strength)
    bonus = bonuses_at(prices)
    hopeful = model._replace(reward=model.reward + bonus)
    # The tolerance is a part of the largest value, which a prize at every step would make enormous.
    tolerance = TOLERANCE / np.clip(bonus.max(), 1, 10) ** 2
    by_state = hopeful._replace(available=offered)
    forfeit, grid = _forfeit(estimate.model, scale, task, entering, steps), Grid.none()

    if episode_cap(task).is_given:
        grid = capped.learning_grid(seen, task)
        hopeful, count = (
            capped.at_levels(hopeful, capped.spends_of(seen, estimate), grid, scale, task),
            levels(grid),
        )
        model = hopeful._replace(reward=model.reward.repeat(count, axis=1))
        rows = remaining_run.episodes.states * count + grid.levels_of(remaining_run.episodes.spent)
        by_level = remaining_run._replace(episodes=remaining_run.episodes._replace(states=rows))
        entering = work_left(model, by_level) / left
        forfeit = _forfeit(model, scale, task, entering, steps)
        masks = None if masks is None else masks.repeat(count, axis=1)
        risk = risk_pace(pace, task.risk, remaining_run.opening) if task.risk else np.inf
        hard, soft, prices = (
            np.append(hard, np.inf),
            np.append(soft, risk),
            np.append(prices, last.risk_price),
        )
    oracle = partial(_best_policy, hopeful, masks, entering)
    floors = scale.floors(remaining_run.floors, steps)
    if others and _has_found_nothing(estimate.seen) and not floors.are_given:
        # A few episodes find as much as a crowd does. The plan is for those that are open and one more, or it
        # could leave the search to later ones for ever.
        entering = entering * left / (others + 1)
        entering[0] /= max(entering[0].sum() * (others + 1), 1)
        oracle = partial(_best_policy, hopeful, masks, entering)
        allowed = np.minimum(hard, soft) * min(1, _UNDER_WAY * left / others)
        hard, soft = hard + np.inf, np.minimum(soft, least_costs(oracle, len(hard)) + allowed)

    def at_pace(oracle: Oracle) -> Mixture:
        oracle = measured_by(oracle, lambda actions: follow(model, shares_of(actions, masks), entering)[0])
        return mixture_at_pace(oracle, prices, hard, soft, forfeit, tolerance, floors)

    mixture = at_pace(oracle)
    is_cornered = cornered(oracle, mixture, pace, scale.cost)
    if (saved := optimism.cost_bonuses(estimate, bonuses_at, is_cornered)).any():
        cost = hopeful.cost.copy()
        cost[..., : len(target)] -= saved.repeat(levels(grid), axis=1)
        mixture = at_pace(partial(_best_policy, hopeful._replace(cost=cost), masks, entering))

    lists = [each.actions for each in mixture.corners]
    totals, occupancies = zip(
        *(follow(model, shares_of(each, masks), entering) for each in lists), strict=True
    )
    values = optimism.action_values(by_state, mixture.prices[: len(target)])
    prices = optimism.bounded_prices(mixture, np.array(totals)[:, 0] - forfeit, np.minimum(hard, soft))
    prices, risk_price = prices[: len(target)] * scale.reward / scale.cost, prices[len(target) :].sum()
    chances = local_shares([each[:-1] for each in occupancies], mixture.shares)
    plan = TablePlan.of(lists, chances, values * scale.reward, prices, seen, pace)
    plan = plan._replace(grid=grid, risk_price=float(risk_price), nearest=scale.nearest(mixture, steps))
    return Plan.of(plan, estimate, values, bonus, left * target, task.cap)


def _has_found_nothing(seen: Summary) -> bool:
    """Whether there have been outcomes, and all had one reward."""
    is_tried = seen.visits > 0
    return bool(is_tried.any() and seen.highest[is_tried, 0].max() == seen.lowest[is_tried, 0].min())


def _best_policy(
    model: Dynamics, masks: Array | None, entering: Array, weight: float, prices: Array
) -> Corner:
    if masks is None:
        choices = Choices.certain(best_response(model, weight, prices)[0])
    else:
        choices = best_rankings(model, masks, weight, prices)
    totals, _ = follow(model, choices, entering)
    return Corner(totals[0], totals[1:], choices.actions)


def _forfeit(model: Dynamics, scale: Scale, task: Task, entering: Array, steps: float) -> float:
    """The scaled value of leaving the work unplayed: nothing, or the worst policy's reward if that is
    less."""
    nothing = -scale.shift / scale.reward * steps
    if task.spec.reward_range[0] >= 0:
        return nothing
    return min(nothing, -float((entering * best_response(model, -1, 0 * scale.cost)[1]).sum()))


def policy_to_deploy(seen: Summary, offers: Offers, task: Task) -> Choices | Lookup:
    """For whole episodes at the cap, among tried actions, with the bonuses reversed."""
    estimate = optimism.cautious(mean := estimate_of(seen, task.spec, seen.tried_or_all(offers.available)))
    limits, floors = (
        estimate.scale.costs(task.cap),
        estimate.scale.floors(task.mean_floors, task.spec.horizon),
    )
    prices = best_mixture(partial(corner, estimate.model), limits, tolerance=TOLERANCE, floors=floors).prices
    model = optimism.with_penalties(estimate, prices)
    if episode_cap(task).is_given:
        return capped.capped_policy(seen, estimate._replace(model=model), task, limits, floors)
    return policy_within(model, limits, floors, mean.model)
