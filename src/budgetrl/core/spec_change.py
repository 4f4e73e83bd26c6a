"""Where the features, categories, states, actions and costs of one spec stand in another. Names match them.

A feature that the old spec lacks is missing in its rows, and so is a category that the new one lacks.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import TypeVar, cast

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.actions import Range
from budgetrl.core.features import Features, Vector, column_codes, feature_columns, row_width
from budgetrl.core.labels import Label, Labels, as_label
from budgetrl.core.request import Steps
from budgetrl.core.spec import Spec, action_columns, shape_of, spec_to_json, worst_costs

RETIRED = -1  # the position of what the new spec lacks

Item = TypeVar("Item")
Axis = TypeVar("Axis")


class SpecChange:
    def __init__(self, old: Spec, new: Spec) -> None:
        if fault := _fault(old, new):
            raise InputError(f"the two specs must have the same {fault}")
        self.old, self.new = old, new
        # The new position of each old one, on the axes of `shape_of`.
        self.states, self.actions = _positions(old.states, new.states), _positions(old.actions, new.actions)
        # The old position of each new cost. A single cost may have another name.
        self.costs = _positions(new.cost_names, old.cost_names).clip(0)

    @property
    def keeps_inputs(self) -> bool:
        """Whether a model that was fitted under the old spec reads and predicts the same under the new."""
        old, new = spec_to_json(self.old), spec_to_json(self.new)
        is_same = old["states"] == new["states"] and old["actions"] == new["actions"]
        return is_same and bool((np.diff(self.costs) > 0).all())

    @property
    def takes_old_requests(self) -> bool:
        """Whether the bounds and predictions of earlier requests are still those of possible ones."""
        if self.old.actions != self.new.actions and not isinstance(self.new.actions, Features):
            return False
        before = self.by_state(worst_costs(self.old), 0, 1)[..., self.costs]
        return bool((before <= worst_costs(self.new)).all())

    def in_words(self) -> str:
        old, new = _names(self.old), _names(self.new)
        parts = {"added": [each for each in new if each not in old]}
        parts["retired"] = [each for each in old if each not in new]
        said = [f"{verb} {', '.join(names)}" for verb, names in parts.items() if names]
        return "; ".join(said) or "changed the bounds or the order"

    def state_rows(self, rows: Array) -> Array:
        """(…, d) of states."""
        if isinstance(self.old.states, Features):
            return _rows(self.old.states, cast(Features, self.new.states), rows)
        return self.states[np.nan_to_num(rows).astype(int)] + 0 * rows

    def action_rows(self, rows: Array) -> Array:
        """(N, e) of action features."""
        old, own = action_columns(self.old), rows[:, action_columns(self.old).own]
        if isinstance(self.old.actions, Features):
            own = np.hstack(
                [own[:, :1], _rows(self.old.actions, cast(Features, self.new.actions), own[:, 1:])]
            )
        if self.old.horizon != 1:
            return own
        bounds, expected = rows[:, old.bounds][:, self.costs], self.payoffs(rows[:, old.expected])
        return action_columns(self.new).filled(len(rows), own, bounds, expected)

    def payoffs(self, payoffs: Array) -> Array:
        """(…, 1 + M)."""
        return payoffs[..., np.append(0, 1 + self.costs)]

    def by_action(self, table: Array, fill: float, axis: int = -1) -> Array:
        return moved(table, self.actions, shape_of(self.new)[2], fill, axis)

    def by_state(self, table: Array, fill: float, axis: int = 0) -> Array:
        return moved(table, self.states, shape_of(self.new)[1], fill, axis)

    def steps(self, steps: Steps) -> Steps:
        """Without those of retired actions and states."""
        here = self.state_rows(steps.features)
        reached = (
            self.state_rows(steps.reached) if steps.reached.shape[1] or not here.shape[1] else here[:, :0]
        )
        steps = steps._replace(
            features=here,
            reached=reached[:, : reached.shape[1] * (self.old.horizon > 1)],
            action=np.append(self.actions, RETIRED)[steps.action],
            payoffs=self.payoffs(steps.payoffs),
            action_features=self.action_rows(steps.action_features),
        )
        return steps.take((steps.action != RETIRED) & self.has_states(here) & self.has_states(reached))

    def has_states(self, rows: Array) -> Array:
        """(N,) for rows under the new spec."""
        return (rows != RETIRED).all(axis=1) | isinstance(self.new.states, Features)

    # The same for single values, as a journal holds them

    def state(self, saved: Label) -> Label:
        """A position, or the features' values."""
        if isinstance(self.old.states, Features):
            return _values(self.old.states, cast(Features, self.new.states), saved)
        return self.states.item(saved)

    def candidate(self, saved: list[Label]) -> list[Label]:
        return _values(cast(Features, self.old.actions), cast(Features, self.new.actions), saved)

    def action(self, position: int, label: Label) -> tuple[int, Label]:
        """A listed action that is retired is known by its label, and may come back."""
        if not isinstance(self.old.actions, Labels):
            return position, label
        label = as_label(label) if position == RETIRED else self.old.actions[position]
        position = _positions(Labels("action", [label]), self.new.actions).item()
        return position, label if position == RETIRED else None

    def listed(self, items: Sequence[Item], fill: Item) -> list[Item]:
        """One item for each of a request's actions."""
        if not isinstance(self.new.actions, Labels):
            return list(items)
        by_position = dict(zip(self.actions.tolist(), items, strict=True))
        return [by_position.get(position, fill) for position in range(len(self.new.actions))]


def moved(table: Array, positions: Array, size: int, fill: float, axis: int) -> Array:
    """With the entries of one axis at their new positions."""
    table, is_kept = np.moveaxis(table, axis, 0), positions != RETIRED
    new = np.full((size, *table.shape[1:]), fill, table.dtype)
    new[positions[is_kept]] = table[is_kept]
    return np.ascontiguousarray(np.moveaxis(new, 0, axis))


def named_apart(specs: Sequence[Spec]) -> list[Spec]:
    """A retired name may come back as another kind of feature. The earlier one is then `earlier_NAME`."""
    renamed = list(map(copy.copy, specs))
    for axis in ("states", "actions"):
        if isinstance(getattr(specs[-1], axis), Features):
            for spec, features in zip(renamed, _apart([getattr(each, axis) for each in specs]), strict=True):
                setattr(spec, axis, features)
    return renamed


def _apart(editions: list[Features]) -> Iterator[Features]:
    latest_first = [(name, _kind_of(kind)) for each in editions[::-1] for name, kind in each.kinds.items()]
    latest, titles = dict(latest_first[::-1]), dict[tuple[str, str], str]()
    for name, kind in dict.fromkeys(latest_first):
        title = name
        while kind != latest[name] and (title in latest or title in titles.values()):
            title = f"earlier_{title}"
        titles[name, kind] = title
    for each in editions:
        yield Features({titles[name, _kind_of(kind)]: kind for name, kind in each.kinds.items()})


def union(specs: Sequence[Spec]) -> Spec:
    """For a log of specs that are `named_apart`: the last, with every feature, category and action of any."""
    whole = copy.copy(specs[-1])
    for spec in reversed(specs[:-1]):
        whole.states, whole.actions = _joined(whole.states, spec.states), _joined(whole.actions, spec.actions)
        (low, high), (other_low, other_high) = whole.reward_range, spec.reward_range
        whole.reward_range = min(low, other_low), max(high, other_high)
    return whole


def _names(spec: Spec) -> dict[str, None]:
    """Of its states, actions, features and categories, in their order."""
    names = []
    for word, axis in (("state", spec.states), ("action", spec.actions)):
        if isinstance(axis, Labels):
            names += [f"the {word} {label!r}" for label in axis]
        for name, kind in axis.kinds.items() if isinstance(axis, Features) else ():
            names.append(f"the feature {name!r}")
            names += [f"{name} = {label!r}" for label in kind] if isinstance(kind, Labels) else []
    return dict.fromkeys(names)


def _joined(ours: Axis, theirs: Axis) -> Axis:
    if isinstance(ours, Features) and isinstance(theirs, Features):
        kinds = {name: _joined(kind, theirs.kinds.get(name, kind)) for name, kind in ours.kinds.items()}
        return cast(
            Axis, Features(kinds | {name: theirs.kinds[name] for name in theirs.kinds if name not in kinds})
        )
    if isinstance(ours, Labels) and isinstance(theirs, Labels):
        return cast(Axis, Labels(ours.kind, dict.fromkeys([*ours, *theirs])))
    return theirs if theirs is str else ours


def _positions(old: object, new: object) -> Array:
    if not (isinstance(old, Labels) and isinstance(new, Labels)):
        return np.zeros(1, np.int64)
    position = {label: i for i, label in enumerate(new)}
    return np.array([position.get(label, RETIRED) for label in old], np.int64)


def _kept(features: Features, name: str, value: Label) -> Label:
    """None if the feature cannot take the value."""
    if value is None or features.kinds[name] is float or isinstance(features.kinds[name], Vector):
        return value
    try:
        column_codes(features, name, [as_label(value)])
    except InputError:
        return None
    return value


def _values(old: Features, new: Features, values: Sequence[Label]) -> list[Label]:
    given = dict(zip(old.kinds, values, strict=True))
    return [_kept(new, name, given.get(name)) for name in new.kinds]


def _rows(old: Features, new: Features, rows: Array) -> Array:
    result, before = np.full((*rows.shape[:-1], row_width(new)), np.nan), feature_columns(old)
    for name, columns in feature_columns(new).items():
        if name not in before:
            continue
        codes = rows[..., before[name]]
        if listed := [each for each in (old.kinds[name], new.kinds[name]) if isinstance(each, Labels)]:
            labels = [
                each for each in listed[0] if None not in (_kept(old, name, each), _kept(new, name, each))
            ]
            now = dict(zip(column_codes(old, name, labels), column_codes(new, name, labels), strict=True))
            distinct, which = np.unique(codes, return_inverse=True)
            codes = np.array([now.get(code, np.nan) for code in distinct], float)[which].reshape(codes.shape)
        result[..., columns] = codes
    return result


def _kind_of(axis: object) -> str:
    """In words. Two axes or features of one kind can be matched."""
    if isinstance(axis, Range):
        return f"a Range of shape {axis.low.shape}"
    if isinstance(axis, Vector):
        return f"a {axis}"
    return "Features" if isinstance(axis, Features) else "a number" if axis is float else "a list"


def _fault(old: Spec, new: Spec) -> str | None:
    pairs: dict[str, tuple[object, object]] = {
        "horizon": (old.horizon, new.horizon),
        "time_varying": (old.time_varying, new.time_varying),
        "kind of states": (_kind_of(old.states), _kind_of(new.states)),
        "kind of actions": (_kind_of(old.actions), _kind_of(new.actions)),
    }
    if len(old.cost_names) + len(new.cost_names) > 2:
        pairs["costs"] = sorted(old.cost_names), sorted(new.cost_names)
    for ours, theirs in ((old.states, new.states), (old.actions, new.actions)):
        if isinstance(ours, Features) and isinstance(theirs, Features):
            for name in (name for name in ours.kinds if name in theirs.kinds):
                before, after = (
                    _kind_of(each.kinds[name]).replace("list", "category") for each in (ours, theirs)
                )
                pairs[f"kind of the feature {name!r}, or it must get a new name"] = before, after
    return next(
        (f"{what}: it was {was}, and is now {now}" for what, (was, now) in pairs.items() if was != now), None
    )
