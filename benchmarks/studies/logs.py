"""`fit` and `evaluate` on logs whose truth is known."""

import logging

import numpy as np
import pandas as pd

import budgetrl as brl
from benchmarks.peers.logs import acic_folder, econml, ridge
from benchmarks.problems.logs import FAMILIES
from benchmarks.problems.trials import OTHERS, campaign_trial, captured, linear_trial
from benchmarks.runner import cell, measurement, over_seeds, sized, summary, table, with_means

LISTED, FEATURES = "fit, listed", "fit, features"
LISTED_FAMILIES = list(FAMILIES)[:7]
SEEDS = range(1000, 1200)
FIGURES = "reward", "cost", "gain"
CAMPAIGNS = "linear", "treatments", "rules", "coupons", "retention"
# EconML's final models: leaves and trees, or the least rows in a leaf.
FINALS = ("linear", None), ("boosted", [4, 50]), ("boosted", [8, 60]), ("boosted", [16, 100]), ("forest", 100)
# Rows, features, and how many of those change the effect.
SMALL_TRIALS = (200, 20, 3), (200, 20, 20), (500, 50, 5), (500, 50, 50), (1000, 30, 10)


def checked(estimate, truth, practice):
    """Whether each of the intervals for reward, cost and gain holds the truth, and their relative widths."""
    low, high = np.transpose([estimate.reward_interval, estimate.cost_intervals[0], estimate.gain_interval])
    truths, scale = np.append(truth, truth[0] - practice[0]), practice[[0, 1, 0]]
    return *((low - 1e-6 * scale <= truths) & (truths <= high + 1e-6 * scale)), *((high - low) / scale)


def trial(family, seed):
    logging.getLogger("budgetrl").setLevel(logging.ERROR)
    case = FAMILIES[family](seed)
    scored = [np.nan] * 6
    if family in LISTED_FAMILIES or seed % 8 < 4:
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


def intervals(trials):
    """From the columns that `checked` gives."""
    trials = trials[~np.isnan(trials[:, 0])]
    held, widths = trials[:, :3].mean(axis=0), np.median(trials[:, 3:], axis=0)
    return {"logs": len(trials), "held": held, "half_widths": widths / 2}


def on_family(family, logs):
    trials = over_seeds(trial, SEEDS[:logs], family)
    kept, worse, gain, claims, wrong = trials[:, 6:11].T
    return {
        "fit": intervals(trials[:, :6]),
        "evaluate": intervals(trials[:, 11:]),
        "kept_limit": np.nanmean(kept),
        "worse": [int(np.nansum(worse)), np.isfinite(worse).sum()],
        "gain": np.nanmean(gain),
        "claimed": np.nanmean(claims),
        "claimed_wrongly": [int(np.nansum(wrong)), np.isfinite(wrong).sum()],
        "refused": np.isnan(kept).sum(),
    }


@measurement(LISTED)
def on_listed(family):
    return on_family(family, 200)


@measurement(FEATURES)
def on_features(family):
    return on_family(family, 100)


def families():
    for family in FAMILIES:
        yield family.replace("_", " "), (on_listed if family in LISTED_FAMILIES else on_features)(family)


def coverage_rows(call):
    yield "logs", "number", *FIGURES
    for name, figures in families():
        pairs = zip(figures[call]["held"], figures[call]["half_widths"], strict=True)
        yield name, figures[call]["logs"], *(f"{held:.1%} (±{half:.1%})" for held, half in pairs)


@table("log-coverage")
def coverage_table():
    return coverage_rows("fit")


@table("log-evaluate")
def evaluate_table():
    return coverage_rows("evaluate")


@table("log-policies")
def policies_table():
    safety = "cost within 1.05 of the limit", "over 1% worse than a feasible practice"
    yield "logs", *safety, "mean gain", "gain claimed", "claimed with no true gain", "refused as infeasible"
    cells = "{kept_limit:.1%}|{worse[0]} of {worse[1]}|{gain:+.1%}|{claimed:.0%}|"
    cells += "{claimed_wrongly[0]} of {claimed_wrongly[1]}|{refused}"
    for name, figures in families():
        yield name, *cells.format(**figures).split("|")


def targeted(family, seed):
    campaign, taken, others = campaign_trial(family, sized(100_000, 1000), seed)
    rows, actions = np.arange(len(taken)), campaign.actions
    columns = {name: each[rows] for name, each in campaign.columns.items()}
    columns |= {"action": np.array(actions)[taken], "probability": 0 * rows + 1 / len(actions)}
    columns |= {"reward": campaign.reward[rows, taken], "cost": campaign.cost[rows, taken]}
    policy = brl.fit(brl.read_log(columns, features=list(campaign.columns)), 1, others.budget / OTHERS).policy
    return captured(others, [*map(actions.index, policy.assign(others.columns, rng=0))])


@measurement(FEATURES)
def targeting(family):
    return summary(over_seeds(targeted, SEEDS[:3], family))


@measurement()
def econml_targeting(family):
    rows = sized(100_000, 1000)
    final = max(FINALS, key=lambda each: econml(family, rows, 0, *each))
    return summary([econml(family, rows, seed, *final) for seed in SEEDS[:3]])


@table("log-targeting")
def targeting_table():
    shares = {family: [targeting(family), econml_targeting(family)] for family in CAMPAIGNS}
    return with_means(["family", "`fit`", "EconML"], shares)


@measurement(FEATURES)
def acic(setting):
    folder, rows = acic_folder(), sized(None, 300)
    people, known = (pd.read_csv(f"{folder}/{name}.csv", nrows=rows) for name in ("x", f"zymu_{setting}"))
    log = people.assign(action=known.z, reward=np.where(known.z, known.y1, known.y0))
    fitted = brl.fit(brl.read_log(log, features=list(people)))
    effect, treated = known.mu1 - known.mu0, np.array(fitted.policy.assign(people, rng=0))
    gain, best = (((each - known.z) * effect).mean() for each in (treated, effect > 0))
    claim = {"estimate": fitted.gain, "interval": fitted.gain_interval, "verdict": fitted.verdict}
    return {"share": gain / best, "gain": gain, **claim}


@table("log-acic")
def acic_table():
    yield "setting", "part of the best gain", "true gain", "estimate", "verdict"
    cells = "{share:.3f}|{gain:.2f}|{estimate:.2f} ({interval[0]:.2f} to {interval[1]:.2f})|{verdict}"
    for setting in range(1, 11):
        yield setting, *cells.format(**acic(setting)).split("|")


def gain_over_coin(treated, effects):
    """As a part of the best."""
    return (treated - 0.5) @ effects / (abs(effects).sum() / 2)


def small_trial(rows, features, relevant, seed):
    x, action, reward, others, effects = linear_trial(rows, features, relevant, seed)
    names = [f"x{j}" for j in range(features)]
    log = dict(zip(names, x.T, strict=True)) | {"action": action, "reward": reward}
    policy = brl.fit(brl.read_log(log, features=names, randomized=True)).policy
    return gain_over_coin(np.array(policy.assign(dict(zip(names, others.T, strict=True)), 0), int), effects)


@measurement(FEATURES)
def on_small_trials(*size):
    return summary(over_seeds(small_trial, SEEDS[:10], *size))


@measurement()
def ridge_on_small_trials(*size):
    def share(x, action, reward, others, effects):
        untreated, treated = (ridge(x[action == each], reward[action == each])(others) for each in (0, 1))
        return gain_over_coin(treated > untreated, effects)

    return summary([share(*linear_trial(*size, seed)) for seed in SEEDS[:10]])


@table("log-ridge")
def ridge_table():
    yield "trial", "`fit`", "ridge regressions"
    for size in SMALL_TRIALS:
        name = "{:,} rows, {} features, of which {} matter".format(*size)
        yield name, cell(on_small_trials(*size)), cell(ridge_on_small_trials(*size))
