"""A small world with known means, and a rule that ignores the state."""

import numpy as np

import budgetrl as brl

SPEC = brl.Spec(2, ["skip", "offer"], 1, (0, 1), 1, action_max_costs=[0, 1])
GOOD = np.array([[0.5, 0.9], [0.5, 0.2]])  # the chance of a sale, by state and action


def play(agent, requests, means=lambda request: GOOD, seed=0):
    """The rule always skips. Returns the (N,) expected gain of each action over the rule's."""
    gains = []
    for request in requests:
        state, luck = np.random.default_rng([seed, request]).random(2)
        state, chances = int(2 * state), means(request)
        action = SPEC.actions.index(agent.act(state, episode=request, baseline="skip"))
        agent.observe(float(luck < chances[state, action]), action, None, episode=request)
        gains.append(chances[state, action] - chances[state, 0])
    return np.array(gains)


def launched(agent):
    return {name: agent.status()[name] for name in ("gain", "launch")}
