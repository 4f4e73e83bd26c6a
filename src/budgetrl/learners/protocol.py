"""What the compiled loop and an agent ask of a learner.

A built-in learner's state is a NamedTuple of arrays, numbers and other such tuples, joined with one of the
protocols below.
"""

import math
from abc import abstractmethod
from typing import ClassVar, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import numpy as np

from budgetrl.accounting.pace import Pace
from budgetrl.base.checks import Array
from budgetrl.core.floors import NO_FLOORS, Floors
from budgetrl.core.request import Decision, Outcome, Request, StateCode, Steps
from budgetrl.core.spec import Spec
from budgetrl.learners.plan import Deployed, Playing, TablePlan
from budgetrl.learners.task import Task
from budgetrl.models.action_means import ActionMeans, of_counts
from budgetrl.models.arrivals import FirstStates
from budgetrl.models.counts import MEAN, WEIGHT, Counts, add_pending, is_full
from budgetrl.models.delayed import DelayedFeedback
from budgetrl.models.dynamics import layer
from budgetrl.models.offers import Offers, note_offer
from budgetrl.models.samples import Samples

NEEDS_PLAN, NEEDS_ROOM = -3, -4  # Kernels cannot allocate, so they stop with one of these and change nothing.
_FEW_OUTCOMES = 5
AnyPlan = TypeVar("AnyPlan", contravariant=True)


class Forecasts(NamedTuple):
    """What an agent with a feedback window or a calendar knows beyond the learner's experience."""

    delayed: DelayedFeedback | None = None
    first_states: FirstStates | None = None


class Algorithm(Protocol):
    """A learner's settings. Make it a frozen dataclass, so that `compare` can tell settings apart."""

    def start(self, task: Task) -> object:
        """Return a fresh `Learner`, whose randomness comes from `task.seed`."""


class LearnerState(Protocol):
    """The methods from `begin` to `end` are compiled, so they must not allocate or raise. They stand in the
    order in which an episode calls them."""

    # Raise it when the saved fields change their names or their meaning (docs/architecture.md).
    revision: ClassVar[int] = 1
    # Whether every action is reserved at the spec's `max_cost`, whatever its own bound is.
    reserves_max_cost: ClassVar[bool] = False
    # Whether it follows the task's `half_life`.
    forgets: ClassVar[bool] = False
    # Whether it follows the task's `floors`.
    keeps_floors: ClassVar[bool] = False
    # Whether it takes an outcome whose reward is NaN, for unknown. If not, it is not shown such a step.
    learns_without_reward: ClassVar[bool] = False
    # Whether `act` adds a request's `surcharges` to its `present_prices`, and it can `appraise`.
    paces_accounts: ClassVar[bool] = False
    # Whether it learns from episodes that another policy played, as under a holdout.
    shares_episodes: ClassVar[bool] = False

    def begin(self, pace: Pace) -> None:
        """An episode is about to start."""
        return

    def needs_plan(self, pace: Pace, opening: bool) -> bool:
        """Asked before every decision. Only a `Planning` learner may say yes."""
        return False

    def note_offer(self, step: int, state: StateCode, offered: Array, is_masked: bool) -> None:
        """These (A,) actions are available there: by the user's mask, or else by the spec alone."""
        return

    @abstractmethod
    def act(self, request: Request, allowed: Array) -> Decision:
        """One of the (A,) `allowed` actions: those on offer that fit every hard cap."""

    def sent(self, pace: Pace, request: Request, action: int) -> None:
        """The action is now pending."""
        return

    def appraise(self, request: Request, scores: Array, costs: Array) -> None:
        """For the request that it has just acted on, fill in each action's score, in units of reward and with
        the surcharges, and the (A, M) costs that it expects of this step."""
        return

    def count_pending(self, step: int, state: StateCode, action: int, change: int) -> None:
        """A pending action will have no outcome (−1), or one is restored from a saved agent (1)."""
        return

    def needs_room(self) -> bool:
        """Asked before every outcome. Only a `Planning` learner may say yes."""
        return False

    def arrived(self, pace: Pace, outcome: Outcome) -> None:
        """A pending action's outcome is about to be observed."""
        return

    @abstractmethod
    def observe(self, outcome: Outcome) -> None:
        """Learn from an outcome, which may also be a row of a log."""

    def end(self, pace: Pace, totals: Array, cut_at: int) -> None:
        """An episode is over, with (1 + M,) reward and costs. `cut_at` is the step at which it was truncated
        or abandoned, or 0 if it ran its course. The totals are NaN if another policy played it."""
        return

    def chance_of(self, request: Request, action: int) -> float:
        """That it had of taking an allowed action, in the request that it has just acted on."""
        return math.nan

    def expected_payoffs(self, request: Request, action: int) -> list[float] | None:
        """The (1 + M,) reward and costs that it predicts for an action of that request, if it can."""
        return None

    def action_means(self, spec: Spec) -> ActionMeans | None:
        """If episodes have one step and the actions are listed."""
        return None

    def revised(self, old: Outcome, new: Outcome, progress: float) -> Self | None:
        """As if it had observed the new outcome in place of the old, which came when the run had this
        progress. None if it cannot take an outcome back."""
        return None

    def erased(self, features: Array, outcomes: list[Outcome], task: Task) -> Self:
        """With nothing left of a customer's (N, d) features, nor of the states in its outcomes."""
        return self

    def succeeding(self, earlier: Self, has_same_inputs: bool, is_same_run: bool) -> Self:
        """It is fresh, but has the earlier one's experience. With what else it can use of that one."""
        return self

    def loaded(self) -> Self:
        """Its fields have just been read from a file. It raises a ValueError if they do not fit together."""
        return self

    @abstractmethod
    def playing(self) -> Playing:
        """How it now behaves, exploration included. Empty if that is no table over steps and states."""

    @abstractmethod
    def deploy(self, task: Task, forecasts: Forecasts) -> Deployed:
        """The policy to hand over. It must leave the state as it is."""

    def present_prices(self) -> Array | None:
        """(M,) reward per unit of cost, if it sets them by the pace."""
        return None

    def nearest_payoffs(self) -> Array:
        """(1 + M,) per episode, if its plan cannot meet the floors and comes as near as it can. Or empty."""
        return np.zeros(0)

    def details(self) -> dict[str, float]:
        """Figures of its own, for `Run.details`."""
        return {}

    def fixed_prices(self, task: Task) -> Array | None:
        """(M,) if it was told the prices to follow."""
        return None


@runtime_checkable
class Tabular(LearnerState, Protocol):
    """A learner for listed states."""

    @property
    def offers(self) -> Offers: ...

    def note_offer(self, step: int, state: int, offered: Array, is_masked: bool) -> None:
        at = layer(self.offers.declared, step)
        if is_masked or self.offers.is_masked[at, state]:
            note_offer(self.offers, at, state, offered)


class OpenEpisodes(NamedTuple):
    """Those that are under way, or of very many, a sample."""

    steps: Array  # (N,)
    states: Array  # positions, or rows of features
    actions: Array  # those that await their outcome, or −1
    spent: Array  # (N, M)
    weight: float = 1.0  # the episodes that each stands for


class RemainingRun(NamedTuple):
    """What is left to do, at the moment that a plan is asked for."""

    pace: Pace
    opening: bool  # whether an episode is about to start
    episodes: OpenEpisodes
    forecasts: Forecasts
    floors: Floors = NO_FLOORS  # per episode that is left


@runtime_checkable
class Planning(LearnerState, Protocol[AnyPlan]):
    """A learner that stores what it has seen, and follows a plan that its `Planner` makes from that."""

    learns_without_reward: ClassVar[bool] = True

    @abstractmethod
    def with_room(self) -> Self: ...

    @abstractmethod
    def following(self, plan: AnyPlan) -> Self:
        """It must not at once need another plan."""


@runtime_checkable
class ModelBased(Planning[TablePlan], Tabular, Protocol):
    """A learner that counts outcomes in listed states."""

    @property
    def counts(self) -> Counts: ...

    @property
    def plan(self) -> TablePlan: ...

    def sent(self, pace: Pace, request: Request, action: int) -> None:
        add_pending(self.counts, request.step, request.state, action, 1)

    def count_pending(self, step: int, state: int, action: int, change: int) -> None:
        add_pending(self.counts, step, state, action, change)

    def needs_room(self) -> bool:
        return is_full(self.counts)

    def arrived(self, pace: Pace, outcome: Outcome) -> None:
        add_pending(self.counts, outcome.step, outcome.state, outcome.action, -1)

    def expected_payoffs(self, request: Request, action: int) -> list[float] | None:
        pair = layer(self.counts.visits, request.step), request.state, action
        is_known = self.counts.visits[pair] >= _FEW_OUTCOMES * self.counts.aging[WEIGHT]
        return self.counts.payoffs[pair][:, MEAN].tolist() if is_known else None

    def action_means(self, spec: Spec) -> ActionMeans | None:
        return of_counts(self.counts, spec)


@runtime_checkable
class FromRows(LearnerState, Protocol):
    """A learner that keeps its outcomes as rows of features."""

    @property
    def samples(self) -> Samples: ...

    def knowing(self, log: Steps) -> Self:
        """A fresh one, with a warm start."""

    def first_relevant_row(self) -> int:
        """Those before it came before a change."""


class Planner(Protocol):
    """The settings of a `Planning` learner. Only that learner knows what its plans are."""

    def make_plan(self, learner: LearnerState, task: Task, remaining_run: RemainingRun) -> object:
        """It changes nothing, so it may run on another thread while the learner goes on."""
