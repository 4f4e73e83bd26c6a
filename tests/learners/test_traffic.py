"""Learning where feedback is late, episodes overlap or are long, bounds are loose and the world changes."""

import itertools
import threading
from collections import deque

import generators as traffic
import numpy as np
import pytest
from helpers import arms, learner_of, learners, play, settings_for

import budgetrl as brl
from budgetrl.learners.paced_model import learner as model_based

pytestmark = pytest.mark.slow

SKIP_OR_BUY = brl.Spec(1, 2, 1, (0, 1), 1.0, action_max_costs=[0, 1])


def bandit(*rows):
    """From (action, probability, reward, cost)."""
    columns = dict(zip(["action", "probability", "reward", "cost"], zip(*rows, strict=True), strict=True))
    return brl.read_problem({"state": [0] * len(rows), "next_state": [0] * len(rows), **columns}, horizon=1)


@pytest.mark.parametrize("name", learners("paced-model", "paced-q"))
def test_late_outcomes_leave_the_spending_even(name):
    agent, pending, bought = brl.Agent(SKIP_OR_BUY, 20_000, budget=5000, algorithm=name), deque(), []
    for request in range(22_000):
        if request < 20_000:
            bought.append(agent.act(0, episode=request))
            pending.append(request)
        if request >= 2000:
            key = pending.popleft()
            agent.observe(bought[key], bought[key], 0, episode=key)
    if name == "paced-model":
        assert np.reshape(bought, (10, -1)).sum(axis=1) == pytest.approx([500] * 10, rel=0.15)
    assert 4900 <= agent.spent[0] <= 5000


def test_a_cohort_learns_from_its_first_steps():
    agent, right = brl.Agent(brl.Spec(1, 3, 50, (0, 1), 1.0), 200, budget=10**5), []
    for _ in range(50):
        actions = [agent.act(0, episode=key) for key in range(200)]
        for key, action in enumerate(actions):
            agent.observe(action == 2, 0, 0, episode=key)
        right.append(actions.count(2) / 200)
    assert min(right[2:]) > 0.95


def test_a_crowd_does_not_stake_the_budget_on_one_of_several_unknown_actions():
    agent = brl.Agent(brl.Spec(2, 4, 2, (0, 1), 1.0, action_max_costs=[[0] * 4, [1] * 4]), 10_000, budget=200)
    for key in range(400):
        agent.act(0, episode=key)
    for key in range(400):
        agent.observe(0, 0, 1, episode=key)
    assert np.bincount([agent.act(1, episode=key) for key in range(196)]).max() <= 51


@pytest.mark.parametrize("seed", range(4))
def test_the_last_cohort_keeps_enough_money_to_finish(seed):
    """One in ten who enter a pass has an accident there. The others are paid on the far side."""
    rows = [("home", "stay", "home", 1, 0, 0), ("home", "enter", "pass", 1, 0, 0)]
    rows += [("pass", "enter", "far", 0.9, 0, 0), ("pass", "enter", "lost", 0.1, 0, 1)]
    rows += [("far", "stay", "far", 1, 1, 0), ("lost", "stay", "lost", 1, 0, 0)]
    names = "state", "action", "next_state", "probability", "reward", "cost"
    problem = brl.read_problem(dict(zip(names, zip(*rows, strict=True), strict=True)), 3, "home")
    agent = brl.Agent(traffic.spec_of(problem), 4000, budget=200, seed=seed)
    traffic.drive(agent, traffic.World(problem, seed), 4000, at_once=1000, cohorts=True)
    assert (agent.episodes_played, agent.open_episodes) == (4000, {})
    assert 170 < agent.spent[0] < 200


def test_bidding_with_many_days_open():
    problem = brl.problems.load("ad-bidding")
    best = 2000 * brl.solve(problem, 10).reward
    agents = [brl.Agent(traffic.spec_of(problem), 2000, budget=20_000) for _ in "12"]
    assert traffic.drive(agents[0], traffic.World(problem, 0), 2000, at_once=100, cohorts=True) / best > 0.85
    traffic.drive(agents[1], traffic.World(problem, 0), 2000, at_once=2000, cohorts=True)
    assert agents[1].spent[0] > 19_000


def test_one_long_episode_learns_as_many_short_ones_do():
    long, short = (
        np.mean([brl.learn(problem, episodes, budget=4000, seed=seed).share for seed in range(3)])
        for episodes in (1, 100)
        for problem in [brl.problems.load("river-swim", horizon=10_000 // episodes)]
    )
    assert long > max(0.92, short - 0.06)


@pytest.mark.parametrize(
    "bounds",
    [{"reward_range": (0, 2)}, {"reward_range": (0, 10)}, {"max_cost": 10, "action_max_costs": None}],
)
def test_loose_bounds_cost_little(bounds):
    lake = brl.problems.load("frozen-lake")
    lake.spec = traffic.spec_of(lake, **bounds)
    assert np.mean([brl.learn(lake, 10_000, budget=500, seed=seed).share for seed in range(4)]) > 0.87


@pytest.mark.parametrize("offered", [lambda k: k % 10 < 3, lambda k: k < 1000], ids=["30%", "withdrawn"])
def test_the_plan_follows_what_is_on_offer(offered):
    spec, earned = brl.Spec(1, 3, 1, (0, 1), 1.0, action_max_costs=[0, 1, 1]), []
    agent = brl.Agent(spec, 10_000, budget=5000)
    for request in range(10_000):
        action = agent.act(0, [1, 1, offered(request)])
        agent.observe([0, 0.5, 1][action], action > 0, 0)
        earned.append([0, 0.5, 1][action])
    best = sum(map(offered, range(10_000)))
    assert sum(earned) > 0.98 * (best + 0.5 * (5000 - best) - (250 if best == 1000 else 0))
    assert agent.spent[0] > 4980
    assert np.count_nonzero(earned[5000:7500]) == pytest.approx(1250, rel=0.12)


def choices_between(rates, requests, seed=0, **options):
    """`rates(request)` gives each offer's chance of a sale. Returns the agent and its choices."""
    agent = brl.Agent(brl.Spec(1, 2, 1, (0, 1), 1.0), requests, cost_limit=1, seed=seed, **options)
    chosen = []
    for request, luck in enumerate(np.random.default_rng(seed).random(requests)):
        chosen.append(agent.act(0))
        agent.observe(luck < rates(request)[chosen[-1]], 0, 0)
    return agent, np.array(chosen)


@pytest.mark.parametrize("rates", [(0.6, 0.3), (0.15, 0.05)])
def test_a_swap_is_noticed_with_no_setting(rates):
    for seed in range(3):
        _, chosen = choices_between(lambda k: rates if k < 5000 else rates[::-1], 10_000, seed)
        assert chosen[3000:5000].mean() < 0.1
        assert chosen[7000:].mean() > 0.9


def test_a_world_that_stands_still_raises_no_alarm():
    for name, limit in [("inventory", 3.5), ("frozen-lake", 0.05), ("ad-bidding", 10), ("random", 4)]:
        assert brl.learn(brl.problems.load(name), 20_000, cost_limit=limit).details["changes_noticed"] == 0


def test_sales_that_are_reported_before_failures_are_no_change():
    agent, rng = brl.Agent(brl.Spec(1, 2, 1, (0, 1), 1.0), 20_000, cost_limit=1), np.random.default_rng(0)
    for _day in range(20):
        sold = [rng.random() < (0.2, 0.4)[agent.act(0, episode=key)] for key in range(1000)]
        for key in np.argsort(sold)[::-1].tolist():
            agent.observe(sold[key], 0, 0, episode=key)
    assert learner_of(agent).details()["changes_noticed"] == 0
    assert agent.policy.act(0, 0) == 1


def test_a_change_in_where_actions_lead_is_noticed():
    agent, state, earned = brl.Agent(brl.Spec(2, 2, 10, (0, 1), 1.0), 400, cost_limit=1), 0, []
    for step in range(4000):
        reached = int(agent.act(state) == (step < 2000))
        agent.observe(state, 0, reached)
        earned.append(state := reached)
    assert np.reshape(earned[2500:], (-1, 10))[:, :-1].mean() > 0.97


def test_half_life_follows_an_offer_that_slowly_gets_better():
    def rates(request):
        return 0.5, 0.1 + 0.8 * request / 20_000

    assert choices_between(rates, 20_000, half_life=1500)[1][15_000:].mean() > 0.85
    assert choices_between(rates, 20_000)[1][12_000:15_000].mean() < 0.5


def test_a_sample_counts_half_after_a_half_life():
    agent = brl.Agent(brl.Spec(1, 1, 1, (0, 1), 1.0), 10, cost_limit=1, half_life=3)
    rewards = np.random.default_rng(0).random(1000)  # Enough for the weights to be scaled back several times.
    for reward in rewards:
        agent.act(0), agent.observe(reward, 0, 0)
    expected = np.average(rewards, weights=0.5 ** (np.arange(1000)[::-1] / 3))
    assert learner_of(agent).counts.payoffs[0, 0, 0, 0, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"), [({"algorithm": "paced-q"}, "use paced-model"), ({"half_life": 0}, "above 0")]
)
def test_a_half_life_that_cannot_be_followed_is_refused(options, message):
    with pytest.raises(brl.InputError, match=message):
        brl.learn(arms((1, 1), (0, 0)), 10, budget=5, **{"half_life": 5, **options})


@pytest.mark.parametrize("shift", [1e4, -1e4])
def test_adding_to_every_reward_changes_no_policy(shift):
    rng = np.random.default_rng(0)
    moves, (rewards, costs) = rng.dirichlet(np.ones(5), (5, 3)), rng.random((2, 5, 3)) * [[[1]], [[1]]]
    costs[:, 0] = 0
    plain, shifted = (brl.Problem.from_arrays(moves, rewards + each, costs, 6, 0) for each in (0, shift))
    values = [brl.evaluate(plain, brl.learn(each, 2000, budget=1200).policy) for each in (plain, shifted)]
    assert values[1].reward == pytest.approx(values[0].reward, rel=0.005)
    assert values[1].costs == pytest.approx([0.6], rel=0.03)


def test_a_rare_jackpot_is_not_written_off():
    problem = bandit((0, 0.01, 100, 0), (0, 0.99, 0, 0), (1, 1, 0.4, 0))
    shares = [brl.learn(problem, 10_000, budget=1, seed=seed).share for seed in range(40)]
    # The arm gets about 500 tries, and 0.99 ** 500 is 0.7%.
    assert sum(share < 0.5 for share in shares) <= 1


def test_spending_is_even_where_nearly_every_state_is_new():
    spec = brl.Spec(5000, 2, 1, (0, 1), 1.0, action_max_costs=[0, 1])
    agent, rng = brl.Agent(spec, 600, budget=180), np.random.default_rng(0)
    for state in rng.integers(5000, size=300).tolist():
        paid = agent.act(state)
        agent.observe(0.5 * (rng.random() + paid), paid, state)
    assert agent.spent[0] == pytest.approx(90, abs=20)


def test_plans_stay_few_when_states_are_many(monkeypatch):
    plans, plan = itertools.count(), model_based.plan_to_learn
    monkeypatch.setattr(model_based, "plan_to_learn", lambda *given: (next(plans), plan(*given))[1])
    agent = brl.Agent(brl.Spec(10**5, 2, 1, (0, 1), 1.0, action_max_costs=[0, 1]), 10**5, budget=30_000)
    for state in np.random.default_rng(0).integers(10**5, size=5000).tolist():
        action = agent.act(state)
        agent.observe(action, action, state)
    assert next(plans) < 70
    assert agent.spent[0] == pytest.approx(1500, rel=0.15)


@pytest.mark.parametrize("name", learners("paced-q", "paced-model"))
def test_abandoned_episodes_keep_to_the_limit(name):
    spec = brl.Spec(1, 2, 10, (0, 1), 1.0, action_max_costs=[0, 1])
    agent = brl.Agent(spec, 4000, cost_limit=0.5, algorithm=name)
    for _ in range(4000):
        for _ in range(2):
            action = agent.act(0)
            agent.observe(action, action, 0)
        agent.abandon()
    assert agent.spent[0] / 4000 == pytest.approx(0.5, rel=0.06)


@pytest.mark.parametrize("name", learners("opt-cmdp", "dope", "conrl", "paced-model"))
def test_a_new_limit_is_followed_at_once(name):
    problem = arms((1, 1), (0, 0))
    agent = brl.Agent(problem.spec, 10_000, cost_limit=0.8, algorithm=settings_for(name, problem))
    play(agent, problem, 1100)
    agent.adjust(cost_limit=0.1)
    assert sum(row[5] for row in play(agent, problem, 500)) < 80


def test_an_empty_adjust_changes_nothing():
    problem = arms((1, 1), (0, 0))
    agents = [brl.Agent(problem.spec, 400, cost_limit=0.5, algorithm="psrl") for _ in "12"]
    assert play(agents[0], problem, 100) == play(agents[1], problem, 100)
    agents[0].adjust(), agents[0].adjust(cost_limit=0.5)
    assert play(agents[0], problem, 100) == play(agents[1], problem, 100)


def test_no_call_waits_for_a_plan_in_the_background(monkeypatch, tmp_path):
    agent = brl.Agent(SKIP_OR_BUY, 2000, budget=500, background=True, journal=tmp_path / "j")
    may_plan, plan, planners = threading.Event(), model_based.plan_to_learn, []

    def held_up(*given):
        planners.append(threading.current_thread())
        assert may_plan.wait(60)
        return plan(*given)

    def serve(requests):
        for _ in range(requests):
            action = agent.act(0)
            agent.observe(action, action, 0)
            if may_plan.is_set():
                planners[-1].join()

    monkeypatch.setattr(model_based, "plan_to_learn", held_up)
    serve(100)
    assert len(planners) == 1
    may_plan.set()
    serve(900)
    assert threading.current_thread() not in planners
    assert agent.spent[0] == pytest.approx(250, rel=0.15)
    agent.close()
    with brl.Agent.resume(tmp_path / "j") as resumed:
        assert resumed.spent == agent.spent
        assert (resumed.policy.probabilities() == agent.policy.probabilities()).all()


def test_a_plan_that_fails_in_the_background_is_raised_and_made_again(monkeypatch):
    agent, plan = brl.Agent(SKIP_OR_BUY, 2000, budget=500, background=True), model_based.plan_to_learn

    def serve():
        for _ in range(10):
            action = agent.act(0)
            agent.observe(action, action, 0)
            [thread.join() for thread in threading.enumerate() if thread.name == "budgetrl background"]

    monkeypatch.setattr(model_based, "plan_to_learn", lambda *given: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        serve()
    monkeypatch.setattr(model_based, "plan_to_learn", plan)
    serve()
    assert learner_of(agent).plan.made_at > 5


@pytest.mark.parametrize(
    ("condition", "floor"),
    [
        ("late_feedback", 0.96),
        ("cohorts", 0.94),
        ("one_long_episode", 0.9),
        ("flickering_masks", 0.97),
        ("withdrawn_action", 0.97),
        ("abrupt_change", 0.96),
    ],
)
def test_a_random_problem_under_each_condition(condition, floor):
    problem = brl.problems.load("random", states=8, actions=3, horizon=6, seed=3)
    limit = np.mean([plan.costs[0] for plan in brl.frontier(problem, 2)])
    assert floor < traffic.CONDITIONS[condition](problem, limit, 2000, 0) < 1.02
