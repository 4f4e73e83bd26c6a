"""CSV files, Parquet files and data frames, opened as lazy frames whose rows can be named in errors."""

import csv
import itertools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from budgetrl.base.errors import InputError
from budgetrl.io.headers import Layout, standard, title_of
from budgetrl.io.table_source import NamedColumns, PolarsFrame, TableSource
from budgetrl.storage.cells import ESCAPED

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # lines


class Source(NamedTuple):
    name: str
    cells: pl.LazyFrame
    titles: list[str]  # of the columns of `cells`
    found: dict[str, int]  # the position of each column of the layout
    place: Callable[[int], str]  # of a row
    separator: str = ""  # of a CSV file
    is_file: bool = True

    def frame(self) -> pl.LazyFrame:
        """The layout's columns alone, under its names; and `is_blank` for the empty lines of a CSV file."""
        ours = (pl.nth(position).alias(name) for name, position in self.found.items())
        return self.cells.select(*ours, is_blank=self._is_blank())

    def whole(self) -> pl.DataFrame:
        """All columns under their own titles, without the empty lines."""
        whole = self.collect(self.cells.filter(~self._is_blank()))
        if self.separator:
            is_new = [title not in self.titles[:i] for i, title in enumerate(self.titles)]
            whole.columns = [t if is_new[i] else f"{t} ({i + 1})" for i, t in enumerate(self.titles)]
            whole = whole.with_columns(pl.all().str.replace(ESCAPED, "$1"))
        return whole

    def _is_blank(self) -> pl.Expr:
        return (
            pl.all_horizontal(pl.all().fill_null("").str.strip_chars() == "")
            if self.separator
            else pl.lit(False)
        )

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        try:
            return query.collect(engine="streaming")
        except pl.exceptions.PolarsError as error:
            if self.separator:
                _find_broken_line(Path(self.name), self.separator, self.titles)
            raise InputError(f"cannot read {self.name}: {str(error).splitlines()[0]}") from None


def open_source(source: TableSource, layout: Layout) -> Source:
    if not isinstance(source, str | os.PathLike):
        columns = _columns(_as_frame(source), layout, "the data frame")
        return Source("the data frame", *columns, lambda row: f"the data frame, row {row}", is_file=False)
    path = Path(source)
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            columns = _columns(pl.scan_parquet(path, glob=False), layout, str(path))
            return Source(str(path), *columns, lambda row: f"{path}, row {row + 1}")
        return _open_csv(path, layout)
    except (OSError, csv.Error, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _as_frame(source: PolarsFrame | NamedColumns) -> pl.LazyFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy()
    if (named_columns := getattr(source, "items", None)) is None:
        raise InputError(f"expected a path, a data frame or {{column: values}}, not {type(source).__name__}")

    def series(name: Hashable, values: Iterable[object]) -> pl.Series:
        if hasattr(values, "to_numpy") and hasattr(values, "dtype") and not isinstance(values, pl.Series):
            is_numpy_native = getattr(values.dtype, "char", "O") != "O"
            values = values.to_numpy() if is_numpy_native else values.to_numpy(object, na_value=None).tolist()
        return pl.Series(str(name), values, strict=False, nan_to_null=True)

    try:
        return pl.DataFrame([series(*column) for column in named_columns()]).lazy()
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read the data frame: {error}") from None


def _columns(
    frame: pl.LazyFrame, layout: Layout, place: str, titles: list[str] | None = None
) -> tuple[pl.LazyFrame, list[str], dict[str, int]]:
    titles = titles or frame.collect_schema().names()
    try:
        return frame, titles, layout.locate(titles)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _lines(path: Path) -> Iterator[str]:
    with open(path, encoding="utf-8-sig", newline="") as file:
        try:
            yield from iter(lambda: file.readline(2**20), "")
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8' or as Parquet") from None


def _open_csv(path: Path, layout: Layout) -> Source:
    """The header is the first line that, with some separator, names most of the required columns."""
    lines = list(itertools.islice(_lines(path), _HEADER_WITHIN))
    splits = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(lines, 1)
        for separator in _SEPARATORS
    ]
    scores = [layout.likeness(titles) for _, _, titles in splits]
    if not any(scores):
        raise InputError(
            f"{path} has no header in its first {_HEADER_WITHIN} lines. It needs the columns "
            f"{', '.join(map(title_of, layout.required))}, separated by commas, semicolons, tabs or bars"
        )
    header, separator, titles = splits[scores.index(max(scores))]
    frame = pl.scan_csv(
        path,
        has_header=False,
        skip_lines=header - 1,
        separator=separator,
        eol_char="\r" if lines[header - 1].endswith("\r") else "\n",
        infer_schema=False,
        glob=False,
    ).slice(1)

    def place(row: int) -> str:
        reader = csv.reader(itertools.islice(_lines(path), header, None), delimiter=separator)
        try:
            for _ in itertools.islice(reader, row):
                pass
        except csv.Error:
            return f"{path}, row {row + 1} below the header"
        return f"{path}, line {header + reader.line_num + 1}"

    return Source(str(path), *_columns(frame, layout, f"{path}, line {header}", titles), place, separator)


def _find_broken_line(path: Path, separator: str, titles: list[str]) -> None:
    """Name the line on which a CSV file stops being a table, since polars does not."""
    reader = csv.reader(_lines(path), delimiter=separator, strict=True)
    width, line = 0, 1
    try:
        for cells in reader:
            if not width and [*map(standard, cells)] == [*map(standard, titles)]:
                width = len(cells)
            if 0 < width < len(cells):
                raise InputError(
                    f"{path}, line {line}: {len(cells)} cells under a header of {width}. "
                    f"Put quotes around any cell that holds {separator!r}"
                )
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: a quote is unclosed or misplaced ({error})") from None
