"""What the shared steps (`running/steps.py`) ask of a learner.

A built-in learner's state is a NamedTuple of arrays, numbers and other such tuples, joined with one of the
protocols below. States and actions are positions, and rewards and costs arrive in the user's units.
"""

from abc import abstractmethod
from typing import ClassVar, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

from budgetrl.accounting.pace import Pace
from budgetrl.base.checks import Array
from budgetrl.experience.arrivals import FirstStates
from budgetrl.experience.counts import Counts, add_pending, is_full
from budgetrl.experience.offers import Offers
from budgetrl.experience.unripe import Unripe
from budgetrl.learners.plan import Plan, Playing
from budgetrl.learners.task import Task
from budgetrl.model.deployed import Deployed

Decision = tuple[int, float]  # an action, and the chance that it had
AnyPlan = TypeVar("AnyPlan", contravariant=True)


class Foresight(NamedTuple):
    """What an agent with a feedback window or a calendar knows beyond the learner's experience."""

    unripe: Unripe | None = None
    first_states: FirstStates | None = None


class LearnerState(Protocol):
    """The methods from `begin` to `end` are compiled, so they must not allocate or raise. They stand in the
    order in which an episode calls them."""

    # Raise it when the saved fields change their names or their meaning (docs/architecture.md).
    revision: ClassVar[int] = 1
    # Whether every action is reserved at the spec's `max_cost`, whatever its own bound is.
    reserves_max_cost: ClassVar[bool] = False
    # Whether it follows the task's `half_life`.
    forgets: ClassVar[bool] = False

    @property
    def offers(self) -> Offers:
        """The shared steps keep it up to date."""

    def begin(self, pace: Pace) -> None:
        """An episode is about to start."""
        return

    def needs_plan(self, pace: Pace, opening: bool) -> bool:
        """Asked before every decision. Only a `Planning` learner may say yes."""
        return False

    @abstractmethod
    def act(self, step: int, state: int, spent: Array, allowed: Array, draw: float) -> Decision:
        """One of the (A,) `allowed` actions. The episode has `spent` (M,). `draw` is uniform, and fixed for
        the episode."""

    def sent(self, pace: Pace, step: int, state: int, action: int) -> None:
        """The action is now pending, until it has `arrived` or is `withdrawn`."""
        return

    def withdrawn(self, step: int, state: int, action: int) -> None:
        """The action will have no outcome."""
        return

    def needs_room(self) -> bool:
        """Asked before every outcome. Only a `Planning` learner may say yes."""
        return False

    def arrived(
        self,
        pace: Pace,
        step: int,
        state: int,
        action: int,
        reward: float,
        cost: Array,
        reached: int,
        terminated: bool,
    ) -> None:
        """A pending action's outcome is about to be observed."""
        return

    @abstractmethod
    def observe(
        self, step: int, state: int, action: int, reward: float, cost: Array, reached: int, terminated: bool
    ) -> None:
        """Learn from an outcome, which may also be a row of a log."""

    def end(self, pace: Pace, totals: Array, cut_at: int) -> None:
        """An episode is over, with (1 + M,) reward and costs. `cut_at` is the step at which it was truncated
        or abandoned, or 0 if it ran its course."""
        return

    @abstractmethod
    def playing(self) -> Playing:
        """How it now behaves, exploration included. Empty if that is no table over steps and states."""

    @abstractmethod
    def deploy(self, task: Task, foresight: Foresight) -> Deployed:
        """The policy to hand over. It must leave the state as it is."""

    def present_prices(self) -> Array | None:
        """(M,) reward per unit of cost, if it sets them by the pace."""
        return None

    def details(self) -> dict[str, float]:
        """Figures of its own, for `Run.details`."""
        return {}

    def fixed_prices(self, task: Task) -> Array | None:
        """(M,) if it was told the prices to follow."""
        return None


class Outlook(NamedTuple):
    """What is left to do, at the moment that a plan is asked for."""

    pace: Pace
    opening: bool  # whether an episode is about to start
    steps: Array  # (open episodes,)
    states: Array  # positions, or rows of features
    actions: Array  # those that await their outcome, or −1
    spent: Array  # (open episodes, M)
    foresight: Foresight


@runtime_checkable
class Planning(LearnerState, Protocol[AnyPlan]):
    """A learner that stores what it has seen, and follows a plan that its `Planner` makes from that."""

    @abstractmethod
    def with_room(self) -> Self: ...

    @abstractmethod
    def following(self, plan: AnyPlan) -> Self:
        """It must not at once need another plan."""


@runtime_checkable
class ModelBased(Planning[Plan], Protocol):
    """A learner that counts outcomes in listed states."""

    @property
    def counts(self) -> Counts: ...

    @property
    def plan(self) -> Plan: ...

    def sent(self, pace: Pace, step: int, state: int, action: int) -> None:
        add_pending(self.counts, step, state, action, 1)

    def withdrawn(self, step: int, state: int, action: int) -> None:
        add_pending(self.counts, step, state, action, -1)

    def needs_room(self) -> bool:
        return is_full(self.counts)

    def arrived(
        self,
        pace: Pace,
        step: int,
        state: int,
        action: int,
        reward: float,
        cost: Array,
        reached: int,
        terminated: bool,
    ) -> None:
        add_pending(self.counts, step, state, action, -1)


class Planner(Protocol):
    """The settings of a `Planning` learner. Only that learner knows what its plans are."""

    def make_plan(self, learner: LearnerState, task: Task, outlook: Outlook) -> object:
        """It changes nothing, so it may run on another thread while the learner goes on."""
