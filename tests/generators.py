"""Traffic for an `Agent`: late, overlapping, masked or changing. A condition returns the share it earned."""

import bisect
import itertools
import random
from collections import deque

import numpy as np

import budgetrl as brl


class World:
    """A problem's outcomes in plain lists, which Python samples quickly."""

    def __init__(self, problem, seed):
        table, self.problem, self.random = problem._outcomes, problem, random.Random(seed).random
        self.first, self.start = table.first.tolist(), problem.start.cumsum().tolist()
        self.cumulative = np.append(0, table.probability.cumsum()).tolist()
        columns = table.reward, table.cost[:, 0], table.next_state, table.terminated
        self.outcomes = list(zip(*(each.tolist() for each in columns), strict=True))
        self.stride = len(problem.states) * problem.spec.time_varying
        self.actions = len(problem.actions)

    def reset(self):
        return min(bisect.bisect(self.start, self.random()), len(self.start) - 1)

    def step(self, step, state, action):
        """The reward, cost, next state and whether the episode terminated."""
        pair = (step * self.stride + state) * self.actions + action
        low, high = self.first[pair], self.first[pair + 1]
        return self.outcomes[
            bisect.bisect(self.cumulative, self.cumulative[low] + self.random(), low + 1, high) - 1
        ]


def spec_of(problem, **changes):
    """The problem's spec with positions for labels."""
    spec = problem.spec
    arguments = {
        "states": len(spec.states),
        "actions": len(spec.actions),
        "horizon": spec.horizon,
        "reward_range": spec.reward_range,
        "max_cost": spec.max_cost[0],
        "mask": spec.mask,
        "time_varying": spec.time_varying,
        "action_max_costs": spec.action_max_costs[..., 0],
    }
    return brl.Spec(**{**arguments, **changes})


def drive(agent, world, episodes, at_once=1, mask=lambda episode: None, cohorts=False):
    """The total reward. Outcomes come `at_once` actions late; with `cohorts`, a group acts before any
    reports.

    An action that does not fit is tried again when outcomes have come, and dropped if none is pending.
    """
    horizon, keys, earned = agent.spec.horizon, iter(range(episodes)), 0.0
    ready, pending = deque(), deque()
    while True:
        if not (cohorts and (ready or pending)):
            room = at_once - len(ready) - len(pending)
            ready.extend((key, 0, world.reset()) for key in itertools.islice(keys, room))
        if not (ready or pending):
            return earned
        while ready:
            key, step, state = ready[0]
            try:
                pending.append((key, step, world.step(step, state, agent.act(state, mask(key), key))))
            except brl.BudgetExhausted:
                if not pending:
                    return earned
                break
            ready.popleft()
        for _ in range(len(pending) if cohorts else 1):
            key, step, (reward, cost, reached, ended) = pending.popleft()
            agent.observe(reward, cost, reached, ended, episode=key)
            earned += reward
            if not ended and step + 1 < horizon:
                ready.append((key, step + 1, reached))


def best_under_budget(problem, limit):
    return brl.learn(problem, 1, budget=limit, algorithm="paced-q").benchmark


def share_of(problem, limit, episodes, seed, **how):
    agent = brl.Agent(spec_of(problem), episodes, budget=limit * episodes, seed=seed)
    return drive(agent, World(problem, seed), episodes, **how) / (
        episodes * best_under_budget(problem, limit)
    )


def late_feedback(problem, limit, episodes, seed):
    """An episode's outcomes take a tenth of the run to come in."""
    return share_of(problem, limit, episodes, seed, at_once=episodes // 10)


def cohorts(problem, limit, episodes, seed):
    return share_of(problem, limit, episodes, seed, at_once=episodes // 4, cohorts=True)


def rebuilt(problem, horizon=None, change=lambda rows: rows):
    """The problem with another horizon, or with its `{column: array}` changed."""
    table = problem._outcomes
    step, state, action = np.unravel_index(table.pairs(), problem._available.shape)
    rows = {
        "state": state,
        "action": action,
        "next_state": table.next_state,
        "probability": table.probability,
    }
    rows |= {"reward": table.reward, "cost": table.cost[:, 0], "terminated": table.terminated}
    rows |= {"step": step} if problem.spec.time_varying else {}
    return brl.read_problem(change(rows), horizon or problem.horizon, dict(enumerate(problem.start)))


def one_long_episode(problem, limit, episodes, seed):
    """As many steps as episodes, at the same cost per step. Only for a stationary problem that never ends."""
    return share_of(rebuilt(problem, episodes), limit / problem.horizon * episodes, 1, seed)


def _best_with_masks(problem, limit, masks):
    """By Lagrangian duality, where each step's mask is drawn evenly from the (N, A) `masks`."""
    table, shape = problem._outcomes, problem._available.shape
    pair, goes_on = table.pairs(), table.probability * ~table.terminated

    def bound(price):
        values = np.zeros(shape[1])
        paid = np.bincount(
            pair, table.probability * (table.reward - price * table.cost[:, 0]), np.prod(shape)
        )
        for step in reversed(range(problem.horizon)):
            q = (paid + np.bincount(pair, goes_on * values[table.next_state], len(paid))).reshape(shape)
            values = np.where(masks[:, None], q[step % shape[0]], -np.inf).max(axis=2).mean(axis=0)
        return max(problem.start @ values, 0) + price * limit

    low, high = 0.0, 1.0
    while bound(2 * high) < bound(high):
        high *= 2
    high *= 2
    for _ in range(40):
        left, right = low + (high - low) / 3, high - (high - low) / 3
        low, high = (low, right) if bound(left) <= bound(right) else (left, high)
    return bound(low)


def flickering_masks(problem, limit, episodes, seed):
    """Every action but one is offered at random, at a rate of its own from 30% to 90%."""
    rng, actions = np.random.default_rng(seed), len(problem.actions)
    masks = rng.random((256, actions)) < np.append(1, rng.uniform(0.3, 0.9, actions - 1))
    agent, pick = (
        brl.Agent(spec_of(problem), episodes, budget=limit * episodes, seed=seed),
        random.Random(-seed),
    )
    earned = drive(agent, World(problem, seed + 1), episodes, mask=lambda episode: masks[pick.randrange(256)])
    return earned / (episodes * _best_with_masks(problem, limit, masks))


def withdrawn_action(problem, limit, episodes, seed):
    """Half way, the action that the best policy takes most, of all but the first, is withdrawn for good."""
    chances = brl.solve(problem, limit).policy.probabilities().sum(axis=(0, 1))
    everything = np.ones(len(chances), bool)
    rest = np.arange(len(chances)) != 1 + chances[1:].argmax()
    agent = brl.Agent(spec_of(problem), episodes, budget=limit * episodes, seed=seed)
    earned = drive(
        agent, World(problem, seed), episodes, mask=lambda key: rest if 2 * key >= episodes else everything
    )
    return earned / (
        episodes / 2 * sum(_best_with_masks(problem, limit, each[None]) for each in (everything, rest))
    )


def abrupt_change(problem, limit, episodes, seed):
    """Half way, each action takes over the outcomes of the next. The bounds do not tell the actions apart."""
    changed = rebuilt(
        problem, change=lambda rows: {**rows, "action": (rows["action"] + 1) % len(problem.actions)}
    )
    agent = brl.Agent(spec_of(problem, action_max_costs=None), episodes, budget=limit * episodes, seed=seed)
    earned = sum(
        drive(agent, World(each, seed + i), episodes // 2) for i, each in enumerate((problem, changed))
    )
    return earned / (episodes * best_under_budget(problem, limit))


CONDITIONS = {
    each.__name__: each
    for each in (
        late_feedback,
        cohorts,
        one_long_episode,
        flickering_masks,
        withdrawn_action,
        abrupt_change,
    )
}
