"""All that a learner is told about a problem. Its horizon is `math.inf` if it never ends."""

import copy
import math
import numbers
from collections.abc import Iterable, Mapping
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import LARGEST, Array, amount, flags, floats, require_memory, whole_number
from budgetrl.base.errors import InputError
from budgetrl.core.actions import (
    MOST_CANDIDATES,
    ActionColumns,
    Actions,
    Range,
    actions_from_json,
    actions_in_words,
    actions_to_json,
    arm_count,
    point_count,
)
from budgetrl.core.features import (
    Features,
    features_from_json,
    features_to_json,
    is_category,
    require_one_step,
)
from budgetrl.core.labels import Labels, LabelsLike
from budgetrl.storage.archive import Document


def checked_horizon(horizon: object) -> int:
    """It is typed as an int, which it is for all code that has first asked `never_ends`."""
    if isinstance(horizon, numbers.Real) and horizon == math.inf:
        return cast(int, math.inf)
    return whole_number("horizon", horizon)


def never_ends(horizon: float) -> bool:
    return horizon == math.inf


def distinct_steps(horizon: int) -> int:
    """The length of a table's step axis. Where there is no end, all steps are alike."""
    return 1 if never_ends(horizon) else horizon


def horizon_to_json(horizon: int) -> int | None:
    return None if never_ends(horizon) else horizon


def horizon_from_json(saved: object) -> int:
    return checked_horizon(math.inf if saved is None else saved)


def cost_labels(names: Iterable[str]) -> Labels:
    labels = Labels("cost", names)
    if not all(isinstance(name, str) and name for name in labels):
        raise InputError(f"cost names must be non-empty strings, not {list(labels)}")
    return labels


def largest_bound(states: object) -> float:
    """Of a reward or a cost. With features, values are held in single precision."""
    return 1e30 if isinstance(states, Features) else LARGEST


class Spec:
    """The shape and bounds of a problem, without its dynamics.

    A learner must discover what its actions do, but it needs to know what the actions are, and the most that
    each can cost so that it never overspends. Write a `Spec` to run an `Agent` on a system of which you have
    no model. A `Problem` has its own, as `spec`.

    Args:
        states: a count, a list of labels, or `Features`. With features, S is 1 in the shapes below.
        actions: a count, a list of labels, a `Range`, or `Features` for candidates that each request
            brings along. Those need a horizon of 1.
        horizon: the most steps in an episode, or `math.inf` for a system that never ends.
        reward_range: the least and greatest reward of one step.
        max_cost: the greatest cost of one step, or `{name: greatest}` for several costs.
        mask: (S, A) or (H, S, A), true where an action is available.
        time_varying: whether outcomes depend on the step. If not, learners may pool all steps' data.
        action_max_costs: tighter worst cases, of shape (A,), (S, A) or (H, S, A); `{name: array}` for
            several costs. The attribute has shape (S, A, M) or (H, S, A, M). For a `Range` of one number,
            A is 2: give the bounds at its two ends, and those between lie on a line.
        max_return: the greatest total reward that is ever still to come in an episode, if you know it.

    Examples:
        Skipping an auction is free, and bidding costs at most 2.

        >>> import budgetrl as brl
        >>> spec = brl.Spec(
        ...     ["visitor"], ["skip", "bid"], 1, reward_range=(0, 1), max_cost=2, action_max_costs=[0, 2]
        ... )
        >>> spec.action_max_costs[0, :, 0].tolist()
        [0.0, 2.0]
    """

    def __init__(
        self,
        states: LabelsLike | Features,
        actions: LabelsLike | Range | Features,
        horizon: float,
        reward_range: tuple[float, float],
        max_cost: float | Mapping[str, float],
        *,
        mask: ArrayLike | None = None,
        time_varying: bool = False,
        action_max_costs: ArrayLike | Mapping[str, ArrayLike] | None = None,
        max_return: float | None = None,
    ) -> None:
        self.states = states if isinstance(states, Features) else Labels("state", states)
        self.actions: Actions = (
            actions if isinstance(actions, Range | Features) else Labels("action", actions)
        )
        self.horizon = checked_horizon(horizon)
        if isinstance(self.states, Features):
            require_one_step(self.states, self.horizon)
        self.time_varying = bool(time_varying)
        if never_ends(self.horizon) and (time_varying or max_return is not None):
            raise InputError("time_varying and max_return need a finite horizon")
        bounds = floats("reward_range", reward_range)
        if bounds.shape != (2,) or bounds[0] > bounds[1]:
            raise InputError(f"reward_range must be (least, greatest), not {reward_range!r}")
        checked = partial(amount, most=largest_bound(self.states))
        self.reward_range = (checked("reward_range", bounds[0]), checked("reward_range", bounds[1]))
        named = max_cost if isinstance(max_cost, Mapping) else {"cost": max_cost}
        self.cost_names = cost_labels(named)
        self.max_cost = np.array([checked("max_cost", value, 0) for value in named.values()])
        self.max_return = None if max_return is None else checked("max_return", max_return)
        pairs = shape_of(self)[1:]
        require_memory(f"{pairs[0]:,} states and {pairs[1]:,} actions", 16 * pairs[0] * pairs[1])
        _require_fitting_actions(self.actions, self.horizon, mask, action_max_costs)
        self.mask = None if mask is None else flags("mask", mask, pairs, shape_of(self))
        self.action_max_costs = (
            None if action_max_costs is None else self._checked_action_max_costs(action_max_costs)
        )

    def _checked_action_max_costs(self, given: ArrayLike | Mapping[str, ArrayLike]) -> Array:
        steps, states, actions = shape_of(self)
        pairs = states, 2 if isinstance(self.actions, Range) else actions
        shapes = [pairs[1:], pairs, (steps, *pairs)]
        if isinstance(given, Mapping):
            columns = list(self.max_cost)
            for name, value in given.items():
                columns[self.cost_names.index(name)] = floats("action_max_costs", value)
        else:
            array, count = floats("action_max_costs", given), len(self.cost_names)
            has_cost_axis = array.shape[-1:] == (count,) and (count > 1 or array.shape not in shapes)
            if count > 1 and not has_cost_axis:
                raise InputError("there are several costs, so give action_max_costs as {name: array}")
            columns = list(np.moveaxis(array, -1, 0)) if has_cost_axis else [array]
        for column, max_cost in zip(columns, self.max_cost, strict=True):
            if column.ndim and column.shape not in shapes:
                raise InputError(f"action_max_costs must have one of the shapes {shapes}, not {column.shape}")
            if column.min() < 0 or column.max() > max_cost:
                raise InputError(f"action_max_costs must lie between 0 and max_cost, which is {max_cost:g}")
        return np.stack(np.broadcast_arrays(np.empty(pairs), *columns)[1:], axis=-1)

    def __repr__(self) -> str:
        states = self.states
        size = f"{len(states.kinds)} features" if isinstance(states, Features) else f"{len(states)} states"
        return (
            f"<Spec: {size}, {actions_in_words(self.actions)}, horizon {self.horizon}, "
            f"reward_range {self.reward_range}, max_cost {self.max_cost.tolist()}>"
        )


def _require_fitting_actions(actions: Actions, horizon: int, mask: object, bounds: object) -> None:
    if isinstance(actions, Features) and horizon != 1:
        raise InputError("actions with features need a horizon of 1. With several steps, list the actions")
    if isinstance(actions, Features) and (mask is not None or bounds is not None):
        raise InputError(
            "actions with features come with each request, so give mask and max_costs to act, not to the Spec"
        )
    if isinstance(actions, Range) and mask is not None:
        raise InputError("a mask needs listed actions, not a Range")
    if isinstance(actions, Range) and bounds is not None and actions.low.size > 1:
        raise InputError("action_max_costs gives the bounds at the two ends of a Range of one number only")


def shape_of(spec: Spec) -> tuple[int, int, int]:
    """(H, S, A). To the treasury, all states that are features are one, and so are all steps without end."""
    states = 1 if isinstance(spec.states, Features) else len(spec.states)
    return distinct_steps(spec.horizon), states, arm_count(spec.actions)


def with_finite_horizon(spec: Spec, steps: int) -> Spec:
    """A spec that never ends, as one whose episodes have so many steps. Any other stays as it is."""
    if not never_ends(spec.horizon):
        return spec
    window = copy.copy(spec)
    window.horizon = steps
    return window


def listed_states(spec: Spec) -> Labels:
    if isinstance(spec.states, Features):
        raise InputError("this needs listed states, and the spec has features")
    return spec.states


def features_of(spec: Spec) -> Features:
    if not isinstance(spec.states, Features):
        raise InputError("this needs features, and the spec has listed states")
    return spec.states


def state_categories(spec: Spec) -> Array:
    """(d,) for a state as a row of numbers, which are categories. A listed state is one category."""
    return is_category(spec.states) if isinstance(spec.states, Features) else np.ones(1, bool)


def action_columns(spec: Spec) -> ActionColumns:
    return ActionColumns.of(spec.actions, len(spec.cost_names), spec.horizon)


def most_actions(spec: Spec) -> int:
    """That one request can offer. With several steps, a range's points only show what the caps allow."""
    if isinstance(actions := spec.actions, Range):
        return point_count(actions) if actions.low.size == 1 or spec.horizon == 1 else 2
    return MOST_CANDIDATES if isinstance(actions, Features) else len(actions)


def declared_mask(spec: Spec) -> Array:
    """A fresh (1 or H, S, A) mask."""
    pairs = shape_of(spec)[1:]
    return np.ones((1, *pairs), bool) if spec.mask is None else spec.mask.reshape(-1, *pairs).copy()


def worst_costs(spec: Spec) -> Array:
    """A fresh (1 or H, S, A, M) array of the most that each action can cost."""
    if isinstance(spec.actions, Range):
        return bounds_at_ends(spec).max(axis=2, keepdims=True)
    return _declared_bounds(spec, arm_count(spec.actions))


def bounds_at_ends(spec: Spec) -> Array:
    """A fresh (1 or H, S, 2, M) array for a `Range`."""
    return _declared_bounds(spec, 2)


def _declared_bounds(spec: Spec, actions: int) -> Array:
    shape = shape_of(spec)[1], actions, len(spec.cost_names)
    if spec.action_max_costs is None:
        return np.broadcast_to(spec.max_cost, (1, *shape)).copy()
    return spec.action_max_costs.reshape(-1, *shape).copy()


def spec_parts(spec: Spec) -> tuple[Document, dict[str, Array]]:
    states = spec.states
    document = {
        "states": {"features": features_to_json(states)}
        if isinstance(states, Features)
        else states.to_json(),
        "actions": actions_to_json(spec.actions),
        "horizon": horizon_to_json(spec.horizon),
        "reward_range": spec.reward_range,
        "max_cost": dict(zip(spec.cost_names, spec.max_cost.tolist(), strict=True)),
        "time_varying": spec.time_varying,
        "max_return": spec.max_return,
    }
    arrays = {"spec.mask": spec.mask, "spec.action_max_costs": spec.action_max_costs}
    return document, {name: array for name, array in arrays.items() if array is not None}


def spec_of_parts(document: Document, arrays: Mapping[str, Array]) -> Spec:
    """Earlier releases saved bounds of any size. Those that a `Spec` now refuses become the largest."""
    states = document["states"]
    states = features_from_json(states["features"]) if isinstance(states, dict) else states
    most = largest_bound(states)
    declared = {
        "mask": arrays.get("spec.mask"),
        **document,
        "states": states,
        "actions": actions_from_json(document["actions"]),
        "reward_range": np.clip(document["reward_range"], -most, most),
        "max_cost": {name: min(each, most) for name, each in dict(document["max_cost"]).items()},
        "max_return": document.get("max_return") and min(document["max_return"], most),
        "horizon": horizon_from_json(document["horizon"]),
    }
    if (bounds := arrays.get("spec.action_max_costs")) is not None:
        declared["action_max_costs"] = dict(
            zip(document["max_cost"], np.moveaxis(np.minimum(bounds, most), -1, 0), strict=True)
        )
    return Spec(**declared)


def spec_to_json(spec: Spec) -> Document:
    """In one document, with the arrays as lists."""
    document, arrays = spec_parts(spec)
    lists = {name.removeprefix("spec."): array.tolist() for name, array in arrays.items()}
    return document | {"mask": None, "action_max_costs": None} | lists


def spec_from_json(document: Document) -> Spec:
    bounds = document["action_max_costs"]
    return spec_of_parts(document, {} if bounds is None else {"spec.action_max_costs": np.array(bounds)})
