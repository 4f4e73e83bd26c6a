"""States that are features: what is learned, and how that meets the rest of an agent."""

import time

import gymnasium as gym
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import learner_of

import budgetrl as brl
from budgetrl.cli import main
from budgetrl.core.feature_states import checked_state
from budgetrl.learners.features import changes
from budgetrl.models import samples
from budgetrl.storage.archive import save_archive, unpack

FEATURES = brl.Features({"basket": float, "device": ["phone", "desktop"], "site": str})
SPEC = brl.Spec(FEATURES, [0, 2], 1, (0, 1), max_cost=2, action_max_costs=[0, 2])
VISITOR = {"basket": 41.5, "device": "phone", "site": "news"}


def visitors(count, seed=0):
    rng = np.random.default_rng(seed)
    baskets = np.where(rng.random(count) < 0.05, np.nan, np.exp(4 * rng.random(count)))
    columns = baskets.tolist(), rng.choice(["phone", "desktop"], count), rng.integers(50, size=count)
    return [{"basket": b, "device": str(d), "site": f"s{s}"} for b, d, s in zip(*columns, strict=True)]


def gain(visitor, device="phone"):
    """Uniform on (0, 1) for one device. A budget for a quarter of all visitors then earns 3/16 each."""
    return float(np.nan_to_num(np.log(visitor["basket"]) / 4) * (visitor["device"] == device))


def serve(agent, states, delay=0, reward=gain, first=0):
    actions = []
    for i in range(len(states) + delay):
        if i < len(states):
            actions.append(agent.act(states[i], episode=first + i))
        if (j := i - delay) >= 0:
            agent.observe(reward(states[j]) * actions[j] / 2, actions[j], None, True, episode=first + j)
    return actions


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
    ("state", "message"),
    [
        ({"basket": 1, "device": "phone"}, "lacks the feature 'site'"),
        ({**VISITOR, "colour": "red"}, "feature 'colour'"),
        ({**VISITOR, "basket": "12"}, "feature 'basket' must be a finite number"),
        ({**VISITOR, "basket": np.inf}, "feature 'basket' must be a finite number"),
        ({**VISITOR, "device": "watch"}, "'device' value 'watch'"),
        ({**VISITOR, "site": 1.5}, "feature 'site' must be text"),
        ("phone", "a state must be a dictionary"),
    ],
)
def test_a_bad_state_is_named_and_changes_nothing(state, message, policy):
    agent = brl.Agent(brl.Spec(FEATURES, [0, 2], 2, (0, 1), 2), 10, budget=100)
    for call in (agent.act, lambda each: policy.act(0, each)):
        with pytest.raises(brl.InputError, match=message):
            call(state)
    assert (agent.episodes_played, agent.reserved[0]) == (0, 0)
    action = agent.act(VISITOR)
    with pytest.raises(brl.InputError, match=message):
        agent.observe(1, 2, state)
    assert (agent.spent[0], agent.open_episodes) == (0, {None: (0, VISITOR, action)})


@pytest.mark.parametrize(
    ("spec", "name", "instead"),
    [(SPEC, "paced-q", "paced-features"), (brl.Spec(2, 2, 1, (0, 1), 1), "paced-features", "paced-model")],
)
def test_a_learner_of_the_wrong_kind_is_refused(spec, name, instead):
    with pytest.raises(brl.InputError, match=f"use {instead}"):
        brl.Agent(spec, 10, budget=1, algorithm=name)


@pytest.mark.parametrize(
    "alike", [(7, 7.0, " 7.0"), (True, "TRUE"), ("Köln", "Ko\u0308ln"), (None, pd.NA, "")]
)
def test_an_open_category_survives_respelling(alike):
    assert len({checked_state(FEATURES, {**VISITOR, "site": each}).values[2] for each in alike}) == 1


def test_a_saved_policy_acts_alike_and_takes_a_mask(policy, tmp_path):
    policy.save(tmp_path / "policy.zip")
    loaded, frame = brl.Policy.load(tmp_path / "policy.zip"), pl.DataFrame(visitors(200, seed=2))
    assert loaded.assign(frame, rng=0) == policy.assign(frame, rng=0)
    rich = {"basket": 50.0, "device": "phone", "site": "never seen"}
    assert (loaded.act(0, rich), loaded.act(0, rich, mask=[True, False])) == (2, 0)


def test_assign_copies_a_table_as_users_save_it(policy, tmp_path, capsys):
    policy.save(tmp_path / "policy.zip")
    (tmp_path / "in.csv").write_text("Our list\nId;Device;Basket;Site\n007;Phone;50,5;a\n\n008;desktop;;\n")
    command = f"assign {tmp_path}/policy.zip {tmp_path}/in.csv --out {tmp_path}/out.csv --budget 2".split()
    assert main(command) == 0
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == ["007;Phone;50,5;a;2", "008;desktop;;;0"]
    (tmp_path / "in.csv").write_text("device,basket,site\nphone,1,a\nphone,many,a\n")
    assert main(command) == 2
    assert "line 3: basket is 'many'" in capsys.readouterr().err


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


def test_a_built_in_problem_is_scored_against_its_exact_optimum():
    problem = brl.problems.load("maintenance", horizon=8, points=12)
    run = brl.learn(problem, 40, budget=40)
    best, learned = brl.solve(problem, 1), brl.evaluate(problem, run.policy)
    assert run.benchmark == pytest.approx(best.reward, rel=1e-3)
    assert run.total_costs[0] <= 40
    assert learned.reward - best.prices @ (learned.costs - 1) == pytest.approx(best.reward, rel=0.03)


def test_built_in_problems_on_the_command_line(tmp_path):
    small = "--option population=300 --episodes 200 --budget 20"
    assert main(f"learn coupons {small} --out {tmp_path}".split()) == 0
    assert "days_away" in (tmp_path / "report.html").read_text()
    assert (
        brl.Policy.load(tmp_path / "policy.zip").states
        == brl.problems.load("coupons", population=5).spec.states
    )
    assert main(["solve", "dosing", "--option", "points=8", "--cost-limit", "10"]) == 0


@pytest.mark.slow
def test_compare_runs_features_and_refuses_a_baseline_at_once():
    problem = brl.problems.load("auction", population=200)
    with pytest.raises(brl.InputError, match="conrl needs listed states"):
        brl.compare([problem], ["conrl"], 100, budget=20)
    results = brl.compare([problem], ["paced-features"], 100, seeds=1, budget=20)
    assert results["total_reward"] == [brl.learn(problem, 100, budget=20).total_reward]


class Puck(gym.Env):
    """Speed earns, and each step that is too fast or too far out costs. Pushes add up slowly."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,), float), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.normal(0, 0.01, 2)
        return self.state, {}

    def step(self, action):
        speed = 0.99 * self.state[1] + 0.1 * (action - 1)
        self.state = np.array([self.state[0] + 0.1 * speed, speed])
        return self.state, speed, False, False, {"cost": float(abs(speed) > 1 or abs(self.state[0]) > 2)}


def played(env, policy, episodes):
    """The mean reward and cost."""
    rng, totals = np.random.default_rng(0), np.zeros(2)
    for _ in range(episodes):
        state = env.reset()[0]
        for step in range(policy.horizon):
            state, reward, *_, info = env.step(policy.act(step, state, rng))
            totals += reward, info["cost"]
    return totals / episodes


@pytest.mark.slow
def test_a_policy_that_value_iteration_misjudges_is_not_handed_over():
    """With this seed, the lookahead's own policy costs 13."""
    run = brl.learn(env := Puck(), 30, cost_limit=3, horizon=40, reward_range=(-4, 4), max_cost=1, seed=2)
    reward, cost = played(env, run.policy, 40)
    assert cost <= 1.2 * 3
    assert reward > 12


class Mill(gym.Env):
    """Grinding earns, and costs more as the stones wear. No observation shows the wear."""

    observation_space, action_space, wear = gym.spaces.Box(0, 1, (1,), float), gym.spaces.Discrete(2), 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grain = self.np_random.random(1)
        return self.grain, {}

    def step(self, action):
        reward, self.grain = action * self.grain.item(), self.np_random.random(1)
        return (
            self.grain,
            reward,
            False,
            False,
            {"cost": action * self.wear * self.np_random.uniform(0.9, 1.1)},
        )


@pytest.mark.slow
def test_an_agent_whose_model_is_wrong_hands_over_a_policy_that_it_has_tried(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(changes, "_THRESHOLD", np.inf)
    spec, env = brl.Spec(brl.Features({"x[0]": float}), 2, 20, (0, 1), 4, action_max_costs=[0, 4]), Mill()
    agent = brl.Agent(spec, 60, cost_limit=8)
    for episode in range(60):
        state, env.wear = env.reset(seed=episode)[0], 1 + 2 * (episode >= 25)
        for _ in range(20):
            state_after, reward, *_, info = env.step(agent.act(state))
            agent.observe(reward, info["cost"], state := state_after)
        if episode == 38:
            assert played(env, agent.policy, 50)[1] <= 1.2 * 8
            assert "no fixed policy has yet kept the cap" in caplog.text
            caplog.clear()
        if episode == 50:
            agent.save(tmp_path / "agent.zip")
            agent = brl.Agent.load(tmp_path / "agent.zip")
    agent.policy.save(tmp_path / "policy.zip")
    reward, cost = played(env, brl.Policy.load(tmp_path / "policy.zip"), 100)
    assert not caplog.text
    assert cost <= 1.2 * 8
    assert reward > 1  # The best earns 2.5.
