"""What a log says of a policy."""

from dataclasses import dataclass, field

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.results import Reportable
from budgetrl.model.labels import Label
from budgetrl.offline.crossfit import CrossFit, Judgement
from budgetrl.offline.evidence import Evidence, Fitted

PROVEN, UNPROVEN, UNKNOWN = "proven", "unproven", "cannot be judged"
_CERTAIN = 0.995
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
        verdict: whether the gain is "proven", "unproven" or "cannot be judged".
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
    actions: list[tuple[Label, float, float]] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list)


def estimate_of(crossfit: CrossFit[Fitted], judged: Judgement) -> Estimate:
    evidence, (low, high) = crossfit.evidence, judged.intervals.tolist()
    log, least_gain = evidence.log, judged.gain_interval[0]
    rounding = 1e-6 * abs(judged.logged[0])
    return Estimate(
        reward=float(judged.totals[0]),
        costs=judged.totals[1:],
        reward_interval=(low[0], high[0]),
        cost_intervals=judged.intervals.T[1:],
        logged_reward=float(judged.logged[0]),
        logged_costs=judged.logged[1:],
        cost_names=log.cost_names,
        episodes=log.episodes,
        gain=float(judged.totals[0] - judged.logged[0]),
        gain_interval=(float(least_gain), float(judged.gain_interval[1])),
        verdict=PROVEN if least_gain > rounding else UNKNOWN if judged.is_inconclusive else UNPROVEN,
        actions=list(
            zip(evidence.actions, judged.actions.tolist(), judged.logged_actions.tolist(), strict=True)
        ),
        notes=[*evidence.notes, *_notes(crossfit, judged)],
    )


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
    return [*notes, _assumption(evidence)]


def _assumption(evidence: Evidence) -> str:
    if (chances := evidence.rows.probability) is None:
        if not evidence.log._state_titles:
            return (
                "The log has no states and no probabilities, so the figures assume that it decided at random."
            )
        return (
            "The log has no probabilities, so the figures assume that its decisions went by the state alone."
        )
    note = (
        f"The column {evidence.log._probability_title!r} is taken as the chance that each logged action had."
    )
    if (certain := np.mean(chances > _CERTAIN)) > WORTH_SAYING:
        note += (
            f" In {certain:.0%} of the rows it left the others next to none. There the figures assume that "
            "outcomes did not change with time, or with anything else that the decisions went by."
        )
    return note


def thin_note(judged: Judgement) -> str:
    return (
        f"In {judged.hardly_tried / judged.actions.sum():.0%} of its steps, the policy takes an action "
        "that the log hardly tried in that state. The intervals are wider for it."
    )
