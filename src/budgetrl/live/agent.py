"""`Agent`: a learner for a live system, asked for one action at a time."""

import contextlib
import os
import reprlib
import threading
from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Self, SupportsFloat, cast

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.accounting.pace import STARTED
from budgetrl.base.checks import Array, flags, real, whole_number
from budgetrl.base.errors import InputError
from budgetrl.learners import registry
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import Task
from budgetrl.live import snapshots
from budgetrl.live.episodes import WAITING
from budgetrl.live.keys import as_key
from budgetrl.live.recorder import Recorder
from budgetrl.live.session import ActionInDoubt, Session
from budgetrl.model.bounds import snapped
from budgetrl.model.caps import Cap, cap_array, cap_value
from budgetrl.model.feature_policy import policy_for
from budgetrl.model.feature_states import checked_state
from budgetrl.model.features import Features
from budgetrl.model.labels import Label
from budgetrl.model.policy import Policy
from budgetrl.model.spec import Spec
from budgetrl.running.setup import make_player, make_task
from budgetrl.storage.archive import reading, save_archive, unpack
from budgetrl.storage.atomic import PathLike, is_journal

if TYPE_CHECKING:
    from budgetrl.io.table_source import LogSource


class OpenEpisode(NamedTuple):
    step: int
    state: Label
    action: Label  # the one that awaits its outcome, or None


class Agent:
    """Earn the most reward in a live system, and never spend more than the budget.

    Call `act`, carry the action out, then call `observe`. Threads may share one agent, but processes may not.

    Args:
        episodes, budget, cost_limit, algorithm, seed, warm_start, half_life: as in `learn`.
        journal: the path of a new file. Every call is then on disk before it returns, and `Agent.resume`
            continues after a crash.
        background: make plans on another thread, so that no call waits for one. The seed then no longer
            fixes the run.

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
        episodes: int,
        *,
        budget: Cap = None,
        cost_limit: Cap = None,
        algorithm: str | Algorithm | None = None,
        seed: int = 0,
        journal: PathLike | None = None,
        warm_start: "LogSource | None" = None,
        half_life: float | None = None,
        background: bool = False,
    ) -> None:
        task = make_task(spec, episodes, budget, cost_limit, seed, half_life)
        settings = registry.resolve_for(spec, algorithm)
        session = snapshots.new_session(
            task, settings, make_player(task, settings, warm_start), bool(background)
        )
        self._adopt(session, journal)

    def _adopt(self, source: Session | Recorder, journal: PathLike | None = None) -> Self:
        session = source.current()
        if session.background and session.player.learner.needs_plan(session.player.pace, True):
            session.plan(opening=True, wait=True)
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
        """
        key, state = None if episode is None else as_key(episode), self._checked(state)
        offered = None if mask is None else self._mask("mask", mask)
        with self._own_lock():
            try:
                return self._actions[self._keeper.act(key, state, offered)]
            except ActionInDoubt:
                self._keeper.give_up(key, abandons=True)
            return self._actions[self._keeper.act(key, state, offered)]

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
            reward = real("reward", reward)
            reward = (
                reward if low <= reward <= high else real("reward", snapped(reward, low, high), low, high)
            )
        costs = (
            cost if type(cost) is float and self._has_one_cost and 0 <= cost < np.inf else self._costs(cost)
        )
        is_left_out = next_state is None and (terminated or self._has_features)
        reached = None if is_left_out else self._checked(next_state)
        offered = None if next_mask is None else self._mask("next_mask", next_mask)
        with self._own_lock():
            complaint = self._keeper.observe(
                key, reward, costs, reached, bool(terminated), bool(truncated), offered
            )
        if complaint:
            raise InputError(
                f"{complaint}. It has been charged, but the budget is safe only within that bound"
            )

    def _mask(self, name: str, mask: ArrayLike) -> Array:
        try:
            return flags(name, mask, (len(self._actions),))
        except InputError as error:
            order = reprlib.repr(list(self._actions))
            raise InputError(f"{error}. Give true or false for each action, in the order {order}") from None

    def _costs(self, cost: float | Mapping[str, float] | ArrayLike) -> list[float]:
        names = self.spec.cost_names
        values: Iterable[object] = [cost]
        if isinstance(cost, Mapping):
            values = [cost[name] for name in names] if cost.keys() == set(names) else []
        elif isinstance(cost, list | tuple) or getattr(cost, "ndim", 0) > 0:
            values = cast(Iterable[object], cost)
        if len(values := list(values)) != len(names):
            raise InputError(f"cost must have a value for each of {list(names)}, not {cost!r}")
        return [real("cost", cast(SupportsFloat, value), 0) for value in values]

    def cancel(self, episode: Hashable = None) -> None:
        """The episode's last action was not carried out: release its reservation."""
        with self._own_lock():
            self._keeper.give_up(as_key(episode), abandons=False)

    def abandon(self, episode: Hashable = None) -> None:
        """Close an episode that will not go on. An action whose outcome is unknown costs its worst case."""
        with self._own_lock():
            self._keeper.give_up(as_key(episode), abandons=True)

    def adjust(self, *, budget: Cap = None, episodes: int | None = None, cost_limit: Cap = None) -> None:
        """Raise or lower the totals for the whole run. What is not given stays as it is."""
        with self._own_lock():
            session, names = self._keeper.current(), self.spec.cost_names
            task, ledger = session.task, session.player.ledger
            episodes = task.episodes if episodes is None else whole_number("episodes", episodes)
            given = np.array([cap_array("budget", budget, names), cap_array("cost_limit", cost_limit, names)])
            caps = np.where(np.isfinite(given), given, [task.budget, task.cost_limit])
            committed = ledger.spent + ledger.reserved
            if (caps[0] < np.minimum(committed, task.budget)).any():
                raise InputError(
                    f"the budget cannot go below the {cap_value(committed, names)} that is spent or reserved"
                )
            if episodes != task.episodes or (caps != [task.budget, task.cost_limit]).any():
                self._keeper.adjust(episodes, *caps)

    def _own_lock(self) -> "threading.RLock":
        if os.getpid() != self._process:
            raise InputError(
                f"this agent belongs to process {self._process}, and a forked copy would spend its "
                "budget again. Let that process make the calls, or create the agent after the fork"
            )
        return self._lock

    def _reading_lock(self) -> contextlib.AbstractContextManager[object]:
        """A forked copy may still be read. Its lock may have been held by a thread that it does not have."""
        return self._lock if os.getpid() == self._process else contextlib.nullcontext()

    @property
    def spent(self) -> Array:
        """(M,). After `resume`, this counts each unsettled action at its worst case."""
        with self._reading_lock():
            return self._keeper.current().money()[0]

    @property
    def reserved(self) -> Array:
        """(M,) held for actions that await their outcome."""
        with self._reading_lock():
            return self._keeper.current().money()[1]

    @property
    def budget(self) -> Array:
        """(M,), infinite where a cost has none."""
        with self._reading_lock():
            return self._keeper.current().player.ledger.budget.copy()

    @property
    def episodes(self) -> int:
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
            session = self._keeper.current()
            table = session.state.episodes
            return {
                key: OpenEpisode(
                    int(table.step[slot]),
                    session.label(session.state_of(slot)),
                    self._actions[table.action[slot]] if table.status[slot] >= WAITING else None,
                )
                for key, slot in session.open_slots()
            }

    @property
    def policy(self) -> Policy:
        """What has been learned so far, as in `Run.policy`."""
        with self._reading_lock():
            session = self._keeper.current()
            deploy = partial(session.player.learner.deploy, session.task)
            deployed = None if session.background else deploy()
        return policy_for(self.spec, deployed or deploy())

    def save(self, path: PathLike) -> None:
        with self._reading_lock():
            session = self._keeper.current()
            save_archive(path, "agent", *snapshots.take(session))

    @classmethod
    def load(cls, path: PathLike, journal: PathLike | None = None) -> Self:
        """Continue exactly where `save` left off, in a new `journal` if one is given."""
        if is_journal(path):
            raise InputError(f"{path} is a journal: continue it with Agent.resume")
        with reading(path, "agent"):
            session = snapshots.restore(*unpack(path, "agent"))
        return cls.__new__(cls)._adopt(session, journal)

    @classmethod
    def resume(cls, journal: PathLike) -> Self:
        """Continue from a journal.

        An action that was out when the process ended counts at its worst case, unless `observe` or `cancel`
        now reports on it. Calling `act` with its key instead abandons that episode and starts a new one.
        """
        return cls.__new__(cls)._adopt(Recorder.resume(journal))

    def export_log(self, path: PathLike) -> None:
        """Write every observed step in the journal as a CSV or Parquet log."""
        from budgetrl.live.export import export_log

        if not isinstance(self._keeper, Recorder):
            raise InputError("only an agent with a journal keeps its steps")
        with self._own_lock():
            export_log(self._keeper.journal, self.spec, path)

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
    session = snapshots.new_session(task, algorithm, make_player(task, algorithm, warm_start), False)
    return Agent.__new__(Agent)._adopt(session)
