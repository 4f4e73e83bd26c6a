"""Opening a saved policy over features, of either kind."""

from collections.abc import Mapping

from budgetrl.base.checks import Array, flags, whole_number
from budgetrl.model.feature_policy import FeaturePolicy
from budgetrl.model.features import features_from_json
from budgetrl.model.fitted_policy import FittedPolicy, saved_members
from budgetrl.model.labels import Labels
from budgetrl.model.rule_arrays import saved_rule
from budgetrl.storage.archive import Document


def saved_feature_policy(document: Document, arrays: Mapping[str, Array]) -> FeaturePolicy:
    features, actions = features_from_json(document["features"]), Labels("action", document["actions"])
    horizon, time_varying = whole_number("horizon", document["horizon"]), bool(document["time_varying"])
    sizes = len(features.kinds) + time_varying, len(actions), horizon
    if "least_support" in arrays:
        return FittedPolicy(saved_members(arrays, *sizes, time_varying), features, actions)
    declared = flags("mask", arrays["mask"], (1, len(actions)), (horizon, len(actions)))
    return FeaturePolicy(saved_rule(arrays, "", *sizes), features, actions, declared, time_varying)
