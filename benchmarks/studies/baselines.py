"""Every learner for listed states on the suite at 10⁴ episodes: by default, tuned, and tuned with pacing.

It takes about five hours of one core. `--only` chooses problems and learners.
"""

from dataclasses import replace

import numpy as np
from scipy.stats import t

import budgetrl as brl
from benchmarks.runner import compared, measurement, summary, table

SUITE = brl.problems.SUITE
OURS = ["paced-model", "paced-q"]
LEARNERS = [*OURS, "ucb-scq", "ucb-hcq", "eps-greedy", "triple-q", "conrl", "opt-cmdp", "dope", "psrl"]
EPISODES, SEEDS, SEEDS_IF_SLOW, TUNING_SEEDS = 10_000, 20, 4, 1
# Runs that take twenty seconds or more.
SLOW = {"icu-sepsis": {"paced-model", "opt-cmdp", "dope", "psrl"}}
# `replan_gap`. The authors of conrl and psrl plan before every episode, which takes up to minutes per run.
USUAL_GAPS = dict.fromkeys(["conrl", "psrl"], 0.005)
GAPS = {
    "media-streaming": {"conrl": 0.005},
    "river-swim": {"conrl": 0.005},
    "icu-sepsis": dict.fromkeys(["conrl", "opt-cmdp", "dope", "psrl"], 0.03),
}


def dope_settings(problem, limit):
    """With the cheapest policy as the safe one, and with its authors' choice: the optimum at a fifth."""
    grid = [brl.Dope(radius_scale=radius) for radius in (1e-4, 1e-6, 1e-7, 1e-9)]
    try:
        safe = brl.solve(problem, cost_limit=limit / 5)
    except brl.Infeasible:
        return grid
    return grid + [replace(each, safe_policy=safe.policy, safe_cost=safe.costs[0]) for each in grid]


def baselines(name):
    """For each baseline, what its authors would run, and the settings that tuning chooses from."""
    scales, both = (1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6), (False, True)
    thesis = [
        (
            [learner(random_ties=ties) for ties in both],
            [learner(bonus_scale=scale, random_ties=ties) for scale in scales for ties in both],
        )
        for learner in (brl.UcbScq, brl.UcbHcq)
    ]
    grids = [
        [brl.EpsGreedy(epsilon=e, price_step=step) for e in (0.02, 0.2) for step in (0.01, 0.1, 1)],
        [brl.TripleQ(bonus=bonus, eta=eta) for bonus in (0.2, 0.002) for eta in (None, 0.5, 0.05)],
        [brl.ConRl(bonus=bonus) for bonus in (1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1)],
        [brl.OptCmdp(radius_scale=radius) for radius in (1e-2, 1e-3, 1e-4, 1e-5, 1e-7, 1e-9)],
        dope_settings(brl.problems.load(name), SUITE[name]),
        [brl.Psrl(prior=prior, eta=eta) for prior in (0.1, 0.003) for eta in (0.1, 0.01, 0.001)],
    ]
    return [*thesis, *(([type(grid[0])()], grid) for grid in grids)]


def entries(name):
    """`{learner: {variant: settings to choose from}}` on one problem."""
    listed = {each: {"default": [each]} for each in OURS}
    for defaults, grid in baselines(name):
        learner = grid[0].name
        variants = {"default": defaults, "tuned": grid}
        if hasattr(grid[0], "paced"):
            variants["paced"] = [replace(each, paced=True) for each in grid]
        if gap := GAPS.get(name, USUAL_GAPS).get(learner):
            variants = {key: [replace(each, replan_gap=gap) for each in variants[key]] for key in variants}
        listed[learner] = variants
    return listed


@measurement("learn, {1}")
def on_suite(name, learner):
    """The figures of each variant."""
    variants, seeds = entries(name)[learner], SEEDS_IF_SLOW if learner in SLOW.get(name, ()) else SEEDS
    runs = compared([name], variants, EPISODES, seeds, tuning_seeds=TUNING_SEEDS)

    def column(variant, title):
        return np.array(runs[title], float)[np.array(runs["algorithm"]) == variant]

    return {
        variant: {
            "share": summary(column(variant, "share")),
            "violation": column(variant, "strict_violation").mean() / (EPISODES * SUITE[name]),
            "seconds": column(variant, "seconds").min(),
        }
        for variant in variants
    }


@measurement("solve, cost_limit")
def trivial_shares(name):
    """Exact shares of two policies that learn nothing, each played until the budget is gone."""
    problem, limit = brl.problems.load(name), SUITE[name]
    offered = np.broadcast_to(problem.spec.mask, (problem.horizon, len(problem.states), len(problem.actions)))
    first = np.arange(len(problem.actions)) == offered.argmax(axis=2)[..., None]
    best = brl.solve(problem, cost_limit=limit).reward
    shares = {}
    for label, weights in {"always the first action": first, "random actions": offered | first}.items():
        chances = weights / weights.sum(axis=2, keepdims=True)
        played = brl.evaluate(
            problem, brl.Policy.from_probabilities(chances, problem.states, problem.actions)
        )
        shares[label] = played.reward * limit / max(limit, played.costs[0]) / best
    return shares


def rows():
    """`{row's label: its figures on each problem}`."""
    found = {}
    for learner in LEARNERS:
        for name in SUITE:
            for variant, figures in on_suite(name, learner).items():
                label = learner if variant == "default" else f"{learner}, {variant}"
                found.setdefault(label, []).append(figures)
    return found


def with_interval(shares):
    half_width = t.ppf(0.975, shares["count"] - 1) * shares["error"]
    return f"{shares['mean']:.3f} ± {half_width:.3f}" + " †" * (shares["count"] < SEEDS)


@table("baseline-share")
def share_table():
    yield "learner", *SUITE
    for label, row in rows().items():
        yield label, *(with_interval(each["share"]) for each in row)
    trivial = [trivial_shares(name) for name in SUITE]
    for label in trivial[0]:
        yield f"*{label}*", *(f"{each[label]:.3f}" for each in trivial)


@table("baseline-violation")
def violation_table():
    yield "learner", *SUITE
    for label, row in rows().items():
        yield label, *(f"{each['violation']:.2f}" for each in row)


@table("baseline-time")
def time_table():
    yield "learner", *SUITE
    for label, row in rows().items():
        if label in OURS or label.endswith("tuned"):
            yield label, *(f"{each['seconds']:.2f}" for each in row)
