"""The model that paced-model plans on, in units that come from the data."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import LARGEST, Array
from budgetrl.core.spec import Spec, worst_costs
from budgetrl.learners.task import best_returns
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.summary import Summary

STAND_IN_HORIZON = 100  # steps that stand for an episode, where the problem never ends
_LEAST_UNIT = 1 / LARGEST  # so that no amount overflows when it is scaled, and no square underflows
# The fractions of its worst case that a pair may cost on average: dense near 0 and 1, for rare events.
_LEVELS = 1 / (1 + np.exp(-np.array([-20, *np.linspace(-6, 6, 23), 20])))
_LOG_ODDS = np.log([_LEVELS, 1 - _LEVELS])
_ROUNDS = 15  # of EM: stopping early keeps the prior smooth
_OWN_SAMPLES = 300  # beyond which a pair's own mean is finer than the levels, and takes over
_LEAST_TAIL, _TAIL_PER_STRAIN, _UNTRIED_PER_STRAIN = 0.5, 15.0, 2.0


class Scale(NamedTuple):
    """A reward r becomes (r − shift)/reward, and a cost c becomes c/cost."""

    shift: float
    reward: float
    cost: Array  # (M,)
    worst: Array  # (L, S, A, M) scaled: the most that each action is thought to cost
    ceiling: Array  # (H,) scaled: the most reward to go that the spec allows

    def rewards(self, values: Array) -> Array:
        return on_grid((values - self.shift) / self.reward)

    def costs(self, values: Array) -> Array:
        return on_grid(values / self.cost)


def on_grid(scaled: Array) -> Array:
    """A change of units alters only the last bits, which must not break ties."""
    return np.rint(scaled * 2.0**28) * 2.0**-28


def scale_of(seen: Summary, spec: Spec) -> Scale:
    shift, reward = reward_units(seen, spec)
    worst = worst_costs(spec)
    worst = np.broadcast_to(worst if len(seen.visits) > 1 else worst.max(axis=0), seen.highest[..., 1:].shape)
    used = part_of_bounds_used(seen, worst)
    cost = np.where(spec.max_cost > 0, np.maximum(spec.max_cost * used, _LEAST_UNIT), 1.0)
    ceiling = (best_returns(spec) - shift * np.arange(spec.horizon, 0, -1)) / reward
    return Scale(shift, reward, cost, on_grid(worst * (used / cost)), on_grid(ceiling))


def reward_units(seen: Summary, spec: Spec) -> tuple[float, float]:
    """The shift and the unit that put the rewards seen in [0, 1], or the declared ones while all are equal.

    Where episodes can end early, adding to every reward changes the best policy, so nothing is shifted.
    """
    tried = seen.visits > 0
    low, high = (
        (seen.lowest[tried, 0].min(), seen.highest[tried, 0].max()) if tried.any() else spec.reward_range
    )
    shift = 0.0 if seen.ends_early else float(low)
    units = (max(abs(a - shift), abs(b - shift)) for a, b in ((low, high), spec.reward_range, (0, 0)))
    return shift, float(next((unit for unit in units if unit > max(1e-12 * abs(shift), _LEAST_UNIT)), 1.0))


def part_of_bounds_used(seen: Summary, worst: Array) -> Array:
    """(M,) the highest cost ÷ declared bound so far, or 1 if nothing has cost yet."""
    used = (seen.highest[..., 1:] / np.where(worst > 0, worst, np.inf)).max(axis=(0, 1, 2))
    return np.where(used > 0, used, 1.0)


def estimated_model(
    seen: Summary, scale: Scale, available: Array, funds: Array, overlapping: bool
) -> Dynamics:
    """`funds` (M,) is the scaled money for trying things. `overlapping` says whether several episodes run
    side by side."""
    tried, worst = seen.visits > 0, scale.worst * available[..., None]
    payoffs = np.empty(seen.means.shape)
    payoffs[..., 0] = scale.rewards(seen.means[..., 0]) * tried
    means = scale.costs(seen.means[..., 1:])
    for i in range(len(scale.cost)):
        payoffs[..., 1 + i] = cost_fractions(seen.visits, means[..., i], worst[..., i], funds[i])
    moves = seen.moves
    if overlapping:
        payoffs = stand_in_payoffs(payoffs, tried, worst)
        moves = moves.staying(available & ~tried & (len(seen.continuing) > 1))
    payoffs[..., 1:] *= worst
    seen = seen._replace(starts=with_new_starts(seen.starts, available[0]))
    return seen.dynamics(available, payoffs, moves)


def with_new_starts(starts: Array, available: Array) -> Array:
    """(S,). The states where at most one episode has begun share their weight evenly (after Good and Turing).

    Where most requests are of a new kind, a plan for the known kinds alone would not keep the pace.
    """
    is_rare = (starts <= 1) & available.any(axis=1)
    return np.where(is_rare, starts[is_rare].sum() / max(is_rare.sum(), 1), starts)


def stand_in_payoffs(payoffs: Array, tried: Array, worst: Array) -> Array:
    """Rewards and cost fractions for unseen pairs, which overlapping episodes must use before any is seen.

    A pair gets the mean of its state and action at other steps. Failing that, it gets the mean reward of all
    pairs; and until any cost has been seen, its worst case.
    """
    known = tried[..., None] & np.concatenate([tried[..., None], worst > 0], axis=-1)
    overall = payoffs.copy()
    overall[..., 0] = payoffs[tried, 0].mean() if tried.any() else 0.0
    overall[..., 1:][..., ~known[..., 1:].any(axis=(0, 1, 2))] = 1.0
    other_steps = ((payoffs * known).sum(axis=0) + overall) / (known.sum(axis=0) + 1)
    return np.where(tried[..., None], payoffs, other_steps)


def cost_fractions(visits: Array, means: Array, worst: Array, funds: float) -> Array:
    """Each pair's cost as a part of its worst case, from arrays of one shape, by empirical Bayes.

    A cost is treated as flips of a coin between 0 and its worst case. The *strain* is the cost of
    trying every pair once, over the `funds`. The lower it is, the more it is worth finding out, and the
    cheaper a doubtful pair is taken to be. With no funds, the answer is the posterior mean.
    """
    tried = (visits > 0) & (worst > 0)
    flips, mean = visits[tried], np.minimum(means[tried] / worst[tried], 1)
    evidence = np.column_stack([flips * mean, flips * (1 - mean)]) @ _LOG_ODDS
    likelihood = np.exp(np.maximum(evidence - evidence.max(axis=1, keepdims=True), -50))
    prior = learned_prior(likelihood)
    typical = prior @ _LEVELS
    strain = typical * worst.sum() / max(funds, 1e-9)
    below = (likelihood * prior).cumsum(axis=1)
    low_end = np.diff(np.minimum(below / (posterior_tail(strain) * below[:, -1:]), 1), prepend=0) @ _LEVELS
    fractions = np.full(visits.shape, typical * untried_discount(strain))
    fractions[tried] = mean + (low_end - mean) * _OWN_SAMPLES / (_OWN_SAMPLES + flips)
    return fractions


def posterior_tail(strain: float) -> float:
    """A tried pair is valued at the mean of this low part of its posterior: 15·strain, within [½, 1]."""
    return min(max(_TAIL_PER_STRAIN * strain, _LEAST_TAIL), 1)


def untried_discount(strain: float) -> float:
    """An untried pair is valued at this part of the typical cost: min(1, 2·strain)."""
    return min(1, _UNTRIED_PER_STRAIN * strain)


def learned_prior(likelihood: Array) -> Array:
    """The prior over a coin's bias that makes all pairs' flips likeliest, by EM.

    On a grid with hazards it learns that a step is either nearly safe or nearly fatal, which no single mean
    and variance could express.
    """
    uniform = prior = np.full(len(_LEVELS), 1 / len(_LEVELS))
    for _ in range(_ROUNDS):
        prior = (prior * ((1 / (likelihood @ prior)) @ likelihood) + uniform) / (len(likelihood) + 1)
    return prior
