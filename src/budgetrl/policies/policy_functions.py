"""A policy that the user wrote as a function."""

import itertools
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from budgetrl.base.checks import Array, real
from budgetrl.base.errors import InputError
from budgetrl.core.labels import Label, Labels, matched
from budgetrl.core.outcomes import SUM_TOLERANCE

# From the step and the state to an action, or to {action: probability}. An empty one means no action.
PolicyFunction = Callable[[int, Label], Label]
_REPEATS = 50  # calls at least, to notice a function that chooses at random


def chances_from(
    function: PolicyFunction, steps: Iterable[int], states: Sequence[Label], actions: Labels
) -> tuple[Array, list[Label]]:
    """(N, A + 1) chances, whose last is that of any action that is not among `actions`; and those actions."""
    numbers: dict[str, int] = {}
    answers: list[Label] = []
    cells = []
    for row, (step, state) in enumerate(zip(steps, states, strict=False)):
        for action, chance in checked_answer(function(step, state), step, state):
            if (number := numbers.setdefault(str(action), len(numbers))) == len(answers):
                answers.append(action)
            cells.append((row, number, chance))
    positions, chances = matched(answers, actions), np.zeros((len(states), len(actions) + 1))
    rows, which, weights = np.array(cells).reshape(-1, 3).T
    np.add.at(chances, (rows.astype(int), positions[which.astype(int)]), weights)
    return chances, [action for action, position in zip(answers, positions, strict=True) if position < 0]


def checked_answer(answer: Label, step: int, state: Label) -> Iterable[tuple[Label, float]]:
    """A function's actions, with their probabilities."""
    if not isinstance(answer, Mapping):
        return [(answer, 1)]
    chances = {action: real("a policy's probability", chance, 0) for action, chance in answer.items()}
    if chances and abs((total := sum(chances.values())) - 1) > SUM_TOLERANCE:
        raise InputError(
            f"the probabilities at step {step} in state {reprlib.repr(state)} sum to {total:.6g}, not 1"
        )
    return chances.items()


def tabulated(
    function: PolicyFunction, horizon: int, states: Sequence[Label], actions: Labels
) -> tuple[Array, list[Label]]:
    """As `chances_from`, but (H, S, A + 1)."""
    parts = [chances_from(function, itertools.repeat(step), states, actions) for step in range(horizon)]
    for step in [*range(horizon)] * (1 + _REPEATS // (horizon * len(states))):
        if (chances_from(function, itertools.repeat(step), states, actions)[0] != parts[step][0]).any():
            raise InputError(
                "the function chooses at random: let it return {action: probability}, or give the Policy"
            )
    chances, absent_actions = zip(*parts, strict=True)
    return np.array(chances), [*itertools.chain(*absent_actions)]
