import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import budgetrl as brl

BOUNDS = {"reward_range": (0, 1), "max_cost": 1, "horizon": 2}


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
        brl.from_gymnasium(gym.make("CliffWalking-v1"))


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
        (spaces.MultiDiscrete([2, 3], start=[1, 5]), None, 6),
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
