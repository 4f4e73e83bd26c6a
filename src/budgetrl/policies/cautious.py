"""A policy over features that was fitted to a log. It leaves the logged practice only for a clear gain."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.models.smoother import afterstate_products
from budgetrl.policies.choices import Choices
from budgetrl.policies.rule import PricedRule
from budgetrl.policies.strategy import ExpectedPayoffs, Requests, Strategy
from budgetrl.regression.predictor import Predictor

_NEVER = 1e-15  # It is not 0, since a mask may leave only such actions.
RARE = 0.003  # A smaller chance of an action is what the regression leaves of none at all.
_CHUNK = 2**20  # rows × actions, at a time
_SURE = 6  # hurdles, or three standard errors


class Gaps(NamedTuple):
    """G regions of the inputs, in each of which the log lacks some actions. A region has K conditions."""

    inputs: Array  # (G, K) positions
    ranges: Array  # (G, K, 2) closed
    is_inside: Array  # (G, K) whether the input lies in its range. A missing value lies in none.
    lacks: Array  # (G, A)

    @classmethod
    def none(cls, actions: int) -> "Gaps":
        conditions = np.zeros((0, 1), np.int64), np.zeros((0, 1, 2)), np.zeros((0, 1), bool)
        return cls(*conditions, np.zeros((0, actions), bool))

    def lacking(self, rows: Array) -> Array:
        """(A, N) for (N, d) inputs."""
        lacking = np.zeros((self.lacks.shape[1], len(rows)), bool)
        for inputs, ranges, is_inside, lacks in zip(*self, strict=True):
            values = rows[:, inputs]
            holds = ((ranges[:, 0] <= values) & (values <= ranges[:, 1])) == is_inside
            lacking[lacks] |= holds.all(axis=1)
        return lacking


class Practice(NamedTuple):
    """The logged practice: the chance that it took each action, and where it never took one."""

    predictor: Predictor
    gaps: Gaps

    def chances(self, rows: Array) -> Array:
        """(A, N) for (N, d) inputs."""
        chances = self.predictor.means(rows).clip(1e-9)
        chances[self.gaps.lacking(rows)] = _NEVER
        return chances / chances.sum(axis=0)


class Favour(NamedTuple):
    """Where an action may get more than its logged share."""

    least_support: Array  # (A,) the least chance under the practice, or 1 for a hardly logged action
    least_lead: float = np.inf  # Where its chance is less, its `Predictions.leads` must be above this.


class Predictions(NamedTuple):
    """What a `Cautious` expects in N states."""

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


@dataclass(frozen=True, eq=False)
class Cautious(Strategy):
    """The practice, except where the rule finds an action that is better by more than its hurdle."""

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
            draws = draws * (inputs[:, -1] < rule.horizon)
            products = products * (inputs[:, -1] < rule.horizon - 1)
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

    def choose(self, requests: Requests) -> Choices:
        inputs, chances = requests.inputs(self.time_varying), np.zeros(requests.offered.shape)
        stage = requests.steps * (not self.time_varying)
        for step in np.unique(stage).tolist():
            rows = stage == step
            chances[rows] = self.chances(step, self.predictions(inputs[rows]), requests.offered[rows].T).T
        return Choices.dense(chances)

    def expected(self, requests: Requests) -> ExpectedPayoffs:
        inputs = requests.inputs(self.time_varying)
        if self.favour.least_lead < np.inf:
            found = self.predictions(inputs)
        else:  # Hurdles are then of no account, and they take most of the time.
            found = Predictions(
                self.rule.payoffs.means(inputs), inputs, self.practice.chances(inputs), inputs
            )
        is_thin = ~found.supported(self.favour)
        return ExpectedPayoffs(found.payoffs, np.ones(is_thin.shape, bool), is_thin)

    @property
    def predictor(self) -> Predictor:
        return self.rule.payoffs.predictor
