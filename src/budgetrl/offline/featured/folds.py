"""`Folds` for features.

A row's weight is the policy's chance of its action ÷ the logger's, times how often the policy is in states
like it. States are alike if the model expects much the same of them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import vq

from budgetrl.base.checks import Array
from budgetrl.core.actions import arm_count
from budgetrl.core.features import Features
from budgetrl.core.floors import Floors
from budgetrl.core.request import GOES_ON, TERMINATED
from budgetrl.models.fitting import with_step
from budgetrl.offline.crossfit import HURDLE, Entries, FoldScore, Support
from budgetrl.offline.evidence import FEW_VISITS, Evidence
from budgetrl.offline.featured.models import MOST_ROWS, CautiousOracle, Chooser, FoldModel, Points, spec_of
from budgetrl.offline.featured.propensities import Propensities
from budgetrl.offline.intervals import Usage
from budgetrl.planning.search import Mixture, best_mixture, least_costs
from budgetrl.policies.cautious import RARE, Cautious, Favour, Predictions
from budgetrl.policies.policy import Policy
from budgetrl.policies.strategy import Average

_LEAST_ROWS = 0.1  # No logged chance counts as less than that of so many rows in the whole log.
_MOST_CELLS = 100
_LEEWAY = 0.75  # standard errors: a weight that a whole cell shares cannot correct the model within that cell
_LOW_HURDLE = 0.1  # standard errors. A practice that ignores the state has no knowledge to be kept.


class _Cautious(NamedTuple):
    member: Cautious

    def chances(self, step: int, points: Points) -> Array:
        return self.member.chances(step * (not self.member.time_varying), points.predictions(self.member))


class _Practice(NamedTuple):
    member: Cautious

    def chances(self, step: int, points: Points) -> Array:
        return points.predictions(self.member).practice


class _Blind(NamedTuple):
    shares: Array

    def chances(self, step: int, points: Points) -> Array:
        return self.shares[:, None].repeat(len(points.features), axis=1)


class _Average(NamedTuple):
    parts: Sequence[Chooser]

    def chances(self, step: int, points: Points) -> Array:
        return np.mean([each.chances(step, points) for each in self.parts], axis=0)


class FeatureFolds:
    def __init__(self, features: Features, evidence: Evidence) -> None:
        self._evidence, self._features, self._spec = evidence, features, spec_of(evidence, features)
        self._propensities = propensities = Propensities(self._spec, evidence)
        self.may_reach = evidence.horizon == 1 and not (evidence.is_randomized or propensities.is_blind)
        self.has_overlap, self.leeway = propensities.has_overlap, _LEEWAY * (evidence.horizon > 1)
        self._usual_support = propensities.least_support(FEW_VISITS)
        hurdle = _LOW_HURDLE if propensities.is_blind else HURDLE
        practices = enumerate(propensities.practices)
        self._models = [FoldModel(self._spec, evidence, fold, each, hurdle) for fold, each in practices]
        self._move_weight = evidence.move_weights(evidence.rows.action, evidence.weight)
        self._held: dict[int, Points] = {}  # Longer episodes' points are too large to keep.
        if self._models[0].size > MOST_ROWS:
            evidence.notes.append(
                f"Each model is fitted to {MOST_ROWS:,} rows drawn at random. All rows score it."
            )

    def residuals(self) -> Array:
        rows, residuals = self._evidence.rows, self._evidence.rows.payoffs.copy()
        for fold, model in enumerate(self._models):
            held = self._evidence.held_out(fold)
            means = model.member.rule.payoffs.means(with_step(self._spec, rows.state[held], rows.step[held]))
            residuals[held] -= means[:, rows.action[held], np.arange(len(held))].T
        return residuals

    def practice(self, fold: int) -> Chooser:
        return _Practice(self._models[fold].member)

    def blind(self, chances: Array) -> Chooser:
        return _Blind(chances)

    def blind_totals(self, fold: int, chances: Array) -> Array:
        model = self._models[fold]
        if self._spec.horizon == 1:
            return chances @ (model.starts.predictions(model.member).payoffs @ model.start_shares).T
        return np.array([model.totals(_Blind(each)) for each in chances])

    def mixing_effect(self, policies: Sequence[Chooser]) -> Array | float:
        """Their average draws anew at each step, so it reaches states that none of them would alone.

        No rows are held out from all of them, so the effect is taken from a model, and is rough.
        """
        if self._spec.horizon == 1:
            return 0.0
        model = self._models[0]
        return model.totals(_Average(policies)) - np.mean([*map(model.totals, policies)], axis=0)

    def _favour(self, fold: int, support: Support) -> Favour:
        favour = Favour(self._propensities.least_support(support.min_visits) * (not support.is_lifted))
        if not support.reach:
            return favour
        starts = self._models[fold].starts.predictions(self._models[fold].member)
        is_beyond = starts.supported(favour._replace(least_lead=0)) & ~starts.supported(favour)
        leads = (starts.leads() * is_beyond).max(axis=0)
        return favour._replace(least_lead=np.quantile(leads, 1 - support.reach))

    def best(self, fold: int, aims: Array, floors: Floors, support: Support) -> tuple[Chooser, Mixture]:
        model, favour = self._models[fold], self._favour(fold, support)
        mixture = best_mixture(oracle := CautiousOracle(model, favour), aims, tolerance=1e-4, floors=floors)
        rule = oracle.following(model.member.rule, mixture)
        return _Cautious(replace(model.member, rule=rule, favour=favour)), mixture

    def least_costs(self, limits: Array, support: Support) -> Array | None:
        oracle = CautiousOracle(self._models[0], self._favour(0, support))
        if best_mixture(oracle, limits * (1 + 1e-5), tolerance=1e-2).feasible:
            return None
        return least_costs(oracle, len(limits))

    def score(self, fold: int, policy: Chooser, entries: Entries) -> FoldScore:
        evidence, model, spec, rows = self._evidence, self._models[fold], self._spec, self._evidence.rows
        held, entries = evidence.held_out(fold), entries.take(evidence.fold[entries.row] == fold)
        goes_on = (rows.ending[held] == GOES_ON) & (spec.horizon > 1)
        here = self._held.get(fold) or Points(spec, rows.state[held], rows.step[held])
        after = Points(spec, rows.reached[held[goes_on]], rows.step[held[goes_on]] + 1)
        entering = Points(spec, entries.state, entries.step)
        if spec.horizon == 1:
            entering = self._held[fold] = here
        tables = model.tables(lambda step, totals: policy.chances(step, model.backups))

        def values(step: int, points: Points) -> Array:
            totals = points.predictions(model.member).totals(tables[step])
            return (totals * policy.chances(step, points)).sum(axis=1).T

        predictions, taken = here.predictions(model.member), (rows.action[held], np.arange(len(held)))
        logged = predictions.practice[taken] if rows.probability is None else rows.probability[held]
        least = np.minimum(self._usual_support[:, None], predictions.practice.max(axis=0) / 2)
        usual_most = np.where(predictions.practice < least, 2 * predictions.practice + RARE, np.inf)
        cells = self._cells(fold, here, after, entering)
        walk = _Walk(cells, usual_most, taken, logged.clip(_LEAST_ROWS / model.size), evidence.weight[held])
        entering_weight = evidence.weight[entries.row]
        errors, move_weight = rows.payoffs[held] - predictions.payoffs[:, *taken].T, self._move_weight[held]
        weights, corrections = np.zeros(len(held)), np.zeros(errors.shape)
        entry_values = np.zeros((len(entries.row), errors.shape[1]))
        for step in range(spec.horizon):
            if (enters := entries.step == step).any():
                entry_values[enters] = values(step, entering)[enters]
            weight = walk.weights(enters * entering_weight, policy.chances(step, here))
            weights, corrections = weights + weight, corrections + weight[:, None] * errors
            if isinstance(policy, _Practice):  # Each row's action corrects its estimated chances.
                own = predictions.totals(tables[step])[:, *taken].T
                corrections += walk.share[:, None] * (own - values(step, here))
            if step + 1 < spec.horizon:
                surprise = -(tables[step] @ predictions.products)[taken[0], :, taken[1]]
                surprise[goes_on] += values(step + 1, after)
                corrections += (weight * move_weight)[:, None] * surprise
                flow = weight * evidence.weight[held]
                walk.move((flow * move_weight)[goes_on])
                walk.untried += (not model.knows_moves) * flow @ (rows.ending[held] != TERMINATED)
        count = entering_weight.sum(dtype=float) or 1
        thin_payoffs = (predictions.payoffs * walk.rare_steps).sum(axis=(1, 2))
        steps = walk.actions, walk.rare_steps.sum(), walk.untried, thin_payoffs, 0.0
        usage = Usage._make(each / count for each in steps)
        return FoldScore(entry_values, weights, corrections, walk.departures, usage)

    def _cells(self, fold: int, *point_sets: Points) -> list[Array]:
        """For each set, the nearest of some points of the first, by what is expected of the practice."""
        model, spec = self._models[fold], self._spec
        if spec.horizon == 1:
            return [np.zeros(len(points.features), int) for points in point_sets]
        table = model.tables(lambda step, totals: model.backups.predictions(model.member).practice)[0]

        def expected(predictions: Predictions) -> Array:
            both = np.vstack([predictions.payoffs, predictions.totals(table) - predictions.payoffs])
            return (both * predictions.practice).sum(axis=1).T

        means = [expected(points.predictions(model.member)) for points in point_sets]
        scale = means[0].std(axis=0) + 1e-3 * abs(means[0]).mean(axis=0) + 1e-30
        placed = [
            np.column_stack([each / scale, 10 * points.steps_at(0)])
            for each, points in zip(means, point_sets, strict=True)
        ]
        count = min(int(np.sqrt(len(placed[0]) / arm_count(spec.actions) / 2)) + 1, _MOST_CELLS)
        own_steps = np.unique(placed[0][:, -1], return_index=True)[1]
        drawn = np.random.default_rng(fold).permutation(len(placed[0]))[:count]
        centers = placed[0][np.append(own_steps, drawn)]
        return [vq(each, centers)[0] for each in placed]

    def states_after(self, rows: Array) -> Array:
        """The mean next state. Categories stay as they are."""
        logged, rule = self._evidence.rows, self._models[0].member.rule
        inputs = with_step(self._spec, logged.state[rows], logged.step[rows])
        afterstates = rule.moves.means(inputs)[1][logged.action[rows], np.arange(len(rows))]
        size = len(self._features.kinds)
        return np.where(rule.moves.source[:size] >= 0, afterstates[:, :size], inputs[:, :size])

    def averaged(self, policies: Sequence[Chooser]) -> Policy:
        first, *others = (each.member for each in policies if isinstance(each, _Cautious))
        actions, log = self._evidence.actions, self._evidence.log
        return Policy(Average(first, others), self._features, actions, self._spec.horizon, log.cost_names)


class _Walk:
    """Carries the policy's episodes through the cells, step by step, on the held-out rows' own moves."""

    def __init__(
        self, cells: list[Array], usual_most: Array, taken: tuple[Array, Array], logged: Array, mass: Array
    ) -> None:
        """Where an action's chance is above (A, N) `usual_most`, the policy leans on thin evidence.

        `logged` and `mass` are the rows' propensities and sample weights.
        """
        (self._here, self._after, self._entering), self._usual_most = cells, usual_most
        self._taken, self._logged, self._mass = taken, logged, mass
        self._size = 1 + max(each.max(initial=0) for each in cells)
        self._rows, self._episodes = self._sums(self._here, mass).clip(1e-30), np.zeros(self._size)
        self.departures = np.zeros(len(mass))
        self.actions, self.rare_steps = np.zeros(len(usual_most)), np.zeros(usual_most.shape)
        self.untried = 0.0

    def _sums(self, cells: Array, values: Array) -> Array:
        return np.bincount(cells, values, self._size)

    def weights(self, entering: Array, chances: Array) -> Array:
        """Within a cell, the rows of usual actions are scaled to stand for just the steps that take such."""
        episodes = self._episodes + self._sums(self._entering, entering)
        self.share = share = (episodes / self._rows)[self._here]
        is_rare = chances > self._usual_most
        rare, is_usual = (chances * is_rare).sum(axis=0), ~is_rare[self._taken]
        weights = share * chances[self._taken] / self._logged
        wanted = self._sums(self._here, self._mass * share * (1 - rare))
        found = self._sums(self._here, self._mass * weights * is_usual)
        weights *= np.where(is_usual, (wanted / np.where(found > 0, found, 1))[self._here], 1)
        self.departures += share * (1 - chances[self._taken])
        steps = share * self._mass
        self.actions += chances @ steps
        self.rare_steps += chances * is_rare * steps
        self.untried += max(steps.sum() - weights @ self._mass, 0)
        return weights

    def move(self, weights: Array) -> None:
        self._episodes = self._sums(self._after, weights)
