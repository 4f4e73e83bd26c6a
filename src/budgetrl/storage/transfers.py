"""A whole journal to another place: as a backup, as an archive of its old events, or to go on there."""

import bisect
import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from budgetrl.base.errors import InputError
from budgetrl.storage import journal
from budgetrl.storage.addresses import Address, is_database
from budgetrl.storage.atomic import BACKUP_MARK, PathLike
from budgetrl.storage.copies import Origin, locked
from budgetrl.storage.journal_reader import JournalReader, new_database
from budgetrl.storage.journal_tables import Reader, Writer
from budgetrl.storage.journals import in_database, require_new


def back_up(source: Reader, path: PathLike) -> int:
    """Returns the number of its last event."""
    if is_database(path) or os.path.exists(path):
        raise InputError(f"{path} must be a new file: choose another path. To move an agent, use copy")
    with new_database(path) as db:
        journal.copy_into(db, source)
        db.execute("PRAGMA journal_mode = OFF")
        db.execute(f"PRAGMA application_id = {BACKUP_MARK}")
        return db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0]


def archive(place: PathLike, path: PathLike, seconds: float, needed_from: float) -> int:
    """Back the journal up, and drop the events that came so long before its last, and before the time
    `needed_from`. Returns their number."""
    with in_database(place) if is_database(place) else JournalReader(place, may_drop=True) as source:
        back_up(source, path)
        with JournalReader(path) as copy:

            def time_of(event: int) -> float:
                return next(copy.events(event - 1, event)).get("time", 0.0)

            first, last = copy.archived(), copy.last_event()
            droppable = range(first + 1, min(copy.snapshot_event() + 1, last))
            cut = min(time_of(last) - seconds, needed_from) if droppable else 0.0
            count = bisect.bisect_left(droppable, cut, key=time_of)
        if count:
            source.drop_until(first + count)
    return count


def move(source: PathLike, target: PathLike) -> int:
    """The source is retired before the target exists, so no crash leaves two. Returns its last event."""
    require_new(target)
    home = Path(Address.of(target).name if is_database(target) else os.path.realpath(target))
    with contextlib.ExitStack() as resources:
        old: Writer = resources.enter_context(
            in_database(source) if is_database(source) else journal.Journal(source)
        )
        old.claim()
        turn = resources.enter_context(contextlib.ExitStack())
        turn.enter_context(old.one_flush() if is_database(source) else old.one_view())
        old.claim()
        origin, last = old.origin().successor(old.origin().home, home), old.last_event()

        def retire() -> None:
            old.retire(origin)
            turn.close()

        _create(target, origin._replace(event=last), old, retire)
    return last


def _create(target: PathLike, origin: Origin, source: Reader, last_step: Callable[[], None]) -> None:
    if is_database(target):
        with in_database(target, exists=False) as database:
            database.create(origin, source.snapshot(), source, last_step)
        return
    with locked(origin.home):
        journal.require_new(target)
        journal.set_aside(origin.home)
        journal.create(origin, None, source, last_step=last_step)
