"""paced-model's exploration bonuses. A pair with n tries gets

    width·√(variance of its backed-up value)  +  unseen/(unseen + n)·(target − its value)  +  insurance/n

The first term covers the noise among the outcomes that were seen. The second covers an outcome that was not
seen, but is like the best that was. The third covers a prize that only the declared bounds speak of. Each
rule below has a row in the ablation table of docs/learners/paced-model.md.
"""

import math

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.learners.paced_model.bonuses import Bonuses, with_bonuses
from budgetrl.learners.paced_model.estimate import Scale
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.summary import Summary
from budgetrl.planning.induction import best_response

WIDTH = 0.65  # Less loses arms of noisy bandits for good, and more burns small budgets.
_LONGEST_CANCELLING = 100  # steps
_PLENTY = 1000  # tries per pair, over the whole run
UNSEEN = 0.1  # samples, at the start
_JACKPOT_TRIES = 2.0  # in units of the tries that a jackpot takes on average, if it is just worth having
_PREMIUM = 0.1  # of the run's reward
_HINT = 0.1
CAUTION = 0.5  # samples of the worst outcome, and the part of the width, in a policy to deploy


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
    width = (
        strength
        * WIDTH
        * np.sqrt(neglect(tries, usual_tries, steps_left / steps_seen) / np.maximum(tries, 1))
    )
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

    prize = far_prize(only_declared[0], unseen, is_certain, unentered) + strength * jackpot(
        only_declared[-1], is_certain
    )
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
    return _HINT * np.where(
        tried > 0, (model.reward * (seen.visits > 0)).sum(axis=(0, 1)) / np.maximum(tried, 1), 1
    )


def pessimism(seen: Summary, scale: Scale, model: Dynamics) -> Bonuses:
    """For a policy to deploy, which must not rest on a few lucky samples."""
    floor = np.minimum(-best_response(model, -1, np.zeros(len(scale.cost)))[1][:-1].max(axis=1), 0)
    width = -CAUTION * WIDTH / np.sqrt(seen.length * np.maximum(seen.visits, 1))
    return Bonuses(seen.visits, width, -worst_case_weight(seen), 0 * width, floor, floor, scale.ceiling)


def worst_case_weight(seen: Summary) -> Array:
    """(L, S, A): half a sample of the worst outcome."""
    return CAUTION / (CAUTION + seen.visits)
