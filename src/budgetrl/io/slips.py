"""Slips in a table for `assign` or `act_all`, which show against the features that were learned from."""

import numpy as np
import polars as pl
import scipy

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown, warn
from budgetrl.core.features import Features, Vector, column_codes
from budgetrl.io.tables.column import Column
from budgetrl.io.tables.table import Table
from budgetrl.regression.basis import Basis
from budgetrl.regression.predictor import Output, Predictor

_ANYWAY = "If the table is right as it is, give check=False, or --no-check"
_TOTAL = r"(?i)^\s*((grand|sub)[ -]?)?(totals?|sum|summe|gesamt(ergebnis)?|totale|totaal|average)\s*:?\s*$"
_BY_CHANCE = 1e-4  # A column may have odd rows as long as so many would come about this often, supposing that
_MAY_BE_EMPTY = 0.3  # this share of the values that used to be known is missing,
_MAY_BE_OUTSIDE, _MAY_BE_FAR = 0.5, 0.1  # and these shares lie outside the learned range, and far outside it.
_GROWTH = 0.3  # A value that is this much larger than any before is not yet far outside.
_SEVERAL = 5  # values, with which a column or a sum is no accident
_ENOUGH_ROWS = 100  # for an agent to know what is usual
_MANY_KNOTS = 10
_MANY_NEW = 0.25  # the share of the rows, beyond that of the rare values, whose category may be new


def refuse_slips_for_agent(columns: list[Column], features: Features, rows: Array, learned: Array) -> None:
    """`learned` are the codes of its latest rows. An agent may meet new ranges, and learns about them."""
    kinds = features.kinds.values()
    is_number = np.array([kind is float or isinstance(kind, Vector) for kind in kinds])
    if len(learned) >= _ENOUGH_ROWS:
        seen = Predictor.of(Basis.of(learned[:, : len(kinds)], ~is_number), 1, [Output(None, np.zeros(1))])
        refuse_slips(columns, features, rows, seen, knows_ranges=False)
    else:
        sizes = np.nan_to_num(abs(rows := rows[:, : len(kinds)]))
        _refuse_totals(columns[0].table, rows, is_number, is_number & (sizes == sizes.max(axis=0)))


def refuse_slips(
    columns: list[Column], features: Features, rows: Array, seen: Predictor, knows_ranges: bool = True
) -> None:
    """`rows` are the (N, d) codes of the features' columns."""
    rows = rows[:, : len(features.kinds)]  # A vector is checked only for being missing.
    table, is_beyond = columns[0].table, np.zeros(rows.shape, bool)
    for j, (name, kind) in enumerate(features.kinds.items()):
        knots, values = seen.basis.knots[j], rows[:, j][~np.isnan(rows[:, j])]
        empty, usual = len(rows) - len(values), _missing_share(seen, j)
        if _too_many(empty, len(rows), usual + _MAY_BE_EMPTY * (1 - usual)):
            raise InputError(
                f"{table.name}: column {name!r} is empty in {empty:,} of {len(rows):,} rows, but the policy "
                f"learned from its values. {_ANYWAY}"
            )
        known = knots[np.isfinite(knots)][1:-1]  # The outer knots lie beyond the data.
        if kind is str:
            _refuse_other_spellings(columns[j], features, j, seen)
        elif kind is float and len(known):
            _refuse_other_units(table, name, values, known)
            if knows_ranges:
                _refuse_other_range(table, name, values, known)
            is_beyond[:, j] = abs(rows[:, j]) > abs(known).max()
    _refuse_totals(table, rows, ~seen.basis.is_category[: rows.shape[1]], is_beyond)


def _too_many(count: int, rows: int, share: float) -> bool:
    return count > 0 and bool(scipy.special.bdtrc(count - 1, rows, share) < _BY_CHANCE)


def _missing_share(seen: Predictor, j: int) -> float:
    """Of the rows that the policy learned from. For a category, it is an upper bound."""
    if not np.isfinite(seen.basis.knots[j, 0]):
        return 0.9 if seen.first_code[j + 1] - seen.first_code[j] > _MANY_KNOTS else 1.0
    if seen.basis.is_category[j]:  # The row for a missing value holds minus each frequent level's share.
        return min(1 + float(seen.basis.values[j, -1].sum()), 0.9) if seen.basis.values[j].any() else 0.0
    return -float(seen.basis.values[j, 0, 1])


def _refuse_other_spellings(column: Column, features: Features, j: int, seen: Predictor) -> None:
    """Of an open category. The policy holds only hashes of its values, so a few spellings are tried."""
    (texts, which), name = column.texts(), [*features.kinds][j]
    codes, frequent = column_codes(features, name, texts), seen.basis.knots[j]
    known = np.append(frequent, seen.codes[seen.first_code[j] : seen.first_code[j + 1]])
    is_new, absent = ~np.isin(codes, known) & ~np.isnan(codes), np.setdiff1d(frequent, codes)
    for respell in (str.lower, str.upper, str.title, str.capitalize):
        respelt = [respell(text.rstrip(".")) for text in texts]
        if (is_slip := is_new & np.isin(column_codes(features, name, respelt), absent)).any():
            meant = shown(respelt[which[is_slip[which].argmax()]])
            column.refuse(is_slip[which], f"written {meant}, as the policy learned it. {_ANYWAY}")
    if (
        np.isfinite(frequent[0])
        and is_new[which].mean() > _missing_share(seen, j) + _MANY_NEW
        and len(which) > _SEVERAL
    ):
        warn(f"{column.table.name}: in {is_new[which].mean():.0%} of the rows, {name!r} is new to the policy")


def _refuse_other_units(table: Table, name: str, values: Array, known: Array) -> None:
    """Most values must lie well beyond all but the extremes of those that are `known`. 0 has no unit."""
    is_dense, sizes = len(known) >= _MANY_KNOTS, abs(values[values != 0])
    usual = abs(known[1:-1] if is_dense else known)
    if len(sizes) < 3 or not len(usual := usual[usual > 0]):
        return
    factor = 2 if is_dense and len(np.unique(sizes)) >= _SEVERAL else 10
    if np.median(sizes) > factor * usual.max() or np.quantile(sizes, 0.9) < usual.min() / factor:
        raise InputError(
            f"{table.name}: column {name!r} has values around {np.median(sizes):.4g}, but the policy learned "
            f"from values around {np.median(usual):.4g}. Is it in other units, such as cents? {_ANYWAY}"
        )


def _refuse_other_range(table: Table, name: str, values: Array, known: Array) -> None:
    """The range has a margin of a tenth, or of one step if few values are `known`, as with years."""
    ends, margin = known[[0, -1]], np.ptp(known) / min(len(known) - 1, _MANY_KNOTS)
    for share, reach in ((_MAY_BE_OUTSIDE, margin), (_MAY_BE_FAR, np.maximum(margin, _GROWTH * abs(ends)))):
        low, high = ends + reach * np.array([-1.001, 1.001])
        if _too_many(count := int(((values < low) | (values > high)).sum()), len(values), share):
            raise InputError(
                f"{table.name}: in {count:,} of {len(values):,} rows, {name!r} lies well outside the range "
                f"that the policy learned from, {ends[0]:.6g} to {ends[1]:.6g}, so rewards and costs there "
                f"are unknown. Look for swapped columns, other units, or a code such as 999. {_ANYWAY}"
            )


def _refuse_totals(table: Table, rows: Array, is_number: Array, is_beyond: Array) -> None:
    """Rows that hold the sum of the others, or are called a total and look odd; or a footnote."""
    numbers = np.nan_to_num(rows[:, is_number])
    is_sum = (numbers != 0) & np.isclose(2 * numbers, numbers.sum(axis=0), rtol=1e-4, atol=0)
    is_outer = np.isin(np.arange(len(rows)), [0, len(rows) - 1])
    has_several = np.count_nonzero(numbers, axis=0) > _SEVERAL
    found = is_outer & (is_sum & has_several & is_beyond[:, is_number]).any(axis=1)
    is_blank = np.count_nonzero(~np.isnan(rows), axis=1) == 0
    found[-1] |= is_blank[-1] and is_blank.sum() == 1 and rows.shape[1] > 1 and len(rows) > _SEVERAL
    is_odd = np.isnan(rows).any(axis=1) | is_beyond.any(axis=1) | is_sum.any(axis=1)
    is_odd[-1] = True
    for cells in map(table.source.cells, range(len(table.titles))):
        if cells.dtype in (pl.String, pl.Categorical):
            is_called = cells.cast(pl.String).str.contains(_TOTAL).fill_null(False).to_numpy()
            found |= is_called & is_odd[is_called].all()  # Otherwise the word is a name or a category.
    table.refuse(found, f"this row looks like a total or a footnote: remove it. {_ANYWAY}")
