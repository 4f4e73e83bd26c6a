"""The prices at which a learner's estimated spending keeps the pace."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from budgetrl.accounting.pace import EPISODES, Pace, episodes_left, progress
from budgetrl.base.checks import Array
from budgetrl.core.floors import NO_FLOORS, Floors
from budgetrl.planning.aims import Attempt, corrected_aim
from budgetrl.planning.search import Mixture, Stopping, best_mixture, unmet_limits
from budgetrl.planning.signed import Oracle

_BRACKET = (0.9, 1.11)  # The new price is seldom far from the last, so corners around it shorten the search.
NEAR = 0.003  # of a limit
_ROOM = 0.1  # of a limit. With less above the cheapest policy, the pace cannot pay for exploring.
_LOAN = 0.01  # of the whole run's limit
_PAID_STEPS = 2.0  # times the root of the steps so far: the fewest by which a return is judged

Stationary = TypeVar("Stationary")


def mixture_at_pace(
    oracle: Oracle,
    last_prices: Array,
    hard: Array,
    soft: Array,
    forfeit: float,
    tolerance: float,
    floors: Floors = NO_FLOORS,
) -> Mixture:
    """Under a budget, stopping early for `forfeit` is one of the options, which keeps the price finite."""
    if np.isinf(np.minimum(hard, soft)).all() and not floors.are_given:
        return best_mixture(oracle, soft)
    known = [oracle(1.0, factor * last_prices) for factor in (_BRACKET if last_prices.any() else (1,))]
    # Where idling is as good as stopping, it must win, or the money would all be spent at the start.
    forfeit -= 3 * tolerance * max(abs(each.reward) for each in known)
    stopping = Stopping(forfeit, hard) if np.isfinite(hard).any() else None
    mixture = best_mixture(oracle, soft, stopping, known, tolerance, floors)
    if mixture.corners:
        return mixture
    return best_mixture(oracle, np.minimum(hard, soft), None, known, tolerance, floors)


def nearest_payoffs(mixture: Mixture, costs: int) -> Array:
    """As `LearnerState.nearest_payoffs`, in the oracle's units."""
    return np.zeros(0) if mixture.meets_floors else mixture.payoffs[: 1 + costs]


def cornered(oracle: Oracle, mixture: Mixture, pace: Pace, unit: Array | float = 1.0) -> Array:
    """(M,) flags of the soft limits that even the cheapest policy uses up. The oracle counts costs in `unit`.

    Nothing is then left to try an action that was dear by bad luck, and only a cheaper one could make room.
    So the learner takes a loan, and is optimistic about these costs until the run is 1% further over its
    limit than the present plan would have put it.
    """
    costs, planned, left = len(pace.soft), pace.clock[EPISODES], episodes_left(pace, True)
    is_soft = (pace.soft < pace.hard) & (pace.cost_limit > 0)
    limits = np.where(is_soft, pace.cost_limit, 1.0)
    spent = limits * planned - np.where(is_soft, pace.soft, 0) * left
    usual = np.maximum(limits, mixture.costs[:costs] * unit) * (planned - left)
    may_borrow = is_soft & (pace.soft > 0) & (spent < usual + _LOAN * limits * planned)
    if not may_borrow.any():
        return may_borrow
    roomy = np.full(len(mixture.prices), np.inf)
    roomy[:costs] = np.where(is_soft, (1 - _ROOM) * limits / unit, np.inf)
    return may_borrow & unmet_limits(oracle, roomy, mixture.corners)[:costs]


def lent(floors: Floors, costs: Array, pace: Pace) -> Floors | None:
    """The floors with a loan for exploring, if the (N, M) costs of the steps so far call for one.

    Spending nothing keeps any return, so a few poor outcomes could end the spending, and with it the
    learning. So in the first half of the run, a return gives way enough for 2·√N paid steps.
    """
    paid, steps, played = np.count_nonzero(costs, axis=0), len(costs), progress(pace)
    is_starved = (paid > 0) & (paid < _PAID_STEPS * steps**0.5)
    if not (floors.weights[:, 0].any() and is_starved.any() and 0 < played < pace.clock[EPISODES] / 2):
        return None
    per_episode = is_starved * costs.sum(axis=0) / paid.clip(1) * (_PAID_STEPS * steps**0.5 / played)
    loans = floors.weights[:, 1:].clip(0) @ per_episode
    return floors._replace(bounds=np.where(loans > 0, np.maximum(floors.bounds, loans), floors.bounds))


def stationary_within(
    planned_at: Callable[[Array], tuple[Stationary, Array]], limits: Array, prices: Array
) -> tuple[Stationary, float]:
    """A stationary policy is not quite the mixture that it is made from, so the aim is corrected by its own
    costs, which `planned_at` gives with it. Also returns the highest part of a limit that it uses. After the
    costs that have `prices` may come floors, as costs."""

    def attempt_at(aims: Array) -> Attempt[tuple[Stationary, float]]:
        policy, costs = planned_at(aims)
        return Attempt((policy, float(np.max(costs / limits.clip(1e-12)))), costs - limits)

    may_rise = np.pad(prices > 0, (0, len(limits) - len(prices)))
    return corrected_aim(attempt_at, limits, NEAR, NEAR, highest=limits * (1 + may_rise))[0].result
