"""Plays campaigns, fortnights and systems through an `Agent`, and solves the systems on a grid."""

import contextlib
import heapq
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

import budgetrl as brl
from benchmarks.problems.campaigns import share
from benchmarks.problems.fortnights import DAYS

START = datetime(2030, 1, 7, tzinfo=ZoneInfo("Europe/Berlin"))


def features_of(columns):
    return brl.Features({name: str if each.dtype.kind == "U" else float for name, each in columns.items()})


def rows_of(columns):
    values = zip(*(each.tolist() for each in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]


def agent_for(campaign, states=None, **options):
    spec = brl.Spec(
        states or features_of(campaign.columns),
        campaign.actions,
        1,
        campaign.reward_range,
        campaign.worst.max() or 1,
        action_max_costs=campaign.worst,
    )
    return brl.Agent(spec, len(campaign.reward), budget=campaign.budget, **options)


def play_campaign(campaign, agent, states=None, delay=0):
    """The (N,) positions of the actions. Each outcome is reported `delay` actions later."""
    taken, position = [], {label: i for i, label in enumerate(campaign.actions)}

    def report(i):
        agent.observe(
            campaign.reward.item(i, taken[i]), campaign.cost.item(i, taken[i]), None, True, episode=i
        )

    for i, state in enumerate(states or rows_of(campaign.columns)):
        taken.append(position[agent.act(state, episode=i)])
        if i >= delay:
            report(i - delay)
    return np.array(taken)


def play_fortnight(world, seed, create=brl.Agent):
    """All that the user's code does: it has no pacing, forecasting or accounting."""
    campaign, now, sales, taken = world.campaign, START, [], []
    bids = campaign.actions
    agent = create(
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


def play_system(system, episodes, seed, states=None, describe=None):
    """The mean reward per episode. `describe` turns a row of features into one of `states`."""
    names, rng, earned = system.names, np.random.default_rng(seed), 0.0
    describe = describe or (lambda row: dict(zip(names, row.tolist(), strict=True)))
    states = states or brl.Features(dict.fromkeys(names, float))
    spec = brl.Spec(
        states, system.actions, system.horizon, (0, 1), system.max_cost, action_max_costs=system.worst
    )
    agent = brl.Agent(spec, episodes, budget=system.limit * episodes, seed=seed)
    with contextlib.suppress(
        brl.BudgetExhausted
    ):  # Where no action is free, the rest of the run earns nothing.
        for _ in range(episodes):
            state = system.reset(rng, 1)
            for _ in range(system.horizon):
                taken = system.actions.index(agent.act(describe(state[0])))
                state, reward, cost, ended = system.step(rng, state, [taken])
                agent.observe(reward.item(), cost.item(), describe(state[0]), ended.item())
                earned += reward.item()
                if ended.item():
                    break
    return earned / episodes


def optimum(system):
    """The best mean reward per episode and the price of money, on a grid over the features that matter."""
    from budgetrl.problems.control import Move, on_grid  # Not above, where the traces of any commit import.

    axes = {name: np.linspace(*each, system.points) for name, each in system.ranges.items()}

    def start(*columns):
        """The part of each point's cell that lies where first states do."""
        parts = [
            (np.minimum(column + step / 2, high) - np.maximum(column - step / 2, low)).clip(0)
            for column, (low, high), step in zip(
                columns, system.first, [a[1] - a[0] for a in axes.values()], strict=True
            )
        ]
        return np.prod(parts, axis=0)

    problem = on_grid(lambda *given: Move(*system.move(*given)), axes, system.actions, system.horizon, start)
    plan = brl.solve(problem, system.limit)
    return plan.reward, float(plan.prices[0])


def system_on_bins(system, episodes, seed, features, bins):
    """paced-model's reward on a grid over some numbers that matter, which it is told."""
    low, high = np.array(list(system.ranges.values()))[:features].T

    def cell(row):
        place = ((row[: len(low)] - low) / (high - low) * bins).astype(int)
        return int(np.ravel_multi_index(place, [bins] * len(low), mode="clip"))

    return play_system(system, episodes, seed, bins ** len(low), cell)


def campaign_on_bins(campaign, seed, features, bins, categories):
    """paced-model's share on a grid over some numbers that matter, and maybe the categories."""
    cells = 0
    for values in (each for each in campaign.columns.values() if each.dtype.kind == "U" and categories):
        levels, level = np.unique(values, return_inverse=True)
        cells = cells * len(levels) + level
    for name in campaign.relevant[:features]:
        values = campaign.columns[name]
        edges = np.nanquantile(values, np.arange(1, bins) / bins)
        cells = cells * bins + edges.searchsorted(np.nan_to_num(values, nan=np.nanmedian(values)))
    return share(
        campaign,
        play_campaign(campaign, agent_for(campaign, int(cells.max()) + 1, seed=seed), cells.tolist()),
    )
