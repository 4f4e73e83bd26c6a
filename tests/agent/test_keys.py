"""The keys that tell episodes apart."""

import uuid
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

import budgetrl as brl

SPEC = brl.Spec(["a", "b"], ["x", "y"], 3, (0, 1), 1.0)


@pytest.mark.parametrize(
    "key", [uuid.UUID(int=7), (uuid.UUID(int=7), date(2026, 1, 2)), datetime(2026, 1, 2, 3)]
)
def test_a_uuid_or_a_date_is_a_key_and_stays_one(tmp_path, key):
    with brl.Agent(SPEC, 10, budget=5, journal=tmp_path / "j") as agent:
        agent.act("a", episode=key), agent.act("a", episode=str(key))
        agent.save(tmp_path / "saved")
    for again in (brl.Agent.resume(tmp_path / "j"), brl.Agent.load(tmp_path / "saved")):
        assert list(again.open_episodes) == [key, str(key)]
        again.observe(1, 0.5, "b", episode=key)


@pytest.mark.parametrize("key", [pd.NaT, pd.Timestamp("2026-01-01 00:00:00.000000001"), object()])
def test_a_key_that_a_journal_could_not_give_back_is_refused(key):
    with pytest.raises(brl.InputError, match="key must be"):
        brl.Agent(SPEC, 10, budget=5).act("a", episode=key)


@pytest.mark.parametrize(
    "key", ["x" * 1001, ("a", "é" * 10**6), 10**2000, "\ud83d", ("a", "\ud83d")], ids=range(5)
)
def test_a_key_that_is_huge_or_not_text_is_refused_at_once(key):
    agent = brl.Agent(brl.Spec(1, 1, 1, (0, 1), 2), 10, budget=10)
    with pytest.raises(brl.InputError, match="an episode's key") as error:
        agent.act(0, episode=key)
    assert len(str(error.value)) < 200
    assert agent.act(0, episode="é" * 1000) == 0


def test_the_two_times_of_a_repeated_hour_are_two_keys(tmp_path):
    keys = [datetime(2030, 10, 27, 2, 30, fold=fold, tzinfo=ZoneInfo("Europe/Berlin")) for fold in (0, 1)]
    with brl.Agent(brl.Spec(1, 1, 1, (0, 1), 2), 10, budget=10, journal=tmp_path / "j") as agent:
        agent.act(0, episode=keys[0]), agent.act(0, episode=keys[1])
    with brl.Agent.resume(tmp_path / "j") as agent:
        agent.observe(0, 1, None, episode=keys[1])
        assert list(agent.open_episodes) == [keys[0].astimezone(UTC)]
