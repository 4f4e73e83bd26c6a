"""The rows of a CSV file or a worksheet, as text: finding the header, and checking each row against it."""

import contextlib
import csv
import io
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from budgetrl.base.errors import InputError, warn
from budgetrl.io.headers import Layout

if TYPE_CHECKING:
    from _csv import Reader

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = ",;\t|"
HEADER_WITHIN = 100  # lines
_BATCH = 1000  # rows
_CELL_END, _ROW_END = (
    "\x1f",
    "\x1e",
)  # Text that is joined with these needs no quotes, so polars cannot misread it.


@dataclass
class TextRows:
    """The rows below a header. They are counted from 0, empty ones included."""

    header: str  # its place
    titles: list[str]
    separator: str
    rows: Callable[[], Iterator[list[str]]]
    place: Callable[[int], str]
    was_read: bool = False  # Warnings are for the first reading.

    def columns(self, positions: Sequence[int]) -> pl.LazyFrame:
        """Those columns, as strings."""
        buffer, pick = io.BytesIO(), operator.itemgetter(*positions, positions[0])
        names = [str(position) for position in range(len(positions) + 1)]
        buffer.write((_CELL_END.join(names) + _ROW_END).encode())
        skipped: list[int] = []
        for first, batch in self._batches():
            text = _ROW_END.join(map(_CELL_END.join, map(pick, batch))) + _ROW_END
            if text.count(_CELL_END) + text.count(_ROW_END) != len(names) * len(batch):
                row = next(i for i, cells in enumerate(batch) if {_CELL_END, _ROW_END} & set("".join(cells)))
                raise InputError(f"{self.place(first + row)}: a cell holds a control character")
            if _ROW_END + _CELL_END * len(positions) + _ROW_END in _ROW_END + text:
                skipped += [first + i for i, cells in enumerate(batch) if any(cells) and not any(pick(cells))]
            buffer.write(text.encode(errors="replace"))
        if skipped and not self.was_read:
            warn(
                f"{self.place(skipped[0])}: the row has nothing in the columns that are used. "
                f"Rows like this: {len(skipped):,}. They are left out"
            )
        self.was_read = True
        return pl.scan_csv(
            buffer.getvalue(), quote_char=None, infer_schema=False, separator=_CELL_END, eol_char=_ROW_END
        ).drop(names[-1])

    def _batches(self) -> Iterator[tuple[int, list[list[str]]]]:
        """Each with its first row's number. Every row gets the header's width."""
        rows, first, width, short = self.rows(), 0, len(self.titles), []
        while batch := list(itertools.islice(rows, _BATCH)):
            for i in range(len(batch)) if {*map(len, batch)} != {width} else ():
                if len(cells := batch[i]) > width and "".join(cells).strip():
                    raise InputError(
                        f"{self.place(first + i)}: {len(cells)} cells under a header of {width}. "
                        f"Put quotes around any cell that holds {self.separator!r}"
                    )
                if self.separator == " " and 0 < len(cells) < width:
                    raise InputError(
                        f"{self.place(first + i)}: {len(cells)} cells under a header of {width}. "
                        "Between spaces, write an empty cell as NA"
                    )
                short += [first + i] * (len(cells) < width and "".join(cells).strip() != "")
                batch[i] = cells + [""] * (width - len(cells))
            yield first, batch
            first += len(batch)
        if short and not self.was_read:
            warn(
                f"{self.place(short[0])}: fewer cells than the header's {width}. "
                f"Rows like this: {len(short):,}. Their last cells count as empty"
            )


def csv_rows(path: Path, layout: Layout, encoding: str | None) -> TextRows:
    """Python's reader does the splitting: polars takes a quote in the middle of a cell for an opening one."""
    with _opened(path, encoding) as file:
        lines = list(itertools.islice(iter(lambda: file.readline(2**20), ""), HEADER_WITHIN))
    splits = _splits(lines, _SEPARATORS)
    # A title above the table has spaces too, so they come last.
    if not any(layout.likeness(cells) for *_, cells in splits):
        splits += [each for each in _splits(lines, " ") if layout.likeness(each[2])]
    header, separator, titles = splits[likeliest_header(str(path), [cells for *_, cells in splits], layout)]
    if separator in " \t" and _has_row_names(lines[header:], separator, len(titles)):
        titles = ["", *titles]

    def numbered() -> Iterator[tuple[int, list[str]]]:
        with _opened(path, encoding) as file:
            reader = _reader(itertools.islice(file, header, None), separator)
            line = 0
            try:
                for cells in reader:
                    if reader.line_num > line + 1 and any(itertools.starmap(swallows_rows, enumerate(cells))):
                        raise csv.Error(f"its cell runs on to line {header + reader.line_num}")
                    yield header + line + 1, cells
                    line = reader.line_num
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {header + line + 1}: a quote is unclosed or misplaced ({error})"
                ) from None

    def swallows_rows(position: int, cell: str) -> bool:
        """Whether it holds the rest of its own row, and then what other rows would have."""
        first, *others = (
            line.count(separator) for i, line in enumerate(cell.splitlines() or [""]) if line or not i
        )
        last = len(titles) - 1
        return (
            bool(others)
            and first == last - position
            and min(others[:-1], default=last) >= last
            and others[-1] >= position
        )

    def place(row: int) -> str:
        return f"{path}, line {next(itertools.islice(numbered(), row, None))[0]}"

    second = operator.itemgetter(1)
    return TextRows(f"{path}, line {header}", titles, separator, lambda: map(second, numbered()), place)


def _reader(lines: Iterable[str], separator: str) -> "Reader":
    lines = (line.strip() + "\n" for line in lines) if separator == " " else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _splits(lines: list[str], separators: str) -> list[tuple[int, str, list[str]]]:
    """Each line's number, with each separator and the cells that it gives."""
    return [
        (number, separator, next(_reader([line.lstrip("\ufeff")], separator), []))
        for number, line in enumerate(lines, 1)
        for separator in separators
    ]


def _has_row_names(lines: list[str], separator: str, width: int) -> bool:
    """R's write.table begins each row with its name, in quotes or a number, and gives those no title."""
    rows = [cells for cells in _reader(lines, separator) if cells]
    return (
        all(line[0] == '"' or line.partition(separator)[0].isdigit() for line in lines if line.strip())
        and {*map(len, rows)} == {width + 1}
        and len({cells[0] for cells in rows}) == len(rows)
        and any(cells[-1] for cells in rows)
    )


@contextlib.contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    try:
        with open(path, encoding=encoding or "utf-8", newline="") as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text: save it as 'CSV UTF-8', "
            "or for a log give its encoding, such as cp1252 or utf-16"
        ) from None
    except LookupError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def likeliest_header(name: str, candidates: list[list[str]], layout: Layout) -> int:
    """The first that names the most required columns. Failing that, the widest, for the error message."""
    scores = [(layout.likeness(cells), 0) for cells in candidates]
    if not any(score for score, _ in scores):
        scores = [(0, len(cells) * any(cells[1:] or cells)) for cells in candidates]
    if max(scores, default=(0, 0)) == (0, 0):
        raise InputError(
            f"{name} has no header in its first {HEADER_WITHIN} lines. "
            f"It needs the columns {', '.join(map(layout.title, layout.required))}"
        )
    return scores.index(max(scores))
