"""The episode loop. It runs compiled for built-in learners, and as it stands for ones in plain Python."""

from typing import NamedTuple, Self

import numpy as np

from budgetrl.accounting import books as accounting
from budgetrl.accounting.books import EPISODE_EXHAUSTED, Books
from budgetrl.accounting.ledger import surely_fit
from budgetrl.accounting.pace import OPEN_STEPS, STARTED, set_pace
from budgetrl.base.checks import Array
from budgetrl.base.jit import index, inlined
from budgetrl.base.streams import Role, stream, uniform
from budgetrl.core.actions import arm_count
from budgetrl.core.request import Outcome, Request
from budgetrl.core.spec import worst_costs
from budgetrl.learners.protocol import NEEDS_PLAN, NEEDS_ROOM, Tabular
from budgetrl.learners.task import Task, limits_of
from budgetrl.models.dynamics import layer
from budgetrl.simulation.environment import AT_STATE, AT_STEP, SKIPPED, STEPS, Environment, pick, take

REACHED = 0


class Actor(NamedTuple):
    """A learner with its money. Nothing comes between an action and its outcome, so nothing is reserved."""

    learner: Tabular
    books: Books
    max_costs: Array  # (1 or H, S, A, M) the most that each action can cost
    highest: Array  # (M,) of those
    draws: Array  # the stream of each episode's draw
    draw: Array  # (1,) of the current episode
    totals: Array  # (1 + M,) its reward and costs

    @classmethod
    def opening(cls, task: Task, learner: Tabular) -> Self:
        spec, max_costs = task.spec, worst_costs(task.spec)
        if learner.reserves_max_cost:
            max_costs[...] = spec.max_cost
        books = Books.opening(limits_of(task), task.episodes, spec.horizon, arm_count(spec.actions))
        draws, totals = stream(task.seed, Role.EPISODES), np.zeros(1 + len(task.cap))
        return cls(learner, books, max_costs, spec.max_cost.copy(), draws, np.zeros(1), totals)


def play(actor: Actor, env: Environment, until: int) -> int:
    """Play until that many episodes are over. After an answer other than REACHED, it goes on where it was."""
    learner, books, totals, horizon = actor.learner, actor.books, actor.totals, len(env.visits)
    pace, spent = books.pace, totals[1:]
    while env.tally[AT_STEP] >= 0 or pace.clock[STARTED] < until:
        step, state = index(max(env.tally[AT_STEP], 0)), index(env.tally[AT_STATE])
        if env.tally[AT_STEP] < 0 and not (pace.never_ends and pace.clock[STARTED]):
            state = pick(env.start, 0, len(env.start), uniform(env.rng))
        if step == 0:
            accounting.clear(totals)
        may_not_fit = books.guards_episodes or not surely_fit(books.ledger, horizon, actor.highest)
        while step < horizon:
            allowed = offered = learner.offers.declared[layer(learner.offers.declared, step), state]
            max_costs = actor.max_costs[layer(actor.max_costs, step), state]
            if may_not_fit:
                refusal, allowed = accounting.find_allowed(books, totals, offered, max_costs), books.allowed
                if refusal == EPISODE_EXHAUSTED:
                    accounting.count_exhausted(books, step)
                    env.tally[SKIPPED] += horizon - step
                    break
                if refusal:
                    return _pause(env, step, state, refusal)
            if step == 0:
                set_pace(books.ledger, pace, True)
                learner.begin(pace)
            if learner.needs_plan(pace, step == 0):
                return _pause(env, step, state, NEEDS_PLAN)
            if learner.needs_room():
                return _pause(env, step, state, NEEDS_ROOM)
            if step == 0:
                actor.draw[0] = uniform(actor.draws)
                accounting.open_episode(books)
            none = max_costs[:0]  # of the actions' features, and of surcharges
            request = Request(step, state, offered, max_costs, spent, actor.draw[0], none, none)
            action = index(learner.act(request, allowed)[0])
            pace.clock[OPEN_STEPS] += 1
            learner.sent(pace, request, action)
            row = take(env, step, state, action, uniform(env.rng))
            reward, cost, ended = env.reward[row], env.cost[row], env.terminated[row]
            reached = index(env.next_state[row])
            outcome = Outcome(step, state, action, reward, cost, reached, ended, True, -1, cost[:0])
            accounting.pay(books, totals, reward, cost)
            learner.arrived(pace, outcome)
            learner.observe(outcome)
            step, state = step + 1, outcome.next_state
            if ended:
                break
        env.tally[STEPS] += step
        env.tally[AT_STEP], env.tally[AT_STATE] = -1, state
        env.earned[0] += totals[0]
        if step:
            accounting.close_episode(books, totals, step)
            learner.end(pace, totals, 0)
    return REACHED


@inlined
def _pause(env: Environment, step: int, state: int, reason: int) -> int:
    env.tally[AT_STEP], env.tally[AT_STATE] = step, state
    return reason
