"""A policy over features that was fitted to a log. It leaves the logged practice only for a clear gain."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.features import Features
from budgetrl.core.labels import LabelsLike
from budgetrl.models.smoother import afterstate_products
from budgetrl.policies.feature_policy import FeaturePolicy
from budgetrl.policies.practice import Practice, practice_arrays, saved_practice
from budgetrl.policies.rule import PricedRule
from budgetrl.policies.rule_arrays import rule_arrays, saved_rule
from budgetrl.policies.table_terms import Options

RARE = 0.003  # A smaller chance of an action is what the regression leaves of none at all.
_CHUNK = 2**20  # rows × actions, at a time
_SURE = 6  # hurdles, or three standard errors


class Favour(NamedTuple):
    """Where an action may get more than its logged share."""

    least_support: (
        Array  # (A,) the least chance under the practice, or 1 for an action that was hardly logged
    )
    least_lead: float = np.inf  # Where its chance is less, its `Predictions.leads` must be above this.


class Predictions(NamedTuple):
    """What a `Member` expects in N states."""

    payoffs: Array  # (1 + M, A, N)
    hurdles: Array  # (A, N)
    practice: Array  # (A, N)
    products: Array  # (A, D, N) of the afterstates, times the chance of going on

    def totals(self, table: Array) -> Array:
        """(1 + M, A, N) with the future, given its (A, 1 + M, D) weights."""
        return self.payoffs + (table @ self.products).transpose(1, 0, 2)

    def leads(self) -> Array:
        """(A, N) by how much each action's reward surely beats the practice's, if the model is right."""
        return self.payoffs[0] - (self.practice * self.payoffs[0]).sum(axis=0) - _SURE * self.hurdles

    def supported(self, favour: Favour, allowed: Array | bool = True) -> Array:
        """(A, N) the actions that may be favoured."""
        practice, least = self.practice * allowed, favour.least_support[:, None]
        is_supported = practice >= np.minimum(least, practice.max(axis=0) / 2)
        if favour.least_lead < np.inf:
            is_supported |= (self.leads() > favour.least_lead) & (least < 1)
        return is_supported & allowed

    def choice(self, scores: Array, weight: float, favour: Favour, allowed: Array | bool = True) -> Array:
        """(A, N) chances, for priced `scores` in which the reward has this weight."""
        practice, is_supported = self.practice * allowed, self.supported(favour, allowed)
        usual = practice * (is_supported | (practice >= RARE))
        usual /= usual.sum(axis=0).clip(1e-30)
        net = np.where(is_supported, scores - weight * self.hurdles, -np.inf)
        is_best = np.arange(len(scores))[:, None] == net.argmax(axis=0)
        return np.where(net.max(axis=0) > (usual * scores).sum(axis=0), is_best, usual)


class Member(NamedTuple):
    """The policy of one fold."""

    rule: PricedRule  # whose draws are scaled to give the hurdle
    practice: Practice
    favour: Favour
    time_varying: bool

    def predictions(self, inputs: Array) -> Predictions:
        size = max(_CHUNK // (self.rule.payoffs.floor.size * self.rule.payoffs.predictor.weights.shape[1]), 1)
        parts = [self._predicted(inputs[first : first + size]) for first in range(0, len(inputs) or 1, size)]
        return Predictions(
            *(np.concatenate(each, axis=-1, dtype=np.float32) for each in zip(*parts, strict=True))
        )

    def _predicted(self, inputs: Array) -> Predictions:
        rule, inputs = self.rule, np.array(inputs, float, order="C")
        draws = rule.payoffs.draws(inputs)
        practice = self.practice.chances(inputs)
        deviations = draws[1:, 0] - draws[0, 0]
        advantages = deviations - (deviations * practice).sum(axis=1, keepdims=True)
        hurdles = np.sqrt((advantages**2).mean(axis=0)) + 1e-6 * abs(draws[0, 0]).max(axis=0)
        products = np.zeros((len(practice), 1, len(inputs)))
        if rule.horizon > 1:
            going_on, afterstates = rule.moves.means(inputs)
            products = afterstate_products(going_on, afterstates, rule.values.basis, rule.values.factors)
        if self.time_varying:
            draws, products = (
                draws * (inputs[:, -1] < rule.horizon),
                products * (inputs[:, -1] < rule.horizon - 1),
            )
        return Predictions(draws[0], hurdles, practice, products)

    def chances(self, step: int, predictions: Predictions, allowed: Array | bool = True) -> Array:
        """(A, N). Where outcomes depend on the step, the predictions know each state's, and `step` is 0."""
        rule, chances = self.rule, np.zeros(predictions.practice.shape)
        at = min(rule.horizon - 1 - step, rule.values.weights.shape[1]) - 1
        for objective, weights, chance in zip(
            rule.objectives, rule.values.weights, rule.chances, strict=True
        ):
            scores = np.tensordot(np.append(objective[0], -objective[1:]), predictions.payoffs, 1)
            if at >= 0:
                scores += (weights[at, :, None].astype(np.float32) @ predictions.products)[:, 0]
            chances += chance * predictions.choice(scores, objective[0], self.favour, allowed)
        return chances


class FittedPolicy(FeaturePolicy):
    """The average of its members."""

    def __init__(self, members: list[Member], states: Features, actions: LabelsLike) -> None:
        everything = np.ones((1, members[0].rule.payoffs.floor.shape[1]), bool)
        super().__init__(
            members[0].rule, states, actions, members[0].rule.horizon, everything, members[0].time_varying
        )
        self._members = members

    def _chances(self, steps: Array, states: Array, spent: Array, allowed: Array) -> Array:
        inputs = np.column_stack([states, steps]) if self._time_varying else states
        chances, stage = np.zeros(allowed.shape), steps * (not self._time_varying)
        for step in np.unique(stage).tolist():
            rows = stage == step
            for member in self._members:
                chances[rows] += member.chances(step, member.predictions(inputs[rows]), allowed[rows].T).T
        return chances / len(self._members)

    def _options(self, states: Array) -> Options:
        inputs = np.column_stack([states, np.zeros(len(states))]) if self._time_varying else states
        shape, share = (*self._rule.payoffs.floor.shape, len(states)), 1 / len(self._members)
        payoffs, hurdles, support = np.zeros(shape), np.zeros(shape[1:]), np.zeros(shape[1:])
        for member in self._members:
            predictions = member.predictions(inputs)
            payoffs += predictions.payoffs
            hurdles += predictions.hurdles
            support += predictions.supported(member.favour)
        return Options(payoffs * share, hurdles * share).sparing(support * share <= 0.5)

    def _arrays(self) -> dict[str, Array]:
        arrays = {
            name: np.array([each.favour[i] for each in self._members])
            for i, name in enumerate(Favour._fields)
        }
        for k, member in enumerate(self._members):
            arrays |= rule_arrays(member.rule, f"{k}.") | practice_arrays(member.practice, f"{k}.practice")
        return arrays


def saved_members(
    arrays: Mapping[str, Array], inputs: int, actions: int, horizon: int, time_varying: bool
) -> list[Member]:
    """Version 2 has one least support for all actions, and no leads."""
    leads = arrays.get("least_lead", np.full(len(arrays["least_support"]), np.inf))
    return [
        Member(
            saved_rule(arrays, f"{k}.", inputs, actions, horizon),
            saved_practice(arrays, f"{k}.practice", inputs, actions),
            Favour(np.full(actions, least_support, float), float(lead)),
            time_varying,
        )
        for k, (least_support, lead) in enumerate(zip(arrays["least_support"], leads, strict=True))
    ]
