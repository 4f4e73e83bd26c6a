"""Episodes that a log does not show to their end."""

import re

import numpy as np
import pandas as pd
import pytest
from logged import covers, steady

import budgetrl as brl


def test_episodes_that_were_cut_off_are_compared_at_full_length(caplog):
    fitted = brl.fit(steady([10] * 30 + [4] * 30, truncated=True), 10)
    assert (fitted.reward, fitted.logged_reward, fitted.gain) == pytest.approx((10, 10, 0), abs=1e-6)
    assert re.search("cut off .*: 30", fitted.notes[0])
    assert "warning" not in caplog.text


@pytest.mark.parametrize("flags", [{"terminals": False, "timeouts": True}, {"dones": True, "timeouts": True}])
def test_other_libraries_flags_are_read(flags):
    log = steady([2] * 30, **flags)
    assert brl.fit(log, 10).reward == pytest.approx(10)
    del log["episode"], log["step"]
    assert brl.fit(log, 10).reward == pytest.approx(10)


def test_a_truncated_last_row_needs_no_next_state_and_does_not_hide_that_it_went_on():
    """A quarter of all steps end the episode, and half of the log's episodes are cut off after one."""
    rng = np.random.default_rng(0)
    lengths, watched = rng.geometric(0.25, 4000), rng.choice([1, 8], 4000)
    log = pd.DataFrame(steady(np.minimum(lengths, watched), terminated=True))
    log["truncated"] = log.terminated & (lengths > watched)[log.episode]
    log = log.assign(
        terminated=log.terminated & ~log.truncated, next_state=log.next_state.mask(log.terminated)
    )
    fitted, truth = brl.fit(log, 8), 4 * (1 - 0.75**8)
    assert covers(fitted.reward_interval, truth)
    assert fitted.logged_reward == pytest.approx(truth, rel=0.03)


def test_with_features_cut_off_episodes_are_compared_at_full_length():
    log = steady([6] * 40 + [2] * 40, truncated=True)
    log["state"], log["action"] = np.random.default_rng(0).random((2, 320)) < 0.5
    del log["next_state"]
    fitted = brl.fit(brl.read_log(log | {"reward": 1 + log["action"]}, features=["state"]))
    assert (fitted.logged_reward, fitted.reward) == pytest.approx((9, 12), abs=0.4)
