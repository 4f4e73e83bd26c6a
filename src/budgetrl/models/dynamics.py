"""Expected rewards, expected costs and moves: what planning needs of a problem or of an estimate."""

import weakref
from typing import NamedTuple

import numpy as np
from scipy import sparse

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined
from budgetrl.core.outcomes import offsets
from budgetrl.core.problem import Problem, available_in, outcomes_of
from budgetrl.core.spec import distinct_steps


class Dynamics(NamedTuple):
    """L is 1 or H; pairs are numbered as in `Outcomes`. What a pair's moves leave of 1 ends the episode."""

    horizon: int  # 1 for a problem that never ends
    start: Array  # (S,)
    available: Array  # (L or H, S, A)
    reward: Array  # (1 or H, S, A): may depend on the step even where the moves do not
    cost: Array  # (L, S, A, M)
    first: Array  # (L·S·A + 1,) uint32: where each pair's moves begin
    target: Array  # (moves,) uint32
    chance: Array  # (moves,)
    continuing: Array  # (H,) multiplies all that follows each step
    idle: float = 0.0  # the reward of each step that is left, once a state has no available action


@inlined
def layer(table: Array, step: int) -> int:
    """The index of `step` on a leading axis of length 1 or H. The step must be below H."""
    return step if len(table) > 1 else 0


@inlined
def expected(dynamics: Dynamics, pair: int, values: Array) -> float:
    """The mean of (S,) `values` over the pair's next states."""
    total = 0.0
    for move in range(dynamics.first[pair], dynamics.first[pair + 1]):
        i = np.uint64(move)
        total += dynamics.chance[i] * values[dynamics.target[i]]
    return total


def move_matrix(dynamics: Dynamics) -> sparse.csr_array:
    """(L·S·A, S) chances."""
    entries = dynamics.chance, dynamics.target, dynamics.first.astype(np.int64)
    return sparse.csr_array(entries, (len(dynamics.first) - 1, len(dynamics.start)))


_derived: weakref.WeakKeyDictionary[Problem, Dynamics] = weakref.WeakKeyDictionary()


def dynamics_of(problem: Problem) -> Dynamics:
    if problem not in _derived:
        table, available = outcomes_of(problem), available_in(problem)
        pair, moves = table.pairs(), ~table.terminated

        def mean(values: Array) -> Array:
            return np.bincount(pair, table.probability * values, available.size).reshape(available.shape)

        _derived[problem] = Dynamics(
            distinct_steps(problem.horizon),
            problem.start.copy(),
            available,
            mean(table.reward),
            np.stack([mean(cost) for cost in table.cost.T], axis=-1),
            offsets(pair[moves], available.size),
            table.next_state[moves],
            table.probability[moves],
            np.ones(distinct_steps(problem.horizon)),
        )
    return _derived[problem]
