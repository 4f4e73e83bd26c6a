"""A fleet's plan as a document, and its page: the condition over time, more capacity, and who comes first."""

from collections.abc import Iterator

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.limits import caps_to_json
from budgetrl.models.dynamics import Dynamics, layer
from budgetrl.planning.fleet_plans import FleetQuestion
from budgetrl.planning.fleets import best_flows
from budgetrl.report import figures
from budgetrl.report.figures import Series
from budgetrl.report.page import Section
from budgetrl.report.words import Result, number, of_cost
from budgetrl.storage.archive import Document, Json

_FACTORS = (0.5, 0.75, 1, 1.25, 1.5, 2)  # of the capacity
_MOST_LINES, _MOST_PLACES = 9, 200


def _model(asked: FleetQuestion) -> Dynamics:
    assert asked.fleet.model is not None
    return asked.fleet.model


def fleet_figures(asked: FleetQuestion) -> Document:
    fleet, flows = asked.fleet, asked.flows
    used = (flows.units[..., None] * fleet.worst).sum(axis=(1, 2))
    discount = _model(asked).continuing.item(0)
    return {
        "units": asked.group.counts.sum(),
        "discount": discount if discount < 1 else None,
        "capacity": [caps_to_json(each) for each in fleet.capacity.T],
        "used": used.T,
        "prices": flows.prices.T,
        "never_acting": _bound(asked, 0.0),
    }


def _bound(asked: FleetQuestion, factor: float) -> float | None:
    """None if no policy keeps that capacity."""
    capacity = asked.fleet.capacity
    scaled = np.multiply(capacity, factor, out=capacity.copy(), where=capacity < np.inf)
    flows = asked.flows if factor == 1 else best_flows(_model(asked), asked.fleet.worst, scaled, asked.group)
    return None if flows.passes(scaled) else flows.reward


def for_the_fleets_page(asked: FleetQuestion) -> dict[str, object]:
    by_state, states = asked.flows.units.sum(axis=2).T, asked.problem.states
    order = np.argsort(-by_state.sum(axis=1), kind="stable")
    condition = [[str(states[each]), by_state[each]] for each in sorted(order[:_MOST_LINES])]
    if len(order) > _MOST_LINES:
        condition.append(["all other states", by_state[order[_MOST_LINES:]].sum(axis=0)])
    steps = sorted({0, len(asked.flows.units) // 2})
    return {
        "condition": condition,
        "other_capacities": [(factor, _bound(asked, factor)) for factor in _FACTORS],
        "service": [(step, _service(asked, step)) for step in steps],
    }


def _service(asked: FleetQuestion, step: int) -> list[list[Json]]:
    """The actions that gain on their state's cheapest, by that gain for each part of the capacity."""
    flows, worst = asked.flows, asked.fleet.worst[layer(asked.fleet.worst, step)]
    available = (table := _model(asked).available)[layer(table, step)]
    prices, capacity = flows.prices[step], asked.fleet.capacity[step]
    use: Array = np.where(available, worst @ (prices + 1e-9 / capacity.clip(1e-9)), np.inf)
    usual = np.where(use == use.min(axis=1, keepdims=True), flows.values[step], -np.inf).argmax(axis=1)
    rows = np.arange(len(use)), usual
    gains, units = flows.values[step] - flows.values[step][rows][:, None], flows.units[step]
    is_dearer = available & (use > use[rows][:, None]) & (units.sum(axis=1, keepdims=True) > 1e-6)
    pairs = np.argwhere(is_dearer & (gains > 0)).tolist()
    pairs.sort(key=lambda pair: -gains[*pair] / (use[*pair] - use[pair[0], usual[pair[0]]]))
    states, actions = asked.problem.states, asked.problem.actions
    return [
        [str(states[s]), str(actions[a]), gains[s, a], units[s].sum(), units[s, a]]
        for s, a in pairs[:_MOST_PLACES]
    ]


def fleet_sections(result: Result) -> Iterator[Section]:
    steps, names = list(range(result["horizon"])), result["cost_names"]
    lines = [Series(name, steps, units, style=i) for i, (name, units) in enumerate(result["condition"])]
    text = "The expected number of units in each state, before each step."
    yield Section("The fleet's condition", text, figures.lines(lines, "units", x="step"))
    rows = (
        [f"{factor:.0%}", "no policy keeps it", ""]
        if reward is None
        else [f"{factor:.0%}", number(reward), number(reward - result["reward"])]
        for factor, reward in result["other_capacities"]
    )
    table = [["of the capacity", "bound on the reward", "change"], *rows]
    yield Section("What more capacity would buy", "With every step's capacity scaled alike.", table=table)
    for name, capacity, used, prices in zip(
        names, result["capacity"], result["used"], result["prices"], strict=True
    ):
        if any(each is not None for each in capacity):
            text = "The reward that one more unit would buy at that step alone."
            figure = figures.lines([Series("price", steps, prices)], "reward", x="step")
            yield Section(f"The price of capacity{of_cost(name, names)}", text, figure)
            figure = figures.lines(
                [Series("used", steps, used)], name, [Series("capacity", steps, capacity)], x="step"
            )
            yield Section(
                f"The use of capacity{of_cost(name, names)}",
                "Each action counts at its highest cost.",
                figure,
            )
    text = (
        "By the gain for the capacity that an action takes. The gain is over the state's cheapest action, "
        "and counts all later steps. The policy plans each step anew, so its order can differ."
    )
    for step, places in result["service"]:
        rows = (
            [state, action, *(number(round(each, 6)) for each in numbers)]
            for state, action, *numbers in places
        )
        table = [["state", "action", "gain for one unit", "units in the state", "units served"], *rows]
        yield Section(f"The order of service at step {step}", text, table=table, is_searchable=True)
