"""Which copy of an agent may spend its budget: one at a time, and only one that knows all that was spent.

An agent has an identity, and a *generation* that rises whenever a copy takes over. Small *counter* files
hold the generation, the last event and the journal's path, under that identity. One is hidden in the
journal's folder, and one is in the user's own. Moving or removing a journal leaves one of them alone.
So a copy or a saved agent that is behind can be told from a journal that was only moved.
"""

import contextlib
import os
import uuid
from pathlib import Path
from typing import NamedTuple, Self

import platformdirs

from budgetrl.base.errors import InputError
from budgetrl.storage.archive import Document
from budgetrl.storage.atomic import OWNER_ONLY, PathLike, write_bytes

_NUMBER = b"%020d"


class JournalError(InputError):
    """The journal cannot be used, whatever the call was."""


class Origin(NamedTuple):
    """The journal that a file is or comes from, or that a counter speaks of."""

    event: int  # the last one that the file knows; −1 in a backup, which never goes on unasked
    generation: int
    identity: str
    home: Path
    has_counter: bool = True  # Journals before format version 3 have none.

    @classmethod
    def new(cls, home: Path) -> Self:
        return cls(0, 0, uuid.uuid4().hex, home)

    def to_json(self) -> Document:
        return self._asdict() | {"home": str(self.home)}

    @classmethod
    def from_json(cls, saved: Document) -> Self:
        identity, home = uuid.UUID(saved["identity"]).hex, Path(saved["home"])
        return cls(int(saved["event"]), int(saved["generation"]), identity, home, bool(saved["has_counter"]))

    def places(self, file: PathLike) -> list[Path]:
        """Of its counters: beside this copy, at its home, and in the user's folder."""
        folders = dict.fromkeys(Path(os.path.realpath(each)).parent for each in (file, self.home))
        own = [platformdirs.user_state_path("budgetrl") / "counters" / self.identity] * self.has_counter
        return [folder / f".budgetrl-{self.identity}" for folder in folders] + own

    def counted(self, file: PathLike) -> list["Origin"]:
        """What its counters say. One that cannot be understood is taken to be ahead."""
        found = []
        for place in filter(os.path.isfile, self.places(file)):
            try:
                event, generation, identity, home = place.read_bytes().split(b" ", 3)
                found.append(Origin(int(event), int(generation), identity.decode(), Path(os.fsdecode(home))))
            except ValueError:
                found.append(self._replace(generation=self.generation + 1))
        return found

    def holder(self, file: PathLike) -> "Origin":
        """The latest journal that is known to have had the budget."""
        return max([*self.counted(file), self], key=lambda each: (each.generation, each.event))

    def require_up_to_date(self, file: PathLike) -> None:
        holder = self.holder(file)
        is_behind = (holder.generation, holder.event) > (self.generation, self.event)
        if is_behind or self.event < 0 or (self.has_counter and not self.counted(file)):
            left = Path(f"{self.home}-wal")
            if left.exists() and not self.home.exists() and is_behind:
                raise JournalError(
                    f"{file} lacks its last events, which are in {left}: move it back to {self.home}"
                )
            raise JournalError(
                f"{file} may not know all that its agent has spent: it is a backup or a copy, or another "
                "copy has taken its place. See what it knows with `budgetrl status`, and say what was spent "
                f"beyond that, even if it is 0: budgetrl restore {file} JOURNAL --spent AMOUNT"
            )

    def successor(self, file: PathLike, home: Path) -> "Origin":
        """Any copy of an old journal may have its identity, so the successor of one gets its own."""
        holder = self.holder(file)
        identity = holder.identity if holder.has_counter else uuid.uuid4().hex
        return Origin(0, holder.generation + 1, identity, home)

    def hand_over(self, file: PathLike, successor: "Origin") -> None:
        """Retires every other copy."""
        beside, *others = self.places(file)
        for place in [beside] * (not self.has_counter) + list(filter(os.path.isfile, [beside, *others])):
            successor.write_counter(place)

    def write_counter(self, place: Path) -> None:
        numbers = _NUMBER % max(self.event, 0), _NUMBER % self.generation
        write_bytes(place, b" ".join([*numbers, self.identity.encode(), os.fsencode(self.home)]))

    def idle(self, file: PathLike, *held: Path) -> contextlib.AbstractContextManager[object]:
        """Holds the lock of the journal that has the budget, unless that is already `held`."""
        holder = self.holder(file)
        is_there = os.path.isfile(holder.places(holder.home)[0])
        return locked(holder.home) if is_there and holder.home not in held else contextlib.nullcontext()

    def take_over(self, file: PathLike, mark: int = 0) -> None:
        """For a saved agent that is about to spend in its journal's place. By a random `mark`, it knows an
        attempt of its own that was interrupted."""
        if not (mark and (successor := self.holder(file)).event == mark):
            self.require_up_to_date(file)
            successor = self.successor(file, self.home)._replace(event=mark)
        with self.idle(file):
            if self.holder(file) != successor:
                self.require_up_to_date(file)
            self.hand_over(file, successor)


class Counters:
    """They are written after each commit and not flushed, so they may lag but are never ahead."""

    def __init__(self, origin: Origin) -> None:
        beside, own = origin.places(origin.home)
        origin.write_counter(beside)
        self._files = [open(beside, "r+b", buffering=0)]  # noqa: SIM115
        with contextlib.suppress(OSError):  # A service may have no folder of its own.
            own.parent.mkdir(0o700, parents=True, exist_ok=True)
            origin.write_counter(own)
            self._files.append(open(own, "r+b", buffering=0))  # noqa: SIM115

    def set(self, event: int) -> None:
        with contextlib.suppress(OSError):  # The event is on disk, so its call must not fail.
            for file in self._files:
                file.seek(0)
                file.write(_NUMBER % event)

    def close(self) -> None:
        for file in self._files:
            file.close()


def locked(journal: Path) -> contextlib.AbstractContextManager[object]:
    """Takes the owner's lock at once, and releases it on leaving. A forked child does not inherit it."""
    import filelock

    lock = filelock.FileLock(f"{journal}.lock", mode=OWNER_ONLY, blocking=False, thread_local=False)
    try:
        return lock.acquire()
    except filelock.Timeout:
        raise InputError(f"the journal {journal} is in use by another agent or process") from None
