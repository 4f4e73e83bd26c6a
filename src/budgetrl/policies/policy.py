"""A randomised policy that depends on the step, the state and perhaps what the episode has spent."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, flags, floats, require_memory, whole_number
from budgetrl.base.errors import EpisodeBudgetExhausted, InputError
from budgetrl.core.horizons import checked_horizon, distinct_steps, horizon_to_json, never_ends
from budgetrl.core.labels import Label, Labels, LabelsLike
from budgetrl.core.limits import Cap, cap_array, cap_value
from budgetrl.core.problem import Problem, available_in, outcomes_of, worst_costs_in
from budgetrl.policies import policy_files
from budgetrl.policies.choices import Choices, ChoicesByLevel
from budgetrl.policies.spending_grid import Grid, levels
from budgetrl.policies.table_terms import Options, TableTerms, saved_terms
from budgetrl.storage.archive import Document, reading, save_archive, unpack
from budgetrl.storage.atomic import PathLike

if TYPE_CHECKING:
    from budgetrl.io.table_source import TableSource

Seed = np.random.Generator | int | None


class Policy:
    """What to do at each step and state: a probability for each action.

    Under a cost limit, the best policy may have to choose at random, and to act differently as the end of the
    episode nears. Plans, runs, agents and fits each carry one, and `from_probabilities` builds your own.

    Attributes:
        states, actions: the labels that array axes follow. `states` may be `Features` instead.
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
    _terms: TableTerms | None = None  # of a one-step policy that knows its limit

    def __init__(
        self,
        choices: Choices,
        states: LabelsLike,
        actions: LabelsLike,
        horizon: int | None = None,
        grid: Grid | None = None,
        cost_names: Sequence[str] = (),
    ):
        self._choices, self._grid, self._cost_names = choices, grid or Grid.none(), tuple(cost_names)
        self.states = Labels("state", states)
        self.actions = Labels("action", actions)
        self.horizon = horizon or len(choices.actions)

    @property
    def episode_budget(self) -> float | dict[str, float] | None:
        return cap_value(self._grid.cap, self._cost_names) if len(self._grid.cap) else None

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
        return cls(
            Choices.checked(array if array.ndim == 3 else array[None], shape), states, actions, horizon
        )

    def probabilities(self, *, spent: Cap = None) -> Array:
        """Return the (H, S, A) probabilities. A state with no available action has all zeros.

        H is 1 for a policy that is the same at every step. One with an `episode_budget` needs `spent`.
        """
        shape = (distinct_steps(self.horizon), len(self.states), len(self.actions))
        require_memory(f"a dense policy of shape {shape}", 8 * shape[0] * shape[1] * shape[2])
        (level,) = self._grid.levels_of(self._amounts(spent, is_needed=True))
        return Choices(*(each[:, level :: levels(self._grid)] for each in self._choices)).table(shape[2])

    def act(
        self, step: int, state: object, rng: Seed = None, mask: ArrayLike | None = None, *, spent: Cap = None
    ) -> Label:
        """Draw an action, and return its label.

        Args:
            step: the number of steps that the episode has taken so far.
            rng: a NumPy generator or a seed.
            mask: (A,), true for the actions that are available. A policy over features then takes the best
                of those. A table has no second choice, so it draws among its own actions that are left.
            spent: what the episode has cost so far, or `{name: amount}`. A policy with an `episode_budget`
                needs it after step 0, and raises `EpisodeBudgetExhausted` if no action fits what is left.
        """
        if (step := whole_number("step", step, 0)) >= self.horizon:
            raise InputError(f"step {step} is past the last step, {self.horizon - 1}")
        where = np.array([step]), np.array([self._encoded(state)]), self._amounts(spent, is_needed=step > 0)
        (action,) = self._draw(*where, rng, mask)
        if action >= 0:
            return self.actions[action]
        if self.episode_budget is not None and self._draw(*where, 0, None)[0] < 0:
            raise EpisodeBudgetExhausted(
                f"no action in state {state!r} fits the episode_budget of {self.episode_budget}, "
                f"of which {spent or 0} is spent"
            )
        among = "" if mask is None else " that the mask allows"
        raise InputError(f"the policy has no action{among} in state {state!r} at step {step}")

    def _amounts(self, spent: Cap, is_needed: bool) -> Array:
        """(1, M), or (1, 0) if the policy does not go by them."""
        if self.episode_budget is None:
            return np.zeros((1, 0))
        given = cap_array("spent", spent, self._cost_names)
        if (is_needed or spent is not None) and (np.isinf(given) & np.isfinite(self._grid.cap)).any():
            raise InputError(
                f"this policy has an episode_budget of {self.episode_budget}, so give spent: "
                "what the episode has cost so far"
            )
        return np.where(np.isinf(given), 0, given)[None]

    def assign(
        self,
        table: "TableSource",
        rng: Seed = None,
        mask: ArrayLike | None = None,
        *,
        budget: Cap = None,
        check: bool = True,
    ) -> list[Label]:
        """Choose an action for each row of a data frame, or of a CSV or Parquet file.

        The table has a column for each feature, or else one named `state`. A policy from `fit` wants its
        log's state columns. Where episodes have several steps, the table also has `step`, and for a policy
        with an `episode_budget`, `spent`. Other columns are ignored.

        A one-step policy chooses for all the rows together, so that their expected costs keep a budget. It
        raises `Infeasible` if even the cheapest actions do not.

        Args:
            mask: (A,) or (rows, A), as in `act`.
            budget: for the whole table, or `{name: budget}`. A cost that is not named keeps the limit that
                the policy was made for, times the rows. `math.inf` decides row by row, as `act` does.
            check: refuse a feature that is empty or seems to be in other units, and a row of totals.

        >>> import budgetrl as brl
        >>> policy = brl.Policy.from_probabilities([[[1, 0], [0, 1]]], ["new", "loyal"], ["coupon", "none"])
        >>> policy.assign({"name": ["a", "b", "c"], "state": ["loyal", "new", "new"]})
        ['none', 'coupon', 'coupon']
        """
        from budgetrl.io.assignment import assigned

        return assigned(self, table, rng, mask, budget, check).actions

    def _options(self, states: Array) -> Options:
        """In N states, for a one-step policy that has its terms."""
        assert self._terms
        assert self._terms.listed
        return self._terms.listed.take(states)

    def _encoded(self, state: object) -> int | Array:
        return self.states.index(state)

    def _offers(self, steps: Array, states: Array, spent: Array, allowed: Array) -> Choices:
        """(N, k) actions and their weights, which need not sum to 1."""
        rows = states * levels(self._grid) + self._grid.levels_of(spent)
        actions, weights = (each[steps, rows] for each in self._choices)
        return Choices(actions, weights * np.take_along_axis(allowed, actions, axis=1))

    def _on_states_of(self, problem: Problem) -> Choices:
        return on_axes(self, problem.horizon, problem.states, problem.actions)

    def _draw(self, steps: Array, states: Array, spent: Array, rng: Seed, mask: ArrayLike | None) -> Array:
        """(N,) positions, or −1 where there is no action."""
        allowed = allowed_by(mask, len(steps), len(self.actions))
        return drawn_from(self._offers(steps * (not never_ends(self.horizon)), states, spent, allowed), rng)

    def save(self, path: PathLike) -> None:
        """Write a file that `Policy.load` reads."""
        about = {"actions": self.actions.to_json(), "horizon": horizon_to_json(self.horizon)}
        document, arrays = self._saved_parts()
        arrays |= self._terms.arrays() if self._terms else {}
        save_archive(path, "policy", {**about, "cost_names": self._cost_names, **document}, arrays)

    def _saved_parts(self) -> tuple[Document, dict[str, Array]]:
        document = {"states": self.states.to_json(), "state_columns": self._state_titles}
        return document, self._choices._asdict() | policy_files.grid_arrays(self._grid, "")

    @classmethod
    def load(cls, path: PathLike) -> "Policy":
        """Read a file that `save` wrote."""
        with reading(path, "policy"):
            document, arrays = unpack(path, "policy")
            if "features" in document:
                from budgetrl.policies.saved_policies import saved_feature_policy

                policy: Policy = saved_feature_policy(document, arrays)
            else:
                policy = cls(*policy_files.saved_table(document, arrays))
                with_state_titles(policy, [*map(str, document.get("state_columns", ()))])
            states = None if "features" in document else len(policy.states)
            return with_terms(
                policy, saved_terms(arrays, len(policy._cost_names), len(policy.actions), states)
            )

    def to_csv(self, path: PathLike) -> None:
        """Write a row for each step, state and action that may be taken, with its probability.

        A policy that is the same at every step has no `step` column. One with an `episode_budget` has a
        `spent` column: use the rows with the least amount that is at least what the episode has spent.
        """
        labels = self.states, self.actions, self._cost_names
        policy_files.write_csv(
            path, self._choices, self._grid, *labels, has_steps=not never_ends(self.horizon)
        )

    def _size(self) -> str:
        return f"{len(self.states)} states"

    def __repr__(self) -> str:
        steps = "any step" if never_ends(self.horizon) else f"{self.horizon} steps"
        cap = "" if self.episode_budget is None else f", episode_budget {self.episode_budget}"
        return f"<Policy: {steps}, {self._size()}, {len(self.actions)} actions{cap}>"


def allowed_by(mask: ArrayLike | None, rows: int, actions: int) -> Array:
    return np.ones((rows, actions), bool) & (mask is None or flags("mask", mask, (actions,), (rows, actions)))


def drawn_from(offers: Choices, rng: Seed) -> Array:
    """(N,) positions from (N, k) offers, or −1 where there is no action."""
    cumulative = offers.weights.cumsum(axis=1)
    draws = np.random.default_rng(rng).random((len(cumulative), 1)) * cumulative[:, -1:]
    drawn = offers.actions[np.arange(len(cumulative)), (cumulative > draws).argmax(axis=1)]
    return np.where(cumulative[:, -1] > 0, drawn, -1)


def with_terms(policy: Policy, terms: TableTerms | None, cost_names: Sequence[str] = ()) -> Policy:
    policy._terms, policy._cost_names = terms, tuple(cost_names) or policy._cost_names
    return policy


def made_for(policy: Policy, problem: Problem, limits: Array, episode_budget: Array) -> Policy:
    """A problem's policy, which knows its (M,) limits and the true payoffs if it has one step."""
    if problem.horizon != 1:
        return policy
    table, available = outcomes_of(problem), available_in(problem)[0]
    payoffs = [
        np.bincount(table.pairs(), table.probability * each, available.size)
        for each in (table.reward, *table.cost.T)
    ]
    is_open = available & (worst_costs_in(problem)[0] <= episode_budget).all(axis=2)
    listed = Options(
        np.reshape(payoffs, (-1, *available.shape)).swapaxes(1, 2), np.where(is_open, 0, np.inf).T
    )
    return with_terms(policy, TableTerms(limits, np.ones(len(limits)), listed))


def with_state_titles(policy: Policy, titles: Sequence[str]) -> Policy:
    policy._state_titles = tuple(titles) or Policy._state_titles
    return policy


def choices_of(policy: Policy) -> Choices:
    return policy._choices


def grid_of(policy: Policy) -> Grid:
    return policy._grid


def policy_on(problem: Problem, choices: Choices, grid: Grid | None = None) -> Policy:
    return Policy(choices, problem.states, problem.actions, problem.horizon, grid, problem.cost_names)


def on_states_of(policy: Policy, problem: Problem) -> ChoicesByLevel:
    if policy.episode_budget is not None and policy._cost_names != tuple(problem.cost_names):
        raise InputError(
            f"the policy goes by the costs {list(policy._cost_names)}, and the problem has "
            f"{problem.cost_names}"
        )
    return ChoicesByLevel(policy._on_states_of(problem), policy._grid)


def on_axes(policy: Policy, horizon: int, states: Labels, actions: Labels) -> Choices:
    """On a problem's axes: a policy from a log or a file may order its labels differently."""
    if not isinstance(policy.states, Labels):
        raise InputError("the policy acts on features, and the problem has listed states")
    if policy.horizon != horizon and not never_ends(policy.horizon):
        raise InputError(f"the policy has {policy.horizon} steps, and the problem {horizon}")
    if (policy.horizon, policy.states, policy.actions) == (horizon, states, actions):
        return policy._choices
    count = levels(policy._grid)
    rows = (count * np.array(states.positions_of(policy.states))[:, None] + np.arange(count)).ravel()
    renumber = np.array([*actions.positions_of(policy.actions), -1], np.int32)
    shape = (distinct_steps(horizon), count * len(states), policy._choices.actions.shape[2])
    choices = Choices(np.full(shape, -1, np.int32), np.zeros(shape))
    choices.actions[:, rows] = renumber[policy._choices.actions]
    choices.weights[:, rows] = policy._choices.weights
    return choices
