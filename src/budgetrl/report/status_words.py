"""An agent's status in sentences and a table, for the terminal and for the top of its page."""

import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from budgetrl.accounting.calendars import Calendar
from budgetrl.core.verdicts import LOSS
from budgetrl.report.words import counted, floor_title, number, of_cost, rough

if TYPE_CHECKING:
    from budgetrl.agent.account_status import AccountStatus
    from budgetrl.agent.status import CostStatus, Spending, Status

_NEARLY = 0.1  # Money is nearly gone if each request to come gets this part of an even share, or less.
_WORTH_SAYING = 0.02  # of a budget or a run
_MOST_PERIODS = 10_000  # that are counted one by one
_time = datetime.fromisoformat


def moment(time: str) -> str:
    return f"{_time(time):%Y-%m-%d %H:%M (%Z)}"


def _span(length: timedelta) -> str:
    seconds = length.total_seconds()
    unit, size = (
        ("day", 86400) if seconds >= 2 * 86400 else ("hour", 3600) if seconds >= 7200 else ("minute", 60)
    )
    return counted(round(seconds / size), unit)


def unit_of(status: "Status") -> str:
    return "step" if status.get("never_ends") else "episode"


def left_of(spending: "Spending") -> float:
    """What is neither spent nor reserved."""
    if (budget := spending["budget"]) is None:
        return math.inf
    left = budget - spending["spent"] - spending["reserved"]
    return left if left > 1e-9 * budget else 0.0


def is_nearly_gone(money: "Spending", status: "Status") -> bool:
    """For the part of the run that was still to come at `status`."""
    if not money["budget"] or (forecast := status["forecast"]) is None:
        return bool(money["budget"]) and not left_of(money)
    to_come = forecast / max(status["episodes"] + forecast, 1)
    return to_come > _WORTH_SAYING and left_of(money) <= _NEARLY * to_come * money["budget"]


def ending(status: "Status") -> str | None:
    """How the run has ended, if it has. A journal's last call may have come before its end."""
    if until := status["until"]:
        now = max(_time(status["time"]), datetime.now(UTC))
        return f"The run ended at {moment(until)}" if now >= _time(until) else None
    if status["forecast"] != 0 or status["period"] or (status["open"] and not status.get("never_ends")):
        return None
    planned = counted(status["planned_episodes"], f"planned {unit_of(status)}")
    is_past = status["episodes"] > status["planned_episodes"]
    return f"The run has gone past its {planned}" if is_past else f"The run ended after its {planned}"


def _allowed_by_periods(status: "Status", name: str) -> float:
    """The most that the caps of this period and of those to come allow from now on."""
    period, spending = status["period"], status["costs"][name]["period"]
    if not (period and status["until"] and spending) or spending["budget"] is None:
        return math.inf
    # Periods go by the wall clock, so they can be counted as if it showed UTC.
    start, stop = (_time(each).replace(tzinfo=UTC).timestamp() for each in (period["end"], status["until"]))
    calendar = Calendar(stop, period["name"], "UTC", None)
    first = calendar.period_around(start)
    later = math.ceil(max(stop - start, 0) / (first[1] - first[0]))
    if 0 < later < _MOST_PERIODS:
        later = len(calendar.period_ends(start, stop))
    return left_of(spending) + later * spending["budget"]


def alerts(status: "Status", gone_at: Mapping[str, "Status"] = {}) -> Iterator[str]:
    """What the owner must not miss. `gone_at` is the status at which each cost's money was nearly gone."""
    costs, period = status["costs"], status["period"]
    budgets = {name: cost["budget"] for name, cost in costs.items() if cost["budget"] is not None}
    if end := ending(status):
        unspent = " and ".join(_left(status, name, budget) for name, budget in budgets.items())
        yield end + f", with {unspent} left" * bool(unspent) + "."
    if status["launch"] and status["gain"]["verdict"] == LOSS:
        yield "The run has earned less than the rule would have."
    if refused := status.get("refused"):
        asked = counted(refused + sum(each["times"] for each in status["chosen"]), "request")
        yield f"It refused {refused:,} of {asked}, because no action fitted the budget."
    for each in status.get("floors", ()):
        if (best := each["at_best"]) is not None:
            title = floor_title(each["name"], each["cost"], costs)
            how = "was missed: the run reached" if end else "cannot be met: expect at best about"
            yield f"T{title[1:]}, {number(each['target'])}, {how} {number(best) if end else rough(best)}."
    if (accounts := status.get("accounts")) and accounts["over"]:
        yield f"The budget of {counted(accounts['over'], 'account')} has been passed."
    for name, budget in budgets.items():
        subject = "budget" + of_cost(name, costs)
        lost = left_of(costs[name]) - _allowed_by_periods(status, name)
        if short := list(money_alerts(status, name, gone_at.get(name))):
            yield from short
        elif period and status["forecast"] and lost > _WORTH_SAYING * budget:
            yield (
                f"The cap on each {period['name']} is too low to spend the {subject}: it allows at most "
                f"{number(budget - lost)} in all, which leaves {number(lost)} of {number(budget)} unspent."
            )


def money_alerts(status: "Status", name: str, gone_at: "Status | None") -> Iterator[str]:
    cost, subject = status["costs"][name], "budget" + of_cost(name, status["costs"])
    if (budget := cost["budget"]) is None:
        return
    if cost["spent"] > budget * (1 + 1e-6):
        yield f"The {subject} has been passed: {number(cost['spent'])} of {number(budget)} is spent."
    elif gone_at or is_nearly_gone(cost, status):
        yield f"The {subject} was {_gone(gone_at or status, name)}."


def named(status: "Status | AccountStatus", cost: str) -> str:
    """What follows an amount: the cost's name, if there are several."""
    return f" {cost}" * (len(status["costs"]) > 1)


def _left(status: "Status", name: str, budget: float) -> str:
    return f"{number(left_of(status['costs'][name]))} of {number(budget)}{named(status, name)}"


def _gone(status: "Status", name: str) -> str:
    cost, until, forecast = status["costs"][name], status["until"], status["forecast"]
    gone = "nearly " * bool(left_of(cost)) + ("all spent or reserved" if cost["reserved"] else "gone")
    early = "" if forecast is None else f", with {counted(round(forecast), unit_of(status))} to come"
    early = f", {_span(_time(until) - _time(status['time']))} before the end" if until else early
    return f"{gone} by {moment(status['time'])}{early}"


def is_scarce(cost: "CostStatus") -> bool:
    """Whether the run's own money sets the pace. Under a floor, the accounts' caps also give it a price."""
    return bool(cost["price"]) and not cost.get("held_by_accounts")


def expected_spend(status: "Status", name: str) -> float | None:
    """By the end of the run: at the pace if money is scarce, or else at the rate so far."""
    cost, forecast = status["costs"][name], 0 if ending(status) else status["forecast"]
    if forecast is None or not status["episodes"]:
        return None
    left, gone = left_of(cost), cost["spent"] + cost["reserved"]
    rate = max(gone / status["episodes"], (cost["pace"] or 0) if is_scarce(cost) else 0)
    rate = math.inf if cost["period"] and not left_of(cost["period"]) and cost["budget"] else rate
    to_come = min(rate * forecast, left, _allowed_by_periods(status, name)) if forecast else 0
    return cost["budget"] if to_come > 0.999 * left else gone + to_come


def account_sentences(status: "AccountStatus") -> Iterator[str]:
    to_come = "" if status["forecast"] is None else f" It expects {status['forecast']:,.0f} more."
    yield (
        f"As of {moment(status['time'])}: account {status['account']!r} has had "
        f"{counted(status['requests'], 'request')}, and earned {number(status['reward'])}.{to_come}"
    )
    for name, cost in status["costs"].items():
        if cost["pace"] is not None:
            worth = f" One more unit would buy {rough(cost['price'])} reward." if cost["price"] else ""
            yield f"Its caps now allow {rough(cost['pace'])}{named(status, name)} per request.{worth}"
    yield f"Refused requests: {status['refused']:,}. Pending actions: {status['pending']:,}."


def progress(status: "Status") -> str:
    earned = "" if status["reward"] is None else f", which earned {number(status['reward'])}"
    line = f"As of {moment(status['time'])}: {counted(status['episodes'], unit_of(status))}{earned}."
    if ending(status) or status["forecast"] is None:
        return line
    until = f" by {moment(status['until'])}" if status["until"] else ""
    return f"{line} It expects {status['forecast']:,.0f} more{until}."


def details(status: "Status") -> list[str]:
    lines = []
    if not ending(status) and (period := status["period"]):
        lines.append(
            f"This {period['name']} ends at {moment(period['end'])}. "
            f"It has had {counted(period['requests'], 'request')}, "
            f"and expects {period['forecast']:,.0f} more."
        )
    for name, cost in status["costs"].items():
        if (cap := cost.get("episode_budget")) is not None:
            lines.append(f"Each episode may spend {number(cap)} of {name}.")
    if any(cost.get("episode_budget") is not None for cost in status["costs"].values()):
        lines.append(
            f"Episodes that went over that: {status['over']:,}, where {status['risk']:.1%} may. "
            f"Episodes that were ended because no action fitted it: {status['exhausted']:,}."
        )
    if accounts := status.get("accounts"):
        empty = f"{accounts['empty']:,} {'is' if accounts['empty'] == 1 else 'are'} empty or nearly so"
        lines.append(f"Accounts: {accounts['open']:,}, of which {empty}.")
    lines.append(f"Open episodes: {status['open']:,}. Pending actions: {status['pending']:,}.")
    if status["creditable"] or status["expired"]:
        lines[-1] += (
            f" Steps that can still be credited: {status['creditable']:,}."
            f" Actions that expired with no outcome: {status['expired']:,}."
        )
    return lines


def spendings(status: "Status | AccountStatus") -> Iterator[tuple[str, str, "Spending"]]:
    """Each cost's name, with a stretch of time and its figures."""
    for name, cost in status["costs"].items():
        yield name, "the run", cost
        if cost["period"] and status["period"]:
            yield name, f"this {status['period']['name']}", cost["period"]


def spending_table(status: "Status | AccountStatus") -> list[list[str]]:
    rows = [["", "over", "spent", "reserved", "planned by now", "budget"]]
    for name, stretch, each in spendings(status):
        figures = each["spent"], each["reserved"], each["planned"], each["budget"]
        rows.append([name, stretch, *("none" if figure is None else number(figure) for figure in figures)])
    return rows
