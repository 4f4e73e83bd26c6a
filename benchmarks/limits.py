"""The default learners under a cap on every episode, with a risk, and where the problem never ends."""

import math

import numpy as np
from common import publish, run_parts
from limit_families import CAPPED, ENDLESS

import budgetrl as brl
from budgetrl.experiments.dispatch import local_executor

SEEDS, EPISODES, STEPS, RISK = range(1000, 1020), 1000, 100_000, 0.05


def share(run):
    """With each outcome replaced by its mean, which takes out some luck."""
    return 1 - run.curve["regret"][-1] / (run.curve["episode"][-1] * run.benchmark)


def capped(job):
    (problem, cap), seed = CAPPED[job[0]](job[1]), job[1]
    hard, soft = (
        brl.learn(problem, EPISODES, episode_budget=cap, risk=risk, seed=seed) for risk in (None, RISK)
    )
    on_average = brl.learn(problem, EPISODES, budget=cap * EPISODES, seed=seed)
    assert hard.episodes_over == brl.evaluate(problem, hard.policy, episode_budget=cap).risk == 0
    risk = brl.evaluate(problem, soft.policy, episode_budget=cap).risk
    return (
        share(hard),
        share(on_average),
        hard.episodes_exhausted / EPISODES,
        share(soft),
        soft.episodes_over / EPISODES,
        risk,
    )


def caps():
    def row(name, found):
        hard, on_average, exhausted, soft, over, risk = np.transpose(found)
        shares = (
            f"{hard.mean():.3f} ({hard.min():.2f})",
            f"{on_average.mean():.3f}",
            f"{exhausted.mean():.1%}",
        )
        return (
            name,
            *shares,
            f"{soft.mean():.3f}",
            f"{over.mean():.1%}",
            f"{risk.mean():.3f} ({np.mean(risk <= 0.06):.0%})",
        )

    found = {name: list(local_executor().map(capped, [(name, seed) for seed in SEEDS])) for name in CAPPED}
    header = (
        "family",
        "share (lowest)",
        "with only a total budget",
        "episodes ended",
        "share with a risk",
        "episodes over",
        "deployed risk (at most 0.06)",
    )
    rows = [row(name.replace("_", " "), each) for name, each in found.items()]
    publish("caps", [header, *rows, row("all", np.concatenate(list(found.values())))])


def endless_run(job):
    problem, limit = ENDLESS[job[0]](job[1])
    run = brl.learn(problem, steps=STEPS, budget=limit * STEPS, seed=job[1])
    deployed = brl.evaluate(problem, run.policy)
    return share(run), deployed.reward / run.benchmark, deployed.costs[0] / limit


def queue_length(seed):
    return (
        -brl.learn(brl.problems.load("queue"), steps=50_000, budget=45_000, seed=seed).total_reward / 50_000
    )


def endless():
    def row(name, found):
        shares, rewards, costs = np.transpose(found)
        return (
            name,
            f"{shares.mean():.3f} ({shares.min():.2f})",
            f"{rewards.mean():.2f}",
            f"{costs.mean():.2f} ({costs.max():.2f})",
        )

    found = {
        name: list(local_executor().map(endless_run, [(name, seed) for seed in SEEDS[:10]]))
        for name in ENDLESS
    }
    header = "family", "share (lowest)", "deployed reward ÷ optimum", "deployed cost ÷ limit (highest)"
    publish(
        "endless",
        [header, *map(row, found, found.values()), row("all", np.concatenate(list(found.values())))],
    )
    lengths = list(local_executor().map(queue_length, range(1000, 1040)))
    best = -brl.solve(brl.problems.load("queue"), 0.9).reward
    figures = np.mean(lengths), np.median(lengths), max(lengths), best
    publish(
        "queue", [["mean length", "median run", "worst run", "optimum"], [f"{each:.2f}" for each in figures]]
    )


def with_features(job):
    name, options, seed = job
    problem = brl.problems.load(name, points=25, **({"horizon": math.inf} if "steps" in options else {}))
    run = brl.learn(problem, **options, seed=seed)
    deployed = brl.evaluate(problem, run.policy)
    return share(run), deployed.reward / run.benchmark, deployed.risk or 0


def features():
    cases = [("dosing", {"steps": 20_000, "budget": 10_000})]
    for name, cap in (("dosing", 12), ("maintenance", 4)):
        limits = [{"budget": 300 * cap}, {"episode_budget": cap}, {"episode_budget": cap, "risk": RISK}]
        cases += [(name, {"episodes": 300, **each}) for each in limits]
    found = list(local_executor().map(with_features, [(*case, seed) for case in cases for seed in SEEDS[:2]]))
    rows = [
        (
            name,
            ", ".join(f"`{key}={value}`" for key, value in options.items()),
            *(f"{each:.3f}" for each in means),
        )
        for (name, options), means in zip(
            cases, np.reshape(found, (len(cases), -1, 3)).mean(axis=1), strict=True
        )
    ]
    publish(
        "limits-features", [["problem", "run", "share", "deployed reward ÷ optimum", "deployed risk"], *rows]
    )


if __name__ == "__main__":
    run_parts(caps, endless, features)
