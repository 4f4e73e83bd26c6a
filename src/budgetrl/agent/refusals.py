"""The errors for the calls that an agent refuses. None shows another episode's key, or a row of features."""

from collections.abc import Hashable

import numpy as np

from budgetrl.accounting.accounts import Accounts, Paying, named_in
from budgetrl.accounting.books import EPISODE_EXHAUSTED
from budgetrl.accounting.ledger import Ledger
from budgetrl.accounting.reservations import IN_DOUBT
from budgetrl.accounting.treasury import Treasury
from budgetrl.base.checks import Array
from budgetrl.base.errors import (
    AccountBudgetExhausted,
    BudgetExhausted,
    EpisodeBudgetExhausted,
    InputError,
    shown,
)
from budgetrl.core.keys import naming
from budgetrl.core.limits import Scope
from budgetrl.core.spec import Spec
from budgetrl.learners.protocol import Algorithm, LearnerState
from budgetrl.learners.registry import name_of


class ActionInDoubt(InputError):
    """The key's last action has awaited its outcome since before a crash."""


def out_of_turn(treasury: Treasury, key: Hashable, status: int) -> Exception:
    if treasury.has_ended() and treasury.calendar:
        return BudgetExhausted(f"the run ended at {treasury.calendar.text(treasury.calendar.end)}")
    kind = ActionInDoubt if status == IN_DOUBT else InputError
    return kind(f"{naming(key)}the last action awaits its outcome: call observe or cancel")


def _amounts(spec: Spec, amounts: Array, cap: Array) -> str:
    """Of the costs that have a cap."""
    capped = [
        (name, x) for name, x, bound in zip(spec.cost_names, amounts, cap, strict=True) if bound < np.inf
    ]
    return " and ".join(f"{x:.10g}" + f" {name}" * (len(cap) > 1) for name, x in capped)


def _ledger(spec: Spec, what: str, ledger: Ledger, renewal: str = "") -> str:
    budget, spent, reserved = (_amounts(spec, each, ledger.budget) for each in ledger[:3])
    return budget and f"{what} of {budget}{renewal}: {spent} is spent and {reserved} is reserved"


def accounts_exhausted(accounts: Accounts, spec: Spec, paying: Paying, state: str) -> AccountBudgetExhausted:
    name, *others = named_in(paying)
    if others:
        return AccountBudgetExhausted(f"no action in {state} fits its account, of {shown([name, *others])}")
    caps = zip(("its budget", "its period_budget"), accounts.paying_ledgers(name), strict=False)
    limits = filter(None, (_ledger(spec, *each) for each in caps))
    return AccountBudgetExhausted(f"no action in {state} fits account {name!r}, with {'; and '.join(limits)}")


def exhausted(treasury: Treasury, spec: Spec, why: int, key: Hashable, state: str) -> BudgetExhausted:
    slot = treasury.slot_for(key)
    if why == EPISODE_EXHAUSTED:
        cap = treasury.limits.episode_cap.budget
        return EpisodeBudgetExhausted(
            f"{naming(key)}no action in {state} fits the episode_budget of {_amounts(spec, cap, cap)}, of "
            f"which {_amounts(spec, treasury.episodes.totals[slot, 1:], cap)} is spent. The episode has "
            "ended, and the next call to act begins a new one"
        )
    return BudgetExhausted(f"no action in {state} fits {_caps(treasury, spec, None)}")


def table_exhausted(treasury: Treasury, spec: Spec, rows: int, step: int, budget: Array) -> BudgetExhausted:
    own = _amounts(spec, budget, budget)
    caps = "; and ".join(filter(None, [own and f"its own budget of {own}", _caps(treasury, spec, step)]))
    return BudgetExhausted(
        f"no actions for all the table's {rows:,} rows fit their accounts and {caps}, so none was taken"
    )


def _caps(treasury: Treasury, spec: Spec, step: int | None) -> str:
    limits = [_ledger(spec, "the budget", treasury.books.ledger)]
    for each in treasury.ledger_names(treasury.now, step):
        name, renewal = str(each.scope), ""
        if each.scope == Scope.PERIOD and treasury.calendar and treasury.pacing:
            name = str(treasury.calendar.period)
            renewal = f", which renews at {treasury.calendar.text(treasury.pacing.period[1])}"
        limits.append(_ledger(spec, f"this {name}'s budget", treasury.ledger(each), renewal))
    return "; and ".join(filter(None, limits))


def above_bound(spec: Spec, cost: Array, bound: Array) -> str:
    i = int((cost - bound).argmax())
    return (
        f"{spec.cost_names[i]} {cost[i]:.9g} is above its declared bound of {bound[i]:.9g} "
        "(max_cost, action_max_costs or the request's max_costs). It has been charged, but the budget is "
        "safe only within that bound. If it is a slip, correct it with amend"
    )


def nothing_pending(treasury: Treasury, key: Hashable, has_window: bool) -> InputError:
    hint = ". Other episodes are open, so check the key" * (len(treasury.slots) > (key in treasury.slots))
    unless = "already reported" + " or its feedback window has passed" * has_window
    return InputError(
        f"{naming(key)}no action awaits its outcome: call act first, unless it was {unless}{hint}"
    )


def require_pacing_of_accounts(algorithm: Algorithm, learner: LearnerState) -> None:
    if not learner.paces_accounts:
        raise InputError(f"{name_of(algorithm)} cannot pace accounts: use paced-model or paced-features")


def nothing_open(key: Hashable) -> InputError:
    return InputError(f"{naming(key)}no episode is open")


def cannot_terminate() -> InputError:
    return InputError(
        "the horizon is infinite, so nothing terminates. Give the state in which the system starts "
        "again as next_state, or truncated=True if you only stop following it"
    )


def no_next_state(never_ends: bool) -> InputError:
    ending = "" if never_ends else ", or terminated=True"
    return InputError(f"next_state is None, yet the episode may go on: give it{ending}")
