"""What a result keeps of the steps that it came from, for its report."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.labels import Labels
from budgetrl.core.limits import Constraint
from budgetrl.core.log import Log
from budgetrl.core.request import Steps

if TYPE_CHECKING:
    from budgetrl.policies.decision_tree import Leaf
    from budgetrl.policies.policy import Policy

_SAMPLED = 2000
DRAWN = 5  # episodes from each end of a run


class Trajectory(NamedTuple):
    """One episode's T steps, with the state that each reached."""

    states: Array  # (T + 1, d)
    costs: Array  # (T, M)


def trajectories(steps: Steps) -> tuple[Trajectory, ...]:
    """Of the first few episodes and the last few. A step is joined to the one that reached its state."""
    steps, episodes, at = (
        steps.take(steps.ticket >= 0),
        list[list[int]](),
        dict[tuple[int, bytes], list[int]](),
    )
    for row, (step, state, reached) in enumerate(zip(steps.step.tolist(), *steps[:2], strict=True)):
        if step == 0:
            episodes.append([])
        rows = episodes[-1] if step == 0 else at.pop((step, state.tobytes()), [])
        rows.append(row)
        at[step + 1, reached.tobytes()] = rows
    return tuple(
        Trajectory(np.vstack([steps.features[rows], steps.reached[rows[-1]]]), steps.payoffs[rows, 1:])
        for rows in episodes[:DRAWN] + episodes[max(DRAWN, len(episodes) - DRAWN) :]
    )


class StepSample(NamedTuple):
    """The little that a report needs of a log, or of the steps of a run."""

    counts: Array  # (S, A) of the rows, for listed states
    steps: Array  # of some rows, for features
    states: Array
    actions: Array
    spellings: dict[str, dict[float, str]]
    trajectories: tuple[Trajectory, ...] = ()  # if actions are numbers, over several steps

    @property
    def rows(self) -> Array:
        """The features, and then the step."""
        return np.column_stack([self.states, self.steps])

    @classmethod
    def of(cls, log: Log, weight: Array | None = None) -> "StepSample":
        """With (N,) sample weights, rows are drawn in proportion to them."""
        rows, actions = log._rows, len(log.actions)
        chances = None if weight is None or not np.ptp(weight) else weight / weight.astype(float).sum()
        size, with_replacement = min(len(log), _SAMPLED), chances is not None
        some = np.random.default_rng(0).choice(len(log), size, with_replacement, chances)
        counts = np.zeros((0, actions), int)
        if isinstance(log.states, Labels):
            pairs = rows.state * np.int64(actions) + rows.action
            counts = np.bincount(pairs, minlength=len(log.states) * actions).reshape(-1, actions)
        return cls(counts, rows.step[some], rows.state[some], rows.action[some], log._spellings)

    @classmethod
    def of_steps(cls, steps: Steps) -> "StepSample":
        some = steps.take(np.random.default_rng(0).permutation(len(steps.step))[:_SAMPLED])
        paths = trajectories(steps) if steps.reached.size and steps.action_features.size else ()
        return cls(np.zeros((0, 0), int), some.step, some.features, some.action, {}, paths)


class AtAnotherLimit(NamedTuple):
    factor: float  # of the limits that were asked for
    reward: float
    reward_interval: Array
    costs: Array


class ScoredRules(NamedTuple):
    leaves: "list[Leaf]"
    reward: float
    reward_interval: Array
    costs: Array


class FromALog(NamedTuple):
    """What `fit` or `evaluate` was asked."""

    name: str
    horizon: int
    limits: Array
    settings: dict[str, object]
    policy: "Policy | None" = None  # that was fitted
    sample: StepSample | None = None
    other_limits: Iterable[AtAnotherLimit] = ()
    rules: Iterable[ScoredRules] = ()  # one, for a policy over features
    floors: tuple[Constraint, ...] = ()
