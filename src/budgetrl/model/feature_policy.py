"""A policy over features. It holds a `Rule` in place of a table, so it acts in states never seen."""

from typing import NoReturn

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.model.feature_states import checked_state
from budgetrl.model.features import Features, features_to_json
from budgetrl.model.labels import Labels, LabelsLike
from budgetrl.model.policy import Choices, Policy
from budgetrl.model.problem import FeatureProblem, Problem
from budgetrl.model.rule import Rule
from budgetrl.model.rule_arrays import rule_arrays
from budgetrl.model.rule_batches import appraised
from budgetrl.model.spec import Spec, declared_mask, features_of, listed_states
from budgetrl.storage.archive import save_archive
from budgetrl.storage.atomic import PathLike


class FeaturePolicy(Policy):
    states: Features  # type: ignore[assignment]

    def __init__(
        self, rule: Rule, states: Features, actions: LabelsLike, declared: Array, time_varying: bool
    ):
        """`declared` is the spec's (1 or H, A) mask."""
        self._rule, self._declared, self._time_varying = rule, declared, time_varying
        self.states, self.actions, self.horizon = states, Labels("action", actions), rule.horizon

    def _encoded(self, state: object) -> Array:
        return np.array(checked_state(self.states, state).codes, float)

    def _offers(self, steps: Array, states: Array, allowed: Array) -> Choices:
        actions = np.broadcast_to(np.arange(len(self.actions)), allowed.shape)
        return Choices(actions, self._chances(steps, states, allowed))

    def _chances(self, steps: Array, states: Array, allowed: Array) -> Array:
        """(N, A)."""
        allowed = allowed & self._declared[np.minimum(steps, len(self._declared) - 1)]
        stuck = ~allowed.any(axis=1, keepdims=True)
        return appraised(self._rule, steps, states, allowed | stuck).chances * ~stuck

    def _on_states_of(self, problem: Problem) -> Choices:
        if not isinstance(problem, FeatureProblem) or self.states != problem.features:
            raise InputError(f"the policy acts on {self.states}, which {problem.name} does not have")
        if (self.horizon, self.actions) != (problem.horizon, problem.actions):
            raise InputError(f"the policy has other actions or another horizon than {problem.name}")
        everything = np.ones((len(problem.codes), len(self.actions)), bool)
        steps = (np.full(len(everything), step) for step in range(self.horizon))
        return Choices.dense(np.array([self._chances(each, problem.codes, everything) for each in steps]))

    def probabilities(self) -> NoReturn:
        raise InputError(
            "a policy over features has no table of states: give `assign` the states of interest"
        )

    def to_csv(self, path: PathLike) -> NoReturn:
        self.probabilities()

    def save(self, path: PathLike) -> None:
        document = {
            "features": features_to_json(self.states),
            "actions": self.actions.to_json(),
            "horizon": self.horizon,
            "time_varying": self._time_varying,
        }
        save_archive(path, "policy", document, self._arrays())

    def _arrays(self) -> dict[str, Array]:
        return {"mask": self._declared, **rule_arrays(self._rule, "")}

    def __repr__(self) -> str:
        return (
            f"<Policy: {self.horizon} steps, {len(self.states.kinds)} features, {len(self.actions)} actions>"
        )


def chances_of(policy: FeaturePolicy, steps: Array, states: Array) -> Array:
    """(N, A) for (N, d) codes."""
    return policy._chances(steps, states, np.ones((len(steps), len(policy.actions)), bool))


def policy_for(spec: Spec, deployed: Choices | Rule) -> Policy:
    """What a learner hands over, with the spec's labels."""
    if isinstance(deployed, Choices):
        return Policy(deployed, listed_states(spec), spec.actions)
    return FeaturePolicy(
        deployed, features_of(spec), spec.actions, declared_mask(spec)[:, 0], spec.time_varying
    )
