"""The chances that a log's actions had, and the checks that a column means just that."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown
from budgetrl.core.labels import Labels, matched
from budgetrl.core.outcomes import SUM_TOLERANCE
from budgetrl.io.logs.columns import UNCLEAR_PROBABILITIES
from budgetrl.io.tables.source import standard
from budgetrl.io.tables.table import Table

ColumnPerAction = Mapping[Hashable, str]

MISFIT = 4  # standard errors
_LEEWAY = 0.1  # for chances that may have been found by simulation
_ROUNDING = 0.005  # is all the leeway where an action always had the same chance


class LoggedActions(NamedTuple):
    actions: Labels
    taken: Array
    unit: Array  # rows of different units are independent
    weight: Array  # at most 1

    def misfit(self, errors: Array) -> float:
        """How many standard errors their sum is from 0."""
        sums = np.bincount(self.unit, errors * self.weight)
        return float(abs(sums.sum()) / (np.linalg.norm(sums) or 1))


def probabilities_in(
    table: Table, given: str | ColumnPerAction | None, choices: LoggedActions, widths: Array | None
) -> tuple[str | None, Array | None]:
    """Their title, and the (N,) chances. `given` is `read_log`'s `probability`.

    For actions in a range the column holds densities, which (N,) `widths` turn into chances.
    """
    if isinstance(given, Mapping):
        chances, title = _from_columns(table, given, choices), ", ".join(given.values())
    elif "probability" not in table or (given is None and table["probability"].is_missing().all()):
        return None, None
    else:
        chances, title = table["probability"].numbers(may_be_missing=True), table["probability"].heading
        chances = chances if widths is None else np.minimum(chances * widths, 1)
        wanted = (
            "above 0"
            + " and at most 1" * (widths is None)
            + f", unless you give ignore={title!r}" * (given is None)
        )
        table["probability"].refuse(~((chances > 0) & (chances <= 1 + 1e-9)), wanted)
        is_unclear = given is None and standard(title) in UNCLEAR_PROBABILITIES
        _refuse_chance_of_treatment(table, chances, choices, is_unclear)
    # An action that was not always on offer falls short, so only a column that we found is refused for that.
    must_match = given is None and standard(title) != "probability"
    for action, excess in enumerate(_excesses(chances, choices).tolist()):
        if excess > 1 or (must_match and excess < -1):
            raise InputError(
                f"{table.name}: the action {shown(choices.actions[action])} was taken "
                f"{'more' if excess > 0 else 'less'} often than {title!r} allows. Either that is not the "
                f"chance of each row's logged action, or rows are missing. Correct the table, "
                f"or give ignore={title!r}"
                + f". If the action was not always on offer, give probability={title!r}"
                * (excess < 0)
            )
    return title, chances


def _from_columns(table: Table, given: ColumnPerAction, choices: LoggedActions) -> Array:
    """One action may lack a column, and has the chance that is left."""
    named = table.named([*given.values()]).values()
    columns = np.array([column.numbers() for column in named])
    for column, values in zip(named, columns, strict=True):
        column.refuse((values < 0) | (values > 1 + 1e-9), "between 0 and 1")
    position, rest = matched(choices.actions, given), 1 - columns.sum(axis=0)
    if len(lacking := np.flatnonzero(position < 0)) > 1:
        raise InputError(
            f"{table.name}: probability needs a column for every action but one, and has none for "
            f"{shown(choices.actions[lacking[0]])} or {shown(choices.actions[lacking[1]])}"
        )
    table.refuse(rest < -SUM_TOLERANCE, lambda i: f"the probabilities sum to {1 - rest[i]:.6g}")
    chances = np.vstack([columns, rest])[position[choices.taken], np.arange(len(table))]
    table.refuse(chances <= 0, "the logged action has a probability of 0")
    return chances


def _excesses(chances: Array, choices: LoggedActions) -> Array:
    """(A,) in units of what luck allows.

    Over the rows of an action that was always on offer, the inverses of true chances sum to about N.
    """
    count, inverses = len(choices.actions), choices.weight / chances.clip(1e-50)
    pairs, which = np.unique(choices.unit.astype(np.int64) * count + choices.taken, return_inverse=True)
    sums, rows = np.bincount(which, inverses), choices.weight.sum()
    masses = np.bincount(choices.unit, choices.weight)
    totals = np.bincount(pairs % count, sums, count)
    squares = masses @ masses + np.bincount(pairs % count, sums * (sums - 2 * masses[pairs // count]), count)
    usual = np.ones(count)
    usual[choices.taken] = chances
    leeway = np.minimum(_ROUNDING / usual, _LEEWAY) if (chances == usual[choices.taken]).all() else _LEEWAY
    return np.asarray((totals - rows) / (MISFIT * np.sqrt(squares.clip(0)) + leeway * rows))


def _refuse_chance_of_treatment(
    table: Table, chances: Array, choices: LoggedActions, is_unclear: bool
) -> None:
    """In causal inference a propensity is the chance of one of two actions, even where the other was taken.

    That action is then taken as often as the column says, both where it is low and where it is high. If the
    column is the logged action's chance p instead, it is above ½ with the chance max(p, 1 − p).
    """
    if len(choices.actions) != 2 or (abs(chances - 0.5) < 0.01).all():
        return
    is_low = chances < chances.mean()
    misfits = [
        max(choices.misfit(((choices.taken == action) - chances) * half) for half in (is_low, ~is_low))
        for action in range(2)
    ]
    as_logged = choices.misfit(((chances > 0.5) - np.maximum(chances, 1 - chances)) * (chances != 0.5))
    if min(misfits) < MISFIT and (is_unclear or as_logged > min(misfits) + 2.5):
        title, treatment = table["probability"].heading, shown(choices.actions[int(np.argmin(misfits))])
        raise InputError(
            f"{table.name}: {title!r} looks like the chance of the action {treatment} on every row, and not "
            f"of the action that was taken. If it is, give probability={{{treatment}: {title!r}}}. "
            + f"If it is the taken action's chance, give probability={title!r}. " * is_unclear
            + f"If it was only estimated afterwards, give ignore={title!r}"
        )
