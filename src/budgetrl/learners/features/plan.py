"""What paced-features follows between two plans, and what the next one starts from."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.models.fitting import Memories
from budgetrl.policies.rule import PricedRule
from budgetrl.regression.regressor import TermFit
from budgetrl.regression.terms import BEND, MOST_FEATURES, OWN, PARTS, Cut, Term


class PackedMemories(NamedTuple):
    """`Memories` as arrays, for T terms."""

    terms: Array  # (T, 9): the subject, is it curved, its part, its number of weights, and features or −1
    variances: Array  # (T,)
    weights: Array  # term by term
    cuts: Array  # (C, 5) of the jumps: the term's number and its action, and then the `Cut`

    @classmethod
    def of(cls, memories: Memories) -> "PackedMemories":
        entries = [(subject, *each) for subject, memory in memories.items() for each in memory.items()]
        terms = [
            (*subject, term.is_curved, term.part, len(weights), *(*term.features, -1, -1, -1)[:MOST_FEATURES])
            for subject, term, (_, weights) in entries
        ]
        cuts = [(t, term.action, *cut) for t, (_, term, _) in enumerate(entries) for cut in term.cuts]
        return cls(
            np.array(terms, np.int64).reshape(-1, 6 + MOST_FEATURES),
            np.array([estimate.variance for _, _, estimate in entries], float),
            np.concatenate([[], *(estimate.weights for _, _, estimate in entries)]),
            np.array(cuts, float).reshape(-1, 5),
        )

    def without_jumps(self) -> "PackedMemories":
        """Their thresholds lie beside values that features have had."""
        memories = self.unpacked().items()
        return self.of({key: {t: each for t, each in own.items() if not t.cuts} for key, own in memories})

    def unpacked(self) -> Memories:
        memories: Memories = {}
        end, jumps = 0, defaultdict(list)
        for t, action, feature, threshold, is_above in self.cuts.tolist():
            jumps[t].append((int(action), Cut(int(feature), threshold, bool(is_above))))
        for t, (row, variance) in enumerate(zip(self.terms.tolist(), self.variances.tolist(), strict=True)):
            kind, place, is_logistic, is_curved, part, size, *features = row
            term = Term(tuple(j for j in features if j >= 0), bool(is_curved), part)
            for action, cut in jumps.get(t, ()):
                term = term._replace(cuts=(*term.cuts, cut), action=action)
            estimate = TermFit(variance, self.weights[end : (end := end + size)])
            memories.setdefault((kind, place, bool(is_logistic)), {})[term] = estimate
        return memories


class FeaturePlan(NamedTuple):
    rule: PricedRule
    memories: PackedMemories
    prices: Array  # (M,) where the next plan's search begins
    made_at: float  # the run's progress then
    adjustments: int  # of the caps by then, or −1 for the stand-in before the first plan
    fitted_rows: int  # that had been added at the last fit
    fitted_weight: float  # of the rows in that fit
    first_row: int  # the rows that came before the last change are left out
    changes: int  # noticed so far
    began_at: float = 0.0  # the run's progress when it got its present spec
    trials: int = 0  # of fixed rules, since the lookahead was last found wrong
    trial_from: int = -1  # the first episode that counts for this rule's trial, or −1 if it is not on trial
    nearest: Array = np.zeros(0)  # (1 + M,) its payoffs per episode, if it cannot meet the floors
    rewarded_share: float = 1.0  # of the rows at the last fit, since the others teach it nothing
    inherited_weight: float = 0.0  # the part of `fitted_weight` that came from a warm start
    spread: float = 0.0  # of its draws, as in `Draws`

    def fits(self, other: "FeaturePlan") -> bool:
        """Whether it is for the same problem. Its rule has been checked in itself."""
        if len(cuts := self.memories.cuts) and not (cuts.shape[1] == 5 and np.isfinite(cuts).all()):
            return False
        for term, estimate in (
            each for memory in self.memories.unpacked().values() for each in memory.items()
        ):
            if term.part not in PARTS or len(term.features) > MOST_FEATURES or not estimate.variance > 0:
                return False
            if term.cuts and not self._is_jump(term):
                return False
        same_costs = self.prices.shape == self.rule.draw_prices.shape == other.prices.shape
        same_costs &= len(self.nearest) in (0, 1 + len(self.prices))
        return same_costs and min(self.fitted_rows, self.first_row) >= 0 and self.rewarded_share > 0

    def _is_jump(self, term: Term) -> bool:
        is_for_one = 0 <= term.action < self.rule.payoffs.floor.shape[1]
        has_one_weight = is_for_one if term.part == OWN else term.part != BEND and term.action == -1
        return has_one_weight and len(term.cuts) <= 2 and term.features == tuple(c.feature for c in term.cuts)
