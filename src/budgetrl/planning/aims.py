"""Correcting a plan's aim, so that the policy which is handed over keeps its limits.

A policy seldom costs what its plan says: the model errs on the side of the policy that it chose, costs are
rounded to a grid, or a mixture is made stationary. So the costs are measured in a better way, on held-out
rows or by exact evaluation, and the plan is made again at another aim until that measure meets the limits.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from budgetrl.base.checks import Array

Result = TypeVar("Result")
_LEAST_SLOPE, _MOST_SLOPE = 0.5, 10  # of the measured cost against the aim


class Attempt(NamedTuple, Generic[Result]):
    result: Result
    excess: Array  # (M,) of the measured costs over the limits
    planned: Array | None = None  # (M,) what the plan says that it costs, if the measure follows that closely


def corrected_aim(
    attempt_at: Callable[[Array], Attempt[Result]],
    limits: Array,
    under: float,
    over: float,
    rounds: int = 12,
    margin: float = 0.0,
    highest: Array | None = None,
) -> tuple[Attempt[Result], Array]:
    """The attempt that passes the (M,) limits least, or of those within them comes nearest; and its aims.

    It stops when each cost lies from `under` below its limit to `over` above, as parts of that limit, or is
    lower at its `highest` aim, which by default is the limit. Aims move by the secant method, to the
    `margin` below a limit; or by bisection, where an attempt has no `planned` costs.
    """
    capped = np.isfinite(limits)
    scale, top = limits[capped].clip(1e-12), (limits if highest is None else highest)[capped]
    low, high, slopes, last = 0 * top, top, np.ones(len(top)), None
    aims, tried = limits.copy(), []
    for _ in range(rounds):
        attempt, aim = attempt_at(aims), aims[capped]
        excess = attempt.excess[capped]
        overshoot = (excess / scale - over).clip(0).sum()
        tried.append((overshoot, -np.max(excess / scale, initial=-np.inf), attempt, aims))
        if not overshoot and ((excess > -under * scale) | (aim == top)).all():
            break
        aims = aims.copy()
        if attempt.planned is None:
            low, high = np.where(excess <= 0, aim, low), np.where(excess <= 0, high, aim)
            aims[capped] = (low + high) / 2
            continue
        miss = excess + margin * scale
        here = np.where(miss > 0, attempt.planned[capped], aim)
        if last is not None and (moved := abs(here - last[0]) > over * scale / 5).any():
            secants = (miss - last[1])[moved] / (here - last[0])[moved]
            slopes[moved] = secants.clip(_LEAST_SLOPE, _MOST_SLOPE)
        aims[capped], last = (here - miss / slopes).clip(0, top), (here, miss)
    return min(tried, key=lambda each: each[:2])[2:]
