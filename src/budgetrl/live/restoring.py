"""Putting a backup, a copy of a journal or a saved agent to work, once told what was spent after it."""

import contextlib
import os
from pathlib import Path

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, warn
from budgetrl.live import snapshots
from budgetrl.live.recorder import lost_steps, packed
from budgetrl.live.replay import replayed
from budgetrl.live.session import Session
from budgetrl.model.caps import Cap, cap_array, cap_value
from budgetrl.storage.archive import Document, reading, unpack
from budgetrl.storage.atomic import BACKUP_MARK, PathLike, is_journal, mark_of
from budgetrl.storage.copies import Origin, locked
from budgetrl.storage.journal import create, require_folder, require_no_original, set_aside
from budgetrl.storage.journal_reader import JournalReader, size_of


def loaded(path: PathLike) -> tuple[Session, Origin | None]:
    """A saved agent, and the journal that it had."""
    with reading(path, "agent"):
        document, arrays = unpack(path, "agent")
        origin = Origin.from_json(document["journal"]) if "journal" in document else None
        return snapshots.restore(document, arrays), origin


def restore(backup: PathLike, journal: PathLike, spent: Cap, period_spent: Cap, now: float) -> None:
    require_folder(target := Path(os.path.realpath(journal)))
    source, has_events = Path(os.path.realpath(backup)), is_journal(backup)
    with locked(target), contextlib.ExitStack() as others:
        session, origin = _read(backup) if has_events else loaded(backup)
        event = _catch_up(session, spent, period_spent, now)
        if origin is not None and origin.home != target:
            if origin.home != source:
                require_no_original(origin, target)
            others.enter_context(origin.idle())
        if target != source and size_of(target):
            _require_replaceable(target, session, origin)
        aside = set_aside(target)
        if aside is not None:
            warn(f"the journal that was at {journal} is kept as {aside}")
        earlier = JournalReader(aside if aside and target == source else source) if has_events else None
        with earlier or contextlib.nullcontext():
            create(target, packed(*snapshots.take(session)), earlier, event)
        if origin is not None:
            origin.retire(source)


def _read(path: PathLike) -> tuple[Session, Origin]:
    with JournalReader(path) as reader:
        return replayed(reader)[0], reader.origin()


def _catch_up(session: Session, spent: Cap, period_spent: Cap, now: float) -> Document:
    """Returns the event."""
    names, calendar = session.task.spec.cost_names, session.caps.calendar
    if period_spent is not None and not (calendar and calendar.period):
        raise InputError("period_spent is for an agent that was created with a period")

    def amounts(what: str, given: Cap) -> Array:
        if np.isinf(result := cap_array(what, given, names)).any():
            raise InputError(f"{what} needs an amount for each of {list(names)}, even if that is 0")
        return result

    total = amounts("spent", spent)
    in_period = total if period_spent is None else amounts("period_spent", period_spent)
    if (in_period > total).any():
        raise InputError("period_spent is a part of spent, so it cannot be larger")
    if session.is_ahead_of(now):
        session.rewind(now)
    session.advance_time(now)
    lost = lost_steps(session, session.silent_keys())
    session.tick()
    session.catch_up(total, in_period)
    session.adjust(session.caps)
    event = {"kind": "restore", "time": session.now, "key": None, "lost": lost}
    return event | {"spent": total, "period_spent": in_period}


def _require_replaceable(target: Path, restored: Session, origin: Origin | None) -> None:
    """It must be damaged, or else be the backup's own journal and show no more spending than we were told."""
    if mark_of(target) == BACKUP_MARK:
        raise InputError(f"{target} is a backup. Name the backup first, and then the journal to write")
    try:
        present, its_origin = _read(target)
    except (InputError, OSError):
        if is_journal(target) or (origin is not None and origin.home == target):
            return
        raise InputError(f"{target} already exists, and is not a journal: choose a new path") from None
    if origin is None or origin.identity != its_origin.identity:
        raise InputError(f"{target} is another journal than the backup's: move it away, or choose a new path")
    ledger = restored.player.ledger
    missing = present.player.ledger.spent - (ledger.spent + ledger.reserved) * (1 + 1e-9)
    if (missing > 0).any():
        amount = cap_value(np.maximum(missing, 0).round(6), restored.task.spec.cost_names)
        raise InputError(
            f"{target} can still be read, and shows {amount} more spent than you gave. "
            "Continue it with Agent.resume or budgetrl serve, or give a larger amount"
        )
