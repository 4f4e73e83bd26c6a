"""The two ways to play episodes: on a problem's table, and through an environment's `step`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from budgetrl.base.errors import BudgetExhausted
from budgetrl.base.jit import step_kernel
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import STARTED, Task
from budgetrl.live.agent import Agent
from budgetrl.model.policy import Policy
from budgetrl.model.problem import Problem
from budgetrl.running.ledger import opening_pace
from budgetrl.running.loop import EXHAUSTED, REPLAN, STEPS, World, play
from budgetrl.running.regret import Evaluator
from budgetrl.running.setup import make_learner, make_ledger

if TYPE_CHECKING:
    from budgetrl.io.simulator import Simulator


class ProblemRunner:
    def __init__(self, problem: Problem, task: Task, algorithm: Algorithm, warm_start: Any = None) -> None:
        self.task, self._algorithm = task, algorithm
        self.learner = make_learner(task, algorithm, warm_start)
        self._ledger, self._pace = make_ledger(task, algorithm), opening_pace(task)
        prices = algorithm.prices(task) if hasattr(type(algorithm), "prices") else None  # type: ignore[attr-defined]
        self._evaluator = Evaluator(problem, task, prices)
        self.benchmark: float | None = float(self._evaluator.benchmark)
        self.prices = self._evaluator.prices
        self._world = World.of(problem, task.seed)
        self._play = step_kernel(play, self.learner, self._ledger, self._pace, self._world, 0, False)

    @property
    def played(self) -> int:
        return int(self._pace.clock[STARTED])

    def advance(self, until: int) -> bool:
        """Play up to that episode. False if the budget ran out first."""
        status = None
        with np.errstate(over="ignore"):  # For the random streams, when the loop runs in Python.
            while status is None or status == REPLAN:
                if status == REPLAN:
                    self.learner = self.learner.replan(self._algorithm, self.task, self._pace)
                status = self._play(
                    self.learner, self._ledger, self._pace, self._world, until, status == REPLAN
                )
        return status != EXHAUSTED

    def measure(self, episode: int) -> dict[str, Any]:
        forfeit = self._evaluator.forfeit(self._world, episode - self.played)
        return {
            "steps": int(self._world.tally[STEPS]),
            "total_reward": float(self._world.earned[0]) + forfeit,
            "total_cost": self._ledger.spent.copy(),
            **self._evaluator.measure(self._world, episode, self.played, self.learner.playing()),
        }

    def policy(self) -> Policy:
        return Policy(self.learner.deploy(self._pace), self.task.spec.states, self.task.spec.actions)


class SimulatorRunner:
    def __init__(self, simulator: "Simulator", agent: Agent) -> None:
        self._simulator, self._agent, self.task = simulator, agent, agent._core.task
        self.benchmark: float | None = None
        self._steps, self._earned = 0, 0.0

    @property
    def learner(self) -> Any:
        return self._agent._core.learner

    @property
    def played(self) -> int:
        return self._agent.episodes_played

    def advance(self, until: int) -> bool:
        while self.played < until:
            state, mask = self._simulator.reset(None if self.played else self.task.seed)
            for _ in range(self.task.spec.horizon):
                try:
                    action = self._agent.act(state, mask)
                except BudgetExhausted:
                    return False
                feedback = self._simulator.step(action)
                self._agent.observe(*feedback)
                self._steps, self._earned = self._steps + 1, self._earned + float(feedback.reward)
                state, mask = feedback.next_state, feedback.next_mask
                if feedback.terminated or feedback.truncated:
                    break
        return True

    def measure(self, episode: int) -> dict[str, Any]:
        return {"steps": self._steps, "total_reward": self._earned, "total_cost": self._agent.spent}

    def policy(self) -> Policy:
        return self._agent.policy
