"""Each fold's model of the logged practice, and what its predictions on the held-out rows show."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.actions import arm_count
from budgetrl.core.features import feature_columns
from budgetrl.core.spec import Spec, features_of
from budgetrl.models.fitting import basis_for, sorted_inputs, with_step
from budgetrl.offline.evidence import Evidence, check_randomization
from budgetrl.offline.featured.gaps import gaps_in
from budgetrl.policies.cautious import Gaps, Practice
from budgetrl.regression.predictor import Output, Predictor
from budgetrl.regression.regressor import Regression
from budgetrl.regression.response import Response

_MOST_ROWS, _RIVALS, _ROUNDS = 30_000, 3, 3
_CHUNK = 2**22  # rows × actions, at a time
_WORTH_IT = 2.0  # nats on held-out rows, without which the features do not count as guiding the practice
_FEW = 0.15  # A rule's model makes so few of a blind guess's errors, and only in so few rows.
_SHARPER = 20  # times the log odds


class Propensities:
    """Attributes: `practices`, one for each fold; `is_blind`, if the practice ignores the features; and
    `has_overlap`, false if they fix its action."""

    def __init__(self, spec: Spec, evidence: Evidence) -> None:
        self._spec, self._evidence, rows = spec, evidence, evidence.rows
        self._inputs, actions = with_step(spec, rows.state, rows.step), arm_count(spec.actions)
        rng = np.random.default_rng(evidence.seed)
        sample = rng.permutation(decisions := evidence.decisions())[:_MOST_ROWS]
        self._row_worth = 1 if evidence.log.groups is None else len(decisions) / len(rows.action)
        basis = basis_for(spec, self._inputs[sample])
        plain_inputs = min(basis.projection.spans[:, 0], default=None)  # No rule has a threshold in a vector.
        gaps = gaps_in(self._inputs[:, :plain_inputs], basis.is_category, rows.action, actions, sample)

        self.practices = [self._regressed(fold, gaps, rng) for fold in range(evidence.folds)]
        self._taken, likeliest = self._held_out(self.practices)
        check_randomization(evidence, self._taken, self._telltale)

        by_shares = Practice(Predictor.of(basis, actions, [Output(None, self._shares(gaps))]), gaps)
        plain = [by_shares] * evidence.folds
        taken, plain_likeliest = self._held_out(plain)
        advantage = self._row_worth * evidence.weight @ np.log(self._taken / taken)
        is_plain = advantage < _WORTH_IT or (evidence.log.randomized and rows.probability is None)
        self.is_blind = bool(is_plain) and not len(gaps.lacks)
        if is_plain:
            self.practices, self._taken, likeliest = plain, taken, plain_likeliest

        self.has_overlap = evidence.shows_chance or not self._is_a_rule(likeliest)
        if not self.has_overlap:
            self.practices = [
                Practice(each._replace(weights=_SHARPER * each.weights), gaps) for each, _ in self.practices
            ]

    def least_support(self, min_visits: int) -> Array:
        """(A,) half the least chance at which each action was still taken `min_visits` times.

        Where it is less likely than that, next to no rows could check a policy that takes it.
        """
        least = np.ones(arm_count(self._spec.actions))
        for action in range(len(least) * self.has_overlap):
            if len(chances := self._taken[self._evidence.rows.action == action]) >= min_visits:
                least[action] = np.partition(chances, min_visits - 1)[min_visits - 1] / 2
        return least

    def _regressed(self, fold: int, gaps: Gaps, rng: np.random.Generator) -> Practice:
        """One logistic regression of whether an action was taken, on the one that was and a few others."""
        evidence, actions = self._evidence, arm_count(self._spec.actions)
        chosen = rng.permutation(np.flatnonzero(evidence.training(fold)))[:_MOST_ROWS]
        features, action, others = self._inputs[chosen], evidence.rows.action[chosen], max(actions - 1, 1)
        rivals, basis = min(actions - 1, _RIVALS), basis_for(self._spec, features)
        shifts = (rng.integers(others, size=len(action)) + np.arange(rivals)[:, None]) % others
        asked = np.append(action, (action + 1 + shifts) % actions)

        is_open, order = ~gaps.lacking(features), np.argsort(asked, kind="stable")
        order = order[(is_open & (is_open.sum(axis=0) > 1))[asked[order], order % len(action)]]
        if not len(order):
            return Practice(Predictor.of(basis, actions, [Output(None)]), gaps)
        row, is_taken = order % len(action), order < len(action)
        weight = evidence.weight[chosen].astype(float)
        weight *= (
            weight.sum() / (weight @ weight) * others / actions
        )  # The last answer follows from the rest.
        weight = self._row_worth * weight[row] * np.where(is_taken, 1, others / rivals)
        inputs = sorted_inputs(self._spec, basis, features[row], asked[order], weight)
        fit = Regression(inputs, Response.binary(is_taken), {}, _ROUNDS)
        return Practice(Predictor.of(basis, actions, [Output(fit)]), gaps)

    def _chunks(self, rows: Array) -> list[Array]:
        return np.array_split(rows, len(rows) * arm_count(self._spec.actions) // _CHUNK + 1)

    def _shares(self, gaps: Gaps) -> Array:
        """(A,) how often each action was taken, of the rows in which it and some other were open."""
        evidence, (taken, offered) = self._evidence, np.zeros((2, arm_count(self._spec.actions)))
        for rows in self._chunks(np.arange(len(self._inputs))):
            is_open = ~gaps.lacking(self._inputs[rows])
            weight = evidence.weight[rows] * (is_open.sum(axis=0) > 1)
            taken += np.bincount(evidence.rows.action[rows], weight, len(taken))
            offered += is_open @ weight
        return taken / offered.clip(1e-30)

    def _held_out(self, practices: list[Practice]) -> Array:
        """(2, N) the chances of each row's action and of the likeliest, by the model that did not see it."""
        found, action = np.empty((2, len(self._inputs)), np.float32), self._evidence.rows.action
        for fold, practice in enumerate(practices):
            for rows in self._chunks(self._evidence.held_out(fold)):
                chances = practice.chances(self._inputs[rows])
                found[:, rows] = chances[action[rows], np.arange(len(rows))], chances.max(axis=0)
        return found

    def _is_a_rule(self, likeliest: Array) -> bool:
        """A rule's model errs seldom, and only at its boundary. Chance would show in all kinds of rows."""
        is_wrong, action = self._taken < likeliest, self._evidence.rows.action
        if not is_wrong.any():
            return bool(likeliest.mean() > 1 - _FEW)
        boundary = likeliest <= np.quantile(likeliest[is_wrong], 0.9)
        blind_errors = len(action) - np.bincount(action).max()
        return bool(is_wrong.sum() < _FEW * blind_errors and boundary.mean() < _FEW)

    def _telltale(self) -> str:
        """The input without which the predictions lose most."""
        rows = self._evidence.held_out(0)[:_MOST_ROWS]
        order, action = np.random.default_rng(0).permutation(len(rows)), self._evidence.rows.action[rows]
        columns = {
            f"the feature {name!r}": at for name, at in feature_columns(features_of(self._spec)).items()
        }
        columns |= {"the step": np.array([-1])} if self._spec.time_varying else {}
        kept = []
        for at in columns.values():
            shuffled = self._inputs[rows]
            shuffled[:, at] = shuffled[:, at][order]
            kept.append(np.log(self.practices[0].chances(shuffled)[action, np.arange(len(rows))]).sum())
        return [*columns][int(np.argmin(kept))]
