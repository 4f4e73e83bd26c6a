"""A learner in plain Python, checked and then compared with built-in ones."""

from dataclasses import dataclass

import numpy as np

import budgetrl as brl


@dataclass(frozen=True)
class PricedQ:
    """The settings. `start` makes a fresh learner for each run."""

    price: float = 0.5

    def start(self, task: brl.Task) -> "Tables":
        return Tables(task.spec, self.price)


class Tables:
    def __init__(self, spec: brl.Spec, price: float) -> None:
        shape = (spec.horizon, len(spec.states), len(spec.actions))
        self.price, self.visits = price, np.zeros(shape)
        self.available = np.broadcast_to(True if spec.mask is None else spec.mask, shape)
        self.q = np.where(self.available, spec.horizon * max(spec.reward_range[1], 0.0), -np.inf)

    def act(self, step, state, allowed):
        return np.where(allowed, self.q[step, state], -np.inf).argmax()

    def observe(self, step, state, action, reward, cost, next_state, terminated):
        future = 0 if terminated or step + 1 == len(self.q) else self.q[step + 1, next_state].max()
        self.visits[step, state, action] += 1
        error = reward - self.price * cost.sum() + future - self.q[step, state, action]
        self.q[step, state, action] += error / self.visits[step, state, action] ** 0.6

    def policy(self):
        return np.eye(self.q.shape[2])[self.q.argmax(axis=2)] * self.available


brl.check_learner(PricedQ())
grid = [PricedQ(price) for price in (0.3, 0.5, 0.7)]
results = brl.compare(["media-streaming"], {"mine": grid, "paced-q": "paced-q"}, episodes=1_000, seeds=3)
for settings, share in zip(results.summary["settings"], results.summary["share"], strict=True):
    print(f"{settings}: share {share:.3f}")
