"""A problem made ready to sample, with the record of the run that its evaluator reads."""

from collections.abc import Hashable
from typing import NamedTuple, Self

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import index, inlined, short_range
from budgetrl.base.streams import Role, stream
from budgetrl.core.feedback import Feedback
from budgetrl.core.labels import Label
from budgetrl.core.problem import FeatureProblem, Problem, outcomes_of
from budgetrl.core.spec import distinct_steps

# The entries of `Environment.tally`: the STEPS of finished episodes; where the current one stands, with
# AT_STEP −1 if nowhere; and the steps that were SKIPPED because nothing fitted an episode's own cap.
STEPS, AT_STEP, AT_STATE, SKIPPED = range(4)
_FEW = 6  # outcomes of a pair, among which counting is quicker than a search


class Environment(NamedTuple):
    start: Array  # (S,) cumulative
    first: Array  # each pair's first row, in the five columns that follow
    cumulative: Array  # within each pair
    next_state: Array
    reward: Array
    cost: Array
    terminated: Array
    cuts: Array  # a line for each pair: `cumulative` but for its last row, padded with 1. Empty unless few.
    layer_stride: int  # S if time-varying, else 0
    rng: Array
    visits: Array  # (H, S, A)
    tally: Array
    earned: Array  # (1,) in finished episodes

    @classmethod
    def of(cls, problem: Problem, seed: int) -> Self:
        table, start, states = outcomes_of(problem), problem.start.cumsum(), len(problem.states)
        running, first, widths = table.probability.cumsum(), table.first[:-1], np.diff(table.first)
        cumulative, cuts = running - np.repeat(np.append(0, running)[first], widths), np.zeros((0, 0))
        if widths.max() <= _FEW:
            rows = first[:, None] + np.arange(widths.max() - 1)
            cuts = np.where(rows + 1 < table.first[1:, None], cumulative.take(rows, mode="clip"), 1)
        return cls(
            *(start / start[-1], table.first, cumulative),
            *(table.next_state, table.reward, table.cost, table.terminated),
            cuts=cuts,
            layer_stride=states * problem.spec.time_varying,
            rng=stream(seed, Role.WORLD),
            visits=np.zeros((distinct_steps(problem.horizon), states, len(problem.actions)), np.int64),
            tally=np.array([0, -1, -1, 0]),
            earned=np.zeros(1),
        )

    def under_way(self) -> tuple[int, int] | None:
        """The step and state of an episode that has begun, and waits for a plan or for money."""
        step, state = self.tally[AT_STEP], self.tally[AT_STATE]
        return (int(step), int(state)) if step > 0 else None


@inlined
def take(env: Environment, step: int, state: int, action: int, u: float) -> int:
    """Count the visit, and return the row of its outcome for a uniform draw."""
    env.visits[step, state, action] += 1
    pair = index((step * env.layer_stride + state) * env.visits.shape[2] + action)
    row, end = index(env.first[pair]), index(env.first[pair + 1])
    if end == row + 1:
        return row
    if not len(env.cuts):
        return pick(env.cumulative, row, end, u)
    for k in short_range(env.cuts.shape[1]):  # No branch depends on the draw, so none is mispredicted.
        row += env.cuts[pair, k] <= u
    return row


@inlined
def pick(cumulative: Array, low: int, high: int, u: float) -> int:
    """The first index in [low, high) whose cumulative probability is above `u`, or else the last."""
    high -= 1
    while high - low > 8:
        middle = (low + high) // 2
        if cumulative[middle] > u:
            high = middle
        else:
            low = middle + 1
    while low < high and cumulative[index(low)] <= u:
        low += 1
    return index(low)


class TableSimulator:
    """A problem, played one step at a time."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._shown = problem.described if isinstance(problem, FeatureProblem) else problem.states.__getitem__
        self._problem, self.env = problem, Environment.of(problem, seed)
        self._uniform = np.random.default_rng([seed, Role.WORLD]).random

    def reset(self, seed: int | None) -> tuple[Label, None]:
        if (step := self.env.tally[AT_STEP]) >= 0:
            self.env.tally[SKIPPED] += len(self.env.visits) - step
        state = int(self.env.start.searchsorted(self._uniform(), side="right"))
        self.env.tally[AT_STEP], self.env.tally[AT_STATE] = 0, state
        return self._shown(state), None

    def step(self, label: Hashable) -> Feedback:
        problem, env, tally = self._problem, self.env, self.env.tally
        step = tally.item(AT_STEP)
        row = take(env, step, tally.item(AT_STATE), problem.actions.index(label), self._uniform())
        reached, terminated = env.next_state.item(row), env.terminated.item(row)
        tally[AT_STEP] = -1 if terminated or step + 1 == problem.horizon else (step + 1) % len(env.visits)
        tally[AT_STATE] = reached
        state = None if terminated else self._shown(reached)
        cost = env.cost.item(row, 0) if env.cost.shape[1] == 1 else env.cost[row]
        return Feedback(env.reward.item(row), cost, state, terminated, False, None)
