"""Speed, side by side with C and with other libraries. Needs `cc` and `uv`, and an otherwise idle machine."""

import ctypes
import json
import subprocess
import time
from functools import partial

import gymnasium as gym
import loky
import numpy as np
from common import ROOT, RUNS, publish, python_with, seconds, seconds_each
from scipy import sparse
from scipy.optimize import linprog

import budgetrl as brl
from budgetrl.core.problem import rows_of
from budgetrl.core.spec import shape_of
from budgetrl.learners.task import make_task
from budgetrl.planning.dynamics import dynamics_of
from budgetrl.simulation.loop import World

WORK = RUNS / "speed"


def peer(name, problem, *arguments):
    python = python_with(["rlberry-scool", "stormpy>=2,<3"], WORK / "peers")
    np.savez(
        WORK / "model.npz",
        start=problem.start,
        **{k: v for k, v in rows_of(problem)._asdict().items() if v is not None},
    )
    done = subprocess.run(
        [python, ROOT / "benchmarks" / "peers.py", name, WORK / "model.npz", *arguments],
        check=True,
        stdout=subprocess.PIPE,
        cwd=WORK,
    )
    return json.loads(done.stdout.splitlines()[-1])


def thesis_loops(name, episodes):
    subprocess.run(
        [
            "cc",
            "-O2",
            "-shared",
            "-fPIC",
            ROOT / "benchmarks" / "thesis_loop.c",
            "-lm",
            "-o",
            WORK / f"{name}.so",
        ],
        check=True,
    )
    loop = ctypes.CDLL(WORK / f"{name}.so").run
    loop.restype = ctypes.c_long
    problem, limit = brl.problems.load(name), brl.problems.SUITE[name]
    rlberry, world = peer("rlberry", problem), World.of(problem, 0)
    for hard, algorithm in enumerate(
        [brl.UcbScq(price=0.05, bonus_scale=1e-4), brl.UcbHcq(bonus_scale=1e-4)]
    ):
        state, earned = (
            algorithm.start(make_task(problem.spec, episodes, cost_limit=limit)),
            ctypes.c_double(),
        )
        constants = (limit, state.bonus, state.confidence) if hard else (0.05, state.bonus, 0)
        arguments = [
            hard,
            *map(ctypes.c_long, (episodes, *shape_of(problem.spec))),
            *(array.ctypes for array in world[:7]),
            ctypes.c_uint64(world.rng[0]),
            *map(ctypes.c_double, constants),
            ctypes.byref(earned),
        ]

        def ours(algorithm=algorithm):
            return brl.learn(problem, episodes, cost_limit=limit, algorithm=algorithm)

        run = ours()
        assert loop(*arguments) == run.steps, "the C loop must play the very same run"
        assert np.isclose(earned.value, run.total_reward)
        rate, c_rate = (run.steps / each for each in seconds_each(ours, partial(loop, *arguments)))
        work = f"`learn`, {algorithm.name} on {name}", f"{rate / 1e6:.0f} million steps/s"
        yield *work, f"plain C, {c_rate / 1e6:.0f} million", f"{rate / c_rate:.2f}×"
        yield "the same", "", f"rlberry-scool's Q-learning, {rlberry:,.0f}", f"{rate / rlberry:,.0f}×"


def highs(problem, limit):
    """Seconds for the occupancy LP, without building it."""
    model, (horizon, states, actions) = dynamics_of(problem), shape_of(problem.spec)
    moves = sparse.csr_array((model.chance, model.target, model.first), shape=(states * actions, states))
    leaving = sparse.kron(sparse.eye(horizon * states), np.ones((1, actions)))
    flow = (leaving - sparse.kron(sparse.eye(horizon, k=-1), moves.T)).tocsr()
    reward, cost = (np.tile(each.ravel(), horizon) for each in (model.reward, model.cost))
    began = time.perf_counter()
    best = linprog(-reward, [cost], [limit], flow, np.append(model.start, np.zeros((horizon - 1) * states)))
    elapsed = time.perf_counter() - began
    assert abs(best.fun + brl.solve(problem, limit).reward) < 1e-4
    return elapsed


def planners():
    lake, sepsis = brl.problems.load("frozen-lake-8x8"), brl.problems.load("icu-sepsis")
    lp, ours = highs(lake, 0.05), seconds(lambda: brl.solve(lake, 0.05).policy)
    yield (
        "`solve`, frozen-lake-8x8",
        f"{1000 * ours:.1f} ms",
        f"the occupancy LP in HiGHS, {lp:.1f} s",
        f"{lp / ours:,.0f}×",
    )
    ours = seconds(lambda: brl.learn(lake, 10_000, budget=500))
    yield "paced-model, 10⁴ episodes of it", f"{ours:.2f} s", "that one LP", f"{lp / ours:.1f}×"
    query = 'multi(R{"reward"}max=? [C<=51], R{"cost"}<=1.0 [C<=51])'
    (storm, value), ours = peer("storm", sepsis, query), seconds(lambda: brl.solve(sepsis, 1).policy)
    assert abs(value - brl.solve(sepsis, 1).reward) < 1e-3
    yield (
        "`solve`, icu-sepsis, with the policy",
        f"{ours:.3f} s",
        f"stormpy, value only, {storm:.2f} s",
        f"{storm / ours:.1f}×",
    )


def two_cores():
    """A pool for each side: resizing one pool would charge a worker's start to the two cores alone."""
    job = partial(brl.compare, ["river-swim"], ["paced-q"], 100_000, 32)
    with loky.ProcessPoolExecutor(1) as single, loky.ProcessPoolExecutor(2) as double:
        one, two = seconds_each(partial(job, single), partial(job, double))
    yield "`compare`, 32 seeds on two cores", f"{two:.1f} s", f"one core, {one:.1f} s", f"{one / two:.2f}×"


def live_steps(episodes=10_000):
    """Each episode that an agent plays is timed twice over: on a twin environment, and on a twin agent."""
    spec, elapsed, steps = brl.Spec(16, 4, 30, (0, 1), 1.0), np.zeros(2), 0
    agent, twin_agent = (brl.Agent(spec, episodes, budget=episodes) for _ in "12")
    env, twin_env = (gym.make("FrozenLake-v1") for _ in "12")
    for episode in range(episodes):
        state, calls, ended = env.reset(seed=episode)[0], [], False
        while not ended and len(calls) < spec.horizon:
            action = agent.act(state)
            reached, reward, ended, _, _ = env.step(action)
            calls.append((state, action, (reward, float(ended and not reward), reached, ended)))
            agent.observe(*calls[-1][-1])
            state = reached
        twin_env.reset(seed=episode)
        began = time.perf_counter()
        for state, _, outcome in calls:
            twin_agent.act(state)
            twin_agent.observe(*outcome)
        between = time.perf_counter()
        for _, action, _ in calls:
            twin_env.step(action)
        elapsed += between - began, time.perf_counter() - between
        steps += len(calls)
    ours, theirs = 1e6 * elapsed / steps
    yield (
        "`act` plus `observe`, paced-model, planning included",
        f"{ours:.1f} µs",
        f"FrozenLake-v1's `step`, {theirs:.1f} µs",
        f"{theirs / ours:.2f}×",
    )


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    parts = (
        thesis_loops("river-swim", 2 * 10**6),
        thesis_loops("frozen-lake-8x8", 10**6),
        planners(),
        two_cores(),
        live_steps(),
    )
    publish(
        "speed", [["work", "budgetrl", "against", "speed ratio"], *(row for part in parts for row in part)]
    )
