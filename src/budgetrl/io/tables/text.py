"""CSV files, and any other rows of text."""

import array
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from budgetrl.base.errors import InputError, warn
from budgetrl.io.tables.source import HEADER_WITHIN, Header, Source

if TYPE_CHECKING:
    from _csv import Reader

Rows = Iterator[tuple[int, list[str]]]  # each with its number in the file
_BATCH = 1000  # rows
_CELL_END = "\x1f"


def csv_source(path: Path, header: Header, encoding: str | None) -> Source:
    """Python's reader does the splitting: polars takes a quote in the middle of a cell for an opening one."""
    try:
        with open(path, encoding=encoding or "utf-8", newline="") as file:
            top = [line.lstrip("\ufeff") for line in itertools.islice(file, HEADER_WITHIN)]
            splits = _splits(top, ",;\t|")
            if not any(header.fits(cells) for *_, cells in splits):  # A title above the table has spaces too.
                splits += [each for each in _splits(top, " ") if header.fits(each[2])]
            line, separator, titles = splits[header.among([cells for *_, cells in splits], str(path))]
            if _has_row_names(top[line:], separator, len(titles)):
                titles = ["", *titles]
            rows = _rows(path, itertools.chain(top[line:], file), line, separator, len(titles))
            return text_source(str(path), f"{path}, line", line, titles, rows, separator)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text: save it as 'CSV UTF-8', "
            "or for a log give its encoding, such as cp1252 or utf-16"
        ) from None
    except (LookupError, csv.Error) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _reader(lines: Iterable[str], separator: str) -> "Reader":
    lines = (line.strip() + "\n" for line in lines) if separator == " " else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _splits(lines: list[str], separators: str) -> list[tuple[int, str, list[str]]]:
    """Each line's number, with each separator and the cells that it gives."""
    return [
        (number, separator, next(_reader([line], separator), []))
        for number, line in enumerate(lines, 1)
        for separator in separators
    ]


def _has_row_names(lines: list[str], separator: str, width: int) -> bool:
    """R's write.table begins each row with its name, in quotes or a number, and gives those no title.

    Between commas and the like, only quoted numbers count, since a decimal comma also makes one more cell.
    """
    name = r'"|\d+\s' if separator in " \t" else r'"\d+"'
    rows = [cells for cells in _reader(lines, separator) if cells]
    return (
        all(re.match(name, line) for line in lines if line.strip())
        and {*map(len, rows)} == {width + 1}
        and len({cells[0] for cells in rows}) == len(rows)
        and any(cells[-1] for cells in rows)
    )


def _rows(path: Path, lines: Iterable[str], header_line: int, separator: str, width: int) -> Rows:
    """Each has the header's width, or is blank."""
    reader, end, short = _reader(lines, separator), header_line, []
    try:
        for cells in reader:
            line, last = end + 1, header_line + reader.line_num
            if last > line and _swallows_rows(cells, separator, width):
                raise csv.Error(f"its cell runs on to line {last}")
            if len(cells) != width and "".join(cells).strip():
                misfit = f"{path}, line {line}: {len(cells)} cells under a header of {width}"
                if len(cells) > width:
                    raise InputError(
                        f"{misfit}. Put quotes around any cell that holds {separator!r}"
                        + ". If each row begins with its name, give that column a title"
                        * (line == header_line + 1 and len(cells) == width + 1)
                    )
                if separator == " ":
                    raise InputError(f"{misfit}. Between spaces, write an empty cell as NA")
                short.append(line)
                cells += [""] * (width - len(cells))
            yield line, cells
            end = last
    except csv.Error as error:
        raise InputError(f"{path}, line {end + 1}: a quote is unclosed or misplaced ({error})") from None
    if short:
        warn(
            f"{path}, line {short[0]}: fewer cells than the header's {width}. "
            f"Rows like this: {len(short):,}. Their last cells count as empty"
        )


def _swallows_rows(cells: list[str], separator: str, width: int) -> bool:
    """Whether a cell of several lines holds the rest of its own row, and then what other rows would have."""
    for position, cell in enumerate(cells):
        counts = [line.count(separator) for i, line in enumerate(cell.splitlines()) if line or not i]
        has_whole_rows = len(counts) > 1 and min(counts[1:-1], default=width) >= width - 1
        if has_whole_rows and counts[0] == width - 1 - position and counts[-1] >= position:
            return True
    return False


def text_source(name: str, place: str, header: int, titles: list[str], rows: Rows, separator: str) -> Source:
    """Blank rows are dropped. A column is kept as long strings, which take no more room than the file."""
    numbers, columns = array.array("I"), [list[str]() for _ in titles]

    def filled() -> Iterator[list[str]]:
        for number, cells in rows:
            if _CELL_END in (whole := "".join(cells)):
                raise InputError(f"{place} {number}: a cell holds a control character")
            if whole.strip():
                numbers.append(number)
                yield cells

    kept = filled()
    while batch := list(itertools.islice(kept, _BATCH)):
        for column, cells in zip(columns, zip(*batch, strict=True), strict=True):
            column.append(_CELL_END.join(cells))

    def cells_at(position: int) -> pl.Series:
        return pl.Series(columns[position], dtype=pl.String).str.split(_CELL_END).explode()

    return Source(name, titles, cells_at, f"{place} {header}", place, np.asarray(numbers), separator)
