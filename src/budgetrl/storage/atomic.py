"""Writes that leave either the old file or the new one. Only its owner can read a new file."""

import contextlib
import errno
import os
import re
import sqlite3
import stat
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from budgetrl.base.errors import DATABASE_URL, InputError

PathLike = str | os.PathLike[str]
# SQLite keeps one of these in a file's header, as the application's id.
JOURNAL_MARK, BACKUP_MARK = int.from_bytes(b"BRLJ"), int.from_bytes(b"BRLB")
OWNER_ONLY = 0o600


def mark_of(path: PathLike) -> int | None:
    """SQLite reads it, because closing the file in any other way would drop this process's locks on it."""
    if not os.path.isfile(path):
        return None
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?immutable=1", uri=True)) as db,
    ):
        db.execute("PRAGMA writable_schema = ON")  # so that a file that was cut short is recognised too
        return db.execute("PRAGMA application_id").fetchone()[0]
    return None


def is_journal(path: PathLike) -> bool:
    return mark_of(path) in (JOURNAL_MARK, BACKUP_MARK)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, with its permissions, once it is whole and on disk."""
    if re.match(DATABASE_URL, os.fspath(path)):
        raise InputError("a file's path is needed here, and this is a database's URL")
    path = Path(path)
    if is_journal(path):
        raise InputError(
            f"{path} is an agent's journal, and writing over it would lose its ledgers: choose another path"
        )
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, OWNER_ONLY)) as file:
            yield file
            file.flush()
            _to_disk(file.fileno())
        if path.exists():
            _copy_permissions(path.stat(), draft)
        os.replace(draft, path)
        _names_to_disk(path.parent)
    except OSError as error:
        raise OSError(error.errno or errno.EIO, f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_bytes(path: PathLike, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def _copy_permissions(old: os.stat_result, draft: Path) -> None:
    """Where the old file's group cannot be kept, the draft stays its owner's alone."""
    with contextlib.suppress(PermissionError):
        if old.st_gid != draft.stat().st_gid:
            os.chown(draft, -1, old.st_gid)
        draft.chmod(stat.S_IMODE(old.st_mode))


def _to_disk(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _names_to_disk(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Windows cannot open a folder, and has no need to.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _to_disk(descriptor)
        finally:
            os.close(descriptor)
