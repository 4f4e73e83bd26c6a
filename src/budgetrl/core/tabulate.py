"""A problem from a function that lists each pair's outcomes."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, NotRequired, TypedDict, Unpack

import numpy as np

from budgetrl.base.checks import floats, require_memory
from budgetrl.core.labels import Label, Labels, LabelsLike
from budgetrl.core.outcomes import Rows
from budgetrl.core.problem import Problem, Start


class Transition(NamedTuple):
    next_state: Hashable
    probability: float
    reward: float
    cost: float | Sequence[float]
    terminated: bool = False


class _ProblemOptions(TypedDict):
    horizon: float
    start: Start | None
    cost_names: NotRequired[Iterable[str]]
    name: NotRequired[str]


def tabulate(
    outcomes: Callable[[Label, Label], Iterable[Transition]],
    states: LabelsLike,
    actions: LabelsLike,
    **options: Unpack[_ProblemOptions],
) -> Problem:
    """A stationary problem. `outcomes` takes and gives labels, and `options` go to `Problem`."""
    states, actions = Labels("state", states), Labels("action", actions)
    require_memory(f"{len(states):,} states and {len(actions):,} actions", 600 * len(states) * len(actions))
    listed = [
        (i, j, states.index(outcome.next_state), *outcome[1:])
        for i, state in enumerate(states)
        for j, action in enumerate(actions)
        for outcome in outcomes(state, action)
    ]
    state, action, next_state, probability, reward, cost, terminated = zip(*listed, strict=True)
    rows = Rows(
        np.array(state),
        np.array(action),
        np.array(next_state),
        floats("probability", probability),
        floats("reward", reward),
        floats("cost", cost).reshape(len(listed), -1),
        np.array(terminated, bool),
    )
    return Problem(rows, states, actions, **options)
