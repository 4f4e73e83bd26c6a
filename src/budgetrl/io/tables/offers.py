"""The candidates in a table's rows: columns of JSON, named like the arguments of `act`."""

import json
from numbers import Real
from typing import NamedTuple

import numpy as np
import polars as pl

from budgetrl.base.checks import Array, require_memory
from budgetrl.base.errors import InputError
from budgetrl.core.actions import ActionColumns, checked_offer
from budgetrl.core.features import Features
from budgetrl.core.labels import Label, Labels
from budgetrl.io.tables.column import Column
from budgetrl.io.tables.table import Table
from budgetrl.storage.archive import Json

ARGUMENTS = "candidates", "mask", "max_costs", "expected_costs", "expected_rewards"


def argument_texts(table: Table) -> Array:
    """(N, 5). They take a tenth of the memory that their values would."""
    empty = np.full(len(table), "", object)
    return np.column_stack(
        [table[name].array(json_texts(table[name])) if name in table else empty for name in ARGUMENTS]
    )


def json_texts(column: Column) -> pl.Series:
    """A frame's own structs would not do: every row has all their keys, on offer or not."""
    kind = (cells := column.table.source.cells(column.position)).dtype
    if kind.is_object() or isinstance(kind, pl.List | pl.Array):
        lists = [None if each is None else np.asarray(each, object).tolist() for each in cells.to_list()]
        if all(
            isinstance(each, list | None) and all(isinstance(one, Real | np.bool_) for one in each or ())
            for each in lists
        ):
            texts = ["" if each is None else json.dumps(np.array(each).tolist()) for each in lists]
            return pl.Series(texts, dtype=pl.String)
    if kind.is_nested() or kind.is_object():
        raise InputError(
            f"{column.table.name}: column {column.title!r} must hold JSON as text. "
            "Apply json.dumps to its cells"
        )
    return column.text()


def parsed(name: str, text: str) -> Json:
    try:
        return json.loads(text or "null")
    except (ValueError, RecursionError):
        raise InputError(f"{name} must be JSON, or empty") from None


class Offers(NamedTuple):
    """N requests, with up to K candidates each."""

    keys: list[list[Label]]
    offered: Array  # (N, K)
    features: Array  # (N, K, e)


def offers_of(table: Table, actions: Features, costs: Labels) -> Offers:
    columns, place, keys, rows = ActionColumns.of(actions, len(costs), 1), table.places(), [], []
    for row, texts in enumerate(argument_texts(table)):
        try:
            candidates, bounds, expected, mask = checked_offer(
                actions, costs, 1, *map(parsed, ARGUMENTS, texts)
            )
        except InputError as error:
            raise InputError(f"{place(row)}{error}") from None
        assert candidates is not None
        keys.append(candidates.keys)
        rows.append((mask or True, columns.filled(len(candidates.keys), candidates.codes, bounds, expected)))
    shape = len(keys), max(map(len, keys))
    require_memory(
        f"{shape[0]:,} rows with up to {shape[1]:,} candidates", 8.0 * np.prod(shape) * columns.width
    )
    offers = Offers(keys, np.zeros(shape, bool), np.full((*shape, columns.width), np.nan))
    for row, (is_offered, features) in enumerate(rows):
        offers.offered[row, : len(features)], offers.features[row, : len(features)] = is_offered, features
    return offers
