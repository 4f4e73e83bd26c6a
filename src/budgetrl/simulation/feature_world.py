"""A `FeatureProblem` played one step at a time, with the record that its evaluator reads."""

from collections.abc import Hashable

import numpy as np

from budgetrl.base.streams import Role
from budgetrl.core.feedback import Feedback
from budgetrl.core.labels import Label
from budgetrl.core.problem import FeatureProblem
from budgetrl.simulation.loop import AT_STATE, AT_STEP, SKIPPED, World


class FeatureWorld:
    def __init__(self, problem: FeatureProblem, seed: int) -> None:
        self._problem, self.world = problem, World.of(problem, seed)
        self._uniform = np.random.default_rng([seed, Role.WORLD]).random

    def reset(self, seed: int | None) -> tuple[Label, None]:
        if (step := self.world.tally[AT_STEP]) >= 0:
            self.world.tally[SKIPPED] += len(self.world.visits) - step
        state = int(self.world.start.searchsorted(self._uniform(), side="right"))
        self.world.tally[AT_STEP], self.world.tally[AT_STATE] = 0, state
        return self._problem.described(state), None

    def step(self, label: Hashable) -> Feedback:
        problem, world = self._problem, self.world
        step = world.tally.item(AT_STEP)
        state = world.tally.item(AT_STATE)
        action = problem.actions.index(label)
        world.visits[step, state, action] += 1
        low, high = world.first[(pair := state * len(problem.actions) + action) : pair + 2].tolist()
        row = low + world.cumulative[low : high - 1].searchsorted(self._uniform(), side="right")
        reached, terminated = world.next_state.item(row), world.terminated.item(row)
        world.tally[AT_STEP] = (
            -1 if terminated or step + 1 == problem.horizon else (step + 1) % len(world.visits)
        )
        world.tally[AT_STATE] = reached
        state = None if terminated else problem.described(reached)
        return Feedback(world.reward.item(row), world.cost.item(row, 0), state, terminated, False, None)
