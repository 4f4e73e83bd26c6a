"""The loop, the ledger and the evaluator."""

import contextlib
import signal
from fractions import Fraction

import numpy as np
import pytest
from helpers import NAMES, SEVERAL_COSTS, arms, learner_of, random_arrays, settings_for
from hypothesis import given, settings
from hypothesis import strategies as st

import budgetrl as brl
from budgetrl.accounting.ledger import add_up
from budgetrl.base.streams import Role, draw, stream
from budgetrl.core.request import Outcome
from budgetrl.learners.registry import resolve
from budgetrl.learners.saving import experience_section, learner_section
from budgetrl.learners.task import make_task
from budgetrl.models.counts import Counts, count
from budgetrl.models.summary import summarise
from budgetrl.simulation.environment import STEPS
from budgetrl.simulation.runners import ProblemRunner


def runner_for(problem, algorithm, episodes, budget=None, cost_limit=None, seed=0):
    return ProblemRunner(
        problem,
        make_task(problem.spec, episodes, budget=budget, cost_limit=cost_limit, seed=seed),
        resolve(algorithm),
    )


def saved_form(learner):
    scalars, arrays = learner_section(learner)
    arrays |= experience_section(learner)
    return scalars, {name: array.tolist() for name, array in arrays.items()}


def same_state(one, other):
    return saved_form(one) == saved_form(other)


@pytest.mark.parametrize("name", NAMES)
def test_a_paused_run_equals_an_uninterrupted_one(name):
    problem = brl.problems.load("media-streaming")
    whole, paused = (runner_for(problem, settings_for(name, problem), 120, 500) for _ in "12")
    whole.advance(120)
    for until in (1, 60, 61, 120):
        paused.advance(until)
        paused.policy()
    assert same_state(whole.learner, paused.learner)
    assert whole.measure(120)["total_reward"] == paused.measure(120)["total_reward"] > 0


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("problem", "budget", "limit"),
    [
        (brl.problems.load("frozen-lake", horizon=12), 100, 0.3),
        (brl.problems.load("random", states=4, horizon=6, seed=2), 20, None),
        (brl.problems.load("river-swim", horizon=6), 20, None),
    ],
    ids=["ample", "runs out", "only free actions are left"],
)
def test_the_loop_and_an_agent_agree_on_the_same_samples(name, problem, budget, limit):
    if name == "dope" and problem.name.startswith("random"):
        budget = 1.01 * 80 * brl.frontier(problem, 2)[0].costs[0]
    algorithm, table, rng = settings_for(name, problem), problem._outcomes, stream(3, Role.WORLD)
    runner = runner_for(problem, algorithm, 80, budget, limit, seed=3)
    runner.advance(80)
    agent = brl.Agent(problem.spec, 80, budget=budget, cost_limit=limit, algorithm=algorithm, seed=3)
    with contextlib.suppress(brl.BudgetExhausted):
        for _ in range(80):
            state = int(problem.start.cumsum().searchsorted(draw(rng)))
            for _ in range(problem.horizon):
                low, high = table.first[len(problem.actions) * state + agent.act(state) :][:2]
                row = low + table.probability[low:high].cumsum().searchsorted(draw(rng))
                state = int(table.next_state[row])
                agent.observe(table.reward[row], table.cost[row], state, table.terminated[row])
                if table.terminated[row]:
                    break
    assert (agent.spent, agent.episodes_played) == (runner.measure(80)["total_cost"], runner.played)
    assert np.array_equal(agent.policy.probabilities(), runner.policy().probabilities())
    assert same_state(runner.learner, learner_of(agent))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [brl.UcbScq(price=0.1, bonus_scale=1e-4), brl.UcbHcq(bonus_scale=1e-4)])
def test_a_loop_that_is_compiled_for_its_problem_plays_as_the_general_one(algorithm, monkeypatch):
    for name, options in (
        ("river-swim", {}),
        ("frozen-lake", {}),
        ("random", {"states": 12, "branching": 11}),
    ):
        problem, runs = brl.problems.load(name, **options), []
        for long_run in (10**9, 0):
            monkeypatch.setattr("budgetrl.simulation.runners._LONG_RUN", long_run)
            runs.append(brl.learn(problem, 2000, budget=300, algorithm=algorithm))
        general, specialised = runs
        np.testing.assert_equal(specialised.curve, general.curve)
        assert np.array_equal(specialised.policy.probabilities(), general.policy.probabilities())


@pytest.mark.parametrize("outcomes", [1, 2, 6, 7, 30])
def test_outcomes_come_with_their_probabilities_however_many_there_are(outcomes):
    chances, rewards = np.arange(1, outcomes + 1) / sum(range(outcomes + 1)), np.arange(outcomes) / 30
    moves = np.tile(chances, (outcomes, 1, 1))
    problem = brl.Problem.from_arrays(
        moves, np.tile(rewards, (outcomes, 1, 1)), np.ones((outcomes, 1)), 10, 0
    )
    run = brl.learn(problem, 2000, budget=20_000)
    assert run.total_reward / run.steps == pytest.approx(chances @ rewards, rel=0.015)


@given(st.floats(0, 1e12), st.floats(0, 1e12))
def test_sums_are_never_rounded_down(a, b):
    assert 0 <= Fraction(add_up(a, b)) - Fraction(a) - Fraction(b) <= Fraction(a + b) / 10**15


class Spendthrift:
    """Takes any allowed action, and keeps an exact total."""

    def start(self, task):
        self.spec, self.rng, self.spent = task.spec, np.random.default_rng(task.seed), 0
        return self

    def act(self, step, state, allowed):
        return self.rng.choice(np.flatnonzero(allowed))

    def observe(self, step, state, action, reward, cost, next_state, terminated):
        self.spent = self.spent + np.array([Fraction(each) for each in cost])

    def policy(self):
        shape = (self.spec.horizon, *self.spec.mask.shape[-2:])
        return np.broadcast_to(self.spec.mask / self.spec.mask.sum(axis=-1, keepdims=True), shape)


@pytest.mark.slow
@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 3), st.sampled_from([*SEVERAL_COSTS, None]), st.floats(0, 12))
def test_no_run_spends_more_than_its_budget(seed, costs, name, most):
    arrays = random_arrays(seed, costs)
    arrays["costs"] = {key: cost * 0.3 for key, cost in arrays["costs"].items()}
    problem = brl.Problem.from_arrays(**arrays)
    budget = {key: most / (1 + i) for i, key in enumerate(problem.cost_names)}
    algorithm = Spendthrift() if name is None else settings_for(name, problem)
    run = brl.learn(problem, 30, budget=budget, algorithm=algorithm, seed=seed)
    assert (run.total_costs <= list(budget.values())).all()
    if name is None:
        assert (algorithm.spent <= run.total_costs).all()


def test_the_run_stops_mid_episode_and_says_so():
    run = brl.learn(arms((1, 1), horizon=10), 5, budget=23)
    assert (run.stopped, run.steps, run.episodes_played, run.total_costs[0], run.share) == (
        "budget",
        23,
        3,
        23,
        1,
    )


def test_free_actions_stay_open_when_the_money_is_gone():
    run = brl.learn(arms((1, 1), (0.5, 0), horizon=3), 50, budget=2, algorithm=brl.UcbScq(price=0))
    assert (run.stopped, run.steps, run.total_reward) == (None, 150, 2 + 148 * 0.5)


def test_quitting_a_task_of_negative_rewards_gains_nothing():
    run = brl.learn(arms((-1, 1), (-3, 2), horizon=2), 100, budget=101, algorithm=brl.UcbScq(price=1))
    assert run.benchmark == pytest.approx(0.505 * -2 + 0.495 * -6)
    assert run.share is None
    assert run.total_reward <= 100 * run.benchmark
    assert run.curve["regret"][-1] == pytest.approx(100 * run.benchmark - run.total_reward)


def test_regret_estimates_agree_with_exact_evaluation_of_every_episode():
    problem, episodes, limit, price = brl.problems.load("media-streaming", horizon=5), 150, 0.6, 0.2
    corners = brl.frontier(problem)
    best = [brl.solve(problem, limit).reward, corners[-1].reward, -corners[0].costs[0]]
    best.append(max(plan.reward - price * plan.costs[0] for plan in corners))
    errors, stricts = [], []
    for seed in range(30):
        algorithm = brl.UcbScq(price=price, bonus_scale=1e-3)
        runner, totals, strict = runner_for(problem, algorithm, episodes, None, limit, seed), np.zeros(4), 0
        for episode in range(episodes):
            exact = brl.evaluate(problem, runner.policy())
            totals += [exact.reward, exact.reward, -exact.costs[0], exact.reward - price * exact.costs[0]]
            strict += max(exact.costs[0] - limit, 0)
            runner.advance(episode + 1)
        curve = brl.learn(problem, episodes, cost_limit=limit, algorithm=algorithm, seed=seed).curve
        estimates = [curve[name][-1] for name in ("regret", "reward_regret", "cost_regret", "priced_regret")]
        errors.append(estimates - (episodes * np.array(best) - totals))
        stricts.append((curve["strict_violation"][-1], strict))
    assert (abs(np.mean(errors, axis=0)) < 3 * np.std(errors, axis=0) / 30**0.5).all()
    assert np.std(errors, axis=0).max() < 10
    estimated, exact = np.mean(stricts, axis=0)
    assert estimated == pytest.approx(exact, rel=0.1)


def test_the_curve_is_bounded_and_runs_follow_their_seed():
    problem, algorithm = brl.problems.load("river-swim"), brl.UcbScq(price=0.1, bonus_scale=1e-4)
    runs = [brl.learn(problem, 50_000, algorithm=algorithm, seed=seed) for seed in (1, 1, 2)]
    assert runs[0].total_reward == runs[1].total_reward != runs[2].total_reward
    assert {len(column) for column in runs[0].curve.values()} <= set(range(50, 101))
    assert runs[0].curve["episode"][-1] == 50_000


def test_counters_survive_ten_billion_steps():
    runner = runner_for(arms((1, 1)), brl.UcbScq(price=0), 2 * 10**10, budget=10**10 + 5)
    for counter in (
        runner.learner.visits,
        runner._env.visits,
        runner._env.earned,
        runner._actor.books.ledger.spent,
    ):
        counter[...] = 10**10
    runner._actor.books.pace.clock[0] = runner._env.tally[STEPS] = 10**10
    assert not runner.advance(10**10 + 100)
    last = runner.measure(runner.played)
    assert (
        last["steps"]
        == last["total_reward"]
        == last["total_cost"][0]
        == runner.learner.visits.item()
        == 10**10 + 5
    )


def test_ctrl_c_keeps_what_was_learned():
    problem, algorithm = brl.problems.load("river-swim"), brl.UcbScq(price=0, bonus_scale=1e-4)
    brl.learn(problem, 10**6, algorithm=algorithm)  # A long run has a loop of its own to compile.
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 1.5)
    try:
        run = brl.learn(problem, 10**12, algorithm=algorithm)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert run.stopped == "interrupted"
    assert run.curve["episode"][-1] == run.episodes_played == run.steps / 20
    assert brl.evaluate(problem, run.policy).reward > 1.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0, "budget": 1}, "episodes must be at least 1"),
        ({"episodes": 5, "budget": -1}, "budget must be at least 0"),
        ({"episodes": 5, "budget": float("nan")}, "finite"),
        ({"episodes": 5, "budget": {"fuel": 1}}, "unknown cost"),
        ({"episodes": 5, "budget": 1, "algorithm": "paced"}, "Did you mean 'paced-q'"),
        ({"episodes": 5, "budget": 1, "algorithm": brl.PacedQ}, "an object such as"),
        ({"episodes": 5, "algorithm": "ucb-scq"}, "needs a price"),
        ({"episodes": 5, "budget": 1, "horizon": 3}, "only for an environment"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(brl.InputError, match=message):
        brl.learn(arms((1, 1), (0, 0)), **arguments)


def test_counting_into_full_storage_writes_nothing_out_of_bounds():
    """In Python, NumPy checks every index that a kernel would not."""
    counts = Counts.empty(brl.Spec(100, 1, 2, (0, 1), 1), np.inf)
    for reached in range(100):
        count(counts, Outcome(0, 0, 0, 1.0, np.zeros(1), reached, False, True, -1, np.zeros(0)), 1.0)
    assert counts.moves_used[0] == len(counts.moves) < 100
    assert summarise(counts).moves.chance.sum() == pytest.approx(1)


def test_storage_grows_so_that_no_outcome_is_lost():
    agent = brl.Agent(brl.Spec(300, 1, 2, (0, 1), 1), 300, budget=300)
    for key in range(300):
        agent.act(0, episode=key)
    for key in range(300):
        agent.observe(0, 0, key, episode=key)
    assert summarise(learner_of(agent).counts).moves.target.tolist() == list(range(300))


@pytest.mark.slow
def test_violations_count_only_what_the_budget_allowed():
    run = brl.learn(brl.problems.load("obstacle-grid"), 2000, budget=4000, algorithm="opt-cmdp")
    assert 0 < run.curve["strict_violation"][-1] < run.total_costs[0]
    assert run.curve["policy_cost"][-1] == pytest.approx(0, abs=0.1)


def test_a_built_in_problem_is_scored_against_its_exact_optimum():
    problem = brl.problems.load("maintenance", horizon=8, points=12)
    run = brl.learn(problem, 40, budget=40)
    best, learned = brl.solve(problem, 1), brl.evaluate(problem, run.policy)
    assert run.benchmark == pytest.approx(best.reward, rel=1e-3)
    assert run.total_costs[0] <= 40
    assert learned.reward - best.prices @ (learned.costs - 1) == pytest.approx(best.reward, rel=0.03)
