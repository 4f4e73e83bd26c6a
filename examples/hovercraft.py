"""Continuous control: steer a hovercraft to its harbour, with at most 3 steps over the reef per episode.

It needs the extra `control`.
"""

import numpy as np

import budgetrl as brl

env = brl.problems.hovercraft()
run = brl.learn(env, episodes=30, budget=90, reward_range=(0, 1), max_cost=1)
print(f"Learning took {run.steps} steps, {run.total_costs[0]:.0f} of them over the reef")

totals = np.zeros((50, 2))
for total in totals:
    state, _ = env.reset()
    for step in range(run.policy.horizon):
        state, reward, _, _, info = env.step(run.policy.act(step, state))
        total += reward, info["cost"]
print("The policy earns {:.1f} per episode, at a cost of {:.1f}".format(*totals.mean(axis=0)))
