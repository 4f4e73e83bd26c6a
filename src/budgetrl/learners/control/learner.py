"""What paced-control does at each step, and when it plans. No guarantee is proved."""

import math
from typing import NamedTuple, Self, cast

import numpy as np

from budgetrl.accounting.pace import ADJUSTMENTS, EPISODES, Pace, episodes_left, progress, risk_pace
from budgetrl.base.blas import one_blas_thread
from budgetrl.base.checks import Array
from budgetrl.base.errors import warn
from budgetrl.base.streams import Role
from budgetrl.core.actions import Range
from budgetrl.core.limits import SINGLE_PRECISION
from budgetrl.core.request import Decision, Outcome, Request, Steps
from budgetrl.core.spec import bounds_at_ends, features_of, state_categories
from budgetrl.learners.control.planner import ControlPlan, ControlPlanner, CostRecord, limits_of
from budgetrl.learners.control.settings import PacedControl
from budgetrl.learners.plan import Playing
from budgetrl.learners.protocol import Forecasts, Planning
from budgetrl.learners.task import Task, episode_cap
from budgetrl.models.samples import ADDED, Samples, add_row, is_full
from budgetrl.models.strides import in_strides
from budgetrl.policies.controller import Steering
from budgetrl.storage.archive import require_positions

_FIRST_ROWS, _GROWTH = 24, 1.35  # new rows, and the factor of their growth, at which a plan is due
_MOST_FITS = 16  # in one plan, to catch up with a log
_LEAST_AIM, _MOST_AIM = 0.3, 1.25  # of the cap
_STRIDES, _LONGEST_STRIDE = 65, 4  # in an episode, at least; in steps
_RESERVE = 0.3  # ÷ √(episodes left) of a budget's pace is held back, so that the budget lasts
_ERRORS = 1.5  # standard errors of the record, by which a deployed policy aims below its caps
_MEMORY, _LEAST_MEMORY = 1 / 6, 8  # of the record, as a part of the run and in episodes


class _Fields(NamedTuple):
    samples: Samples
    plan: ControlPlan
    record: CostRecord
    ends: Array  # (2, e) of the range
    most_costs: Array  # (M,) of an episode, by the declared bounds
    horizon: int
    bonus_scale: float
    effort: float
    plans: float
    stride: float


class PacedControlState(_Fields, Planning[ControlPlan]):
    shares_episodes = True

    @classmethod
    def fresh(cls, settings: PacedControl, task: Task) -> Self:
        spec, costs, actions = task.spec, len(task.cap), cast(Range, task.spec.actions)
        ends = np.array([actions.low.ravel(), actions.high.ravel()])
        samples = Samples.empty(len(state_categories(spec)), 1, costs, spec.horizon, ends.shape[1])
        own = settings.bonus_scale, settings.effort, settings.plans, settings.stride
        most = spec.horizon * spec.max_cost * (1 + SINGLE_PRECISION)
        plan = ControlPlan.blank(task, np.random.default_rng([task.seed, Role.LEARNER]))
        return cls(samples, plan, CostRecord.empty(costs), ends, most, spec.horizon, *own)

    def needs_plan(self, pace: Pace, opening: bool) -> bool:
        plan, added = self.plan, self.samples.tally[ADDED]
        has_grown = added >= max(plan.rows + _FIRST_ROWS, _GROWTH * plan.rows)
        if has_grown or plan.adjustments != pace.clock[ADJUSTMENTS]:
            return True
        wait = max(pace.clock[EPISODES], plan.made_at) / self.plans
        return bool(opening and added > plan.rows and progress(pace) - plan.made_at >= wait - 0.5)

    def act(self, request: Request, allowed: Array) -> Decision:
        """The actor's action with noise, brought within those that the caps allow. Its chance is unknown."""
        to_go = np.array([1 - request.step / self.horizon])
        (action,) = self.plan.braking(request.spent).actions(request.state[None], to_go, request.spent[None])
        if self.plan.jitter:
            action = action + self.plan.jitter * _noise(request.draw, request.step, self.horizon, len(action))
        (low, high), on_offer, option = self.ends, request.action_features[allowed], int(allowed.argmax())
        numbers = low + (high - low) * (action + 1) / 2
        request.action_features[option] = numbers.clip(on_offer.min(axis=0), on_offer.max(axis=0))
        return option, math.nan

    def needs_room(self) -> bool:
        return is_full(self.samples)

    def observe(self, outcome: Outcome) -> None:
        add_row(self.samples, outcome, 0.0)

    def end(self, pace: Pace, totals: Array, cut_at: int) -> None:
        """An episode tests its plan's forecast, unless several plans played it or a cost was a slip."""
        plan, costs = self.plan, totals[1:]
        if plan.rows and progress(pace) >= plan.made_at + 1 and (costs <= self.most_costs).all():
            expected = plan.expected * (cut_at / self.horizon or 1)
            real = np.append(costs, (costs > plan.episode_budget).any())
            self.record.add(
                expected, real, plan.log_prices, max(_MEMORY * pace.clock[EPISODES], _LEAST_MEMORY)
            )

    def next_plan(self, task: Task, pace: Pace) -> ControlPlan:
        now, left = progress(pace), episodes_left(pace, False)
        paced = np.minimum(pace.hard * (1 - _RESERVE / left**0.5), pace.soft)
        aims = np.append(
            paced.clip(_LEAST_AIM * task.cap, _MOST_AIM * task.cap), risk_pace(pace, task.risk, False)
        )
        plan = self._planned(task, self.record.corrected(aims), now / max(pace.clock[EPISODES], 1))
        return plan._replace(made_at=float(now), adjustments=float(pace.clock[ADJUSTMENTS]))

    def _planned(self, task: Task, aims: Array, played: float) -> ControlPlan:
        """Many new rows, such as a log's, get as many fits as if they had come one by one."""
        plan = self.plan._replace(cap=task.cap, episode_budget=episode_cap(task).budget)
        planner, added = self._planner(task)
        if planner is None:
            return plan._replace(rows=float(added))
        fitted = plan.rows if plan.is_trained else 0
        growth, is_new = math.log(max(added, _FIRST_ROWS) / max(fitted, _FIRST_ROWS), _GROWTH), added > fitted
        with one_blas_thread():
            for _ in range(min(max(int(growth), 1), _MOST_FITS)):
                if is_new:
                    plan = planner.trained(plan, aims, played, self.effort)
                else:
                    plan = planner.exploring(plan, aims, played)
            plan = planner.restrained(plan, aims, played, self.effort)
        return plan._replace(rows=float(added))

    def _planner(self, task: Task) -> tuple[ControlPlanner | None, int]:
        """For the rows so far, unless none can be used, and their number."""
        steps, added = self.samples.since(0)
        low, high = self.ends
        steps = steps._replace(action_features=2 * (steps.action_features - low) / (high - low) - 1)
        steps = steps.take(np.isfinite(steps.action_features[:, 0]))  # An erased row has none.
        stride = int(self.stride) or min(max(self.horizon // _STRIDES, 1), _LONGEST_STRIDE)
        steps, horizon = in_strides(steps, stride), self.horizon / stride
        if not len(steps.step):
            return None, added
        rng = np.random.default_rng([task.seed, Role.LEARNER, added])
        return ControlPlanner(task, steps, horizon, self.record, self.bonus_scale, rng), added

    def deploy(self, task: Task, forecasts: Forecasts) -> Steering:
        """The actor that played last, since the record speaks for that one, at the prices for the caps."""
        cap, limits = episode_cap(task), limits_of(task)
        aims = self.record.corrected(limits, errors=_ERRORS, most=1)
        plan = self.plan if self.plan.is_trained else self._planned(task, aims, 1.0)
        plan, (planner, _) = plan._replace(episode_budget=cap.budget), self._planner(task)
        with one_blas_thread():
            plan = planner.steady(plan, aims, self.record.least_log_prices(limits)) if planner else plan
        _warn_if_over(plan.expected, limits, [*task.spec.cost_names, "risk"], plan.model.cost_units)
        bounds = bounds_at_ends(task.spec)[:, 0] * (not cap.risk)
        return Steering(
            plan.controller, features_of(task.spec), cast(Range, task.spec.actions), self.horizon, bounds
        )

    def revised(self, old: Outcome, new: Outcome, progress: float) -> Self:
        self.samples.correct(old, new)
        return self

    def erased(self, features: Array, outcomes: list[Outcome], task: Task) -> Self:
        """The networks hold no state's values, and stay: without them it would have to act at random."""
        self.samples.erase(features, outcomes)
        return self._replace(plan=self.plan._replace(model=self.plan.model.without_states()))

    def loaded(self) -> Self:
        require_positions("its experience", self.samples.table.step, self.horizon)
        return self

    def with_room(self) -> Self:
        return self._replace(samples=self.samples.grown())

    def knowing(self, log: Steps) -> Self:
        return self._replace(samples=self.samples.holding(log))

    def first_relevant_row(self) -> int:
        return 0

    def succeeding(self, earlier: Self, has_same_inputs: bool, is_same_run: bool) -> Self:
        """It goes on from the same networks, with a plan that is due at once."""
        if not (has_same_inputs and earlier.plan.is_trained):
            return self
        unfitted = earlier.samples.tally[ADDED] - earlier.plan.rows
        rows = float(max(self.samples.tally[ADDED] - unfitted - 1, 0))
        plan = earlier.plan._replace(rows=rows, made_at=0.0, adjustments=-1.0)
        return self._replace(plan=plan, record=CostRecord(earlier.record.sums.copy()))

    def following(self, plan: ControlPlan) -> Self:
        return self._replace(plan=plan)

    def playing(self) -> Playing:
        return []

    def details(self) -> dict[str, float]:
        expected, real = self.record.sums[1:3, :-1].sum(axis=1)
        return {"cost_over_forecast": float(real / expected)} if expected else {}

    def present_prices(self) -> Array:
        return self.plan.prices


def _warn_if_over(expected: Array, limits: Array, names: list[str], cost_units: Array) -> None:
    """The model never predicts a cost of exactly 0, so a hundredth of one step's is let pass."""
    for i in np.flatnonzero(expected > 1.1 * limits + 0.01 * np.append(cost_units, 1)):
        warn(
            f"paced-control has found no policy that keeps the limit of {limits[i]:.3g} on {names[i]}. This "
            f"one comes nearest, at about {expected[i]:.3g} per episode: learn longer, or raise the limit"
        )


def _noise(draw: float, step: int, horizon: int, count: int) -> Array:
    """(count,) of variance 1, and smooth in time: four waves, which the episode's draw fixes.

    Noise that is new at each step would average out before it moved anything heavy.
    """
    speeds, phases = np.random.default_rng(int(draw * 2**53)).random((2, count, 4))
    speeds = (0.5 + speeds) * [2 / horizon, 8 / horizon, 0.35, 1.1]
    return np.sin(speeds * step + 2 * np.pi * phases).sum(axis=1) / 2**0.5
