"""The actions of one request, as the treasury and the learner see them, for each kind of spec."""

import itertools
import reprlib
from collections import Counter
from typing import NamedTuple

import numpy as np

from budgetrl.agent.events import Acted
from budgetrl.agent.states import StateSpace
from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.base.streams import GOLDEN
from budgetrl.core.actions import Range, bounds_between, points_in, range_label
from budgetrl.core.features import Features
from budgetrl.core.labels import Label, as_label
from budgetrl.core.limits import snapped
from budgetrl.core.spec import Spec, action_columns, bounds_at_ends, most_actions
from budgetrl.core.spec_change import RETIRED
from budgetrl.storage.archive import Json

_COUNTED_KEYS = 1000


class Options(NamedTuple):
    """K actions."""

    offered: Array  # (K,)
    max_costs: Array  # (K, M)
    features: Array  # (K, e), or (0, e) if their place in the spec's list says all


class ListedActions:
    """The spec's own list. The other kinds override what differs."""

    def __init__(self, spec: Spec, states: StateSpace) -> None:
        self.spec, self._states, self.columns = spec, states, action_columns(spec)
        self.undescribed = np.zeros((0, self.columns.width))
        self.most = most_actions(spec)

    def options(self, event: Acted, step: int, offered: Array, turn: int) -> Options:
        """For a request with more than a mask, at the run's action number `turn`."""
        declared = self._states.actions(step, event.state)[1]
        bounds = self._own_bounds(event, declared, offered, self.spec.actions)
        if self.spec.horizon != 1:
            return Options(offered, declared if bounds is None else bounds, self.undescribed)
        return self._described(event, offered, None, declared, bounds)

    def _described(
        self, event: Acted, offered: Array, own: Array | None, declared: Array, bounds: Array | None
    ) -> Options:
        expected = None if event.expected is None else np.array(event.expected, float)
        features = self.columns.filled(len(offered), own, bounds, expected)
        return Options(offered, declared if bounds is None else bounds, features)

    def _own_bounds(self, event: Acted, declared: Array, offered: Array, labels: Label) -> Array | None:
        """They may only be tighter than the spec's."""
        if event.max_costs is None:
            return None
        given = np.fromiter(itertools.chain(*event.max_costs), float).reshape(declared.shape)
        if (given <= declared).all():
            return given
        given = snapped(given, 0.0, declared)
        if (is_above := (given > declared) & offered[:, None]).any():
            action, i = np.argwhere(is_above)[0]
            raise InputError(
                f"max_costs gives action {reprlib.repr(labels[action])} a {self.spec.cost_names[i]} of "
                f"{given[action, i]:g}, above the {declared[action, i]:g} that the spec declares: "
                "raise the bound there" + ", or mask the action" * (not isinstance(self.spec.actions, Range))
            )
        return given

    def settle_on(self, event: Acted, options: Options, allowed: Array) -> None:
        """The event's action has been chosen. Give the event its label, or in a replay follow that."""
        return

    def label(self, action: int, saved: Json) -> Label:
        """As the user gets it, from its place on the spec's action axis and from an event's `label`."""
        return as_label(saved) if action == RETIRED else self.spec.actions[action]  # type: ignore[index]


class CandidateActions(ListedActions):
    def options(self, event: Acted, step: int, offered: Array, turn: int) -> Options:
        keys, _, codes = event.actions
        offered = np.ones(len(keys), bool) if event.mask is None else np.reshape(event.mask, len(keys))
        if not offered.any():
            raise InputError("the mask leaves none of the actions")
        declared = self.spec.max_cost[None].repeat(len(keys), axis=0)
        return self._described(
            event, offered, codes, declared, self._own_bounds(event, declared, offered, keys)
        )

    def settle_on(self, event: Acted, options: Options, allowed: Array) -> None:
        event.label = event.actions.keys[event.action]

    def label(self, action: int, saved: Json) -> Label:
        return as_label(saved)


class RangeActions(ListedActions):
    """A request offers evenly spread points, which move from one request to the next.

    The learner may change the numbers of the one that it takes, to any between those that were allowed.
    """

    def __init__(self, spec: Spec, states: StateSpace, actions: Range) -> None:
        super().__init__(spec, states)
        self._range, self._ends = actions, bounds_at_ends(spec)
        self._offered = np.ones(self.most, bool)

    def options(self, event: Acted, step: int, offered: Array, turn: int) -> Options:
        ends = self._ends[step if len(self._ends) > 1 else 0, self._states.table_row(event.state)]
        own = self._own_bounds(event, ends, self._offered[:2], ["low", "high"])
        points = points_in(self._range, self.most, turn * GOLDEN % 1)
        bounds = bounds_between(self._range, ends if own is None else own, points)
        return self._described(event, self._offered, points, bounds, bounds)

    def settle_on(self, event: Acted, options: Options, allowed: Array) -> None:
        (_, bounds, features), own = options, self.columns.own
        numbers = features[event.action, own] if event.label is None else np.array(event.label, float)
        numbers = numbers.clip(self._range.low.ravel(), self._range.high.ravel())
        bound = bounds_between(self._range, bounds[[0, -1]], numbers[None])[0]
        most = bounds[allowed].max(axis=0) if event.label is None else bound
        if not (np.isfinite(numbers).all() and (snapped(bound, 0.0, most) <= most).all()):
            raise InputError(f"the learner chose {numbers.tolist()}, which the range or a cap does not allow")
        event.label, bounds[event.action] = numbers.tolist(), np.minimum(bound, most)
        event.probability = None  # That of its point says nothing of a density.
        features[event.action] = self.columns.filled(1, numbers, bounds[event.action], None)

    def label(self, action: int, saved: Json) -> Label:
        return range_label(self._range, saved)


def action_space(spec: Spec, states: StateSpace) -> ListedActions:
    if isinstance(spec.actions, Range):
        return RangeActions(spec, states, spec.actions)
    return (CandidateActions if isinstance(spec.actions, Features) else ListedActions)(spec, states)


def count_choice(counts: Counter[Label], key: Label) -> None:
    """A catalogue has no bound, so the keys that were chosen least are dropped now and then."""
    if key not in counts and len(counts) >= 2 * _COUNTED_KEYS:
        for rare, _ in counts.most_common()[_COUNTED_KEYS:]:
            del counts[rare]
    counts[key] += 1
