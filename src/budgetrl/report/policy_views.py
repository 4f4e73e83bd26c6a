"""A policy in the forms that a page shows: a table of rules, and for a cap per episode, maps of the
spending."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.features import Features
from budgetrl.core.labels import Labels
from budgetrl.core.problem import FeatureProblem, GridMap, Problem
from budgetrl.planning.evaluations import visits_of
from budgetrl.policies.choices import Choices
from budgetrl.policies.origins import FromALog, StepSample
from budgetrl.policies.policy import Policy, choices_of, grid_of, on_states_of
from budgetrl.policies.spending_grid import Grid, levels, spent_columns
from budgetrl.policies.strategy import Lookup
from budgetrl.report.feature_views import on_a_log, on_a_problem, tally
from budgetrl.report.figures import PolicyView
from budgetrl.report.trajectories import trajectory_view
from budgetrl.report.words import mixture, number

_MOST_CELLS, _MOST_RULES = 300_000, 20_000
_MAPS, _MOST_MAP_CELLS = 3, 60_000
_MOST_ARROWS = 10**6


class Rule(NamedTuple):
    """What the policy does in one state, over a run of steps and of amounts spent."""

    state: str
    steps: str
    spent: str
    action: str
    is_mixed: bool


class Rules(TypedDict):
    rules: list[Rule]
    states_left_out: int
    by_visits: bool


class Shown(NamedTuple):
    """A policy with its names, and (H, S·levels) weights that are above 0 where it gets to."""

    table: Lookup
    visits: Array
    states: Sequence[str]
    actions: Sequence[str]
    cost_names: Sequence[str]

    def by_state(self) -> Array:
        """(S, H, levels) of the visits at which it has an action."""
        visits = self.visits * self.table.choices.weights.any(axis=2)
        return visits.reshape(len(visits), len(self.states), -1).transpose(1, 0, 2)

    def chances(self, state: int) -> Array:
        """(H, levels, A)."""
        count = levels(self.table.grid)
        rows = slice(state * count, (state + 1) * count)
        return Choices(*(each[:, rows] for each in self.table.choices)).table(len(self.actions))


def rules_of(shown: Shown, by_visits: bool) -> Rules:
    """Of too many states, the most visited are kept. They stand in the problem's order."""
    visits, found = shown.by_state(), dict[int, list[Rule]]()
    order = np.argsort(-visits.sum(axis=(1, 2)), kind="stable")[: np.count_nonzero(visits.any(axis=(1, 2)))]
    cells = rules = 0
    for state in order.tolist():
        if cells > _MOST_CELLS or rules > _MOST_RULES:
            break
        found[state] = list(_rules_in(shown, state, visits[state] > 0))
        cells, rules = cells + int(np.count_nonzero(visits[state])), rules + len(found[state])
    listed = [rule for state in sorted(found) for rule in found[state]]
    return {"rules": listed, "states_left_out": len(order) - len(found), "by_visits": by_visits}


def _rules_in(shown: Shown, state: int, is_reached: Array) -> Iterator[Rule]:
    """Steps and amounts that are never reached do not interrupt a run."""
    chances, amounts = shown.chances(state).round(3), _amounts(shown.table.grid, shown.cost_names)
    has_one_amount = len(spent_columns(shown.table.grid, shown.cost_names)) == 1

    def at(step: int) -> list[tuple[str, tuple[float, ...]]]:
        reached = np.flatnonzero(is_reached[step]).tolist()
        runs = [
            (mix, list(run)) for mix, run in itertools.groupby(reached, lambda i: tuple(chances[step, i]))
        ]
        if len(runs) == 1:
            return [("any" * bool(amounts[0]), runs[0][0])]
        if has_one_amount:
            return [(_span(amounts[run[0]], amounts[run[-1]]), mix) for mix, run in runs]
        return [("; ".join(amounts[level] for level in run), mix) for mix, run in runs]

    for parts, run in itertools.groupby(np.flatnonzero(is_reached.any(axis=1)).tolist(), at):
        steps = list(run)
        for spent, mix in parts:
            span = _span(str(steps[0]), str(steps[-1])) if len(is_reached) > 1 else ""
            yield Rule(
                shown.states[state], span, spent, mixture(mix, shown.actions), sum(p > 0 for p in mix) > 1
            )


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def _amounts(grid: Grid, cost_names: Sequence[str]) -> list[str]:
    """Of each level."""
    if not (followed := list(spent_columns(grid, cost_names).values())):
        return [""]
    names = [f"{name} " * (len(cost_names) > 1) for name in cost_names]
    within = [", ".join(names[i] + number(each[i]) for i in followed) for each in grid.amounts()[:-1]]
    return [*within, "over the cap"]


def spending_maps(shown: Shown) -> dict[str, PolicyView]:
    """By step and amount spent, for the most visited states in which the amount matters."""
    visits, maps = shown.by_state(), dict[str, PolicyView]()
    if not len(shown.table.grid.cap) or visits[0].size > _MOST_MAP_CELLS:
        return maps
    for state in np.argsort(-visits.sum(axis=(1, 2)), kind="stable")[: 10 * _MAPS].tolist():
        chances = shown.chances(state)
        likeliest = np.where(visits[state] > 0, chances.argmax(axis=2), -1)
        if len(maps) < _MAPS and any(len({*row[row >= 0].tolist()}) > 1 for row in likeliest):
            maps[shown.states[state]] = {
                "steps": list(range(len(chances))),
                "states": _amounts(shown.table.grid, shown.cost_names),
                "actions": list(shown.actions),
                "action": likeliest.T.tolist(),
                "probability": chances.max(axis=2).round(3).T.tolist(),
                "by_visits": True,
            }
    return maps


def arrow_maps(shown: Shown, grid_map: GridMap) -> dict[str, object] | None:
    """For each layer and step, a character for each cell: its likeliest action, and whether that is certain,
    mixed or unreached. Under a cap per episode, each amount spent is a layer."""
    if shown.visits.size > _MOST_ARROWS:
        return None
    chances = shown.table.choices.table(len(shown.actions))
    arrows = np.array([*grid_map.symbols, " "])[np.where(chances.any(axis=2), chances.argmax(axis=2), -1)]
    kinds = np.where(shown.visits > 0, np.where(chances.max(axis=2) < 0.9995, "m", "c"), "u")
    amounts = [f"spent {each}" * bool(each) for each in _amounts(shown.table.grid, shown.cost_names)]
    layers = [", ".join(filter(None, each)) for each in itertools.product(grid_map.layers, amounts)]

    def texts(characters: Array) -> list[list[str]]:
        by_layer = characters.reshape(len(characters), len(grid_map.places), -1).transpose(2, 0, 1)
        return [["".join(step) for step in layer] for layer in by_layer.tolist()]

    first = int(shown.visits[0].argmax()) % len(layers)
    return {
        **grid_map._asdict(),
        "layers": layers,
        "first_layer": first,
        "arrows": texts(arrows),
        "kinds": texts(kinds),
    }


def of_a_problem(problem: Problem, policy: Policy, discount: float) -> dict[str, object]:
    table, legend = on_states_of(policy, problem), problem._legend
    visits, actions = visits_of(problem, table, discount), _action_names(problem)
    if isinstance(problem, FeatureProblem) and isinstance(policy.states, Features):
        return {"feature_view": on_a_problem(problem, policy, visits, actions)}
    states = [_name_of(state, problem) for state in range(len(problem.states))]
    shown = Shown(table, visits, states, actions, problem.cost_names)
    arrows = arrow_maps(shown, legend.grid_map) if legend and legend.grid_map else None
    return {
        "policy_rules": rules_of(shown, True),
        "spending_maps": spending_maps(shown),
        "arrow_maps": arrows,
    }


def of_a_policy(
    policy: Policy, log: StepSample | None, cost_names: Sequence[str], origin: FromALog | None = None
) -> dict[str, object]:
    """Without a model. A policy over features is shown on a log's states."""
    if log and log.trajectories and isinstance(policy.states, Features):
        return {"trajectories": trajectory_view(log.trajectories, [*policy.states.kinds], cost_names)}
    if not isinstance(policy.actions, Labels):
        return {}
    actions = [*map(str, policy.actions)]
    if isinstance(policy.states, Features):
        return {"feature_view": on_a_log(policy, log, actions, origin)} if log else {}
    table, states = Lookup(choices_of(policy), grid_of(policy)), [*map(str, policy.states)]
    shown = Shown(table, np.ones(table.choices.actions.shape[:2]), states, actions, cost_names)
    logged = (
        {}
        if log is None
        else {name: tally(each, actions) for name, each in zip(states, log.counts, strict=True)}
    )
    rules = rules_of(shown, False)
    return {
        "policy_rules": rules,
        "logged_choices": {each.state: logged[each.state] for each in rules["rules"] if logged},
    }


def _action_names(problem: Problem) -> list[str]:
    names = problem._legend.actions if problem._legend else ()
    return [f"{names[i]} ({label})" if names else str(label) for i, label in enumerate(problem.actions)]


def _name_of(state: int, problem: Problem) -> str:
    if isinstance(problem, FeatureProblem):
        return ", ".join(f"{name} {value}" for name, value in problem.described(state).items())
    return str(problem.states[state])
