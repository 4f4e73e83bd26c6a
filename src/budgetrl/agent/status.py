"""What an agent is doing, as plain data. The fields are described in docs/production.md."""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from budgetrl.accounting.accounts import Accounts
from budgetrl.accounting.calendar_pacing import Pacing, episode_steps
from budgetrl.accounting.calendars import Period, as_text
from budgetrl.accounting.ledger import Ledger, Name
from budgetrl.accounting.pace import EXHAUSTED, OPEN, OVER, STARTED, progress, set_pace
from budgetrl.accounting.reservations import CLOSED, IN_DOUBT, REFUSED, WAITING
from budgetrl.agent.floors import FloorStatus
from budgetrl.agent.state import AgentState
from budgetrl.base.checks import Array
from budgetrl.core.labels import Label, Labels
from budgetrl.core.limits import SINGLE_PRECISION, Scope, finite_or_none
from budgetrl.launch.blind import BLIND, gain_over_blind
from budgetrl.launch.gain import Gain, no_gain
from budgetrl.launch.status import LaunchStatus, launch_status

_EMPTY = 0.99  # of a cap

_FEW_UNKNOWN = 0.05  # of the rewards. With more, the known ones may not speak for the run.
_SHOWN_KEYS = 50  # of the candidates that were chosen most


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
    held_by_accounts: bool


class PeriodStatus(TypedDict):
    name: str
    start: str
    end: str
    requests: int
    forecast: float


class ActionCount(TypedDict):
    action: Label
    times: int


class AccountCounts(TypedDict):
    open: int
    empty: int
    over: int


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
    floors: list[FloorStatus]
    chosen: list[ActionCount]
    accounts: AccountCounts | None
    gain: Gain
    launch: LaunchStatus | None


class OpenEpisode(NamedTuple):
    step: int
    state: Label
    action: Label  # the one that awaits its outcome, or None


def status_of(agent: AgentState, now: float) -> Status:
    """In the period that holds `now`, and with a fresh forecast."""
    treasury, calendar = agent.treasury, agent.treasury.calendar
    return _status(agent, treasury.pacing_at(now, treasury.limits, calendar) if calendar else None, now)


def reading_of(agent: AgentState, now: float) -> Status:
    """In the period and at the pace of the last call, so that a period's last figures are not lost."""
    return _status(agent, agent.treasury.pacing, max(now, agent.treasury.now))


def open_episodes(agent: AgentState, now: float) -> dict[Hashable, OpenEpisode]:
    (is_open, is_pending), steps, found = _still_open(agent, now), agent.treasury.episodes.step, {}
    for key, slot in agent.treasury.open_slots():
        if is_open[slot]:
            situation = agent.situations[slot]
            action = agent.actions.label(situation.action, situation.label) if is_pending[slot] else None
            found[key] = OpenEpisode(int(steps[slot]), agent.states.label(situation.state), action)
    return found


def money(agent: AgentState, now: float, name: Name | None = None) -> Ledger:
    """The run's ledger or a named one, in which an action that is in doubt or overdue counts as spent."""
    treasury, table = agent.treasury, agent.treasury.episodes
    if name is None:
        return counting_lost(agent, now, treasury.books.ledger, True)
    is_in_it = (name in treasury.rows) & (table.ledgers == treasury.rows.get(name)).any(axis=1)
    return counting_lost(agent, now, treasury.ledger(name), is_in_it)


def counting_lost(agent: AgentState, now: float, ledger: Ledger, is_in_it: Array | bool) -> Ledger:
    """As `money`, for any ledger, given whether each slot's action is in it."""
    table = agent.treasury.episodes
    is_pending = (table.status >= WAITING) & is_in_it
    is_lost = is_pending & ((table.status == IN_DOUBT) | agent.silent(now))
    lost = table.reserved[is_lost].sum(axis=0)
    reserved = np.maximum(ledger.reserved - lost, 0) * (is_pending & ~is_lost).any()
    return ledger._replace(budget=ledger.budget.copy(), spent=ledger.spent + lost, reserved=reserved)


def _still_open(agent: AgentState, now: float) -> tuple[Array, Array]:
    """For each slot, whether its episode is open and its action pending, once silent ones have lapsed."""
    status, is_heard = agent.treasury.episodes.status, ~agent.silent(now)
    is_kept = agent.treasury.limits.episode_cap.is_given
    return (status != CLOSED) & (is_heard | is_kept), (status >= WAITING) & is_heard


def period_status(agent: AgentState, pacing: Pacing | None) -> PeriodStatus | None:
    if not ((calendar := agent.treasury.calendar) and pacing and calendar.period):
        return None
    return PeriodStatus(
        name=calendar.period,
        start=as_text(pacing.period[0], calendar.zone),
        end=as_text(pacing.period[1], calendar.zone),
        requests=max(agent.treasury.requests.asked - pacing.asked_before, 0),
        forecast=pacing.rest_of_period.requests,
    )


def _account_counts(accounts: Accounts, period: Period | None) -> AccountCounts | None:
    if not accounts.rows:
        return None
    total = accounts.ledgers[:, 0]
    is_over = (total[:, 1] > total[:, 0] * (1 + SINGLE_PRECISION)).any(axis=1)
    is_empty = np.zeros(len(total), bool)
    for each in (total, accounts.in_period(slice(None), period)) if period else (total,):
        is_empty |= (each[:, 1] + each[:, 2] >= _EMPTY * each[:, 0]).any(axis=1)
    return {"open": len(total), "empty": int(is_empty.sum()), "over": int(is_over.sum())}


def _status(agent: AgentState, pacing: Pacing | None, now: float) -> Status:
    treasury, window, calendar = agent.treasury, agent.window, agent.treasury.calendar
    clock = treasury.books.pace.clock
    register = treasury.register
    is_open, is_pending = _still_open(agent, now)
    to_come: float = max(treasury.planned_episodes - int(clock[STARTED]), 0)
    if pacing:
        steps, under_way = episode_steps(treasury.books.pace, treasury.ticket)
        to_come = max(pacing.run.requests - under_way, 0) / steps
    zone, period = calendar.zone if calendar else None, period_status(agent, pacing)
    overdue = int(np.count_nonzero((treasury.episodes.status >= WAITING) & ~is_pending))
    gain, launch = _gain(agent)
    return {
        "time": as_text(now, zone),
        "never_ends": agent.never_ends,
        "until": as_text(calendar.end, zone) if calendar and calendar.until is not None else None,
        "episodes": int(clock[STARTED]),
        "planned_episodes": treasury.planned_episodes,
        "forecast": finite_or_none(to_come),
        "reward": finite_or_none(register.earned[0]),
        "open": int(np.count_nonzero(is_open)),
        "pending": int(np.count_nonzero(is_pending)),
        "creditable": window.count_creditable(max(now, treasury.now)) if window else 0,
        "expired": window.expired + overdue if window else 0,
        "refused": int(register.tally[REFUSED]),
        "exhausted": int(clock[EXHAUSTED]),
        "over": int(clock[OVER]),
        "risk": treasury.limits.episode_cap.risk,
        "changes_noticed": agent.present_learner_status().changes_noticed,
        "period": period,
        "costs": dict(zip(agent.spec.cost_names, _costs(agent, pacing, period, now), strict=True)),
        "floors": _floors(agent, to_come, now),
        "chosen": [{"action": each, "times": n} for each, n in _choices(agent)],
        "accounts": _account_counts(agent.accounts, pacing.period if pacing and period else None),
        "gain": gain,
        "launch": launch,
    }


def _gain(agent: AgentState) -> tuple[Gain, LaunchStatus | None]:
    names, planned = list(agent.spec.cost_names), agent.setup.episodes
    if agent.launch:
        return launch_status(agent.launch, agent.spec, planned)
    register, unconfirmed, clock = agent.treasury.register, agent.unconfirmed, agent.treasury.books.pace.clock
    episodes = int(clock[STARTED] - clock[OPEN]) - unconfirmed.steps
    if agent.action_means is None or unconfirmed.steps > _FEW_UNKNOWN * episodes:
        return no_gain(names, BLIND), None
    totals = np.append(register.earned, register.books.ledger.spent - unconfirmed.lost - unconfirmed.unrated)
    if agent.window:  # Rewards that may still grow are left out.
        held = agent.window.held.payoffs()
        held = held[~np.isnan(held[:, 0])]
        totals, episodes = totals - held.sum(axis=0), episodes - len(held)
    return gain_over_blind(agent.action_means, totals / max(episodes, 1), episodes, planned, names), None


def _floors(agent: AgentState, unstarted: float, now: float) -> list[FloorStatus]:
    if not (floors := [each.floor for each in agent.treasury.limits.floors]):
        return []
    attained, books, names = agent.attained(now), agent.treasury.books, agent.spec.cost_names
    to_come = unstarted + books.pace.clock.item(STARTED) - attained.episodes
    most = (to_come if to_come < math.inf else 1) * agent.steps * agent.spec.max_cost
    if to_come < math.inf:
        most = np.minimum(most, np.maximum(books.ledger.budget - books.ledger.spent - attained.pending, 0))
    nearest = np.array(agent.present_learner_status().nearest)
    return [attained.status(each, names[each.cost], to_come, nearest, most) for each in floors]


def _choices(agent: AgentState) -> Iterable[tuple[Label, int]]:
    if isinstance(agent.spec.actions, Labels):
        return zip(agent.spec.actions, agent.chosen, strict=True)
    return agent.chosen_keys.most_common(_SHOWN_KEYS)


def _costs(
    agent: AgentState, pacing: Pacing | None, period: PeriodStatus | None, now: float
) -> list[CostStatus]:
    treasury, pace, insight = agent.treasury, agent.treasury.books.pace, agent.present_learner_status()
    pace = pace._replace(hard=pace.hard.copy(), soft=pace.soft.copy())
    set_pace(treasury.books.ledger, pace, True)
    paces = np.minimum(pacing.pace if pacing else pace.hard, pace.soft).tolist()
    if treasury.calendar and now >= treasury.calendar.end:
        paces = [0.0] * len(paces)
    so_far = treasury.requests.asked if pacing else float(progress(pace))
    in_all = so_far + pacing.run.requests if pacing else max(treasury.planned_episodes, so_far)
    steps = episode_steps(pace, treasury.ticket)[0]
    run = money(agent, now)
    in_period = money(agent, now, Name(Scope.PERIOD, pacing.period) if pacing and period else None)

    costs: list[CostStatus] = []
    for i, episode_budget in enumerate(treasury.limits.episode_cap.budget):
        of_period = None
        if period:
            cap, spent, reserved = (float(each[i]) for each in in_period[:3])
            to_come = paces[i] / steps * period["forecast"] if period["forecast"] else 0
            aim, requests = min(cap, spent + reserved + to_come), period["requests"]
            of_period = spending(cap, spent, reserved, aim, requests, requests + period["forecast"])
        budget, spent, reserved = (float(each[i]) for each in run[:3])
        costs.append(
            {
                **spending(budget, spent, reserved, budget, so_far, in_all),
                "pace": finite_or_none(paces[i]),
                "price": insight.prices[i] if insight.prices and paces[i] else None,
                "period": of_period,
                "episode_budget": finite_or_none(episode_budget),
                "held_by_accounts": any(insight.held_by_accounts[i : i + 1]),
            }
        )
    return costs


def spending(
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
