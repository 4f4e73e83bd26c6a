"""The paced learners' defaults: `python benchmarks/paced.py [model] [rover] [q] [families]`."""

import numpy as np
from common import RUNS, publish, run_parts, summaries
from families import FAMILIES

import budgetrl as brl

SUITE = list(brl.problems.SUITE)
HCQ = [
    brl.UcbHcq(bonus_scale=scale, random_ties=ties)
    for scale in (1e-2, 1e-3, 1e-4, 1e-5)
    for ties in (False, True)
]


def share(row):
    return f"{row['share']:.3f} ({row['worst_share']:.2f})"


def model():
    runs = [summaries(SUITE, ["paced-model"], 10**power, 20, "paced") for power in (3, 4, 5)]
    rows = [["problem", "10³ episodes", "10⁴", "10⁵", "policy's reward ÷ optimum", "policy's cost ÷ limit"]]
    for name, limit in brl.problems.SUITE.items():
        cells = [each[name, "paced-model"] for each in runs]
        deployed = cells[-1]["policy_reward"] / cells[-1]["benchmark"], cells[-1]["policy_cost"] / limit
        rows.append([name, *map(share, cells), *(f"{ratio:.3f}" for ratio in deployed)])
    publish("paced-model", rows)


def rover():
    """The problem on which runs differ most."""
    results = brl.compare(["mars-rover"], ["paced-model"], 10_000, 60, out=RUNS / "paced" / "60")
    shares = np.array(results["share"])
    figures = f"{shares.mean():.3f}", f"{np.median(shares):.3f}", f"{shares.min():.2f}", (shares < 0.5).sum()
    publish("rover", [["mean", "median", "worst", "seeds below 0.5"], figures])


def q():
    short = summaries(SUITE, ["paced-q"], 10**5, 10, "paced")
    long = summaries(SUITE, ["paced-q", HCQ], 10**6, 3, "paced", tuning_seeds=1)
    rows = [["problem", "paced-q, 10⁵ episodes", "paced-q, 10⁶", "tuned UCB-HCQ, 10⁶"]]
    rows += [
        [
            name,
            share(short[name, "paced-q"]),
            share(long[name, "paced-q"]),
            share(long[name, "ucb-hcq tuned"]),
        ]
        for name in SUITE
    ]
    publish("paced-q", rows)


def families():
    rows = [["family", "paced-model", "paced-q"]]
    for name, make in FAMILIES.items():
        results = brl.compare([make(seed) for seed in range(1000, 1012)], rows[0][1:], 10_000, 1)
        shares = np.reshape(results["share"], (-1, 2)).T
        rows.append([name.replace("_", " "), *(f"{each.mean():.3f} ({each.min():.2f})" for each in shares)])
    publish("families", rows)


if __name__ == "__main__":
    run_parts(model, rover, families, q)
