"""The rows that a model's regressions share, and the memory that carries each from one fit to the next."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.actions import Range
from budgetrl.core.features import vector_spans
from budgetrl.core.labels import Labels
from budgetrl.core.request import Steps
from budgetrl.core.spec import Spec, action_columns, state_categories
from budgetrl.regression.basis import Basis
from budgetrl.regression.design import Inputs
from budgetrl.regression.regressor import ActionRole, Memory, Regression
from budgetrl.regression.response import Response
from budgetrl.regression.terms import UNLISTED_PARTS, action_parts

_ENOUGH_OFFERED = 256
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


def model_inputs(spec: Spec, steps: Steps, is_described: bool = True) -> Array:
    """The state's inputs, and then the action features, for a model that `is_described` by them too."""
    own = with_step(spec, steps.features, steps.step)
    return np.hstack([own, steps.action_features]) if is_described else own


def basis_for(spec: Spec, inputs: Array) -> Basis:
    kinds = state_categories(spec), [False] * spec.time_varying, action_columns(spec).is_category
    after_key = len(kinds[0]) + spec.time_varying + 1
    spans = np.vstack([vector_spans(spec.states), vector_spans(spec.actions, after_key)])
    width = inputs.shape[1]
    return Basis.of(inputs, np.concatenate(kinds).astype(bool)[:width], spans[spans[:, 1] <= width])


def sorted_inputs(spec: Spec, basis: Basis, rows: Array, action: Array, weight: Array) -> Inputs:
    """For rows that are sorted by action."""
    if isinstance(spec.actions, Labels):
        return Inputs.of(basis, action_parts(spec.actions), rows, action, weight)
    first = len(state_categories(spec)) + spec.time_varying
    of_action = range(first, min(first + action_columns(spec).own.stop, rows.shape[1]))
    return Inputs.of(basis, UNLISTED_PARTS, rows, action, weight, of_action)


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
    def of(cls, spec: Spec, steps: Steps, weight: Array, others: Array | None = None) -> "Experience":
        """The inputs of `others`, such as states that await their outcomes, help to place the basis's knots.

        The action features are inputs if the steps or those others have any.
        """
        steps, weight = sorted_by_action(steps, weight)
        first, is_listed = steps.features.shape[1] + spec.time_varying, isinstance(spec.actions, Labels)
        others = np.zeros((0, first)) if others is None else others
        is_described = not (
            is_listed and np.isnan(steps.action_features).all() and np.isnan(others[:, first:]).all()
        )
        every = rows = model_inputs(spec, steps, is_described)
        if len(others) or not is_listed:
            every = np.vstack([rows, np.full((len(others), rows.shape[1]), np.nan)])
            every[len(rows) :, : others.shape[1]] = others[:, : rows.shape[1]]
        if not is_listed:
            _as_offered(spec, every[:, first:], len(others))
        basis = basis_for(spec, every)
        inputs = sorted_inputs(spec, basis, rows, steps.action, weight)
        return cls(spec, steps, inputs, np.full(len(weight), spec.horizon > 1))


def _as_offered(spec: Spec, action_features: Array, offered: int) -> None:
    """Make (N, e) rows, of which the last were `offered`, into those that a basis should go by.

    The taken actions crowd where the policy is. A candidate with no features is told by its key, and would
    give every feature a column for "missing" that says the same. A range's bounds add nothing to its numbers.
    """
    columns = action_columns(spec)
    if offered >= _ENOUGH_OFFERED:
        action_features[:] = np.resize(action_features[-offered:], action_features.shape)
    if isinstance(spec.actions, Range):
        action_features[:, columns.bounds] = np.nan
    elif (is_blank := np.isnan(own := action_features[:, 1 : columns.own.stop]).all(axis=1)).sum() < len(own):
        own[is_blank] = np.resize(own[~is_blank], own[is_blank].shape)


class Fitter:
    """Starts each regression from its last, and collects what the next fit will start from."""

    def __init__(self, memories: Memories) -> None:
        self.memories = dict(memories)
        self.degrees: dict[tuple[int, int], float] = {}  # of freedom, by the kind and place of each new fit

    def __call__(
        self,
        kind: int,
        place: int,
        inputs: Inputs,
        outcome: Response,
        role: ActionRole = ActionRole.INTERACTS,
    ) -> Regression:
        subject = kind, place, outcome.is_logistic
        memory = self.memories.get(subject, {})
        fit = Regression(inputs, outcome, memory, 1 if memory else _FIRST_ROUNDS, role, kind in (EVENT, SIZE))
        self.memories.pop((kind, place, not outcome.is_logistic), None)
        self.memories[subject], self.degrees[kind, place] = fit.memory, fit.degrees
        return fit
