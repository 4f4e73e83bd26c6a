"""A launch through a config file, the client, the metrics and the page."""

import base64

import pytest
from servers import fetch, metrics, serving, token_of

import budgetrl as brl
from budgetrl.cli import main

CONFIG = """states = 1
actions = ["skip", "buy"]
action_max_costs = [0, 1]
max_cost = 1
reward_range = [0, 1]
episodes = 1000
budget = 1000
holdout = 0.3
max_loss = 0.5
"""


@pytest.mark.slow
def test_a_served_launch_shows_its_gain_and_keeps_its_page_behind_the_token(tmp_path, capsys):
    (config := tmp_path / "agent.toml").write_text(CONFIG)
    assert main(["init", str(tmp_path / "j"), "--config", str(config)]) == 0
    with serving(tmp_path / "j", "--config", config) as (url, _):
        agent = brl.connect(url)
        for request in range(400):
            bought = agent.act(0, episode=request, baseline="skip") == "buy"
            agent.observe(0.5 + bought / 2, bought, None, episode=request)
        status, figures = agent.status(), metrics(url)
        assert figures["gain", "baseline"] == status["gain"]["reward"]
        assert 0 < figures["gain_low", "baseline"] <= agent.spent[0] / 800 <= figures["gain_high", "baseline"]
        assert figures["launch_slack",] == status["launch"]["slack"] > 0
        assert main(["status", url]) == 0
        assert "Is it doing better than the rule? Yes." in capsys.readouterr().out

        refusal = fetch(url, "report", token="")
        assert (refusal.status, refusal.headers["WWW-Authenticate"][:5]) == (401, "Basic")
        password = {"Authorization": "Basic " + base64.b64encode(f":{token_of(url)}".encode()).decode()}
        for page in fetch(url, "report"), fetch(url, "report", headers=password, token=""):
            assert page.headers["Content-Type"].startswith("text/html")
            assert b"Is it on plan?" in page.data
        assert fetch(url, "status", headers=password, token="").status == 401
