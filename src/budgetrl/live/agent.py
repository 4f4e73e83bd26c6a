"""`Agent`: a learner for a live system, asked for one action at a time."""

import threading
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from budgetrl.base.checks import Array, flags, real, whole_number
from budgetrl.base.errors import BudgetExhausted, InputError
from budgetrl.learners import registry
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import STARTED
from budgetrl.live import snapshots
from budgetrl.live.recorder import Recorder
from budgetrl.live.session import UNAFFORDABLE, Core, Episode
from budgetrl.model.caps import Cap, cap_array, caps_to_json
from budgetrl.model.labels import as_label
from budgetrl.model.policy import Policy
from budgetrl.model.spec import Spec
from budgetrl.running.setup import make_task
from budgetrl.storage.archive import reading, save_archive, unpack
from budgetrl.storage.atomic import PathLike


class OpenEpisode(NamedTuple):
    step: int
    state: Any
    action: Any  # the one that awaits its outcome, or None


class Agent:
    """Call `act`, carry the action out, then call `observe`. Threads may share one agent.

    The arguments are those of `learn`. With `journal`, the path of a new file, every call is on disk before
    it returns, and `Agent.resume` continues after a crash.
    """

    def __init__(
        self,
        spec: Spec,
        episodes: int,
        *,
        budget: Cap = None,
        cost_limit: Cap = None,
        algorithm: str | Algorithm = "paced-model",
        seed: int = 0,
        journal: PathLike | None = None,
        warm_start: Any = None,
    ) -> None:
        task = make_task(spec, episodes, budget, cost_limit, seed)
        self._adopt(Core(task, registry.resolve(algorithm), warm_start), journal)

    def _adopt(self, core: Core, journal: PathLike | Recorder | None) -> Self:
        self._core, self.spec = core, core.task.spec
        self._recorder = journal if isinstance(journal, Recorder | None) else Recorder.create(journal, core)
        self._lock, self._actions = threading.RLock(), tuple(self.spec.actions)
        self._cost = np.zeros(len(self.spec.cost_names))
        self._has_idle_states = not core.declared.any(axis=2).all()
        return self

    def act(self, state: Hashable, mask: Any = None, episode: Hashable = None) -> Any:
        """The action to take, with its worst-case cost reserved. Raises `BudgetExhausted` if none fits.

        `mask` is (A,), true for the actions that are available now. `episode` is any key, such as a
        customer's, that tells overlapping episodes apart; it may be used again once its episode has ended.
        """
        with self._lock:
            core, key = self._core, None if episode is None else as_label(episode)
            position, current = self.spec.states.index(state), core.episodes.get(key)
            if mask is not None:
                mask = flags("mask", mask, (len(self.spec.actions),))
            if current is not None and current.is_waiting:
                if not current.in_doubt:
                    raise InputError(
                        f"{_naming(key)}the last action awaits its outcome: call observe or cancel"
                    )
                self.abandon(key)
                current = None
            if mask is None and current is not None and current.state == position:
                mask = current.next_mask
            if mask is not None or self._has_idle_states:
                self._require_action(current.step if current else 0, position, mask, "")
            if self._recorder is not None:
                self._recorder.snapshot_if_due()
            action = core.act(key, position, mask)
            if action == UNAFFORDABLE:
                raise BudgetExhausted(
                    f"no action in state {state!r} fits the budget of {self.budget.squeeze()}: "
                    f"{self.spent.squeeze()} is spent and {self.reserved.squeeze()} is reserved"
                )
            if self._recorder is not None:
                try:
                    self._recorder.record("act", key, state=position, action=action, mask=mask)
                except (OSError, InputError):
                    core.cancel(key)
                    raise
            return self._actions[action]

    def observe(
        self,
        reward: float,
        cost: float | Mapping[str, float] | Any,
        next_state: Hashable,
        terminated: bool = False,
        truncated: bool = False,
        next_mask: Any = None,
        episode: Hashable = None,
    ) -> None:
        """Report the outcome of the episode's last action. Several costs come as `{name: value}` or (M,).

        After an error the action still waits and the call can be repeated, with one exception: a cost above
        its declared bound is charged, and its step counted, before the error is raised.
        """
        with self._lock:
            key = None if episode is None else as_label(episode)
            current = self._waiting(key)
            reward = real("reward", reward, *self.spec.reward_range)
            beyond = self._read_cost(cost, current)
            terminated, truncated = bool(terminated), bool(truncated)
            reached = (
                current.state if terminated and next_state is None else self.spec.states.index(next_state)
            )
            if next_mask is not None:
                next_mask = flags("next_mask", next_mask, (len(self.spec.actions),))
            may_be_stuck = next_mask is not None or self._has_idle_states
            if may_be_stuck and not terminated and current.step + 1 < self.spec.horizon:
                self._require_action(current.step + 1, reached, next_mask, ", yet the episode goes on")
            if self._recorder is not None:
                self._recorder.record(
                    "observe", key, episode=current.number, step=current.step, state=current.state,
                    action=current.action, reward=reward, cost=self._cost, next_state=reached,
                    terminated=terminated, truncated=truncated, mask=next_mask,
                )  # fmt: skip
            self._core.observe(key, reward, self._cost, reached, terminated, truncated, next_mask)
            if beyond:
                raise InputError(
                    f"{beyond}. It has been charged, but the budget is safe only within that bound"
                )

    def cancel(self, episode: Hashable = None) -> None:
        """The episode's last action was not carried out: release its reservation."""
        with self._lock:
            self._waiting(key := as_label(episode))
            if self._recorder is not None:
                self._recorder.record("cancel", key)
            self._core.cancel(key)

    def abandon(self, episode: Hashable = None) -> None:
        """Close an episode that will not go on. An action whose outcome is unknown costs its worst case."""
        with self._lock:
            if (key := as_label(episode)) not in self._core.episodes:
                raise InputError(f"{_naming(key)}no episode is open")
            if self._recorder is not None:
                self._recorder.record("abandon", key)
            self._core.abandon(key)

    def adjust(self, *, budget: Cap = None, episodes: int | None = None, cost_limit: Cap = None) -> None:
        """Raise or lower the totals for the whole run. What is not given stays as it is."""
        with self._lock:
            task, ledger = self._core.task, self._core.ledger
            episodes = task.episodes if episodes is None else whole_number("episodes", episodes)
            caps = {"budget": task.budget, "cost_limit": task.cost_limit}
            for name, given in (("budget", budget), ("cost_limit", cost_limit)):
                new = cap_array(name, given, self.spec.cost_names)
                caps[name] = np.where(np.isfinite(new), new, caps[name])
            committed = ledger.spent + ledger.reserved
            if (caps["budget"] < np.minimum(committed, task.budget)).any():
                raise InputError(
                    f"the budget cannot go below the {committed.squeeze()} that is spent or reserved"
                )
            if self._recorder is not None:
                saved = {name: caps_to_json(value) for name, value in caps.items()}
                self._recorder.record("adjust", None, episodes=episodes, **saved)
            self._core.adjust(episodes, **caps)

    def _waiting(self, key: Hashable) -> Episode:
        current = self._core.episodes.get(key)
        if current is None or not current.is_waiting:
            raise InputError(f"{_naming(key)}no action awaits its outcome: call act first")
        return current

    def _require_action(self, step: int, state: int, mask: Array | None, remark: str) -> None:
        if not np.count_nonzero(self._core.offered(step, state, mask)):
            raise InputError(
                f"state {self.spec.states[state]!r} has no available action at step {step}{remark}"
            )

    def _read_cost(self, cost: Any, episode: Episode) -> str:
        """Fill `_cost`. Returns a complaint if it passes the bound."""
        names, bounds = self.spec.cost_names, self._core.ledger.worst
        if type(cost) is float and len(self._cost) == 1:  # The usual case, which must be quick.
            at = episode.step if len(bounds) > 1 else 0
            if 0 <= cost <= bounds.item(at, episode.state, episode.action, 0):
                self._cost[0] = cost
                return ""
        worst = self._core.worst(episode)
        if isinstance(cost, Mapping):
            values = [cost[name] for name in names] if cost.keys() == set(names) else []
        else:
            several = isinstance(cost, list | tuple) or getattr(cost, "ndim", 0) > 0
            values = list(cost) if several else [cost]
        if len(values) != len(names):
            raise InputError(f"cost must have a value for each of {list(names)}, not {cost!r}")
        complaint = ""
        for i, value in enumerate(values):
            self._cost[i] = value = real("cost", value, 0)
            if value > worst[i]:
                complaint = f"{names[i]} {value:g} is above its declared bound of {worst[i]:g} (max_cost)"
        return complaint

    def _in_doubt(self) -> Array:
        episodes = self._core.episodes.values()
        return sum((self._core.worst(each) for each in episodes if each.in_doubt), np.zeros(len(self._cost)))

    @property
    def spent(self) -> Array:
        """(M,). After `resume`, this counts each unsettled action at its worst case."""
        with self._lock:
            return self._core.ledger.spent + self._in_doubt()

    @property
    def reserved(self) -> Array:
        """(M,) held for actions that await their outcome."""
        with self._lock:
            return np.maximum(self._core.ledger.reserved - self._in_doubt(), 0)

    @property
    def budget(self) -> Array:
        """(M,), infinite where a cost has none."""
        return self._core.ledger.budget.copy()

    @property
    def episodes(self) -> int:
        return self._core.task.episodes

    @property
    def episodes_played(self) -> int:
        """Those that have started, open ones included."""
        return int(self._core.pace.clock[STARTED])

    @property
    def open_episodes(self) -> dict[Hashable, OpenEpisode]:
        states, actions = self.spec.states, self.spec.actions
        with self._lock:
            return {
                key: OpenEpisode(
                    each.step, states[each.state], actions[each.action] if each.is_waiting else None
                )
                for key, each in self._core.episodes.items()
            }

    @property
    def policy(self) -> Policy:
        """What has been learned so far, as in `Run.policy`."""
        with self._lock:
            return Policy(self._core.learner.deploy(self._core.pace), self.spec.states, self.spec.actions)

    def save(self, path: PathLike) -> None:
        with self._lock:
            save_archive(path, "agent", *snapshots.take(self._core))

    @classmethod
    def load(cls, path: PathLike, journal: PathLike | None = None) -> Self:
        """Continue exactly where `save` left off, in a new `journal` if one is given."""
        with reading(path, "agent"):
            core = snapshots.restore(*unpack(path, "agent"))
        return cls.__new__(cls)._adopt(core, journal)

    @classmethod
    def resume(cls, journal: PathLike) -> Self:
        """Continue from a journal.

        An action that was out when the process ended counts at its worst case, unless `observe` or `cancel`
        now reports on it. Calling `act` with its key instead abandons that episode and starts a new one.
        """
        recorder = Recorder.resume(journal)
        return cls.__new__(cls)._adopt(recorder.core, recorder)

    def export_log(self, path: PathLike) -> None:
        """Write every observed step in the journal as a CSV or Parquet log."""
        if self._recorder is None:
            raise InputError("only an agent with a journal keeps its steps")
        with self._lock:
            self._recorder.export(path)

    def close(self) -> None:
        """Let go of the journal, so that another agent can resume it."""
        with self._lock:
            if self._recorder is not None:
                self._recorder.journal.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _naming(key: Hashable) -> str:
    return "" if key is None else f"episode {key!r}: "
