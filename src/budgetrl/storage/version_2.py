"""Agents, events and policies of format version 2, rewritten as version 3. This file is frozen: it uses no
other code of ours but the reader of version 1, so that it keeps reading those files whatever else changes."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.storage import version_1
from budgetrl.storage.archive import Document, Json

_MONEY = ("spent", "reserved", "settled")


def upgraded_events(event: Document) -> Iterator[Document]:
    """An event of version 1 or 2 as those that stand for it now. Any other stays as it is."""
    event = {"time": 0.0} | event
    match event["kind"]:
        case "cancel" | "abandon" | "exhaust" as how:
            yield event | {"kind": "give_up", "how": how}
        case "adjust" if "budget" in event:
            calendar = event.get("calendar")
            yield event | {"constraints": _constraints(event, calendar), "calendar": calendar}
        case "tick":
            for key in event.get("expired", ()):
                yield {
                    "kind": "give_up",
                    "time": event["time"],
                    "key": key,
                    "how": "abandon",
                    "has_expired": True,
                }
            yield event
        case _:
            yield event


def upgraded_agent(old: Document, old_arrays: Mapping[str, Array]) -> tuple[Document, dict[str, Array]]:
    if old["version"] == 1:
        old, old_arrays = version_1.upgraded_agent(old, old_arrays)
    start, account, arrays = old["start"], old["account"], dict(old_arrays)
    costs, actions = len(old["spec"]["max_cost"]), old["spec"]["actions"]
    actions = actions if isinstance(actions, int) else len(actions)
    reserves_max_cost = old["learner"]["name"] == "ucb-hcq"
    unknown = (1 + 2 * costs) * (old["spec"]["horizon"] == 1)  # features of an action
    prices = arrays.get("learner.plan.prices")

    def limits(section: Document) -> Document:
        caps = {name: start[name] for name in ("episode_budget", "risk") if name in start} | section
        return {"costs": costs, "constraints": _constraints(caps, section.get("calendar"))}

    if "window" in old:
        rows = arrays["experience.held.rows"]
        charge = (
            rows[:, :1],
            np.full((len(rows), 1), -1.0),
            rows[:, 7 : 7 + costs],
            np.zeros((len(rows), costs)),
        )
        arrays |= {f"window.{name}": arrays[f"experience.held.{name}"] for name in ("delays", "row_of_key")}
        arrays["window.rows"] = np.hstack([rows, *charge, np.full((len(rows), unknown), np.nan)])
    if (taken := arrays.get("experience.rows.action")) is not None:
        arrays["experience.rows.action_features"] = np.full((len(taken), unknown), np.nan)
        arrays["experience.offered_actions"] = np.zeros((0, 2 + unknown))
    arrays["experience.responses"] = np.zeros((actions, 2, 2), np.int64)
    arrays["experience.unknown_costs"] = np.zeros((actions, costs))
    _bound_costs(arrays, np.array(list(old["spec"]["max_cost"].values())))
    if "experience.moves" in arrays:
        _add_move_payoffs(arrays, old["spec"]["horizon"] == 1)
    upgraded = {
        "limits": limits(account),
        "calendar": account.get("calendar"),
        "time": account.get("time", 0),
        "reward": account.get("reward"),
        "ledgers": [{"scope": "run", "which": None, **{name: _list(account[name]) for name in _MONEY}}],
        "older_periods": [],
        "pace": account["pace"],
        "clock": {"exhausted": 0, "over": 0} | account["clock"],
        "tally": {"refused": 0} | account["tally"],
        "requests": {},
        "open_episodes": [
            _episode(each, old, arrays, reserves_max_cost) for each in account["open_episodes"]
        ],
    }
    if upgraded["calendar"]:
        _add_calendar(upgraded, account, old["traffic"], arrays)
    return {
        "spec": old["spec"],
        "setup": {**start, "limits": limits(start)},
        "treasury": upgraded,
        "situations": [{**each, "action": each["action"] or 0} for each in account["open_episodes"]],
        "chosen": account.get("chosen", [0] * actions),
        "window": old.get("window"),
        "insight": {"prices": None if prices is None else prices.tolist()},
        "reserves_max_cost": reserves_max_cost,
        "draws": int(account["draws"]),
        "learner": old["learner"],
    }, arrays


def _bound_costs(arrays: dict[str, Array], most: Array) -> None:
    """A cost above its bound was learned in full, so that one slip could stop the spending for good."""
    for name, first in (("experience.rows.payoffs", 1), ("experience.move_costs", 0), ("window.rows", 7)):
        if name in arrays:
            costs = arrays[name][:, first : first + len(most)]
            np.minimum(costs, most, out=costs)
    if "experience.highest" in arrays:
        names = "means", "squares", "lowest", "highest"
        means, squares, lowest, highest = (arrays[f"experience.{name}"][..., 1:] for name in names)
        visits, excess = arrays["experience.visits"][..., None], np.maximum(highest - most, 0)
        lowest[:], highest[:] = np.minimum(lowest, most), np.minimum(highest, most)
        one_slip = excess / np.maximum(visits, 1)
        means[:] = np.where(excess > 0, np.clip(means - one_slip, lowest, highest), means)
        squares[:] = np.where(excess > 0, visits * (highest - means) * (means - lowest), squares)


def _add_move_payoffs(arrays: dict[str, Array], has_one_step: bool) -> None:
    """Each move gets its pair's means. Where an episode ended was not kept, so it ends where it stood."""
    moves, weights, means = (arrays[f"experience.{name}"] for name in ("moves", "move_weights", "means"))
    (_, states, actions, width), endings = means.shape, arrays["experience.endings"].ravel()
    if "experience.move_costs" not in arrays and not has_one_step:
        ended = np.flatnonzero(endings > 1e-9)
        moves = np.vstack([moves, np.column_stack([ended, np.full(len(ended), -1)])])
        weights = np.append(weights, endings[ended])
    pair, target = moves.T
    payoffs = means.reshape(-1, width)[pair.clip(0, len(endings) - 1)]
    payoffs[:, 1:] = arrays.pop("experience.move_costs", payoffs[:, 1:])
    target = np.where((target == -1) & (not has_one_step), -1 - pair // actions % states, target)
    arrays["experience.moves"], arrays["experience.move_weights"] = np.column_stack([pair, target]), weights
    arrays["experience.move_payoffs"] = payoffs


def _list(numbers: Json) -> list[float]:
    return np.asarray(numbers, float).tolist()


def _constraints(caps: Document, calendar: Document | None) -> list[Document]:
    risk = caps.get("risk", 0)
    return [
        {
            "weights": [float(j == 1 + i) for j in range(1 + len(bounds))],
            "bound": bound,
            "scope": scope,
            **how,
        }
        for bounds, scope, how in (
            (caps["budget"], "run", {"kind": "hard"}),
            (caps["cost_limit"], "episode", {"kind": "mean"}),
            (caps.get("episode_budget", []), "episode", {"kind": "chance" if risk else "hard", "risk": risk}),
            (calendar["period_budget"] if calendar else [], "period", {"kind": "hard"}),
        )
        for i, bound in enumerate(bounds)
        if bound is not None
    ]


def _episode(
    saved: Document, old: Document, arrays: Mapping[str, Array], reserves_max_cost: bool
) -> Document:
    """What was reserved for an action was not saved, since it was always the spec's bound."""
    reserved, bounds = list(old["spec"]["max_cost"].values()), arrays.get("spec.action_max_costs")
    if saved["action"] is not None and bounds is not None and not reserves_max_cost:
        by_step = bounds.reshape(-1, *bounds.shape[-3:])
        state = saved["state"] if isinstance(saved["state"], int) else 0
        reserved = by_step[saved["step"] * (len(by_step) > 1), state, saved["action"]].tolist()
    has_period = (old["account"].get("calendar") or {}).get("period")
    return {
        **saved,
        "status": "between steps"
        if saved["action"] is None
        else "in doubt"
        if saved["in_doubt"]
        else "waiting",
        "time": saved.get("time", 0),
        "reward": saved["totals"][0],
        "spent": saved["totals"][1:],
        "reserved": reserved,
        "ledgers": [1 if saved["ticket"] >= old["account"]["period"]["first_ticket"] else None]
        if has_period
        else [],
    }


def _add_calendar(upgraded: Document, account: Document, traffic: Document, arrays: dict[str, Array]) -> None:
    def numbers(*values: float | None) -> Array:
        return np.array([math.inf if each is None else each for each in values], float)

    period, hours = account["period"], {str(at): hour for at, *hour in traffic["hours"]}
    start, end = -math.inf if period["start"] is None else period["start"], period["end"]
    upgraded["requests"] = {"asked": traffic["asked"], "hours": hours, "paying_hours": hours}
    upgraded["tally"]["refused"] = max(traffic["asked"] - account["tally"]["actions"], 0)
    for name, (requests, pace, by_hour) in (("run", traffic["run"]), ("rest", traffic["rest_of_period"])):
        # The episodes of each hour were counts, and are now parts of the whole.
        arrays[f"pacing.{name}"] = numbers(requests, *pace, *np.divide(by_hour, sum(by_hour) or 1))
    later = (traffic[name] for name in ("asked_before_period", "planned", "due_time", "due_count"))
    arrays["pacing.cap"], arrays["pacing.times"] = numbers(*traffic["cap"]), numbers(start, end, *later)
    if account["calendar"]["period"]:
        upgraded["ledgers"].append({**period, "scope": "period", "which": [start, end]})
        # Only the present period was kept. Any before it may have had the rest, as far as its cap allows.
        rest = sum(np.subtract(account[name], period[name]) for name in _MONEY[:2])
        most = np.clip(rest, 0, numbers(*account["calendar"]["period_budget"])).tolist()
        if traffic["began"] is not None and traffic["began"] < start:
            upgraded["older_periods"] = [{"start": traffic["began"], "end": start, "most": most}]


def upgraded_policy(old: Document, arrays: Mapping[str, Array]) -> Document:
    """A policy's document of version 1 or 2, as version 3. Its arrays have kept their names."""
    document = {"cost_names": [], "state_columns": [], "limit": None, **old}
    if "features" not in old:
        return {"horizon": len(arrays["actions"]), **document, "strategy": {"type": "lookup"}}
    strategy = {"type": "greedy", "time_varying": old["time_varying"]}
    if is_fitted := "least_support" in arrays:
        part = strategy | {"type": "cautious", "least_lead": None}
        supports = ([each] for each in arrays["least_support"].tolist())  # one for all the actions
        strategy = {"type": "average", "parts": [part | {"least_support": each} for each in supports]}
    if old["horizon"] == 1:  # Its limit was not saved. If it has no price, none was binding.
        prices = arrays["0." * is_fitted + "objectives"][:, 1:]
        costs = prices.shape[1]
        numbered = [f"cost_{i + 1}" for i in range(costs)] if costs > 1 else ["cost"]
        limit = {"per_row": None if prices.any() else [None] * costs, "usable": [1.0] * costs}
        document |= {"cost_names": document["cost_names"] or numbered, "limit": limit}
    return document | {"states": {"features": old["features"]}, "strategy": strategy}
