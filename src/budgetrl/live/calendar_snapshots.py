"""The sections of a saved agent that a calendar and a feedback window add (docs/formats.md)."""

import math
from collections.abc import Mapping

import numpy as np

from budgetrl.accounting.allowances import Allowance
from budgetrl.accounting.ledger import Ledger
from budgetrl.accounting.traffic import Hour, Traffic
from budgetrl.base.checks import Array, floats, real, whole_number
from budgetrl.experience.arrivals import Arrivals
from budgetrl.experience.saving import checked_like
from budgetrl.experience.unripe import ACTION, REWARD
from budgetrl.learners.protocol import ModelBased
from budgetrl.live.keys import key_from_json, key_to_json
from budgetrl.live.options import Caps
from budgetrl.live.pacer import Pacer, Pacing
from budgetrl.live.session import Session
from budgetrl.live.window import Window
from budgetrl.model.caps import caps_from_json, caps_to_json, finite_or_none
from budgetrl.model.features import Features
from budgetrl.model.spec import shape_of
from budgetrl.storage.archive import Document, Json


def add(session: Session, document: Document, arrays: dict[str, Array]) -> None:
    if pacer := session.pacer:
        period, (start, end) = session.state.period, pacer.pacing.period
        money = {name: getattr(period, name) for name in Ledger._fields[1:]}
        bounds = {
            "start": finite_or_none(start),
            "end": finite_or_none(end),
            "first_ticket": session.state.period_from,
        }
        document["account"]["period"] = money | bounds
        document["traffic"] = _traffic_section(pacer)
        arrays |= {f"experience.arrivals.{name}": each for name, each in pacer.arrivals._asdict().items()}
    if window := session.window:
        held = window.held
        document["window"] = {
            "first": held.first,
            "keys": list(map(key_to_json, window.newest)),
            "expired": window.expired,
            "due_time": finite_or_none(window.due_time),
        }
        arrays["experience.held.row_of_key"] = np.fromiter(window.newest.values(), np.int64)
        arrays |= {"experience.held.rows": held.rows(), "experience.held.delays": held.delays}


def _traffic_section(pacer: Pacer) -> Document:
    def allowance(each: Allowance) -> Json:
        return finite_or_none(each.requests), caps_to_json(each.pace), each.by_hour_of_day

    pacing = pacer.pacing
    return {
        "asked": pacer.asked,
        "asked_before_period": pacing.asked_before,
        "began": pacer.traffic.began,
        "hours": [(at, *hour) for at, hour in pacer.traffic.hours.items()],
        "run": allowance(pacing.run),
        "rest_of_period": allowance(pacing.rest_of_period),
        "planned": pacing.planned,
        "cap": caps_to_json(pacing.cap),
        "due_time": finite_or_none(pacing.due_time),
        "due_count": pacing.due_count,
    }


def restore(session: Session, caps: Caps, document: Document, arrays: Mapping[str, Array]) -> None:
    """Puts the caps in force too."""
    state, pacing = session.with_budget(caps.budget), None
    if (pacer := session.pacer) and caps.calendar:
        period, costs = document["account"]["period"], len(caps.budget)
        money = (floats(name, period[name]).reshape(costs) for name in Ledger._fields[1:])
        ledger = Ledger(caps.calendar.period_budget.copy(), *money)
        state = state._replace(period=ledger, period_from=whole_number("ticket", period["first_ticket"], 0))
        bounds = _number(period["start"], -math.inf), _number(period["end"], math.inf)
        pacing = _restore_traffic(pacer, document["traffic"], bounds, costs)
        saved = (arrays[f"experience.arrivals.{name}"] for name in Arrivals._fields)
        pacer.arrivals = Arrivals(*map(_like, pacer.arrivals, saved))
        _check_states(session, pacer.arrivals.states)
    session.apply_caps(caps, state, pacing)
    if session.window:
        _restore_window(session, session.window, document["window"], arrays)


def _restore_traffic(pacer: Pacer, saved: Document, period: tuple[float, float], costs: int) -> Pacing:
    def allowance(name: str) -> Allowance:
        requests, pace, by_hour = saved[name]
        return Allowance(
            _number(requests, math.inf),
            caps_from_json(pace).reshape(costs),
            floats(name, by_hour).reshape(24),
        )

    pacer.asked = whole_number("asked", saved["asked"], 0)
    hours = {
        whole_number("hour", at, 0): Hour(
            whole_number("requests", n, 0), real("time", first), real("time", last)
        )
        for at, n, first, last in saved["hours"]
    }
    pacer.traffic = Traffic(saved["began"] and real("began", saved["began"], 0), hours)
    return Pacing(
        period,
        whole_number("asked", saved["asked_before_period"], 0),
        allowance("run"),
        allowance("rest_of_period"),
        whole_number("planned", saved["planned"]),
        caps_from_json(saved["cap"]).reshape(costs),
        _number(saved["due_time"], math.inf),
        real("due_count", saved["due_count"]),
    )


def _restore_window(session: Session, window: Window, saved: Document, arrays: Mapping[str, Array]) -> None:
    held = window.held
    rows = arrays["experience.held.rows"]
    horizon, _, actions = shape_of(session.task.spec)
    held.refill(
        whole_number("first", saved["first"], 0), _like(np.empty((len(rows), len(held.row(0)))), rows)
    )
    held.delays = checked_like(held.delays, "experience.held.delays", arrays["experience.held.delays"])
    _check_range(numbers := arrays["experience.held.row_of_key"], held.end)
    window.newest = dict(zip(map(key_from_json, saved["keys"]), numbers.astype(int).tolist(), strict=True))
    window.expired = whole_number("expired", saved["expired"], 0)
    window.due_time = _number(saved["due_time"], -math.inf)

    floats("experience.held.rows", rows[:, : REWARD + 1 + len(session.task.budget)])
    table = held.as_steps(rows)
    _check_range(table.step, horizon)
    _check_range(rows[:, ACTION], actions)
    _check_states(session, np.append(table.features, table.reached))
    if isinstance(learner := session.player.learner, ModelBased):
        pending = learner.counts.pending
        np.add.at(
            pending, (table.step * (len(pending) > 1), table.features[:, 0].astype(int), table.action), 1
        )


def _check_states(session: Session, codes: Array) -> None:
    if not isinstance(states := session.task.spec.states, Features):
        _check_range(codes, len(states))


def _check_range(positions: Array, end: int) -> None:
    if not ((positions >= 0) & (positions < end)).all():
        raise ValueError("its experience holds positions that are out of range")


def _like(fresh: Array, saved: Array) -> Array:
    """NaN, which is a missing feature, may stand in it."""
    if (saved.dtype, saved.shape) != (fresh.dtype, fresh.shape):
        raise ValueError("its experience does not fit the agent's settings")
    return saved


def _number(saved: Json, if_null: float) -> float:
    return if_null if saved is None else real("a time or a count", saved)
