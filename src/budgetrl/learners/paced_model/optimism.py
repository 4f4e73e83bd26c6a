"""paced-model's exploration bonuses. A pair with n tries gets

    width·√(variance of its backed-up value)  +  unseen/(unseen + n)·(target − its value)  +  insurance/n

The first term covers the noise among the outcomes that were seen. The second covers an outcome that was not
seen, but is like the best that was. The third covers a prize that only the declared bounds speak of. Each
rule below has a row in the ablation table of docs/learners/paced-model.md.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import kernel, short_range
from budgetrl.learners.paced_model.estimate import Scale, estimated_model, on_grid
from budgetrl.models.dynamics import Dynamics, layer
from budgetrl.models.summary import Summary
from budgetrl.planning.induction import best_response
from budgetrl.planning.search import Mixture

WIDTH = 0.65  # Less loses arms of noisy bandits for good, and more burns small budgets.
_LONGEST_CANCELLING = 100  # steps
_PLENTY = 1000  # tries per pair, over the whole run
UNSEEN = 0.1  # samples, at the start
_JACKPOT_TRIES = 2.0  # in units of the tries that a jackpot takes on average, if it is just worth having
_PREMIUM = 0.1  # of the run's reward
_HINT = 0.1
CAUTION = 0.5  # samples of the worst outcome, and the part of the width, in a policy to deploy
TOLERANCE = 2e-3  # of the price search: far below the estimate's own error
HIGHEST_PRICE = 1e3  # scaled, for the penalties of a policy that cannot meet its limits
_DOUBT = 1.5  # times the usual bonus, since an action that is written off may be the only way out
_WELL_KNOWN = 0.25  # the most that those bonuses may be of the costs so far
NEW_FIRST = 1e6  # scaled: where a plan's own action is ruled out, an untried one takes its place


class Bonuses(NamedTuple):
    """With negative widths and weights they are penalties, and the targets are floors."""

    tries: Array  # (L, S, A)
    width: Array  # (L, S, A)
    unseen_weight: Array  # (L, S, A)
    insurance: Array  # (L, S, A)
    target: Array  # (H,) for a tried pair
    untried_target: Array  # (H,)
    ceiling: Array  # (H,)


def optimism(
    seen: Summary,
    scale: Scale,
    model: Dynamics,
    prices: Array,
    pace: Array,
    steps_left: float,
    strength: float,
) -> Bonuses:
    """`prices` and `pace` are (M,) and scaled. `strength` multiplies the bonuses of tried pairs."""
    tries, is_certain = seen.visits + seen.pending, has_one_outcome(seen, scale)
    steps_seen = max(tries.sum(), 1)
    usual_tries, steps = steps_seen / max(int(np.count_nonzero(tries)), 1), steps_seen + steps_left
    neglected = neglect(tries, usual_tries, steps_left / steps_seen)
    width = strength * WIDTH * np.sqrt(neglected / np.maximum(tries, 1))
    width *= cancelling_errors(seen.length) * scarcity(usual_tries * steps / steps_seen)
    unseen = strength * UNSEEN * noisy_share(seen, is_certain)
    unseen *= unseen_growth(usual_tries) * late_fading(steps_left / steps)

    values = best_response(model, 1, prices)[1]
    best_state, best_step = values.max(axis=1).clip(0), best_reward_seen(seen, scale)
    best_at_every_step = best_step * np.arange(model.horizon, 0, -1)
    per_episode = max(model.start @ values[0] + prices @ np.where(prices > 0, pace, 0), 0)
    premium = premium_per_pair(per_episode * steps / seen.length, int(np.count_nonzero(model.available)))
    only_declared = np.maximum(scale.ceiling - best_at_every_step, 0)
    unentered = unentered_share(seen, model.available)

    prize = far_prize(only_declared[0], unseen, is_certain, unentered)
    prize = prize + strength * jackpot(only_declared[-1], is_certain)
    believed = np.minimum(only_declared, premium)
    bonuses = Bonuses(
        tries=tries,
        width=width,
        unseen_weight=unseen / (unseen + tries + 1e-300),
        insurance=np.minimum(prize, premium),
        target=np.minimum(best_outcome(seen, scale, best_step, best_state), scale.ceiling),
        untried_target=best_step + best_state[1:] + believed,
        ceiling=scale.ceiling,
    )
    untried_target = bonuses.untried_target + rival_bonuses(seen, scale, model, prices, bonuses, best_state)
    return bonuses._replace(untried_target=np.minimum(untried_target, scale.ceiling))


def neglect(tries: Array, usual_tries: float, left_per_seen: float) -> Array:
    """ln(1 + rivals/n): a pair's width grows while others are tried and it is not, so that no action is
    written off for good. It fades in the second half of the run, when less is left to gain."""
    rivals = tries.sum(axis=2, keepdims=True) + 2 * usual_tries
    return np.log1p(rivals * min(1, left_per_seen) / np.maximum(tries, 1))


def cancelling_errors(length: float) -> float:
    """min(steps per episode, 100)^−0.6: the errors of an episode's steps partly cancel, so their widths must
    not simply add up. In a longer episode the same pairs return, and their errors with them."""
    return min(length, _LONGEST_CANCELLING) ** -0.6


def scarcity(tries_per_pair: float) -> float:
    """min(1, the whole run's tries per pair ÷ 1000)^0.4: few tries cannot settle close contests."""
    return min(1, tries_per_pair / _PLENTY) ** 0.4


def has_one_outcome(seen: Summary, scale: Scale) -> Array:
    """(L, S, A)."""
    branches = np.bincount(seen.moves.pair, minlength=seen.visits.size).reshape(seen.visits.shape)
    spread = (seen.highest - seen.lowest) / np.append(scale.reward, scale.cost)
    return (branches + (seen.ending > 0) <= 1) & (spread < 1e-6).all(axis=3)


def noisy_share(seen: Summary, is_certain: Array) -> float:
    """√(the part of repeated pairs that had several outcomes): in a certain world, none is left unseen."""
    repeated = seen.visits > 1
    return math.sqrt((np.count_nonzero(repeated & ~is_certain) + 1) / (np.count_nonzero(repeated) + 1))


def unseen_growth(usual_tries: float) -> float:
    """(tries per pair)^¼: the same cure for bad luck as `neglect`."""
    return usual_tries**0.25


def late_fading(part_left: float) -> float:
    """√(the part of the run that is left): a late find has little time to pay."""
    return math.sqrt(part_left)


def best_outcome(seen: Summary, scale: Scale, best_step: float, best_state: Array) -> Array:
    """(H,) the best reward seen, or the best of a pair that never ends the episode followed by the best
    state. A prize that ends the episode cannot be had twice."""
    goes_on = (seen.visits > 0) & (seen.ending == 0)
    return np.maximum(best_step, scale.rewards(seen.highest[goes_on, 0]).max(initial=0) + best_state[1:])


def best_reward_seen(seen: Summary, scale: Scale) -> float:
    """Scaled. While none is above 0, the declared one stands in."""
    return scale.rewards(seen.highest[seen.visits > 0, 0]).max(initial=0) or min(scale.ceiling[-1], 1.0)


def unentered_share(seen: Summary, available: Array) -> float:
    entered = (seen.visits + seen.pending).any(axis=2) | seen.is_terminal | ~available.any(axis=2)
    return float(1 - entered.mean())


def premium_per_pair(run_reward: float, pairs: int) -> float:
    """0.1·(the run's expected reward)/pairs: the most that a pair may lose in looking for a reward that was
    declared but never seen. So loose bounds can cost only so much."""
    return _PREMIUM * run_reward / pairs


def far_prize(only_declared: float, unseen: float, is_certain: Array, unentered: float) -> Array:
    """unseen·(declared − seen best return)·√(unentered share): the prize may lie in a state that was never
    entered. A pair with one outcome so far gets it in full."""
    return unseen * only_declared * np.maximum(is_certain, math.sqrt(unentered))


def jackpot(only_declared: float, is_certain: Array) -> Array:
    """2·(declared − seen best reward): an arm with a rare jackpot looks just like a certain, worthless
    one."""
    return _JACKPOT_TRIES * only_declared * is_certain


def rival_bonuses(
    seen: Summary, scale: Scale, model: Dynamics, prices: Array, bonuses: Bonuses, best_state: Array
) -> Array | float:
    """(H,) what the tried pairs' bonuses add to the best state's value from the next step on. In the model
    nothing follows an untried pair, so in a long episode it would lose to any path that collects them."""
    known = model.available & (bonuses.tries > 0)
    if seen.ends_early or (known == model.available).all():
        return 0.0
    values = with_bonuses(seen, scale, model._replace(available=known), known, prices, bonuses)[1]
    return np.maximum(np.append(values[1:].max(axis=(1, 2)), 0) - best_state[1:], 0)


def hint_from_other_states(seen: Summary, model: Dynamics) -> Array:
    """(A,) 0.1·(the action's mean reward wherever it was tried, or 1). Where most states are new, all their
    actions would otherwise tie, and the money would never be spent."""
    tried = np.count_nonzero(seen.visits, axis=(0, 1))
    totals = (model.reward * (seen.visits > 0)).sum(axis=(0, 1))
    return _HINT * np.where(tried > 0, totals / np.maximum(tried, 1), 1)


def pessimism(seen: Summary, scale: Scale, model: Dynamics) -> Bonuses:
    """For a policy to deploy, which must not rest on a few lucky samples."""
    floor = np.minimum(-best_response(model, -1, np.zeros(len(scale.cost)))[1][:-1].max(axis=1), 0)
    width = -CAUTION * WIDTH / np.sqrt(seen.length * np.maximum(seen.visits, 1))
    return Bonuses(seen.visits, width, -worst_case_weight(seen), 0 * width, floor, floor, scale.ceiling)


def worst_case_weight(seen: Summary) -> Array:
    """(L, S, A): half a sample of the worst outcome."""
    return CAUTION / (CAUTION + seen.visits)


def with_bonuses(
    seen: Summary, scale: Scale, model: Dynamics, offered: Array, prices: Array, bonuses: Bonuses
) -> tuple[Array, Array]:
    """(H, S, A) rewards with their bonuses, and the priced values that they lead to, in one backward pass."""
    weights = np.append(1, prices**2)
    noise = on_grid(seen.variances / np.append(scale.reward, scale.cost) ** 2) @ weights
    reward, values = np.zeros((2, model.horizon, *offered.shape[1:]))
    scratch = np.zeros(offered.shape[1]), np.zeros(offered.shape[1:])
    _add_bonuses(
        model, offered, model.cost @ prices, noise, weights.sum() / 4, bonuses, reward, values, *scratch
    )
    return reward, values


@kernel
def _add_bonuses(
    model: Dynamics,
    offered: Array,
    charge: Array,
    noise: Array,
    widest: float,
    bonuses: Bonuses,
    reward: Array,
    values: Array,
    later: Array,
    variance: Array,
) -> None:
    """`noise` is the variance of a pair's priced payoff, and `widest` that of a fair coin over its range."""
    tries, width, unseen_weight, insurance, target, untried_target, ceiling = bonuses
    _, n_states, n_actions = offered.shape
    for step in range(model.horizon - 1, -1, -1):
        at, q = layer(offered, step), values[step]
        # A few equal samples show no variance, so each pair borrows one sample's worth from all the others.
        pooled, pairs = widest, 1.0
        for state in range(n_states):
            for action in short_range(n_actions):
                if model.available[at, state, action]:
                    pair, mean, square = (at * n_states + state) * n_actions + action, 0.0, 0.0
                    for move in range(model.first[pair], model.first[pair + 1]):
                        value = model.continuing[step] * later[model.target[move]]
                        mean += model.chance[move] * value
                        square += model.chance[move] * value * value
                    q[state, action] = model.reward[at, state, action] + mean
                    variance[state, action] = max(square - mean * mean, 0.0) + noise[at, state, action]
                    pooled += variance[state, action]
                    pairs += 1 - 1 / max(tries[at, state, action], 1.0)
        pooled /= pairs
        for state in range(n_states):
            best = -np.inf
            for action in short_range(n_actions):
                if model.available[at, state, action]:
                    n, price = tries[at, state, action], charge[at, state, action]
                    weight, value = unseen_weight[at, state, action], q[state, action]
                    bonus = untried_target[step] - value
                    if n > 0:
                        bonus = width[at, state, action] * math.sqrt(variance[state, action] + pooled / n)
                        bonus += max(weight * (target[step] - value), 0.0) * np.sign(weight)
                        bonus += insurance[at, state, action] / n
                        bonus = min(bonus, max(ceiling[step] - value + price, 0.0))
                    reward[step, state, action] = model.reward[at, state, action] + bonus
                    q[state, action] += bonus - price
                    if offered[at, state, action]:
                        best = max(best, q[state, action])
            later[state] = best if best > -np.inf else 0.0


def bounded_prices(mixture: Mixture, gains: Array, target: Array) -> Array:
    """min(price, reward without bonuses ÷ cost), for the next bonuses.

    Bonuses grow with the price and the price with the bonuses, so without this they could chase each other.
    """
    return np.minimum(mixture.prices, max(mixture.shares @ gains, 0) / np.maximum(target, 1e-6))


def cost_bonuses(
    seen: Summary, model: Dynamics, rewards_at: Callable[[Array], Array], is_cornered: Array
) -> Array:
    """(L, S, A, M) to take off the costs that are `cornered`: each pair's bonus at a very high price, over
    that price. `rewards_at` gives the (1 or H, S, A) rewards with their bonuses at (M,) prices.

    There are none while the costs of most steps so far are in doubt, for then the corner is in doubt too.
    """
    found = np.zeros(model.cost.shape)
    for i in np.flatnonzero(is_cornered):
        bonus = rewards_at(HIGHEST_PRICE * np.eye(len(is_cornered))[i]) - model.reward
        bonus = _DOUBT * (bonus if len(bonus) == len(found) else bonus.mean(axis=0)) / HIGHEST_PRICE
        if np.vdot(seen.visits, bonus) <= _WELL_KNOWN * np.vdot(seen.visits, model.cost[..., i]):
            found[..., i] = bonus
    return found


def at_cautious_costs(seen: Summary, scale: Scale, usable: Array) -> Dynamics:
    """With half a sample of the worst case in each cost."""
    model = estimated_model(seen, scale, usable, np.zeros(len(scale.cost)), overlapping=False)
    caution = worst_case_weight(seen)[..., None] * (model.cost > 0)
    return model._replace(cost=model.cost + caution * (scale.worst - model.cost))
