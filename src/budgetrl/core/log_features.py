"""A log's features as the user would write them, and as the codes of a policy or a problem."""

from collections.abc import Mapping

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.features import Features, column_codes
from budgetrl.core.labels import BOOLEAN_WORDS, Label, Labels
from budgetrl.core.log import Log
from budgetrl.core.matching import matched


def feature_values(log: Log, name: str, codes: Array) -> list[Label]:
    """A feature's values as the user would write them, with None for a missing one."""
    kind = _features_of(log).kinds[name]
    value_of: Mapping[float, Label] | Mapping[int, Label] | None = (
        log._spellings[name] if kind is str else dict(enumerate(kind)) if isinstance(kind, Labels) else None
    )
    if kind is str and value_of and BOOLEAN_WORDS.keys() >= {*value_of.values()}:
        value_of = {code: BOOLEAN_WORDS[text] for code, text in log._spellings[name].items()}
    return [None if code != code else code if value_of is None else value_of[code] for code in codes.tolist()]


def recoded(log: Log, rows: Array, features: Features) -> Array:
    """The log's (N, d) `rows` of features, as the codes of others that have the same names."""
    own = _features_of(log)
    if own == features:
        return rows
    if absent := [name for name in features.kinds if name not in own.kinds]:
        raise InputError(f"{log.name} was read without the feature {absent[0]!r}")
    result = np.empty((len(rows), len(features.kinds)))
    for j, (name, kind) in enumerate(features.kinds.items()):
        distinct, which = np.unique(rows[:, list(own.kinds).index(name)], return_inverse=True)
        values = feature_values(log, name, distinct)
        if isinstance(kind, Labels):
            found = matched(values, kind).tolist()
            values = [
                kind[i] if i >= 0 and each is not None else each
                for each, i in zip(values, found, strict=True)
            ]
        result[:, j] = column_codes(features, name, values)[which]
    return result


def _features_of(log: Log) -> Features:
    if not isinstance(log.states, Features):
        raise InputError(f"{log.name} was read with listed states, and features are needed")
    return log.states
