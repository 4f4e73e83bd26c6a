"""Fit a policy to a maintenance log, check it against the true model, and learn on from it."""

from pathlib import Path

import budgetrl as brl

here = Path(__file__).parent
fitted = brl.fit(here / "machine_log.csv", horizon=12, cost_limit=40)
low, high = fitted.reward_interval
print(f"logged: {fitted.logged_reward:.0f} at a cost of {fitted.logged_costs[0]:.0f}")
print(f"fitted: {fitted.reward:.0f} ({low:.0f} to {high:.0f}) at a cost of {fitted.costs[0]:.0f}")

# The log was simulated from this model, so here the truth is known.
problem = brl.read_problem(here / "machine.csv", horizon=12, start="new")
truth = brl.evaluate(problem, fitted.policy)
print(f"true:   {truth.reward:.0f} at a cost of {truth.costs[0]:.0f}")

run = brl.learn(problem, episodes=200, budget=8_000, warm_start=here / "machine_log.csv")
print(f"share of a run that starts warm: {run.share:.2f}")
