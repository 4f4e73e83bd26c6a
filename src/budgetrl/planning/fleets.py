"""Fleets: units that share a capacity at each step, and are otherwise independent.

If the capacity need hold only on average, the expected number x of units that take an action in a state at
a step solves a linear program. No policy for the real fleet earns more:

    maximise Σ reward·x,  where  Σₐ x(t, s, a) = the units that reach s at t,  Σ use·x(t, ·, ·) ≤ capacity(t)

The policy solves it again at each step, from where the units stand. It takes the whole units that
are worth most at the later steps' prices. The first step's x, rounded down, breaks the many ties.
"""

from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.models.dynamics import Dynamics, layer, move_matrix

MOST_VARIABLES = 1_000_000
_LEAD = 0.003  # of the widest gap between a unit's values: what a promised action gains over the others
_PENALTY = 1e4  # for passing a capacity, in all that a unit can earn


class Group(NamedTuple):
    """The units at one step, as J kinds."""

    step: int
    states: Array  # (J,)
    offered: Array  # (J, A)
    counts: Array  # (J,)


class Flows(NamedTuple):
    """The program's solution, for the T steps that are left."""

    reward: float
    first: Array  # (J, A) units of each kind
    units: Array  # (T, S, A)
    prices: Array  # (T, M) of each step's capacity
    values: Array  # (T, S, A) an action's reward and all that follows it, less what later steps charge
    excess: Array  # (T, M) over the capacity, where no policy keeps it

    def passes(self, capacity: Array) -> bool:
        """By more than the solver's rounding."""
        return bool((self.excess > 1e-7 * capacity + 1e-9).any())


def best_flows(
    model: Dynamics, worst: Array, capacity: Array, group: Group, money: Array | None = None
) -> Flows:
    """`worst` is (1 or H, S, A, M) and `capacity` (H, M). `money` (M,) limits the expected costs in all."""
    (_, states, actions), costs = model.available.shape, capacity.shape[1]
    steps, matrix = np.arange(group.step, model.horizon), move_matrix(model)
    weights = np.append(1, model.continuing[steps[:-1]].cumprod())
    place, time, state, action, supply = _columns(model, matrix, group)

    def of_columns(table: Array) -> Array:
        return table[steps[time] * (len(table) > 1), state, action]

    # Row J + (t − 1)·S + s balances the state s at the step t. Those that no unit reaches are left out.
    moves = matrix[((steps[time] * (len(model.cost) > 1)) * states + state) * actions + action].tocoo()
    columns, rows = np.arange(len(place)), len(group.counts) + states * len(steps)
    reached = len(group.counts) + states * time[moves.row] + moves.col
    entries = (
        np.append(np.ones(len(place)), -1.0 * moves.data),
        (np.append(place, reached), np.append(columns, moves.row)),
    )
    balance = sparse.csr_array(entries, (rows, len(place)))[used := np.unique(place)]
    of_step = (time[:, None] * costs + np.arange(costs)).ravel(), columns.repeat(costs)
    uses = sparse.vstack(
        [
            sparse.csr_array((of_columns(worst).ravel(), of_step), (len(steps) * costs, len(place))),
            sparse.csr_array(of_columns(model.cost).T),
        ],
        "csr",
    )
    limits = np.append(capacity[steps], np.full(costs, np.inf) if money is None else money)
    rewards, scale = weights[time] * of_columns(model.reward), group.counts.sum()
    x, duals, excess = _optimum(rewards, balance, supply[used] / scale, uses, limits / scale, len(steps))

    first, units = np.zeros(group.offered.shape), np.zeros((len(steps), states, actions))
    first[place[time == 0], action[time == 0]] = scale * x[time == 0]
    np.add.at(units, (time, state, action), scale * x)
    prices, of_money = duals[:-costs].reshape(-1, costs), duals[-costs:]
    values = _values(model, matrix, worst, steps, weights, prices, of_money)
    return Flows(
        scale * rewards @ x, first, units, prices, values, scale * excess[:-costs].reshape(-1, costs)
    )


def _columns(model: Dynamics, matrix: sparse.csr_array, group: Group) -> tuple[Array, ...]:
    """For each variable: its row, its step from the first, its state and its action. Then the rows' units."""
    (_, states, actions), kinds = model.available.shape, len(group.counts)
    kind, action = np.nonzero(group.offered & (group.counts > 0)[:, None])
    parts, count, state = [(kind, 0 * kind, group.states[kind], action)], 0, group.states[kind]
    for time, step in enumerate(range(group.step + 1, model.horizon), 1):
        is_taken = np.zeros(matrix.shape[0])
        is_taken[(layer(model.cost, step - 1) * states + state) * actions + action] = 1
        state, action = np.nonzero(
            model.available[layer(model.available, step)] & (is_taken @ matrix > 0)[:, None]
        )
        parts.append((kinds + states * (time - 1) + state, np.full(len(state), time), state, action))
        if (count := count + len(state)) > MOST_VARIABLES:
            raise InputError(
                f"a fleet may have {MOST_VARIABLES:,} steps × states × actions at most. Use fewer of one"
            )
    return *map(np.concatenate, zip(*parts, strict=True)), np.append(
        group.counts, np.zeros(states * len(parts))
    )


def _optimum(
    rewards: Array,
    balance: sparse.csr_array,
    supply: Array,
    uses: sparse.csr_array,
    limits: Array,
    steps: int,
) -> tuple[Array, Array, Array]:
    """The solution, and each limit's price and excess. One that cannot be kept gives way at a high price."""
    finite, unit = np.flatnonzero(limits < np.inf), abs(rewards).max() or 1.0
    sizes = abs(uses[finite]).max(axis=1).toarray().ravel().clip(1e-300) if len(finite) else np.zeros(0)
    sizes[sizes == 1e-300] = 1.0
    scaled, (prices, excess) = sparse.diags_array(1 / sizes) @ uses[finite], np.zeros((2, len(limits)))
    for slacks in (0, len(finite)):
        found = scipy.optimize.linprog(
            np.append(-rewards / unit, np.full(slacks, _PENALTY * steps)),
            sparse.hstack([scaled, -sparse.eye_array(len(finite), slacks)]) if slacks else scaled,
            limits[finite] / sizes,
            sparse.hstack([balance, sparse.csr_array((len(supply), slacks))]) if slacks else balance,
            supply,
            method="highs-ipm",  # several times as fast here as the simplex method, and as exact
            options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
        )
        if found.success:
            prices[finite] = abs(found.ineqlin.marginals) * unit / sizes
            excess[finite[:slacks]] = found.x[len(rewards) :] * sizes[:slacks]
            return found.x[: len(rewards)].clip(0), prices, excess
    raise ArithmeticError(f"the fleet's program was not solved ({found.message}); please report this problem")


def _values(
    model: Dynamics,
    matrix: sparse.csr_array,
    worst: Array,
    steps: Array,
    weights: Array,
    prices: Array,
    of_money: Array,
) -> Array:
    values, later = np.zeros((len(steps), *model.available.shape[1:])), np.zeros(len(model.start))
    for time, step in reversed(list(enumerate(steps))):
        at, available = layer(model.cost, step), model.available[layer(model.available, step)]
        future = (matrix @ later).reshape(-1, *available.shape)[at] - model.cost[at] @ of_money
        values[time] = weights[time] * model.reward[layer(model.reward, step)] + future
        net = values[time] - worst[layer(worst, step)] @ prices[time]
        later = np.where(available.any(axis=1), net.max(axis=1, where=available, initial=-np.inf), 0)
    return values


def grouped(step: int, states: Array, offered: Array, count: int) -> tuple[Group, Array]:
    """N units in (N,) states, out of `count`, with (N, A) actions on offer; and the kind of each."""
    of_state = np.zeros((count, offered.shape[1]), bool)
    of_state[states] = offered
    if (of_state[states] == offered).all():
        return Group(step, np.arange(count), of_state, np.bincount(states, minlength=count)), states
    kinds, which, counts = np.unique(
        np.column_stack([states, offered]), axis=0, return_inverse=True, return_counts=True
    )
    return Group(step, kinds[:, 0], kinds[:, 1:] > 0, counts), which.ravel()


def preferences(flows: Flows, group: Group, kinds: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """(A, J·(A + 1)) values for `allocate`, and each unit's column among those.

    Of each kind, units at random are promised the actions that the program gives to whole units.
    """
    actions, values = flows.first.shape[1], flows.values[0, group.states].T
    promised = np.floor(flows.first + 1e-6).astype(np.int64)
    promised[promised.sum(axis=1) > group.counts] //= 2  # Only rounding could do that.
    promised = np.column_stack([promised, group.counts - promised.sum(axis=1)])
    order, columns = rng.permutation(len(kinds)), np.empty(len(kinds), np.int64)
    order = order[np.argsort(kinds[order].astype(np.min_scalar_type(len(promised))), kind="stable")]
    columns[order] = np.arange(promised.size).repeat(promised.ravel())
    lead = _LEAD * np.ptp(np.where(group.offered.T, values, values.max(axis=0)), axis=0).max() or 1.0
    return (values[..., None] + lead * np.eye(actions, actions + 1)[:, None]).reshape(actions, -1), columns


def shares_within(kinds: Array, actions: Array) -> Array:
    """(N,) for each unit, the part of its kind that has its action. That was its chance of getting it."""
    pairs = kinds * (actions.max() + 1) + actions
    return np.bincount(pairs)[pairs] / np.bincount(kinds)[kinds]
