"""paced-model with each of its rules switched off, on the problems that the rule is there for.

`python benchmarks/ablation.py [RULE ...]` prints only those rows, and leaves the docs alone.
"""

import contextlib
import sys
from unittest import mock

import numpy as np
import traffic
from common import publish
from families import FAMILIES

import budgetrl as brl
from budgetrl.experience import changes
from budgetrl.experiments.dispatch import local_executor
from budgetrl.learners.paced import estimate, model_based, optimism, planner, priors, schedule

LIMITS = {**brl.problems.SUITE, "ad-bidding": 10}


def constant(value):
    return lambda *arguments: value


def declared_units(seen, spec):
    return 0.0, max(map(abs, spec.reward_range))


def cut_short(problem, limit, episodes, seed):
    """The agent is told of a horizon three times as long as its episodes turn out to be."""
    spec = traffic.spec_of(problem, horizon=3 * problem.horizon)
    agent, world, earned = (
        brl.Agent(spec, episodes, budget=limit * episodes, seed=seed),
        traffic.World(problem, seed),
        0,
    )
    with contextlib.suppress(brl.BudgetExhausted):
        for _ in range(episodes):
            state = world.reset()
            for step in range(problem.horizon):
                reward, cost, state, _ = world.step(step, state, agent.act(state))
                agent.observe(reward, cost, state, truncated=step + 1 == problem.horizon)
                earned += reward
    return earned / (episodes * traffic.best_under_budget(problem, limit))


def all_at_once(problem, limit, episodes, seed):
    return traffic.share_of(problem, limit, episodes, seed, at_once=episodes, cohorts=True)


def compiled(problem, limit, episodes, seed):
    """From the expected regret, which is less noisy than the reward."""
    run = brl.learn(problem, episodes, budget=limit * episodes, seed=seed)
    return 1 - run.curve["regret"][-1] / (episodes * run.benchmark)


WAYS = {"": compiled, "cut_short": cut_short, "all_at_once": all_at_once, **traffic.CONDITIONS}

# The rule's module and name, what takes its place, and (problems, episodes, seeds, condition).
RULES = [
    (optimism, "_WIDTH", 0.0, ("bandit", 10_000, 24, "")),
    (optimism, "neglect", constant(1.0), ("segments", 10_000, 24, "")),
    (optimism, "cancelling_errors", constant(1.0), ("mars-rover", 10_000, 12, "")),
    (optimism, "scarcity", constant(1.0), ("ad-bidding", 2000, 8, "")),
    (optimism, "_UNSEEN", 0.0, ("frozen-lake", 10_000, 24, "")),
    (optimism, "noisy_share", constant(1.0), ("maze", 2000, 4, "")),
    (optimism, "unseen_growth", constant(1.0), ("frozen-lake", 10_000, 24, "")),
    (optimism, "late_fading", constant(1.0), ("mars-rover", 10_000, 12, "")),
    (optimism, "untried_value", lambda known, *rest: known, ("frozen-lake-8x8", 1000, 16, "")),
    (optimism, "rival_bonuses", constant(0.0), ("river", 4000, 8, "one_long_episode")),
    (optimism, "far_prize", constant(0.0), ("river", 2000, 16, "")),
    (optimism, "jackpot", constant(0.0), ("jackpot", 10_000, 24, "")),
    (optimism, "premium_per_pair", constant(np.inf), ("maze", 2000, 4, "loose_bounds")),
    (optimism, "dearness", constant(1.0), ("hazards", 5000, 8, "loose_bounds")),
    (priors, "coin_flips", lambda visits, *rest: visits, ("tight", 300, 12, "")),
    (priors, "_ROUNDS", 0, ("mars-rover", 10_000, 12, "")),
    (priors, "posterior_tail", constant(1.0), ("bandit", 10_000, 24, "")),
    (priors, "untried_discount", constant(1.0), ("obstacle-grid", 1000, 2, "")),
    (estimate, "reward_units", declared_units, ("bandit", 10_000, 12, "loose_bounds")),
    (estimate, "part_of_bounds_used", lambda seen, worst: np.ones(1), ("hazards", 5000, 8, "loose_bounds")),
    (estimate, "funds_per_try", lambda funds, at_once: funds, ("ad-bidding", 2000, 4, "all_at_once")),
    (estimate, "stand_in_payoffs", lambda payoffs, *rest: payoffs, ("ad-bidding", 2000, 4, "all_at_once")),
    (planner, "cost_beyond_the_known", constant(np.zeros(1)), ("maze", 2000, 4, "")),
    (planner, "bounded_prices", lambda mixture, *rest: mixture.prices, ("mars-rover", 10_000, 12, "")),
    (planner, "recent_masks", constant(None), ("bandit", 10_000, 12, "flickering_masks")),
    (
        planner,
        "chance_of_going_on",
        lambda seen: np.ones(len(seen.continuing)),
        ("random", 1000, 6, "cut_short"),
    ),
    (model_based, "TAKES_TURNS", False, ("obstacle-grid", 1000, 2, "")),
    (schedule, "NEWS_GROWTH", np.inf, ("obstacle-grid", 1000, 2, "")),
    (changes, "THRESHOLD", np.inf, ("bandit", 10_000, 12, "abrupt_change")),
]


def share(job):
    rule, (name, episodes, _, way), seed = job
    problem, limit = FAMILIES[name](seed) if name in FAMILIES else (brl.problems.load(name), LIMITS[name])
    with contextlib.nullcontext() if rule is None else mock.patch.object(*RULES[rule][:3]):
        return WAYS[way](problem, limit, episodes, seed)


if __name__ == "__main__":
    pool, rows, with_all = local_executor(), [["rule", "problems", "with it", "without", "gain"]], {}
    for number, (_, name, _, trial) in enumerate(RULES):
        if sys.argv[1:] and name not in sys.argv:
            continue

        def shares(rule, trial=trial):
            return np.array(list(pool.map(share, [(rule, trial, 500 + seed) for seed in range(trial[2])])))

        if trial not in with_all:
            with_all[trial] = shares(None)
        on, off = with_all[trial], shares(number)
        where = ", ".join(
            filter(None, [trial[0], trial[3].replace("_", " "), f"{trial[1]:,} episodes, {trial[2]} seeds"])
        )
        gain = f"{(on - off).mean():.3f} ± {(on - off).std(ddof=1) / len(on) ** 0.5:.3f}"
        rows.append([f"`{name}`", where, f"{on.mean():.3f}", f"{off.mean():.3f}", gain])
        print(*rows[-1], sep="  ", flush=True)
    if not sys.argv[1:]:
        publish("ablation", rows)
