"""`learn`: a whole run in one call."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.accounting.pace import EXHAUSTED, OVER
from budgetrl.agent.agent import agent_for
from budgetrl.agent.starting import step_sample
from budgetrl.agent.warm_starts import WarmStart, start_from
from budgetrl.base.errors import InputError, without_password
from budgetrl.base.results import made_from
from budgetrl.core.limits import Cap
from budgetrl.core.problem import Problem
from budgetrl.core.spec import Spec
from budgetrl.launch.assignment import LaunchTerms
from budgetrl.learners import registry
from budgetrl.learners.carrying import Succession
from budgetrl.learners.control.settings import is_control, require_control
from budgetrl.learners.features.learner import PacedFeatures
from budgetrl.learners.protocol import Algorithm
from budgetrl.learners.task import episode_cap, length_word, make_task, required_length
from budgetrl.simulation.baseline import Baseline, Rule
from budgetrl.simulation.run import Figures, Run, RunSettings, checkpoints, curve_of
from budgetrl.simulation.runners import Runner, SimulatorRunner, runner_for

if TYPE_CHECKING:
    import gymnasium

    from budgetrl.io.gym.models import CostFunction, RewardFunction
    from budgetrl.io.gym.spaces import Bins

_CHUNK_SECONDS = 0.05  # Ctrl-C and the progress bar wait for a kernel to return.


def learn(
    problem: "Problem | gymnasium.Env",
    episodes: int | None = None,
    *,
    steps: int | None = None,
    budget: Cap = None,
    cost_limit: Cap = None,
    episode_budget: Cap = None,
    risk: float | None = None,
    quota: Cap = None,
    cost_floor: Cap = None,
    min_return: Cap = None,
    algorithm: str | Algorithm | None = None,
    seed: int = 0,
    warm_start: "WarmStart | None" = None,
    baseline: Rule | None = None,
    holdout: float | None = None,
    max_loss: float | None = None,
    progress: bool | None = None,
    horizon: float | None = None,
    reward_range: tuple[float, float] | None = None,
    max_cost: float | Mapping[str, float] | None = None,
    cost: "CostFunction | None" = None,
    reward: "RewardFunction | None" = None,
    bins: "Bins | None" = None,
    time_varying: bool | None = None,
    action_max_costs: ArrayLike | Mapping[str, ArrayLike] | None = None,
    max_return: float | None = None,
    half_life: float | None = None,
) -> Run:
    """Learn a policy by trial and error, on a `Problem` or a Gymnasium environment, and return a `Run`.

    The learner sees only its own samples. The copies of a vector environment are played side by side.
    Ctrl-C returns what has been learned so far. A cap is a number, or `{name: cap}` for several costs. The
    arguments from `horizon` to `max_return` are only for an environment.

    Args:
        episodes: the length of the run.
        steps: its length where the problem never ends. `cost_limit` and `half_life` are then per step.
        budget: a hard cap on the total cost of the run.
        cost_limit: a soft cap on the expected cost per episode.
        episode_budget: a hard cap on the cost of every episode. An episode ends when no action fits what is
            left of it.
        risk: makes `episode_budget` a soft cap, which this fraction of the episodes may pass.
        quota: the least total of a cost over the run, such as impressions that were promised.
        cost_floor: the least expected amount of a cost per episode.
        min_return: the least total reward ÷ total cost. These three are soft, and give way to every cap. On a
            `Problem` in which no policy meets them, they raise `Infeasible`.
        algorithm: a learner's name, or its settings. By default it is paced-model for listed states,
            paced-features for features, and paced-control for a `Box` of actions.
        seed: the same seed gives the same run.
        warm_start: a log to learn from first, as a path or a data frame; or an earlier `Agent`, its saved
            file or its journal.
        baseline: today's rule, as a `Policy` or as a function of the state, or of the step and the state.
        holdout, max_loss: as in `Agent`. With a `baseline`, give one or both.
        half_life: for a world that drifts. What was seen this many episodes ago counts half.
        progress: whether to show a bar on standard error. By default it is shown on a terminal.
        horizon: by default, the environment's time limit. With `math.inf`, it starts again whenever it ends.
        reward_range, max_cost: the bounds of one step's reward and cost. An environment needs both.
        cost, reward: functions of `(state, action, next_state, reward, terminated)`. By default the cost is
            the third item of a 6-tuple or `info["cost"]`, and a vector reward's first entry is the reward.
        bins: a list of edges for each continuous coordinate, to turn observations into listed states.
            Without it, `Box` and `Dict` observations are features.
        time_varying, action_max_costs, max_return: as in `Spec`.

    Examples:
        An action that earns 1 and costs 1, beside a free one, earns as much as the budget allows.

        >>> import budgetrl as brl
        >>> problem = brl.Problem.from_arrays([[[1.0], [1.0]]], rewards=[[0, 1]], costs=[[0, 1]], horizon=1)
        >>> brl.learn(problem, episodes=1000, budget=250).total_reward
        250.0
    """
    algorithm = None if algorithm is None else registry.resolve(algorithm)
    bounds = {"reward_range": reward_range, "max_cost": max_cost}
    declared = {"time_varying": time_varying, "action_max_costs": action_max_costs, "max_return": max_return}
    if isinstance(problem, Problem):
        given = {"horizon": horizon, "cost": cost, "reward": reward, "bins": bins, **bounds, **declared}
        if misplaced := [name for name, value in given.items() if value is not None]:
            raise InputError(f"{', '.join(misplaced)}: only for an environment; a Problem has its own")
        spec = problem.spec
    elif not hasattr(problem, "observation_space"):
        raise InputError(f"expected a Problem or a Gymnasium environment, not {problem!r}")
    elif reward_range is None or max_cost is None:
        missing = [name for name, value in bounds.items() if value is None]
        raise InputError(f"learning on an environment needs {' and '.join(missing)}, the bounds of one step")
    else:
        from budgetrl.io.gym.models import horizon_of
        from budgetrl.io.gym.simulator import Simulator

        simulator = Simulator(problem, cost, reward, bins, isinstance(algorithm, PacedFeatures))
        labels = simulator.states.labels, simulator.actions.labels
        declared["time_varying"] = bool(time_varying)
        spec = Spec(*labels, horizon_of(problem, horizon), reward_range, max_cost, **declared)  # type: ignore[arg-type]

    caps = {"budget": budget, "cost_limit": cost_limit, "episode_budget": episode_budget}
    caps |= {"quota": quota, "cost_floor": cost_floor, "min_return": min_return}
    if is_control(spec):  # Before the length, since `steps` would not help it.
        require_control(spec)
    length = required_length(spec, episodes, steps)
    task = make_task(spec, length, **caps, risk=risk, seed=seed, half_life=half_life)
    algorithm = registry.resolve_for(spec, algorithm)
    rule = Baseline.of(baseline, LaunchTerms.of(spec, holdout, max_loss), task.seed)
    start = start_from(warm_start, spec, time.time())
    log = "an agent" if isinstance(start, Succession) else "a log"
    log = without_password(str(warm_start)) if isinstance(warm_start, str | os.PathLike) else log
    settings = task, *registry.described(algorithm), None if warm_start is None else log
    if isinstance(problem, Problem):
        runner = runner_for(problem, task, algorithm, start, rule)
        prices = runner.evaluator.prices if runner.evaluator else None
        return made_from(RunSettings(problem, *settings, prices=prices), drive(runner, progress))
    agent = agent_for(task, algorithm, start, rule and rule.terms)
    if hasattr(getattr(problem, "unwrapped", problem), "num_envs"):
        from budgetrl.io.gym.vector import VectorSimulator
        from budgetrl.simulation.vector_runner import VectorRunner

        runner = VectorRunner(
            VectorSimulator(cast("gymnasium.vector.VectorEnv", problem), simulator), agent, rule
        )
    else:
        runner = SimulatorRunner(simulator, agent, None, rule)
    run, sample = drive(runner, progress), step_sample(runner.learner)
    sample = sample and sample._replace(spellings=runner.spellings)
    unnamed = type(getattr(problem, "unwrapped", problem)).__name__
    name = getattr(getattr(problem, "spec", None), "id", unnamed)
    return made_from(RunSettings(name, *settings, sample=sample), run)


def drive(runner: Runner, progress: bool | None) -> Run:
    task, stopped, chunk = runner.task, None, 1
    rows: list[Figures] = []
    with progress_bar(task.episodes, length_word(task.spec), progress) as show:
        try:
            for checkpoint in checkpoints(task.episodes):
                while runner.played < checkpoint and not stopped:
                    began, until = time.perf_counter(), min(runner.played + chunk, checkpoint)
                    stopped = None if runner.advance(until) else "budget"
                    if time.perf_counter() - began > _CHUNK_SECONDS:
                        chunk = max(chunk // 2, 1)
                    elif until < checkpoint:
                        chunk *= 2
                    show(runner.played)
                rows.append({"episode": checkpoint, **runner.measure(checkpoint)})
        except KeyboardInterrupt:
            stopped = "interrupted"
            if not rows or runner.played > rows[-1]["episode"]:
                rows.append({"episode": runner.played, **runner.measure(runner.played)})

    last, share, benchmark = rows[-1], None, runner.evaluator.benchmark if runner.evaluator else None
    has_hard_cap = np.isfinite([task.budget, episode_cap(task).hard]).any()
    if benchmark and has_hard_cap and task.spec.reward_range[0] >= 0:
        share = last["total_reward"] / (max(last["episode"], 1) * benchmark)
    return Run(
        total_reward=last["total_reward"],
        total_costs=last["total_cost"],
        episodes_played=runner.played,
        episodes_exhausted=int(runner.clock[EXHAUSTED]),
        episodes_over=int(runner.clock[OVER]),
        steps=last["steps"],
        benchmark=benchmark,
        share=share,
        stopped=stopped,
        details=runner.learner.details(),
        gain=runner.gain(),
        policy=runner.policy(),
        curve=curve_of(rows, task.spec.cost_names),
    )


@contextlib.contextmanager
def progress_bar(total: int, unit: str, shown: bool | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the number done."""
    if not (sys.stderr.isatty() if shown is None else shown):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        line = bar.add_task(f"{total:,} {unit}", total=total)
        yield lambda done: bar.update(line, completed=done)
