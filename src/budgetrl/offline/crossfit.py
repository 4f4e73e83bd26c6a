"""The folds' scores, joined into estimates for a policy and for the logged practice."""

from typing import Generic, NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.steps import GOES_ON, TERMINATED
from budgetrl.offline.evidence import CERTAIN, FEW_VISITS, Entries, Evidence, Fitted, Folds, Scores
from budgetrl.offline.intervals import Powers, margins

_SIDES = np.array([-1, 1])
_MOST_ROW_SHARE = 0.15  # An estimate that rests on a handful of rows is no evidence.


class Judgement(NamedTuple):
    """Per episode."""

    totals: Array  # (1 + M,)
    intervals: Array  # (2, 1 + M)
    logged: Array  # (1 + M,)
    gain: float
    gain_interval: Array
    gain_spread: float  # the standard deviation of one episode's score of the gain
    is_inconclusive: bool  # whether the log has too little to say on the gain
    untried: float  # the share of episodes with a step that no row stands for
    unrandomized: float  # the share of the policy's departures in rows that left other actions no chance
    actions: Array  # (A,) steps, like the next two
    hardly_tried: float
    undecided: float
    logged_actions: Array


class Baseline(NamedTuple):
    """What a gain is measured against."""

    totals: list[Array]  # for each fold, (episodes, 1 + M) times the sample weights
    weights: list[Array]  # for each fold, (rows,)
    untried: float
    objective: Array  # (1 + M,) how the differences in reward and costs count


class _Fold(NamedTuple):
    firsts: Array  # (episodes,) each one's first row, among the fold's
    weight: Array  # (episodes, 1) the sample weights
    starts: Array  # (episodes, 1) the same, but 0 for those that do not begin in the log
    group: Array | None  # (episodes,) numbered within the fold

    @classmethod
    def of(cls, evidence: Evidence, held: Array) -> "_Fold":
        firsts = np.flatnonzero(np.roll(evidence.rows.is_last[held], 1)).astype(np.int32)
        weight, group = evidence.weight[held[firsts], None], None
        if evidence.log.groups is not None:
            group = np.unique(evidence.cluster[held[firsts]], return_inverse=True)[1]
        return cls(firsts, weight, weight * (evidence.rows.step[held[firsts], None] == 0), group)

    @property
    def clusters(self) -> int:
        return len(self.firsts) if self.group is None else int(self.group.max()) + 1

    def by_cluster(self, values: Array) -> Array:
        """The sums of a value for each episode."""
        if self.group is None:
            return values
        sums = np.zeros((self.clusters, *values.shape[1:]))
        np.add.at(sums, self.group, values)
        return sums

    def rows_by_cluster(self, values: Array) -> Array:
        """The sums of (rows, K) values, times the sample weights."""
        return self.by_cluster(np.add.reduceat(values, self.firsts) * self.weight)


class _Summary(NamedTuple):
    """Sums over rows and entries."""

    weight: float
    payoffs: Array  # weighted
    weights: Array  # (2, levels, 1 + M) the `Powers` of the weights on payoffs that were not known beforehand
    gain_weights: Array  # (2, levels, 1) those of the differences from the baseline's weights
    disagreement: Array  # (1 + M,) squared differences from the totals of another fold's policy
    departures: float
    unrandomized: float
    actions: Array
    hardly_tried: float
    untried: float
    thin_payoffs: Array
    undecided: float


class CrossFit(Generic[Fitted]):
    def __init__(self, evidence: Evidence, folds: Folds[Fitted]) -> None:
        self.evidence, self.folds, rows = evidence, folds, evidence.rows
        first = np.flatnonzero(rows.step == 0).astype(np.int32)
        self._starts, self._episodes = Entries(first, rows.step[first], rows.state[first]), len(first)
        self._parts = [_Fold.of(evidence, evidence.held_out(fold)) for fold in range(evidence.folds)]
        cuts = self._cuts()
        totals, weights, actions = zip(*(self._logged(k, cuts) for k in range(evidence.folds)), strict=True)
        self._practice = Baseline([*totals], [*weights], 0.0, np.eye(rows.payoffs.shape[1])[0])
        self._logged_actions = np.sum(actions, axis=0) / self._episodes
        self._extremes, self._sizes = self._levels()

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
        begun = np.concatenate(
            [
                (each / part.weight)[part.starts[:, 0] > 0]
                for each, part in zip(totals, self._parts, strict=True)
            ]
        )
        self._total_range, self._rewards = (
            np.array([begun.min(axis=0), begun.max(axis=0)]),
            begun[:, 0].copy(),
        )

    def _untried_range(self, untried: float) -> Array:
        """(2, 1 + M) what this share of episodes might come to on average, if no rows stand for them.

        For costs, it is the log's extremes. For the reward, it is the mean of a tenth as many of the log's
        worst episodes, and of its best, so that one freak does not speak for a thousand.
        """
        bounds, count = self._total_range.copy(), int(untried * len(self._rewards) / 10)
        if count > 1:
            ends = np.partition(self._rewards, [count, -count])
            bounds[:, 0] = ends[:count].mean(), ends[-count:].mean()
        return bounds

    def _levels(self) -> tuple[Array, Array]:
        """For rows, and then for groups if there are any: how far the most extreme one pulls each payoff's
        sum down and up, as (levels, 2, 1 + M); and the (levels,) typical sums of their sample weights."""
        evidence, payoffs, weight = self.evidence, self.evidence.rows.payoffs, self.evidence.weight[:, None]
        if evidence.log.weights is None and evidence.log.groups is None:  # The range of the payoffs says all.
            return np.zeros((1, 2, payoffs.shape[1])), np.ones(1)
        pulls = np.column_stack([payoffs - np.average(payoffs, 0, evidence.weight), np.ones(len(payoffs))])
        levels = [weight * pulls]
        if evidence.log.groups is not None:
            by_fold = (
                part.rows_by_cluster(pulls[evidence.held_out(k)]) for k, part in enumerate(self._parts)
            )
            levels.append(np.concatenate([*by_fold]))
        extremes = np.array([[-each.min(axis=0), each.max(axis=0)] for each in levels])
        return extremes[..., :-1], np.array([np.average(each[:, -1], 0, each[:, -1]) for each in levels])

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

    def _logged(self, fold: int, cuts: Entries) -> tuple[Array, Array, Array]:
        """The practice's totals, carried on to the horizon; its rows' weights; and its (A,) steps."""
        held, rows, part = self.evidence.held_out(fold), self.evidence.rows, self._parts[fold]
        weights = (part.starts[:, 0] > 0).astype(np.float32).repeat(np.diff(part.firsts, append=len(held)))
        totals = np.add.reduceat(rows.payoffs[held], part.firsts) * part.starts
        actions = np.bincount(
            rows.action[held], weights * self.evidence.weight[held], len(self.evidence.actions)
        )
        if not len(cuts.row):
            return totals, weights, actions
        rest = self.folds.scores(fold, self.folds.practice(fold), cuts)
        entering = self.evidence.weight[cuts.row[self.evidence.fold[cuts.row] == fold]].sum(dtype=float)
        return (
            totals + self._by_episode(fold, rest, cuts),
            weights + rest.weights,
            actions + rest.actions * entering,
        )

    def _by_episode(self, fold: int, scores: Scores, entries: Entries) -> Array:
        """Times the sample weights."""
        part, held = self._parts[fold], self.evidence.held_out(fold)
        totals, own = (
            np.add.reduceat(scores.corrections, part.firsts),
            entries.row[self.evidence.fold[entries.row] == fold],
        )
        totals[held[part.firsts].searchsorted(own, "right") - 1] += scores.values
        return totals * part.weight

    def baseline(self, mixtures: list[list[tuple[float, Fitted]]], prices: Array) -> Baseline:
        """Given for each fold some policies, and the share of the episodes that each plays."""
        totals, weights, untried = [], [], 0.0
        for fold, mixture in enumerate(mixtures):
            scored = [(share, self.folds.scores(fold, policy, self._starts)) for share, policy in mixture]
            scores = Scores._make(
                sum(share * each[k] for share, each in scored) for k in range(len(Scores._fields))
            )
            totals.append(self._by_episode(fold, scores, self._starts))
            weights.append(scores.weights)
            untried += scores.untried * self._parts[fold].starts.sum(dtype=float) / self._episodes
        return Baseline(totals, weights, untried, np.append(1, -prices))

    def judge(self, policies: list[Fitted], baseline: Baseline | None = None) -> Judgement:
        """Of their average, given a policy for each fold that was chosen without it.

        The gain is over the practice, unless there is another `baseline`.
        """
        count, parts, baseline = self._episodes, self._parts, baseline or self._practice
        totals, summaries = zip(
            *(self._summary(k, policies, baseline) for k in range(len(parts))), strict=True
        )
        summary = _Summary(*(np.sum(each, axis=0) for each in zip(*summaries, strict=True)))
        mean, rival, logged = (
            np.sum([each.sum(axis=0) for each in by_fold], 0) / count
            for by_fold in (totals, baseline.totals, self._practice.totals)
        )
        errors = Powers.of(
            part.by_cluster(each - mean * part.starts) / count
            for each, part in zip(totals, parts, strict=True)
        )
        gains = [
            (own - other - (mean - rival) * part.starts) @ baseline.objective
            for own, other, part in zip(totals, baseline.totals, parts, strict=True)
        ]
        gain_errors = Powers.of(
            part.by_cluster(each) / count for each, part in zip(gains, parts, strict=True)
        )
        gain_variance = sum(
            each @ (each / part.weight[:, 0]) for each, part in zip(gains, parts, strict=True)
        )

        # Each fold's policy was chosen on the others' rows, so their errors move together as far as the
        # policies differ. This is the Efron–Stein bound on that covariance.
        shared = np.minimum((len(parts) - 1) / 2 * summary.disagreement / count**2, errors.squares)
        surprise = abs(self._step_range - (summary.payoffs / (summary.weight or 1)).clip(*self._step_range))
        surprise = np.maximum(surprise * self.evidence.weight.min(), self._extremes)
        row_share, gain_share = (
            Powers(*each).typical[:, None] / count for each in (summary.weights, summary.gain_weights)
        )
        if not self.folds.has_overlap:  # A copy of a rule may part from it in cases that no row shows.
            gain_share = gain_share.clip(1 / count)
        clusters = sum(part.clusters for part in parts)
        sampling = margins(errors, shared, (row_share * surprise).max(axis=0), clusters)
        gain_sampling = margins(
            gain_errors, shared[0], np.full(2, (gain_share * surprise)[..., 0].max()), clusters
        )

        # An episode with a step that no row stands for could come to any total, whatever the model claims.
        mean, untried = mean.clip(*self._possible), min(summary.untried / count, 1)
        is_exact = (self.evidence.horizon == 1) & ~(summary.actions @ self._is_unknown).astype(bool)
        bounds, claimed = self._untried_range(untried), [mean]
        if self.evidence.horizon == 1 and summary.hardly_tried > 0:
            claimed.append(summary.thin_payoffs / summary.hardly_tried)
        room = np.max([_SIDES[:, None] * (bounds - each) for each in claimed], axis=0).clip(0)
        unknown = untried * ~is_exact * room
        rival_unknown = min(baseline.untried, 1) * np.maximum(
            _SIDES * (self._total_range[:, 0] - rival[0]), 0
        )
        gain = float((mean - rival) @ baseline.objective)
        gain_interval = gain + _SIDES * (gain_sampling + unknown[:, 0] + rival_unknown[::-1])
        return Judgement(
            mean,
            (mean + _SIDES[:, None] * (sampling + unknown)).clip(*self._possible),
            logged,
            gain,
            gain_interval.clip(*(_SIDES * np.ptp(self._possible[:, 0]))),
            float(np.sqrt(gain_variance / count)),
            bool(
                unknown[:, 0].sum() > gain_sampling.sum()
                or (row_share[:, 0, 0] * self._sizes).max() > _MOST_ROW_SHARE
                or clusters < FEW_VISITS
            ),
            untried,
            summary.unrandomized / max(summary.departures, 1e-9),
            summary.actions / count,
            summary.hardly_tried / count,
            summary.undecided / count,
            self._logged_actions,
        )

    def _summary(self, fold: int, policies: list[Fitted], baseline: Baseline) -> tuple[Array, _Summary]:
        """With the fold's totals by episode."""
        rows, part, held = self.evidence.rows, self._parts[fold], self.evidence.held_out(fold)
        scores, other = self.folds.scores(fold, policies[fold], self._starts), policies[fold - 1]
        rival = scores if other is policies[fold] else self.folds.scores(fold, other, self._starts)
        totals, others = (self._by_episode(fold, each, self._starts) for each in (scores, rival))
        weights, mass, entries = scores.weights, self.evidence.weight[held], part.starts.sum(dtype=float)

        def powers(by_row: Array) -> Array:
            """(2, levels, K). A group's weight is the mean of its rows'."""
            levels = [by_row]
            if part.group is not None:
                levels.append(part.rows_by_cluster(by_row) / part.rows_by_cluster(np.ones((len(held), 1))))
            return np.stack([Powers.of([abs(each)]) for each in levels], axis=1)

        departures = scores.departures * mass
        return totals, _Summary(
            float(weights @ mass),
            (weights * mass) @ rows.payoffs[held],
            powers(weights[:, None] * self._is_unknown[rows.action[held]]),
            powers((weights - baseline.weights[fold])[:, None]),
            Powers.of([part.by_cluster(totals - others)]).squares,
            departures.sum(),
            0.0 if rows.probability is None else departures @ (rows.probability[held] > CERTAIN),
            entries * scores.actions,
            entries * scores.hardly_tried,
            entries * scores.untried,
            entries * scores.thin_payoffs,
            entries * scores.undecided,
        )
