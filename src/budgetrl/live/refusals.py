"""The errors for the calls that a session refuses."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from budgetrl.base.errors import BudgetExhausted, EpisodeBudgetExhausted, InputError
from budgetrl.learners.task import episode_cap
from budgetrl.live import calls
from budgetrl.live.episodes import CLOSED, IN_DOUBT
from budgetrl.live.keys import naming
from budgetrl.running.steps import EPISODE_EXHAUSTED

if TYPE_CHECKING:
    from budgetrl.live.session import Session


class ActionInDoubt(InputError):
    """The key's last action has awaited its outcome since before a crash."""


def of_act(session: "Session", answer: int, key: Hashable, state: str) -> Exception:
    episodes, slot = session.state.episodes, session.slots[key]
    if answer == calls.OUT_OF_TURN:
        kind = ActionInDoubt if episodes.status[slot] == IN_DOUBT else InputError
        return kind(f"{naming(key)}the last action awaits its outcome: call observe or cancel")
    if answer == calls.NOTHING_OFFERED:
        step = 0 if episodes.status[slot] == CLOSED else episodes.step[slot]
        return InputError(f"{state} has no available action at step {step}")
    if answer == EPISODE_EXHAUSTED:
        return EpisodeBudgetExhausted(
            f"{naming(key)}no action in {state} fits the episode_budget of "
            f"{episode_cap(session.task).budget.squeeze()}, of which {episodes.totals[slot, 1:].squeeze()} "
            "is spent. The episode has ended, and the next call to act begins a new one"
        )
    limits, (budget, spent, reserved, _) = [], session.player.ledger
    if np.isfinite(budget).any():
        limits.append(
            f"the budget of {budget.squeeze()}: "
            f"{spent.squeeze()} is spent and {reserved.squeeze()} is reserved"
        )
    if session.pacer and (calendar := session.pacer.calendar).period:
        period, renewal = session.state.period, calendar.text(session.pacer.pacing.period[1])
        limits.append(
            f"this {calendar.period}'s budget of {period.budget.squeeze()}, which renews at {renewal}: "
            f"{(period.spent + period.reserved).squeeze()} is spent or reserved"
        )
    return BudgetExhausted(f"no action in {state} fits {'; and '.join(limits)}")


def complaint(session: "Session", slot: int) -> str:
    cost, worst = session.state.episodes.cost[slot], session.state.episodes.worst[slot]
    i = int((cost - worst).argmax())
    return (
        f"{session.task.spec.cost_names[i]} {cost[i]:.9g} is above its declared bound of {worst[i]:.9g} "
        "(max_cost). It has been charged, but the budget is safe only within that bound"
    )


def nothing_pending(session: "Session", key: Hashable) -> InputError:
    hint = ". Other episodes are open, so check the key" * (len(session.slots) > (key in session.slots))
    unless = "already reported" + " or its feedback window has passed" * bool(session.window)
    return InputError(
        f"{naming(key)}no action awaits its outcome: call act first, unless it was {unless}{hint}"
    )


def nothing_open(key: Hashable) -> InputError:
    return InputError(f"{naming(key)}no episode is open")


def dead_end(session: "Session", slot: int, reached: str) -> InputError:
    step = session.state.episodes.step[slot] + 1
    return InputError(f"{reached} has no available action at step {step}, yet the episode goes on")
