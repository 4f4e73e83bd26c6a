"""Checks on the arguments of an agent's calls."""

import reprlib
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import SupportsFloat, cast

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from budgetrl.accounting.calendars import DAY, Calendar, require_fitting, seconds_of
from budgetrl.accounting.treasury import Treasury
from budgetrl.agent.events import AccountAdjusted, Adjusted, SpecChanged
from budgetrl.agent.refusals import require_pacing_of_accounts
from budgetrl.agent.setup import require_time_left
from budgetrl.agent.state import AgentState
from budgetrl.base.checks import Array, floats, real
from budgetrl.base.errors import InputError, warn
from budgetrl.core.actions import Candidates, Range, actions_in_words, checked_mask, listed_actions
from budgetrl.core.labels import Label, Labels
from budgetrl.core.limits import CAPS, Cap, Kind, Scope, cap_value, caps_to_json, constraints_of, snapped
from budgetrl.core.spec import Spec, spec_to_json
from budgetrl.learners.protocol import Algorithm
from budgetrl.storage.archive import to_plain

Costs = float | Mapping[str, float] | ArrayLike

_BEYOND_BELIEF = 1e9  # times its bound. After such a charge, the ledger would lose small costs to rounding.
_FAR = 2.0  # times the width of its range, by which a prediction lies outside it


def warn_of_other_units(spec: Spec, expected: Array) -> bool:
    """Whether any of the (K, 1 + M) predictions is far outside what the spec allows."""
    (low, high), (reward, *costs) = spec.reward_range, expected.max(axis=0).tolist()
    margin = _FAR * (high - low or abs(high))
    slips = [
        f"expected_costs has a {name} of {cost:g}, far above max_cost, {bound:g}"
        for name, cost, bound in zip(spec.cost_names, costs, spec.max_cost.tolist(), strict=True)
        if cost > (1 + _FAR) * bound
    ]
    if reward > high + margin or (reward := expected[:, 0].min()) < low - margin:
        slips = [f"expected_rewards has {reward:g}, far outside reward_range, {spec.reward_range}"]
    if slips:
        warn(f"{slips[0]}. Give predictions in the units of the outcomes. This is said only once")
    return bool(slips)


def adjustment(
    treasury: Treasury, spec: Spec, now: float, episodes: int | None, until: datetime | None, **caps: Cap
) -> Adjusted | None:
    """None if nothing would change."""
    constraints = constraints_of(spec.cost_names, caps)
    calendar = treasury.calendar
    ledger = treasury.books.ledger
    limits, committed = treasury.limits.updated(constraints), ledger.spent + ledger.reserved
    if (limits.cap("budget") < np.minimum(committed, ledger.budget)).any():
        amount = cap_value(committed, spec.cost_names)
        raise InputError(f"the budget cannot go below the {amount} that is spent or reserved")
    for name, (scope, kind) in CAPS.items():
        if caps.get(name) is not None and kind == Kind.HARD and scope not in (Scope.RUN, *treasury.scopes):
            raise InputError(f"{name} can be adjusted only if the agent was created with a {name}")
    if caps.get("min_return") is not None and np.isnan(treasury.register.earned[0]):
        raise InputError("this agent was saved without its reward so far, so it cannot keep a min_return")
    if calendar:
        end = calendar.until if until is None else _moved_end(calendar, until, now)
        calendar = msgspec.structs.replace(calendar, until=end, episodes=episodes or calendar.episodes)
        require_fitting(
            calendar, limits, has_accounts=True
        )  # Its creation has settled whose the periods are.
    elif until is not None:
        raise InputError("until can be adjusted only if the agent was created with until or a period")
    new = limits, episodes or treasury.planned_episodes, calendar
    is_same = new == (treasury.limits, treasury.planned_episodes, treasury.calendar)
    return None if is_same else Adjusted(now, None, constraints, *new[1:])


def spec_change(agent: AgentState, now: float, spec: Spec | None) -> SpecChanged | None:
    """None if nothing would change."""
    if spec is not None and not isinstance(spec, Spec):
        raise InputError(f"spec must be a Spec, not {reprlib.repr(spec)}")
    if spec is None or (document := to_plain(spec_to_json(spec))) == to_plain(spec_to_json(agent.spec)):
        return None
    return SpecChanged(now, None, document)


def account_adjustment(agent: AgentState, now: float, name: str, **caps: Cap) -> AccountAdjusted | None:
    """None if nothing would change."""
    if all(cap is None for cap in caps.values()):
        raise InputError(f"to open or change account {name!r}, give its budget, its period_budget or both")
    require_pacing_of_accounts(cast(Algorithm, agent.algorithm), agent.learner)
    new = agent.accounts.adjusted(name, caps, agent.spec.cost_names)
    return None if new is None else AccountAdjusted(now, None, name, *map(caps_to_json, new))


def _moved_end(calendar: Calendar, until: datetime, now: float) -> float:
    """An end that has just passed means now. One that is long past is a slip."""
    end, earliest = seconds_of("until", until), min(now, calendar.end)
    require_time_left(msgspec.structs.replace(calendar, until=end) if end < earliest - DAY else None, now)
    return max(end, earliest)


def baseline(spec: Spec, given: Label, candidates: Candidates | None) -> int | list[float]:
    """Its position among the request's actions, or its numbers."""
    try:
        if not isinstance(actions := spec.actions, Range):
            return (Labels("action", candidates.keys) if candidates else listed_actions(actions)).index(given)
    except InputError as error:
        raise InputError(f"baseline: {error}") from None
    numbers, low, high = floats("baseline", given).ravel(), actions.low.ravel(), actions.high.ravel()
    if (
        numbers.shape != low.shape
        or ((numbers := snapped(numbers, low, high)) != numbers.clip(low, high)).any()
    ):
        raise InputError(f"baseline must be within {actions}, not {reprlib.repr(given)}")
    return numbers.tolist()


def next_mask(spec: Spec, given: ArrayLike) -> list[bool]:
    if not isinstance(spec.actions, Labels):
        raise InputError(f"next_mask needs listed actions, not {actions_in_words(spec.actions)}")
    return checked_mask("next_mask", given, spec.actions)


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
