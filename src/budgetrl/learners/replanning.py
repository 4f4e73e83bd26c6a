"""Making a learner's next plan, outside the kernels."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from budgetrl.accounting.books import Books
from budgetrl.accounting.pace import set_pace
from budgetrl.base.checks import Array
from budgetrl.learners.protocol import (
    Algorithm,
    Forecasts,
    LearnerState,
    OpenEpisodes,
    Planner,
    Planning,
    RemainingRun,
)
from budgetrl.learners.task import Task
from budgetrl.models.arrivals import FirstStates
from budgetrl.models.delayed import DelayedFeedback

_SAME_PRICE = 1.05  # as a ratio


class PacingPeriod(NamedTuple):
    """A part of the calendar whose money must last."""

    pace: Array  # (M,)
    first_states: FirstStates | None


def planning_job(
    learner: LearnerState,
    books: Books,
    algorithm: Algorithm,
    task: Task,
    opening: bool,
    open_episodes: OpenEpisodes,
    delayed: DelayedFeedback | None = None,
    periods: Sequence[PacingPeriod] = (),
) -> Callable[[], object]:
    """Call the result on any thread."""
    pace = deepcopy(books.pace)
    set_pace(books.ledger, pace, opening)
    runs = [
        RemainingRun(pace._replace(hard=hard), opening, open_episodes, Forecasts(delayed, first_states))
        for hard, first_states in periods or [PacingPeriod(pace.hard, None)]
    ]
    return partial(_plan_for_all, cast(Planner, algorithm), cast(Planning[object], learner), task, runs)


def _plan_for_all(
    planner: Planner, learner: Planning[object], task: Task, runs: list[RemainingRun]
) -> object:
    """Use the highest price, which also meets the looser caps. At equal prices, use the lowest pace."""
    plans, worth, least = [], [], np.min([each.pace.hard for each in runs], axis=0)
    for remaining_run in runs:
        plans.append(planner.make_plan(learner, task, remaining_run))
        if len(runs) == 1 or (prices := (learner := learner.following(plans[-1])).present_prices()) is None:
            return plans[0]
        worth.append(prices @ np.where(np.isfinite(least), least, 0))
    dearest = [k for k in range(len(plans)) if _SAME_PRICE * worth[k] >= max(worth)]
    return plans[max(dearest, key=lambda k: np.count_nonzero(runs[k].pace.hard == least))]
