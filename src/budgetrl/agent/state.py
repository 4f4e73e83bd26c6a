"""An agent in memory: its treasury, where its episodes stand, its feedback window and its learner."""

import functools
import math
import struct
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import cast

import msgspec
import numpy as np

from budgetrl.accounting.accounts import Accounts
from budgetrl.accounting.pace import progress
from budgetrl.accounting.reservations import CLOSED, WAITING
from budgetrl.accounting.treasury import Treasury
from budgetrl.agent import events
from budgetrl.agent.actions import action_space
from budgetrl.agent.events import Event, LearnerStatus, Mask, Numbers
from budgetrl.agent.floors import Attained, Unconfirmed
from budgetrl.agent.learning import Learning
from budgetrl.agent.setup import Setup
from budgetrl.agent.states import State, state_space
from budgetrl.agent.usual_bounds import UsualBounds
from budgetrl.agent.window import Window
from budgetrl.base.checks import Array
from budgetrl.core.labels import Label, Labels
from budgetrl.core.limits import finite_or_none
from budgetrl.core.spec import Spec, distinct_steps, never_ends, shape_of
from budgetrl.core.spec_change import named_apart
from budgetrl.launch.episodes import Launch
from budgetrl.learners.protocol import Algorithm, LearnerState
from budgetrl.models.action_means import ActionMeans
from budgetrl.models.arrivals import Arrivals
from budgetrl.storage.archive import Document, Fraction, Json


class Situation(msgspec.Struct, gc=False):
    """Where an open episode stands. The treasury has its step and its money."""

    state: State
    action: int  # its last, which may await its outcome, and may since have been RETIRED
    probability: float | None
    draw: Fraction
    mask: Mask  # that came with the last outcome
    label: Json = None  # of that action, as in its event
    action_features: Numbers | None = None
    account: str | None = None  # that pays for the last action
    is_outdated: bool = False  # whether that action was taken under an earlier spec


class AgentState:
    """Without `learning`, it keeps the treasury alone, which is all that a status needs."""

    def __init__(self, spec: Spec, setup: Setup, reserves_max_cost: bool, is_compiled: bool) -> None:
        self.setup, self.reserves_max_cost = setup, reserves_max_cost
        self.earlier_specs: list[Spec] = []  # the first first. Their number is this one's *edition*.
        self.insight, self.chosen_keys = LearnerStatus(), Counter[Label]()  # The keys are of candidates.
        self.unconfirmed = Unconfirmed.none(costs := len(spec.cost_names))
        self.algorithm: Algorithm | None = None
        self.has_given_way = False  # whether paced-features has taken the place of paced-model
        self.background = setup.background  # A server sets it, whatever the setup says.
        # Plans that were made in the background, or by other code, cannot be repeated.
        self.plans_in_replay = True
        self.steps, self.never_ends = distinct_steps(spec.horizon), never_ends(spec.horizon)
        self.cost = np.zeros(costs)  # room for an outcome's: making an array takes a tenth of a call's time
        self.set_cost = functools.partial(struct.Struct(f"{costs}d").pack_into, self.cost.data, 0)
        self.follows_time = bool(setup.calendar or setup.feedback_window)
        self.lay_out(spec, is_compiled)

    def lay_out(self, spec: Spec, is_compiled: bool) -> None:
        """Make anew all that has the spec's shape. `spec_changes.under` fills these, and keeps the rest."""
        self.spec, self.states, setup = spec, state_space(spec), self.setup
        self.actions, self.is_listed = action_space(spec, self.states), isinstance(spec.actions, Labels)
        actions, costs, width = shape_of(spec)[2], len(spec.cost_names), self.states.width
        self.treasury = Treasury(
            setup.limits, setup.episodes, spec.horizon, self.actions.most, setup.calendar, is_compiled
        )
        self.accounts = Accounts(self.treasury)
        self.situations: dict[int, Situation] = {}  # by slot
        seconds = setup.feedback_window
        self.window = Window(seconds, costs, width, self.actions.columns.width) if seconds else None
        self.arrivals = Arrivals.empty(width, actions) if setup.calendar else None
        self.chosen, self.usual_bounds = [0] * actions, UsualBounds(np.zeros((actions, costs)))
        self.highest = np.tile(spec.max_cost, (actions, 1))
        self.launch = Launch(setup.launch, spec, setup.seed) if setup.launch else None
        self.action_means: ActionMeans | None = None
        self.learning: Learning | None = None

    @property
    def learner(self) -> LearnerState:
        return cast(Learning, self.learning).learner

    @property
    def specs(self) -> list[Spec]:
        return [*self.earlier_specs, self.spec]

    def to_json(self, event: Event) -> Document:
        return events.to_json(event, self.states, len(self.earlier_specs))

    def read(self, documents: Iterable[Document]) -> Iterator[Event]:
        """Events of its journal, as they would be under the present spec. Their states are left as JSON."""
        specs = named_apart(self.specs)
        return events.read(documents, events.straight_to(specs[-1], specs))

    def recall(self, documents: Iterable[Document]) -> Iterator[Event]:
        """As `read`, but as the learner now knows them. Each change of the spec since then takes time."""
        return events.read(documents, events.step_by_step(self.specs))

    def present_setup(self) -> Setup:
        """With the adjustments so far."""
        treasury = self.treasury
        limits, episodes, calendar = treasury.limits, treasury.planned_episodes, treasury.calendar
        return msgspec.structs.replace(self.setup, limits=limits, episodes=episodes, calendar=calendar)

    def present_learner_status(self) -> LearnerStatus:
        if self.learning is None:
            return self.insight
        prices, changes = self.learner.present_prices(), self.learner.details().get("changes_noticed", 0)
        return LearnerStatus(
            None if prices is None else list(map(finite_or_none, prices.tolist())),
            int(changes),
            self.learner.nearest_payoffs().tolist(),
            self.action_means,
            self.accounts.are_binding(),
        )

    def attained(self, now: float) -> Attained:
        return Attained.of(self.treasury.register, self.unconfirmed, self.window, max(now, self.treasury.now))

    def status_of(self, key: Hashable) -> int:
        slot = self.treasury.slots.get(key)
        return CLOSED if slot is None else self.treasury.episodes.status.item(slot)

    def would_begin(self, key: Hashable) -> bool:
        """Whether the key's next action opens an episode, as the run counts them."""
        return self.never_ends or self.status_of(key) == CLOSED

    def is_due(self, now: float) -> bool:
        """Whether a `Ticked` event must come before any other."""
        return self.treasury.is_due(now) or (self.window is not None and now > self.window.due_time)

    def silent(self, now: float) -> Array:
        """For each slot, whether its episode is under way, with no call within the feedback window."""
        table, now = self.treasury.episodes, max(now, self.treasury.now)
        return table.is_under_way() & (
            self.window is not None and self.window.has_elapsed(table.heard_at, now)
        )

    def time_passing(self, now: float) -> Iterator[Event]:
        """The events that bring the agent to this time. Apply each before asking for the next."""
        treasury = self.treasury
        if treasury.is_ahead_of(now):
            yield events.Rewound(now, None)
        if self.is_due(now := max(now, treasury.now)):
            if self.window and now > self.window.due_time and (is_silent := self.silent(now)).any():
                keys = [key for key, slot in treasury.slots.items() if is_silent[slot]]
                for key in sorted(keys, key=lambda key: treasury.episodes.ticket[treasury.slots[key]]):
                    yield events.GaveUp(now, key, "lapse", True)
            yield events.Ticked(now, None)

    def describe(self, event: Event) -> None:
        """Before an event settles a pending action, add what a log needs to know of that."""
        if not isinstance(event, events.Observed | events.GaveUp) or self.status_of(event.key) < WAITING:
            return
        if isinstance(event, events.GaveUp) and event.how == "cancel":
            return
        slot, table = self.treasury.slots[event.key], self.treasury.episodes
        event.episode, event.step = table.number.item(slot), table.step.item(slot)
        taken = self.situations[slot]
        event.state, event.action, event.probability = taken.state, taken.action, taken.probability
        event.label, event.action_features = taken.label, taken.action_features
        event.account = taken.account
        if math.isfinite(self.treasury.books.episode_cap.min()):
            event.spent = table.totals[slot, 1:].tolist()
        if self.treasury.scopes:
            event.acted_at = table.heard_at.item(slot)
        if self.setup.half_life:
            event.progress = float(progress(self.treasury.books.pace))
        if isinstance(event, events.GaveUp):
            event.cost = table.reserved[slot].tolist()
