"""Reading a table for `assign`. Its budget is tested with the policies."""

import numpy as np
import pandas as pd
import pytest

import budgetrl as brl


def test_a_category_that_the_table_spells_otherwise_is_refused_and_a_new_one_is_named(caplog):
    is_web, is_mailed = np.random.default_rng(0).random((2, 400)) < 0.5
    log = {"site": np.where(is_web, "web", "shop"), "action": is_mailed, "reward": is_web == is_mailed}
    policy = brl.fit(brl.read_log(log, features="site", randomized=True)).policy
    assert policy.assign({"site": ["shop", "web"] * 10}) == [False, True] * 10
    assert "is new" not in caplog.text
    with pytest.raises(brl.InputError, match=r"row 1: site is 'Web'; it must be written 'web'.*check=False"):
        policy.assign({"site": ["shop", "Web"] * 10})
    assert len(policy.assign({"site": ["shop", "Web"] * 10}, check=False)) == 20
    policy.assign({"site": ["shop", "app"] * 10})
    assert "in 50% of the rows, 'site' is new to the policy" in caplog.text


def trees(count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"age": rng.uniform(2, 20, count), "moisture": rng.normal(50, 12, count)})


@pytest.fixture(scope="module")
def pruning():
    log, is_pruned = trees(400, 0), np.arange(400) % 2
    log = log.assign(action=is_pruned, reward=is_pruned * (log.age - 10))
    return brl.fit(brl.read_log(log, features=["age", "moisture"], randomized=True)).policy


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda t: t.assign(age=22 + t.age / 6), "in 1,000 of 1,000 rows, 'age' lies well outside"),
        (lambda t: t.assign(age=t.moisture, moisture=t.age), "'age'"),
        (lambda t: t.assign(moisture=1.8 * t.moisture + 32), "'moisture' lies well outside"),
        (lambda t: t.assign(age=t.age.where(t.index % 5 > 0, 999)), "in 200 of 1,000 rows, 'age'"),
        (lambda t: t.assign(age=t.age.where(t.index % 3 > 0, 12 * t.age)), "'age' lies well outside"),
        (lambda t: t.assign(age=t.age.where(t.index < 10)), "'age' is empty in 990 of 1,000 rows"),
    ],
)
def test_a_table_with_many_rows_unlike_any_that_the_policy_saw_is_refused(pruning, slip, message):
    with pytest.raises(brl.InputError, match=f"{message}.*check=False"):
        pruning.assign(table := slip(trees(1000, 1)))
    assert len(pruning.assign(table, check=False)) == 1000


def test_growth_and_a_few_outliers_pass(pruning):
    table = trees(1000, 1)
    for each in (1.3 * table, table.assign(age=table.age.where(table.index % 20 > 0, 999))):
        assert len(pruning.assign(each)) == 1000
