"""The errors for the calls that an agent refuses. None shows another episode's key, or a row of features."""

from collections.abc import Hashable

import numpy as np

from budgetrl.accounting.books import EPISODE_EXHAUSTED
from budgetrl.accounting.ledger import Ledger, ledger_at
from budgetrl.accounting.reservations import IN_DOUBT
from budgetrl.accounting.treasury import Treasury
from budgetrl.base.checks import Array
from budgetrl.base.errors import BudgetExhausted, EpisodeBudgetExhausted, InputError
from budgetrl.core.keys import naming
from budgetrl.core.limits import Scope
from budgetrl.core.spec import Spec


class ActionInDoubt(InputError):
    """The key's last action has awaited its outcome since before a crash."""


def out_of_turn(treasury: Treasury, key: Hashable, status: int) -> Exception:
    if treasury.has_ended() and treasury.calendar:
        return BudgetExhausted(f"the run ended at {treasury.calendar.text(treasury.calendar.end)}")
    kind = ActionInDoubt if status == IN_DOUBT else InputError
    return kind(f"{naming(key)}the last action awaits its outcome: call observe or cancel")


def exhausted(treasury: Treasury, spec: Spec, why: int, key: Hashable, state: str) -> BudgetExhausted:
    def shown(amounts: Array, cap: Array) -> str:
        capped = [
            (name, x) for name, x, bound in zip(spec.cost_names, amounts, cap, strict=True) if bound < np.inf
        ]
        return " and ".join(f"{x:.10g}" + f" {name}" * (len(cap) > 1) for name, x in capped)

    def of(what: str, ledger: Ledger, renewal: str = "") -> str:
        budget, spent, reserved = (shown(each, ledger.budget) for each in ledger[:3])
        return budget and f"{what} of {budget}{renewal}: {spent} is spent and {reserved} is reserved"

    slot = treasury.slot_for(key)
    if why == EPISODE_EXHAUSTED:
        cap = treasury.limits.episode_cap.budget
        return EpisodeBudgetExhausted(
            f"{naming(key)}no action in {state} fits the episode_budget of {shown(cap, cap)}, of which "
            f"{shown(treasury.episodes.totals[slot, 1:], cap)} is spent. The episode has ended, and the next "
            "call to act begins a new one"
        )
    limits = [of("the budget", treasury.books.ledger)]
    for scope, row in zip(treasury.scopes, treasury.episodes.ledgers[slot], strict=True):
        name, renewal = str(scope), ""
        if scope == Scope.PERIOD and treasury.calendar and treasury.pacing:
            name = str(treasury.calendar.period)
            renewal = f", which renews at {treasury.calendar.text(treasury.pacing.period[1])}"
        limits.append(of(f"this {name}'s budget", ledger_at(treasury.register.ledgers, row), renewal))
    return BudgetExhausted(f"no action in {state} fits {'; and '.join(filter(None, limits))}")


def above_bound(spec: Spec, cost: Array, bound: Array) -> str:
    i = int((cost - bound).argmax())
    return (
        f"{spec.cost_names[i]} {cost[i]:.9g} is above its declared bound of {bound[i]:.9g} "
        "(max_cost, or the request's max_costs). It has been charged, but the budget is safe only within "
        "that bound. If it is a slip, correct it with amend"
    )


def nothing_pending(treasury: Treasury, key: Hashable, has_window: bool) -> InputError:
    hint = ". Other episodes are open, so check the key" * (len(treasury.slots) > (key in treasury.slots))
    unless = "already reported" + " or its feedback window has passed" * has_window
    return InputError(
        f"{naming(key)}no action awaits its outcome: call act first, unless it was {unless}{hint}"
    )


def nothing_open(key: Hashable) -> InputError:
    return InputError(f"{naming(key)}no episode is open")


def no_next_state(never_ends: bool) -> InputError:
    ending = "" if never_ends else ", or terminated=True"
    return InputError(f"next_state is None, yet the episode may go on: give it{ending}")
