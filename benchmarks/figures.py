"""Draws the docs' pictures: `uv run --group benchmarks python -m benchmarks.figures`."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

import budgetrl as brl
from benchmarks import ROOT
from benchmarks.studies.paced import HCQ
from budgetrl.learners.thesis.formulas import step_size

EPISODES, SEEDS = 10_000, 20
LEARNERS = {
    "paced-model": ("paced-model", "#0072B2", "-"),
    "paced-q": ("paced-q", "#009E73", "-."),
    "UCB-HCQ as published": ("ucb-hcq", "#444444", ":"),
    "UCB-HCQ tuned": (HCQ, "#D55E00", "--"),
}


def learning_curves():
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


def step_sizes(horizon=10, last=1000):
    schedules = {
        "1/t": lambda t: 1 / t,
        "(4.5), ω = 1": lambda t: step_size(t, 1 / (horizon + 1), 1),
        "(4.6), β = 1/2H, ω = 0.7": lambda t: step_size(t, 1 / (2 * horizon), 0.7),
        "(4.7), the default": lambda t: step_size(t, 1 / (2 * horizon), 1),
    }
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    visits, styles = (
        np.arange(1, last + 1),
        [("#444444", ":"), ("#E69F00", "--"), ("#009E73", "-."), ("#0072B2", "-")],
    )
    for (name, schedule), (colour, dash) in zip(schedules.items(), styles, strict=True):
        alphas = np.array([schedule(t) for t in visits])
        left.plot(visits, alphas, dash, color=colour, label=name)
        right.plot(visits, alphas * np.append(np.cumprod(1 - alphas[:0:-1])[::-1], 1), dash, color=colour)
    left.set(title="Step sizes", xlabel="visit t", ylabel="α", xscale="log")
    right.set(title=f"Weight of each sample after {last:,} visits", xlabel="visit i", ylabel="weight")
    left.legend()
    figure.savefig(ROOT / "docs" / "images" / "step-sizes.png", dpi=90)


if __name__ == "__main__":
    learning_curves()
    step_sizes()
