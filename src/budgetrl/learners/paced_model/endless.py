"""paced-model where the problem never ends: its plan is one stationary policy.

Policy iteration maximises the reward, with its bonuses, over the next 10,000 steps or so, which is the
long-run average without its fragile cases. Nothing here depends on the length of the run.

The bonuses are those of `optimism`. Two things differ: the same choice is made again and again, as in a
bandit, so no errors cancel; and the part that is due to the next state shrinks with what `shifts` has shared.
"""

from functools import partial

import numpy as np

from budgetrl.accounting.pace import episodes_left
from budgetrl.base.checks import Array
from budgetrl.core.outcomes import offsets
from budgetrl.core.spec import with_finite_horizon
from budgetrl.learners.greedy import in_proportion
from budgetrl.learners.paced_model import optimism, shifts
from budgetrl.learners.paced_model.estimate import STAND_IN_HORIZON, Scale, estimated_model, scale_of
from budgetrl.learners.paced_model.optimism import (
    HIGHEST_PRICE,
    NEW_FIRST,
    TOLERANCE,
    at_cautious_costs,
    bounded_prices,
    cost_bonuses,
)
from budgetrl.learners.paced_model.remaining import offers_to_come
from budgetrl.learners.plan import TablePlan
from budgetrl.learners.prices import NEAR, cornered, mixture_at_pace, stationary_within
from budgetrl.learners.protocol import RemainingRun
from budgetrl.learners.task import Task, rounded
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.offers import Offers
from budgetrl.models.summary import Moves, Summary
from budgetrl.planning.induction import best_response, local_shares
from budgetrl.planning.rankings import shares_of
from budgetrl.planning.search import best_mixture
from budgetrl.planning.stationary import Stationary
from budgetrl.policies.choices import Choices

_LOOKAHEAD, _MIXED_OVER, _LONG_RUN = 1e4, 500, 1e8  # steps
_NOISE = 0.002
_MOSTLY_USED = 0.8  # of a limit
_WELL_KNOWN = 10  # outcomes per action, in a state
_STATES_FOR_A_LINE, _ON_A_LINE = 4, 0.95  # the latter is the part of the rewards' variance that it explains


def plan_without_end(
    seen: Summary,
    offers: Offers,
    last_prices: Array,
    task: Task,
    remaining_run: RemainingRun,
    strength: float,
) -> TablePlan:
    seen, scale = _as_episodes(seen, task)
    pace, (offered, masks) = remaining_run.pace, offers_to_come(offers, remaining_run)
    hard, soft, left = scale.costs(pace.hard), scale.costs(pace.soft), episodes_left(pace, True)
    target, prices = np.minimum(hard, soft), rounded(last_prices * scale.cost / scale.reward)
    model = estimated_model(seen, scale, offered if masks is None else offers.declared, 0 * prices, False)
    moves, precision = shifts.shared_moves(seen, model.available)
    model = _with_moves(model, moves, int(seen.starts.argmax()))
    optimistic = partial(
        optimistic_rewards, seen, scale, model, precision, steps_left=left, strength=strength
    )
    reward, values = optimistic(prices)
    criterion = _stationary(model._replace(reward=reward), _LOOKAHEAD, masks)

    forfeit = float(scale.rewards(np.array(min(task.spec.reward_range[0], 0.0))))
    mixture = mixture_at_pace(criterion.corner, prices, hard, soft, forfeit, TOLERANCE)
    is_cornered = cornered(criterion.corner, mixture, pace, scale.cost)
    if (saved := cost_bonuses(seen, model, lambda at: optimistic(at)[0], is_cornered)).any():
        criterion = _stationary(model._replace(reward=reward, cost=model.cost - saved), _LOOKAHEAD, masks)
        mixture = mixture_at_pace(criterion.corner, prices, hard, soft, forfeit, TOLERANCE)
    lists = [each.actions.reshape(1, len(model.start), -1) for each in mixture.corners]
    gains, chances = _local_chances(model, lists, mixture.shares, masks)
    prices = bounded_prices(mixture, gains - forfeit, target) * scale.reward / scale.cost
    fallback = values + NEW_FIRST * (seen.visits + seen.pending == 0)
    return TablePlan.of(lists, chances, fallback * scale.reward, prices, seen, pace)


def stationary_policy(seen: Summary, offers: Offers, task: Task) -> Choices:
    """To deploy: at the cap, among tried actions, with the bonuses reversed."""
    seen, scale = _as_episodes(seen, task)
    limits = scale.costs(task.cap)
    is_seen = seen.visits > 0
    is_known = _is_known(seen.visits, offers.available)
    usable = np.where(is_known, seen.tried_or_all(offers.available), offers.available)
    model = at_cautious_costs(seen, scale, usable)
    moves, precision = shifts.shared_moves(seen, model.available)
    # What was never seen is taken to pay the least reward for a long while, so that it is no cheap way out.
    unknown = np.setdiff1d(np.flatnonzero(model.available), moves.pair)
    lingering = Moves(unknown, unknown // is_seen.shape[2], np.full(len(unknown), 1 - 1 / STAND_IN_HORIZON))
    model = _with_moves(model, moves.joined(lingering), int(seen.starts.argmax()))
    least = scale.rewards(np.array(task.spec.reward_range[0]))
    model = model._replace(reward=np.where(is_seen, model.reward, least))
    prices = best_mixture(_stationary(model, _LOOKAHEAD, None).corner, limits, tolerance=TOLERANCE).prices
    reward = cautious_rewards(seen, scale, model, precision, np.minimum(prices, HIGHEST_PRICE))
    criterion = _stationary(model._replace(reward=reward), _LOOKAHEAD, None)
    long_run = _stationary(model, _LONG_RUN, None)

    def aiming_at(aims: Array, noise: float) -> tuple[Choices, Array]:
        best = best_mixture(criterion.corner, aims, tolerance=1e-6)
        lists = [each.actions[..., None] for each in best.corners]
        mixed = Choices(np.concatenate(lists, axis=2), _local_chances(model, lists, best.shares, None)[1])
        chances = mixed.table(is_seen.shape[2])[0] + noise
        chances = in_proportion((chances * model.available[0])[None]).weights[0]
        choices = Choices.dense(_like_the_known(chances, is_known[0, :, 0], offers.available[0])[None])
        costs = long_run.costs_from_each_state(choices)[:, is_seen[0].any(axis=1)]
        return choices, costs.max(axis=1, initial=0) / _LONG_RUN

    # A little noise connects the states, where the policy would otherwise stay for good in some of them.
    for noise in (0.0, _NOISE):
        choices, use = stationary_within(partial(aiming_at, noise=noise), limits, prices)
        if use <= 1 + NEAR and (use > _MOSTLY_USED or not prices.any()):
            break
    return choices


def _local_chances(
    model: Dynamics, lists: list[Array], shares: Array, masks: Array | None
) -> tuple[Array, Array]:
    """Each policy's reward per step, and its (1, S, k) chances. Weighed by their visits in the long run,
    policies that keep to different states would take turns too seldom, so the next few hundred steps
    decide."""
    soon = _stationary(model, _MIXED_OVER, masks)
    rewards, occupancies = zip(*(soon.figures_of(shares_of(each, masks)) for each in lists), strict=True)
    return np.array(rewards), local_shares(list(occupancies), shares)


def _as_episodes(seen: Summary, task: Task) -> tuple[Summary, Scale]:
    seen = seen._replace(continuing=np.ones(STAND_IN_HORIZON), length=STAND_IN_HORIZON)
    return seen, scale_of(seen, with_finite_horizon(task.spec, STAND_IN_HORIZON))


def _with_moves(model: Dynamics, moves: Moves, stand_in: int) -> Dynamics:
    """What the moves leave unknown of a pair leads to the state `stand_in`."""
    unknown = model.available.ravel() - np.bincount(moves.pair, moves.chance, model.available.size)
    pairs = np.flatnonzero(unknown > 1e-9)
    moves = moves.joined(Moves(pairs, np.full(len(pairs), stand_in), unknown[pairs]))
    first = offsets(moves.pair, model.available.size)
    return model._replace(first=first, target=moves.target.astype(np.uint32), chance=moves.chance)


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


def optimistic_rewards(
    seen: Summary,
    scale: Scale,
    model: Dynamics,
    precision: Array,
    prices: Array,
    steps_left: float,
    strength: float,
) -> tuple[Array, Array]:
    """(1, S, A) rewards with their bonuses, and the priced values that they lead to in a stand-in episode."""
    tries, is_certain = seen.visits + seen.pending, optimism.has_one_outcome(seen, scale)
    steps_seen, best_step = max(tries.sum(), 1), optimism.best_reward_seen(seen, scale)
    usual_tries, steps = steps_seen / max(int(np.count_nonzero(tries)), 1), steps_seen + steps_left
    mean_reward = (model.reward * seen.visits).sum() / steps_seen
    only_declared = max(scale.ceiling[-1] - best_step, 0)
    premium = optimism.premium_per_pair(steps * mean_reward, int(model.available.sum()))

    line = reward_line(seen, model)
    room = only_declared + (best_step - mean_reward if line is None else 0)
    hoped = best_step if line is None else np.minimum(line, best_step)
    untried = np.clip(premium, room, STAND_IN_HORIZON * room) + hoped
    untried = untried + seen.visits.any(axis=2, keepdims=True) * optimism.hint_from_other_states(seen, model)
    reward = np.where(seen.visits > 0, model.reward, untried)
    values = best_response(model._replace(reward=reward), 1, prices)[1][0]
    later = _expected(model, values)
    n = np.maximum(tries, 1)
    n_moves = np.maximum(precision + seen.pending, 1)
    variance = _variance_of_estimate(seen, scale, model, values, prices, n, n_moves)
    width = optimism.WIDTH * optimism.scarcity(usual_tries * steps / steps_seen)
    bonus = width * np.sqrt(optimism.neglect(tries, usual_tries, steps_left / steps_seen) * variance)

    unseen = optimism.UNSEEN * optimism.noisy_share(seen, is_certain)
    unseen *= optimism.unseen_growth(usual_tries) * optimism.late_fading(steps_left / steps)
    better_move = unseen / (unseen + n_moves) * (values.max() - later)
    bonus += unseen / (unseen + n) * (best_step - model.reward) + better_move
    unentered = optimism.unentered_share(seen, model.available)
    prize = optimism.far_prize(STAND_IN_HORIZON * only_declared, unseen, is_certain, unentered)
    bonus += np.minimum(prize + optimism.jackpot(only_declared, is_certain), premium) / n
    reward = reward + strength * bonus * (seen.visits > 0)
    return reward, reward - model.cost @ prices + later


def cautious_rewards(seen: Summary, scale: Scale, model: Dynamics, precision: Array, prices: Array) -> Array:
    """(1, S, A) for a policy to deploy, which must not rest on a few lucky samples."""
    values, n = best_response(model, 1, prices)[1][0], np.maximum(seen.visits, 1)
    variance = _variance_of_estimate(seen, scale, model, values, prices, n, np.maximum(precision, 1))
    unlucky = model.reward - optimism.worst_case_weight(seen) * model.reward.clip(0)
    return unlucky - optimism.CAUTION * optimism.WIDTH * np.sqrt(variance)


def _variance_of_estimate(
    seen: Summary, scale: Scale, model: Dynamics, values: Array, prices: Array, n: Array, n_moves: Array
) -> Array:
    """Of each pair's priced payoff, from n outcomes, plus that of the value which follows, from `n_moves`.

    A few equal samples show no variance, so each pair borrows one sample's worth from all the others.
    """
    weights, repeats = np.append(1, prices**2), (1 - 1 / n).sum() + 1
    noise = seen.variances / np.append(scale.reward, scale.cost) ** 2 @ weights
    moving = np.maximum(_expected(model, values**2) - _expected(model, values) ** 2, 0) * (seen.visits > 0)
    of_payoff = (noise + (noise.sum() + weights.sum() / 4) / repeats / n) / n
    return of_payoff + (moving + moving.sum() / repeats / n_moves) / n_moves


def _expected(model: Dynamics, values: Array) -> Array:
    pair = np.repeat(np.arange(model.available.size), np.diff(model.first))
    totals = np.bincount(pair, model.chance * values[model.target], model.available.size)
    return totals.reshape(model.available.shape)


def reward_line(seen: Summary, model: Dynamics) -> Array | None:
    """(S, 1) if the rewards seen lie on a line over the states' positions. It then stands in for the best
    reward seen, as what an unseen pair may pay. So a queue need not be filled to find out that a full one is
    bad."""
    (state, _), rewards = np.nonzero(seen.visits[0]), model.reward[seen.visits > 0]
    if len(np.unique(state)) < _STATES_FOR_A_LINE or np.ptp(rewards) == 0:
        return None
    if np.corrcoef(state, rewards)[0, 1] ** 2 < _ON_A_LINE:
        return None
    return np.polyval(np.polyfit(state, rewards, 1), np.arange(len(model.start)))[:, None]
