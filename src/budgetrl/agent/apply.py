"""`apply`: the one way in which an agent changes, for live calls and for a replay.

An event that is refused, with an `InputError` or `BudgetExhausted`, has moved no money. One that is accepted
changes the treasury first, in one step, and then tells the learner.
"""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from budgetrl.accounting.books import ACCOUNT_EXHAUSTED
from budgetrl.accounting.calendars import HOUR
from budgetrl.accounting.reservations import (
    ABOVE_BOUND,
    CANCEL,
    CLOSED,
    ENDED,
    EXHAUST,
    IN_DOUBT,
    LOWERED,
    NO_ACTION,
    OVER_FOR_NOW,
    WAITING,
    WAYS,
)
from budgetrl.accounting.traffic import local_hour
from budgetrl.agent import baselines, events, offers, refusals, spec_changes
from budgetrl.agent.actions import Options, count_choice
from budgetrl.agent.events import Event, Numbers
from budgetrl.agent.learning import MASKED, NOTED, TAUGHT, UNMASKED
from budgetrl.agent.replanning import is_planned, plan_first, present_task, replan
from budgetrl.agent.starting import give_way, must_give_way
from budgetrl.agent.state import AgentState, Situation
from budgetrl.agent.states import State
from budgetrl.base.checks import Array
from budgetrl.base.errors import BudgetExhausted, InputError
from budgetrl.core.features import Features
from budgetrl.core.limits import SINGLE_PRECISION, caps_from_json
from budgetrl.core.request import GOES_ON, NOT_TOLD, TERMINATED, Outcome, Request
from budgetrl.core.spec import spec_from_json
from budgetrl.core.spec_change import RETIRED
from budgetrl.launch.guard import Guard
from budgetrl.learners.protocol import NEEDS_PLAN, FromRows
from budgetrl.models.offers import pooled_shape
from budgetrl.models.samples import blank

_NO_FEATURES = np.zeros(0)


def apply(agent: AgentState, event: Event) -> str | None:
    """Returns a complaint about an event that is accepted all the same, such as a cost above its bound."""
    treasury = agent.treasury
    if event.time > treasury.now:
        treasury.now = event.time
    return _HANDLERS[type(event)](agent, event)


def _act(agent: AgentState, event: events.Acted) -> None:
    treasury, key, state = agent.treasury, event.key, event.state
    slot = treasury.slot_for(key)
    in_force, has_accounts = treasury.in_force, bool(agent.accounts.rows)
    if (status := in_force.status[slot]) >= WAITING or (in_force.calendar and treasury.has_ended()):
        if status == IN_DOUBT and not treasury.has_ended():
            offers.require_sound_after_lapse(agent, event, slot)
        raise refusals.out_of_turn(treasury, key, status)
    step, draw, kept = 0, 0.0, None
    if status != CLOSED:
        (step, kept), draw = offers.where_it_stands(agent, slot, state), agent.situations[slot].draw
    offered, max_costs, features = offers.options_of(agent, event, step, kept)
    taken = NO_ACTION if event.action is None else range(len(offered)).index(event.action)
    if treasury.scopes:
        treasury.name_ledgers(slot)
    if event.in_table == "together" and (
        treasury.allow(slot, offered, max_costs) or not treasury.books.allowed[taken]
    ):
        raise BudgetExhausted("the list that was found for them would pass a cap")
    if (
        event.expected is not None
        and must_give_way(agent)
        and not treasury.allow(slot, offered, max_costs, taken)
    ):
        give_way(agent)

    if (learning := agent.learning) is None:  # Only a replay has none, and its actions are known.
        choice, chance = treasury.allow(slot, offered, max_costs, taken), 0.0
    else:
        code = agent.states.code(state)
        masking = MASKED if event.mask is not None else NOTED if kept else UNMASKED
        is_decided = event.in_table == "together"
        may_plan = not (is_decided or agent.others_plan) and (learning.planning is None or is_planned(agent))
        may_plan = may_plan and (taken == NO_ACTION or agent.plans_in_replay)
        kernels = learning.priced(len(offered)) if has_accounts else learning.kernels()
        choice, chance, draw = kernels.decide(
            slot, code, offered, max_costs, features, draw, masking, taken, may_plan, is_decided
        )
        if choice == NEEDS_PLAN:
            replan(agent, opening=status == CLOSED or agent.never_ends, wait=not agent.background)
            kernels = learning.priced(len(offered)) if has_accounts else learning.kernels()
            choice, chance, draw = kernels.decide(
                slot, code, offered, max_costs, features, draw, masking, taken, False, False
            )
    if taken == NO_ACTION:
        if choice < 0:
            raise _exhausted(agent, event, choice)
        if agent.launch:
            table, surcharges = treasury.episodes, agent.accounts.table.payers.surcharges
            request = Request(
                step, code, offered, max_costs, table.totals[slot, 1:], draw, features, surcharges
            )
            number = None if status == CLOSED else table.number.item(slot)
            choice, chance = baselines.share_step(agent, event, request, number, choice, chance)
        taken = event.action = choice
        event.probability = chance if chance == chance else None

    situation = Situation(state, taken if agent.is_listed else 0, event.probability, draw, kept)
    if len(features):
        agent.actions.settle_on(event, Options(offered, max_costs, features), treasury.books.allowed)
        situation.probability, situation.label = event.probability, event.label
        situation.action_features = events.numbers_of(features[taken])
    if (paying := event.account) is not None:
        situation.account = paying[taken] if isinstance(paying, list) else paying
    agent.situations[slot] = situation
    if status == CLOSED:
        treasury.take_slot(key)
    if learning is None:
        treasury.reserve(slot, max_costs, taken)
    else:
        kernels.reserve(slot, code, offered, max_costs, features, taken, treasury.now)
    if has_accounts:
        agent.accounts.note_request(len(offered), False)
        if learning is not None and not is_decided:
            learning.appraise(slot, code, offered, max_costs, features)
    _note_action(agent, event, slot, step, offered, max_costs)


def _exhausted(agent: AgentState, event: events.Acted, why: int) -> BudgetExhausted:
    state = agent.states.named(event.state)
    if why == ACCOUNT_EXHAUSTED:
        return refusals.accounts_exhausted(agent.accounts, agent.spec, event.account, state)
    return refusals.exhausted(agent.treasury, agent.spec, why, event.key, state)


def _note_action(
    agent: AgentState, event: events.Acted, slot: int, step: int, offered: Array, max_costs: Array
) -> None:
    """It has been reserved. For the launch, the status and the forecasts."""
    if agent.launch:
        baselines.note_step(agent.launch, event, agent.treasury.episodes.number.item(slot))
    agent.chosen[agent.situations[slot].action] += 1
    if event.actions is not None:
        count_choice(agent.chosen_keys, event.label)
    if event.max_costs is not None and agent.is_listed and agent.treasury.books.guards_episodes:
        agent.usual_bounds.add(max_costs)
    if event.insight is not None:
        agent.insight, agent.action_means = event.insight, event.insight.action_means
    if agent.arrivals is not None and event.in_table:
        agent.treasury.requests.asked += 1
    elif agent.arrivals is not None:
        _note_request(agent, event.state, offered if agent.is_listed else np.ones(1, bool), step == 0)


def _note_request(agent: AgentState, state: State, offered: Array, is_first: bool) -> None:
    treasury, offers_paid = agent.treasury, bool(offered @ agent.states.is_paid)
    is_paying = treasury.requests.note(treasury.now, is_first, offers_paid, agent.spec.horizon)
    if is_paying and is_first and agent.arrivals is not None and treasury.calendar:
        hour = local_hour(int(treasury.now // HOUR), treasury.calendar.zone) % 24
        agent.arrivals.add(hour, agent.states.row(state), offered)


def _refuse(agent: AgentState, event: events.Refused) -> None:
    if event.accounts:
        agent.accounts.name_payers([*event.accounts], len(event.accounts))
    agent.treasury.refuse(event.is_played)
    if event.accounts:
        agent.accounts.note_request(len(event.accounts), True)
    if agent.arrivals is not None and event.in_table:
        agent.treasury.requests.asked += 1
    elif agent.arrivals is not None:
        offered = agent.states.actions(0, event.state)[0] & np.array(event.mask or True)
        _note_request(agent, event.state, offered, agent.status_of(event.key) == CLOSED)


def _observe(agent: AgentState, event: events.Observed) -> str | None:
    treasury, states, learning = agent.treasury, agent.states, agent.learning
    key, mask, reward, terminated = event.key, event.mask, event.reward, event.terminated
    slot, in_force = treasury.slots.get(key, -1), treasury.in_force
    if slot < 0 or in_force.status[slot] < WAITING:
        raise refusals.nothing_pending(treasury, key, agent.window is not None)
    situation, step = agent.situations[slot], in_force.step[slot]
    state, action, has_next_state = situation.state, situation.action, event.next_state is not None
    reached, next_step = event.next_state if has_next_state else state, 0 if agent.never_ends else step + 1
    goes_on, ends = not terminated and next_step < agent.steps, terminated or event.truncated
    if goes_on and not ends:
        if not has_next_state:
            raise refusals.no_next_state(agent.never_ends)
        if mask is not None or states.has_dead_ends:
            offers.available(agent, next_step, reached, mask, ", yet the episode goes on")
    cost, cut_at = agent.cost, next_step if goes_on else 0
    agent.set_cost(*event.cost)
    features = _NO_FEATURES if situation.action_features is None else _features(situation.action_features)

    learning = None if action == RETIRED else learning
    if agent.window is not None:
        acted_at, before = in_force.episodes.heard_at.item(slot), in_force.episodes.totals[slot, 1:].tolist()
    is_plain = reward is not None and mask is None and not situation.is_outdated
    if learning is None or not is_plain or agent.window is not None or agent.launch:
        answer = treasury.settle(slot, reward or 0.0, cost, ends)
    else:
        answer = learning.kernels().settle(
            slot, states.code(state), action, reward, cost, states.code(reached), terminated, has_next_state,
            features, ends, cut_at, treasury.now,
        )  # fmt: skip
    situation.state, situation.mask, complaint = reached, mask, None
    if answer & ENDED:
        treasury.release_slot(key)
        del agent.situations[slot]
    if answer & LOWERED:
        event.cost = cost.tolist()
    if answer & TAUGHT:
        return None

    if reward is None:
        agent.unconfirmed.add(event.cost, steps=1)
    table, reward = in_force.episodes, math.nan if reward is None else reward
    if answer & ABOVE_BOUND:
        complaint = refusals.above_bound(agent.spec, cost, table.reserved[slot])
    if answer & ABOVE_BOUND or situation.is_outdated:
        cost = _bounded(agent, step, state, action, cost)
    if learning is not None and mask is not None and not terminated:
        _note_next_offer(agent, next_step, reached, mask)
    ticket = table.ticket.item(slot)
    if agent.window is not None:
        ending = TERMINATED if terminated else GOES_ON if has_next_state else NOT_TOLD
        taught = treasury.now, step, action, ending, ticket, False, reward, *cost.tolist()
        charge = acted_at, table.number.item(slot), *event.cost, *before
        described = features.tolist() or [math.nan] * agent.actions.columns.width
        agent.window.hold(
            key, [*taught, *states.row(state), *states.row(reached), *charge, *described], situation.account
        )
    elif learning is not None:
        then = states.code(reached), terminated, has_next_state, ticket
        learning.teach(Outcome(step, states.code(state), action, reward, cost, *then, features))
    if answer & ENDED:
        _end(agent, slot, cut_at)
    if agent.launch:
        baselines.note_outcome(agent, slot, event.reward, event.cost, bool(answer & ENDED))
    return complaint


def _end(agent: AgentState, slot: int, cut_at: int) -> None:
    if agent.learning is None:
        return
    table = agent.treasury.episodes
    if agent.launch and not agent.launch.waiting[table.number.item(slot)].assignment.is_learners:
        agent.learner.end(agent.treasury.books.pace, table.totals[slot] * math.nan, cut_at)
    else:
        agent.learning.kernels().end(slot, cut_at)


def _features(saved: Numbers | None) -> Array:
    return np.array(saved or (), float)


def _bounded(agent: AgentState, step: int, state: State, action: int, cost: Array) -> Array:
    """A cost as the learner takes it: within its declared bound, so that a mistyped one does not mislead."""
    return np.minimum(
        cost, agent.highest[0] if agent.reserves_max_cost else agent.states.actions(step, state)[1][action]
    )


def _note_next_offer(agent: AgentState, step: int, state: State, mask: list[bool]) -> None:
    """A learner that pools its steps also learns from the state in which the horizon was reached."""
    if step < agent.steps or pooled_shape(agent.spec)[0] == 1 < agent.steps:
        offered = agent.states.actions(step % agent.steps, state)[0] & mask
        if offered.any():
            agent.learner.note_offer(step, agent.states.code(state), offered, True)


def _credit(agent: AgentState, event: events.Credited) -> None:
    if agent.window is None:
        raise InputError("credit needs an agent that was created with a feedback_window")
    rated = agent.window.credit(event.key, event.reward, agent.treasury.now, agent.spec.reward_range)
    if rated is not None:
        agent.unconfirmed.add(np.negative(rated), steps=-1)
    agent.treasury.register.earned[0] += event.reward
    if (account := agent.window.account_of(event.key)) is not None:
        agent.accounts.credit(account, event.reward)
    if agent.launch:
        payoffs = [event.reward] + [0.0] * len(agent.cost)
        agent.launch.add(agent.window.episode_of(event.key), payoffs, -(rated is not None))


def _give_up(agent: AgentState, event: events.GaveUp) -> None:
    treasury, key, how, status = agent.treasury, event.key, WAYS.index(event.how), agent.status_of(event.key)
    if how == CANCEL and status < WAITING:
        raise refusals.nothing_pending(treasury, key, agent.window is not None)
    if how != EXHAUST and status == CLOSED:
        raise refusals.nothing_open(key)
    slot = treasury.slot_for(key)
    step, answer = treasury.episodes.step.item(slot), treasury.give_up(key, how)
    if how != CANCEL and status >= WAITING:
        agent.unconfirmed.add(treasury.episodes.reserved[slot], is_lost=True, steps=1)
    if agent.window and event.has_expired and status >= WAITING:
        agent.window.expired += 1
    if agent.learning and status >= WAITING and (situation := agent.situations[slot]).action != RETIRED:
        agent.learning.learner.count_pending(step, agent.states.code(situation.state), situation.action, -1)
    if answer & OVER_FOR_NOW:
        _end(agent, slot, 0 if how == EXHAUST else step)
    if agent.launch and status != CLOSED:
        # A cancelled episode still counts, since whether it is cancelled may hang on its action.
        charged = treasury.episodes.reserved[slot] if status >= WAITING and how != CANCEL else None
        baselines.note_outcome(agent, slot, None, charged, bool(answer & ENDED))
    if answer & ENDED:
        agent.situations.pop(slot, None)


def _amend(agent: AgentState, event: events.Amended) -> str | None:
    old, new = np.array([[event.old_reward, *event.old_cost], [event.reward, *event.cost]], float)
    charged, corrected = np.nan_to_num([old, new])
    totals = charged + np.append(0.0, event.spent or np.zeros(len(event.cost)))
    paid_by = agent.accounts.paid_by(event.account, event.acted_at)
    agent.treasury.correct(
        event.key, event.episode, event.step, event.acted_at, paid_by, totals, charged, corrected
    )
    was_unknown, is_unknown = event.old_reward is None, event.reward is None
    agent.unconfirmed.add(
        is_unknown * new[1:] - was_unknown * old[1:], event.is_lost, is_unknown - was_unknown
    )
    if agent.launch:
        baselines.note_correction(agent, event)

    complaint = None
    if (new[1:] > np.maximum(old[1:], agent.spec.max_cost * (1 + SINGLE_PRECISION))).any():
        complaint = refusals.above_bound(agent.spec, new[1:], agent.spec.max_cost)
    if not event.is_lost and not _relearn(agent, event, old, new):
        complaint = complaint or (
            "the money and the log are corrected, but this learner cannot take back a step that it has "
            "learned from. paced-model can, and with a feedback_window any learner waits for corrections"
        )
    return complaint


def _relearn(agent: AgentState, event: events.Amended, old: Array, new: Array) -> bool:
    """With the step's new (1 + M,) reward and costs. False if the learner cannot."""
    was, outcome = _outcome(agent, event, old), _outcome(agent, event, new)
    if agent.window and (row := agent.window.row_of(event.key)) is not None:
        agent.window.held.amend(row, outcome.reward, outcome.cost, new[1:])
        return True
    return (
        agent.learning is None
        or event.action == RETIRED
        or agent.learning.revise(was, outcome, event.progress)
    )


def _outcome(agent: AgentState, step: events.Amended | events.Observed, payoffs: Array) -> Outcome:
    """An earlier step as the learner takes it, with this (1 + M,) reward and costs."""
    has_next_state, code = step.next_state is not None, agent.states.code
    cost = _bounded(agent, step.step, step.state, step.action, payoffs[1:])
    features = _features(step.action_features)
    then = code(step.next_state if has_next_state else step.state), step.terminated, has_next_state, -1
    return Outcome(step.step, code(step.state), step.action, payoffs.item(0), cost, *then, features)


def _erase(agent: AgentState, event: events.Erased) -> None:
    """Features become missing values, and so does what its requests said of their actions.

    A listed state is a label that many share, and its counts stay.
    """
    has_features = isinstance(agent.spec.states, Features)
    features = np.reshape(
        [agent.states.row(each) for each in event.states], (len(event.states), agent.states.width)
    )
    outcomes = [_outcome(agent, each, np.array([each.reward, *each.cost], float)) for each in event.steps]
    if agent.window:
        agent.window.newest.pop(event.key, None)
        outcomes = agent.window.held.erase(outcomes, keeps_states=not has_features)
    if agent.arrivals is not None and has_features:
        blank(agent.arrivals.states, features)
    if agent.learning and isinstance(learner := agent.learner, FromRows):
        for each in event.requests if agent.spec.horizon == 1 else ():
            offered = agent.states.actions(0, each.state)[0] & (
                each.mask if agent.is_listed and each.mask else True
            )
            with contextlib.suppress(InputError):  # A spec that refuses it has not kept it either.
                offered, _, described = agent.actions.options(each, 0, offered, 0)
                if offered.any():  # Its actions may all be retired.
                    learner.samples.erase_offer(np.array(agent.states.row(each.state)), offered, described)
        agent.learning.planning = None
        agent.learning.replace(
            agent.learning.learner.erased(
                features[: len(features) * has_features], outcomes, present_task(agent)
            )
        )
        plan_first(agent)


def _tick(agent: AgentState, event: events.Ticked) -> None:
    treasury, window, now = agent.treasury, agent.window, agent.treasury.now
    if window and now > window.due_time:
        final = window.take_final(now)
        if agent.learning:
            states, reached = agent.states.codes(final.features), agent.states.codes(final.reached)
            rows = np.transpose([final.step, final.action, final.ending, final.ticket]).tolist()
            for i, (step, action, ending, ticket) in enumerate(rows):
                payoffs, described = final.payoffs[i], final.action_features[i]
                then = reached[i], ending == TERMINATED, ending != NOT_TOLD, ticket, described
                agent.learning.teach(Outcome(step, states[i], action, payoffs.item(0), payoffs[1:], *then))
        if agent.launch:
            agent.launch.count_final(window.held.first)
        window.schedule(now, treasury.episodes.heard_at[treasury.episodes.is_under_way()])
    if treasury.is_due(now):
        treasury.adjust(treasury.limits, treasury.planned_episodes, treasury.calendar)


def _adjust(agent: AgentState, event: events.Adjusted) -> None:
    agent.treasury.adjust(agent.treasury.limits.updated(event.constraints), event.episodes, event.calendar)


def _change_spec(agent: AgentState, event: events.SpecChanged) -> None:
    vars(agent).update(vars(spec_changes.under(spec_from_json(event.spec), agent)))  # in one step


def _adjust_account(agent: AgentState, event: events.AccountAdjusted) -> None:
    treasury = agent.treasury
    if treasury.calendar and not agent.accounts.rows:  # The forecast for accounts is saved only with them.
        treasury.adjust(treasury.limits, treasury.planned_episodes, treasury.calendar)
    agent.accounts.set_caps(
        event.account, np.array([*map(caps_from_json, (event.budget, event.period_budget))])
    )


def _rewind(agent: AgentState, event: events.Rewound) -> None:
    agent.treasury.rewind(event.time)
    if agent.window:
        agent.window.rewind(event.time)


def _restore(agent: AgentState, event: events.Restored) -> None:
    if agent.launch:  # The slack of the backup may have been lost since.
        agent.launch.guard = Guard()
    treasury = agent.treasury
    agent.accounts.catch_up(event.account_spent, np.array(event.period_spent), event.backed_up_at)
    treasury.catch_up(np.array(event.spent), np.array(event.period_spent), event.backed_up_at)
    agent.unconfirmed.add(event.spent)
    treasury.adjust(treasury.limits, treasury.planned_episodes, treasury.calendar)


_HANDLERS: dict[type[Event], Callable[..., str | None]] = {
    events.Acted: _act,
    events.Tabled: lambda agent, event: agent.treasury.note_table(event.rows),
    events.Observed: _observe,
    events.Credited: _credit,
    events.GaveUp: _give_up,
    events.Refused: _refuse,
    events.Amended: _amend,
    events.Erased: _erase,
    events.Adjusted: _adjust,
    events.SpecChanged: _change_spec,
    events.AccountAdjusted: _adjust_account,
    events.Ticked: _tick,
    events.Rewound: _rewind,
    events.Restored: _restore,
}
