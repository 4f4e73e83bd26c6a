"""Budgets and cost limits: from the user's scalar or {name: value} to one entry per cost."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from budgetrl.base.checks import Array, real, unknown
from budgetrl.base.errors import InputError

Cap = float | Mapping[str, float] | Array | None


def cap_array(what: str, cap: Cap, names: Sequence[str]) -> Array:
    """(M,) caps, infinite where a cost is uncapped."""
    result = np.full(len(names), math.inf)
    if cap is None:
        return result
    if isinstance(cap, np.ndarray) and cap.shape == result.shape:  # as `Agent.budget` gives it
        cap = {name: value for name, value in zip(names, cap.tolist(), strict=True) if value != math.inf}
    if not isinstance(cap, Mapping):
        if len(names) > 1:
            raise InputError(f"there are several costs, so give {what} by name, from {list(names)}")
        result[0] = real(what, cap, 0)
        return result
    for name, value in cap.items():
        if name not in names:
            raise unknown(f"cost in {what}:", name, names)
        result[names.index(name)] = real(f"{what} of {name!r}", value, 0)
    return result


def cap_value(caps: Array, names: Sequence[str]) -> float | dict[str, float] | None:
    """The inverse of `cap_array`."""
    named = {name: float(cap) for name, cap in zip(names, caps, strict=True) if cap < math.inf}
    if not named:
        return None
    return named if len(names) > 1 else float(caps[0])


def finite_or_none(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def caps_to_json(caps: Array) -> list[float | None]:
    return [None if cap == np.inf else cap for cap in caps.tolist()]


def caps_from_json(caps: list[float | None]) -> Array:
    return np.array([np.inf if cap is None else cap for cap in caps], float)
