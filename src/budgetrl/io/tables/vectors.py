"""A column whose cells are vectors: lists or arrays of numbers, or text such as `[0.12, -0.5, 3]`."""

import numpy as np
import polars as pl

from budgetrl.base.checks import Array
from budgetrl.core.features import LARGEST, Vector
from budgetrl.io.tables.column import MISSING, Column

_NUMPY_SCALAR = r"np\.float\d+\(([^)]*)\)"
# A tuple, a PostgreSQL array or a batch of one is taken for a vector only if it has four fractions or more.
_BRACKETED = r"(?s)^\[\s*([-+.\d]|np\.float).*\]$|^([({]|\[\[)([^\[.]*\.){4}[^\[]*[)}\]]$"
_INSIDE = r"(?s)^[\[({]\[?(.*?)\]?[\])}]$"
_SCREENED = 100  # cells


def guessed_vector(column: Column) -> Vector | None:
    """By the commonest length. Text for a few short lists, such as [0, 10], names categories."""
    cells = _given(column).drop_nulls().head(_SCREENED)
    is_text = cells.dtype == pl.String
    if not len(cells) or (is_text and cells.str.contains(_BRACKETED).sum() <= len(cells) / 2):
        return None
    if not (is_text or cells.dtype in (pl.List, pl.Array, pl.Object)):
        return None
    lists = _lists(cells)
    length = int(np.bincount(lists.list.len().to_numpy()).argmax())
    if is_text and (
        lists.list.first().null_count() + lists.list.last().null_count() > len(cells) / 2
        or (length < 3 and cells.n_unique() <= len(cells) / 2)
    ):
        return None
    return Vector(length) if length else None


def vectors_in(column: Column, length: int) -> Array:
    """(N, length), with a row of NaN for a missing one."""
    lists = _lists(_given(column))
    is_given, lengths = column.array(lists.is_not_null()), column.array(lists.list.len().fill_null(length))
    wanted = f"it must be a list of {length:,} finite numbers, such as [0.1, -2, …], or empty"
    column.table.refuse(
        lengths != length,
        lambda row: (
            f"{column.title} {f'has {lengths[row]:,} entries' if lengths[row] else 'is no list'}; {wanted}"
        ),
    )
    numbers = np.full((len(is_given), length), np.nan)
    if is_given.any():
        numbers[is_given] = lists.gather(column.table.rows[is_given]).list.to_array(length).to_numpy()
    is_bad = ~(abs(numbers) <= LARGEST) & is_given[:, None]
    column.table.refuse(
        is_bad.any(axis=1),
        lambda row: f"{column.title} has no usable number at position {is_bad[row].argmax()}; {wanted}",
    )
    return numbers


def _given(column: Column) -> pl.Series:
    """Null where it is missing."""
    cells = column.table.source.cells(column.position)
    if cells.dtype.is_nested() or cells.dtype.is_object():
        return cells
    cells = column.cells()
    return cells.set(cells.str.to_lowercase().is_in(MISSING), None) if cells.dtype == pl.String else cells


def _lists(cells: pl.Series) -> pl.Series:
    """Of floats. An entry that is no number is null, and a cell that is no list is an empty one."""
    floats = pl.List(pl.Float64)
    if cells.dtype == pl.String:  # NumPy prints spaces where JSON has commas.
        inner = cells.str.replace_all(_NUMPY_SCALAR, "$1").str.extract(_INSIDE).str.strip_chars()
        entries = inner.str.replace_all(r"\s*,\s*|\s+", ",").str.split(",").cast(floats, strict=False)
        is_other = inner.is_null() & cells.is_not_null()
        return pl.select(pl.when(is_other).then(pl.lit([], floats)).otherwise(entries)).to_series()
    if isinstance(kind := cells.dtype, pl.List | pl.Array) and (
        kind.inner.is_numeric() or kind.inner == pl.Boolean
    ):
        return cells.cast(floats)
    return pl.Series(
        [None if each is None else pl.Series(_numbers(each)) for each in cells.to_list()], dtype=floats
    )


def _numbers(cell: object) -> Array:
    try:
        numbers = np.asarray(cell)
    except ValueError:
        return np.zeros(0)
    if numbers.ndim != 1:
        return np.zeros(0)
    return (
        numbers.astype(float)
        if numbers.dtype.kind in "biuf"
        else np.array([each if isinstance(each, int | float) else np.nan for each in numbers], float)
    )
