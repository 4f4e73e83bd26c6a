"""Example calls for the page of routes. An agent accepts them if they are made in their order."""

import json
import secrets
import shlex

import numpy as np

from budgetrl.agent.state import AgentState
from budgetrl.core.actions import Range
from budgetrl.core.features import Features
from budgetrl.core.labels import Labels
from budgetrl.core.limits import cap_value
from budgetrl.core.spec import Spec, bounds_at_ends, declared_mask, never_ends, worst_costs
from budgetrl.io.tables.source import cost_column
from budgetrl.storage.archive import Document, Json

Examples = dict[str, list[str]]  # for each path, lines for a shell that has the page's function `post`


def examples_for(agent: AgentState) -> Examples:
    spec, adjustable = agent.spec, ("budget", "cost_limit", "period_budget")
    present = {name: cap_value(agent.treasury.limits.cap(name), spec.cost_names) for name in adjustable}
    caps = {name: cap for name, cap in present.items() if cap is not None}
    return _examples(spec, caps, agent.window is not None, not agent.reserves_max_cost)


def made_up_examples() -> Examples:
    """For a reader who has no token, and may learn nothing about the agent."""
    states = Features({"basket": float, "device": ["phone", "desktop"], "site": str})
    return _examples(Spec(states, [0, 2, 4], 1, (0, 30), 4), {"period_budget": 3000}, True, True)


def _examples(spec: Spec, caps: Document, takes_credit: bool, takes_bounds: bool) -> Examples:
    tag, state, (low, high) = secrets.token_hex(3), _state(spec), spec.reward_range
    reward = min(max(0, low), high)
    outcome = {"reward": reward, "cost": cap_value(0 * spec.max_cost, spec.cost_names)}
    declared = bounds_at_ends(spec) if isinstance(spec.actions, Range) else worst_costs(spec)
    halves = (declared.min(axis=(0, 1)).T / 2).tolist()
    takes_bounds &= not isinstance(spec.actions, Range) or spec.actions.low.size == 1
    offer = {"actions": {"item 1": _row(spec.actions)}} if isinstance(spec.actions, Features) else {}
    max_costs = dict(zip(spec.cost_names, halves, strict=True)) if len(halves) > 1 else halves[0]
    if spec.horizon > 1:
        outcome |= {"next_state": state, "truncated" if never_ends(spec.horizon) else "terminated": True}

    def call(name: str, visit: int, **fields: Json) -> Document:
        return {"call": name, "id": f"{tag}-{name}-{visit}", "episode": f"{tag}-visit-{visit}", **fields}

    def act(visit: int, **fields: Json) -> Document:
        return call("act", visit, state=state, **offer, **fields)

    bounded = act(4, max_costs=max_costs) if takes_bounds else act(4)
    key = {"id": [f"{tag}-row"]}
    rows = key | _cells(spec, state) | ({"candidates": [json.dumps(offer["actions"])]} if offer else {})
    results = (
        key | {"reward": [reward], "truncated": [True]} | {cost_column(name): [0] for name in spec.cost_names}
    )
    calls = {
        "/act": [act(1)],
        "/observe": [call("observe", 1, **outcome)],
        "/credit": [call("credit", 1, reward=min(1, high - reward))] * takes_credit,
        "/amend": [call("amend", 1, cost=outcome["cost"], reward=high)],
        "/erase": [call("erase", 1)],
        "/cancel": [act(2), call("cancel", 2)],
        "/abandon": [act(3), call("abandon", 3)],
        "/act_all": [call("act_all", 5, table=rows, episode="id")],
        "/observe_all": [call("observe_all", 5, outcomes=results, episode="id")],
        "/adjust": [{"call": "adjust", "id": f"{tag}-adjust", **caps}],
        "/batch": [
            {
                "call": "batch",
                "calls": [bounded, call("observe", 4, **outcome | {"reward": None})],
            }
        ],
    }
    return {path: [_line(**each) for each in bodies] for path, bodies in calls.items()}


def _state(spec: Spec) -> Json:
    if isinstance(spec.states, Labels):
        return spec.states[np.argmax(declared_mask(spec)[0].any(axis=1))]
    return _row(spec.states)


def _cells(spec: Spec, state: Json) -> Document:
    return {
        name: [cell]
        for name, cell in ({"state": str(state)} if isinstance(spec.states, Labels) else state).items()
    }


def _row(features: Features) -> Json:
    return {
        name: kind[0]
        if isinstance(kind, Labels)
        else 1.5
        if kind is float
        else "any text"
        if kind is str
        else None
        for name, kind in features.kinds.items()
    }


def _line(call: str, **body: Json) -> str:
    return f"post {call} {shlex.quote(json.dumps(body))}"
