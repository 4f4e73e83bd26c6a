"""The rows that a model's regressions share, and the memory that carries each from one fit to the next."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.actions import listed_actions
from budgetrl.core.features import is_category
from budgetrl.core.request import Steps
from budgetrl.core.spec import Spec, features_of
from budgetrl.regression.basis import Basis
from budgetrl.regression.design import Inputs
from budgetrl.regression.regressor import Memory, Regression
from budgetrl.regression.response import Response
from budgetrl.regression.terms import action_parts

_FIRST_ROUNDS = 4  # of screening, for a fit that has no earlier one to start from

# What a regression is of: its kind, its place among those of that kind, and whether its link is logistic.
Subject = tuple[int, int, bool]
EVENT, SIZE, GOING_ON, CHANGE, VALUE = range(5)
Memories = dict[Subject, Memory]


def with_step(spec: Spec, features: Array, step: Array | int) -> Array:
    """(N, d) features as a model's inputs: the step is one more, if outcomes depend on it."""
    if not spec.time_varying:
        return np.ascontiguousarray(features)
    return np.column_stack([features, np.broadcast_to(step, len(features))])


def basis_for(spec: Spec, inputs: Array) -> Basis:
    categories = np.append(is_category(features_of(spec)), [False] * spec.time_varying)
    return Basis.of(inputs, categories.astype(bool))


def sorted_inputs(spec: Spec, basis: Basis, rows: Array, action: Array, weight: Array) -> Inputs:
    """For rows that are sorted by action."""
    return Inputs(
        basis, action_parts(listed_actions(spec.actions)), rows, basis.columns(rows), action, weight
    )


def sorted_by_action(table: Steps, weight: Array) -> tuple[Steps, Array]:
    order = np.argsort(table.action, kind="stable")
    return table.take(order), weight[order]


class Experience(NamedTuple):
    """N steps, of a live run or of a log, that are ready to be fitted to. They are sorted by action."""

    spec: Spec
    steps: Steps
    inputs: Inputs  # with the steps' weights
    shows_move: Array  # (N,) whether it is known if the episode went on, where that matters
    cut_rate: float = 0.0  # the chance per step that an episode is truncated or abandoned

    @classmethod
    def of(cls, spec: Spec, steps: Steps, weight: Array, waiting: Array | None = None) -> "Experience":
        """The (n, d) states that are `waiting` for their outcomes help to place the basis's knots."""
        steps, weight = sorted_by_action(steps, weight)
        rows = with_step(spec, steps.features, steps.step)
        basis = basis_for(spec, rows if waiting is None else np.vstack([rows, with_step(spec, waiting, 0)]))
        inputs = sorted_inputs(spec, basis, rows, steps.action, weight)
        return cls(spec, steps, inputs, np.full(len(weight), spec.horizon > 1))


class Fitter:
    """Starts each regression from its last, and collects what the next fit will start from."""

    def __init__(self, memories: Memories) -> None:
        self.memories = dict(memories)

    def __call__(
        self, kind: int, place: int, inputs: Inputs, outcome: Response, by_action: bool = True
    ) -> Regression:
        subject = kind, place, outcome.is_logistic
        memory = self.memories.get(subject, {})
        fit = Regression(inputs, outcome, memory, 1 if memory else _FIRST_ROUNDS, by_action)
        self.memories.pop((kind, place, not outcome.is_logistic), None)
        self.memories[subject] = fit.memory
        return fit
