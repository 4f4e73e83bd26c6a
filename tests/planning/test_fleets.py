"""Fleets, solved and learned."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

import budgetrl as brl
from budgetrl.cli import main


def random_fleet(seed):
    """Two costs. The first action is free, and always available."""
    rng = np.random.default_rng(seed)
    states, actions, horizon = rng.integers(2, 6), rng.integers(2, 4), int(rng.integers(1, 6))
    moves, rewards = (
        rng.dirichlet(np.full(states, 0.4), (states, actions)),
        rng.normal(size=(states, actions)),
    )
    costs = rng.integers(1, 4, (2, states, actions)) * (np.arange(actions) > 0)
    mask = (rng.random((states, actions)) < 0.8) | (np.arange(actions) == 0)
    units, capacity, ends = (
        rng.integers(0, 40, states) + 1,
        rng.integers(0, 40, (2, horizon)),
        rng.normal(size=states),
    )
    problem = brl.Problem.from_arrays(
        moves, rewards, dict(zip("ab", costs, strict=True)), horizon, 0, mask, terminal_reward=ends
    )
    return problem, (moves, rewards, costs, mask, ends), units, capacity


def bound(moves, rewards, costs, mask, ends, units, capacity, discount=1.0):
    states, actions, horizon = *rewards.shape, capacity.shape[1]
    gains = np.tile(rewards, (horizon, 1, 1))
    gains[-1] += moves @ ends
    balance = np.kron(np.eye(horizon * states), np.ones(actions)) - np.kron(
        np.eye(horizon, k=-1), moves.reshape(-1, states).T
    )
    uses = np.vstack([np.kron(np.eye(horizon), each.ravel()) for each in costs])
    gains *= discount ** np.arange(horizon)[:, None, None]
    supply, bounds = (
        np.pad(units, (0, (horizon - 1) * states)),
        [(0, None if each else 0) for each in np.tile(mask.ravel(), horizon)],
    )
    return -linprog(-gains.ravel(), uses, capacity.ravel(), balance, supply, bounds, method="highs-ds").fun


def moved(moves, states, actions, rng):
    return (
        (moves[states, actions].cumsum(axis=1) < rng.random((len(states), 1)))
        .sum(axis=1)
        .clip(max=len(moves) - 1)
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_bound_and_its_prices_are_those_of_a_linear_program(seed):
    problem, arrays, units, capacity = random_fleet(seed)
    capacity, discount = capacity + np.random.default_rng(seed).random(capacity.shape), 1 - seed % 2 / 5
    plan = brl.solve(
        problem, units=units, step_budget=dict(zip("ab", capacity, strict=True)), discount=discount
    )
    assert plan.reward == pytest.approx(best := bound(*arrays, units, capacity, discount), rel=1e-8)
    for place in np.ndindex(capacity.shape):
        (more := capacity.copy())[place] += 1e-4
        assert plan.prices.T[place] == pytest.approx(
            (bound(*arrays, units, more, discount) - best) / 1e-4, abs=1e-4
        )


@pytest.mark.parametrize("seed", range(6))
def test_a_saved_policy_and_a_resumed_agent_never_pass_a_capacity(seed, tmp_path):
    problem, (moves, rewards, costs, mask, _), units, capacity = random_fleet(seed)
    caps, rng = dict(zip("ab", capacity.tolist(), strict=True)), np.random.default_rng(seed)
    brl.solve(problem, units=dict(enumerate(units)), step_budget=caps).policy.save(tmp_path / "policy.zip")
    policy, ids = brl.Policy.load(tmp_path / "policy.zip"), np.arange(units.sum())
    brl.Agent(problem.spec, 2 * len(ids), step_budget=caps, journal=tmp_path / "j").close()
    for _, step in itertools.product(range(2), range(problem.horizon)):
        if not step:
            states = np.arange(len(units)).repeat(units)
        offered = mask[states] & ((rng.random(mask[states].shape) < 0.9) | (np.arange(mask.shape[1]) == 0))
        planned = policy.assign({"state": states, "step": 0 * states + step}, rng, offered)
        assert offered[ids, planned].all()
        taken = []
        for part in np.array_split(ids, 2):  # The parts of a step share its capacity.
            with brl.Agent.resume(tmp_path / "j") as agent:
                taken += agent.act_all({"id": part, "state": states[part]})
        for actions in (planned, taken):
            assert (costs[:, states, actions].sum(axis=1) <= capacity[:, step]).all()
        with brl.Agent.resume(tmp_path / "j") as agent:
            outcomes = {"id": ids, "reward": rewards[states, taken].clip(*problem.spec.reward_range)}
            outcomes |= dict(zip(("cost_a", "cost_b"), costs[:, states, taken], strict=True))
            agent.observe_all(outcomes | {"next_state": (states := moved(moves, states, taken, rng))})


def two_stage():
    """A call warms a cold lead, sells to a warm one for 5, and sells to a regular for 1."""
    moves = np.eye(3)[[[0, 1], [0, 0], [2, 2]]]
    return moves, np.array([[0, 0], [0, 5], [0, 1]]), np.array([[0, 1]] * 3)


def test_a_fleet_prepares_for_a_later_step_by_that_steps_capacity():
    """The second step has four calls, so four leads are warmed, and the other six calls sell for 1."""
    problem = brl.Problem.from_arrays(*two_stage(), 2, "cold", states=["cold", "warm", "regular"])
    plan = brl.solve(problem, units={"cold": 50, "regular": 50}, step_budget=[10, 4])
    found = plan.policy.assign(
        {"state": ["cold"] * 50 + ["regular"] * 50, "step": [0] * 100}, 0, details=True
    )
    assert (plan.reward, *plan.prices[:, 0], *plan.costs) == pytest.approx((26, 1, 4, 14))
    assert (found["action"][:50].sum(), found["action"][50:].sum()) == (4, 6)
    assert found.filter(action=1)["probability"].to_list() == [0.08] * 4 + [0.12] * 6


@pytest.mark.parametrize("features", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_agent_learns_the_two_stages_from_its_fleet(features, tmp_path):
    """Calling regulars earns 20 a step, and the optimum 50."""
    (moves, rewards, costs), ids, earned = two_stage(), np.arange(200), []
    spec = brl.Spec(
        brl.Features({"state": [0, 1, 2]}) if features else 3, 2, 20, (0, 5), 1, action_max_costs=[0, 1]
    )
    agent, states = brl.Agent(spec, 200, step_budget=20), ids % 2 * 2
    for _ in range(20):
        taken = agent.act_all({"id": ids, "state": states})
        assert sum(taken) <= 20
        earned.append(rewards[states, taken])
        outcomes = {"id": ids, "reward": earned[-1], "cost": costs[states, taken]}
        agent.observe_all(outcomes | {"next_state": (states := moves[states, taken].argmax(axis=1))})
    assert np.sum(earned[4:]) >= 0.75 * 50 * 16
    agent.policy.save(tmp_path / "policy.zip")
    taken = brl.Policy.load(tmp_path / "policy.zip").assign({"state": ids % 3, "step": 0 * ids + 19})
    assert np.bincount(ids % 3, taken).tolist() == [0, 20, 0]


def test_a_fleet_keeps_a_total_budget_and_follows_a_new_capacity():
    spec = brl.Spec(1, 2, 4, (0, 1), 1, action_max_costs=[0, 1])
    agent, ids, calls = brl.Agent(spec, 50, step_budget=10, budget=27), np.arange(50), []
    for step in range(4):
        if step == 1:
            agent.adjust(step_budget=[10, 3, 10, 10])
        calls.append(sum(taken := agent.act_all({"id": ids})))
        agent.observe_all({"id": ids, "reward": taken, "cost": taken, "next_state": 0 * ids})
    assert (calls[1], sum(calls)) == (3, 27)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: brl.solve(p, units=5), "units and step_budget go together"),
        (lambda p: brl.solve(p, 1, units=5, step_budget=1), "takes only a step_budget"),
        (lambda p: brl.solve(p, units={"old": 5}, step_budget=1), "'old'"),
        (lambda p: brl.solve(p, units=5, step_budget=[1, 2]), "2 entries, and the horizon is 20"),
        (lambda p: brl.solve(p, units=5, step_budget=1).policy.act(0, "new"), "give all of them to assign"),
        (
            lambda p: brl.solve(p, units=5, step_budget=1).policy.assign(
                {"state": ["new"] * 2, "step": [0, 1]}
            ),
            "row 1: .*move together",
        ),
        (lambda p: brl.Agent(p.spec, 5, step_budget=1).act("new"), "give them together to act_all"),
        (lambda p: brl.Agent(p.spec, 5, step_budget=1, holdout=0.1), "cannot be combined"),
        (lambda p: brl.Agent(p.spec, 5, step_budget=1, algorithm="paced-q"), "cannot plan for a step_budget"),
        (
            lambda p: brl.Agent(p.spec, 5, budget=1).adjust(step_budget=1),
            "only if the agent was created with",
        ),
        (lambda p: brl.solve(brl.problems.load("queue"), units=5, step_budget=1), "horizon of at most 1,000"),
    ],
)
def test_what_a_fleet_cannot_do_is_refused(call, message):
    with pytest.raises(brl.InputError, match=message):
        call(brl.problems.load("bridges"))


def test_a_capacity_below_what_the_units_must_spend_is_infeasible():
    problem = brl.Problem.from_arrays([[[1], [1]]], [[0, 1]], [[1, 2]], 2)
    with pytest.raises(brl.Infeasible, match="step 1 allows 4 of 'cost', and needs 5"):
        brl.solve(problem, units=5, step_budget=[9, 4])


def test_a_terminal_reward_is_paid_where_the_episode_ends():
    """It earns 1 a step until it breaks, at a chance of a half. It is worth 8 whole and 2 broken."""
    arrays = {"transitions": [[[0.5, 0.5]], [[0, 1]]], "rewards": [[1], [0]], "horizon": 2, "start": 0}
    for terminal in (None, [False, True]):
        problem = brl.Problem.from_arrays(**arrays, terminal=terminal, terminal_reward=[8, 2])
        assert brl.solve(problem).reward == 1.5 + 8 / 4 + 2 * 3 / 4


def test_the_command_writes_a_fleets_page(tmp_path, capsys):
    assert (
        main(
            f"solve bridges --horizon=3 --units good=40 worn=60 --step-budget 30,9,0 --out={tmp_path}".split()
        )
        == 0
    )
    plan = brl.solve(
        brl.problems.load("bridges", horizon=3), units={"good": 40, "worn": 60}, step_budget=[30, 9, 0]
    )
    assert f"at most {plan.reward:,.5g} over 3 steps" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert all(
        each in page
        for each in ("s condition", "What more capacity would buy", "The order of service at step 0")
    )
