"""What a page needs of a journal's past. Its readings and its events are each read once, a part at a time."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple, Self, cast

from budgetrl.accounting.calendars import Period, as_text
from budgetrl.agent.events import (
    AccountAdjusted,
    Acted,
    Adjusted,
    Amended,
    Event,
    Observed,
    Restored,
    SpecChanged,
)
from budgetrl.agent.setup import Setup
from budgetrl.agent.starting import step_sample
from budgetrl.agent.state import AgentState
from budgetrl.agent.status import Status, money, status_of
from budgetrl.agent.stores import replayed
from budgetrl.core.features import Features, column_codes
from budgetrl.core.limits import Constraint, Limits, Scope
from budgetrl.core.spec import features_of
from budgetrl.core.spec_change import SpecChange
from budgetrl.core.verdicts import UNKNOWN
from budgetrl.policies.origins import StepSample
from budgetrl.report.audiences import who_gets_what
from budgetrl.report.status_words import is_nearly_gone, left_of, moment
from budgetrl.report.words import number, of_cost
from budgetrl.storage import archive
from budgetrl.storage.journal_tables import Reader

MOST_KEPT = 1000  # of each kind of record
_LATEST_REQUESTS, _LATEST_EVENTS = 2000, 8000
_CHANGES = ("adjust", "spec", "account", "restore", "amend")
_CUT_FROM = 0.5  # A lower share of the learner's goes up and down by chance.
_TITLES = {
    "budget": "the budget",
    "period_budget": "the cap on each {period}",
    "cost_limit": "the cost limit",
    "episodes": "the number of episodes",
    "until": "the end of the run",
    "quota": "the quota",
    "cost_floor": "the floor on the cost",
    "min_return": "the least return",
}


class CapUse(NamedTuple):
    """A cap that is lowered below what is gone has not been passed, unless more money goes afterwards."""

    cap: float | None = None  # the latest
    allowed: float = 0.0  # the cap by which the spending is judged
    spent: float = 0.0
    gone: float = 0.0  # spent or reserved

    def after(self, cap: float | None, spent: float, reserved: float) -> "CapUse":
        bound, gone = math.inf if cap is None else cap, spent + reserved
        applies = gone <= bound or gone > self.gone * (1 + 1e-9)
        return CapUse(cap, bound if applies else self.allowed, spent, gone)


class Setting(NamedTuple):
    name: str  # as `adjust` calls it
    cost: str = ""


class Adjustment(NamedTuple):
    time: float  # or 0 in a journal of version 1
    setting: Setting
    before: float | None
    after: float | None


class Past:
    """The readings give the figures as they were known at the time, and the events what was changed."""

    @classmethod
    def read(cls, journal: Reader, is_for_page: bool) -> Self:
        """Unless it is for a page, this builds no learner, and reads only the latest requests."""
        agent, _, last = replayed(journal, learns=is_for_page)
        sample, first = (
            (step_sample(agent.learner), 0) if is_for_page else (None, max(last - _LATEST_EVENTS, 0))
        )
        with archive.reading(journal.name, "journal"):
            readings = itertools.chain(journal.readings(last), [status_of(agent, agent.treasury.now)])
            documents = itertools.chain(journal.events_of_kinds(_CHANGES, first), journal.events(first, last))
            return cls(agent, cast(Iterable[Status], readings), agent.read(documents), sample)

    def __init__(
        self,
        agent: AgentState,
        readings: Iterable[Status],
        events: Iterable[Event],
        sample: StepSample | None,
    ) -> None:
        self.agent, calendar = agent, agent.treasury.calendar
        self.zone = calendar.zone if calendar else None
        self.sampled: list[Status] = []  # evenly, with the first and the last
        self.changes_noticed = collections.deque[str](maxlen=MOST_KEPT)  # their times
        self.gone_at: dict[str, Status] = {}  # for each cost, since when its money has been nearly gone
        self.uses = {name: dict[Period | None, CapUse]() for name in agent.spec.cost_names}  # None is the run
        self.adjustments = collections.deque[Adjustment](maxlen=MOST_KEPT)
        self.account_adjustments = collections.deque[AccountAdjusted](maxlen=MOST_KEPT)
        self.amendments = collections.deque[Amended](maxlen=MOST_KEPT)
        self.latest_requests = collections.deque[Acted](maxlen=_LATEST_REQUESTS)  # under the present spec
        self._spec_changes: list[float] = []  # their times
        self.unknown_rewards = 0  # when their steps were reported
        self.spellings: dict[str, dict[float, str]] = {}  # of the open categories in `sample`
        self._settings: dict[Setting, float | None] = {}
        self._restores: list[Restored] = []
        self._unnamed: dict[tuple[int, str], set[float]] = {}  # by the feature's position and name
        if sample and isinstance(features := agent.spec.states, Features):
            for j, (name, kind) in enumerate(features.kinds.items()):
                if kind is str:
                    self._unnamed[j, name] = {code for code in sample.states[:, j].tolist() if code == code}
        self._note_readings(readings)
        for event in events:
            self._note_event(event)
        self._settle_periods()
        self.sample = sample and sample._replace(spellings=self.spellings)

    def moment(self, time: float) -> str:
        return moment(as_text(time, self.zone)) if time else "not recorded"

    def setting(self, name: str, value: float | None) -> str:
        return "none" if value is None else self.moment(value) if name == "until" else number(value)

    def changes(self) -> Iterator[tuple[float, str]]:
        """Each with its time, in no order."""
        period = self.status["period"]
        for time, (name, cost), old, new in self.adjustments:
            title = _TITLES.get(name, name).format(period=period and period["name"])
            how = f"from {self.setting(name, old)} to {self.setting(name, new)}"
            yield time, f"{title}{cost and of_cost(cost, self.uses)} was changed {how}"
        for time, what in self.changes_of_spec():
            yield time, f"the spec was changed: {what.rstrip('.')}"
        for each in self.account_adjustments:
            yield each.time, f"account {each.account!r} was opened or given new caps"
        if self.amendments:
            last, count = self.amendments[-1], len(self.amendments)
            others = f", the last of {count:,}{' or more' * (count == MOST_KEPT)} such" * (count > 1)
            yield last.time, f"a reported cost or reward was corrected{others}"
        for restore in self._restores:
            yield restore.time, "the agent was restored from a backup"
        for noticed in self.changes_noticed:
            yield (
                _seconds(noticed),
                "the learner noticed that the outcomes had changed, and began to learn anew",
            )
        top = 0.0
        for taken in self.sampled:
            share = launch["share"] if (launch := taken.get("launch")) else 0.0
            if top >= _CUT_FROM and share < top / 2:
                yield (
                    time_of(taken),
                    f"to limit the loss, the learner's share was cut from {top:.0%} to {share:.0%}",
                )
                top = 0.0
            top = max(top, share)

    def changes_of_spec(self) -> Iterator[tuple[float, str]]:
        """The latest first."""
        specs = self.agent.specs
        for time, old, new in zip(self._spec_changes[::-1], specs[-2::-1], specs[::-1], strict=False):
            yield time, SpecChange(old, new).in_words()

    def judged(self) -> list[Status]:
        """The readings in which the gain over the rule could be judged."""
        return [each for each in self.sampled if each.get("launch") and each["gain"]["verdict"] != UNKNOWN]

    def fall_of_the_gain(self) -> tuple[str, float] | None:
        """The time and size of the highest total gain, if it has fallen by more than chance explains."""
        if not (judged := self.judged()):
            return None
        totals = [(each["gain"]["reward"] or 0) * each["episodes"] for each in judged]
        (low, high), top = judged[-1]["gain"]["interval"] or (0, 0), max(totals)
        has_fallen = top > 0 and top - totals[-1] > (high - low) / 2 * judged[-1]["episodes"]
        return (judged[totals.index(top)]["time"], top) if has_fallen else None

    def who_gets_what(self) -> Iterator[str]:
        return who_gets_what(self.agent.spec, list(self.latest_requests))

    def _note_readings(self, readings: Iterable[Status]) -> None:
        stride, changes = 1, math.inf
        for count, reading in enumerate(readings):
            if reading["changes_noticed"] > changes:
                self.changes_noticed.append(reading["time"])
            changes = reading["changes_noticed"]
            self._note_money(reading)
            if count % stride == 0:
                self.sampled.append(reading)
            if len(self.sampled) > MOST_KEPT:
                self.sampled, stride = self.sampled[::2], 2 * stride
        # What a wrong clock put before the first reading or after the last is checked, but not drawn.
        self._first, self.status = self.sampled[0], reading
        self.start, self.end = sorted(map(time_of, (self._first, reading)))
        sampled = sorted([*(each for each in self.sampled if each is not reading), reading], key=time_of)
        self.sampled = [each for each in sampled if self.start <= time_of(each) <= self.end]

    def _note_money(self, reading: Status) -> None:
        period = reading["period"] and (
            _seconds(reading["period"]["start"]),
            _seconds(reading["period"]["end"]),
        )
        for name, cost in reading["costs"].items():
            uses, since = self.uses[name], self.gone_at.get(name)
            for which, now in (None, cost), (period, cost["period"]):
                if now:
                    uses[which] = uses.get(which, CapUse()).after(
                        now["budget"], now["spent"], now["reserved"]
                    )
            if since and not is_nearly_gone(cost, since):  # as after the budget was raised
                del self.gone_at[name]
            has_run_out = since and left_of(cost) == 0 < left_of(since["costs"][name])
            if is_nearly_gone(cost, reading) and (name not in self.gone_at or has_run_out):
                self.gone_at[name] = reading

    def _settle_periods(self) -> None:
        """Late outcomes and amendments come after a period's last reading, so its ledger has the last word.

        A restore does not: it charges its amount to every period in which that may have been spent.
        """
        treasury = self.agent.treasury
        for name in treasury.rows:
            if name.scope != Scope.PERIOD:
                continue
            (start, end), ledger = cast(Period, name.which), money(self.agent, treasury.now, name)
            if not any(each.backed_up_at < end and start <= each.time for each in self._restores):
                for uses, spent, reserved in zip(
                    self.uses.values(), ledger.spent, ledger.reserved, strict=True
                ):
                    if use := uses.get((start, end)):
                        uses[start, end] = use.after(use.cap, float(spent), float(reserved))

    def _note_event(self, event: Event) -> None:
        match event:
            case Acted():
                self._note_names(event.state)
                if event.state is not None and event.action is not None:  # unless it was erased
                    self.latest_requests.append(event)
            case Observed(reward=None):
                self.unknown_rewards += 1
            case Adjusted():
                self._note_adjustment(event)
            case SpecChanged():
                self._spec_changes.append(event.time)
                self.latest_requests.clear()
            case AccountAdjusted():
                self.account_adjustments.append(event)
            case Amended():
                self.amendments.append(event)
            case Restored():
                self._restores.append(event)

    def _note_names(self, values: list[str]) -> None:
        for (j, name), codes in list(self._unnamed.items()):
            if (code := column_codes(features_of(self.agent.spec), name, [values[j]]).item()) in codes:
                self.spellings.setdefault(name, {})[code] = values[j]
                codes.remove(code)
            if not codes:
                del self._unnamed[j, name]

    def _note_adjustment(self, event: Adjusted) -> None:
        before = self._settings or self._first_settings(0 < time_of(self._first) <= event.time)
        self._settings = before | self._settings_in(event, event.constraints)
        self.adjustments.extend(
            Adjustment(event.time, setting, before.get(setting), value)
            for setting, value in self._settings.items()
            if value != before.get(setting)
        )

    def _settings_in(
        self, terms: Setup | Adjusted, constraints: tuple[Constraint, ...]
    ) -> dict[Setting, float | None]:
        names, limits = list(self.uses), Limits(len(self.uses)).updated(constraints)
        settings: dict[Setting, float | None] = {
            Setting(name, cost): value
            for name in ("budget", "period_budget", "cost_limit")
            for cost, value in zip(self.uses, limits.cap(name).tolist(), strict=True)
            if value < math.inf
        }
        for argument, cost, amount in (each.floor for each in constraints if each.is_floor):
            settings[Setting(argument, names[cost])] = amount or None
        calendar = terms.calendar
        until = math.floor(calendar.until) if calendar and calendar.until else None  # as a reading has it
        return settings | {Setting("episodes"): (calendar or terms).episodes, Setting("until"): until}

    def _first_settings(self, were_read: bool) -> dict[Setting, float | None]:
        """An agent that was loaded into this journal may have been adjusted before, as a reading shows."""
        setup, reading = self.agent.setup, self._first
        settings = self._settings_in(setup, setup.limits.constraints)
        if not were_read:
            return settings
        for name, cost in reading["costs"].items():
            settings[Setting("budget", name)] = cost["budget"]
            settings[Setting("period_budget", name)] = cost["period"] and cost["period"]["budget"]
        settings |= {
            Setting(each["name"], each["cost"]): each["target"] for each in reading.get("floors", ())
        }
        if not setup.calendar:
            settings[Setting("episodes")] = reading["planned_episodes"]
        elif reading["until"]:
            settings[Setting("until")] = _seconds(reading["until"])
        return settings


def time_of(reading: Status) -> float:
    return _seconds(reading["time"])


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
