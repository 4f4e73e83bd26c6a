"""The floor on losses. docs/guarantee.md proves it, in these symbols.

The *slack* is the run's expected reward so far, less 1 − α of the rule's. Each of K stakes λ turns an
episode's total reward y into a factor F, such that F·exp(−λ·that episode's slack) has a mean of at most 1:

    the learner's   F = exp(λ(m_L − (1 − α)m_B)) · (1 + λ(y − m_L))
    the rule's      F = exp(λα·m_B) · (1 + λα(y − m_B) − p·C(y)) ÷ (1 − p)

Here p is the learner's share, m_L and m_B are predictions, and C is the chord of exp(λ(y − m_B)) over the
range of y. By Ville's inequality, with 95% confidence and at every moment,

    slack ≥ (Σ log F − log(K ÷ 0.05)) ÷ λ   for every λ.

The learner gets episodes only while one of these bounds is above a reserve for the open ones.
"""

from math import exp, expm1, log, log1p

import msgspec

from budgetrl.launch.assignment import Assignment, Span
from budgetrl.storage.archive import Fraction

STAKES = tuple(0.5**k for k in range(1, 8))  # per width of the range. A small one allows a large share.
_THRESHOLD = log(len(STAKES) / 0.05)
_CAUTION = 4  # So many of the worst episodes in a row would use up the margin.


class Guard(msgspec.Struct):
    evidence: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(STAKES))  # Σ log F
    top_share: Fraction = 0.0  # of the episodes counted. Above exp(−λ), F could be negative, so λ retires.
    displaced: float = 0.0  # as in `Tally`. It is taken off every bound.

    def count(self, assignment: Assignment, reward: float, max_loss: float, span: Span, sign: int) -> None:
        """With a `sign` of −1, it takes an episode back."""
        share = assignment.fresh_share * assignment.differs
        self.top_share = max(self.top_share, share)
        y, of_learner, of_rule = map(span.clip, (reward, assignment.of_learner[0], assignment.of_rule[0]))
        for k, stake in enumerate(STAKES):
            if self.top_share > exp(-stake):
                continue
            rate = stake / span.width
            if assignment.is_learners and assignment.differs:
                gained = rate * (of_learner - (1 - max_loss) * of_rule) + log1p(rate * (y - of_learner))
            else:
                chord = exp(rate * (span.low - of_rule)) * (1 + expm1(stake) * (y - span.low) / span.width)
                factor = (1 + rate * max_loss * (y - of_rule) - share * chord) / (1 - share)
                gained = rate * max_loss * of_rule + log(factor)
            self.evidence[k] += sign * gained

    def bounds(self, span: Span) -> list[tuple[float, float]]:
        """Each stake that has not retired, with its lower bound on the slack."""
        return [
            (stake, (evidence - _THRESHOLD) * span.width / stake - self.displaced)
            for stake, evidence in zip(STAKES, self.evidence, strict=True)
            if self.top_share <= exp(-stake)
        ]

    def share(self, reserve: float, span: Span) -> float:
        """The chance with which the learner may take the next episode. The proof needs only that it is 0
        where no bound is above the reserve. The rest makes the bounds grow quickly."""
        share = 0.0
        for stake, bound in self.bounds(span):
            if (margin := bound - reserve) > 0:
                share = max(share, min(margin / (margin + _CAUTION * span.width), exp(-2 * stake)))
        return share
