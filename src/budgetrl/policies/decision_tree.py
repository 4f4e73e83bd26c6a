"""A small tree, with one action in each leaf, that imitates a policy over features.

A policy draws some of its actions at random, and its likeliest ones may cost far more or far less than it
does. So each chance is weighted by exp(−tilt × the action's cost), and the tilt is searched for the tree that
agrees most with the policy while it spends about as much.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.features import Vector, row_width
from budgetrl.core.labels import Labels
from budgetrl.core.spec import distinct_steps
from budgetrl.policies.origins import StepSample
from budgetrl.policies.policy import Policy, chances_of, features_in, requests_for

_MOST_LEAVES, _MOST_CUTS, _CUTS_IN_ALL = 7, 48, 4000
_LEAST_SHARE, _LEAST_GAIN = 0.02, 0.004  # of the rows: in a leaf, and that a split must set right
_PURITY = 0.3  # how much a split counts that changes no action yet, but sorts the rows
_MOST_TILT, _HALVINGS = 6.0, 8
_OVER, _UNDER = 3.0, 0.5  # agreement that is given up to avoid spending 100% more, or less


class Condition(NamedTuple):
    column: int
    value: float
    is_category: bool
    holds: bool = True  # A category equals the value, or a number is at least that. NaN is neither.

    def met_by(self, rows: Array) -> Array:
        values = rows[:, self.column]
        return (values == self.value if self.is_category else values >= self.value) == self.holds


class Leaf(NamedTuple):
    conditions: tuple[Condition, ...]
    action: int

    def covers(self, rows: Array) -> Array:
        return np.all([np.ones(len(rows), bool), *(each.met_by(rows) for each in self.conditions)], axis=0)


def actions_by(leaves: Sequence[Leaf], rows: Array) -> Array:
    """(N,)."""
    return np.select([leaf.covers(rows) for leaf in leaves], [leaf.action for leaf in leaves])


def category_names(policy: Policy, sample: StepSample) -> list[dict[float, str] | None]:
    """For each column, the text of its codes, or None for a number. Any column of steps is last.

    A vector's numbers pass for categories with no names, so no rule singles one out.
    """
    features = features_in(policy)
    names = [
        {float(code): str(each) for code, each in enumerate(kind)}
        if isinstance(kind, Labels)
        else None
        if kind is float or isinstance(kind, Vector)
        else sample.spellings.get(name, {})
        for name, kind in features.kinds.items()
    ]
    names += [{}] * (row_width(features) - len(names))
    return names + [None] * (distinct_steps(policy.horizon) > 1)


def imitation_of(policy: Policy, sample: StepSample, thrift: float = 1.0) -> list[Leaf]:
    """On the sample's states, and by the policy's own model, it aims at `thrift` times the policy's costs."""
    chances = chances_of(policy, sample.steps, sample.states)
    requests = requests_for(policy, sample.steps, sample.states)
    costs = policy._strategy.expected(requests).means[1:].swapaxes(1, 2)
    conditions = _conditions(sample.rows, category_names(policy, sample))
    return _imitation(sample.rows, conditions, chances, costs, thrift)


def _conditions(rows: Array, categories: Sequence[Collection[float] | None]) -> list[Condition]:
    """Those worth trying. A category whose name is not known is never singled out."""
    most, found = (
        min(max(_CUTS_IN_ALL // (sum(each != {} for each in categories) or 1), 2), _MOST_CUTS),
        list[Condition](),
    )
    for j, codes in enumerate(categories):
        known = rows[np.isfinite(rows[:, j]), j]
        values, counts = np.unique(
            known if codes is None else known[np.isin(known, [*codes])], return_counts=True
        )
        if codes is not None:
            found += (Condition(j, each, True) for each in values[np.argsort(-counts)[:most]].tolist())
            continue
        if len(values) > most:
            values = np.unique(np.quantile(known, np.linspace(0, 1, most + 1), method="lower"))
        cuts = [_roundest(*pair) for pair in itertools.pairwise(values.tolist())]
        if 0 < len(known) < len(rows):  # One cut sets the missing ones apart, and no other may pose as it.
            cuts = [-math.inf, *(cut for cut in cuts if (known < cut).sum() >= _LEAST_SHARE * len(rows))]
        found += (Condition(j, each, False) for each in cuts)
    return found


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is above `low` and at most `high`."""
    first = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
    rounded = (
        round(each, digits) for digits in range(first, first + 17) for each in ((low + high) / 2, high)
    )
    return next((each + 0.0 for each in rounded if low < each <= high), high)


def _imitation(
    rows: Array, conditions: Sequence[Condition], chances: Array, costs: Array, thrift: float
) -> list[Leaf]:
    """For (N, A) `chances` and (M, N, A) `costs`."""
    met = np.array([each.met_by(rows) for each in conditions], np.float32).reshape(-1, len(rows))
    aims = thrift * (costs * chances).sum(axis=2).mean(axis=1)
    costs = costs[aims > 0] / aims[aims > 0, None, None]
    dearness = costs.sum(axis=0)
    dearness = (dearness - dearness.mean()) / (np.ptp(dearness, axis=1).mean() or 1)

    def attempts() -> Iterator[tuple[float, list[Leaf]]]:
        tilt, stride = 0.0, _MOST_TILT
        for _ in range(_HALVINGS if len(costs) else 1):
            weights = chances * np.exp(-(tilt * dearness).clip(-30, 30))
            leaves = _grown(conditions, met, (weights / weights.sum(axis=1).mean()).astype(np.float32))
            taken = np.arange(len(rows)), actions_by(leaves, rows)
            excess = max(costs[:, *taken].mean(axis=1), default=1) - 1
            yield chances[taken].mean() - max(_OVER * excess, -_UNDER * excess), leaves
            stride /= 2
            tilt += math.copysign(stride, excess)

    return max(attempts(), key=lambda each: each[0])[1]


class _Node(NamedTuple):
    leaf: Leaf
    inside: Array  # (N,)
    gain: float  # of its best split
    split: int


def _grown(conditions: Sequence[Condition], met: Array, weights: Array) -> list[Leaf]:
    """Best split first. Sister leaves with the same action are joined, and count as one."""

    def worth(sums: Array) -> Array:
        return sums.max(axis=-1) + _PURITY * (sums**2).sum(axis=-1) / sums.sum(axis=-1).clip(1e-9)

    def node(path: tuple[Condition, ...], inside: Array) -> _Node:
        sums = met @ np.column_stack([weights * inside[:, None], inside])
        whole, above, count = weights[inside].sum(axis=0), sums[:, :-1], sums[:, -1]
        gains = worth(above) + worth(whole - above) - worth(whole)
        gains = np.append(gains * (np.minimum(count, inside.sum() - count) >= _LEAST_SHARE * len(inside)), 0)
        return _Node(Leaf(path, int(whole.argmax())), inside, gains.max() / len(inside), int(gains.argmax()))

    nodes = [node((), np.ones(len(weights), bool))]
    leaves = [nodes[0].leaf]
    for _ in range(2 * _MOST_LEAVES):
        leaf, inside, gain, split = nodes[i := int(np.argmax([each.gain for each in nodes]))]
        if gain < _LEAST_GAIN:
            break
        nodes[i : i + 1] = (
            node((*leaf.conditions, conditions[split]._replace(holds=holds)), inside & (met[split] == holds))
            for holds in (False, True)
        )
        if len(joined := _joined([each.leaf for each in nodes])) <= _MOST_LEAVES:
            leaves = joined
    return leaves


def _joined(leaves: list[Leaf]) -> list[Leaf]:
    joined: list[Leaf] = []
    for leaf in leaves:
        while joined and joined[-1] == Leaf(_sister(leaf.conditions), leaf.action):
            leaf = Leaf(joined.pop().conditions[:-1], leaf.action)
        joined.append(leaf)
    return joined


def _sister(path: tuple[Condition, ...]) -> tuple[Condition, ...]:
    return (*path[:-1], path[-1]._replace(holds=not path[-1].holds))
