import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from helpers import NAMES, Clock, arms, learner_of, learners, play, settings_for

import budgetrl as brl

SPEC = brl.Spec(["dry", ("wet", 2)], ["wait", "water"], 3, (0, 1), 2.0, action_max_costs=[0, 2])


def paying_agent(budget=10, **options):
    """Every action may cost 2."""
    return brl.Agent(
        brl.Spec(["dry", "wet"], ["wait", "water"], 3, (0, 1), 2.0), 10, budget=budget, **options
    )


def test_labels_go_in_and_come_out():
    agent = brl.Agent(SPEC, 200, budget=10**4)
    for _ in range(600):
        action = agent.act(("wet", 2))
        agent.observe(action == "water", 0.0, ("wet", 2))
    assert agent.policy.act(0, ("wet", 2)) == "water"
    assert agent.episodes_played == 200


def test_each_open_action_holds_its_reservation():
    agent = paying_agent(5)
    agent.act("dry", episode="a"), agent.act("dry", episode=("b", 1))
    with pytest.raises(brl.BudgetExhausted):
        agent.act("dry", episode="c")
    assert (agent.episodes_played, agent.reserved[0], agent.spent[0]) == (2, 4, 0)
    agent.observe(1, 0.5, "wet", episode="a")
    agent.act("dry", episode="c")
    agent.cancel(("b", 1))
    assert (agent.episodes_played, agent.reserved[0], agent.spent[0]) == (2, 2, 0.5)
    assert agent.open_episodes["a"] == (1, "wet", None)
    agent.abandon("c")
    assert (agent.reserved[0], agent.spent[0], list(agent.open_episodes)) == (0, 2.5, ["a"])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda agent: agent.act("dry"), "awaits its outcome"),
        (lambda agent: agent.observe(1, 1, "dry", episode=7), "call act first"),
        (lambda agent: agent.observe(1, 1, "damp"), "unknown state 'damp'"),
        (lambda agent: agent.observe(float("nan"), 1, "dry"), "reward must be a finite"),
        (lambda agent: agent.observe(1.5, 1, "dry"), "between 0 and 1"),
        (lambda agent: agent.observe(1, float("nan"), "dry"), "cost must be a finite"),
        (lambda agent: agent.observe(1, -1.0, "dry"), "at least 0"),
        (lambda agent: agent.observe(1, None, "dry"), "cost must be"),
        (lambda agent: agent.observe(1, [1, 1], "dry"), "a value for each"),
        (lambda agent: agent.observe(1, 1, "dry", next_mask=[1, 1, 1]), "shape"),
        (lambda agent: agent.observe(1, 1, "dry", next_mask=[0, 0]), "no available action"),
    ],
)
def test_a_wrong_call_keeps_the_reservation_and_can_be_retried(wrong, message):
    agent = paying_agent()
    agent.act("dry")
    with pytest.raises(brl.InputError, match=message):
        wrong(agent)
    assert (agent.reserved[0], agent.spent[0]) == (2, 0)
    agent.observe(1, 1, "dry")
    assert (agent.reserved[0], agent.spent[0]) == (0, 1)


def test_a_cost_above_its_bound_is_charged_once_and_raised():
    agent = paying_agent()
    agent.act("dry")
    for message in ("above its declared bound", "call act first"):
        with pytest.raises(brl.InputError, match=message):
            agent.observe(1, 7, "dry")
    assert (agent.spent[0], agent.reserved[0]) == (7, 0)


@pytest.mark.parametrize(
    ("terminated", "truncated", "value"), [(True, False, 0), (True, True, 0), (False, True, 3)]
)
def test_only_truncation_bootstraps(terminated, truncated, value):
    agent = paying_agent(algorithm=brl.UcbScq(price=0, bonus_scale=0))
    agent.act("dry")
    agent.observe(0, 0, "wet", terminated, truncated)
    assert learner_of(agent).f[0, 0, 0] == value
    assert not agent.open_episodes


@pytest.mark.parametrize("name", NAMES)
def test_masks_are_respected_in_play_and_in_the_policy(name):
    problem = arms((1, 0), (0.2, 0), (0.6, 0), horizon=2)
    agent, mask = (
        brl.Agent(problem.spec, 300, cost_limit=1, algorithm=settings_for(name, problem)),
        np.int8([0, 1, 1]),
    )
    for _ in range(600):
        action = agent.act(0, mask)
        assert action
        agent.observe([1, 0.2, 0.6][action], 0, 0, next_mask=mask)
    assert not agent.policy.probabilities()[..., 0].any()


def test_the_budget_and_the_episode_count_can_change():
    problem = arms((1, 1), (0, 0))
    agent = brl.Agent(problem.spec, 2000, budget=400)
    play(agent, problem, 1000)
    assert agent.spent[0] == pytest.approx(200, rel=0.2)
    with pytest.raises(brl.InputError, match="cannot go below"):
        agent.adjust(budget=100)
    agent.adjust(budget=1800, episodes=3000)
    play(agent, problem, 1000)
    assert agent.spent[0] == pytest.approx(1000, rel=0.07)
    agent.adjust(budget=1200)
    play(agent, problem, 1000)
    assert 1190 <= agent.spent[0] <= 1200


@pytest.mark.parametrize("name", NAMES)
def test_a_loaded_agent_continues_bit_for_bit_with_episodes_open(name, tmp_path):
    problem = brl.problems.load("random", states=4, actions=3, horizon=5)
    agent = brl.Agent(problem.spec, 60, budget=200, algorithm=settings_for(name, problem), seed=5)

    def carry_on(agent, seed):
        rng, actions = np.random.default_rng(seed), []
        for key in rng.integers(4, size=250).tolist():
            state, waiting = agent.open_episodes.get(key, (0, 0, None))[1:]
            if waiting is None:
                actions.append(agent.act(state, episode=key))
            else:
                cost = rng.random() * problem.spec.action_max_costs[state, waiting]
                agent.observe(rng.uniform(*problem.spec.reward_range), cost, rng.integers(4), episode=key)
        return actions, agent.spent.tolist(), agent.policy.probabilities().tolist()

    carry_on(agent, 0)
    agent.adjust(budget=220, episodes=70)
    agent.save(tmp_path / "agent.zip")
    loaded = brl.Agent.load(tmp_path / "agent.zip")
    assert loaded.open_episodes == agent.open_episodes != {}
    assert carry_on(loaded, 1) == carry_on(agent, 1)


def test_several_costs_are_given_by_name():
    agent = brl.Agent(brl.Spec(1, 2, 1, (0, 1), {"fuel": 1, "time": 5}), 9, budget={"time": 6})
    agent.act(0)
    agent.observe(1, {"time": 2, "fuel": 0.5}, 0)
    assert agent.spent.tolist() == [0.5, 2]
    with pytest.raises(brl.BudgetExhausted):
        agent.act(0)


@pytest.mark.parametrize("name", learners("paced-model", "paced-q"))
def test_threads_share_one_budget(name):
    agent = brl.Agent(brl.Spec(3, 2, 2, (0, 1), 1.0), 4000, budget=1500, algorithm=name)

    def work(key):
        rng, paid = np.random.default_rng(key), 0
        try:
            while True:
                agent.act(int(rng.integers(3)), episode=key)
                cost = rng.integers(1, 5) / 4
                paid += cost
                agent.observe(rng.random(), cost, 0, episode=key)
        except brl.BudgetExhausted:
            return paid

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            paid = sum(pool.map(work, range(6)))
    finally:
        sys.setswitchinterval(interval)
    assert 1499 < paid == agent.spent[0] <= 1500
    assert agent.reserved[0] == 0


@pytest.mark.parametrize("states", [1, pytest.param(brl.Features({"x": float}), marks=pytest.mark.slow)])
@pytest.mark.parametrize("window", [None, timedelta(seconds=1)])
def test_a_mistyped_cost_is_charged_but_does_not_mislead_the_learner(tmp_path, states, window):
    spec, clock = brl.Spec(states, 2, 1, (0, 1), 2, action_max_costs=[0, 2]), Clock(datetime.now(UTC))
    agent = brl.Agent(spec, 600, budget=600, feedback_window=window, clock=clock, journal=tmp_path / "j")
    agent.act(0, [False, True])
    with pytest.raises(brl.InputError, match="has been charged"):
        agent.observe(1, 20_000, None)
    agent.adjust(budget=600 + 19_998)
    bought = []
    for _ in range(599):
        clock.advance(seconds=1)
        bought.append(agent.act(0))
        agent.observe(bought[-1], 2 * bought[-1], None)
    assert np.mean(bought[:300]) == pytest.approx(0.5, abs=0.1)
    assert agent.spent[0] == 20_000 + 2 * sum(bought) >= 20_590
    agent.export_log(tmp_path / "log.csv")
    warm = brl.Agent(spec, 600, budget=600, warm_start=tmp_path / "log.csv")
    assert np.mean([warm.act(0, episode=key) for key in range(200)]) == pytest.approx(0.5, abs=0.15)


def test_an_absurd_cost_is_refused_and_can_be_reported_again():
    agent = brl.Agent(brl.Spec(1, 1, 1, (0, 1), 2), 10, budget=10)
    agent.act(0)
    with pytest.raises(brl.InputError, match="has not been charged"):
        agent.observe(1, 1e300, None)
    assert (agent.spent[0], agent.reserved[0]) == (0, 2)
    agent.observe(1, 1.0, None)
    assert agent.spent[0] == 1


def test_an_error_shows_no_other_customers_key_and_no_features():
    agent = brl.Agent(brl.Spec(brl.Features({"name": str}), 1, 2, (0, 1), 2), 10, budget=2)
    agent.act({"name": "Secret"}, episode="secret key")
    for call in (
        lambda: agent.observe(0, 0, {"name": "Secret"}, episode="mistyped"),
        lambda: agent.cancel("mistyped"),
        lambda: agent.act({"name": "Secret"}, episode="new"),
        lambda: agent.act({"name": "Secret"}, [False], episode="new"),
        lambda: agent.observe(0, 0, {"name": "Secret"}, next_mask=[False], episode="secret key"),
    ):
        with pytest.raises((brl.InputError, brl.BudgetExhausted)) as error:
            call()
        assert "Secret" not in str(error.value)
        assert "secret key" not in str(error.value)
    assert agent.status()["refused"] == 1


def test_a_bound_in_single_precision_is_the_bound():
    agent = brl.Agent(brl.Spec(1, 1, 1, (0, 0.1), 0.1), 100, budget=0.2)
    for _ in range(2):
        agent.act(0), agent.observe(np.float32(0.1), np.float32(0.1), 0)
    assert agent.spent[0] == 0.2
    agent.adjust(budget=1), agent.act(0)
    with pytest.raises(brl.InputError, match=r"cost 0\.100001 is above its declared bound of 0\.1 "):
        agent.observe(0, 0.100001, 0)


def test_bounds_may_depend_on_the_step_where_outcomes_do_not():
    bounds = np.array([[[0, 1]], [[0, 3]]])
    agent = brl.Agent(brl.Spec(1, 2, 2, (0, 1), 3, action_max_costs=bounds), 200, budget=150)
    for step in [0, 1] * 200:
        action = agent.act(0)
        assert agent.reserved[0] == bounds[step, 0, action]
        agent.observe(action, action, 0)
    assert 140 <= agent.spent[0] <= 150
    assert agent.policy.horizon == 2
