"""Opening a table, finding its columns by their titles, and naming its rows in errors."""

import contextlib
import difflib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, warn
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables.column import Column, check_decimal_marks
from budgetrl.io.tables.frames import PARQUET, frame_source, parquet_source
from budgetrl.io.tables.source import Header, Source, is_cost, standard
from budgetrl.io.tables.text import csv_source
from budgetrl.io.tables.workbooks import WORKBOOKS, sheet_source
from budgetrl.storage.cells import from_cell

_DATUM = re.compile(r"^[-+]?\d[-\d.,:/ ]*$|\w@\w")


@contextlib.contextmanager
def open_table(
    given: TableSource, header: Header, encoding: str | None = None, sheet: str | None = None
) -> Iterator["Table"]:
    """Read the columns within the block. Its end checks that all their numbers have one decimal mark."""
    path = Path(given) if isinstance(given, str | os.PathLike) else None
    suffix = path and (PARQUET[0] if os.path.isdir(path) else path.suffix.lower())
    if encoding is not None and suffix in (None, *PARQUET, *WORKBOOKS):
        raise InputError("encoding is for CSV files only")
    if sheet is not None and suffix not in WORKBOOKS:
        raise InputError("sheet is for workbooks only")
    try:
        if path is None or suffix in PARQUET:
            source = frame_source(given) if path is None else parquet_source(path)
        else:
            source = (
                sheet_source(path, header, sheet)
                if suffix in WORKBOOKS
                else csv_source(path, header, encoding)
            )
        yield (table := Table(source, header))
    except (OSError, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise InputError(f"cannot read {path or 'the data frame'}: {cause}") from None
    check_decimal_marks(table)


class Table:
    """A reader first finds its columns: by the user's titles with `named`, and by their usual names with
    `find`. Then it calls `start`, and converts each `Column`."""

    def __init__(self, source: Source, header: Header) -> None:
        self.source, self.name, self._header = source, source.name, header
        self.titles = [from_cell(title.strip().strip('"')) for title in source.titles]
        self._names = [*map(standard, self.titles)]
        self._used: set[int] = set()
        self.columns: dict[str, Column] = {}  # by their usual names
        self.rows = np.arange(len(source.row_numbers), dtype=np.uint32)  # A reader may drop or reorder them.
        self.marks = np.zeros(
            len(self.rows), np.uint8
        )  # of each of the source's rows, as `Column` notes them

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def named(self, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, Column]:
        """The columns with these titles, or else with titles that are spelt alike."""
        wanted = [*required, *optional]
        found = {
            title: [i for i, each in enumerate(self.titles) if each == title]
            or [i for i in self._spelt_like(title) if self.titles[i] not in wanted]
            for title in wanted
        }
        self._refuse_missing([title for title in dict.fromkeys(required) if not found[title]])
        return {title: self._take(positions, title, title) for title, positions in found.items() if positions}

    def _spelt_like(self, title: str) -> list[int]:
        """What the user put in brackets counts: x[1] is not x[2]."""
        name, brackets = standard(title), "".join(re.findall(r"[(\[].*[)\]]", title)).casefold()
        return [
            i for i, each in enumerate(self._names) if each == name and brackets in self.titles[i].casefold()
        ]

    def find(self, required: Sequence[str] = (), optional: Sequence[str] = ()) -> None:
        """Add those of these usual names that `columns` lacks."""
        for name in (*required, *optional):
            if name not in self and (found := self.called(name)):
                own = [column for column in found if standard(column.title) == name]
                self.columns[name] = self._take([column.position for column in own or found], name)
        self._refuse_missing([name for name in required if name not in self])

    def find_costs(self) -> None:
        self.find(optional=[*filter(is_cost, self._names), "cost"])
        if not any(map(is_cost, self.columns)):
            self.refuse_misspelt("cost")

    def called(self, name: str) -> list[Column]:
        """The unused columns that have a usual name, or one of its other names."""
        names = name, *self._header.other_names.get(name, ())
        return [column for column in self.unused() if self._names[column.position] in names]

    def unused(self) -> list[Column]:
        return [Column(self, i, title) for i, title in enumerate(self.titles) if i not in self._used]

    def ignore(self, columns: Iterable[Column]) -> None:
        """From now on they have no title, so nothing finds them."""
        for column in columns:
            self.titles[column.position] = self._names[column.position] = ""
            self._used.discard(column.position)

    def _take(self, positions: list[int], name: str, title: str | None = None) -> Column:
        first, *others = positions
        if others:
            raise self.header_error(f"columns {first + 1} and {others[0] + 1} both stand for {name!r}")
        self._used.add(first)
        return Column(self, first, title or self.titles[first])

    def _refuse_missing(self, missing: list[str]) -> None:
        if missing:
            titles, more = self.titles, f" and {len(self.titles) - 30} more" * (len(self.titles) > 30)
            present = f"the columns are {[title[:60] for title in titles[:30]]}{more}"
            if not self._header.matches(titles) and len([*filter(_DATUM.search, titles)]) > len(titles) / 5:
                present = "the first row looks like data, so add a header above it"  # and is not to be shown
            raise self.header_error(f"no column named {', '.join(missing)}; {present}")

    def refuse_misspelt(self, *names: str) -> None:
        """No unused title may be much like one of these usual names that was not found."""
        absent = [name for name in names if name not in self]
        for column in self.unused():
            name = self._names[column.position]
            meant = (
                ["cost"]
                if "cost" in absent and "cost" in name
                else difflib.get_close_matches(name, absent, 1, 0.75)
            )
            if meant:
                raise self.header_error(
                    f"column {column.title!r} is not known: rename it {meant[0]!r}, or remove it"
                    + ". Several costs are named like cost_money and cost_time" * (meant == ["cost"])
                )

    def header_error(self, message: str) -> InputError:
        return InputError(f"{self.source.header_place}: {message}")

    def start(self, keeps_empty_rows: bool = False) -> None:
        """Leave out the rows that have nothing in the columns that were found, such as a footnote."""
        is_empty = np.full(len(self), not keeps_empty_rows)
        for position in sorted(self._used):
            if is_empty.any():
                is_empty &= Column(self, position, self.titles[position]).is_empty()
        if self.source.separator:
            self.warn_of(is_empty, "the row has nothing in the columns that are used", "They are left out")
        self.rows = self.rows[~is_empty]
        if not len(self):
            raise InputError(f"{self.name} has a header but no rows")

    def flags(self, name: str) -> Array:
        """All false if there is no such column."""
        return self[name].flags() if name in self else np.zeros(len(self), bool)

    def costs(self, may_be_missing: Array | bool = False) -> tuple[list[str], Array]:
        """The costs' names and (N, M) values. With no cost column there are no names, and one cost of 0."""
        names = [*filter(is_cost, self.columns)]
        values = [self[name].amounts(may_be_missing) for name in names] or [np.zeros(len(self))]
        return [name.removeprefix("cost_") for name in names], np.column_stack(values)

    def places(self) -> Callable[[int], str]:
        """Gives the start of a message about a row. It does not keep the cells alive."""
        place, numbers = self.source.row_place, self.source.row_numbers[self.rows]
        return lambda row: f"{place} {numbers[row]}: "

    def refuse(self, is_bad: Array | np.bool_, message: str | Callable[[int], str]) -> None:
        if is_bad.any():
            raise InputError(self._about_first(is_bad, message))

    def warn_of(self, is_odd: Array, message: str | Callable[[int], str], treatment: str) -> None:
        if is_odd.any():
            warn(f"{self._about_first(is_odd, message)}. Rows like this: {is_odd.sum():,}. {treatment}")

    def _about_first(self, among: Array | np.bool_, message: str | Callable[[int], str]) -> str:
        """The first in the source, whatever the present order of the rows."""
        row = int((rows := np.flatnonzero(among))[self.rows[rows].argmin()])
        return self.places()(row) + (message if isinstance(message, str) else message(row))
