"""Problems of any size, made from a few parameters."""

import numpy as np

from budgetrl.base.checks import require_memory, whole_number
from budgetrl.core.outcomes import Rows
from budgetrl.core.problem import Problem
from budgetrl.core.spec import checked_horizon, distinct_steps


def random(
    states: int = 20,
    actions: int = 4,
    horizon: int = 10,
    branching: int = 3,
    costs: int = 1,
    time_varying: bool = False,
    seed: int = 0,
) -> Problem:
    """A seeded random problem in which costly actions tend to pay more.

    Each pair has `branching` outcomes, with rewards and costs in [0, 1]. Several costs are named c0, c1, ….
    """
    states = whole_number("states", states)
    actions = whole_number("actions", actions)
    horizon = checked_horizon(horizon)
    branching, costs = whole_number("branching", branching), whole_number("costs", costs)
    shape = (distinct_steps(horizon) if time_varying else 1, states, actions, branching)
    require_memory("this random problem", (100 + 24 * costs) * np.prod(shape, dtype=float))
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    step, state, action, _ = np.indices(shape, np.int32).reshape(4, -1)
    effort = rng.random((*shape[:3], 1, costs))
    reward = 0.3 * effort.mean(axis=-1) + 0.5 * rng.random((*shape[:3], 1)) + 0.2 * rng.random(shape)
    rows = Rows(
        state,
        action,
        rng.integers(states, size=len(state), dtype=np.int32),
        rng.dirichlet(np.ones(branching), shape[:3]).ravel(),
        reward.ravel(),
        (effort * (0.8 + 0.2 * rng.random((*shape, costs)))).reshape(-1, costs),
        np.zeros(len(state), bool),
        step if time_varying else None,
    )
    names = ["cost"] if costs == 1 else [f"c{i}" for i in range(costs)]
    return Problem(rows, states, actions, horizon=horizon, start=0, cost_names=names)


def ad_bidding(horizon: int = 24) -> Problem:
    """Bid for clicks through a day of second-price auctions; a won auction costs its price.

    The state is the kind of visitor and the action is the bid. Buyers and rivals both peak in the evening.
    """
    horizon = whole_number("horizon", horizon)
    require_memory(f"ad-bidding with a horizon of {horizon:,}", 1e5 * horizon)
    clicks = {"browser": 0.05, "searcher": 0.2, "buyer": 0.45}
    bids, prices = [0, 1, 2, 4], np.array([0.5, 1, 2, 4])
    evening = 0.5 + 0.5 * np.cos(2 * np.pi * (np.arange(horizon + 1) / horizon - 0.8))
    traffic = np.column_stack([0.7 - 0.4 * evening, 0.25 + 0.1 * evening, 0.05 + 0.3 * evening])

    axes = np.indices((horizon, len(clicks), len(bids), len(prices), 2, len(clicks))).reshape(6, -1)
    step, visitor, bid, level, clicked, next_visitor = axes
    rivalry = 0.15 + 0.15 * visitor + 0.3 * evening[step]  # The price level is Binomial(3, rivalry).
    price_chance = np.array([1, 3, 3, 1])[level] * rivalry**level * (1 - rivalry) ** (3 - level)
    won = np.array(bids)[bid] >= prices[level]
    click_chance = won * np.array(list(clicks.values()))[visitor]
    chance = (
        price_chance * np.where(clicked, click_chance, 1 - click_chance) * traffic[step + 1, next_visitor]
    )
    cost = (won * prices[level])[:, None]
    rows = Rows(visitor, bid, next_visitor, chance, clicked, cost, np.zeros(len(step), bool), step)
    return Problem(rows, list(clicks), bids, horizon=horizon, start=traffic[0])
