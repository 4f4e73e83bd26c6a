"""Playing a vector environment: each of its steps is one table for the agent.

A vector environment steps all its copies or none, and no step may go unpaid. So the run ends when a copy
would begin an episode beyond the last, and the episodes that are open then are cut short.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from budgetrl.agent import arguments, tables
from budgetrl.agent.agent import Agent, state_of
from budgetrl.base.errors import BudgetExhausted, InputError
from budgetrl.core.actions import checked_offer
from budgetrl.core.feedback import Simulation
from budgetrl.core.labels import Label
from budgetrl.core.spec import never_ends
from budgetrl.io.agent_tables import Outcomes, Rows
from budgetrl.io.gym.vector import Standing, VectorSimulator
from budgetrl.simulation.baseline import Baseline
from budgetrl.simulation.runners import SimulatorRunner


class VectorRunner(SimulatorRunner):
    def __init__(self, simulator: VectorSimulator, agent: Agent, baseline: Baseline | None) -> None:
        super().__init__(cast(Simulation, simulator), agent, None, baseline)
        if never_ends(self.task.spec.horizon):
            raise InputError("a vector environment needs a finite horizon. Give one environment in its place")
        self._copies, self._keys = simulator, list(range(simulator.size))
        self._next_key, self._is_over = simulator.size, False

    def advance(self, until: int) -> bool:
        try:
            while not self._is_over and (self.played < until or until == self.task.episodes):
                self._play_a_table()
        except BudgetExhausted:
            return False
        return True

    def _play_a_table(self) -> None:
        copies, agent = self._copies, self._agent
        chosen: dict[int, Label] = {}
        while waiting := [
            i for i in range(copies.size) if i not in chosen and not copies.resets_itself[i]
        ] or ([] if chosen else list(range(copies.size))):
            is_new = [self._keys[i] not in state_of(agent).treasury.slots for i in waiting]
            if any(is_new) and self.played >= self.task.episodes:
                self._is_over = True
                for i in chosen:
                    agent.cancel(self._keys[i])
                return
            if (
                is_lost := np.array([i in waiting and copies.standing[i] is None for i in range(copies.size)])
            ).any():
                copies.reset(is_lost, None if self.played else self.task.seed)
            for i, action in zip(waiting, self._act_all(waiting), strict=True):
                if action is None and self._keys[i] not in state_of(agent).treasury.slots:
                    self._end(i, is_cut=True)  # Nothing fits its episode_budget.
                else:
                    chosen[i] = action
        self._observe_all(sorted(chosen), [chosen[i] for i in sorted(chosen)])

    def _end(self, i: int, is_cut: bool) -> None:
        """It `is_cut` if its copy would go on."""
        self._keys[i], self._next_key = self._next_key, self._next_key + 1
        self._copies.standing[i] = None if is_cut else self._copies.standing[i]

    def _place(self, copies: Sequence[int], row: int) -> str:
        return f"copy {copies[row]} of the environment, after {self._steps:,} steps in all: "

    def _act_all(self, copies: list[int]) -> list[Label]:
        agent, spec = state_of(self._agent), self.task.spec
        keys, standing = (
            [self._keys[i] for i in copies],
            [cast(Standing, self._copies.standing[i]) for i in copies],
        )
        for label, _ in standing:
            self._inspect(label)
        states = [agent.states.checked(label) for label, _ in standing]
        rows = Rows(
            list(keys),
            states,
            agent.states.codes(np.array([*map(agent.states.row, states)], float)),
            lambda row: self._place(copies, row),
        )
        if any(mask is not None for _, mask in standing):
            about = spec.actions, spec.cost_names, spec.horizon
            rows = rows._replace(
                offers=[checked_offer(*about, None, mask, None, None, None) for _, mask in standing]
            )
        if rule := self._baseline:
            table, slots = agent.treasury.episodes, [agent.treasury.slots.get(key) for key in keys]
            so_far = [
                (0, 0 * agent.cost) if slot is None else (table.step.item(slot), table.totals[slot, 1:])
                for slot in slots
            ]
            rows = rows._replace(
                baselines=[
                    rule.action(step, *each, spent)
                    for (step, spent), each in zip(so_far, standing, strict=True)
                ]
            )
        return tables.act_all(self._agent._store, rows, agent.treasury.now, np.inf + agent.cost).actions

    def _observe_all(self, copies: list[int], actions: list[Label]) -> None:
        agent, spec = state_of(self._agent), self.task.spec
        rewards, costs, reached, terminated, truncated, _ = zip(
            *self._copies.step(copies, actions), strict=True
        )
        outcomes = Outcomes(
            [self._keys[i] for i in copies],
            [arguments.reward(spec, each) for each in rewards],
            np.array([arguments.costs(spec, each) for each in costs]),
            [None if each is None else agent.states.checked(each) for each in reached],
            np.array(terminated),
            np.array(truncated),
            lambda row: self._place(copies, row),
        )
        tables.observe_all(self._agent._store, outcomes, agent.treasury.now)
        self._steps, self._earned = self._steps + len(copies), self._earned + float(np.sum(rewards))
        for i, has_ended in zip(copies, outcomes.terminated | outcomes.truncated, strict=True):
            if self._keys[i] not in agent.treasury.slots:
                self._end(i, is_cut=not has_ended)
