"""The thesis's figures and theorems, checked with the product's own learners."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
from common import ROOT, publish
from helpers import arms

import budgetrl as brl
from budgetrl.learners.task import make_task
from budgetrl.learners.thesis.formulas import step_size
from budgetrl.planning.dynamics import dynamics_of
from budgetrl.planning.induction import best_response
from budgetrl.simulation.runners import ProblemRunner

SEEDS = 1000


def figures(horizon=10, last=1000):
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


def runner(problem, algorithm, episodes, limit=None, seed=0):
    return ProblemRunner(problem, make_task(problem.spec, episodes, cost_limit=limit, seed=seed), algorithm)


def scq_failures(scale, episodes=300, price=0.5):
    """Seeds on which F falls below F*, and on which it passes Theorem 1's upper bound, in any episode."""
    rng, horizon = np.random.default_rng(0), 3
    moves, payoffs = rng.dirichlet(np.ones(3), (3, 2)), rng.random((2, 3, 2))
    rewards, costs = (each / each.max() for each in payoffs)
    problem = brl.Problem.from_arrays(moves, rewards, costs, horizon, 0)
    best_states = best_response(dynamics_of(problem), 1, np.array([price]))[1]
    best = rewards - price * costs + np.einsum("sat,ht->hsa", moves, best_states[1:])
    failures = np.zeros(2, int)
    for seed in range(SEEDS):
        run = runner(problem, brl.UcbScq(price=price, bonus_scale=scale), episodes, seed=seed)
        tables, inherited, failed = run.learner, np.zeros(best.shape), np.zeros(2, bool)
        for episode in range(episodes):
            visits, later_errors = tables.visits.copy(), tables.w - best_states
            run.advance(episode + 1)
            path = np.argwhere(tables.visits > visits)
            for (h, s, a), reached in zip(path, [*path[1:, 1], 0], strict=True):
                inherited[h, s, a] += step_size(tables.visits[h, s, a], tables.beta, 1) * (
                    later_errors[h + 1, reached] - inherited[h, s, a]
                )
            bound = np.where(
                tables.visits,
                inherited + 3 * tables.bonus / np.sqrt(np.maximum(tables.visits, 1)),
                2 * horizon,
            )
            failed |= [(tables.f < best - 1e-9).any(), (tables.f - best > bound + 1e-9).any()]
        failures += failed
    return failures


def first_episode(run, failed, every=1):
    for episode in range(every, run.task.episodes + 1, every):
        run.advance(episode)
        if failed(run.learner):
            return episode
    return None


def theorem_1():
    rows = [["claim", "case", "result"]]
    for scale in (1, 1e-3):
        low, high = scq_failures(scale)
        case = f"3 states, H = 3, 300 episodes, `bonus_scale={scale:g}`"
        rows += [
            ["SCQ: F ≥ F*", case, f"fails on {low} of {SEEDS:,} seeds"],
            ["SCQ: upper bound", case, f"fails on {high} of {SEEDS:,} seeds"],
        ]

    run = runner(arms((0, 0), (1, 1), horizon=2), brl.UcbHcq(), 10_000, 0.5)
    episode = first_episode(run, lambda tables: (tables.q < [[[1, 2]], [[0, 1]]]).any())
    rows.append(
        [
            "HCQ: Q ≥ Q*",
            "one state, H = 2, actions (0, 0) and (1, 1), γB = 0.5",
            f"fails from episode {episode:,}",
        ]
    )

    rare = brl.Problem.from_arrays([[[0.99, 0.01]], [[0, 1]]], [[1], [1]], [[0], [1]], 2, 0)
    runs = (runner(rare, brl.UcbHcq(), 10_000, 0.02, seed) for seed in range(SEEDS))
    count = sum(
        first_episode(run, lambda tables: tables.p[0, 0, 0, 0] > 0.01, 10) is not None for run in runs
    )
    rows.append(
        [
            "HCQ: P ≤ P*",
            "H = 2, a 1% chance of a state that costs 1, γB = 0.02",
            f"fails on {count} of {SEEDS:,} seeds",
        ]
    )
    publish("theorem-1", rows)


def theorem_2(episodes=10**8):
    problem = brl.problems.load("media-streaming", horizon=5)
    run, rows, last = (
        runner(problem, brl.UcbScq(price=0.5), episodes),
        [["episodes", "priced regret", "slope", "÷ √(H⁴SATι)"]],
        None,
    )
    for power in range(2, 9):
        run.advance(10**power)
        regret = run.measure(10**power)["priced_regret"]
        bound = np.sqrt(5**4 * 20 * 5 * 10**power * np.log(20 * 5 * episodes / 0.05))
        rows.append(
            [
                f"{10**power:,}",
                f"{regret:,.0f}",
                f"{np.log10(regret / last):.2f}" if last else "",
                f"{regret / bound:.3f}",
            ]
        )
        last = regret
    publish("theorem-2", rows)


def bonus_sizes():
    problem, rows = brl.problems.load("frozen-lake"), [["`bonus_scale`", "exact value of the greedy policy"]]
    for scale in (1, 1e-4):
        value = brl.evaluate(
            problem, brl.learn(problem, 10**6, algorithm=brl.UcbScq(price=1, bonus_scale=scale)).policy
        )
        rows.append([f"{scale:g}", f"{value.reward - value.costs[0]:.4f}"])
    publish("scq-bonus", rows)


if __name__ == "__main__":
    subprocess.run([sys.executable, "-m", "pytest", "-n0", ROOT / "tests" / "test_thesis.py"], check=True)
    figures()
    bonus_sizes()
    theorem_1()
    theorem_2()
