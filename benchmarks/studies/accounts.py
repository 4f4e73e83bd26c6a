"""Many accounts that share what is learned: two everyday jobs."""

import numpy as np

import budgetrl as brl
from benchmarks.peers.payers import bidder, recommender
from benchmarks.problems.payers import HIGHEST_BID, auctions, shop
from benchmarks.runner import measurement, over_seeds, sized, summary
from benchmarks.studies.decisions import Row, job

SEEDS = range(1000, 1003)


def bidding(auctions, seed):
    kinds = dict.fromkeys(["x0", "x1", "x2", "x3", "value"], float) | {"advertiser": str}
    ends = [0, HIGHEST_BID]
    spec = brl.Spec(brl.Features(kinds), brl.Range(*ends), 1, (0, 20), HIGHEST_BID, action_max_costs=ends)
    accounts = {each: {"budget": budget} for each, budget in enumerate(auctions.budgets)}
    agent, taken = brl.Agent(spec, len(auctions.advertiser), accounts=accounts, seed=seed), []
    for t, (numbers, payer) in enumerate(
        zip(auctions.numbers.tolist(), auctions.advertiser.tolist(), strict=True)
    ):
        state = dict(zip(kinds, [*numbers, auctions.value[payer], str(payer)], strict=True))
        taken.append(agent.act(state, account=payer))
        agent.observe(*auctions.outcome(t, taken[-1]), None)
    return taken


def showing(shop, seed):
    visitor, item = (brl.Features(dict.fromkeys(each, float)) for each in ("xyz", ["a", "b", "c", "margin"]))
    accounts = {each: {"budget": stock} for each, stock in shop.stock.items()}
    agent = brl.Agent(
        brl.Spec(visitor, item, 1, (0, 10), 1), len(shop.visitors), accounts=accounts, seed=seed
    )
    rows = np.column_stack([shop.attributes, shop.margin]).tolist()
    described, taken = [dict(zip(item.kinds, row, strict=True)) for row in rows], []
    for t, candidates in enumerate(shop.candidates.tolist()):
        shown = agent.act(
            dict(zip("xyz", shop.visitors[t], strict=True)),
            actions={each: described[each] for each in candidates},
            max_costs=[float(each in accounts) for each in candidates],
            account=[each if each in accounts else None for each in candidates],
        )
        taken.append(candidates.index(shown))
        is_sold = shop.is_sold[t, taken[-1]]
        agent.observe(is_sold * shop.margin[shown], float(is_sold and shown in accounts), None)
    return taken


PLAYERS = {
    "advertisers": {"budgetrl": bidding, "script": bidder},
    "items": {"budgetrl": showing, "script": recommender},
}


def _share(name, player, seed):
    made = auctions(seed, sized(8000, 300)) if name == "advertisers" else shop(seed, sized(6000, 300))
    return made.share(np.array(PLAYERS[name][player](made, seed)))


@measurement(paths=["src"])
def ours(name):
    return summary(over_seeds(_share, SEEDS, name, "budgetrl"))


@measurement()
def script(name):
    return summary(over_seeds(_share, SEEDS, name, "script"))


@job(4, "50 advertisers with their own budgets")
def advertisers():
    return Row(ours("advertisers"), script("advertisers"))


@job(5, "One of 12 candidates, some with a stock")
def items():
    return Row(ours("items"), script("items"))
