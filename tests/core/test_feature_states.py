"""A state that is a row of features, as a caller gives it."""

import numpy as np
import pandas as pd
import pytest

import budgetrl as brl
from budgetrl.core.features import checked_rows, checked_state

FEATURES = brl.Features({"basket": float, "device": ["phone", "desktop"], "site": str})
VISITOR = {"basket": 41.5, "device": "phone", "site": "news"}


@pytest.fixture(scope="module")
def policy():
    return brl.Agent(brl.Spec(FEATURES, [0, 2], 1, (0, 1), 2), 10, budget=100).policy


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"basket": 1, "device": "phone"}, "lacks the feature 'site'"),
        ({**VISITOR, "colour": "red"}, "feature 'colour'"),
        ({**VISITOR, "basket": "12"}, "feature 'basket' must be a finite number"),
        ({**VISITOR, "basket": np.inf}, "feature 'basket' must be a finite number"),
        ({**VISITOR, "device": "watch"}, "'device' value 'watch'"),
        ({**VISITOR, "site": 1.5}, "feature 'site' must be text"),
        ("phone", "a state must be a dictionary"),
    ],
)
def test_a_bad_state_is_named_and_changes_nothing(state, message, policy):
    agent = brl.Agent(brl.Spec(FEATURES, [0, 2], 2, (0, 1), 2), 10, budget=100)
    for call in (agent.act, lambda each: policy.act(0, each)):
        with pytest.raises(brl.InputError, match=message):
            call(state)
    assert (agent.episodes_played, agent.reserved[0]) == (0, 0)
    action = agent.act(VISITOR)
    with pytest.raises(brl.InputError, match=message):
        agent.observe(1, 2, state)
    assert (agent.spent[0], agent.open_episodes) == (0, {None: (0, VISITOR, action)})


@pytest.mark.parametrize(
    "alike", [(7, 7.0, " 7.0"), (True, "TRUE"), ("Köln", "Ko\u0308ln"), (None, pd.NA, "")]
)
def test_an_open_category_survives_respelling(alike):
    assert len({checked_state(FEATURES, {**VISITOR, "site": each}).values[2] for each in alike}) == 1


@pytest.mark.parametrize("basket", [7, np.float32(0.5), True, None, np.nan, 1e100])
def test_many_rows_are_read_as_each_is_alone(basket):
    rows = [VISITOR, {"site": 7, "device": None, "basket": basket}, {**VISITOR, "basket": -1e100}]
    values, codes = checked_rows(FEATURES, rows)
    alone = [checked_state(FEATURES, row) for row in rows]
    assert [*map(list, values)] == [each.values for each in alone]
    np.testing.assert_array_equal(codes, [each.codes for each in alone])


@pytest.mark.parametrize("basket", [np.inf, 10**400, 2e100, "12"], ids=["inf", "long", "large", "text"])
def test_a_bad_number_among_many_rows_is_refused_by_name(basket):
    with pytest.raises(brl.InputError, match="feature 'basket' must be a finite number"):
        checked_rows(FEATURES, [VISITOR, {**VISITOR, "basket": basket}])
