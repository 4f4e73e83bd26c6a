"""An agent's status in sentences and a table, for the terminal and for the top of its page."""

from datetime import datetime
from typing import TYPE_CHECKING

from budgetrl.report.words import counted, number

if TYPE_CHECKING:
    from budgetrl.live.status import Spending, Status


def _moment(time: str) -> str:
    return f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M (%Z)}"


def sentences(status: "Status") -> list[str]:
    earned = "" if status["reward"] is None else f", which earned {number(status['reward'])}"
    unit = "step" if status.get("never_ends") else "episode"
    lines = [f"As of {_moment(status['time'])}: {counted(status['episodes'], unit)}{earned}."]
    if status["forecast"] is not None:
        until = f" by {_moment(status['until'])}" if status["until"] else ""
        lines.append(f"It expects {status['forecast']:,.0f} more{until}.")
    if period := status["period"]:
        lines.append(
            f"This {period['name']} ends at {_moment(period['end'])}. "
            f"It has had {counted(period['requests'], 'request')}, "
            f"and expects {period['forecast']:,.0f} more."
        )
    for name, cost in status["costs"].items():
        if cost["pace"] is not None:
            price = (
                ""
                if cost["price"] is None
                else f" Where a cap binds, one more unit would buy {number(cost['price'])} reward."
            )
            lines.append(f"The pace of {name} allows {number(cost['pace'])} per {unit}.{price}")
        if (cap := cost.get("episode_budget")) is not None:
            lines.append(f"Each episode may spend {number(cap)} of {name}.")
    if any(cost.get("episode_budget") is not None for cost in status["costs"].values()):
        lines.append(
            f"Episodes that went over that: {status['over']:,}, where {status['risk']:.1%} may. "
            f"Episodes that were ended because no action fitted it: {status['exhausted']:,}."
        )
    lines.append(f"Open episodes: {status['open']:,}. Pending actions: {status['pending']:,}.")
    if status["creditable"] or status["expired"]:
        lines[-1] += (
            f" Steps that can still be credited: {status['creditable']:,}."
            f" Actions that expired with no outcome: {status['expired']:,}."
        )
    return [*lines, f"Changes noticed: {status['changes_noticed'] or 'none'}."]


def spending_table(status: "Status") -> list[list[str]]:
    def row(name: str, stretch: str, each: "Spending") -> list[str]:
        figures = each["spent"], each["reserved"], each["planned"], each["budget"]
        return [name, stretch, *("none" if figure is None else number(figure) for figure in figures)]

    rows = [["", "over", "spent", "reserved", "planned by now", "budget"]]
    for name, cost in status["costs"].items():
        rows.append(row(name, "the run", cost))
        if cost["period"] and status["period"]:
            rows.append(row(name, f"this {status['period']['name']}", cost["period"]))
    return rows
