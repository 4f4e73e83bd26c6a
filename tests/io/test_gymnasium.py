import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.utils.env_checker import check_env

import budgetrl as brl

BOUNDS = {"reward_range": (0, 1), "max_cost": 1, "horizon": 2}
IS_RECENT = "Taxi-v4" in gym.registry
RECENT = pytest.mark.skipif(not IS_RECENT, reason="this Gymnasium lacks the environments or the wrappers")


class Echo(gym.Env):
    """Pays and charges for its last action, and reports that in a given style."""

    def __init__(self, observations=None, actions=None, style="info"):
        self.observation_space, self.action_space = (
            observations or spaces.Discrete(1),
            actions or spaces.Discrete(2),
        )
        self.style, self.received = style, []

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.received.append(action)
        paid, seen = float(np.sum(action) % 2), self.observation_space.sample()
        return {
            "info": (seen, paid, False, False, {"cost": paid}),
            "six": (seen, paid, paid, False, False, {}),
            "vector": (seen, np.array([paid, -paid]), False, False, {}),
            "none": (seen, paid, False, False, {}),
        }[self.style]


@RECENT
@pytest.mark.parametrize(
    ("name", "options", "horizon", "reward"),
    [
        ("CliffWalking-v1", {"is_slippery": True}, 100, -63.01337),
        ("Taxi-v4", {"is_rainy": True}, None, 3.95457),
    ],
)
def test_models_keep_repeated_outcomes_and_end_on_terminated(name, options, horizon, reward):
    assert brl.solve(brl.from_gymnasium(gym.make(name, **options), horizon=horizon)).reward == pytest.approx(
        reward, abs=5e-6
    )


def test_the_horizon_defaults_to_the_time_limit():
    assert brl.from_gymnasium(gym.make("FrozenLake-v1")).horizon == 100
    with pytest.raises(brl.InputError, match="no time limit"):
        brl.from_gymnasium(FrozenLakeEnv())


@pytest.mark.parametrize(
    ("style", "cost"), [("info", None), ("six", None), ("vector", lambda s, a, t, r, done: -r[1])]
)
def test_cost_conventions(style, cost):
    run = brl.learn(Echo(style=style), 200, budget=100, cost=cost, **BOUNDS)
    assert 95 <= run.total_reward == run.total_costs[0] <= 100


def test_a_missing_cost_is_an_error():
    with pytest.raises(brl.InputError, match="reported no cost"):
        brl.learn(Echo(style="none"), 5, budget=5, **BOUNDS)


def test_an_offset_action_space_only_receives_its_own_numbers():
    env = Echo(spaces.Discrete(2, start=-1), spaces.Discrete(2, start=10))
    assert brl.learn(env, 20, budget=100, **BOUNDS).policy.act(0, -1) == 11
    assert set(env.received) == {10, 11}


@pytest.mark.parametrize(
    ("space", "bins", "states"),
    [
        (spaces.MultiDiscrete([2, 3], **{"start": [1, 5]} if IS_RECENT else {}), None, 6),
        (spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]), None, 8),
        (spaces.Box(-1, 1, (2,), int), None, 9),
        (spaces.Box(0, 1, (2,)), [[0.5], [0.3, 0.6]], 6),
    ],
)
def test_observation_spaces(space, bins, states):
    run = brl.learn(Echo(space, spaces.MultiDiscrete([1, 2])), 200, budget=1000, bins=bins, **BOUNDS)
    assert [run.policy.act(0, state) for state in run.policy.states] == [(0, 1)] * states


@pytest.mark.parametrize(
    ("space", "algorithm", "message"),
    [
        (spaces.Box(0, 1, (2,)), "paced-model", "paced-model needs listed states"),
        (spaces.Box(0, 255, (90, 90), int), None, "at most 2,000 can be features"),
    ],
)
def test_spaces_that_a_learner_cannot_take_are_refused(space, algorithm, message):
    with pytest.raises(brl.InputError, match=message):
        brl.learn(Echo(space), 5, budget=5, algorithm=algorithm, **BOUNDS)


@pytest.mark.slow
@RECENT
def test_taxi_masks_are_respected():
    """Only a masked pick-up or drop-off pays −10, which the declared range would refuse."""
    env, fuel = gym.make("Taxi-v4"), lambda state, action, *rest: action < 4
    run = brl.learn(env, 30, budget=10**4, cost=fuel, horizon=30, reward_range=(-1, 20), max_cost=1)
    assert run.steps > run.total_costs[0] > 500


@pytest.mark.parametrize("name", ["inventory", "frozen-lake", "ad-bidding"])
def test_a_problem_is_an_environment(name):
    problem = brl.problems.load(name)
    env, plan, rng, totals = brl.to_gymnasium(problem), brl.solve(problem), np.random.default_rng(0), []
    check_env(env, skip_render_check=True)
    for seed in range(600):
        (state, _), total = env.reset(seed=seed), np.zeros(2)
        for step in range(problem.horizon):
            action = problem.actions.index(plan.policy.act(step, problem.states[state], rng))
            state, reward, terminated, truncated, info = env.step(action)
            total += reward, info["cost"]
            if terminated or truncated:
                break
        totals.append(total)
    assert (
        abs(np.mean(totals, axis=0) - [plan.reward, *plan.costs])
        <= 4 * np.std(totals, axis=0) / 600**0.5 + 1e-9
    ).all()


class Tolled(gym.Wrapper):
    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, {**info, "cost": 1.0}


class HeadStart(FrozenLakeEnv):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = 14
        return 14, {}


class Windy(FrozenLakeEnv):
    def step(self, action):
        return super().step(0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        pytest.param(
            lambda: gym.wrappers.ClipReward(FrozenLakeEnv(), 0, 0.5),
            "ClipReward.*env.unwrapped",
            marks=RECENT,
        ),
        (lambda: gym.wrappers.TransformReward(FrozenLakeEnv(), abs), "TransformReward.*env.unwrapped"),
        (lambda: gym.wrappers.TimeLimit(Tolled(FrozenLakeEnv()), 9), "by Tolled.*env.unwrapped"),
        pytest.param(
            lambda: gym.make("Taxi-v4", fickle_passenger=True), "without fickle_passenger", marks=RECENT
        ),
        (Windy, "without Windy.step"),
        (HeadStart, "without HeadStart.reset"),
    ],
)
def test_a_table_that_is_not_the_environment_is_refused(make, message):
    with pytest.raises(brl.InputError, match=message) as refusal:
        brl.from_gymnasium(make(), horizon=5)
    assert "learn(env" in str(refusal.value)


def test_a_table_is_read_where_nothing_changes_it():
    """The goal is two sure moves away, and one from the head start."""
    lake = gym.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
    for env in (gym.Wrapper(gym.wrappers.RecordEpisodeStatistics(lake)), Tolled(lake).unwrapped):
        assert brl.solve(brl.from_gymnasium(env, horizon=2)).reward == 1
    assert brl.solve(brl.from_gymnasium(HeadStart(is_slippery=False), horizon=1, start=14)).reward == 1


def test_the_shorter_of_two_time_limits_is_the_horizon():
    assert brl.from_gymnasium(gym.wrappers.TimeLimit(gym.make("FrozenLake-v1"), 200)).horizon == 100


@pytest.mark.parametrize(("name", "options"), [("coupons", {"population": 50}), ("dosing", {"points": 5})])
def test_observations_of_features_lie_in_their_space_even_when_missing(name, options):
    env = brl.to_gymnasium(problem := brl.problems.load(name, **options))
    shown = [env.reset(seed=seed)[0] for seed in range(50)] + [env.step(0)[0]]
    assert all(each in env.observation_space for each in shown)
    assert name != "coupons" or any(np.isnan(each["age"]) for each in shown)
    assert {**shown[0], next(iter(shown[0])): "many"} not in env.observation_space
    assert shown[0].keys() == problem.spec.states.kinds.keys()


def test_an_empty_mask_at_truncation_does_not_stop_the_run():
    class Timed(Echo):
        def step(self, action):
            seen, paid, _, _, info = super().step(action)
            return seen, paid, False, True, {**info, "action_mask": np.zeros(2, np.int8)}

    run = brl.learn(Timed(), 100, budget=50, action_max_costs=[0, 1], **BOUNDS)
    assert (run.episodes_played, run.steps) == (100, 100)
    assert 45 <= run.total_reward <= 50


def test_a_last_observation_outside_the_space_is_accepted():
    class Once(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, seed=None):
            return 0, {}

        def step(self, action):
            return -1, float(action), True, False, {"cost": 0.0}

    options = {"budget": 1, "horizon": 3, "reward_range": (0, 1), "max_cost": 1}
    assert brl.learn(Once(), 50, **options).total_reward > 40


class Guess(gym.Env):
    """Earns 1 for saying whether the first number is above 0."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, space, first):
        self.observation_space, self.first = space, first
        space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == (self.first(self.shown) > 0)), True, False, {"cost": 0}


BOX = gym.spaces.Box(-1, 1, (2, 2))


@pytest.mark.parametrize(
    ("space", "first"),
    [
        (BOX, lambda shown: shown[0, 0]),
        (
            gym.spaces.Dict({"car": gym.spaces.Dict({"at": BOX}), "gear": gym.spaces.Discrete(3)}),
            lambda shown: shown["car"]["at"][0, 0],
        ),
    ],
)
def test_an_environment_needs_no_bins(space, first):
    run = brl.learn(Guess(space, first), 150, budget=1, horizon=1, reward_range=(0, 1), max_cost=1)
    assert (
        np.mean([run.policy.act(0, shown := space.sample()) == (first(shown) > 0) for _ in range(100)]) > 0.85
    )
