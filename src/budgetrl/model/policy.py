"""A randomised policy that depends on the step and the state."""

import csv
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, flags, floats, require_memory, whole_number
from budgetrl.base.errors import InputError
from budgetrl.model.labels import Label, Labels, LabelsLike
from budgetrl.model.outcomes import SUM_TOLERANCE
from budgetrl.model.problem import Problem
from budgetrl.storage.archive import reading, save_archive, unpack
from budgetrl.storage.atomic import PathLike, replacing
from budgetrl.storage.cells import to_cell

if TYPE_CHECKING:
    from budgetrl.io.table_source import TableSource

Seed = np.random.Generator | int | None


class Choices(NamedTuple):
    """A policy without labels: up to k actions at each step and state. Action −1 has no weight."""

    actions: Array  # (H, S, k) int32
    weights: Array  # (H, S, k)

    @classmethod
    def certain(cls, actions: Array) -> "Choices":
        """From (H, S) actions, −1 where a state has none."""
        actions = actions.astype(np.int32, copy=False)[..., None]
        return cls(actions, (actions >= 0).astype(float))

    @classmethod
    def dense(cls, probabilities: Array) -> "Choices":
        """From (H, S, A) probabilities."""
        actions = np.where(probabilities > 0, np.arange(probabilities.shape[2], dtype=np.int32), np.int32(-1))
        return cls(np.ascontiguousarray(actions), np.array(probabilities, float, order="C"))

    @classmethod
    def checked(cls, probabilities: ArrayLike, shape: tuple[int, int, int]) -> "Choices":
        """From a user's (H, S, A) probabilities. A state may have none at all."""
        array = floats("the policy", probabilities)
        if array.shape != shape:
            raise InputError(f"the policy must have shape (H, S, A) = {shape}, not {array.shape}")
        _check_weights(array)
        total = array.sum(axis=2, keepdims=True)
        return cls.dense(array / np.where(total > 0, total, 1))

    def table(self, actions: int) -> Array:
        """(H, S, A) probabilities."""
        result = np.zeros((*self.actions.shape[:2], actions))
        steps, states = np.ogrid[: len(result), : result.shape[1]]
        for k in range(self.actions.shape[2]):
            result[steps, states, self.actions[..., k]] += self.weights[..., k]
        return result


def _check_weights(weights: Array) -> None:
    total = weights.sum(axis=2)
    is_valid = ((total == 0) | (abs(total - 1) <= SUM_TOLERANCE)) & (weights >= 0).all(axis=2)
    if not is_valid.all():
        step, state = np.argwhere(~is_valid)[0]
        raise InputError(
            f"the policy's probabilities at step {step}, state position {state} must be at least 0 and "
            f"sum to 1: they are {weights[step, state].tolist()}"
        )


class Policy:
    """What to do at each step and state: a probability for each action.

    Under a cost limit, the best policy may have to choose at random, and to act differently as the end of the
    episode nears. Plans, runs, agents and fits each carry one, and `from_probabilities` builds your own.

    Attributes:
        states, actions: the labels that array axes follow. `states` may be `Features` instead.
        horizon: the number of steps.

    Example:
        In the only state, work at step 0 and rest at step 1.

        >>> import budgetrl as brl
        >>> policy = brl.Policy.from_probabilities([[[1, 0]], [[0, 1]]], ["home"], ["work", "rest"])
        >>> policy.act(0, "home"), policy.act(1, "home")
        ('work', 'rest')
    """

    _state_titles: tuple[str, ...] = ("state",)  # the columns of a table that hold a listed state

    def __init__(self, choices: Choices, states: LabelsLike, actions: LabelsLike):
        self._choices = choices
        self.states = Labels("state", states)
        self.actions = Labels("action", actions)
        self.horizon = len(choices.actions)

    @classmethod
    def from_probabilities(
        cls, probabilities: ArrayLike, states: LabelsLike | None = None, actions: LabelsLike | None = None
    ) -> "Policy":
        """From an (H, S, A) array, with labels if they are not 0, 1, 2 and so on."""
        array = floats("the policy", probabilities)
        if array.ndim != 3:
            raise InputError(f"the policy must have shape (H, S, A), not {array.shape}")
        states = Labels("state", array.shape[1] if states is None else states)
        actions = Labels("action", array.shape[2] if actions is None else actions)
        return cls(Choices.checked(array, (len(array), len(states), len(actions))), states, actions)

    def probabilities(self) -> Array:
        """(H, S, A). A state with no available action has all zeros."""
        shape = (self.horizon, len(self.states), len(self.actions))
        require_memory(f"a dense policy of shape {shape}", 8 * shape[0] * shape[1] * shape[2])
        return self._choices.table(len(self.actions))

    def act(self, step: int, state: object, rng: Seed = None, mask: ArrayLike | None = None) -> Label:
        """Draw an action's label. `rng` is a NumPy generator or a seed.

        `mask` is (A,), true for the actions that are available. A policy over features then takes the best
        of those. A table has no second choice, so it draws among those of its own actions that are left.
        """
        if (step := whole_number("step", step, 0)) >= self.horizon:
            raise InputError(f"step {step} is past the last step, {self.horizon - 1}")
        (action,) = self._draw(np.array([step]), np.array([self._encoded(state)]), rng, mask)
        if action < 0:
            among = "" if mask is None else " that the mask allows"
            raise InputError(f"the policy has no action{among} in state {state!r} at step {step}")
        return self.actions[action]

    def assign(self, table: "TableSource", rng: Seed = None, mask: ArrayLike | None = None) -> list[Label]:
        """Draw an action for each row of a data frame, or of a CSV or Parquet file.

        The table has a column for each feature, or else one named `state`. A policy from `fit` wants its
        log's state columns. Where episodes have several steps, the table also has `step`. Other columns are
        ignored. `mask` is (A,) or (rows, A), as in `act`.

        >>> import budgetrl as brl
        >>> policy = brl.Policy.from_probabilities([[[1, 0], [0, 1]]], ["new", "loyal"], ["coupon", "none"])
        >>> policy.assign({"name": ["a", "b", "c"], "state": ["loyal", "new", "new"]})
        ['none', 'coupon', 'coupon']
        """
        from budgetrl.io.states import read_states

        rows = read_states(table, self)
        actions = self._draw(rows.steps, rows.states, rng, mask)
        rows.table.refuse(actions < 0, lambda _: "the policy has no available action there")
        labels = list(self.actions)
        return [labels[action] for action in actions.tolist()]

    def _encoded(self, state: object) -> int | Array:
        return self.states.index(state)

    def _offers(self, steps: Array, states: Array, allowed: Array) -> Choices:
        """(N, k) actions and their weights, which need not sum to 1."""
        actions, weights = (each[steps, states] for each in self._choices)
        return Choices(actions, weights * np.take_along_axis(allowed, actions, axis=1))

    def _on_states_of(self, problem: Problem) -> Choices:
        return on_axes(self, problem.horizon, problem.states, problem.actions)

    def _draw(self, steps: Array, states: Array, rng: Seed, mask: ArrayLike | None) -> Array:
        """(N,) positions, or −1 where there is no action."""
        shape = len(steps), len(self.actions)
        allowed = np.ones(shape, bool) & (mask is None or flags("mask", mask, shape[1:], shape))
        actions, weights = self._offers(steps, states, allowed)
        cumulative = weights.cumsum(axis=1)
        draws = np.random.default_rng(rng).random((len(steps), 1)) * cumulative[:, -1:]
        drawn = actions[np.arange(len(steps)), (cumulative > draws).argmax(axis=1)]
        return np.where(cumulative[:, -1] > 0, drawn, -1)

    def save(self, path: PathLike) -> None:
        """Write a file that `Policy.load` reads."""
        labels = {"states": self.states.to_json(), "actions": self.actions.to_json()}
        document = {**labels, "state_columns": self._state_titles}
        save_archive(path, "policy", document, self._choices._asdict())

    @classmethod
    def load(cls, path: PathLike) -> "Policy":
        """Read a file that `save` wrote."""
        with reading(path, "policy"):
            document, arrays = unpack(path, "policy")
            if "features" in document:
                from budgetrl.model.saved_policies import saved_feature_policy

                return saved_feature_policy(document, arrays)
            actions, weights = choices = Choices(**arrays)
            policy = cls(choices, document["states"], document["actions"])
            if (
                (actions.dtype, weights.dtype, actions.ndim) != (np.int32, float, 3)
                or actions.shape != weights.shape
                or actions.shape[1] != len(policy.states)
                or not -1 <= actions.min() <= actions.max() < len(policy.actions)
                or weights[actions < 0].any()
            ):
                raise ValueError("its arrays do not match its labels")
            _check_weights(weights)
            return with_state_titles(policy, [*map(str, document.get("state_columns", ()))])

    def to_csv(self, path: PathLike) -> None:
        """Write `step, state, action, probability`, a row for each action that may be taken."""
        states, actions = ([to_cell(label) for label in axis] for axis in (self.states, self.actions))
        with replacing(path) as file:
            text = io.TextIOWrapper(file, "utf-8", newline="", write_through=True)
            writer = csv.writer(text)
            writer.writerow(["step", "state", "action", "probability"])
            for step, (chosen, weights) in enumerate(zip(*self._choices, strict=True)):
                state, k = np.nonzero(weights)
                keys, key_of_choice = np.unique(state * len(actions) + chosen[state, k], return_inverse=True)
                for key, p in zip(
                    keys.tolist(), np.bincount(key_of_choice, weights[state, k]).tolist(), strict=True
                ):
                    writer.writerow([step, states[key // len(actions)], actions[key % len(actions)], p])
            text.detach()

    def __repr__(self) -> str:
        return f"<Policy: {self.horizon} steps, {len(self.states)} states, {len(self.actions)} actions>"


def with_state_titles(policy: Policy, titles: Sequence[str]) -> Policy:
    policy._state_titles = tuple(titles) or Policy._state_titles
    return policy


def choices_of(policy: Policy) -> Choices:
    return policy._choices


def on_states_of(policy: Policy, problem: Problem) -> Choices:
    return policy._on_states_of(problem)


def on_axes(policy: Policy, horizon: int, states: Labels, actions: Labels) -> Choices:
    """On a problem's axes: a policy from a log or a file may order its labels differently."""
    if not isinstance(policy.states, Labels):
        raise InputError("the policy acts on features, and the problem has listed states")
    if policy.horizon != horizon:
        raise InputError(f"the policy has {policy.horizon} steps, and the problem {horizon}")
    if policy.states == states and policy.actions == actions:
        return policy._choices
    where = states.positions_of(policy.states)
    renumber = np.array([*actions.positions_of(policy.actions), -1], np.int32)
    shape = (horizon, len(states), policy._choices.actions.shape[2])
    choices = Choices(np.full(shape, -1, np.int32), np.zeros(shape))
    choices.actions[:, where] = renumber[policy._choices.actions]
    choices.weights[:, where] = policy._choices.weights
    return choices
