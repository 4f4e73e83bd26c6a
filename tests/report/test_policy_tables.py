"""How a page shows a policy over listed states."""

import re

import pytest
from helpers import ROOT
from pages import opened, rows_of, text_of, visible_rules

import budgetrl as brl
from budgetrl.cli import main

pytestmark = pytest.mark.slow


def test_a_state_is_found_in_a_policy_of_700(browser, tmp_path):
    assert main(["solve", "icu-sepsis", "--cost-limit", "1", "--out", str(tmp_path)]) == 0
    page, policy = opened(browser, tmp_path / "report.html"), brl.Policy.load(tmp_path / "policy.zip")
    page.fill("input[type=search]", "41")
    assert {row[0] for row in visible_rules(page)} == {"41"}
    assert visible_rules(page)[0][2].endswith(f"({policy.act(1, 41)})")


def test_a_mixed_cell_is_shown_as_mixed_and_runs_of_steps_are_merged(browser, tmp_path):
    """One state is reached only on odd steps, and the limit pays for 59% of the work in one of them."""
    rows = ["even,wait,odd,1,0,0", "odd,rest,even,1,0,0", "odd,work,even,1,1,1"]
    (tmp_path / "m.csv").write_text("\n".join(["state,action,next_state,probability,reward,cost", *rows]))
    options = ["--horizon", "250", "--start", "even", "--cost-limit", str(125 * 0.59), "--out", str(tmp_path)]
    assert main(["solve", str(tmp_path / "m.csv"), *options]) == 0
    assert visible_rules(opened(browser, tmp_path / "report.html")) == [
        ["even", "0 to 248", "wait"],
        ["odd", "1 to 249", "mixed work at 59%, rest at 41%"],
    ]


def test_a_capped_policy_is_drawn_with_the_amount_spent(browser, tmp_path):
    assert main(["solve", "battery", "--episode-budget", "24", "--out", str(tmp_path)]) == 0
    page = opened(browser, tmp_path / "report.html")
    assert "spent" in page.locator(".long th").all_text_contents()
    assert "spent 24" in page.locator("option").all_text_contents()


def test_the_map_follows_the_chosen_step(browser, tmp_path):
    plan = brl.solve(brl.problems.load("frozen-lake"))
    page = opened(browser, plan.write_report(tmp_path / "lake.html"))
    for step in (0, 29):
        page.fill("input[type=range]", str(step))
        assert page.locator(".cell").nth(14).inner_text() == "←↓→↑"[plan.policy.act(step, 14)]


def test_an_action_that_is_never_taken_is_not_given_a_tiny_count(tmp_path):
    page = brl.fit(ROOT / "examples" / "machine_log.csv", 12, 30).write_report(tmp_path / "fit.html")
    assert ["times action replace is taken", "never"] in [
        row[::2] for row in rows_of(page, "The logged practice beside the new policy")
    ]
    assert not re.search(r"\de-\d\d", text_of(page))
