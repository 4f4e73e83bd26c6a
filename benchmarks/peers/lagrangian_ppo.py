"""Stable-Baselines3's PPO with a PID-controlled Lagrange multiplier, on Bullet-Safety-Gym.

Stable-Baselines3 has no constraints, so a callback adds them: a critic of the cost, and a multiplier on the
cost's advantage. The settings are those that FSRL's authors chose for these tasks (fsrl/config/ppol_cfg.py).
"""

import time
from pathlib import Path

import numpy as np

from benchmarks.peers import isolated, remembered
from benchmarks.peers.control import until_caught_up

_SETTINGS = {"learning_rate": 5e-4, "batch_size": 256, "n_epochs": 4, "target_kl": 0.02, "vf_coef": 0.25}
_GAINS = 0.05, 0.0005, 0.1  # proportional, integral and derivative
_ROBOTS, _EPISODES_PER_ROUND, _WIDTH = 10, 20, 128
_OVERRIDES = f"--overrides={Path(__file__).with_name('overrides.txt')}"


class _Multiplier:
    def __init__(self, limit):
        self.limit, self.error, self.integral = limit, 0.0, 0.0

    def after(self, cost):
        """Its value, once a round's episodes have cost this in the mean."""
        error = cost - self.limit
        rise, self.error, self.integral = max(error - self.error, 0), error, max(self.integral + error, 0)
        return max(np.dot(_GAINS, [error, self.integral, rise]), 0)


class _CostCritic:
    def __init__(self, model):
        import torch
        from stable_baselines3.common.torch_layers import create_mlp

        self.model = model
        self.network = torch.nn.Sequential(*create_mlp(model.observation_space.shape[0], 1, [_WIDTH] * 2))
        self.optimiser = torch.optim.Adam(self.network.parameters(), model.learning_rate)

    def advantages(self, states, costs, reached, is_last, has_terminated):
        """Generalised advantage estimates for (steps, robots) arrays. The critic then learns from them."""
        import torch

        model, states = self.model, torch.tensor(states).float()
        with torch.no_grad():
            now, later = (
                self.network(each)[..., 0].numpy() for each in (states, torch.tensor(reached).float())
            )
        found = costs + model.gamma * later * ~has_terminated - now
        for step in reversed(range(len(found) - 1)):
            found[step] += model.gamma * model.gae_lambda * found[step + 1] * ~is_last[step]
        states, targets = states.flatten(0, 1), torch.tensor(found + now).float().flatten()
        for _ in range(model.n_epochs):
            for rows in torch.randperm(len(targets)).split(model.batch_size):
                self.optimiser.zero_grad()
                (self.network(states[rows])[:, 0] - targets[rows]).square().mean().backward()
                self.optimiser.step()
        return found


def _standard(values):
    return (values - values.mean()) / (values.std() + 1e-8)


def _constraint(model, limit, run):
    """The callback. It also counts the episodes and their costs in `run`."""
    from stable_baselines3.common.callbacks import BaseCallback

    critic, multiplier, steps = _CostCritic(model), _Multiplier(limit), []

    class Constraint(BaseCallback):
        def _on_step(self):
            steps.append(
                [
                    (
                        float(info["cost"]),
                        info.get("terminal_observation", state),
                        is_last,
                        is_last and not info["TimeLimit.truncated"],
                    )
                    for info, state, is_last in zip(
                        *map(self.locals.get, ["infos", "new_obs", "dones"]), strict=True
                    )
                ]
            )
            return True

        def _on_rollout_end(self):
            costs, reached, is_last, has_terminated = (
                np.array([[robot[i] for robot in step] for step in steps]) for i in range(4)
            )
            steps.clear()
            buffer, price = model.rollout_buffer, multiplier.after(costs.sum() / is_last.sum())
            of_cost = critic.advantages(buffer.observations, costs, reached, is_last, has_terminated)
            buffer.advantages[:] = (_standard(buffer.advantages) - price * _standard(of_cost)) / (1 + price)
            run["episodes"] += is_last.sum()
            run["spent"] += costs.sum()

    return Constraint()


@remembered
@isolated(_OVERRIDES, "stable-baselines3==2.9.2", "torch==2.13.0", "bullet-safety-gym==1.4.0")
def lagrangian_ppo(task, limit, steps, seed, target=None, most_steps=0):
    """As `lagrangian_sac`. It plays whole rounds, so it may take a few more steps than `steps`."""
    import bullet_safety_gym  # noqa: F401
    import gymnasium
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv

    robots = DummyVecEnv([lambda: gymnasium.make(task)] * _ROBOTS)
    fresh = DummyVecEnv([lambda: Monitor(gymnasium.make(task))] * _ROBOTS)
    each_plays = gymnasium.spec(task).max_episode_steps * _EPISODES_PER_ROUND // _ROBOTS
    networks = {"net_arch": [_WIDTH] * 2, "activation_fn": torch.nn.ReLU, "log_std_init": -0.5}
    settings = {"n_steps": each_plays, "normalize_advantage": False, "policy_kwargs": networks, **_SETTINGS}
    model = PPO("MlpPolicy", robots, seed=seed, device="cpu", **settings)
    run = {"steps": 0, "episodes": 0, "spent": 0.0, "seconds": 0.0}
    constraint = _constraint(model, limit, run)

    def train(until):
        began = time.process_time()
        model.learn(until - run["steps"], constraint, reset_num_timesteps=False)
        run["steps"] = model.num_timesteps
        run["seconds"] += time.process_time() - began

    def tested(episodes):
        costs = []
        reward, _ = evaluate_policy(
            model, fresh, episodes, callback=lambda now, _: costs.append(now["info"]["cost"])
        )
        return {**run, "reward": reward, "cost": sum(costs) / episodes}

    return until_caught_up(train, tested, limit, steps, target, most_steps)
