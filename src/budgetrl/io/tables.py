"""A table's cells as checked numbers, flags and labels, and the way back to a file."""

import logging
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.io.headers import LABEL, NUMBER, Layout, is_cost, title_of
from budgetrl.io.sources import open_source
from budgetrl.io.table_source import TableSource
from budgetrl.model.labels import Labels
from budgetrl.storage.atomic import PathLike, replacing
from budgetrl.storage.cells import from_cell, to_cell

_LABELS = ("state", "action", "next_state")
_FLAGS = ("terminated", "truncated", "began_earlier")
_TRUE, _FALSE = ["true", "t", "yes", "y", "1", "1.0"], ["false", "f", "no", "n", "0", "0.0", ""]
_MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "none"]  # in a feature that is a number

# What a number's text shows of the file's decimal mark. "1,500" and "1.500" could be grouped thousands.
_COMMA, _POINT, _UNAMBIGUOUS = 1, 2, 4
_GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


class Table:
    """The non-empty rows of a source. Cells are converted as they stream in, so no text is kept."""

    def __init__(self, source: TableSource, layout: Layout) -> None:
        self._source = open_source(source, layout)
        self.name = self._source.name
        self._types = self._source.frame().drop("is_blank").collect_schema()
        self._rows = self._source.frame().with_row_index("row")
        if nested := [name for name, kind in self._types.items() if kind.is_nested() or kind.is_object()]:
            raise InputError(
                f"{self.name}: column {title_of(nested[0])!r} must hold single numbers or strings"
            )
        self._numbers_as_text = [
            name for name, kind in self._types.items() if self._is_number(name) and kind == pl.String
        ]
        is_filled = pl.any_horizontal(self._text(name) != "" for name in self._types)
        is_filled = ~pl.col("is_blank") if layout.is_states else is_filled
        marks = pl.lit(0, pl.UInt8)
        for name in self._numbers_as_text:
            marks |= self._marks(name)
        query = self._rows.filter(is_filled).select("row", *map(self._converted, self._types), marks=marks)
        self._cells = self._source.collect(query)
        if self._cells.is_empty():
            raise InputError(f"{self.name} has a header but no rows")
        self._check_decimal_mark(self._cells.drop_in_place("marks").to_numpy())

    def __contains__(self, column: str) -> bool:
        return column in self._types

    def __len__(self) -> int:
        return len(self._cells)

    @staticmethod
    def _is_number(column: str) -> bool:
        return column not in (*_LABELS, *_FLAGS, "episode") and not column.startswith(LABEL)

    def _text(self, column: str) -> pl.Expr:
        text = pl.col(column).cast(pl.String).str.strip_chars().fill_null("")
        # A frame stores whole numbers as floats when some are missing.
        return text.str.strip_suffix(".0") if self._types[column].is_float() else text

    def _converted(self, column: str) -> pl.Expr:
        text = self._text(column)
        if column in _FLAGS:
            word = text.str.to_lowercase()
            return pl.when(word.is_in(_TRUE)).then(True).when(word.is_in(_FALSE)).then(False).alias(column)
        if not self._is_number(column):
            return text.cast(pl.Categorical)
        if column not in self._numbers_as_text:
            return pl.col(column).cast(pl.Float64, strict=False)
        return text.str.replace_many([",", "−"], [".", "-"]).cast(pl.Float64, strict=False)

    def _marks(self, column: str) -> pl.Expr:
        text = self._text(column)
        comma, point = (text.str.contains(sign, literal=True).cast(pl.UInt8) for sign in ",.")
        mark = comma * _COMMA + point * _POINT
        return (mark + ((mark > 0) & ~text.str.contains(_GROUPED)).cast(pl.UInt8) * _UNAMBIGUOUS).cast(
            pl.UInt8
        )

    def _check_decimal_mark(self, marks: Array) -> None:
        seen = int(np.bitwise_or.reduce(marks))
        if seen & _COMMA and seen & _POINT:
            rarer = min((marks & _COMMA > 0, marks & _POINT > 0), key=np.sum)
            for column in self._numbers_as_text:
                self.numbers(column, blank=0)
            self.refuse(
                rarer, lambda _: "the numbers mix decimal commas and points. Use one, and no digit groups"
            )
        unexpected_mark = _POINT if self._source.separator == ";" else _COMMA
        if seen == unexpected_mark:
            self.refuse(
                marks > 0,
                lambda _: (
                    "a mark before three digits could be a decimal mark or group thousands. "
                    "Save the numbers without digit groups, or with another number of decimals"
                ),
            )

    def place(self, row: int) -> str:
        """The start of an error message about a row."""
        return f"{self._source.place(self._cells['row'][int(row)])}: "

    def refuse(self, bad: Array | np.bool_, message: Callable[[int], str]) -> None:
        if bad.any():
            raise InputError(self.place(int(bad.argmax())) + message(int(bad.argmax())))

    def warn(self, row: int, message: str) -> None:
        """For what is allowed, but more often a slip."""
        logging.getLogger("budgetrl").warning("budgetrl: warning: %s%s", self.place(row), message)

    def _refuse_cells(self, bad: Array, column: str, wanted: str) -> None:
        def message(row: int) -> str:
            cell = self._rows.filter(pl.col("row") == self._cells["row"][row]).select(self._text(column))
            text = self._source.collect(cell).item()
            return f"{title_of(column)} is {repr(text[:60]) if text else 'empty'}; it must be {wanted}"

        self.refuse(bad, message)

    def numbers(self, column: str, blank: float | None = None, largest: float = np.finfo(float).max) -> Array:
        """A column of finite numbers. Empty cells are an error, unless `blank` stands for them."""
        values = self._cells[column].to_numpy()
        bad = ~(abs(values) <= largest)
        if blank is not None and bad.any():
            is_empty = (
                self._text(column).str.to_lowercase().is_in(_MISSING if column.startswith(NUMBER) else [""])
            )
            empty = self._source.collect(self._rows.select(is_empty)).to_series()
            empty_here = empty.gather(self._cells["row"]).to_numpy()
            values, bad = np.where(empty_here, blank, values), bad & ~empty_here
        self._refuse_cells(bad, column, "a finite number")
        return values

    def whole_numbers(self, column: str, blank: float | None = None) -> Array:
        values = self.numbers(column, blank)
        self._refuse_cells(
            (values % 1 != 0) | (values < 0) | (values >= 2**31), column, "a whole number from 0"
        )
        return values.astype(np.int32)

    def flags(self, column: str) -> Array:
        if column not in self:
            return np.zeros(len(self), bool)
        self._refuse_cells(self._cells[column].is_null().to_numpy(), column, "true or false, or 1 or 0")
        return self._cells[column].to_numpy()

    def costs(self) -> tuple[list[str], Array]:
        """The costs' names and (N, M) values; no names if the table has no cost column."""
        columns = [name for name in self._types if is_cost(name)]
        values = np.zeros((len(self), len(columns) or 1))
        for i, column in enumerate(columns):
            values[:, i] = self.numbers(column)
            self._refuse_cells(values[:, i] < 0, column, "0 or more")
        return [column.removeprefix("cost_") for column in columns], values

    def codes(self, column: str, may_be_empty: Array | bool = False) -> Array:
        """A number for each cell, equal where the cells are."""
        empty = (self._cells[column] == "").to_numpy()
        self._refuse_cells(empty & np.logical_not(may_be_empty), column, "a label")
        return self._cells[column].to_physical().to_numpy()

    def texts(self, column: str) -> tuple[list[str], Array]:
        """The distinct texts of a column, and each cell's position among them."""
        distinct = self._cells[column].unique(maintain_order=True)
        codes = self.codes(column, may_be_empty=True)
        lookup = np.zeros(int(codes.max()) + 1, np.int32)
        lookup[distinct.to_physical().to_numpy()] = np.arange(len(distinct))
        texts = distinct.to_list()
        return [*map(from_cell, texts)] if self._source.separator else texts, lookup[codes]

    def labels(self, *columns: str, may_be_empty: Array | bool = False) -> tuple[Labels, list[Array]]:
        """The labels that the columns share, and each cell's position among them (0 for an empty one).

        Whole numbers stand in their numeric order, and other labels in their order of appearance.
        """
        distinct = [self._cells[column].unique(maintain_order=True) for column in columns]
        texts = list(dict.fromkeys(text for each in distinct for text in each.to_list() if text))
        numeric = all(re.fullmatch(r"-?[0-9]{1,18}", text) for text in texts)
        if numeric:
            texts.sort(key=int)
        position_of = {text: position for position, text in enumerate(texts)}
        positions = []
        for column, each in zip(columns, distinct, strict=True):
            codes = self.codes(column, may_be_empty if column == "next_state" else False)
            lookup = np.zeros(int(codes.max()) + 1, np.int32)
            lookup[each.to_physical().to_numpy()] = [position_of.get(text, 0) for text in each.to_list()]
            positions.append(lookup[codes])
        if similar := _lookalikes(texts):
            rows = [
                np.flatnonzero(np.any([each == position_of[text] for each in positions], 0))
                for text in similar
            ]
            self.warn(
                min(rows, key=len)[0],
                f"{similar[0]!r} and {similar[1]!r} are read as two {columns[0]}s. "
                "If they are one, write them alike",
            )
        kind = self._types[columns[0]]
        to_label: Callable[[str], Hashable] = from_cell if self._source.separator else str
        if not self._source.is_file and kind.is_numeric():
            to_label = int if numeric else float
        return Labels(columns[0], [to_label(text) for text in texts]), positions


def _lookalikes(texts: list[str]) -> tuple[str, str] | None:
    """The first two texts that differ only in case, Unicode form or a full stop at the end."""
    seen: dict[str, str] = {}
    for text in texts:
        folded = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if (first := seen.setdefault(folded, text)) != text:
            return first, text
    return None


def write_table(path: PathLike, columns: Mapping[str, Iterable[object]], separator: str = ",") -> None:
    """Write Parquet if the name ends that way, and else CSV in which no text can run as a formula."""
    frame = pl.DataFrame(dict(columns), strict=False)
    with replacing(path) as file:
        if Path(path).suffix.lower() in (".parquet", ".pq"):
            frame.write_parquet(file)
            return
        for name, kind in frame.schema.items():
            if kind == pl.String:
                unsafe = {
                    text: to_cell(text) for text in frame[name].drop_nulls().unique() if to_cell(text) != text
                }
                frame = frame.with_columns(pl.col(name).replace(unsafe)) if unsafe else frame
        frame.columns = [*map(to_cell, frame.columns)]
        frame.write_csv(file, separator=separator)


def label_column(labels: Iterable[Hashable], positions: Array | list[int]) -> pl.Series:
    texts = [str(label) for label in labels]
    if "" in texts or len({text.strip() for text in texts}) < len(texts):
        raise InputError("a table cannot hold labels that are empty or that differ only in type or spaces")
    return pl.Series(texts).gather(positions)
