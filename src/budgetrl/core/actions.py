"""Actions that are not a fixed list: numbers in a `Range`, and candidates with `Features`.

Either way, one request offers K actions, and a row of numbers describes each. These *action features* also
hold what only that request knows, such as its own bounds and the user's predictions.
"""

import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, flags, floats
from budgetrl.base.errors import InputError, shown
from budgetrl.core.features import (
    LARGEST,
    Features,
    as_dict,
    checked_rows,
    features_from_json,
    features_to_json,
    is_category,
    key_code,
    row_width,
    vector_columns,
)
from budgetrl.core.labels import Label, Labels, as_label
from budgetrl.storage.archive import Json

MOST_CANDIDATES, MOST_CANDIDATE_NUMBERS = 10_000, 2_000_000  # in one request, with all their features
MOST_NUMBERS = 256  # in an action of a range


class Range:
    """Declare that an action is any number between two ends, or several such numbers.

    Give it to `Spec` as its `actions`. `act` then returns a float, or an array of the shape of the ends.
    That has single precision if both ends do, as those of a Gymnasium `Box` usually have.

    Examples:
        A bid of 0 is free, and a bid of 6 costs at most 6.

        >>> import budgetrl as brl
        >>> spec = brl.Spec(["visitor"], brl.Range(0, 6), 1, (0, 30), max_cost=6, action_max_costs=[0, 6])
        >>> brl.Agent(spec, episodes=1000, budget=0).act("visitor")
        0.0
    """

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        ends = floats("a Range's low", low), floats("a Range's high", high)
        if len({end.shape for end in ends if end.ndim}) > 1:
            raise InputError(f"a Range's low has shape {ends[0].shape}, and its high {ends[1].shape}")
        self.low, self.high = map(np.array, np.broadcast_arrays(*ends))
        is_single = all(getattr(end, "dtype", None) == np.float32 for end in (low, high))
        self.dtype = "float32" if is_single else "float64"
        if not 0 < self.low.size <= MOST_NUMBERS:
            raise InputError(f"a Range has from 1 to {MOST_NUMBERS} numbers, not {self.low.size:,}")
        if not ((self.low >= -LARGEST) & (self.low < self.high) & (self.high <= LARGEST)).all():
            raise InputError(f"a Range's low must be below its high, and both within ±{LARGEST:g}: {self}")

    def __repr__(self) -> str:
        return f"Range({reprlib.repr(self.low.tolist())}, {reprlib.repr(self.high.tolist())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Range) and np.array_equal([self.low, self.high], [other.low, other.high])


Actions: TypeAlias = Labels | Range | Features


def actions_to_json(actions: Actions) -> Json:
    if isinstance(actions, Range):
        return {"low": actions.low.tolist(), "high": actions.high.tolist(), "dtype": actions.dtype}
    return {"features": features_to_json(actions)} if isinstance(actions, Features) else actions.to_json()


def actions_from_json(saved: Json) -> Actions:
    if not isinstance(saved, dict):
        return Labels("action", saved)
    if "features" in saved:
        return features_from_json(saved["features"])
    return Range(*(np.array(saved[end], saved["dtype"]) for end in ("low", "high")))


def actions_in_words(actions: Actions) -> str:
    if isinstance(actions, Labels):
        return f"{len(actions)} actions"
    return f"actions in {actions}" if isinstance(actions, Range) else "actions with features"


def listed_actions(actions: Actions) -> Labels:
    if not isinstance(actions, Labels):
        raise InputError(f"this needs a fixed list of actions, not {actions_in_words(actions)}")
    return actions


def arm_count(actions: Actions) -> int:
    """The length A of a table's action axis. Actions that are not listed share one place on it."""
    return len(actions) if isinstance(actions, Labels) else 1


class ActionColumns(NamedTuple):
    """What stands where among an action's e features. Each is NaN where it was not given."""

    is_category: Array  # (e,)
    own: slice  # its numbers in the range, or its key and its features
    bounds: slice  # the request's own, for the M costs. Only episodes of one step have these and the next.
    expected: slice  # the user's predictions of the reward and the M costs

    @classmethod
    def of(cls, actions: Actions, costs: int, horizon: int) -> "ActionColumns":
        own = np.zeros(actions.low.size if isinstance(actions, Range) else 0, bool)
        own = np.append(True, is_category(actions)) if isinstance(actions, Features) else own
        bounds = slice(len(own), len(own) + costs * (horizon == 1))
        expected = slice(bounds.stop, bounds.stop + (1 + costs) * (horizon == 1))
        return cls(np.pad(own, (0, expected.stop - len(own))), slice(0, len(own)), bounds, expected)

    @property
    def width(self) -> int:
        return self.expected.stop

    def filled(self, count: int, own: Array | None, bounds: Array | None, expected: Array | None) -> Array:
        """(K, e)."""
        rows = np.full((count, self.width), np.nan)
        for columns, given in zip(self[1:], (own, bounds, expected), strict=True):
            if given is not None and columns.start < columns.stop:
                rows[:, columns] = given
        return rows


# Ranges


def point_count(actions: Range) -> int:
    """How many of a range's actions are compared in one request, where episodes have one step."""
    return 48 if actions.low.size == 1 else 192


def points_in(actions: Range, count: int, shift: float) -> Array:
    """(K, n) evenly spread actions, from the low end to the high one. `shift` moves those between."""
    low, high = actions.low.ravel(), actions.high.ravel()
    if len(low) == 1:
        inner = (np.arange(count - 2)[:, None] + shift) / (count - 2)
    else:  # A Kronecker sequence, stretched so that some points lie on the faces.
        root = 2.0
        for _ in range(30):
            root = (1 + root) ** (1 / (len(low) + 1))
        inner = (shift + np.outer(np.arange(count - 2), root ** -np.arange(1.0, len(low) + 1))) % 1
        inner = 1.2 * inner - 0.1
    return np.vstack([low, np.clip(low + inner * (high - low), low, high), high])


def bounds_between(actions: Range, ends: Array, points: Array) -> Array:
    """(…, K, M) the most that (K, n) actions can cost, in a line between the (…, 2, M) bounds at the ends."""
    low, high, at_low, at_high = actions.low.flat[0], actions.high.flat[0], ends[..., :1, :], ends[..., 1:, :]
    part = (points[..., :1] - low) / (high - low)
    between = at_low * (1 - part) + at_high * part
    return between.clip(np.minimum(at_low, at_high), np.maximum(at_low, at_high))


def range_features(actions: Range, columns: ActionColumns, count: int, ends: Array) -> Array:
    """(N, K, e) of evenly spread actions, for N requests' (N, 2, M) bounds at the ends."""
    points = points_in(actions, count, 0.5)
    features = np.tile(columns.filled(count, points, None, None), (len(ends), 1, 1))
    features[..., columns.bounds] = bounds_between(actions, ends, points)
    return features


def range_label(actions: Range, numbers: ArrayLike) -> Label:
    """As the user gets it."""
    value = np.array(numbers, float).reshape(actions.low.shape)
    return value.astype(actions.dtype) if value.ndim else value.item()


# Candidates


class Candidates(NamedTuple):
    """One request's actions, once they have been checked."""

    keys: list[Label]
    values: Sequence[Sequence[Label] | None]  # of each one's features, as the user would write them
    codes: Array  # (K, 1 + d): the key's, and then the features'

    def to_json(self) -> Json:
        return list(zip(self.keys, self.values, strict=True))


def checked_candidates(features: Features, given: object) -> Candidates:
    if not isinstance(given, Mapping) or not 0 < len(given) <= MOST_CANDIDATES:
        found = f"{len(given):,} of them" if isinstance(given, Mapping) else reprlib.repr(given)
        raise InputError(
            f"this spec's actions have features, so give from 1 to {MOST_CANDIDATES:,} of them as "
            f"actions={{key: its features, or None}}, not {found}"
        )
    if len(given) * (width := row_width(features) - len(vector_columns(features))) > MOST_CANDIDATE_NUMBERS:
        raise InputError(
            f"{len(given):,} candidates of {width:,} numbers each are too many. A request may have "
            f"{MOST_CANDIDATE_NUMBERS:,} numbers in all: offer at most {MOST_CANDIDATE_NUMBERS // width:,}"
        )
    try:
        return _read_candidates(features, given)
    except InputError:
        for key, row in given.items():
            try:
                _read_candidates(features, {key: row})
            except InputError as error:
                raise InputError(f"action {shown(key)}: {str(error).replace('the state', 'it')}") from None
        raise


def _read_candidates(features: Features, given: Mapping[Label, object]) -> Candidates:
    keys = list(given) if {*map(type, given)} in ({str}, {int}) else _distinct_keys(given)
    values, own = checked_rows(features, [row for row in given.values() if row is not None])
    codes = np.full((len(keys), 1 + own.shape[1]), np.nan)
    codes[:, 0] = list(map(key_code, keys))
    if len(values) == len(keys):
        codes[:, 1:] = own
        return Candidates(keys, values, codes)
    is_given, left = [row is not None for row in given.values()], iter(values)
    codes[np.array(is_given), 1:] = own
    return Candidates(keys, [next(left) if each else None for each in is_given], codes)


def _distinct_keys(given: Iterable[object]) -> list[Label]:
    """The learner and a log know a key by its text."""
    by_text: dict[str, Label] = {}
    for key in map(as_label, given):
        if (text := str(key)) in by_text:
            raise InputError(
                f"the keys {shown(by_text[text])} and {shown(key)} have the same text, so a log could not "
                "tell them apart: rename one"
            )
        by_text[text] = key
    return list(by_text.values())


def candidates_from_json(features: Features, saved: Json) -> Candidates:
    rows = {as_label(key): (row and as_dict(features, map(as_label, row))) or None for key, row in saved}
    return checked_candidates(features, rows)


# What a request says of each action

ByAction = ArrayLike | Mapping[str, ArrayLike]


def numbers_by_action(name: str, given: object, order: list[Label] | Labels, least: float) -> Array:
    """(K,)."""
    column = floats(name, given)
    if column.shape != (len(order),) or column.min() < least or abs(column).max() > LARGEST:
        kind = "a number" + " of 0 or more" * (least == 0)
        raise InputError(
            f"{name} must have {kind} for each action, in the order {reprlib.repr(order[:9])}, "
            f"not {reprlib.repr(column.tolist())}"
        )
    return column


def costs_by_action(
    name: str, given: ByAction, order: list[Label] | Labels, costs: Labels, needs_all: bool = True
) -> Array:
    """(K, M), with NaN for a cost that is left out."""
    if not isinstance(given, Mapping) and len(costs) == 1:
        given = {costs[0]: given}
    if not isinstance(given, Mapping) or given.keys() - costs or (needs_all and len(given) < len(costs)):
        which = "each" if needs_all else "any"
        raise InputError(
            f"{name} must be a list in the order of the actions, or by name, a list for {which} of "
            f"{list(costs)}. It is {reprlib.repr(given)}"
        )
    columns = np.full((len(order), len(costs)), np.nan)
    for cost, column in given.items():
        columns[:, costs.index(cost)] = numbers_by_action(name, column, order, 0)
    return columns


def predictions(
    rewards: ArrayLike | None, costs: ByAction | None, order: list[Label] | Labels, cost_names: Labels
) -> Array | None:
    """(K, 1 + M) from `expected_rewards` and `expected_costs`."""
    if rewards is None and costs is None:
        return None
    table = np.full((len(order), 1 + len(cost_names)), np.nan)
    if rewards is not None:
        table[:, 0] = numbers_by_action("expected_rewards", rewards, order, -math.inf)
    if costs is not None:
        table[:, 1:] = costs_by_action("expected_costs", costs, order, cost_names, needs_all=False)
    return table


class Offer(NamedTuple):
    """What the user said of one request's actions. Each part is None if it was not given."""

    candidates: Candidates | None = None
    max_costs: Array | None = None  # (K, M), or for a range (2, M) at its ends
    expected: Array | None = None  # (K, 1 + M)
    mask: list[bool] | None = None


def checked_offer(
    actions: Actions,
    cost_names: Labels,
    horizon: int,
    given: object,
    mask: ArrayLike | None,
    max_costs: ByAction | None,
    expected_costs: ByAction | None,
    expected_rewards: ArrayLike | None,
) -> Offer:
    """From the arguments of `act`."""
    candidates, has_predictions = None, expected_costs is not None or expected_rewards is not None
    order: list[Label] | Labels = ["low", "high"]
    if isinstance(actions, Features):
        order = (candidates := checked_candidates(actions, given)).keys
    elif given is not None:
        raise InputError(
            f"this spec has {actions_in_words(actions)}, so act takes no actions. For actions that change "
            "with each request, give Features as the spec's actions"
        )
    elif isinstance(actions, Labels):
        order = actions
    elif mask is not None or has_predictions:
        raise InputError("mask, expected_costs and expected_rewards need separate actions, not a Range")
    elif max_costs is not None and actions.low.size > 1:
        raise InputError("max_costs gives the bounds at the two ends of a Range of one number only")
    if has_predictions and horizon != 1:
        raise InputError("expected_costs and expected_rewards need a horizon of 1: give them as features")
    return Offer(
        candidates,
        None if max_costs is None else costs_by_action("max_costs", max_costs, order, cost_names),
        predictions(expected_rewards, expected_costs, order, cost_names),
        None if mask is None else checked_mask("mask", mask, order),
    )


def checked_mask(name: str, given: ArrayLike, order: list[Label] | Labels) -> list[bool]:
    try:
        return flags(name, given, (len(order),)).tolist()
    except InputError as error:
        raise InputError(
            f"{error}. Give true or false for each action, in the order {reprlib.repr(order[:9])}"
        ) from None
