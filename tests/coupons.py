"""Visitors with features, of whom some are worth a coupon."""

import numpy as np

import budgetrl as brl

FEATURES = brl.Features({"basket": float, "device": ["phone", "desktop"], "site": str})
SPEC = brl.Spec(FEATURES, [0, 2], 1, (0, 1), max_cost=2, action_max_costs=[0, 2])


def visitors(count, seed=0):
    rng = np.random.default_rng(seed)
    baskets = np.where(rng.random(count) < 0.05, np.nan, np.exp(4 * rng.random(count)))
    columns = baskets.tolist(), rng.choice(["phone", "desktop"], count), rng.integers(50, size=count)
    return [{"basket": b, "device": str(d), "site": f"s{s}"} for b, d, s in zip(*columns, strict=True)]


def gain(visitor, device="phone"):
    """Uniform on (0, 1) for one device. A budget for a quarter of all visitors then earns 3/16 each."""
    return float(np.nan_to_num(np.log(visitor["basket"]) / 4) * (visitor["device"] == device))


def serve(agent, states, delay=0, reward=gain, first=0):
    actions = []
    for i in range(len(states) + delay):
        if i < len(states):
            actions.append(agent.act(states[i], episode=first + i))
        if (j := i - delay) >= 0:
            agent.observe(reward(states[j]) * actions[j] / 2, actions[j], None, True, episode=first + j)
    return actions
