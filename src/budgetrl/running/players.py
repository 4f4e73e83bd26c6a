"""What is done to a learner outside the kernels: start it, from a log if there is one, and make room."""

from typing import TYPE_CHECKING, cast

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import step_kernel
from budgetrl.learners import registry
from budgetrl.learners.features.learner import PacedFeaturesState
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.protocol import LearnerState, Planning
from budgetrl.learners.task import Task
from budgetrl.model.origins import StepSample
from budgetrl.running.steps import Player

if TYPE_CHECKING:
    from budgetrl.io.table_source import LogSource

_BATCH = 2**16  # rows of a log between chances to notice Ctrl-C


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


def with_room(player: Player) -> Player:
    return player._replace(learner=cast(Planning[object], player.learner).with_room())


def step_sample(learner: LearnerState) -> StepSample | None:
    """Some of its steps, on which a report can show a policy over features."""
    steps = learner.samples.since(0)[0] if isinstance(learner, PacedFeaturesState) else None
    return StepSample.of_steps(steps) if steps and len(steps.step) else None
