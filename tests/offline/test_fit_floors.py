"""`fit` with a floor or a least return. A call costs 1, and earns 8x − 2 with noise, for x in [0, 1]."""

import numpy as np
import pytest

import budgetrl as brl

LEVELS = np.linspace(0.05, 0.95, 10)


def log_of(features, rows=4000):
    rng = np.random.default_rng(0)
    x, call = rng.choice(LEVELS, rows), rng.integers(2, size=rows)
    table = {
        "state": x,
        "action": call,
        "reward": call * (8 * x - 2 + rng.standard_normal(rows)),
        "cost": call,
    }
    if features:
        table["x"] = table.pop("state")
    return brl.read_log(table, randomized=True, **({"features": ["x"]} if features else {}))


def truth(policy, x, **how):
    """The mean reward and cost on a table."""
    calls = np.array(
        policy.assign({"x" if isinstance(policy.states, brl.Features) else "state": x}, rng=0, **how)
    )
    return (calls * (8 * x - 2)).mean(), calls.mean()


@pytest.mark.parametrize("features", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_fitted_policy_keeps_its_floor_or_its_return_row_by_row_and_on_a_poorer_table(features):
    log, usual, poorer = log_of(features), LEVELS.repeat(300), LEVELS.repeat(np.arange(10, 0, -1) * 20)
    policy = brl.fit(log, cost_floor=0.9).policy
    assert 0.895 <= truth(policy, usual, budget=np.inf)[1] <= 0.93
    assert 0.9 <= truth(policy, poorer)[1] <= 0.905
    fitted = brl.fit(log, min_return=4)
    assert 4 <= fitted.reward / fitted.costs[0] <= 4.2
    for reward, cost in (truth(fitted.policy, usual, budget=np.inf), truth(fitted.policy, poorer)):
        assert 3.95 <= reward / cost <= 4.25


def test_a_floor_that_the_log_cannot_meet_is_refused():
    with pytest.raises(brl.Infeasible, match=r"the cost_floor of 'cost' is 0\.8, and its most is 0\.5"):
        brl.fit(log_of(False, 500), cost_limit=0.5, cost_floor=0.8)


def test_the_report_says_whether_the_floor_should_be_met(tmp_path):
    brl.fit(log_of(False, 1000), cost_limit=0.95, cost_floor=0.9).write_report(tmp_path / "page.html")
    assert "The cost floor, 0.9, should be met, at 0.9" in (tmp_path / "page.html").read_text()
