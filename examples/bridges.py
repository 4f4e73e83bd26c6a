"""Keep 500 bridges open on a yearly budget: with the model known, and learning it from the fleet."""

import numpy as np

import budgetrl as brl

YEARS, YEARLY = 30, 250
STATES, ACTIONS = ["good", "worn", "poor"], ["wait", "patch", "rebuild"]
TOLLS, PRICES = np.array([10, 8, 3]), np.array([0, 1, 6])
# For each state and action, the chances of next year's states.
MOVES = np.array(
    [
        [[0.85, 0.15, 0], [0.95, 0.05, 0], [1, 0, 0]],
        [[0, 0.75, 0.25], [0.2, 0.75, 0.05], [1, 0, 0]],
        [[0, 0, 1], [0, 0.1, 0.9], [1, 0, 0]],
    ]
)
UNITS = [200, 200, 100]


def run(decide, tell=None):
    """The tolls of all the years."""
    rng, state, total = np.random.default_rng(0), np.repeat([0, 1, 2], UNITS), 0
    for year in range(YEARS):
        fleet = {"id": range(len(state)), "state": np.take(STATES, state), "step": [year] * len(state)}
        action = [ACTIONS.index(each) for each in decide(fleet)]
        tolls, state = TOLLS[state], rng.multinomial(1, MOVES[state, action]).argmax(axis=1)
        if tell:
            tell(
                {
                    "id": fleet["id"],
                    "reward": tolls,
                    "cost": PRICES[action],
                    "next_state": np.take(STATES, state),
                }
            )
        total += tolls.sum()
    return total


rewards, costs = np.tile(TOLLS, (3, 1)).T, np.tile(PRICES, (3, 1))
problem = brl.Problem.from_arrays(MOVES, rewards, costs, YEARS, "good", states=STATES, actions=ACTIONS)
plan = brl.solve(problem, units=UNITS, step_budget=YEARLY)
agent = brl.Agent(problem.spec, episodes=sum(UNITS), step_budget=YEARLY)

print(f"No policy can expect more than {plan.reward:,.0f}.")
print(f"With the model known: {run(lambda fleet: plan.policy.assign(fleet, rng=0)):,}")
print(f"Learning from the fleet: {run(agent.act_all, agent.observe_all):,}")
print(f"Never acting: {run(lambda fleet: ['wait'] * sum(UNITS)):,}")
