"""Built-in problems: `load` one by name."""

import inspect
from collections.abc import Callable
from types import MappingProxyType
from typing import TYPE_CHECKING

from budgetrl.base.checks import unknown
from budgetrl.core.problem import Problem, Start
from budgetrl.problems import campaigns, chains, control, generated, grids, legends, packaged

if TYPE_CHECKING:
    import gymnasium

__all__ = ["SUITE", "describe", "hovercraft", "load", "names"]

SUITE = MappingProxyType(
    {
        "media-streaming": 5.0,
        "inventory": 3.5,
        "river-swim": 8.0,
        "mars-rover": 0.03,
        "box": 0.1,
        "obstacle-grid": 2.0,
        "frozen-lake": 0.05,
        "frozen-lake-8x8": 0.05,
        "icu-sepsis": 1.0,
    }
)
"""The nine benchmark problems' names, with their cost limits."""

_BUILDERS: dict[str, Callable[..., Problem]] = {
    "media-streaming": chains.media_streaming,
    "inventory": chains.inventory,
    "river-swim": chains.river_swim,
    "mars-rover": grids.mars_rover,
    "box": grids.box,
    "obstacle-grid": grids.obstacle_grid,
    "frozen-lake": packaged.frozen_lake,
    "frozen-lake-8x8": packaged.frozen_lake_8x8,
    "icu-sepsis": packaged.icu_sepsis,
    "random": generated.random,
    "ad-bidding": generated.ad_bidding,
    "battery": grids.battery,
    "queue": chains.queue,
    "bridges": chains.bridges,
    "coupons": campaigns.coupons,
    "auction": campaigns.auction,
    "dosing": control.dosing,
    "maintenance": control.maintenance,
}


def names() -> list[str]:
    """The names that `load` accepts."""
    return list(_BUILDERS)


def describe(name: str) -> str:
    """One line on what earns reward in a built-in problem, and what costs."""
    return (_builder(name).__doc__ or "").splitlines()[0]


def load(name: str, *, start: Start | None = None, **options: object) -> Problem:
    """Build a built-in problem by name, to try or to benchmark a learner without writing a model.

    Every one takes `horizon` and `start`; docs/problems.md lists the other options.

    Examples:
        A swimmer who may spend no fuel stays at the near bank, which pays 0.05 at each of 10 steps.

        >>> import budgetrl as brl
        >>> river = brl.problems.load("river-swim", horizon=10)
        >>> round(brl.solve(river, cost_limit=0).reward, 6)
        0.5
    """
    build = _builder(name)
    for option in options:
        if option not in (known := inspect.signature(build).parameters):
            raise unknown(f"option of {name}:", option, known)
    problem = build(**options)
    if start is not None:
        problem.start = problem._start_distribution(start)
        options["start"] = start
    varied = ", ".join(f"{key}={value!r}" for key, value in options.items())
    problem.name = f"{name}({varied})" if options else name
    problem._legend = legends.legend_of(name)
    return problem


def hovercraft(horizon: int = 50) -> "gymnasium.Env":
    """A Gymnasium environment with a range of actions: steer to the far corner, round a costly reef.

    The observation is the position and the velocity in the unit square, and the action is a thrust in each
    direction. A step's reward, from 0 to 1, rises with nearness to the harbour. A step over the reef costs 1.

    Examples:
        >>> import budgetrl as brl
        >>> brl.problems.hovercraft().action_space
        Box(-1.0, 1.0, (2,), float32)
    """
    from budgetrl.problems.vehicles import make_hovercraft

    return make_hovercraft(horizon)


def _builder(name: str) -> Callable[..., Problem]:
    if name not in _BUILDERS:
        raise unknown("problem", name, _BUILDERS)
    return _BUILDERS[name]
