"""A column's cells as checked numbers, flags, times or labels."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown
from budgetrl.core.labels import BOOLEAN_WORDS, Labels
from budgetrl.io.tables.frames import typed
from budgetrl.io.tables.workbooks import NO_VALUE
from budgetrl.storage.cells import from_cell

if TYPE_CHECKING:
    from budgetrl.io.tables.table import Table

MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "none"]  # where a number may be missing
_TRUE, _FALSE = ["true", "t", "yes", "y", "1", "1.0"], ["false", "f", "no", "n", "0", "0.0", ""]
_INVISIBLE = " \0\u200b\ufeff"  # which exports leave around a label
_SHEET_ERROR = r"^#[A-Z/0]+[!?]$"
_DATES = ("%F %T%.f%#z", "%F %T%.f", "%F %R%#z", "%F %R", "%F")
_SPACED = r"^[-+]?\d{1,3}([\s'’]\d{3})+(\.\d+)?$"  # digit groups that cannot be taken for decimals
_GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # "1,500" and "1.500" could be grouped thousands.
_COMMA, _POINT, _UNAMBIGUOUS = 1, 2, 4  # bits for what a number's text shows of the file's decimal mark


class Column(NamedTuple):
    """A series follows the source's rows. An array follows `table.rows`."""

    table: "Table"
    position: int
    title: str  # for messages: as the user gave it, or else as the header has it

    @property
    def heading(self) -> str:
        return self.table.titles[self.position]

    def cells(self) -> pl.Series:
        """Text has no spaces around it, and is "" where it is empty. In other types, that is null."""
        cells = self.table.source.cells(self.position)
        if cells.dtype == pl.Binary:
            cells = typed(self.title, cells.to_list())
        if cells.dtype.is_nested() or cells.dtype.is_object():
            raise InputError(f"{self.table.name}: column {self.title!r} must hold single numbers or strings")
        if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
            return cells.cast(pl.String).str.strip_chars().fill_null("")
        return cells.fill_nan(None) if cells.dtype.is_float() else cells

    def text(self) -> pl.Series:
        cells = self.cells()
        text = (cells.to_physical() if cells.dtype == pl.Duration else cells).cast(pl.String).fill_null("")
        # A frame stores whole numbers as floats when some are missing.
        return text.str.strip_suffix(".0") if cells.dtype.is_float() else text.str.strip_chars(_INVISIBLE)

    def array(self, values: pl.Series) -> Array:
        return values.to_numpy()[self.table.rows]

    def refuse(self, is_bad: Array, wanted: str) -> None:
        def message(row: int) -> str:
            if (text := self.text()[int(self.table.rows[row])]) == NO_VALUE:
                return f"{self.title} is a formula with no stored value. Save the workbook from a spreadsheet"
            return f"{self.title} is {shown(text) if text else 'empty'}; it must be {wanted}"

        self.table.refuse(is_bad, message)

    def is_empty(self) -> Array:
        if (given := self.table.source.cells(self.position)).dtype in (pl.List, pl.Array, pl.Object):
            return self.array(given.is_null())
        return self.array(cells == "" if (cells := self.cells()).dtype == pl.String else cells.is_null())

    def is_missing(self) -> Array:
        """Empty, or a word such as NA."""
        if (cells := self.cells()).dtype != pl.String:
            return self.array(cells.is_null())
        return self.array(cells.str.to_lowercase().is_in(MISSING))

    def numbers(
        self, may_be_missing: Array | bool = False, largest: float = np.finfo(float).max, hint: str = ""
    ) -> Array:
        """With NaN for a missing one. `may_be_missing` holds for all rows, or for each."""
        if (cells := self.cells()).dtype.is_temporal():
            raise InputError(f"{self.table.name}: column {self.title!r} holds times: turn them into numbers")
        if cells.dtype == pl.String:
            self.table.marks |= _marks(cells)
        values = self.array(_parsed(cells) if cells.dtype == pl.String else cells.cast(pl.Float64))
        if (is_bad := ~(abs(values) <= largest)).any():
            self.refuse(is_bad & ~(self.is_missing() & may_be_missing), f"a finite number{hint}")
        return values

    def amounts(self, may_be_missing: Array | bool = False) -> Array:
        values = self.numbers(may_be_missing)
        self.refuse(values < 0, "0 or more")
        return values

    def steps(self) -> Array:
        values = self.numbers()
        self.refuse((values % 1 != 0) | (values < 0) | (values >= 2**31), "a whole number from 0")
        return values.astype(np.int32)

    def flags(self) -> Array:
        words = self.text().str.to_lowercase()
        self.refuse(~self.array(words.is_in(_TRUE + _FALSE)), "true or false, or 1 or 0")
        return self.array(words.is_in(_TRUE))

    def times(self) -> Array:
        """Numbers that put the rows in order."""
        cells = self.cells()
        if cells.dtype == pl.String:
            cells = pl.select(_seconds(pl.lit(cells))).to_series()
        values = self.array((cells.to_physical() if cells.dtype.is_temporal() else cells).cast(pl.Float64))
        self.refuse(~np.isfinite(values), "a number, or a date such as 2026-03-31 14:30:00")
        return values

    def coded(self) -> tuple[pl.Series, Array]:
        """The distinct texts in their order of appearance, and each cell's position among them."""
        distinct = (text := self.text()).unique(maintain_order=True)
        return distinct, self.array(text.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32))

    def checked_codes(self, forbidden: Sequence[str]) -> tuple[pl.Series, Array]:
        """As `coded`, where no cell may be a spreadsheet's error or, in lower case, a `forbidden` word."""
        distinct, codes = self.coded()
        is_bad = distinct.str.contains(_SHEET_ERROR) | distinct.str.to_lowercase().is_in([*forbidden])
        self.refuse(is_bad.to_numpy()[codes], "a label, not a sign of an error or a missing value")
        return distinct, codes

    def texts(self, forbidden: Sequence[str] = ()) -> tuple[list[str], Array]:
        distinct, codes = self.checked_codes(forbidden)
        return [*map(from_cell, distinct)] if self.table.source.separator else distinct.to_list(), codes

    def warn_of_lookalikes(self, kind: str, labels: Sequence[Hashable], positions: list[Array]) -> None:
        """Of the first two that differ only in case, width or a final full stop. It names the rarer's row."""
        seen: dict[str, int] = {}
        for second, label in enumerate(labels):
            folded = unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".")
            if labels[first := seen.setdefault(folded, second)] != label:
                rarer = min((np.any(np.equal(positions, i), axis=0) for i in (first, second)), key=np.sum)
                message = f"{shown(labels[first])} and {shown(label)} are read as two {kind}s"
                return self.table.warn_of(rarer, message, "If they are one, write them alike")
        return None


def labels_in(kind: str, first: Column, *others: Column) -> tuple[Labels, list[Array]]:
    """The labels that some columns share, and each cell's position among them, or −1 for an empty one,
    which the first column may not have.

    Whole numbers stand in their numeric order, and other labels in their order of appearance.
    """
    coded = [first.texts(["", "#n/a"]), *(column.texts(["#n/a"]) for column in others)]
    alike: dict[str, str] = {}
    spelling = {
        text: alike.setdefault(unicodedata.normalize("NFC", text), text)
        for texts, _ in coded
        for text in texts
        if text
    }
    are_whole = all(re.fullmatch(r"-?[0-9]{1,18}", text) for text in alike.values())
    source, dtype = first.table.source, pl.String if first.table.source.separator else first.cells().dtype
    to_label: Callable[[str], Hashable] = str
    if (source.separator or dtype == pl.Boolean) and all(text.lower() in BOOLEAN_WORDS for text in spelling):
        to_label, are_whole = lambda text: BOOLEAN_WORDS[text.lower()], True
    elif not source.is_file and dtype.is_numeric():
        to_label = int if are_whole else float
    labels = [*dict.fromkeys(map(to_label, alike.values()))]
    if are_whole:
        labels.sort(key=lambda label: int(label))  # type: ignore[call-overload]
    position = {label: i for i, label in enumerate(labels)}
    positions = [
        np.array([position[to_label(spelling[text])] if text else -1 for text in texts], np.int32)[codes]
        for texts, codes in coded
    ]
    first.warn_of_lookalikes(kind, labels, positions)
    return Labels(kind, labels), positions


def _parsed(text: pl.Series) -> pl.Series:
    """Null for what is no number. A comma is taken for the decimal mark, which is checked afterwards."""
    if not (numbers := text.cast(pl.Float64, strict=False)).has_nulls():
        return numbers
    plain = text.str.replace_many([",", "−"], [".", "-"])
    ungrouped = plain.str.extract(_SPACED, 0).str.replace_all(r"[\s'’]", "").fill_null(plain)
    truths = text.str.to_lowercase().replace_strict(BOOLEAN_WORDS, default=None).cast(pl.Float64)
    return ungrouped.cast(pl.Float64, strict=False).fill_null(truths)


def _marks(text: pl.Series) -> Array:
    comma, point = (text.str.contains(sign, literal=True).cast(pl.UInt8) for sign in ",.")
    marks = comma * _COMMA + point * _POINT
    return (marks + ((marks > 0) & ~text.str.contains(_GROUPED)).cast(pl.UInt8) * _UNAMBIGUOUS).to_numpy()


def check_decimal_marks(table: "Table") -> None:
    seen = int(np.bitwise_or.reduce(marks := table.marks[table.rows]))
    if seen & _COMMA and seen & _POINT:
        rarer = min((marks & _COMMA > 0, marks & _POINT > 0), key=np.sum)
        table.refuse(rarer, "the numbers mix decimal commas and points. Use one, and no digit groups")
    if seen == (_POINT if table.source.separator == ";" else _COMMA):
        table.refuse(
            marks > 0,
            "a mark before three digits could be a decimal mark or group thousands. "
            "Save the numbers without digit groups, or with another number of decimals",
        )


def _seconds(text: pl.Expr) -> pl.Expr:
    """A number as it stands, or a date or period that begins with its year, which alone is not ambiguous."""
    start = text.str.replace(r"^(\d{4}-\d\d-\d\d)/\d{4}-.*", "$1")  # of a week
    start = start.str.replace_many(["Q1", "Q2", "Q3", "Q4"], ["-01", "-04", "-07", "-10"])
    plain = start.str.replace_many(["--", "T", "/", " UTC", ","], ["-", " ", "-", "Z", "."])
    plain = plain.str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
    dates = (
        plain.str.to_datetime(each, strict=False, time_unit="us").dt.epoch("us") / 1e6 for each in _DATES
    )
    number = pl.when(~text.str.contains(r"^\d{1,3},\d{3}$")).then(plain.cast(pl.Float64, strict=False))
    return pl.coalesce(number, pl.when(plain.str.contains(r"^\d{4}-")).then(pl.coalesce(dates)))
