"""A table's cells as checked numbers, flags and labels."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterator

import numpy as np
import polars as pl

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown, warn
from budgetrl.core.features import Kind
from budgetrl.core.labels import BOOLEAN_WORDS, Labels
from budgetrl.io.headers import EITHER, FLAGS, GROUP, LABEL, PROBABILITY, UNKNOWN, Layout, is_cost, title_of
from budgetrl.io.sources import Source
from budgetrl.io.workbooks import NO_VALUE
from budgetrl.storage.cells import from_cell

_LABELS = ("state", "action", "next_state")
_LENIENT = ("time", PROBABILITY)  # whose text says nothing of the decimal mark
_TRUE, _FALSE = ["true", "t", "yes", "y", "1", "1.0"], ["false", "f", "no", "n", "0", "0.0", ""]
_MISSING = ["", "nan", "na", "n/a", "#n/a", "null", "none"]  # in a feature that is a number

# What a number's text shows of the file's decimal mark. "1,500" and "1.500" could be grouped thousands.
_COMMA, _POINT, _UNAMBIGUOUS = 1, 2, 4
_SPACED = r"^[-+]?\d{1,3}([\s'’]\d{3})+(\.\d+)?$"  # digit groups that cannot be taken for decimals
_DIGITS = r"[-+−(\p{Sc}\s]*[\d.,'’\s]*\d\.?(e[-+]?\d+)?[-)%\p{Sc}\s]*"
_LIKE_A_NUMBER = rf"(?i)^({_DIGITS}|[-+]?inf|\d{{4}}-\d\d-\d\d.*)$"
_LIKE_AN_AMOUNT = rf"(?i)^(([a-z]{{3}}\s)?{_DIGITS}[\p{{L}}°²/.]{{0,8}}|\d+[-/.]\w+[-/.]\d+.*|\d+:\d\d.*)$"
_MOST_AMOUNTS = 20  # A column with more, such as "12 kg" or dates, is not taken for categories unasked.
_SHEET_ERROR = r"^#[A-Z/0]+[!?]$"
_TEXTS = (pl.String, pl.Categorical, pl.Enum)
_BOOLEANS = (False, True)
_DATES = ("%F %T%.f%#z", "%F %T%.f", "%F %R%#z", "%F %R", "%F")
_FRACTION, _SCREENED = r"^-?\d*[.,]\d*[1-9]\d*$", 1000  # No id is a fraction, which the first rows show.
_GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


class Table:
    """The non-empty rows of a source. Cells are converted as they stream in, so no text is kept.

    In a column of numbers, NaN stands for a missing one, and null for a cell that is no number.
    """

    def __init__(self, source: Source, layout: Layout) -> None:
        self._source = source
        self.name = source.name
        self.title, self.is_export = layout.title, layout.is_export
        self._found = source.locate(layout)
        self._read = lambda: source.frame(layout).with_row_index("row")
        rows = self._read()
        self._types = rows.drop("is_blank", "row").collect_schema()
        if nested := [name for name, kind in self._types.items() if kind.is_nested() or kind.is_object()]:
            raise InputError(
                f"{self.name}: column {self.title(nested[0])!r} must hold single numbers or strings"
            )
        self._categories = self._guessed_categories(rows)
        for name, kind in self._types.items():
            if kind.is_temporal() and name != "time" and (self.is_number(name) or name.startswith(EITHER)):
                raise InputError(
                    f"{self.name}: column {self.title(name)!r} holds times: turn them into numbers"
                )
        self._numbers_as_text = [
            name for name, kind in self._types.items() if self.is_number(name) and kind in _TEXTS
        ]
        is_filled = pl.any_horizontal(self._text(name) != "" for name in self._types)
        is_filled = ~pl.col("is_blank") if layout.is_states else is_filled
        marks = pl.lit(0, pl.UInt8)
        for name in (each for each in self._numbers_as_text if each not in _LENIENT):
            marks |= self._marks(name)
        query = rows.filter(is_filled).select("row", *map(self._converted, self._types), marks=marks)
        self._cells = self._source.collect(query)
        if self._cells.is_empty():
            raise InputError(f"{self.name} has a header but no rows")
        self._check_decimal_mark(self._cells.drop_in_place("marks").to_numpy())
        for name, kind in self._cells.schema.items():
            if kind == pl.Categorical:
                self._refuse_error_cells(name)

    def __contains__(self, column: str) -> bool:
        return column in self._types

    def __len__(self) -> int:
        return len(self._cells)

    @property
    def columns(self) -> list[str]:
        return list(self._types)

    def heading(self, column: str) -> str:
        """As the header spells it."""
        return self._source.titles[self._found[column]]

    def is_number(self, column: str) -> bool:
        is_label = column.startswith(LABEL) or column.removesuffix(":next") in self._categories
        return not is_label and column not in (*_LABELS, *FLAGS, "episode", GROUP)

    def kind(self, column: str) -> Kind:
        """Of a feature that was not declared."""
        return self._categories.get(column, float)

    def _guessed_categories(self, rows: pl.LazyFrame) -> dict[str, Kind]:
        """The kinds of those EITHER columns that are not numbers."""
        kinds: dict[str, Kind] = {}
        texts = []
        for name, dtype in self._types.items():
            if not name.startswith(EITHER):
                continue
            if self.heading(name) in self._source.kinds:
                kinds[name] = self._source.kinds[self.heading(name)]
            elif dtype == pl.String:
                texts.append(name)
            elif not (dtype.is_numeric() or dtype == pl.Null):
                kinds[name] = _BOOLEANS if dtype == pl.Boolean else str
        # The text of plain numbers is never held whole.
        code = r"^-?\d+$" if self.is_export else r"^0\d+$"
        is_odd = (
            (text.str.contains(code) | text.replace("", "0").cast(pl.Float64, strict=False).is_null()).any()
            for text in map(self._text, texts)
        )
        names = [each.name for each in self._source.collect(rows.select(is_odd)) if each.item()]
        odd = (pl.when(~self._is_missing(name)).then(self._text(name)).alias(name) for name in names)
        for text in self._source.collect(rows.select(odd)):
            if (kind := _guess(text.drop_nulls(), code, self.is_export)) is not float:
                kinds[text.name] = kind
        return kinds

    def _is_missing(self, column: str) -> pl.Expr:
        text = self._text(column)
        return text == "" if title_of(column) == column else text.str.to_lowercase().is_in(_MISSING)

    def _text(self, column: str) -> pl.Expr:
        cells = pl.col(column)
        if self._types[column] == pl.Duration:
            cells = cells.dt.total_microseconds()
        elif self._types[column] == pl.Binary and column in ("episode", GROUP):  # as Parquet holds a UUID
            cells = cells.bin.encode("hex")
        text = cells.cast(pl.String).str.strip_chars().fill_null("")
        # A frame stores whole numbers as floats when some are missing.
        return text.str.strip_suffix(".0") if self._types[column].is_float() else text

    def _converted(self, column: str) -> pl.Expr:
        text = self._text(column)
        if column in FLAGS:
            word = text.str.to_lowercase()
            return pl.when(word.is_in(_TRUE)).then(True).when(word.is_in(_FALSE)).then(False).alias(column)
        if not self.is_number(column):
            return text.cast(pl.Categorical)
        if column == "time":
            return self._seconds(text).alias(column)
        if column not in self._numbers_as_text:
            return pl.col(column).cast(pl.Float64, strict=False).fill_null(np.nan)
        number = text.map_batches(_as_numbers, pl.Float64, is_elementwise=True)
        return pl.when(self._is_missing(column)).then(np.nan).otherwise(number).alias(column)

    @staticmethod
    def _seconds(text: pl.Expr) -> pl.Expr:
        """A number as it stands, or a date that begins with its year, which alone is not ambiguous."""
        start = text.str.replace(r"^(\d{4}-\d\d-\d\d)/\d{4}-.*", "$1")  # of a week
        start = start.str.replace_many(["Q1", "Q2", "Q3", "Q4"], ["-01", "-04", "-07", "-10"])
        plain = start.str.replace("--", "-", literal=True).str.replace_many(
            ["T", "/", " UTC", ","], [" ", "-", "Z", "."]
        )
        plain = plain.str.replace(r"^(\d{4}-\d\d)$", "${1}-01")
        dates = (
            plain.str.to_datetime(each, strict=False, time_unit="us").dt.epoch("us") / 1e6 for each in _DATES
        )
        date = pl.when(plain.str.contains(r"^\d{4}-")).then(pl.coalesce(dates))
        return pl.coalesce(
            pl.when(~text.str.contains(r"^\d{1,3},\d{3}$")).then(plain.cast(pl.Float64, strict=False)), date
        )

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
            for column in (each for each in self._numbers_as_text if each not in _LENIENT):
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

    def _refuse_error_cells(self, column: str) -> None:
        texts = self._cells[column].unique().cast(pl.String)
        # A state may be called NA, and a feature may be missing. Rows with no id would join into one episode.
        missing = _MISSING[1:] if column == "episode" else ["#n/a"] * (column in (*_LABELS, GROUP))
        errors = texts.filter(texts.str.contains(_SHEET_ERROR) | texts.str.to_lowercase().is_in(missing))
        if len(errors):
            is_error = self._cells[column].cast(pl.String).is_in(errors.to_list()).to_numpy()
            self.refuse_cells(is_error, column, "a label, not a sign of an error or a missing value")

    def place(self, row: int) -> str:
        """The start of an error message about a row."""
        return f"{self._source.place(self._cells['row'][int(row)])}: "

    def places(self, order: Array | slice) -> Callable[[int], str]:
        """`place` for the rows in another order. It does not keep the cells alive."""
        rows, place = self._cells["row"].to_numpy()[order], self._source.place
        return lambda row: f"{place(int(rows[row]))}: "

    def refuse(self, bad: Array | np.bool_, message: Callable[[int], str]) -> None:
        if bad.any():
            raise InputError(self.place(int(bad.argmax())) + message(int(bad.argmax())))

    def warn_of(self, odd: Array, message: Callable[[int], str], treatment: str) -> None:
        if odd.any():
            first = int(odd.argmax())
            warn(f"{self.place(first)}{message(first)}. Rows like this: {odd.sum():,}. {treatment}")

    def refuse_cells(self, bad: Array, column: str, wanted: str) -> None:
        def message(row: int) -> str:
            cell = self._read().filter(pl.col("row") == self._cells["row"][row]).select(self._text(column))
            text = self._source.collect(cell).item()
            title = self.heading(column) if column in (*FLAGS, PROBABILITY) else self.title(column)
            if text == NO_VALUE:
                return f"{title} is a formula with no stored value. Save the workbook from a spreadsheet"
            return f"{title} is {shown(text) if text else 'empty'}; it must be {wanted}"

        self.refuse(bad, message)

    def numbers(self, column: str, blank: float | None = None, largest: float = np.finfo(float).max) -> Array:
        """A column of finite numbers. Empty cells are an error, unless `blank` stands for them."""
        values = self._cells[column].to_numpy()
        if UNKNOWN in self and (column == "reward" or is_cost(column)):
            values = np.where(self.flags(UNKNOWN), 0, values)  # Such rows are left out, so any cell will do.
        bad = ~(abs(values) <= largest)
        if blank is not None and bad.any():
            empty_here = self._cells[column].is_nan().fill_null(False).to_numpy()
            values, bad = np.where(empty_here, blank, values), bad & ~empty_here
        hint = ", unless you declare the column a category" * column.startswith(EITHER)
        self.refuse_cells(bad, column, "a finite number" + hint)
        return values

    def is_empty(self, column: str) -> bool:
        """Of a column of numbers."""
        return bool(self._cells[column].is_nan().fill_null(False).all())

    def times(self, column: str) -> Array:
        values = self._cells[column].to_numpy()
        self.refuse_cells(~np.isfinite(values), column, "a number, or a date such as 2026-03-31 14:30:00")
        return values

    def whole_numbers(self, column: str, blank: float | None = None) -> Array:
        values = self.numbers(column, blank)
        self.refuse_cells(
            (values % 1 != 0) | (values < 0) | (values >= 2**31), column, "a whole number from 0"
        )
        return values.astype(np.int32)

    def flags(self, column: str) -> Array:
        if column not in self:
            return np.zeros(len(self), bool)
        self.refuse_cells(self._cells[column].is_null().to_numpy(), column, "true or false, or 1 or 0")
        return self._cells[column].to_numpy()

    def costs(self) -> tuple[list[str], Array]:
        """The costs' names and (N, M) values; no names if the table has no cost column."""
        columns = [name for name in self._types if is_cost(name)]
        values = np.zeros((len(self), len(columns) or 1))
        for i, column in enumerate(columns):
            values[:, i] = self.numbers(column)
            self.refuse_cells(values[:, i] < 0, column, "0 or more")
        return [column.removeprefix("cost_") for column in columns], values

    def codes(self, column: str, may_be_empty: bool = False) -> Array:
        """A number for each cell, equal where the cells are."""
        empty = (self._cells[column] == "").to_numpy()
        self.refuse_cells(empty & (not may_be_empty), column, "a label")
        return self._cells[column].to_physical().to_numpy()

    def unused_codes(self) -> Iterator[tuple[str, Array]]:
        """The title of each other column that could hold ids, and a number from 0 for each of its cells.

        Equal cells get equal numbers, unless they are empty.
        """
        titles, used = self._source.titles_in_use, self._found.values()
        positions = [i for i, title in enumerate(titles) if title and i not in used]
        if not positions:
            return
        columns = self._source.columns(positions)
        for position, top in zip(positions, self._source.collect(columns.head(_SCREENED)), strict=True):
            if top.dtype.is_nested() or top.dtype in (pl.Object, pl.Binary, pl.Duration, pl.Boolean, pl.Null):
                continue
            if top.cast(pl.String).str.contains(_FRACTION).any():
                continue
            cells = self._source.collect(columns.select(top.name)).to_series().gather(self._cells["row"])
            is_empty = (cells.fill_null("") == "" if top.dtype == pl.String else cells.is_null()).to_numpy()
            hashes = np.where(is_empty, np.arange(len(self), dtype=np.uint64), cells.hash().to_numpy())
            if 2 < pl.Series(hashes).n_unique() < len(self):
                yield titles[position], np.unique(hashes, return_inverse=True)[1]

    def texts(self, column: str) -> tuple[list[str], Array]:
        """The distinct texts of a column, and each cell's position among them."""
        distinct = self._cells[column].unique(maintain_order=True)
        codes = self.codes(column, may_be_empty=True)
        lookup = np.zeros(int(codes.max()) + 1, np.int32)
        lookup[distinct.to_physical().to_numpy()] = np.arange(len(distinct))
        texts = distinct.to_list()
        if BOOLEAN_WORDS.keys() >= {text.lower() for text in texts} - {*_MISSING} > set():
            texts = [text.lower() * (text.lower() in BOOLEAN_WORDS) for text in texts]
        return [*map(from_cell, texts)] if self._source.separator else texts, lookup[codes]

    def labels(self, *columns: str, may_be_empty: bool = False) -> tuple[Labels, list[Array]]:
        """The labels that the columns share, and each cell's position among them.

        With `may_be_empty`, columns after the first may have empty cells, whose position is −1.
        Whole numbers stand in their numeric order, and other labels in their order of appearance.
        """
        distinct = [self._cells[column].unique(maintain_order=True) for column in columns]
        texts = list(dict.fromkeys(text for each in distinct for text in each.to_list() if text))
        numeric = all(re.fullmatch(r"-?[0-9]{1,18}", text) for text in texts)
        if numeric:
            texts.sort(key=int)
        position_of = {text: position for position, text in enumerate(texts)}
        if len(alike := {_visible(text): text for text in reversed(texts)}) < len(texts):
            texts = sorted(alike.values(), key=position_of.__getitem__)
            merged = {_visible(text): position for position, text in enumerate(texts)}
            position_of = {text: merged[_visible(text)] for text in position_of}
        kind = self._types[columns[0]]
        to_label: Callable[[str], Hashable] = from_cell if self._source.separator else str
        if (self._source.separator or kind == pl.Boolean) and all(t.lower() in BOOLEAN_WORDS for t in texts):
            texts, to_label = sorted({*map(str.lower, texts)}), BOOLEAN_WORDS.__getitem__
            position_of = {text: texts.index(text.lower()) for text in position_of}
        elif not self._source.is_file and kind.is_numeric():
            to_label = int if numeric else float
        positions = []
        for column, each in zip(columns, distinct, strict=True):
            codes = self.codes(column, may_be_empty and column != columns[0])
            lookup = np.zeros(int(codes.max()) + 1, np.int32)
            lookup[each.to_physical().to_numpy()] = [position_of.get(text, -1) for text in each.to_list()]
            positions.append(lookup[codes])
        self.warn_of_lookalikes(columns[0], texts, positions)
        return Labels(title_of(columns[0]), [to_label(text) for text in texts]), positions

    def warn_of_lookalikes(self, column: str, texts: list[str], positions: list[Array]) -> None:
        """It names the rarer one's first row. `positions` are those of some columns' cells in `texts`."""
        if similar := _lookalikes(texts):
            rows = [
                np.flatnonzero(np.any([each == texts.index(text) for each in positions], 0))
                for text in similar
            ]
            warn(
                f"{self.place(min(rows, key=len)[0])}{shown(similar[0])} and {shown(similar[1])} are read "
                f"as two {title_of(column)}s. If they are one, write them alike"
            )


def _as_numbers(text: pl.Series) -> pl.Series:
    plain = text.str.replace_many([",", "−"], [".", "-"])
    numbers = plain.cast(pl.Float64, strict=False)
    if not numbers.has_nulls():
        return numbers
    spaced = plain.str.extract(_SPACED, 0).str.replace_all(r"[\s'’]", "").cast(pl.Float64, strict=False)
    truths = text.str.to_lowercase().replace_strict(BOOLEAN_WORDS, default=None).cast(pl.Float64)
    return numbers.fill_null(spaced).fill_null(truths)


def _guess(text: pl.Series, code: str, is_export: bool) -> Kind:
    """From a feature's cells that are not missing. A doubtful one is a number, so odd cells are refused."""
    distinct = text.unique()
    if distinct.is_empty():
        return float
    if distinct.str.to_lowercase().is_in([*BOOLEAN_WORDS]).all():
        return _BOOLEANS
    if is_export or distinct.str.contains(code).any():
        return str
    has_numbers = text.str.contains(_LIKE_A_NUMBER).sum() > len(text) / 2
    has_amounts = distinct.str.contains(_LIKE_AN_AMOUNT).sum() > max(_MOST_AMOUNTS, len(distinct) / 2)
    return float if has_numbers or has_amounts else str


def _visible(text: str) -> str:
    """Texts that are equal in this look the same anywhere."""
    return unicodedata.normalize("NFC", text).strip("\0\u200b\ufeff")


def _lookalikes(texts: list[str]) -> tuple[str, str] | None:
    """The first two texts that differ only in case, width or a full stop at the end."""
    seen: dict[str, str] = {}
    for text in texts:
        folded = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if (first := seen.setdefault(folded, text)) != text:
            return first, text
    return None
