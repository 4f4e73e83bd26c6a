"""All ten learners on the suite at 10⁴ episodes, at their authors' constants and tuned.

`python benchmarks/baselines.py [LEARNER ...]` runs only those, and keeps the other rows.
"""

import sys
from dataclasses import replace

from common import publish, summaries

import budgetrl as brl

SEEDS, TUNING_SEEDS = 5, 1
# `replan_gap` where a run on the authors' schedule would take over a minute.
GAPS = {
    "icu-sepsis": dict.fromkeys(["conrl", "opt-cmdp", "dope", "psrl"], 0.03),
    "obstacle-grid": {"psrl": 0.005},
}


def learners(gaps):
    """Each baseline's defaults, and six settings to choose from."""
    scales, radii = (1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6), (1e-2, 1e-3, 1e-4, 1e-5, 1e-7, 1e-9)
    baselines = {
        brl.UcbScq(): [brl.UcbScq(bonus_scale=scale) for scale in scales],
        brl.UcbHcq(): [brl.UcbHcq(bonus_scale=scale) for scale in scales],
        brl.EpsGreedy(): [
            brl.EpsGreedy(epsilon=e, price_step=step) for e in (0.02, 0.2) for step in (0.01, 0.1, 1)
        ],
        brl.TripleQ(): [
            brl.TripleQ(bonus=bonus, eta=eta) for bonus in (0.2, 0.002) for eta in (None, 0.5, 0.05)
        ],
        brl.ConRl(): [brl.ConRl(bonus=b) for b in (1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1)],
        brl.OptCmdp(): [brl.OptCmdp(radius_scale=radius) for radius in radii],
        brl.Dope(): [brl.Dope(radius_scale=radius / 100) for radius in radii],
        brl.Psrl(): [brl.Psrl(prior=p, eta=eta) for p in (0.1, 0.003) for eta in (0.1, 0.01, 0.001)],
    }
    listed = {"paced-model": "paced-model", "paced-q": "paced-q"}
    for default, grid in baselines.items():
        if default.name in gaps:
            default, *grid = (replace(each, replan_gap=gaps[default.name]) for each in (default, *grid))
        listed |= {default.name: default, f"{default.name} tuned": grid}
    return listed


if __name__ == "__main__":
    suite, cells = list(brl.problems.SUITE), {}
    chosen = sys.argv[1:] or list(learners({}))
    for name in suite:
        listed = {each: grid for each, grid in learners(GAPS.get(name, {})).items() if each in chosen}
        cells |= summaries([name], listed, 10_000, SEEDS, f"baselines/{name}", tuning_seeds=TUNING_SEEDS)

    def table(figure, digits, unit=lambda name: 1):
        def shown(name, row):
            if not row["runs"]:
                return "failed"
            return f"{row[figure] / unit(name):.{digits}f} ± {row[figure + '_ci'] / unit(name):.{digits}f}"

        return [
            ["learner", *suite],
            *([each, *(shown(name, cells[name, each]) for name in suite)] for each in chosen),
        ]

    publish("baseline-share", table("share", 3), keep=True)
    publish(
        "baseline-violation",
        table("strict_violation", 2, lambda name: 10_000 * brl.problems.SUITE[name]),
        keep=True,
    )
    publish("baseline-time", table("seconds", 2), keep=True)
