"""The costs of a log's rows."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array, real
from budgetrl.base.errors import shown
from budgetrl.core.labels import Labels
from budgetrl.core.matching import matched
from budgetrl.io.tables import Table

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
        lambda i: f"cost has no entry for the action {shown(actions[taken[i]])}; it has {list(given)[:20]}",
    )
    others = {
        i: str(each) if isinstance(actions[0], str) else each
        for i, each in enumerate(given)
        if i not in position
    }
    ordered = np.array(prices)[[*position, *others]]
    return Costs(names, ordered[taken], Labels("action", [*actions, *others.values()]), ordered)
