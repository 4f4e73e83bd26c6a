"""What every learner must do, and what sets each one apart."""

import contextlib
import dataclasses

import numpy as np
import pytest
from helpers import (
    NAMES,
    ONE_COST,
    SEVERAL_COSTS,
    arms,
    learner_of,
    learners,
    play,
    sample_log,
    settings_for,
    uniform,
)
from scipy.optimize import linprog

import budgetrl as brl
from budgetrl.agent.agent import state_of
from budgetrl.agent.replanning import present_task
from budgetrl.learners.baselines.opt_cmdp import best_in_bounds, log_term, optimistic_estimate
from budgetrl.learners.task import Units
from budgetrl.models.summary import summarise

PACED = learners("paced-model", "paced-q")


@pytest.mark.parametrize("name", NAMES)
def test_built_in_learners_conform(name):
    brl.check_learner(lambda problem: settings_for(name, problem))


@pytest.mark.parametrize("name", NAMES)
def test_a_terminal_state_keeps_no_optimistic_value(name):
    moves = np.array([[[0, 1], [1, 0]], [[0, 1], [0, 1]]])
    problem = brl.Problem.from_arrays(moves, [[0, 0.1], [0, 0]], None, 5, 0, terminal=[False, True])
    run = brl.learn(problem, 2000, cost_limit=1, algorithm=settings_for(name, problem))
    assert brl.evaluate(problem, run.policy).reward == pytest.approx(0.5, abs=0.01)
    assert run.total_reward / 2000 > 0.4


@pytest.mark.parametrize("name", NAMES)
def test_an_unavailable_action_is_never_played_planned_or_bootstrapped_from(name):
    problem = brl.Problem.from_arrays(np.ones((1, 3, 1)), [[-1, 9, -0.5]], None, 3, 0, mask=[[1, 0, 1]])
    run = brl.learn(problem, 1500, cost_limit=1, algorithm=settings_for(name, problem))
    assert run.benchmark == -1.5
    assert run.total_reward <= -1.5 * 1500
    assert brl.evaluate(problem, run.policy).reward == pytest.approx(-1.5, abs=0.02)


@pytest.mark.parametrize("name", learners(*(name for name in SEVERAL_COSTS if name != "ucb-scq"), *ONE_COST))
def test_a_learner_that_needs_a_cap_refuses_to_start_without_one(name):
    with pytest.raises(brl.InputError, match="needs a budget or a cost_limit"):
        brl.learn(arms((1, 1), (0, 0)), 10, algorithm=name)


@pytest.mark.parametrize("name", learners(*ONE_COST))
def test_a_learner_for_one_cost_refuses_several(name):
    with pytest.raises(brl.InputError, match="one capped cost"):
        brl.learn(arms((1, 1, 0), (0, 0, 1)), 10, budget={"c0": 5, "c1": 5}, algorithm=name)


@pytest.mark.parametrize("name", PACED)
@pytest.mark.parametrize("hard", [True, False])
def test_two_binding_costs(name, hard):
    problem, limits = arms((1, 1, 0), (0.8, 0, 1), (0, 0, 0)), {"c0": 0.3, "c1": 0.4}
    assert brl.solve(problem, limits).reward == pytest.approx(0.62)
    caps = {"budget": {"c0": 3000, "c1": 4000}} if hard else {"cost_limit": limits}
    run = brl.learn(problem, 10_000, algorithm=name, **caps)
    assert run.total_reward == pytest.approx(6200, rel=0.02)
    assert (run.total_costs <= np.array([3000, 4000]) * (1 if hard else 1.02)).all()
    assert brl.evaluate(problem, run.policy).costs == pytest.approx([0.3, 0.4], abs=0.04)


@pytest.mark.parametrize("name", [*PACED, *learners("ucb-hcq")])
def test_nothing_is_held_back_when_nothing_costs(name):
    problem = arms((1, 0), (1, 0), horizon=4)
    run = brl.learn(problem, 100, budget=0, algorithm=settings_for(name, problem))
    assert (run.total_reward, run.share, run.total_costs[0]) == (400, 1, 0)


@pytest.mark.parametrize("name", PACED)
@pytest.mark.parametrize("limit", [2, 4, 6])
def test_spending_follows_the_budget_and_is_spread_over_the_run(name, limit):
    problem = brl.problems.load("media-streaming")
    run = brl.learn(problem, 5000, budget=5000 * limit, algorithm=name)
    assert run.share > 0.95
    assert np.interp(2500, run.curve["episode"], run.curve["total_cost"]) == pytest.approx(
        2500 * limit, rel=0.05
    )
    assert brl.evaluate(problem, run.policy).costs[0] == pytest.approx(limit, rel=0.06)


@pytest.mark.parametrize("name", PACED)
@pytest.mark.parametrize(("pay", "charge"), [(1e-3, 1e3), (1e3, 1e-3)])
def test_rescaling_changes_nothing_but_the_units(name, pay, charge):
    rng = np.random.default_rng(0)
    moves, (rewards, costs) = rng.dirichlet(np.ones(5), (5, 3)), rng.random((2, 5, 3))
    runs = [
        brl.learn(
            brl.Problem.from_arrays(moves, rewards * a, costs * b, 6, 0), 500, budget=1200 * b, algorithm=name
        )
        for a, b in ((1, 1), (pay, charge))
    ]
    assert runs[1].total_reward == pytest.approx(runs[0].total_reward * pay, rel=1e-6)
    assert runs[1].total_costs == pytest.approx(runs[0].total_costs * charge, rel=1e-6)


@pytest.mark.parametrize("name", PACED)
def test_a_budget_below_the_cheapest_policy_is_spent_on_the_best_value_for_money(name):
    run = brl.learn(arms((0.1, 0.5), (1, 1), horizon=2), 4000, budget=1000, algorithm=name)
    assert run.stopped == "budget"
    assert run.share > 0.8  # The cheaper action alone would give 0.2.


def beside_a_safe_action(chance_of_free, horizon):
    """The safe action earns 0.2 and costs 0.5. The other earns 1, and costs either nothing or 1."""
    rows = {"action": [0, 1, 1], "probability": [1, chance_of_free, 1 - chance_of_free]}
    rows |= {"state": [0] * 3, "next_state": [0] * 3, "reward": [0.2, 1, 1], "cost": [0.5, 0, 1]}
    return brl.read_problem(rows, horizon, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "horizon", "per_step"),
    [
        ("paced-model", 1, 0.5),
        ("paced-model", 1, 0.45),
        ("paced-model", 4, 0.5),
        ("paced-model", np.inf, 0.5),
        ("paced-q", 1, 0.5),
    ],
)
def test_a_limit_that_the_safe_action_uses_up_does_not_stop_exploring(name, horizon, per_step):
    """The other action is within the limit on average, so the best policy earns 1 per step."""
    length = {"steps": 2000} if horizon == np.inf else {"episodes": 2000 // horizon}
    limit = per_step * (1 if horizon == np.inf else horizon)
    for seed in range(100, 106):
        run = brl.learn(
            beside_a_safe_action(0.7, horizon), cost_limit=limit, algorithm=name, seed=seed, **length
        )
        assert run.total_reward > 0.9 * 2000
        assert run.total_costs[0] <= per_step * 2000


@pytest.mark.slow
def test_exploring_from_a_limit_that_is_used_up_borrows_about_a_hundredth_of_it():
    runs = [
        brl.learn(beside_a_safe_action(0.3, 1), 4000, cost_limit=0.5, seed=seed) for seed in range(100, 106)
    ]
    assert max(run.total_costs[0] for run in runs) < 1.015 * 2000


@pytest.mark.slow
def test_an_action_that_began_badly_is_tried_again():
    """At this seed, swimming on at the far end pays once in its first seven tries."""
    assert brl.learn(brl.problems.load("river-swim"), 10_000, budget=80_000, seed=1).share > 0.95


@pytest.mark.slow
def test_a_long_episode_under_a_tight_budget_does_not_hope_for_an_early_end():
    problem = brl.problems.load("random", states=25, actions=3, horizon=4000, branching=2, seed=2)
    assert brl.learn(problem, 1, budget=0.1965 * 4000).share > 0.88


def test_the_tighter_of_budget_and_limit_sets_the_pace():
    problem = arms((1, 1), (0, 0))
    spent = [
        brl.learn(problem, 4000, budget=b, cost_limit=c).total_costs[0] for b, c in ((800, 0.5), (2000, 0.2))
    ]
    assert spent == pytest.approx([800, 800], rel=0.08)


def test_paced_model_learns_a_time_varying_problem():
    assert brl.learn(brl.problems.load("ad-bidding"), 5000, budget=50_000).share > 0.9


@pytest.mark.slow
def test_a_warm_start_raises_the_share():
    problem = brl.problems.load("frozen-lake")
    shares = [
        [brl.learn(problem, 1000, budget=50, seed=seed, warm_start=log).share for log in (None, logged)]
        for seed in range(12)
        for logged in [sample_log(problem, uniform(problem), 1000, seed)]
    ]
    cold, warm = np.mean(shares, axis=0)
    assert 1 - warm < (1 - cold) / 2


@pytest.mark.slow
def test_eps_greedy_explores_at_its_rate_and_its_price_meets_the_cap():
    run = brl.learn(arms((1, 0), (0, 0)), 20_000, cost_limit=1, algorithm=brl.EpsGreedy(epsilon=0.4))
    assert run.total_reward / 20_000 == pytest.approx(1 - 0.2 / 2, abs=0.01)
    run = brl.learn(arms((1, 1), (0, 0)), 20_000, cost_limit=0.3, algorithm="eps-greedy")
    assert run.total_costs[0] / 20_000 == pytest.approx(0.3, abs=0.02)


@pytest.mark.slow
def test_triple_q_moves_its_queue_and_resets_its_counts_only_between_frames():
    problem = arms((1, 1))
    agent = brl.Agent(problem.spec, 10**5, cost_limit=0.25, algorithm=brl.TripleQ(bonus=0))
    play(agent, problem, 1000)
    assert (learner_of(agent).frame[0], learner_of(agent).visits.sum()) == (0, 1000)
    play(agent, problem, 1)
    # The utility wanted is 0.75, and C was 1 in the first episode and 0 in the other 999.
    assert (learner_of(agent).frame[0], learner_of(agent).visits.sum()) == (pytest.approx(0.749), 1)


@pytest.mark.slow
def test_conrl_plans_with_the_bonus_added_to_reward_and_taken_off_cost():
    problem = arms((1, 1), (0, 0))
    agent = brl.Agent(problem.spec, 200, cost_limit=0.3, algorithm=brl.ConRl(bonus=0.5))
    play(agent, problem, 100)
    dear, free = [1, 0] - 0.5 / np.sqrt(learner_of(agent).counts.visits[0, 0])
    agent.act(0)
    chance = sum(share for share, policy in learner_of(agent).playing() if policy.actions.item() == 0)
    assert chance * dear + (1 - chance) * free == pytest.approx(0.3)


@pytest.mark.slow
def test_opt_cmdp_solves_the_extended_linear_program():
    problem = brl.problems.load("random", states=3, actions=2, horizon=3, seed=4)
    algorithm = brl.OptCmdp(radius_scale=0.01)
    limit = np.mean([plan.costs[0] for plan in brl.frontier(problem, 2)]) - 0.08
    agent = brl.Agent(
        problem.spec,
        10,
        cost_limit=limit,
        algorithm=algorithm,
        warm_start=sample_log(problem, uniform(problem), 300, 0),
    )
    seen, task = summarise(learner_of(agent).counts), present_task(state_of(agent))
    log = log_term(task, algorithm.radius_scale, algorithm.delta)
    model = optimistic_estimate(seen, learner_of(agent).offers, task, log)
    n, p = seen.visits.reshape(6, 1), np.zeros((6, 4))
    p[seen.moves.pair, seen.moves.target] = seen.moves.chance
    radius = np.minimum(1, 2 * np.sqrt(log * p * (1 - p) / n) + 14 * log / (3 * n))

    z = np.eye(3 * 6 * 4).reshape(3, 6, 4, -1)  # The chance of step h, pair, and next state or the end.
    use = z.sum(axis=2, keepdims=True)
    leaving = use.reshape(3, 3, 2, -1).sum(axis=2)
    flow = np.concatenate([leaving[:1], leaving[1:] - z[:-1, :, :3].sum(axis=1)]).reshape(9, -1)
    within = np.concatenate([z - (p + radius)[..., None] * use, (p - radius)[..., None] * use - z]).reshape(
        144, -1
    )
    reward, cost = (np.tile(each.ravel(), 3) @ use.reshape(18, -1) for each in (model.reward, model.cost))
    limit = task.cap / Units.of(task.spec).cost
    best = linprog(-reward, np.vstack([within, cost]), np.append(np.zeros(144), limit), flow, np.eye(9)[0])
    mixture = best_in_bounds(model, seen, limit, log, np.zeros(1))
    assert mixture.prices[0] > 0
    assert mixture.reward == pytest.approx(-best.fun, rel=2e-4)


@pytest.mark.slow
def test_dope_is_safe_in_every_episode_and_still_improves():
    problem = arms((1, 1), (0.2, 0), horizon=2)
    safe = brl.solve(problem, 0.2)
    run = brl.learn(problem, 20_000, cost_limit=1, algorithm=brl.Dope(safe_policy=safe.policy, safe_cost=0.2))
    assert run.curve["strict_violation"][-1] == 0
    assert run.curve["policy_reward"][0] == pytest.approx(safe.reward, abs=0.02)
    assert run.curve["policy_reward"][-1] > safe.reward + 0.3


@pytest.mark.slow
def test_psrl_plans_on_random_draws_and_its_queue_meets_the_cap():
    problem = brl.problems.load("media-streaming")
    log = sample_log(problem, uniform(problem), 5, 0)
    agents = [
        brl.Agent(problem.spec, 9, cost_limit=3, algorithm="psrl", seed=seed, warm_start=log)
        for seed in range(5)
    ]
    for agent in agents:
        agent.act(0)
    assert len({learner_of(agent).plan.lists.tobytes() for agent in agents}) > 1
    assert brl.learn(problem, 3000, cost_limit=3, algorithm="psrl").total_costs[0] / 3000 == pytest.approx(
        3, rel=0.05
    )


class Plain:
    def start(self, task):
        self.spec = task.spec
        return self

    def act(self, step, state, allowed):
        return allowed.argmax()

    def observe(self, *transition):
        pass

    def policy(self):
        return np.broadcast_to(np.eye(3)[0], (self.spec.horizon, 3, 3))


class IgnoresTheMask(Plain):
    def act(self, step, state, allowed):
        return 2


class Unseeded(Plain):
    rng = np.random.default_rng(0)

    def act(self, step, state, allowed):
        return self.rng.choice(np.flatnonzero(allowed))


class Disturbed(Plain):
    def start(self, task):
        self.rng = np.random.default_rng(task.seed)
        return super().start(task)

    act = Unseeded.act

    def policy(self):
        self.rng.random()
        return super().policy()


class WrongShape(Plain):
    def policy(self):
        return np.ones((3, 3)) / 3


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (IgnoresTheMask, "allowed actions"),
        (Unseeded, "one seed"),
        (Disturbed, "changes what"),
        (WrongShape, "shape"),
    ],
)
def test_check_learner_names_the_broken_rule(learner, message):
    brl.check_learner(Plain())
    with pytest.raises(AssertionError, match=message):
        brl.check_learner(learner())


@pytest.mark.parametrize(
    "make",
    [lambda: brl.UcbScq(beta=0.6), lambda: brl.UcbHcq(delta=0), lambda: brl.PacedModel(bonus_scale="1")],
)
def test_bad_settings_are_refused_at_once(make):
    with pytest.raises(brl.InputError, match="must be"):
        make()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ucb-hcq", "eps-greedy", "triple-q", "conrl", "opt-cmdp", "dope", "psrl"])
def test_a_paced_baseline_makes_up_for_early_spending(name):
    """The cap is 0.4 per episode. After 250 forced purchases, the pace is 0.22."""
    problem, spent = arms((0, 0), (0.6, 0.3), (1, 1)), []
    settings = brl.learners.registry.resolve(settings_for(name, problem))
    settings = {"triple-q": brl.TripleQ(eta=0.3, bonus=0.01), "ucb-hcq": brl.UcbHcq(bonus_scale=1e-6)}.get(
        name, settings
    )
    for paced in (False, True):
        agent = brl.Agent(
            problem.spec, 1100, budget=440, algorithm=dataclasses.replace(settings, paced=paced)
        )
        with contextlib.suppress(() if paced else brl.BudgetExhausted):
            for episode in range(900):
                action = agent.act(0, [False, False, True] if episode < 250 else None)
                agent.observe((0, 0.6, 1)[action], (0, 0.3, 1)[action], 0)
        spent.append(agent.spent[0])
    assert np.diff(spent) < -5
