"""Whole tables: how near `assign` comes to the optimum, weekly tables from a cold start, and speed."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from scipy import sparse
from scipy.optimize import linprog

import budgetrl as brl
from benchmarks.peers import tuned
from benchmarks.peers.tables import refitted_weekly, seconds_to_predict
from benchmarks.problems.trials import WEEKS, WIDE_COSTS, weekly_campaign, weekly_share, wide_trial
from benchmarks.runner import cell, measurement, over_seeds, pooled, sized, summary, table

SOURCE = ["src/budgetrl/planning", "src/budgetrl/learners", "src/budgetrl/agent"]
FAMILIES = "linear", "treatments", "rules", "doses", "retention"
SEEDS, ROWS = range(1000, 1004), 3000
NAMES = [f"x{j}" for j in range(20)]
LIGHTGBM = {"is_shared": [False, True], "leaves": [8, 4, 31], "trees": [40, 100], "least": [50, 20]}


def columns_of(inputs):
    return pl.DataFrame(inputs, NAMES)


def wide_log(rows, **more):
    inputs, taken, rewards, costs = wide_trial(rows, 0)
    return columns_of(inputs).with_columns(action=taken, reward=rewards, **(more or {"cost": costs}))


@measurement(paths=SOURCE)
def against_highs(rows):
    """Two budgets bind. The program may split a row, so no list can earn more."""
    taken, others = wide_trial(4000, 0)[1], columns_of(wide_trial(sized(rows, 200), 1)[0])
    log = wide_log(4000, cost_money=WIDE_COSTS[taken] * 1.1, cost_calls=taken % 2)
    policy, count = brl.fit(brl.read_log(log, features=NAMES, randomized=True)).policy, len(others)
    each = [policy.assign(others, mask=mask, details=True, check=False) for mask in np.eye(4)]
    rewards, *costs = (
        np.ravel([own[f"expected_{name}"] for own in each]) for name in ("reward", "cost_money", "cost_calls")
    )
    budget = {"money": 0.6 * count, "calls": count // 8}
    one_each = sparse.hstack([sparse.eye_array(count)] * 4)
    best = -linprog(-rewards, costs, list(budget.values()), one_each, np.ones(count), method="highs-ipm").fun
    first, second = (policy.assign(others, seed, budget=budget, details=True) for seed in range(2))
    return {
        "gap": (best - first["expected_reward"].sum()) / (best - rewards[:count].sum()),
        "used": min(first[f"expected_cost_{name}"].sum() / budget[name] for name in budget),
        "changed": int((first["action"] != second["action"]).sum()),
    }


@table("tables-optimum")
def optimum_table():
    yield "rows", "short of the optimum's gain", "least part of a budget used", "rows changed by a new seed"
    for rows in (2000, 20_000):
        found = against_highs(rows)
        yield f"{rows:,}", f"{found['gap']:.4%}", f"{found['used']:.5f}", found["changed"]


def weekly(family, seed):
    campaign, now = weekly_campaign(family, sized(ROWS, 200), seed), [datetime(2030, 1, 7, 9, tzinfo=UTC)]
    features = brl.Features(
        {name: str if each.dtype.kind == "U" else float for name, each in campaign.columns.items()}
    )
    spec = brl.Spec(
        features,
        len(campaign.worst),
        1,
        campaign.reward_range,
        campaign.worst.max(),
        action_max_costs=campaign.worst,
    )
    terms = {
        "until": now[0] + timedelta(weeks=WEEKS),
        "period": "week",
        "period_budget": campaign.budget / WEEKS,
    }
    agent, taken, used = brl.Agent(spec, seed=seed, clock=lambda: now[0], **terms), [], []
    for week in np.arange(len(campaign.reward)).reshape(WEEKS, -1):
        actions = np.array(
            agent.act_all({"id": week} | {name: each[week] for name, each in campaign.columns.items()})
        )
        now[0] += timedelta(days=5)
        agent.observe_all(
            {"id": week, "reward": campaign.reward[week, actions], "cost": campaign.worst[actions]}
        )
        now[0] += timedelta(days=2)
        taken.extend(actions), used.append(campaign.worst[actions].sum() / terms["period_budget"])
    return weekly_share(campaign, np.array(taken)), min(used)


@measurement(paths=SOURCE)
def ten_weeks(family):
    shares, used = over_seeds(weekly, SEEDS, family).T
    return {"share": summary(shares), "used": used.min()}


@measurement()
def ten_weeks_by_lightgbm(family):
    rows = sized(ROWS, 200)
    settings = tuned(LIGHTGBM, lambda each: refitted_weekly(family, rows, 0, **each))
    return summary([refitted_weekly(family, rows, seed, **settings) for seed in SEEDS])


@table("tables-weekly")
def weekly_table():
    yield "family", "`act_all`", "LightGBM, refitted", "least part of a week's money spent"
    rows = {name: (ten_weeks(name), ten_weeks_by_lightgbm(name)) for name in FAMILIES}
    for name, (ours, theirs) in rows.items():
        yield name, cell(ours["share"]), cell(theirs), f"{ours['used']:.4f}"
    means = (
        pooled(each)["mean"]
        for each in zip(*((ours["share"], theirs) for ours, theirs in rows.values()), strict=True)
    )
    yield "mean", *(f"{each:.3f}" for each in means), ""


def timed(job, rows):
    """In a process of its own, after a small table has loaded the compiled code."""
    log = brl.read_log(wide_log(20_000), features=NAMES, randomized=True)
    spec = brl.Spec(log.states, 4, 1, (-9, 9), 5, action_max_costs=WIDE_COSTS)
    if job == "assign":
        decide = brl.fit(log, cost_limit=0.5).policy.assign
    else:
        agent = brl.Agent(spec, 10**8, budget=0.5e8, warm_start=log)
        decide = agent.act_all
    decide(columns_of(wide_trial(2000, 2)[0]).with_columns(id=np.arange(-2000, 0)))
    others = columns_of(wide_trial(rows, 1)[0]).with_columns(id=np.arange(rows))
    began = time.process_time()
    decide(others)
    return time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


@measurement(paths=["src"])
def table_speed(job, rows):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(timed, job, sized(rows, 3000)).result()


@measurement()
def lightgbm_speed(rows):
    return seconds_to_predict(sized(rows, 3000))


@table("tables-speed")
def speed_table():
    yield "rows", "`assign`", "`act_all`", "LightGBM's predictions"
    for name, rows in {"10⁵": 10**5, "10⁶": 10**6}.items():
        ours = ("{:.1f} s, {:.2f} GB".format(*table_speed(job, rows)) for job in ("assign", "act_all"))
        yield name, *ours, f"{lightgbm_speed(rows):.1f} s"
