"""`fit`: the best policy that a log supports, scored only on episodes that did not choose it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np

from budgetrl.base.blas import one_blas_thread
from budgetrl.base.checks import Array, real, whole_number
from budgetrl.base.errors import Infeasible, InputError
from budgetrl.base.results import made_from
from budgetrl.core.features import Features
from budgetrl.core.floors import Floors, floors_of, shortfall_text
from budgetrl.core.labels import Label
from budgetrl.core.limits import Cap, Constraint, cap_array
from budgetrl.core.log import fingerprint
from budgetrl.io.logs import as_log
from budgetrl.io.table_source import LogSource
from budgetrl.offline.candidates import CandidateFolds
from budgetrl.offline.crossfit import CrossFit, Fitted, Support
from budgetrl.offline.estimate import Estimate, estimate_of
from budgetrl.offline.evidence import Evidence
from budgetrl.offline.featured.folds import FeatureFolds
from budgetrl.offline.intervals import Judgement, Z
from budgetrl.offline.listed.folds import ListedFolds
from budgetrl.offline.simple_rules import scored_rules
from budgetrl.planning.aims import Attempt, corrected_aim
from budgetrl.policies.origins import AtAnotherLimit, FromALog, ScoredRules, StepSample
from budgetrl.policies.policy import Policy, TableLimit, for_tables, in_range

_ROUNDS = 4  # of aiming at the limit
_OTHER_FACTORS = (0.5, 0.75, 1.5, 2)  # of the limits, for the report
_REACHES = (0.2, 0.14, 0.1, 0.07, 0.05, 0.03)
_NEAR = 0.01  # of the limit
_SURE, _LEEWAY = 1.645, 0.04  # With `caution` 1, the cost is 95% sure to be within 4% above its limit.
Item = TypeVar("Item")


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(Estimate):
    """A `policy` that was fitted to a log, with its `Estimate`.

    Attributes:
        thin_states: listed states with no action that was logged `min_visits` times, the most visited first.
        thin_visits: how many steps per episode the policy spends in those.
    """

    thin_visits: float
    thin_states: list[Label] = field(repr=False)
    policy: Policy = field(repr=False)


@one_blas_thread()
def fit(
    log: LogSource,
    horizon: int | None = None,
    cost_limit: Cap = None,
    *,
    cost_floor: Cap = None,
    min_return: Cap = None,
    min_visits: int = 10,
    caution: float = 1.0,
    time_varying: bool = False,
    seed: int = 0,
) -> Fit:
    """Find the best policy that logged episodes support, and estimate what it would earn, cost and gain.

    Use it when you have records of past decisions but cannot experiment. The policy keeps to the logged
    practice except where the evidence for a change is good. Raises `Infeasible` if no policy that the log
    supports meets the cost limit and the floors.

    Args:
        log: from `read_log`; or a file or data frame with the columns that docs/formats.md lists.
        horizon: the most steps in an episode. By default, that of the longest in the log.
        cost_limit: a cap on the expected cost per episode, or `{name: cap}`.
        cost_floor, min_return: the least expected cost per episode, and the least reward ÷ cost.
        min_visits: an action gets more than its logged share of a state only if it was logged there this
            often, or no other was. With features, all states where it was about as unlikely count.
        caution: the least number of standard errors by which the cost is kept below its limit, and a floor
            or a return is exceeded.
        time_varying: let outcomes depend on the step, which takes far more data. Without it, that is
            done only where the rewards or costs plainly do, with a note.
        seed: of the split of the episodes into folds.

    Examples:
        In 20 one-step episodes, calling earned 3 and waiting earned 1, ten times each. The log averages 2,
        and always calling would earn 3.

        >>> import budgetrl as brl
        >>> log = {
        ...     "episode": list(range(20)),
        ...     "step": [0] * 20,
        ...     "state": ["lead"] * 20,
        ...     "action": ["call", "wait"] * 10,
        ...     "reward": [3, 1] * 10,
        ...     "cost": [1, 0] * 10,
        ...     "next_state": ["lead"] * 20,
        ... }
        >>> fitted = brl.fit(log, horizon=1)
        >>> fitted.logged_reward, round(fitted.reward, 6), fitted.policy.act(0, "lead")
        (2.0, 3.0, 'call')
    """
    min_visits, caution = whole_number("min_visits", min_visits), real("caution", caution, 0)
    log = as_log(log)
    limits = cap_array("cost_limit", cost_limit, log.cost_names)
    floors = floors_of(log.cost_names, cost_floor=cost_floor, min_return=min_return)
    if (np.isfinite(limits).any() or floors) and not log._has_costs:
        raise InputError(f"{log.name}: no column named cost or cost_<name>, so there is no cost to limit")
    evidence = Evidence.of(log, horizon, time_varying, seed, log.actions)
    sample, payoffs = StepSample.of(log, evidence.weight), None
    rules: Iterable[ScoredRules] = ()
    if log._rows.requests is not None:
        offered = CrossFit(evidence, CandidateFolds)
        fitted, _, (aims, aimed_floors), others = _fitted(offered, limits, floors, min_visits, caution)
    elif isinstance(log.states, Features):
        crossfit = CrossFit(evidence, partial(FeatureFolds, log.states))
        fitted, choosers, (aims, aimed_floors), others = _fitted(
            crossfit, limits, floors, min_visits, caution
        )
        if not floors:  # A few rules cannot be relied on to meet them.
            rules = _OnDemand(partial(scored_rules, crossfit, choosers, sample, limits))
    else:
        listed = CrossFit(evidence, partial(ListedFolds, log.states))
        fitted, policies, (aims, aimed_floors), others = _fitted(listed, limits, floors, min_visits, caution)
        folds = cast(ListedFolds, listed.folds)
        thin_states, thin_visits = folds.thin_states(policies, min_visits)
        fitted = replace(fitted, thin_states=thin_states, thin_visits=thin_visits)
        payoffs = folds.expected_payoffs(min_visits) if evidence.horizon == 1 else None
    if evidence.horizon == 1:  # On a table, an uncertain cost keeps the margin that it needed here.
        is_unknown = np.isnan(evidence.known_costs).any(axis=0)
        is_uncertain, exact = is_unknown & (aims < limits), Floors.of(floors)
        usable = np.divide(aims, limits, out=np.ones(len(limits)), where=is_uncertain).clip(1e-9)
        has_margin = abs(exact.signed_costs(np.diag(np.append(True, is_unknown)))).sum(axis=0) > 0
        on_a_table = Floors(
            np.where(has_margin[:, None], aimed_floors.weights, exact.weights),
            np.where(has_margin, aimed_floors.bounds, exact.bounds),
        )
        fitted = replace(
            fitted, policy=for_tables(fitted.policy, TableLimit(limits, usable, on_a_table), payoffs)
        )
    fitted.policy._fitted_to = fingerprint(log)
    shown = fitted.policy  # A report shows a range by its bands.
    if log.action_range and log._bands:
        fitted = replace(fitted, policy=in_range(shown, log.action_range, log._bands.means))
    settings = {"min_visits": min_visits, "caution": caution, "time_varying": time_varying, "seed": seed}
    asked = FromALog(Path(log.name).name, evidence.horizon, limits, {**settings}, shown, sample)
    return made_from(asked._replace(other_limits=others, rules=rules, floors=floors), fitted)


@dataclass(frozen=True)
class _OnDemand(Generic[Item]):
    """Figures worked out only when a report asks. A copy or a pickle gets them, and not the folds."""

    work: Callable[[], Iterable[Item]]

    def __iter__(self) -> Iterator[Item]:
        with one_blas_thread():
            return iter(list(self.work()))

    def __reduce__(self) -> tuple[type, tuple[list[Item]]]:
        return tuple, (list(self),)


class _Judged(NamedTuple, Generic[Fitted]):
    """The folds' policies at some aims. The arrays are (M + K,): the costs, then the floors as costs."""

    policies: list[Fitted]
    judgement: Judgement
    costs: Array  # on held-out rows
    errors: Array  # of those
    planned: Array  # by the folds' models
    meets_floors: bool  # by any of those

    def excess(self, limits: Array, caution: float) -> Array:
        """Of the cost with its margin, over the limit."""
        error = caution * self.errors
        return self.costs + np.maximum(error, _SURE * error - _LEEWAY * limits) - limits


def _fitted(
    crossfit: CrossFit[Fitted], limits: Array, asked: Sequence[Constraint], min_visits: int, caution: float
) -> tuple[Fit, list[Fitted], tuple[Array, Floors], Iterable[AtAnotherLimit]]:
    """With the folds' policies, and the aims at which the held-out figures kept the limits and the floors."""
    evidence, folds, costs = crossfit.evidence, crossfit.folds, len(limits)
    support, floors = _support(crossfit, limits, asked, min_visits)
    all_limits = floors.limits_with(limits)
    found, aims = _aimed(crossfit, all_limits, floors, support, caution)
    for reach in _REACHES if folds.may_reach and found.judgement.gain_interval[0] > 0 else ():
        # The model may go beyond the log as far as the worst outcomes there would still leave a gain.
        further, at = _aimed(crossfit, all_limits, floors, wider := support._replace(reach=reach), caution)
        if further.judgement.gain <= found.judgement.gain:
            break
        if (
            further.judgement.gain_interval[0] > 0
            and (further.excess(all_limits, caution) <= _NEAR * all_limits).all()
        ):
            found, aims, support = further, at, wider
            break
    # Some action may have looked cheap enough only by luck.
    policies, judged = found.policies, found.judgement
    if ((judged.intervals[0, 1:] > limits * (1 + _NEAR)) & np.isnan(evidence.known_costs).any(axis=0)).any():
        raise _infeasible(evidence, judged.totals[1:])
    if (is_missed := (found.costs - Z * found.errors)[costs:] > 1 + _NEAR).any():
        raise _out_of_reach(evidence, asked, is_missed, judged.totals)
    is_unsure = found.excess(all_limits, caution) > _NEAR * all_limits + 1e-12
    if is_unsure[:costs].any():
        evidence.notes.append("The log cannot assure the limit: the cost's interval reaches well past it.")
    for each in itertools.compress(asked, is_unsure[costs:]):
        evidence.notes.append(
            f"The log cannot assure the {each.floor.argument}: its interval reaches well below it."
        )
    estimate = estimate_of(crossfit, crossfit.score_averaged(policies))
    estimate.notes[:0] = _of_doing_nothing(estimate, limits, caution)
    fitted = Fit(**vars(estimate), thin_visits=0.0, thin_states=[], policy=folds.averaged(policies))
    others = _OnDemand(partial(_at_other_limits, crossfit, limits, floors, support))
    return fitted, policies, floors.split(aims), others if np.isfinite(limits).any() else ()


def _of_doing_nothing(estimate: Estimate, limits: Array, caution: float) -> Iterator[str]:
    action, steps, _ = max(estimate.actions, key=lambda each: each[1])
    is_sole = steps >= (1 - _NEAR) * sum(each[1] for each in estimate.actions)
    payoffs = np.append(estimate.reward, estimate.costs)
    logged = np.append(estimate.logged_reward, estimate.logged_costs)
    if is_sole and estimate.logged_costs.any() and (abs(payoffs) <= _NEAR * abs(logged)).all():
        yield (
            f"The policy does nothing: it takes {action!r} throughout, and neither earns nor spends."
            + " If the log is too thin to assure the limit, a lower caution may spend more."
            * bool(caution and (np.isfinite(limits) & (limits > 0)).any())
        )


def _support(
    crossfit: CrossFit[Fitted], limits: Array, asked: Sequence[Constraint], min_visits: int
) -> tuple[Support, Floors]:
    """The actions that the limits and the floors need; and the floors, sized for a policy at them."""
    evidence, folds, floors = crossfit.evidence, crossfit.folds, Floors.of(asked)
    for support in (Support(min_visits, is_lifted=False), Support(min_visits, is_lifted=True)):
        if np.isfinite(limits).any() and (least := folds.least_costs(limits, support)) is not None:
            refusal = _infeasible(evidence, least)
            continue
        if asked:
            for fold in range(evidence.folds):
                if (nearest := folds.best(fold, limits, floors, support)[1]).meets_floors:
                    break
            else:
                is_missed = floors.sized_for(nearest.payoffs).as_costs(nearest.payoffs) > 1 + 1e-9
                refusal = _out_of_reach(evidence, asked, is_missed, nearest.payoffs)
                continue
            floors = floors.sized_for(nearest.payoffs)
        if support.is_lifted:
            what = "limits and floors" if asked else "limit"
            evidence.notes.append(
                f"The {what} can be met only with actions that were logged less than min_visits times."
            )
        return support, floors
    raise refusal


def _at_other_limits(
    crossfit: CrossFit[Fitted], limits: Array, floors: Floors, support: Support
) -> Iterator[AtAnotherLimit]:
    for factor in _OTHER_FACTORS:
        if crossfit.folds.least_costs(factor * limits, support) is None:
            found = _judged_at(crossfit, factor * limits, floors, floors, support)
            if found.meets_floors:
                totals, intervals = found.judgement.totals, found.judgement.intervals
                yield AtAnotherLimit(factor, totals[0], intervals[:, 0], totals[1:])


def _judged_at(
    crossfit: CrossFit[Fitted], aims: Array, aimed_floors: Floors, floors: Floors, support: Support
) -> _Judged[Fitted]:
    plans = [
        crossfit.folds.best(fold, aims, aimed_floors, support) for fold in range(crossfit.evidence.folds)
    ]
    policies, planned = [policy for policy, _ in plans], np.mean([each.payoffs for _, each in plans], axis=0)
    judged = crossfit.judge(score := crossfit.score_averaged(policies))
    errors = (judged.intervals[1] - judged.totals)[1:] / Z
    if floors.are_given:
        errors = np.append(errors, crossfit.errors_of(score, floors))
    costs, planned = (floors.appended(each)[1:] for each in (judged.totals, planned))
    return _Judged(policies, judged, costs, errors, planned, any(each.meets_floors for _, each in plans))


def _aimed(
    crossfit: CrossFit[Fitted], limits: Array, floors: Floors, support: Support, caution: float
) -> tuple[_Judged[Fitted], Array]:
    """The folds' policies whose held-out figures keep the (M + K,) limits, and their aims."""

    def attempt_at(aims: Array) -> Attempt[_Judged[Fitted]]:
        found = _judged_at(crossfit, *floors.split(aims), floors, support)
        return Attempt(found, found.excess(limits, caution), found.planned)

    best, aims = corrected_aim(attempt_at, limits, _NEAR, _NEAR / 2, _ROUNDS)
    return best.result, aims


def _out_of_reach(
    evidence: Evidence, asked: Sequence[Constraint], is_missed: Array, nearest: Array
) -> Infeasible:
    why = "; ".join(
        shortfall_text(each, evidence.log.cost_names, nearest)
        for each in itertools.compress(asked, is_missed)
    )
    return Infeasible(f"no policy that the log supports meets the floors: {why}", nearest[1:])


def _infeasible(evidence: Evidence, least: Array) -> Infeasible:
    named = ", ".join(f"{name} {least[i]:.6g}" for i, name in enumerate(evidence.log.cost_names))
    return Infeasible(
        f"no policy that the log supports meets the cost limit; the least possible costs are: {named}", least
    )
