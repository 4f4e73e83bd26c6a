"""paced-model with each of its rules switched off, on the problems that the rule is there for."""

import contextlib
import functools
import pkgutil
from unittest import mock

import numpy as np

import budgetrl as brl
from benchmarks.problems import traffic
from benchmarks.problems.listed import FAMILIES, shuffled_hazards
from benchmarks.runner import measurement, over_seeds, sized, summary, table

LIMITS = {**brl.problems.SUITE, "ad-bidding": 10}


def constant(value):
    return lambda *arguments: value


def declared_units(seen, spec):
    return 0.0, max(map(abs, spec.reward_range))


def crowd(seed):
    """Far more kinds of customer than requests. A small offer sells more than none, and a large one a little
    more still."""
    states, offer = np.divmod(np.arange(60_000), 3)
    reward = np.random.default_rng(seed).uniform(0, 0.2, len(states)) + np.array([0, 0.6, 0.8])[offer]
    rows = {"state": states, "action": offer, "next_state": states, "probability": 1 + 0 * offer}
    rows |= {"reward": reward, "cost": np.array([0, 0.3, 1])[offer]}
    return brl.read_problem(rows, 1, np.full(20_000, 1 / 20_000)), 0.45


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


def shifted_rewards(problem, limit, episodes, seed):
    """100 is added to every reward, and taken off again for the score."""
    shifted = traffic.rebuilt(problem, change=lambda rows: {**rows, "reward": rows["reward"] + 100})
    run = brl.learn(shifted, episodes, cost_limit=limit, seed=seed)
    return (run.total_reward / episodes - 100 * problem.horizon) / brl.solve(problem, limit).reward


def no_bounds_by_action(problem, limit, episodes, seed):
    problem.spec.action_max_costs = None
    return compiled(problem, limit, episodes, seed)


def compiled(problem, limit, episodes, seed):
    """From the expected regret, which is less noisy than the reward."""
    run = brl.learn(problem, episodes, budget=limit * episodes, seed=seed)
    return 1 - run.curve["regret"][-1] / (episodes * run.benchmark)


WAYS = {
    "": compiled,
    "no_bounds_by_action": no_bounds_by_action,
    "cut_short": cut_short,
    "shifted_rewards": shifted_rewards,
    **traffic.CONDITIONS,
}


def replaced(place, stand_in):
    """`place` is a dotted name within the learner's package, or within budgetrl if it starts with a dot."""
    return lambda: mock.patch(full_name(place), stand_in)


def altered(place, change):
    """Passes the function's result through `change`."""

    def patch():
        original = pkgutil.resolve_name(full_name(place))
        return mock.patch(full_name(place), lambda *given, **named: change(original(*given, **named)))

    return patch


def full_name(place):
    return ("budgetrl" if place.startswith(".") else "budgetrl.learners.paced_model.") + place


def rule(place, stand_in, *trial):
    return f"`{place.rpartition('.')[2]}`", replaced(place, stand_in), trial


# Compiled rules cannot be patched, so they are switched off through the state that they read.
NO_TURNS = altered("optimism.worth_a_turn", lambda flags: flags & False)
NO_PROBING = altered("optimism.most_pending", lambda most: most + 1e18)
ALL_FORESEEN = altered(
    "learner.PacedModelState.following", lambda new: new._replace(unforeseen=np.full(1, -np.inf))
)
NO_ALARMS = altered(".models.changes.Watch.over", lambda watch: watch._replace(alarms=watch.alarms + np.inf))
NEVER_CUT = altered("learner.summary_with", lambda seen: seen._replace(continuing=seen.continuing**0))

# The rule's name, the patch that switches it off, and (problems, episodes, seeds, condition).
RULES = [
    (
        "the pool of shifts",
        altered(".models.successors.pools_of", lambda pools: pools[1:]),
        ("hazards", 2000, 6, ""),
    ),
    (
        "the state entered",
        replaced(".models.posterior._Entries.explain", constant(None)),
        ("hazards", 2000, 6, ""),
    ),
    (
        "pairs that slip",
        altered(".models.successors._Slips.evidence", lambda found: (found[0], found[1] - 1e3)),
        ("shuffled hazards", 10_000, 10, ""),
    ),
    rule("optimism.WIDTH", 0.0, "bandit", 10_000, 24, ""),
    rule("optimism.retries", constant(0.0), "bandit", 10_000, 24, ""),
    rule("optimism.neglect", constant(1.0), "segments", 10_000, 16, ""),
    rule("optimism.cancelling", constant(1.0), "mars-rover", 2000, 8, ""),
    rule("optimism.prize", constant(0.0), "jackpot", 10_000, 16, ""),
    rule("optimism._PREMIUM", np.inf, "maze", 1000, 3, "loose_bounds"),
    rule("optimism.bounded_prices", lambda mixture, *rest: mixture.prices, "mars-rover", 2000, 8, ""),
    rule("estimate.with_new_starts", lambda starts, available: starts, "crowd", 2000, 4, ""),
    rule("estimate.reward_units", declared_units, "random", 2000, 6, "shifted_rewards"),
    rule("estimate.part_of_bounds_used", constant(np.ones(1)), "frozen-lake", 2000, 10, "loose_bounds"),
    rule("remaining.recent_masks", constant(None), "bandit", 5000, 12, "flickering_masks"),
    ("`continuing`", NEVER_CUT, ("random", 1000, 6, "cut_short")),
    ("`worth_a_turn`", NO_TURNS, ("obstacle-grid", 1000, 2, "")),
    ("`most_pending`", NO_PROBING, ("hazards", 10_000, 4, "cohorts")),
    ("`unforeseen` steps", ALL_FORESEEN, ("hazards", 2000, 6, "")),
    ("the test for change", NO_ALARMS, ("bandit", 10_000, 12, "abrupt_change")),
]


BY_NAME = {label.replace("`", ""): (patch, trial) for label, patch, trial in RULES}


def share(without, trial, seed):
    name, episodes, _, way = trial
    makers = {**FAMILIES, "crowd": crowd, "shuffled hazards": shuffled_hazards}
    problem, limit = makers[name](seed) if name in makers else (brl.problems.load(name), LIMITS[name])
    with BY_NAME[without][0]() if without else contextlib.nullcontext():
        return WAYS[way](problem, limit, sized(episodes, 100), seed)


@functools.cache
def shares(without, trial):
    return over_seeds(share, range(500, 500 + trial[2]), without, trial)


@measurement("learn, paced-model", "traffic, listed")
def gain_of(name):
    on, off = (shares(without, BY_NAME[name][1]) for without in (None, name))
    return {"with": on.mean(), "without": off.mean(), "gain": summary(on - off)}


@table("ablation")
def ablation_table():
    yield "rule", "problems", "with it", "without", "gain"
    for label, _, (problems, episodes, seeds, way) in RULES:
        where = filter(None, [problems, way.replace("_", " "), f"{episodes:,} episodes, {seeds} seeds"])
        figures = gain_of(label.replace("`", ""))
        cells = "{with:.3f}", "{without:.3f}", "{gain[mean]:.3f} ± {gain[error]:.3f}"
        yield label, ", ".join(where), *(each.format(**figures) for each in cells)
