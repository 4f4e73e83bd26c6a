"""The episode loop. It runs compiled for built-in learners, and as it stands for ones in plain Python."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import index, inlined, short_range
from budgetrl.base.streams import Role, pick, stream, uniform
from budgetrl.learners.protocol import State
from budgetrl.learners.task import OPEN, STARTED, Pace
from budgetrl.model.problem import Problem, outcomes_of
from budgetrl.model.spec import shape_of
from budgetrl.planning.dynamics import layer
from budgetrl.running.ledger import Ledger, charge, is_roomy, permit, set_pace

REACHED, REPLAN, EXHAUSTED = range(3)
STEPS, CUT_STEP, CUT_STATE = range(3)


class World(NamedTuple):
    """A problem's outcomes, ready to sample, and the evaluator's record of what was done."""

    start: Array  # (S,) cumulative
    first: Array
    cumulative: Array  # within each pair
    next_state: Array
    reward: Array
    cost: Array
    terminated: Array
    rng: Array
    draws: Array  # the stream of each episode's `draw`
    visits: Array  # (H, S, A)
    tally: Array  # STEPS, and where the budget cut an episode short
    earned: Array  # (1,)
    totals: Array  # (1 + M,) of the current episode
    layer_stride: int  # S if time-varying, else 0

    @classmethod
    def of(cls, problem: Problem, seed: int) -> "World":
        table = outcomes_of(problem)
        running = table.probability.cumsum()
        before = np.append(0, running)[table.first[:-1]]
        return cls(
            problem.start.cumsum() / problem.start.cumsum()[-1],
            table.first,
            running - np.repeat(before, np.diff(table.first)),
            table.next_state,
            table.reward,
            table.cost,
            table.terminated,
            stream(seed, Role.WORLD),
            stream(seed, Role.EPISODES),
            np.zeros(shape_of(problem.spec), np.int64),
            np.array([0, -1, -1]),
            np.zeros(1),
            np.zeros(1 + len(problem.cost_names)),
            len(problem.states) * problem.spec.time_varying,
        )


@inlined
def is_due(learner: State, ledger: Ledger, pace: Pace) -> bool:
    set_pace(ledger, pace)
    return learner.due(pace)


@inlined
def open_episode(pace: Pace, draws: Array) -> float:
    pace.clock[STARTED] += 1
    pace.clock[OPEN] += 1
    return uniform(draws)


@inlined
def close_episode(learner: State, pace: Pace, totals: Array) -> None:
    pace.clock[OPEN] -= 1
    learner.end(pace, totals)


@inlined
def settle(
    learner: State,
    ledger: Ledger,
    totals: Array,
    step: int,
    state: int,
    action: int,
    reward: float,
    cost: Array,
    reached: int,
    terminated: bool,
) -> None:
    charge(ledger, cost)
    totals[0] += reward
    for i in short_range(len(cost)):
        totals[1 + i] += cost[i]
    learner.observe(step, state, action, reward, cost, reached, terminated)


def play(learner: State, ledger: Ledger, pace: Pace, world: World, until: int, planned: bool) -> int:
    """Play until that many episodes have started. `planned` says that the last call's REPLAN was answered."""
    horizon, n_states, n_actions = world.visits.shape
    while pace.clock[STARTED] < until:
        if not planned and is_due(learner, ledger, pace):
            return REPLAN
        planned = False
        state = index(pick(world.start, 0, n_states, uniform(world.rng)))
        roomy = is_roomy(ledger, horizon)
        if not roomy and not permit(ledger, 0, state, learner.available[0, state]):
            return EXHAUSTED
        draw = open_episode(pace, world.draws)
        for i in short_range(len(world.totals)):
            world.totals[i] = 0.0
        for step in range(horizon):
            allowed = learner.available[layer(learner.available, step), state]
            if not roomy:
                if not permit(ledger, step, state, allowed):
                    world.tally[STEPS] += step
                    world.tally[CUT_STEP], world.tally[CUT_STATE] = step, state
                    world.earned[0] += world.totals[0]
                    return EXHAUSTED
                allowed = ledger.allowed
            action = index(learner.act(step, state, allowed, draw))
            world.visits[step, state, action] += 1
            pair = index((step * world.layer_stride + state) * n_actions + action)
            low, high = index(world.first[pair]), index(world.first[pair + 1])
            row = index(pick(world.cumulative, low, high, uniform(world.rng)))
            reached, ended = index(world.next_state[row]), world.terminated[row]
            reward, cost = world.reward[row], world.cost[row]
            settle(learner, ledger, world.totals, step, state, action, reward, cost, reached, ended)
            state = reached
            if ended:
                break
        world.tally[STEPS] += step + 1
        world.earned[0] += world.totals[0]
        close_episode(learner, pace, world.totals)
    return REACHED
