"""An agent's calls as kernels. Each either refuses and changes nothing, or makes the whole change.

Compiled, a kernel cannot be interrupted. In plain Python it can, so each takes the money first and gives it
back last: whatever is left half done can then only overstate the spending.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.accounting.ledger import Ledger, charge, permit, release, reserve
from budgetrl.accounting.pace import OPEN, OPEN_STEPS, OVER, OVERTAKEN, STARTED, set_pace
from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.base.streams import uniform
from budgetrl.experience.offers import note_offer
from budgetrl.live.episodes import BETWEEN_STEPS, CLOSED, SUSPENDED, WAITING, Episodes
from budgetrl.model.bounds import SINGLE_PRECISION
from budgetrl.planning.dynamics import layer
from budgetrl.running import steps
from budgetrl.running.steps import NEEDS_PLAN, NEEDS_ROOM, UNAFFORDABLE, Player

# Refusals of a wrong call, beside those of the shared steps.
OUT_OF_TURN, NOTHING_OFFERED = -5, -6
# Flags in the answer of `observe`.
ENDED, ABOVE_BOUND = 1, 2
NOT_GIVEN = -1
# Ways to give up: an action, its episode, an episode in which nothing fits its own cap, or one gone silent.
GIVING_UP = ("cancel", "abandon", "exhaust", "lapse")
CANCEL, ABANDON, EXHAUST, LAPSE = range(4)

# The entries of `AgentState.tally`.
TALLY = ("episodes", "actions", "settled", "newest_settled", "refused")
_EPISODES, ACTIONS, _SETTLED, _NEWEST_SETTLED, REFUSED = range(5)


class AgentState(NamedTuple):
    player: Player
    episodes: Episodes
    tally: Array  # as in TALLY. `newest_settled` is 1 + the highest settled ticket.
    offered: Array  # (A,) room for the actions that both the spec and a mask allow
    lesson: Array  # (M,) the last observed cost, within its bound, which is what the learner sees
    period: Ledger  # for the actions from the ticket `period_from` on
    period_from: int
    calendar_pace: Array  # (M,) takes the place of `pace.hard`; empty without a calendar
    holds_outcomes: bool  # whether `observe` leaves the teaching to `teach`
    now: Array  # (1,) the latest time that the clock has shown
    earned: Array  # (1,) NaN if a saved agent did not record it
    chosen: Array  # (A,) times that each action was taken

    @classmethod
    def opening(cls, player: Player, holds_outcomes: bool) -> "AgentState":
        actions, costs = len(player.allowed), len(player.max_cost)
        return cls(
            player,
            Episodes.empty(1, actions, costs),
            tally=np.zeros(len(TALLY), np.int64),
            offered=np.ones(actions, bool),
            lesson=np.zeros(costs),
            period=Ledger.opening(np.full(costs, np.inf)),
            period_from=0,
            calendar_pace=np.zeros(0),
            holds_outcomes=holds_outcomes,
            now=np.zeros(1),
            earned=np.zeros(1),
            chosen=np.zeros(actions, np.int64),
        )


def act(
    agent: AgentState, slot: int, state: int, mask: Array, has_mask: bool, may_plan: bool, forced: int
) -> int:
    """Choose and reserve an action. A replay passes the one that was chosen as `forced`."""
    player, episodes = agent.player, agent.episodes
    if episodes.status[slot] >= WAITING:
        return OUT_OF_TURN
    is_new, resumes = episodes.status[slot] == CLOSED, episodes.status[slot] == SUSPENDED
    step = 0 if is_new else episodes.step[slot]
    opening, totals = step == 0, episodes.totals[slot]
    keeps_mask = not is_new and episodes.has_mask[slot] and episodes.state[slot] == state
    if not _find_offered(
        agent, step, state, mask if has_mask else episodes.mask[slot], has_mask or keeps_mask
    ):
        return NOTHING_OFFERED
    worst = player.worst[layer(player.worst, step), state]
    if opening and not resumes:
        steps.clear(totals)
    refusal = steps.find_allowed(player, step, state, totals, agent.offered)
    if not permit(agent.period, worst, player.allowed, player.allowed) and forced == NOT_GIVEN:
        return refusal or UNAFFORDABLE
    if opening:
        set_pace(player.ledger, player.pace, True)
        for i in short_range(len(agent.calendar_pace)):
            player.pace.hard[i] = agent.calendar_pace[i]
        player.learner.begin(player.pace)
    if may_plan and player.learner.needs_plan(player.pace, opening):
        return NEEDS_PLAN

    offers = player.learner.offers
    at = layer(offers.declared, step)
    if has_mask or (offers.is_masked[at, state] and not keeps_mask):
        note_offer(offers, at, state, agent.offered)
    if forced != NOT_GIVEN:
        player.allowed[forced] = True
    draw = uniform(player.draws) if opening else episodes.draw[slot]
    action, episodes.chance[slot] = player.learner.act(step, state, totals[1:], player.allowed, draw)
    action = action if forced == NOT_GIVEN else forced

    episodes.ticket[slot], episodes.acted_at[slot] = agent.tally[ACTIONS], agent.now[0]
    agent.tally[ACTIONS] += 1
    agent.chosen[action] += 1
    for i in short_range(len(player.max_cost)):
        episodes.worst[slot, i] = worst[action, i]
    reserve(player.ledger, episodes.worst[slot])
    reserve(agent.period, episodes.worst[slot])
    if resumes:
        player.pace.clock[STARTED if opening else OPEN] += -1 if opening else 1
        player.pace.clock[OPEN_STEPS] += step
        player.pace.clock[OVER] -= steps.is_over(player, totals)
    if opening:
        steps.open_episode(player)
        episodes.draw[slot] = draw
    if is_new:
        episodes.number[slot] = agent.tally[_EPISODES]
        agent.tally[_EPISODES] += 1
    episodes.step[slot], episodes.state[slot], episodes.action[slot] = step, state, action
    episodes.has_mask[slot], episodes.status[slot] = keeps_mask, WAITING
    steps.send(player, step, state, action)
    return action


def observe(
    agent: AgentState,
    slot: int,
    reward: float,
    reached: int,
    terminated: bool,
    truncated: bool,
    mask: Array,
    has_mask: bool,
) -> int:
    """Settle the slot's action at the cost that stands in `episodes.cost`. Returns flags, or a refusal."""
    player, episodes = agent.player, agent.episodes
    if episodes.status[slot] < WAITING:
        return OUT_OF_TURN
    step, state, action = episodes.step[slot], episodes.state[slot], episodes.action[slot]
    reached = state if reached == NOT_GIVEN else reached
    next_step = 0 if agent.player.pace.never_ends else step + 1
    goes_on = not terminated and next_step < player.pace.horizon
    if goes_on and not _find_offered(agent, next_step, reached, mask, has_mask):
        return NOTHING_OFFERED
    if player.learner.needs_room():
        return NEEDS_ROOM

    cost, worst = episodes.cost[slot], episodes.worst[slot]
    answer = ENDED if truncated or not goes_on else 0
    for i in short_range(len(cost)):
        if cost[i] > worst[i] * (1 + SINGLE_PRECISION):
            answer |= ABOVE_BOUND
        elif cost[i] > worst[i]:
            cost[i] = worst[i]
        agent.lesson[i] = min(cost[i], worst[i])
    _pay(agent, slot, reward, cost)
    episodes.status[slot] = CLOSED if answer & ENDED else BETWEEN_STEPS
    episodes.step[slot], episodes.state[slot], episodes.has_mask[slot] = next_step, reached, has_mask
    _release(agent, slot, True)
    episodes.acted_at[slot] = agent.now[0]
    if answer & ENDED or agent.player.pace.never_ends:
        steps.close_episode(player, episodes.totals[slot], step + 1)

    if has_mask:
        for other in short_range(len(mask)):
            episodes.mask[slot, other] = mask[other]
        offers = player.learner.offers
        # A learner that pools its steps also learns from the state in which the horizon was reached.
        is_pooled = not terminated and len(offers.declared) == 1 < player.pace.horizon
        if goes_on or (is_pooled and _find_offered(agent, 0, reached, mask, True)):
            note_offer(offers, layer(offers.declared, next_step), reached, agent.offered)
    if not agent.holds_outcomes:
        steps.teach(player, step, state, action, reward, agent.lesson, reached, terminated)
    if answer & ENDED:
        player.learner.end(player.pace, episodes.totals[slot], next_step if goes_on else 0)
    return answer


def teach(
    agent: AgentState, step: int, state: int, action: int, payoffs: Array, reached: int, terminated: bool
) -> int:
    """Hand the learner an outcome that was held, with its (1 + M,) reward and costs."""
    if agent.player.learner.needs_room():
        return NEEDS_ROOM
    steps.teach(agent.player, step, state, action, payoffs[0], payoffs[1:], reached, terminated)
    return 0


def give_up(agent: AgentState, slot: int, how: int) -> int:
    """Unless it is cancelled, a pending action is charged its worst case."""
    player, episodes = agent.player, agent.episodes
    status, step, totals = episodes.status[slot], episodes.step[slot], episodes.totals[slot]
    is_pending = status >= WAITING
    if how == EXHAUST:
        steps.count_exhausted(player, 0 if status == CLOSED else 1)
    if status == CLOSED or (how == CANCEL and not is_pending):
        return ENDED if how == EXHAUST else OUT_OF_TURN
    state, action = episodes.state[slot], episodes.action[slot]
    ends = how != CANCEL or (step == 0 and not agent.player.pace.never_ends)
    if is_pending and how != CANCEL:
        _pay(agent, slot, 0.0, episodes.worst[slot])
    is_kept = False
    for i in short_range(len(player.episode_cap)):
        is_kept |= player.episode_cap[i] < np.inf and (how == LAPSE or (how == CANCEL and totals[1 + i] > 0))
    episodes.status[slot] = BETWEEN_STEPS if not ends else SUSPENDED if is_kept else CLOSED
    if is_pending:
        _release(agent, slot, how != CANCEL)
        player.pace.clock[OPEN_STEPS] -= 1
        player.learner.withdrawn(step, state, action)
    if how == CANCEL and step == 0:
        steps.close_episode(player, totals, 0)
        player.pace.clock[STARTED] -= not is_kept
    elif ends and status != SUSPENDED and (is_pending or step > 0):
        steps.close_episode(player, totals, step)
        player.learner.end(player.pace, totals, 0 if how == EXHAUST else step)
    if is_kept and is_pending and how == LAPSE:  # In a log, what follows is an episode apart.
        episodes.number[slot] = agent.tally[_EPISODES]
        agent.tally[_EPISODES] += 1
    return ENDED if ends and not is_kept else 0


@inlined
def _find_offered(agent: AgentState, step: int, state: int, mask: Array, has_mask: bool) -> bool:
    declared, found = agent.player.learner.offers.declared, False
    for action in short_range(len(mask)):
        agent.offered[action] = declared[layer(declared, step), state, action] and (
            mask[action] or not has_mask
        )
        found |= agent.offered[action]
    return found


@inlined
def _pay(agent: AgentState, slot: int, reward: float, cost: Array) -> None:
    if agent.episodes.ticket[slot] >= agent.period_from:
        charge(agent.period, cost)
    steps.pay(agent.player, agent.episodes.totals[slot], reward, cost)
    agent.earned[0] += reward


@inlined
def _release(agent: AgentState, slot: int, was_charged: bool) -> None:
    tally, worst = agent.tally, agent.episodes.worst[slot]
    is_last = tally[_SETTLED] + 1 == tally[ACTIONS]
    release(agent.player.ledger, worst, was_charged, is_last)
    if agent.episodes.ticket[slot] >= agent.period_from:
        release(agent.period, worst, was_charged, is_last)
    tally[_SETTLED] += 1
    tally[_NEWEST_SETTLED] = max(tally[_NEWEST_SETTLED], agent.episodes.ticket[slot] + 1)
    agent.player.pace.clock[OVERTAKEN] = tally[_NEWEST_SETTLED] - tally[_SETTLED]
