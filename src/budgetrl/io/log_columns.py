"""Which column of a log is which: the user's word, and otherwise the usual names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from budgetrl.base.errors import InputError
from budgetrl.core.features import Features, Kind
from budgetrl.io.headers import EITHER, FLAGS, LABEL, NUMBER, PROBABILITY, WEIGHT, Layout, is_cost, standard
from budgetrl.io.sources import Source
from budgetrl.io.tables import Table

_SYNONYMS = {
    "episode": ("episode_id", "eps_id"),
    "state": ("states", "observation", "observations", "obs"),
    "next_state": ("next_states", "next_observation", "next_observations", "next_obs", "new_obs"),
    "action": ("actions",),
    "terminated": ("terminals", "terminations", "terminateds", "is_terminal", "dones"),
    "truncated": ("timeouts", "truncations", "truncateds"),
    PROBABILITY: ("probability", "propensity", "propensity_score", "pscore", "action_prob"),
    WEIGHT: ("sample_weights", "sampling_weight", "survey_weight"),
}
_EXPORTED = ("episode", "step", "action", "reward", "terminated", "truncated", "probability", "time", "key")
_CHECKED = ("episode", "step", "next_state", "terminated", "truncated", "began_earlier")  # for misspellings

Titles = str | Sequence[str]
# A feature whose kind is None gets the one that its cells suggest.
FeatureColumns = Titles | Mapping[str, Kind | None] | Features


class StateColumns(NamedTuple):
    """What tells a log's states: the layout's names for those columns, and for the next state's."""

    kinds: dict[str, Kind | None] | None  # of features
    here: tuple[str, ...]
    following: tuple[str, ...]
    titles: dict[str, str]


def listed(option: str, titles: Titles) -> list[str]:
    given = [titles] if isinstance(titles, str) else list(titles) if isinstance(titles, Iterable) else []
    if not given or not all(isinstance(each, str) for each in given) or len({*given}) < len(given):
        raise InputError(f"{option} must be a column's name, or a list of different ones, not {titles!r}")
    return given


def is_probability(title: str) -> bool:
    return standard(title) in _SYNONYMS[PROBABILITY]


def without(opened: Source, ignore: Titles | Callable[[str], bool] | None) -> Source:
    if ignore is None:
        return opened
    if callable(ignore):
        return opened._replace(ignored=[i for i, title in enumerate(opened.titles) if ignore(title)])
    columns = tuple(LABEL + title for title in listed("ignore", ignore))
    return opened._replace(ignored=[*opened.locate(Layout(columns, (), has_costs=False)).values()])


def feature_titles(names: Sequence[str]) -> list[str]:
    """In an exported log. If a name would be mistaken for another column's, all begin with `state_`."""
    plain = [standard(name) for name in names]
    clashes = any(name in _EXPORTED + FLAGS or is_cost(name) or f"next_{name}" in plain for name in plain)
    return ["state_" * clashes + name for name in names]


def exported_features(titles: list[str]) -> list[str] | None:
    """The features' names, if these are the columns that `export_log` writes for features."""
    if titles[:2] != ["episode", "step"] or "state" in titles[2:3] or not {*_EXPORTED} <= {*titles}:
        return None
    own = titles[2 : titles.index("action")]
    names = [title.removeprefix("state_") for title in own]
    return names if feature_titles(names) == own else own


def by_features(features: FeatureColumns, next_state: Titles | None, titles: list[str]) -> StateColumns:
    """`titles` are the table's."""
    given = features.kinds if isinstance(features, Features) else features
    kinds: dict[str, Kind | None] = (
        dict(given) if isinstance(given, Mapping) else dict.fromkeys(listed("features", given))
    )
    declared = Features({name: float if kind is None else kind for name, kind in kinds.items()}).kinds
    marks = [
        EITHER if kinds[name] is None else NUMBER if declared[name] is float else LABEL for name in kinds
    ]
    own = exported if {*(exported := feature_titles([*kinds]))} <= {*titles} else [*kinds]
    kinds = {name: None if kind is None else declared[name] for name, kind in kinds.items()}
    return _described(kinds, marks, own, next_state)


def by_states(state: Titles | None, next_state: Titles | None, titles: list[str]) -> StateColumns:
    own = ["state"] if state is None else listed("state", state)
    described = _described(None, [LABEL] * len(own), own, next_state)
    if len(own) > 1:
        return described
    here, following = described.titles.values()
    named = {} if state is None else {"state": here}
    if next_state is not None or (state is not None and standard(following) in map(standard, titles)):
        named["next_state"] = following
    return StateColumns(None, ("state",), ("next_state",), named)


def _described(
    kinds: dict[str, Kind | None] | None, marks: list[str], own: list[str], next_state: Titles | None
) -> StateColumns:
    later = [f"next_{title}" for title in own] if next_state is None else listed("next_state", next_state)
    if len(later) != len(own):
        raise InputError(f"next_state must name a column for each of {own}, not {later}")
    here = tuple(mark + title for mark, title in zip(marks, own, strict=True))
    following = tuple(f"{column}:next" for column in here)
    return StateColumns(kinds, here, following, dict(zip(here + following, own + later, strict=True)))


class Request(NamedTuple):
    """The columns that the user named."""

    named: dict[str, str]  # the title of each, apart from the state's
    state: Titles | None
    features: FeatureColumns | None
    next_state: Titles | None

    @classmethod
    def of(
        cls,
        given: Mapping[str, str | None],
        cost: Titles | None,
        state: Titles | None,
        features: FeatureColumns | None,
        next_state: Titles | None,
    ) -> "Request":
        named = {name: title for name, title in given.items() if title is not None}
        if wrong := [title for title in named.values() if not isinstance(title, str)]:
            raise InputError(f"a column's name must be a string, not {wrong[0]!r}")
        costs = [] if cost is None else listed("cost", cost)
        named |= {"cost": costs[0]} if len(costs) == 1 else {f"cost_{title}": title for title in costs}
        return cls(named, state, features, next_state)

    @property
    def has_own_names(self) -> bool:
        return "action" in self.named or "reward" in self.named

    @property
    def may_have_sequence(self) -> bool:
        """Without an id. Among the user's own names, a `step` or a `done` is taken to mean something else."""
        return not self.has_own_names or "step" in self.named

    def found_note(self, table: Table) -> str:
        given = {*self.named, *(["state"] if self.state else [])}
        used = [name for name in table.columns if name in ("episode", "state") or is_cost(name)]
        used += [name for name in ("step", "time", *FLAGS) if name in table and "episode" in table]
        found = ", ".join(f"{table.heading(name)!r} as {name}" for name in used if name not in given)
        return f"These columns were taken by their names: {found}." if found and self.has_own_names else ""

    def header_layout(self) -> Layout:
        columns = self._state_columns([])
        return Layout(
            ("action", "reward", *columns.here), (), titles=columns.titles | self.named, synonyms=_SYNONYMS
        )

    def layout(self, opened: Source, finds_costs: bool) -> tuple[Layout, StateColumns]:
        titles = opened.titles_in_use
        columns, names = self._state_columns(opened.titles), [*map(standard, titles)]
        required = ["action", "reward", *self.named]
        if not self.has_own_names or self.state is not None or self.features is not None:
            required += columns.here
        if self.next_state is not None:
            required += columns.following
        clock = "time" if "time" in self.named or not ("step" in names or "step" in self.named) else "step"
        usual = ["episode", clock, *columns.here, *columns.following, *FLAGS, WEIGHT]
        if not any(name == PROBABILITY or name.startswith(NUMBER) for name in self.named):
            usual.append(PROBABILITY)
            taken = {*map(standard, (columns.titles | self.named).values())}
            found = [title for title in titles if is_probability(title) and standard(title) not in taken]
            if len(found) > 1:
                raise InputError(
                    f"{opened.header}: both {found[0]!r} and {found[1]!r} could hold probabilities. Give the "
                    "taken action's as `probability`, or each action's as probability={action: column}"
                )
        layout = Layout(
            tuple(dict.fromkeys(required)),
            tuple(name for name in usual if name not in required),
            titles=columns.titles | self.named,
            synonyms=_SYNONYMS,
            has_costs=finds_costs,
            is_export=self.features is None and columns.kinds is not None,
            # Among the user's own names, one that is like ours is no sign of a slip.
            checked=() if self.named or self.state is not None else _CHECKED,
        )
        _refuse_outcomes_as_states(located := opened.locate(layout), opened.titles, columns)
        if {"terminated", "truncated"} & self.named.keys() and not (
            "episode" in located or self.may_have_sequence
        ):
            raise InputError(
                f"{opened.name}: terminated and truncated need `episode`, the id that joins rows"
            )
        return layout, columns

    def _state_columns(self, titles: list[str]) -> StateColumns:
        features = (
            exported_features(titles) if self.state is None and self.features is None else self.features
        )
        if features is None:
            return by_states(self.state, self.next_state, titles)
        return by_features(features, self.next_state, titles)


def _refuse_outcomes_as_states(found: dict[str, int], titles: list[str], columns: StateColumns) -> None:
    outcomes = {
        position: name for name, position in found.items() if name in ("action", "reward") or is_cost(name)
    }
    for position in (found[column] for column in columns.here if column in found):
        if position in outcomes:
            raise InputError(
                f"{titles[position]!r} is the {outcomes[position]}, so it cannot also describe the state, "
                "which must be known before the decision"
            )
