"""Every learner for listed states on the suite at 10⁴ episodes: by default, tuned, and tuned with pacing.

It takes about five hours of one core. `--problems` and `--learners` choose the cells to measure, and the
others stay as they are.
"""

import argparse
import sys
from dataclasses import replace

import numpy as np
from common import RUNS, publish
from scipy.stats import sem, t

import budgetrl as brl
from budgetrl.core.spec import shape_of
from budgetrl.models.offers import Offers

EPISODES, SEEDS, SEEDS_IF_SLOW, TUNING_SEEDS = 10_000, 20, 4, 1
# Runs that take half a minute or more.
SLOW = {"icu-sepsis": {"opt-cmdp", "dope", "psrl"}}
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
        dope_settings(brl.problems.load(name), brl.problems.SUITE[name]),
        [brl.Psrl(prior=prior, eta=eta) for prior in (0.1, 0.003) for eta in (0.1, 0.01, 0.001)],
    ]
    return [*thesis, *(([type(grid[0])()], grid) for grid in grids)]


def entries(name):
    """`{learner: {variant: settings to choose from}}` on one problem."""
    listed = {each: {"default": [each]} for each in ("paced-model", "paced-q")}
    for defaults, grid in baselines(name):
        learner = grid[0].name
        variants = {"default": defaults, "tuned": grid}
        if hasattr(grid[0], "paced"):
            variants["paced"] = [replace(each, paced=True) for each in grid]
        if gap := GAPS.get(name, USUAL_GAPS).get(learner):
            variants = {key: [replace(each, replan_gap=gap) for each in variants[key]] for key in variants}
        listed[learner] = variants
    return listed


def runs_on(name, learners):
    """`{row's name: {column: a value for each seed}}`."""
    found = {}
    for learner, variants in entries(name).items():
        if learners and learner not in learners:
            continue
        seeds = SEEDS_IF_SLOW if learner in SLOW.get(name, ()) else SEEDS
        folder = RUNS / "baselines" / name / learner
        results = brl.compare([name], variants, EPISODES, seeds, out=folder, tuning_seeds=TUNING_SEEDS)
        for variant in variants:
            rows = np.array(results["algorithm"]) == variant
            found[learner if variant == "default" else f"{learner}, {variant}"] = {
                column: np.array(results[column], float)[rows]
                for column in ("share", "strict_violation", "seconds")
            }
        print(name, learner, file=sys.stderr, flush=True)
    return found


def trivial_shares(name):
    """Exact shares of two policies that learn nothing, each played until the budget is gone."""
    problem, limit = brl.problems.load(name), brl.problems.SUITE[name]
    offered = np.broadcast_to(Offers.of(problem.spec).available, shape_of(problem.spec))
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


def with_interval(shares):
    half_width = t.ppf(0.975, len(shares) - 1) * sem(shares)
    return f"{shares.mean():.3f} ± {half_width:.3f}" + " †" * (len(shares) < SEEDS)


def publish_tables(runs):
    suite = list(runs)

    def table(cell, is_shown=lambda row: True):
        rows = filter(is_shown, runs[suite[0]])
        return [
            ["learner", *suite],
            *([row, *(cell(name, runs[name][row]) for name in suite)] for row in rows),
        ]

    def violation(name, figures):
        return f"{figures['strict_violation'].mean() / (EPISODES * brl.problems.SUITE[name]):.2f}"

    def is_ours_or_tuned(row):
        return row.startswith("paced") or row.endswith("tuned")

    trivial = [trivial_shares(name) for name in suite]
    floors = [[f"*{label}*", *(f"{each[label]:.3f}" for each in trivial)] for label in trivial[0]]
    shares = table(lambda name, figures: with_interval(figures["share"]))
    times = table(lambda name, figures: f"{figures['seconds'].min():.2f}", is_ours_or_tuned)
    publish("baseline-share", shares + floors, keep=True)
    publish("baseline-violation", table(violation), keep=True)
    publish("baseline-time", times, keep=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--problems", nargs="+", default=brl.problems.SUITE)
    parser.add_argument("--learners", nargs="+")
    chosen = parser.parse_args()
    publish_tables({name: runs_on(name, chosen.learners) for name in chosen.problems})
