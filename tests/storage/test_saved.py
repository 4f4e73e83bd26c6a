"""What a release saved still holds what had been learned.

`saved/v1-trained/expected.json` has what that release itself answered after loading each file beside it.
"""

import json
import shutil
import uuid
from datetime import datetime

import polars as pl
import pytest
from helpers import NAMES, ROOT, Clock, buy_until_refused, learner_of, learners, play

import budgetrl as brl
from budgetrl.learners.paced_model.learner import PacedModelState
from budgetrl.learners.paced_q import PacedQState
from budgetrl.storage.archive import save_archive, unpack
from budgetrl.storage.journal import Journal

TRAINED = ROOT / "tests" / "saved" / "v1-trained"
EXPECTED = json.loads((TRAINED / "expected.json").read_text())
PROBLEM = brl.problems.load("random", states=4, actions=3, horizon=4, seed=7)


def assert_as_learned(agent, expected, less=0.01):
    """`less` is how far below the release's cost the policy's may be."""
    value = brl.evaluate(PROBLEM, agent.policy)
    assert agent.spent[0] == expected["spent"]
    assert value.reward == pytest.approx(expected["reward"], rel=0.01)
    assert 1 - less <= value.costs[0] / expected["cost"] <= 1.01


@pytest.mark.parametrize("name", NAMES)
def test_a_version_1_agent_keeps_what_it_learned(name):
    agent = brl.Agent.load(TRAINED / f"agent-{name}.zip")
    assert (agent.budget[0], agent.episodes, agent.episodes_played) == (1000, 600, 300)
    assert_as_learned(agent, EXPECTED[name])


@pytest.mark.parametrize("name", [name for name in NAMES if name != "paced-model"])
def test_a_version_1_learner_whose_rule_is_unchanged_takes_the_same_actions(name):
    rows = play(brl.Agent.load(TRAINED / f"agent-{name}.zip"), PROBLEM, 30, seed=1)
    assert "".join(str(row[3]) for row in rows) == EXPECTED[name]["next_actions"]


def test_a_version_1_journal_keeps_what_it_learned_and_goes_on(tmp_path):
    path = shutil.copy(TRAINED / "journal.sqlite", tmp_path)
    with brl.Agent.resume(path) as agent:
        assert (agent.budget[0], agent.episodes_played, agent.open_episodes) == (850, 61, {})
        assert_as_learned(agent, EXPECTED["journal"])
        play(agent, PROBLEM, 5)
        spent = agent.spent[0]
    with brl.Agent.resume(path) as agent:
        assert agent.spent[0] == spent
        agent.export_log(tmp_path / "log.csv")
    assert brl.fit(tmp_path / "log.csv", 4).episodes == 65


VERSION_2 = ROOT / "tests" / "saved" / "v2"
# The saved paced-model has only 201 episodes. On them, the present model picks a cheaper policy than the
# release's did, which earns as much.
CHEAPER = {"paced-model": 0.03}


@pytest.mark.parametrize("name", [*learners("paced-model", "paced-q", "conrl"), "journal"])
def test_version_2_files_keep_what_was_learned(name, tmp_path):
    if name == "journal":
        agent = brl.Agent.resume(shutil.copy(VERSION_2 / "journal.sqlite", tmp_path))
    else:
        agent = brl.Agent.load(VERSION_2 / f"agent-{name}.zip")
    expected = json.loads((VERSION_2 / "expected.json").read_text())[name]
    assert_as_learned(agent, expected, CHEAPER.get(name, 0.01))
    agent.observe(0.5, 0, 1, episode=uuid.UUID(int=1))
    assert len(play(agent, PROBLEM, 5)) == 20


def test_at_another_revision_only_a_model_based_learner_can_go_on_without_a_migration(monkeypatch):
    expected = json.loads((VERSION_2 / "expected.json").read_text())["paced-model"]
    for state in (PacedModelState, PacedQState):
        monkeypatch.setattr(state, "revision", 99)
    agent = brl.Agent.load(VERSION_2 / "agent-paced-model.zip")
    assert learner_of(agent).plan.made_at == -1
    assert_as_learned(agent, expected, CHEAPER["paced-model"])
    with pytest.raises(brl.InputError, match="revision 1 of paced-q"):
        brl.Agent.load(VERSION_2 / "agent-paced-q.zip")


@pytest.mark.parametrize("array", ["experience.moves", "learner.plan.lists"])
def test_no_position_in_a_version_2_file_reaches_a_kernel_unchecked(tmp_path, array):
    name = "conrl" if "plan" in array else "paced-model"  # whose old plan is not read
    document, arrays = unpack(VERSION_2 / f"agent-{name}.zip", "agent")
    save_archive(tmp_path / "bad", "agent", document, {**arrays, array: arrays[array] + 10**6})
    with pytest.raises(brl.InputError, match="out of range"):
        brl.Agent.load(tmp_path / "bad")


def test_version_2_files_with_features_keep_what_was_learned():
    folder = ROOT / "tests" / "saved" / "v2-features"
    expected, agent = json.loads((folder / "expected.json").read_text()), brl.Agent.load(folder / "agent.zip")
    for name in ("policy", "fitted"):
        assert brl.Policy.load(folder / f"{name}.zip").assign(expected["states"], 0) == expected[name]
    assert (agent.spent.tolist(), len(agent.open_episodes)) == (expected["spent"], 1)
    assert agent.policy.assign(expected["states"], 0, budget=float("inf")) == expected["policy"]


def test_a_version_2_journal_keeps_its_calendar_its_window_and_its_servers_replies(tmp_path):
    folder = ROOT / "tests" / "saved" / "v2-calendar"
    expected = json.loads((folder / "expected.json").read_text())
    clock, path = (
        Clock(datetime.fromisoformat(expected["time"])),
        shutil.copy(folder / "journal.sqlite", tmp_path),
    )
    with brl.Agent.resume(path, clock=clock) as agent:
        status = agent.status()
        assert (status["reward"], status["creditable"]) == (expected["reward"], expected["creditable"])
        assert status["costs"]["cost"]["period"]["spent"] == expected["costs"]["cost"]["period"]["spent"]
        assert status["forecast"] == pytest.approx(expected["forecast"], rel=0.2)
        agent.credit(0.5, "last")
        assert buy_until_refused(agent) == 60 - expected["costs"]["cost"]["period"]["spent"]
    with Journal(path) as journal:
        assert journal.earlier_request("1")[1:] == (200, b'{"action":1}')


def saved(name):
    folder = ROOT / "tests" / "saved" / name
    return folder, json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("v2-caps", "agent"),
        ("v2-caps", "journal"),
        ("v2-caps", "agent-risk"),
        ("v2-endless", "agent"),
        ("v2-endless", "journal"),
        pytest.param("v2-caps", "agent-features", marks=pytest.mark.slow),
        pytest.param("v2-endless", "agent-features", marks=pytest.mark.slow),
    ],
)
def test_version_2_agents_with_a_cap_or_no_end_keep_their_accounts(kind, name, tmp_path):
    folder, expected = saved(kind)
    if name == "journal":
        agent, expected = (
            brl.Agent.resume(shutil.copy(folder / "journal.sqlite", tmp_path)),
            expected["agent"],
        )
    else:
        agent, expected = brl.Agent.load(folder / f"{name}.zip"), expected[name]
    with agent:
        status = agent.status()
        assert agent.spent[0] + agent.reserved[0] == expected["spent"][0] + expected["reserved"][0]
        assert all(status[each] == expected[each] for each in ("reward", "episodes", "over"))
        assert {str(key): list(each) for key, each in agent.open_episodes.items()} == expected["open"]
        if "pending" in expected["open"]:
            agent.observe(0, 8, state := agent.open_episodes["pending"].state, episode="pending")
            assert agent.act(state, [False, True, True], "pending") == 4


@pytest.mark.parametrize("kind", ["v2-caps", "v2-endless"])
@pytest.mark.parametrize(("name", "rows"), [("policy", "rows"), ("policy-features", "feature rows")])
def test_version_2_policies_with_a_cap_or_no_end_take_the_same_actions(kind, name, rows):
    folder, expected = saved(kind)
    assert brl.Policy.load(folder / f"{name}.zip").assign(pl.DataFrame(expected[rows]), 0) == expected[name]


@pytest.mark.parametrize(("name", "state"), [("agent", 0), ("agent-features", {"x": 0.5})])
def test_a_version_2_agent_that_learned_a_mistyped_cost_spends_again(name, state):
    agent = brl.Agent.load(ROOT / "tests" / "saved" / "v2-slip" / f"{name}.zip")
    slipped = agent.spent[0]
    assert slipped > 20_000
    agent.adjust(budget=slipped + 900)
    for _ in range(200):
        agent.observe(0.7 * (action := agent.act(state)), 2 * action, None)
    assert agent.spent[0] - slipped == pytest.approx(200, rel=0.25)


def test_a_version_2_journal_with_an_absurd_cost_opens_and_gives_free_actions(tmp_path):
    with brl.Agent.resume(shutil.copy(ROOT / "tests/saved/v2-slip/journal.sqlite", tmp_path)) as agent:
        assert (agent.act(0), agent.spent[0]) == (0, pytest.approx(1e300))
