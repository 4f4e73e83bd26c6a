"""The default learner for features: what it does at each step. No guarantee is proved."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np

from budgetrl.accounting.pace import ADJUSTMENTS, EPISODES, Pace, progress
from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.base.jit import compiled_methods, short_range
from budgetrl.base.streams import uniform
from budgetrl.core.actions import Range
from budgetrl.core.features import Features, vector_spans
from budgetrl.core.labels import Labels
from budgetrl.core.request import Decision, Outcome, Request, Steps
from budgetrl.core.spec import Spec, action_columns, most_actions, shape_of, state_categories
from budgetrl.learners.features.plan import FeaturePlan
from budgetrl.learners.features.planner import FeaturePlanner, needs_refit, stand_in_plan
from budgetrl.learners.features.trials import RecentEpisodes, Trials, needs_trials, note_episode
from budgetrl.learners.plan import Playing
from budgetrl.learners.protocol import Forecasts, Planning, RemainingRun
from budgetrl.learners.settings import BONUS_HELP, check_settings, setting
from budgetrl.learners.task import Task, episode_cap, learner_stream
from budgetrl.models.action_means import ActionMeans, of_model
from budgetrl.models.fitting import with_step
from budgetrl.models.recent_actions import note_actions
from budgetrl.models.samples import ADDED, CUT_SHORT, Samples, add_row, is_full, note_state
from budgetrl.policies.rule import PricedRule, Workspace, find_chances, score_of
from budgetrl.storage.archive import require_positions

_MOST_NUMBERS = 4  # of a range, which is searched at fixed points
_COMPARED_STATES = 1000
_PRICE_GAP = 0.15  # of the distance from the nearer end of the run
_LONGEST_WAIT, _SHORTEST_WAIT = 0.02, 0.002  # of the run; the shortest is at most one episode


@dataclass(frozen=True, kw_only=True)
class PacedFeatures:
    """The default learner for `Features`, and for one-step episodes whose actions are not listed.

    It predicts rewards and costs by regression, and adjusts its spending to the budget that is left.
    """

    name: ClassVar[str] = "paced-features"

    bonus_scale: float = setting(1.0, BONUS_HELP)
    refit_gap: float = setting(0.12, "Fit the models again when their rows have grown by this fraction.")

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> "PacedFeaturesState":
        spec = task.spec
        if episode_cap(task).is_given and not (
            isinstance(spec.states, Features) and isinstance(spec.actions, Labels)
        ):
            raise InputError(
                "paced-features takes an episode_budget only with features and listed actions. With one "
                "step, leave out the actions that may cost more, or narrow the Range"
            )
        if spec.horizon == 1 and isinstance(spec.actions, Range) and spec.actions.low.size > _MOST_NUMBERS:
            raise InputError(f"with one step, a Range may have {_MOST_NUMBERS} numbers at most")
        plan = stand_in_plan(samples := _no_samples(task), task)
        return PacedFeaturesState(
            samples=samples,
            plan=plan,
            work=Workspace.of(plan.rule, most_actions(task.spec)),
            rng=learner_stream(task),
            clock=np.zeros(1),
            gap=self.refit_gap,
            episodes=RecentEpisodes.empty(len(task.cap)),
        )

    def make_plan(
        self, learner: "PacedFeaturesState", task: Task, remaining_run: RemainingRun
    ) -> FeaturePlan:
        last, now = learner.plan, progress(remaining_run.pace)
        if needs_trials(task):
            trials = Trials(
                partial(_steady_planner, learner, task, remaining_run.forecasts), task, last, learner.episodes
            )
            if (last := trials.plan(remaining_run.pace, int(learner.samples.tally[ADDED]))).trial_from >= 0:
                return last
        strength = self.bonus_scale * _exploration_left(now, remaining_run.pace.clock[EPISODES])
        prices = _within_rewards(last.prices, task.spec) if len(last.nearest) else last.prices
        planner = FeaturePlanner(
            learner.samples, task, last.memories, prices, now, strength, remaining_run.forecasts
        )
        return planner.plan(last, remaining_run, self.refit_gap)


def _within_rewards(prices: Array, spec: Spec) -> Array:
    """Scaled down until no cost is worth more than the range of the rewards.

    Where a floor is out of reach, a plan's prices must outweigh its bonuses, which grow with the last prices.
    """
    worth, most = abs(prices * spec.max_cost).max(), spec.reward_range[1] - spec.reward_range[0]
    return prices * (most / worth) if worth > most else prices


def _no_samples(task: Task) -> Samples:
    spec = task.spec
    sizes = len(state_categories(spec)), shape_of(spec)[2], len(task.cap), spec.horizon
    in_vectors = sum(int(np.diff(vector_spans(each)).sum()) for each in (spec.states, spec.actions))
    return Samples.empty(*sizes, action_columns(spec).width, in_vectors)


def _steady_planner(learner: "PacedFeaturesState", task: Task, forecasts: Forecasts) -> FeaturePlanner:
    """One that does not explore."""
    last = learner.plan
    return FeaturePlanner(learner.samples, task, last.memories, last.prices, learner.clock[0], 0.0, forecasts)


def _exploration_left(played: float, planned: int) -> float:
    """√(episodes left ÷ played), within [0.3, 1]: a late find has little time to pay."""
    return min(1, max((planned - played) / (played + 1), 0.1)) ** 0.5


class _Fields(NamedTuple):
    samples: Samples
    plan: FeaturePlan
    work: Workspace
    rng: Array
    clock: Array  # (1,) the run's progress at the last action
    gap: float
    episodes: RecentEpisodes


@compiled_methods
class PacedFeaturesState(_Fields, Planning[FeaturePlan]):
    forgets = True
    keeps_floors = True
    paces_accounts = True
    shares_episodes = True

    def needs_plan(self, pace: Pace, opening: bool) -> bool:
        plan, planned = self.plan, pace.clock[EPISODES]
        if plan.adjustments != pace.clock[ADJUSTMENTS] or needs_refit(plan, self.samples, self.gap):
            return True
        # Prices are set most often at the two ends: when few states are known, and so that the budget lasts.
        # A change of spec is a beginning too, since the earlier requests may be of no use under the new one.
        distance = min(plan.made_at - plan.began_at, 3 * abs(planned - plan.made_at))
        wait = min(_PRICE_GAP * distance, _LONGEST_WAIT * max(planned, plan.made_at))
        return progress(pace) - plan.made_at >= max(wait, min(1.0, _SHORTEST_WAIT * planned))

    def act(self, request: Request, allowed: Array) -> Decision:
        find_chances(
            self.plan.rule,
            request.step,
            request.state,
            request.action_features,
            request.surcharges,
            request.spent,
            allowed,
            self.work,
        )
        chances, left, chosen = self.work.chances, uniform(self.rng), 0
        for action in short_range(len(allowed)):
            if chances[action] > 0 and left >= 0:
                chosen, left = action, left - chances[action]
        return chosen, min(chances[chosen], 1.0)

    def sent(self, pace: Pace, request: Request, action: int) -> None:
        note_actions(
            self.samples.actions, self.samples.recent.added[0], request.offered, request.action_features
        )
        note_state(self.samples.recent, request.step, request.state, request.offered)
        self.clock[0] = progress(pace)

    def appraise(self, request: Request, scores: Array, costs: Array) -> None:
        rule, work = self.plan.rule, self.work
        draws = len(work.bonuses)
        for action in range(len(request.offered)):
            scores[action] = 0.0
            for k in range(len(rule.chances)):
                for draw in range(min(draws - 1, 1), draws):
                    scores[action] += (
                        rule.chances[k] * score_of(rule, k, draw, action, work) / max(draws - 1, 1)
                    )
            for i in range(costs.shape[1]):
                costs[action, i] = work.payoffs[0, 1 + i, action]

    def chance_of(self, request: Request, action: int) -> float:
        return self.work.chances.item(action)

    def expected_payoffs(self, request: Request, action: int) -> list[float] | None:
        return self.work.payoffs[0, :, action].tolist() if self.plan.fitted_weight else None

    def action_means(self, spec: Spec) -> ActionMeans | None:
        """Not where actions come and go, or where what a request says of them counts."""
        (states, _, offered), model = self.samples.recent.layer(0, _COMPARED_STATES), self.plan.rule.payoffs
        states, rewards = (
            with_step(spec, states, 0),
            self.samples.table.payoffs[: self.samples.tally[ADDED], 0],
        )
        if not (self.plan.spread and offered.all() and model.predictor.basis.width == states.shape[1]):
            return None
        return None if np.isnan(rewards).all() else of_model(model, states, self.plan.spread, rewards)

    def needs_room(self) -> bool:
        return is_full(self.samples)

    def observe(self, outcome: Outcome) -> None:
        add_row(self.samples, outcome, self.clock[0])

    def end(self, pace: Pace, totals: Array, cut_at: int) -> None:
        self.samples.tally[CUT_SHORT] += cut_at > 0
        note_episode(self.episodes, pace, totals)

    def revised(self, old: Outcome, new: Outcome, progress: float) -> Self:
        """A correction brings the next fit nearer, as a new row does."""
        self.samples.correct(old, new)
        return self._replace(plan=self.plan._replace(fitted_rows=max(self.plan.fitted_rows - 1, 0)))

    def erased(self, features: Array, outcomes: list[Outcome], task: Task) -> Self:
        """A plan holds values of features, such as the knots of its curves, so it is made anew."""
        self.samples.erase(features, outcomes)
        kept = {name: getattr(self.plan, name) for name in ("prices", "first_row", "changes")}
        kept["memories"] = self.plan.memories.without_jumps()
        return self.following(stand_in_plan(_no_samples(task), task)._replace(**kept))

    def loaded(self) -> Self:
        for steps in (self.samples.table.step, self.samples.recent.step):
            require_positions("its experience", steps, self.plan.rule.horizon)
        return self.following(self.plan)

    def with_room(self) -> Self:
        return self._replace(samples=self.samples.grown())

    def knowing(self, log: Steps) -> Self:
        return self._replace(samples=self.samples.holding(log))

    def first_relevant_row(self) -> int:
        return self.plan.first_row

    def succeeding(self, earlier: Self, has_same_inputs: bool, is_same_run: bool) -> Self:
        names = ("memories",) * has_same_inputs + ("prices", "changes") * is_same_run
        plan = self.plan._replace(**{name: getattr(earlier.plan, name) for name in names})
        clock = earlier.clock * is_same_run
        return self._replace(plan=plan._replace(began_at=float(clock[0])), clock=clock)

    def following(self, plan: FeaturePlan) -> Self:
        return self._replace(plan=plan, work=Workspace.of(plan.rule, len(self.work.chances)))

    def playing(self) -> Playing:
        return []

    def deploy(self, task: Task, forecasts: Forecasts) -> PricedRule:
        planner = partial(_steady_planner, self, task, forecasts)
        trials = Trials(planner, task, self.plan, self.episodes)
        if needs_trials(task):
            return trials.deployed()
        rule, can_drift = planner().deployed(self.plan), task.spec.horizon > 1 and np.isfinite(task.cap).any()
        return trials.borne_out(rule) if can_drift else rule

    def present_prices(self) -> Array:
        return self.plan.prices

    def nearest_payoffs(self) -> Array:
        return self.plan.nearest

    def details(self) -> dict[str, float]:
        return {"changes_noticed": self.plan.changes} | (
            {"trials": self.plan.trials} if self.plan.trials else {}
        )
