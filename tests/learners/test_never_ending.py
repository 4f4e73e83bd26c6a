"""`learn` and `Agent` where the problem never ends."""

import math
from datetime import UTC, datetime, timedelta

import gymnasium
import numpy as np
import pytest
from helpers import ROOT, Clock, arms, learner_of
from limit_problems import ENDLESS, endless

import budgetrl as brl

QUEUE = brl.problems.load("queue")


def serve(agent, steps, seed=0, key=None):
    env, actions = brl.to_gymnasium(QUEUE), []
    jobs, _ = env.reset(seed=seed)
    for _ in range(steps):
        actions.append(agent.act(jobs, episode=key))
        jobs, reward, _, _, info = env.step(QUEUE.actions.index(actions[-1]))
        agent.observe(reward, info["cost"], jobs, episode=key)
    return actions


def test_a_queue_is_kept_short_within_its_budget():
    run = brl.learn(QUEUE, steps=20_000, budget=18_000)
    deployed = brl.evaluate(QUEUE, run.policy)
    assert (run.steps, run.benchmark) == (20_000, pytest.approx(brl.solve(QUEUE, 0.9).reward))
    assert 17_900 < run.total_costs[0] <= 18_000
    blind = brl.evaluate(QUEUE, [[0.1, 0.9, 0]] * 31).reward  # the best at that cost that ignores the state
    assert min(run.total_reward / run.steps, deployed.reward) > (blind + run.benchmark) / 2
    assert deployed.costs[0] < 0.94


@pytest.mark.slow
@pytest.mark.parametrize("family", ENDLESS)
def test_a_floor_under_each_family(family):
    problem, limit = endless(family)
    run = brl.learn(problem, steps=100_000, budget=100_000 * limit)
    assert run.curve["regret"][-1] < 0.04 * 100_000 * run.benchmark


@pytest.mark.slow
@pytest.mark.parametrize("family", ENDLESS)
def test_a_floor_under_each_family_with_a_soft_limit(family):
    problem, limit = endless(family)
    run = brl.learn(problem, steps=50_000, cost_limit=limit)
    assert run.curve["regret"][-1] < 0.04 * 50_000 * run.benchmark
    assert run.total_costs[0] < 1.02 * 50_000 * limit


def test_a_short_run_does_not_count_on_stopping_early():
    """A plan that did would let the queue fill up to 30."""
    assert brl.learn(QUEUE, steps=5000, budget=4500, seed=2).total_reward > -8 * 5000


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 2])
def test_a_policy_keeps_its_limit_where_the_optimum_shares_its_time_between_closed_classes(seed):
    """The cost hangs on a few dozen moves. At seed 2 they flatter it by a quarter."""
    machine = brl.read_problem(ROOT / "examples" / "machine.csv", math.inf, "new")
    deployed = brl.evaluate(machine, brl.learn(machine, steps=20_000, cost_limit=2, seed=seed).policy)
    assert deployed.costs[0] <= 1.05 * 2
    assert deployed.reward > 0.5 * 25.5  # That is the optimum.


@pytest.mark.slow
def test_a_policy_spends_where_only_a_cheap_action_leads_back_from_the_dear_states():
    river = brl.problems.load("river-swim", states=11, horizon=math.inf)
    run = brl.learn(river, steps=30_000, budget=15_000)
    deployed = brl.evaluate(river, run.policy)
    assert deployed.costs[0] <= 1.05 * 0.5
    assert deployed.reward > 0.5 * run.benchmark  # Staying on the bank earns a third.


def test_a_stream_goes_on_after_a_save_and_after_a_crash(tmp_path):
    twin = brl.Agent(QUEUE.spec, steps=1000, budget=900, seed=0)
    with brl.Agent(QUEUE.spec, steps=1000, budget=900, seed=0, journal=tmp_path / "journal") as agent:
        for each in (agent, twin):
            serve(each, 150, key="north")
            pending = each.act(3, episode="south")
        twin.save(tmp_path / "agent.zip")
        agent.export_log(tmp_path / "log.csv")
    with brl.Agent.resume(tmp_path / "journal") as resumed:
        loaded = brl.Agent.load(tmp_path / "agent.zip")
        for each in (resumed, loaded):
            assert each.open_episodes["south"] == (0, 3, pending)
            each.cancel("south")
            each.abandon("north")
        assert serve(resumed, 100) == serve(loaded, 100)
        assert (resumed.episodes_played, resumed.spec.horizon) == (250, math.inf)
    assert brl.read_log(tmp_path / "log.csv").horizon == 150
    warm = brl.Agent(QUEUE.spec, steps=10, budget=9, warm_start=tmp_path / "log.csv")
    assert learner_of(warm).counts.visits.sum() == 150


def test_a_saved_agent_does_not_grow_with_the_run(tmp_path):
    agent, sizes = brl.Agent(arms((0, 0), (1, 1), horizon=math.inf).spec, steps=10**9, cost_limit=0.3), []
    for steps in (500, 10_000):
        for _ in range(steps):
            action = agent.act(0)
            agent.observe(action, action, 0)
        agent.save(tmp_path / "agent.zip")
        sizes.append((tmp_path / "agent.zip").stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]
    assert agent.spent[0] / 10_500 == pytest.approx(0.3, abs=0.03)


def test_a_calendar_takes_the_place_of_steps_and_masks_carry_over():
    clock, rng, by_day = Clock(datetime(2030, 1, 1, tzinfo=UTC)), np.random.default_rng(0), np.zeros(4)
    spec = arms((0, 0), (0.5, 1), (1, 1), horizon=math.inf).spec
    agent = brl.Agent(
        spec, period="day", period_budget=60, feedback_window=timedelta(minutes=20), clock=clock
    )
    has_best, earned = True, 0
    for step in range(4 * 288):
        action = agent.act(0)
        assert has_best or action != 2
        has_best = rng.random() < 0.5
        agent.observe(0, action > 0, 0, next_mask=[True, True, has_best])
        agent.credit(action / 2)
        by_day[step // 288] += action > 0
        earned += action / 2 * (step >= 2 * 288)
        clock.advance(minutes=5)
    assert (by_day.max(), by_day[1:].min() > 55, earned > 105) == (60, True, True)


def test_an_environment_that_ends_starts_again():
    env = gymnasium.make("FrozenLake-v1", desc=["SFFG"], is_slippery=False, max_episode_steps=50)
    bounds = {"horizon": math.inf, "reward_range": (0, 1), "max_cost": 1}
    run = brl.learn(env, steps=3000, cost_limit=0.5, cost=lambda state, action, *_: action == 2, **bounds)
    assert (run.steps, run.total_reward / 3000) == (3000, pytest.approx(0.5 / 3, abs=0.02))


@pytest.mark.slow
def test_features_need_no_resets(dosing):
    run, deployed = dosing
    assert run.share > 0.85
    assert deployed.reward > 0.8 * run.benchmark


@pytest.mark.slow
def test_a_deployed_policy_over_features_keeps_to_the_rate_of_its_budget(dosing):
    assert dosing[1].costs[0] < 0.56


@pytest.mark.slow
def test_a_policy_that_would_drift_to_dearer_states_is_not_handed_over():
    """Aimed on the run's own states alone, this seed's policy costs 1.19."""
    problem = brl.problems.load("dosing", horizon=math.inf, points=15)
    assert brl.evaluate(problem, brl.learn(problem, steps=4000, budget=2000, seed=6).policy).costs[0] < 0.6


@pytest.fixture(scope="module")
def dosing(tmp_path_factory):
    problem, path = (
        brl.problems.load("dosing", horizon=math.inf, points=15),
        tmp_path_factory.mktemp("dosing"),
    )
    run = brl.learn(problem, steps=4000, budget=2000)
    run.policy.save(path / "policy.zip")
    return run, brl.evaluate(problem, path / "policy.zip")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: brl.learn(QUEUE, 100, budget=9), "as steps, not episodes"),
        (lambda: brl.learn(QUEUE, budget=9), "give the length of the run as steps"),
        (lambda: brl.Agent(QUEUE.spec, budget=9), "give steps, or a calendar"),
        (lambda: brl.learn(arms((1, 1)), steps=5, budget=9), "give episodes"),
        (
            lambda: brl.learn(QUEUE, steps=5, budget=9, algorithm="psrl"),
            "needs a finite horizon: use paced-model",
        ),
        (lambda: brl.Agent(QUEUE.spec, steps=5, budget=9).observe(0, 0, 0, True), "nothing terminates"),
    ],
)
def test_what_does_not_suit_is_refused(call, message):
    with pytest.raises(brl.InputError, match=message):
        call()
