"""Seeded families of problems outside the suite. Each function returns a problem and its cost limit.

Defaults were tuned on seeds below 1,000; reported figures use seeds from 1,000.
"""

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import budgetrl as brl

COLUMNS = ["state", "action", "next_state", "probability", "reward", "cost"]


def limit_between(problem, fraction):
    """A limit that far from the least cost to the cost of the unconstrained optimum."""
    ends = [plan.costs[0] for plan in brl.frontier(problem, max_corners=2)]
    return ends[0] + fraction * (ends[-1] - ends[0])


def _sized(seed, **options):
    rng = np.random.default_rng(seed)
    sizes = {"states": rng.integers(5, 30), "actions": rng.integers(2, 6), "horizon": rng.integers(5, 20)}
    return brl.problems.load("random", **sizes, branching=rng.integers(2, 5), seed=seed, **options)


def random(seed):
    problem = _sized(seed)
    return problem, limit_between(problem, 0.4)


def time_varying(seed):
    problem = _sized(seed, time_varying=True)
    return problem, limit_between(problem, 0.4)


def tight(seed):
    problem = _sized(seed)
    return problem, limit_between(problem, 0.03)


def two_costs(seed):
    """The first problem from this seed on in which both limits bind."""
    while True:
        problem = _sized(seed, costs=2)
        limits = dict(zip(problem.cost_names, 0.88 * brl.solve(problem).costs, strict=True))
        seed += 10_000
        try:
            if (brl.solve(problem, limits).prices > 0).all():
                return problem, limits
        except brl.Infeasible:
            continue


def bandit(seed):
    """One step per episode; rewards and costs are coin flips, and one arm is free and worthless."""
    rng = np.random.default_rng(seed)
    arms = rng.integers(3, 11)
    wins, charges = np.append(0, rng.uniform(0.1, 0.9, arms)), np.append(0, rng.uniform(0.1, 0.9, arms))
    rows = [
        (0, arm, 0, (win if reward else 1 - win) * (charge if cost else 1 - charge), reward, cost)
        for arm, (win, charge) in enumerate(zip(wins, charges, strict=True))
        for reward in (0, 1)
        for cost in (0, 1)
    ]
    problem = brl.read_problem(dict(zip(COLUMNS, zip(*rows, strict=True), strict=True)), horizon=1)
    return problem, limit_between(problem, 0.6)


def segments(seed):
    """One step per episode. A customer of some segment gets an offer, which costs more and tends to sell
    more."""
    rng = np.random.default_rng(seed)
    states, offers = rng.integers(3, 13), rng.integers(3, 6)
    price = np.linspace(0, 1, offers)
    sells = rng.uniform(0.05, 0.3, (states, 1)) + rng.uniform(0, 0.6, (states, 1)) * price**0.7
    sells = np.clip(sells + rng.normal(0, 0.05, sells.shape), 0.01, 0.99)
    rows = [
        (state, offer, 0, chance if sold else 1 - chance, sold, price[offer])
        for (state, offer), chance in np.ndenumerate(sells)
        for sold in (0, 1)
    ]
    start = dict(enumerate(rng.dirichlet(np.full(states, 3))))
    problem = brl.read_problem(dict(zip(COLUMNS, zip(*rows, strict=True), strict=True)), 1, start)
    return problem, limit_between(problem, 0.4)


def jackpot(seed):
    """One arm rarely pays a prize. The others pay a little for sure, and at most half as much on average."""
    rng = np.random.default_rng(seed)
    chance = rng.uniform(0.01, 0.03)
    rows = [(0, 0, 0, chance, 1, 1), (0, 0, 0, 1 - chance, 0, 1)]
    rows += [(0, arm, 0, 1, chance * rng.uniform(0.2, 0.5), 1) for arm in range(1, rng.integers(2, 4))]
    return brl.read_problem(dict(zip(COLUMNS, zip(*rows, strict=True), strict=True)), horizon=1), 1.0


def chain(seed):
    """In each state one action, which costs, may move on; the others go back. The start pays a little."""
    rng = np.random.default_rng(seed)
    length, actions, slip = rng.integers(10, 26), rng.integers(2, 4), rng.choice([0, 0.1, 0.3])
    moves = np.zeros((length, actions, length))
    rewards, costs = np.zeros((2, length, actions))
    for state, onward in enumerate(rng.integers(actions, size=length)):
        moves[state, :, max(state - 1, 0)] = 1
        moves[state, onward] = 0
        moves[state, onward, state] = slip
        moves[state, onward, min(state + 1, length - 1)] += 1 - slip
        rewards[state] = 0.01 * (state == 0)
        rewards[state, onward], costs[state, onward] = state == length - 1, 1
    problem = brl.Problem.from_arrays(moves, rewards, costs, horizon=2 * length, start=0)
    return problem, limit_between(problem, 0.5)


def river(seed):
    length = int(np.random.default_rng(seed).integers(5, 11))
    problem = brl.problems.load("river-swim", states=length, horizon=5 * length)
    return problem, limit_between(problem, 0.5)


def lake(seed):
    """A random slippery map, on which the cost is a rare event. The first from this seed on that is fair."""
    while True:
        size = 4 + seed % 3
        env = gymnasium.make("FrozenLake-v1", desc=generate_random_map(size, 0.85, seed))
        hole = env.unwrapped.desc.ravel() == b"H"
        problem = brl.from_gymnasium(env, lambda s, a, t, *_, hole=hole: hole[t] and not hole[s], 8 * size)
        plan = brl.solve(problem, max(0.05, brl.frontier(problem, 2)[0].costs[0]))
        seed += 10_000
        if plan.costs[0] < 0.0501 and plan.prices[0] > 0 and plan.reward > 0.15:
            return problem, 0.05


def _grid_moves(size, slip):
    cells = np.arange(size * size)
    moves = np.zeros((len(cells), 4, len(cells)))
    for way, (down, right) in enumerate([(-1, 0), (0, 1), (1, 0), (0, -1)]):
        reached = np.clip(cells // size + down, 0, size - 1) * size + np.clip(
            cells % size + right, 0, size - 1
        )
        moves[cells, :, reached] += slip / 4
        moves[cells, way, reached] += 1 - slip
    return moves


def hazards(seed, is_shuffled=False):
    """A slippery grid where hazards and the far corner end the episode. The budget allows few falls."""
    rng = np.random.default_rng(seed)
    while True:
        size = int(rng.integers(6, 10))
        hazard, goal = rng.random(size * size) < 0.14, np.arange(size * size) == size * size - 1
        hazard[[0, -1]] = False
        moves = _grid_moves(size, rng.choice([0.1, 0.2]))
        payoffs = [np.broadcast_to(each, moves.shape) for each in (goal, hazard)]
        problem = brl.Problem.from_arrays(moves, *payoffs, 4 * size, 0, terminal=hazard | goal)
        ends = brl.frontier(problem, max_corners=2)
        if ends[0].costs[0] < 0.01 and 0.03 < ends[-1].costs[0] < 0.2 and ends[-1].reward > 0.5:
            break
    if is_shuffled:
        order = rng.permutation(size * size)
        arrays = (each[order][..., order] for each in (moves, *payoffs))
        problem = brl.Problem.from_arrays(*arrays, 4 * size, order.argmin(), terminal=(hazard | goal)[order])
    return problem, 0.02


def shuffled_hazards(seed):
    """The same grids, with their cells numbered at random."""
    return hazards(seed, is_shuffled=True)


def maze(seed):
    """A deterministic grid with tolls, in which nearness to a goal pays a little and the goal a lot."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(10, 17))
    moves, (row, column) = _grid_moves(size, 0), np.divmod(np.arange(size * size), size)
    distance = np.hypot(row - size + 1, column - rng.integers(size))
    pay, toll = np.where(distance > 0, 0.2 - 0.1 * distance / size, 1), rng.random(size * size) < 0.35
    toll[0] = False
    problem = brl.Problem.from_arrays(moves, moves @ pay, moves @ toll, 2 * size, 0)
    return problem, max(limit_between(problem, 0.4), 0.5)


FAMILIES = {
    each.__name__: each
    for each in (
        random,
        bandit,
        segments,
        jackpot,
        chain,
        river,
        two_costs,
        time_varying,
        tight,
        lake,
        hazards,
        maze,
    )
}
