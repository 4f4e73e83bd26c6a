"""paced-model over episodes: estimate, add bonuses, and find the best mixture that keeps the pace."""

from functools import partial

import numpy as np

from budgetrl.accounting.pace import OPEN, episodes_left, risk_pace
from budgetrl.base.checks import Array
from budgetrl.learners.paced_model import capped, optimism
from budgetrl.learners.paced_model.estimate import Scale, estimated_model, scale_of
from budgetrl.learners.paced_model.optimism import (
    HIGHEST_PRICE,
    NEW_FIRST,
    TOLERANCE,
    at_cautious_costs,
    bounded_prices,
    cost_bonuses,
    with_bonuses,
)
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
from budgetrl.planning.search import best_mixture, policy_within
from budgetrl.policies.choices import Choices
from budgetrl.policies.spending_grid import Grid, levels
from budgetrl.policies.strategy import Lookup


def plan_to_learn(
    seen: Summary, offers: Offers, last: TablePlan, task: Task, remaining_run: RemainingRun, strength: float
) -> TablePlan:
    """For all that is left of the run, per episode of it. Prices are kept in the user's units."""
    pace, scale = remaining_run.pace, scale_of(seen, task.spec)
    offered, masks = offers_to_come(offers, remaining_run)
    hard, soft = scale.costs(pace.hard), scale.costs(pace.soft)
    left = episodes_left(pace, remaining_run.opening)
    target, at_once = np.minimum(hard, soft), int(pace.clock[OPEN]) + remaining_run.opening
    # Where episodes overlap, a new action is taken by about all of them before its cost is known.
    funds, overlapping = left * target / at_once, at_once > 1
    model = estimated_model(seen, scale, offered if masks is None else offers.declared, funds, overlapping)
    model = model._replace(continuing=seen.continuing, start=starts_to_come(model, remaining_run))
    on_offer = model._replace(available=offered)
    entering = work_left(model, remaining_run) / left
    to_go = steps_to_go(model)
    steps = float(entering.sum(axis=1) @ to_go)

    prices = rounded(last.prices * scale.cost / scale.reward)
    steps_left = left * steps * seen.length / model.horizon
    bonuses = optimism.optimism(seen, scale, on_offer, prices, target, steps_left, strength)
    reward, values = with_bonuses(seen, scale, model, offered, prices, bonuses)

    reward += (bonuses.tries == 0) * optimism.hint_from_other_states(seen, model)

    # Taking the rate off every step and adding it back to the total charges it for the steps that the model
    # lacks.
    rate = cost_beyond_the_known(seen, target / steps, overlapping)
    reward += (seen.visits == 0) * (prices @ rate * to_go[1:] * model.continuing)[:, None, None]
    forfeit = _forfeit(on_offer, scale, task, entering, steps)
    hopeful = model._replace(reward=reward, cost=model.cost - rate)
    base_cost = rate * steps
    grid, by_state = Grid.none(), model

    if episode_cap(task).is_given:
        grid, spends = capped.learning_grid(seen, task), capped.with_stand_ins(seen, model, scale)
        hopeful, count = capped.at_levels(hopeful, spends, grid, scale, task), levels(grid)
        model = hopeful._replace(reward=model.reward.repeat(count, axis=1))
        rows = remaining_run.episodes.states * count + grid.levels_of(remaining_run.episodes.spent)
        by_level = remaining_run._replace(episodes=remaining_run.episodes._replace(states=rows))
        entering = work_left(model, by_level) / left
        forfeit = _forfeit(model, scale, task, entering, steps)
        masks = None if masks is None else masks.repeat(count, axis=1)
        risk = risk_pace(pace, task.risk, remaining_run.opening) if task.risk else np.inf
        hard, soft, base_cost = np.append(hard, np.inf), np.append(soft, risk), np.append(base_cost, 0)
        prices = np.append(prices, last.risk_price)
    oracle = partial(_best_policy, hopeful, masks, entering, base_cost)
    mixture = mixture_at_pace(oracle, prices, hard, soft, forfeit, TOLERANCE)
    is_cornered = cornered(oracle, mixture, pace, scale.cost)
    saved = cost_bonuses(
        seen, by_state, lambda at: with_bonuses(seen, scale, by_state, offered, at, bonuses)[0], is_cornered
    )
    if saved.any():
        cost = hopeful.cost.copy()
        cost[..., : len(target)] -= saved.repeat(levels(grid), axis=1)
        oracle = partial(_best_policy, hopeful._replace(cost=cost), masks, entering, base_cost)
        mixture = mixture_at_pace(oracle, prices, hard, soft, forfeit, TOLERANCE)

    lists = [each.actions for each in mixture.corners]
    totals, occupancies = zip(
        *(follow(model, shares_of(each, masks), entering) for each in lists), strict=True
    )
    prices = bounded_prices(mixture, np.array(totals)[:, 0] - forfeit, np.minimum(hard, soft))
    prices, risk_price = prices[: len(target)] * scale.reward / scale.cost, prices[len(target) :].sum()
    chances = local_shares([each[:-1] for each in occupancies], mixture.shares)
    plan = TablePlan.of(
        lists, chances, (values + NEW_FIRST * (bonuses.tries == 0)) * scale.reward, prices, seen, pace
    )
    return plan._replace(grid=grid, risk_price=float(risk_price))


def cost_beyond_the_known(seen: Summary, pace_per_step: Array, overlapping: bool) -> Array:
    """(M,) per step. In the model nothing follows an untried pair, which would make the rest of a long
    episode look free. So the rest is taken to spend at the pace, and to earn what that is worth at the last
    price."""
    return np.where((pace_per_step < np.inf) & (not (seen.ends_early or overlapping)), pace_per_step, 0)


def _best_policy(
    model: Dynamics, masks: Array | None, entering: Array, base_cost: Array, weight: float, prices: Array
) -> Corner:
    if masks is None:
        choices = Choices.certain(best_response(model, weight, prices)[0])
    else:
        choices = best_rankings(model, masks, weight, prices)
    totals, _ = follow(model, choices, entering)
    return Corner(totals[0], totals[1:] + base_cost, choices.actions)


def _forfeit(model: Dynamics, scale: Scale, task: Task, entering: Array, steps: float) -> float:
    """The scaled value of leaving the work unplayed: nothing, or the worst policy's reward if that is
    less."""
    nothing = -scale.shift / scale.reward * steps
    if task.spec.reward_range[0] >= 0:
        return nothing
    return min(nothing, -float((entering * best_response(model, -1, 0 * scale.cost)[1]).sum()))


def policy_to_deploy(seen: Summary, offers: Offers, task: Task) -> Choices | Lookup:
    """For whole episodes at the cap, among tried actions, with the bonuses reversed."""
    scale = scale_of(seen, task.spec)
    model, limits = at_cautious_costs(seen, scale, seen.tried_or_all(offers.available)), scale.costs(task.cap)
    prices = best_mixture(partial(corner, model), limits, tolerance=TOLERANCE).prices
    penalties = optimism.pessimism(seen, scale, model)
    reward, _ = with_bonuses(seen, scale, model, model.available, prices.clip(max=HIGHEST_PRICE), penalties)
    if episode_cap(task).is_given:
        return capped.capped_policy(seen, model._replace(reward=reward), scale, task, limits)
    return policy_within(model._replace(reward=reward), limits)
