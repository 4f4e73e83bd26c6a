"""Parquet files, data frames and `{column: values}`, whose columns have types of their own."""

import contextlib
import decimal
import enum
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from types import NoneType
from typing import cast

import numpy as np
import polars as pl

from budgetrl.base.errors import InputError
from budgetrl.core.features import Kind, is_missing
from budgetrl.io.tables.source import Source

PARQUET = (".parquet", ".pq")


def parquet_source(path: Path) -> Source:
    """A file, or a folder of parts. Spark leaves files such as _SUCCESS and .part-0.crc among those."""
    files = (each for each in sorted(path.rglob("*")) if each.is_file())
    parts = [each for each in files if not any(name[0] in "._" for name in each.relative_to(path).parts)]
    if path.is_dir() and not parts:
        raise InputError(f"{path} is a folder with no Parquet files")
    frame = pl.scan_parquet(parts or path, glob=False, hive_partitioning=bool(parts))
    return _source(str(path), frame, first_row=1)


def frame_source(given: object) -> Source:
    # A query is run once, since it may give its rows in another order each time.
    frame, kinds = (given.lazy().collect(), {}) if hasattr(given, "lazy") else _from_columns(given)
    source = _source("the data frame", frame.lazy(), first_row=0)
    return source._replace(is_file=False, kinds={**source.kinds, **kinds})


def _source(name: str, frame: pl.LazyFrame, first_row: int) -> Source:
    def cells_at(position: int) -> pl.Series:
        cells = frame.select(pl.nth(position)).collect().to_series()
        return typed(cells.name, cells.to_list()) if cells.dtype == pl.Object else cells

    numbers = np.arange(frame.select(pl.len()).collect().item(), dtype=np.uint32) + first_row
    schema = frame.collect_schema()
    kinds = {title: str for title, dtype in schema.items() if dtype in (pl.Categorical, pl.Enum)}
    return Source(name, schema.names(), cells_at, name, f"{name}, row", numbers, kinds=kinds)


def _from_columns(given: object) -> tuple[pl.DataFrame, dict[str, Kind]]:
    """Also the kinds of the columns that pandas holds as categories. A named index counts as a column."""
    if not hasattr(given, "items"):
        raise InputError(f"expected a path, a data frame or {{column: values}}, not {type(given).__name__}")
    columns: list[tuple[Hashable, object]] = [*given.items()]
    if (index := getattr(given, "index", None)) is not None and hasattr(index, "names"):
        titles = [None, *(name for name, _ in columns)]
        columns += [
            (name, index.get_level_values(i)) for i, name in enumerate(index.names) if name not in titles
        ]
    try:
        frame = pl.DataFrame([_series(str(name), values) for name, values in columns])
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot read the data frame: {str(error).splitlines()[0]}") from None
    kinds: dict[str, Kind] = {}
    for cells, (_, values) in zip(frame, columns, strict=True):
        categories = getattr(getattr(values, "dtype", None), "categories", None)
        if categories is not None and hasattr(categories, "dtype") and cells.dtype != pl.Boolean:
            kinds[cells.name] = [*map(_plain, categories)] if cells.dtype.is_numeric() else str
    return frame, kinds


def _series(name: str, values: object) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    if hasattr(values, "to_numpy") and hasattr(values, "dtype"):  # from pandas
        is_numpy = isinstance(values.dtype, np.dtype)
        values = values.to_numpy() if is_numpy else [*cast(Iterable[object], values)]
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "mM":
            values = values.astype(f"{values.dtype.kind}8[us]")
        elif values.dtype.kind not in "biufU" or isinstance(values, np.ma.MaskedArray):
            values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"column {name!r} must be a list of values, not a {type(values).__name__}")
    if isinstance(values, list | tuple | Iterator | Mapping):
        return typed(name, [*(values.values() if isinstance(values, Mapping) else values)])
    return pl.Series(name, values)


def typed(name: str, values: list[object]) -> pl.Series:
    """By all the values. Polars would take the first one's type, and cast the others to it."""
    if (types := {*map(type, values)} - {NoneType}) not in ({str}, {float}, {int}):
        values = [*map(_plain, values)]
        types = {*map(type, values)} - {NoneType}
    if any(issubclass(each, Iterable) for each in types - {str}):
        return pl.Series(name, values, pl.Object)  # which is refused only if it is used
    if types <= {bool} or types == {str}:
        return pl.Series(name, values)
    if types <= {bool, int, float}:
        with contextlib.suppress(OverflowError, TypeError):
            return pl.Series(name, values, pl.Float64 if float in types else pl.Int64)
    return pl.Series(name, [each if each is None else cell_text(each) for each in values], pl.String)


def _plain(value: object) -> object:
    """As one of Python's own types, where one is equal to it."""
    if type(value) is str:
        return value
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, decimal.Decimal):
        value = int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, str | bytes):
        return str(value) if isinstance(value, str) else value.decode(errors="backslashreplace")
    return None if is_missing(value) else value


def cell_text(cell: object) -> str:
    """Frames and sheets store whole numbers as floats."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
