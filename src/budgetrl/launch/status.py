"""What a launch has shown so far, as plain data. The fields are described in docs/launch.md."""

import numpy as np
from typing_extensions import TypedDict

from budgetrl.core.spec import Spec
from budgetrl.core.verdicts import PROVEN, UNKNOWN
from budgetrl.launch.episodes import ALIKE, LEARNERS, RULES, Launch, kind_of
from budgetrl.launch.gain import Gain, standard_errors, verdict_of

BASELINE = "baseline"


class LaunchStatus(TypedDict):
    holdout: float
    max_loss: float | None
    share: float
    slack: float | None
    by_learner: int
    by_rule: int
    alike: int
    waiting: int
    blocked: int
    rule_reward: float | None
    cost_intervals: dict[str, list[float]]


def launch_status(launch: Launch, spec: Spec, planned: int) -> tuple[Gain, LaunchStatus]:
    """The learner's episodes that still wait for their reward are taken to gain what the others did."""
    tally, terms, (totals, errors) = launch.tally, launch.terms, launch.sums.totals()
    part = tally.begun[LEARNERS] / max(sum(tally.begun), 1)
    most = part * np.append(launch.span.width, spec.horizon * spec.max_cost)
    scale = part / max(tally.counted[LEARNERS], 1)
    displaced = np.append(tally.displaced, 0 * spec.max_cost) / max(sum(tally.begun), 1)
    # Costs are predicted well, and vary with the pace. So the waiting episodes' own predictions count.
    waiting = (each.assignment for each in launch.waiting.values() if kind_of(each.assignment) == LEARNERS)
    pairs = np.array([(each.of_learner, each.of_rule) for each in waiting]).reshape(-1, 2, len(totals))
    predicted = launch.sums.predicted + (pairs[:, 0] - pairs[:, 1]).sum(axis=0)
    estimate = predicted / max(sum(tally.begun), 1) + scale * (totals - launch.sums.predicted)
    estimate[0] = scale * totals[0]
    means = (estimate - displaced).clip(-most - displaced, most)
    reach = np.inf if errors is None else scale * errors * standard_errors(sum(tally.counted), planned)
    reach += displaced  # That is only a prediction.
    least = -most - 2 * displaced
    intervals = np.column_stack([np.maximum(means - reach, least), np.minimum(means + reach, most)]) + 0.0
    (reward, *costs), (interval, *of_costs) = (means + 0.0).tolist(), intervals.tolist()
    rated, slack = sum(tally.rated), max(bound for _, bound in launch.guard.bounds(launch.span))
    gain = Gain(
        reward=reward,
        interval=interval,
        costs=dict(zip(spec.cost_names, costs, strict=True)),
        verdict=UNKNOWN if errors is None else verdict_of(interval, PROVEN),
        against=BASELINE,
    )
    earned = sum(each[0] for each in tally.totals) / max(rated, 1)
    return gain, LaunchStatus(
        holdout=terms.holdout,
        max_loss=terms.max_loss,
        share=min(launch.share(), 1 - terms.holdout),
        slack=None if terms.max_loss is None else max(slack, 0.0),
        by_learner=tally.begun[LEARNERS],
        by_rule=tally.begun[RULES],
        alike=tally.begun[ALIKE],
        waiting=len(launch.waiting),
        blocked=tally.blocked,
        rule_reward=earned - totals.item(0) / sum(tally.counted) + displaced.item(0) if rated else None,
        cost_intervals=dict(zip(spec.cost_names, of_costs, strict=True)),
    )
