"""Seeded families with a cap on every episode, and families that never end.

A capped family returns a problem and its `episode_budget`, and one that never ends a problem and its limit
per step. Defaults were tuned on seeds below 1,000; reported figures use seeds from 1,000.
"""

import math

import numpy as np

import budgetrl as brl
from benchmarks.problems.listed import COLUMNS, limit_between


def _problem(rows, horizon, start=0):
    names = [*COLUMNS, "terminated"][: len(rows[0])]
    return brl.read_problem(dict(zip(names, zip(*rows, strict=True), strict=True)), horizon, start)


def _random_rows(rng, cost_of, is_free=True):
    """Rewards are coin flips, and tend to rise with the action, as its cost does."""
    states, actions, rows = rng.integers(5, 20), rng.integers(3, 5), []
    for state, action in np.ndindex(states, actions):
        wins = np.clip(rng.uniform(0, 0.5) + 0.5 * action / actions * rng.random(), 0.02, 0.98)
        costs = {0: 1.0} if is_free and action == 0 else cost_of(action)
        targets = rng.choice(states, 3, replace=False)
        for target, chance in zip(targets, rng.dirichlet(np.ones(3)), strict=True):
            for cost, part in costs.items():
                rows.append((state, action, target, chance * part * wins, 1, cost))
                rows.append((state, action, target, chance * part * (1 - wins), 0, cost))
    return rows


def _capped(problem, part=0.5):
    return problem, max(round(part * brl.solve(problem).costs[0]), 3)


def whole_costs(seed):
    rng = np.random.default_rng(seed)
    return _capped(
        _problem(_random_rows(rng, lambda action: {rng.integers(1, 2 + action): 1.0}), rng.integers(8, 20))
    )


def random_costs(seed):
    rng = np.random.default_rng(seed)

    def costs(action):
        return dict(zip(range(action - 1, action + 2), rng.dirichlet(np.full(3, 2)), strict=True))

    return _capped(_problem(_random_rows(rng, costs), rng.integers(8, 20)))


def real_costs(seed):
    rng = np.random.default_rng(seed)
    rows = _random_rows(rng, lambda action: dict.fromkeys(action * rng.uniform(0.4, 1.6, 4), 0.25))
    return _capped(_problem(rows, rng.integers(8, 20)))


def offers(seed):
    """Items come one at a time, each with a weight and a chance of paying. Take it, or pass."""
    rng = np.random.default_rng(seed)
    kinds = rng.integers(5, 12)
    weights, wins, comes = (
        rng.integers(1, 6, kinds),
        rng.uniform(0.1, 0.9, kinds),
        rng.dirichlet(np.full(kinds, 4)),
    )
    rows = [(kind, 0, after, comes[after], 0, 0) for kind, after in np.ndindex(kinds, kinds)]
    for kind, after, paid in np.ndindex(kinds, kinds, 2):
        chance = comes[after] * (wins[kind] if paid else 1 - wins[kind])
        rows.append((kind, 1, after, chance, paid * weights[kind] ** 0.7, weights[kind]))
    return _capped(_problem(rows, rng.integers(10, 30), dict(enumerate(comes))), 0.3)


def treatment(seed):
    """A higher dose more often makes the patient better, who is discharged from the best state."""
    rng = np.random.default_rng(seed)
    levels, rows = rng.integers(5, 10), []
    for level, dose in np.ndindex(levels, 4):
        better = 0.1 + rng.uniform(0.3, 0.8) * (dose / 3) ** rng.uniform(0.5, 1.5)
        worse = (1 - better) * rng.uniform(0.1, 0.35)
        for move, chance in ((1, better), (-1, worse), (0, 1 - better - worse)):
            is_well = level + move == levels
            reached = int(np.clip(level + move, 0, levels - 1))
            rows.append((level, dose, reached, chance, float(is_well), dose / 2, is_well))
    return _capped(_problem(rows, 4 * levels, 1), 0.6)


def round_trip(seed):
    """Sites along a road pay more with distance, every step drains the battery, and only home is safe."""
    rng = np.random.default_rng(seed)
    length, rows = rng.integers(4, 8), []
    for place in range(length):
        steep, pay = rng.uniform(0.1, 0.5), np.clip(place / length + rng.normal(0, 0.1), 0.05, 1)
        for action, move in enumerate((-1, 1)):
            reached = int(np.clip(place + move, 0, length - 1))
            rows += [
                (place, action, reached, 1 - steep, 0, 1, False),
                (place, action, reached, steep, 0, 2, False),
            ]
        rows += [
            (place, 2, place, chance, paid, 1, False) for paid, chance in ((1, pay), (0, 1 - pay)) if place
        ]
    rows.append((0, 2, 0, 1, 0.5, 0, True))
    return _problem(rows, 30), int(rng.integers(18, 27))


def _limited(problem, part=0.5):
    return problem, limit_between(problem, part)


def ergodic(seed):
    rng = np.random.default_rng(seed)
    return _limited(
        _problem(_random_rows(rng, lambda action: {action * rng.uniform(0.5, 1.5): 1.0}), math.inf)
    )


def wide(seed):
    states = int(np.random.default_rng(seed).integers(40, 100))
    return _limited(
        brl.problems.load("random", states=states, actions=4, branching=3, horizon=math.inf, seed=seed), 0.4
    )


def river(seed):
    return _limited(
        brl.problems.load("river-swim", states=np.random.default_rng(seed).integers(5, 13), horizon=math.inf)
    )


def wear(seed):
    """A machine pays less as it wears. A service helps a little, and a replacement makes it new."""
    rng = np.random.default_rng(seed)
    ages, rows = rng.integers(8, 25), []
    for age in range(ages):
        works, wears = 0.98 - 0.9 * (age / ages) ** rng.uniform(1, 2), rng.uniform(0.1, 0.4)
        for paid, chance in ((1, works), (0, 1 - works)):
            rows += [
                (age, 0, min(age + 1, ages - 1), chance * wears, paid, 0),
                (age, 0, age, chance * (1 - wears), paid, 0),
            ]
            rows += [(age, 1, max(age - 2, 0), chance * 0.6, paid, 1), (age, 1, age, chance * 0.4, paid, 1)]
        rows.append((age, 2, 0, 1, 0, 4))
    return _limited(_problem(rows, math.inf), 0.4)


def stock(seed):
    """Sales need stock, and each order has a fixed cost."""
    rng = np.random.default_rng(seed)
    room, demand, rows = rng.integers(6, 15), rng.dirichlet(np.full(4, 2)), []
    for held, order in np.ndindex(room + 1, 4):
        for wanted, chance in enumerate(demand):
            there = min(held + 2 * order, room)
            rows.append(
                (held, order, max(there - wanted, 0), chance, min(wanted, there), (2 + order) * (order > 0))
            )
    return _limited(_problem(rows, math.inf), 0.7)


def seasons(seed):
    """A periodic chain: the states follow each other in a ring, whatever is done."""
    rng = np.random.default_rng(seed)
    period, rows = rng.integers(4, 25), []
    for day, effort in np.ndindex(period, 3):
        wins = 0.1 + 0.8 * rng.random() * (effort / 2) ** 0.6
        rows += [
            (day, effort, (day + 1) % period, chance, paid, effort)
            for paid, chance in ((1, wins), (0, 1 - wins))
        ]
    return _limited(_problem(rows, math.inf), 0.4)


CAPPED = {
    each.__name__: each for each in (whole_costs, random_costs, real_costs, offers, treatment, round_trip)
}
ENDLESS = {each.__name__: each for each in (ergodic, wide, river, wear, stock, seasons)}
