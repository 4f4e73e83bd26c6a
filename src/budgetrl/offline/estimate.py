"""What a log says of a policy."""

import re
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.results import Reportable
from budgetrl.core.labels import Label, Labels
from budgetrl.core.log import Log
from budgetrl.core.verdicts import APPARENT, LOSS, PROVEN, UNKNOWN, UNPROVEN
from budgetrl.offline.crossfit import CrossFit, Fitted, FixedActionFolds
from budgetrl.offline.evidence import FEW_VISITS, Evidence
from budgetrl.offline.intervals import Judgement, Score, Usage
from budgetrl.planning.search import best_mixture, best_of

_MOST_UNTRIED = 0.25  # of the episodes, beyond which a verdict would rest on the model alone
_MOST_UNRANDOMIZED = 0.05  # of a policy's departures from the practice
_WORTH_SAYING = 0.01  # of a policy's steps
_MOST_ACTIONS = 10  # that a blind rival tries alone, where each takes a pass over several steps


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate(Reportable):
    """A policy's reward and costs as estimated from a log, and its gain over the logged practice.

    All figures are means per episode, and all intervals are 95% intervals.

    Attributes:
        reward, costs: the policy's reward, and its amount of each cost.
        reward_interval, cost_intervals: (low, high) for the reward, and such a row for each cost.
        logged_reward, logged_costs: the same figures for what was really done. Episodes that were cut off
            are carried on to the horizon.
        episodes: how many the log has.
        gain, gain_interval: `reward` minus `logged_reward`.
        verdict: "proven"; "apparent" if the log shows a gain but not that its actions were randomised;
            "unproven"; "loss"; or "cannot be judged".
        robustness_value: for a gain or a loss that rests on actions which were not randomised: the share of
            the unexplained variance, in both action and reward, that a hidden cause would have to explain to
            erase it. Otherwise None.
        gain_over_blind, gain_over_blind_interval: the gain over the best policy that ignores the state, at
            equal cost. None if the log has one state or no overlap, or if no such policy is cheap enough.
        actions: each action, how often per episode the policy takes it, and how often the log does.
        notes: sentences on how the log was treated, and on where it has too few rows.
    """

    reward: float
    costs: Array
    reward_interval: tuple[float, float]
    cost_intervals: Array
    logged_reward: float
    logged_costs: Array
    cost_names: list[str]
    episodes: int
    gain: float = np.nan
    gain_interval: tuple[float, float] = (-np.inf, np.inf)
    verdict: str = UNKNOWN
    robustness_value: float | None = None
    gain_over_blind: float | None = None
    gain_over_blind_interval: tuple[float, float] | None = None
    actions: list[tuple[Label, float, float]] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list)


def estimate_of(crossfit: CrossFit[Fitted], score: Score) -> Estimate:
    evidence, log, practice = crossfit.evidence, crossfit.evidence.log, crossfit.practice
    judged, logged = crossfit.judge(score), practice.totals.sum(axis=0) / log.episodes
    (low, high), rounding = judged.gain_interval, 1e-6 * abs(logged[0])
    is_randomized = evidence.is_randomized and not _is_estimated(log)
    is_randomized &= score.unrandomized <= _MOST_UNRANDOMIZED
    if not crossfit.folds.has_overlap or score.usage.untried > _MOST_UNTRIED:
        verdict = UNKNOWN
    elif low > rounding:
        verdict = PROVEN if is_randomized else APPARENT
    else:
        verdict = LOSS if high < -rounding else UNKNOWN if judged.is_inconclusive else UNPROVEN
    can_target = crossfit.folds.has_overlap and not (isinstance(log.states, Labels) and len(log.states) == 1)
    targeted = _against_blind(crossfit, score, judged.totals[1:]) if can_target else None
    actions = zip(
        evidence.actions, score.usage.actions.tolist(), practice.usage.actions.tolist(), strict=True
    )
    return Estimate(
        reward=float(judged.totals[0]),
        costs=judged.totals[1:],
        reward_interval=(float(judged.intervals[0, 0]), float(judged.intervals[1, 0])),
        cost_intervals=judged.intervals.T[1:],
        logged_reward=float(logged[0]),
        logged_costs=logged[1:],
        cost_names=log.cost_names,
        episodes=log.episodes,
        gain=judged.gain,
        gain_interval=judged.gain_interval,
        verdict=verdict,
        robustness_value=None if is_randomized or verdict not in (APPARENT, LOSS) else _robustness(judged),
        gain_over_blind=targeted.gain if targeted else None,
        gain_over_blind_interval=targeted.gain_interval if targeted else None,
        actions=list(actions),
        notes=[*evidence.notes, *_notes(crossfit, score)],
    )


def _is_estimated(log: Log) -> bool:
    """A propensity score is usually fitted afterwards, and then knows nothing of hidden causes."""
    is_score = re.search("propensity.?score", log._probability_title or "", re.I)
    chances = np.unique(log._rows.probability) if is_score and log._rows.probability is not None else ()
    return not log.randomized and len(chances) > len(log.actions)


def _robustness(judged: Judgement) -> float:
    """RV = 2 ÷ (1 + √(1 + 4/f²)), after Cinelli and Hazlett, with f = gain ÷ an episode's spread."""
    return float(2 / (1 + np.hypot(1, 2 * judged.gain_spread / judged.gain)))


def _against_blind(crossfit: CrossFit[Fitted], score: Score, costs: Array) -> Judgement | None:
    """Against the best policy that ignores the state at these costs, or None if none is cheap enough.

    Each fold's rival is chosen without that fold, and draws one of these for each episode: always the same
    action, or actions at random in the shares of the policy or of the practice. What is left of a difference
    in cost counts at the rivals' dual prices.
    """
    evidence, folds = crossfit.evidence, crossfit.folds
    if not isinstance(folds, FixedActionFolds):
        return None
    usage = np.array([each / each.sum() for each in (score.usage.actions, crossfit.practice.usage.actions)])
    is_tried = np.bincount(evidence.rows.action, minlength=usage.shape[1]) >= FEW_VISITS
    alone = np.argsort(-usage.sum(axis=0), kind="stable")
    alone = alone[is_tried[alone]][: None if evidence.horizon == 1 else _MOST_ACTIONS]
    mixes = np.vstack([alone[:, None] == np.arange(usage.shape[1]), usage])
    rivals, prices = [], []
    for fold in range(evidence.folds):
        best = best_mixture(partial(best_of, folds.blind_totals(fold, mixes)), costs * (1 + 1e-5))
        if not best.feasible:
            return None
        shares, chosen = best.shares, mixes[[int(each.actions) for each in best.corners]]
        if evidence.horizon == 1:
            shares, chosen = np.ones(1), (shares @ chosen)[None]
        rivals.append([(share, folds.blind(mix)) for share, mix in zip(shares, chosen, strict=True)])
        prices.append(best.prices)
    return crossfit.judge(score, crossfit.score_mixtures(rivals), np.mean(prices, axis=0))


def _notes(crossfit: CrossFit[Fitted], score: Score) -> list[str]:
    usage = score.usage
    steps = score.usage.actions.sum()
    names = ["reward", *crossfit.evidence.log.cost_names]
    notes = [
        f"The log shows no {names[i]} at all. The interval allows for a rare one of size 1."
        for i in np.flatnonzero(crossfit.extremes.never_seen)
    ]
    if usage.hardly_tried > _WORTH_SAYING * steps:
        notes.append(thin_note(usage))
    if usage.undecided > _WORTH_SAYING * steps:
        notes.append(
            f"The policy has no action for {usage.undecided / steps:.0%} of its steps. "
            "They are scored as the logged practice."
        )
    if not crossfit.folds.has_overlap:
        return [*notes, "The state fixes the logged action, so no rows show what another would have brought."]
    return [*notes, _assumption(crossfit.evidence, score.unrandomized)]


def _assumption(evidence: Evidence, unrandomized: float) -> str:
    log = evidence.log
    if evidence.rows.probability is not None:
        note = f"The column {log._probability_title!r} is taken as the chance that each logged action had."
        if _is_estimated(log):
            note += " If it was recorded with each decision, and not estimated later, give randomized=True."
        if unrandomized > _MOST_UNRANDOMIZED:
            note += (
                f" It left the others next to none in {unrandomized:.0%} of the cases that the policy "
                "would change. There the figures assume that the decisions went by the state alone."
            )
        return note
    if log.randomized:
        return "The actions are taken as drawn at random, as you said."
    basis = "its decisions went by the state alone" if log._state_titles else "it decided at random"
    return (
        f"The log has no probabilities, so the figures assume that {basis}. If it is of a randomised trial, "
        "give randomized=True (--randomized)."
    )


def thin_note(usage: Usage) -> str:
    return (
        f"In {usage.hardly_tried / usage.actions.sum():.0%} of its steps, the policy takes an action "
        "that the log hardly tried in that state. The intervals are wider for it."
    )
