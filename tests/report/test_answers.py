"""The five answers with which a journal's page and `budgetrl status` open."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from helpers import Clock
from pages import figure_of, opened, text_of

import budgetrl as brl
from budgetrl.cli import main

START = datetime(2030, 1, 7, tzinfo=UTC)


def every_third(request):
    return "skip" if request % 3 else "offer"


def campaign(folder, capsys, worth=lambda request: 1, adjust=None, rule=every_third, **options):
    """Five days of ten. Offers pay only with members. Returns the answers' texts."""
    spec = brl.Spec(["member", "guest"], ["skip", "offer"], 1, (0, 1), 1, action_max_costs=[0, 1])
    clock, path = Clock(START), folder / "agent.sqlite"
    options = {
        "budget": 1000,
        "until": START + timedelta(10),
        "period": "day",
        "period_budget": 200,
    } | options
    with brl.Agent(spec, **options, holdout=0.2, clock=clock, journal=path) as agent:
        for request, luck in enumerate(np.random.default_rng(0).random(1440)):
            agent.adjust(**(adjust or {}).get(request, {}))
            is_member = request % 2 == 0
            offered = agent.act(spec.states[request % 2], episode=request, baseline=rule(request)) == "offer"
            chance = worth(request) * (0.9 if is_member else 0.1) if offered else 0.4
            agent.observe(luck < chance, offered, None, episode=request)
            clock.advance(minutes=5)
    assert main(["report", str(path)]) == main(["status", str(path)]) == 0
    printed, page = capsys.readouterr().out, text_of(folder / "agent.sqlite.html")
    answers = [each.partition("? ")[2] for each in printed.split("\n\n")[1:6]]
    assert all(line.strip() in page for each in answers for line in each.splitlines())
    return answers


def test_a_campaign_on_plan(tmp_path, capsys):
    plan, money, gain, changes, choices = campaign(tmp_path, capsys)
    assert [each.splitlines()[0] for each in (plan, money, gain, changes)] == ["Yes."] * 3 + ["Nothing."]
    assert float(re.search(r"earned ([\d.]+) more per episode", gain)[1]) == pytest.approx(0.11, abs=0.04)
    assert re.search(r"got action offer. Where the state is member, [5-8]\d% got it, and elsewhere", choices)
    for heading, end in (("Spend", 1000), ("Episodes", 2880), ("Reward", 2880 * 0.55)):
        forecast = figure_of(tmp_path / "agent.sqlite.html", heading)["data"][-1]
        assert (forecast["name"], forecast["x"][-1]) == ("forecast", "2030-01-17 00:00:00")
        assert forecast["y"][-1] == pytest.approx(end, rel=0.1)


@pytest.mark.slow
def test_a_campaign_that_loses(tmp_path, capsys):
    answers = campaign(tmp_path, capsys, lambda request: 0, rule=lambda request: "skip", quota=1000)
    assert answers[2].startswith("No, it is doing worse.")


@pytest.mark.slow
def test_a_campaign_whose_cap_was_lowered(tmp_path, capsys):
    plan, money, _, changes, _ = campaign(tmp_path, capsys, adjust={576: {"period_budget": 50}})
    assert plan.startswith("No: it will leave money unspent.")
    assert money.startswith("Yes.")
    assert "2030-01-09 00:00 (UTC): the cap on each day was changed from 200 to 50." in changes


def test_a_rule_that_outspends_the_budget_is_named_and_no_customer_is(tmp_path, capsys):
    spec = brl.Spec(400, ["skip", "offer"], 1, (0, 1), 1, action_max_costs=[0, 1])
    with brl.Agent(spec, 4000, budget=400, max_loss=0.001, journal=tmp_path / "j") as agent:
        for customer in range(400):
            offered = agent.act(customer, baseline="offer" if customer % 2 else "skip") == "offer"
            agent.observe(0.5, offered, None)
    assert main(["status", str(tmp_path / "j")]) == 0
    printed = capsys.readouterr().out
    assert "Will the money last? It may not." in printed
    assert "50% got action offer.\n" in printed


@pytest.mark.slow
def test_the_answers_fit_a_phone(tmp_path, capsys, browser):
    campaign(tmp_path, capsys, max_loss=0.3)
    page = opened(browser, tmp_path / "agent.sqlite.html")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.locator("#answer dt").count() == 5
    page.wait_for_function("document.documentElement.scrollWidth <= 360")
