"""Problems whose states lie on a line."""

import math
from collections.abc import Iterator

from budgetrl.base.checks import real, whole_number
from budgetrl.core.problem import Problem
from budgetrl.core.tabulate import Transition, tabulate


def media_streaming(horizon: int = 10) -> Problem:
    """Keep a playback buffer from emptying; the fast link costs (Bura et al. 2022)."""
    size, leaves = 10, 0.8

    def outcomes(buffer: int, action: int) -> Iterator[Transition]:
        arrives = (0.9, 0.1)[action]
        up, down = arrives * (1 - leaves), (1 - arrives) * leaves
        for move, chance in ((-1, down), (0, 1 - up - down), (1, up)):
            yield Transition(min(max(buffer + move, 0), size - 1), chance, buffer > 0, action == 0)

    return tabulate(outcomes, size, 2, horizon=horizon, start=0)


def inventory(horizon: int = 7) -> Problem:
    """Sell from stock; ordering and holding cost (Bura et al. 2022)."""
    demand = dict(enumerate((0.3, 0.2, 0.2, 0.2, 0.05, 0.05)))

    def outcomes(stock: int, order: int) -> Iterator[Transition]:
        held = stock + order
        if held <= 5:
            sales = sum(chance * min(wanted, held) for wanted, chance in demand.items())
            cost = ((4 + 2 * order) * (order > 0) + held) / 19
            for wanted, chance in demand.items():
                yield Transition(max(held - wanted, 0), chance, sales / 1.65, cost)

    return tabulate(outcomes, 6, 6, horizon=horizon, start=0)


def river_swim(horizon: int = 20, states: int = 6) -> Problem:
    """Swim upstream to a large reward; swimming burns fuel."""
    last = whole_number("states", states, 2) - 1

    def outcomes(state: int, action: int) -> list[Transition]:
        if action == 0:
            return [Transition(max(state - 1, 0), 1, 0.05 * (state == 0), 0)]
        moves = {0: {0: 0.4, 1: 0.6}, last: {-1: 0.4, 0: 0.6}}.get(state, {-1: 0.05, 0: 0.6, 1: 0.35})
        return [
            Transition(state + move, chance, state == last and not move, 1) for move, chance in moves.items()
        ]

    return tabulate(outcomes, states, 2, horizon=horizon, start=0)


def queue(horizon: float = math.inf, capacity: int = 30, arrivals: float = 0.38) -> Problem:
    """Keep a queue short, at a reward of −1 for each job in it; faster service costs. It never ends.

    The state is the number of jobs. In each step a job may arrive, and then one may be served.
    """
    capacity, arrives = whole_number("capacity", capacity), real("arrivals", arrivals, 0, 1)
    speeds = {"slow": (0.2, 0), "normal": (0.45, 1), "fast": (0.7, 3)}

    def outcomes(jobs: int, speed: str) -> Iterator[Transition]:
        serves, cost = speeds[speed]
        up, down = arrives * (1 - serves), serves * (1 - arrives)
        for move, chance in ((-1, down), (0, 1 - up - down), (1, up)):
            yield Transition(min(max(jobs + move, 0), capacity), chance, -jobs, cost)

    return tabulate(outcomes, capacity + 1, list(speeds), horizon=horizon, start=0)


def bridges(horizon: int = 20) -> Problem:
    """Keep a bridge open, as one of a fleet; repairs cost. Solve it with `units` and a `step_budget`."""
    tolls = {"new": 10, "good": 10, "worn": 8, "poor": 4, "closed": 0}
    states, prices = list(tolls), {"wait": 0, "patch": 1, "repair": 3, "rebuild": 10}

    def outcomes(state: str, action: str) -> Iterator[Transition]:
        if state == "closed" and action in ("patch", "repair"):
            return
        at = {"repair": max(states.index(state) - 1, 1), "rebuild": 0}.get(action, states.index(state))
        decays = (0.1, 0.2, 0.25, 0.3, 0)[at] * (0.3 if action == "patch" else 1)
        for reached, chance in ((at, 1 - decays), (min(at + 1, 4), decays)):
            yield Transition(states[reached], chance, tolls[state], prices[action])

    start = {"new": 0.1, "good": 0.4, "worn": 0.3, "poor": 0.15, "closed": 0.05}
    return tabulate(outcomes, states, list(prices), horizon=horizon, start=start)
