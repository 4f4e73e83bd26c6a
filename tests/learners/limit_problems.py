"""Small problems for the learners' tests of a cap on every episode, and of runs that never end."""

import math

import numpy as np

import budgetrl as brl


def with_coin_flip_rewards(outcomes, horizon):
    """From (state, action, next state, chance, chance of earning 1, cost). Action "stop" terminates."""
    rows = [
        (state, action, reached, chance * part, reward, cost, action == "stop")
        for state, action, reached, chance, wins, cost in outcomes
        for reward, part in ((1, wins), (0, 1 - wins))
        if chance * part > 0
    ]
    columns = ["state", "action", "next_state", "probability", "reward", "cost", "terminated"]
    return brl.read_problem(dict(zip(columns, zip(*rows, strict=True), strict=True)), horizon, 0)


def road():
    """Work pays more the farther from home it is. Every step drains the battery, and only home is safe."""
    outcomes = [(0, "stop", 0, 1, 0.5, 0)]
    for place in range(5):
        for action, reached in (("back", max(place - 1, 0)), ("on", min(place + 1, 4))):
            outcomes += [(place, action, reached, 0.7, 0, 1), (place, action, reached, 0.3, 0, 2)]
        outcomes += [(place, "work", place, 1, place / 5, 1)] * (place > 0)
    return with_coin_flip_rewards(outcomes, 30)


def scattered(horizon):
    """Ten states with random moves. More effort pays more, and costs that effort, give or take 1."""
    rng, outcomes = np.random.default_rng(0), []
    for state, effort in np.ndindex(10, 3):
        wins, costs = rng.uniform(0.1, 0.4) + 0.25 * effort * rng.random(), [effort - 1, effort, effort + 1]
        for reached, chance in zip(rng.choice(10, 3, replace=False), rng.dirichlet([1] * 3), strict=True):
            outcomes += [(state, effort, reached, chance / 3, wins, cost * (effort > 0)) for cost in costs]
    return with_coin_flip_rewards(outcomes, horizon)


def machine():
    """It pays less as it ages. A service may take two years off, and a replacement makes it new."""
    outcomes = []
    for age, works in enumerate(np.linspace(0.95, 0.1, 15)):
        outcomes += [(age, "run", min(age + 1, 14), 0.25, works, 0), (age, "run", age, 0.75, works, 0)]
        outcomes += [(age, "service", max(age - 2, 0), 0.5, works, 1), (age, "service", age, 0.5, works, 1)]
        outcomes += [(age, "replace", 0, 1, 0, 4)]
    return with_coin_flip_rewards(outcomes, math.inf)


def shop():
    """A customer buys one item, if there is any. An order has a fixed cost."""
    outcomes = []
    for held, order in np.ndindex(10, 4):
        stock, cost = min(held + 2 * order, 9), (2 + order) * (order > 0)
        outcomes += [
            (held, order, max(stock - 1, 0), 0.7, stock > 0, cost),
            (held, order, stock, 0.3, 0, cost),
        ]
    return with_coin_flip_rewards(outcomes, math.inf)


def months():
    """A periodic chain: each month follows the last, whatever is done."""
    outcomes = [
        (month, effort, (month + 1) % 12, 1, 0.1 + 0.05 * month * effort**0.5, effort)
        for month, effort in np.ndindex(12, 3)
    ]
    return with_coin_flip_rewards(outcomes, math.inf)


ENDLESS = {
    "scattered": lambda: scattered(math.inf),
    "wide": lambda: brl.problems.load("random", states=80, actions=4, branching=3, horizon=math.inf, seed=5),
    "river": lambda: brl.problems.load("river-swim", states=10, horizon=math.inf),
    "machine": machine,
    "shop": shop,
    "months": months,
}


def endless(name):
    """With a limit half way from the least cost to that of the optimum without a limit."""
    problem = ENDLESS[name]()
    return problem, np.mean([corner.costs[0] for corner in brl.frontier(problem, 2)])
