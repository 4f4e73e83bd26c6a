"""Learn under a budget on Gymnasium environments, through `reset` and `step` alone."""

import gymnasium as gym

import budgetrl as brl


def report(name: str, run: brl.Run, budget: float) -> None:
    episode, total = run.curve["episode"], run.curve["total_reward"]
    first, last = episode.searchsorted([0.1 * episode[-1], 0.8 * episode[-1]])
    early, late = total[first] / episode[first], (total[-1] - total[last]) / (episode[-1] - episode[last])
    spent = f"spent {run.total_costs[0]:.0f} of {budget}"
    print(f"{name}: {early:.2f} an episode at first, {late:.2f} at the end; {spent}")


# Tuple observations. Each extra card costs 1.
run = brl.learn(
    gym.make("Blackjack-v1"),
    cost=lambda state, action, next_state, reward, terminated: action,
    horizon=10,
    reward_range=(-1, 1),
    max_cost=1,
    action_max_costs=[0, 1],
    episodes=10_000,
    budget=3_000,
)
report("Blackjack", run, 3_000)

# Action masks come from `info`. Each move burns a unit of fuel.
run = brl.learn(
    gym.make("Taxi-v4"),
    cost=lambda state, action, *rest: action < 4,
    horizon=30,
    reward_range=(-10, 20),
    max_cost=1,
    episodes=600,
    budget=12_000,
)
report("Taxi", run, 12_000)

# Continuous observations, through bins. Each step spent leaning costs 1.
run = brl.learn(
    gym.make("CartPole-v1"),
    bins=[[], [], [-0.1, -0.02, 0, 0.02, 0.1], [-0.5, 0, 0.5]],
    cost=lambda state, action, next_state, *rest: abs(next_state[2]) > 0.1,
    horizon=100,
    reward_range=(0, 1),
    max_cost=1,
    episodes=200,
    budget=2_000,
)
report("CartPole", run, 2_000)
