"""Checks on the arguments of an agent's calls."""

import reprlib
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import SupportsFloat, cast

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from budgetrl.accounting.account import Account
from budgetrl.accounting.calendars import DAY, Calendar, require_fitting, seconds_of
from budgetrl.agent.events import Adjusted
from budgetrl.agent.setup import require_time_left
from budgetrl.base.checks import flags, floats, real
from budgetrl.base.errors import InputError
from budgetrl.core.limits import CAPS, Cap, Kind, Scope, cap_value, constraints_of, snapped
from budgetrl.core.spec import Spec

Costs = float | Mapping[str, float] | ArrayLike
CostsByAction = ArrayLike | Mapping[str, ArrayLike]

_BEYOND_BELIEF = 1e9  # times its bound. After such a charge, the ledger would lose small costs to rounding.


def adjustment(
    account: Account, spec: Spec, now: float, episodes: int | None, until: datetime | None, **caps: Cap
) -> Adjusted | None:
    """None if nothing would change."""
    constraints = constraints_of(spec.cost_names, caps)
    calendar = account.calendar
    ledger = account.books.ledger
    limits, committed = account.limits.updated(constraints), ledger.spent + ledger.reserved
    if (limits.cap("budget") < np.minimum(committed, ledger.budget)).any():
        amount = cap_value(committed, spec.cost_names)
        raise InputError(f"the budget cannot go below the {amount} that is spent or reserved")
    for name, (scope, kind) in CAPS.items():
        if caps.get(name) is not None and kind == Kind.HARD and scope not in (Scope.RUN, *account.scopes):
            raise InputError(f"{name} can be adjusted only if the agent was created with a {name}")
    if calendar:
        end = calendar.until if until is None else _moved_end(calendar, until, now)
        calendar = msgspec.structs.replace(calendar, until=end, episodes=episodes or calendar.episodes)
        require_fitting(calendar, limits)
    elif until is not None:
        raise InputError("until can be adjusted only if the agent was created with until or a period")
    new = limits, episodes or account.planned_episodes, calendar
    is_same = new == (account.limits, account.planned_episodes, account.calendar)
    return None if is_same else Adjusted(now, None, constraints, *new[1:])


def _moved_end(calendar: Calendar, until: datetime, now: float) -> float:
    """An end that has just passed means now. One that is long past is a slip."""
    end, earliest = seconds_of("until", until), min(now, calendar.end)
    require_time_left(msgspec.structs.replace(calendar, until=end) if end < earliest - DAY else None, now)
    return max(end, earliest)


def max_costs(spec: Spec, given: CostsByAction) -> list[list[float]]:
    """(A, M)."""
    names, actions = spec.cost_names, len(spec.actions)
    if not isinstance(given, Mapping) and len(names) == 1:
        given = {names[0]: given}
    if not isinstance(given, Mapping) or given.keys() != set(names):
        raise InputError(f"max_costs must have a list for each of {list(names)}, not {reprlib.repr(given)}")
    columns = [floats("max_costs", given[name]) for name in names]
    for column in columns:
        if column.shape != (actions,) or column.min() < 0:
            raise InputError(
                f"max_costs must have a number of 0 or more for each action, in the order "
                f"{reprlib.repr(list(spec.actions))}, not {reprlib.repr(column.tolist())}"
            )
    return np.transpose(columns).tolist()


def mask(spec: Spec, name: str, given: ArrayLike) -> list[bool]:
    try:
        return flags(name, given, (len(spec.actions),)).tolist()
    except InputError as error:
        order = reprlib.repr(list(spec.actions))
        raise InputError(f"{error}. Give true or false for each action, in the order {order}") from None


def reward(spec: Spec, given: float) -> float:
    (low, high), value = spec.reward_range, real("reward", given)
    return value if low <= value <= high else real("reward", snapped(value, low, high), low, high)


def costs(spec: Spec, given: Costs) -> list[float]:
    names = spec.cost_names
    values: Iterable[object] = [given]
    if isinstance(given, Mapping):
        values = [given[name] for name in names] if given.keys() == set(names) else []
    elif isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0:
        values = cast(Iterable[object], given)
    if len(values := list(values)) != len(names):
        raise InputError(f"cost must have a value for each of {list(names)}, not {reprlib.repr(given)}")
    amounts = [real("cost", cast(SupportsFloat, value), 0) for value in values]
    for name, amount, most in zip(names, amounts, spec.max_cost.tolist(), strict=True):
        if amount > _BEYOND_BELIEF * (most or 1):
            raise InputError(
                f"{name} {amount:g} is far beyond its declared bound of {most:g} (max_cost), so it is taken "
                "for a slip and has not been charged. Report the right cost"
            )
    return amounts
