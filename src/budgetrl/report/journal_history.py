"""What a page needs of a journal's past. Each table is read once, and only a bounded part of it is kept."""

import collections
import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from budgetrl.accounting.calendars import Calendar, as_text
from budgetrl.agent.events import Acted, Adjusted, Event
from budgetrl.agent.state import AgentState
from budgetrl.agent.status import Spending, Status
from budgetrl.core.features import Features, column_codes
from budgetrl.core.limits import Limits
from budgetrl.core.spec import features_of
from budgetrl.policies.origins import StepSample
from budgetrl.report.status_words import is_nearly_gone, left_of

MOST_KEPT = 1000  # of each kind of record


@dataclass
class CapUse:
    """A cap that is lowered below what is gone has not been passed, unless more money goes afterwards."""

    allowed: float = 0.0
    spent: float = 0.0
    gone: float = 0.0  # spent or reserved

    def after(self, now: Spending) -> "CapUse":
        cap, gone = math.inf if now["budget"] is None else now["budget"], now["spent"] + now["reserved"]
        applies = gone <= cap or gone > self.gone * (1 + 1e-9)
        return CapUse(cap if applies else self.allowed, now["spent"], gone)


class Readings:
    """A summary of an agent's status over time. The dictionaries go by the cost's name."""

    def __init__(self, readings: Iterable[Status]) -> None:
        self.sampled: list[Status] = []  # evenly, with the first and the last
        self.periods: list[Status] = []  # the last reading of each
        self.changes_noticed = collections.deque[str](maxlen=MOST_KEPT)  # their times
        self.gone_at: dict[str, Status] = {}  # since when the money has been nearly gone
        self.of_run = collections.defaultdict[str, CapUse](CapUse)
        self.fullest_period: dict[str, CapUse] = {}
        self._periods: dict[str, tuple[Status, dict[str, CapUse]]] = {}  # by their starts
        stride, last = 1, None
        for count, reading in enumerate(readings):
            if last and reading["changes_noticed"] > last["changes_noticed"]:
                self.changes_noticed.append(reading["time"])
            self._note_money(reading)
            self._note_period(last := reading)
            if count % stride == 0:
                self.sampled.append(reading)
            if len(self.sampled) > MOST_KEPT:
                self.sampled, stride = self.sampled[::2], 2 * stride
        if last:
            self._finish(last)

    def _finish(self, last: Status) -> None:
        """What a wrong clock put before the first reading or after the last is checked, but not drawn."""
        self.first = self.sampled[0]
        start, end = sorted(_seconds(each["time"]) for each in (self.first, last))
        sampled = [*(each for each in self.sampled if each is not last), last]
        sampled.sort(key=lambda each: _seconds(each["time"]))
        self.sampled = [each for each in sampled if start <= _seconds(each["time"]) <= end]
        periods = (self._periods[begins][0] for begins in sorted(self._periods, key=_seconds))
        self.periods = [
            each
            for each in periods
            if (period := each["period"])
            and start <= _seconds(period["end"])
            and _seconds(period["start"]) <= end
        ]
        while self._periods:
            self._close_oldest_period()

    def _note_money(self, reading: Status) -> None:
        for name, cost in reading["costs"].items():
            self.of_run[name], since = self.of_run[name].after(cost), self.gone_at.get(name)
            if since and not is_nearly_gone(cost, since):  # as after the budget was raised
                del self.gone_at[name]
            has_run_out = since and left_of(cost) == 0 < left_of(since["costs"][name])
            if is_nearly_gone(cost, reading) and (name not in self.gone_at or has_run_out):
                self.gone_at[name] = reading

    def _note_period(self, reading: Status) -> None:
        if not (period := reading["period"]):
            return
        uses = self._periods.pop(period["start"], (reading, {}))[1]
        for name, cost in reading["costs"].items():
            if cost["period"]:
                uses[name] = uses.get(name, CapUse()).after(cost["period"])
        self._periods[period["start"]] = reading, uses
        if len(self._periods) > MOST_KEPT:
            self._close_oldest_period()

    def _close_oldest_period(self) -> None:
        for name, use in self._periods.pop(next(iter(self._periods)))[1].items():
            rival = self.fullest_period.get(name, use)
            self.fullest_period[name] = max(rival, use, key=lambda each: each.spent - each.allowed)


class Setting(NamedTuple):
    name: str  # as `adjust` calls it
    cost: str = ""


class Adjustment(NamedTuple):
    time: str | None  # which a journal of version 1 did not record
    setting: Setting
    before: float | None
    after: float | None


class Events:
    """The latest adjustments, and the text of the open categories that are in `sample`."""

    def __init__(
        self, events: Iterable[Event], agent: AgentState, first: Status, sample: StepSample | None
    ) -> None:
        self.adjustments = collections.deque[Adjustment](maxlen=MOST_KEPT)
        self.spellings: dict[str, dict[float, str]] = {}
        self._agent, self._settings = agent, dict[Setting, float | None]()
        self._unnamed: dict[tuple[int, str], set[float]] = {}  # by the feature's position and name
        if sample and isinstance(features := agent.spec.states, Features):
            for j, (name, kind) in enumerate(features.kinds.items()):
                if kind is str:
                    self._unnamed[j, name] = {code for code in sample.states[:, j].tolist() if code == code}
        for event in events:
            if isinstance(event, Adjusted):
                self._note_adjustment(event, first)
            elif self._unnamed and isinstance(event, Acted):
                self._note_names(event.state)

    def _note_names(self, values: list[str]) -> None:
        features = features_of(self._agent.spec)
        for (j, name), codes in list(self._unnamed.items()):
            if (code := column_codes(features, name, [values[j]]).item()) in codes:
                self.spellings.setdefault(name, {})[code] = values[j]
                codes.remove(code)
            if not codes:
                del self._unnamed[j, name]

    def _note_adjustment(self, event: Adjusted, first: Status) -> None:
        calendar, seconds = self._agent.account.calendar, event.time or None
        if not self._settings:
            is_read_before = seconds is not None and _seconds(first["time"]) <= seconds
            self._settings = self._at_the_start(first if is_read_before else None)
        time = None if seconds is None else as_text(seconds, calendar.zone if calendar else None)
        new = Limits(len(self._agent.spec.cost_names), event.constraints)
        before, self._settings = (
            self._settings,
            self._settings | self._settings_in(new, event.episodes, event.calendar),
        )
        self.adjustments.extend(
            Adjustment(time, setting, before.get(setting), value)
            for setting, value in self._settings.items()
            if value != before.get(setting)
        )

    def _settings_in(
        self, limits: Limits, episodes: int, calendar: Calendar | None
    ) -> dict[Setting, float | None]:
        caps: dict[Setting, float | None] = {
            Setting(name, cost): value
            for name in ("budget", "period_budget", "cost_limit")
            for cost, value in zip(self._agent.spec.cost_names, limits.cap(name).tolist(), strict=True)
            if value < math.inf
        }
        until = math.floor(calendar.until) if calendar and calendar.until else None  # as a reading has it
        return caps | {
            Setting("episodes"): calendar.episodes if calendar else episodes,
            Setting("until"): until,
        }

    def _at_the_start(self, reading: Status | None) -> dict[Setting, float | None]:
        """An agent that was loaded into this journal may have been adjusted before, as a reading shows."""
        setup, calendar = self._agent.setup, self._agent.setup.calendar
        settings = self._settings_in(setup.limits, setup.episodes, calendar)
        for name, cost in reading["costs"].items() if reading else ():
            settings[Setting("budget", name)] = cost["budget"]
            settings[Setting("period_budget", name)] = cost["period"] and cost["period"]["budget"]
        if reading and not calendar:
            settings[Setting("episodes")] = reading["planned_episodes"]
        elif reading and reading["until"]:
            settings[Setting("until")] = _seconds(reading["until"])
        return settings


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
