"""What a table may be given as. This module imports neither polars nor pandas, so any module may use it."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Protocol

from budgetrl.core.log import Log
from budgetrl.storage.atomic import PathLike

if TYPE_CHECKING:
    import polars as pl


class PolarsFrame(Protocol):
    """A polars `DataFrame` or `LazyFrame`."""

    def lazy(self) -> "pl.LazyFrame": ...


class NamedColumns(Protocol):
    """A pandas `DataFrame`, or `{column: values}`. Type checkers infer `object` for mixed columns."""

    def items(self) -> Iterable[tuple[Hashable, object]]: ...


# The path of a CSV, Parquet or Excel file, a data frame, or a mapping of columns.
TableSource = PathLike | PolarsFrame | NamedColumns
LogSource = Log | TableSource
