"""Opening a saved policy over features, of either kind."""

from collections.abc import Mapping

from budgetrl.base.checks import Array, flags
from budgetrl.core.features import features_from_json
from budgetrl.core.horizons import horizon_from_json, never_ends
from budgetrl.core.labels import Labels
from budgetrl.policies.feature_policy import FeaturePolicy
from budgetrl.policies.fitted_policy import FittedPolicy, saved_members
from budgetrl.policies.rule import LONG_EPISODE
from budgetrl.policies.rule_arrays import saved_rule
from budgetrl.storage.archive import Document


def saved_feature_policy(document: Document, arrays: Mapping[str, Array]) -> FeaturePolicy:
    features, actions = features_from_json(document["features"]), Labels("action", document["actions"])
    horizon, time_varying = horizon_from_json(document["horizon"]), bool(document["time_varying"])
    sizes = len(features.kinds) + time_varying, len(actions), LONG_EPISODE if never_ends(horizon) else horizon
    if "least_support" in arrays:
        policy = FittedPolicy(saved_members(arrays, *sizes, time_varying), features, actions)
        policy._cost_names = tuple(document.get("cost_names", ()))
        return policy
    declared = flags("mask", arrays["mask"], (1, len(actions)), (horizon, len(actions)))
    rule, cost_names = saved_rule(arrays, "", *sizes), document.get("cost_names", [])
    if len(rule.spending.grid.cap) not in (0, len(cost_names)):
        raise ValueError("its grid of spending does not fit its costs")
    return FeaturePolicy(rule, features, actions, horizon, declared, time_varying, cost_names)
