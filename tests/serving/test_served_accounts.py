"""Accounts through a config file, the routes, the client and the metrics."""

import pytest
from servers import BUY, metrics, send, serving

import budgetrl as brl
from budgetrl.cli import main

CONFIG = """states = 1
actions = ["skip", "buy"]
action_max_costs = [0, 1]
max_cost = 1
reward_range = [0, 1]
period = "month"
until = 2200-01-01T00:00:00Z

[accounts]
acme = { budget = 2 }
"a&b ü" = { period_budget = 1 }
"""


@pytest.mark.slow
def test_a_served_agent_keeps_the_accounts_of_its_config(tmp_path):
    (config := tmp_path / "agent.toml").write_text(CONFIG, "utf-8")
    journal = tmp_path / "j"
    assert main(["init", str(journal), "--config", str(config)]) == 0
    with serving(journal, "--config", config) as (url, _):
        agent = brl.connect(url)
        agent.adjust(account=7, budget=1)
        for account in ("a&b ü", [None, 7]):
            agent.act(0, BUY, account=account)
            agent.observe(1, 1, None)
            with pytest.raises(brl.AccountBudgetExhausted):
                agent.act(0, BUY, account=account)
        assert agent.status(account="a&b ü")["costs"]["cost"]["period"]["spent"] == 1
        assert agent.status(7)["refused"] == 1
        with pytest.raises(brl.InputError, match="unknown account 'acne'"):
            agent.status("acne")
        assert send(url, "act", {"id": "1", "state": 0, "account": "acne"})[0] == 422
        assert main(["status", url, "--account", "acme"]) == 0
        figures = metrics(url)
        assert (figures["accounts_open",], figures["accounts_empty",]) == (3, 2)
        assert "acme" not in str(figures)

    config.write_text(CONFIG.replace("budget = 2", "budget = 20"), "utf-8")
    assert main(["serve", str(journal), "--config", str(config), "--port", "0"]) == 2
