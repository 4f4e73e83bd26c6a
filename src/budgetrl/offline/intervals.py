"""95% intervals for the mean of episodes' scores, which stay honest when events are rare or tails are heavy.

    margin = √(t²·variance + (3·unseen)²) + (1.45·Σe³/Σe² on the side of the longer tail) + untried

The e are the clusters' parts of the estimate's error. `unseen` is how far one more extreme row or group would
move the estimate: for a count of rare events, this gives nearly the exact Poisson interval. `untried` allows
for the episodes that have a step for which no row stands, whatever the model claims of them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from budgetrl.base.checks import Array
from budgetrl.offline.evidence import FEW_VISITS, Evidence

Z = 1.96
_SKEW = (2 * Z**2 + 1) / 6  # Cornish–Fisher, for a studentised mean
_UNSEEN = 3.0  # the rule of three: so many events could well have been missed
_MOST_ROW_SHARE = 0.15  # An estimate that rests on a handful of rows is no evidence.
_SIDES = np.array([-1, 1])


class Usage(NamedTuple):
    """A policy's steps per episode."""

    actions: Array  # (A,)
    hardly_tried: float  # that take a seldom logged action, beyond its logged share
    untried: float  # that no row stands for
    thin_payoffs: Array  # (1 + M,) what the model expects of those that are hardly tried
    undecided: float = 0.0  # in states for which the policy has no action


class Score(NamedTuple):
    """A policy on a log of N rows."""

    totals: Array  # (episodes, 1 + M) times the sample weights
    weights: Array  # (N,) how many of the policy's steps each row stands for
    usage: Usage
    unrandomized: float  # the share of its departures from the log in rows that left other actions no chance
    covariance: Array  # (1 + M,) at most, of the folds' sums of totals
    model_error: Array | float = 0.0  # (1 + M,) the standard error of a part of the mean that no rows check
    cost_bounds: Array | None = None  # (N, M) the most that it can cost in each row, or NaN for unknown


class Judgement(NamedTuple):
    """Per episode."""

    totals: Array  # (1 + M,)
    intervals: Array  # (2, 1 + M)
    gain: float
    gain_interval: tuple[float, float]
    gain_spread: float  # the standard deviation of one episode's score of the gain
    is_inconclusive: bool  # whether the log has too little to say on the gain


class Powers(NamedTuple):
    """Sums over the first axis."""

    squares: Array
    cubes: Array

    @classmethod
    def of(cls, terms: Array) -> "Powers":
        squares = np.einsum("n...,n...->...", terms, terms, dtype=float)
        return cls(squares, np.einsum("n...,n...,n...->...", terms, terms, terms, dtype=float))

    @property
    def typical(self) -> Array:
        """The size, with its sign, of the terms that make up most of the variance."""
        return self.cubes / np.where(self.squares > 0, self.squares, np.inf)


class Extremes:
    """How low and how high a log's payoffs may come out. Each range is (2, 1 + M).

    Attributes:
        is_unknown: (A, 1 + M) the payoffs that are not known beforehand.
        never_seen: (1 + M,) those of them that were always 0.
        of_step, possible, of_episode: the ranges of a step, of any episode, and of the log's own episodes.
        pulls: (levels, 2, 1 + M) how far the most extreme row pulls a sum down and up; then so for groups.
        sizes: (levels,) the typical sample weight of a row, and of a group.
    """

    def __init__(self, evidence: Evidence, practice: Score) -> None:
        self.evidence, payoffs, known = evidence, evidence.rows.payoffs, evidence.known_costs
        self.is_unknown = np.column_stack([np.ones(len(known), bool), np.isnan(known)])
        low, high = payoffs.min(axis=0), payoffs.max(axis=0)
        low[1:], high[1:] = np.fmin.reduce([low[1:], *known]), np.fmax.reduce([high[1:], *known])
        self.never_seen = (low == 0) & (high == 0) & self.is_unknown[: len(evidence.log.actions)].any(axis=0)
        # A payoff that never came may yet come, and 1 is the only size that there is to go by.
        self.of_step = np.array([low, high + self.never_seen])
        if low[0] == high[0] != 0:  # A reward that always came may yet fail.
            self.of_step[:, 0] = sorted([0, low[0]])
        several = self.of_step, evidence.horizon * self.of_step
        self.possible = np.array([np.minimum(*several)[0], np.maximum(*several)[1]])
        has_begun = evidence.starts > 0
        totals = practice.totals[has_begun] / evidence.starts[has_begun, None]
        self.of_episode = np.array([totals.min(axis=0), totals.max(axis=0)])
        self._rewards = totals[:, 0].copy()

        self.pulls, self.sizes = np.zeros((1, 2, payoffs.shape[1])), np.ones(1)
        if (
            evidence.log.weights is not None or evidence.log.groups is not None
        ):  # Otherwise `of_step` says all.
            rows = np.column_stack([payoffs - np.average(payoffs, 0, evidence.weight), np.ones(len(payoffs))])
            levels = [rows * evidence.weight[:, None]]
            levels += [] if evidence.log.groups is None else [evidence.by_group(rows)]
            self.pulls = np.array([[-each.min(axis=0), each.max(axis=0)] for each in levels])[..., :-1]
            self.sizes = np.array([np.average(each[:, -1], 0, each[:, -1]) for each in levels])

    def surprises(self, weights: Array) -> Array:
        """Like `pulls`, for a row or a group that was never seen, under a policy's (N,) weights."""
        evidence, mass = self.evidence, weights * self.evidence.weight
        mean = (mass @ evidence.rows.payoffs / (mass.sum(dtype=float) or 1)).clip(*self.of_step)
        return np.maximum(abs(self.of_step - mean) * evidence.weight.min(), self.pulls)

    def shares(self, weights: Array) -> Array:
        """(levels, 1, K) the part of the estimate that a typical row has, and a group, for (N, K) weights."""
        evidence, levels = self.evidence, [weights]
        if evidence.log.groups is not None:  # A group's weight is the mean of its rows'.
            levels.append(evidence.by_group(weights) / evidence.by_group(np.ones((len(weights), 1))))
        return np.array([Powers.of(abs(each)).typical[None] for each in levels]) / evidence.log.episodes

    def untried_margins(self, usage: Usage, mean: Array) -> Array:
        """(2, 1 + M) for the episodes that no rows stand for.

        They may cost anything that the log's did. They may earn the mean of a tenth as many of its worst
        episodes, or of its best, so that one freak does not speak for a thousand.
        """
        share, is_one_step = min(usage.untried, 1), self.evidence.horizon == 1
        bounds, claimed = self.of_episode.copy(), [mean]
        if (count := int(share * len(self._rewards) / 10)) > 1:
            ends = np.partition(self._rewards, [count, -count])
            bounds[:, 0] = ends[:count].mean(), ends[-count:].mean()
        if is_one_step and usage.hardly_tried > 0:
            claimed.append(usage.thin_payoffs / usage.hardly_tried)
        room = np.max([_SIDES[:, None] * (bounds - each) for each in claimed], axis=0).clip(0)
        is_exact = is_one_step & ~(usage.actions @ self.is_unknown).astype(bool)
        return share * ~is_exact * room


def judgement(
    extremes: Extremes, score: Score, rival: Score, objective: Array, has_overlap: bool, leeway: float
) -> Judgement:
    """The gain is the difference from the `rival`, with (1 + M,) weights `objective` on the payoffs."""
    evidence, count, starts = extremes.evidence, extremes.evidence.log.episodes, extremes.evidence.starts
    mean, rival_mean = score.totals.sum(axis=0) / count, rival.totals.sum(axis=0) / count
    errors = Powers.of(evidence.by_cluster(score.totals - mean * starts[:, None]) / count)
    gains = score.totals @ objective - rival.totals @ objective - (mean - rival_mean) @ objective * starts
    gain_errors = Powers.of(evidence.by_cluster(gains) / count)
    variance = np.minimum(score.covariance / count**2, errors.squares) + score.model_error**2
    clusters = evidence.cluster.max() + 1

    surprises = extremes.surprises(score.weights)
    shares = extremes.shares(score.weights[:, None] * extremes.is_unknown[evidence.rows.action])
    gain_shares = extremes.shares((score.weights - rival.weights)[:, None])
    if not has_overlap:  # A copy of a rule may part from it in cases that no row shows.
        gain_shares = gain_shares.clip(1 / count)
    sampling = _margins(
        errors, variance + leeway**2 * errors.squares, (shares * surprises).max(axis=0), clusters
    )
    gain_unseen = np.full(2, (gain_shares * surprises)[..., 0].max())
    gain_variance = variance[0] + leeway**2 * gain_errors.squares
    gain_sampling = _margins(gain_errors, gain_variance, gain_unseen, clusters)

    possible = extremes.possible.copy()
    if score.cost_bounds is not None:
        possible[1, 1:] = np.fmin(possible[1, 1:], _highest_mean(evidence, score.cost_bounds, clusters))
    mean = mean.clip(*possible)
    untried = extremes.untried_margins(score.usage, mean)
    rival_room = np.maximum(_SIDES * (extremes.of_episode[:, 0] - rival_mean[0]), 0)
    gain, widest = float((mean - rival_mean) @ objective), np.ptp(extremes.possible[:, 0])
    gain_margins = gain_sampling + untried[:, 0] + min(rival.usage.untried, 1) * rival_room[::-1]
    low, high = (gain + _SIDES * gain_margins).clip(-widest, widest).tolist()
    is_thin = clusters < FEW_VISITS or (shares[:, 0, 0] * extremes.sizes).max() > _MOST_ROW_SHARE
    return Judgement(
        totals=mean,
        intervals=(mean + _SIDES[:, None] * (sampling + untried)).clip(*possible),
        gain=gain,
        gain_interval=(low, high),
        gain_spread=float(np.sqrt(gains @ (gains / evidence.weight[evidence.firsts]) / count)),
        is_inconclusive=bool(is_thin or untried[:, 0].sum() > gain_sampling.sum()),
    )


def _highest_mean(evidence: Evidence, bounds: Array, clusters: int) -> Array:
    """(M,) the upper end of the interval for the mean of (N, M) known bounds, which need no weights."""
    mean = np.average(bounds, 0, evidence.weight)
    errors = Powers.of(evidence.by_cluster((bounds - mean) * evidence.weight[:, None]) / len(bounds))
    return mean + _margins(errors, 0 * mean, np.zeros((2, len(mean))), clusters)[1]


def _margins(errors: Powers, further_variance: Array, unseen: Array, clusters: int) -> Array:
    """(2, …) how far the truth may lie below and above an estimate, by chance alone."""
    if clusters < 2:
        return np.full(unseen.shape, np.inf)
    variance = (errors.squares + further_variance) * clusters / (clusters - 1)
    skew = _SKEW * np.maximum([-errors.typical, errors.typical], 0)
    return np.sqrt(stdtrit(clusters - 1, 0.975) ** 2 * variance + (_UNSEEN * unseen) ** 2) + skew
