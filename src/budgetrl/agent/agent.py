"""`Agent`: a learner for a live system, asked for one action at a time."""

import contextlib
import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from copy import deepcopy
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NoReturn, Self, cast, overload

from numpy.typing import ArrayLike

from budgetrl.accounting.accounts import (
    AccountByAction,
    AccountName,
    CapsByAccount,
    account_name,
    named_in,
    payers_of,
)
from budgetrl.accounting.calendars import seconds_of
from budgetrl.accounting.ledger import Ledger
from budgetrl.accounting.pace import STARTED
from budgetrl.agent import arguments, corrections, events
from budgetrl.agent.account_status import AccountStatus, account_status
from budgetrl.agent.arguments import Costs
from budgetrl.agent.refusals import ActionInDoubt, cannot_terminate, no_next_state
from budgetrl.agent.replanning import deploying, plan_first
from budgetrl.agent.replicas import SharedStore, created, resumed
from budgetrl.agent.restoring import SpentByAccount, loaded, restore
from budgetrl.agent.setup import Setup
from budgetrl.agent.starting import Start, new_agent
from budgetrl.agent.state import AgentState
from budgetrl.agent.status import OpenEpisode, Status, money, open_episodes, status_of
from budgetrl.agent.stores import JournalStore, Store
from budgetrl.agent.warm_starts import WarmStart, start_from
from budgetrl.base.checks import Array, real
from budgetrl.base.errors import (
    AccountBudgetExhausted,
    BudgetExhausted,
    CostAboveBound,
    EpisodeBudgetExhausted,
    InputError,
    warn,
)
from budgetrl.core.actions import ByAction, checked_offer
from budgetrl.core.features import Features
from budgetrl.core.keys import as_key
from budgetrl.core.labels import Label, Labels
from budgetrl.core.limits import Cap, StepCap, cap_array
from budgetrl.core.spec import Spec, never_ends
from budgetrl.launch.assignment import LaunchTerms
from budgetrl.learners import registry
from budgetrl.learners.protocol import Algorithm
from budgetrl.learners.task import Task, run_length
from budgetrl.policies.policy import Policy
from budgetrl.storage.addresses import is_database
from budgetrl.storage.archive import Document, save_archive
from budgetrl.storage.atomic import PathLike, is_journal
from budgetrl.storage.journal_tables import as_json
from budgetrl.storage.journals import require_new

if TYPE_CHECKING:
    import polars as pl

    from budgetrl.io.table_source import TableSource

Clock = Callable[[], datetime]
_CHANGING_CALLS = (
    "act",
    "act_all",
    "observe",
    "observe_all",
    "credit",
    "amend",
    "erase",
    "cancel",
    "abandon",
    "adjust",
)
_PLAIN = (float, int)  # Within their bounds, these need no further check.


class Agent:
    """A learner that a live system asks for one action at a time, and that never spends more than the budget.

    Call `act`, carry the action out, and then call `observe`. Threads may share one agent. Processes share
    one through `budgetrl serve` and `connect`, or through a journal in PostgreSQL.

    Args:
        spec: the states, the actions and the bounds on rewards and costs.
        episodes, steps, budget, cost_limit, episode_budget, risk, algorithm, seed, warm_start, half_life: as
            in `learn`.
        step_budget: makes the episodes the units of a fleet, which `act_all` moves together. It is a hard cap
            on what they all cost at each step, or a list with one for each step.
        quota, cost_floor, min_return: as in `learn`. The agent makes up for a shortfall, and `status` says
            when one is out of reach.
        journal: the path of a new file in which to record every call before it returns. `Agent.resume`
            continues from it after a crash. With a URL such as "postgresql://host/db?agent=name", any number
            of processes may resume it at once, and share its budget.
        background: make plans on another thread, so that no call waits for one. The same seed then no
            longer gives the same run.
        until: the end of the run, as a datetime with a time zone. The agent then forecasts how many
            requests will come, so `episodes` may be left out.
        period, period_budget, timezone: a hard cap that renews each "hour", "day", "week", "month",
            "quarter" or "year", on the wall clock of a time zone such as "Europe/Berlin". The default is UTC.
        feedback_window: a timedelta: how long after `observe` a `credit` may come, and how long after
            `act` its `observe` may come.
        accounts: budgets within the run's, as `{name: {"budget": ..., "period_budget": ...}}`. Each is a hard
            cap, and is paced by its own price. `act` names the account that pays, and `adjust` opens more.
        holdout: the fraction of the episodes that stay with today's rule, so that `status` can tell the gain.
            The same key always falls on the same side. `act` then needs the rule's action as `baseline`.
        max_loss: with 95% confidence, the expected reward so far never falls short of the rule's by more
            than this fraction. The learner gets more of the episodes as its evidence grows.
            docs/guarantee.md has the assumptions.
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
        step_budget: StepCap = None,
        quota: Cap = None,
        cost_floor: Cap = None,
        min_return: Cap = None,
        algorithm: str | Algorithm | None = None,
        seed: int = 0,
        journal: PathLike | None = None,
        warm_start: "WarmStart | None" = None,
        half_life: float | None = None,
        background: bool = False,
        until: datetime | None = None,
        period: str | None = None,
        period_budget: Cap = None,
        timezone: str | None = None,
        feedback_window: timedelta | None = None,
        accounts: CapsByAccount | None = None,
        holdout: float | None = None,
        max_loss: float | None = None,
        clock: Clock | None = None,
    ) -> None:
        setup, terms = Setup.of(
            spec,
            episodes=episodes,
            steps=steps,
            budget=budget,
            cost_limit=cost_limit,
            episode_budget=episode_budget,
            risk=risk,
            step_budget=step_budget,
            quota=quota,
            cost_floor=cost_floor,
            min_return=min_return,
            seed=seed,
            half_life=half_life,
            background=background,
            until=until,
            period=period,
            period_budget=period_budget,
            timezone=timezone,
            feedback_window=feedback_window,
            accounts=accounts,
            holdout=holdout,
            max_loss=max_loss,
        )
        now, algorithm = _timer(clock)(), None if algorithm is None else registry.resolve(algorithm)
        state = new_agent(spec, setup, algorithm, start_from(warm_start, spec, now), now, terms)
        self._adopt(Store(state), journal, clock)

    def _adopt(self, store: Store, journal: PathLike | None = None, clock: Clock | None = None) -> Self:
        plan_first(store.current())
        self._store = store = store if journal is None else created(journal, store.current())
        self._time, self._lock, self._process = _timer(clock), threading.RLock(), os.getpid()
        self._ignores_baselines = store.current().launch is None  # and has not said so yet
        self._doubts_predictions = False  # and has said so
        self._no_key: Hashable = None
        self._follow_spec(store.current())
        if isinstance(store, SharedStore):
            self._time = self._time if clock else store.journal.now
            self._no_key = (
                f"process-{uuid.uuid4().hex}"  # so that replicas do not report on each other's actions
            )
            for name in _CHANGING_CALLS:
                setattr(self, name, store.in_turn(getattr(self, name), self._own_lock, self._current))
        return self

    def _current(self) -> AgentState:
        """Another replica may have changed the spec, or memory may have been read anew."""
        if (state := self._store.current()).spec is not self.spec:
            self._follow_spec(state)
        return state

    def _key(self, episode: Hashable) -> Hashable:
        """Of a call about an earlier action. One with no key may be from before the journal was shared."""
        if episode is not None:
            return as_key(episode)
        if self._no_key is None:
            return None
        slots = self._store.current().treasury.slots
        return None if None in slots and self._no_key not in slots else self._no_key

    def _follow_spec(self, state: AgentState) -> None:
        """A call checks its arguments before it has the lock, so it reads `spec` first and this sets it last.
        If that has changed by the time it has the lock, the call begins again."""
        spec = state.spec
        self._actions = tuple(spec.actions) if isinstance(spec.actions, Labels) else ()
        self._checked, self._label = state.states.checked, state.actions.label
        self._one_cost_up_to = float(spec.max_cost[0]) if len(spec.cost_names) == 1 else -1.0
        self.spec = spec

    def act(
        self,
        state: object,
        mask: ArrayLike | None = None,
        episode: Hashable = None,
        *,
        actions: Mapping[Label, object] | None = None,
        max_costs: ByAction | None = None,
        expected_costs: ByAction | None = None,
        expected_rewards: ArrayLike | None = None,
        account: AccountByAction | None = None,
        baseline: Label = None,
    ) -> Label:
        """Return the action to take, and reserve its worst-case cost until `observe` reports the real one.

        Args:
            state: a label, or a dictionary of features.
            mask: true or false for each action, in their order: whether it is available now.
            episode: any key, such as a customer's id, that tells overlapping episodes apart. A key may be
                used again once its episode has ended.
            actions: if the spec's actions are `Features`, this request's candidates, as `{key: features}`.
                The chosen key is returned. A candidate with no features, such as doing nothing, has None.
            max_costs: the most that each action can cost this time, in their order and within the spec's
                bounds. For several costs, `{name: list}`. Only this much is reserved. For a `Range`, give
                the bounds at its two ends.
            expected_costs, expected_rewards: your own predictions, in the same form, if episodes have one
                step. The agent starts from them, learns their bias, and drops them if they are useless.
            account: the one that pays for this step beside the run, or a list with an account or None for
                each action.
            baseline: the action that today's rule would take, for a `holdout` or a `max_loss`.

        Raises:
            BudgetExhausted: no available action fits the budget, or the run has ended.
            EpisodeBudgetExhausted: no action fits what is left of `episode_budget`. This episode has then
                ended, and others can go on.
            AccountBudgetExhausted: no action fits what is left of its account. Other accounts can go on.
        """
        spec, key, given = self.spec, self._no_key if episode is None else as_key(episode), state
        event = events.Acted(0.0, key, state := self._checked(state))
        if not (self._actions and actions is mask is max_costs is expected_costs is expected_rewards is None):
            said = actions, mask, max_costs, expected_costs, expected_rewards
            offer = checked_offer(spec.actions, spec.cost_names, spec.horizon, *said)
            event.describe(offer)
            if offer.expected is not None and not self._doubts_predictions:
                self._doubts_predictions = arguments.warn_of_other_units(spec, offer.expected)
        if account is not None:
            event.account = payers_of(account)
        if baseline is not None:
            event.baseline = arguments.baseline(spec, baseline, event.actions)
            if self._ignores_baselines:
                self._ignores_baselines = False
                warn(
                    "this agent has no holdout and no max_loss, so it records the baseline and never takes it"
                )
        with self._own_lock():
            event.time = now = self._now()
            if self.spec is not spec:
                return self.act(
                    given, mask, episode, actions=actions, max_costs=max_costs, expected_costs=expected_costs,
                    expected_rewards=expected_rewards, account=account, baseline=baseline,
                )  # fmt: skip
            store = self._store
            try:
                try:
                    store.commit(event)
                except ActionInDoubt:
                    store.commit(events.GaveUp(now, key, "lapse"))
                    store.commit(event)
            except EpisodeBudgetExhausted:
                store.commit(events.GaveUp(now, key, "exhaust"))
                raise
            except BudgetExhausted as error:
                if not (agent := store.current()).treasury.has_ended():
                    refusal = events.Refused(now, key, accounts=named_in(event.account))
                    refusal.is_played = isinstance(error, AccountBudgetExhausted) and agent.would_begin(key)
                    if agent.treasury.calendar:
                        refusal.state, refusal.mask = state, event.mask if self._actions else None
                    store.commit(refusal)
                raise
            return self._actions[event.action] if self._actions else self._label(0, event.label)  # type: ignore[index]

    def observe(
        self,
        reward: float | None,
        cost: Costs,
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
            reward: None if it is not known, which is not the same as 0. `credit` or `amend` may supply it.
            cost: a number, or for several costs `{name: amount}` or a list.
            next_state: may be None if the episode terminated, or if the horizon is 1.
            terminated: the episode is over, as when a customer leaves.
            truncated: you stop following the episode, although it could have gone on.
            next_mask: which actions are available in the next state, if you know.
            episode: the key that `act` was given.
        """
        spec, key = self.spec, self._key(episode)
        low, high = spec.reward_range
        if reward is not None:
            is_plain = isinstance(reward, _PLAIN) and low <= reward <= high
            reward = float(reward) if is_plain else arguments.reward(self.spec, reward)
        if terminated and never_ends(self.spec.horizon):
            raise cannot_terminate()
        if isinstance(cost, _PLAIN) and 0 <= cost <= self._one_cost_up_to:
            costs = [float(cost)]
        else:
            costs = arguments.costs(self.spec, cost)
        reached = self._checked(next_state) if next_state is not None else self._left_out(terminated)
        offered = None if next_mask is None else arguments.next_mask(self.spec, next_mask)
        with self._own_lock():
            event = events.Observed(
                self._now(), key, reward, costs, reached, bool(terminated), bool(truncated), offered
            )
            if self.spec is not spec:
                self.observe(reward, cost, next_state, terminated, truncated, next_mask, episode)
            elif complaint := self._store.commit(event):
                raise CostAboveBound(complaint)

    def act_all(
        self,
        table: "TableSource",
        episode: str | Sequence[str] | None = None,
        *,
        budget: Cap = None,
        account: str | None = None,
        baseline: str | None = None,
        details: bool = False,
        check: bool = True,
    ) -> "list[Label] | pl.DataFrame":
        """Return an action for each row of a table, and reserve their worst-case costs, all or none.

        Args:
            table: a data frame or a file, with a column for each feature, or else `state`. The columns
                `candidates`, `mask`, `max_costs`, `expected_costs` and `expected_rewards` may hold those
                arguments of `act`, as JSON.
            episode: the column with each row's key, or a list of columns. By default, `episode` or `id`.
            budget: a hard cap on this table, which it aims to use. By default it gets its rows' part of the
                money that is left.
            account, baseline: the columns with those arguments of `act`, if they have other titles.
            details: return a table, as `Policy.assign` does.
            check: with features and one step, refuse a row of totals, and a column that has become empty,
                or has other units or another spelling.

        Examples:
            >>> import budgetrl as brl
            >>> spec = brl.Spec(["new", "loyal"], ["none", "call"], 1, (0, 1), 1, action_max_costs=[0, 1])
            >>> agent = brl.Agent(spec, episodes=2000, budget=200)
            >>> actions = agent.act_all({"id": range(1000), "state": ["new", "loyal"] * 500})
            >>> actions.count("call")
            100
        """
        from budgetrl.agent import tables
        from budgetrl.io.agent_tables import read_rows

        with self._reading_lock():
            state = self._store.current()
            spec, needed = state.spec, {"account": state.accounts.rows, "baseline": state.launch}
            learned = tables.latest_features(state) if check else None
        usual = [name for name in needed if needed[name]]
        rows = read_rows(table, spec, episode, account, baseline, usual, learned)
        with self._own_lock():
            now = self._now()
            if self.spec is not spec:
                return self.act_all(
                    table,
                    episode,
                    budget=budget,
                    account=account,
                    baseline=baseline,
                    details=details,
                    check=check,
                )
            found = tables.act_all(self._store, rows, now, cap_array("budget", budget, spec.cost_names))
        return found.as_asked(table, details)

    def observe_all(self, outcomes: "TableSource", episode: str | Sequence[str] | None = None) -> None:
        """Report the outcomes of many actions, in any order. If a row is refused, none is recorded.

        As with `observe`, a cost above its declared bound is charged before the error, with all the rest.

        Args:
            outcomes: a data frame or a file with the columns of a log: `reward`, and `cost` or one such as
                `cost_money` for each cost. Where episodes go on, it has `next_state`, or `next_` and each
                feature's name. It may have `terminated`, `truncated` and `outcome_unknown`.
            episode: as in `act_all`.
        """
        from budgetrl.agent import tables
        from budgetrl.io.agent_tables import read_outcomes

        found = read_outcomes(outcomes, spec := self.spec, episode)
        with self._own_lock():
            now = self._now()
            if self.spec is not spec:
                self.observe_all(outcomes, episode)
            else:
                tables.observe_all(self._store, found, now)

    def _left_out(self, terminated: bool) -> object:
        """What stands for a `next_state` of None, which may also be a state's label."""
        if terminated or self.spec.horizon == 1 or isinstance(self.spec.states, Features):
            return None
        with contextlib.suppress(InputError):
            return self._checked(None)
        raise no_next_state(never_ends(self.spec.horizon))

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
        key, reward = self._key(episode), real("reward", reward)
        with self._own_lock():
            self._store.commit(events.Credited(self._now(), key, reward))

    def amend(
        self, episode: Hashable = None, *, cost: Costs | None = None, reward: float | None = None
    ) -> None:
        """Correct the episode's last observed step, which the journal or the feedback window must still hold.

        The money, the learner and the exported log all follow. A cost that passes the budget is recorded, and
        stops the spending. If the key's latest episode had only an action that expired or was abandoned, this
        corrects that action's cost.

        Args:
            cost, reward: the step's whole new amounts, credits included. What is not given stays as it is.

        Examples:
            >>> import budgetrl as brl
            >>> spec = brl.Spec(["visitor"], ["advert"], 1, (0, 1), max_cost=8)
            >>> with brl.Agent(spec, episodes=100, budget=50, journal="amended.sqlite") as agent:
            ...     action = agent.act("visitor", episode="visit 1")
            ...     agent.observe(reward=0, cost=2, next_state=None, episode="visit 1")
            ...     agent.amend(episode="visit 1", cost=6, reward=1)
            ...     print(agent.spent)
            [6.]
        """
        if cost is None and reward is None:
            raise InputError("amend needs the corrected cost, the corrected reward, or both")
        key, costs = self._key(episode), None if cost is None else arguments.costs(self.spec, cost)
        reward = None if reward is None else arguments.reward(self.spec, reward)
        with self._own_lock():
            event = corrections.amendment(self._store, self._now(), key, reward, costs)
            if complaint := self._store.commit(event):
                warn(complaint)

    def erase(self, episode: Hashable) -> None:
        """Take a key and its features out of the journal and out of all that the agent keeps.

        Its money stays. If its episode is open, that is abandoned first. Backups and exported logs are not
        changed.
        """
        if (key := as_key(episode)) is None:
            raise InputError("erase needs the episode's key")
        with self._own_lock():
            corrections.erase(self._journal_store("knows whose its rows are"), self._now(), key)

    def _journal_store(self, need: str) -> JournalStore:
        if not isinstance(self._store, JournalStore):
            raise InputError(f"only an agent with a journal {need}: create it with journal=PATH")
        return self._store

    def cancel(self, episode: Hashable = None) -> None:
        """Report that the episode's last action was not carried out, which releases its reservation."""
        with self._own_lock():
            self._store.commit(events.GaveUp(self._now(), self._key(episode), "cancel"))

    def abandon(self, episode: Hashable = None) -> None:
        """Close an episode that will not go on. An action with no outcome is charged its worst-case cost."""
        with self._own_lock():
            self._store.commit(events.GaveUp(self._now(), self._key(episode), "abandon"))

    def adjust(
        self,
        *,
        budget: Cap = None,
        episodes: int | None = None,
        cost_limit: Cap = None,
        period_budget: Cap = None,
        until: datetime | None = None,
        steps: int | None = None,
        quota: Cap = None,
        cost_floor: Cap = None,
        min_return: Cap = None,
        account: AccountName | None = None,
        spec: Spec | None = None,
        step_budget: StepCap = None,
    ) -> None:
        """Set new totals for the caps, the floors or the length of the run.

        What is not given stays as it is. A floor counts from the start of the run, and one of 0 is none.
        With `account`, `budget` and `period_budget` are that account's, which is opened if it is new.

        A new `spec` may add or retire features, categories and actions, and change the bounds. The money, the
        open episodes and what was learned of everything that keeps its name all stay.
        """
        length = run_length(self.spec, episodes, steps)
        if account is not None:
            of_run = length, cost_limit, until, quota, cost_floor, min_return, spec, step_budget
            if any(each is not None for each in of_run):
                raise InputError(
                    "an account has only a budget and a period_budget: adjust the run in another call"
                )
            self._adjust_account(account_name(account), budget=budget, period_budget=period_budget)
            return
        with self._own_lock():
            now = self._now()
            caps: dict[str, StepCap] = {
                "budget": budget,
                "cost_limit": cost_limit,
                "period_budget": period_budget,
                "step_budget": step_budget,
            }
            caps |= {"quota": quota, "cost_floor": cost_floor, "min_return": min_return}
            state = self._store.current()
            if event := arguments.adjustment(state.treasury, self.spec, now, length, until, **caps):
                floors = state.treasury.limits.updated(event.constraints).floors
                registry.require_floors_kept(
                    state.learner, cast(Algorithm, state.algorithm), self.spec, floors
                )
            # Only a new spec can still be refused, so it goes first.
            if happened := list(filter(None, [arguments.spec_change(state, now, spec), event])):
                with self._store.one_flush():
                    for each in happened:
                        self._store.commit(each)
                self._follow_spec(state)

    def _adjust_account(self, name: str, **caps: Cap) -> None:
        with self._own_lock():
            now = self._now()
            if event := arguments.account_adjustment(self._store.current(), now, name, **caps):
                self._store.commit(event)

    def _now(self) -> float:
        """The time of a call, once the work that it brings is done."""
        store, now, state = self._store, self._time(), self._current()
        if now < state.treasury.now or (state.follows_time and state.is_due(now)):
            with store.one_flush():
                for event in state.time_passing(now):
                    store.commit(event)
            now = max(now, state.treasury.now)
        return now

    def _present(self) -> tuple[AgentState, float]:
        """For a reader, which must write nothing."""
        state, now = self._store.current(), self._time()
        return state, now if state.treasury.is_ahead_of(now) else max(now, state.treasury.now)

    @overload
    def status(self, account: None = None) -> Status: ...

    @overload
    def status(self, account: AccountName) -> AccountStatus: ...

    def status(self, account: AccountName | None = None) -> Status | AccountStatus:
        """Return the spending against plan, the reward, the prices and the forecast, as a dictionary.

        docs/production.md lists its fields, and docs/accounts.md those of one `account`.
        """
        with self._reading_lock():
            state, now = self._present()
            return (
                status_of(state, now)
                if account is None
                else account_status(state, account_name(account), now)
            )

    def _own_lock(self) -> "threading.RLock":
        if os.getpid() != self._process:
            raise InputError(
                f"this agent belongs to process {self._process}, and a forked copy would spend its "
                "budget again. To share one agent between processes, run `budgetrl serve` and use "
                "brl.connect. With a journal in PostgreSQL, call Agent.resume in each"
            )
        return self._lock

    @contextlib.contextmanager
    def _reading_lock(self) -> Iterator[None]:
        """A forked copy may still be read. Its lock may have been held by a thread that it does not have."""
        if os.getpid() != self._process:
            yield
            return
        with self._lock:
            self._store.refresh()
            self._current()
            yield

    @property
    def spent(self) -> Array:
        """The total of each cost. After `resume`, an action with no outcome counts at its worst case."""
        return self._money().spent

    @property
    def reserved(self) -> Array:
        """The amount of each cost that is held for actions that await their outcome."""
        return self._money().reserved

    def _money(self) -> Ledger:
        with self._reading_lock():
            return money(*self._present())

    @property
    def budget(self) -> Array:
        """The budget of each cost, which is infinite where a cost has none."""
        return self._money().budget

    @property
    def episodes(self) -> int:
        """The number of episodes in the whole run. With a calendar, it is a forecast."""
        with self._reading_lock():
            return self._store.current().treasury.planned_episodes

    @property
    def episodes_played(self) -> int:
        """The number of episodes that have started, open ones included."""
        with self._reading_lock():
            return int(self._store.current().treasury.books.pace.clock[STARTED])

    @property
    def open_episodes(self) -> dict[Hashable, OpenEpisode]:
        """The `step`, `state` and pending `action` of each episode that has not ended, by its key."""
        with self._reading_lock():
            found = open_episodes(*self._present())
        return {None if key == self._no_key else key: each for key, each in found.items()}

    @property
    def policy(self) -> Policy:
        """A `Policy` from what has been learned so far. It aims at the cap, and does not explore."""
        with self._reading_lock():
            deploy = deploying(state := self._store.current())
            deployed = None if state.background else deploy()
        return deployed or deploy()

    def save(self, path: PathLike) -> None:
        """Write the agent to a file that `Agent.load` reads."""
        with self._reading_lock():
            save_archive(path, "agent", *self._store.saved())

    def _saved(self) -> tuple[Document, dict[str, Array]]:
        """A copy that shares nothing with it."""
        with self._reading_lock():
            document, arrays = self._store.saved()
            return json.loads(as_json(document)), deepcopy(arrays)

    @classmethod
    def load(cls, path: PathLike, journal: PathLike | None = None, *, clock: Clock | None = None) -> Self:
        """Continue exactly where `save` left off, in a new `journal` if one is given.

        If the saved agent had a journal, this one takes over its budget, with its first `act` or its new
        journal. That is refused if the old journal is in use, or has gone on since: see `restore`.
        """
        if is_journal(path) or is_database(path):
            raise InputError(f"{path} is a journal: continue it with Agent.resume")
        state, origin = loaded(path)
        if origin is not None and journal is not None:
            require_new(journal)
            origin.take_over(path)
        return cls.__new__(cls)._adopt(
            Store(state, origin and (origin, os.path.abspath(path))), journal, clock
        )

    @classmethod
    def restore(
        cls,
        backup: PathLike,
        journal: PathLike,
        *,
        spent: Cap,
        period_spent: Cap = None,
        account_spent: SpentByAccount | None = None,
        clock: Clock | None = None,
    ) -> Self:
        """Continue from a backup, a copy of a journal or a saved agent, which is left as it is.

        Args:
            journal: where to continue. If the backup's own journal or a damaged one is there, it is kept
                under another name.
            spent: what was spent after the backup was made, from your own records.
            period_spent: the part of that which was spent in the present period. By default, all of it.
            account_spent: `{account: its part of spent}`, which an agent with accounts needs. Those that
                are left out have spent nothing. One that the backup lacks is opened with nothing left,
                until `adjust` gives it its caps.
        """
        restore(backup, journal, spent, period_spent, account_spent, _timer(clock)())
        return cls.resume(journal, clock=clock)

    @classmethod
    def resume(cls, journal: PathLike, *, clock: Clock | None = None) -> Self:
        """Continue from a journal.

        An action that awaited its outcome when the process ended is charged its worst-case cost, until
        `observe` or `cancel` reports on it. Calling `act` with its key instead keeps that charge. It starts
        a new episode, unless there is an `episode_budget`: then the episode goes on from the same step.
        In PostgreSQL, such an action simply stays pending, since another process may yet report on it.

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
        return cls.__new__(cls)._adopt(resumed(journal), clock=clock)

    def export_log(self, path: PathLike) -> None:
        """Write the journal's steps as a CSV or Parquet log."""
        from budgetrl.agent.export import export_log, warn_of_open_window

        file = self._journal_store("keeps its steps").journal.place
        with self._own_lock():
            creditable, specs = self.status()["creditable"], self._store.current().specs
        export_log(file, specs, path)
        warn_of_open_window(path, creditable)

    def close(self) -> None:
        """Release the journal, so that another agent can resume it."""
        if os.getpid() == self._process:
            with self._lock:
                self._store.close()

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a copy of an Agent would spend its budget again: share this one between threads")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def state_of(agent: Agent) -> AgentState:
    return agent._store.current()


def agent_for(
    task: Task, algorithm: Algorithm, warm_start: Start, launch: LaunchTerms | None = None
) -> Agent:
    return agent_of(
        Store(new_agent(task.spec, Setup.of_task(task, launch), algorithm, warm_start, time.time()))
    )


def agent_of(store: Store) -> Agent:
    """A call with no key is the same episode's on every replica of a server."""
    agent = Agent.__new__(Agent)._adopt(store)
    agent._no_key = None
    return agent


def _timer(clock: Clock | None) -> Callable[[], float]:
    if clock is not None and not callable(clock):
        raise InputError(f"clock must be a function that gives the present time, not {clock!r}")
    return time.time if clock is None else lambda: seconds_of("the clock's time", clock())
