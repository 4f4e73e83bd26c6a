"""A first plan compiles for some seconds, so the tests that plan are slow, and share a shape."""

import subprocess
import sys
from datetime import timedelta

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import budgetrl as brl
from budgetrl.agent.agent import state_of

HORIZON, QUICK = 8, brl.PacedControl(plans=5)
LEVEL = brl.Features({"level": float})
BOUNDS = {"reward_range": (0, 2), "max_cost": {"fuel": 4, "noise": 2}}
SPEC = brl.Spec(LEVEL, brl.Range(0, 2), HORIZON, **BOUNDS)


@pytest.fixture(scope="module", autouse=True)
def _quick_compilation():
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
    jax.clear_caches()


def pump(level, power):
    """The level follows the power, and pays a step later. Fuel is the square of the power."""
    return min(level, 2.0), {"fuel": power**2, "noise": power}, power


class Pump(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 2, (1,), np.float64)
    action_space = gymnasium.spaces.Box(0, 2, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.level = 0.0
        return np.zeros(1), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward, cost, self.level = pump(self.level, action.item())
        return np.array([self.level]), reward, False, False, {"cost": cost}


def played(policy):
    """The reward, fuel and noise of an episode."""
    level, totals = 0.0, np.zeros(3)
    for step in range(HORIZON):
        reward, cost, level = pump(level, np.ravel(policy.act(step, [level])).item())
        totals += reward, *cost.values()
    return totals


def drive(agent, steps, level=0.0):
    powers = []
    for _ in range(steps):
        powers.append(agent.act({"level": level}))
        reward, cost, level = pump(level, powers[-1])
        agent.observe(reward, cost, {"level": level})
        level *= len(powers) % HORIZON > 0
    return powers


@pytest.mark.slow
def test_policy_is_near_the_optimum_and_its_report_draws_the_costly_steps(tmp_path):
    # Seven steps can pay. With 3.5 of fuel, the best power for each is √0.5, and the noise does not bind.
    run = brl.learn(
        Pump(), 30, budget={"fuel": 105, "noise": 300}, horizon=HORIZON, algorithm=QUICK, **BOUNDS
    )
    reward, fuel, _ = played(run.policy)
    assert fuel <= 3.5 * 1.05
    assert reward >= 0.9 * 7 * 0.5**0.5
    page = run.write_report(tmp_path / "run.html").read_text()
    assert "Trajectories, with fuel" in page
    assert "costly step" in page


@pytest.mark.slow
def test_log_alone_gives_a_policy_that_keeps_the_second_cost(tmp_path):
    powers = np.random.default_rng(0).uniform(0, 2, (10, HORIZON))
    levels = np.column_stack([np.zeros(10), powers[:, :-1]]).ravel()
    log = {"episode": np.arange(10).repeat(HORIZON), "step": np.tile(range(HORIZON), 10), "level": levels}
    log |= {
        "action": powers.ravel(),
        "reward": levels,
        "cost_fuel": powers.ravel() ** 2,
        "cost_noise": powers.ravel(),
    }
    reward, _, noise = played(brl.Agent(SPEC, 10, cost_limit={"noise": 6}, warm_start=log).policy)
    assert noise <= 6 * 1.1
    assert reward >= 0.85 * 6


@pytest.mark.slow
def test_resumed_and_loaded_agents_go_on_as_the_original_would(tmp_path):
    def agent(**more):
        return brl.Agent(
            SPEC, 20, budget={"fuel": 200}, algorithm=brl.PacedControl(plans=2, effort=0.2), **more
        )

    expected = drive(agent(), 6 * HORIZON + 3)[4 * HORIZON :]
    with agent(journal=tmp_path / "pump.db") as journalled:
        drive(journalled, 4 * HORIZON)
    with brl.Agent.resume(tmp_path / "pump.db") as resumed:
        assert drive(resumed, len(expected)) == expected
    drive(saved := agent(), 4 * HORIZON)
    saved.save(tmp_path / "agent.zip")
    assert drive(brl.Agent.load(tmp_path / "agent.zip"), len(expected)) == expected


def quick_agent(**more):
    """Its first plan, and the next, come after three episodes each."""
    algorithm = brl.PacedControl(plans=2, effort=0.2)
    return brl.Agent(SPEC, 20, cost_limit={"fuel": 4}, algorithm=algorithm, **more)


def forecast_ratio(agent):
    return state_of(agent).learner.details()["cost_over_forecast"]


@pytest.mark.slow
def test_mistyped_cost_and_abandoned_episodes_do_not_count_against_the_forecast():
    drive(agent := quick_agent(), 5 * HORIZON)
    before = forecast_ratio(agent)
    drive(agent, HORIZON - 1)
    agent.act({"level": 1.0})
    with pytest.raises(brl.InputError, match="above its declared bound"):
        agent.observe(1, {"fuel": 1000, "noise": 1}, {"level": 1.0})
    assert forecast_ratio(agent) == before
    drive(agent := quick_agent(), 4 * HORIZON)
    for _ in range(8):
        drive(agent, 2)
        agent.abandon()
    assert forecast_ratio(agent) > 0.6 * before


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"background": True}, {"feedback_window": timedelta(days=1)}])
def test_erasing_leaves_no_value_of_the_state_and_keeps_what_was_learned(more, tmp_path):
    with quick_agent(journal=tmp_path / "pump.db", **more) as agent:
        agent.act({"level": 77.7}, episode="her")
        agent.observe(1, {"fuel": 3, "noise": 1}, {"level": 1.0}, episode="her")
        agent.amend(episode="her", cost={"fuel": 1, "noise": 1})
        agent.abandon(episode="her")
        drive(agent, 4 * HORIZON)
        assert 0 <= agent.policy.act(0, [0.0]) <= 2
        agent.erase(episode="her")
        if not more:
            model = state_of(agent).learner.plan.model
            kept = model.ensemble.visits.landmarks * model.states.spread + model.states.centre
            assert model.ensemble.visits.counts.any()
            assert not np.isclose(kept, 77.7, 1e-3).any()
        assert 77.7 not in state_of(agent).learner.samples.table.features
        assert all(0 <= each <= 2 for each in drive(agent, 3 * HORIZON))


class Gamble(Pump):
    """A power of p earns p, and has a chance of p² ÷ 8 of an accident."""

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        accident = float(self.np_random.random() < action.item() ** 2 / 8)
        return np.zeros(1), action.item(), False, False, {"cost": accident}


@pytest.mark.slow
def test_policy_keeps_a_risk_of_any_accident_with_a_stride_that_does_not_divide_the_horizon():
    caps = {"episode_budget": 0, "risk": 0.3, "algorithm": brl.PacedControl(plans=6, stride=3)}
    policy = brl.learn(Gamble(), 200, horizon=HORIZON, reward_range=(0, 2), max_cost=1, **caps).policy
    powers = np.array([policy.act(step, [0.0], spent=0).item() for step in range(HORIZON)])
    assert 0.01 <= 1 - (1 - powers**2 / 8).prod() <= 0.36


def dosing(**caps):
    spec = brl.Spec(LEVEL, brl.Range(0, 2), HORIZON, (0, 2), 2, action_max_costs=[0, 2])
    return brl.Agent(spec, 1000, **caps)  # so many that no plan is due in the first few


@pytest.mark.slow
@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(0, 12), st.floats(0, 6), st.integers(0, 99))
def test_neither_agent_nor_policy_passes_a_hard_cap(budget, cap, seed):
    agent = dosing(budget=budget, episode_budget=cap, seed=seed)
    policy, spent, doses = agent.policy, 0.0, []
    for step in range(HORIZON):
        spent += policy.act(step, [0.0], spent=spent)
    for _ in range(2 * HORIZON):
        doses.append(agent.act([0.0]))
        agent.observe(0, doses[-1], [0.0])
    assert spent <= cap + 1e-9
    assert np.reshape(doses, (2, -1)).sum(axis=1).max() <= cap + 1e-9
    assert sum(doses) <= budget + 1e-9


def test_policy_stops_when_no_action_fits_the_episode():
    policy = brl.Agent(SPEC, 2, episode_budget={"fuel": 10}).policy
    assert 0 <= policy.act(1, [0.0], spent={"fuel": 6}) <= 2
    with pytest.raises(brl.EpisodeBudgetExhausted):
        policy.act(1, [0.0], spent={"fuel": 6.5})


def test_saved_policy_acts_alike_without_jax(tmp_path):
    spec = brl.Spec(brl.Features({"x": float, "y": float}), brl.Range([[-1, 0]], [[1, 5]]), 5, (0, 1), 1)
    (policy := brl.Agent(spec, 3, budget=3).policy).save(tmp_path / "policy.zip")
    program = (
        "import sys; sys.modules['jax'] = None; import budgetrl as brl; "
        "print(brl.Policy.load(sys.argv[1]).act(2, [0.3, 1]).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "policy.zip"], text=True)
    assert printed.strip() == str(policy.act(2, [0.3, 1]).tolist())
    assert (
        policy.assign({"step": [2], "x": [0.3], "y": [1.0]})[0].tolist() == policy.act(2, [0.3, 1]).tolist()
    )


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(brl.InputError, match=r"paced-control needs the 'control' extra"):
        dosing(budget=1)


@pytest.mark.parametrize(
    ("states", "actions", "horizon", "more", "message"),
    [
        (3, brl.Range(0, 1), 5, {}, "needs states that are numbers: give Features"),
        (brl.Features({"gear": ["low", "high", "back"]}), brl.Range(0, 1), 5, {}, "'gear' is a category"),
        (LEVEL, brl.Range(0, 1), 5, {"algorithm": "paced-features"}, "use paced-control"),
        (LEVEL, brl.Range(0, 1), 5, {"accounts": {"a": {"budget": 1}}}, "account"),
        (LEVEL, brl.Range(0, 1), 5, {"quota": 1}, "cannot keep a quota"),
        (LEVEL, 2, 5, {"algorithm": "paced-control"}, "needs a Range of actions"),
        (LEVEL, brl.Range(0, 1), 5, {"half_life": 5}, "cannot forget"),
        (LEVEL, brl.Range(0, 1), np.inf, {"steps": 9, "episodes": None}, "needs a finite horizon"),
    ],
)
def test_what_it_cannot_do_is_refused(states, actions, horizon, more, message):
    with pytest.raises(brl.InputError, match=message):
        brl.Agent(brl.Spec(states, actions, horizon, (0, 1), 1), **{"episodes": 9, "budget": 5, **more})


def test_missing_number_is_refused_by_its_name():
    with pytest.raises(brl.InputError, match="feature 'level' is missing"):
        dosing(budget=1).policy.act(0, [None])
    env = Pump()
    env.reset = lambda seed: (np.array([np.nan]), {})
    with pytest.raises(brl.InputError, match=r"episode 1, step 0: feature 'x.*' is missing"):
        brl.learn(env, 1, horizon=HORIZON, **BOUNDS)


def test_learn_names_the_step_of_a_cost_above_its_bound_and_asks_for_a_finite_horizon():
    with pytest.raises(brl.InputError, match=r"episode 1, step \d: fuel .* Declare a higher one"):
        brl.learn(Pump(), 1, horizon=HORIZON, reward_range=(0, 2), max_cost={"fuel": 1e-3, "noise": 2})
    with pytest.raises(brl.InputError, match="needs a finite horizon"):
        brl.learn(Pump(), 1, horizon=np.inf, **BOUNDS)


def test_box_without_ends_is_refused():
    env = Pump()
    env.action_space = gymnasium.spaces.Box(0, np.inf, (1,))
    with pytest.raises(brl.InputError, match="need finite ends"):
        brl.learn(env, 1, horizon=HORIZON, **BOUNDS)


def test_record_holds_the_price_up_only_for_a_cost_whose_forecasts_were_rough():
    from budgetrl.learners.control.planner import CostRecord

    record = CostRecord.empty(2)
    for error, log_price in [(4, 1.0), (-4, 2.0)]:
        real = np.array([5 + error, 5 + error / 4, 0])
        record.add(np.array([5, 5, 0]), real, np.full(3, log_price), memory=1e9)
    assert record.least_log_prices(np.array([10, 10, np.inf])) == pytest.approx([1.5, -5, -5])


SOUND, WORSE, BETTER, RUNAWAY = (1.0, 3), (0.8, 3), (1.2, 3), (9.0, 30)  # reward per step, fuel per episode


@pytest.fixture
def first_plan(monkeypatch):
    """With scripted training. An actor's last bias is its place in the script, and an untrained one's is 0.

    It gives the place of the actor that plays, and each training's first actor, log price of fuel and rate.
    """
    from budgetrl.learners.control import planner
    from budgetrl.planning.imagination import ImaginedEpisodes, ImaginedTotals

    def plan(script, episodes=20):
        trainings = []

        def improve(networks, model, goal, seen, log_prices, updates, rate, rng):
            trainings.append((networks.actor.last_bias.item(), log_prices[0], rate))
            bias = np.full((1, 1), len(trainings), np.float32)
            return networks._replace(actor=networks.actor._replace(last_bias=bias))

        def forecast(imagined, log_prices):
            (reward, fuel), each = script[int(imagined.actor.last_bias.item())], np.ones(len(log_prices))
            return ImaginedTotals(HORIZON * reward * each, np.outer(each, [fuel, 0, 0]), 0 * log_prices)

        monkeypatch.setattr(planner, "fit_ensemble", lambda last, *_: last)
        monkeypatch.setattr(planner, "improve", improve)
        monkeypatch.setattr(ImaginedEpisodes, "forecast", forecast)
        agent = brl.Agent(SPEC, episodes, cost_limit={"fuel": 4}, algorithm=brl.PacedControl(plans=1))
        drive(agent, 3 * HORIZON + 1)
        return state_of(agent).learner.plan.networks.actor.last_bias.item(), trainings

    return plan


@pytest.mark.parametrize(
    ("script", "episodes", "plays"),
    [
        ([SOUND, BETTER], 20, 1),
        ([SOUND, RUNAWAY, RUNAWAY], 20, 0),
        ([SOUND, WORSE], 20, 1),  # It still explores.
        ([SOUND, WORSE, WORSE], 4, 0),
    ],
)
def test_last_actor_plays_on_if_training_makes_it_worse(first_plan, script, episodes, plays):
    assert first_plan(script, episodes)[0] == plays


def test_actor_that_ran_away_is_trained_again_from_where_it_was_more_gently_and_at_a_higher_price(first_plan):
    plays, [(_, log_price, rate), (start, next_log_price, next_rate)] = first_plan([SOUND, RUNAWAY, BETTER])
    assert (plays, start) == (2, 0)
    assert next_log_price > log_price
    assert next_rate < rate


@pytest.mark.parametrize(("new", "plays"), [(SOUND, 4), ((8.0, 30), 3)])
def test_actor_that_cannot_be_restrained_gives_way_to_a_new_one_if_that_is_better(first_plan, new, plays):
    found, trainings = first_plan([(8.0, 30), RUNAWAY, RUNAWAY, RUNAWAY, new])
    assert [start for start, *_ in trainings] == [0, 1, 2, 0]
    assert found == plays
