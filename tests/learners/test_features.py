"""What paced-features learns, and how that meets the rest of an agent."""

import time

import numpy as np
import pandas as pd
import pytest
from coupons import FEATURES, SPEC, gain, serve, visitors
from helpers import learner_of

import budgetrl as brl
from budgetrl.learners.features import changes
from budgetrl.models import samples
from budgetrl.storage.archive import save_archive, unpack

VISITOR = {"basket": 41.5, "device": "phone", "site": "news"}


def share(states, actions, reward=gain):
    """Of the most that the budget, or any larger spending, could have earned."""
    gains, coupons = np.array([*map(reward, states)]), max(np.count_nonzero(actions), len(states) // 4)
    return gains @ actions / 2 / np.sort(gains)[-coupons:].sum() * (len(states) // 4) / coupons


@pytest.fixture(scope="module")
def trained():
    agent = brl.Agent(SPEC, 1000, budget=500)
    return agent, serve(agent, visitors(1000))


@pytest.fixture(scope="module")
def policy(trained):
    return trained[0].policy


def test_it_spends_the_budget_where_it_earns_most(trained):
    agent, actions = trained
    assert 490 <= agent.spent[0] <= 500
    assert share(visitors(1000), actions) > 0.93


def test_the_policy_keeps_the_cap_and_picks_the_best_of_new_visitors(policy):
    assert np.mean(policy.assign(pd.DataFrame(visitors(1000)))) == pytest.approx(0.5, abs=0.01)
    new = visitors(4000, seed=1)
    gains, is_chosen = np.array([*map(gain, new)]), np.array(policy.assign(pd.DataFrame(new))) > 0
    assert gains[is_chosen].sum() > 0.98 * np.sort(gains)[-is_chosen.sum() :].sum()


@pytest.mark.parametrize(("delay", "floor"), [(100, 0.88), (250, 0.8)])
def test_late_feedback(delay, floor):
    agent = brl.Agent(SPEC, 1000, budget=500)
    assert share(visitors(1000), serve(agent, visitors(1000), delay)) > floor


@pytest.mark.slow
def test_an_abrupt_change_is_noticed():
    agent, states = brl.Agent(SPEC, 2000, budget=1000, seed=1), visitors(1000)
    serve(agent, states, reward=lambda visitor: 0.5 + gain(visitor) / 2)
    assert learner_of(agent).details() == {"changes_noticed": 0}

    def later(visitor):
        return gain(visitor, "desktop") / 2

    assert share(states, serve(agent, states, reward=later), later) > 0.6  # Not noticing earns under 0.3.
    assert learner_of(agent).details()["changes_noticed"] >= 1


@pytest.mark.slow
def test_a_half_life_follows_a_drift_that_is_too_slow_to_notice(monkeypatch):
    monkeypatch.setattr(changes, "_THRESHOLD", np.inf)
    states = visitors(600)
    log = pd.DataFrame(states * 3).assign(action=2, cost=2, reward=[*map(gain, states)] * 3)

    def later(visitor):
        return gain(visitor, "desktop")

    def final_share(half_life):
        agent = brl.Agent(SPEC, 600, budget=300, warm_start=log, half_life=half_life)
        serve(agent, states, reward=later)
        return share(states, agent.policy.assign(log[:600]), later)

    assert final_share(30) > 0.8 > 0.3 > final_share(None)


def test_a_sorted_log_is_not_taken_for_a_change():
    states, rng = visitors(600), np.random.default_rng(0)
    sold = [rng.random() < 0.1 + 0.8 * gain(visitor) for visitor in states]
    log = pd.DataFrame(states).assign(action=2, cost=2, reward=1.0 * np.array(sold)).sort_values("reward")
    agent = brl.Agent(SPEC, 600, budget=300, warm_start=log)
    agent.act(VISITOR)
    assert learner_of(agent).details() == {"changes_noticed": 0}


def test_rows_that_a_planner_holds_stay_whole_while_the_table_grows():
    agent = brl.Agent(
        SPEC,
        600,
        budget=300,
        warm_start={**pd.DataFrame(visitors(5)), "action": [0] * 5, "cost": [0] * 5, "reward": [0] * 5},
    )
    held = learner_of(agent).samples
    serve(agent, visitors(3))
    assert (held.since(0)[1], learner_of(agent).samples.since(0)[1]) == (5, 8)


@pytest.mark.slow
def test_cohorts_with_a_wandering_category_cancels_and_outcomes_that_depend_on_the_step():
    """Clicking pays only at step 1. The frequent pages change, and with them the size of an afterstate."""
    spec = brl.Spec(
        brl.Features({"page": str}),
        ["skip", "push"],
        3,
        (0, 1),
        1,
        action_max_costs=[0, 1],
        time_varying=True,
    )
    agent, rng, pushes = brl.Agent(spec, 120, budget=100), np.random.default_rng(0), np.zeros((12, 3))
    for cohort, step in np.ndindex(pushes.shape):
        taken = [agent.act(f"p{rng.integers(200)}", episode=i) == "push" for i in range(10)]
        agent.act("p0", episode="dropped")
        agent.cancel(episode="dropped") if step < 2 else agent.abandon(episode="dropped")
        for i, pushed in enumerate(taken):
            agent.observe(pushed * (step == 1), pushed, f"p{rng.integers(200)}", episode=i)
        pushes[cohort, step] = sum(taken)
    assert agent.spent[0] <= 100
    assert pushes[4:, 1].sum() > 0.9 * pushes[4:].sum() > 40


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("learner.plan.memories.weights", lambda array: array[None]),
        ("learner.plan.memories.variances", np.negative),
        ("learner.plan.rule.payoffs.factors", lambda array: array + 10**6),
    ],
)
def test_a_damaged_agent_is_refused(trained, tmp_path, name, damage):
    trained[0].save(tmp_path / "agent")
    document, arrays = unpack(tmp_path / "agent", "agent")
    save_archive(tmp_path / "agent", "agent", document, {**arrays, name: damage(arrays[name])})
    with pytest.raises(brl.InputError, match="damaged"):
        brl.Agent.load(tmp_path / "agent")


def test_masks_and_a_soft_limit_on_one_of_two_costs():
    bounds = {"money": [0, 1, 0], "time": [0, 0, 1]}
    spec = brl.Spec(FEATURES, list("abc"), 1, (0, 1), {"money": 1, "time": 1}, action_max_costs=bounds)
    agent, taken = brl.Agent(spec, 800, budget={"money": 100}, cost_limit={"time": 0.25}), []
    for i, visitor in enumerate(visitors(800)):
        taken.append(action := agent.act(visitor, mask=[True, i % 2 == 0, True]))
        reward = {"a": 0, "b": gain(visitor), "c": gain(visitor, "desktop")}[action]
        agent.observe(reward, {"money": action == "b", "time": action == "c"}, None)
    assert "b" not in taken[1::2]
    assert agent.spent == pytest.approx([100, 200], rel=0.08)
    assert agent.spent[0] <= 100


@pytest.mark.slow
def test_the_order_of_number_labels_is_used_and_does_no_harm_when_it_means_nothing():
    def earned(labels):
        spec = brl.Spec(brl.Features({"x": float}), labels, 1, (-1, 2), max_cost=1)
        agent, rng, total = brl.Agent(spec, 500, budget=1000), np.random.default_rng(0), 0
        for x in rng.random(500).tolist():
            mean = 1 - 2 * (labels.index(agent.act({"x": x})) / 19 - x) ** 2 / 1.5
            agent.observe(mean + rng.uniform(-0.6, 0.6), 0, None)
            total += mean / 500
        return total

    named = earned([f"dose {i}" for i in range(20)])
    assert earned(list(range(20))) > named + 0.01
    assert earned(np.random.default_rng(0).permutation(20).tolist()) > named - 0.01


def test_memory_is_bounded_and_a_full_ring_is_saved_in_order(monkeypatch, tmp_path):
    monkeypatch.setattr(samples, "_MOST_ROWS", 300)
    agent, states = brl.Agent(SPEC, 800, budget=400), visitors(800)
    serve(agent, states[:700])
    agent.save(tmp_path / "agent.zip")
    assert len(learner_of(agent).samples.table.step) == 300
    assert serve(brl.Agent.load(tmp_path / "agent.zip"), states[700:]) == serve(agent, states[700:])


def test_background_planning_learns_too():
    agent, states, actions = brl.Agent(SPEC, 600, budget=300, background=True), visitors(600), []
    for part in range(0, 600, 10):
        actions += serve(agent, states[part : part + 10])
        time.sleep(0.01)
    assert agent.spent[0] <= 300
    assert share(states, actions) > 0.7  # Spending at random earns about 0.33.


@pytest.mark.parametrize(
    ("spec", "name", "instead"),
    [(SPEC, "paced-q", "paced-features"), (brl.Spec(2, 2, 3, (0, 1), 1), "paced-features", "paced-model")],
)
def test_a_learner_of_the_wrong_kind_is_refused(spec, name, instead):
    with pytest.raises(brl.InputError, match=f"use {instead}"):
        brl.Agent(spec, 10, budget=1, algorithm=name)


TANK = brl.Spec(
    brl.Features({"level": float, "step": ["even", "odd"]}),
    ["wait", "fill"],
    6,
    (0, 1),
    1,
    action_max_costs=[0, 1],
)


def run_tank(agent, episodes, seed=0, stop_after=None):
    """Filling earns nothing at once, and the level earns at every later step. So fill first."""
    rng, taken = np.random.default_rng(seed), []
    for _ in range(episodes):
        state = {"level": rng.uniform(0, 0.3), "step": "even"}
        for step in range(6):
            taken.append(fills := agent.act(state) == "fill")
            if len(taken) == stop_after:
                return taken
            level = state["level"]
            state = {"level": min(level + 0.3 * fills, 1), "step": ["odd", "even"][step % 2]}
            agent.observe(level, fills, state)
    return taken


@pytest.mark.slow
def test_it_plans_ahead_and_its_journal_resumes_and_warm_starts(tmp_path):
    with brl.Agent(TANK, 40, budget=40, journal=tmp_path / "tank.sqlite") as agent:
        taken = run_tank(agent, 30, stop_after=177)
        open_episodes = agent.open_episodes
    twin = brl.Agent(TANK, 40, budget=40)
    assert run_tank(twin, 30, stop_after=177) == taken
    twin.save(tmp_path / "tank.zip")
    assert np.reshape(taken[60:174], (-1, 6))[:, :2].sum() >= 0.8 * sum(taken[60:174]) > 10

    with brl.Agent.resume(tmp_path / "tank.sqlite") as resumed:
        loaded = brl.Agent.load(tmp_path / "tank.zip")
        for each in (resumed, loaded):
            assert each.open_episodes == open_episodes
            each.observe(0.5, 0, {"level": None, "step": None}, truncated=True)
        assert run_tank(resumed, 3, seed=1) == run_tank(loaded, 3, seed=1)
        resumed.export_log(tmp_path / "tank.csv")
        rows = learner_of(resumed).samples.since(0)[0]
    warm = learner_of(brl.Agent(TANK, 10, budget=10, warm_start=tmp_path / "tank.csv")).samples.since(0)[0]
    tables = [np.column_stack(each[:5]) for each in (warm, rows)]
    np.testing.assert_array_equal(*(each[np.lexsort(each.T)] for each in tables))


@pytest.mark.slow
def test_a_limit_that_the_safe_action_uses_up_does_not_stop_exploring():
    """The other action costs 0.3 on average, and earns five times as much."""
    spec = brl.Spec(brl.Features({"noise": float}), 2, 1, (0, 1), 1, action_max_costs=[0.5, 1])
    for seed in range(100, 104):
        agent, rng, risks = brl.Agent(spec, 1000, cost_limit=0.5, seed=seed), np.random.default_rng(seed), 0
        for _ in range(1000):
            risks += (action := agent.act({"noise": rng.random()}))
            is_dear = risks == 1 or rng.random() < 0.3  # The first try is unlucky.
            agent.observe(*((1, float(is_dear)) if action else (0.2, 0.5)), None, terminated=True)
        assert risks > 500
        assert agent.spent[0] <= 0.5 * 1000


@pytest.mark.slow
def test_outcomes_without_a_reward_bring_no_further_fits():
    def fits(every):
        agent, fitted_at = brl.Agent(SPEC, 400, budget=200, algorithm=brl.PacedFeatures(refit_gap=0.5)), set()
        for turn, visitor in enumerate(visitors(400)):
            action = agent.act(visitor)
            agent.observe(None if turn % every else action * gain(visitor) / 2, action, None)
            fitted_at.add(learner_of(agent).plan.fitted_rows)
        return len(fitted_at)

    assert fits(every=5) < 1.3 * fits(every=1)
