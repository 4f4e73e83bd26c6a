"""Going live beside a rule: the floor, its price, the gain's interval, and a warm start from the rule's log.

The truth of a run is the sum of the expected rewards of the actions that it took, less that of the rule's.
"""

import numpy as np

import budgetrl as brl
from benchmarks.problems.campaigns import share
from benchmarks.problems.launches import DAYS, FAMILIES, RULES, heavy_tailed, play, split, turned, world
from benchmarks.runner import measurement, over_seeds, sized, table

SEEDS = range(700, 705)
TRACES = "traffic, features, one step", "traffic, listed"


def gains_of(live, taken):
    return live.expected(taken) - live.expected(live.rule[: len(taken)])


def guarded_run(family, rule, turns, seed):
    """The least ratio of the reward so far to the rule's, and the learner's part of the episodes."""
    live = world(family, seed, RULES[rule], sized(12_000, 300))
    live = turned(live) if turns else live
    taken, _, _ = play(live, seed, max_loss=0.05)
    ratios = live.expected(taken).cumsum() / live.expected(live.rule).cumsum().clip(1e-100)
    return ratios[live.expected(live.rule).cumsum() > 0].min(), (taken != live.rule).mean()


@measurement(*TRACES)
def floor(family, rule, turns):
    lowest, departed = over_seeds(guarded_run, SEEDS, family, rule, turns).T
    return {"lowest": lowest, "departed": departed}


@table("launch-floor")
def floor_table():
    yield "rule", "world", "runs in which it held", "lowest ratio to the rule", "actions unlike the rule's"
    for rule in RULES:
        for turns in (False, True):
            runs = [floor(family, rule, turns) for family in FAMILIES]
            lowest, departed = (np.ravel([each[name] for each in runs]) for name in ("lowest", "departed"))
            held = f"{np.count_nonzero(lowest >= 0.95)} of {len(lowest)}"
            yield rule, "turns" if turns else "steady", held, f"{lowest.min():.3f}", f"{departed.mean():.0%}"


@measurement(*TRACES)
def price(family, rule):
    live = world(family, SEEDS[0], RULES[rule], sized(100_000, 300))
    guarded, free = (
        gains_of(live, play(live, SEEDS[0], **terms)[0]).sum() for terms in ({"max_loss": 0.05}, {})
    )
    campaign = live.campaign
    spread = np.ptp(campaign.reward_range) / live.expected(live.rule).mean()
    return {"kept": guarded / free, "rule": share(campaign, live.rule), "range": spread}


@table("launch-price")
def price_table():
    rules = "mediocre", "poor"
    rows = {family: [price(family, rule) for rule in rules] for family in FAMILIES}
    yield "family", "range ÷ mean reward", *(f"{rule} rule" for rule in rules)
    for family, row in rows.items():
        yield (
            family,
            f"{row[0]['range']:.0f}",
            *(f"{each['kept']:.2f} (rule at {each['rule']:.2f})" for each in row),
        )
    yield (
        "mean",
        "",
        *(f"{np.mean([row[i]['kept'] for row in rows.values()]):.2f}" for i in range(len(rules))),
    )


def watched_run(family, rule, rewards, seed):
    """Whether every look held the truth, and the last width as a ratio to a plain one.

    The plain one is for the others' mean less the holdout's, times the others' part.
    """
    size, holdout = sized(20_000, 300), 0.1
    live = world(family, seed, RULES[rule], size)
    live = heavy_tailed(live, seed) if rewards == "heavy tails" else live
    taken, gains, _ = play(live, seed, rewards == "late", 100, holdout=holdout)
    truths = (gains_of(live, taken).cumsum() / np.arange(1, size + 1))[size // 100 - 1 :: size // 100]
    low, high = np.array([each["interval"] for each in gains]).T
    ours, rules = (live.campaign.reward[np.arange(size), each].var() for each in (taken, live.rule))
    plain = 2 * 1.96 * (1 - holdout) * np.sqrt((ours / (1 - holdout) + rules / holdout) / size)
    return ((low <= truths + 1e-12) & (truths <= high + 1e-12)).all(), (high - low)[-1] / plain


@measurement(*TRACES)
def interval(family, rule, rewards):
    held, widths = over_seeds(watched_run, SEEDS[:2], family, rule, rewards).T
    return {"held": held, "widths": widths}


@table("launch-interval")
def interval_table():
    yield "rewards", "runs in which every look held", *(f"width, {rule} rule" for rule in RULES), "mean width"
    for rewards in ("at once", "late", "heavy tails"):
        runs = [[interval(family, rule, rewards) for family in FAMILIES] for rule in RULES]
        held, widths = (
            np.array([[each[name] for each in row] for row in runs]) for name in ("held", "widths")
        )
        by_rule = [*widths.mean(axis=(1, 2)), widths.mean()]
        yield rewards, f"{held.sum():.0f} of {held.size}", *(f"{each:.2f}" for each in by_rule)


def first_days(family, rule, seed):
    """A cold and a warm first day, and for one seed, the part of the budget that the warm run spent."""
    logged, size = sized(10_000, 200), sized(14_000, 280)
    log, live = split(world(family, seed, RULES[rule], logged + size), logged)
    day, campaign = size // DAYS, live.campaign
    cold = play(live, seed, upto=day)[0]
    features = [name for name in campaign.columns if name in log] or None
    log = brl.read_log(log, features=features)
    warm, _, agent = play(live, seed, upto=None if seed == SEEDS[0] else day, warm_start=log)
    best = live.expected(live.rule).mean() / share(campaign, live.rule)
    firsts = (live.expected(each[:day]).mean() / best for each in (live.rule, cold, warm))
    return *firsts, agent.spent[0] / campaign.budget


@measurement(*TRACES)
def warm_start(family, rule):
    own, cold, warm, spent = over_seeds(first_days, SEEDS[:3], family, rule).T
    return {"rule": own.mean(), "cold": cold.mean(), "warm": warm.mean(), "spent": spent[0]}


@table("launch-warm")
def warm_table():
    yield (
        "rule",
        "the rule",
        "cold start",
        "warm start",
        "families where warm is ahead",
        "budget spent (least)",
    )
    for rule in RULES:
        runs = [warm_start(family, rule) for family in FAMILIES]
        own, cold, warm, spent = (
            np.array([each[name] for each in runs]) for name in ("rule", "cold", "warm", "spent")
        )
        firsts = (f"{each.mean():.3f}" for each in (own, cold, warm))
        ahead = f"{np.count_nonzero(warm >= cold)} of {len(runs)}"
        yield rule, *firsts, ahead, f"{spent.mean():.3f} ({spent.min():.3f})"
