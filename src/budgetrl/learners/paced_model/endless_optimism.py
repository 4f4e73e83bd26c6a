"""paced-model's bonuses where the problem never ends.

The rules are those of `optimism`. Two things differ: the same choice is made again and again, as in a bandit,
so no errors cancel; and the part that is due to the next state shrinks with what `shifts` has shared.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.learners.paced_model import optimism
from budgetrl.learners.paced_model.estimate import Scale
from budgetrl.learners.paced_model.schedule import STAND_IN_HORIZON
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.summary import Summary
from budgetrl.planning.induction import best_response

_STATES_FOR_A_LINE, _ON_A_LINE = 4, 0.95  # the latter is the part of the rewards' variance that it explains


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
    untried = np.clip(premium, room, STAND_IN_HORIZON * room) + (
        best_step if line is None else np.minimum(line, best_step)
    )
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
    bonus += unseen / (unseen + n) * (best_step - model.reward) + unseen / (unseen + n_moves) * (
        values.max() - later
    )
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
    return np.bincount(pair, model.chance * values[model.target], model.available.size).reshape(
        model.available.shape
    )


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
