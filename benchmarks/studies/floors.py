"""Bidding to a least return, and to a quota within a budget."""

import functools

import numpy as np

import budgetrl as brl
from benchmarks.peers import bidder, tuned
from benchmarks.problems import auctions
from benchmarks.problems.auctions import BIDS
from benchmarks.problems.playing import features_of, rows_of
from benchmarks.runner import measurement, over_seeds, sized, summary
from benchmarks.studies.decisions import Row, job

SEEDS, TUNING_SEEDS = range(1000, 1004), range(2)


@functools.cache
def problem(family, seed):
    made = getattr(auctions, family)(seed, sized(10_000, 400))
    return made, auctions.optimum(made)


def bids_of_agent(made, seed):
    """All that the user's code does."""
    bounds = {"money": BIDS, "won": 1.0 * (BIDS > 0)}
    most = {name: each.max() for name, each in bounds.items()}
    spec = brl.Spec(
        features_of(made.columns), len(BIDS), 1, (0, made.value.max()), most, action_max_costs=bounds
    )
    if made.min_return:
        targets = {"min_return": {"money": made.min_return}}
    else:
        targets = {"budget": {"money": made.budget}, "quota": {"won": made.quota}}
    agent, actions = brl.Agent(spec, len(made.price), seed=seed, **targets), []
    for row, state in enumerate(rows_of(made.columns)):
        actions.append(agent.act(state))
        value, *costs = made.outcomes(row, actions[-1]).tolist()
        agent.observe(value, costs, None)
    return np.array(actions)


def score(family, seed, actions):
    """The share of the optimum in expected value, and the part of its target that the run really reached."""
    (made, best), rows = problem(family, seed), np.arange(len(actions))
    value, money, wins = made.outcomes(rows, actions).sum(axis=1)
    assert money <= made.budget
    reached = value / money / made.min_return if made.min_return else wins / made.quota
    return made.means[0, rows, actions].sum() / best, reached


def by_agent(family, seed):
    return score(family, seed, bids_of_agent(problem(family, seed)[0], seed))


def by_script(family, settings, seed):
    return score(family, seed, bidder.bid(problem(family, seed)[0], seed, **dict(settings)))


def summaries(scores):
    return {"share": summary(scores[:, 0]), "reached": summary(scores[:, 1])}


@measurement(
    paths=["src/budgetrl/agent/floors.py", "src/budgetrl/learners/features", "src/budgetrl/regression"]
)
def ours(family):
    return summaries(over_seeds(by_agent, SEEDS, family))


@measurement()
def script(family):
    @functools.cache
    def worth(settings):
        """Each 1% by which it misses its target costs as much as 2% of the share."""
        shares, reached = over_seeds(by_script, TUNING_SEEDS, family, settings).T
        return (shares - 2 * (1 - reached).clip(0)).mean()

    best = tuned(bidder.SETTINGS, sized(lambda settings: worth(tuple(settings.items())), lambda settings: 0))
    return summaries(over_seeds(by_script, SEEDS, family, best)) | {"settings": best}


def row(family, target):
    sides = ours(family), script(family)
    reached = (
        f"{each['reached']['lowest']:.1%} to {each['reached']['highest']:.1%} of the {target}"
        for each in sides
    )
    return Row(*(each["share"] for each in sides), *reached)


@job(2, "Bidding with value ÷ cost at least 4")
def with_a_return():
    return row("with_a_return", "return")


@job(3, "Bidding that must win 45% of auctions")
def with_a_quota():
    return row("with_a_quota", "quota")
