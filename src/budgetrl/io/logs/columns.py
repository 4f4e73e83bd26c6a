"""Which column of a log is which: the user's word, and otherwise the usual names."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from budgetrl.base.errors import InputError
from budgetrl.core.features import Features, Kind
from budgetrl.io.logs.candidates import find_requests
from budgetrl.io.tables.column import Column
from budgetrl.io.tables.offers import ARGUMENTS
from budgetrl.io.tables.source import OTHER_NAMES, Header, is_cost, standard
from budgetrl.io.tables.table import Table

Titles = str | Sequence[str]
# A feature whose kind is None gets the one that its cells suggest.
FeatureColumns = Titles | Mapping[str, Kind | None] | Features

UNCLEAR_PROBABILITIES = ["propensity", "propensity_score", "pscore"]  # Causal inference means another thing.
PROBABILITIES = ["probability", "prob", "action_prob", *UNCLEAR_PROBABILITIES]
_MORE_NAMES = {
    "episode": ["episode_id", "eps_id"],
    "state": ["states", "observation", "observations", "obs"],
    "next_state": ["next_states", "next_observation", "next_observations", "next_obs", "new_obs"],
    "action": ["actions"],
    "terminated": ["terminals", "terminations", "terminateds", "is_terminal", "dones"],
    "truncated": ["timeouts", "truncations", "truncateds"],
    "probability": PROBABILITIES,
    "sample_weight": ["sample_weights", "sampling_weight", "survey_weight"],
}
_OTHER_NAMES = OTHER_NAMES | {name: [*OTHER_NAMES.get(name, ()), *more] for name, more in _MORE_NAMES.items()}
_FLAGS = ["terminated", "truncated", "began_earlier"]
_EXPORTED = ["episode", "step", "action", "reward", "terminated", "truncated", "probability", "time", "key"]
_EXPORTED_AS = {"action_0": "action", "recorded_chance": "probability"}


def listed(option: str, titles: Titles) -> list[str]:
    given = [titles] if isinstance(titles, str) else list(titles) if isinstance(titles, Iterable) else []
    if not given or not all(isinstance(each, str) for each in given) or len({*given}) < len(given):
        raise InputError(f"{option} must be a column's name, or a list of different ones, not {titles!r}")
    return given


def feature_titles(names: Sequence[str]) -> list[str]:
    """In an exported log. If a name would be mistaken for another column's, all begin with `state_`."""
    plain, ours = [*map(standard, names)], {*_EXPORTED, *_FLAGS, *ARGUMENTS, "outcome_unknown", "chosen_by"}
    ours |= {other for name in ours | {"cost"} for other in OTHER_NAMES.get(name, ())}
    clashes = any(
        re.sub(r"_\d+$", "", name) == "action" or name in ours or is_cost(name) or f"next_{name}" in plain
        for name in plain
    )
    return ["state_" * clashes + name for name in names]


def _are_exported(titles: list[str]) -> bool:
    return {*_EXPORTED} <= {_EXPORTED_AS.get(title, title) for title in titles}


def exported_features(titles: list[str]) -> list[str]:
    """The features' names, if these are the columns that `export_log` writes for features."""
    titles = ["action" if title == "action_0" else title for title in titles]
    if titles[:2] != ["episode", "step"] or titles[2:3] == ["state"] or not _are_exported(titles):
        return []
    own = titles[2 : titles.index("action")]
    names = [title.removeprefix("state_") for title in own]
    return names if feature_titles(names) == own else own


def feature_kinds(features: FeatureColumns) -> dict[str, Kind | None]:
    given = features.kinds if isinstance(features, Features) else features
    return dict(given) if isinstance(given, Mapping) else dict.fromkeys(listed("features", given))


class StateColumns(NamedTuple):
    """What tells a log's states. With no column, all rows have the same one."""

    here: list[Column]
    following: list[Column]  # the next state's, or none
    titles: tuple[str, ...]  # of `here`, as the user named them, or else the usual name
    kinds: dict[str, Kind | None]  # of features; empty for listed states
    is_export: bool  # whether the table is an agent's exported log over features
    are_named: bool  # whether the user named the features


class Wanted(NamedTuple):
    """What the user told `read_log` of the columns."""

    titles: dict[str, str]  # by the usual name, apart from the state's
    state: list[str]
    features: dict[str, Kind | None]
    next_state: list[str]
    finds_costs: bool
    ignore: Titles | Callable[[str], bool] | None

    @property
    def has_own_names(self) -> bool:
        return "action" in self.titles or "reward" in self.titles

    def header(self) -> Header:
        outcome = [self.titles.get(name, name) for name in ("action", "reward")]
        return Header([*outcome, *(self.state or self.features or ["state"])], _OTHER_NAMES)

    def find_in(self, table: Table) -> StateColumns:
        """Gives the table its other columns, under their usual names."""
        exported = exported_features(table.titles)
        if "action" not in self.titles and "action" not in table.titles:  # An action of several numbers?
            found = itertools.takewhile(table.titles.__contains__, map("action_{}".format, itertools.count()))
            table.columns |= {title.removesuffix("_0"): each for title, each in table.named([*found]).items()}
        kinds = self.features or ({} if self.state else dict.fromkeys(exported))
        if callable(ignore := self.ignore):
            table.ignore([column for column in table.unused() if ignore(column.title)])
        elif ignore is not None:
            table.ignore(table.named(listed("ignore", ignore)).values())
        titles = self.state or [*kinds]
        if kinds and {*feature_titles(titles)} <= {*table.titles}:
            titles = feature_titles(titles)
        here, following = self._find_by_titles(table, titles)
        if kinds or len(here) > 1:
            self._find_by_usual_names(table, [])
        else:  # A state in one column, and the next one, have usual names too.
            names = ["state", "next_state"]
            table.columns |= {
                name: side[0] for name, side in zip(names, (here, following), strict=True) if side
            }
            self._find_by_usual_names(table, names)
            here, following = ([table[name]] if name in table else [] for name in names)
        if 0 < len(following) < len(here) and has_sequence(table):
            absent = next(
                each for each in titles if f"next_{each}" not in [column.title for column in following]
            )
            raise table.header_error(
                f"no column named next_{absent}, though other parts of the state have a next one"
            )
        _refuse_outcomes_as_states(table, here)
        titles = titles or ["state"] * len(here)
        return StateColumns(here, following, tuple(titles), kinds, bool(exported), bool(self.features))

    def _find_by_titles(self, table: Table, state: list[str]) -> tuple[list[Column], list[Column]]:
        """Returns the state's columns, and those of the next state that are there."""
        following = self.next_state or [f"next_{title}" for title in state]
        if self.next_state and len(following) != max(len(state), 1):
            raise InputError(
                f"next_state must name a column for each of {state or ['state']}, not {following}"
            )
        titles = {name: title for name, title in self.titles.items() if name != "group"}
        named = table.named([*titles.values(), *state, *self.next_state], optional=following)
        table.columns |= {name: named[title] for name, title in titles.items()}
        return [named[title] for title in state], [named[title] for title in following if title in named]

    def _find_by_usual_names(self, table: Table, state_names: list[str]) -> None:
        required = ["action", "reward", *([] if self.has_own_names else state_names[:1])]
        try:
            table.find(required, ["episode", *state_names, "sample_weight", "outcome_unknown"])
        except InputError as error:
            if [name for name in required if name not in table and not table.called(name)] != ["state"]:
                raise
            raise InputError(f"{error}. If other columns describe the state, name them as features") from None
        # Among the user's own names and with no id, a `step` or a `done` is taken to mean something else.
        if "episode" in table or "step" in table or not self.has_own_names:
            table.find(optional=_FLAGS + ["step"] * ("time" not in table))
            table.find(optional=["time"] * ("episode" in table and "step" not in table))
        elif "terminated" in table or "truncated" in table:
            raise InputError(f"{table.name}: terminated and truncated need `episode`, the id that joins rows")
        if not any(name.startswith("probability") for name in self.titles):
            if len(found := table.called("probability")) > 1:
                raise table.header_error(
                    f"both {found[0].title!r} and {found[1].title!r} could hold probabilities. Give the "
                    "taken action's as `probability`, or each action's as probability={action: column}"
                )
            table.find(optional=["probability"])
        if "group" in self.titles:  # Only now, since it may also be one of the others.
            (table.columns["group"],) = table.named([self.titles["group"]]).values()
        find_requests(table)
        if _are_exported(table.titles):  # The agent's chances allow for its masks and bounds.
            table.ignore([column for column in table.unused() if column.title in ARGUMENTS])
        if self.finds_costs:
            table.find_costs()
        if not (self.titles or self.state):  # Among the user's own names, one like ours is no sign of a slip.
            table.refuse_misspelt("episode", "step", *state_names, *_FLAGS)

    def found_note(self, table: Table) -> str:
        """On the columns that were used unasked, in a table that does not go by the usual names."""
        names = ["episode", *["state"] * (not self.state), *filter(is_cost, table.columns)]
        names += ["step", "time", *_FLAGS, "outcome_unknown"] * ("episode" in table)
        found = [
            f"{table[name].heading!r} as {name}"
            for name in names
            if name in table.columns.keys() - self.titles
        ]
        return (
            f"These columns were taken by their names: {', '.join(found)}." * bool(found) * self.has_own_names
        )


def has_sequence(table: Table) -> bool:
    """Whether anything may join its rows into episodes."""
    return any(name in table for name in ("episode", "step", "terminated", "truncated"))


def _refuse_outcomes_as_states(table: Table, columns: Iterable[Column]) -> None:
    outcomes = {table[name].position: name for name in ("action", "reward", *filter(is_cost, table.columns))}
    for column in columns:
        if column.position in outcomes:
            raise InputError(
                f"{column.heading!r} is the {outcomes[column.position]}, so it cannot also describe the "
                "state, which must be known before the decision"
            )
