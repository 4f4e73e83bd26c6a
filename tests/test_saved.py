"""What a release saved still holds what had been learned.

`saved/v1-trained/expected.json` has what that release itself answered after loading each file beside it.
"""

import json
import shutil

import pytest
from helpers import NAMES, ROOT, play

import budgetrl as brl

TRAINED = ROOT / "tests" / "saved" / "v1-trained"
EXPECTED = json.loads((TRAINED / "expected.json").read_text())
PROBLEM = brl.problems.load("random", states=4, actions=3, horizon=4, seed=7)


def assert_as_learned(agent, expected):
    value = brl.evaluate(PROBLEM, agent.policy)
    assert agent.spent[0] == expected["spent"]
    assert (value.reward, value.costs[0]) == pytest.approx((expected["reward"], expected["cost"]), rel=0.01)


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
