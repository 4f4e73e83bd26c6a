"""The thesis's algorithms against their pseudocode, and its lemmas against the running code."""

import math

import numpy as np
import pytest
from helpers import arms, learner_of, learners, play
from hypothesis import given, settings
from hypothesis import strategies as st
from transcriptions import Hcq, Scq

import budgetrl as brl
from budgetrl.learners.task import make_task
from budgetrl.learners.thesis.formulas import step_size
from budgetrl.simulation.runners import ProblemRunner


def unit_problem(seed, states=3, actions=3, horizon=4):
    """Rewards and costs span exactly [0, 1] and have no ties. Returns the problem and its arrays."""
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet(np.ones(states), (states, actions))
    rewards, costs = rng.random((2, states, actions, states))
    rewards, costs = ((each - each.min()) / np.ptp(each) for each in (rewards, costs))
    return brl.Problem.from_arrays(moves, rewards, costs, horizon, 0), moves, rewards, costs


@pytest.mark.parametrize("steps", [{}, {"beta": 0.5}, {"beta": 0.2, "omega": 0.7}])
@pytest.mark.parametrize("scale", [1, 1e-3])
@pytest.mark.parametrize("name", learners("ucb-scq", "ucb-hcq"))
@pytest.mark.parametrize(
    "problem", [unit_problem(0)[0], brl.problems.load("frozen-lake", horizon=8)], ids=["random", "lake"]
)
def test_learners_match_the_pseudocode_step_for_step(problem, name, scale, steps):
    episodes, allowance = 300, 0.05 if len(problem.states) > 3 else 1.1
    if name == "ucb-scq":
        ours, plain = (
            brl.UcbScq(price=0.7, bonus_scale=scale, **steps),
            Scq(problem, episodes, 0.7, scale=scale, **steps),
        )
    else:
        ours, plain = (
            brl.UcbHcq(bonus_scale=scale, **steps),
            Hcq(problem, episodes, allowance, scale=scale, **steps),
        )
    agent = brl.Agent(problem.spec, episodes, cost_limit=allowance, algorithm=ours)
    for _, step, state, action, *outcome in play(agent, problem, episodes):
        assert plain.act(step, state) == action
        plain.observe(step, state, action, *outcome)
    learner = learner_of(agent)
    pairs = [(learner.f, plain.F)] if name == "ucb-scq" else [(learner.q, plain.Q), (learner.p[0], plain.P)]
    for table, expected in pairs:
        assert [table[key] for key in expected] == pytest.approx(list(expected.values()), abs=1e-9)
    if name == "ucb-hcq":
        assert learner.details()["empty_sets"] == plain.empty_sets


def test_scq_with_a_small_bonus_reaches_the_priced_optimum_of_frozen_lake():
    problem = brl.problems.load("frozen-lake")
    value = brl.evaluate(
        problem, brl.learn(problem, 10**6, algorithm=brl.UcbScq(price=1, bonus_scale=1e-4)).policy
    )
    assert value.reward - value.costs[0] == pytest.approx(0.263159, rel=0.02)


def test_hcq_spends_far_more_than_its_allowance_and_runs_dry():
    problem = arms((1, 1), (0.6, 0.2), horizon=10)
    run = brl.learn(problem, 10_000, budget=20_000, algorithm=brl.UcbHcq(bonus_scale=1e-4))
    assert run.benchmark == pytest.approx(6)
    assert run.policy.probabilities()[:, 0, 0].tolist() == [0] * 4 + [1] * 6
    assert (run.stopped, round(run.episodes_played / 10_000, 2), round(run.share, 2)) == (
        "budget",
        0.29,
        0.41,
    )
    assert 0 < run.details["stable_time"] < run.episodes_played


def test_hcq_loses_optimism_once_an_action_is_infeasible():
    problem = arms((0, 0), (1, 1), horizon=2)
    runner = ProblemRunner(problem, make_task(problem.spec, 10_000, cost_limit=0.5), brl.UcbHcq())
    best = np.array([[[1, 2]], [[0, 1]]])
    runner.advance(1000)
    assert (runner.learner.q >= best).all()
    runner.advance(10_000)
    assert (runner.learner.q < best).any()


def test_random_ties_follow_the_seed():
    problem, algorithm = arms((0, 0), (0.5, 0), (1, 0)), brl.UcbScq(price=0, random_ties=True)
    firsts = [brl.Agent(problem.spec, 5, algorithm=algorithm, seed=seed).act(0) for seed in range(90)]
    assert min(np.bincount(firsts)) > 15


def weights(t, horizon):
    """α_t^0 and α_t^1 to α_t^t."""
    alphas = np.array([1.0, *(step_size(i, 1 / (2 * horizon), 1) for i in range(1, t + 1))])
    return alphas * np.append(np.cumprod(1 - alphas[:0:-1])[::-1], 1)


horizons, visits = st.integers(1, 50), st.integers(1, 2000)


@given(horizons, visits)
def test_lemmas_b1_to_b3(horizon, t):
    first, *rest = weights(t, horizon)
    assert weights(0, horizon).tolist() == [1]
    assert (first, sum(rest)) == pytest.approx((0, 1), abs=1e-9)
    assert 1 - 1e-9 <= math.sqrt(t) * (rest / np.sqrt(np.arange(1, t + 1))).sum() <= 2
    assert max(max(rest), np.square(rest).sum()) <= 2 * horizon / t


@given(horizons, st.integers(1, 200))
def test_lemma_b4(horizon, i):
    alphas = np.array([step_size(t, 1 / (2 * horizon), 1) for t in range(i, i + 501)])
    terms = alphas[0] * np.append(1, np.cumprod(1 - alphas[1:]))
    # The series converges slowly, but its tail telescopes.
    remainder = terms[-1] * (i + 500) / (2 * horizon - 1)
    assert terms.sum() + remainder == pytest.approx(1 + 1 / (2 * horizon - 1))


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from(["f", "q", "p"]))
def test_lemmas_41_and_51(seed, table):
    """A table is a weighted sum of targets (4.1), and its error of noise, later errors and bonuses (5.1)."""
    (problem, moves, rewards, costs), horizon, episodes = unit_problem(seed, 2, 2, 3), 3, 40
    algorithm = brl.UcbScq(price=0.5, bonus_scale=0.01) if table == "f" else brl.UcbHcq(bonus_scale=0.01)
    agent = brl.Agent(problem.spec, episodes, cost_limit=1.5, algorithm=algorithm)
    learner, plain = learner_of(agent), Scq(problem, episodes, 0, scale=0.01)
    payoff, factor, sign, start = {
        "f": (rewards - 0.5 * costs, 8 * 9, 1, horizon),
        "q": (rewards, 2 * 9, 1, horizon),
        "p": (costs, 2 * 1.5**2, -1, 0),
    }[table]
    names = {"f": "fw", "q": "qv", "p": "pc"}[table]
    pairs, states = (getattr(learner, name)[0] if table == "p" else getattr(learner, name) for name in names)
    best_pairs, best_states = np.zeros(pairs.shape), np.zeros(states.shape)
    for h in reversed(range(horizon)):
        best_pairs[h] = (moves * (payoff + best_states[h + 1])).sum(axis=2)
        best_states[h] = sign * (sign * best_pairs[h]).max(axis=1)

    seen = {key: [] for key in np.ndindex(pairs.shape)}
    for episode in range(episodes):
        before = states.copy()
        for _, h, s, a, _, _, reached, _ in play(agent, problem, 1, seed + episode):
            seen[h, s, a].append((reached, before[h + 1, reached]))
    for (h, s, a), samples in seen.items():
        first, *rest = weights(len(samples), horizon)
        reached, later = np.array([each[0] for each in samples], int), np.array([each[1] for each in samples])
        bonuses = sign * np.array([plain.bonus(factor, i + 1) for i in range(len(samples))])
        assert pairs[h, s, a] == pytest.approx(
            first * start + rest @ (payoff[s, a, reached] + later + bonuses)
        )
        noise = (payoff[s, a] + best_states[h + 1])[reached] - best_pairs[h, s, a]
        error = first * (start - best_pairs[h, s, a]) + rest @ (
            noise + later - best_states[h + 1, reached] + bonuses
        )
        assert pairs[h, s, a] - best_pairs[h, s, a] == pytest.approx(error)
