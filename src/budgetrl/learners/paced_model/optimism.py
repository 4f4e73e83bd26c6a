"""paced-model's rule for exploring. A pair with n tries, pending ones included, gets the bonus

    width·√ln(1 + rivals/n)·deviation  +  (retries·(1 + prices·costs) + prize)/n

The deviation is the posterior's, of the pair's reward − prices·costs + the value of what follows. The other
two terms are for what the model cannot know: a run of bad luck, and a reward that was declared but never
seen. The ablation table of docs/learners/paced-model.md shows what each part earns.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import kernel, short_range
from budgetrl.learners.paced_model.estimate import Estimate, Scale, on_grid
from budgetrl.learners.plan import TablePlan
from budgetrl.models.dynamics import Dynamics, expected, layer
from budgetrl.models.summary import Summary
from budgetrl.planning.induction import best_response
from budgetrl.planning.search import Mixture

WIDTH = 0.75  # Less loses arms of noisy bandits for good, and more burns small budgets.
_PRIZE = 2.0  # in units of the tries that a jackpot takes on average, if it is just worth having
_PREMIUM = 0.1  # of the run's reward
_PRIOR_TRIES = 0.1
_PROBING, _ACCIDENT, _SAFER = 200, 10, 0.99  # as in `most_pending`
_FAR = 0.2  # the part of the prize for a pair that might lead to a new state
_RETRY = 0.005  # of the reward
CAUTION = 0.5  # samples of the worst outcome, and the part of the width, in a policy to deploy
TOLERANCE = 2e-3  # of the price search: far below the estimate's own error
_HIGHEST_PRICE = 1e3  # scaled, for the penalties of a policy that cannot meet its limits
_DOUBT = 1.5  # times the usual bonus, since an action that is written off may be the only way out
_WELL_KNOWN = 0.25  # the most that those bonuses may be of the costs so far


class Plan(NamedTuple):
    """With what keeps it sensible until the next one."""

    plan: TablePlan
    costs: Array  # (L, S, A, M) expected, in the user's units
    takes_turns: Array  # (L, S, A)
    most_pending: Array  # (L, S, A)

    @classmethod
    def of(
        cls, plan: TablePlan, estimate: Estimate, values: Array, bonus: Array, funds: Array, cap: Array
    ) -> "Plan":
        """`values` are the actions', with their `bonus`. `funds` (M,) is the money that is left."""
        costs = estimate.model.cost * estimate.scale.cost
        return cls(plan, costs, worth_a_turn(estimate, values, bonus), most_pending(estimate, funds, cap))


def bonuses(estimate: Estimate, prices: Array, steps_left: float, strength: float) -> Array:
    """(H, S, A). `prices` are (M,) and scaled."""
    seen, model = estimate.seen, estimate.model
    tries = seen.visits + seen.pending
    width = strength * WIDTH * np.sqrt(neglect(tries, steps_left)) * np.where(tries > 0, cancelling(seen), 1)
    left = (seen.visits + _PRIOR_TRIES) / (tries + _PRIOR_TRIES)
    per_step = abs(np.vdot(seen.visits, seen.means[..., 0])) / max(seen.visits.sum(), 1)
    per_pair = per_step / np.count_nonzero(model.available)
    stake = (seen.visits > 0) * (1 + (model.cost @ prices).clip(0))
    hopes = retries(per_pair * min(seen.visits.sum(), steps_left)) * stake
    hopes += prize(estimate, per_pair * (tries.sum() + steps_left))
    return _with_values(estimate, prices, width, left) + on_grid(strength * hopes / (tries + _PRIOR_TRIES))


def neglect(tries: Array, steps_left: float) -> Array:
    """ln(1 + rivals/n): a pair's width grows while others are tried and it is not, so that no action is
    written off for good. It fades in the second half of the run, when less is left to gain."""
    steps = max(tries.sum(), 1)
    rivals = tries.sum(axis=2, keepdims=True) + 2 * steps / max(int(np.count_nonzero(tries)), 1)
    return np.log1p(rivals * min(1, steps_left / steps) / np.maximum(tries, 1))


def cancelling(seen: Summary) -> float:
    """(steps per episode)^−0.65: the errors of an episode's steps partly cancel, so their widths must not
    simply add up. After 100 steps the same pairs return, and their errors with them. Without an end, the
    plan is on the mean of one step."""
    return min(seen.length, 100) ** -0.65 if seen.length < np.inf else 1.0


def retries(reward: float) -> float:
    """ln(1 + reward/200), from a pair's part of the reward so far, or of that to come if it is less.

    No posterior is right in its tails, so a run that can afford it goes back to what began badly. Whatever
    the pair's gap to the best, that loses about so many steps' reward.
    """
    return math.log1p(_RETRY * reward)


class _Pairs(NamedTuple):
    """(L, S, A) each."""

    width: Array  # negative for penalties
    charge: Array  # the priced costs
    of_reward: Array  # variances
    of_costs: Array
    doubt: Array  # as in `Successors`
    novelty: Array


def _with_values(estimate: Estimate, prices: Array, width: Array, left: Array | float) -> Array:
    """(H, S, A) the terms that depend on what follows. `left` is the part of a pair's variance that its
    pending outcomes will leave."""
    seen, _, (_, variances, _, novelty, doubt), model = estimate
    unsure = variances[..., 0], variances[..., 1:] @ prices**2, doubt, novelty
    pairs = _Pairs(width, model.cost @ prices, *(each * left for each in unsure))
    is_visited, added = seen.visits.sum(axis=(0, 2)) > 0, np.zeros((model.horizon, *width.shape[1:]))
    at_end = 0.0 if seen.ends_early else -np.inf
    _add_bonuses(model, pairs, is_visited, at_end, added, np.zeros((2, len(is_visited))))
    return on_grid(added)


@kernel
def _add_bonuses(
    model: Dynamics, pairs: _Pairs, is_visited: Array, at_end: float, added: Array, room: Array
) -> None:
    """Backward induction, on the values with their bonuses.

    Doubt about costs and moves adds no more than could come true: that the action is free, and leads to the
    best state. It would otherwise pay to go round and round beside a danger. `at_end` is the value of ending
    the episode, which is no option until one has been seen to end early.
    """
    width, charge, of_reward, of_costs, doubt, novelty = pairs
    _, n_states, n_actions = width.shape
    for step in range(model.horizon - 1, -1, -1):
        at, later, values, best = layer(width, step), room[step % 2], room[1 - step % 2], at_end
        for state in range(n_states):
            later[state] *= model.continuing[step]
            if is_visited[state]:
                best = max(best, later[state])
        for state in range(n_states):
            value = -np.inf
            for action in short_range(n_actions):
                i = at, state, action
                if model.available[i]:
                    pair, mean, square = (at * n_states + state) * n_actions + action, 0.0, 0.0
                    for move in range(model.first[pair], model.first[pair + 1]):
                        part = model.chance[move] * later[model.target[move]]
                        mean, square = mean + part, square + part * later[model.target[move]]
                    variance = of_reward[i] + of_costs[i] + doubt[i] * max(square - mean**2, 0.0)
                    gap = max(best - mean, 0.0)
                    bonus = width[i] * math.sqrt(variance + (novelty[i] * gap) ** 2)
                    bonus = min(bonus, width[i] * math.sqrt(of_reward[i]) + abs(charge[i]) + gap)
                    added[step, state, action] = bonus
                    value = max(value, model.reward[i] + bonus - charge[i] + mean)
            values[state] = value if value > -np.inf else 0.0


def prize(estimate: Estimate, reward: float) -> Array:
    """(L, S, A) 2·√(steps per episode)·(the best reward declared − the best seen).

    A pair that has had one outcome so far gets it in full, since a rare jackpot looks just like that. Any
    other may still lead to a state that was never entered. So that loose bounds can cost only so much, it is
    at most a tenth of `reward`, which is a pair's part of the whole run's.
    """
    seen, scale, _, model = estimate
    unseen = max(scale.best - seen.highest[seen.visits > 0, 0].max(initial=0), 0)
    branches = np.bincount(seen.branches.pair, minlength=seen.visits.size).reshape(seen.visits.shape)
    is_certain = (branches <= 1) & (seen.highest - seen.lowest < 1e-6).all(axis=3)
    is_new = ~seen.visits.any(axis=(0, 2)) & ~seen.is_terminal & model.available.any(axis=(0, 2))
    size = min(_PRIZE * math.sqrt(min(seen.length, model.horizon)) * unseen, 1 + _PREMIUM * reward)
    return size * np.maximum(is_certain, _FAR * math.sqrt(is_new.mean()))


def action_values(hopeful: Dynamics, prices: Array) -> Array:
    """(H, S, A) for when the plan's own action is ruled out."""
    later = best_response(hopeful, 1, prices)[1][1:] * hopeful.continuing[:, None]
    ahead = np.zeros((hopeful.horizon, *hopeful.cost.shape[1:3]))
    _look_ahead(hopeful, later, ahead.reshape(hopeful.horizon, -1))
    return hopeful.reward - hopeful.cost @ prices + ahead


@kernel
def _look_ahead(model: Dynamics, later: Array, ahead: Array) -> None:
    for step, pair in np.ndindex(ahead.shape):
        ahead[step, pair] = expected(model, layer(model.cost, step) * ahead.shape[1] + pair, later[step])


def worth_a_turn(estimate: Estimate, values: Array, bonus: Array) -> Array:
    """(L, S, A) the untried actions that would be their state's best, once the others lost their bonuses."""
    is_new, available = estimate.seen.visits + estimate.seen.pending == 0, estimate.model.available
    to_beat = (values - bonus * is_new).max(axis=2, keepdims=True, where=available, initial=-np.inf)
    is_worth = values >= to_beat - 1e-9
    return is_new & (is_worth if len(is_new) > 1 else is_worth[0])


def most_pending(estimate: Estimate, funds: Array, cap: Array) -> Array:
    """(L, S, A) funds/(200·the variance of the cost), and at least 1, where an accident could cost ten times
    the (M,) `cap` of an episode.

    Where episodes overlap, they might all take an action before its cost is known, so a few go first, and the
    state's safest action takes the rest. If none is clearly safer, they all share the rest. Sharing may be
    wrong, so the variance is at least a coin's/(n + 1)².
    """
    seen, scale, posterior, model = estimate
    variances = np.maximum(
        posterior.variances[..., 1:], (scale.worst / (2 + 2 * seen.visits[..., None])) ** 2
    )
    variances *= accidents(scale, cap) > 0
    most = np.maximum(((funds + 1e-9) / (_PROBING * variances + 1e-20)).min(axis=3), 1)
    dearness = (model.cost + np.sqrt(posterior.variances[..., 1:])) @ (1 / (funds + 1e-9))
    safest = np.where(model.available, dearness, np.inf).argmin(axis=2)[..., None]
    is_safer = dearness < _SAFER * dearness.max(axis=2, keepdims=True, where=model.available, initial=0)
    return np.where(is_safer & (safest == np.arange(most.shape[2])), 1e18, most)


def accidents(scale: Scale, cap: Array) -> Array:
    """(L, S, A, M) the scaled worst costs that are over ten times an episode's cap, and 0 for the others."""
    return scale.worst * (scale.worst > _ACCIDENT * scale.costs(cap))


def bounded_prices(mixture: Mixture, gains: Array, target: Array) -> Array:
    """min(price, reward without bonuses ÷ cost), for the next bonuses.

    Bonuses grow with the price and the price with the bonuses, so without this they could chase each other.
    Under a floor, a cost may have a price without a cap, and a negative one.
    """
    gain = max(float(mixture.shares @ gains), 0.0)
    costs = np.where(np.isfinite(target), target, mixture.costs).clip(1e-6)
    return mixture.prices.clip(-max(gain, 1) / costs, gain / costs)


def cost_bonuses(estimate: Estimate, bonuses_at: Callable[[Array], Array], is_cornered: Array) -> Array:
    """(L, S, A, M) to take off the costs that are `cornered`: each pair's bonus at a very high price, over
    that price, and one sample that was free.

    There are none while the costs of most steps so far are in doubt, for then the corner is in doubt too.
    """
    visits, cost = estimate.seen.visits, estimate.model.cost
    found = np.zeros(cost.shape)
    for i in np.flatnonzero(is_cornered):
        bonus = _DOUBT * bonuses_at(_HIGHEST_PRICE * np.eye(len(is_cornered))[i]) / _HIGHEST_PRICE
        bonus = bonus if len(bonus) == len(found) else bonus.mean(axis=0, keepdims=True)
        bonus += cost[..., i] / (visits + 1)
        if np.vdot(visits, bonus) <= _WELL_KNOWN * np.vdot(visits, cost[..., i]):
            found[..., i] = bonus
    return found


def cautious(estimate: Estimate) -> Estimate:
    """For a policy to deploy, which must not rest on a few lucky samples. Each pair gets half a sample of the
    worst reward and costs."""
    seen, scale, _, model = estimate
    weight, worst = CAUTION / (CAUTION + seen.visits), seen.lowest[..., 0].min(initial=0)
    reward = model.reward + weight * (worst - model.reward)
    cost = model.cost + weight[..., None] * (scale.worst - model.cost)
    return estimate._replace(model=model._replace(reward=reward, cost=cost))


def with_penalties(estimate: Estimate, prices: Array) -> Dynamics:
    width = np.full(estimate.seen.visits.shape, -CAUTION * WIDTH * cancelling(estimate.seen))
    penalties = _with_values(estimate, prices.clip(-_HIGHEST_PRICE, _HIGHEST_PRICE), width, 1.0)
    return estimate.model._replace(reward=estimate.model.reward + penalties)
