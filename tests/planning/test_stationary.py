"""`solve`, `evaluate` and `frontier` with a discount, and for the long-run average."""

import csv
import math

import numpy as np
import pytest
from helpers import ROOT, arms
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import average_lp, capped_lp, discounted_program, long_run_figures, problem_of, random_rows

import budgetrl as brl

SEEDS = st.integers(0, 10**6)


def limits_for(seed, costs, scale):
    limits = np.random.default_rng(seed).uniform(0.5, 2, costs) * scale
    return limits, {f"c{i}": each for i, each in enumerate(limits)}


def solved(problem, best, limits, loss=0.0, **options):
    if best is None:
        with pytest.raises(brl.Infeasible):
            brl.solve(problem, limits, **options)
        return None
    plan = brl.solve(problem, limits, **options)
    again = brl.evaluate(problem, plan.policy, **options)
    assert plan.reward == pytest.approx(best, abs=1e-7, rel=loss)
    assert [again.reward, *again.costs] == pytest.approx([plan.reward, *plan.costs], abs=1e-8)
    return plan


@settings(max_examples=80)
@given(
    SEEDS, st.integers(1, 2), st.sampled_from([0.5, 0.95, 0.999]), st.sampled_from([None, None, None, 400])
)
def test_discounted_totals_agree_with_a_linear_program(seed, costs, discount, states):
    rows = random_rows(seed, costs, endings=0.1 * (seed % 2), states=states)
    limits, named = limits_for(seed, costs, min(1 / (1 - discount), 5 if seed % 2 else 1e9))
    solved(
        problem_of(rows, math.inf),
        discounted_program(rows, discount).best(0, limits),
        named,
        discount=discount,
    )


@settings(max_examples=30)
@given(SEEDS)
def test_a_discount_works_with_a_finite_horizon(seed):
    rows, (limits, named) = random_rows(seed), limits_for(seed, 1, 2)
    solved(problem_of(rows, 4), capped_lp(rows, 4, [np.inf], limits, discount=0.7), named, discount=0.7)


@pytest.mark.slow
def test_the_long_run_average_agrees_with_a_linear_program_or_is_refused_with_the_reason():
    refused = 0
    for seed in range(150):
        rows = random_rows(seed, 1 + seed % 2, endings=0, states=400 if seed % 50 == 0 else None)
        (limits, named), problem = limits_for(seed, 1 + seed % 2, 1), problem_of(rows, math.inf)
        try:
            plan = solved(problem, average_lp(rows, limits), named, loss=1e-3)
        except brl.InputError as error:
            assert "closed classes" in str(error)  # noqa: PT017
            refused += 1
            continue
        if plan is not None and len(problem.actions) > max(row[1] for row in rows):
            figures = long_run_figures(rows, plan.policy.probabilities()[0])
            assert figures == pytest.approx([plan.reward, *plan.costs], abs=1e-8)
    assert refused < 8


def test_the_forest_of_the_mdp_toolboxes():
    """Waiting is best in every state, and the values solve three linear equations by hand."""
    wait, cut = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3
    moves, rewards = np.stack([wait, cut], axis=1), [[0, 0], [0, 1], [4, 2]]
    forests = [brl.Problem.from_arrays(moves, rewards, horizon=math.inf, start=age) for age in range(3)]
    assert [brl.solve(each, discount=0.9).reward for each in forests] == pytest.approx(
        [26.244, 29.484, 33.484]
    )
    assert brl.solve(forests[0]).reward == pytest.approx(4 * 0.81)


def test_a_queue_at_one_speed_has_a_geometric_length():
    ratio = 0.38 * 0.3 / (0.7 * 0.62)
    result = brl.evaluate(brl.problems.load("queue", capacity=2000), lambda step, jobs: "fast")
    assert (result.reward, *result.costs) == pytest.approx((-ratio / (1 - ratio), 3))


def test_a_periodic_chain():
    moves = np.repeat(np.roll(np.eye(3), 1, axis=1)[:, None], 2, axis=1)
    ring = brl.Problem.from_arrays(moves, [[0, 3], [0, 6], [0, 9]], [[0, 1]] * 3, horizon=math.inf, start=0)
    plan = brl.solve(ring, 0.5)
    assert (plan.reward, *plan.prices) == pytest.approx((3 + 1, 6))
    assert plan.policy.probabilities()[0, :, 1] == pytest.approx([0, 0.5, 1])
    assert (plan.policy.horizon, plan.policy.act(10**9, 2)) == (math.inf, 1)
    corners = [(each.costs[0], each.reward) for each in brl.frontier(ring)]
    assert np.allclose(corners, [(0, 0), (1 / 3, 3), (2 / 3, 5), (1, 6)])
    assert brl.frontier(ring, discount=0.5)[-1].reward == pytest.approx((3 + 3 + 9 / 4) / (1 - 1 / 8))


def test_the_first_choice_between_two_closed_classes_is_made_at_random():
    rows = [(0, 0, 1, 1, 0, (0,), False), (0, 1, 2, 1, 0, (0,), False)]
    rows += [(1, 0, 1, 1, 1, (0,), False), (2, 0, 2, 1, 5, (2,), False)]
    plan = brl.solve(problem_of(rows, math.inf), 0.5)
    assert (plan.reward, plan.policy.probabilities()[0, 0, 1]) == pytest.approx((2, 0.25))


def assert_nearly_optimal(rows, limits):
    plan = brl.solve(problem := problem_of(rows, math.inf), {f"c{i}": each for i, each in enumerate(limits)})
    best, figures = average_lp(rows, limits), long_run_figures(rows, plan.policy.probabilities()[0])
    assert best - 1e-3 * abs(best) - 1e-9 <= figures[0] <= best + 1e-7
    assert (figures[1:] <= np.array(limits) * (1 + 1e-7)).all()
    assert [plan.reward, *plan.costs] == pytest.approx(figures, rel=1e-6, abs=1e-9)
    assert brl.evaluate(problem, plan.policy).reward == pytest.approx(plan.reward)
    return best - plan.reward > 1e-7


@pytest.mark.parametrize("limit", [0.01, 1, 4, 7.27])
def test_a_machine_that_cannot_always_be_maintained_comes_within_a_thousandth_of_the_optimum(limit):
    states, actions = ["new", "worn", "poor", "broken"], ["run", "service", "replace", "wait"]
    lines = list(csv.reader((ROOT / "examples" / "machine.csv").read_text().splitlines()))[1:]
    rows = [
        (states.index(s), actions.index(a), states.index(to), float(p), float(r), (float(c),), False)
        for s, a, to, p, r, c in lines
    ]
    assert assert_nearly_optimal(rows, [limit])


@pytest.mark.slow
def test_closed_classes_are_joined_wherever_every_state_can_reach_every_other():
    """Action 0 often stays for good, action 1 goes round all states, and moving may be dear."""
    joined = 0
    for seed in range(100):
        rng, rows, costs = np.random.default_rng(seed), [], 1 + seed % 3
        states = int(rng.integers(2, 9))
        for state, action in np.ndindex(states, 3):
            targets = [(state + 1) % states, state] if action == 1 else rng.integers(states, size=2)
            targets = [state] if action == 0 and rng.random() < 0.6 else targets
            payoff = rng.random() - (action > 0) * rng.choice([0, 3]), tuple(rng.integers(0, 4, costs) * 1.0)
            chances = rng.dirichlet(np.ones(len(targets)))
            rows += [
                (state, action, int(to), p, *payoff, False) for to, p in zip(targets, chances, strict=True)
            ]
        if average_lp(rows, limits := rng.uniform(0.3, 1.5, costs)) is not None:
            joined += assert_nearly_optimal(rows, limits)
    assert joined > 20


def test_each_of_two_machines_that_the_first_step_picks_between_has_its_classes_joined():
    rows = [(0, 0, 1, 0.3, 0, (0,), False), (0, 0, 3, 0.7, 0, (0,), False)]
    for good in (1, 3):
        rows += [(good, 0, good, 1, 2, (1,), False), (good, 1, good + 1, 1, 0, (0,), False)]
        rows += [(good + 1, 0, good + 1, 1, 0, (0,), False), (good + 1, 1, good, 1, 0, (9,), False)]
    assert assert_nearly_optimal(rows, [0.4])


def test_an_optimum_that_needs_a_one_way_move_at_random_is_refused():
    rows = [(0, 0, 0, 1, 0, (0,), False), (0, 1, 1, 1, -9, (0,), False), (1, 0, 1, 1, 1, (1,), False)]
    with pytest.raises(brl.InputError, match=r"0\.5, shares its time between closed classes"):
        brl.solve(problem_of(rows, math.inf), 0.5)


def test_a_limit_that_holds_only_in_the_very_long_run_brings_a_warning(caplog):
    endless, short = (
        brl.read_problem(ROOT / "examples" / "machine.csv", each, "new") for each in (math.inf, 1000)
    )
    brl.solve(endless, cost_limit=9)
    assert not caplog.text
    early = brl.evaluate(short, brl.solve(endless, cost_limit=4).policy).costs[0] / 1000
    assert early > 7
    assert float(caplog.text.partition("steps or so cost ")[2].split()[0]) == pytest.approx(early, rel=0.03)


def test_a_long_river_is_swum():
    """On the way, policy iteration meets chains that take 10⁸⁰ steps to leave the far bank."""
    river = brl.problems.load("river-swim", states=100, horizon=math.inf)
    near, far = (
        0.35 / 0.4,
        1 / (1 - 1 / 7),
    )  # the last state's weight, and that of the others, against the second last
    assert brl.solve(river).reward == pytest.approx(0.6 * near / (near + far))


def test_what_has_no_long_run_average_is_refused():
    with pytest.raises(brl.InputError, match="outcomes that terminate"):
        brl.solve(brl.problems.load("frozen-lake", horizon=math.inf))
    with pytest.raises(brl.InputError, match="needs a finite horizon"):
        brl.solve(arms((1, 1), horizon=math.inf), episode_budget=3)
    with pytest.raises(brl.InputError, match="depend on the step"):
        brl.read_problem(
            {**dict.fromkeys(["step", "state", "action", "next_state", "reward"], (0,)), "probability": [1]},
            math.inf,
        )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_problem_and_its_policy_keep_their_infinite_horizon_in_files(tmp_path, suffix):
    brl.write_problem(brl.problems.load("queue"), tmp_path / f"queue.{suffix}")
    plan = brl.solve(queue := brl.read_problem(tmp_path / f"queue.{suffix}"), 0.9)
    plan.policy.save(tmp_path / "policy.zip")
    plan.policy.to_csv(tmp_path / "policy.csv")
    for name in ("policy.zip", "policy.csv"):
        assert brl.evaluate(queue, tmp_path / name).reward == pytest.approx(plan.reward)
    assert brl.Policy.load(tmp_path / "policy.zip").assign({"state": [0, 20]}) == ["slow", "fast"]
