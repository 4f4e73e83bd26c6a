"""Writing tables."""

from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path

import polars as pl

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.io.sources import PARQUET
from budgetrl.io.text_rows import WORKBOOKS
from budgetrl.storage.atomic import PathLike, replacing
from budgetrl.storage.cells import to_cell


def table_format(path: PathLike) -> str:
    if Path(path).suffix.lower() in WORKBOOKS:
        raise InputError(f"cannot write the workbook {path}: name a .csv or .parquet file")
    return "parquet" if Path(path).suffix.lower() in PARQUET else "csv"


def write_table(path: PathLike, columns: Mapping[str, Iterable[object]], separator: str = ",") -> None:
    """Write Parquet if the name ends that way, and else CSV in which no text can run as a formula."""
    form, frame = table_format(path), pl.DataFrame(dict(columns), strict=False)
    with replacing(path) as file:
        if form == "parquet":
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
