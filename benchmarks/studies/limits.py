"""The default learners under a cap on every episode, with a risk, and where the problem never ends."""

import math

import numpy as np

import budgetrl as brl
from benchmarks.problems.limits import CAPPED, ENDLESS
from benchmarks.runner import cell, measurement, over_seeds, pooled, sized, summary, table

SEEDS, RISK = range(1000, 1020), 0.05


def share(run):
    """With each outcome replaced by its mean, which takes out some luck."""
    return 1 - run.curve["regret"][-1] / (run.curve["episode"][-1] * run.benchmark)


def with_all(families):
    """`{family: {figure: summary}}`, and one more row that pools them."""
    rows = list(families.values())
    return families | {"all": {name: pooled([row[name] for row in rows]) for name in rows[0]}}


def capped_run(family, seed):
    (problem, cap), episodes = CAPPED[family](seed), sized(1000, 20)
    hard, soft = (
        brl.learn(problem, episodes, episode_budget=cap, risk=risk, seed=seed) for risk in (None, RISK)
    )
    total = brl.learn(problem, episodes, budget=cap * episodes, seed=seed)
    assert hard.episodes_over == brl.evaluate(problem, hard.policy, episode_budget=cap).risk == 0
    risk = brl.evaluate(problem, soft.policy, episode_budget=cap).risk
    ended, over = hard.episodes_exhausted / episodes, soft.episodes_over / episodes
    return share(hard), share(total), ended, share(soft), over, risk, risk <= 0.06


@measurement("learn, paced-model")
def capped(family):
    names = "share", "with_total", "ended", "with_risk", "over", "risk", "risk_kept"
    return dict(zip(names, map(summary, over_seeds(capped_run, SEEDS, family).T), strict=True))


@table("caps")
def caps_table():
    yield (
        "family",
        "share (lowest)",
        "with only a total budget",
        "episodes ended",
        "share with a risk",
        "episodes over",
        "deployed risk (at most 0.06)",
    )
    cells = "{with_total:.3f}", "{ended:.1%}", "{with_risk:.3f}", "{over:.1%}", "{risk:.3f} ({risk_kept:.0%})"
    for family, row in with_all({family: capped(family) for family in CAPPED}).items():
        means = {name: each["mean"] for name, each in row.items()}
        yield family.replace("_", " "), cell(row["share"]), *(each.format(**means) for each in cells)


def endless_run(family, seed):
    (problem, limit), steps = ENDLESS[family](seed), sized(100_000, 500)
    run = brl.learn(problem, steps=steps, budget=limit * steps, seed=seed)
    deployed = brl.evaluate(problem, run.policy)
    return share(run), deployed.reward / run.benchmark, deployed.costs[0] / limit


@measurement("learn, paced-model, no end")
def endless(family):
    figures = map(summary, over_seeds(endless_run, SEEDS[:10], family).T)
    return dict(zip(("share", "reward", "cost"), figures, strict=True))


@table("endless")
def endless_table():
    yield "family", "share (lowest)", "deployed reward ÷ optimum", "deployed cost ÷ limit (highest)"
    for family, row in with_all({family: endless(family) for family in ENDLESS}).items():
        cost = "{mean:.2f} ({highest:.2f})".format(**row["cost"])
        yield family, cell(row["share"]), f"{row['reward']['mean']:.2f}", cost


def queue_length(seed):
    steps = sized(50_000, 500)
    run = brl.learn(brl.problems.load("queue"), steps=steps, budget=0.9 * steps, seed=seed)
    return -run.total_reward / steps


@measurement("learn, paced-model, no end")
def queue():
    lengths, best = over_seeds(queue_length, range(1000, 1040)), brl.solve(brl.problems.load("queue"), 0.9)
    return {**summary(lengths), "median": np.median(lengths), "optimum": -best.reward}


@table("queue")
def queue_table():
    yield "mean length", "median run", "worst run", "optimum"
    yield [f"{queue()[name]:.2f}" for name in ("mean", "median", "highest", "optimum")]


def run_with_features(name, options, seed):
    problem = brl.problems.load(name, points=25, **({"horizon": math.inf} if "steps" in options else {}))
    shorter = {key: options[key] // 30 for key in ("steps", "episodes", "budget") if key in options}
    run = brl.learn(problem, **options | sized({}, shorter), seed=seed)
    deployed = brl.evaluate(problem, run.policy)
    return share(run), deployed.reward / run.benchmark, deployed.risk or 0


@measurement("learn, paced-features")
def with_features(name, options):
    figures = map(summary, over_seeds(run_with_features, SEEDS[:2], name, options).T)
    return dict(zip(("share", "reward", "risk"), figures, strict=True))


@table("limits-features")
def features_table():
    yield "problem", "run", "share", "deployed reward ÷ optimum", "deployed risk"
    runs = [("dosing", {"steps": 20_000, "budget": 10_000})]
    for name, cap in (("dosing", 12), ("maintenance", 4)):
        limits = [{"budget": 300 * cap}, {"episode_budget": cap}, {"episode_budget": cap, "risk": RISK}]
        runs += [(name, {"episodes": 300, **each}) for each in limits]
    for name, options in runs:
        label = ", ".join(f"`{key}={value}`" for key, value in options.items())
        yield name, label, *(f"{each['mean']:.3f}" for each in with_features(name, options).values())
