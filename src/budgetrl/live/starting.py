"""A new agent's session."""

from typing import TYPE_CHECKING

from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import Task
from budgetrl.live import arguments, snapshots
from budgetrl.live.options import Options
from budgetrl.live.session import Session
from budgetrl.running.setup import make_player

if TYPE_CHECKING:
    from budgetrl.io.table_source import LogSource


def started_session(
    task: Task, algorithm: Algorithm, warm_start: "LogSource | None", options: Options, now: float
) -> Session:
    arguments.require_time_left(options.calendar, now)
    player = make_player(options.for_learner(task), algorithm, warm_start)
    session = snapshots.new_session(task, algorithm, player, options)
    session.advance_time(now)
    if options.calendar:
        session.adjust(session.caps)
    return session
