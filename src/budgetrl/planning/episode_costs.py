"""The distribution of an episode's cost under a policy, by following every total that can arise.

Costs on a grid give few amounts. Others give ever more, and close ones are then merged at their mean, but
never across a level of the policy or across the cap.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from budgetrl.base.checks import Array
from budgetrl.core.outcomes import offsets, spans
from budgetrl.core.problem import Problem, available_in, outcomes_of
from budgetrl.models.dynamics import dynamics_of, layer
from budgetrl.policies.spending_grid import ROUNDING, Grid, levels
from budgetrl.policies.strategy import Lookup

_MOST_SORTED = 30_000  # sums in one step, up to which all different ones are kept apart
_BINS = 2048  # into which more than that are put


class EpisodeCosts(NamedTuple):
    figures: Array  # (1 + M,) expected reward and costs, with the discount
    amounts: Array  # (N, M) what an episode may cost; 0 for a cost that was not followed
    chances: Array  # (N,)
    visits: Array  # (H, S·levels)


class _Branches(NamedTuple):
    """A branch is the outcomes of one pair that cost the same."""

    first: Array  # of each pair
    cost: Array  # (branches, M)
    chance: Array
    ending: Array  # the part of its chance that terminates
    moves: sparse.csr_array  # (branches, S) the parts that go on

    @classmethod
    def of(cls, problem: Problem, is_followed: Array) -> "_Branches":
        table = outcomes_of(problem)
        pair, costs = table.pairs(), table.cost * is_followed
        branch = _numbered([pair, *(np.unique(each, return_inverse=True)[1] for each in costs.T)])
        row, chance = np.unique(branch, return_index=True)[1], np.bincount(branch, table.probability)
        part, goes_on = table.probability / chance[branch], ~table.terminated
        entries = part[goes_on], (branch[goes_on], table.next_state[goes_on])
        moves = sparse.csr_array(entries, shape=(len(row), len(problem.states)))
        first, ending = offsets(pair[row], len(table.first) - 1), np.bincount(branch, part * ~goes_on)
        return cls(first, costs[row], chance, ending, moves)


def episode_costs(
    problem: Problem, policy: Lookup, cap: Array, wanted: Array, discount: float = 1.0
) -> EpisodeCosts:
    """An episode ends where the policy has no action. The (M,) `wanted` costs are followed."""
    (actions, weights), grid = policy.choices, policy.grid
    is_followed = wanted | np.isfinite(grid.cap) if len(grid.cap) else wanted
    model, branches = dynamics_of(problem), _Branches.of(problem, is_followed)
    payoffs = np.concatenate([model.reward[..., None], model.cost], axis=-1).reshape(-1, 1 + len(cap))
    figures, visits = np.zeros(1 + len(cap)), np.zeros(actions.shape[:2])
    amounts, present, ended = np.zeros((1, len(cap))), sparse.coo_array(problem.start[None]), []
    for step in range(problem.horizon):
        spent_at, state, mass = present.row.astype(np.int64), present.col.astype(np.int64), present.data
        row = state * levels(grid) + grid.levels_of(amounts)[spent_at]
        visits[step] = np.bincount(row, mass, visits.shape[1])
        ended.append((amounts, np.bincount(spent_at, mass * ~weights[step, row].any(axis=1), len(amounts))))

        which, k = np.nonzero(weights[step, row])
        place = layer(model.cost, step), state[which], actions[step, row[which], k]
        pair = np.ravel_multi_index(place, available_in(problem).shape)
        pair_mass = mass[which] * weights[step, row[which], k]
        figures += discount**step * (pair_mass @ payoffs[pair])

        owner, branch = spans(branches.first, pair)
        branch_mass = pair_mass[owner] * branches.chance[branch]
        sums = amounts[spent_at[which]][owner] + branches.cost[branch]
        amounts, spent_at = _merged(sums, branch_mass, grid, cap)
        ended.append((amounts, np.bincount(spent_at, branch_mass * branches.ending[branch], len(amounts))))
        paths = sparse.csr_array(
            (branch_mass, (spent_at, branch)), shape=(len(amounts), len(branches.chance))
        )
        present = (paths @ branches.moves).tocoo()
    ended.append((amounts, np.bincount(present.row, present.data, len(amounts))))
    amounts, chances = map(np.concatenate, zip(*ended, strict=True))
    return EpisodeCosts(figures, *distinct(amounts[chances > 0], chances[chances > 0]), visits)


def distinct(amounts: Array, chances: Array) -> tuple[Array, Array]:
    """(N, M) amounts in rising order, without those that differ only by rounding."""
    _, first, number = np.unique(_alike(amounts), return_index=True, return_inverse=True)
    return amounts[first], np.bincount(number, chances)


def _merged(sums: Array, mass: Array, grid: Grid, cap: Array) -> tuple[Array, Array]:
    """The amounts, and the one that each of the (N, M) sums becomes."""
    number = _alike(sums) if len(sums) <= _MOST_SORTED else _binned(sums, grid, cap)
    amounts = np.zeros((number.max(initial=-1) + 1, sums.shape[1]))
    amounts[number] = sums
    if (abs(offset := sums - amounts[number]) <= ROUNDING * sums).all():
        return amounts, number
    mass = np.maximum(mass, 1e-300)
    shares = mass / np.bincount(number, mass)[number]
    return amounts + np.column_stack([np.bincount(number, shares * each) for each in offset.T]), number


def _binned(sums: Array, grid: Grid, cap: Array) -> Array:
    """Each of the three terms rises with the sum, so their total changes wherever one of them does."""
    low, extent = sums.min(axis=0), np.ptp(sums, axis=0)
    bins = _BINS ** (1 / max(int(np.count_nonzero(extent)), 1))
    # The odd offset keeps the edges of the bins away from round amounts.
    cells = ((sums - low) * (bins / np.where(extent > 0, extent, 1)) + 0.318).astype(np.int64)
    cells += (sums > cap * (1 + ROUNDING)) + (grid.units_of(sums) if len(grid.cap) else 0)
    return _numbered([*cells.T])


def _alike(amounts: Array) -> Array:
    """(N,) numbers that are equal where the amounts differ only by rounding."""
    columns = []
    for column in amounts.T:
        values, position = np.unique(column, return_inverse=True)
        columns.append(np.cumsum(np.diff(values, prepend=0) > ROUNDING / 10 * values)[position])
    return _numbered(columns)


def _numbered(columns: list[Array]) -> Array:
    """(N,) each row's place among the distinct rows, for columns of whole numbers from 0."""
    number = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        keys = number * (column.max(initial=0) + 1) + column
        if keys.max(initial=0) > 4 * len(keys):
            number = np.unique(keys, return_inverse=True)[1]
        else:
            number = (np.cumsum(np.bincount(keys) > 0) - 1)[keys]
    return number
