"""The sparse table of outcomes that every problem is, and the checks that a table must pass."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, flags, floats, require_memory
from budgetrl.base.errors import InputError
from budgetrl.core.labels import Labels

# Thirds typed as 0.333333 and sevenths as 0.14286 pass; a missing percent does not.
SUM_TOLERANCE = 1e-4
ENDS = -1  # stands for the next state of an outcome after which nothing follows
_LARGEST = 1e100  # Totals and their squares must stay within what a float can hold.


class Rows(NamedTuple):
    """Outcomes as a source gives them: N rows in any order, with states and actions as positions."""

    state: Array
    action: Array
    next_state: Array
    probability: Array
    reward: Array
    cost: Array  # (N, M)
    terminated: Array
    step: Array | None = None


class Outcomes(NamedTuple):
    """Outcomes grouped by pair. Pair (layer·S + state)·A + action owns rows first[pair] to first[pair + 1].

    A stationary problem has one layer, and a time-varying one has a layer for each step.
    """

    first: Array  # (L·S·A + 1,)
    next_state: Array
    probability: Array
    reward: Array
    cost: Array  # (N, M)
    terminated: Array

    def pairs(self) -> Array:
        """The pair of each row."""
        return np.repeat(np.arange(len(self.first) - 1), np.diff(self.first))


def offsets(pair: Array, count: int) -> Array:
    """Where each of `count` pairs begins among rows that are sorted by pair."""
    first = np.zeros(count + 1, np.uint32)
    first[1:] = np.cumsum(np.bincount(pair, minlength=count))
    return first


def spans(first: Array, pairs: Array) -> tuple[Array, Array]:
    """All the rows of those pairs: for each, its pair's place among them, and its own position."""
    begins = first[pairs].astype(np.int64)
    sizes = first[pairs + 1] - begins
    owner = np.repeat(np.arange(len(pairs)), sizes)
    return owner, np.arange(len(owner)) + (begins - sizes.cumsum() + sizes)[owner]


def group(rows: Rows, states: Labels, actions: Labels, horizon: int, place: Callable[[int], str]) -> Outcomes:
    """Check `rows` and group them. `place(row)` begins an error message, as in "model.csv, line 3: "."""
    layers = 1 if rows.step is None else horizon
    count = layers * len(states) * len(actions)
    require_memory(
        f"{len(states):,} states and {len(actions):,} actions over {layers:,} distinct steps", 48 * count
    )

    def name(row: int) -> str:
        step = "" if rows.step is None else f" at step {rows.step[row]}"
        return f"state {states[rows.state[row]]!r}, action {actions[rows.action[row]]!r}{step}"

    def refuse(bad: Array | np.bool_, message: Callable[[int], str]) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise InputError(place(row) + message(row))

    probability = rows.probability
    refuse(
        ~((probability >= 0) & (probability <= 1 + SUM_TOLERANCE)),
        lambda i: f"{name(i)} has probability {probability[i]:g}, which is not between 0 and 1",
    )
    refuse(~np.isfinite(rows.reward), lambda i: f"{name(i)} has reward {rows.reward[i]}, which is not finite")
    refuse(
        ~(np.isfinite(rows.cost) & (rows.cost >= 0)).all(axis=1),
        lambda i: f"{name(i)} has cost {rows.cost[i].squeeze()}; costs must be finite and not negative",
    )
    refuse(
        np.maximum(abs(rows.reward), rows.cost.max(axis=1)) > _LARGEST,
        lambda i: f"{name(i)} has a reward or a cost beyond {_LARGEST:g}. To forbid an action, leave it out",
    )
    step = np.int64(0) if rows.step is None else rows.step.astype(np.int64)
    pair = (step * len(states) + rows.state.astype(np.int64)) * len(actions) + rows.action
    total = np.bincount(pair, probability, count)[pair]
    refuse(
        abs(total - 1) > SUM_TOLERANCE, lambda i: f"probabilities of {name(i)} sum to {total[i]:.6g}, not 1"
    )

    has_rows = np.zeros((layers, len(states)), bool)
    has_rows[step, rows.state] = True
    if rows.step is None:
        stranded = ~has_rows[0, rows.next_state]
    else:
        stranded = (step + 1 < horizon) & ~has_rows[np.minimum(step + 1, horizon - 1), rows.next_state]
    refuse(
        stranded & ~rows.terminated & (probability > 0),
        lambda i: (
            f"{name(i)} leads to state {states[rows.next_state[i]]!r}, which has no available action"
            f"{'' if rows.step is None else ' at the next step'}. Correct the name, give that state "
            "outcomes, or mark this outcome as terminated"
        ),
    )

    order = np.flatnonzero(probability > 0)
    order = order[np.argsort(pair[order], kind="stable")]
    total[abs(total - 1) < 1e-13] = 1  # So that a table that is written and read again keeps its bits.
    return Outcomes(
        offsets(pair[order], count),
        rows.next_state[order].astype(np.uint32),
        (probability / total)[order],
        rows.reward[order].astype(float, copy=False),
        np.ascontiguousarray(rows.cost[order], float),
        rows.terminated[order],
    )


def rows_from_arrays(
    transitions: Array,
    rewards: ArrayLike,
    costs: Mapping[str, ArrayLike],
    horizon: int,
    mask: ArrayLike | None,
    terminal: ArrayLike | None,
) -> Rows:
    shape = transitions.shape
    time_varying = len(shape) == 4
    if len(shape) not in (3, 4) or shape[-3] != shape[-1] or 0 in shape:
        swapped = len(shape) in (3, 4) and shape[-2] == shape[-1]
        hint = ". If it is (A, S, S), swap the first two of those axes" if swapped else ""
        raise InputError(f"transitions must have shape (S, A, S) or (H, S, A, S), not {shape}{hint}")
    if time_varying and shape[0] != horizon:
        raise InputError(f"transitions cover {shape[0]} steps, but the horizon is {horizon}")
    is_terminal = np.zeros(shape[-1], bool) if terminal is None else flags("terminal", terminal, shape[-1:])
    available = np.ones(shape[:-1], bool)
    if mask is not None:
        available &= flags("mask", mask, *dict.fromkeys([shape[-3:-1], shape[:-1]]))

    # A terminal state's own entries are ignored: it stays put and earns nothing. An available pair with no
    # probability at all keeps a row, so that it is refused instead of silently becoming unavailable.
    present = (transitions != 0) & ~is_terminal[:, None, None]
    present[..., is_terminal, :, is_terminal] = True
    present[..., 0] |= ~present.any(axis=-1)
    where = np.nonzero(present & available[..., None])
    state, action, next_state = where[-3:]

    def at_rows(name: str, value: ArrayLike) -> Array:
        array = floats(name, value)
        if array.shape not in (shape, shape[:-1]):
            raise InputError(f"{name} must have shape {shape[:-1]} or {shape}, not {array.shape}")
        return np.where(is_terminal[state], 0.0, array[where[: array.ndim]])

    return Rows(
        state,
        action,
        next_state,
        np.where(is_terminal[state], 1.0, transitions[where]),
        at_rows("rewards", rewards),
        np.stack([at_rows("costs", value) for value in costs.values()], axis=1),
        is_terminal[next_state],
        where[0] if time_varying else None,
    )


def with_terminal_reward(rows: Rows, given: ArrayLike, states: int, horizon: int) -> Rows:
    if (values := floats("terminal_reward", given)).shape != (states,):
        raise InputError(f"terminal_reward must have shape ({states},), not {values.shape}")
    if horizon == np.inf:
        raise InputError("terminal_reward needs a finite horizon")
    if (step := rows.step) is None:
        require_memory(f"a terminal_reward after {horizon:,} steps", 100.0 * horizon * len(rows.state))
        step = np.arange(horizon).repeat(len(rows.state))
        rows = Rows(*(np.concatenate([column] * horizon) for column in rows[:-1] if column is not None))
    ends = rows.terminated | (step == horizon - 1)
    return rows._replace(reward=rows.reward + ends * values[rows.next_state], step=step)
