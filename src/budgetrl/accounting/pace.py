"""How far a run has come, and what its caps allow and its floors ask per episode from here on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from budgetrl.accounting.ledger import Ledger, committed
from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.core.floors import Floors
from budgetrl.core.limits import Constraint, Scope

# The entries of `Pace.clock`.
CLOCK = ("started", "episodes", "open", "open_steps", "adjustments", "overtaken", "exhausted", "over")
STARTED = 0  # episodes, open ones included
EPISODES = 1  # planned in all
OPEN = 2
OPEN_STEPS = 3  # actions that the open episodes have taken
ADJUSTMENTS = 4  # times that the caps or the planned episodes were changed
OVERTAKEN = 5  # pending actions that are older than one whose outcome has come
EXHAUSTED = 6  # episodes that were ended because no action fitted their own cap
OVER = 7  # closed episodes that passed their own cap

_HASTE = 2.5  # A return's shortfall is made up so many times sooner than the run ends.


class Pace(NamedTuple):
    """The costs are (M,), per episode, and infinite where uncapped."""

    clock: Array
    cap: Array  # meets both the budget and the limit, over the whole run
    cost_limit: Array
    hard: Array  # the budget that is left, over the episodes that are left
    soft: Array  # the limit, less what repays overspending, and plus what is carried over if `never_ends`
    horizon: int
    never_ends: bool  # Then the limit is on the run's average, so what one step leaves is there for the next.

    @classmethod
    def opening(cls, episodes: int, horizon: int, never_ends: bool, budget: Array, limit: Array) -> "Pace":
        clock, cap = np.zeros(len(CLOCK), np.int64), np.minimum(budget / episodes, limit)
        clock[EPISODES] = episodes
        return cls(clock, cap, limit.copy(), cap.copy(), cap.copy(), horizon, never_ends)


@inlined
def progress(pace: Pace) -> float:
    """Episodes played, with an open one counted as the part of the horizon that it has behind it."""
    return pace.clock[STARTED] - pace.clock[OPEN] + pace.clock[OPEN_STEPS] / pace.horizon


@inlined
def unstarted(pace: Pace, opening: bool) -> int:
    """Episodes still to begin. One that is now `opening` counts, even past the planned number."""
    return max(pace.clock[EPISODES] - pace.clock[STARTED], 1 if opening else 0)


@inlined
def episodes_left(pace: Pace, opening: bool) -> float:
    """What the pace is spread over: unstarted episodes and the rest of open ones, and at least 1."""
    return max(unstarted(pace, opening) + pace.clock[OPEN] - pace.clock[OPEN_STEPS] / pace.horizon, 1.0)


@inlined
def aim(pace: Pace, i: int, is_paced: bool) -> float:
    """What a baseline means to spend of a cost per episode: the fixed cap, or what is left of it."""
    return min(pace.hard[i], pace.soft[i]) if is_paced else pace.cap[i]


def risk_pace(pace: Pace, risk: float, opening: bool) -> float:
    """The chance of going over that the rest of the episodes may have, as `soft` is for a cost."""
    planned, left = pace.clock[EPISODES], episodes_left(pace, opening)
    if pace.clock[STARTED] + opening > planned:
        return risk
    # A chance near 0 can take all the reward, so at most half of the risk goes to repay bad luck.
    return min(risk, max((risk * planned - pace.clock[OVER]) / left, risk / 2))


def floors_pace(pace: Pace, floors: Sequence[Constraint], so_far: Array, opening: bool) -> Floors:
    """What the rest of the run must reach per episode, given the (K,) signed costs so far.

    A shortfall is made up. A surplus counts towards a quota or a return, but not towards a floor per episode,
    unless the problem never ends. An agent that is kept on makes up over the length of another run.

    A plan overrates the rewards of the actions that it picks. A return that was made up evenly would fall
    ever further behind, so it is made up within the first part of what is left.
    """
    planned, left, mean = pace.clock[EPISODES], episodes_left(pace, opening), Floors.of(floors)
    is_per_episode = np.array([each.scope == Scope.EPISODE for each in floors], bool)
    usual = mean.bounds * is_per_episode
    if pace.clock[STARTED] + opening > planned:
        bounds = usual + (mean.bounds * np.where(is_per_episode, progress(pace), 1) - so_far) / planned
    else:
        bounds = (mean.bounds * np.where(is_per_episode, planned, 1) - so_far) / left
    is_behind_a_return = (mean.weights[:, 0] < 0) & (bounds < 0)
    bounds *= np.where(is_behind_a_return, min(_HASTE, left), 1)
    own_share = usual * (unstarted(pace, opening) / left)
    return mean._replace(
        bounds=np.where(is_per_episode & (not pace.never_ends), np.minimum(bounds, own_share), bounds)
    )


@inlined
def set_pace(ledger: Ledger, pace: Pace, opening: bool) -> None:
    left, planned = episodes_left(pace, opening), pace.clock[EPISODES]
    unfinished = max(unstarted(pace, opening) + pace.clock[OPEN], 1)
    for i in short_range(len(pace.cap)):
        limit, used = pace.cost_limit[i], committed(ledger, i)
        pace.hard[i] = max(ledger.budget[i] - used, 0.0) / left
        pace.soft[i] = max(limit * planned - used, 0.0) / left
        if not pace.never_ends:
            pace.soft[i] = min(pace.soft[i], limit * (unfinished / left))
        if pace.clock[STARTED] + opening > planned:  # An agent may be kept on past its last episode.
            pace.hard[i], pace.soft[i] = min(pace.hard[i], ledger.budget[i] / planned), limit
