"""All that can happen to an agent. Each call makes an event, `apply.apply` applies it, and a journal
keeps it (docs/formats.md). Actions are positions, and a time is in seconds since 1970."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Literal, TypeAlias, TypeVar

import msgspec
import numpy as np

from budgetrl.accounting.accounts import Paying
from budgetrl.accounting.calendars import Calendar
from budgetrl.agent.states import State, StateSpace
from budgetrl.base.checks import Array
from budgetrl.core.actions import candidates_from_json
from budgetrl.core.features import Features
from budgetrl.core.keys import Key, key_from_json, key_to_json
from budgetrl.core.labels import Labels
from budgetrl.core.limits import Amount, Constraint
from budgetrl.core.spec import Spec
from budgetrl.core.spec_change import RETIRED, SpecChange
from budgetrl.launch.assignment import Assignment, Episode
from budgetrl.models.action_means import ActionMeans
from budgetrl.storage import version_2
from budgetrl.storage.archive import Count, Document, Fraction, Json, to_plain

Mask = list[bool] | None
Numbers = list[float | None]  # None where one is not known
ChosenBy = Literal["learner", "rule", "cap"]  # "cap": the rule's turn, but its action did not fit
Routes = Sequence[
    Sequence[SpecChange]
]  # for each edition of the spec, the changes that its events go through
STATE_FIELDS = ("state", "next_state")


class Base(msgspec.Struct, tag_field="kind", omit_defaults=True, gc=False):
    time: float
    key: Key


class LearnerStatus(msgspec.Struct, frozen=True):
    """What the status shows of the learner. It is recorded, so that a reader need not build one."""

    prices: list[float | None] | None = None
    changes_noticed: Count = 0
    nearest: list[float] = []  # the reward and costs per episode of a plan that cannot meet the floors
    action_means: ActionMeans | None = None
    held_by_accounts: list[bool] = []  # for each cost, whether the accounts' caps hold its spending back


class Acted(Base, tag="act"):
    """A request. Applying it fills in the decision, unless it already has one."""

    state: State
    mask: Mask = None
    max_costs: list[list[Amount]] | None = None  # (K, M), if the request has its own
    expected: list[Numbers] | None = None  # (K, 1 + M), the user's predictions
    actions: Json = None  # its `Candidates`
    account: Paying = None
    action: Count | None = None  # among those of the request
    label: Json = None  # of an action that is not listed: its key, or its numbers
    probability: float | None = None
    insight: LearnerStatus | None = None  # if it has changed
    baseline: Json = None  # the rule's action: its position, or its numbers
    chosen_by: ChosenBy = "learner"
    assignment: Assignment | None = None  # of an episode that it begins
    belief: Fraction | None = None  # as in `Episode`
    displaced: float | None = None  # If a cap forbade the rule's action: as in `launch.episodes.Tally`.


class Refused(Base, tag="refusal"):
    """A request that the budget turned away. Only a calendar's forecast needs its state."""

    state: State = None
    mask: Mask = None
    accounts: list[str] = []  # that it named
    is_played: bool = False  # whether it would have begun an episode, and only its accounts lacked the money


class OfStep(Base, kw_only=True):
    """An event that also says which step it is about, so that a log can be made without a replay."""

    episode: int = -1  # its number, or −1 if the event is about no step
    step: Count = 0
    state: State = None
    action: Annotated[int, msgspec.Meta(ge=RETIRED)] = 0
    label: Json = None
    action_features: Numbers | None = None
    probability: float | None = None
    spent: list[Amount] | None = None  # by the episode before this step, if it has a cap
    acted_at: Amount = 0.0  # if there are periods
    progress: Amount = 0.0  # of the run, if the learner has a half-life
    account: str | None = None  # that paid


class Observed(OfStep, tag="observe"):
    reward: float | None
    cost: list[Amount]
    next_state: State = None
    terminated: bool = False
    truncated: bool = False
    mask: Mask = None


class GaveUp(OfStep, tag="give_up"):
    how: Literal["cancel", "abandon", "exhaust", "lapse"]
    has_expired: bool = False  # at the end of the feedback window
    cost: list[Amount] | None = None  # what a pending action was charged


class Credited(Base, tag="credit"):
    reward: float


class Amended(OfStep, tag="amend"):
    """The key's last observed step, with what it should have been and what it was."""

    reward: float | None
    cost: list[Amount]
    old_reward: float | None
    old_cost: list[Amount]
    next_state: State = None
    terminated: bool = False
    is_lost: bool = False  # It was never observed, so the learner does not know it.
    counted: Episode | None = None  # its whole episode, if a launch has counted that


class Erased(Base, tag="erase"):
    """Only its time is journalled, and a snapshot follows, so it is never replayed."""

    states: list[State] = []  # in which it acted
    steps: list[Observed] = []  # with their final rewards and costs
    requests: list[Acted] = []


class Adjusted(Base, tag="adjust"):
    constraints: tuple[Constraint, ...]  # those that are set anew
    episodes: Count
    calendar: Calendar | None


class SpecChanged(Base, tag="spec"):
    spec: Document


class AccountAdjusted(Base, tag="account"):
    """With all of its caps. One that is new is opened."""

    account: str
    budget: list[Amount | None]
    period_budget: list[Amount | None]


class Ticked(Base, tag="tick"):
    """Time has brought work: outcomes to teach at the end of their window, or a calendar's pace to set."""


class Rewound(Base, tag="rewind"):
    """The clock has gone back."""


class Restored(Base, tag="restore"):
    """What was spent after the backup was made."""

    spent: list[Amount]
    period_spent: list[Amount]
    backed_up_at: float
    account_spent: dict[str, list[Amount]] = {}


Event: TypeAlias = (
    Acted
    | Refused
    | Observed
    | GaveUp
    | Credited
    | Amended
    | Erased
    | Adjusted
    | SpecChanged
    | AccountAdjusted
    | Ticked
    | Rewound
    | Restored
)
AnyEvent = TypeVar("AnyEvent", bound=Base)


def numbers_of(array: Array) -> Json:
    return np.where(np.isnan(array), None, array).tolist()  # type: ignore[call-overload]


def action_features_under(change: SpecChange, features: Numbers | None) -> Numbers | None:
    return features and numbers_of(change.action_rows(np.array([features], float))[0])


def to_json(event: Event, states: StateSpace, edition: int) -> Document:
    """`edition` counts the changes of the spec before it."""
    given = {name: state for name in STATE_FIELDS if (state := getattr(event, name, None)) is not None}
    plain = {name: states.to_json(state) for name, state in given.items()}
    if isinstance(event, Acted) and event.actions is not None:
        plain["actions"] = event.actions.to_json()
    document = to_plain(msgspec.structs.replace(event, key=key_to_json(event.key), **plain))
    return document | {"edition": edition} if edition else document


def straight_to(target: Spec, specs: Sequence[Spec]) -> Routes:
    """These keep all that the target can hold. The specs must be `named_apart`."""
    return [[] if spec is target else [SpecChange(spec, target)] for spec in specs]


def step_by_step(specs: Sequence[Spec]) -> Routes:
    """To the last spec, as the learner's experience went: what any spec on the way lacked is lost."""
    changes = list(itertools.starmap(SpecChange, itertools.pairwise(specs)))
    return [changes[edition:] for edition in range(len(specs))]


def read(documents: Iterable[Document], routes: Routes = ()) -> Iterator[Event]:
    """With states and candidates left as JSON. Given `routes`, each is translated along its edition's."""
    for document in documents:
        if routes and (edition := document.get("edition", 0)) >= len(routes):
            return  # A running agent has gone on.
        for upgraded in version_2.upgraded_events(document):
            event: Event = msgspec.convert(upgraded, Event)
            event.key = key_from_json(event.key)
            for change in routes[edition] if routes else ():
                _translate(event, change)
            yield event


def decoded(event: AnyEvent, states: StateSpace) -> AnyEvent:
    """One that was read, as a live call would have made it."""
    for name in STATE_FIELDS:
        if (state := getattr(event, name, None)) is not None:
            setattr(event, name, states.from_json(state))
    if isinstance(event, Acted) and isinstance(features := states.spec.actions, Features):
        event.actions = candidates_from_json(features, event.actions)
    return event


def _translate(event: Event, change: SpecChange) -> None:
    for name in STATE_FIELDS:
        if (state := getattr(event, name, None)) is not None:
            setattr(event, name, change.state(state))
    if isinstance(event, OfStep) and event.episode >= 0:
        if event.action != RETIRED:  # A learner that has dropped the step does not get it back.
            event.action, event.label = change.action(event.action, event.label)
        event.action_features = action_features_under(change, event.action_features)
    if not isinstance(event, Acted):
        return
    if event.actions is not None:
        event.actions = [(key, row and change.candidate(row)) for key, row in event.actions]
    elif isinstance(actions := change.old.actions, Labels) and actions != change.new.actions:
        nothing = [0.0] * len(change.costs)
        event.mask = change.listed(event.mask or [True] * len(actions), False)
        event.max_costs = event.max_costs and change.listed(event.max_costs, nothing)
        event.expected = event.expected and change.listed(
            event.expected, [each and 0.0 for each in event.expected[0]]
        )
