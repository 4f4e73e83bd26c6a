"""Noticing that outcomes have changed, from a model's residuals in the order that the actions were taken."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.request import Steps
from budgetrl.core.spec import Spec
from budgetrl.models.described import own_means
from budgetrl.policies.rule import PricedRule

_THRESHOLD = 6.0  # standard errors
_LEAST_OF_SPREAD, _LEAST_OF_MEAN = 0.25, 0.25  # A smaller shift is more likely the model's own error.
_LEAST_ROWS = 20  # on each side
_MOST_ROWS = 2**15
_SPLITS = np.linspace(1, 0, 200)  # exponents, so that the splits lie closest among the newest rows


def rows_after_change(spec: Spec, rule: PricedRule, table: Steps, overtaken: int) -> int:
    """How many of the newest rows came after a change, or 0."""
    table = table.take(slice(-_MOST_ROWS, None))
    if len(order := np.argsort(table.ticket, kind="stable")) <= 2 * _LEAST_ROWS:
        return 0
    expected = own_means(spec, rule.payoffs, rule.actions, table)
    split = change_point(table.payoffs[order], expected[order], table.action[order], overtaken)
    return 0 if split is None else len(order) - split


def change_point(outcomes: Array, expected: Array, action: Array, overtaken: int) -> int | None:
    """The first of the N rows that came after a change in any of the (N, O) outcomes, if there was one.

    It is the split at which the mean residual differs most, over all rows or over one action's. Sales that
    are reported before failures look like a change, so each `overtaken` action may explain one outcome.
    """
    strongest, found = _THRESHOLD, None
    of_actions = [np.flatnonzero(action == each) for each in np.unique(action)]
    groups = [np.arange(len(action)), *(of_actions if len(of_actions) > 1 else ())]
    for rows in (each for each in groups if len(each) > 2 * _LEAST_ROWS):
        for outcome, mean in zip(outcomes[rows].T, expected[rows].T, strict=True):
            if np.ptp(outcome) > 0:
                score, split = _best_split(outcome, outcome - mean, overtaken * len(rows) / len(action))
                if score > strongest:
                    strongest, found = score, int(rows[split])
    return found


def _best_split(outcome: Array, residual: Array, overtaken: float) -> tuple[float, int]:
    count, deviation = len(residual), residual - residual.mean()
    splits = count - (_LEAST_ROWS * (count / _LEAST_ROWS - 1) ** _SPLITS).astype(int)
    spread, mean = outcome.std(), outcome.mean()
    sums, squares = (np.cumsum(each)[splits - 1] for each in (deviation, deviation**2))
    before, after, total = splits, count - splits, deviation @ deviation
    size = before * after / count
    shift = np.maximum(abs(sums) - overtaken * spread, 0) / size
    # A side with a few large outcomes has a variance of its own, and one with none has that of all the rows.
    variance = np.maximum(total / count, size * (squares / before**2 + (total - squares) / after**2))
    matters = shift > min(_LEAST_OF_SPREAD * spread, _LEAST_OF_MEAN * (mean - outcome.min()))
    # An error that is shared by many rows is the model's, and does not average out.
    scores = matters * shift * np.sqrt(size / np.maximum(variance, (0.25 * spread) ** 2))
    return float(scores.max()), int(splits[scores.argmax()])
