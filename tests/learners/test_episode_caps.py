"""`learn` and `Agent` under a cap on every episode."""

import contextlib
import math
from datetime import UTC, datetime, timedelta

import gymnasium
import numpy as np
import pytest
from helpers import NAMES, Clock, arms, play, settings_for
from hypothesis import given, settings
from hypothesis import strategies as st
from limit_problems import road, scattered

import budgetrl as brl


def spec_with(bounds, states=3, horizon=6):
    return brl.Spec(states, len(bounds), horizon, (0, 1), max(bounds), action_max_costs=bounds)


def drive(agent, rng, bounds, calls, reopen=lambda agent: agent):
    """Three episodes at a time. Returns the agent, each episode's costs, and how many were ended for it."""
    has_features = isinstance(agent.spec.states, brl.Features)
    running, closed, exhausted = {key: [] for key in "abc"}, [], 0
    for call in range(calls):
        key, state = "abc"[rng.integers(3)], {"x": rng.random()} if has_features else int(rng.integers(3))
        agent = reopen(agent) if call % 40 == 39 else agent
        try:
            action = agent.act(state, episode=key)
        except brl.EpisodeBudgetExhausted:
            exhausted += 1
        else:
            agent = reopen(agent) if call % 40 == 20 else agent
            running[key].append(bounds[action] * rng.choice([1, 1, rng.random()]))
            agent.observe(action / len(bounds), running[key][-1], state, episode=key)
        if key not in agent.open_episodes:
            closed.append(running[key])
            running[key] = []
    return agent, closed, exhausted


@pytest.mark.parametrize("name", [*NAMES, pytest.param("paced-features", marks=pytest.mark.slow)])
@settings(max_examples=6)
@given(seed=st.integers(0, 10**6), is_free=st.booleans(), has_journal=st.booleans())
def test_no_episode_passes_its_cap_across_save_and_resume(name, seed, is_free, has_journal, tmp_path_factory):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("agent") / "saved"
    bounds, cap = (
        [0 if is_free else 0.4, rng.choice([0.1, 0.7]), rng.uniform(0.5, 1)],
        rng.choice([1, 1.4, 2.1]),
    )
    spec = spec_with(bounds, brl.Features({"x": float}) if name == "paced-features" else 3)
    algorithm = settings_for(
        name, brl.Problem.from_arrays(np.full((3, 3, 3), 1 / 3), np.eye(3), [bounds] * 3, 6, 0)
    )

    def reopen(agent):
        agent.close() if has_journal else agent.save(path)
        return brl.Agent.resume(path) if has_journal else brl.Agent.load(path)

    agent = brl.Agent(
        spec, 30, episode_budget=cap, algorithm=algorithm, journal=path if has_journal else None
    )
    agent, episodes, exhausted = drive(agent, rng, bounds, 100, reopen)
    with agent:
        assert 0 < max(map(math.fsum, episodes)) <= cap * (1 + 1e-11)
        needed = max(bounds) if name == "ucb-hcq" else min(bounds)  # UCB-HCQ needs room for any action
        assert all(math.fsum(costs) + needed > cap - 1e-9 for costs in episodes if len(costs) < 6)
        assert (agent.status()["exhausted"], agent.status()["over"]) == (exhausted, 0)
        assert exhausted == sum(len(costs) < 6 for costs in episodes)


@pytest.mark.parametrize("name", NAMES)
def test_a_run_and_its_policy_keep_the_cap(name):
    problem = arms((0, 0), (0.5, 0.3), (1, 0.7), horizon=8)
    run = brl.learn(problem, 100, episode_budget=2, algorithm=settings_for(name, problem))
    assert (run.episodes_over, run.benchmark) == (0, 3)
    assert 0 < run.total_costs[0] <= 200 + 1e-9  # the treasury rounds its sums up
    assert brl.evaluate(problem, run.policy, episode_budget=2).risk == 0


@pytest.mark.parametrize("features", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_loaded_agent_goes_on_as_the_first_does(features, tmp_path):
    bounds = [0, 0.5, 1]
    first = brl.Agent(
        spec_with(bounds, brl.Features({"x": float}) if features else 3), 50, episode_budget=2, risk=0.1
    )
    drive(first, np.random.default_rng(0), bounds, 100)
    first.save(tmp_path / "agent.zip")
    second = brl.Agent.load(tmp_path / "agent.zip")
    assert (
        drive(first, np.random.default_rng(1), bounds, 80)[1]
        == drive(second, np.random.default_rng(1), bounds, 80)[1]
    )
    first.policy.save(tmp_path / "policy.zip")
    state, policies = {"x": 0.5} if features else 0, (first.policy, brl.Policy.load(tmp_path / "policy.zip"))
    assert (
        len({tuple(each.act(3, state, 0, spent=spent) for spent in (0, 1, 2, 3)) for each in policies}) == 1
    )


def test_an_episode_in_which_nothing_fits_ends_and_is_counted():
    problem = arms((1, 1), (3, 2), horizon=10)
    run = brl.learn(problem, 200, episode_budget=4)
    assert (run.episodes_played, run.episodes_exhausted, run.stopped, run.benchmark) == (200, 200, None, 6)
    assert run.share > 0.98
    assert brl.evaluate(problem, run.policy).exhausted == 1
    with pytest.raises(brl.EpisodeBudgetExhausted):
        run.policy.act(2, 0, spent=4)

    env = brl.to_gymnasium(problem)
    simulated = brl.learn(env, 20, episode_budget=4, reward_range=(1, 3), max_cost=2, action_max_costs=[1, 2])
    assert (simulated.episodes_exhausted, simulated.total_costs[0]) == (20, 80)


def test_a_first_state_in_which_nothing_fits_is_counted_too():
    problem = brl.Problem.from_arrays(np.full((2, 1, 2), 0.5), [[1], [1]], [[1], [9]], 1, [0.5, 0.5])
    run, agent = brl.learn(problem, 400, episode_budget=5), brl.Agent(problem.spec, 9, episode_budget=5)
    assert run.episodes_exhausted + run.total_reward == run.episodes_played == 400
    with pytest.raises(brl.EpisodeBudgetExhausted, match="The episode has ended"):
        agent.act(1)
    assert (agent.episodes_played, agent.open_episodes, agent.act(0)) == (1, {}, 0)


def test_a_bound_a_little_off_the_grid_costs_no_action():
    problem = arms((0, 0), (1, 7), horizon=4)
    for bounds in ([0, 7.01], [0, 12.5]):
        agent = brl.Agent(spec_with(bounds, 1, 4), 30, episode_budget=20)
        play(agent, problem, 30)
        assert brl.evaluate(problem, agent.policy).reward == 2


def test_a_policy_is_exhausted_in_a_state_that_is_too_dear_for_any_amount():
    problem = brl.Problem.from_arrays([[[0, 1]], [[0, 1]]], [[1], [1]], [[1], [5]], 3, 0)
    assert brl.evaluate(problem, brl.learn(problem, 5, episode_budget=3).policy).exhausted == 1


@pytest.mark.slow
def test_a_robot_learns_to_get_home():
    problem, cap = road(), 22
    runs = [brl.learn(problem, 400, episode_budget=cap, seed=seed) for seed in range(8)]
    assert np.mean([run.share for run in runs]) > 0.93
    for run in runs:
        deployed = brl.evaluate(problem, run.policy)
        assert run.benchmark == pytest.approx(brl.solve(problem, episode_budget=cap).reward)
        assert (run.episodes_exhausted < 30, deployed.risk, deployed.exhausted) == (True, 0, 0)


def test_a_risk_is_kept_in_the_run_and_by_the_policy():
    problem, cap = scattered(12), 9
    run = brl.learn(problem, 1000, episode_budget=cap, risk=0.1)
    deployed = brl.evaluate(problem, run.policy)
    assert (run.episodes_exhausted, 70 < run.episodes_over < 125, 0.06 < deployed.risk < 0.11) == (
        0,
        True,
        True,
    )
    assert deployed.reward > 0.96 * run.benchmark


def test_it_combines_with_a_budget_and_a_limit_on_other_costs():
    problem = arms((0, 0, 0), (1, 1, 0), (2, 1, 1), horizon=6)
    run = brl.learn(problem, 300, episode_budget={"c0": 3}, budget={"c1": 300}, cost_limit={"c0": 2})
    assert (run.benchmark, run.total_costs[1] <= 300) == (pytest.approx(3), True)
    assert (run.share, run.total_costs[0]) == (pytest.approx(1, abs=0.05), pytest.approx(600, rel=0.05))
    assert brl.evaluate(problem, run.policy).cost_distribution("c0")[0].max() <= 3


def test_it_meets_masks_a_calendar_and_late_rewards():
    clock, rng, earned = Clock(datetime(2030, 1, 1, tzinfo=UTC)), np.random.default_rng(0), []
    options = {
        "period": "day",
        "period_budget": 500,
        "feedback_window": timedelta(minutes=30),
        "clock": clock,
    }
    agent = brl.Agent(spec_with([0, 1, 2], 1, 4), episode_budget=3, **options)
    for _ in range(200):
        actions = []
        for _ in range(4):
            actions.append(agent.act(0, [True, True, rng.random() < 0.7]))
            agent.observe(0, actions[-1], 0)
            agent.credit((0, 0.2, 1)[actions[-1]])
            clock.advance(minutes=10)
        earned.append(sum((0, 0.2, 1)[action] for action in actions))
        assert sum(actions) <= 3
    assert np.mean(earned[100:]) > 1.1


@pytest.mark.slow
def test_features_are_learned_once_for_every_amount_spent():
    """Of six offers, an episode can take two. Taking the first two would earn 1, and the best plan 1.43."""
    rng, agent = (
        np.random.default_rng(0),
        brl.Agent(spec_with([0, 1], brl.Features({"x": float})), 150, episode_budget=2),
    )
    earned = np.zeros(150)
    for episode in range(150):
        values = rng.random(7)
        for step in range(6):
            takes = agent.act({"x": values[step]})
            agent.observe(takes * values[step], takes, {"x": values[step + 1]})
            earned[episode] += takes * values[step]
    assert earned[50:].mean() > 1.33
    policy = agent.policy
    assert [policy.act(step, {"x": 0.4}, spent=spent) for step, spent in ((0, 0), (4, 0), (5, 2))] == [
        0,
        1,
        0,
    ]


def test_a_warm_start_teaches_the_costs_too():
    log = {"state": [0] * 90, "action": [0, 1, 2] * 30, "reward": [0, 0.4, 1] * 30, "cost": [0, 1, 2] * 30}
    log |= {"episode": np.arange(90) // 3, "step": np.arange(90) % 3, "next_state": [0] * 90}
    policy = brl.Agent(spec_with([0, 2, 2], 1, 3), 10, episode_budget=4, warm_start=log).policy
    assert brl.evaluate(arms((0, 0), (0.4, 1), (1, 2), horizon=3), policy).reward == 2


def test_what_cannot_be_kept_is_refused_before_the_run():
    with pytest.raises(brl.InputError, match="paced-q cannot keep a risk: use paced-model"):
        brl.learn(arms((0, 0), (1, 1)), 10, episode_budget=1, risk=0.1, algorithm="paced-q")
    with (
        contextlib.closing(gymnasium.make("FrozenLake-v1")) as env,
        pytest.raises(brl.InputError, match="tighter"),
    ):
        brl.learn(env, 10, episode_budget=1, reward_range=(0, 1), max_cost=2)


def test_a_risk_is_kept_in_one_step_episodes_whose_costs_vary():
    costs = np.arange(1, 11.0)
    rows = {"state": [0] * 11, "action": [0] + [1] * 10, "next_state": [0] * 11, "cost": [0, *costs]}
    problem = brl.read_problem(rows | {"probability": [1] + [0.1] * 10, "reward": rows["action"]}, horizon=1)
    run = brl.learn(problem, 2000, episode_budget=6, risk=0.05)
    assert run.episodes_over == pytest.approx(100, abs=15)
    assert brl.evaluate(problem, run.policy, episode_budget=6).risk == pytest.approx(0.045, abs=0.015)
