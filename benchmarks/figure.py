"""The README's figure: `uv run --group benchmarks python benchmarks/figure.py`."""

import matplotlib.pyplot as plt
import polars as pl
from common import ROOT
from paced import HCQ

import budgetrl as brl

EPISODES, SEEDS = 10_000, 20
LEARNERS = {
    "paced-model": ("paced-model", "#0072B2", "-"),
    "paced-q": ("paced-q", "#009E73", "-."),
    "UCB-HCQ as published": ("ucb-hcq", "#444444", ":"),
    "UCB-HCQ tuned": (HCQ, "#D55E00", "--"),
}

if __name__ == "__main__":
    algorithms = {name: algorithm for name, (algorithm, *_) in LEARNERS.items()}
    curves = pl.DataFrame(brl.compare(["box"], algorithms, EPISODES, SEEDS).curves)
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for name, (_, colour, dash) in LEARNERS.items():
        means = (
            curves.filter(algorithm=name)
            .group_by("episode")
            .agg(pl.mean("total_reward", "total_cost"))
            .sort("episode")
        )
        for each, column in zip(axes, ("total_reward", "total_cost"), strict=True):
            each.plot(means["episode"], means[column], dash, color=colour, label=name)
    limit = brl.problems.SUITE["box"]
    best = brl.solve(brl.problems.load("box"), limit).reward
    for each, rate, title in zip(axes, (best, limit), ("Earned", "Spent"), strict=True):
        each.plot([0, EPISODES], [0, rate * EPISODES], color="#CCCCCC", lw=5, zorder=0, label="the optimum")
        each.set(title=f"{title} on box, mean of {SEEDS} seeds", xlabel="episodes")
    axes[0].legend()
    figure.savefig(ROOT / "docs" / "images" / "headline.png", dpi=90)
