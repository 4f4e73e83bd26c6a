"""Data frames and `{column: values}` as polars frames.

Polars takes a column's type from its first value, and casts the others to it. So Python's objects are typed
here, by all of them.
"""

import contextlib
import decimal
import enum
from collections.abc import Hashable, Iterable, Iterator, Mapping
from types import NoneType
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from budgetrl.base.errors import InputError
from budgetrl.core.features import Kind, is_missing


class Frame(NamedTuple):
    columns: pl.LazyFrame
    kinds: dict[str, Kind]  # of the columns that pandas holds as categories


def as_frame(source: object) -> Frame:
    if isinstance(source, pl.DataFrame):
        objects = [_typed(each.name, each.to_list()) for each in source if each.dtype == pl.Object]
        source = source.with_columns(objects).lazy()
    if isinstance(source, pl.LazyFrame):
        return Frame(source, {})
    if not hasattr(source, "items"):
        raise InputError(f"expected a path, a data frame or {{column: values}}, not {type(source).__name__}")
    columns: list[tuple[Hashable, object]] = [*source.items()]
    if (index := getattr(source, "index", None)) is not None and hasattr(index, "names"):
        titles = [None, *(name for name, _ in columns)]
        columns += [
            (name, index.get_level_values(i)) for i, name in enumerate(index.names) if name not in titles
        ]
    categories = {
        str(name): getattr(getattr(each, "dtype", None), "categories", None) for name, each in columns
    }
    try:
        frame = pl.DataFrame([_series(str(name), values) for name, values in columns])
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read the data frame: {str(error).splitlines()[0]}") from None
    kinds: dict[str, Kind] = {
        name: [*map(_plain, each)] if frame[name].dtype.is_numeric() else str
        for name, each in categories.items()
        if isinstance(each, Iterable) and frame[name].dtype != pl.Boolean and hasattr(each, "dtype")
    }
    return Frame(frame.lazy(), kinds)


def _series(name: str, values: object) -> pl.Series:
    if isinstance(values, pl.Series):
        return values.alias(name)
    if hasattr(values, "to_numpy") and hasattr(values, "dtype"):  # from pandas
        values = (
            values.to_numpy() if isinstance(values.dtype, np.dtype) else [*cast(Iterable[object], values)]
        )
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "mM":
            values = values.astype(f"{values.dtype.kind}8[us]")
        elif values.dtype.kind not in "biufU" or isinstance(values, np.ma.MaskedArray):
            values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"column {name!r} must be a list of values, not a {type(values).__name__}")
    if isinstance(values, list | tuple | Iterator | Mapping):
        return _typed(name, [*(values.values() if isinstance(values, Mapping) else values)])
    return pl.Series(name, values, nan_to_null=True)


def _typed(name: str, values: list[object]) -> pl.Series:
    if (types := {*map(type, values)} - {NoneType}) not in ({str}, {float}, {int}):
        values = [*map(_plain, values)]
        types = {*map(type, values)} - {NoneType}
    if any(issubclass(each, Iterable) for each in types - {str}):
        return pl.Series(name, values, pl.Object)  # which is refused only if it is used
    if types <= {bool} or types == {str}:
        return pl.Series(name, values)
    if types <= {bool, int, float}:
        with contextlib.suppress(OverflowError, TypeError):
            return (
                pl.Series(name, values, pl.Float64).fill_nan(None)
                if float in types
                else pl.Series(name, values, pl.Int64)
            )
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
