"""The regressions that some of a log's rows give, and the values of policies under them."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.actions import arm_count
from budgetrl.core.features import Features
from budgetrl.core.request import GOES_ON, Steps
from budgetrl.core.spec import Spec
from budgetrl.models.fitting import Experience, Fitter, with_step
from budgetrl.models.model import fit_model
from budgetrl.models.smoother import Smoother, afterstate_regression
from budgetrl.offline.evidence import Evidence
from budgetrl.planning.feature_oracle import PricedOracle, rule_without_values
from budgetrl.policies.cautious import Cautious, Favour, Practice, Predictions
from budgetrl.policies.rule import ValueModel
from budgetrl.regression.predictor import Draws

MOST_ROWS = 200_000  # that a regression is fitted to
_MOST_BACKUPS, _MOST_STARTS = 10_000, 50_000
_DRAWS, _ROUNDS = 16, 3
_FEW_FEATURES = 5


class Points:
    """States that policies are asked about again and again, with what has been worked out for them."""

    def __init__(self, spec: Spec, features: Array, steps: Array) -> None:
        self.features, self._steps, self._spec = features, steps, spec
        self.cache: dict[int, object] = {}  # by the id of what it was worked out for
        self._predictions: dict[int, Predictions] = {}

    def steps_at(self, step: int) -> Array:
        """Where outcomes depend on the step, a state keeps its own."""
        if self._spec.time_varying:
            return self._steps.clip(max=self._spec.horizon - 1)
        return np.full(len(self._steps), step)

    def predictions(self, member: Cautious) -> Predictions:
        if (key := id(member.rule.payoffs)) not in self._predictions:
            self._predictions[key] = member.predictions(with_step(self._spec, self.features, self._steps))
        return self._predictions[key]


class Chooser(Protocol):
    def chances(self, step: int, points: Points) -> Array:
        """(A, N)."""


def spec_of(evidence: Evidence, features: Features) -> Spec:
    """With the bounds that the log shows. Labels that all read as numbers have an order."""
    rows, labels = evidence.rows, list(map(str, range(len(evidence.actions))))
    with contextlib.suppress(TypeError, ValueError):
        numbers = [float(each) for each in evidence.log.actions]
        numbers += [2 * max(numbers) - min(numbers) + 1] * (len(labels) - len(numbers))
        labels = numbers if np.isfinite(numbers).all() and len({*numbers}) == len(labels) else labels  # type: ignore[assignment]
    worst = np.nan_to_num(evidence.known_costs)
    np.maximum.at(worst, rows.action, rows.payoffs[:, 1:])
    worst = np.where(np.isnan(evidence.known_costs) & (worst == 0), worst.max(axis=0), worst)
    names, rewards = [f"c{i}" for i in range(worst.shape[1])], rows.payoffs[:, 0]
    return Spec(
        features,
        labels,
        evidence.horizon,
        (rewards.min(), rewards.max()),
        dict(zip(names, worst.max(axis=0).tolist(), strict=True)),
        time_varying=evidence.time_varying,
        action_max_costs=dict(zip(names, worst.T, strict=True)),
    )


class FoldModel:
    """Attributes: `member`, without prices; `starts`, with `start_shares`; and `backups`, the states
    that rows reached."""

    def __init__(self, spec: Spec, evidence: Evidence, fold: int, practice: Practice, hurdle: float) -> None:
        self.spec, rows, rng = spec, evidence.rows, np.random.default_rng([evidence.seed, fold])
        training = rng.permutation(np.flatnonzero(evidence.training(fold)))
        first = training[rows.step[training] == 0][:_MOST_STARTS]
        first = first if len(first) else np.flatnonzero(rows.step == 0)
        self.starts, self.size = Points(spec, rows.state[first], rows.step[first]), len(training)
        self.start_shares = evidence.weight[first] / evidence.weight[first].sum(dtype=float)
        experience, fit = _experience(spec, evidence, training[:MOST_ROWS], practice), Fitter({})
        model = fit_model(experience, fit, Draws(_DRAWS, hurdle, rng), _ROUNDS)
        rule = rule_without_values(*model, np.zeros(len(spec.cost_names)), spec.horizon)
        self.member = Cautious(rule, practice, Favour(np.zeros(arm_count(spec.actions))), spec.time_varying)

        table, weight = experience.steps, experience.inputs.weight
        went_on = np.flatnonzero(experience.shows_move & (table.ending == GOES_ON))
        went_on = np.sort(rng.permutation(went_on)[:_MOST_BACKUPS])
        self.backups = Points(spec, table.reached[went_on], table.step[went_on] + 1)
        self._smooth: Smoother | None = None
        if len(went_on):
            self._fit_values(table.take(went_on), weight[went_on], fit)

    def _fit_values(self, table: Steps, weight: Array, fit: Fitter) -> None:
        """The terms are those that explain the practice's value half way, as the last round knew it."""
        spec = self.spec
        for _ in range(_ROUNDS):
            predictions, half = self.backups.predictions(self.member), spec.horizon // 2
            later = self.tables(lambda step, totals, predictions=predictions: predictions.practice)[half - 1]  # type: ignore[misc]
            values = (predictions.totals(later) * predictions.practice).sum(axis=1)
            spreads = values.std(axis=1)
            varies = spreads > 1e-5 * abs(values).mean(axis=1)
            scales = (spreads[0] or 1) / np.where(varies, spreads, np.inf)
            targets = values[0] - scales[1:] @ values[1:] / 2
            rule = self.member.rule
            regression = afterstate_regression(spec, rule.moves, table, weight, targets.astype(float), fit)
            self._smooth, factors = Smoother(regression), regression.design.factors
            deviations = np.zeros((1 + _DRAWS, arm_count(spec.actions), len(factors)))
            unpriced = ValueModel(regression.inputs.basis, factors, deviations[None, :1], deviations)
            self.member = replace(self.member, rule=rule._replace(values=unpriced))
            self.backups = Points(spec, table.reached, table.step + 1)

    @property
    def knows_moves(self) -> bool:
        return self._smooth is not None

    def totals(self, policy: Chooser) -> Array:
        """(1 + M,) of an episode."""
        table = self.tables(lambda step, totals: policy.chances(step, self.backups))[0]
        totals = self.starts.predictions(self.member).totals(table)
        return (totals * policy.chances(0, self.starts)).sum(axis=1) @ self.start_shares

    def tables(self, choose: Callable[[int, Array], Array]) -> list[Array]:
        """For each step, the (A, 1 + M, D) weights of what follows it, by least-squares value iteration.

        `choose` gives the (A, N) chances in the `backups`, from the step and their (1 + M, A, N) totals.
        """
        horizon, rule = self.spec.horizon, self.member.rule
        tables = [np.zeros((*rule.payoffs.floor.shape[::-1], len(rule.values.factors)), np.float32)] * horizon
        if self._smooth is None:
            return tables
        predictions = self.backups.predictions(self.member)
        low, high = (extreme(predictions.payoffs, axis=(1, 2))[:, None] for extreme in (np.min, np.max))
        for step in range(horizon - 1, 0, -1):
            totals, to_go = predictions.totals(tables[step]), horizon - step
            values = (totals * choose(step, totals).astype(np.float32)).sum(axis=1)
            values = values.clip(np.minimum(low, to_go * low), np.maximum(high, to_go * high))
            tables[step - 1] = self._smooth(values)
        return [tables[0]] * horizon if self.spec.time_varying else tables


def _experience(spec: Spec, evidence: Evidence, chosen: Array, practice: Practice) -> Experience:
    """Of the rows at the `chosen` positions."""
    rows, weight = evidence.rows.take(chosen), np.ones(len(chosen))
    if rows.probability is not None:
        # These weights are near 1, unless the logger went by something that the features lack.
        chances = practice.chances(with_step(spec, rows.state, rows.step))
        weight = chances[rows.action, np.arange(len(chosen))] / rows.probability
        weight *= weight.sum() / (weight @ weight)
    if evidence.log.weights is not None:
        weight *= _informative(evidence.weight[chosen], rows.payoffs[:, 0])
    reached = rows.reached if spec.horizon > 1 else np.zeros((len(chosen), 0))
    action = rows.action.astype(np.int64)
    steps = Steps(
        rows.state,
        reached,
        rows.step,
        action,
        rows.payoffs,
        rows.ending,
        chosen,
        rows.step,
        rows.payoffs[:, :0],
    )
    found = Experience.of(spec, steps, weight / evidence.design_effect())
    # The more features there are, the more of their products fit the noise by luck.
    penalty = np.log(max(found.inputs.features.shape[1] / _FEW_FEATURES, 1))
    shows_move = found.shows_move & evidence.is_ending_known[found.steps.ticket]
    return found._replace(inputs=found.inputs._replace(penalty=penalty), shows_move=shows_move)


def _informative(weight: Array, reward: Array) -> Array:
    """Sample weights, scaled so that counting them as rows gives the true error of the mean reward."""
    squares = (reward - np.average(reward, weights=weight)) ** 2 if np.ptp(reward) else 1 + 0 * reward
    return weight * (weight @ squares) / (weight**2 @ squares)


class CautiousOracle(PricedOracle):
    def __init__(self, model: FoldModel, favour: Favour) -> None:
        super().__init__(model.member.rule.values, 0.0)
        self._model, self._favour = model, favour

    def _solve(self, objective: Array) -> tuple[Array, Array]:
        model, objective = self._model, objective.astype(np.float32)

        def choose(points: Points, totals: Array) -> Array:
            scores = np.tensordot(objective, totals, 1)
            return points.predictions(model.member).choice(scores, objective[0], self._favour)

        tables = model.tables(lambda step, totals: choose(model.backups, totals))
        totals = model.starts.predictions(model.member).totals(tables[0])
        kept = tables[:1] if model.spec.time_varying else tables[-2::-1] or tables
        by_start = (totals * choose(model.starts, totals)).sum(axis=1)
        return by_start @ model.start_shares, np.array([objective @ table for table in kept], float)
