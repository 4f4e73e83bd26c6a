"""Making a learner's next plan, outside the kernels."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from budgetrl.accounting.pace import set_pace
from budgetrl.base.checks import Array
from budgetrl.experience.arrivals import FirstStates
from budgetrl.experience.unripe import Unripe
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.protocol import Foresight, Outlook, Planner, Planning
from budgetrl.learners.task import Task
from budgetrl.running.steps import Player

if TYPE_CHECKING:
    pass

_SAME_PRICE = 1.05  # as a ratio


class Stretch(NamedTuple):
    """A part of the calendar whose money must last."""

    pace: Array  # (M,)
    first_states: FirstStates | None


def planning_job(
    player: Player,
    algorithm: Algorithm,
    task: Task,
    opening: bool,
    open_episodes: tuple[Array, Array, Array, Array],
    unripe: Unripe | None = None,
    stretches: Sequence[Stretch] = (),
) -> Callable[[], object]:
    """Call the result on any thread. `open_episodes` is their steps, states, pending actions and spending."""
    pace = deepcopy(player.pace)
    set_pace(player.ledger, pace, opening)
    outlooks = [
        Outlook(pace._replace(hard=hard), opening, *open_episodes, Foresight(unripe, first_states))
        for hard, first_states in stretches or [Stretch(pace.hard, None)]
    ]
    return partial(
        _plan_for_all, cast(Planner, algorithm), cast(Planning[object], player.learner), task, outlooks
    )


def _plan_for_all(planner: Planner, learner: Planning[object], task: Task, outlooks: list[Outlook]) -> object:
    """The plan whose money is dearest keeps the other paces too. At equal prices, the slowest does."""
    plans, worth, least = [], [], np.min([each.pace.hard for each in outlooks], axis=0)
    for outlook in outlooks:
        plans.append(planner.make_plan(learner, task, outlook))
        if (
            len(outlooks) == 1
            or (prices := (learner := learner.following(plans[-1])).present_prices()) is None
        ):
            return plans[0]
        worth.append(prices @ np.where(np.isfinite(least), least, 0))
    dearest = [k for k in range(len(plans)) if _SAME_PRICE * worth[k] >= max(worth)]
    return plans[max(dearest, key=lambda k: np.count_nonzero(outlooks[k].pace.hard == least))]


def following(player: Player, plan: object) -> Player:
    return player._replace(learner=cast(Planning[object], player.learner).following(plan))
