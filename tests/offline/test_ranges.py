"""Logs whose actions are numbers in a range."""

import numpy as np
import polars as pl
import pytest
from helpers import learner_of

import budgetrl as brl
from budgetrl.core.bands import Bands

COLUMNS = {"features": ["x"], "action": "dose"}


def trial(size, seed=0, follows_x=False):
    """The reward is 5 − (dose − x)², so at a mean dose of 1.5 the best is x − 0.5, which earns 4.75."""
    rng = np.random.default_rng(seed)
    x, u = rng.uniform(1, 3, size), rng.random(size)
    power = (x / 2) ** -follows_x
    dose = 4 * u**power
    reward = 5 - (dose - x) ** 2 + rng.normal(0, 0.5, size)
    table = {"x": x, "dose": dose, "reward": reward, "cost": 2 * dose}
    return table | ({"probability": u / dose / power} if follows_x else {})


@pytest.mark.slow
def test_fit_finds_each_patients_dose(tmp_path):
    fitted = brl.fit(brl.read_log(trial(4000), **COLUMNS, randomized=True), cost_limit=3)
    fitted.write_report(tmp_path / "report.html"), fitted.policy.save(tmp_path / "policy.zip")
    policy, x = brl.Policy.load(tmp_path / "policy.zip"), np.linspace(1, 3, 500)
    doses = np.array(policy.assign({"x": x}))
    assert isinstance(policy.actions, brl.Range)
    assert 2.85 < 2 * doses.mean() <= 3.02
    assert (
        fitted.reward_interval[0] < (true := 5 - np.mean((doses - x) ** 2)) < fitted.reward_interval[1] + 0.03
    )
    assert (true > 4.65, fitted.verdict) == (True, "proven")
    low, high = brl.evaluate(brl.read_log(trial(4000, 1), **COLUMNS), policy).reward_interval
    assert low < true < high + 0.03


@pytest.mark.slow
def test_a_density_corrects_a_log_that_went_by_a_hidden_feature():
    """A dose of 3 for all earns 5 − 1 − 1/3. Those who got it in the log had a higher x, and earned more."""
    table = trial(20_000, follows_x=True)
    estimate = brl.evaluate(brl.read_log(table, action="dose"), lambda step, state: 3.0)
    assert estimate.reward == pytest.approx(11 / 3, abs=0.12)
    assert table["reward"][abs(table["dose"] - 3) < 0.1].mean() > 11 / 3 + 0.2


@pytest.mark.parametrize("seed", range(5))
def test_bands_share_out_the_rows_and_keep_their_mean(seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(size=rng.integers(50, 3000)).round(rng.integers(1, 5))
    values[rng.random(len(values)) < 0.3] = 0
    bands = Bands.of(values)
    positions = bands.positions(values)
    assert ((positions == 0) == (values == 0)).all()
    assert bands.means == pytest.approx(np.bincount(positions, values) / np.bincount(positions))
    assert (bands.positions(bands.means) == np.arange(len(bands.means))).all()
    assert bands.positions(np.array([-1, 2 * values.max()])).tolist() == [len(bands.means)] * 2


@pytest.mark.parametrize(
    ("actions", "given", "is_range"),
    [
        (np.linspace(0, 1, 300), None, True),
        (np.linspace(0, 1, 300), "listed", False),
        (np.arange(300), None, False),
        (np.arange(300), brl.Range(0, 500), True),
        (np.tile([0, 0.5, 2.5], 100), None, False),
    ],
)
def test_which_actions_are_a_range(tmp_path, actions, given, is_range):
    table = pl.DataFrame({"action": actions, "reward": np.arange(300) % 7, "state": ["a"] * 300})
    table.write_csv(tmp_path / "log.csv", separator=";", decimal_comma=True)
    for source in (table, tmp_path / "log.csv"):
        assert (brl.read_log(source, actions=given).action_range is not None) == is_range


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"actions": brl.Range(0, 2)}, r"row \d+: dose is '[23]\.\d+'; it must be from 0 to 2"),
        ({}, {"actions": brl.Range([0, 0], 4)}, "has 2 numbers, and the log has 1"),
        ({}, {"cost": {1: 2}}, "must each name a column"),
        ({"dose": ["high", *np.linspace(0, 1, 199)]}, {}, "dose is 'high'; it must be a finite number"),
        ({}, {"actions": "dose"}, "To name a column, use action"),
    ],
)
def test_a_log_that_does_not_fit_its_range_is_refused(change, options, message):
    with pytest.raises(brl.InputError, match=message):
        brl.read_log(trial(200) | change, **COLUMNS, **options)


@pytest.mark.parametrize("actions", [brl.Range(-1, 4), brl.Range([0, -2], [1, 2])])
@pytest.mark.parametrize("states", [brl.Features({"x": float}), [0.5, 1.5]])
def test_an_exported_log_warm_starts_the_next_agent(tmp_path, states, actions):
    spec, taken = brl.Spec(states, actions, 1, (0, 9), 1), []
    with brl.Agent(spec, 5, budget=5, journal=tmp_path / "journal") as agent:
        for reward in range(5):
            taken.append([reward, *np.ravel(agent.act(0.5 + reward % 2))])
            agent.observe(reward, 0.5, None)
        agent.export_log(tmp_path / "log.csv")
    rows = learner_of(brl.Agent(spec, 5, budget=5, warm_start=tmp_path / "log.csv")).samples.since(0)[0]
    assert (
        sorted(np.hstack([rows.payoffs[:, :1], rows.action_features[:, : actions.low.size]]).tolist())
        == taken
    )


@pytest.mark.parametrize("amount", [1.9, 2.1, 7])
def test_an_amount_in_a_gap_of_the_log_cannot_be_judged(amount):
    rng = np.random.default_rng(0)
    doses = rng.uniform(4, 6, 400) * (rng.random(400) < 0.6)
    log = brl.read_log(
        {"dose": doses, "gain": doses + rng.normal(0, 0.1, 400)},
        action="dose",
        reward="gain",
        randomized=True,
    )
    assert brl.evaluate(log, lambda step, state: amount).verdict == "cannot be judged"
    assert brl.evaluate(log, lambda step, state: 5.0).reward == pytest.approx(5, abs=0.4)


def linear(doses, logged=None):
    table = {"dose": doses if logged is None else logged, "gain": doses, "price": 2 * doses}
    return brl.read_log(table, action="dose", reward="gain", cost="price", randomized=True)


@pytest.mark.parametrize("amount", [0, 2.3, 6])
def test_an_amount_is_scored_as_itself_and_not_as_its_band(amount):
    estimate = brl.evaluate(linear(np.random.default_rng(0).uniform(0, 6, 1500)), lambda step, state: amount)
    assert (estimate.reward, *estimate.costs) == pytest.approx((amount, 2 * amount), abs=0.03)


def test_one_mistyped_amount_does_not_move_the_fitted_ones():
    doses = np.random.default_rng(0).uniform(0, 6, 1500)
    fitted = brl.fit(linear(doses, np.append(250, doses[1:])), cost_limit=12)
    assert all(5 < fitted.policy.act(0, "all", seed) <= 6 for seed in range(20))


def test_amounts_that_are_read_as_labels_get_a_warning(caplog):
    linear(np.arange(600) % 61 / 10)
    assert "61 separate labels. If they are amounts" in caplog.text
