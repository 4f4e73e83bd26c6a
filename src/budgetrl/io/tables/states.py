"""Columns that describe a state: labels that make up a tuple, or features."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from budgetrl.base.checks import Array
from budgetrl.base.errors import shown
from budgetrl.core.features import LARGEST, Features, Kind, Vector, column_codes, row_width, vector_columns
from budgetrl.core.labels import BOOLEAN_WORDS, Labels, matched
from budgetrl.io.tables.column import MISSING, Column, labels_in
from budgetrl.io.tables.table import Table
from budgetrl.io.tables.vectors import vectors_in

_DIGITS = r"[-+−(\p{Sc}\s]*[\d.,'’\s]*\d\.?(e[-+]?\d+)?[-)%\p{Sc}\s]*"
_LIKE_A_NUMBER = rf"(?i)^({_DIGITS}|[-+]?inf|\d{{4}}-\d\d-\d\d.*)$"
_LIKE_AN_AMOUNT = rf"(?i)^(([a-z]{{3}}\s)?{_DIGITS}[\p{{L}}°²/.]{{0,8}}|\d+[-/.]\w+[-/.]\d+.*|\d+:\d\d.*)$"
_MOST_AMOUNTS = 20  # A column with more, such as "12 kg" or dates, is not taken for categories unasked.


def states_in(*sides: Sequence[Column]) -> tuple[Labels, list[Array]]:
    """As `labels_in`, where each side is the columns of a state. Several columns make a tuple."""
    if len(sides[0]) == 1:
        return labels_in("state", *(side[0] for side in sides))
    parts = [labels_in(columns[0].title, *columns) for columns in zip(*sides, strict=True)]
    columns = np.array([np.concatenate(positions) for _, positions in parts])
    is_whole, joint = (columns >= 0).all(axis=0), np.full(columns.shape[1], -1, np.int32)
    for (labels, _), column in zip(parts, columns, strict=True):
        keys = (joint.astype(np.int64) * len(labels) + column)[is_whole]
        _, first, joint[is_whole] = np.unique(keys, return_index=True, return_inverse=True)
    distinct = columns[:, is_whole][:, first].T.tolist()
    tuples = [tuple(labels[i] for (labels, _), i in zip(parts, each, strict=True)) for each in distinct]
    return Labels("state", tuples), np.split(joint, len(sides))


def state_codes(states: Labels | Features, columns: Sequence[Column], table: Table) -> Array:
    """(N,) positions, or (N, d) codes of features. A listed state in several columns is a tuple."""
    if isinstance(states, Features):
        return feature_rows(states, columns) if columns else np.zeros((len(table), 0))
    if len(columns) == 1:
        return positions_among(columns[0], states)
    tuples, (which,) = states_in(columns)
    positions = matched(tuples, states)[which]
    table.refuse(positions < 0, lambda row: f"the policy has no state {shown(tuples[which[row]])}")
    return positions


def guessed_kind(column: Column, is_export: bool) -> Kind:
    """A doubtful column is taken for numbers, so that its odd cells are refused."""
    cells, code = column.cells(), r"^-?\d+$" if is_export else r"^0\d+$"  # An exported number has a point.
    if declared := column.table.source.kinds.get(column.table.source.titles[column.position]):
        return declared
    if cells.dtype != pl.String:
        return (False, True) if cells.dtype == pl.Boolean else float
    distinct = (text := cells.filter(~cells.str.to_lowercase().is_in(MISSING))).unique()
    if distinct.str.contains(code).any():
        return str
    if not distinct.cast(pl.Float64, strict=False).has_nulls():
        return float
    if distinct.str.to_lowercase().is_in([*BOOLEAN_WORDS]).all():
        return False, True
    has_numbers = text.str.contains(_LIKE_A_NUMBER).sum() > len(text) / 2
    has_amounts = distinct.str.contains(_LIKE_AN_AMOUNT).sum() > max(_MOST_AMOUNTS, len(distinct) / 2)
    return float if (has_numbers or has_amounts) and not is_export else str


def categories_in(column: Column) -> tuple[list[str], Array]:
    """As `Column.texts`. Among true and false, case does not count, and a word such as NA is empty."""
    texts, codes = column.texts()
    if BOOLEAN_WORDS.keys() >= {text.lower() for text in texts} - {*MISSING} > set():
        texts = [text.lower() * (text.lower() in BOOLEAN_WORDS) for text in texts]
    return texts, codes


def positions_among(column: Column, labels: Labels, may_be_missing: bool = False) -> Array:
    """−1 for a missing one."""
    texts, codes = categories_in(column) if may_be_missing else column.texts()
    positions, is_missing = matched(texts, labels), (np.array(texts, object) == "") & may_be_missing
    known = f"{labels[:7]}" + " and the others" * (len(labels) > 7)
    column.table.refuse(
        ((positions < 0) & ~is_missing)[codes],
        lambda row: f"{column.title} is {shown(texts[codes[row]])}, which is not among {known}",
    )
    return positions[codes]


def feature_rows(features: Features, columns: Sequence[Column], hint: str = "") -> Array:
    """(N, d) codes. The `hint` goes into the error about a cell that is no number."""
    rows = np.empty((len(columns[0].table), row_width(features)))
    for j, ((name, kind), column) in enumerate(zip(features.kinds.items(), columns, strict=True)):
        if kind is float:
            rows[:, j] = column.numbers(True, LARGEST, hint)
        elif isinstance(kind, Vector):
            rows[:, vector_columns(features)[name]] = numbers = vectors_in(column, kind.length)
            rows[:, j] = np.where(np.isnan(numbers[:, 0]), np.nan, 1)
        elif isinstance(kind, Labels):
            positions = positions_among(column, kind, may_be_missing=True)
            rows[:, j] = np.where(positions < 0, np.nan, positions)
        else:
            texts, codes = categories_in(column)
            column.warn_of_lookalikes(name, texts, [codes])
            rows[:, j] = column_codes(features, name, texts)[codes]
    return rows
