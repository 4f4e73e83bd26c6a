"""The gain over the rule, with an interval that may be looked at as often as one likes.

Only episodes in which the two would differ count. One that the learner took, with predictions m_L and m_B,
adds (m_L − m_B) + (y − m_L). One that the rule took, where the learner's share was p, adds
−(y − m_B)·p ÷ (1 − p). The sum is unbiased whatever the predictions are, and good ones make it less noisy.

The interval is the asymptotic confidence sequence of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas (2024).
Its variance is taken between groups of keys, with room for one more outcome like the most extreme so far.
"""

import math
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from budgetrl.base.checks import Array
from budgetrl.core.verdicts import LOSS, UNKNOWN, UNPROVEN
from budgetrl.launch.assignment import GROUPS, Episode

_LEVEL = 0.05
_TUNED_AT, _LATEST_TUNING = 0.12, 3000  # of the run, which makes it narrowest at the end; and in episodes
_FEWEST_GROUPS = 20  # on each side
_KNOWN, _ALL = range(2)


class Gain(TypedDict):
    reward: float | None
    interval: list[float] | None
    costs: dict[str, float | None]
    verdict: str
    against: str


def standard_errors(episodes: float, planned: int) -> float:
    """How many an interval must reach to each side, so that it holds at every look."""
    ratio = max(episodes, 1) / min(_TUNED_AT * planned, _LATEST_TUNING)
    return math.sqrt((1 + 1 / ratio) * math.log((1 + ratio) / _LEVEL**2))


def verdict_of(interval: list[float], if_gained: str) -> str:
    return if_gained if interval[0] > 0 else LOSS if interval[1] < 0 else UNPROVEN


def no_gain(cost_names: list[str], against: str) -> Gain:
    costs = dict.fromkeys(cost_names)
    return {"reward": None, "interval": None, "costs": costs, "verdict": UNKNOWN, "against": against}


class GainSums(NamedTuple):
    """By group and by kind: the rule's or the learner's, free or paid. An unknown reward is taken to be like
    the known ones of its kind."""

    residuals: Array  # (GROUPS, 4, 1 + M) weighted
    weights: Array  # (GROUPS, 4, 2) of those whose reward is _KNOWN, and of _ALL
    predicted: Array  # (1 + M,) Σ (m_L − m_B) over the learner's
    largest: Array  # (1 + M,) residual
    squared_weights: Array  # (1,) of the rule's

    @classmethod
    def empty(cls, costs: int) -> "GainSums":
        by_group = np.zeros((GROUPS, 4, 1 + costs)), np.zeros((GROUPS, 4, 2))
        return cls(*by_group, np.zeros(1 + costs), np.zeros(1 + costs), np.zeros(1))

    def add(self, episode: Episode, sign: int) -> None:
        """With a `sign` of −1, it takes an episode back."""
        each, totals = episode.assignment, episode.totals
        weight = 1.0 if each.is_learners else each.share / (1 - each.share)
        place = each.group, 2 * each.is_learners + any(totals[1:])
        residuals, weights = self.residuals[place], self.weights[place]
        for i, (total, of_learner, of_rule) in enumerate(
            zip(totals, each.of_learner, each.of_rule, strict=True)
        ):
            residual = total - of_learner if each.is_learners else of_rule - total
            if each.is_learners:
                self.predicted[i] += sign * (of_learner - of_rule)
            if weight and (i or not episode.unknown):
                residuals[i] += sign * weight * residual
                self.largest[i] = max(self.largest[i], abs(residual))
        weights[_KNOWN] += sign * weight * (not episode.unknown)
        weights[_ALL] += sign * weight
        self.squared_weights[0] += sign * weight**2 * (not each.is_learners)

    def totals(self) -> tuple[Array, Array | None]:
        """The (1 + M,) differences over the learner's episodes, and once that can be told, their errors."""
        known, every = self.weights.sum(axis=0).T
        scale = np.ones(self.residuals.shape[1:])
        scale[:, 0] = every / np.where(known > 1e-9, known, np.inf)
        by_group = np.einsum("gki,ki->gi", self.residuals, scale)
        totals = self.predicted + by_group.sum(axis=0)
        by_side = self.weights[..., _KNOWN].reshape(GROUPS, 2, 2).sum(axis=2)
        if (groups := np.count_nonzero(by_side > 1e-9, axis=0).min()) < _FEWEST_GROUPS:
            return totals, None
        sizes = self.weights[..., _ALL].sum(axis=1)
        deviations = by_group - np.outer(sizes / sizes.sum(), by_group.sum(axis=0))
        heaviest = max(self.squared_weights.item() / every[:2].sum(), 1) * scale.max(axis=0)
        variances = (deviations**2).sum(axis=0) * groups / (groups - 3) + (heaviest * self.largest) ** 2
        return totals, np.sqrt(variances)
