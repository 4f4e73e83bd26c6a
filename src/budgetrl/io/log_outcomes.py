"""The costs and the probabilities of a log's rows."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array, real
from budgetrl.base.errors import InputError, warn
from budgetrl.io.headers import PROBABILITY, standard
from budgetrl.io.tables import Table
from budgetrl.model.labels import Labels
from budgetrl.model.matching import matched

CostPerAction = Mapping[Hashable, float | Mapping[str, float]]


class Costs(NamedTuple):
    names: list[str]  # empty if the log has none
    values: Array  # (N, M)
    actions: Labels  # the log's, and then any others that were given a price
    prices: Array | None  # (A, M), unless the costs are in columns


def costs_in(table: Table, given: object, actions: Labels, taken: Array) -> Costs:
    """`given` is `read_log`'s `cost`."""
    if not isinstance(given, Mapping):
        names, values = table.costs()
        return Costs(names, values, actions, None if names else np.zeros((len(actions), 1)))
    named = [each if isinstance(each, Mapping) else {"cost": each} for each in given.values()]
    names = list(dict.fromkeys(name for each in named for name in each))
    prices = [
        [real(f"the {name} of {action!r}", each.get(name, np.nan), 0) for name in names]
        for action, each in zip(given, named, strict=True)
    ]
    position = matched(actions, given)
    table.refuse(
        position[taken] < 0,
        lambda i: f"cost has no entry for the action {actions[taken[i]]!r}; it has {list(given)[:20]}",
    )
    others = {
        i: str(each) if isinstance(actions[0], str) else each
        for i, each in enumerate(given)
        if i not in position
    }
    ordered = np.array(prices)[[*position, *others]]
    return Costs(names, ordered[taken], Labels("action", [*actions, *others.values()]), ordered)


def probabilities_in(table: Table, taken: Array, is_named: bool) -> Array | None:
    """A column that was not asked for may mean something else, so it is never refused."""
    if PROBABILITY not in table:
        return None
    try:
        chances = table.numbers(PROBABILITY)
        table.refuse_cells((chances <= 0) | (chances > 1 + 1e-9), PROBABILITY, "above 0 and at most 1")
    except InputError as error:
        if is_named:
            raise
        warn(f"{error}. The column is not used")
        return None
    # Over the rows of any action that was always on offer, the inverses of true probabilities sum to about N.
    totals, variances = (np.bincount(taken, chances**-power) for power in (1.0, 2.0))
    slack = 4 * np.sqrt(variances) + 0.1 * len(taken)
    is_plausible = (abs(totals - len(taken)) < slack).all()
    if is_named or is_plausible or standard(table.heading(PROBABILITY), aliases={}) == "probability":
        if (totals - len(taken) > slack).any():
            warn(f"{table.name}: an action was taken more often than {table.heading(PROBABILITY)!r} allows")
        return chances
    warn(
        f"{table.name}: {table.heading(PROBABILITY)!r} does not look like the chances of the logged actions, "
        "and is not used. If it is, name it as `probability`"
    )
    return None
