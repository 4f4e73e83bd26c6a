"""`assign` on whole tables: their budget, and slips in them."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import linprog

import budgetrl as brl
from budgetrl.cli import main
from budgetrl.storage.archive import save_archive, unpack

FEATURES = brl.Features({"basket": float, "device": ["phone", "desktop"]})
# In three states, the gain of a call and of a coupon. Skipping is free.
GAINS = np.array([[0, 1, 0.5], [0, 2, 3], [0, 5, 4]])
COSTS = {"calls": np.array([[0, 1, 0]] * 3), "money": np.array([[0, 0, 1], [0, 0, 2], [0, 0, 4]])}
LIMITS = {"calls": 0.2, "money": 0.5}


def customers(count, seed=0, scale=1.0):
    rng = np.random.default_rng(seed)
    baskets, devices = scale * rng.lognormal(3.5, 0.5, count), rng.choice(["phone", "desktop"], count)
    return pd.DataFrame(
        {"id": [f"c{i}" for i in range(count)], "basket": baskets.round(2), "device": devices}
    )


def coupon_log(count=600):
    """A coupon costs 2, and earns more the larger the basket."""
    rng, log = np.random.default_rng(1), customers(count).drop(columns="id")
    sent = rng.random(count) < 0.5
    return log.assign(
        action=sent, reward=sent * np.log(log["basket"]) + rng.normal(0, 0.2, count), cost=2 * sent
    )


def listed_problem():
    return brl.Problem.from_arrays(
        np.eye(3)[:, None].repeat(3, 1), GAINS, COSTS, horizon=1, start=[0.6, 0.3, 0.1]
    )


def best_gain(counts, budget):
    """By a linear program over the rows of each state that get each action."""
    costs, one_each = [COSTS[name].ravel() for name in budget], np.kron(np.eye(3), np.ones(3))
    return -linprog(-GAINS.ravel(), costs, [*budget.values()], one_each, counts).fun


def spent(states, actions):
    return {name: each[states, actions].sum() for name, each in COSTS.items()}


@pytest.fixture(scope="module")
def learned():
    spec = brl.Spec(FEATURES, [False, True], 1, (-2, 8), max_cost=2, action_max_costs=[0, 2])
    return brl.Agent(spec, 1000, budget=500, warm_start=coupon_log()).policy


@pytest.fixture(scope="module")
def fitted():
    log = brl.read_log(coupon_log(), features=["basket", "device"], randomized=True)
    return brl.fit(log, cost_limit=0.5).policy


@pytest.mark.parametrize("kind", ["learned", "fitted"])
@pytest.mark.parametrize("scale", [1.3, 0.8])
def test_the_limit_goes_to_the_best_rows_of_a_table_unlike_the_training_data(kind, scale, request, tmp_path):
    request.getfixturevalue(kind).save(tmp_path / "policy.zip")
    policy, table = brl.Policy.load(tmp_path / "policy.zip"), customers(2000, seed=2, scale=scale)
    assert abs(2 * np.mean(policy.assign(table, 0, budget=math.inf)) - 0.5) > 0.15
    for budget, coupons in ((None, 500), (301, 150)):
        sent, gains = np.array(policy.assign(table, 0, budget=budget)), np.log(table["basket"].to_numpy())
        assert sent.dtype == bool
        assert coupons - 2 <= sent.sum() <= coupons
        assert gains[sent].sum() > 0.985 * np.sort(gains)[-coupons:].sum()


@pytest.mark.slow
def test_an_uncertain_cost_that_grows_with_the_basket_keeps_its_limit():
    """A coupon is used half of the time, and takes a tenth off the basket."""
    rng, log = np.random.default_rng(0), customers(4000).drop(columns="id")
    bought = rng.random(4000) < 0.2 + 0.3 * (sent := rng.random(4000) < 0.5)
    log = log.assign(
        action=sent, reward=bought * 0.3 * log["basket"], cost=sent * bought * log["basket"] / 10
    )
    policy = brl.fit(brl.read_log(log, features=["basket", "device"], randomized=True), cost_limit=0.5).policy
    table = customers(5000, seed=9, scale=1.3)

    def true_cost(budget):
        return np.mean(policy.assign(table, 0, budget=budget) * table["basket"] / 20)

    assert 0.4 < true_cost(None) <= 0.5 < 0.55 < true_cost(math.inf)
    assert true_cost(0) == 0


def solved():
    return brl.solve(listed_problem(), LIMITS).policy


def learned_by(algorithm):
    return lambda: brl.learn(listed_problem(), 3000, cost_limit=LIMITS, algorithm=algorithm).policy


def fitted_to_listed_states():
    rng = np.random.default_rng(0)
    state, action = rng.choice(3, 3000, p=[0.6, 0.3, 0.1]), rng.integers(3, size=3000)
    log = {"state": state, "action": action, "reward": GAINS[state, action] + rng.normal(0, 0.1, 3000)}
    log |= {f"cost_{name}": each[state, action] for name, each in COSTS.items()}
    return brl.fit(brl.read_log(log, randomized=True), cost_limit=LIMITS).policy


@pytest.mark.parametrize(
    ("make", "floor"),
    [
        (solved, 0.995),
        (learned_by("paced-model"), 0.95),
        (learned_by("paced-q"), 0.9),
        (fitted_to_listed_states, 0.93),
    ],
)
def test_listed_states_keep_two_limits_and_earn_what_a_linear_program_does(make, floor, tmp_path):
    make().save(tmp_path / "policy.zip")
    policy, states = brl.Policy.load(tmp_path / "policy.zip"), np.repeat([0, 1, 2], counts := [200, 300, 500])
    for given, budget in (
        (None, {"calls": 200, "money": 500}),
        ({"money": 901}, {"calls": 200, "money": 901}),
        ({"calls": math.inf}, {"money": 500}),
    ):
        actions = policy.assign({"state": states}, 0, budget=given)
        assert all(spent(states, actions)[name] <= most for name, most in budget.items())
        assert GAINS[states, actions].sum() >= floor * best_gain(counts, budget)


@pytest.mark.parametrize("rows", [1, 2, 3, 5, 9, 20])
def test_no_seed_takes_a_tiny_table_over_its_limit(rows, caplog):
    policy, states = solved(), np.arange(rows)[::-1] % 3
    for seed in range(10):
        totals = spent(states, policy.assign({"state": states}, seed))
        assert all(totals[name] <= rows * limit for name, limit in LIMITS.items())
    assert ("budget=math.inf" in caplog.text) == (rows < 5)


def test_a_mask_holds_at_the_price_of_the_table(learned):
    table, mask = customers(400, seed=3), np.column_stack([[True] * 400, np.arange(400) % 2 == 0])
    sent = np.array(learned.assign(table, 0, mask))
    assert (sent[1::2].sum(), sent.sum()) == (0, 100)


def test_a_budget_that_cannot_be_kept_or_priced_is_refused():
    arms = {"transitions": [[[1.0], [1.0]]], "rewards": [[0, 1]], "costs": [[1, 2]]}
    with pytest.raises(brl.Infeasible, match="may cost 9, but even the cheapest actions need 10"):
        brl.solve(brl.Problem.from_arrays(**arms, horizon=1), 1.5).policy.assign(
            {"state": [0] * 10}, budget=9
        )
    with pytest.raises(brl.InputError, match="has several steps"):
        brl.solve(brl.Problem.from_arrays(**arms, horizon=2)).policy.assign(
            {"state": [0], "step": [0]}, budget=9
        )
    with pytest.raises(brl.InputError, match="does not know what its actions cost"):
        brl.Policy.from_probabilities([[[0, 1]]]).assign({"state": [0]}, budget=9)


def test_a_policy_of_version_2_decides_row_by_row_until_it_is_given_a_budget(learned, tmp_path, caplog):
    learned.save(tmp_path / "policy.zip")
    document, arrays = unpack(tmp_path / "policy.zip", "policy")
    older = {name: document[name] for name in ("actions", "horizon")} | document["states"]
    save_archive(tmp_path / "policy.zip", "policy", older | {"version": 2, "time_varying": False}, arrays)
    policy, table = brl.Policy.load(tmp_path / "policy.zip"), customers(400, scale=1.3)
    assert policy.assign(table, 0) == learned.assign(table, 0, budget=math.inf)
    assert "saved without its limit" in caplog.text
    assert sum(policy.assign(table, 0, budget=100)) == 50


def test_the_command_prints_the_totals(learned, tmp_path, capsys):
    learned.save(tmp_path / "policy.zip")
    customers(400, scale=1.3).to_csv(tmp_path / "in.csv", index=False)
    command = f"assign {tmp_path}/policy.zip {tmp_path}/in.csv --out {tmp_path}/out.parquet".split()
    for more, total in (([], 200), (["--budget", "50"], 50)):
        assert main(command + more) == 0
        assert f"Expected cost: {total} in all, or {total / 400} per row" in capsys.readouterr().out
        sent = pl.read_parquet(tmp_path / "out.parquet")["action"]
        assert (sent.dtype, 2 * sent.sum()) == (pl.Boolean, total)
    assert main([*command, "--budget", "inf"]) == 0
    assert "with no budget" in capsys.readouterr().out


def with_row(table, **cells):
    return pd.concat([table, pd.DataFrame([cells])])


@pytest.mark.parametrize("kind", ["learned", "fitted"])
@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda t: t.assign(basket=None), "column 'basket' is empty in 40 of 40 rows"),
        (lambda t: t.assign(device=None), "column 'device' is empty"),
        (lambda t: t.assign(basket=t["basket"] * 100), "column 'basket' has values around .* cents"),
        (lambda t: t.assign(basket=t["basket"] / 100), "column 'basket' has values around"),
        (lambda t: with_row(t, id="Total", basket=t["basket"].sum()), "line 42: this row looks like a total"),
        (lambda t: with_row(t, basket=t["basket"].sum()), "line 42: this row looks like a total"),
        (lambda t: with_row(t, id="Exported on Monday"), "line 42: .* a footnote"),
        (lambda t: pd.concat([with_row(t[:9], id="Subtotal:", basket=40), t[9:]]), "line 11: .* a total"),
    ],
)
def test_a_slip_in_the_table_is_named_and_can_be_overruled(kind, slip, message, request, tmp_path):
    policy, table = request.getfixturevalue(kind), slip(customers(40, seed=4))
    table.to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(brl.InputError, match=f"{message}.*check=False"):
        policy.assign(tmp_path / "in.csv")
    assert 2 * sum(policy.assign(tmp_path / "in.csv", check=False)) <= 0.5 * len(table)


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.assign(basket=t["basket"] * 2),
        lambda t: t.assign(basket=t["basket"] * np.where(t.index < 4, 1000, 1)),
        lambda t: t.assign(basket=t["basket"].where(t.index < 25)),
        lambda t: t.assign(basket=0),
        lambda t: t[:2].assign(basket=None),
        lambda t: t[:1].assign(basket=1e5),
        lambda t: t.assign(id=t["id"].where(t.index != 7, "Total")),
        lambda t: t.nlargest(5, "basket"),
        lambda t: t.nsmallest(5, "basket"),
    ],
)
def test_an_unusual_table_is_not_taken_for_a_slip(learned, change):
    table = change(customers(40, seed=4))
    assert len(learned.assign(table)) == len(table)


def test_a_saved_policy_acts_alike_and_takes_a_mask(learned, tmp_path):
    learned.save(tmp_path / "policy.zip")
    loaded, table = brl.Policy.load(tmp_path / "policy.zip"), customers(200, seed=2)
    assert loaded.assign(table, rng=0) == learned.assign(table, rng=0)
    rich = {"basket": 90.0, "device": "phone"}
    assert (loaded.act(0, rich), loaded.act(0, rich, mask=[True, False])) == (True, False)


def test_the_command_copies_a_table_as_users_save_it(learned, tmp_path, capsys):
    learned.save(tmp_path / "policy.zip")
    (tmp_path / "in.csv").write_text("Our list\nId;Device;Basket\n007;Phone;90,5\n\n008;desktop;\n")
    command = f"assign {tmp_path}/policy.zip {tmp_path}/in.csv --out {tmp_path}/out.csv --budget 2".split()
    assert main(command) == 0
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == [
        "007;Phone;90,5;true",
        "008;desktop;;false",
    ]
    (tmp_path / "in.csv").write_text("device,basket\nphone,1\nphone,many\n")
    assert main(command) == 2
    assert "line 3: basket is 'many'" in capsys.readouterr().err
