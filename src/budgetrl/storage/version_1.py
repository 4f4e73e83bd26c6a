"""Agents of format version 1, rewritten as version 2. This file is frozen: it uses no other code of ours, so
that it keeps reading those files whatever else changes. Version 1 journals need only this and their
events."""

from collections.abc import Mapping

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.storage.archive import Document

_BOOK = {
    "learner.book.ranking": "learner.plan.fallback",
    "learner.prices": "learner.plan.prices",
    "learner.planned_visits": "learner.plan.tries",
    "learner.stale": "learner.is_stale",
}


def upgraded_agent(old: Document, old_arrays: Mapping[str, Array]) -> tuple[Document, dict[str, Array]]:
    """Every learner comes out at revision 1. Version 1 saved no scalars, which follow from the first task."""
    arrays, scalars = dict(old_arrays), {}
    available = arrays["learner.available"]
    arrays["experience.masks"] = (available & arrays["masked"][..., None]).astype(np.uint64)
    if "learner.counts.visits" in arrays:
        arrays |= _experience(old["spec"], arrays)
        policies, made_at = arrays["learner.book.policies"], int(arrays["learner.book.made_at"][0])
        _require_positions(policies, -1, available.shape[2])
        arrays |= {new: arrays[name] for name, new in _BOOK.items() if name in arrays}
        arrays["learner.plan.lists"] = policies[..., None].copy()
        arrays["learner.plan.chances"] = np.diff(arrays["learner.book.cumulative"], prepend=0)[
            None, None
        ].copy()
        scalars = {"plan.made_at": made_at, "plan.adjustments": min(made_at, 0)}
    episodes, budget, cost_limit, seed = old["first_task"]
    caps = {"episodes": episodes, "budget": budget, "cost_limit": cost_limit}
    document = {
        "spec": old["spec"],
        "start": {**caps, "seed": seed, "half_life": None, "background": False},
        "account": _account(old, arrays),
        "learner": {**old["algorithm"], "revision": 1, "state": scalars},
    }
    return document, arrays


def _require_positions(positions: Array, low: int, high: int) -> None:
    if ((positions < low) | (positions >= high)).any():
        raise ValueError("its learner holds positions that are out of range")


def _account(old: Document, arrays: Mapping[str, Array]) -> Document:
    def caps(name: str) -> list[float | None]:
        return [None if cap == np.inf else cap for cap in arrays[name].tolist()]

    opened, pending = [], 0
    for each in old["episodes"]:
        *totals, draw = each["totals"]
        opened.append(
            {
                **{name: each[name] for name in ("key", "number", "step", "state", "in_doubt")},
                "action": None if each["action"] == -1 else each["action"],
                "probability": None,
                "ticket": pending,
                "draw": draw,
                "totals": totals,
                "mask": each["next_mask"],
            }
        )
        pending += each["action"] != -1
    started, episodes, still_open = arrays["pace.clock"].tolist()
    steps = sum(each["step"] for each in opened) + pending
    clock = {"started": started, "episodes": episodes, "open": still_open, "open_steps": steps}
    return {
        "episodes": episodes,
        "budget": caps("ledger.budget"),
        "cost_limit": caps("pace.cost_limit"),
        "spent": arrays["ledger.spent"],
        "reserved": arrays["ledger.reserved"],
        "settled": arrays["ledger.spent"],
        "pace": {"hard": caps("pace.hard"), "soft": caps("pace.soft")},
        "clock": {**clock, "adjustments": 0, "overtaken": 0},
        "tally": {"episodes": old["numbered"], "actions": pending, "settled": 0, "newest_settled": 0},
        "draws": arrays["draws"][0],
        "open_episodes": opened,
    }


def _experience(spec: Document, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Version 1 kept sums and sums of squares, in units of the declared bounds."""
    visits, sums, squares, starts, ends, moves, head, (used,) = (
        arrays[f"learner.counts.{name}"]
        for name in ("visits", "sums", "squares", "starts", "ends", "moves", "head", "used")
    )
    _require_positions(used, 0, len(moves) + 1)
    _require_positions(head, -1, used)
    moves = moves[: used if spec["horizon"] > 1 else 0]
    _require_positions(moves[:, 0], 0, visits.size)

    least, most = spec["reward_range"]
    floors, ceilings = [least, *(0 for _ in spec["max_cost"])], [most, *spec["max_cost"].values()]
    units = np.array([max(abs(least), abs(most)) or 1.0, *(each or 1.0 for each in ceilings[1:])])
    n = np.maximum(visits, 1)[..., None]
    means = np.clip(sums / n * units, floors, ceilings)
    variances = np.maximum(squares / n - (sums / n) ** 2, 0)
    variances = np.where(variances > 1e-14, variances * units**2, 0)
    # The extremes were not kept. These are exact for a payoff that is certain, or is either its floor or a
    # prize.
    lowest = means - variances / np.maximum(ceilings - means, 1e-300)
    highest = means + variances / np.maximum(means - floors, 1e-300)

    # Nor were the steps at which episodes ended, so each step is given the mean rate.
    endings = visits - np.bincount(moves[:, 0], moves[:, 3], visits.size).reshape(visits.shape)
    ending = endings.sum() / max(visits.sum(), 1)
    reaching = starts.sum() * (1 - ending) ** np.arange(spec["horizon"])
    steps = np.zeros((spec["horizon"] + 1, 3))
    steps[1:, 0], steps[1:, 2] = reaching * (1 - ending), reaching * ending
    tables = {
        "visits": visits,
        "means": means,
        "squares": variances * n,
        "lowest": np.maximum(lowest, floors),
        "highest": np.minimum(highest, ceilings),
        "endings": endings,
        "starts": starts,
        "is_terminal": ends,
        "steps": steps,
        "aging": np.array([1.0, 0.0]),
        "moves": moves[:, :2],
        "move_weights": moves[:, 3].astype(float),
    }
    return {f"experience.{name}": table for name, table in tables.items()}
