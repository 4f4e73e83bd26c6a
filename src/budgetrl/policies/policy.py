"""`Policy`: a `Strategy` with the user's labels, and the calls that the user makes."""

import copy
import csv
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, flags, floats, require_memory, whole_number
from budgetrl.base.errors import EpisodeBudgetExhausted, InputError
from budgetrl.core.actions import (
    ActionColumns,
    Actions,
    ByAction,
    Range,
    actions_in_words,
    arm_count,
    bounds_between,
    checked_offer,
    listed_actions,
    range_label,
)
from budgetrl.core.bands import Bands
from budgetrl.core.features import Features, checked_state
from budgetrl.core.floors import NO_FLOORS, Floors
from budgetrl.core.labels import Label, Labels, LabelsLike
from budgetrl.core.limits import Cap, cap_array, cap_value
from budgetrl.core.problem import FeatureProblem, Problem
from budgetrl.core.spec import checked_horizon, distinct_steps, never_ends
from budgetrl.policies.choices import Choices
from budgetrl.policies.cost_facts import CostFacts
from budgetrl.policies.described import AtNumbers, InBands
from budgetrl.policies.fleet import Fleet
from budgetrl.policies.spending_grid import Grid, levels, spent_columns
from budgetrl.policies.strategy import ExpectedPayoffs, KnownPayoffs, Lookup, Requests, Strategy
from budgetrl.storage.atomic import PathLike, replacing
from budgetrl.storage.cells import to_cell

if TYPE_CHECKING:
    import polars as pl

    from budgetrl.accounting.accounts import CapsByAccount
    from budgetrl.io.table_source import TableSource

Seed = np.random.Generator | int | None


class TableLimit(NamedTuple):
    """What a one-step policy may spend on a table, and must reach."""

    per_row: Array | None  # (M,), infinite for a cost that has no limit. None if its file did not say.
    usable: Array  # (M,) the part of a budget that predicted costs may take. The rest is for their error.
    floors: Floors = NO_FLOORS  # per row, on the predicted payoffs
    costs: CostFacts | None = None


class Policy:
    """What to do at each step and state: a probability for each action.

    Under a cost limit, the best policy may have to choose at random, and to act differently as the end of the
    episode nears. Plans, runs, agents and fits each carry one, and `from_probabilities` builds your own.

    Attributes:
        states, actions: the labels that array axes follow. `states` may be `Features` instead, and `actions`
            a `Range` or `Features`.
        horizon: the number of steps, or `math.inf` for a policy that is the same at every step.
        episode_budget: the cap per episode that it was made for, if it goes by what the episode has spent.

    Examples:
        In the only state, work at step 0 and rest at step 1.

        >>> import budgetrl as brl
        >>> policy = brl.Policy.from_probabilities([[[1, 0]], [[0, 1]]], ["home"], ["work", "rest"])
        >>> policy.act(0, "home"), policy.act(1, "home")
        ('work', 'rest')
    """

    _state_titles: tuple[str, ...] = ("state",)  # the columns of a table that hold a listed state
    _fitted_to: int | None = None  # the fingerprint of the log that chose it

    def __init__(
        self,
        strategy: Strategy,
        states: Labels | Features,
        actions: Actions,
        horizon: int,
        cost_names: Sequence[str] = (),
        state_titles: Sequence[str] = (),
        limit: TableLimit | None = None,
    ):
        self.states, self.actions, self.horizon = states, actions, horizon
        self._strategy, self._cost_names, self._limit = strategy, tuple(cost_names), limit
        self._state_titles = tuple(state_titles) or Policy._state_titles

    @property
    def episode_budget(self) -> float | dict[str, float] | None:
        return cap_value(cap, self._cost_names) if len(cap := grid_of(self).cap) else None

    @classmethod
    def from_probabilities(
        cls, probabilities: ArrayLike, states: LabelsLike | None = None, actions: LabelsLike | None = None
    ) -> "Policy":
        """Build a policy from (H, S, A) probabilities, or from (S, A) if it is the same at every step.

        Give the labels if they are not 0, 1, 2 and so on.
        """
        array = floats("the policy", probabilities)
        if array.ndim not in (2, 3):
            raise InputError(f"the policy must have shape (H, S, A) or (S, A), not {array.shape}")
        horizon = checked_horizon(len(array) if array.ndim == 3 else np.inf)
        states = Labels("state", array.shape[-2] if states is None else states)
        actions = Labels("action", array.shape[-1] if actions is None else actions)
        shape = distinct_steps(horizon), len(states), len(actions)
        choices = Choices.checked(array if array.ndim == 3 else array[None], shape)
        return cls(Lookup(choices, Grid.none()), states, actions, horizon)

    def probabilities(self, *, spent: Cap = None) -> Array:
        """Return the (H, S, A) probabilities. A state with no available action has all zeros.

        H is 1 for a policy that is the same at every step. One with an `episode_budget` needs `spent`.
        """
        shape = (distinct_steps(self.horizon), len(states_of(self)), len(listed_actions(self.actions)))
        require_memory(f"a dense policy of shape {shape}", 8 * shape[0] * shape[1] * shape[2])
        (level,) = (grid := grid_of(self)).levels_of(self._amounts(spent, is_needed=True))
        return Choices(*(each[:, level :: levels(grid)] for each in choices_of(self))).table(shape[2])

    def act(
        self,
        step: int,
        state: object,
        rng: Seed = None,
        mask: ArrayLike | None = None,
        *,
        spent: Cap = None,
        actions: Mapping[Label, object] | None = None,
        max_costs: ByAction | None = None,
        expected_costs: ByAction | None = None,
        expected_rewards: ArrayLike | None = None,
    ) -> Label:
        """Draw an action, and return its label.

        Args:
            step: the number of steps that the episode has taken so far.
            rng: a NumPy generator or a seed.
            mask: (A,), true for the actions that are available. A policy over features then takes the best
                of those. A table has no second choice, so it draws among its own actions that are left.
            spent: what the episode has cost so far, or `{name: amount}`. A policy with an `episode_budget`
                needs it after step 0, and raises `EpisodeBudgetExhausted` if no action fits what is left.
            actions, max_costs, expected_costs, expected_rewards: as in `Agent.act`, for a one-step policy
                that `paced-features` has learned. Give what the agent was given.
        """
        if isinstance(self._strategy, Fleet):
            raise InputError("a fleet's units share a capacity, so give all of them to assign")
        if (step := whole_number("step", step, 0)) >= self.horizon:
            raise InputError(f"step {step} is past the last step, {self.horizon - 1}")
        states = self.states
        code = checked_state(states, state).codes if isinstance(states, Features) else states.index(state)
        where = np.array([step]), np.array([code]), self._amounts(spent, is_needed=step > 0)
        said, keys = (actions, mask, max_costs, expected_costs, expected_rewards), None
        if isinstance(self.actions, Features) or any(each is not None for each in (actions, *said[2:])):
            requests, keys = self._described(where, *said)
        else:
            requests = requests_for(self, *where, mask)
        chosen = self._strategy.choose(requests).drawn(np.random.default_rng(rng))
        if chosen[0] >= 0:
            return keys[chosen[0]] if keys else labels_of(self, requests, chosen)[0]
        if self.episode_budget is not None and not chances_of(self, *where).any():
            raise EpisodeBudgetExhausted(
                f"no action in state {state!r} fits the episode_budget of {self.episode_budget}, "
                f"of which {spent or 0} is spent"
            )
        among = "" if mask is None else " that the mask allows"
        raise InputError(f"the policy has no action{among} in state {state!r} at step {step}")

    def _described(
        self, where: tuple[Array, Array, Array], *said: Label
    ) -> tuple[Requests, list[Label] | None]:
        """One request with the arguments of `act` that describe its actions, and its candidates' keys."""
        if not self._strategy.reads_action_features:
            raise InputError(
                "this policy goes by the state alone, so it takes no actions, max_costs, expected_costs or "
                "expected_rewards"
            )
        names = Labels("cost", self._cost_names)
        candidates, bounds, expected, mask = checked_offer(self.actions, names, self.horizon, *said)
        if isinstance(self.actions, Range) and bounds is not None:
            requests = requests_for(self, *where)
            numbers = cast(Array, requests.action_features)
            described = np.concatenate([numbers, bounds_between(self.actions, bounds, numbers)], axis=2)
            return requests._replace(action_features=described), None
        count = len(candidates.keys) if candidates else arm_count(self.actions)
        columns = ActionColumns.of(self.actions, len(names), self.horizon)
        features = columns.filled(count, candidates and candidates.codes, bounds, expected)
        offered = np.ones(count, bool) if mask is None else np.array(mask)
        return Requests(*where, offered[None], features[None]), candidates and candidates.keys

    def _amounts(self, spent: Cap, is_needed: bool) -> Array:
        """(1, M), or (1, 0) if the policy does not go by them."""
        if self.episode_budget is None:
            return np.zeros((1, 0))
        given = cap_array("spent", spent, self._cost_names)
        if (is_needed or spent is not None) and (np.isinf(given) & np.isfinite(grid_of(self).cap)).any():
            raise InputError(
                f"this policy has an episode_budget of {self.episode_budget}, so give spent: "
                "what the episode has cost so far"
            )
        return np.where(np.isinf(given), 0, given)[None]

    @overload
    def assign(
        self, table: "TableSource", rng: Seed = ..., mask: ArrayLike | None = ..., *, budget: Cap = ...,
        accounts: "CapsByAccount | None" = ..., account: str = ..., check: bool = ...,
        details: Literal[False] = ...,
    ) -> list[Label]: ...  # fmt: skip

    @overload
    def assign(
        self, table: "TableSource", rng: Seed = ..., mask: ArrayLike | None = ..., *, budget: Cap = ...,
        accounts: "CapsByAccount | None" = ..., account: str = ..., check: bool = ..., details: Literal[True],
    ) -> "pl.DataFrame": ...  # fmt: skip

    def assign(
        self,
        table: "TableSource",
        rng: Seed = None,
        mask: ArrayLike | None = None,
        *,
        budget: Cap = None,
        accounts: "CapsByAccount | None" = None,
        account: str = "account",
        check: bool = True,
        details: bool = False,
    ) -> "list[Label] | pl.DataFrame":
        """Choose an action for each row of a data frame, or of a CSV or Parquet file.

        The table has a column for each feature, or else one named `state`. A policy from `fit` wants its
        log's state columns. Where episodes have several steps, the table also has `step`, and for a policy
        with an `episode_budget`, `spent`. If the actions have features, it has `candidates`, and may have
        `mask`, `max_costs`, `expected_costs` and `expected_rewards`. Their cells are JSON, as in a log.
        Other columns are ignored.

        A one-step policy chooses for all the rows together, so that their expected costs keep a budget. It
        raises `Infeasible` if even the cheapest actions do not. Within the budget, it also keeps the floors
        and the returns that it was made for, or warns that it cannot. A fleet's policy keeps the capacity
        of the table's step.

        Args:
            mask: (A,) or (rows, A), as in `act`.
            budget: for the whole table, or `{name: budget}`. A cost that is not named keeps the limit that
                the policy was made for, times the rows. `math.inf` decides row by row, as `act` does.
            accounts: budgets within the table's, as `{name: {"budget": ...}}`.
            account: the column that names each row's account. A row with an empty cell has none.
            check: refuse a feature that is often empty or out of the learned range, and a row of totals.
            details: return a table with each row's `action`, its `probability`, and if the policy knows
                them, its `expected_reward` and `expected_cost`. It is a pandas frame if the table was one,
                and otherwise a polars frame.

        >>> import budgetrl as brl
        >>> policy = brl.Policy.from_probabilities([[[1, 0], [0, 1]]], ["new", "loyal"], ["coupon", "none"])
        >>> policy.assign({"name": ["a", "b", "c"], "state": ["loyal", "new", "new"]})
        ['none', 'coupon', 'coupon']
        """
        from budgetrl.io.assignment import assigned

        _, found = assigned(self, table, rng, mask, budget, check, details, accounts, account)
        return found.as_asked(table, details)

    def save(self, path: PathLike) -> None:
        """Write a file that `Policy.load` reads."""
        from budgetrl.policies.saving import save_policy

        save_policy(self, path)

    @classmethod
    def load(cls, path: PathLike) -> "Policy":
        """Read a file that `save` wrote."""
        from budgetrl.policies.saving import load_policy

        return load_policy(path)

    def to_csv(self, path: PathLike) -> None:
        """Write a row for each step, state and action that may be taken, with its probability.

        A policy that is the same at every step has no `step` column. One with an `episode_budget` has a
        `spent` column: use the rows with the least amount that is at least what the episode has spent.
        """
        states, actions = (
            [to_cell(label) for label in axis] for axis in (states_of(self), listed_actions(self.actions))
        )
        columns = spent_columns(grid := grid_of(self), self._cost_names)
        has_steps = not never_ends(self.horizon)
        spent = [[f"{each[i]:.12g}" for i in columns.values()] for each in grid.amounts()]
        with replacing(path) as file:
            writer = csv.writer(text := io.TextIOWrapper(file, "utf-8", newline="", write_through=True))
            writer.writerow([*["step"] * has_steps, "state", *columns, "action", "probability"])
            for step, (chosen, weights) in enumerate(zip(*choices_of(self), strict=True)):
                row, k = np.nonzero(weights)
                keys, key_of_choice = np.unique(row * len(actions) + chosen[row, k], return_inverse=True)
                places = np.column_stack(np.unravel_index(keys, (len(states), len(spent), len(actions))))
                chances = np.bincount(key_of_choice, weights[row, k]).tolist()
                writer.writerows(
                    [*[step] * has_steps, states[state], *spent[level], actions[action], chance]
                    for (state, level, action), chance in zip(places.tolist(), chances, strict=True)
                )
            text.detach()

    def __repr__(self) -> str:
        steps, states = "any step" if never_ends(self.horizon) else f"{self.horizon} steps", self.states
        size = f"{len(states.kinds)} features" if isinstance(states, Features) else f"{len(states)} states"
        cap = "" if self.episode_budget is None else f", episode_budget {self.episode_budget}"
        return f"<Policy: {steps}, {size}, {actions_in_words(self.actions)}{cap}>"


def requests_for(
    policy: Policy, steps: Array, states: Array, spent: Array | None = None, mask: ArrayLike | None = None
) -> Requests:
    """By default, the episodes have spent nothing and every action is offered. `mask` is the user's."""
    if isinstance(policy.actions, Features):
        raise InputError("this policy chooses among each request's candidates: give them to act as actions")
    if isinstance(policy.actions, Range) and mask is not None:
        raise InputError("a mask needs listed actions, not a Range")
    shape = len(steps), arm_count(policy.actions)
    offered = np.ones(shape, bool) & (mask is None or flags("mask", mask, shape[1:], shape))
    spent = np.zeros((len(steps), len(grid_of(policy).cap))) if spent is None else spent
    requests = Requests(steps * (not never_ends(policy.horizon)), states, spent, offered)
    if isinstance(policy.actions, Labels):
        return requests
    numbers = policy._strategy.candidates(requests)
    return requests._replace(offered=np.ones(numbers.shape[:2], bool), action_features=numbers)


def labels_of(policy: Policy, requests: Requests, chosen: Array) -> list[Label]:
    """As the user gets the (N,) chosen actions."""
    if isinstance(policy.actions, Range) and requests.action_features is not None:
        numbers = requests.action_features[np.arange(len(chosen)), chosen, : policy.actions.low.size]
        return [range_label(policy.actions, each) for each in numbers]
    return [*map(listed_actions(policy.actions).__getitem__, chosen.tolist())]


def chances_of(policy: Policy, steps: Array, states: Array, spent: Array | None = None) -> Array:
    """(N, K)."""
    requests = requests_for(policy, steps, states, spent)
    return policy._strategy.choose(requests).table(requests.offered.shape[1])


def for_tables(policy: Policy, limit: TableLimit, by_state: ExpectedPayoffs | None = None) -> Policy:
    """A one-step policy that can keep its limit on a table. Listed states need their expected payoffs."""
    limited = copy.copy(policy)
    limited._limit = limit
    limited._strategy = policy._strategy if by_state is None else KnownPayoffs(policy._strategy, by_state)
    return limited


def in_bands(policy: Policy, bands: Bands, labels: Labels) -> Policy:
    """A policy for a range, as one whose listed actions are the bands, and last, all that lies beyond."""
    banded = copy.copy(policy)
    banded._strategy, banded.actions = InBands(policy._strategy, bands), labels
    return banded


def in_range(policy: Policy, actions: Range, numbers: Array) -> Policy:
    """A policy for listed actions, as one that takes the (A,) numbers for which they stand."""
    ranged = copy.copy(policy)
    ranged._strategy, ranged.actions = AtNumbers(policy._strategy, numbers), actions
    return ranged


def states_of(policy: Policy) -> Labels:
    if isinstance(policy.states, Features):
        raise InputError(
            "a policy over features has no table of states: give `assign` the states of interest"
        )
    return policy.states


def features_in(policy: Policy) -> Features:
    assert isinstance(policy.states, Features)
    return policy.states


def choices_of(policy: Policy) -> Choices:
    """For all its listed states."""
    states = np.arange(len(states_of(policy)))
    return policy._strategy.table(distinct_steps(policy.horizon), states, len(listed_actions(policy.actions)))


def grid_of(policy: Policy) -> Grid:
    return policy._strategy.grid


def policy_on(problem: Problem, choices: Choices, grid: Grid | None = None) -> Policy:
    strategy = Lookup(choices, grid or Grid.none())
    return Policy(strategy, problem.states, problem.actions, problem.horizon, problem.cost_names)


def on_states_of(policy: Policy, problem: Problem) -> Lookup:
    if policy.episode_budget is not None and policy._cost_names != tuple(problem.cost_names):
        raise InputError(
            f"the policy goes by the costs {list(policy._cost_names)}, and the problem has "
            f"{problem.cost_names}"
        )
    if not isinstance(policy.states, Features):
        return Lookup(on_axes(policy, problem.horizon, problem.states, problem.actions), grid_of(policy))
    if not isinstance(problem, FeatureProblem) or policy.states != problem.features:
        raise InputError(f"the policy acts on {policy.states}, which {problem.name} does not have")
    if (policy.horizon, policy.actions) != (problem.horizon, problem.actions):
        raise InputError(f"the policy has other actions or another horizon than {problem.name}")
    table = policy._strategy.table(distinct_steps(policy.horizon), problem.codes, len(problem.actions))
    return Lookup(table, grid_of(policy))


def on_axes(policy: Policy, horizon: int, states: Labels, actions: Labels) -> Choices:
    """On a problem's axes: a policy from a log or a file may order its labels differently."""
    if not isinstance(policy.states, Labels):
        raise InputError("the policy acts on features, and the problem has listed states")
    if policy.horizon != horizon and not never_ends(policy.horizon):
        raise InputError(f"the policy has {policy.horizon} steps, and the problem {horizon}")
    own, count = choices_of(policy), levels(grid_of(policy))
    if (policy.horizon, policy.states, policy.actions) == (horizon, states, actions):
        return own
    rows = (count * np.array(states.positions_of(policy.states))[:, None] + np.arange(count)).ravel()
    renumber = np.array([*actions.positions_of(listed_actions(policy.actions)), -1], np.int32)
    shape = (distinct_steps(horizon), count * len(states), own.actions.shape[2])
    choices = Choices(np.full(shape, -1, np.int32), np.zeros(shape))
    choices.actions[:, rows], choices.weights[:, rows] = renumber[own.actions], own.weights
    return choices
