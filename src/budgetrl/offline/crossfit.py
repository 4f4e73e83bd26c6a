"""Cross-fitting: each fold's policy is chosen on the other folds' rows, and scored on its own.

A score is doubly robust: the model's value of the policy, plus the model's errors in the held-out rows, each
weighted by how many of the policy's steps that row stands for.
"""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar, cast, runtime_checkable

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.floors import Floors
from budgetrl.core.log import by_row
from budgetrl.core.request import GOES_ON, TERMINATED
from budgetrl.offline.evidence import CERTAIN, Evidence, goes_by_step
from budgetrl.offline.intervals import Extremes, Judgement, Powers, Score, Usage, judgement
from budgetrl.planning.search import Mixture
from budgetrl.policies.policy import Policy

HURDLE = 0.5  # standard errors, by which an action must beat the logged practice to replace it
Fitted = TypeVar("Fitted")


class Support(NamedTuple):
    """Which actions a fitted policy may favour."""

    min_visits: int
    is_lifted: bool  # for actions that the limit needs
    reach: float = 0.0  # the most episodes, as a share, in which it may go where no rows could check it


class Entries(NamedTuple):
    """Where episodes come under a policy: at their start, or where the log cut them off."""

    row: Array  # one of the episode's, rising
    step: Array
    state: Array

    def take(self, chosen: Array) -> "Entries":
        return Entries(*(each[chosen] for each in self))


class FoldScore(NamedTuple):
    """A policy on one fold's n rows. The arrays are yet to be multiplied by the sample weights."""

    values: Array  # (the fold's entries, 1 + M) by the model of the other folds
    weights: Array  # (n,) how many of the policy's steps each row stands for
    corrections: Array  # (n, 1 + M) the model's error in each row, times its weight
    departures: Array  # (n,) how many of the policy's steps in each row's state take another action
    usage: Usage  # per entry
    cost_bounds: Array | None = None  # (n, M) the policy's mean bound, in episodes of one step


class Folds(Protocol[Fitted]):
    """What each kind of log must do. `Fitted` is the form in which it holds a policy."""

    has_overlap: bool  # false if the state fixes the logged action
    leeway: float  # times the standard error, for what its weights leave of the model's bias
    may_reach: bool  # whether its model can say anything of actions where they were not logged

    def best(self, fold: int, aims: Array, floors: Floors, support: Support) -> tuple[Fitted, Mixture]:
        """The cautious optimum of the other folds' model at (M,) `aims`, or the nearest; and its figures."""

    def least_costs(self, limits: Array, support: Support) -> Array | None:
        """None if some policy seems to meet the limits."""

    def score(self, fold: int, policy: Fitted, entries: Entries) -> FoldScore: ...

    def mixing_effect(self, policies: Sequence[Fitted]) -> Array | float:
        """(1 + M,) by how much the totals of their `averaged` policy exceed the mean of their own."""

    def averaged(self, policies: Sequence[Fitted]) -> Policy: ...


@runtime_checkable
class FixedActionFolds(Folds[Fitted], Protocol[Fitted]):
    """For a log in which all rows have the same actions. Only such a log may have several steps."""

    def residuals(self) -> Array:
        """(N, 1 + M) each row's payoffs, less what a model expects of them."""

    def practice(self, fold: int) -> Fitted: ...

    def blind(self, chances: Array) -> Fitted:
        """The policy that has these (A,) chances in every state."""

    def blind_totals(self, fold: int, chances: Array) -> Array:
        """(K, 1 + M) by the other folds' model, for (K, A) such chances."""

    def states_after(self, rows: Array) -> Array:
        """Likely next states, for rows that do not show theirs."""


class CrossFit(Generic[Fitted]):
    def __init__(self, evidence: Evidence, kind: Callable[[Evidence], Folds[Fitted]]) -> None:
        folds = kind(evidence)
        may_vary = evidence.horizon > 1 and not evidence.time_varying
        if may_vary and goes_by_step(evidence, cast(FixedActionFolds[Fitted], folds).residuals()):
            note = "The outcomes plainly depend on the step, so they are modelled as by time_varying=True."
            folds = kind(evidence := evidence._replace(time_varying=True, notes=[*evidence.notes, note]))
        self.evidence, self.folds = evidence, folds
        first = np.flatnonzero(evidence.rows.step == 0).astype(np.int32)
        self._starts = Entries(first, evidence.rows.step[first], evidence.rows.state[first])
        self.practice = self._logged()
        self.extremes = Extremes(evidence, self.practice)

    def score(self, policies: Sequence[Fitted]) -> Score:
        """Their mean, given a policy for each fold that was chosen without it."""
        score = self.score_mixtures([[(1.0, each)] for each in policies])
        disagreement = np.zeros(score.totals.shape[1])
        for fold, policy in enumerate(policies):
            if (other := policies[fold - 1]) is not policy:
                episodes, totals = self._totals(
                    fold, self.folds.score(fold, other, self._starts), self._starts
                )
                differences = self.evidence.by_cluster(score.totals[episodes] - totals, episodes)
                disagreement += Powers.of(differences).squares
        # The folds' errors move together as far as their policies differ. This is the Efron–Stein bound.
        return score._replace(covariance=(len(policies) - 1) / 2 * disagreement)

    def score_averaged(self, policies: Sequence[Fitted]) -> Score:
        """Of the one policy that `Folds.averaged` makes of them."""
        score, effect = self.score(policies), self.folds.mixing_effect(policies)
        return score._replace(
            totals=score.totals + effect * self.evidence.starts[:, None], model_error=effect
        )

    def score_mixtures(
        self, mixtures: list[list[tuple[float, Fitted]]], entries: Entries | None = None
    ) -> Score:
        """Given for each fold some policies, and the share of the episodes that each plays."""
        evidence, rows, entries = self.evidence, self.evidence.rows, entries or self._starts
        totals = np.zeros((len(evidence.firsts), rows.payoffs.shape[1]))
        weights, usages, departures, unrandomized = np.zeros(len(rows.step), np.float32), [], 0.0, 0.0
        bounds = None
        for fold, mixture in enumerate(mixtures):
            held = evidence.held_out(fold)
            entering = evidence.weight[entries.row[evidence.fold[entries.row] == fold]].sum(dtype=float)
            for share, policy in mixture:
                found = self.folds.score(fold, policy, entries)
                episodes, own = self._totals(fold, found, entries)
                totals[episodes] += share * own
                weights[held] += share * found.weights
                if found.cost_bounds is not None:
                    bounds = np.zeros(rows.payoffs[:, 1:].shape) if bounds is None else bounds
                    bounds[held] += share * found.cost_bounds
                usages.append([share * entering / len(self._starts.row) * each for each in found.usage])
                departures += (departed := share * found.departures * evidence.weight[held]).sum()
                if rows.probability is not None:
                    unrandomized += float(departed @ (rows.probability[held] > CERTAIN))
        usage = Usage._make(map(sum, zip(*usages, strict=True)))
        unrandomized /= max(departures, 1e-9)
        return Score(totals, weights, usage, unrandomized, np.zeros(totals.shape[1]), cost_bounds=bounds)

    def judge(self, score: Score, rival: Score | None = None, prices: Array | None = None) -> Judgement:
        """The gain is over the practice, or over a `rival`. With (M,) `prices`, the costs count in it too."""
        objective = np.append(1, np.zeros(len(self.evidence.log.cost_names)) if prices is None else -prices)
        rival, folds = rival or self.practice, self.folds
        return judgement(self.extremes, score, rival, objective, folds.has_overlap, folds.leeway)

    def errors_of(self, score: Score, floors: Floors) -> Array:
        """(K,) the standard errors of the signed costs, in which the noise of reward and cost may cancel."""
        signed, count = floors.signed_costs(score.totals), self.evidence.log.episodes
        deviations = signed - signed.sum(axis=0) / count * self.evidence.starts[:, None]
        return np.sqrt(Powers.of(self.evidence.by_cluster(deviations)).squares) / count

    def _totals(self, fold: int, found: FoldScore, entries: Entries) -> tuple[Array, Array]:
        """The fold's episodes, and their totals times their sample weights."""
        evidence = self.evidence
        episodes = np.flatnonzero(evidence.fold[evidence.firsts] == fold)
        firsts, entered = evidence.firsts[episodes], entries.row[evidence.fold[entries.row] == fold]
        totals = np.add.reduceat(found.corrections, evidence.held_out(fold).searchsorted(firsts))
        totals[firsts.searchsorted(entered, "right") - 1] += found.values
        return episodes, totals * evidence.weight[firsts, None]

    def _logged(self) -> Score:
        """The practice, as the episodes that begin in the log show it, carried on to the horizon."""
        evidence, rows, starts = self.evidence, self.evidence.rows, self.evidence.starts
        totals = np.add.reduceat(rows.payoffs, evidence.firsts) * starts[:, None]
        is_counted = by_row(evidence.log, starts > 0)
        weights = is_counted.astype(np.float32)
        steps = np.bincount(rows.action, weights * evidence.weight, len(evidence.actions))
        actions = steps / len(self._starts.row)
        is_cut = is_counted & rows.is_last & (rows.step < evidence.horizon - 1) & (rows.ending != TERMINATED)
        if len(cut := np.flatnonzero(is_cut)):
            state, folds = rows.reached[cut], cast(FixedActionFolds[Fitted], self.folds)
            if (is_untold := rows.ending[cut] != GOES_ON).any():
                state[is_untold] = folds.states_after(cut[is_untold])
            practices = [[(1.0, folds.practice(fold))] for fold in range(evidence.folds)]
            rest = self.score_mixtures(practices, Entries(cut, rows.step[cut] + 1, state))
            totals, weights = totals + rest.totals, weights + rest.weights
            actions = actions + rest.usage.actions
        nothing = np.zeros(totals.shape[1])
        return Score(totals, weights, Usage(actions, 0.0, 0.0, nothing), 0.0, nothing)
