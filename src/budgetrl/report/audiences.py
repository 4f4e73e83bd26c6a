"""Who gets each action, in a sentence. It is read off the latest requests, so it needs no learner."""

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from budgetrl.agent.events import Acted
from budgetrl.base.checks import Array
from budgetrl.core.actions import Range
from budgetrl.core.features import Features
from budgetrl.core.labels import Labels, as_label
from budgetrl.core.spec import Spec
from budgetrl.report.words import counted, number, rough

_MOST_ACTIONS, _MOST_NAMED = 5, 4
_CLEAR = 3  # standard errors
_FEWEST = 30  # requests of a category that is named, so that none stands for one customer


def _is_choosing(count: int) -> Array:
    """A condition is chosen on a random half of the requests, and tested on the other."""
    return np.random.default_rng(0).random(count) < 0.5


def _score(holds: Array, is_given: Array) -> float:
    spread = holds.std() * is_given.std() if len(holds) else 0
    return float(((holds - holds.mean()) * is_given).sum() / spread / len(holds) ** 0.5) if spread else 0.0


def who_gets_what(spec: Spec, latest: Sequence[Acted]) -> Iterator[str]:
    """For each common action, the one condition on the state that tells its requests best from the others."""
    actions = np.array(_names(spec, latest))
    counts = collections.Counter(actions.tolist())
    columns, half = list(_columns(spec, latest)), _is_choosing(len(latest))
    for action, times in counts.most_common(_MOST_ACTIONS):
        is_given, part = actions == action, times / len(latest)
        line = f"{part:.0%} got {action}"
        conditions = [each for name, values in columns for each in _conditions(name, values, is_given)]
        best = max(conditions, key=lambda each: _score(each[1][half], is_given[half]), default=None)
        if best and _score(best[1][~half], is_given[~half]) > _CLEAR:
            text, holds = best
            within, others = is_given[holds].mean(), is_given[~holds].mean()
            line += f". Where {text}, {within:.0%} got it, and elsewhere {others:.0%}"
        yield line + "."
    if len(counts) > _MOST_ACTIONS:
        yield f"The rest got {counted(len(counts) - _MOST_ACTIONS, 'other action')}."


def _names(spec: Spec, latest: Sequence[Acted]) -> list[str]:
    if isinstance(spec.actions, Labels):
        return [f"action {spec.actions[each.action or 0]}" for each in latest]
    if not isinstance(spec.actions, Range):
        return [f"action {as_label(each.label)}" for each in latest]
    firsts = np.array([np.ravel(each.label)[0] for each in latest])
    middle, subject = float(rough(np.median(firsts)).replace(",", "")), "an amount"
    subject = subject if np.size(latest[0].label) == 1 else "a first number"
    return [f"{subject} {'above' if each > middle else 'of at most'} {number(middle)}" for each in firsts]


def _columns(spec: Spec, latest: Sequence[Acted]) -> Iterator[tuple[str, Array]]:
    if not isinstance(spec.states, Features):
        yield "the state", np.array([str(spec.states[each.state]) for each in latest])
        return
    for j, (name, kind) in enumerate(spec.states.kinds.items()):
        values = [each.state[j] for each in latest]
        if kind is float:
            yield name, np.array(values, float)
        elif kind is str or isinstance(kind, Labels):
            yield name, np.array(["missing" if each is None else str(as_label(each)) for each in values])


def _conditions(name: str, values: Array, is_given: Array) -> Iterator[tuple[str, Array]]:
    """Each holds for some of the requests, and not for all."""
    found = []
    if values.dtype.kind != "f":
        names, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        excess = np.bincount(codes, (is_given - is_given.mean()) * _is_choosing(len(values)))
        best = np.argsort(-excess, kind="stable")
        best = best[counts[best] >= _FEWEST][:_MOST_NAMED]
        for count in range(1, len(best) + 1):
            found.append((f"{name} is {' or '.join(names[best[:count]])}", np.isin(codes, best[:count])))
    elif len(known := values[~np.isnan(values)]):
        for cut in sorted({float(f"{each:.3g}") for each in np.quantile(known, np.arange(1, 20) / 20)}):
            found.append((f"{name} is at least {number(cut)}", values >= cut))
            found.append((f"{name} is below {number(cut)}", values < cut))
    return ((text, holds) for text, holds in found if 0 < holds.sum() < len(holds))
