"""The sections of a saved agent that a calendar and a feedback window add (docs/formats.md)."""

import math
from collections.abc import Mapping

import numpy as np

from budgetrl.accounting.allowances import Allowance
from budgetrl.accounting.ledger import Ledger
from budgetrl.accounting.periods import Period, PeriodLedgers, Span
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
        periods = {period: _period_section(period, each) for period, each in pacer.ledgers.recent.items()}
        document["account"] |= {
            "period": periods.pop(pacer.pacing.period) | {"first_ticket": session.state.period_from},
            "recent_periods": list(periods.values()),
            "older_periods": [span._asdict() for span in pacer.ledgers.older],
        }
        document["traffic"] = _traffic_section(pacer)
        arrays |= {f"experience.arrivals.{name}": each for name, each in pacer.arrivals._asdict().items()}
    if window := session.window:
        held = window.held
        document["window"] = {
            "first": held.first,
            "keys": list(map(key_to_json, window.newest)),
            "expired": window.expired,
            "due_time": finite_or_none(window.due_time),
            "rewound_to": held.rewound_to,
        }
        arrays["experience.held.row_of_key"] = np.fromiter(window.newest.values(), np.int64)
        arrays |= {"experience.held.rows": held.rows(), "experience.held.delays": held.delays}


def _period_section(period: Period, ledger: Ledger) -> Document:
    money = {name: getattr(ledger, name) for name in Ledger._fields[1:]}
    return money | {"start": finite_or_none(period[0]), "end": finite_or_none(period[1])}


def _traffic_section(pacer: Pacer) -> Document:
    def allowance(each: Allowance) -> Json:
        return finite_or_none(each.requests), caps_to_json(each.pace), each.by_hour_of_day

    pacing = pacer.pacing
    return {
        "asked": pacer.asked,
        "asked_before_period": pacing.asked_before,
        "hours": [(at, *hour) for at, hour in pacer.traffic.hours.items()],
        "unpaying": pacer.unpaying,
        "closure": {"unpaid_starts": pacer.closure.unpaid_starts, "pays_first": pacer.closure.pays_first},
        "paying_hours": [(at, *hour) for at, hour in pacer.paying.hours.items()],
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
        account, cap = document["account"], caps.calendar.period_budget
        period, ledger = _read_period(account["period"], cap)
        first_ticket = whole_number("ticket", account["period"]["first_ticket"], 0)
        state = state._replace(period=ledger, period_from=first_ticket)
        pacer.ledgers = PeriodLedgers(
            dict(_read_period(each, cap) for each in account.get("recent_periods", [])),
            _read_older_periods(document, period, ledger),
        )
        pacing = _restore_traffic(pacer, document["traffic"], period, len(cap))
        saved = (arrays[f"experience.arrivals.{name}"] for name in Arrivals._fields)
        pacer.arrivals = Arrivals(*map(_like, pacer.arrivals, saved))
        _check_states(session, pacer.arrivals.states)
    session.apply_caps(caps, state, pacing)
    if session.window:
        _restore_window(session, session.window, document["window"], arrays)


def _read_period(saved: Document, cap: Array) -> tuple[Period, Ledger]:
    period = _number(saved["start"], -math.inf), _number(saved["end"], math.inf)
    return period, Ledger(cap.copy(), *(_money(saved, name, cap) for name in Ledger._fields[1:]))


def _read_older_periods(document: Document, period: Period, ledger: Ledger) -> list[Span]:
    account, cap = document["account"], ledger.budget
    if "older_periods" in account:
        return [
            Span(real("start", each["start"]), real("end", each["end"]), _money(each, "most", cap))
            for each in account["older_periods"]
        ]
    # Version 2 kept only the present period. Any before it may have had the rest, as far as its cap allows.
    rest = _money(account, "spent", cap) + _money(account, "reserved", cap) - ledger.spent - ledger.reserved
    began = _number(document["traffic"]["began"], math.inf)
    return [Span(began, period[0], np.clip(rest, 0, cap))] if began < period[0] else []


def _money(saved: Document, name: str, like: Array) -> Array:
    return np.array([real(name, each, 0) for each in saved[name]]).reshape(like.shape)


def _read_traffic(saved: Json) -> Traffic:
    hours = {
        whole_number("hour", at, 0): Hour(
            whole_number("requests", n, 0), real("time", first), real("time", last)
        )
        for at, n, first, last in saved
    }
    return Traffic(hours)


def _restore_traffic(pacer: Pacer, saved: Document, period: Period, costs: int) -> Pacing:
    def allowance(name: str) -> Allowance:
        requests, pace, by_hour = saved[name]
        return Allowance(
            _number(requests, math.inf),
            caps_from_json(pace).reshape(costs),
            floats(name, by_hour).reshape(24),
        )

    pacer.asked = whole_number("asked", saved["asked"], 0)
    pacer.unpaying = whole_number("unpaying", saved.get("unpaying", 0), 0)
    if closure := saved.get("closure"):
        pacer.closure.unpaid_starts = whole_number("unpaid_starts", closure["unpaid_starts"], 0)
        pacer.closure.pays_first = closure["pays_first"]
    pacer.traffic = _read_traffic(saved["hours"])
    pacer.paying = _read_traffic(saved.get("paying_hours", saved["hours"]))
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
    held.rewound_to = real("time", saved.get("rewound_to", 0), 0)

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
