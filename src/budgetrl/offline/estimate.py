"""What a log says of a policy."""

from dataclasses import dataclass, field

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.results import Reportable
from budgetrl.core.labels import Label, Labels
from budgetrl.offline.blind import against_blind
from budgetrl.offline.crossfit import CrossFit, Judgement
from budgetrl.offline.evidence import Evidence, Fitted

PROVEN, APPARENT, UNPROVEN, LOSS, UNKNOWN = "proven", "apparent", "unproven", "loss", "cannot be judged"
_MOST_UNTRIED = 0.25  # of the episodes, beyond which a verdict would rest on the model alone
_MOST_UNRANDOMIZED = 0.05  # of a policy's departures from the practice
WORTH_SAYING = 0.01  # of a policy's steps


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


def estimate_of(crossfit: CrossFit[Fitted], policies: list[Fitted], judged: Judgement) -> Estimate:
    evidence, (low, high) = crossfit.evidence, judged.intervals.tolist()
    log, verdict = evidence.log, _verdict(crossfit, judged)
    may_be_confounded = verdict in (APPARENT, LOSS) and not _is_randomized(evidence, judged)
    can_target = crossfit.folds.has_overlap and not (isinstance(log.states, Labels) and len(log.states) == 1)
    targeted = against_blind(crossfit, policies, judged) if can_target else None
    return Estimate(
        reward=float(judged.totals[0]),
        costs=judged.totals[1:],
        reward_interval=(low[0], high[0]),
        cost_intervals=judged.intervals.T[1:],
        logged_reward=float(judged.logged[0]),
        logged_costs=judged.logged[1:],
        cost_names=log.cost_names,
        episodes=log.episodes,
        gain=judged.gain,
        gain_interval=_gain_interval(judged),
        verdict=verdict,
        robustness_value=_robustness_value(judged) if may_be_confounded else None,
        gain_over_blind=targeted.gain if targeted else None,
        gain_over_blind_interval=_gain_interval(targeted) if targeted else None,
        actions=list(
            zip(evidence.actions, judged.actions.tolist(), judged.logged_actions.tolist(), strict=True)
        ),
        notes=[*evidence.notes, *_notes(crossfit, judged)],
    )


def _gain_interval(judged: Judgement) -> tuple[float, float]:
    return float(judged.gain_interval[0]), float(judged.gain_interval[1])


def _is_randomized(evidence: Evidence, judged: Judgement) -> bool:
    return evidence.is_randomized and judged.unrandomized <= _MOST_UNRANDOMIZED


def _verdict(crossfit: CrossFit[Fitted], judged: Judgement) -> str:
    (low, high), rounding = judged.gain_interval, 1e-6 * abs(judged.logged[0])
    if not crossfit.folds.has_overlap or judged.untried > _MOST_UNTRIED:
        return UNKNOWN
    if low > rounding:
        return PROVEN if _is_randomized(crossfit.evidence, judged) else APPARENT
    return LOSS if high < -rounding else UNKNOWN if judged.is_inconclusive else UNPROVEN


def _robustness_value(judged: Judgement) -> float:
    """RV = 2 ÷ (1 + √(1 + 4/f²)), after Cinelli and Hazlett, with f = gain ÷ an episode's spread."""
    return float(2 / (1 + np.hypot(1, 2 * judged.gain_spread / judged.gain)))


def _notes(crossfit: CrossFit[Fitted], judged: Judgement) -> list[str]:
    evidence, steps = crossfit.evidence, judged.actions.sum()
    notes = [
        f"The log shows no {name} at all. The interval allows for a rare one of size 1."
        for name, is_unseen in zip(["reward", *evidence.log.cost_names], crossfit.never_seen, strict=True)
        if is_unseen
    ]
    if judged.hardly_tried > WORTH_SAYING * steps:
        notes.append(thin_note(judged))
    if judged.undecided > WORTH_SAYING * steps:
        notes.append(
            f"The policy has no action for {judged.undecided / steps:.0%} of its steps. "
            "They are scored as the logged practice."
        )
    if not crossfit.folds.has_overlap:
        return [*notes, "The state fixes the logged action, so no rows show what another would have brought."]
    return [*notes, _assumption(evidence, judged)]


def _assumption(evidence: Evidence, judged: Judgement) -> str:
    log = evidence.log
    if evidence.rows.probability is not None:
        note = f"The column {log._probability_title!r} is taken as the chance that each logged action had."
        return note + (not _is_randomized(evidence, judged)) * (
            f" It left the others next to none in {judged.unrandomized:.0%} of the cases that the policy "
            "would change. There the figures assume that the decisions went by the state alone."
        )
    if log.randomized:
        return "The actions are taken as drawn at random, as you said."
    basis = "its decisions went by the state alone" if log._state_titles else "it decided at random"
    return (
        f"The log has no probabilities, so the figures assume that {basis}. If it is of a randomised trial, "
        "give randomized=True (--randomized)."
    )


def thin_note(judged: Judgement) -> str:
    return (
        f"In {judged.hardly_tried / judged.actions.sum():.0%} of its steps, the policy takes an action "
        "that the log hardly tried in that state. The intervals are wider for it."
    )
