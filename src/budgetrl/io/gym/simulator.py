"""A Gymnasium environment without a model, seen in labels, rewards, costs and masks."""

import copy
from collections.abc import Hashable, Mapping

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.errors import InputError
from budgetrl.core.feedback import Feedback
from budgetrl.core.labels import Label
from budgetrl.io.gym.models import CostFunction, RewardFunction
from budgetrl.io.gym.spaces import (
    Bins,
    Element,
    FeatureSpace,
    ListedSpace,
    RangeSpace,
    action_space,
    needs_features,
)


class Simulator:
    def __init__(
        self,
        env: gymnasium.Env[Element, Element],
        cost: CostFunction | None,
        reward: RewardFunction | None,
        bins: Bins | None,
        wants_features: bool,
    ) -> None:
        """Of a vector environment, it knows the spaces and the feedback of one copy."""
        self._env, self._cost, self._reward = env, cost, reward
        prefix = "single_" * hasattr(env.unwrapped, "num_envs")
        self._space = space = getattr(env, f"{prefix}observation_space")
        self.actions = action_space(getattr(env, f"{prefix}action_space"))
        wants_features |= isinstance(self.actions, RangeSpace)
        has_features = bins is None and (wants_features or needs_features(space))
        self.states = FeatureSpace(space) if has_features else ListedSpace("state", space, bins)

    def reset(self, seed: int | None) -> tuple[Label, ArrayLike | None]:
        """The first state and its mask."""
        self._observation, info = self._env.reset(seed=seed)
        return self.states.label(self._observation), info.get("action_mask")

    def step(self, label: Hashable) -> Feedback:
        action, before = self.actions.element(label), self._observation
        if isinstance(before, np.ndarray | dict):  # Some environments reuse it.
            before = copy.deepcopy(before)
        return self.feedback(before, action, self._env.step(action))

    def feedback(self, before: Element, action: Element, returned: tuple[Element, ...]) -> Feedback:
        """From what `step` returned, in which a cost may come third, and the reward may be a vector."""
        self._observation, reward, *cost, terminated, truncated, info = returned
        transition = (before, action, self._observation, reward, terminated)
        if self._cost is not None:
            cost = [self._cost(*transition)]
        elif not cost and isinstance(info, Mapping) and "cost" in info:
            cost = [info["cost"]]
        elif not cost:
            raise InputError(
                "the environment reported no cost. Return it third in a 6-tuple, put it in info['cost'], "
                "or give cost=lambda state, action, next_state, reward, terminated: ..."
            )
        if self._reward is not None:
            reward = self._reward(*transition)
        elif np.ndim(reward):
            reward = reward[0]
        # Many environments end on an observation that is outside their space, and nothing follows from it.
        is_outside = terminated and not self._space.contains(self._observation)
        state = None if is_outside else self.states.label(self._observation)
        return Feedback(reward, cost[0], state, bool(terminated), bool(truncated), info.get("action_mask"))
