"""One action for each row of a table, within a budget for the whole table.

In each row the choice is between what the policy does by itself, and any single action that beats this by
more than its hurdle at the table's prices. The price search finds the prices, which also keep the
policy's floors.
"""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import Infeasible, InputError, warn
from budgetrl.base.streams import GOLDEN
from budgetrl.core.floors import Floors
from budgetrl.core.limits import Cap, cap_array
from budgetrl.planning.induction import Corner
from budgetrl.planning.search import best_mixture
from budgetrl.policies.choices import Choices
from budgetrl.policies.policy import Policy, TableLimit
from budgetrl.policies.strategy import Requests

_TOLERANCE = 1e-9
_SLACK = 1e-6  # of a budget, for predictions in single precision
_FREE = 1e-5  # of a row's dearest action: what a regression leaves of no cost at all


def allocated(
    policy: Policy, requests: Requests, choices: Choices, budget: Cap, rng: np.random.Generator
) -> tuple[Array, dict[str, float], Callable[[], dict[str, float]]]:
    """From the policy's own `choices`: (N,) actions, the table's budgets, and a call for its costs."""
    totals = _table_budget(policy, budget, len(requests.steps))
    expected = functools.cache(lambda: policy._strategy.expected(requests))
    has_budget = min(totals.values(), default=math.inf) < math.inf
    if not policy._limit or _is_row_by_row(budget) or not (has_budget or policy._limit.floors.are_given):
        actions = choices.drawn(rng)
    else:
        own = np.ascontiguousarray(choices.table(requests.offered.shape[1]).T / choices.weights.sum(axis=1))
        means, hurdles, is_thin = expected()
        is_open = requests.offered.T & np.isfinite(hurdles)
        if policy.episode_budget is not None:  # A dearer action than its own might pass that more often.
            is_open &= (means[1:] <= (means[1:] * own).sum(axis=1, keepdims=True)).all(axis=0)
        cautious = means[0] - np.where(is_thin, 2 * np.ptp(means[0]), np.where(is_open, hurdles, 0))
        actions = _within(totals, policy._limit, own, means, cautious, is_open, rng)
        if budget is None and (means[1:, own > 0].max(axis=1) > [*totals.values()]).any():
            warn(
                f"the policy's limit allows this table {_named(totals)}, which is less than one action "
                "costs. To decide for a few rows at a time, give budget=math.inf, or --budget inf"
            )

    def expected_costs() -> dict[str, float]:
        rows = np.arange(len(actions))
        return {name: expected().means[i, actions, rows].sum() for i, name in enumerate(totals, 1)}

    return actions, totals, expected_costs


def _is_row_by_row(budget: Cap) -> bool:
    return isinstance(budget, float) and budget == math.inf


def _table_budget(policy: Policy, budget: Cap, rows: int) -> dict[str, float]:
    """What the whole table may cost."""
    is_row_by_row = _is_row_by_row(budget)
    if policy._limit:
        if (per_row := policy._limit.per_row) is None:
            per_row = np.full(len(policy._cost_names), np.inf)
            if budget is None:
                warn(
                    "this policy was saved without its limit, so it decides row by row unless you give budget"
                )
        totals = dict(zip(policy._cost_names, (rows * per_row).tolist(), strict=True))
    elif budget is None or is_row_by_row:
        return {}
    else:
        lack = "has several steps" if policy.horizon > 1 else "does not know what its actions cost"
        raise InputError(f"budget is for a one-step policy from fit, solve or a learner, and this one {lack}")
    if is_row_by_row:
        return dict.fromkeys(totals, math.inf)
    if isinstance(budget, Mapping):
        lifted = {name: each for name, each in budget.items() if name in totals and each == math.inf}
        totals, budget = totals | lifted, {name: each for name, each in budget.items() if name not in lifted}
    given = zip(totals, cap_array("budget", budget, [*totals]).tolist(), strict=True)
    return totals | {name: each for name, each in given if each < math.inf}


def _named(amounts: Mapping[str, float]) -> str:
    finite = {name: each for name, each in amounts.items() if each < math.inf}
    return " and ".join(f"{each:,.6g}" + f" of {name}" * (name != "cost") for name, each in finite.items())


def _within(
    totals: dict[str, float],
    limit: TableLimit,
    own: Array,
    payoffs: Array,
    cautious: Array,
    is_open: Array,
    rng: np.random.Generator,
) -> Array:
    """(N,) actions whose expected costs keep the usable part of the totals. `payoffs` is (1 + M, A, N), and
    the policy's `own` chances, the rewards less their hurdles and the flags are (A, N)."""
    _, usable, floors = limit
    rows, budget = np.arange(own.shape[1]), usable * [*totals.values()]
    # The first choice, which wins a tie, is the policy's own.
    usual = np.einsum("pan,an->pn", payoffs, own)
    rewards, costs = np.vstack([usual[0], cautious]), np.hstack([usual[1:, None], payoffs[1:]])
    caps = budget / len(rows)
    if floors.are_given:  # A return is on the reward with no hurdle, which so becomes one more cost.
        costs, caps = np.vstack([costs, np.vstack([usual[0], payoffs[0]])[None]]), np.append(caps, np.inf)
        floors = Floors(np.pad(np.roll(floors.weights, -1, axis=1), [(0, 0), (1, 0)]), floors.bounds)
    barred = np.vstack([np.zeros(len(rows), bool), ~is_open])

    def oracle(weight: float, prices: Array) -> Corner:
        scores = weight * rewards - np.tensordot(prices, costs, 1)
        scores[barred] = -np.inf
        best = scores.argmax(axis=0).astype(np.int32)
        return Corner(rewards[best, rows].mean(), costs[:, best, rows].mean(axis=1), best)

    def chances(corner: Corner) -> Array:
        return np.where(corner.actions == 0, own, np.arange(1, len(own) + 1)[:, None] == corner.actions)

    mixture = best_mixture(oracle, caps, tolerance=_TOLERANCE, floors=floors)
    dearest, spent = (
        np.median(costs[: len(budget)].max(axis=1), axis=1),
        mixture.costs[: len(budget)] * len(rows),
    )
    if (spent > budget * (1 + _SLACK) + _FREE * len(rows) * dearest).any():
        least = spent / usable
        needed = {name: each for name, each in zip(totals, least, strict=True) if totals[name] < math.inf}
        raise Infeasible(
            f"the table's {len(rows):,} rows may cost {_named(totals)}, but even the cheapest actions "
            f"need {_named(needed)}. Give a larger budget, or math.inf for none",
            least,
        )
    mixed = np.sum(
        [share * chances(each) for share, each in zip(mixture.shares, mixture.corners, strict=True)], 0
    )
    actions, worth = _evenly_drawn(mixed, rng), 1 / np.maximum(budget, _TOLERANCE)
    if not mixture.meets_floors:
        within = f" within {_named(totals)}" * bool(np.isfinite(budget).any())
        warn(
            f"these {len(rows):,} rows cannot meet the policy's floors{within}, and come as near as they can"
        )
    elif floors.are_given:
        sized = limit.floors.sized_for(usual.mean(axis=1))
        signed, ones = np.vstack([payoffs[:1], sized.as_costs(payoffs.T).T]), np.ones(len(sized.bounds))
        actions = _trimmed(actions, mixed > 0, signed, len(rows) * ones, ones)
    for among in (mixed > 0, is_open | (own > 0)):
        actions = _trimmed(actions, among, payoffs, budget, worth)
    return actions


def _evenly_drawn(chances: Array, rng: np.random.Generator) -> Array:
    """Each draw is uniform, but those of rows with like chances lie evenly, so totals hardly stray."""
    order = rng.permutation(chances.shape[1])
    order = order[np.argsort((rng.random(len(chances)) @ chances)[order], kind="stable")]
    draws, cumulative = np.empty(len(order)), chances.cumsum(axis=0)
    draws[order] = (rng.random() + GOLDEN * np.arange(len(order))) % 1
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
