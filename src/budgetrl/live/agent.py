"""`Agent`: a learner for a live system, asked for one action at a time."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, NoReturn, Self, cast

from numpy.typing import ArrayLike

from budgetrl.accounting.calendars import seconds_of
from budgetrl.accounting.pace import STARTED
from budgetrl.base.checks import Array, real
from budgetrl.base.errors import BudgetExhausted, CostAboveBound, EpisodeBudgetExhausted, InputError
from budgetrl.learners import registry
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import Task
from budgetrl.live import arguments, calls, snapshots
from budgetrl.live.episodes import OpenEpisode
from budgetrl.live.keys import as_key
from budgetrl.live.options import Options
from budgetrl.live.recorder import Recorder
from budgetrl.live.refusals import ActionInDoubt
from budgetrl.live.restoring import loaded, restore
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
from budgetrl.running.tasks import make_task, run_length
from budgetrl.storage.archive import save_archive
from budgetrl.storage.atomic import PathLike, is_journal
from budgetrl.storage.copies import Origin
from budgetrl.storage.journal import require_new

if TYPE_CHECKING:
    from budgetrl.io.table_source import LogSource

Clock = Callable[[], datetime]


class Agent:
    """A learner that a live system asks for one action at a time, and that never spends more than the budget.

    Call `act`, carry the action out, and then call `observe`. Threads may share one agent. Processes share
    one through `budgetrl serve` and `connect`.

    Args:
        spec: the states, the actions and the bounds on rewards and costs.
        episodes, steps, budget, cost_limit, episode_budget, risk, algorithm, seed, warm_start, half_life: as
            in `learn`.
        journal: the path of a new file in which to record every call before it returns. `Agent.resume`
            continues from it after a crash.
        background: make plans on another thread, so that no call waits for one. The same seed then no
            longer gives the same run.
        until: the end of the run, as a datetime with a time zone. The agent then forecasts how many
            requests will come, so `episodes` may be left out.
        period, period_budget, timezone: a hard cap that renews each "hour", "day", "week" or "month", on
            the wall clock of a time zone such as "Europe/Berlin". The default zone is UTC.
        feedback_window: a timedelta: how long after `observe` a `credit` may come, and how long after
            `act` its `observe` may come.
        clock: a function that returns the present as a datetime with a time zone, for tests and simulations.

    Examples:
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
        task = make_task(
            spec,
            planned,
            budget=budget,
            cost_limit=cost_limit,
            seed=seed,
            half_life=half_life,
            episode_budget=episode_budget,
            risk=risk,
        )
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
        self._most_cost = float(self.spec.max_cost[0])
        self._source: tuple[Origin, PathLike] | None = None  # a journal that it has yet to take over from
        states = self.spec.states
        self._has_features = isinstance(states, Features)
        self._checked = partial(checked_state, states) if isinstance(states, Features) else states.index
        return self

    def act(self, state: object, mask: ArrayLike | None = None, episode: Hashable = None) -> Label:
        """Return the action to take, and reserve its worst-case cost until `observe` reports the real one.

        Args:
            state: a label, or a dictionary of features.
            mask: true or false for each action, in the spec's order: whether it is available now.
            episode: any key, such as a customer's id, that tells overlapping episodes apart. A key may be
                used again once its episode has ended.

        Raises:
            BudgetExhausted: no available action fits the budget, or the run has ended.
            EpisodeBudgetExhausted: no action fits what is left of `episode_budget`. This episode has then
                ended, and others can go on.
        """
        key, state = None if episode is None else as_key(episode), self._checked(state)
        offered = None if mask is None else arguments.mask(self.spec, "mask", mask)
        with self._own_lock():
            if self._source is not None:
                self._source[0].take_over(self._source[1])
                self._source = None
            keeper = self._up_to_date()
            try:
                try:
                    return self._actions[keeper.act(key, state, offered)]
                except ActionInDoubt:
                    keeper.give_up(key, calls.LAPSE)
                return self._actions[keeper.act(key, state, offered)]
            except EpisodeBudgetExhausted:
                keeper.exhaust(key)
                raise
            except BudgetExhausted:
                if not keeper.current().has_ended():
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
        """Report the outcome of the episode's last action.

        After an error the action still awaits its outcome, and the call can be repeated. There is one
        exception: a cost above its declared bound is charged, and its step counted, before the error.

        Args:
            cost: a number, or for several costs `{name: amount}` or a list.
            next_state: may be None if the episode terminated, or if the horizon is 1.
            terminated: the episode is over, as when a customer leaves.
            truncated: you stop following the episode, although it could have gone on.
            next_mask: which actions are available in the next state, if you know.
            episode: the key that `act` was given.
        """
        key, (low, high) = None if episode is None else as_key(episode), self.spec.reward_range
        if type(reward) is not float or not low <= reward <= high:
            reward = arguments.reward(self.spec, reward)
        if terminated and never_ends(self.spec.horizon):
            raise InputError(
                "the horizon is infinite, so nothing terminates. Give the state in which the system starts "
                "again as next_state, or truncated=True if you only stop following it"
            )
        is_plain = type(cost) is float and self._has_one_cost and 0 <= cost <= self._most_cost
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

        Examples:
            >>> import budgetrl as brl
            >>> from datetime import timedelta
            >>> spec = brl.Spec(["visitor"], ["advert"], 1, (0, 30), max_cost=1)
            >>> agent = brl.Agent(spec, episodes=100, budget=100, feedback_window=timedelta(hours=1))
            >>> action = agent.act("visitor", episode="visit 1")
            >>> agent.observe(0, 1, None, episode="visit 1")
            >>> agent.credit(12.5, episode="visit 1")
            >>> agent.status()["reward"]
            12.5
        """
        key, reward = as_key(episode), real("reward", reward)
        with self._own_lock():
            self._up_to_date().credit(key, reward)

    def cancel(self, episode: Hashable = None) -> None:
        """Report that the episode's last action was not carried out, which releases its reservation."""
        with self._own_lock():
            self._up_to_date().give_up(as_key(episode), calls.CANCEL)

    def abandon(self, episode: Hashable = None) -> None:
        """Close an episode that will not go on. An action with no outcome is charged its worst-case cost."""
        with self._own_lock():
            self._up_to_date().give_up(as_key(episode), calls.ABANDON)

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
        """Set new totals for the caps or the length of the run. What is not given stays as it is."""
        length = run_length(self.spec, episodes, steps)
        with self._own_lock():
            keeper = self._up_to_date()
            if caps := arguments.adjusted(keeper.current(), budget, length, cost_limit, period_budget, until):
                keeper.adjust(caps)

    def _up_to_date(self) -> Session | Recorder:
        if self._keeper.current().is_ahead_of(now := self._time()):
            self._keeper.rewind(now)
        if self._keeper.current().advance_time(now):
            self._keeper.tick()
        return self._keeper

    def _present(self) -> tuple[Session, float]:
        """For a reader, which must write nothing."""
        session, now = self._keeper.current(), self._time()
        return session, now if session.is_ahead_of(now) else max(now, session.now)

    def status(self) -> Status:
        """Return the spending against plan, the reward, the prices and the forecast, as a dictionary.

        docs/production.md lists its fields.
        """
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
        """The total of each cost. After `resume`, an action with no outcome counts at its worst case."""
        return self._money()[0]

    @property
    def reserved(self) -> Array:
        """The amount of each cost that is held for actions that await their outcome."""
        return self._money()[1]

    def _money(self) -> tuple[Array, Array]:
        with self._reading_lock():
            session, now = self._present()
            return session.money(now)

    @property
    def budget(self) -> Array:
        """The budget of each cost, which is infinite where a cost has none."""
        with self._reading_lock():
            return self._keeper.current().player.ledger.budget.copy()

    @property
    def episodes(self) -> int:
        """The number of episodes in the whole run. With a calendar, it is a forecast."""
        with self._reading_lock():
            return self._keeper.current().task.episodes

    @property
    def episodes_played(self) -> int:
        """The number of episodes that have started, open ones included."""
        with self._reading_lock():
            return int(self._keeper.current().player.pace.clock[STARTED])

    @property
    def open_episodes(self) -> dict[Hashable, OpenEpisode]:
        """The `step`, `state` and pending `action` of each episode that has not ended, by its key."""
        with self._reading_lock():
            session, now = self._present()
            table, (is_open, is_pending) = session.state.episodes, session.still_open(now)
            return {
                key: OpenEpisode(
                    int(table.step[slot]),
                    session.label(session.state_of(slot)),
                    self._actions[table.action[slot]] if is_pending[slot] else None,
                )
                for key, slot in session.open_slots()
                if is_open[slot]
            }

    @property
    def policy(self) -> Policy:
        """A `Policy` from what has been learned so far. It aims at the cap, and does not explore."""
        with self._reading_lock():
            session = self._keeper.current()
            deploy = session.deploying()
            deployed = None if session.background else deploy()
        return deployed or deploy()

    def save(self, path: PathLike) -> None:
        """Write the agent to a file that `Agent.load` reads."""
        with self._reading_lock():
            document, arrays = snapshots.take(self._keeper.current())
            if isinstance(self._keeper, Recorder):
                document["journal"] = self._keeper.origin().to_json()
            elif self._source is not None:
                document["journal"] = self._source[0].to_json()
            save_archive(path, "agent", document, arrays)

    @classmethod
    def load(cls, path: PathLike, journal: PathLike | None = None, *, clock: Clock | None = None) -> Self:
        """Continue exactly where `save` left off, in a new `journal` if one is given.

        If the saved agent had a journal, this one takes over its budget, with its first `act` or its new
        journal. That is refused if the old journal is in use, or has gone on since: see `restore`.
        """
        if is_journal(path):
            raise InputError(f"{path} is a journal: continue it with Agent.resume")
        session, origin = loaded(path)
        if origin is not None and journal is not None:
            require_new(journal)
            origin.take_over(path)
        agent = cls.__new__(cls)._adopt(session, journal, clock)
        agent._source = (origin, os.path.abspath(path)) if origin is not None and journal is None else None
        return agent

    @classmethod
    def restore(
        cls,
        backup: PathLike,
        journal: PathLike,
        *,
        spent: Cap,
        period_spent: Cap = None,
        clock: Clock | None = None,
    ) -> Self:
        """Continue from a backup, a copy of a journal or a saved agent, which is left as it is.

        Args:
            journal: where to continue. If the backup's own journal or a damaged one is there, it is kept
                under another name.
            spent: what was spent after the backup was made, from your own records.
            period_spent: the part of that which was spent in the present period. By default, all of it.
        """
        restore(backup, journal, spent, period_spent, _timer(clock)())
        return cls.resume(journal, clock=clock)

    @classmethod
    def resume(cls, journal: PathLike, *, clock: Clock | None = None) -> Self:
        """Continue from a journal.

        An action that awaited its outcome when the process ended is charged its worst-case cost, until
        `observe` or `cancel` reports on it. Calling `act` with its key instead keeps that charge. It starts
        a new episode, unless there is an `episode_budget`: then the episode goes on from the same step.

        Examples:
            >>> import budgetrl as brl
            >>> spec = brl.Spec(["visitor"], ["advert"], 1, (0, 1), max_cost=2)
            >>> with brl.Agent(spec, episodes=100, budget=50, journal="adverts.sqlite") as agent:
            ...     action = agent.act("visitor")
            ...     agent.observe(reward=1, cost=1.5, next_state=None)
            >>> with brl.Agent.resume("adverts.sqlite") as agent:
            ...     print(agent.spent)
            [1.5]
        """
        return cls.__new__(cls)._adopt(Recorder.resume(journal), clock=clock)

    def export_log(self, path: PathLike) -> None:
        """Write the journal's steps as a CSV or Parquet log."""
        from budgetrl.live.export import export_log, warn_of_open_window

        if not isinstance(self._keeper, Recorder):
            raise InputError("only an agent with a journal keeps its steps: create it with journal=PATH")
        with self._own_lock():
            creditable = self.status()["creditable"]
        export_log(self._keeper.journal.file, self.spec, path)
        warn_of_open_window(path, creditable)

    def close(self) -> None:
        """Release the journal, so that another agent can resume it."""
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
