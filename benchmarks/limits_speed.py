"""`solve` under a cap on every episode beside stormpy, and with a discount beside HiGHS. Needs `uv`."""

import math
import time

import numpy as np
from common import publish, seconds
from scipy import sparse
from scipy.optimize import linprog
from speed import WORK, peer

import budgetrl as brl
from budgetrl.core.problem import rows_of
from budgetrl.planning.dynamics import dynamics_of

LONGEST = 60  # seconds for HiGHS


def to_the_goal(side=40):
    """A slippery grid. A move is free or, at a cost of 1 or 3, more reliable."""
    goal, rows = side * side - 1, []
    for cell, way, (cost, sure) in (
        (c, w, k) for c in range(goal) for w in range(2) for k in ((0, 0.5), (1, 0.7), (3, 0.95))
    ):
        for move, (down, right) in enumerate([(1, 0), (0, 1), (-1, 0), (0, -1)]):
            reached = np.clip(cell // side + down, 0, side - 1) * side + np.clip(
                cell % side + right, 0, side - 1
            )
            chance = sure if move == way else (1 - sure) / 3
            rows.append(
                (cell, 4 * way + cost, reached, chance, float(reached == goal), cost, reached == goal)
            )
    rows.append((goal, 0, goal, 1, 0, 0, False))
    names = ["state", "action", "next_state", "probability", "reward", "cost", "terminated"]
    return brl.read_problem(dict(zip(names, zip(*rows, strict=True), strict=True)), 130, 0)


def against_storm(name, problem, cap):
    """Both problems have a free action in every state, so a policy that is sure of the cap loses nothing."""
    query = f'Pmax=? [F{{"units"}}<={cap},{{"moves"}}<={problem.horizon} "goal"]'
    (storm, value), ours = (
        peer("storm", problem, query),
        seconds(lambda: brl.solve(problem, episode_budget=cap)),
    )
    assert abs(value - brl.solve(problem, episode_budget=cap).reward) < 1e-5, value
    return (
        f"{name}, `episode_budget={cap}`",
        f"{ours:.2f} s",
        f"stormpy, {storm:.2f} s",
        f"{storm / ours:.1f}×",
    )


def against_highs(name, problem, discount):
    model, (_, states, actions) = dynamics_of(problem), dynamics_of(problem).available.shape
    ends = [plan.costs[0] for plan in brl.frontier(problem, 2, discount=discount)]
    limit = ends[0] + 0.4 * (ends[-1] - ends[0])
    moves = sparse.csr_array((model.chance, model.target, model.first), shape=(states * actions, states))
    flow = (sparse.kron(sparse.eye(states), np.ones((1, actions))) - discount * moves.T).tocsr()
    ours, times, outcome = (
        seconds(lambda: brl.solve(problem, limit, discount=discount)),
        [],
        "fails numerically",
    )
    for method in ("highs-ipm", "highs-ds"):
        began, options = time.perf_counter(), {"time_limit": min([LONGEST, *times])}
        best = linprog(
            -model.reward.ravel(),
            [model.cost.ravel()],
            [limit],
            flow,
            model.start,
            method=method,
            options=options,
        )
        if best.success:
            times.append(time.perf_counter() - began)
            assert np.isclose(-best.fun, brl.solve(problem, limit, discount=discount).reward, rtol=1e-4)
        outcome = f"over {LONGEST} s" if best.status == 1 else outcome
    ratio = (
        f"{min(times) / ours:.0f}×" if times else f"over {LONGEST / ours:.0f}×" * outcome.startswith("over")
    )
    return (
        f"{name}, `discount={discount}`",
        f"{ours:.2f} s",
        f"HiGHS, {f'{min(times):.1f} s' if times else outcome}",
        ratio,
    )


def on_a_ring(states=10_000):
    """A random problem whose moves are to nearby states, which keeps an LP's factors sparse."""
    problem, rng = brl.problems.load("random", states=states, horizon=math.inf), np.random.default_rng(0)
    rows = rows_of(problem)
    rows = rows._replace(next_state=(rows.state + rng.integers(-5, 6, len(rows.state))) % states)
    return brl.Problem(
        rows, states, len(problem.actions), horizon=math.inf, start=np.full(states, 1 / states)
    )


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    random = brl.problems.load("random", states=10_000, horizon=math.inf)
    queue = brl.problems.load("queue", capacity=9_999, start=np.full(10_000, 1e-4))
    rows = [
        against_storm("a grid of 1,600 cells over 130 steps", to_the_goal(), 60),
        against_highs("a queue of 10⁴ states", queue, 0.99),
        against_highs("10⁴ states with random moves to nearby ones", on_a_ring(), 0.95),
        against_highs("a random problem of 10⁴ states", random, 0.95),
    ]
    publish("limits-speed", [["`solve` on", "budgetrl", "against", "speed ratio"], *rows])
