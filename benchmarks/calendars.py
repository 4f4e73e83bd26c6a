"""An agent with a calendar and late rewards on 14-day campaigns, beside a tuned regression and pacer.

It needs `uv`, to install scikit-learn in an environment of its own.
"""

import heapq
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
from common import publish
from feature_runs import features_of, rows_of
from feature_tuning import ask, remembered
from fortnights import DAYS, RATES, figures, fortnight

import budgetrl as brl
from budgetrl.experiments.dispatch import local_executor

TUNING_SEED, SEEDS = 0, range(1000, 1003)
START = datetime(2030, 1, 7, tzinfo=ZoneInfo("Europe/Berlin"))
# The first value of each is where the search starts.
PEER_SETTINGS = {
    "pacer": ["one price for the day", "even by traffic", "even by the clock"],
    "scaling": ["ranks", "standard"],
    "min_age": [0, 2, 6],
    "c": [1, 0.1, 10],
    "epsilon": [0.005, 0, 0.02],
    "ahead": [1, 1.05],
}


def play(world, seed):
    """All that the user's code does: it has no pacing, forecasting or accounting."""
    campaign, now, sales, taken = world.campaign, START, [], []
    bids = campaign.actions
    agent = brl.Agent(
        brl.Spec(features_of(campaign.columns), bids, 1, (0, 1), max(bids), action_max_costs=bids),
        budget=campaign.budget,
        until=START + timedelta(DAYS),
        period="day",
        period_budget=world.daily_cap,
        timezone="Europe/Berlin",
        feedback_window=timedelta(hours=24),
        clock=lambda: now,
        seed=seed,
    )
    for request, (second, state) in enumerate(
        zip(world.time.tolist(), rows_of(campaign.columns), strict=True)
    ):
        while sales and sales[0][0] < second:
            sold_at, buyer = heapq.heappop(sales)
            now = START + timedelta(seconds=sold_at)
            agent.credit(1.0, episode=buyer)
        now = START + timedelta(seconds=second)
        taken.append(bid := bids.index(agent.act(state, episode=request)))
        agent.observe(0.0, campaign.cost.item(request, bid), None, terminated=True, episode=request)
        if campaign.reward[request, bid]:
            heapq.heappush(sales, (second + world.delay[request], request))
    return np.array(taken)


def ours(rates, seed):
    world = fortnight(rates, seed)
    return figures(world, play(world, seed))


@remembered
def regression_and_pacer(**job):
    return ask(job, "scikit-learn", "fortnight_peer.py", "scikit-learn==1.9.1")


def peer(rates):
    """Tuned one setting at a time, on another seed."""
    best = {name: values[0] for name, values in PEER_SETTINGS.items()}
    for name, values in PEER_SETTINGS.items():
        trials = ({**best, name: value} for value in values)
        best = max(trials, key=lambda trial: regression_and_pacer(rates=rates, seed=TUNING_SEED, **trial)[0])
    return [regression_and_pacer(rates=rates, seed=seed, **best) for seed in SEEDS]


def cell(values):
    return f"{np.mean(values):.3f} ({np.min(values):.3f})"


if __name__ == "__main__":
    rows = [["rates", "share", "regression and pacer", "part of the total spent", "fullest day ÷ its cap"]]
    for rates in RATES:
        share, spent, fullest = np.array(list(local_executor().map(ours, [rates] * len(SEEDS), SEEDS))).T
        assert max(*spent, *fullest) <= 1 + 1e-9
        rows.append(
            [rates, cell(share), cell(np.array(peer(rates))[:, 0]), cell(spent), f"{max(fullest):.4f}"]
        )
    publish("calendars", rows)
