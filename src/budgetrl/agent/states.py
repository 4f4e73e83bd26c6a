"""The two kinds of state that an agent is given, and the actions that the spec declares in each."""

import operator
from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.features import Features, FeatureState, as_dict, checked_state, row_width, state_of_values
from budgetrl.core.labels import Label
from budgetrl.core.request import StateCode
from budgetrl.core.spec import Spec, declared_mask, features_of, listed_states, worst_costs
from budgetrl.storage.archive import Json, require_positions

# A position or a `FeatureState`. Only the `StateSpace` that made it looks inside.
State: TypeAlias = Any


class StateSpace(ABC):
    width: int  # of a state as a row of numbers

    def __init__(self, spec: Spec) -> None:
        self.spec, self._offered, self._max_costs = spec, declared_mask(spec), worst_costs(spec)
        self.has_dead_ends = not self._offered.any(axis=2).all()
        self.is_paid = self._max_costs.any(axis=(0, 1, 3))  # (A,) whether it can cost anything, anywhere
        is_uniform = all((table == table[0, 0]).all() for table in (self._offered, self._max_costs))
        self._everywhere = (self._offered[0, 0], self._max_costs[0, 0]) if is_uniform else None

    def actions(self, step: int, state: State) -> tuple[Array, Array]:
        """(A,) whether each is declared there, and (A, M) the most that it can cost."""
        if self._everywhere:
            return self._everywhere
        offered, bounds, row = self._offered, self._max_costs, self.table_row(state)
        return offered[step if len(offered) > 1 else 0, row], bounds[step if len(bounds) > 1 else 0, row]

    def code_as_rows(self, as_rows: bool) -> None:
        """Whether the learner takes each state as a row of numbers, in which a listed one is a category."""
        return

    @abstractmethod
    def table_row(self, state: State) -> int:
        """Where the spec's tables by state have it."""

    @abstractmethod
    def checked(self, given: object) -> State:
        """From the user's form."""

    @abstractmethod
    def label(self, state: State) -> Label:
        """In the user's form."""

    @abstractmethod
    def named(self, state: State) -> str:
        """For a message, which must not show a customer's features."""

    @abstractmethod
    def to_json(self, state: State) -> Json: ...

    @abstractmethod
    def from_json(self, saved: Json) -> State: ...

    @abstractmethod
    def row(self, state: State) -> list[float]: ...

    @abstractmethod
    def of_row(self, row: Array) -> State:
        """As far as the numbers tell it."""

    @abstractmethod
    def code(self, state: State) -> StateCode:
        """As the learner takes it."""

    @abstractmethod
    def codes(self, rows: Array) -> Array:
        """As the learner takes many, from their (N, width) rows."""


class ListedStates(StateSpace):
    width, _as_rows = 1, False
    code = staticmethod(operator.index)  # type: ignore[assignment]  # quicker than a method

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._labels = listed_states(spec)
        self._numbered = len(self._labels) if self._labels.to_json() == len(self._labels) else 0

    def code_as_rows(self, as_rows: bool) -> None:
        self._as_rows = as_rows
        self.code = _as_row if as_rows else operator.index  # type: ignore[assignment]

    def table_row(self, state: int) -> int:
        return state

    def checked(self, given: object) -> int:
        return given if type(given) is int and 0 <= given < self._numbered else self._labels.index(given)

    def label(self, state: int) -> Label:
        return self._labels[state]

    def named(self, state: int) -> str:
        return f"state {self._labels[state]!r}"

    def to_json(self, state: int) -> int:
        return state

    def from_json(self, saved: Json) -> int:
        return range(len(self._labels)).index(saved)

    def row(self, state: int) -> list[float]:
        return [state]

    def of_row(self, row: Array) -> int:
        return int(row[0])

    def codes(self, rows: Array) -> Array:
        require_positions("its experience", rows, len(self._labels))
        return np.ascontiguousarray(rows, float) if self._as_rows else rows[:, 0].astype(np.int64)


def _as_row(position: int) -> Array:
    return np.array([position], float)


class FeatureStates(StateSpace):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._features = features_of(spec)
        self.width = row_width(self._features)

    def table_row(self, state: FeatureState) -> int:
        return 0  # The spec declares the same for every row of features.

    def checked(self, given: object) -> FeatureState:
        return checked_state(self._features, given)

    def label(self, state: FeatureState) -> Label:
        return as_dict(self._features, state.values)

    def named(self, state: FeatureState) -> str:
        return "this state"

    def to_json(self, state: FeatureState) -> Json:
        return state.values

    def from_json(self, saved: Json) -> FeatureState:
        return state_of_values(self._features, saved)

    def row(self, state: FeatureState) -> list[float]:
        return state.codes.tolist()

    def of_row(self, row: Array) -> FeatureState:
        return FeatureState([None] * len(row), np.array(row, float))

    def code(self, state: FeatureState) -> Array:
        return state.codes

    def codes(self, rows: Array) -> Array:
        return np.ascontiguousarray(rows, float)


def state_space(spec: Spec) -> StateSpace:
    return FeatureStates(spec) if isinstance(spec.states, Features) else ListedStates(spec)
