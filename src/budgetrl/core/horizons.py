"""A horizon is a number of steps, or `math.inf` for a problem that never ends."""

import math
import numbers
from typing import cast

from budgetrl.base.checks import whole_number


def checked_horizon(horizon: object) -> int:
    """It is typed as an int, which it is for all code that has first asked `never_ends`."""
    if isinstance(horizon, numbers.Real) and horizon == math.inf:
        return cast(int, math.inf)
    return whole_number("horizon", horizon)


def never_ends(horizon: float) -> bool:
    return horizon == math.inf


def distinct_steps(horizon: int) -> int:
    """The length of a table's step axis. Where there is no end, all steps are alike."""
    return 1 if never_ends(horizon) else horizon


def horizon_to_json(horizon: int) -> int | None:
    return None if never_ends(horizon) else horizon


def horizon_from_json(saved: object) -> int:
    return checked_horizon(math.inf if saved is None else saved)
