"""A live queue that never ends: keep it short, while service may cost 0.9 per step."""

import math
import random

import budgetrl as brl

STEPS, CAPACITY = 20_000, 30
SERVICE = {
    "slow": (0.2, 0),
    "normal": (0.45, 1),
    "fast": (0.7, 3),
}  # the chance of serving a job, and the cost

spec = brl.Spec(CAPACITY + 1, list(SERVICE), math.inf, (-CAPACITY, 0), max_cost=3, action_max_costs=[0, 1, 3])
agent, rng = brl.Agent(spec, steps=STEPS, budget=0.9 * STEPS), random.Random(0)
jobs = waited = 0
for _ in range(STEPS):
    serves, cost = SERVICE[agent.act(jobs)]
    waited += jobs
    before, jobs = jobs, min(max(jobs + (rng.random() < 0.38) - (rng.random() < serves), 0), CAPACITY)
    agent.observe(reward=-before, cost=cost, next_state=jobs)

best = brl.solve(brl.problems.load("queue"), cost_limit=0.9)
print(f"{waited / STEPS:.2f} jobs waited on average, and {-best.reward:.2f} would with the model known")
print(f"It spent {agent.spent[0]:,.0f} of {agent.budget[0]:,.0f}")
policy = agent.policy
print({jobs: policy.act(0, jobs, rng=0) for jobs in range(8)})
