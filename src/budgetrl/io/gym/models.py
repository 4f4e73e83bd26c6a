"""Problems from Gymnasium environments that publish their model, and problems as environments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import gymnasium
import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.problem import FeatureProblem, Problem, Start
from budgetrl.core.tabulate import Transition, tabulate
from budgetrl.io.gym.spaces import Element, ListedSpace

# Called with state, action, next_state, reward and terminated.
CostFunction = Callable[[Element, Element, Element, float, bool], float | Mapping[str, float]]
RewardFunction = Callable[[Element, Element, Element, float, bool], float]
# Gymnasium's `info`, in which each key has a type of its own.
Info = dict[str, Any]
# A state or an action of `to_gymnasium`'s environment. Its spaces give NumPy's integers.
Position = int | np.integer

_Entry = TypeVar("_Entry")
_ONLY_WATCH = (
    "TimeLimit",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
)


def horizon_of(env: gymnasium.Env[Element, Element], horizon: float | None) -> float:
    """`horizon` if given, and else the shortest of the environment's time limits."""
    if horizon is not None:
        return horizon
    limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
    limits += [vars(layer).get("_max_episode_steps") for layer in _layers(env)]
    if hasattr(env.unwrapped, "env_fns"):  # A vector environment asks its copies.
        limits += [each.max_episode_steps for each in env.unwrapped.get_attr("spec") if each]  # type: ignore[attr-defined]
    limits.append(
        getattr(env.unwrapped, "max_episode_steps", None) if hasattr(env.unwrapped, "num_envs") else None
    )
    if not any(limits):
        raise InputError("this environment has no time limit, so give horizon")
    return min(filter(None, limits))


def _layers(env: gymnasium.Env[Element, Element]) -> Iterator[gymnasium.Env[Element, Element]]:
    """The wrappers from the outside in, and then the environment itself."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env
    yield env


def from_gymnasium(
    env: gymnasium.Env[Element, Element],
    cost: CostFunction | None = None,
    horizon: float | None = None,
    start: Start | None = None,
) -> Problem:
    """Build a problem from an environment that publishes its transitions as `P`, and add costs to it.

    Gymnasium's toy-text environments do. The problem can then be solved exactly. An environment whose steps
    may differ from its table, as under a wrapper that changes rewards, is refused.

    Args:
        cost: `cost(state, action, next_state, reward, terminated)` gives a number, or `{name: number}`.
            Without it the problem has no costs.
        horizon: by default, the environment's time limit.
        start: by default, its `initial_state_distrib`.

    Examples:
        The goal pays 1 and is two moves to the right, each of which costs 1. A limit of 1 pays for the trip
        in half of the episodes.

        >>> import gymnasium
        >>> import budgetrl as brl
        >>> env = gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
        >>> def moved(state, action, next_state, reward, terminated):
        ...     return float(next_state != state)
        >>> round(brl.solve(brl.from_gymnasium(env, moved, horizon=2), cost_limit=1).reward, 6)
        0.5
    """
    unwrapped = getattr(env, "unwrapped", env)
    if not hasattr(unwrapped, "P"):
        raise InputError(f"{env} has no table P of transitions; learn(env, ...) needs none")
    _refuse_changed_steps(env, ("step",) if start is not None else ("step", "reset"))
    cost_names: list[str] = []

    def outcomes(state: int, action: int) -> Iterator[Transition]:
        for chance, reached, reward, terminated in _entry(_entry(unwrapped.P, state, {}), action, ()):
            charged = 0.0 if cost is None else cost(state, action, reached, reward, terminated)
            named = charged if isinstance(charged, Mapping) else {"cost": charged}
            cost_names[:] = cost_names or named
            if set(named) != set(cost_names):
                raise InputError(f"cost gave {list(named)} in state {state}, and {cost_names} before")
            yield Transition(reached, chance, reward, [named[name] for name in cost_names], terminated)

    return tabulate(
        outcomes,
        ListedSpace("state", unwrapped.observation_space).labels,
        ListedSpace("action", unwrapped.action_space).labels,
        horizon=horizon_of(env, horizon),
        start=getattr(unwrapped, "initial_state_distrib", None) if start is None else start,
        cost_names=cost_names,
        name=getattr(getattr(env, "spec", None), "id", type(unwrapped).__name__),
    )


def _refuse_changed_steps(env: gymnasium.Env[Element, Element], methods: Sequence[str]) -> None:
    """Code that replaces one of these methods is taken to change it, unless it is known only to watch."""

    def definers(layer: object, method: str) -> list[type]:
        classes = (each for each in type(layer).__mro__ if each not in (gymnasium.Env, gymnasium.Wrapper))
        return [each for each in classes if method in vars(each)]

    def is_gymnasiums(definer: type) -> bool:
        return definer.__module__.startswith("gymnasium.")

    *wrappers, inner = _layers(env)
    wrapping = [
        type(wrapper).__name__
        for wrapper in wrappers
        for definer in (each for method in methods for each in definers(wrapper, method))
        if not (is_gymnasiums(definer) and definer.__name__ in _ONLY_WATCH)
    ]
    own = ["fickle_passenger"] * bool(getattr(inner, "fickle_passenger", False))
    for method in methods:
        if len(found := definers(inner, method)) > 1 and is_gymnasiums(found[-1]):
            own.append(f"{found[0].__name__}.{method}")
    if wrapping or own:
        bare = f"make it without {' and '.join(own)}" if own else "give env.unwrapped and its horizon"
        raise InputError(
            f"the table P leaves out whatever is changed by {', '.join(dict.fromkeys(wrapping + own))}. "
            f"For the environment as it runs, use learn(env, ...). For the table alone, {bare}"
        )


def _entry(table: Mapping[int, _Entry] | Sequence[_Entry], key: int, default: _Entry) -> _Entry:
    return table.get(key, default) if isinstance(table, Mapping) else table[key]


def to_gymnasium(problem: Problem) -> gymnasium.Env[Element, Position]:
    """Make an environment that simulates a problem, so that other libraries' learners can run on it.

    Observations and actions are positions in the problem's `states` and `actions`. Where the problem has
    features, an observation is a dictionary of them, in which a missing number is NaN.

    `info["cost"]` is a number, or `{name: number}` for several costs. `info["action_mask"]` marks the
    available actions; any other is replaced by the first available one, and `info["replaced"]` says so.

    Examples:
        Action 0 earns 3 and costs 1. The first of two steps does not end the episode.

        >>> import budgetrl as brl
        >>> problem = brl.Problem.from_arrays([[[1], [1]]], rewards=[[3, 1]], costs=[[1, 0]], horizon=2)
        >>> env = brl.to_gymnasium(problem)
        >>> state, info = env.reset(seed=0)
        >>> state, reward, terminated, truncated, info = env.step(0)
        >>> reward, info["cost"], truncated
        (3.0, 1.0, False)
    """
    return _DescribedEnv(problem) if isinstance(problem, FeatureProblem) else _ProblemEnv(problem)


class _Number(gymnasium.spaces.Box):
    """Any number, or NaN for a missing one."""

    def __init__(self) -> None:
        super().__init__(-np.inf, np.inf, (), np.float64)

    def contains(self, x: object) -> bool:
        return np.ndim(value := np.asarray(x)) == 0 and np.can_cast(value.dtype, np.float64)


class _DescribedEnv(gymnasium.ObservationWrapper[Element, Position, Position]):
    def __init__(self, problem: FeatureProblem) -> None:
        super().__init__(_ProblemEnv(problem))
        self._problem, kinds = problem, problem.features.kinds.items()
        self.observation_space = gymnasium.spaces.Dict(
            [(name, _Number() if kind is float else gymnasium.spaces.Text(100)) for name, kind in kinds]
        )

    def observation(self, observation: Position) -> Element:
        return self._problem.described(int(observation))


class _ProblemEnv(gymnasium.Env[Position, Position]):
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._max_episode_steps = problem.horizon
        self.observation_space = gymnasium.spaces.Discrete(len(problem.states))
        self.action_space = gymnasium.spaces.Discrete(len(problem.actions))
        self._state, self._step, self._running = 0, 0, False

    def _draw(self, chances: Array) -> int:
        cumulative = chances.cumsum()
        return int(cumulative.searchsorted(self.np_random.random() * cumulative[-1], side="right"))

    def _layer(self) -> int:
        return min(self._step, self._problem._layers - 1)

    def _mask(self) -> Array:
        return self._problem._available[self._layer(), self._state].astype(np.int8)

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[int, Info]:
        super().reset(seed=seed)
        self._state, self._step, self._running = self._draw(self._problem.start), 0, True
        return self._state, {"action_mask": self._mask()}

    def step(self, action: Position) -> tuple[int, float, bool, bool, Info]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset")
        if not self.action_space.contains(action):
            raise InputError(f"action {action!r} is not in {self.action_space}")
        problem, table, mask = self._problem, self._problem._outcomes, self._mask()
        taken = int(action if mask[action] else mask.argmax())
        pair = (self._layer() * len(problem.states) + self._state) * len(problem.actions) + taken
        row = int(table.first[pair]) + self._draw(
            table.probability[table.first[pair] : table.first[pair + 1]]
        )
        self._state, self._step = int(table.next_state[row]), self._step + 1
        terminated, truncated = bool(table.terminated[row]), self._step == problem.horizon
        self._running = not (terminated or truncated)
        costs = table.cost[row].tolist()
        cost = costs[0] if len(costs) == 1 else dict(zip(problem.cost_names, costs, strict=True))
        info = {"cost": cost, "action_mask": self._mask(), "replaced": taken != action}
        return self._state, float(table.reward[row]), terminated, truncated, info
