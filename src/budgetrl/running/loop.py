"""The episode loop. It runs compiled for built-in learners, and as it stands for ones in plain Python."""

from typing import NamedTuple

import numpy as np

from budgetrl.accounting.ledger import surely_fit
from budgetrl.accounting.pace import STARTED
from budgetrl.base.checks import Array
from budgetrl.base.jit import index, inlined
from budgetrl.base.streams import Role, pick, stream, uniform
from budgetrl.model.horizons import distinct_steps
from budgetrl.model.problem import Problem, outcomes_of
from budgetrl.planning.dynamics import layer
from budgetrl.running.steps import (
    EPISODE_EXHAUSTED,
    NEEDS_PLAN,
    NEEDS_ROOM,
    Player,
    begin,
    clear,
    close_episode,
    count_exhausted,
    find_allowed,
    open_episode,
    pay,
    send,
    teach,
)

REACHED = 0
STEPS, AT_STEP, AT_STATE, SKIPPED = range(4)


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
    draw: Array  # (1,) of the current episode
    visits: Array  # (H, S, A)
    # The STEPS of finished episodes; where the current one stands, with AT_STEP −1 if nowhere; and the steps
    # that were SKIPPED because nothing fitted an episode's own cap.
    tally: Array
    earned: Array  # (1,) in finished episodes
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
            np.zeros(1),
            np.zeros((distinct_steps(problem.horizon), len(problem.states), len(problem.actions)), np.int64),
            np.array([0, -1, -1, 0]),
            np.zeros(1),
            np.zeros(1 + len(problem.cost_names)),
            len(problem.states) * problem.spec.time_varying,
        )

    def under_way(self) -> tuple[int, int] | None:
        """The step and state of an episode that has begun, and waits for a plan or for money."""
        step, state = self.tally[AT_STEP], self.tally[AT_STATE]
        return (int(step), int(state)) if step > 0 else None


def play(player: Player, world: World, until: int) -> int:
    """Play until that many episodes are over. After any other answer than REACHED, it goes on where it
    was."""
    learner, pace, (horizon, n_states, n_actions) = player.learner, player.pace, world.visits.shape
    spent = world.totals[1:]
    while world.tally[AT_STEP] >= 0 or pace.clock[STARTED] < until:
        first, state = world.tally[AT_STEP], index(world.tally[AT_STATE])
        if first < 0:
            first = 0
            if not (pace.never_ends and pace.clock[STARTED]):
                state = index(pick(world.start, 0, n_states, uniform(world.rng)))
        is_roomy = not player.guards_episodes and surely_fit(player.ledger, horizon, player.max_cost)
        taken = index(first)
        if first == 0:
            clear(world.totals)
        while taken < horizon:
            step = taken
            allowed = learner.offers.declared[layer(learner.offers.declared, step), state]
            if not is_roomy:
                refusal = find_allowed(player, step, state, world.totals, allowed)
                if refusal == EPISODE_EXHAUSTED:
                    count_exhausted(player, step)
                    world.tally[SKIPPED] += horizon - step
                    break
                if refusal:
                    return _pause(world, step, state, refusal)
                allowed = player.allowed
            if step == 0:
                begin(player)
            if learner.needs_plan(pace, step == 0):
                return _pause(world, step, state, NEEDS_PLAN)
            if learner.needs_room():
                return _pause(world, step, state, NEEDS_ROOM)
            if step == 0:
                world.draw[0] = uniform(player.draws)
                open_episode(player)
            action = index(learner.act(step, state, spent, allowed, world.draw[0])[0])
            send(player, step, state, action)
            world.visits[step, state, action] += 1
            pair = index((step * world.layer_stride + state) * n_actions + action)
            low, high = index(world.first[pair]), index(world.first[pair + 1])
            row = index(pick(world.cumulative, low, high, uniform(world.rng)))
            reached, ended = index(world.next_state[row]), world.terminated[row]
            pay(player, world.totals, world.reward[row], world.cost[row])
            teach(player, step, state, action, world.reward[row], world.cost[row], reached, ended)
            state, taken = reached, step + 1
            if ended:
                break
        world.tally[STEPS] += taken
        world.tally[AT_STEP], world.tally[AT_STATE] = -1, state
        world.earned[0] += world.totals[0]
        if taken:
            close_episode(player, world.totals, taken)
            learner.end(pace, world.totals, 0)
    return REACHED


@inlined
def _pause(world: World, step: int, state: int, reason: int) -> int:
    world.tally[AT_STEP], world.tally[AT_STATE] = step, state
    return reason
