"""Which copy of an agent may spend its budget: one at a time, and only one that knows all that was spent.

A journal has an identity, and a hidden *counter* file of that name beside it, with the number of its last
event. Copying or removing the journal leaves the counter alone. So a copy or a saved agent that has missed
events can be told from a journal that was only moved. Whatever takes the budget over removes the counter,
which retires all the other copies.
"""

import contextlib
import os
import uuid
from pathlib import Path
from typing import NamedTuple, Self

from budgetrl.base.errors import InputError
from budgetrl.storage.archive import Document
from budgetrl.storage.atomic import OWNER_ONLY, PathLike, write_bytes


class JournalError(InputError):
    """The journal cannot be used, whatever the call was."""


class Origin(NamedTuple):
    """The journal that a file is, or comes from."""

    identity: str
    home: Path
    event: int  # the last one that the file knows; −1 in a backup, which never goes on unasked
    has_counter: bool  # Journals before format version 3 have none.

    @classmethod
    def new(cls, home: Path, event: int) -> Self:
        return cls(uuid.uuid4().hex, home, event, True)

    def to_json(self) -> Document:
        return self._replace(home=str(self.home))._asdict()  # type: ignore[arg-type]

    @classmethod
    def from_json(cls, saved: Document) -> Self:
        identity = uuid.UUID(saved["identity"]).hex
        return cls(identity, Path(saved["home"]), int(saved["event"]), bool(saved["has_counter"]))

    def counter_beside(self, file: Path) -> Path:
        return file.parent / f".budgetrl-{self.identity}"

    def counters(self, file: PathLike) -> set[Path]:
        """Those at the journal's home and beside this copy of it, as when its folder was moved."""
        places = {self.counter_beside(Path(os.path.realpath(each))) for each in (self.home, file)}
        return {each for each in places if os.path.isfile(each)}

    def require_up_to_date(self, file: PathLike) -> None:
        counts = [each.read_bytes() for each in self.counters(file)]
        is_level = all(each.isdigit() and int(each) <= self.event for each in counts)
        if self.event < 0 or not is_level or (self.has_counter and not counts):
            raise JournalError(
                f"{file} may not know all that its agent has spent: it is a backup or a copy, or another "
                "copy has taken its place. Say what was spent since it was last written, even if that is 0: "
                f"budgetrl restore {file} JOURNAL --spent AMOUNT"
            )

    def retire(self, file: PathLike) -> None:
        """Of two copies that try this at once, one fails."""
        for counter in self.counters(file):
            counter.unlink()

    def idle(self) -> contextlib.AbstractContextManager[object]:
        """Holds the journal's lock, if its agent could still be running."""
        return locked(self.home) if self.counters(self.home) else contextlib.nullcontext()

    def take_over(self, file: PathLike) -> None:
        """For a saved agent that is about to spend in its journal's place."""
        self.require_up_to_date(file)
        with self.idle():
            self.require_up_to_date(file)
            self.retire(file)


class Counter:
    """It is written after each commit and not flushed, so it may lag but is never ahead."""

    def __init__(self, origin: Origin) -> None:
        path = origin.counter_beside(origin.home)
        if not path.exists():
            write_bytes(path, b"%020d" % origin.event)
        self._file = open(path, "r+b", buffering=0)  # noqa: SIM115

    def set(self, event: int) -> None:
        with contextlib.suppress(OSError):  # The event is on disk, so its call must not fail.
            self._file.seek(0)
            self._file.write(b"%020d" % event)

    def close(self) -> None:
        self._file.close()


def locked(journal: Path) -> contextlib.AbstractContextManager[object]:
    """Takes the owner's lock at once, and releases it on leaving. A forked child does not inherit it."""
    import filelock

    lock = filelock.FileLock(f"{journal}.lock", mode=OWNER_ONLY, blocking=False, thread_local=False)
    try:
        return lock.acquire()
    except filelock.Timeout:
        raise InputError(f"the journal {journal} is in use by another agent or process") from None
