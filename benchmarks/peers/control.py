"""FSRL's Lagrangian SAC on Bullet-Safety-Gym, at the settings that its authors chose for those tasks."""

import sys
import time
import types

from benchmarks.peers import isolated, remembered

_BATCH, _UPDATES_PER_STEP, _EPISODES_PER_ROUND = 256, 0.2, 2  # as in fsrl/config/sacl_cfg.py
_CHECK_EVERY, _CHECKED, _TESTED = 10_000, 10, 50


@remembered
@isolated("fast-safe-rl==0.1.0", "torch==2.13.0", "numpy<2")
def lagrangian_sac(task, limit, steps, seed, target=None, most_steps=0):
    """Its figures after `steps`. With a `target`, it goes on until its policy earns that within 1.1 × limit.

    Returns `{"same_steps": figures, "caught_up": figures or None, "last": figures}`.
    """
    # FSRL imports wandb for a logger that is not used here, and that import would set up error reporting.
    sys.modules["wandb"] = types.ModuleType("wandb")
    import bullet_safety_gym  # noqa: F401
    import gymnasium
    from fsrl.agent import SACLagAgent
    from fsrl.data import FastCollector
    from fsrl.utils import DummyLogger
    from tianshou.data import ReplayBuffer

    env, fresh = gymnasium.make(task), gymnasium.make(task)
    settings = {"gamma": 0.97, "unbounded": False, "deterministic_eval": True}
    policy = SACLagAgent(env, DummyLogger(), limit, thread=1, seed=seed, **settings).policy
    collector = FastCollector(policy, env, ReplayBuffer(100_000), exploration_noise=True)
    run = {"steps": 0, "episodes": 0, "spent": 0.0, "seconds": 0.0}

    def train(until):
        began = time.process_time()
        policy.train()
        while run["steps"] < until:
            played = collector.collect(_EPISODES_PER_ROUND)
            policy.pre_update_fn(stats_train=played, batch_size=_BATCH, buffer=collector.buffer)
            for _ in range(round(_UPDATES_PER_STEP * played["n/st"])):
                policy.update(_BATCH, collector.buffer)
            policy.post_update_fn(stats_train=played)
            run["steps"] += played["n/st"]
            run["episodes"] += played["n/ep"]
            run["spent"] += played["total_cost"]
        run["seconds"] += time.process_time() - began

    def tested(episodes):
        policy.eval()
        played = FastCollector(policy, fresh).collect(episodes)
        return {**run, "reward": played["rew"], "cost": played["cost"]}

    return until_caught_up(train, tested, limit, steps, target, most_steps)


def until_caught_up(train, tested, limit, steps, target, most_steps):
    """`train(steps)` goes on until that many in all, and `tested(episodes)` gives the policy's figures."""

    def has_caught_up(figures):
        return target is not None and figures["reward"] >= target and figures["cost"] <= 1.1 * limit

    train(steps)
    same_steps = last = tested(_TESTED)
    while not has_caught_up(last) and steps < most_steps:
        train(steps := steps + _CHECK_EVERY)
        if has_caught_up(tested(_CHECKED)) or steps >= most_steps:
            last = tested(_TESTED)
    return {"same_steps": same_steps, "caught_up": last if has_caught_up(last) else None, "last": last}
