"""Solve a maintenance model that is kept as a table, at several limits."""

from pathlib import Path

import budgetrl as brl

problem = brl.read_problem(Path(__file__).parent / "machine.csv", horizon=12, start="new")
for limit in (0, 20, 40, 80):
    plan = brl.solve(problem, cost_limit=limit)
    action = plan.policy.act(3, "worn", rng=0)
    print(f"limit {limit:3}: reward {plan.reward:6.1f}, price {plan.prices[0]:.2f}; worn at step 3: {action}")
