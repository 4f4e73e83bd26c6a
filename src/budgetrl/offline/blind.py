"""The best policy that ignores the state, at a given cost: the fair rival of a policy that targets."""

from functools import partial

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.offline.crossfit import CrossFit, Judgement
from budgetrl.offline.evidence import FEW_VISITS, Fitted
from budgetrl.planning.induction import Corner
from budgetrl.planning.search import best_mixture

_MOST_ACTIONS = 10  # that are tried alone, where each takes a pass over several steps


def against_blind(crossfit: CrossFit[Fitted], policies: list[Fitted], judged: Judgement) -> Judgement | None:
    """Each fold's rival is chosen without that fold. None if some fold has none that is cheap enough.

    A rival draws one of these for each episode: always the same action, or actions at random in the shares of
    the policy or of the practice. What is left of a difference in cost counts at the rivals' dual prices.
    """
    evidence, folds = crossfit.evidence, crossfit.folds
    usage = np.array([each / each.sum() for each in (judged.actions, judged.logged_actions)])
    is_tried = np.bincount(evidence.rows.action, minlength=usage.shape[1]) >= FEW_VISITS
    alone = np.argsort(-usage.sum(axis=0), kind="stable")
    alone = alone[is_tried[alone]][: None if evidence.horizon == 1 else _MOST_ACTIONS]
    mixes = np.vstack([alone[:, None] == np.arange(usage.shape[1]), usage])
    rivals, prices = [], []
    for fold in range(evidence.folds):
        best = best_mixture(partial(_best, folds.blind_totals(fold, mixes)), judged.totals[1:] * (1 + 1e-5))
        if not best.feasible:
            return None
        shares, chosen = best.shares, mixes[[int(each.actions) for each in best.corners]]
        if evidence.horizon == 1:
            shares, chosen = np.ones(1), (shares @ chosen)[None]
        rivals.append([(share, folds.blind(mix)) for share, mix in zip(shares, chosen, strict=True)])
        prices.append(best.prices)
    return crossfit.judge(policies, crossfit.baseline(rivals, np.mean(prices, axis=0)))


def _best(totals: Array, weight: float, prices: Array) -> Corner:
    best = (totals @ np.append(weight, -prices)).argmax()
    return Corner(totals[best, 0], totals[best, 1:], np.array(best))
