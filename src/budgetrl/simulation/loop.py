"""The episode loop. It runs compiled for built-in learners, and as it stands for ones in plain Python."""

from typing import NamedTuple

import numpy as np

from budgetrl.accounting.books import (
    EPISODE_EXHAUSTED,
    Books,
    clear,
    close_episode,
    count_exhausted,
    find_allowed,
    open_episode,
    pay,
)
from budgetrl.accounting.ledger import surely_fit
from budgetrl.accounting.pace import OPEN_STEPS, STARTED, set_pace
from budgetrl.base.checks import Array
from budgetrl.base.jit import index, inlined
from budgetrl.base.streams import Role, pick, stream, uniform
from budgetrl.core.horizons import distinct_steps
from budgetrl.core.problem import Problem, outcomes_of
from budgetrl.core.request import Outcome, Request
from budgetrl.core.spec import worst_costs
from budgetrl.learners.protocol import NEEDS_PLAN, NEEDS_ROOM, Tabular
from budgetrl.learners.task import Task, limits_of
from budgetrl.models.dynamics import layer

REACHED = 0
STEPS, AT_STEP, AT_STATE, SKIPPED = range(4)


class Player(NamedTuple):
    """A learner with its money. Nothing comes between an action and its outcome, so nothing is reserved."""

    learner: Tabular
    books: Books
    max_costs: Array  # (1 or H, S, A, M) the most that each action can cost
    highest: Array  # (M,) of those
    draws: Array  # the stream of each episode's draw

    @classmethod
    def opening(cls, task: Task, learner: Tabular) -> "Player":
        spec, max_costs = task.spec, worst_costs(task.spec)
        if learner.reserves_max_cost:
            max_costs[...] = spec.max_cost
        books = Books.opening(limits_of(task), task.episodes, spec.horizon, len(spec.actions))
        return cls(learner, books, max_costs, spec.max_cost.copy(), stream(task.seed, Role.EPISODES))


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
    learner, books, (horizon, n_states, n_actions) = player.learner, player.books, world.visits.shape
    pace, spent = books.pace, world.totals[1:]
    while world.tally[AT_STEP] >= 0 or pace.clock[STARTED] < until:
        first, state = world.tally[AT_STEP], index(world.tally[AT_STATE])
        if first < 0:
            first = 0
            if not (pace.never_ends and pace.clock[STARTED]):
                state = index(pick(world.start, 0, n_states, uniform(world.rng)))
        is_roomy = not books.guards_episodes and surely_fit(books.ledger, horizon, player.highest)
        taken = index(first)
        if first == 0:
            clear(world.totals)
        while taken < horizon:
            step = taken
            allowed = offered = learner.offers.declared[layer(learner.offers.declared, step), state]
            max_costs = player.max_costs[layer(player.max_costs, step), state]
            if not is_roomy:
                refusal = find_allowed(books, world.totals, offered, max_costs)
                if refusal == EPISODE_EXHAUSTED:
                    count_exhausted(books, step)
                    world.tally[SKIPPED] += horizon - step
                    break
                if refusal:
                    return _pause(world, step, state, refusal)
                allowed = books.allowed
            if step == 0:
                set_pace(books.ledger, pace, True)
                learner.begin(pace)
            if learner.needs_plan(pace, step == 0):
                return _pause(world, step, state, NEEDS_PLAN)
            if learner.needs_room():
                return _pause(world, step, state, NEEDS_ROOM)
            if step == 0:
                world.draw[0] = uniform(player.draws)
                open_episode(books)
            request = Request(step, state, offered, max_costs, spent, world.draw[0])
            action = index(learner.act(request, allowed)[0])
            pace.clock[OPEN_STEPS] += 1
            learner.sent(pace, request, action)
            world.visits[step, state, action] += 1
            pair = index((step * world.layer_stride + state) * n_actions + action)
            low, high = index(world.first[pair]), index(world.first[pair + 1])
            row = index(pick(world.cumulative, low, high, uniform(world.rng)))
            reached, ended = index(world.next_state[row]), world.terminated[row]
            pay(books, world.totals, world.reward[row], world.cost[row])
            outcome = Outcome(
                step, state, action, world.reward[row], world.cost[row], reached, ended, True, -1
            )
            learner.arrived(pace, outcome)
            learner.observe(outcome)
            state, taken = reached, step + 1
            if ended:
                break
        world.tally[STEPS] += taken
        world.tally[AT_STEP], world.tally[AT_STATE] = -1, state
        world.earned[0] += world.totals[0]
        if taken:
            close_episode(books, world.totals, taken)
            learner.end(pace, world.totals, 0)
    return REACHED


@inlined
def _pause(world: World, step: int, state: int, reason: int) -> int:
    world.tally[AT_STEP], world.tally[AT_STATE] = step, state
    return reason
