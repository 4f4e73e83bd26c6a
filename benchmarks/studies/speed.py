"""Speed beside other libraries. Needs `uv`, and an otherwise idle machine."""

import functools
import itertools
import math
import time

import loky
import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import budgetrl as brl
from benchmarks.peers import solvers
from benchmarks.runner import measurement, sized, table
from benchmarks.studies import releases
from benchmarks.timing import duration, seconds, seconds_each
from budgetrl.core.problem import rows_of
from budgetrl.core.spec import shape_of
from budgetrl.models.dynamics import dynamics_of

LONGEST = 60  # seconds for HiGHS


def columns_of(problem):
    rows = {name: column for name, column in rows_of(problem)._asdict().items() if column is not None}
    return rows | {"start": problem.start}


def moves_of(model):
    _, states, actions = model.available.shape
    return sparse.csr_array((model.chance, model.target, model.first), shape=(states * actions, states))


@measurement()
def rlberry(name):
    return solvers.rlberry_seconds_a_step(columns_of(brl.problems.load(name)), sized(50_000, 100))


@measurement(paths=["src"])
def on_the_lake():
    """HiGHS has the occupancy LP, whose building is not counted."""
    lake, limit = brl.problems.load(sized("frozen-lake-8x8", "frozen-lake")), 0.05
    model, (horizon, states, actions) = dynamics_of(lake), shape_of(lake.spec)
    leaving = sparse.kron(sparse.eye(horizon * states), np.ones((1, actions)))
    flow = (leaving - sparse.kron(sparse.eye(horizon, k=-1), moves_of(model).T)).tocsr()
    reward, cost = (np.tile(each.ravel(), horizon) for each in (model.reward, model.cost))
    began = time.perf_counter()
    best = linprog(-reward, [cost], [limit], flow, np.append(model.start, np.zeros((horizon - 1) * states)))
    highs = time.perf_counter() - began
    assert abs(best.fun + brl.solve(lake, limit).reward) < 1e-4
    solving = seconds(lambda: brl.solve(lake, limit).policy)
    learning = seconds(lambda: brl.learn(lake, sized(10_000, 100), budget=500))
    return {"solve": solving, "learn": learning, "highs": highs}


def beside_storm(problem, query, solve, tolerance):
    storm, value = solvers.storm_seconds_and_value(columns_of(problem), query)
    assert abs(value - solve().reward) < tolerance, value
    return {"solve": seconds(lambda: solve().policy), "storm": storm}


@measurement(paths=["src"])
def on_sepsis():
    sepsis, query = brl.problems.load("icu-sepsis"), 'multi(R{"reward"}max=? [C<=51], R{"cost"}<=1.0 [C<=51])'
    return beside_storm(sepsis, query, lambda: brl.solve(sepsis, 1), 1e-3)


@measurement(paths=["src"])
def on_cores():
    """A pool for each side: resizing one pool would charge a worker's start to the two cores alone."""
    job = functools.partial(brl.compare, ["river-swim"], ["paced-q"], sized(100_000, 100), sized(32, 2))
    with loky.ProcessPoolExecutor(1) as single, loky.ProcessPoolExecutor(2) as double:
        return seconds_each(lambda: job(single), lambda: job(double))


def row(work, ours, rival, theirs):
    ratio = theirs / ours
    return work, duration(ours), f"{rival}, {duration(theirs)}", f"{ratio:,.{0 if ratio >= 10 else 1}f}×"


@table("speed")
def speed_table():
    yield "work", "budgetrl", "against", "speed ratio"
    for name in releases.THESIS_EPISODES:
        ours = releases.of_thesis(name, "ucb-scq")["now"]
        yield row(f"a step of `learn`, ucb-scq on {name}", ours, "rlberry-scool's Q-learning", rlberry(name))
    lake, sepsis, (one, two), live = on_the_lake(), on_sepsis(), on_cores(), releases.of_live_calls()
    yield row("`act` plus `observe`", live["now"], "FrozenLake-v1's `step`", live["FrozenLake-v1"])
    yield row("`solve`, frozen-lake-8x8", lake["solve"], "the occupancy LP in HiGHS", lake["highs"])
    yield row("paced-model, 10⁴ episodes of it", lake["learn"], "that one LP", lake["highs"])
    yield row("`solve`, icu-sepsis, with the policy", sepsis["solve"], "stormpy, value only", sepsis["storm"])
    yield row("`compare`, 32 seeds on two cores", two, "one core", one)


def slippery_grid(side, horizon):
    """A move is free or, at a cost of 1 or 3, more reliable."""
    goal, rows = side * side - 1, []
    for cell, way, (cost, sure) in itertools.product(range(goal), range(2), [(0, 0.5), (1, 0.7), (3, 0.95)]):
        for move, shift in enumerate([(1, 0), (0, 1), (-1, 0), (0, -1)]):
            reached = np.clip(np.add(divmod(cell, side), shift), 0, side - 1) @ (side, 1)
            chance, ends = sure if move == way else (1 - sure) / 3, reached == goal
            rows.append((cell, 4 * way + cost, reached, chance, float(ends), cost, ends))
    rows.append((goal, 0, goal, 1, 0, 0, False))
    names = ["state", "action", "next_state", "probability", "reward", "cost", "terminated"]
    return brl.read_problem(dict(zip(names, zip(*rows, strict=True), strict=True)), horizon, 0)


@measurement(paths=["src"])
def under_a_cap(cap):
    """Every state has a free action, so a policy that is sure of the cap loses nothing."""
    grid = slippery_grid(sized(40, 5), 130)
    query = f'Pmax=? [F{{"units"}}<={cap},{{"moves"}}<={grid.horizon} "goal"]'
    return beside_storm(grid, query, lambda: brl.solve(grid, episode_budget=cap), 1e-5)


def endless(name, states):
    """The ring's moves are to nearby states, which keeps an LP's factors sparse."""
    start = np.full(states, 1 / states)
    if name == "queue":
        return brl.problems.load("queue", capacity=states - 1, start=start)
    problem = brl.problems.load("random", states=states, horizon=math.inf)
    if name == "random":
        return problem
    rows, rng = rows_of(problem), np.random.default_rng(0)
    rows = rows._replace(next_state=(rows.state + rng.integers(-5, 6, len(rows.state))) % states)
    return brl.Problem(rows, states, len(problem.actions), horizon=math.inf, start=start)


@measurement(paths=["src"])
def discounted(name, discount):
    """HiGHS takes the faster of its two methods. Its time is None if neither succeeds."""
    problem = endless(name, sized(10_000, 50))
    model, (_, states, actions) = dynamics_of(problem), shape_of(problem.spec)
    low, high = (plan.costs[0] for plan in brl.frontier(problem, 2, discount=discount))
    solve = functools.partial(brl.solve, problem, limit := low + 0.4 * (high - low), discount=discount)
    flow = (sparse.kron(sparse.eye(states), np.ones((1, actions))) - discount * moves_of(model).T).tocsr()
    program, times, is_late = (
        (-model.reward.ravel(), [model.cost.ravel()], [limit], flow, model.start),
        [],
        False,
    )
    for method in ("highs-ipm", "highs-ds"):
        began = time.perf_counter()
        best = linprog(*program, method=method, options={"time_limit": min([LONGEST, *times])})
        if best.success:
            times.append(time.perf_counter() - began)
            assert np.isclose(-best.fun, solve().reward, rtol=1e-4)
        is_late |= best.status == 1
    return {"solve": seconds(solve), "highs": min(times, default=None), "is_late": is_late}


@table("limits-speed")
def limits_table():
    yield "`solve` on", "budgetrl", "against", "speed ratio"
    ours, storm = under_a_cap(60).values()
    yield row("a grid of 1,600 cells over 130 steps, `episode_budget=60`", ours, "stormpy", storm)
    for name, label, discount in (
        ("queue", "a queue of 10⁴ states", 0.99),
        ("ring", "10⁴ states with random moves to nearby ones", 0.95),
        ("random", "a random problem of 10⁴ states", 0.95),
    ):
        work, (ours, highs, is_late) = f"{label}, `discount={discount}`", discounted(name, discount).values()
        if highs:
            yield row(work, ours, "HiGHS", highs)
        elif is_late:
            yield work, duration(ours), f"HiGHS, over {LONGEST} s", f"over {LONGEST / ours:.0f}×"
        else:
            yield work, duration(ours), "HiGHS, fails numerically", ""
