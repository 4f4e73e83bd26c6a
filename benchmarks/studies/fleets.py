"""Fleets, with the model known and unknown."""

import numpy as np
import polars as pl

import budgetrl as brl
from benchmarks.problems import fleets
from benchmarks.problems.fleets import FLEETS, share
from benchmarks.runner import measurement, over_seeds, sized, summary, table, with_means
from benchmarks.timing import duration, seconds, seconds_each

SEEDS, TUNING_SEEDS = range(1000, 1008), range(3)
PRIORS = 0.1, 1, 10
SOURCE = ["src/budgetrl/planning", "src/budgetrl/learners", "src/budgetrl/agent"]


def problem_of(fleet):
    costs, start = np.tile(fleet.costs, (len(fleet.moves), 1)), fleet.units / fleet.units.sum()
    return brl.Problem.from_arrays(fleet.moves, fleet.rewards, costs, len(fleet.capacity), start)


def planned(fleet):
    policy = brl.solve(problem_of(fleet), units=fleet.units, step_budget=fleet.capacity).policy
    return lambda step, states: policy.assign({"state": states, "step": 0 * states + step}, step)


def learning(fleet, seed):
    (states, actions, _), units = fleet.moves.shape, np.arange(fleet.units.sum())
    bounds = (0, fleet.rewards.max()), fleet.costs.max()
    spec = brl.Spec(states, actions, len(fleet.capacity), *bounds, action_max_costs=fleet.costs)
    agent = brl.Agent(spec, len(units), step_budget=fleet.capacity, seed=seed)

    def tell(_, actions, rewards, reached):
        agent.observe_all(
            {"id": units, "reward": rewards, "cost": fleet.costs[actions], "next_state": reached}
        )

    return lambda _, states: agent.act_all({"id": units, "state": states}), tell


RULES = {"`solve`": planned, "Whittle's index": fleets.whittle, "myopic": fleets.myopic}


def known(rule, family, seed):
    return share(fleet := FLEETS[family](seed), RULES[rule](fleet), seed)


def unknown(prior, family, seed):
    fleet = FLEETS[family](seed)
    decide, tell = learning(fleet, seed) if prior is None else fleets.on_the_posterior_mean(fleet, prior)
    return share(fleet, decide, seed, tell)


@measurement(paths=SOURCE)
def with_the_model(rule, family):
    return summary(over_seeds(known, SEEDS, rule, family))


@measurement(paths=SOURCE)
def without_the_model(family):
    return summary(over_seeds(unknown, SEEDS, None, family))


@measurement()
def posterior_mean(family):
    prior = max(PRIORS, key=lambda each: over_seeds(unknown, TUNING_SEEDS, each, family).mean())
    return summary(over_seeds(unknown, SEEDS, prior, family))


@table("fleets-known")
def known_table():
    return with_means(
        ["family", *RULES], {name: [with_the_model(each, name) for each in RULES] for name in FLEETS}
    )


@table("fleets-unknown")
def unknown_table():
    rows = {name: [without_the_model(name), posterior_mean(name)] for name in FLEETS}
    return with_means(["family", "`Agent`", "solving again on the posterior mean"], rows)


@measurement(paths=SOURCE)
def speed(family):
    fleet = FLEETS[family](SEEDS[0])
    problem, times = problem_of(fleet), sized(10**6, 10**4) // fleet.units.sum()

    def solved(scale=1):
        return brl.solve(problem, units=scale * fleet.units, step_budget=scale * fleet.capacity)

    ours, simplex, interior = seconds_each(
        solved, lambda: fleets.program(fleet), lambda: fleets.program(fleet, method="highs-ipm")
    )
    states, policy = np.arange(len(fleet.units)).repeat(times * fleet.units), solved(times).policy
    units = pl.DataFrame({"state": states, "step": 0 * states})
    error, step = abs(solved().reward / fleets.bound(fleet) - 1), seconds(lambda: policy.assign(units, 0))
    return {"error": error, "seconds": [ours, simplex, interior, step]}


@table("fleets-speed")
def speed_table():
    yield (
        "family",
        "the bound's relative error",
        "`solve`",
        "HiGHS",
        "HiGHS, interior point",
        "a step for 10⁶ units",
    )
    for name in FLEETS:
        found = speed(name)
        yield name.replace("_", " "), f"{found['error']:.0e}", *map(duration, found["seconds"])
