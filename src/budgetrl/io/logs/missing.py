"""Rows of a log whose outcome is unknown, in whole or in part. Neither kind counts as 0.

A row is *lost* if its cost is unknown too, or if it was erased. It is left out, and others stand for it.

If only its reward is unknown, the row stays, so the costs and the moves are exact. A learner takes it as it
does live. For an estimate, every reward r becomes

    m + (r − m) / p   if it is known, and   m   if not,

where m is the mean of the known rewards of like rows, and p their share. This is augmented inverse
probability weighting: each mean is that of the known rewards, and so is its variance.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown
from budgetrl.core.features import Features, is_category, vector_spans
from budgetrl.core.log import Log, by_row, refuse
from budgetrl.io.logs.episodes import numbered
from budgetrl.io.logs.groups import crossed
from budgetrl.io.tables.table import Table
from budgetrl.regression.projection import Projection

_FEW = 10  # unknown rewards, which may be guessed from unlike rows
_STRATA = 5  # of the chance that a reward is known
_MOST_LEVELS = 20  # of a category, from which that chance is estimated


def erased_rows(table: Table, features: Array) -> Array:
    """In an exported log they have no key and no features. So may the rows of an agent that uses no keys."""
    is_keyless = (
        table.named(["key"])["key"].is_empty() if "key" in table.titles else np.ones(len(table), bool)
    )
    is_blank = np.isnan(features).all(axis=1)
    return is_keyless & is_blank & (not is_keyless.all())


def without_lost(log: Log, causes: Mapping[str, Array]) -> Log:
    """`causes` has an (N,) mask for each description of lost rows."""
    rows, place, is_lost = log._rows, log._place, np.any([*causes.values()], axis=0)
    if not is_lost.any():
        return log
    if np.isnan(rows.payoffs[kept := np.flatnonzero(~is_lost), 0]).all():
        raise InputError(f"{log.name}: no row has a known outcome")
    is_last = rows.is_last | np.roll(is_lost, -1)
    ends, weights, notes = is_last & ~is_lost, log.weights, [log._found_note]
    if (is_lost & (rows.step == 0)).any():
        weights = _weights_for_lost(log, is_lost) * (1 if weights is None else weights)
    for cause, mask in causes.items():
        shares = np.bincount(rows.action, mask) / np.bincount(rows.action)
        notes += [
            f"Rows {cause}, which are left out with their costs: {mask.sum():,}. They include "
            f"{shares.max():.1%} of the rows of {shown(log.actions[shares.argmax()])}. Their episodes count "
            "as cut off before them, and the figures assume that they went like their action's other rows."
        ] * bool(mask.any())
    return dataclasses.replace(
        log,
        groups=None if log.groups is None else numbered(by_row(log, log.groups)[ends]),
        weights=None if weights is None else by_row(log, weights)[ends],
        _rows=rows._replace(is_last=is_last).take(kept),
        _stops_unexplained=log._stops_unexplained[kept],
        _found_note=" ".join(notes).strip(),
        _unknown_outcomes=int(is_lost.sum()),
        _place=lambda row: place(kept[row]),
    )


def _weights_for_lost(log: Log, is_lost: Array) -> Array:
    """By episode. One whose first row is lost is lost whole, so those with the same first action stand for
    it. Otherwise the practice would seem to take that action less often."""
    rows, is_first = log._rows, np.roll(log._rows.is_last, 1)
    action, starts = rows.action[is_first], rows.step[is_first] == 0
    begun, kept = (np.bincount(action, each) for each in (starts, starts & ~is_lost[is_first]))
    return np.where(starts, (begun.clip(1) / kept.clip(1))[action], 1)


def with_estimated_rewards(log: Log) -> Log:
    """Rows are alike if they share the action, whether it cost anything, and the state or its stratum."""
    rows, reward = log._rows, log._rows.payoffs[:, 0]
    if (is_known := ~np.isnan(reward)).all():
        return log
    is_paid = np.count_nonzero(rows.payoffs[:, 1:], axis=1) > 0
    kind = crossed(rows.action, is_paid)
    sizes = np.bincount(kind)[kind]
    refuse(
        log,
        (np.bincount(kind, is_known) == 0)[kind] & (sizes > _FEW),
        lambda i: (
            f"no reward is known in any of the {sizes[i]:,} rows in which the action "
            f"{shown(log.actions[rows.action[i]])} cost {'something' if is_paid[i] else 'nothing'}, "
            "so nothing shows what it earns. Supply some of those rewards, or remove the action's rows"
        ),
    )
    state = (
        _strata(log.states, rows.state, kind, is_known) if isinstance(log.states, Features) else rows.state
    )
    filled, is_waiting = reward.copy(), ~is_known
    # An unknown reward goes by the narrowest of these cells that has two known ones, which show a spread.
    for cell in (crossed(crossed(kind, state), rows.step), crossed(kind, state), kind, 0 * kind):
        count = np.bincount(cell, is_known)[cell]
        mean = np.bincount(cell, np.where(is_known, reward, 0))[cell] / count.clip(1)
        is_served = is_waiting & (count >= min(2, is_known.sum()))
        # Each known reward's error against the others' mean, times the unknown ones that it stands for.
        extra = (reward - mean) * np.bincount(cell, is_served)[cell] / (count - 1).clip(1)
        filled[is_known] += extra[is_known]
        filled[is_served], is_waiting = mean[is_served], is_waiting & ~is_served
    note = (
        f"Rows whose reward is unknown: {np.sum(~is_known):,}. Their costs count, and the figures assume "
        "that they earned like the known rows with the same action, a like state, and a cost if they had one."
    )
    payoffs = np.column_stack([filled, rows.payoffs[:, 1:]])
    return dataclasses.replace(
        log, _rows=rows._replace(payoffs=payoffs), _found_note=f"{log._found_note} {note}".strip()
    )


def _strata(features: Features, rows: Array, kind: Array, is_known: Array) -> Array:
    """(N,) by the chance that the reward is known, as a linear regression on the features gives it.

    Of a vector, it takes the leading principal components.
    """
    rows = Projection.of(rows, vector_spans(features))(rows)[0]
    columns = [np.ones(len(rows))]
    for values, is_coded in zip(
        rows.T, np.append(is_category(features), [False] * len(rows.T)), strict=False
    ):
        levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if is_coded:
            columns += [values == level for level in levels[np.argsort(-counts)[:_MOST_LEVELS]]]
        else:
            columns += [np.searchsorted(levels, values) / max(len(levels), 1), np.isnan(values)]
    design, chance = np.column_stack(columns), np.zeros(len(rows))
    for own in (kind == each for each in range(kind.max() + 1)):
        chance[own] = design[own] @ np.linalg.lstsq(design[own], is_known[own].astype(float))[0]
    return np.asarray(chance.clip(0, 1 - 1e-9) * _STRATA, int)
