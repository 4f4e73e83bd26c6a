"""A user's policy, put on a log's axes and scored there."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from budgetrl.base.blas import one_blas_thread
from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, warn
from budgetrl.base.results import made_from
from budgetrl.core.actions import listed_actions
from budgetrl.core.features import Features
from budgetrl.core.labels import Label, Labels, matched
from budgetrl.core.log import Log, feature_values, fingerprint, recoded
from budgetrl.core.spec import never_ends
from budgetrl.core.verdicts import UNKNOWN
from budgetrl.io.logs import as_log
from budgetrl.io.table_source import LogSource
from budgetrl.offline.amounts import for_actions_of
from budgetrl.offline.candidates import CandidateFolds, Chosen
from budgetrl.offline.crossfit import CrossFit, Fitted
from budgetrl.offline.estimate import Estimate, estimate_of, thin_note
from budgetrl.offline.evidence import Evidence
from budgetrl.offline.featured.folds import FeatureFolds
from budgetrl.offline.featured.models import Points
from budgetrl.offline.intervals import Z
from budgetrl.offline.listed.folds import ListedFolds
from budgetrl.policies.origins import FromALog
from budgetrl.policies.policy import Policy, chances_of, features_in, states_of
from budgetrl.policies.policy_functions import PolicyFunction, chances_from, tabulated

_OTHER = "(never logged)"  # the one action that stands for all that the log lacks
_OWN_LOG = (
    "This log chose the policy, so these figures flatter it. Use those that fit gave, which are from "
    "held-out rows, or evaluate it on other rows."
)
_WORTH_A_WARNING = 0.1  # of a policy's steps


@one_blas_thread()
def score_on_log(
    source: LogSource, policy: Policy | PolicyFunction, horizon: int | None, time_varying: bool, seed: int
) -> Estimate:
    if isinstance(policy, Policy) and policy.episode_budget is not None:
        raise InputError(
            "a policy that goes by what its episode has spent can be scored on a problem, not on a log"
        )
    log = as_log(source, policy if isinstance(policy, Policy) else None)
    is_own = isinstance(policy, Policy) and policy._fitted_to == fingerprint(log)
    if isinstance(policy, Policy):
        if not never_ends(policy.horizon):
            if horizon not in (None, policy.horizon):
                raise InputError(
                    f"the policy has a horizon of {policy.horizon}, so it cannot be scored at another"
                )
            horizon = policy.horizon
        if isinstance(policy.states, Features) != isinstance(log.states, Features):
            has, lacks = ("features", "listed states")[:: 1 if isinstance(policy.states, Features) else -1]
            raise InputError(f"the policy acts on {has}, and {log.name} was read with {lacks}")
    evidence = Evidence.of(log, horizon, time_varying, seed, Labels("action", [*log.actions, _OTHER]))
    if log._rows.requests is not None:
        offered = CrossFit(evidence, CandidateFolds)
        return _scored(offered, Chosen(cast(CandidateFolds, offered.folds).chances_of(policy)), [], is_own)
    policy, effect = for_actions_of(log, policy)
    if isinstance(log.states, Features):
        chooser = _OnFeatures(log, log.states, policy)
        crossfit = CrossFit(evidence, partial(FeatureFolds, log.states))
        return _scored(crossfit, chooser, chooser.absent_actions, is_own, effect)
    chances, absent_actions = (
        _table(policy, log, log.states)
        if isinstance(policy, Policy)
        else tabulated(policy, evidence.horizon, log.states, log.actions)
    )
    if not isinstance(policy, Policy) and (chances == chances[:, :1]).all():
        _require_text_states(policy, log, log.states)
    chances = np.broadcast_to(chances, (evidence.horizon, *chances.shape[1:]))
    if not chances.any():
        raise InputError(
            f"the policy has an action for none of the states of {log.name}, such as {log.states[0]!r}"
        )
    listed = CrossFit(evidence, partial(ListedFolds, log.states))
    return _scored(listed, np.pad(chances, [(0, 0), (0, 1), (0, 0)]), absent_actions, is_own, effect)


def _scored(
    crossfit: CrossFit[Fitted],
    policy: Fitted,
    absent_actions: list[Label],
    is_own: bool,
    effect: Array | float = 0.0,
) -> Estimate:
    """`absent_actions` may be filled while the policy is scored. The log `is_own` if it chose the policy."""
    evidence = crossfit.evidence
    score = crossfit.score([policy] * evidence.folds)
    if np.any(effect):
        score = score._replace(
            totals=score.totals + effect * evidence.starts[:, None], model_error=effect / Z
        )
    if score.usage.hardly_tried > _WORTH_A_WARNING * score.usage.actions.sum():
        warn(thin_note(score.usage))
    if takes_others := score.usage.actions[len(evidence.log.actions) :].any():
        named = ", ".join(list(dict.fromkeys(map(repr, absent_actions)))[:10])
        evidence.notes.append(f"The log never has these actions of the policy: {named}.")
    estimate = estimate_of(crossfit, score)
    estimate = (
        estimate if takes_others else replace(estimate, actions=estimate.actions[: len(evidence.log.actions)])
    )
    if is_own:
        warn(_OWN_LOG)
        estimate = replace(
            estimate, verdict=UNKNOWN, robustness_value=None, notes=[_OWN_LOG, *estimate.notes]
        )
    settings: dict[str, object] = {"time_varying": evidence.time_varying, "seed": evidence.seed}
    no_limits = np.full(len(estimate.costs), np.inf)
    return made_from(FromALog(Path(evidence.log.name).name, evidence.horizon, no_limits, settings), estimate)


def _require_text_states(function: PolicyFunction, log: Log, states: Labels) -> None:
    """A rule such as `state == 1` never fires on a file's "1", and would be scored as another rule."""
    try:
        numbers = [int(each) if isinstance(each, str) else each for each in states]
        chances = tabulated(function, 1, numbers, log.actions)[0]
    except Exception:  # The states are no numbers, or the function takes none.
        return
    if (chances != chances[:, :1]).any():
        raise InputError(
            f"the states of {log.name} are text, such as {states[0]!r}, and the function treats them all "
            "alike although it tells numbers apart: compare with text, or use int(state)"
        )


def _on_logged_actions(chances: Array, actions: Labels, log: Log) -> tuple[Array, list[Label]]:
    positions = matched(actions, log.actions)
    absent_actions = [action for action, position in zip(actions, positions, strict=True) if position < 0]
    return chances @ np.eye(len(log.actions) + 1)[positions], absent_actions


def _table(policy: Policy, log: Log, states: Labels) -> tuple[Array, list[Label]]:
    """(H, S, A + 1), with nothing in the states that the policy does not know."""
    positions = matched(states, states_of(policy))
    return _on_logged_actions(
        policy.probabilities()[:, positions] * (positions >= 0)[:, None], listed_actions(policy.actions), log
    )


class _OnFeatures:
    """A `Chooser`."""

    def __init__(self, log: Log, features: Features, policy: Policy | PolicyFunction) -> None:
        self._log, self._names, self._policy = log, list(features.kinds), policy
        self.absent_actions: list[Label] = []

    def chances(self, step: int, points: Points) -> Array:
        policy, steps = self._policy, points.steps_at(step)
        if id(self) not in points.cache:
            points.cache[id(self)] = self._states(points.features)
        states = points.cache[id(self)]
        if isinstance(policy, Policy):
            own = chances_of(policy, steps, cast(Array, states))
            chances, absent_actions = _on_logged_actions(own, listed_actions(policy.actions), self._log)
        else:
            function, dictionaries = policy, cast(list[Label], states)
            chances, absent_actions = chances_from(function, steps.tolist(), dictionaries, self._log.actions)
        if not chances.any(axis=1).all():
            raise InputError(
                "the policy has no action for some of the log's features. A table of states cannot serve"
            )
        self.absent_actions += [each for each in absent_actions if each not in self.absent_actions]
        return chances.T

    def _states(self, rows: Array) -> Iterable[object]:
        if isinstance(self._policy, Policy):
            return recoded(self._log, rows, features_in(self._policy))
        columns = (feature_values(self._log, name, rows) for name in self._names)
        return [dict(zip(self._names, values, strict=True)) for values in zip(*columns, strict=True)]
