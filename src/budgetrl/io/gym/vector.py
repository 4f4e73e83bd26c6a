"""A Gymnasium vector environment, seen as one `Simulator` for each of its copies."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.feedback import Feedback
from budgetrl.core.labels import Label
from budgetrl.io.gym.simulator import Simulator
from budgetrl.io.gym.spaces import Element

if TYPE_CHECKING:
    from gymnasium.vector import VectorEnv

Standing = tuple[Label, ArrayLike | None]  # a state and its mask


def _of_one(info: Mapping[str, Element], i: int) -> dict[str, Element]:
    """A name's companion, with an underscore, says which copies have it."""
    return {
        name: _of_one(value, i) if isinstance(value, Mapping) else value[i]
        for name, value in info.items()
        if not name.startswith("_") and (f"_{name}" not in info or info[f"_{name}"][i])
    }


class VectorSimulator:
    """A copy whose episode has ended stands at None until it has a first state again."""

    def __init__(self, env: "VectorEnv", single: Simulator) -> None:
        self._env, self._single, self.size = env, single, env.num_envs
        mode = env.metadata.get("autoreset_mode", "NextStep")
        self._mode = getattr(mode, "value", mode)
        self._observations: list[Element] = [None] * self.size
        self.standing: list[Standing | None] = [None] * self.size
        self.resets_itself = np.zeros(self.size, bool)  # at the next step, whose action it ignores

    def reset(self, which: Array, seed: int | None = None) -> None:
        if which.all():
            observations, info = self._env.reset(seed=seed)
        elif hasattr(self._env.unwrapped, "env_fns"):  # Gymnasium's own two kinds
            observations, info = self._env.reset(options={"reset_mask": which})
        else:
            raise InputError(
                "this vector environment cannot reset one copy alone, so its episodes must end by "
                "themselves: leave out horizon and episode_budget, or use vectorization_mode='sync'"
            )
        for i, observation in enumerate(self._each(observations)):
            if which[i]:
                self._begin(i, observation, _of_one(info, i))

    def _each(self, observations: Element) -> list[Element]:
        return list(iterate(self._env.observation_space, copy.deepcopy(observations)))

    def _begin(self, i: int, observation: Element, info: Mapping[str, Element]) -> None:
        self._observations[i], self.resets_itself[i] = observation, False
        self.standing[i] = self._single.states.label(observation), info.get("action_mask")

    def step(self, copies: Sequence[int], labels: Sequence[Label]) -> list[Feedback]:
        """Of those that stand somewhere. All the others must be about to reset themselves."""
        space, own = (
            self._env.single_action_space,
            dict(zip(copies, map(self._single.actions.element, labels), strict=True)),
        )
        actions = [own.get(i, own[copies[0]]) for i in range(self.size)]
        observations, *others, info = self._env.step(
            concatenate(space, actions, cast(Array, create_empty_array(space, self.size)))
        )
        feedback = []
        for i, observation in enumerate(self._each(observations)):
            told = _of_one(info, i)
            if i not in own:
                self._begin(i, observation, told)
                continue
            last = (
                told.get("final_obs", observation),
                *(each[i] for each in cast(list[Array], others)),
                told.get("final_info", told),
            )
            feedback.append(found := self._single.feedback(self._observations[i], own[i], last))
            self._observations[i], self.standing[i] = observation, (found.next_state, found.next_mask)
            if "final_obs" in told:
                self._begin(i, observation, told)
            elif found.terminated or found.truncated:
                self.standing[i], self.resets_itself[i] = None, self._mode == "NextStep"
        return feedback
