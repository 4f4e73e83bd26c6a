"""One account's status, as plain data. The fields are described in docs/accounts.md."""

import math

import numpy as np
from typing_extensions import TypedDict

from budgetrl.accounting.account_prices import account_price, own_requests, pace_of, requests_to_come
from budgetrl.accounting.account_table import EARNED, REFUSALS, REQUESTS
from budgetrl.accounting.calendars import as_text
from budgetrl.accounting.ledger import Ledger, committed
from budgetrl.accounting.reservations import WAITING
from budgetrl.agent.state import AgentState
from budgetrl.agent.status import PeriodStatus, Spending, counting_lost, period_status, spending
from budgetrl.core.limits import finite_or_none


class AccountCostStatus(Spending):
    pace: float | None
    price: float | None
    period: Spending | None


class AccountStatus(TypedDict):
    time: str
    account: str
    requests: int
    refused: int
    forecast: float | None
    reward: float
    pending: int
    period: PeriodStatus | None
    costs: dict[str, AccountCostStatus]


def account_status(agent: AgentState, name: str, now: float) -> AccountStatus:
    treasury, accounts, calendar = agent.treasury, agent.accounts, agent.treasury.calendar
    row, table, register = accounts.row_of(name), accounts.table, treasury.register
    pacing = treasury.pacing_at(now, treasury.limits, calendar) if calendar else None
    of_run = (pacing.run.requests, pacing.rest_of_period.requests) if pacing else requests_to_come(register)
    to_come = [float(own_requests(register, row, each)) for each in of_run]
    record, period = table.records[row], period_status(agent, pacing)
    forecast = to_come[0] - 1

    paying = treasury.episodes.account_ledgers
    is_own = paying[:, 0] == row * table.width
    ledgers = [counting_lost(agent, now, Ledger(*accounts.ledgers[row, 0]), is_own)]
    if pacing and period:
        in_period = Ledger(*accounts.in_period(slice(row, row + 1), pacing.period)[0])
        is_then = is_own & (paying[:, 1] == row * table.width + accounts.place_of(pacing.period))
        ledgers.append(counting_lost(agent, now, in_period, is_then))
    plan_prices = agent.learner.present_prices() if agent.learning else None

    costs: dict[str, AccountCostStatus] = {}
    for i, cost in enumerate(agent.spec.cost_names):
        lefts = [float(each.budget[i] - committed(each, i)) for each in ledgers]
        pace, price, of_period = min(map(pace_of, lefts, to_come)), None, None
        if plan_prices is not None and pace:
            price = account_price(register, row, i, pace, plan_prices[i])
        if period:
            cap, spent, reserved = (float(each[i]) for each in ledgers[1][:3])
            aim = min(cap, spent + reserved + pace * to_come[1]) if pace < math.inf else math.inf
            of_period = spending(
                cap, spent, reserved, aim, period["requests"], period["requests"] + period["forecast"]
            )
        budget, spent, reserved = (float(each[i]) for each in ledgers[0][:3])
        costs[cost] = {
            **spending(
                budget, spent, reserved, budget, record.item(REQUESTS), record.item(REQUESTS) + forecast
            ),
            "pace": finite_or_none(pace),
            "price": None if price is None else finite_or_none(price),
            "period": of_period,
        }
    return {
        "time": as_text(now, calendar.zone if calendar else None),
        "account": name,
        "requests": int(record[REQUESTS]),
        "refused": int(record[REFUSALS]),
        "forecast": finite_or_none(forecast),
        "reward": record.item(EARNED),
        "pending": int(np.count_nonzero(is_own & (treasury.episodes.status >= WAITING) & ~agent.silent(now))),
        "period": period,
        "costs": costs,
    }
