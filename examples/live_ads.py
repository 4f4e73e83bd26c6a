"""Pace an advertising budget in a live system, with features, late feedback and a restart.

Each auction is an episode. The built-in `auction` problem stands in for the ad exchange.
"""

import tempfile
from pathlib import Path

import budgetrl as brl

BIDS = [0, 0.2, 0.4, 0.6, 0.8, 1, 1.3, 1.6, 2, 2.5, 3, 4]
visitor = brl.Features(
    {
        "hour": float,
        "interest": float,
        "visits": float,
        "screen": float,
        "slot": ["top", "side", "bottom"],
        "site": str,  # new sites may appear at any time
    }
)
# A click earns 1, and an auction never costs more than the bid.
spec = brl.Spec(visitor, BIDS, horizon=1, reward_range=(0, 1), max_cost=4, action_max_costs=BIDS)
exchange = brl.to_gymnasium(brl.problems.load("auction", population=2000))


def run_day(agent: brl.Agent, day: int) -> float:
    """All of a day's bids are out, each holding its reservation, before the exchange reports on any."""
    report = {}
    for auction in range(50 * day, 50 * (day + 1)):
        features, _ = exchange.reset(seed=auction)
        bid = agent.act(features, episode=auction)
        _, click, _, _, info = exchange.step(BIDS.index(bid))
        report[auction] = click, info["cost"]
    for auction, (click, cost) in report.items():
        agent.observe(click, cost, next_state=None, episode=auction)
    return sum(click for click, _ in report.values())


with tempfile.TemporaryDirectory() as folder:
    journal = Path(folder) / "ads.sqlite"
    with brl.Agent(spec, episodes=1500, budget=400, journal=journal) as agent:
        clicks = sum(run_day(agent, day) for day in range(15))

    with brl.Agent.resume(journal) as agent:  # as a new process would
        agent.adjust(budget=500)
        clicks += sum(run_day(agent, day) for day in range(15, 30))
        agent.export_log(Path(folder) / "ads.csv")
        print(f"{clicks:.0f} clicks for {agent.spent[0]:.1f} of a budget of {agent.budget[0]:.0f}")
