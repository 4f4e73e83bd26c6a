"""`fit` and `evaluate` on logs whose truth is known: `coverage`, `targeting`, `acic` and `small_trials`.

`targeting` and `acic` need `uv`, to install EconML and causallib in folders of their own. `our_targeting`
leaves EconML's column as it is.
"""

import logging
import subprocess

import log_peers
import log_ridge
import numpy as np
import pandas as pd
from common import RUNS, publish, run_parts
from feature_tuning import ask, remembered
from features import cell, with_means
from log_families import FAMILIES

import budgetrl as brl
from budgetrl.experiments.dispatch import local_executor

SEEDS = range(1000, 1200)
LISTED = list(FAMILIES)[:7]
FEWER = dict.fromkeys(list(FAMILIES)[len(LISTED) :], 100)
TRIALS = ["linear", "treatments", "rules", "coupons", "retention"]
# EconML's final models: leaves and trees, or the least rows in a leaf.
FINALS = [
    ("linear", None),
    ("boosted", [4, 50]),
    ("boosted", [8, 60]),
    ("boosted", [16, 100]),
    ("forest", 100),
]


def checked(estimate, truth, practice):
    """Whether each of the intervals for reward, cost and gain holds the truth, and their relative widths."""
    low, high = np.transpose([estimate.reward_interval, estimate.cost_intervals[0], estimate.gain_interval])
    truths, scale = np.append(truth, truth[0] - practice[0]), practice[[0, 1, 0]]
    return *((low - 1e-6 * scale <= truths) & (truths <= high + 1e-6 * scale)), *((high - low) / scale)


def trial(family, seed):
    logging.getLogger("budgetrl").setLevel(logging.ERROR)
    case = FAMILIES[family](seed)
    scored = [np.nan] * 6
    if family in LISTED or seed % 8 < 4:
        scored = checked(
            brl.evaluate(case.log, case.rule, horizon=case.horizon), case.rule_truth, case.practice
        )
    try:
        fitted = brl.fit(case.log, case.horizon, case.limit)
    except brl.Infeasible:
        return *[np.nan] * 11, *scored
    reward, cost = truth = case.truth(fitted.policy)
    is_worse = reward < 0.99 * case.practice[0] if case.practice[1] <= case.limit else np.nan
    claims = fitted.verdict in ("proven", "apparent")
    claims_wrongly = claims if reward <= case.practice[0] * (1 + 1e-9) else np.nan
    outcome = cost <= 1.05 * case.limit, is_worse, reward / case.practice[0] - 1, claims, claims_wrongly
    return *checked(fitted, truth, case.practice), *outcome, *scored


def rows_of(family, trials):
    known = np.ma.masked_invalid(trials)
    means, widths = known.mean(axis=0), np.ma.median(known, axis=0)
    name, refused = family.replace("_", " "), np.isnan(trials[:, 0]).sum()

    def intervals(first):
        return [f"{means[first + i]:.1%} (±{widths[first + 3 + i] / 2:.1%})" for i in range(3)]

    worse, wrong = (f"{np.nansum(trials[:, i]):.0f} of {np.isfinite(trials[:, i]).sum()}" for i in (7, 10))
    policies = [name, f"{means[6]:.1%}", worse, f"{means[8]:+.1%}", f"{means[9]:.0%}", wrong, refused]
    return [name, *intervals(0)], policies, [name, *intervals(11)]


def coverage():
    rows = [
        rows_of(
            family,
            np.array(list(local_executor().map(trial, [family] * len(SEEDS), SEEDS[: FEWER.get(family)]))),
        )
        for family in FAMILIES
    ]
    intervals = ["logs", "reward", "cost", "gain"]
    policies = [
        "logs",
        "cost within 1.05 of the limit",
        "over 1% worse than a feasible practice",
        "mean gain",
    ]
    headers = (
        intervals,
        [*policies, "gain claimed", "claimed with no true gain", "refused as infeasible"],
        intervals,
    )
    for name, header, table in zip(
        ("log-coverage", "log-policies", "log-evaluate"), headers, zip(*rows, strict=True), strict=True
    ):
        publish(name, [header, *table])


@remembered
def econml(**job):
    return ask(job, "econml", "log_peers.py", "econml==0.17.1", "lightgbm==4.7.0")


def econml_shares(family):
    final, size = max(FINALS, key=lambda each: econml(family=family, seed=0, final=each[0], size=each[1]))
    return [econml(family=family, seed=seed, final=final, size=size) for seed in SEEDS[:3]]


def captured(family, seed):
    campaign, taken, others = log_peers.trial(family, seed)
    rows = np.arange(len(taken))
    columns = {name: each[rows] for name, each in campaign.columns.items()}
    columns |= {
        "action": np.array(campaign.actions)[taken],
        "probability": 0 * rows + 1 / len(campaign.actions),
    }
    columns |= {"reward": campaign.reward[rows, taken], "cost": campaign.cost[rows, taken]}
    fitted = brl.fit(
        brl.read_log(columns, features=list(campaign.columns)), 1, others.budget / log_peers.OTHERS
    )
    return log_peers.captured(
        others, [*map(campaign.actions.index, fitted.policy.assign(others.columns, rng=0))]
    )


def our_shares(family):
    return list(local_executor().map(captured, [family] * 3, SEEDS[:3]))


def targeting():
    shares = {family: [our_shares(family), econml_shares(family)] for family in TRIALS}
    publish("log-targeting", with_means(["family", "`fit`", "EconML"], shares))


def our_targeting():
    shares = {family: [our_shares(family)] for family in TRIALS}
    publish("log-targeting", with_means(["family", "`fit`"], shares), keep=True)


def acic_row(folder, number):
    people, known = pd.read_csv(folder / "x.csv"), pd.read_csv(folder / f"zymu_{number}.csv")
    table = people.assign(action=known.z, reward=np.where(known.z, known.y1, known.y0))
    fitted = brl.fit(brl.read_log(table, features=list(people)))
    effect, treated = known.mu1 - known.mu0, np.array(fitted.policy.assign(people, rng=0))
    gain, best = (((each - known.z) * effect).mean() for each in (treated, effect > 0))
    claim = "{:.2f} ({:.2f} to {:.2f})".format(fitted.gain, *fitted.gain_interval)
    return [number, f"{gain / best:.3f}", f"{gain:.2f}", claim, fitted.verdict]


def acic():
    package = ["uv", "pip", "install", "-q", "--no-deps", "--target", RUNS / "acic", "causallib==0.10.0"]
    subprocess.run(package, check=True)
    folder = RUNS / "acic/causallib/datasets/data/acic_challenge_2016"
    rows = local_executor().map(acic_row, [folder] * 10, range(1, 11))
    publish("log-acic", [["setting", "part of the best gain", "true gain", "estimate", "verdict"], *rows])


def small_trials():
    def row(trial):
        shares = list(local_executor().map(log_ridge.shares, *([each] * 10 for each in trial), SEEDS[:10]))
        return ["{:,} rows, {} features, of which {} matter".format(*trial), *map(cell, np.transpose(shares))]

    publish("log-ridge", [["trial", "`fit`", "ridge regressions"], *map(row, log_ridge.TRIALS)])


if __name__ == "__main__":
    run_parts(coverage, targeting, our_targeting, acic, small_trials)
