"""A journal by its place: the path of an SQLite file, or a URL of PostgreSQL."""

import importlib.util
from typing import TYPE_CHECKING

from budgetrl.base.errors import missing_extra
from budgetrl.storage import journal
from budgetrl.storage.addresses import is_database
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.journal_reader import JournalReader
from budgetrl.storage.journal_tables import Reader

if TYPE_CHECKING:
    from budgetrl.storage.postgres import PostgresJournal


def in_database(url: PathLike, exists: bool = True) -> "PostgresJournal":
    if not importlib.util.find_spec("psycopg"):
        raise missing_extra("a journal in PostgreSQL", "postgres")
    from budgetrl.storage.postgres import PostgresJournal

    return PostgresJournal(url, exists)


def reader_of(place: PathLike) -> Reader:
    return in_database(place) if is_database(place) else JournalReader(place)


def require_new(place: PathLike, identity: str = "") -> None:
    if not is_database(place):
        journal.require_new(place)
        return
    with in_database(place, exists=False) as database:
        database.require_new(identity)
