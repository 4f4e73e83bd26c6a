"""The ways to play episodes: compiled, on a problem's table, or through an `Agent` and a simulator."""

import contextlib
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.accounting.ledger import surely_fit
from budgetrl.accounting.pace import STARTED
from budgetrl.agent.agent import Agent, agent_for, state_of
from budgetrl.agent.replanning import present_task
from budgetrl.agent.starting import started
from budgetrl.base.checks import Array
from budgetrl.base.errors import BudgetExhausted, EpisodeBudgetExhausted
from budgetrl.base.jit import step_kernel
from budgetrl.core.feature_states import checked_state
from budgetrl.core.features import Features
from budgetrl.core.feedback import Feedback, Simulation
from budgetrl.core.horizons import never_ends
from budgetrl.core.labels import Label
from budgetrl.core.problem import FeatureProblem, Problem
from budgetrl.core.spec import features_of
from budgetrl.learners.handover import policy_of
from budgetrl.learners.protocol import (
    NEEDS_PLAN,
    NEEDS_ROOM,
    Algorithm,
    Forecasts,
    LearnerState,
    OpenEpisodes,
    Planning,
    Tabular,
)
from budgetrl.learners.replanning import planning_job
from budgetrl.learners.task import Task
from budgetrl.policies.policy import Policy
from budgetrl.simulation import loop
from budgetrl.simulation.feature_world import FeatureWorld
from budgetrl.simulation.regret import evaluator_for
from budgetrl.simulation.run import Figures

if TYPE_CHECKING:
    from budgetrl.io.table_source import LogSource

_MOST_NAMES = 10_000  # of one feature's categories


class ProblemRunner:
    def __init__(
        self, problem: Problem, task: Task, algorithm: Algorithm, warm_start: "LogSource | None" = None
    ) -> None:
        self.task, self._algorithm = task, algorithm
        self._player = loop.Player.opening(task, cast(Tabular, started(task, algorithm, warm_start)))
        self._world = loop.World.of(problem, task.seed)
        self._evaluator = evaluator_for(problem, task, self.learner.fixed_prices(task))
        self.benchmark: float | None = float(self._evaluator.benchmark)
        self.prices = self._evaluator.prices
        self._play = step_kernel(loop.play, self.learner, self._player, self._world, 0)

    @property
    def learner(self) -> LearnerState:
        return self._player.learner

    @property
    def clock(self) -> Array:
        return self._player.books.pace.clock

    @property
    def played(self) -> int:
        return int(self.clock[STARTED])

    def advance(self, until: int) -> bool:
        """Play up to that episode. False if the budget ran out first."""
        while (status := self._play(self._player, self._world, until)) in (NEEDS_PLAN, NEEDS_ROOM):
            learner = cast(Planning[object], self.learner)
            learner = learner.following(self._plan()) if status == NEEDS_PLAN else learner.with_room()
            self._player = self._player._replace(learner=cast(Tabular, learner))
        return status == loop.REACHED

    def _plan(self) -> object:
        place = self._world.under_way()
        steps, states, actions = np.array([(*place, -1)] if place else [], np.int64).reshape(-1, 3).T
        under_way = OpenEpisodes(steps, states, actions, self._world.totals[None, 1:][: len(steps)].copy())
        return planning_job(
            self.learner, self._player.books, self._algorithm, self.task, place is None, under_way
        )()

    def measure(self, episode: int) -> Figures:
        world, player = self._world, self._player
        playing = self.learner.playing() if surely_fit(player.books.ledger, 1, player.highest) else []
        steps, earned = (place[0], world.totals[0]) if (place := world.under_way()) else (0, 0.0)
        return {
            "steps": int(world.tally[loop.STEPS]) + steps,
            "total_reward": float(world.earned[0] + earned)
            + self._evaluator.forfeit(world, episode - self.played),
            "total_cost": self._player.books.ledger.spent.copy(),
            **self._evaluator.measure(world, episode, self.played, playing),
        }

    def policy(self) -> Policy:
        return policy_of(self.learner, self.task, Forecasts())


class SimulatorRunner:
    def __init__(self, simulator: Simulation, agent: Agent) -> None:
        self._simulator, self._agent, self.task = simulator, agent, present_task(state_of(agent))
        self.benchmark: float | None = None
        self._steps, self._earned = 0, 0.0
        self._standing: tuple[Label, ArrayLike | None] | None = None  # where a problem that never ends stands
        states = self.task.spec.states
        kinds = states.kinds if isinstance(states, Features) else {}
        # The learner keeps only the codes of open categories, and a report needs their text.
        self.spellings: dict[str, dict[float, str]] = {name: {} for name in kinds if kinds[name] is str}

    @property
    def learner(self) -> LearnerState:
        return state_of(self._agent).learner

    @property
    def clock(self) -> Array:
        return state_of(self._agent).account.books.pace.clock

    @property
    def played(self) -> int:
        return self._agent.episodes_played

    def advance(self, until: int) -> bool:
        play = self._play_a_step if never_ends(self.task.spec.horizon) else self._play_an_episode
        try:
            while self.played < until:
                with contextlib.suppress(EpisodeBudgetExhausted):
                    play()
        except BudgetExhausted:
            return False
        return True

    def _reset(self) -> tuple[Label, ArrayLike | None]:
        return self._simulator.reset(None if self.played else self.task.seed)

    def _act(self, state: Label, mask: ArrayLike | None) -> Label:
        if self.spellings:
            features = features_of(self.task.spec)
            for name, text, code in zip(features.kinds, *checked_state(features, state), strict=True):
                if name in self.spellings and text is not None and len(self.spellings[name]) < _MOST_NAMES:
                    self.spellings[name][code] = str(text)
        return self._agent.act(state, mask)

    def _play_an_episode(self) -> None:
        state, mask = self._reset()
        for _ in range(self.task.spec.horizon):
            self._report(feedback := self._simulator.step(self._act(state, mask)))
            state, mask = feedback.next_state, feedback.next_mask
            if feedback.terminated or feedback.truncated:
                break

    def _play_a_step(self) -> None:
        """An environment that terminates starts again, and that is the step's outcome."""
        feedback = self._simulator.step(self._act(*(self._standing or self._reset())))
        if feedback.terminated:
            state, mask = self._reset()
            feedback = Feedback(feedback.reward, feedback.cost, state, False, False, mask)
        self._report(feedback)
        self._standing = None if feedback.truncated else (feedback.next_state, feedback.next_mask)

    def _report(self, feedback: Feedback) -> None:
        self._agent.observe(*feedback)
        self._steps, self._earned = self._steps + 1, self._earned + float(feedback.reward)

    def measure(self, episode: int) -> Figures:
        return {"steps": self._steps, "total_reward": self._earned, "total_cost": self._agent.spent}

    def policy(self) -> Policy:
        return self._agent.policy


class FeatureProblemRunner(SimulatorRunner):
    def __init__(
        self,
        problem: FeatureProblem,
        task: Task,
        algorithm: Algorithm,
        warm_start: "LogSource | None" = None,
    ) -> None:
        simulator = FeatureWorld(problem, task.seed)
        super().__init__(simulator, agent_for(task, algorithm, warm_start))
        self.spellings = {}  # The problem has its own.
        self._world, self._evaluator = simulator.world, evaluator_for(problem, task, None)
        self.benchmark, self.prices = float(self._evaluator.benchmark), self._evaluator.prices

    def measure(self, episode: int) -> Figures:
        figures = super().measure(episode)
        figures["total_reward"] += self._evaluator.forfeit(self._world, episode - self.played)
        return figures | self._evaluator.measure(self._world, episode, self.played, self.learner.playing())


def runner_for(
    problem: Problem, task: Task, algorithm: Algorithm, warm_start: "LogSource | None" = None
) -> ProblemRunner | FeatureProblemRunner:
    if isinstance(problem, FeatureProblem):
        return FeatureProblemRunner(problem, task, algorithm, warm_start)
    return ProblemRunner(problem, task, algorithm, warm_start)
