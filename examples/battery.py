"""A limit on a robot's average use leaves its battery flat on many trips. A cap on each trip does not."""

import budgetrl as brl

robot, battery = brl.problems.load("battery"), 24
policies = {
    "limited on average": brl.solve(robot, cost_limit=battery).policy,
    "capped on every trip": brl.solve(robot, episode_budget=battery).policy,
    "with a risk of 5%": brl.solve(robot, episode_budget=battery, risk=0.05).policy,
    "learned in 1,000 trips": brl.learn(robot, episodes=1000, episode_budget=battery).policy,
}
for name, policy in policies.items():
    result = brl.evaluate(robot, policy, episode_budget=battery)
    print(
        f"{name:23} earns {result.reward:.2f}, and runs flat on {result.risk + result.exhausted:.0%} of its "
        f"trips"
    )
