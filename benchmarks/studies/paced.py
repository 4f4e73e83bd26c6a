"""The two paced learners for listed states, at their defaults: on the suite, and on unseen families."""

import numpy as np

import budgetrl as brl
from benchmarks.problems.listed import FAMILIES, hazards, shuffled_hazards
from benchmarks.runner import cell, compared, measurement, sized, summary, table

SUITE = brl.problems.SUITE
MODEL, Q = "learn, paced-model", "learn, paced-q"
HCQ = [
    brl.UcbHcq(bonus_scale=scale, random_ties=ties)
    for scale in (1e-2, 1e-3, 1e-4, 1e-5)
    for ties in (False, True)
]


def on_suite(problem, learner, episodes, seeds, **options):
    """icu-sepsis, being slow, gets a quarter of the seeds."""
    seeds = max(seeds // 4, 2) if problem == "icu-sepsis" else seeds
    return compared([problem], [learner], episodes, seeds, **options)


@measurement(MODEL)
def paced_model(problem, episodes):
    runs = on_suite(problem, "paced-model", episodes, 20)
    return {
        "share": summary(runs["share"]),
        "policy_reward": np.mean(runs["policy_reward"]) / np.mean(runs["benchmark"]),
        "policy_cost": np.mean(runs["policy_cost"]) / SUITE[problem],
    }


@table("paced-model")
def paced_model_table():
    yield "problem", "10³ episodes", "10⁴", "10⁵", "policy's reward ÷ optimum", "policy's cost ÷ limit"
    for problem in SUITE:
        runs = [paced_model(problem, 10**power) for power in (3, 4, 5)]
        deployed = (f"{runs[-1][name]:.3f}" for name in ("policy_reward", "policy_cost"))
        yield problem, *(cell(each["share"]) for each in runs), *deployed


@measurement(MODEL)
def rover():
    """The problem on which runs differ most."""
    shares = np.array(on_suite("mars-rover", "paced-model", 10_000, 60)["share"])
    return {**summary(shares), "median": np.median(shares), "below_half": (shares < 0.5).sum()}


@table("rover")
def rover_table():
    yield "mean", "median", "worst", "seeds below 0.5"
    yield "{mean:.3f} {median:.3f} {lowest:.2f} {below_half}".format(**rover()).split()


@measurement(Q)
def paced_q(problem, episodes, seeds):
    return summary(on_suite(problem, "paced-q", episodes, seeds)["share"])


@measurement("learn, ucb-hcq")
def tuned_hcq(problem):
    return summary(on_suite(problem, HCQ, 10**6, 3, tuning_seeds=1)["share"])


@table("paced-q")
def paced_q_table():
    yield "problem", "paced-q, 10⁵ episodes", "paced-q, 10⁶", "tuned UCB-HCQ, 10⁶"
    for name in SUITE:
        yield name, *map(cell, (paced_q(name, 10**5, 10), paced_q(name, 10**6, 3), tuned_hcq(name)))


def on_family(family, learner):
    problems = [FAMILIES[family](seed) for seed in range(1000, sized(1012, 1002))]
    return summary(compared(problems, [learner], 10_000, 1)["share"])


@measurement(MODEL)
def model_on_family(family):
    return on_family(family, "paced-model")


@measurement(Q)
def q_on_family(family):
    return on_family(family, "paced-q")


@measurement(MODEL)
def on_hazards(labels, episodes):
    make = {"in order": hazards, "shuffled": shuffled_hazards}[labels]
    problems = [make(seed) for seed in range(1000, sized(1012, 1002))]
    return summary(compared(problems, ["paced-model"], episodes, 1)["share"])


@table("hazards")
def hazards_table():
    yield "labels", "2,000 episodes", "10⁴"
    yield "in order", cell(on_hazards("in order", 2000)), cell(model_on_family("hazards"))
    yield "shuffled", cell(on_hazards("shuffled", 2000)), cell(on_hazards("shuffled", 10_000))


@table("families")
def families_table():
    yield "family", "paced-model", "paced-q"
    for family in FAMILIES:
        yield family.replace("_", " "), cell(model_on_family(family)), cell(q_on_family(family))
