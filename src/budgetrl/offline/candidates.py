"""`Folds` for a one-step log whose requests describe their actions.

Each request has actions of its own, so there is no practice to model and keep to. A policy takes the best
action by the other folds' model, and a row's weight is its chance of the logged action ÷ the logged chance.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown
from budgetrl.core.actions import ActionColumns, Range
from budgetrl.core.features import Features
from budgetrl.core.floors import Floors
from budgetrl.core.labels import Labels, Matcher, matched
from budgetrl.core.limits import SINGLE_PRECISION
from budgetrl.core.log import recoded, refuse, states_by_row
from budgetrl.core.request import Steps
from budgetrl.core.spec import Spec
from budgetrl.io.logs.candidates import LoggedOffers, candidates_by_row, offers_in
from budgetrl.models.fitting import Experience, Fitter
from budgetrl.models.model import fit_model
from budgetrl.offline.crossfit import Entries, FoldScore, Support
from budgetrl.offline.evidence import FEW_VISITS, Evidence
from budgetrl.offline.intervals import Usage
from budgetrl.planning.feature_oracle import rule_without_values
from budgetrl.planning.one_step import OneStep
from budgetrl.planning.search import Mixture, best_mixture, least_costs
from budgetrl.policies.described import following
from budgetrl.policies.policy import Policy
from budgetrl.policies.policy_functions import PolicyFunction, checked_answer
from budgetrl.policies.rule import PricedRule, appraised
from budgetrl.policies.strategy import Average, Requests
from budgetrl.regression.predictor import Draws

_MOST_ROWS, _MOST_PRICED, _OTHERS, _PASSES = 200_000, 500_000, 2048, 3  # fitted rows, and priced actions


class Chosen(NamedTuple):
    """A policy on a log."""

    chances: Array  # (N, K)
    rule: PricedRule | None = None  # if it was fitted


class CandidateFolds:
    leeway, may_reach = 0.0, False

    def __init__(self, evidence: Evidence) -> None:
        log, rows = evidence.log, evidence.rows
        if evidence.horizon > 1:
            raise InputError(f"{log.name}: candidates and predictions need episodes of one step")
        if not evidence.is_randomized:
            raise InputError(
                f"{log.name}: a log with candidates needs each logged action's `probability`, or "
                "randomized=True if all on offer were equally likely"
            )
        self._evidence, self.has_overlap = evidence, evidence.shows_chance
        self.offers = offers = offers_in(log)
        self._spec = _spec_of(evidence, offers)
        self._logged = 1 / offers.offered.sum(axis=1) if rows.probability is None else rows.probability
        states = np.array(rows.state, float).reshape(len(rows.step), -1)
        self._requests = Requests(
            0 * rows.step, states, 0 * rows.payoffs[:, 1:], offers.offered, offers.features
        )
        self._rules = [self._fitted(fold) for fold in range(evidence.folds)]
        self._payoffs = np.zeros((rows.payoffs.shape[1], *offers.offered.T.shape))  # by the other folds
        for fold, rule in enumerate(self._rules):
            held = evidence.held_out(fold)
            self._payoffs[..., held] = appraised(rule, *self._of(held)).payoffs
        self._bounds = _bounds_in(evidence, offers)
        self._is_idle = _idle(evidence, offers, self._bounds)
        self._payoffs[:, self._is_idle.T] = 0
        self._oracles = [self._oracle(fold) for fold in range(evidence.folds)]

    def _of(self, rows: Array) -> Requests:
        return Requests(*(each[rows] for each in self._requests))  # type: ignore[index]

    def _training(self, fold: int, most: int) -> Array:
        rng = np.random.default_rng([self._evidence.seed, fold])
        return rng.permutation(np.flatnonzero(self._evidence.training(fold)))[:most]

    def _fitted(self, fold: int) -> PricedRule:
        evidence, offers, chosen = self._evidence, self.offers, self._training(fold, _MOST_ROWS)
        rows, states = evidence.rows.take(chosen), self._requests.states[chosen]
        action = offers.taken[chosen] * (evidence.log.action_features is None)
        steps = Steps(
            states,
            states[:, :0],
            rows.step,
            action,
            rows.payoffs,
            rows.ending,
            chosen,
            rows.step,
            offers.of_taken[chosen],
        )
        request, place = (each[:_OTHERS] for each in np.nonzero(offers.offered[chosen[:_OTHERS]]))
        others = np.hstack([states[request], offers.features[chosen[request], place]])
        weight = evidence.weight[chosen].astype(float)
        weight *= weight.sum() / (weight @ weight) / evidence.design_effect()
        draws = Draws(0, 0.0, np.random.default_rng(0))
        model = fit_model(Experience.of(self._spec, steps, weight, others), Fitter({}), draws, _PASSES)
        return rule_without_values(*model, np.zeros(len(self._spec.cost_names)), 1)

    def _oracle(self, fold: int) -> OneStep:
        rows = self._training(fold, _MOST_PRICED // self.offers.offered.shape[1] + 1)
        weight = self._evidence.weight[rows]
        return OneStep(self._rules[fold], self._of(rows), weight / weight.sum(dtype=float))

    def best(self, fold: int, aims: Array, floors: Floors, support: Support) -> tuple[Chosen, Mixture]:
        mixture = best_mixture(self._oracles[fold], aims, tolerance=1e-4, floors=floors)
        rule = self._oracles[fold].following(self._rules[fold], mixture)
        return Chosen(appraised(rule, *self._requests).chances, rule), mixture

    def least_costs(self, limits: Array, support: Support) -> Array | None:
        if best_mixture(self._oracles[0], limits * (1 + 1e-5), tolerance=1e-2).feasible:
            return None
        return least_costs(self._oracles[0], len(limits))

    def score(self, fold: int, policy: Chosen, entries: Entries) -> FoldScore:
        evidence, held = self._evidence, self._evidence.held_out(fold)
        chances, payoffs, mass = policy.chances[held], self._payoffs[..., held], evidence.weight[held]
        taken, rows = self.offers.taken[held], np.arange(len(held))
        unknown = chances * ~self._is_idle[held]  # No row need stand for an action that does nothing.
        weights = unknown[rows, taken] / self._logged[held]
        corrections = weights[:, None] * (evidence.rows.payoffs[held] - payoffs[:, taken, rows].T)
        # Where the logger could not have taken the policy's action, the weights fall short.
        shortfall = mass * (unknown.sum(axis=1) - weights)
        untried = max(shortfall.sum() - 2 * np.linalg.norm(shortfall), 0) / mass.sum()
        is_offered = self.offers.offered[held]
        steps = np.bincount(
            self.offers.keys[held][is_offered], (chances * mass[:, None])[is_offered], len(evidence.actions)
        )
        usage = Usage(steps / mass.sum(), 0.0, untried, np.zeros(len(payoffs)))
        values = np.einsum("pkn,nk->np", payoffs, chances)
        bounds = (chances[..., None] * self._bounds[held]).sum(axis=1, where=chances[..., None] > 0)
        return FoldScore(values, weights, corrections, 1 - chances[rows, taken], usage, bounds)

    def chances_of(self, policy: Policy | PolicyFunction) -> Array:
        """(N, K). Where candidates have features, a function is given them after the step and the state."""
        log, offered = self._evidence.log, self.offers.offered
        if not isinstance(policy, Policy):
            return self._answers_of(policy)
        if isinstance(policy.actions, Range) or policy.horizon != 1:
            raise InputError(f"the policy is not for one-step choices among the actions of {log.name}")
        own, states = offers_in(log, policy.actions, policy._cost_names), log._rows.state
        if isinstance(policy.states, Features):
            states = recoded(log, states, policy.states)
        else:
            states = np.array([*map(policy.states.index, cast(Labels, log.states))])[states]
        features = own.features if policy._strategy.reads_action_features else None
        chances = policy._strategy.choose(
            Requests(0 * own.taken, states, np.zeros((len(states), 0)), own.offered, features)
        )
        table = chances.table(own.offered.shape[1])
        refuse(log, ~table.any(axis=1), lambda _: "the policy takes none of the actions on offer")
        if isinstance(policy.actions, Labels):  # Its order may be another.
            table = table[:, matched(log.actions, policy.actions)] * offered
        return table / table.sum(axis=1, keepdims=True)

    def _answers_of(self, function: PolicyFunction) -> Array:
        log, (offered, _, keys, _) = self._evidence.log, self.offers
        position, chances = Matcher(log.actions), np.zeros(offered.shape)
        asked = zip(
            states_by_row(log, np.arange(len(log))),
            *([candidates_by_row(log)] if log.action_features else []),
            strict=True,
        )
        masked = set[int]()  # A function is not shown the mask.
        for row, arguments in enumerate(asked):
            answer = function(0, *arguments)
            for action, chance in checked_answer(answer, 0, arguments[0]):
                is_listed = keys[row] == position(action)
                is_it = is_listed & offered[row]
                if not is_it.any() and is_listed.any() and not log.action_features:
                    is_it = offered[row] / offered[row].sum()
                    masked.add(row)
                elif not is_it.any():
                    raise InputError(
                        f"{log._place(row)}the policy takes {shown(action)}, which is not on offer"
                    )
                chances[row] += chance * is_it
        if masked:
            self._evidence.notes.append(
                f"Rows where the policy's action was masked, so it takes a random one: {len(masked):,}."
            )
        return chances

    def mixing_effect(self, policies: Sequence[Chosen]) -> float:
        return 0.0

    def averaged(self, policies: Sequence[Chosen]) -> Policy:
        spec = self._spec
        first, *others = (following(each.rule, spec) for each in policies if each.rule)
        return Policy(Average(first, others), spec.states, spec.actions, 1, spec.cost_names)


def _bounds_in(evidence: Evidence, offers: LoggedOffers) -> Array:
    """(N, K, M) the requests' `max_costs`. NaN where none was given, and for a cost that ever passed one."""
    log, costs = evidence.log, evidence.rows.payoffs[:, 1:]
    columns = ActionColumns.of(log.action_features or log.actions, len(log.cost_names), 1).bounds
    was_passed = (costs > offers.of_taken[:, columns] * (1 + SINGLE_PRECISION)).any(axis=0)
    return np.where(was_passed, np.nan, offers.features[..., columns])


def _idle(evidence: Evidence, offers: LoggedOffers, bounds: Array) -> Array:
    """(N, K) the offers of a sole action that could never cost anything, was often taken, and never earned.

    It is added to the notes. Among several such actions, some may have earned nothing only by bad luck.
    """
    action, rewards, count = evidence.rows.action, evidence.rows.payoffs[:, 0], len(evidence.actions)
    is_idle = np.bincount(action, minlength=count) >= FEW_VISITS
    is_idle[action[rewards != 0]] = False
    is_idle[offers.keys[offers.offered & (bounds != 0).any(axis=2)]] = False
    if is_idle.sum() != 1 or not (rewards.any() and evidence.rows.payoffs[:, 1:].any()):
        return np.zeros_like(offers.offered)
    label = evidence.actions[key := int(is_idle.argmax())]
    evidence.notes.append(
        f"{label!r} can cost nothing and never earned anything, and is taken to do nothing."
    )
    return offers.offered & (offers.keys == key)


def _spec_of(evidence: Evidence, offers: LoggedOffers) -> Spec:
    """With the bounds that the log shows."""
    log, payoffs = evidence.log, evidence.rows.payoffs
    bounds = offers.features[
        ..., ActionColumns.of(log.action_features or log.actions, len(log.cost_names), 1).bounds
    ]
    most = np.maximum(payoffs[:, 1:].max(axis=0), np.nan_to_num(bounds).max(axis=(0, 1)))
    rewards = payoffs[:, 0].min(), payoffs[:, 0].max()
    return Spec(
        log.states,
        log.action_features or log.actions,
        1,
        rewards,
        dict(zip(log.cost_names, most.tolist(), strict=True)),
    )
