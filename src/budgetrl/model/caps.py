"""Budgets and cost limits: from the user's scalar or {name: value} to one entry per cost."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array, amount, real, unknown
from budgetrl.base.errors import InputError
from budgetrl.model.horizons import never_ends

Cap = float | Mapping[str, float] | Array | None


class EpisodeCap(NamedTuple):
    """A cap on the cost of every single episode."""

    budget: Array  # (M,) infinite where a cost has none
    risk: float  # the fraction of episodes that may go over it

    @property
    def is_given(self) -> bool:
        return bool(np.isfinite(self.budget).any())

    @property
    def hard(self) -> Array:
        """(M,) what no episode may pass."""
        return np.where(self.risk > 0, np.inf, self.budget)

    def binding(self, most: Array) -> Array:
        """(M,) infinite too where the `most` that an episode can cost is within the cap."""
        return np.where(most > self.budget, self.budget, np.inf)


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
        result[0] = amount(what, cap, 0)
        return result
    for name, value in cap.items():
        if name not in names:
            raise unknown(f"cost in {what}:", name, names)
        result[names.index(name)] = amount(f"{what} of {name!r}", value, 0)
    return result


def episode_caps(episode_budget: Cap, risk: float | None, names: Sequence[str], horizon: int) -> EpisodeCap:
    caps = cap_array("episode_budget", episode_budget, names)
    if np.isinf(caps).all() and risk is not None:
        raise InputError("risk is the fraction of episodes that may pass episode_budget, so give that too")
    if np.isfinite(caps).any() and never_ends(horizon):
        raise InputError("episode_budget needs a finite horizon. Without one, use cost_limit, per step")
    return EpisodeCap(caps, 0.0 if risk is None else real("risk", risk, 0, 1))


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
