"""The `Dynamics` of a known problem."""

import weakref

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.horizons import distinct_steps
from budgetrl.core.outcomes import offsets
from budgetrl.core.problem import Problem, available_in, outcomes_of
from budgetrl.models.dynamics import Dynamics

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
