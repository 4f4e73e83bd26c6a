"""A `Spec` as JSON. Its two arrays are kept apart, since an archive stores them as arrays."""

from collections.abc import Mapping

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.features import Features, features_from_json, features_to_json
from budgetrl.core.horizons import horizon_from_json, horizon_to_json
from budgetrl.core.spec import Spec, largest_bound
from budgetrl.storage.archive import Document


def spec_parts(spec: Spec) -> tuple[Document, dict[str, Array]]:
    states = spec.states
    document = {
        "states": {"features": features_to_json(states)}
        if isinstance(states, Features)
        else states.to_json(),
        "actions": spec.actions.to_json(),
        "horizon": horizon_to_json(spec.horizon),
        "reward_range": spec.reward_range,
        "max_cost": dict(zip(spec.cost_names, spec.max_cost.tolist(), strict=True)),
        "time_varying": spec.time_varying,
        "max_return": spec.max_return,
    }
    arrays = {"spec.mask": spec.mask, "spec.action_max_costs": spec.action_max_costs}
    return document, {name: array for name, array in arrays.items() if array is not None}


def spec_of_parts(document: Document, arrays: Mapping[str, Array]) -> Spec:
    """Earlier releases saved bounds of any size. Those that a `Spec` now refuses become the largest."""
    states = document["states"]
    states = features_from_json(states["features"]) if isinstance(states, dict) else states
    most = largest_bound(states)
    declared = {
        "mask": arrays.get("spec.mask"),
        **document,
        "states": states,
        "reward_range": np.clip(document["reward_range"], -most, most),
        "max_cost": {name: min(each, most) for name, each in dict(document["max_cost"]).items()},
        "max_return": document.get("max_return") and min(document["max_return"], most),
        "horizon": horizon_from_json(document["horizon"]),
    }
    if (bounds := arrays.get("spec.action_max_costs")) is not None:
        declared["action_max_costs"] = dict(
            zip(document["max_cost"], np.moveaxis(np.minimum(bounds, most), -1, 0), strict=True)
        )
    return Spec(**declared)


def spec_to_json(spec: Spec) -> Document:
    """In one document, with the arrays as lists."""
    document, arrays = spec_parts(spec)
    lists = {name.removeprefix("spec."): array.tolist() for name, array in arrays.items()}
    return document | {"mask": None, "action_max_costs": None} | lists


def spec_from_json(document: Document) -> Spec:
    bounds = document["action_max_costs"]
    return spec_of_parts(document, {} if bounds is None else {"spec.action_max_costs": np.array(bounds)})
