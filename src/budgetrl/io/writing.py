"""Writing tables."""

import tempfile
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path

import polars as pl

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.io.tables.frames import PARQUET
from budgetrl.io.tables.workbooks import WORKBOOKS
from budgetrl.storage.atomic import PathLike, replacing
from budgetrl.storage.cells import to_cell


def table_format(path: PathLike) -> str:
    if Path(path).suffix.lower() in WORKBOOKS:
        raise InputError(f"cannot write the workbook {path}: name a .csv or .parquet file")
    return "parquet" if Path(path).suffix.lower() in PARQUET else "csv"


def write_table(path: PathLike, columns: Mapping[str, Iterable[object]], separator: str = ",") -> None:
    """Write Parquet if the name ends that way, and else CSV in which no text can run as a formula."""
    write_parts(path, [pl.DataFrame(dict(columns), strict=False)], separator)


def write_parts(path: PathLike, parts: Iterable[pl.DataFrame], separator: str = ",") -> None:
    """As `write_table`, for one or more frames with the same columns, of which only one is held at a time."""
    form = table_format(path)
    with replacing(path) as file:
        if form == "csv":
            for i, part in enumerate(parts):
                _without_formulas(_with_lists_as_text(part)).write_csv(
                    file, separator=separator, include_header=i == 0
                )
            return
        with tempfile.TemporaryDirectory(prefix=".", dir=Path(path).parent) as folder:
            names = []
            for i, part in enumerate(parts):
                names.append(Path(folder, str(i)))
                part.write_parquet(names[-1])
            pl.scan_parquet(names, glob=False).sink_parquet(file)


def _with_lists_as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """As JSON writes a list of numbers."""
    return frame.with_columns(
        ("[" + pl.lit(cells.cast(pl.List(pl.String))).list.join(",") + "]").alias(cells.name)
        for cells in frame
        if cells.dtype in (pl.List, pl.Array)
    )


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    for name, kind in frame.schema.items():
        if kind == pl.String:
            unsafe = {
                text: to_cell(text) for text in frame[name].drop_nulls().unique() if to_cell(text) != text
            }
            frame = frame.with_columns(frame[name].replace(unsafe)) if unsafe else frame
    return frame.rename({name: to_cell(name) for name in frame.columns})


def label_column(labels: Iterable[Hashable], positions: Array | list[int]) -> pl.Series:
    texts = [str(label) for label in labels]
    if "" in texts or len({text.strip() for text in texts}) < len(texts):
        raise InputError("a table cannot hold labels that are empty or that differ only in type or spaces")
    return pl.Series(texts).gather(positions)
