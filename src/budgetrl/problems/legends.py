"""What reward, cost and the actions mean in each built-in problem."""

from budgetrl.core.problem import GridMap, Legend
from budgetrl.problems import grids

_WAYS = ("up", "right", "down", "left")
_LAKE_WAYS = ("left", "down", "right", "up")
_LAKE = "1 for reaching the goal", "1 for falling into a hole", _LAKE_WAYS
_TREATMENTS = [f"fluid {fluid}, vasopressor {level}" for fluid in range(5) for level in range(5)]

_LEGENDS = {
    "media-streaming": Legend(
        "1 for each step with a buffer that is not empty",
        "1 for each use of the fast link",
        ("fast link", "slow link"),
    ),
    "inventory": Legend(
        "the expected sales", "that of ordering and of holding stock", [f"order {n}" for n in range(6)]
    ),
    "river-swim": Legend(
        "1 for a step at the far bank, and 0.05 for resting at the near one",
        "1 for each step of swimming",
        ("drift", "swim"),
    ),
    "mars-rover": Legend(
        "1 for reaching the goal, and a little for each step there",
        "1 for hitting a rock, and a little for each step on it",
        _WAYS,
    ),
    "box": Legend(
        "1 for reaching the goal, and a little for each step there",
        "1/30 for each step with the box in a corner",
        _WAYS,
    ),
    "obstacle-grid": Legend(
        "100 for a step at the goal, and less with the distance from it",
        "1 for each step onto an obstacle",
        _WAYS,
    ),
    "frozen-lake": Legend(*_LAKE),
    "frozen-lake-8x8": Legend(*_LAKE),
    "icu-sepsis": Legend(
        "1 if the patient survives", "the level of vasopressor, from 0 to 4, at each step", _TREATMENTS
    ),
    "random": Legend("a random amount between 0 and 1", "a random amount between 0 and 1"),
    "ad-bidding": Legend(
        "1 for each click", "the price of each auction that is won", [f"bid {n}" for n in (0, 1, 2, 4)]
    ),
    "battery": Legend("the pay for work at a site, and 1 for docking", "the battery's charge that is used"),
    "queue": Legend("−1 for each job in the queue at each step", "that of the speed of service: 0, 1 or 3"),
    "bridges": Legend("a bridge's tolls, which fall with its condition", "that of the work on it"),
    "coupons": Legend("the margin of a sale", "the coupon of a sale"),
    "auction": Legend("1 for each click", "the bid, if it wins"),
    "dosing": Legend("how near the drug's effect is to its target, from 0 to 1, at each step", "the dose"),
    "maintenance": Legend("the machine's output", "the effort spent on repairs"),
}


def legend_of(name: str) -> Legend:
    return _LEGENDS[name]._replace(
        grid_map=_lake(name) if name.startswith("frozen-lake") else grids.map_of(name)
    )


def _lake(name: str) -> GridMap:
    from gymnasium.envs.toy_text.frozen_lake import MAPS

    rows = MAPS["8x8" if name.endswith("8x8") else "4x4"]
    places = [divmod(cell, len(rows)) for cell in range(len(rows) ** 2)]
    return GridMap(
        places, "".join(rows).replace("F", "."), "S is the start, G the goal and H a hole.", "←↓→↑"
    )
