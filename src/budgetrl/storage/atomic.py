"""Writes that leave either the old file or the new one."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from budgetrl.base.errors import InputError

PathLike = str | os.PathLike[str]
JOURNAL_MARK = b"BRLJ"  # SQLite keeps it in a file's header, as the application's id.


def is_journal(path: PathLike) -> bool:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(72)[68:] == JOURNAL_MARK
    return False


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk."""
    path = Path(path)
    if is_journal(path):
        raise InputError(
            f"{path} is an agent's journal, and writing over it would lose its account: choose another path"
        )
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with open(draft, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_bytes(path: PathLike, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
