"""Effects that jump at thresholds: finding them, and keeping them in a saved agent and its policy."""

import numpy as np
import pytest

import budgetrl as brl
from budgetrl.regression.basis import Basis
from budgetrl.regression.design import Inputs
from budgetrl.regression.predictor import Output, Predictor
from budgetrl.regression.regressor import Regression
from budgetrl.regression.response import Response
from budgetrl.regression.terms import action_parts
from budgetrl.storage.archive import save_archive, unpack

RNG = np.random.default_rng(0)
ROWS, ACTION, NOISE = RNG.normal(size=(4000, 4)), np.sort(RNG.integers(3, size=4000)), RNG.normal(size=4000)


def refitted(truth, rows=ROWS, may_jump=True):
    basis, memory = Basis.of(rows, np.zeros(4, bool)), {}
    inputs = Inputs(basis, action_parts("abc"), rows, basis.columns(rows), ACTION, np.ones(len(rows)))
    for _ in range(4):
        fit = Regression(inputs, Response.of(truth + NOISE), memory, rounds=2, may_jump=may_jump)
        memory = fit.memory
    return fit


def test_a_rule_on_two_thresholds_is_found_for_its_action():
    truth = 2.0 * ((ROWS[:, 1] > 0.37) & (ROWS[:, 3] <= -0.21) & (ACTION == 2))
    fit, smooth = refitted(truth), refitted(truth, may_jump=False)
    jump = next(term for term in fit.memory if term.cuts)
    assert (jump.action, jump.features, [cut.is_above for cut in jump.cuts]) == (2, (1, 3), [True, False])
    assert [cut.threshold for cut in jump.cuts] == pytest.approx([0.37, -0.21], abs=0.04)
    assert np.mean((fit.fitted - truth) ** 2) < 0.3 * np.mean((smooth.fitted - truth) ** 2)


def test_a_line_brings_in_no_jump():
    assert not any(term.cuts for term in refitted(ROWS[:, 0] - ROWS[:, 2] * (ACTION == 1)).memory)


def test_the_compiled_predictor_agrees_with_two_fits_that_jump_where_numbers_are_missing():
    rows = np.where(np.arange(4000)[:, None] % 10 == np.arange(4), np.nan, ROWS)
    fits = [refitted(3.0 * passes, rows) for passes in (rows[:, 0] > 0.5, rows[:, 2] <= -0.3)]
    predicted = Predictor.of(fits[0].inputs.basis, 3, [*map(Output, fits)]).means(rows).reshape(2, 3, -1)
    for fit, own in zip(fits, predicted, strict=True):
        assert fit.design.cuts
        np.testing.assert_allclose(own[ACTION, np.arange(4000)], fit.fitted, atol=1e-3)


@pytest.mark.slow
def test_a_saved_agent_and_its_policy_keep_a_sharp_threshold(tmp_path):
    """An offer earns 1 where both numbers are above 0.3, and elsewhere loses as much."""
    states = brl.Features({"x": float, "y": float})
    spec = brl.Spec(states, 2, 1, (-3, 3), 1, action_max_costs=[0, 1])
    offered, (x, y) = np.arange(4000) % 2, ROWS.T[:2]
    rewards = offered * np.sign(np.minimum(x, y) - 0.3) + NOISE.clip(-3, 3) / 2
    log = {"x": x, "y": y, "action": offered, "reward": rewards, "cost": offered}
    agent = brl.Agent(spec, 100, budget=100, warm_start=log)
    agent.observe(1, agent.act({"x": 1, "y": 1}), None)
    agent.save(tmp_path / "agent")
    brl.Agent.load(tmp_path / "agent").policy.save(tmp_path / "policy")
    policy, corner = brl.Policy.load(tmp_path / "policy"), [(0.36, 0.36), (0.24, 1), (1, 0.24)]
    assert [policy.act(0, {"x": x, "y": y}) for x, y in corner] == [1, 0, 0]

    document, arrays = unpack(tmp_path / "agent", "agent")
    for name in ("learner.plan.rule.payoffs.cuts", "learner.plan.memories.cuts"):
        assert len(arrays[name])
        save_archive(
            tmp_path / "damaged",
            "agent",
            document,
            {**arrays, name: arrays[name] + [0, 0, 7, 0, 0][-arrays[name].shape[1] :]},
        )
        with pytest.raises(brl.InputError, match="damaged"):
            brl.Agent.load(tmp_path / "damaged")
