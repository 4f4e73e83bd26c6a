"""Small problems, and independent answers to compare with."""

import contextlib
import itertools
import linecache
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog

import budgetrl as brl
from budgetrl.agent.agent import state_of

ROOT = Path(__file__).parent.parent


def learners(*names):
    """As parameters of a test. Each compiles kernels of its own, so all but the default are slow."""
    return [name if name == "paced-model" else pytest.param(name, marks=pytest.mark.slow) for name in names]


SEVERAL_COSTS = ["paced-model", "paced-q", "ucb-scq", "ucb-hcq", "eps-greedy", "conrl", "opt-cmdp", "psrl"]
ONE_COST = ["triple-q", "dope"]
NAMES = learners(*SEVERAL_COSTS, *ONE_COST)


def arms(*payoffs, horizon=1):
    """One state, with an action for each (reward, cost) or (reward, cost, cost, ...)."""
    rewards, *costs = np.transpose(payoffs)[:, None, :]
    named = costs[0] if len(costs) == 1 else {f"c{i}": cost for i, cost in enumerate(costs)}
    return brl.Problem.from_arrays(np.ones((1, len(payoffs), 1)), rewards, named, horizon=horizon, start=0)


def learner_of(agent):
    return state_of(agent).learner


def settings_for(name, problem):
    """Settings with which each learner starts, and learns within a few thousand episodes."""
    if name == "dope":
        safe = brl.frontier(problem, 2)[0]
        return brl.Dope(safe_policy=safe.policy, safe_cost=safe.costs[0], radius_scale=1e-7)
    return {
        "ucb-scq": brl.UcbScq(price=dict.fromkeys(problem.cost_names, 0.5), bonus_scale=1e-4),
        "ucb-hcq": brl.UcbHcq(bonus_scale=1e-4),
        "conrl": brl.ConRl(replan_gap=0.1),
        "opt-cmdp": brl.OptCmdp(radius_scale=0.01),
        "psrl": brl.Psrl(replan_gap=0.02),
    }.get(name, name)


def random_arrays(seed, costs=1):
    """Arguments of `from_arrays`, by chance time-varying or with masks, ends, losses and ties."""
    rng = np.random.default_rng(seed)
    states, actions, horizon = rng.integers(2, 6), rng.integers(2, 4), rng.integers(1, 6)
    shape = (horizon, states, actions) if rng.random() < 0.4 else (states, actions)
    moves = (
        rng.random((*shape, states)) * (rng.random((*shape, states)) < 0.6) + 0.1 * np.eye(states)[:, None]
    )
    draw = (lambda: rng.integers(0, 3, shape) / 2) if rng.random() < 0.4 else (lambda: rng.random(shape))
    mask = rng.random((states, actions)) < 0.8
    mask[:, 0] = True
    return {
        "transitions": moves / moves.sum(axis=-1, keepdims=True),
        "rewards": draw() - rng.choice([0, 0.5, 2]),
        "costs": {f"c{i}": draw() for i in range(costs)},
        "horizon": horizon,
        "start": np.append(rng.dirichlet(np.ones(states - 1)), 0),
        "mask": mask,
        "terminal": (np.arange(states) == states - 1) & (rng.random() < 0.5),
    }


def occupancy_lp(arrays, limits):
    """The best reward under (M,) limits by a linear program over occupancies, or None if there is none."""
    horizon, (states, actions) = arrays["horizon"], arrays["mask"].shape
    shape, goes_on = (horizon, states, actions), ~arrays["terminal"]
    moves = np.broadcast_to(arrays["transitions"], (*shape, states)) * goes_on
    flow = np.zeros((horizon, states, *shape))
    for step in range(horizon):
        flow[step, :, step] = np.eye(states)[:, :, None]
        if step:
            flow[step, :, step - 1] = -moves[step - 1].transpose(2, 0, 1)
    result = linprog(
        -np.broadcast_to(arrays["rewards"], shape).ravel(),
        A_ub=[np.broadcast_to(cost, shape).ravel() for cost in arrays["costs"].values()],
        b_ub=limits,
        A_eq=flow.reshape(horizon * states, -1),
        b_eq=np.append(arrays["start"], np.zeros((horizon - 1) * states)),
        bounds=[(0, None if ok else 0) for ok in np.broadcast_to(arrays["mask"], shape).ravel()],
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    return -result.fun if result.success else None


def play(agent, problem, episodes, seed=0):
    """Drive an agent on a problem with labels 0, 1, …, and return its steps as the rows of a log."""
    env, rows = brl.to_gymnasium(problem), []
    for episode in range(episodes):
        state, _ = env.reset(seed=None if episode else seed)
        for step in range(problem.horizon):
            action = agent.act(state)
            reached, reward, terminated, _, info = env.step(action)
            agent.observe(reward, info["cost"], reached, terminated)
            rows.append((episode, step, state, action, reward, info["cost"], reached, terminated))
            state = reached
            if terminated:
                break
    return rows


LOG_COLUMNS = ["episode", "step", "state", "action", "reward", "cost", "next_state", "terminated"]


def sample_log(problem, probabilities, episodes, seed):
    """`{column: array}` of episodes under (S, A) probabilities, for a stationary problem with one cost."""
    rng, table, parts = np.random.default_rng(seed), problem._outcomes, []
    cumulative = np.append(0, table.probability.cumsum())
    episode, state = np.arange(episodes), rng.choice(len(problem.start), episodes, p=problem.start)
    for step in range(problem.horizon):
        action = (probabilities[state].cumsum(axis=1) > rng.random((len(state), 1)) * (1 - 1e-12)).argmax(
            axis=1
        )
        low, high = (table.first[state * len(problem.actions) + action + i].astype(int) for i in (0, 1))
        row = np.clip(cumulative.searchsorted(cumulative[low] + rng.random(len(state))) - 1, low, high - 1)
        reached, ended = table.next_state[row].astype(int), table.terminated[row]
        parts.append(
            (
                episode,
                0 * episode + step,
                state,
                action,
                table.reward[row],
                table.cost[row, 0],
                reached,
                ended,
            )
        )
        episode, state = episode[~ended], reached[~ended]
    return dict(zip(LOG_COLUMNS, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def uniform(problem):
    mask = problem.spec.mask
    return mask / np.maximum(mask.sum(axis=1, keepdims=True), 1)


def _interrupt():
    raise KeyboardInterrupt


def interrupted_at(line, call, handler=_interrupt):
    """Call it, and run a signal's handler before the given line of the package, counted as they are run.

    Returns whether that line was reached. The end of a `with` block is skipped: Python lets no signal in
    there.
    """
    lines = itertools.count()

    def trace(frame, event, argument):
        if "budgetrl" not in frame.f_code.co_filename:
            return None
        source = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and not source.lstrip().startswith("with ") and next(lines) == line:
            handler()
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            call()
    finally:
        sys.settrace(previous)
    return next(lines) > line


class Clock:
    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, **by):
        self.now += timedelta(**by)
        return self.now


def buy_until_refused(agent, cost=1):
    """How often the second of two actions is granted."""
    for bought in itertools.count():
        try:
            agent.act(0, [False, True])
        except brl.BudgetExhausted:
            return bought
        agent.observe(1, cost, 0)
    return None
