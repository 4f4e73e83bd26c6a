"""A new agent's session."""

from typing import TYPE_CHECKING

from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import Task
from budgetrl.live import arguments
from budgetrl.live.feature_session import FeatureSession
from budgetrl.live.listed_session import ListedSession
from budgetrl.live.options import Options
from budgetrl.live.session import Session
from budgetrl.model.features import Features
from budgetrl.running.players import make_player
from budgetrl.running.steps import Player

if TYPE_CHECKING:
    from budgetrl.io.table_source import LogSource


def started_session(
    task: Task, algorithm: Algorithm, warm_start: "LogSource | None", options: Options, now: float
) -> Session:
    arguments.require_time_left(options.calendar, now)
    player = make_player(options.for_learner(task), algorithm, warm_start)
    session = new_session(task, algorithm, player, options)
    session.advance_time(now)
    if options.calendar:
        session.adjust(session.caps)
    return session


def new_session(task: Task, algorithm: Algorithm, player: Player, options: Options) -> Session:
    kind = FeatureSession if isinstance(task.spec.states, Features) else ListedSession
    return kind(task, algorithm, player, options)
