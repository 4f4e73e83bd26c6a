"""What an agent is doing, as plain data. The fields are described in docs/production.md."""

import math

import numpy as np
from typing_extensions import TypedDict

from budgetrl.accounting.calendars import as_text
from budgetrl.accounting.pace import EXHAUSTED, OVER, STARTED, progress, set_pace
from budgetrl.learners.task import episode_cap
from budgetrl.live.calls import REFUSED, AgentState
from budgetrl.live.episodes import WAITING
from budgetrl.live.pacer import Pacing, episode_steps
from budgetrl.live.session import Session
from budgetrl.model.caps import finite_or_none
from budgetrl.model.labels import Label


class Spending(TypedDict):
    budget: float | None
    spent: float
    reserved: float
    planned: float | None


class CostStatus(Spending):
    pace: float | None
    price: float | None
    period: Spending | None
    episode_budget: float | None


class PeriodStatus(TypedDict):
    name: str
    start: str
    end: str
    requests: int
    forecast: float


class ActionCount(TypedDict):
    action: Label
    times: int


class Status(TypedDict):
    time: str
    never_ends: bool
    until: str | None
    episodes: int
    planned_episodes: int
    forecast: float | None
    reward: float | None
    open: int
    pending: int
    creditable: int
    expired: int
    refused: int
    exhausted: int
    over: int
    risk: float
    changes_noticed: int
    period: PeriodStatus | None
    costs: dict[str, CostStatus]
    chosen: list[ActionCount]


def status_of(session: Session, now: float) -> Status:
    """In the period that holds `now`, and with a fresh forecast."""
    state, pacing = (
        pacer.as_of(now, session.state, pacer.calendar) if (pacer := session.pacer) else (session.state, None)
    )
    return _status(session, state, pacing, now)


def reading_of(session: Session) -> Status:
    """In the period and at the pace of the last call, so that a period's last figures are not lost."""
    return _status(session, session.state, session.pacer.pacing if session.pacer else None, session.now)


def _status(session: Session, state: AgentState, pacing: Pacing | None, now: float) -> Status:
    pacer, window, spec, learner = session.pacer, session.window, session.task.spec, state.player.learner
    started, (is_open, is_pending) = int(state.player.pace.clock[STARTED]), session.still_open(now)
    to_come: float = max(session.task.episodes - started, 0)
    if pacing:
        steps, under_way = episode_steps(state)
        to_come = max(pacing.run.requests - under_way, 0) / steps
    zone, until = (pacer.calendar.zone, pacer.calendar.until) if pacer else (None, math.inf)
    period: PeriodStatus | None = None
    if pacer and pacing and pacer.calendar.period:
        period = {
            "name": pacer.calendar.period,
            "start": as_text(pacing.period[0], zone),
            "end": as_text(pacing.period[1], zone),
            "requests": max(pacer.asked - pacing.asked_before, 0),
            "forecast": pacing.rest_of_period.requests,
        }
    return {
        "time": as_text(now, zone),
        "never_ends": state.player.pace.never_ends,
        "until": as_text(until, zone) if until < math.inf else None,
        "episodes": started,
        "planned_episodes": session.task.episodes,
        "forecast": finite_or_none(to_come),
        "reward": finite_or_none(state.earned[0]),
        "open": int(np.count_nonzero(is_open)),
        "pending": int(np.count_nonzero(is_pending)),
        "creditable": len(window.held) - window.count_ripe(max(now, session.now)) if window else 0,
        "expired": window.expired + int(np.count_nonzero((state.episodes.status >= WAITING) & ~is_pending))
        if window
        else 0,
        "refused": int(state.tally[REFUSED]),
        "exhausted": int(state.player.pace.clock[EXHAUSTED]),
        "over": int(state.player.pace.clock[OVER]),
        "risk": session.task.risk,
        "changes_noticed": int(learner.details().get("changes_noticed", 0)),
        "period": period,
        "costs": dict(zip(spec.cost_names, _costs(session, state, pacing, period, now), strict=True)),
        "chosen": [
            {"action": each, "times": n} for each, n in zip(spec.actions, state.chosen.tolist(), strict=True)
        ],
    }


def _costs(
    session: Session,
    state: AgentState,
    pacing: Pacing | None,
    period: PeriodStatus | None,
    now: float,
) -> list[CostStatus]:
    ledger, pace, prices = state.player.ledger, state.player.pace, state.player.learner.present_prices()
    pace = pace._replace(hard=pace.hard.copy(), soft=pace.soft.copy())
    set_pace(ledger, pace, True)
    paces = np.minimum(pacing.pace if pacing else pace.hard, pace.soft).tolist()
    if session.pacer and now >= session.pacer.calendar.until:
        paces = [0.0] * len(paces)
    so_far = session.pacer.asked if session.pacer else float(progress(pace))
    in_all = so_far + pacing.run.requests if pacing else max(session.task.episodes, so_far)
    run = session.money(now)
    this_period = session.money_in(state.period, pacing.period, now) if pacing else run

    steps = episode_steps(state)[0]
    costs: list[CostStatus] = []
    for i, budget in enumerate(ledger.budget.tolist()):
        of_period = None
        if period:
            cap, spent, reserved = (float(each[i]) for each in (state.period.budget, *this_period))
            to_come = paces[i] / steps * period["forecast"] if period["forecast"] else 0
            aim = min(cap, spent + reserved + to_come)
            of_period = _spending(
                cap, spent, reserved, aim, period["requests"], period["requests"] + period["forecast"]
            )
        of_run = _spending(budget, float(run[0][i]), float(run[1][i]), budget, so_far, in_all)
        price = None if prices is None or not paces[i] else finite_or_none(prices[i])
        per_episode = finite_or_none(episode_cap(session.task).budget[i])
        costs.append(
            {
                **of_run,
                "pace": finite_or_none(paces[i]),
                "price": price,
                "period": of_period,
                "episode_budget": per_episode,
            }
        )
    return costs


def _spending(
    budget: float, spent: float, reserved: float, aim: float, so_far: float, in_all: float
) -> Spending:
    """The plan is an equal part of the `aim` for each request."""
    planned = aim * (so_far / in_all if in_all else 0) if in_all < math.inf else math.nan
    return {
        "budget": finite_or_none(budget),
        "spent": spent,
        "reserved": reserved,
        "planned": finite_or_none(planned),
    }
