"""The ways to play episodes: compiled, on a problem's table, or through an `Agent` and a simulator."""

import contextlib
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.accounting.ledger import surely_fit
from budgetrl.accounting.pace import STARTED
from budgetrl.agent.agent import Agent, agent_for, state_of
from budgetrl.agent.replanning import present_task
from budgetrl.agent.starting import Start, started
from budgetrl.base.checks import Array
from budgetrl.base.errors import BudgetExhausted, CostAboveBound, EpisodeBudgetExhausted, InputError
from budgetrl.base.jit import kernel_binder
from budgetrl.core.features import Features, checked_state
from budgetrl.core.feedback import Feedback, Simulation
from budgetrl.core.labels import Label
from budgetrl.core.problem import FeatureProblem, Problem
from budgetrl.core.spec import features_of, never_ends
from budgetrl.launch.gain import Gain
from budgetrl.learners.control.settings import is_control
from budgetrl.learners.features.learner import PacedFeatures
from budgetrl.learners.handover import planning_job, policy_of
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
from budgetrl.learners.task import Task
from budgetrl.policies.controller import require_whole
from budgetrl.policies.policy import Policy
from budgetrl.simulation import loop
from budgetrl.simulation.baseline import Baseline
from budgetrl.simulation.environment import STEPS, Environment, TableSimulator
from budgetrl.simulation.evaluator import Evaluator, evaluator_for
from budgetrl.simulation.run import Figures

_MOST_NAMES = 10_000  # of one feature's categories
_LONG_RUN = 10**7  # steps, from which a learner that makes no plans is worth compiling for its problem


class ProblemRunner:
    def __init__(self, problem: Problem, task: Task, algorithm: Algorithm, warm_start: Start = None) -> None:
        self.task, self._algorithm = task, algorithm
        self.learner = learner = started(task, algorithm, warm_start)
        self._actor = actor = loop.Actor.opening(task, cast(Tabular, learner))
        self._env = env = Environment.of(problem, task.seed)
        self.clock = actor.books.pace.clock
        self.evaluator = evaluator_for(problem, task, env, learner.fixed_prices(task))
        is_long = task.episodes * len(env.visits) >= _LONG_RUN and not isinstance(learner, Planning)
        self._bind = kernel_binder(loop.play, learner, actor, env, 0, keeps_gil=False, is_specialised=is_long)

    @property
    def played(self) -> int:
        return int(self.clock[STARTED])

    def advance(self, until: int) -> bool:
        """Play up to that episode. False if the budget ran out first."""
        while (status := self._bind(self._actor, self._env)(until)) in (NEEDS_PLAN, NEEDS_ROOM):
            learner = cast(Planning[object], self.learner)
            self.learner = learner.following(self._plan()) if status == NEEDS_PLAN else learner.with_room()
            self._actor = self._actor._replace(learner=cast(Tabular, self.learner))
        return status == loop.REACHED

    def _plan(self) -> object:
        actor, place = self._actor, self._env.under_way()
        steps, states, actions = np.array([(*place, -1)] if place else [], np.int64).reshape(-1, 3).T
        under_way = OpenEpisodes(steps, states, actions, actor.totals[None, 1:][: len(steps)].copy())
        so_far = np.append(self._env.earned[0] + (actor.totals[0] if place else 0), actor.books.ledger.spent)
        job = self.learner, actor.books, self._algorithm, self.task, place is None, under_way
        return planning_job(*job, signed_costs=self.task.mean_floors.signed_costs(so_far))()

    def measure(self, episode: int) -> Figures:
        env, actor, forfeit = self._env, self._actor, self.evaluator.forfeit(episode - self.played)
        playing = self.learner.playing() if surely_fit(actor.books.ledger, 1, actor.highest) else []
        steps, earned = (place[0], actor.totals[0]) if (place := env.under_way()) else (0, 0.0)
        return {
            "steps": int(env.tally[STEPS]) + steps,
            "total_reward": float(env.earned[0] + earned) + forfeit,
            "total_cost": actor.books.ledger.spent.copy(),
            **self.evaluator.measure(episode, self.played, playing),
        }

    def policy(self) -> Policy:
        return policy_of(self.learner, self.task, Forecasts())

    def gain(self) -> None:
        return None


class SimulatorRunner:
    def __init__(
        self,
        simulator: Simulation,
        agent: Agent,
        evaluator: Evaluator | None = None,
        baseline: Baseline | None = None,
    ) -> None:
        self._baseline, self._step, self._spent = baseline, 0, agent.spent
        self._simulator, self._agent, self.task = simulator, agent, present_task(state_of(agent))
        self.evaluator, self._steps, self._earned = evaluator, 0, 0.0
        self._standing: tuple[Label, ArrayLike | None] | None = None  # where a problem that never ends stands
        states = self.task.spec.states
        kinds = states.kinds if isinstance(states, Features) and not evaluator else {}
        # The learner keeps only the codes of open categories. A report needs their text, which a problem has.
        self.spellings: dict[str, dict[float, str]] = {name: {} for name in kinds if kinds[name] is str}

    @property
    def learner(self) -> LearnerState:
        return state_of(self._agent).learner

    @property
    def clock(self) -> Array:
        return state_of(self._agent).treasury.books.pace.clock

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
        self._step = 0
        return self._simulator.reset(None if self.played else self.task.seed)

    def _inspect(self, state: Label) -> None:
        if self.spellings:
            features = features_of(self.task.spec)
            for name, text, code in zip(features.kinds, *checked_state(features, state), strict=True):
                if name in self.spellings and text is not None and len(self.spellings[name]) < _MOST_NAMES:
                    self.spellings[name][code] = str(text)
        if is_control(spec := self.task.spec):
            require_whole(features_of(spec), np.array([checked_state(features_of(spec), state).codes]))

    def _act(self, state: Label, mask: ArrayLike | None) -> Label:
        self._inspect(state)
        if self._baseline is None:
            return self._agent.act(state, mask)
        self._spent = self._spent if self._step else self._agent.spent
        baseline = self._baseline.action(self._step, state, mask, self._agent.spent - self._spent)
        self._step += 1
        return self._agent.act(state, mask, baseline=baseline)

    def _play_an_episode(self) -> None:
        state, mask = self._reset()
        episode = self.played + 1
        for step in range(self.task.spec.horizon):
            try:
                self._report(feedback := self._simulator.step(self._act(state, mask)))
            except InputError as error:
                # Only an agent's owner can amend a cost.
                cause = str(error).partition(" It has been charged")[0]
                cause += " Declare a higher one" * isinstance(error, CostAboveBound)
                error.args = (f"episode {episode}, step {step}: {cause}",)
                raise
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
        figures: Figures = {"steps": self._steps, "total_reward": self._earned}
        figures["total_cost"] = self._agent.spent
        if self.evaluator:
            figures["total_reward"] += self.evaluator.forfeit(episode - self.played)
            figures |= self.evaluator.measure(
                episode, self.played, [] if self._baseline else self.learner.playing()
            )
        return figures

    def policy(self) -> Policy:
        return self._agent.policy

    def gain(self) -> Gain | None:
        return self._baseline and self._agent.status()["gain"]


Runner = ProblemRunner | SimulatorRunner


def runner_for(
    problem: Problem,
    task: Task,
    algorithm: Algorithm,
    warm_start: Start = None,
    baseline: Baseline | None = None,
) -> Runner:
    if not isinstance(problem, FeatureProblem):
        if isinstance(algorithm, PacedFeatures):
            raise InputError(
                "paced-features needs features, and this problem has listed states: use paced-model"
            )
        if baseline is None:
            return ProblemRunner(problem, task, algorithm, warm_start)
    agent = agent_for(task, algorithm, warm_start, baseline and baseline.terms)
    simulator = TableSimulator(problem, task.seed)
    return SimulatorRunner(simulator, agent, evaluator_for(problem, task, simulator.env), baseline)
