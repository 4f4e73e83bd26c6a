"""The actions of a table's rows, chosen together within all that an agent's ledgers have left."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy.special import softmax

from budgetrl.accounting.pace import episodes_left, floors_pace, set_pace
from budgetrl.agent import baselines
from budgetrl.agent.events import Acted
from budgetrl.agent.replanning import forecasts_of, present_task, signed_costs
from budgetrl.agent.state import AgentState
from budgetrl.base.checks import Array
from budgetrl.base.streams import Role
from budgetrl.core.floors import NO_FLOORS, Floors
from budgetrl.learners.protocol import Tabular
from budgetrl.learners.tables import RestOfRun, valued
from budgetrl.planning.assignment import Payers, allocate
from budgetrl.policies.strategy import Requests

_GRAIN = 2.0**10  # Amounts that are whole multiples of its inverse add up with no rounding.
_LEEWAY = 1e-7  # of a pace, for the rounding of predictions


class Choice(NamedTuple):
    """Of N rows."""

    actions: Array
    probabilities: Array
    payoffs: Array  # (1 + M, N) expected


def room_in(ledgers: Array, bounds: Array) -> Array:
    """(…, M) what (…, 4, M) ledgers can still reserve for N actions whose bounds are among (M, A, N).

    A ledger rounds each sum up, so unless all is exact, this leaves room for that.
    """
    budget, spent, reserved = (ledgers[..., i, :] for i in range(3))
    parts = np.nan_to_num([budget, spent, reserved], posinf=0) * _GRAIN
    is_exact = (
        (parts % 1 == 0).all(axis=0) & (budget < 1e9) & [not (each * _GRAIN % 1).any() for each in bounds]
    )
    return (
        budget * np.where(is_exact, 1, 1 - 2e-13 - 5e-16 * (bounds.shape[2] + 4)) - spent - reserved
    ).clip(0)


def room_of_run(agent: AgentState, step: int | None, bounds: Array) -> Array:
    """(M,) under the run's, the period's and the step's caps."""
    treasury = agent.treasury
    ledgers = [treasury.books.ledger, *map(treasury.ledger, treasury.ledger_names(treasury.now, step))]
    return room_in(np.array(ledgers), bounds).min(axis=0)


def chosen_together(
    agent: AgentState, events: Sequence[Acted], requests: Requests, bounds: Array, budget: Array
) -> Choice | None:
    """None if no list fits the hard caps. `bounds` is (M, A, N), and `budget` the (M,) that the user gave."""
    treasury, rows, step = agent.treasury, len(events), int(requests.steps[0])
    pace = (old := treasury.books.pace)._replace(hard=old.hard.copy(), soft=old.soft.copy())
    set_pace(treasury.books.ledger, pace, step == 0)
    work, left = rows / agent.steps, episodes_left(pace, step == 0)  # in episodes
    aims = work * np.minimum(treasury.pacing.pace if treasury.pacing else pace.hard, pace.soft)
    room, capacity = (
        np.minimum(room_of_run(agent, step, bounds), budget),
        treasury.limits.capacity(agent.steps),
    )
    rest = RestOfRun(
        max(1 - work / left, 0) * left / treasury.planned_episodes, capacity, aims * (agent.steps - step)
    )
    if capacity is not None:
        capacity[step], aims = room, rest.money if isinstance(agent.learner, Tabular) else aims
    task, rng = present_task(agent), np.random.default_rng([agent.setup.seed, Role.LEARNER, treasury.ticket])
    payoffs, means, noise = valued(agent.learner, task, forecasts_of(agent), requests, rest)
    np.minimum(payoffs[1:], bounds, out=payoffs[1:])

    floors = (
        NO_FLOORS if (so_far := signed_costs(agent)) is None else floors_pace(pace, task.floors, so_far, True)
    )
    payers, of_accounts = _accounts(agent, events, bounds, min(work / left, 1))
    caps = np.vstack([[[room, np.where(budget < math.inf, math.inf, aims)]], of_accounts])
    uses, limits, is_soft = _resources(bounds, payoffs, requests.offered, caps, floors)
    values, lots = means + noise * rng.gumbel(size=means.shape), baselines.lots_of(agent, events)
    wanted = values if lots is None else values + baselines.leads(events, lots, values)
    found = allocate(
        wanted, uses, requests.offered.T, limits[0], rng, Payers(payers, limits[1:]), None, is_soft
    )
    if (found.is_over | found.is_account_over.any(axis=0))[~is_soft].any():
        return None

    prices = np.vstack([found.account_prices, 0 * found.prices])[payers] + found.prices
    charges = np.where(requests.offered.T, np.einsum("ran,nr->an", uses, prices), math.inf)
    chances, actions, every = softmax((means - charges) / noise, axis=0), found.actions, np.arange(rows)
    if lots is not None:
        proposed = (values - charges).argmax(axis=0)
        chances = baselines.share_table(agent, events, lots, actions, proposed, chances, payoffs)
    # Rounding gives a few rows an action that the prices would not.
    return Choice(actions, chances[actions, every].clip(1 / max(rows, 100), 1), payoffs[:, actions, every])


def _resources(
    bounds: Array, payoffs: Array, offered: Array, caps: Array, floors: Floors
) -> tuple[Array, Array, Array]:
    """For `allocate`: (R, A, N) uses, (1 + G, R) limits of the table and its accounts, and which are soft.

    `caps` is (1 + G, 2, M): the room for the costs' bounds, and the aims for what they are expected to be.
    """
    room, aims, found = caps[:, 0].T, caps[:, 1].T * (1 + _LEEWAY), []
    for bound, expected, most, aim in zip(bounds, payoffs[1:], room, aims, strict=True):
        has_free_action = not bound.min(axis=0, where=offered.T, initial=math.inf).any()
        if has_free_action and np.allclose(expected, bound, 1e-6, 0):
            found.append((bound, np.minimum(most, aim), False))
        else:
            found += [(bound, most, False), (expected, aim, True)]
    for signed, least in zip(floors.signed_costs(payoffs.T).T, floors.bounds, strict=True):
        found.append((signed, np.append(len(offered) * least, np.full(len(caps) - 1, math.inf)), True))
    uses, limits, is_soft = zip(
        *([each for each in found if np.isfinite(each[1]).any()] or found[:1]), strict=True
    )
    return np.array(uses), np.transpose(limits), np.array(is_soft)


def _accounts(agent: AgentState, events: Sequence[Acted], bounds: Array, part: float) -> tuple[Array, Array]:
    """Each row's place among the G accounts that pay, or −1; and (G, 2, M) their room and their pace.

    An account is taken to have the same `part` of its remaining rows in this table as the run has.
    """
    accounts, treasury = agent.accounts, agent.treasury
    rows = np.array([accounts.rows.get(cast(str, each.account), -1) for each in events])
    paying, places = np.unique(np.append(-1, rows), return_inverse=True)
    room = room_in(accounts.ledgers[paying[1:], 0], bounds)
    aims = room * part
    if (pacing := treasury.pacing) is not None:
        aims = room * min(len(events) / pacing.run.requests, 1) if pacing.run.requests < math.inf else room
        if len(room) and (period := treasury.period_at(treasury.now)):
            in_period = room_in(accounts.in_period(slice(None), period)[paying[1:]], bounds)
            room = np.minimum(room, in_period)
            aims = np.minimum(aims, in_period * min(len(events) / pacing.rest_of_period.requests, 1))
    return places[1:] - 1, np.stack([room, aims], axis=1)
