"""A vehicle with continuous states and actions, as a Gymnasium environment that needs no physics engine."""

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from budgetrl.base.checks import Array, whole_number

_HARBOUR, _REEF, _REEF_RADIUS = np.array([0.85, 0.85]), np.array([0.5, 0.5]), 0.22
_DRAG, _WIND, _TIME_STEP = 0.25, 0.04, 0.04


class Hovercraft(gymnasium.Env[Array, Array]):
    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(
            np.array([0, 0, -2, -2]), np.array([1, 1, 2, 2]), dtype=np.float64
        )
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,))
        self._place, self._velocity = np.zeros((2, 2))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self._place, self._velocity = self.np_random.uniform(0.05, 0.25, 2), np.zeros(2)
        return np.append(self._place, self._velocity), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict]:
        pushed = self._velocity + _DRAG * (np.clip(action, -1, 1) - self._velocity)
        velocity = np.clip(pushed + self.np_random.normal(0, _WIND, 2), -2, 2)
        free = self._place + _TIME_STEP * velocity
        self._place = free.clip(0, 1)
        self._velocity = np.where(free == self._place, velocity, 0)  # The shore stops it.
        reward = float(np.exp(-((np.linalg.norm(self._place - _HARBOUR) / 0.35) ** 2)))
        cost = float(np.linalg.norm(self._place - _REEF) < _REEF_RADIUS)
        return np.append(self._place, self._velocity), reward, False, False, {"cost": cost}


def make_hovercraft(horizon: int) -> gymnasium.Env:
    steps = whole_number("horizon", horizon, 2)
    return gymnasium.make(EnvSpec("hovercraft", f"{__name__}:Hovercraft", max_episode_steps=steps))
