"""Reading a table for `assign`. Its budget is tested with the policies."""

import numpy as np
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
