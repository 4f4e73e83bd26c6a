"""paced-features' plans: refit when enough is new, and find the prices at which spending keeps the pace."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from budgetrl.accounting.pace import (
    ADJUSTMENTS,
    EPISODES,
    OVERTAKEN,
    Pace,
    episodes_left,
    progress,
    risk_pace,
    unstarted,
)
from budgetrl.base.blas import one_blas_thread
from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined
from budgetrl.base.streams import Role
from budgetrl.core.actions import arm_count
from budgetrl.core.features import Features
from budgetrl.core.floors import Floors
from budgetrl.core.labels import Labels
from budgetrl.core.request import GOES_ON, Steps
from budgetrl.core.spec import Spec, never_ends, with_finite_horizon, worst_costs
from budgetrl.learners.features.changes import rows_after_change
from budgetrl.learners.features.plan import FeaturePlan, PackedMemories
from budgetrl.learners.prices import cornered, lent, mixture_at_pace, nearest_payoffs, stationary_within
from budgetrl.learners.protocol import Forecasts, RemainingRun
from budgetrl.learners.task import Task, episode_cap, spending_grid
from budgetrl.models.delayed import DelayedFeedback
from budgetrl.models.fitting import Experience, Fitter, sorted_by_action, with_step
from budgetrl.models.missing_rewards import with_known_rewards
from budgetrl.models.model import fit_model
from budgetrl.models.samples import ADDED, Samples
from budgetrl.planning.expected_states import ExpectedStates, States
from budgetrl.planning.feature_oracle import Myopic, PricedOracle, rule_without_values
from budgetrl.planning.lookahead import Lookahead, SpendingLookahead
from budgetrl.planning.one_step import OneStep, recent_requests
from budgetrl.planning.rollouts import Rollouts
from budgetrl.policies.rule import LONG_EPISODE, PricedRule, appraised
from budgetrl.policies.spend_model import NOT_FOLLOWED, SpendModel, size_outputs
from budgetrl.regression.predictor import Draws

_DRAWS = 16
_INCIDENTAL = 0.3  # With one step, what every action teaches alike is learned without going out of the way.
_FADED = 1e-3  # the weight below which a row is left out
_EARLY_ROWS = 1000  # up to which the gap between fits is halved
_INHERITED = 0.03  # what a row of a warm start counts towards the gap between fits
_LEAST_WATCHED = 1000  # rows that are tested for a change between two fits
_WATCH_GAP = 0.01  # of the run, rounded up to a power of two so that a moving forecast does not shift it
_LEAST_PRICED = 400  # states
_PRICED_ACTIONS = 12_000  # at most, over those states, where each action is a row of its own
_FULLY_PRICED = 4000  # rows, before which fewer actions will do
_MOST_CHECKED = 2000  # states, on which a stationary rule's cost is checked
_TOLERANCE = 1e-3  # of the price search
_ROOM = 0.04  # of a limit: how far above the cheapest rule the learner aims while its loan lasts
_DEPLOYED_RISK = 0.8  # of the allowed one, for the error of its estimate
_BASIS_ROWS = 2048  # Below this many outcomes, the states that await theirs help to place the knots.


@inlined
def _pacing_weight(plan: FeaturePlan) -> float:
    """Refits come as this grows. A rule's log says nothing of the actions that it never took, so however long
    it is, the first outcomes of the run are news."""
    return plan.fitted_weight - (1 - _INHERITED) * plan.inherited_weight


@inlined
def needs_refit(plan: FeaturePlan, samples: Samples, gap: float) -> bool:
    rows = _pacing_weight(plan)
    wanted = gap * max(rows - _EARLY_ROWS / 2, rows / 2) / plan.rewarded_share
    return samples.tally[ADDED] - plan.fitted_rows >= max(wanted, 1)


def _is_change_check_due(last: FeaturePlan, pace: Pace) -> bool:
    """A calendar asks for new prices far more often than a change needs looking for."""
    if last.adjustments == pace.clock[ADJUSTMENTS]:
        return progress(pace) > last.made_at
    gap = max(_WATCH_GAP * 2 ** int(pace.clock[EPISODES]).bit_length(), 1)
    return progress(pace) // gap > last.made_at // gap


def _has_moves(spec: Spec, table: Steps) -> bool:
    return spec.horizon > 1 and int(np.count_nonzero(table.ending == GOES_ON)) > 1


class _Rows(NamedTuple):
    """The rows that count, in the order of their arrival."""

    table: Steps
    weight: Array
    added: int  # all that ever came
    rewarded_share: float = 1.0  # of the rows that would count if each had a reward

    def joined(self, delayed: DelayedFeedback | None) -> "_Rows":
        if delayed is None:
            return self
        young = delayed.table._replace(reached=delayed.table.reached[:, : self.table.reached.shape[1]])
        table = Steps(*map(np.concatenate, zip(self.table, young, strict=True)))
        return self._replace(table=table, weight=np.append(self.weight, delayed.weight))


class _Priced(NamedTuple):
    rule: PricedRule
    prices: Array
    nearest: Array  # as in `FeaturePlan`


class Deployment(NamedTuple):
    """A fit to all that is known, for whole episodes."""

    aimed: Callable[[Array], PricedRule]  # the best rule at (M,) costs per episode
    rollouts: Rollouts | None  # once the rule looks ahead
    cheapest_actions: Array  # all, in the order of their mean cost so far


def stand_in_plan(samples: Samples, task: Task) -> FeaturePlan:
    """What a learner holds until its first plan, which it asks for at once."""
    prices, nothing = np.zeros(len(task.cap)), PackedMemories.of({})
    planner = FeaturePlanner(samples, task, nothing, prices, now=0.0, strength=0.0, forecasts=Forecasts())
    return FeaturePlan(planner.fitted(planner.rows(0)), nothing, prices, -1.0, -1, 0, 0.0, 0, 0)


class FeaturePlanner:
    """One plan's work. It changes nothing that it is given."""

    def __init__(
        self,
        samples: Samples,
        task: Task,
        memories: PackedMemories,
        prices: Array,
        now: float,
        strength: float,
        forecasts: Forecasts,
    ) -> None:
        """`now` is the run's progress, and `strength` multiplies the exploration."""
        self._samples = samples
        self._task = task
        self._spec = with_finite_horizon(task.spec, LONG_EPISODE)
        self._prices = prices
        self._now = now
        # Where the problem never ends, the pace is per step.
        self._entry_weight = 1 / LONG_EPISODE if never_ends(task.spec.horizon) else 1.0
        self._expected = ExpectedStates(self._spec, samples.recent, forecasts.first_states)
        self._fit, self._delayed = Fitter(memories.unpacked()), forecasts.delayed
        entropy = [task.seed, Role.LEARNER, int(samples.tally[ADDED]), int(samples.recent.added.sum())]
        incidental = _INCIDENTAL if task.spec.horizon == 1 else 1.0
        self._draws = Draws(_DRAWS * (strength > 0), strength, np.random.default_rng(entropy), incidental)

    @one_blas_thread()
    def plan(self, last: FeaturePlan, remaining_run: RemainingRun, gap: float) -> FeaturePlan:
        pace, rows, plan = remaining_run.pace, self.rows(last.first_row), last
        rule, overtaken = last.rule._replace(draw_prices=self._prices), int(pace.clock[OVERTAKEN])
        lately = rows.table.take(slice(-max(2 * (rows.added - last.fitted_rows), _LEAST_WATCHED), None))
        delayed_weight = self._delayed.weight.sum() if self._delayed else 0.0
        growth = rows.weight.sum() + delayed_weight - last.fitted_weight
        has_more_feedback = delayed_weight and growth > gap * _pacing_weight(last)
        is_due = not last.fitted_weight or has_more_feedback or needs_refit(last, self._samples, gap)
        if is_due or (
            _is_change_check_due(last, pace) and rows_after_change(self._spec, rule, lately, overtaken)
        ):
            rule = self.fitted(rows)
            # A change is believed only if a fit to all the rows cannot explain it.
            if newer := rows_after_change(self._spec, rule, rows.table, overtaken):
                plan = plan._replace(first_row=rows.added - newer, changes=last.changes + 1)
                rule = self.fitted(rows := self.rows(plan.first_row))
            plan = plan._replace(
                fitted_rows=rows.added,
                fitted_weight=float(rows.weight.sum() + delayed_weight),
                rewarded_share=rows.rewarded_share,
                inherited_weight=float(rows.weight[rows.table.ticket < 0].sum()),
                spread=float(self._draws.spread),
            )

        # Later plans make up for an error in this price, so a short run needs only few states to set it.
        left, priced_states = episodes_left(pace, remaining_run.opening), _LEAST_PRICED + rows.added // 64
        entering = self._expected.first_states(unstarted(pace, remaining_run.opening) / left, priced_states)
        steps, states, actions, spent, weight = remaining_run.episodes
        # An episode whose action is pending is taken to stay where it is.
        under_way = self._expected.open_states(states, steps + (actions >= 0), spent, 1 / left * weight)
        entering = entering.joined(under_way)
        risk = risk_pace(pace, self._task.risk, remaining_run.opening)
        priced = self._pricing(rule, last, rows, entering, risk, pace)(
            pace.hard, pace.soft, remaining_run.floors
        )
        plan = plan._replace(**priced._asdict(), memories=PackedMemories.of(self._fit.memories))
        return plan._replace(made_at=float(progress(pace)), adjustments=int(pace.clock[ADJUSTMENTS]))

    def _whole_episodes(
        self, last: FeaturePlan, rows: _Rows
    ) -> tuple[PricedRule, Callable[[Array, Floors], _Priced]]:
        rule, entering = self.fitted(rows), self._expected.first_states(1.0)
        priced = self._pricing(rule, last, rows, entering, _DEPLOYED_RISK * self._task.risk)
        return rule, partial(priced, np.full(len(self._prices), np.inf))

    def deployment(self, last: FeaturePlan) -> Deployment:
        rule, priced = self._whole_episodes(last, rows := self.rows(last.first_row))
        table, rollouts, actions = rows.joined(self._delayed).table, None, arm_count(self._spec.actions)
        if _has_moves(self._spec, table):
            entering, seed = self._expected.first_states(1.0), int(self._draws.rng.integers(2**32))
            rollouts = Rollouts(self._task.spec, rule, table, entering, self._expected, seed)
        used = table.payoffs[:, 1:] @ (1 / np.maximum(self._task.cap, 1e-12))
        counts = np.bincount(table.action, minlength=actions)
        means = np.bincount(table.action, used, actions) / counts.clip(1)
        return Deployment(
            lambda aims: priced(aims, self._task.mean_floors).rule, rollouts, np.argsort(means, kind="stable")
        )

    @one_blas_thread()
    def deployed(self, last: FeaturePlan) -> PricedRule:
        """For whole episodes at the cap, where they have one step, no end or no cap."""
        priced, cap = self._whole_episodes(last, rows := self.rows(last.first_row))[1], self._task.cap
        rule, prices, _ = priced(cap, floors := self._task.mean_floors)
        if not (never_ends(self._task.spec.horizon) and len(rows.weight)):
            return rule
        # The lookahead's long-run cost is too rough. The run's own states are those of a policy at the cap.
        drawn = self._draws.rng.choice(len(rows.weight), _MOST_CHECKED, p=rows.weight / rows.weight.sum())
        seen = rows.table.features[drawn]
        step, offered = np.zeros(len(seen), int), self._expected.nearest(seen)

        def payoffs_of(rule: PricedRule) -> Array:
            found = appraised(rule, step, seen, np.zeros((len(seen), len(cap))), offered)
            return np.einsum("ian,na->i", found.payoffs, found.chances) / len(seen)

        def aiming_at(aims: Array) -> tuple[PricedRule, Array]:
            rule = priced(*floors.split(aims)).rule
            return rule, floors.appended(payoffs_of(rule))[1:]

        floors = floors.sized_for(payoffs_of(rule))
        return stationary_within(aiming_at, floors.limits_with(cap), prices)[0]

    def rows(self, first: int) -> _Rows:
        table, added = self._samples.since(first)
        weight = 0.5 ** (np.maximum(self._now - table.progress, 0) / self._task.half_life)
        counted = slice(np.count_nonzero(weight < _FADED), None)
        table, kept = with_known_rewards(table.take(counted), weight[counted])
        return _Rows(table, kept, added, (len(kept) + 1) / (len(weight[counted]) + 1))

    def fitted(self, rows: _Rows) -> PricedRule:
        """With payoffs and moves, at the last prices, and without the value of the future."""
        steps, weight = rows.joined(self._delayed)[:2]
        others = with_step(self._spec, self._samples.recent.layer(0, _BASIS_ROWS - len(weight))[0], 0)
        if episode_cap(self._task).is_given:  # Its model of spending is for listed actions alone.
            steps = steps._replace(action_features=steps.action_features[:, :0])
        elif self._samples.actions.added[0] or not isinstance(self._spec.actions, Labels):
            others = self._offered_inputs()
        experience = Experience.of(self._spec, steps, weight, others)
        model = fit_model(experience._replace(cut_rate=self._samples.cut_rate()), self._fit, self._draws)
        return rule_without_values(*model, self._prices, self._spec.horizon)

    def _offered_inputs(self) -> Array:
        """Of actions that were lately on offer. The model must tell those apart, and not only the taken."""
        steps, states, _, offered, features = recent_requests(
            self._spec, self._samples, _BASIS_ROWS, _PRICED_ACTIONS
        )
        request, place = np.nonzero(offered)
        some = self._draws.rng.permutation(len(request))[:_BASIS_ROWS]
        described = cast(Array, features)[request[some], place[some]]
        return np.hstack([with_step(self._spec, states, steps)[request[some]], described])

    def _pricing(
        self,
        rule: PricedRule,
        last: FeaturePlan,
        rows: _Rows,
        entering: States,
        risk: float,
        pace: Pace | None = None,
    ) -> Callable[[Array, Array, Floors], _Priced]:
        """What gives the best rule at a hard and a soft pace, above some floors. With the run's `pace`, it
        borrows to explore where the cheapest rule uses up a limit."""
        spec, expected, prices = self._spec, self._expected, self._prices
        entering = entering._replace(weight=entering.weight * self._entry_weight)
        rule = rule_without_values(rule.payoffs, rule.moves, rule.actions, prices, spec.horizon)
        valued = last.rule if last.fitted_weight else rule
        if episode_cap(self._task).is_given:
            rule = rule._replace(spending=spend_model(self._task, rule, rows.joined(self._delayed).table))
        if is_capped := len(rule.spending.grid.cap) > 0:
            prices = np.append(prices, last.rule.spending.overrun_prices[:1].sum() * (risk > 0))
        known, rows = rows, rows.joined(self._delayed if spec.horizon > 1 else None)
        if _has_moves(spec, rows.table):
            table, weight = sorted_by_action(rows.table, rows.weight)
            oracle: PricedOracle = (SpendingLookahead if is_capped else Lookahead)(
                spec, rule, valued, table, weight, entering, expected, self._fit, self._draws
            )
        elif len(layout := rule.actions.layout) and (
            rule.payoffs.predictor.basis.width > layout[0] or not isinstance(spec.states, Features)
        ):
            most = _priced_requests(rows.added, pace) if pace else (_BASIS_ROWS, 8 * _PRICED_ACTIONS)
            if not len((requests := recent_requests(spec, self._samples, *most)).steps):
                return lambda hard, soft, _: _Priced(
                    _thriftiest(rule, np.minimum(hard, soft)), prices, np.zeros(0)
                )
            oracle = OneStep(
                rule, requests, np.full(len(requests.steps), entering.weight.sum() / len(requests.steps))
            )
        else:
            oracle = Myopic(spec, rule, entering, expected)
        forfeit = min(oracle.least_reward, 0) if spec.reward_range[0] < 0 else 0.0

        def priced(hard: Array, soft: Array, floors: Floors) -> _Priced:
            if is_capped:
                hard, soft = np.append(hard, np.inf), np.append(soft, risk or np.inf)
            mixture = mixture_at_pace(oracle, prices, hard, soft, forfeit, _TOLERANCE, floors)
            nearest = nearest_payoffs(mixture, costs := len(self._prices))
            if (
                pace is not None
                and floors.are_given
                and (eased := lent(floors, known.joined(self._delayed).table.payoffs[:, 1:], pace))
            ):
                mixture = mixture_at_pace(oracle, prices, hard, soft, forfeit, _TOLERANCE, floors := eased)
            if pace is not None and (flags := np.flatnonzero(cornered(oracle, mixture, pace))).size:
                raised = soft.copy()
                least = np.min([each.costs[flags] for each in mixture.corners], axis=0)
                raised[flags] = np.maximum(soft[flags], least + _ROOM * pace.cost_limit[flags])
                mixture = mixture_at_pace(oracle, prices, hard, raised, forfeit, _TOLERANCE, floors)
            return _Priced(
                oracle.following(rule, mixture), mixture.prices[:costs] * mixture.feasible, nearest
            )

        return priced


def _priced_requests(rows: int, pace: Pace) -> tuple[int, int]:
    """How many set a live plan's prices, and their actions in all. An early plan is soon replaced."""
    part = max(rows / _FULLY_PRICED, progress(pace) / max(pace.clock[EPISODES], 1), 0.25)
    return _LEAST_PRICED + rows // 64, int(_PRICED_ACTIONS * min(part, 1))


def _thriftiest(rule: PricedRule, caps: Array) -> PricedRule:
    """Until a request has shown what actions there are, no price is known to keep the caps."""
    is_capped = np.isfinite(caps)
    return rule._replace(objectives=np.append(1e-9, is_capped)[None]) if is_capped.any() else rule


_LEVELS, _EXACT_LEVELS = 24, 48
_EDGES = np.array([0, 0.15, 0.5, 0.85, 0.97, 1])  # of the quantiles whose means are the ratios
_RATIO_ROWS, _OWN_RATIOS = 3000, 30  # the newest rows in all, and the fewest for an action to have its own


def spend_model(task: Task, rule: PricedRule, table: Steps) -> SpendModel:
    """`table` is in the order of arrival."""
    spec, table = task.spec, table.take(slice(-_RATIO_ROWS, None))
    if not len((grid := spending_grid(task, table.payoffs[:, 1:], _LEVELS, _EXACT_LEVELS)).cap):
        return NOT_FOLLOWED
    floor, actions = rule.payoffs.floor, arm_count(spec.actions)
    excess = table.payoffs - floor.T[table.action]
    outputs = size_outputs(rule.payoffs, with_step(spec, table.features, table.step))
    outputs = outputs.reshape(-1, len(floor) + 1, actions)
    event, _, *sizes = outputs[np.arange(len(excess)), :, table.action].T
    ratios = np.ones((len(_EDGES) - 1, actions, len(sizes)))
    happened = (excess != 0).any(axis=1) | (event == 1)
    for i, size in enumerate(sizes):
        known = happened & (size > 0)
        ratio, action = excess[known, 1 + i] / size[known], table.action[known]
        for each in range(actions if known.any() else 0):
            own = ratio[action == each]
            ratios[:, each, i] = _quantile_means(own if len(own) >= _OWN_RATIOS else ratio)
    if np.ptp(ratios, axis=0).max() < 1e-6:
        ratios = ratios[:1]
    shares = np.diff(_EDGES) if len(ratios) > 1 else np.ones(1)
    return SpendModel(grid, ratios, shares, np.zeros(1), worst_costs(spec)[:, 0] * (not task.risk))


def _quantile_means(values: Array) -> Array:
    totals = np.append(0, np.sort(values).cumsum()) / len(values)
    return np.diff(np.interp(_EDGES, np.linspace(0, 1, len(totals)), totals)) / np.diff(_EDGES)
