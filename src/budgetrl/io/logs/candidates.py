"""What a log's requests said of their actions: columns of JSON, named like the arguments of `act`."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from budgetrl.base.checks import Array, require_memory
from budgetrl.base.errors import InputError, shown
from budgetrl.core.actions import ActionColumns, checked_offer
from budgetrl.core.features import Features, Kind, Vector
from budgetrl.core.labels import Label, Labels, Matcher, as_label, matched
from budgetrl.core.log import Log
from budgetrl.io.tables.offers import ARGUMENTS, argument_texts, json_texts, parsed
from budgetrl.io.tables.table import Table
from budgetrl.storage.archive import Json


def find_requests(table: Table) -> None:
    """The columns count only if `candidates` does hold JSON, since the word has other uses."""
    if any(json_texts(column).str.contains(r"^[\[{]").any() for column in table.called("candidates")):
        table.find(optional=ARGUMENTS)


def requests_in(table: Table) -> Array | None:
    return argument_texts(table) if "candidates" in table else None


def _parsed(log: Log, row: int, place: int) -> Json:
    assert log._rows.requests is not None
    try:
        return parsed(ARGUMENTS[place], log._rows.requests[row, place])
    except InputError as error:
        raise InputError(f"{log._place(row)}{error}") from None


def _candidates(log: Log) -> Iterator[tuple[int, dict[str, Json] | list[Json] | None]]:
    for row in range(len(log)):
        if not isinstance(given := _parsed(log, row, 0), dict | list | None):
            raise InputError(
                f"{log._place(row)}candidates must be an object of features by key, or a list of labels"
            )
        yield row, given


def with_actions_offered(log: Log) -> Log:
    """Its actions become all that were on offer, in their order of appearance."""
    keys: dict[Label, None] = {}
    kinds: dict[str, Kind] = {}
    lengths: dict[str, int] = {}
    has_features = False
    for _, given in _candidates(log):
        keys |= dict.fromkeys(map(as_label, given or ()))
        has_features |= isinstance(given, dict)
        for features in given.values() if isinstance(given, dict) else ():
            for name, value in features.items() if isinstance(features, dict) else ():
                if isinstance(value, list) and value and all(type(each) in (int, float) for each in value):
                    lengths.setdefault(name, len(value))
                kinds[name] = kinds.get(name, float) if value is None or type(value) in (int, float) else str
    kinds |= {name: Vector(length) for name, length in lengths.items()}
    keys |= dict.fromkeys(
        each for each, at in zip(log.actions, matched(log.actions, keys), strict=True) if at < 0
    )
    positions, actions = matched(log.actions, keys), Labels("action", keys)
    log = dataclasses.replace(
        log,
        actions=actions,
        action_features=Features(kinds) if has_features else None,
        _rows=log._rows._replace(action=positions[log._rows.action]),
        _prices=None,
    )
    offers_in(log)  # which checks every row
    return log


class LoggedOffers(NamedTuple):
    """N requests, with up to K actions each."""

    offered: Array  # (N, K)
    features: Array  # (N, K, e)
    keys: Array  # (N, K) positions among the log's actions
    taken: Array  # (N,) positions among the K

    @property
    def of_taken(self) -> Array:
        """(N, e)."""
        return self.features[np.arange(len(self.taken)), self.taken]


def offers_in(log: Log, actions: Labels | Features | None = None, costs: Sequence[str] = ()) -> LoggedOffers:
    """As a spec or a policy with these actions and costs would read them. By default, the log's own."""
    actions, cost_names = (
        actions or log.action_features or log.actions,
        Labels("cost", costs or log.cost_names),
    )
    if isinstance(actions, Features) != (log.action_features is not None):
        has, wanted = ("candidates with features", "listed actions")[:: 1 if log.action_features else -1]
        raise InputError(f"{log.name} has {has}, and {wanted} are needed")
    columns, position = ActionColumns.of(actions, len(cost_names), 1), Matcher(log.actions)
    most = (
        len(actions)
        if isinstance(actions, Labels)
        else max(len(given or "1") for _, given in _candidates(log))
    )
    require_memory(
        f"{len(log):,} requests with up to {most:,} actions", 8.0 * len(log) * most * (2 + columns.width)
    )
    offered, features = np.zeros((len(log), most), bool), np.full((len(log), most, columns.width), np.nan)
    keys, own = np.full((len(log), most), -1), Matcher(actions if isinstance(actions, Labels) else ())
    unused = unused_features(log, actions)
    for row, given in _candidates(log):
        said = [_parsed(log, row, place) for place in range(1, len(ARGUMENTS))]
        try:
            if isinstance(actions, Features):
                listed: Label = given or _only_taken(log, row)
                if unused and isinstance(listed, dict):
                    listed = {key: _without(unused, each) for key, each in listed.items()}
                offer, places = checked_offer(actions, cost_names, 1, listed, *said), np.arange(len(listed))
            else:
                listed = Labels("action", given or log.actions)
                offer, places = (
                    checked_offer(listed, cost_names, 1, None, *said),
                    np.array([*map(own, listed)]),
                )
        except InputError as error:
            raise InputError(f"{log._place(row)}{error}") from None
        if (places < 0).any():
            raise InputError(f"{log._place(row)}unknown action {shown(list(listed)[places.argmin()])}")
        codes = offer.candidates and offer.candidates.codes
        features[row, places] = columns.filled(len(places), codes, offer.max_costs, offer.expected)
        offered[row, places], keys[row, places] = offer.mask or True, [*map(position, listed)]
    is_taken = (keys == log._rows.action[:, None]) & offered
    if not (has_taken := is_taken.any(axis=1)).all():
        action = log.actions[log._rows.action[row := int(has_taken.argmin())]]
        raise InputError(f"{log._place(row)}the action {shown(action)} is not among those on offer")
    return LoggedOffers(offered, features, keys, is_taken.argmax(axis=1))


def unused_features(log: Log, actions: object) -> list[str]:
    """Those of the log's candidates that these actions lack, such as one that has been retired."""
    if not (log.action_features and isinstance(actions, Features)):
        return []
    return [name for name in log.action_features.kinds if name not in actions.kinds]


def _without(names: list[str], features: Json) -> Json:
    if not isinstance(features, dict):
        return features
    return {name: value for name, value in features.items() if name not in names}


def candidates_by_row(log: Log) -> Iterator[dict[str, Json]]:
    """As `act` was given them."""
    return (cast(dict[str, Json], given or _only_taken(log, row)) for row, given in _candidates(log))


def _only_taken(log: Log, row: int) -> dict[str, None]:
    """For a row that does not say what was on offer."""
    return {str(log.actions[log._rows.action[row]]): None}
