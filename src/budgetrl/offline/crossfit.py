"""The folds' scores, joined into estimates for a policy and for the logged practice."""

from collections.abc import Iterator
from typing import Generic, NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.model.steps import GOES_ON, TERMINATED
from budgetrl.offline.evidence import FEW_VISITS, Entries, Evidence, Fitted, Folds, Scores
from budgetrl.offline.intervals import Powers, margins

_SIDES = np.array([-1, 1])
_MOST_ROW_SHARE = 0.15  # An estimate that rests on a handful of rows is no evidence.


class Judgement(NamedTuple):
    """Per episode."""

    totals: Array  # (1 + M,)
    intervals: Array  # (2, 1 + M)
    logged: Array  # (1 + M,)
    gain_interval: Array
    is_inconclusive: bool  # whether the log has too little to say on the gain
    actions: Array  # (A,) steps, like the next two
    hardly_tried: float
    undecided: float
    logged_actions: Array


class _Fold(NamedTuple):
    firsts: Array  # (episodes,) each one's first row, among the fold's
    starts: Array  # (episodes, 1) whether it begins in the log
    logged: Array  # (episodes, 1 + M) totals, carried on to the horizon
    logged_weights: Array  # (rows,)
    logged_actions: Array  # (A,)


class _Summary(NamedTuple):
    """Sums over rows and entries."""

    weight: float
    payoffs: Array  # weighted
    weights: Array  # (2, 1 + M) the `Powers` of the weights on rows whose payoff was not known beforehand
    gain_weights: Array  # (2,) those of the differences from the practice's weights
    disagreement: Array  # (1 + M,) squared differences from the totals of another fold's policy
    actions: Array
    hardly_tried: float
    untried: float
    undecided: float


class CrossFit(Generic[Fitted]):
    def __init__(self, evidence: Evidence, folds: Folds[Fitted]) -> None:
        self.evidence, self.folds, rows = evidence, folds, evidence.rows
        first = np.flatnonzero(rows.step == 0).astype(np.int32)
        self._starts, self._episodes = Entries(first, rows.step[first], rows.state[first]), len(first)
        cuts = self._cuts()
        self._parts = [self._logged(fold, cuts) for fold in range(evidence.folds)]
        self._logged_mean = np.sum([part.logged.sum(axis=0) for part in self._parts], 0) / self._episodes

        # A payoff that never came may yet come, and 1 is the only size that there is to go by.
        low, high = rows.payoffs.min(axis=0), rows.payoffs.max(axis=0)
        low[1:], high[1:] = (
            np.fmin.reduce([low[1:], *evidence.known_costs]),
            np.fmax.reduce([high[1:], *evidence.known_costs]),
        )
        self._is_unknown = np.column_stack(
            [np.ones(len(evidence.actions), bool), np.isnan(evidence.known_costs)]
        )
        self.never_seen = (low == 0) & (high == 0) & self._is_unknown[: len(evidence.log.actions)].any(axis=0)
        self._step_range = np.array([low, high + self.never_seen])
        if low[0] == high[0] != 0:  # A reward that always came may yet fail.
            self._step_range[:, 0] = sorted([0, low[0]])
        several = self._step_range, evidence.horizon * self._step_range
        self._possible = np.array([np.minimum(*several)[0], np.maximum(*several)[1]])
        totals = [part.logged[part.starts[:, 0]] for part in self._parts if part.starts.any()]
        self._total_range = np.array(
            [
                np.min([each.min(axis=0) for each in totals], 0),
                np.max([each.max(axis=0) for each in totals], 0),
            ]
        )

    def _cuts(self) -> Entries:
        rows = self.evidence.rows
        last = np.flatnonzero(rows.is_last)
        began_here = rows.step[np.append(0, last[:-1] + 1)] == 0
        cut = last[
            began_here & (rows.step[last] < self.evidence.horizon - 1) & (rows.ending[last] != TERMINATED)
        ]
        state = rows.reached[cut]
        if (is_untold := rows.ending[cut] != GOES_ON).any():
            state[is_untold] = self.folds.states_after(cut[is_untold])
        return Entries(cut, rows.step[cut] + 1, state)

    def _logged(self, fold: int, cuts: Entries) -> _Fold:
        held, rows = self.evidence.held_out(fold), self.evidence.rows
        firsts = np.flatnonzero(np.roll(rows.is_last[held], 1)).astype(np.int32)
        starts = rows.step[held[firsts], None] == 0
        weights = starts[:, 0].astype(np.float32).repeat(np.diff(firsts, append=len(held)))
        part = _Fold(
            firsts,
            starts,
            np.add.reduceat(rows.payoffs[held], firsts) * starts,
            weights,
            np.bincount(rows.action[held], weights, len(self.evidence.actions)),
        )
        if not len(cuts.row):
            return part
        rest = self.folds.scores(fold, self.folds.practice(fold), cuts)
        totals = part.logged + self._by_episode(fold, firsts, rest, cuts)
        return part._replace(
            logged=totals,
            logged_weights=weights + rest.weights,
            logged_actions=part.logged_actions + rest.actions * len(rest.values),
        )

    def _by_episode(self, fold: int, firsts: Array, scores: Scores, entries: Entries) -> Array:
        totals, held = np.add.reduceat(scores.corrections, firsts), self.evidence.held_out(fold)
        own = entries.row[self.evidence.fold[entries.row] == fold]
        totals[held[firsts].searchsorted(own, "right") - 1] += scores.values
        return totals

    def judge(self, policies: list[Fitted]) -> Judgement:
        """Of their average, given a policy for each fold that was chosen without it."""
        count, parts = self._episodes, self._parts
        totals, summaries = zip(*self._summaries(policies), strict=True)
        summary = _Summary(*(np.sum(each, axis=0) for each in zip(*summaries, strict=True)))
        mean = np.sum([each.sum(axis=0) for each in totals], 0) / count
        gain = mean[0] - self._logged_mean[0]
        errors = Powers.of(
            (each - mean * part.starts) / count for each, part in zip(totals, parts, strict=True)
        )
        gain_errors = Powers.of(
            (each[:, 0] - part.logged[:, 0] - gain * part.starts[:, 0]) / count
            for each, part in zip(totals, parts, strict=True)
        )

        # Each fold's policy was chosen on the others' rows, so their errors move together as far as the
        # policies differ. This is the Efron–Stein bound on that covariance.
        shared = np.minimum((len(parts) - 1) / 2 * summary.disagreement / count**2, errors.squares)
        surprise = abs(self._step_range - (summary.payoffs / (summary.weight or 1)).clip(*self._step_range))
        row_share, gain_share = (
            Powers(*each).typical / count for each in (summary.weights, summary.gain_weights)
        )
        episodes = sum(len(part.firsts) for part in parts)
        sampling = margins(errors, shared, row_share * surprise, episodes)
        gain_sampling = margins(
            gain_errors, shared[0], np.full(2, gain_share * surprise[:, 0].max()), episodes
        )

        # An episode that takes a step for which no row stands could come to any total.
        mean, untried = mean.clip(*self._possible), min(summary.untried / count, 1)
        is_exact = (self.evidence.horizon == 1) & ~(summary.actions @ self._is_unknown).astype(bool)
        unknown = untried * ~is_exact * np.maximum(_SIDES[:, None] * (self._total_range - mean), 0)
        gain_interval = mean[0] - self._logged_mean[0] + _SIDES * (gain_sampling + unknown[:, 0])
        return Judgement(
            mean,
            (mean + _SIDES[:, None] * (sampling + unknown)).clip(*self._possible),
            self._logged_mean,
            gain_interval.clip(*(_SIDES * np.ptp(self._possible[:, 0]))),
            bool(
                unknown[:, 0].sum() > gain_sampling.sum()
                or row_share[0] > _MOST_ROW_SHARE
                or episodes < FEW_VISITS
                or untried > 0.5
            ),
            summary.actions / count,
            summary.hardly_tried / count,
            summary.undecided / count,
            np.sum([part.logged_actions for part in parts], 0) / count,
        )

    def _summaries(self, policies: list[Fitted]) -> Iterator[tuple[Array, _Summary]]:
        """With each fold's totals by episode."""
        for fold, (policy, part) in enumerate(zip(policies, self._parts, strict=True)):
            scores, held = self.folds.scores(fold, policy, self._starts), self.evidence.held_out(fold)
            other = policies[fold - 1]
            rival = scores if other is policy else self.folds.scores(fold, other, self._starts)
            weights, entries = scores.weights, len(scores.values)
            totals, others = (
                self._by_episode(fold, part.firsts, each, self._starts) for each in (scores, rival)
            )
            summary = _Summary(
                weights.sum(),
                weights @ self.evidence.rows.payoffs[held],
                np.array(Powers.of([weights[:, None] * self._is_unknown[self.evidence.rows.action[held]]])),
                np.array(Powers.of([abs(weights - part.logged_weights)])),
                Powers.of([totals - others]).squares,
                entries * scores.actions,
                entries * scores.hardly_tried,
                entries * scores.untried,
                entries * scores.undecided,
            )
            yield totals, summary
