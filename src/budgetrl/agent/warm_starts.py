"""An earlier agent as a warm start: in memory, in a saved file or in a journal. It is only read."""

import os
from typing import TYPE_CHECKING, Protocol, TypeAlias, cast, runtime_checkable

from budgetrl.accounting.pace import progress
from budgetrl.agent import events, snapshots
from budgetrl.agent.apply import apply
from budgetrl.agent.restoring import loaded
from budgetrl.agent.starting import Start
from budgetrl.agent.state import AgentState
from budgetrl.agent.stores import replayed
from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, warn
from budgetrl.core.spec import Spec
from budgetrl.core.spec_change import RETIRED, SpecChange
from budgetrl.learners.carrying import Succession
from budgetrl.storage.addresses import is_database
from budgetrl.storage.archive import VERSIONS, Document, is_archive
from budgetrl.storage.atomic import is_journal
from budgetrl.storage.journals import reader_of

if TYPE_CHECKING:
    from budgetrl.io.table_source import LogSource


@runtime_checkable
class LiveAgent(Protocol):
    def _saved(self) -> tuple[Document, dict[str, Array]]: ...


WarmStart: TypeAlias = "LogSource | LiveAgent"


def start_from(source: "WarmStart | None", spec: Spec, now: float) -> Start:
    """A log is left as it is."""
    is_path = isinstance(source, str | os.PathLike)
    if isinstance(source, LiveAgent):
        document, arrays = source._saved()
        agent = snapshots.restore({**document, "version": VERSIONS["agent"]}, arrays)
    elif is_path and (is_journal(path := cast(str, source)) or is_database(path)):
        with reader_of(path) as journal:
            agent = replayed(journal)[0]
            now = 0.0 if journal.is_backup else now
    elif is_path and is_archive(path := cast(str, source)):
        agent, now = loaded(path)[0], 0.0  # Rewards may have been credited after it was saved.
    else:
        return source
    _close_window(agent, now)
    try:
        change = SpecChange(agent.spec, spec)
    except InputError as error:
        raise InputError(f"warm_start: {error}") from None
    if (change.actions == RETIRED).all() or (change.states == RETIRED).all():
        raise InputError("warm_start: the earlier agent has none of these actions, or none of these states")
    return Succession(agent.learner, change, float(progress(agent.treasury.books.pace)), is_same_run=False)


def _close_window(agent: AgentState, now: float) -> None:
    """The learner gets the outcomes that can no longer change."""
    if (window := agent.window) is None:
        return
    window.due_time = 0.0
    apply(agent, events.Ticked(max(now, agent.treasury.now), None))
    if left := len(window.held):
        warn(f"the warm start leaves out the last {left:,} steps, whose rewards can still be credited")
