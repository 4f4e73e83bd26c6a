"""An agent under a changed spec, with the same money, open episodes and experience."""

import copy
from typing import cast

import msgspec
import numpy as np

from budgetrl.accounting import saving
from budgetrl.accounting.pace import progress
from budgetrl.agent import events
from budgetrl.agent.replanning import plan_first
from budgetrl.agent.starting import count_pending, succeeding, with_learner
from budgetrl.agent.state import AgentState, Situation
from budgetrl.base.errors import InputError, shown
from budgetrl.core.spec import Spec, listed_states
from budgetrl.core.spec_change import RETIRED, SpecChange
from budgetrl.learners import registry
from budgetrl.learners.carrying import Succession
from budgetrl.learners.protocol import Algorithm, Planning


def under(spec: Spec, old: AgentState) -> AgentState:
    """The old agent stays as it is."""
    change = SpecChange(old.spec, spec)
    _require_possible(change, old)
    new = copy.copy(old)
    new.lay_out(spec, is_compiled=old.learning is not None)
    saving.restore(new.treasury, *saving.saved(old.treasury))
    new.accounts.restore(*old.accounts.saved())
    for (_, slot), (_, old_slot) in zip(new.treasury.open_slots(), old.treasury.open_slots(), strict=True):
        new.situations[slot] = _situation(old.situations[old_slot], change, old, new)
    new.launch = old.launch and old.launch.under(spec)
    new.window = old.window and old.window.under(change)
    if old.arrivals is not None:
        states, offered = change.state_rows(old.arrivals.states), change.by_action(old.arrivals.offered, True)
        offered |= ~offered.any(axis=2, keepdims=True)
        new.arrivals = old.arrivals._replace(states=states, offered=offered)
    new.earlier_specs = [*old.earlier_specs, old.spec]
    new.chosen = change.by_action(np.array(old.chosen), 0).tolist()
    new.usual_bounds = old.usual_bounds.under(change, sum(new.chosen) / max(sum(old.chosen), 1))
    if old.learning is not None:
        algorithm, played = cast(Algorithm, old.algorithm), float(progress(old.treasury.books.pace))
        fresh = registry.start(algorithm, old.setup.first_task(spec))
        succession = Succession(old.learner, change, played, is_same_run=True)
        if new.window:
            succession.require_within_bounds(new.window.held.to_teach(new.window.held.rows()).payoffs)
        with_learner(new, algorithm, succeeding(fresh, succession), old.learning.draws)
        count_pending(new)
        plan_first(new)
    return new


def _require_possible(change: SpecChange, agent: AgentState) -> None:
    if list(change.old.cost_names) != list(change.new.cost_names):
        raise InputError(f"the costs cannot change: they are {list(change.old.cost_names)}, in that order")
    if (change.states == RETIRED).any():
        state = listed_states(change.old)[change.states.argmin()]
        raise InputError(f"the new spec lacks the state {shown(state)}, and listed states can only be added")
    if agent.learning is not None and not isinstance(agent.learner, Planning):
        name = registry.name_of(cast(Algorithm, agent.algorithm))
        raise InputError(f"{name} keeps no experience that could be carried to a new spec: use paced-model")


def _situation(situation: Situation, change: SpecChange, old: AgentState, new: AgentState) -> Situation:
    state = new.states.from_json(change.state(old.states.to_json(situation.state)))
    action, label = change.action(situation.action, situation.label)
    mask = situation.mask and change.listed(situation.mask, False)
    return msgspec.structs.replace(
        situation,
        state=state,
        action=action,
        label=label,
        mask=mask if mask and any(mask) else None,
        action_features=events.action_features_under(change, situation.action_features),
        is_outdated=True,
    )
