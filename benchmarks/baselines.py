"""All ten learners on the suite at 10⁴ episodes, at their authors' constants and tuned."""

from common import publish, summaries

import budgetrl as brl

SEEDS, TUNING_SEEDS = 5, 1


def learners(gap):
    """Each baseline's defaults, and six settings to choose from. Planners wait `gap` between plans."""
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
        brl.ConRl(replan_gap=gap): [
            brl.ConRl(bonus=b, replan_gap=gap) for b in (1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1)
        ],
        brl.OptCmdp(replan_gap=gap): [brl.OptCmdp(radius_scale=radius, replan_gap=gap) for radius in radii],
        brl.Dope(replan_gap=gap): [brl.Dope(radius_scale=radius / 100, replan_gap=gap) for radius in radii],
        brl.Psrl(replan_gap=gap): [
            brl.Psrl(prior=p, eta=eta, replan_gap=gap) for p in (0.1, 0.003) for eta in (0.1, 0.01, 0.001)
        ],
    }
    listed = {"paced-model": "paced-model", "paced-q": "paced-q"}
    for default, grid in baselines.items():
        listed |= {default.name: default, f"{default.name} tuned": grid}
    return listed


if __name__ == "__main__":
    suite, cells = list(brl.problems.SUITE), {}
    for problems, gap in ((suite[:-1], 0.05), (suite[-1:], 0.3)):
        cells |= summaries(problems, learners(gap), 10_000, SEEDS, "baselines", tuning_seeds=TUNING_SEEDS)

    def table(figure, digits, unit=lambda name: 1):
        def shown(name, row):
            if not row["runs"]:
                return "failed"
            return f"{row[figure] / unit(name):.{digits}f} ± {row[figure + '_ci'] / unit(name):.{digits}f}"

        return [
            ["learner", *suite],
            *([each, *(shown(name, cells[name, each]) for name in suite)] for each in learners(0)),
        ]

    publish("baseline-share", table("share", 3))
    publish(
        "baseline-violation", table("strict_violation", 2, lambda name: 10_000 * brl.problems.SUITE[name])
    )
    publish("baseline-time", table("seconds", 2))
