"""A decision problem with rewards and non-negative costs."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, floats, real, require_memory
from budgetrl.base.errors import InputError
from budgetrl.core.features import Features, column_codes
from budgetrl.core.labels import Label, Labels, LabelsLike
from budgetrl.core.outcomes import (
    SUM_TOLERANCE,
    Outcomes,
    Rows,
    group,
    rows_from_arrays,
    with_terminal_reward,
)
from budgetrl.core.spec import Spec, checked_horizon, cost_labels, distinct_steps, never_ends


class GridMap(NamedTuple):
    """A state is cell·layers + layer."""

    places: Sequence[tuple[int, int]]  # the row and column of each cell
    marks: str  # a character for each cell, or "." for a plain one
    key: str  # what the marks mean
    symbols: str  # a character for each action
    layers: Sequence[str] = ("",)


class Legend(NamedTuple):
    reward: str
    cost: str
    actions: Sequence[str] = ()  # their names, where their labels are bare numbers
    grid_map: GridMap | None = None


# Where episodes begin: a state, `{state: probability}`, or (S,) probabilities.
Start = Hashable | Mapping[Label, float] | ArrayLike


class Problem:
    """A known model of a task in which actions earn rewards and incur costs: a constrained MDP.

    An episode begins in a state drawn from `start`. At each step, the action taken leads to a random outcome:
    a next state, a reward, and a non-negative amount of each cost. The episode ends after `horizon` steps, or
    earlier at an outcome that terminates it. In array shapes, H is the horizon, and S, A and M are the
    numbers of states, actions and costs.

    Make one with `from_arrays`, `read_problem`, `from_gymnasium` or `problems.load`.

    Attributes:
        states, actions, cost_names: the labels that array axes follow.
        horizon: the most steps in an episode, or `math.inf` if it never ends.
        start: (S,) probabilities of the first state.
        name: what reports call it.
        spec: all that a learner is told about it.

    Examples:
        One state, in which working earns 3 and costs 1, and resting earns 1 for free.

        >>> import budgetrl as brl
        >>> problem = brl.Problem.from_arrays(
        ...     [[[1], [1]]], rewards=[[3, 1]], costs=[[1, 0]], horizon=2, actions=["work", "rest"]
        ... )
        >>> problem.actions, problem.spec.reward_range
        (['work', 'rest'], (1.0, 3.0))
    """

    _legend: Legend | None = None  # of a built-in problem

    def __init__(
        self,
        rows: Rows,
        states: LabelsLike,
        actions: LabelsLike,
        *,
        horizon: float,
        start: Start | None,
        cost_names: Iterable[str] = ("cost",),
        name: str = "problem",
        place: Callable[[int], str] = lambda row: "",
    ) -> None:
        self.states = Labels("state", states)
        self.actions = Labels("action", actions)
        self.cost_names = cost_labels(cost_names)
        self.horizon = checked_horizon(horizon)
        if rows.step is not None and never_ends(self.horizon):
            raise InputError("a problem that never ends cannot have outcomes that depend on the step")
        self.name = name
        # The least that any use needs: values, occupancies and two policies for each step and state.
        require_memory(
            f"a horizon of {self.horizon:,} with {len(self.states):,} states",
            64 * distinct_steps(self.horizon) * len(self.states),
        )
        self._layers = 1 if rows.step is None else self.horizon
        self._outcomes = group(rows, self.states, self.actions, self.horizon, place)
        self.start = self._start_distribution(start)

    @classmethod
    def from_arrays(
        cls,
        transitions: ArrayLike,
        rewards: ArrayLike,
        costs: ArrayLike | Mapping[str, ArrayLike] | None = None,
        horizon: float | None = None,
        start: Start | None = None,
        mask: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        *,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        terminal_reward: ArrayLike | None = None,
    ) -> "Problem":
        """Build a problem from dense arrays of transition probabilities, rewards and costs.

        If outcomes depend on the step, give those three arrays a leading H axis.

        Args:
            transitions: (S, A, S), the probability of each next state, given a state and an action.
            rewards: (S, A) or (S, A, S).
            costs: like `rewards`, or `{name: array}` for several.
            horizon: the most steps in an episode, or `math.inf` for a problem that never ends.
            start: a state, `{state: probability}`, or (S,) probabilities.
            mask: (S, A), true where an action is available.
            terminal: (S,), true for states whose entry ends the episode.
            states, actions: labels, if not 0, 1, 2 and so on.
            terminal_reward: (S,), the worth of the state in which an episode ends. It is added to the last
                step's reward, so outcomes then depend on the step.

        Examples:
            A machine earns 4 per step until it breaks, which happens at each step with probability 1/2.
            Over three steps it earns 4 + 2 + 1.

            >>> import budgetrl as brl
            >>> machine = brl.Problem.from_arrays(
            ...     transitions=[[[0.5, 0.5]], [[0, 1]]],
            ...     rewards=[[4], [0]],
            ...     horizon=3,
            ...     start="working",
            ...     states=["working", "broken"],
            ... )
            >>> brl.solve(machine).reward
            7.0
        """
        transitions = floats("transitions", transitions)
        horizon = checked_horizon(len(transitions) if horizon is None and transitions.ndim == 4 else horizon)
        if costs is None:
            costs = np.zeros(transitions.shape[:-1])
        named = costs if isinstance(costs, Mapping) else {"cost": costs}
        cost_names = cost_labels(named)
        rows = rows_from_arrays(transitions, rewards, named, horizon, mask, terminal)
        if terminal_reward is not None:
            rows = with_terminal_reward(rows, terminal_reward, transitions.shape[-1], horizon)
        axes = []
        for kind, given, size in zip(
            ("action", "state"), (actions, states), transitions.shape[-2:], strict=True
        ):
            axes.append(Labels(kind, size if given is None else given))
            if len(axes[-1]) != size:
                raise InputError(f"{len(axes[-1])} {kind} labels were given for {size} {kind}s")
        return cls(rows, axes[1], axes[0], horizon=horizon, start=start, cost_names=cost_names)

    def _start_distribution(self, start: Start | None) -> Array:
        weights = np.zeros(len(self.states))
        if start is None and len(self.states) == 1:
            weights[0] = 1
        elif start is None:
            raise InputError("give start: the first state, or {state: probability}")
        elif isinstance(start, Mapping):
            weights[self.states.positions_of(start)] = [real("start probability", p) for p in start.values()]
        elif (isinstance(start, list | np.ndarray) and np.ndim(start)) or (
            isinstance(start, tuple) and start not in self.states
        ):
            weights = floats("start", start)
            if weights.shape != (len(self.states),):
                raise InputError(f"start must have shape ({len(self.states)},), not {weights.shape}")
        else:
            weights[self.states.positions_of([start])] = 1
        if weights.min() < 0 or abs(weights.sum() - 1) > SUM_TOLERANCE:
            raise InputError(f"start probabilities must be at least 0 and sum to 1, not {weights.sum():.6g}")
        stranded = (weights > 0) & ~self._available[0].any(axis=1)
        if stranded.any():
            raise InputError(f"start state {self.states[stranded.argmax()]!r} has no available action")
        return weights / (1 if abs(weights.sum() - 1) < 1e-13 else weights.sum())

    @cached_property
    def _available(self) -> Array:
        """(1 or H, S, A)."""
        return (np.diff(self._outcomes.first) > 0).reshape(-1, len(self.states), len(self.actions))

    @cached_property
    def spec(self) -> Spec:
        table, available, worst = self._outcomes, self._available, worst_costs_in(self)
        layer = slice(None) if self._layers > 1 else 0
        return Spec(
            self.states,
            self.actions,
            self.horizon,
            (table.reward.min(), table.reward.max()),
            dict(zip(self.cost_names, table.cost.max(axis=0), strict=True)),
            mask=available[layer],
            time_varying=self._layers > 1,
            action_max_costs={name: worst[layer, ..., i] for i, name in enumerate(self.cost_names)},
        )

    def __repr__(self) -> str:
        return (
            f"<Problem {self.name!r}: {len(self.states)} states, {len(self.actions)} actions, "
            f"horizon {self.horizon}, costs {list(self.cost_names)}>"
        )


class FeatureProblem(Problem):
    """A stationary problem whose states are many, and which a learner knows only by their features."""

    def __init__(
        self,
        rows: Rows,
        features: Features,
        columns: Mapping[str, Sequence[Label]],
        actions: LabelsLike,
        *,
        horizon: float,
        start: Start,
    ) -> None:
        """`columns` has each feature's value in every state. Every action is available everywhere."""
        self.features, self.columns = features, columns
        self.codes = np.column_stack([column_codes(features, name, columns[name]) for name in features.kinds])
        super().__init__(rows, len(self.codes), actions, horizon=horizon, start=start)

    @cached_property
    def spec(self) -> Spec:
        table, worst = self._outcomes, np.zeros(len(self.actions))
        np.maximum.at(worst, table.pairs() % len(worst), table.cost[:, 0])
        rewards = table.reward.min(), table.reward.max()
        return Spec(self.features, self.actions, self.horizon, rewards, worst.max(), action_max_costs=worst)

    def described(self, state: int) -> dict[str, Label]:
        return {name: column[state] for name, column in self.columns.items()}


def outcomes_of(problem: Problem) -> Outcomes:
    return problem._outcomes


def available_in(problem: Problem) -> Array:
    """(1 or H, S, A)."""
    return problem._available


def worst_costs_in(problem: Problem) -> Array:
    """(1 or H, S, A, M)."""
    table, available = problem._outcomes, problem._available
    worst = np.zeros((*available.shape, len(problem.cost_names)))
    worst[available] = np.maximum.reduceat(table.cost, table.first[:-1][available.ravel()].astype(int))
    return worst


def rows_of(problem: Problem) -> Rows:
    table = problem._outcomes
    step, state, action = np.unravel_index(table.pairs(), problem._available.shape)
    return Rows(state, action, *table[1:], step if problem._layers > 1 else None)
