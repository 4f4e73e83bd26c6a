"""Independent answers for caps on every episode and for problems that never end: linear programs, and a plain
enumeration of episodes. A model is a list of (state, action, next state, probability, reward, costs,
ends)."""

import collections
import math

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import budgetrl as brl

TIGHT = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def random_rows(seed, costs=1, amounts=(0, 1, 2, 3), endings=0.1, states=None):
    """Costs are drawn from `amounts`, or are any numbers below 3 if that is None."""
    rng, rows = np.random.default_rng(seed), []
    states, actions, loss = states or rng.integers(2, 6), rng.integers(2, 4), rng.choice([0, 0, 1])
    for state in range(states):
        for action in (each for each in range(actions) if each == 0 or rng.random() < 0.85):
            scale = rng.random() < 0.6 if action == 0 else 1
            for chance in rng.dirichlet(np.ones(rng.integers(1, 4))):
                drawn = 3 * rng.random(costs) if amounts is None else rng.choice(amounts, costs)
                outcome = rng.random() - loss, tuple(drawn * scale), bool(rng.random() < endings)
                rows.append((state, action, int(rng.integers(states)), chance, *outcome))
    return rows


def problem_of(rows, horizon, start=0):
    names = ["state", "action", "next_state", "probability", "reward", "costs", "terminated"]
    table = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    table |= {f"cost_c{i}": list(each) for i, each in enumerate(zip(*table.pop("costs"), strict=True))}
    return brl.read_problem(table, horizon, start)


def by_pair(rows):
    outcomes = collections.defaultdict(dict)
    for state, action, *outcome in rows:
        outcomes[state].setdefault(action, []).append(outcome)
    return outcomes


class Program:
    """Columns are added one at a time, with their entries in named rows."""

    def __init__(self):
        self.rewards, self.costs, self.entries, self.numbers = [], [], [], {}

    def number(self, row):
        return self.numbers.setdefault(row, len(self.numbers))

    def add(self, reward, costs, entries):
        self.entries += [(value, self.number(row), len(self.rewards)) for row, value in entries]
        self.rewards.append(reward)
        self.costs.append(costs)

    def best(self, first_row, limits, signed=(), **options):
        """The most reward, or None if the limits cannot be met. `signed` has (weights on the reward and the
        first costs, bound) for each further limit."""
        values, rows, columns = zip(*self.entries, strict=True)
        payoffs, right = (
            np.column_stack([self.rewards, self.costs]).T,
            np.eye(1, len(self.numbers), self.number(first_row))[0],
        )
        sides = [(payoffs[1 + i], limit) for i, limit in enumerate(limits) if limit < math.inf]
        sides += [(np.array(weights) @ payoffs[: len(weights)], bound) for weights, bound in signed]
        result = linprog(
            -np.array(self.rewards),
            A_ub=[row for row, _ in sides] or None,
            b_ub=[bound for _, bound in sides] or None,
            A_eq=sparse.csr_array((values, (rows, columns))),
            b_eq=right,
            **{"options": TIGHT} | options,
        )
        return -result.fun if result.success else None


def means(outcomes):
    return sum(p * r for _, p, r, _, _ in outcomes), sum(p * np.array(c) for _, p, _, c, _ in outcomes)


def capped_lp(rows, horizon, caps, limits, risk=0.0, discount=1.0, signed=()):
    """Over the occupancies of (step, state, exact spending), from state 0."""
    model, program = by_pair(rows), Program()
    nodes = {(0, (0,) * len(caps))}
    first = (0, *next(iter(nodes)))
    for step in range(horizon):
        following = set()
        for state, spent in nodes:
            for outcomes in model[state].values():
                entries, overrun = [((step, state, spent), 1)], 0
                for reached, chance, _, cost, ends in outcomes:
                    total = None if spent is None else tuple(np.round(np.add(spent, cost), 10))
                    if total is not None and (np.array(total) > caps).any():
                        total, overrun = None, overrun + chance
                    if not ends and step + 1 < horizon:
                        entries.append(((step + 1, reached, total), -chance))
                        following.add((reached, total))
                reward, costs = means(outcomes)
                program.add(discount**step * reward, [*discount**step * costs, overrun], entries)
        nodes = following
    return program.best(first, [*limits, risk], signed)


def discounted_program(rows, discount):
    program = Program()
    for state, actions in by_pair(rows).items():
        for outcomes in actions.values():
            onward = [(reached, -discount * p) for reached, p, _, _, ends in outcomes if not ends]
            program.add(*means(outcomes), [(state, 1), *onward])
    return program


def average_lp(rows, limits, signed=()):
    """Kallenberg's program for any number of closed classes, from state 0."""
    program = Program()
    for state, actions in by_pair(rows).items():
        for outcomes in actions.values():
            flow = [(state, 1), *((reached, -p) for reached, p, *_ in outcomes)]
            program.add(*means(outcomes), [(("start", state), 1), *((("stay", s), p) for s, p in flow)])
            program.add(0, np.zeros(len(limits)), [(("start", s), p) for s, p in flow])
    return program.best(("start", 0), limits, signed)


def long_run_figures(rows, chances):
    """The reward and costs per step of (S, A) chances, from a high power of the lazy chain."""
    moves, payoffs = np.zeros((len(chances),) * 2), np.zeros((len(chances), 1 + len(rows[0][5])))
    for state, action, reached, chance, reward, costs, _ in rows:
        moves[state, reached] += chances[state, action] * chance
        payoffs[state] += chances[state, action] * chance * np.array([reward, *costs])
    limit = (moves + np.eye(len(moves))) / 2
    for _ in range(60):
        limit = limit @ limit
        limit /= limit.sum(axis=1, keepdims=True)
    return limit[0] @ payoffs


def enumerated(rows, policy, horizon):
    """The expected reward, and `{costs: probability}`, by following every episode with its true spending."""
    model, reward, ended = by_pair(rows), 0.0, collections.Counter()
    names = [f"c{i}" for i in range(len(rows[0][5]))]
    present = {(0, (0,) * len(names)): 1.0}
    for step in range(horizon):
        following = collections.Counter()
        for (state, spent), mass in present.items():
            chances = policy.probabilities(spent=dict(zip(names, spent, strict=True)))[step, state]
            assert math.isclose(chances.sum(), 1)
            for action in np.flatnonzero(chances):
                for reached, chance, earned, cost, ends in model[state][policy.actions[action]]:
                    flow, total = mass * chances[action] * chance, tuple(np.add(spent, cost))
                    reward += flow * earned
                    if ends or step + 1 == horizon:
                        ended[total] += flow
                    else:
                        following[reached, total] += flow
        present = following
    return reward, ended
