"""paced-control on Bullet-Safety-Gym, beside Lagrangian PPO and SAC, and on families with optima on a grid.

The robots need `uv pip install pybullet` and `uv pip install --no-deps bullet-safety-gym==1.4.0`.
"""

import time

import gymnasium
import numpy as np

import budgetrl as brl
from benchmarks.peers.control import lagrangian_sac
from benchmarks.peers.lagrangian_ppo import lagrangian_ppo
from benchmarks.problems import control
from benchmarks.runner import measurement, sized, table

LIMIT = 10
STEPS = {"BallRun": 20_000, "BallCircle": 20_000, "CarRun": 20_000, "CarCircle": 45_000}
SEEDS = (131, 132, 133)
CATCHING_UP = "BallRun", 420, 400_000  # the task, the reward to reach and the most steps
SAC_TASKS = "BallRun", "BallCircle"
EPISODES = {"patch": 300, "bends": 400, "far_shore": 100, "dosing": 200, "ledge": 400}
SOURCES = [
    f"src/budgetrl/{each}" for each in ("learners/control", "models/ensemble.py", "planning/imagination.py")
]


@measurement(paths=SOURCES)
def on_robot(task, seed):
    import bullet_safety_gym  # noqa: F401

    env = gymnasium.make(f"Safety{task}-v0")
    np.random.seed(seed)  # The environments draw from the global generator.
    horizon, began = env.spec.max_episode_steps, time.process_time()
    episodes = sized(STEPS[task] // horizon, 1)
    run = brl.learn(env, episodes, budget=LIMIT * episodes, reward_range=(-50, 50), max_cost=1, seed=seed)
    seconds, totals, waits = time.process_time() - began, np.zeros((sized(50, 1), 2)), []
    for total in totals:
        state, _ = env.reset()
        for step in range(horizon):
            began = time.thread_time()
            action = run.policy.act(step, state)
            waits.append(time.thread_time() - began)
            state, reward, terminated, _, info = env.step(action)
            total += reward, info["cost"]
            if terminated:
                break
    env.close()
    return {
        "reward": totals[:, 0].mean(),
        "cost": totals[:, 1].mean(),
        "steps": run.steps,
        "spent": run.total_costs[0] / episodes,
        "seconds": seconds,
        "decision_ms": 1000 * np.quantile(waits, 0.999),
    }


@measurement()
def ppo_on_robot(task, seed, *further):
    steps = sized(STEPS[task], 100)
    return lagrangian_ppo(f"Safety{task}-v0", LIMIT, steps, seed, *sized(further, ()))["last"]


@measurement()
def sac_on_robot(task):
    return lagrangian_sac(f"Safety{task}-v0", LIMIT, sized(STEPS[task], 100), 0)["last"]


@measurement(paths=SOURCES)
def on_family(family, seed):
    system, episodes = control.draw(family, seed), sized(EPISODES[family], 2)
    limit, best = control.optimum(system, sized(81, 11))
    bounds = {"horizon": system.horizon, "reward_range": (0, 1), "max_cost": 1}
    run = brl.learn(control.Environment(system), episodes, budget=limit * episodes, seed=seed, **bounds)

    def act(step, states):
        return run.policy.assign({"step": [step] * len(states), "x[0]": states[:, 0], "x[1]": states[:, 1]})

    reward, cost = control.played(system, act, sized(1000, 10), seed)
    return {"share": reward / best, "cost": cost / limit, "run_share": run.total_reward / episodes / best}


def _beside_worst(runs, name, worst, digits=0):
    values = [each[name] for each in runs]
    return f"{np.mean(values):,.{digits}f} ({worst(values):,.{digits}f})"


@table("robots")
def robots_table():
    yield "task", "seeds", "steps", "reward", "cost", "the run's cost", "CPU seconds", "decision, ms"
    for task in STEPS:
        runs = [on_robot(task, seed) for seed in SEEDS]
        yield (
            task,
            len(runs),
            _beside_worst(runs, "steps", min),
            _beside_worst(runs, "reward", min),
            *(_beside_worst(runs, name, max, 1) for name in ("cost", "spent")),
            _beside_worst(runs, "seconds", max),
            _beside_worst(runs, "decision_ms", max, 2),
        )


def _peer_cells(runs):
    runs = [{**run, "per_episode": run["spent"] / run["episodes"]} for run in runs]
    figures = [("steps", max), ("reward", min), ("cost", max, 1), ("per_episode", max, 1), ("spent", max)]
    return len(runs), *(_beside_worst(runs, *each) for each in figures)


@table("robots-peers")
def peers_table():
    yield "learner", "task", "seeds", "steps", "reward", "cost", "the run's cost", "the run's cost in all"
    for task in STEPS:
        yield "PPO", task, *_peer_cells([ppo_on_robot(task, seed) for seed in SEEDS])
    task, *further = CATCHING_UP
    yield (
        "PPO",
        f"{task}, to catch up",
        *_peer_cells([ppo_on_robot(task, seed, *further) for seed in SEEDS[:2]]),
    )
    for task in SAC_TASKS:
        yield "SAC", task, *_peer_cells([sac_on_robot(task)])


@table("control-families")
def families_table():
    yield "family", "seeds", "episodes", "share", "cost ÷ limit", "share while learning"
    for family, episodes in EPISODES.items():
        runs = [on_family(family, seed) for seed in SEEDS]
        figures = [("share", min), ("cost", max), ("run_share", min)]
        yield (
            family.replace("_", " "),
            len(runs),
            episodes,
            *(_beside_worst(runs, *each, 2) for each in figures),
        )
