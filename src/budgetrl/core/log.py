"""Logged episodes, once they have been read."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.actions import Range, actions_in_words
from budgetrl.core.bands import Bands
from budgetrl.core.features import Features, Vector, column_codes, feature_columns, row_width, vector_columns
from budgetrl.core.labels import BOOLEAN_WORDS, Label, Labels, matched
from budgetrl.core.request import GOES_ON, NOT_TOLD, TERMINATED

EARLY_STOPS = ("ended", "cut")
_NEGLIGIBLE = 0.01  # the share of the steps that may hang on why episodes stop early


_FINGERPRINT_ROWS = 200


class LoggedRows(NamedTuple):
    """N rows, episode by episode and step by step."""

    step: Array
    state: Array  # (N,) positions, or (N, d) codes of features
    action: Array
    payoffs: Array  # (N, 1 + M)
    reached: Array  # like `state`. It counts only where `ending` is GOES_ON.
    ending: Array
    is_last: Array  # of its episode
    probability: Array | None
    numbers: Array | None = None  # (N, n) of actions in a range
    requests: Array | None = None  # (N, 5) texts, as in `io.logs.candidates`

    def take(self, rows: Array) -> "LoggedRows":
        return self._replace(
            **{name: each[rows] for name, each in self._asdict().items() if each is not None}
        )


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Past decisions with their outcomes, as `read_log` returns them. `len(log)` is the number of rows.

    Attributes:
        states: labels, or `Features`.
        actions, cost_names: labels. Actions that are numbers in a range are listed by their bands' means.
        action_range: that `Range`, or None.
        action_features: the `Features` of the rows' candidates, or None. `actions` then has their keys.
        randomized: whether you said that the actions were drawn at random.
        groups: each episode's group, numbered from 0 without gaps, or None.
        weights: each episode's sample weight, which is above 0, or None. It also makes up for episodes whose
            first outcome is unknown. Both arrays follow the episodes' first rows in the table, and include
            any episode that began before the log did.
    """

    name: str
    states: Labels | Features
    actions: Labels
    action_range: Range | None
    cost_names: list[str]
    randomized: bool
    groups: Array | None
    weights: Array | None
    _rows: LoggedRows
    _stops_unexplained: Array  # (N,) the last rows of which no flag says why they are last
    _early_stops: str | None  # the user's word on those
    _state_titles: tuple[str, ...]  # of listed states' columns
    _found_note: str  # on the columns that were used without being named, and on rows that were left out
    _unknown_outcomes: int  # rows that were left out
    _probability_title: str | None
    _group_title: str | None
    _weight_title: str | None  # None also where the weights only make up for unknown outcomes
    _spellings: dict[str, dict[float, str]]  # the text of each code, for each open category
    _bands: Bands | None
    _has_costs: bool
    _prices: Array | None  # (A, M), unless the costs were in columns
    _place: Callable[[int], str]  # of a row in the source, for an error
    action_features: Features | None = None

    @property
    def episodes(self) -> int:
        """How many episodes begin in the log."""
        return int(np.count_nonzero(self._rows.step == 0))

    @property
    def horizon(self) -> int:
        """The most steps that an episode has."""
        return int(self._rows.step.max()) + 1

    def __len__(self) -> int:
        return len(self._rows.step)

    def __repr__(self) -> str:
        states = self.states if isinstance(self.states, Features) else f"{len(self.states):,} states"
        actions = actions_in_words(self.action_range or self.actions)
        return f"<Log: {len(self):,} rows, {self.episodes:,} episodes, {actions}, {states}>"


def by_row(log: Log, values: Array) -> Array:
    """(N,) from a value for each episode."""
    return values.repeat(np.diff(np.flatnonzero(log._rows.is_last), prepend=-1))


def refuse(log: Log, bad: Array | np.bool_, message: Callable[[int], str]) -> None:
    if bad.any():
        raise InputError(log._place(row := int(bad.argmax())) + message(row))


def fingerprint(log: Log) -> int:
    """Of its first rows' actions and rewards, so it stays when the log grows or gets other features."""
    rows = log._rows.take(np.arange(min(len(log._rows.step), _FINGERPRINT_ROWS)))
    actions = "".join(str(log.actions[each]) for each in rows.action.tolist())
    return zlib.crc32(actions.encode(errors="replace") + rows.payoffs[:, 0].astype(np.float32).tobytes())


class RowsAtHorizon(NamedTuple):
    """A log's rows, once the horizon shows which episodes stop early."""

    rows: LoggedRows
    is_ending_known: Array  # (N,) false at the horizon, where nothing says whether the episode would go on
    note: str  # on the episodes that stop early, if there are any


def at_horizon(log: Log, horizon: int) -> RowsAtHorizon:
    rows, stops = log._rows, log._stops_unexplained
    refuse(
        log,
        rows.step >= horizon,
        lambda i: f"step {rows.step[i]} does not fit a horizon of {horizon}: the log needs {log.horizon}",
    )
    is_early = rows.is_last & (rows.step < horizon - 1)
    ends = stops & is_early & (log._early_stops != "cut")
    rows = rows._replace(ending=np.where(ends, np.int8(TERMINATED), rows.ending))
    ended, cut = np.count_nonzero(ends), np.count_nonzero(is_early & (rows.ending != TERMINATED))
    notes = [
        f"Episodes that stop before the horizon of {horizon}, and are taken as ended: {ended:,}."
        * bool(ended),
        f"Episodes that are cut off before the horizon of {horizon}, and are taken to go on: {cut:,}."
        * bool(cut),
    ]
    if ended and log._early_stops is None:
        missing = (horizon - 1 - rows.step[ends]).sum(dtype=float)
        refuse(
            log,
            ends & (missing > _NEGLIGIBLE * len(log)),
            lambda _: (
                f"the episode stops before the horizon of {horizon}, and nothing says why. Episodes like "
                f"this: {ended:,}. If they ended, as when a customer left, give early_stops='ended' "
                "(--early-stops ended). If the log only cut them off, give early_stops='cut'. "
                "Or mark each one in a column `terminated` or `truncated`"
            ),
        )
        notes[0] += f" Had they gone on, there would be at most {_NEGLIGIBLE:.0%} more steps."
    is_unknown = stops & ~is_early & (rows.ending == NOT_TOLD)
    return RowsAtHorizon(rows, ~is_unknown, " ".join(filter(None, notes)))


def endings(terminated: Array, is_told: Array) -> Array:
    return np.where(terminated, np.int8(TERMINATED), np.where(is_told, np.int8(GOES_ON), np.int8(NOT_TOLD)))


def _values_of_codes(log: Log, name: str, codes: Array) -> list[Label]:
    """With None for a missing one."""
    kind = _features_of(log).kinds[name]
    value_of: Mapping[float, Label] | Mapping[int, Label] | None = (
        log._spellings[name] if kind is str else dict(enumerate(kind)) if isinstance(kind, Labels) else None
    )
    if kind is str and value_of and BOOLEAN_WORDS.keys() >= {*value_of.values()}:
        value_of = {code: BOOLEAN_WORDS[text] for code, text in log._spellings[name].items()}
    return [None if code != code else code if value_of is None else value_of[code] for code in codes.tolist()]


def states_by_row(log: Log, rows: Array) -> Iterator[Label]:
    """Of the rows at these positions, as the user would write them."""
    if isinstance(log.states, Labels):
        return map(log.states.__getitem__, log._rows.state[rows].tolist())
    state = log._rows.state[rows]
    columns = {name: feature_values(log, name, state) for name in log.states.kinds}
    return ({name: column[i] for name, column in columns.items()} for i in range(len(rows)))


def feature_values(log: Log, name: str, rows: Array) -> list[Label]:
    """In (N, d) `rows` of the log's features, one's values as the user would write them."""
    features = _features_of(log)
    if span := vector_columns(features).get(name):
        return [None if np.isnan(each[0]) else each for each in rows[:, span].copy()]
    return _values_of_codes(log, name, rows[:, [*features.kinds].index(name)])


def recoded(log: Log, rows: Array, features: Features) -> Array:
    """The log's (N, d) `rows` of features, as the codes of others that have the same names."""
    own = _features_of(log)
    if own == features:
        return rows
    if absent := [name for name in features.kinds if name not in own.kinds]:
        raise InputError(f"{log.name} was read without the feature {absent[0]!r}")
    result = np.empty((len(rows), row_width(features)))
    for j, (name, kind) in enumerate(features.kinds.items()):
        if isinstance(kind, Vector) or isinstance(own.kinds[name], Vector):
            if kind != own.kinds[name]:
                raise InputError(
                    f"{log.name} was read with the feature {name!r} as {Features({name: own.kinds[name]})}, "
                    f"and {Features({name: kind})} is needed"
                )
            result[:, feature_columns(features)[name]] = rows[:, feature_columns(own)[name]]
            continue
        distinct, which = np.unique(rows[:, list(own.kinds).index(name)], return_inverse=True)
        values = _values_of_codes(log, name, distinct)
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
