"""One action for each row of a table, within a budget for the whole table.

In each row the choice is between what the policy does by itself, and any single action that beats this by
more than its hurdle at the table's prices. The price search finds the prices.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import Infeasible
from budgetrl.planning.induction import Corner
from budgetrl.planning.search import best_mixture
from budgetrl.policies.table_terms import Options

_TOLERANCE = 1e-9
_SLACK = 1e-6  # of a budget, for predictions in single precision
_FREE = 1e-5  # of a row's dearest action: what a regression leaves of no cost at all
_GOLDEN = (5**0.5 - 1) / 2


def assigned_within(budget: Array, own: Array, options: Options, rng: np.random.Generator) -> Array:
    """(N,) actions whose expected costs keep the (M,) budget. `own` is the policy's (A, N) chances."""
    rows, is_open = np.arange(own.shape[1]), np.isfinite(options.hurdles)
    cautious = options.payoffs[0] - np.where(is_open, options.hurdles, 0)
    # The first choice, which wins a tie, is the policy's own.
    usual = np.einsum("pan,an->pn", options.payoffs, own)
    rewards, costs = np.vstack([usual[0], cautious]), np.hstack([usual[1:, None], options.payoffs[1:]])
    barred = np.vstack([np.zeros(len(rows), bool), ~is_open])

    def oracle(weight: float, prices: Array) -> Corner:
        scores = weight * rewards - np.tensordot(prices, costs, 1)
        scores[barred] = -np.inf
        best = scores.argmax(axis=0).astype(np.int32)
        return Corner(rewards[best, rows].mean(), costs[:, best, rows].mean(axis=1), best)

    def chances(corner: Corner) -> Array:
        return np.where(corner.actions == 0, own, np.arange(1, len(own) + 1)[:, None] == corner.actions)

    mixture = best_mixture(oracle, budget / len(rows), tolerance=_TOLERANCE)
    dearest = np.median(costs.max(axis=1), axis=1)
    if (mixture.costs * len(rows) > budget * (1 + _SLACK) + _FREE * len(rows) * dearest).any():
        raise Infeasible("no actions keep the table's budget", mixture.costs * len(rows))
    mixed = np.sum(
        [share * chances(each) for share, each in zip(mixture.shares, mixture.corners, strict=True)], 0
    )
    actions, worth = _evenly_drawn(mixed, rng), 1 / np.maximum(budget, _TOLERANCE)
    for among in (mixed > 0, is_open | (own > 0)):
        actions = _trimmed(actions, among, options.payoffs, budget, worth)
    return actions


def _evenly_drawn(chances: Array, rng: np.random.Generator) -> Array:
    """Each draw is uniform, but those of rows with like chances lie evenly, so totals hardly stray."""
    order = rng.permutation(chances.shape[1])
    order = order[np.argsort((rng.random(len(chances)) @ chances)[order], kind="stable")]
    draws, cumulative = np.empty(len(order)), chances.cumsum(axis=0)
    draws[order] = (rng.random() + _GOLDEN * np.arange(len(order))) % 1
    return (cumulative > draws * cumulative[-1]).argmax(axis=0)


def _trimmed(actions: Array, among: Array, payoffs: Array, budget: Array, worth: Array) -> Array:
    """If the draws came out too dear, the rows that lose least take their cheapest action `among` some."""
    rows, costs = np.arange(len(actions)), payoffs[1:]
    excess = costs[:, actions, rows].sum(axis=1) - budget * (1 + _SLACK)
    if not (is_over := excess > 0).any():
        return actions
    is_no_dearer = (costs <= costs[:, actions, rows][:, None])[worth > 0].all(axis=0)
    weighed = np.tensordot(worth * is_over, costs, 1)
    cheaper = np.where(among & is_no_dearer, weighed, np.inf).argmin(axis=0)
    saving = (weighed[actions, rows] - weighed[cheaper, rows]) * (among & is_no_dearer).any(axis=0)
    rows = rows[saving > 0]
    given_up = payoffs[:, actions[rows], rows] - payoffs[:, cheaper[rows], rows]
    order = np.argsort(given_up[0] / saving[rows], kind="stable")
    is_short = (given_up[1:, order].cumsum(axis=1) < excess[:, None]).any(axis=0)
    changed, actions = rows[order[: is_short.sum() + 1]], actions.copy()
    actions[changed] = cheaper[changed]
    return actions
