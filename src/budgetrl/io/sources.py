"""CSV files, workbooks, Parquet files and data frames, as lazy frames whose rows can be named in errors."""

import contextlib
import csv
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from budgetrl.base.errors import InputError
from budgetrl.core.features import Kind
from budgetrl.io.frames import as_frame
from budgetrl.io.headers import Layout
from budgetrl.io.table_source import TableSource
from budgetrl.io.text_rows import WORKBOOKS, csv_rows
from budgetrl.io.workbooks import sheet_rows
from budgetrl.storage.cells import ESCAPED

PARQUET = (".parquet", ".pq")


class Source(NamedTuple):
    """A table of which only the header has been read."""

    name: str
    header: str  # its place
    titles: list[str]
    columns: Callable[[list[int]], pl.LazyFrame]  # at those positions, which are distinct
    place: Callable[[int], str]  # of a row
    separator: str = ""  # of a file whose cells are all text
    is_file: bool = True
    kinds: Mapping[str, Kind] = {}  # of the columns that a frame declares to be categories
    ignored: Sequence[int] = ()  # the positions of columns that count as absent

    @property
    def titles_in_use(self) -> list[str]:
        return ["" if i in self.ignored else title for i, title in enumerate(self.titles)]

    def locate(self, layout: Layout) -> dict[str, int]:
        try:
            return layout.locate(self.titles_in_use)
        except InputError as error:
            raise InputError(f"{self.header}: {error}") from None

    def frame(self, layout: Layout) -> pl.LazyFrame:
        """The layout's columns, under its names; and `is_blank` for the empty lines of a file of states."""
        found = self.locate(layout)
        positions = list(range(len(self.titles))) if layout.is_states else sorted({*found.values()})
        ours = (pl.nth(positions.index(position)).alias(name) for name, position in found.items())
        with _readable(self.name):
            return self.columns(positions).select(*ours, is_blank=self._is_blank())

    def whole(self) -> pl.DataFrame:
        """All columns under their own titles, without the empty lines."""
        whole = self.collect(self.columns(list(range(len(self.titles)))).filter(~self._is_blank()))
        if self.separator:
            is_new = [title not in self.titles[:i] for i, title in enumerate(self.titles)]
            whole.columns = [t if is_new[i] else f"{t} ({i + 1})" for i, t in enumerate(self.titles)]
            whole = whole.with_columns(pl.all().str.replace(ESCAPED, "$1"))
        return whole

    def _is_blank(self) -> pl.Expr:
        is_blank = pl.all().fill_null("").str.strip_chars() == ""
        return pl.all_horizontal(is_blank) if self.separator else pl.lit(False)

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        with _readable(self.name):
            return query.collect(engine="streaming")


@contextlib.contextmanager
def _readable(name: object) -> Iterator[None]:
    try:
        yield
    except (OSError, csv.Error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise InputError(f"cannot read {name}: {cause}") from None


def open_source(
    source: TableSource, layout: Layout, encoding: str | None = None, sheet: str | None = None
) -> Source:
    """The layout helps to find the header."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    suffix = path and (PARQUET[0] if os.path.isdir(path) else path.suffix.lower())
    if encoding is not None and suffix in (None, *PARQUET, *WORKBOOKS):
        raise InputError("encoding is for CSV files only")
    if sheet is not None and suffix not in WORKBOOKS:
        raise InputError("sheet is for workbooks only")
    if path is None:
        frame, kinds = as_frame(source)
        return _typed("the data frame", frame, first_row=0)._replace(is_file=False, kinds=kinds)
    with _readable(path):
        if suffix in PARQUET:
            return _typed(str(path), _parquet(path), first_row=1)
        text = sheet_rows(path, layout, sheet) if suffix in WORKBOOKS else csv_rows(path, layout, encoding)
    return Source(str(path), text.header, text.titles, text.columns, text.place, text.separator)


def _typed(name: str, frame: pl.LazyFrame, first_row: int) -> Source:
    return Source(
        name,
        name,
        frame.collect_schema().names(),
        lambda positions: frame.select(pl.nth(each) for each in positions),
        lambda row: f"{name}, row {row + first_row}",
    )


def _parquet(path: Path) -> pl.LazyFrame:
    """Spark leaves files such as _SUCCESS and .part-0.crc among a folder's parts."""
    if not path.is_dir():
        return pl.scan_parquet(path, glob=False)
    parts = [
        each
        for each in sorted(path.rglob("*"))
        if each.is_file() and not any(name[0] in "._" for name in each.relative_to(path).parts)
    ]
    if not parts:
        raise InputError(f"{path} is a folder with no Parquet files")
    return pl.scan_parquet(parts, glob=False, hive_partitioning=True)
