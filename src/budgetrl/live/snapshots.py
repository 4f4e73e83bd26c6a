"""An agent's state as a document and arrays (docs/formats.md)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from budgetrl.base.checks import Array, flags, whole_number
from budgetrl.learners import registry
from budgetrl.learners.protocol import arrays_of, restored
from budgetrl.learners.task import EPISODES, OPEN, Task
from budgetrl.live.session import Core, Episode
from budgetrl.model.caps import caps_from_json, caps_to_json
from budgetrl.model.labels import as_label
from budgetrl.model.spec import Spec, shape_of

_PARTS = ("learner", "ledger", "pace")


def take(core: Core) -> tuple[dict[str, Any], dict[str, Array]]:
    spec, task = core.task.spec, core.first_task
    document = {
        "algorithm": registry.to_json(core.algorithm),
        "spec": {
            "states": spec.states.to_json(),
            "actions": spec.actions.to_json(),
            "horizon": spec.horizon,
            "reward_range": spec.reward_range,
            "max_cost": dict(zip(spec.cost_names, spec.max_cost, strict=True)),
            "time_varying": spec.time_varying,
            "max_return": spec.max_return,
        },
        "first_task": [task.episodes, caps_to_json(task.budget), caps_to_json(task.cost_limit), task.seed],
        "numbered": core.numbered,
        "episodes": [
            {"key": key, **{name: getattr(episode, name) for name in Episode.__slots__}}
            for key, episode in core.episodes.items()
        ],
    }
    arrays = {"draws": core.draws, "masked": core.masked}
    for part in _PARTS:
        arrays.update(arrays_of(getattr(core, part), part))
    if spec.mask is not None:
        arrays["spec.mask"] = spec.mask
    if spec.action_max_costs is not None:
        arrays["spec.action_max_costs"] = spec.action_max_costs
    return document, arrays


def restore(document: Mapping[str, Any], arrays: Mapping[str, Array]) -> Core:
    """Call it inside `reading`, which turns whatever fails into a message about the file."""
    bounds = arrays.get("spec.action_max_costs")
    named = (
        None
        if bounds is None
        else dict(zip(document["spec"]["max_cost"], np.moveaxis(bounds, -1, 0), strict=True))
    )
    spec = Spec(**document["spec"], mask=arrays.get("spec.mask"), action_max_costs=named)
    episodes, budget, limit, seed = document["first_task"]
    budget, limit = (caps_from_json(caps).reshape(len(spec.cost_names)) for caps in (budget, limit))
    task = Task(spec, whole_number("episodes", episodes), budget, limit, whole_number("seed", seed, 0))
    core = Core(task, registry.from_json(document["algorithm"]))
    for part in _PARTS:
        setattr(core, part, restored(getattr(core, part), part, arrays))
    core.task = Task(
        spec,
        whole_number("episodes", core.pace.clock[EPISODES]),
        core.ledger.budget.copy(),
        core.pace.cost_limit.copy(),
        task.seed,
    )
    core.draws[:], core.masked[:] = arrays["draws"], arrays["masked"]
    core.numbered = whole_number("numbered", document["numbered"], 0)
    horizon, states, actions = shape_of(spec)
    for saved in document["episodes"]:
        core.episodes[as_label(saved["key"])] = Episode(
            np.array(saved["totals"], float).reshape(2 + len(budget)),
            whole_number("number", saved["number"], 0),
            range(horizon).index(saved["step"]),
            range(states).index(saved["state"]),
            range(-1, actions).index(saved["action"]) - 1,
            None if saved["next_mask"] is None else flags("next_mask", saved["next_mask"], (actions,)),
            bool(saved["in_doubt"]),
        )
    core.waiting = sum(episode.is_waiting for episode in core.episodes.values())
    if core.pace.clock[OPEN] != len(core.episodes):
        raise ValueError("its count of open episodes is wrong")
    return core
