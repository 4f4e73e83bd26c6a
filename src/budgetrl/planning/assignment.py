"""One action for each row of a table, with the most reward that keeps every total.

Rows that are alike in all their numbers are one *kind*. The program is solved for how many rows of each kind
take each action, which depends neither on the rows' order nor on a seed. Only which of a kind's rows get
which action is drawn at random.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.planning.knapsack import FIRST_ACCOUNT, NOBODY, TABLE, Knapsack, relaxed
from budgetrl.planning.rounding import rounded, slack_of

_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Payers(NamedTuple):
    """G accounts, each of which pays for some actions besides the table."""

    accounts: Array  # (N,) for each row, or (K, N) for each action. −1 stands for none.
    totals: Array  # (G, R), infinite where there is none
    names: Sequence[str] = ()


class Allocation(NamedTuple):
    actions: Array  # (N,), and −1 in a row that has no allowed action
    probabilities: Array  # (N,) of those actions. It is below 1 only where like rows had to differ.
    prices: Array  # (R,) the reward that one more unit of each total would buy
    account_prices: Array  # (G, R), which come on top of those
    used: Array  # (R,)
    is_over: Array  # (R,) the totals that no list was found to keep. The list then comes as near as it can.
    is_account_over: Array  # (G, R)


def allocate(
    rewards: Array,
    uses: Array,
    allowed: Array,
    totals: Array,
    rng: np.random.Generator,
    payers: Payers | None = None,
    kinds: Array | None = None,
    is_soft: Array | None = None,
) -> Allocation:
    """Choose among K actions for N rows. Unless `is_over`, no total is passed by more than 10⁻¹³ of it.

    Where each row has an allowed action that uses nothing, totals of 0 or more are always kept.

    Args:
        rewards: (K, N).
        uses: (R, K, N) of each resource, such as an expected cost or its bound. A floor's are negative.
        allowed: (K, N). It and `uses` may have 1 in place of N.
        totals: (R,), infinite where there is none.
        kinds: (rows,) if many rows are known to be alike. N then counts the kinds, in every argument.
        is_soft: (R,) the totals that give way to the others, where not all can be kept.
    """
    allowed = np.broadcast_to(allowed, rewards.shape)
    uses = np.broadcast_to(uses, (len(totals), *rewards.shape))
    accounts, caps, *_ = payers or (np.full(rewards.shape[1], -1), np.zeros((0, len(totals))))
    limits = np.vstack([totals, np.full(len(totals), np.inf), caps]).astype(float)
    kinds = np.arange(rewards.shape[1]) if kinds is None else kinds
    has_action = (allowed.sum(axis=0) > 0)[kinds]
    values = np.where(allowed, np.asarray(rewards, float), -np.inf)
    np.subtract(values, values.max(axis=0), out=values, where=allowed)
    ledgers = np.atleast_2d(np.where(accounts < 0, NOBODY, FIRST_ACCOUNT + accounts.astype(np.int64)))
    soft = np.zeros(len(totals), bool) if is_soft is None else np.array(is_soft, bool)
    counts = np.bincount(kinds[has_action], minlength=rewards.shape[1])
    problem, merged = _merged(
        Knapsack(values, np.where(allowed, uses, np.float64(0)), ledgers, counts, limits, soft)
    )

    prices, taken = np.zeros(limits.shape), _best_and_cheapest(problem)
    if has_action.any() and (slack_of(problem, taken) < 0).any():
        prices, chances = relaxed(problem)
        taken = rounded(problem, prices, chances)
    actions, probabilities = np.full(len(kinds), -1), np.zeros(len(kinds))
    actions[has_action], probabilities[has_action] = _dealt(taken, merged[kinds[has_action]], rng)
    used, is_over = problem.used(taken)[TABLE], slack_of(problem, taken) < 0
    own = slice(FIRST_ACCOUNT, None)
    return Allocation(actions, probabilities, prices[TABLE], prices[own], used, is_over[TABLE], is_over[own])


def _merged(problem: Knapsack) -> tuple[Knapsack, Array]:
    """With one kind for all that are alike, by a 64-bit hash; and the new position of each old kind."""
    keys, is_present = np.zeros(len(problem.counts), np.uint64), problem.counts > 0
    for numbers in (*problem.values, *problem.uses.reshape(-1, len(keys)), *problem.payers):
        keys ^= (numbers + 0.0).view(np.uint64)
        keys ^= keys >> np.uint64(32)
        keys *= _MIXER
        keys ^= keys >> np.uint64(29)
    distinct, positions = np.unique(keys[is_present], return_inverse=True)
    merged, examples = np.zeros(len(keys), np.int64), np.zeros(len(distinct), np.int64)
    merged[is_present], examples[positions] = positions, np.flatnonzero(is_present)
    counts = np.bincount(positions, problem.counts[is_present]).astype(np.int64)
    return problem.among(examples)._replace(counts=counts), merged


def _best_and_cheapest(problem: Knapsack) -> Array:
    """(K, J) counts, if no limit stood in the way."""
    return problem.best(np.where(problem.values == 0, problem.uses.sum(axis=0), np.inf))


def _dealt(taken: Array, kinds: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows' actions and their probabilities, given how many of each kind take each action."""
    actions, counts = taken.argmax(axis=0)[kinds], taken.sum(axis=0)
    is_split = taken.max(axis=0) < counts
    rows = rng.permutation(np.flatnonzero(is_split[kinds]))
    places = (np.cumsum(is_split) - 1).astype(np.min_scalar_type(is_split.sum()))  # Short ones sort faster.
    rows = rows[np.argsort(places[kinds[rows]], kind="stable")]
    actions[rows] = np.tile(np.arange(len(taken)), is_split.sum()).repeat(taken[:, is_split].T.ravel())
    return actions, taken[actions, kinds] / counts[kinds]
