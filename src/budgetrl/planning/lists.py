"""What a policy chooses for a whole table: within a budget, within a fleet's capacity, or row by row."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import Infeasible, InputError, warn
from budgetrl.core.labels import Labels
from budgetrl.core.limits import Cap, cap_array
from budgetrl.models.dynamics import layer
from budgetrl.planning.assignment import Allocation, Payers, allocate
from budgetrl.planning.fleets import best_flows, grouped, preferences, shares_within
from budgetrl.policies.fleet import Fleet
from budgetrl.policies.policy import Policy, TableLimit
from budgetrl.policies.strategy import ExpectedPayoffs, Requests

_FAVOURED = 0.75  # of the chance that a policy gives its likeliest action
_FREE = 1e-5  # of a row's dearest action: what a regression leaves of no cost at all


class Listing(NamedTuple):
    actions: Array  # (N,), and −1 in a row that has none
    probabilities: Array  # (N,)
    budget: dict[str, float]  # by cost, and infinite where there is none. Empty if costs are not known.
    payoffs: Callable[[], Array] | None  # (1 + M, N) expected of those actions, if the policy knows


def listed(
    policy: Policy, requests: Requests, budget: Cap, payers: Payers | None, rng: np.random.Generator
) -> Listing:
    if isinstance(fleet := policy._strategy, Fleet):
        if budget is not None or payers is not None:
            raise InputError("a fleet's policy keeps its step_budget, and takes no budget or accounts")
        return _of_a_fleet(fleet, policy._cost_names, requests, rng)
    totals, limit = _table_budget(policy, budget, len(requests.steps)), policy._limit
    if payers is not None and (limit is None or _is_row_by_row(budget)):
        raise InputError("accounts need a one-step policy from fit, solve or a learner, and no budget of inf")
    if limit and not _is_row_by_row(budget) and (budget is not None or payers or limit.per_row is not None):
        return _within(policy, limit, requests, totals, payers, rng, warns_of_few_rows=budget is None)
    choices, rows = policy._strategy.choose(requests), np.arange(len(requests.steps))
    actions = choices.drawn(rng)
    chances = (choices.weights * (choices.actions == actions[:, None])).sum(axis=1)
    expected = functools.cache(lambda: _expected(policy, requests).means[:, actions, rows])
    return Listing(actions, chances / choices.weights.sum(axis=1).clip(1e-300), totals, limit and expected)


def _is_row_by_row(budget: Cap) -> bool:
    return isinstance(budget, float) and budget == math.inf


def _table_budget(policy: Policy, budget: Cap, rows: int) -> dict[str, float]:
    """What the whole table may cost."""
    is_row_by_row = _is_row_by_row(budget)
    if policy._limit:
        if (per_row := policy._limit.per_row) is None:
            per_row = np.full(len(policy._cost_names), np.inf)
            if budget is None:
                warn(
                    "this policy was saved without its limit, so it decides row by row unless you give budget"
                )
        totals = dict(zip(policy._cost_names, (rows * per_row).tolist(), strict=True))
    elif budget is None or is_row_by_row:
        return {}
    else:
        lack = "has several steps" if policy.horizon > 1 else "does not know what its actions cost"
        raise InputError(f"budget is for a one-step policy from fit, solve or a learner, and this one {lack}")
    if is_row_by_row:
        return dict.fromkeys(totals, math.inf)
    if isinstance(budget, Mapping):
        lifted = {name: each for name, each in budget.items() if name in totals and each == math.inf}
        totals, budget = totals | lifted, {name: each for name, each in budget.items() if name not in lifted}
    given = zip(totals, cap_array("budget", budget, [*totals]).tolist(), strict=True)
    return totals | {name: each for name, each in given if each < math.inf}


def _named(names: Sequence[str], amounts: Array) -> str:
    finite = {name: each for name, each in zip(names, amounts, strict=True) if each < math.inf}
    return " and ".join(f"{each:,.6g}" + f" of {name}" * (name != "cost") for name, each in finite.items())


def _expected(policy: Policy, requests: Requests) -> ExpectedPayoffs:
    """With the costs that are fixed as they are known, and not as a model has rounded them."""
    expected = policy._strategy.expected(requests)
    costs = (means := np.asarray(expected.means, float))[1:]
    if not isinstance(policy.states, Labels):
        costs[costs < _FREE * costs.max(axis=1, keepdims=True)] = 0
    if policy._limit and (facts := policy._limit.costs) and facts.fixed.shape == costs.shape[:2]:
        np.copyto(costs, facts.fixed[..., None], where=~np.isnan(facts.fixed[..., None]))
    return expected._replace(means=means)


def _within(
    policy: Policy,
    limit: TableLimit,
    requests: Requests,
    totals: dict[str, float],
    payers: Payers | None,
    rng: np.random.Generator,
    warns_of_few_rows: bool,
) -> Listing:
    rows, names, floors = len(requests.steps), policy._cost_names, limit.floors
    budget, kinds = np.array([*totals.values()]), np.arange(rows)
    if requests.states.ndim == 1 and requests.action_features is None and payers is None:
        group, kinds = grouped(0, requests.states, requests.offered, requests.states.max() + 1)
        requests = Requests(0 * group.states, group.states, requests.spent[0 * group.states], group.offered)
    means, is_open, is_thin, _ = _expected(policy, requests)
    is_open = is_open & requests.offered.T
    if policy.episode_budget is not None:  # A dearer action than its own might pass that more often.
        own = policy._strategy.choose(requests).table(len(is_open)).T > 0
        is_open &= (means[1:] <= (means[1:] * own).max(axis=1, keepdims=True)).all(axis=0)
    if np.isinf(budget).all() and payers is None and not floors.are_given:
        own = policy._strategy.choose(requests).table(len(is_open)).T  # It may not trust a small gain.
        is_open &= own >= _FAVOURED * own.max(axis=0, where=is_open, initial=0)
    uses, limits, signed = means[1:], limit.usable * budget, len(floors.bounds)
    if floors.are_given:
        uses, limits = (
            np.vstack([uses, floors.signed_costs(means.T).T]),
            np.append(limits, rows * floors.bounds),
        )
    if payers is not None:
        own_totals = np.pad(limit.usable * payers.totals, [(0, 0), (0, signed)], constant_values=np.inf)
        payers = payers._replace(totals=own_totals)
    rewards = means[0] - is_thin * (2 * np.ptp(means[0]) or 1.0)
    is_floor = np.arange(len(limits)) >= len(names)
    found = allocate(rewards, uses, is_open, limits, rng, payers, kinds, is_floor)

    if found.is_over[~is_floor].any():
        least = found.used[~is_floor] / limit.usable
        raise Infeasible(
            f"the table's {rows:,} rows may cost {_named(names, budget)}, but even the cheapest actions need "
            f"{_named(names, np.where(budget < np.inf, least, np.inf))}. "
            "Give a larger budget, or math.inf for none",
            least,
        )
    if found.is_account_over.any() and payers is not None:
        name = payers.names[int(found.is_account_over.any(axis=1).argmax())]
        raise Infeasible(
            f"even the cheapest actions of account {name!r} pass its budget", found.used[~is_floor]
        )
    if found.is_over.any():
        within = f" within {_named(names, budget)}" * bool(np.isfinite(budget).any())
        warn(f"these {rows:,} rows cannot meet the policy's floors{within}, and come as near as they can")
    cheapest = means[1:].min(axis=(1, 2), where=is_open & (means[1:] > 0), initial=np.inf)
    if warns_of_few_rows and ((budget > 0) & (budget < cheapest) & (cheapest < np.inf)).any():
        warn(
            f"the policy's limit allows this table {_named(names, budget)}, which is less than one action "
            "costs. To decide for a few rows at a time, give budget=math.inf, or --budget inf"
        )
    return Listing(found.actions, found.probabilities, totals, lambda: means[:, found.actions, kinds])


def _of_a_fleet(fleet: Fleet, names: Sequence[str], requests: Requests, rng: np.random.Generator) -> Listing:
    """The units are all at one step."""
    step, model = int(requests.steps[0]), fleet.model
    worst, capacity = fleet.worst[layer(fleet.worst, step)], fleet.capacity[step]
    if model is None:
        means, is_open, _, futures = fleet.expected(requests)
        found = allocate(means[0] + futures, worst.T, is_open & requests.offered.T, capacity, rng)
        chances, columns = found.probabilities, np.arange(len(requests.steps))
    else:
        offered = requests.offered & model.available[layer(model.available, step)][requests.states]
        if not (has_action := offered.any(axis=1)).all():
            return Listing(has_action - 1, has_action, {}, None)
        group, kinds = grouped(step, requests.states, offered, len(model.start))
        values, columns = preferences(
            best_flows(model, fleet.worst, fleet.capacity, group), group, kinds, rng
        )
        of_column = np.arange(len(group.states)).repeat(1 + offered.shape[1])
        uses, is_open = worst[group.states[of_column]].T, group.offered[of_column].T
        found = allocate(values, uses, is_open, capacity, rng, kinds=columns)
        means = np.dstack([model.reward[layer(model.reward, step)], model.cost[layer(model.cost, step)]]).T
        chances, columns = shares_within(kinds, found.actions), requests.states
    _require_fitting(found, names, capacity, step)
    budget = dict(zip(names, capacity.tolist(), strict=True))
    return Listing(found.actions, chances, budget, lambda: means[:, found.actions, columns])


def _require_fitting(found: Allocation, names: Sequence[str], capacity: Array, step: int) -> None:
    if found.is_over.any():
        raise Infeasible(
            f"step {step} has a capacity of {_named(names, capacity)}, but even the cheapest actions "
            f"need {_named(names, np.where(capacity < np.inf, found.used, np.inf))}",
            found.used,
        )
