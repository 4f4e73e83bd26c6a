"""One-step problems whose requests describe their actions: a range, candidates, or predictions.

Each knows every action's true mean payoffs in every request, so a run is scored exactly: the mean rewards of
the actions that it took, over those of the best choices for the same requests within the same budget.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

import budgetrl as brl
from benchmarks.problems.playing import rows_of

GRID = np.linspace(0, 1, 201)  # parts of a range, on which its optimum is found


def best_total(rewards, costs, budget):
    """The linear program's optimum for (N, K) means, as the least of its dual function."""

    def dual(price):
        return (rewards - price * costs).max(axis=1).sum() + price * budget

    low, high = 0.0, 1.0
    while dual(2 * high) < dual(high):
        high *= 2
    high *= 2
    for _ in range(30):
        left, right = low + (high - low) / 3, high - (high - low) / 3
        low, high = (low, right) if dual(left) < dual(right) else (left, high)
    return dual(low)


def _people(rng, size, numbers=5):
    """Columns of features, and three effects of theirs with unit variance, each with a bend and a product."""
    x, group = rng.normal(size=(size, numbers)), rng.integers(4, size=size)
    columns = {f"x{j}": np.exp(x[:, j]) if j == 0 else x[:, j] for j in range(numbers)}
    effects = []
    for _ in range(3):
        i, j = rng.choice(numbers, 2, replace=False)
        effect = x @ (rng.normal(size=numbers) * (rng.random(numbers) < 0.7)) + rng.normal(0, 0.7, 4)[group]
        effect += rng.normal(0, 0.5) * x[:, i] * x[:, j] + rng.normal(0, 0.7) * abs(x[:, i])
        effects.append((effect - effect.mean()) / effect.std())
    states = brl.Features({**dict.fromkeys(columns, float), "group": str})
    return states, rows_of(columns | {"group": np.array(list("abcd"))[group]}), np.array(effects)


# Ranges


class Continuous(NamedTuple):
    spec: brl.Spec
    states: list
    means: Callable  # of rows, and of actions as parts of the range: the reward and the cost
    drawn: Callable  # the same with a generator, for outcomes
    budget: float

    def optimum(self):
        rows = np.arange(len(self.states))[:, None]
        return best_total(*np.broadcast_arrays(*self.means(rows, GRID)), self.budget)


def doses(rng, size):
    """The benefit peaks at a dose that goes by the patient. A dose costs its amount."""
    states, rows, (peak, height, _) = _people(rng, size)
    peak, height = expit(rng.uniform(-0.3, 0.5) + 0.8 * peak), 2 * expit(height)
    width, top = rng.uniform(0.15, 0.35), 10 ** rng.uniform(0, 3)

    def means(row, part):
        return height[row] * np.exp(-((part - peak[row]) ** 2) / (2 * width**2)), top * part

    def drawn(row, part, rng):
        reward, cost = means(row, part)
        return np.clip(reward + rng.normal(0, 0.3, np.shape(reward)), -2, 4), cost

    spec = brl.Spec(states, brl.Range(0, top), 1, (-2, 4), top, action_max_costs=[0, top])
    return Continuous(spec, rows, means, drawn, rng.uniform(0.2, 0.4) * top * size)


def bids(rng, size, pays_own_bid=False):
    """A bid wins if it beats a log-normal price, and a won auction may bring a sale."""
    states, rows, (price, value, _) = _people(rng, size)
    middle, spread = np.log(rng.uniform(0.1, 0.3)) + 0.4 * price, rng.uniform(0.3, 0.6)
    chance = expit(rng.uniform(-2, -1) + 0.9 * value)

    def means(row, part):
        z = (np.log(np.maximum(part, 1e-12)) - middle[row]) / spread
        second = np.exp(middle[row] + spread**2 / 2) * ndtr(z - spread)
        return ndtr(z) * chance[row], 6 * (ndtr(z) * part if pays_own_bid else second)

    def drawn(row, part, rng):
        price = np.exp(middle[row] + spread * rng.normal(size=np.shape(part)))
        is_won = part > price
        return 1.0 * is_won * (rng.random(np.shape(part)) < chance[row]), 6 * is_won * (
            part if pays_own_bid else price
        )

    spec = brl.Spec(states, brl.Range(0, 6), 1, (0, 1), 6, action_max_costs=[0, 6])
    return Continuous(spec, rows, means, drawn, rng.uniform(0.15, 0.35) * 6 * np.exp(middle).sum())


def discounts(rng, size):
    """A discount raises the chance of a sale, and costs its amount only if there is one."""
    states, rows, (base, response, _) = _people(rng, size)
    base, response = rng.uniform(-2, -1) + 0.7 * base, rng.uniform(1.5, 3) * np.exp(0.6 * response)

    def means(row, part):
        chance = expit(base[row] + response[row] * np.sqrt(part))
        return 30 * chance, 20 * part * chance

    def drawn(row, part, rng):
        is_sold = 30 * rng.random(np.shape(part)) < means(row, part)[0]
        return 30.0 * is_sold, 20 * part * is_sold

    spec = brl.Spec(states, brl.Range(0, 20), 1, (0, 30), 20, action_max_costs=[0, 20])
    return Continuous(spec, rows, means, drawn, rng.uniform(0.5, 2) * size)


RANGES = {
    "doses": doses,
    "second-price bids": bids,
    "first-price bids": lambda rng, size: bids(rng, size, pays_own_bid=True),
    "discounts": discounts,
}


def play_range(problem, seed, points=0):
    """The share, and the part of the budget spent. With `points`, the actions are so many listed numbers."""
    spec, size, rng = problem.spec, len(problem.states), np.random.default_rng([seed, 1])
    top = float(spec.actions.high)
    if points:
        listed = np.linspace(0, top, points).tolist()
        spec = brl.Spec(spec.states, listed, 1, spec.reward_range, top, action_max_costs=listed)
    agent, parts = brl.Agent(spec, size, budget=problem.budget, seed=seed), np.zeros(size)
    for row, state in enumerate(problem.states):
        parts[row] = agent.act(state) / top
        agent.observe(*map(float, problem.drawn(row, parts[row], rng)), None)
    return problem.means(np.arange(size), parts)[0].sum() / problem.optimum(), agent.spent[0] / problem.budget


# Separate actions


class Offers(NamedTuple):
    spec: brl.Spec
    states: list
    arguments: list  # of each request's `act`
    means: np.ndarray  # (2, N, K) rewards and costs, in the order of each request's actions
    outcomes: np.ndarray  # like those. A reward that is not told is NaN.
    budget: float

    def optimum(self):
        return best_total(*self.means, self.budget)


def play_offers(problem, seed):
    """The share, and the part of the budget spent."""
    size = len(problem.states)
    agent, taken = brl.Agent(problem.spec, size, budget=problem.budget, seed=seed), np.zeros(size, int)
    for row, (state, arguments) in enumerate(zip(problem.states, problem.arguments, strict=True)):
        action = agent.act(state, **arguments)
        taken[row] = list(arguments.get("actions", problem.spec.actions)).index(action)
        reward, cost = problem.outcomes[:, row, taken[row]].tolist()
        agent.observe(None if np.isnan(reward) else reward, cost, None)
    return problem.means[0, np.arange(size), taken].sum() / problem.optimum(), agent.spent[0] / problem.budget


def items(rng, size, offered=12, catalogue=300, turns_over=False):
    """Show one of some items or none. Showing costs the item's fee, and a sale earns its price.

    If the catalogue `turns_over`, each item is on offer for a tenth of the run.
    """
    states, rows, (keen, thrifty, _) = _people(rng, size)
    log_price, quality, kind = (
        rng.normal(size=catalogue),
        rng.normal(size=catalogue),
        rng.integers(5, size=catalogue),
    )
    price, fee = 10 * np.exp(0.5 * log_price), np.exp(0.5 * rng.normal(size=catalogue)).clip(max=4)
    taste = rng.normal(0, 0.6, (5, 4))[:, ["abcd".index(row["group"]) for row in rows]]
    span = catalogue // 10 if turns_over else catalogue
    shown = rng.random((size, span)).argsort(axis=1)[:, :offered]
    shown += np.arange(size)[:, None] * (catalogue - span) // size
    own = rng.normal(0, 0.3, catalogue) + 0.6 * quality
    linear = own[shown] - (0.5 + 0.4 * thrifty[:, None]) * log_price[shown] + 0.5 * keen[:, None]
    chance = expit(linear + taste[kind[shown], np.arange(size)[:, None]] + rng.uniform(-2.5, -1.5))
    means = np.pad([chance * price[shown], fee[shown]], [(0, 0), (0, 0), (0, 1)])
    outcomes = np.pad(
        [(rng.random(chance.shape) < chance) * price[shown], fee[shown]], [(0, 0), (0, 0), (0, 1)]
    )
    described = rows_of({"price": price, "rating": quality, "kind": np.array(list("vwxyz"))[kind]})
    arguments = [
        {"actions": {f"item {i}": described[i] for i in own} | {"none": None}, "max_costs": costs}
        for own, costs in zip(shown.tolist(), means[1].tolist(), strict=True)
    ]
    features = brl.Features({"price": float, "rating": float, "kind": str})
    spec = brl.Spec(states, features, 1, (0, price.max()), 4)
    return Offers(spec, rows, arguments, means, outcomes, rng.uniform(0.3, 0.6) * size)


PREDICTIONS = "none", "right", "biased", "rough", "noise"


def predicted(rng, size, kind, has_features=True):
    """Five listed offers. Each has a chance of a sale, and a cost that varies a hundredfold between requests.

    The user's predictions are right; or off by a factor for each action; or right but for errors of 40%; or
    those of other requests. Without features, they are all that tells the requests apart.
    """
    states, rows, (base, lift, dear) = _people(rng, size)
    strength = np.array([0, *np.sort(rng.uniform(0.3, 2, 4))])
    chance = expit(rng.uniform(-2.5, -1.5) + 0.5 * base[:, None] + strength * (0.7 + 0.5 * lift[:, None]))
    cost = (strength**1.5 * np.exp(0.8 * dear[:, None])).clip(max=20)
    means, outcomes = np.array([chance, cost]), np.array([rng.random(chance.shape) < chance, cost])
    outcomes[1] *= rng.uniform(0.5, 1.5, cost.shape)
    told = {
        "none": means,
        "right": means,
        "biased": means * np.exp(rng.normal(0, 0.3, (2, 1, 5))),
        "rough": means * np.exp(rng.normal(0, 0.4, means.shape)),
        "noise": rng.permuted(means[:, rng.permutation(size)], axis=2),
    }[kind]
    arguments = [
        {} if kind == "none" else {"expected_rewards": rewards, "expected_costs": costs}
        for rewards, costs in zip(*told.tolist(), strict=True)
    ]
    if not has_features:
        states, rows = ["request"], ["request"] * size
    spec = brl.Spec(states, list("ABCDE"), 1, (0, 1), 30, action_max_costs=[0, 30, 30, 30, 30])
    return Offers(spec, rows, arguments, means, outcomes, rng.uniform(0.15, 0.4) * cost[:, -1].sum())
