"""A policy over features. It holds a `PricedRule` in place of a table, so it acts in states never seen."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.feature_states import checked_state
from budgetrl.core.features import Features, features_to_json
from budgetrl.core.horizons import distinct_steps, never_ends
from budgetrl.core.labels import Labels, LabelsLike
from budgetrl.core.limits import Cap
from budgetrl.core.problem import FeatureProblem, Problem
from budgetrl.policies.choices import Choices
from budgetrl.policies.policy import Policy
from budgetrl.policies.rule import PricedRule, appraised, fitting_actions
from budgetrl.policies.rule_arrays import rule_arrays
from budgetrl.policies.spending_grid import levels
from budgetrl.policies.table_terms import Options
from budgetrl.storage.archive import Document
from budgetrl.storage.atomic import PathLike


class FeaturePolicy(Policy):
    states: Features  # type: ignore[assignment]

    def __init__(
        self,
        rule: PricedRule,
        states: Features,
        actions: LabelsLike,
        horizon: int,
        declared: Array,
        time_varying: bool,
        cost_names: Sequence[str] = (),
    ):
        """`declared` is the spec's (1 or H, A) mask."""
        self._rule, self._declared, self._time_varying = rule, declared, time_varying
        self._grid, self._cost_names = rule.spending.grid, tuple(cost_names)
        self.states, self.actions, self.horizon = states, Labels("action", actions), horizon

    def _encoded(self, state: object) -> Array:
        return np.array(checked_state(self.states, state).codes, float)

    def _offers(self, steps: Array, states: Array, spent: Array, allowed: Array) -> Choices:
        actions = np.broadcast_to(np.arange(len(self.actions)), allowed.shape)
        return Choices(actions, self._chances(steps, states, spent, allowed))

    def _chances(self, steps: Array, states: Array, spent: Array, allowed: Array) -> Array:
        """(N, A)."""
        allowed = allowed & self._declared[np.minimum(steps, len(self._declared) - 1)]
        allowed &= fitting_actions(self._rule, steps, spent)
        stuck = ~allowed.any(axis=1, keepdims=True)
        return appraised(self._rule, steps, states, spent, allowed | stuck).chances * ~stuck

    def _options(self, states: Array) -> Options:
        steps = np.zeros(len(states), int)
        is_open = self._declared[0] & fitting_actions(
            self._rule, steps, np.zeros((len(states), len(self._grid.cap)))
        )
        payoffs = predicted_step(self, steps, states)
        return Options(payoffs, np.where(is_open, np.zeros(payoffs.shape[:0:-1]), np.inf).T)

    def _on_states_of(self, problem: Problem) -> Choices:
        """An amount between two levels is taken as the higher."""
        if not isinstance(problem, FeatureProblem) or self.states != problem.features:
            raise InputError(f"the policy acts on {self.states}, which {problem.name} does not have")
        if (self.horizon, self.actions) != (problem.horizon, problem.actions):
            raise InputError(f"the policy has other actions or another horizon than {problem.name}")
        codes = problem.codes.repeat(levels(self._grid), axis=0)
        spent = np.tile(
            self._grid.amounts() if len(self._grid.cap) else np.zeros((1, 0)), (len(problem.codes), 1)
        )
        everything = np.ones((len(codes), len(self.actions)), bool)
        steps = (np.full(len(codes), step) for step in range(distinct_steps(self.horizon)))
        return Choices.dense(np.array([self._chances(each, codes, spent, everything) for each in steps]))

    def probabilities(self, *, spent: Cap = None) -> NoReturn:
        raise InputError(
            "a policy over features has no table of states: give `assign` the states of interest"
        )

    def to_csv(self, path: PathLike) -> NoReturn:
        self.probabilities()

    def _saved_parts(self) -> tuple[Document, dict[str, Array]]:
        return {"features": features_to_json(self.states), "time_varying": self._time_varying}, self._arrays()

    def _arrays(self) -> dict[str, Array]:
        return {"mask": self._declared, **rule_arrays(self._rule, "")}

    def _size(self) -> str:
        return f"{len(self.states.kinds)} features"


def chances_of(policy: FeaturePolicy, steps: Array, states: Array) -> Array:
    """(N, A) for (N, d) codes, in episodes that have spent nothing."""
    spent = np.zeros((len(steps), len(policy._grid.cap)))
    everything = np.ones((len(steps), len(policy.actions)), bool)
    return policy._chances(steps * (not never_ends(policy.horizon)), states, spent, everything)


def predicted_step(policy: FeaturePolicy, steps: Array, states: Array) -> Array:
    """(1 + M, A, N) the reward and costs that its model expects of one step."""
    inputs = np.column_stack([states, steps]) if policy._time_varying else states
    return policy._rule.payoffs.means(inputs)
