"""Pace an advertising budget in a live system, with overlapping days, late feedback and a restart.

Each campaign's day is an episode of 24 auctions. A built-in problem stands in for the ad exchange.
"""

import tempfile
from pathlib import Path

import budgetrl as brl

market = brl.problems.load("ad-bidding")
spec = brl.Spec(
    states=["browser", "searcher", "buyer"],
    actions=[0, 1, 2, 4],  # bids
    horizon=24,
    reward_range=(0, 1),  # a click
    max_cost=4,
    action_max_costs=[0, 1, 2, 4],  # an auction never costs more than the bid
    time_varying=True,
)
exchanges = {campaign: brl.to_gymnasium(market) for campaign in ("shoes", "hats", "bags", "coats")}


def run_day(agent: brl.Agent, day: int) -> float:
    clicks = 0.0
    visitors = {name: env.reset(seed=day * 4 + i)[0] for i, (name, env) in enumerate(exchanges.items())}
    for _hour in range(24):
        # All four bids are out, each holding its reservation, before any outcome comes back.
        bids = {name: agent.act(spec.states[visitor], episode=name) for name, visitor in visitors.items()}
        for name, bid in bids.items():
            visitors[name], click, _, _, info = exchanges[name].step(spec.actions.index(bid))
            agent.observe(click, info["cost"], spec.states[visitors[name]], episode=name)
            clicks += click
    return clicks


with tempfile.TemporaryDirectory() as folder:
    journal = Path(folder) / "ads.sqlite"
    with brl.Agent(spec, episodes=120, budget=1200, journal=journal) as agent:
        clicks = sum(run_day(agent, day) for day in range(15))

    with brl.Agent.resume(journal) as agent:  # as a new process would
        agent.adjust(budget=1500)
        clicks += sum(run_day(agent, day) for day in range(15, 30))
        agent.export_log(Path(folder) / "ads.csv")
        print(f"{clicks:.0f} clicks for {agent.spent[0]:.1f} of a budget of {agent.budget[0]:.0f}")
