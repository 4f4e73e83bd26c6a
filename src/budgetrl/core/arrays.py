"""Dense arrays as outcome rows."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, flags, floats
from budgetrl.base.errors import InputError
from budgetrl.core.outcomes import Rows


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
