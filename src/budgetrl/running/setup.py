"""What `learn` and `Agent` both do outside the kernels: start a learner, plan, and make room."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from budgetrl.accounting.pace import set_pace
from budgetrl.base.checks import Array, real, whole_number
from budgetrl.base.errors import InputError
from budgetrl.base.jit import step_kernel
from budgetrl.experience.arrivals import FirstStates
from budgetrl.experience.unripe import Unripe
from budgetrl.learners import registry
from budgetrl.learners.features.learner import PacedFeaturesState
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.protocol import Foresight, LearnerState, Outlook, Planner, Planning
from budgetrl.learners.task import Task
from budgetrl.model.caps import Cap, cap_array, episode_caps
from budgetrl.model.horizons import never_ends
from budgetrl.model.spec import Spec, declared_mask, worst_costs
from budgetrl.model.spending import fits
from budgetrl.running.steps import Player

if TYPE_CHECKING:
    from budgetrl.io.table_source import LogSource

_BATCH = 2**16  # rows of a log between chances to notice Ctrl-C
_SAME_PRICE = 1.05  # as a ratio


def make_task(
    spec: Spec,
    episodes: int,
    budget: Cap,
    cost_limit: Cap,
    seed: int,
    half_life: float | None = None,
    episode_budget: Cap = None,
    risk: float | None = None,
) -> Task:
    if half_life is not None and real("half_life", half_life, 0) == 0:
        raise InputError("half_life must be above 0; leave it out to forget nothing")
    cap = episode_caps(episode_budget, risk, _checked(spec).cost_names, spec.horizon)
    if (
        cap.is_given
        and not (fits(np.zeros(()), worst_costs(spec)[0], cap.hard) & declared_mask(spec)[0]).any()
    ):
        raise InputError(
            "every action may cost more than episode_budget, so none could be taken. Declare tighter bounds "
            "in max_cost and action_max_costs, or allow some episodes to go over with risk"
        )
    return Task(
        spec,
        whole_number("episodes", episodes),
        cap_array("budget", budget, spec.cost_names),
        cap_array("cost_limit", cost_limit, spec.cost_names),
        whole_number("seed", seed, 0),
        math.inf if half_life is None else float(half_life),
        *cap,
    )


def _checked(spec: object) -> Spec:
    if not isinstance(spec, Spec):
        raise InputError(f"expected a Spec, such as problem.spec, not {spec!r}")
    return spec


def run_length(spec: Spec, episodes: float | None, steps: float | None) -> int | None:
    """In episodes. Where the problem never ends, each step counts as one."""
    if not never_ends(_checked(spec).horizon):
        if steps is not None:
            raise InputError(
                f"steps is for a problem that never ends. With a horizon of {spec.horizon}, give episodes, "
                f"or make it horizon=math.inf"
            )
        return None if episodes is None else whole_number("episodes", episodes)
    if episodes is not None:
        raise InputError("this problem never ends, so give the length of the run as steps, not episodes")
    return None if steps is None else whole_number("steps", steps)


def required_length(spec: Spec, episodes: float | None, steps: float | None) -> int:
    if (length := run_length(spec, episodes, steps)) is None:
        raise InputError(f"give the length of the run as {length_word(spec)}")
    return length


def length_word(spec: Spec) -> str:
    return "steps" if never_ends(spec.horizon) else "episodes"


def make_player(task: Task, algorithm: Algorithm, warm_start: "LogSource | None" = None) -> Player:
    """A log's costs were paid before the run, so they are not charged to its budget."""
    player = Player.opening(task, registry.start(algorithm, task))
    if warm_start is None:
        return player
    if isinstance(player.learner, PacedFeaturesState):
        from budgetrl.io.warm_starts import warm_steps

        return player._replace(learner=player.learner.knowing(warm_steps(warm_start, task.spec)))
    from budgetrl.io.warm_starts import warm_columns

    columns = warm_columns(warm_start, task.spec)
    row, rows = 0, len(columns[0])
    recall = step_kernel(_recall, player.learner, player.learner, columns, row, rows)
    while row < rows:
        row = recall(player.learner, columns, row, min(row + _BATCH, rows))
        player = with_room(player) if player.learner.needs_room() else player
    return player


def _recall(learner: LearnerState, columns: tuple[Array, ...], row: int, until: int) -> int:
    """Observe a log's rows while there is room. Returns the first row that is left."""
    step, state, action, reward, cost, reached, ended = columns
    while row < until and not learner.needs_room():
        at = np.int64(step[row]), np.int64(state[row]), np.int64(action[row]), np.int64(reached[row])
        learner.observe(int(at[0]), int(at[1]), int(at[2]), reward[row], cost[row], int(at[3]), ended[row])
        row += 1
    return row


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


def with_room(player: Player) -> Player:
    return player._replace(learner=cast(Planning[object], player.learner).with_room())
