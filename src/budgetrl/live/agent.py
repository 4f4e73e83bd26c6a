"""`Agent`: a learner for a live system, asked for one action at a time."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, NoReturn, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.accounting.calendars import seconds_of
from budgetrl.accounting.pace import STARTED
from budgetrl.base.checks import Array, real
from budgetrl.base.errors import BudgetExhausted, CostAboveBound, EpisodeBudgetExhausted, InputError
from budgetrl.learners import registry
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import Task
from budgetrl.live import arguments, snapshots
from budgetrl.live.episodes import WAITING, OpenEpisode
from budgetrl.live.keys import as_key
from budgetrl.live.options import Options
from budgetrl.live.recorder import Recorder
from budgetrl.live.refusals import ActionInDoubt
from budgetrl.live.session import Session
from budgetrl.live.starting import started_session
from budgetrl.live.status import Status, status_of
from budgetrl.model.caps import Cap
from budgetrl.model.feature_states import checked_state
from budgetrl.model.features import Features
from budgetrl.model.horizons import never_ends
from budgetrl.model.labels import Label
from budgetrl.model.policy import Policy
from budgetrl.model.spec import Spec
from budgetrl.running.setup import make_task, run_length
from budgetrl.storage.archive import reading, save_archive, unpack
from budgetrl.storage.atomic import PathLike, is_journal

if TYPE_CHECKING:
    from budgetrl.io.table_source import LogSource

Clock = Callable[[], datetime]


class Agent:
    """Earn the most reward in a live system, and never spend more than the budget.

    Call `act`, carry the action out, then call `observe`. Threads may share one agent. Processes
    share one through `budgetrl serve` and `connect`.

    Args:
        episodes, steps, budget, cost_limit, episode_budget, risk, algorithm, seed, warm_start, half_life: as
            in `learn`.
        journal: the path of a new file. Every call is then on disk before it returns, and `Agent.resume`
            continues after a crash.
        background: make plans on another thread, so that no call waits for one. The seed then no longer
            fixes the run.
        until: the end of the run, as a datetime with a time zone. The agent then learns the traffic, so
            `episodes` may be left out.
        period, period_budget, timezone: a hard cap that renews each "hour", "day", "week" or "month" on the
            wall clock of a zone such as "Europe/Berlin". The default zone is UTC.
        feedback_window: how long `credit` may follow `observe`, and `observe` may follow `act`.
        clock: gives the present as a datetime with a time zone, in place of the system's clock.

    >>> import budgetrl as brl
    >>> spec = brl.Spec(["visitor"], ["skip", "buy"], 1, (0, 1), max_cost=1, action_max_costs=[0, 1])
    >>> agent = brl.Agent(spec, episodes=1000, budget=250)
    >>> for _ in range(1000):
    ...     bought = agent.act("visitor") == "buy"
    ...     agent.observe(reward=bought, cost=bought, next_state="visitor")
    >>> float(agent.spent[0])
    250.0
    """

    def __init__(
        self,
        spec: Spec,
        episodes: int | None = None,
        *,
        steps: int | None = None,
        budget: Cap = None,
        cost_limit: Cap = None,
        episode_budget: Cap = None,
        risk: float | None = None,
        algorithm: str | Algorithm | None = None,
        seed: int = 0,
        journal: PathLike | None = None,
        warm_start: "LogSource | None" = None,
        half_life: float | None = None,
        background: bool = False,
        until: datetime | None = None,
        period: str | None = None,
        period_budget: Cap = None,
        timezone: str | None = None,
        feedback_window: timedelta | None = None,
        clock: Clock | None = None,
    ) -> None:
        length = run_length(spec, episodes, steps)
        planned = arguments.planned_episodes(length)
        task = make_task(spec, planned, budget, cost_limit, seed, half_life, episode_budget, risk)
        calendar = arguments.calendar(task, length, until, period, period_budget, timezone)
        options = Options(bool(background), calendar, arguments.window(feedback_window))
        session = started_session(
            task, registry.resolve_for(spec, algorithm), warm_start, options, _timer(clock)()
        )
        self._adopt(session, journal, clock)

    def _adopt(
        self, source: Session | Recorder, journal: PathLike | None = None, clock: Clock | None = None
    ) -> Self:
        session, self._time = source.current(), _timer(clock)
        session.plan_first()
        self._keeper = source if journal is None else Recorder.create(journal, session)
        self.spec, self._lock, self._process = session.task.spec, threading.RLock(), os.getpid()
        self._actions, self._has_one_cost = tuple(self.spec.actions), len(self.spec.cost_names) == 1
        states = self.spec.states
        self._has_features = isinstance(states, Features)
        self._checked = partial(checked_state, states) if isinstance(states, Features) else states.index
        return self

    def act(self, state: object, mask: ArrayLike | None = None, episode: Hashable = None) -> Label:
        """The action to take, with its worst-case cost reserved. Raises `BudgetExhausted` if none fits.

        `state` is a label, or a dictionary of features. `mask` is (A,), true for the actions that are
        available now. `episode` is any key, such as a customer's, that tells overlapping episodes apart; it
        may be used again once its episode has ended.

        If nothing fits what is left of `episode_budget`, the episode ends. The exception is then the subclass
        `EpisodeBudgetExhausted`, and other episodes can go on.
        """
        key, state = None if episode is None else as_key(episode), self._checked(state)
        offered = None if mask is None else arguments.mask(self.spec, "mask", mask)
        with self._own_lock():
            keeper = self._up_to_date()
            try:
                try:
                    return self._actions[keeper.act(key, state, offered)]
                except ActionInDoubt:
                    keeper.give_up(key, abandons=True)
                return self._actions[keeper.act(key, state, offered)]
            except EpisodeBudgetExhausted:
                keeper.exhaust(key)
                raise
            except BudgetExhausted:
                if keeper.current().is_forecasting():
                    keeper.turn_away(key, state, offered)
                raise

    def observe(
        self,
        reward: float,
        cost: float | Mapping[str, float] | ArrayLike,
        next_state: object,
        terminated: bool = False,
        truncated: bool = False,
        next_mask: ArrayLike | None = None,
        episode: Hashable = None,
    ) -> None:
        """Report the outcome of the episode's last action. Several costs come as `{name: value}` or (M,).

        After an error the action still waits and the call can be repeated, with one exception: a cost above
        its declared bound is charged, and its step counted, before the error is raised.
        """
        key, (low, high) = None if episode is None else as_key(episode), self.spec.reward_range
        if type(reward) is not float or not low <= reward <= high:
            reward = arguments.reward(self.spec, reward)
        if terminated and never_ends(self.spec.horizon):
            raise InputError(
                "the horizon is infinite, so nothing terminates. Give the state in which the system starts "
                "again as next_state, or truncated=True if you only stop following it"
            )
        is_plain = type(cost) is float and self._has_one_cost and 0 <= cost < np.inf
        costs = cast(float, cost) if is_plain else arguments.costs(self.spec, cost)
        reached = self._checked(next_state) if next_state is not None else self._left_out(terminated)
        offered = None if next_mask is None else arguments.mask(self.spec, "next_mask", next_mask)
        with self._own_lock():
            complaint = self._up_to_date().observe(
                key, reward, costs, reached, bool(terminated), bool(truncated), offered
            )
        if complaint:
            raise CostAboveBound(complaint)

    def _left_out(self, terminated: bool) -> int | None:
        """What stands for a `next_state` of None, which may also be a state's label."""
        if terminated or self._has_features or self.spec.horizon == 1:
            return None
        with contextlib.suppress(InputError):
            return cast(int, self._checked(None))
        ending = "" if never_ends(self.spec.horizon) else ", or terminated=True"
        raise InputError(f"next_state is None, yet the episode may go on: give it{ending}")

    def credit(self, reward: float, episode: Hashable = None) -> None:
        """Add a late reward to the episode's last observed step, within `feedback_window` of its `observe`.

        A step may be credited several times, and a refund is a negative credit. Its total must stay within
        `reward_range`.
        """
        key, reward = as_key(episode), real("reward", reward)
        with self._own_lock():
            self._up_to_date().credit(key, reward)

    def cancel(self, episode: Hashable = None) -> None:
        """The episode's last action was not carried out: release its reservation."""
        with self._own_lock():
            self._up_to_date().give_up(as_key(episode), abandons=False)

    def abandon(self, episode: Hashable = None) -> None:
        """Close an episode that will not go on. An action whose outcome is unknown costs its worst case."""
        with self._own_lock():
            self._up_to_date().give_up(as_key(episode), abandons=True)

    def adjust(
        self,
        *,
        budget: Cap = None,
        episodes: int | None = None,
        cost_limit: Cap = None,
        period_budget: Cap = None,
        until: datetime | None = None,
        steps: int | None = None,
    ) -> None:
        """Raise or lower the caps, or move the end. What is not given stays as it is."""
        length = run_length(self.spec, episodes, steps)
        with self._own_lock():
            keeper = self._up_to_date()
            if caps := arguments.adjusted(keeper.current(), budget, length, cost_limit, period_budget, until):
                keeper.adjust(caps)

    def _up_to_date(self) -> Session | Recorder:
        if self._keeper.current().advance_time(self._time()):
            self._keeper.tick()
        return self._keeper

    def _present(self) -> tuple[Session, float]:
        """For a reader, which must write nothing."""
        session = self._keeper.current()
        return session, max(self._time(), session.now)

    def status(self) -> Status:
        """Spending against plan, reward, prices and the forecast, as plain data (docs/production.md)."""
        with self._reading_lock():
            return status_of(*self._present())

    def _own_lock(self) -> "threading.RLock":
        if os.getpid() != self._process:
            raise InputError(
                f"this agent belongs to process {self._process}, and a forked copy would spend its "
                "budget again. To share one agent between processes, run `budgetrl serve` and use brl.connect"
            )
        return self._lock

    def _reading_lock(self) -> contextlib.AbstractContextManager[object]:
        """A forked copy may still be read. Its lock may have been held by a thread that it does not have."""
        return self._lock if os.getpid() == self._process else contextlib.nullcontext()

    @property
    def spent(self) -> Array:
        """(M,). After `resume`, this counts each unsettled action at its worst case."""
        return self._money()[0]

    @property
    def reserved(self) -> Array:
        """(M,) held for actions that await their outcome."""
        return self._money()[1]

    def _money(self) -> tuple[Array, Array]:
        with self._reading_lock():
            session, now = self._present()
            return session.money(now)

    @property
    def budget(self) -> Array:
        """(M,), infinite where a cost has none."""
        with self._reading_lock():
            return self._keeper.current().player.ledger.budget.copy()

    @property
    def episodes(self) -> int:
        """In all. With a calendar it is a forecast."""
        with self._reading_lock():
            return self._keeper.current().task.episodes

    @property
    def episodes_played(self) -> int:
        """Those that have started, open ones included."""
        with self._reading_lock():
            return int(self._keeper.current().player.pace.clock[STARTED])

    @property
    def open_episodes(self) -> dict[Hashable, OpenEpisode]:
        with self._reading_lock():
            session, now = self._present()
            table, is_overdue = session.state.episodes, session.overdue(now)
            return {
                key: OpenEpisode(
                    int(table.step[slot]),
                    session.label(session.state_of(slot)),
                    self._actions[table.action[slot]] if table.status[slot] >= WAITING else None,
                )
                for key, slot in session.open_slots()
                if not is_overdue[slot]
            }

    @property
    def policy(self) -> Policy:
        """What has been learned so far, as in `Run.policy`."""
        with self._reading_lock():
            session = self._keeper.current()
            deploy = session.deploying()
            deployed = None if session.background else deploy()
        return deployed or deploy()

    def save(self, path: PathLike) -> None:
        with self._reading_lock():
            session = self._keeper.current()
            save_archive(path, "agent", *snapshots.take(session))

    @classmethod
    def load(cls, path: PathLike, journal: PathLike | None = None, *, clock: Clock | None = None) -> Self:
        """Continue exactly where `save` left off, in a new `journal` if one is given."""
        if is_journal(path):
            raise InputError(f"{path} is a journal: continue it with Agent.resume")
        with reading(path, "agent"):
            session = snapshots.restore(*unpack(path, "agent"))
        return cls.__new__(cls)._adopt(session, journal, clock)

    @classmethod
    def resume(cls, journal: PathLike, *, clock: Clock | None = None) -> Self:
        """Continue from a journal.

        An action that was out when the process ended counts at its worst case, unless `observe` or `cancel`
        now reports on it. Calling `act` with its key instead abandons that episode and starts a new one.
        """
        return cls.__new__(cls)._adopt(Recorder.resume(journal), clock=clock)

    def export_log(self, path: PathLike) -> None:
        """Write every observed step in the journal as a CSV or Parquet log."""
        from budgetrl.live.export import export_log, warn_of_open_window

        if not isinstance(self._keeper, Recorder):
            raise InputError("only an agent with a journal keeps its steps")
        with self._own_lock():
            creditable = self.status()["creditable"]
        export_log(self._keeper.journal.file, self.spec, path)
        warn_of_open_window(path, creditable)

    def close(self) -> None:
        """Let go of the journal, so that another agent can resume it."""
        if isinstance(self._keeper, Recorder) and os.getpid() == self._process:
            with self._lock:
                self._keeper.close()

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a copy of an Agent would spend its budget again: share this one between threads")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def session_of(agent: Agent) -> Session:
    return agent._keeper.current()


def agent_for(task: Task, algorithm: Algorithm, warm_start: "LogSource | None") -> Agent:
    return agent_of(started_session(task, algorithm, warm_start, Options(), time.time()))


def agent_of(source: Session | Recorder) -> Agent:
    return Agent.__new__(Agent)._adopt(source)


def _timer(clock: Clock | None) -> Callable[[], float]:
    if clock is not None and not callable(clock):
        raise InputError(f"clock must be a function that gives the present time, not {clock!r}")
    return time.time if clock is None else lambda: seconds_of("the clock's time", clock())
