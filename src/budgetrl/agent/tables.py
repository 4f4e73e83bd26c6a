"""`act_all` and `observe_all`. A table is checked whole, and then becomes the events that its rows would be.

So all that follows a single action, from `cancel` to the exported log, serves a row too. The rows are applied
in a random order, since a sorted table would look to the learner like a world that drifts.
"""

import contextlib
import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from budgetrl.accounting.accounts import named_in
from budgetrl.accounting.pace import episodes_left
from budgetrl.accounting.reservations import CLOSED, WAITING
from budgetrl.agent import arguments, events, offers, refusals
from budgetrl.agent.events import Acted
from budgetrl.agent.replanning import plan_now
from budgetrl.agent.state import AgentState
from budgetrl.agent.stores import Store
from budgetrl.agent.table_choice import chosen_together, room_of_run
from budgetrl.base.checks import Array
from budgetrl.base.errors import (
    AccountBudgetExhausted,
    BudgetExhausted,
    CostAboveBound,
    EpisodeBudgetExhausted,
    InputError,
    shown,
    warn,
)
from budgetrl.core.keys import naming
from budgetrl.core.spec_change import RETIRED
from budgetrl.io.agent_tables import WHOLE_NUMBER, Outcomes, Rows
from budgetrl.io.assignment import Assignment
from budgetrl.learners.protocol import FromRows
from budgetrl.learners.tables import values_tables
from budgetrl.policies.strategy import Requests
from budgetrl.storage.copies import JournalError

# A table is priced by itself if it has so many rows, or this part of those that its money is spread over.
_MANY_ROWS, _LARGE_PART = 1000, 0.01
_USUAL_ROWS = 5000
_WHOLE = re.compile(WHOLE_NUMBER)


class _Checked(NamedTuple):
    events: list[Acted]
    steps: Array
    options: tuple[list[Array], list[Array], list[Array]]  # each row's, as in `Options`


@contextlib.contextmanager
def _naming_rows(place: Callable[[int], str], done: Sequence[object]) -> Iterator[None]:
    """An error is about the row after those that are `done`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place(len(done))}{error}") from None


def _known_keys(agent: AgentState, keys: list[Hashable], place: Callable[[int], str]) -> list[Hashable]:
    """A file does not tell 17 from "17", so an open episode is found by either."""
    slots = agent.treasury.slots

    def respelt(key: Hashable) -> Hashable:
        if isinstance(key, tuple):
            return tuple(map(respelt, key))
        if isinstance(key, str):
            return int(key) if _WHOLE.fullmatch(key) else key
        return str(key) if type(key) is int else key

    keys = (
        [key if key in slots or (other := respelt(key)) not in slots else other for key in keys]
        if slots
        else keys
    )
    if len(set(keys)) < len(keys):
        seen: dict[Hashable, int] = {}
        row = next(row for row, key in enumerate(keys) if seen.setdefault(key, row) != row)
        raise InputError(f"{place(row)}{naming(keys[row])}an earlier row has the same key")
    return keys


def _shuffled(agent: AgentState, count: int) -> list[int]:
    return np.random.default_rng([agent.setup.seed, agent.treasury.ticket, count]).permutation(count).tolist()


def latest_features(agent: AgentState) -> Array | None:
    """(N, d), if a table should be like them. Over several steps, states move on."""
    if agent.spec.horizon != 1 or not isinstance(learner := agent.learner, FromRows):
        return None
    return learner.samples.since(learner.first_relevant_row())[0].features[-_USUAL_ROWS:].copy()


def act_all(store: Store, rows: Rows, now: float, budget: Array) -> Assignment:
    """`budget` is (M,), and infinite where the agent is to set the table's own."""
    agent, count = store.current(), len(rows.keys)
    if agent.treasury.has_ended():
        raise refusals.out_of_turn(agent.treasury, None, CLOSED)
    checked = _checked(agent, rows, now)
    requests = _requests(agent, rows, checked)
    has_fleet, has_budget = agent.treasury.has_fleet, bool(np.isfinite(budget).any())
    if requests is None and (has_budget or has_fleet):
        raise InputError(
            "a table's budget or a step_budget needs listed actions and paced-model or paced-features, with "
            "no max_loss or episode_budget. Without a step_budget, it also needs episodes of one step"
        )
    if agent.treasury.calendar and not has_budget:
        _require_share_known(agent)
    bounds = np.array(checked.options[1]).T if requests else np.zeros(0)
    if requests:
        _require_room(agent, requests, bounds, budget)

    choice, refusal = None, None
    with store.one_flush():
        store.commit(events.Tabled(now, None, count))
        if requests and (has_budget or has_fleet or _is_large(agent, count)):
            plan_now(agent, opening=not checked.steps.any())
            choice = chosen_together(agent, checked.events, requests, bounds, budget)
        if choice is None and (has_budget or has_fleet):
            refusal = refusals.table_exhausted(
                agent.treasury, agent.spec, count, int(checked.steps[0]), budget
            )
        else:
            table, checked, requests, bounds = checked.events, None, None, None  # type: ignore[assignment]
            for event, action, chance in (
                zip(table, choice.actions.tolist(), choice.probabilities.tolist(), strict=True)
                if choice
                else ()
            ):
                event.action, event.probability, event.in_table = action, chance, "together"
            refusal = _commit_rows(store, table)
    if refusal:
        raise refusal
    return _assignment(agent, table, rows.place, choice.payoffs if choice else None)


def _checked(agent: AgentState, rows: Rows, now: float) -> _Checked:
    treasury, table, steps = agent.treasury, list[Acted](), list[int]()
    options: tuple[list[Array], list[Array], list[Array]] = [], [], []
    keys, status_of = _known_keys(agent, rows.keys, rows.place), agent.status_of
    with _naming_rows(rows.place, table):
        for row, key in enumerate(keys):
            if (status := status_of(key)) >= WAITING:
                raise InputError(
                    f"{naming(key)}its last action awaits its outcome. Report that first, or give each "
                    "table keys of its own"
                )
            event = Acted(now, key, rows.states[row], in_table="in turn")
            if rows.offers:
                event.describe(rows.offers[row])
            if rows.accounts:
                event.account = rows.accounts[row]
            if rows.baselines:
                event.baseline = arguments.baseline(agent.spec, rows.baselines[row], event.actions)
            step, kept = (
                (0, None)
                if status == CLOSED
                else offers.where_it_stands(agent, treasury.slots[key], event.state)
            )
            if rows.steps and rows.steps[row] != step:
                raise InputError(f"{naming(key)}it is at step {step}, and the table says {rows.steps[row]}")
            if steps and step != steps[0] and treasury.has_fleet:
                raise InputError(
                    f"{naming(key)}it is at step {step}, and the first row at step {steps[0]}. "
                    "A fleet's units move together"
                )
            for column, part in zip(options, offers.options_of(agent, event, step, kept), strict=True):
                column.append(part)
            steps.append(step)
            table.append(event)
    if treasury.has_fleet and steps[:1] == [0]:
        for key, slot in treasury.open_slots():
            if treasury.episodes.step[slot] > 0:
                raise InputError(
                    f"{naming(key)}it is still at step {treasury.episodes.step[slot]}, so a new fleet cannot "
                    "begin. Report or abandon each of the open episodes first"
                )
    return _Checked(table, np.array(steps), options)


def _requests(agent: AgentState, rows: Rows, checked: _Checked) -> Requests | None:
    """None if the rows can only be decided in turn."""
    (offered, _, described), treasury, launch = checked.options, agent.treasury, agent.setup.launch
    if not (
        agent.is_listed and values_tables(agent.learner) and (treasury.has_fleet or agent.spec.horizon == 1)
    ):
        return None
    if treasury.limits.episode_cap.is_given or (launch and launch.max_loss):
        return None
    takes_rows, features = isinstance(agent.learner, FromRows), None
    if takes_rows and any(map(len, described)):
        if not all(map(len, described)):
            return None
        features = np.array(described)
    elif any(each.expected is not None for each in checked.events):
        return None
    states = rows.codes.reshape(len(offered), -1).astype(float, copy=False) if takes_rows else rows.codes
    return Requests(
        checked.steps, states, np.zeros((len(offered), len(agent.cost))), np.array(offered), features
    )


def _require_share_known(agent: AgentState) -> None:
    """Of the first table, before any gap between tables has been seen."""
    treasury = agent.treasury
    if (
        not (calendar := treasury.calendar)
        or treasury.requests.tables
        or (calendar.episodes and calendar.until)
    ):
        return
    if calendar.period:
        warn(
            f"this first table may take all of the {calendar.period}'s money. If more will come within the "
            f"{calendar.period}, give each a budget. "
            f"From the next {calendar.period} on, the agent shares it out by itself"
        )
    elif np.isfinite(treasury.books.ledger.budget).any():
        raise InputError(
            "the agent cannot yet tell how many tables will share its budget: give this first one a budget "
            "of its own, or give the agent episodes or a period"
        )


def _require_room(agent: AgentState, requests: Requests, bounds: Array, budget: Array) -> None:
    step, offered = int(requests.steps[0]), requests.offered.T
    least = bounds.min(axis=1, where=offered, initial=math.inf).sum(axis=1)
    is_new_fleet = agent.treasury.has_fleet and not agent.situations
    room = room_of_run(agent, None if is_new_fleet else step, bounds)
    if (least > np.minimum(room, budget) * (1 + 1e-13)).any():
        raise refusals.table_exhausted(agent.treasury, agent.spec, len(requests.steps), step, budget)
    for name, left, asked, own in zip(agent.spec.cost_names, room, budget, bounds, strict=True):
        if 1.001 * left < asked < math.inf:
            warn(f"the table's budget for {name!r} is {asked:,.8g}, but only {left:,.6g} is left")
        elif not agent.treasury.has_fleet and left < own.min(where=own > 0, initial=math.inf) < math.inf:
            warn(f"too little of {name!r} is left for any row, so the table gets only actions without it")


def _is_large(agent: AgentState, rows: int) -> bool:
    """A small table cannot balance its own spending, and does better at the run's prices."""
    pacing, pace = agent.treasury.pacing, agent.treasury.books.pace
    in_all = min(pacing.run.requests, pacing.rest_of_period.requests) if pacing else episodes_left(pace, True)
    return rows >= min(_MANY_ROWS, max(_LARGE_PART * in_all, 1 if pacing else _MANY_ROWS / 10))


def _commit_rows(store: Store, table: list[Acted]) -> BudgetExhausted | None:
    """If the run's money gives out, or anything else strikes, the rows so far are cancelled."""
    agent, reserved = store.current(), list[Acted]()
    try:
        for row in _shuffled(agent, len(table)):
            reserved.append(event := table[row])
            try:
                store.commit(event)
            except EpisodeBudgetExhausted:
                store.commit(events.GaveUp(event.time, event.key, "exhaust"))
            except AccountBudgetExhausted:
                store.commit(
                    events.Refused(
                        event.time,
                        event.key,
                        accounts=named_in(event.account),
                        is_played=agent.would_begin(event.key),
                        in_table=True,
                    )
                )
    except BaseException as error:
        is_refusal = isinstance(error, BudgetExhausted | InputError) and not isinstance(error, JournalError)
        if is_refusal or not store.undoes_failures:
            for event in reserved:
                if agent.status_of(event.key) >= WAITING:
                    store.commit(events.GaveUp(event.time, event.key, "cancel"))
        if not isinstance(error, BudgetExhausted):
            raise
        return BudgetExhausted(f"the table's {len(table):,} rows do not all fit, so none was taken: {error}")
    return None


def _assignment(
    agent: AgentState, table: list[Acted], place: Callable[[int], str], payoffs: Array | None
) -> Assignment:
    left_out = [row for row, each in enumerate(table) if each.action is None and each.account is not None]
    if left_out:
        warn(f"{place(left_out[0])}no action fits, so its action is None. Rows like this: {len(left_out):,}")
    label = agent.actions.label
    labels = [
        None if each.action is None else label(each.action * agent.is_listed, each.label) for each in table
    ]
    return Assignment(
        labels, np.array([each.probability for each in table], float), agent.spec.cost_names, payoffs
    )


def observe_all(store: Store, outcomes: Outcomes, now: float) -> None:
    agent, table = store.current(), list[events.Observed]()
    keys, treasury = _known_keys(agent, outcomes.keys, outcomes.place), agent.treasury
    columns = (each.tolist() for each in (outcomes.costs, outcomes.terminated, outcomes.truncated))
    is_dear = ((outcomes.costs > agent.spec.max_cost).sum(axis=1) > 0).tolist()
    with _naming_rows(outcomes.place, table):
        for row, (key, cost, *ending) in enumerate(zip(keys, *columns, strict=True)):
            if agent.status_of(key) < WAITING:
                raise refusals.nothing_pending(treasury, key, agent.window is not None)
            taken, reached = agent.situations[slot := treasury.slots[key]].action, outcomes.next_states[row]
            if outcomes.actions and taken not in (outcomes.actions[row], RETIRED):
                said, given = (
                    shown(agent.actions.label(each, None)) for each in (outcomes.actions[row], taken)
                )
                raise InputError(
                    f"{naming(key)}the table says {said}, and the agent chose {given}. If that was not "
                    "carried out, cancel it and leave the row out"
                )
            next_step = 0 if agent.never_ends else treasury.in_force.step[slot] + 1
            if not any(ending) and next_step < agent.steps:
                if reached is None:
                    raise refusals.no_next_state(agent.never_ends)
                offers.available(agent, next_step, reached, None, ", yet the episode goes on")
            if ending[0] and agent.never_ends:
                raise refusals.cannot_terminate()
            cost = arguments.costs(agent.spec, cost) if is_dear[row] else cost
            table.append(events.Observed(now, key, outcomes.rewards[row], cost, reached, *ending))
    with store.one_flush():
        complaints = {row: own for row in _shuffled(agent, len(table)) if (own := store.commit(table[row]))}
    if complaints:
        first = min(complaints)
        raise CostAboveBound(
            f"{outcomes.place(first)}{complaints[first]}. Rows like this: {len(complaints):,}. "
            "The whole table is recorded"
        )
