"""What a request puts on offer, and who would pay. Every slip in an `Acted` event is refused here."""

import numpy as np

from budgetrl.agent import baselines
from budgetrl.agent.events import Acted, Mask
from budgetrl.agent.starting import require_able
from budgetrl.agent.state import AgentState
from budgetrl.agent.states import State
from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.actions import Range


def options_of(agent: AgentState, event: Acted, step: int, kept: Mask) -> tuple[Array, Array, Array]:
    """The fields of `Options`, which itself takes longer to make. It names the payers, and moves no money.

    `kept` is the mask that came with the episode's last outcome.
    """
    if agent.treasury.has_fleet and not event.in_table:
        raise InputError(
            "this agent has a step_budget, which all the units share: give them together to act_all"
        )
    states, state, mask, paying = agent.states, event.state, event.mask, event.account
    (offered, max_costs), features = states.actions(step, state), agent.actions.undescribed
    if agent.is_listed and (mask is not None or kept or states.has_dead_ends):
        offered = available(agent, step, state, kept if mask is None else mask)
    if not agent.is_listed or event.max_costs is not None or event.expected is not None:
        turn = agent.treasury.ticket
        offered, max_costs, features = agent.actions.options(event, step, offered, turn)
        require_able(agent, event)
    if agent.launch and event.action is None:
        baselines.require_baseline(agent, event, offered)
    if paying is not None or agent.accounts.rows:
        if isinstance(paying, list) and isinstance(agent.spec.actions, Range):
            raise InputError("the actions are a Range, so give one account for all of them, not a list")
        agent.accounts.name_payers(paying, len(offered))
    return offered, agent.highest if agent.reserves_max_cost else max_costs, features


def available(agent: AgentState, step: int, state: State, mask: Mask, yet: str = "") -> Array:
    """(A,) of listed actions."""
    offered = agent.states.actions(step, state)[0]
    if mask is not None:
        offered = offered & np.array(mask).reshape(offered.shape)
    if not offered.any():
        raise InputError(f"{agent.states.named(state)} has no available action at step {step}{yet}")
    return offered


def where_it_stands(agent: AgentState, slot: int, state: State) -> tuple[int, Mask]:
    """An open episode's step, and the mask that its last outcome gave for this state."""
    last, table_row = agent.situations[slot], agent.states.table_row
    has_mask = last.mask is not None and table_row(last.state) == table_row(state)
    return agent.treasury.in_force.step[slot], last.mask if has_mask else None


def require_sound_after_lapse(agent: AgentState, event: Acted, slot: int) -> None:
    """For a request that is to take the place of an action in doubt, which cannot be undone.

    Only an episode with a cap of its own will go on from its step.
    """
    goes_on = np.isfinite(agent.treasury.books.episode_cap).any()
    step, kept = where_it_stands(agent, slot, event.state) if goes_on else (0, None)
    options_of(agent, event, step, kept)
