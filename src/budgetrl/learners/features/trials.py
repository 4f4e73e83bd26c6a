"""What to hand over where episodes have several steps, so that it keeps the cap in the real system.

The lookahead's own policy is handed over only if two witnesses bear it out: its rollouts, and the costs of
the latest real episodes. They are first heard when two thirds of the run are over. If either objects, the
rest of the run tries fixed policies, each more cautious than the last, until one keeps the cap.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from budgetrl.accounting.pace import ADJUSTMENTS, EPISODES, OPEN, Pace, progress
from budgetrl.base.blas import one_blas_thread
from budgetrl.base.checks import Array
from budgetrl.base.errors import warn
from budgetrl.base.jit import inlined, short_range
from budgetrl.core.spec import never_ends
from budgetrl.learners.features.plan import FeaturePlan
from budgetrl.learners.features.planner import Deployment, FeaturePlanner
from budgetrl.learners.task import Task
from budgetrl.policies.rule import PricedRule

_KEPT = 512  # episodes
# Times the cap: rollouts that cost more have the aim moved; real episodes may cost this; rollouts object.
_SLIGHT, _LEEWAY, _GROSS = 1.1, 1.2, 2.0
_FIRST_TRIAL = 2 / 3  # of the run
_LEAST_EPISODES = 4  # that can be a witness
_SIMULATED_STEPS, _FEWEST_SIMULATED, _MOST_SIMULATED = 6400, 16, 400
_STEADY_SHARES = (0, 0.5, 0.75, 1)  # of the steps that take one cheap action: the least in each trial
_MOST_STEADY = 12  # actions
_HALVINGS = 4


class RecentEpisodes(NamedTuple):
    """A ring of the latest episodes."""

    costs: Array  # (K, M)
    allowed: Array  # (K, M) the pace then, and at least half the cap
    ended: Array  # (1,)

    @classmethod
    def empty(cls, costs: int) -> "RecentEpisodes":
        return cls(np.zeros((_KEPT, costs)), np.zeros((_KEPT, costs)), np.zeros(1, np.int64))

    def since(self, first: int) -> tuple[Array, Array]:
        ended = int(self.ended[0])
        rows = np.arange(max(first, ended - _KEPT), ended) % _KEPT
        return self.costs[rows], self.allowed[rows]


@inlined
def note_episode(record: RecentEpisodes, pace: Pace, totals: Array) -> None:
    """With the money nearly gone, it is the treasury that decides what an episode costs."""
    row, counts = record.ended[0] % _KEPT, totals[0] == totals[0]
    for i in short_range(len(pace.cap)):
        counts &= pace.hard[i] >= pace.cap[i] / 4
    if counts:
        for i in short_range(len(pace.cap)):
            record.costs[row, i] = totals[1 + i]
            record.allowed[row, i] = max(pace.cap[i] / 2, min(pace.hard[i], pace.soft[i]))
        record.ended[0] += 1


def needs_trials(task: Task) -> bool:
    """With one step, a table of states settles the cost. Without an end, the run's own states do."""
    return task.spec.horizon > 1 and not never_ends(task.spec.horizon) and bool(np.isfinite(task.cap).any())


def _is_time_for_trials(played: float, planned: int) -> bool:
    """An agent that is kept on learns again once its age has doubled, until that has doubled again."""
    return played >= _FIRST_TRIAL * planned and int(math.log2(played / (_FIRST_TRIAL * planned))) % 2 == 0


def _upper(amounts: Array, errors: float) -> Array:
    """The mean of (N, M) amounts, plus so many standard errors."""
    return amounts.mean(axis=0) + errors * amounts.std(axis=0) / len(amounts) ** 0.5


class _Candidate(NamedTuple):
    excess: float  # of its rollouts' costs over the aim, in caps
    totals: Array  # (1 + M,) their means
    rule: PricedRule


class Trials:
    """One decision's work. `planner` makes one that does not explore."""

    def __init__(
        self, planner: Callable[[], FeaturePlanner], task: Task, last: FeaturePlan, record: RecentEpisodes
    ) -> None:
        self._planner, self._cap, self._last, self._record = planner, task.cap, last, record
        episodes = _SIMULATED_STEPS // task.spec.horizon
        self._episodes = min(max(episodes, _FEWEST_SIMULATED), _MOST_SIMULATED)

    @functools.cached_property
    def _model(self) -> Deployment:
        return self._planner().deployment(self._last)

    @one_blas_thread()
    def plan(self, pace: Pace, rows: int) -> FeaturePlan:
        """The last plan, brought up to date if it is on trial. `rows` have been added so far."""
        last, planned = self._last, int(pace.clock[EPISODES])
        if not _is_time_for_trials(progress(pace), planned):
            return last._replace(trial_from=-1)
        if last.trial_from >= 0:
            # An excess of two episodes' worth may be luck.
            costs = self._record.since(last.trial_from)[0]
            if (costs.sum(axis=0) > (_LEEWAY * len(costs) + 2) * self._cap).any():
                last = self._next_trial(last, pace)
        elif not _is_time_for_trials(last.made_at, planned):
            last = last._replace(trials=0)
            if self._model.rollouts and self._is_wrong(self._simulated(self._model.aimed(self._cap))):
                last = self._next_trial(last, pace)
        if last.trial_from < 0:
            return last
        adjustments = int(pace.clock[ADJUSTMENTS])
        return last._replace(fitted_rows=rows, made_at=float(progress(pace)), adjustments=adjustments)

    def _next_trial(self, last: FeaturePlan, pace: Pace) -> FeaturePlan:
        if last.trials < len(_STEADY_SHARES) and self._model.rollouts:
            rule, costs = self._chosen(last.trials, np.minimum(self._cap, pace.hard))
            if (costs <= _LEEWAY * self._cap).all():
                # The open episodes began under another rule.
                first = int(self._record.ended[0] + pace.clock[OPEN])
                return last._replace(rule=rule, trials=last.trials + 1, trial_from=first)
        return last._replace(trial_from=-1)

    @one_blas_thread()
    def deployed(self) -> PricedRule:
        last, caution = self._last, self._last.trials
        if last.trial_from >= 0:
            costs = self._record.since(last.trial_from)[0]
            if len(costs) >= _LEAST_EPISODES and (_upper(costs, 1) <= _LEEWAY * self._cap).all():
                return last.rule
        if not caution or not self._model.rollouts:
            rule = self._model.aimed(self._cap)
            if not self._model.rollouts:
                return rule
            caution = int(self._is_wrong(totals := self._simulated(rule, 4 * self._episodes)))
            if not caution and (_upper(totals[:, 1:], -2) <= _SLIGHT * self._cap).all():
                return rule
        if caution:
            warn(
                "the learner has misjudged its costs, and no fixed policy has yet kept the cap in a trial. "
                "This policy is a cautious one: more episodes would give a better"
            )
        return self._chosen(min(caution, len(_STEADY_SHARES) - 1), self._cap)[0]

    @one_blas_thread()
    def borne_out(self, rule: PricedRule) -> PricedRule:
        """Where the problem never ends, a rule may drift to dearer states than those that it was aimed on.
        If its rollouts show that, a rule is chosen by them instead, with a margin for their error."""
        if self._model.rollouts and (_upper(self._simulated(rule)[:, 1:], -2) > _SLIGHT * self._cap).any():
            return self._chosen(0, self._cap / _LEEWAY)[0]
        return rule

    def _simulated(self, rule: PricedRule, episodes: int | None = None) -> Array:
        assert self._model.rollouts
        return self._model.rollouts.totals(rule, episodes or self._episodes)

    def _is_wrong(self, totals: Array) -> bool:
        """By the `totals` of the lookahead's rollouts, or by the later half of the real episodes."""
        if (_upper(totals[:, 1:], -2) > _GROSS * self._cap).any():
            return True
        real, allowed = self._record.since(int(self._record.ended[0]) // 2)
        if len(real) < _LEAST_EPISODES:
            return False
        most, spread = _LEEWAY * allowed.mean(axis=0), totals[:, 1:].std(axis=0)
        is_dearer = real.mean(axis=0) - 2 * spread / len(real) ** 0.5 > most
        # Plans that err both ways can keep the cap between them, while the next keeps it only by luck.
        is_erratic = (real.std(axis=0) > 2 * spread + most / 2) & (_upper(real, 2) > most)
        return bool((is_dearer | is_erratic).any())

    def _chosen(self, caution: int, cap: Array) -> tuple[PricedRule, Array]:
        """The candidate whose rollouts earn most within the aim, or else come nearest; and their costs.

        The lookahead's aim is lowered by halves. Its rules at the cap and at no cost, and the action that
        earns most, are also thinned with the cheapest action.
        """
        aim, scale = cap / 2**caution, np.maximum(self._cap, 1e-12)

        def aimed(cut: float) -> PricedRule:
            return self._model.aimed(cap * np.where(np.isfinite(cap), 1 - cut, 1))

        rules = [aimed(0), aimed(1)]
        alone = {
            action: self._simulated(_with_steady(rules[0], action, 1), _FEWEST_SIMULATED)
            for action in self._model.cheapest_actions[:_MOST_STEADY].tolist()
        }
        cheapest = min(alone, key=lambda action: (_upper(alone[action][:, 1:], 2) / scale).sum())
        rules.append(_with_steady(rules[0], max(alone, key=lambda action: alone[action][:, 0].mean()), 1))
        found: list[_Candidate] = []

        def fits(rule: PricedRule, share: float) -> bool:
            totals = self._simulated(rule := _with_steady(rule, cheapest, share))
            excess = float(((_upper(totals[:, 1:], 2) - aim).clip(0) / scale).sum())
            found.append(_Candidate(excess, totals.mean(axis=0), rule))
            return not excess

        fits(rules[0], 1)
        if (least := _STEADY_SHARES[caution]) < 1:
            _search(lambda cut: fits(aimed(cut), least), 0)
            for rule in rules:
                if not fits(rule, least):
                    _search(functools.partial(fits, rule), least)
        best = min(found, key=lambda each: (each.excess, -each.totals[0]))
        return best.rule, best.totals[1:]


def _search(fits: Callable[[float], bool], low: float) -> None:
    """Close in on the least number between `low` and 1 that fits."""
    high = 1.0
    for _ in range(_HALVINGS):
        low, high = (low, middle) if fits(middle := (low + high) / 2) else (middle, high)


def _with_steady(rule: PricedRule, action: int, share: float) -> PricedRule:
    """On that share of the steps it takes one action, or the cheapest where that is not allowed."""
    if not share:
        return rule
    weights, overrun = np.zeros_like(rule.values.weights[:1]), rule.spending.overrun_prices
    weights[:, :, action, ~rule.values.factors.any(axis=1)] = 1e100  # beyond any cost
    objective = np.append(0.0, np.ones(len(rule.draw_prices)))
    return rule._replace(
        values=rule.values._replace(weights=np.concatenate([rule.values.weights, weights])),
        objectives=np.vstack([rule.objectives, objective]),
        chances=np.append((1 - share) * rule.chances, share),
        spending=rule.spending._replace(overrun_prices=np.append(overrun, 0 * overrun[:1])),
    )
