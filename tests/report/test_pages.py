"""What every page does in a browser."""

import re

import numpy as np
import pytest
from helpers import ROOT
from pages import LABEL, opened, visible_rules

import budgetrl as brl
from budgetrl.cli import main

pytestmark = pytest.mark.slow

COMMANDS = {
    "solve": "solve {model} --horizon 12 --start new --cost-limit 90",
    "learn": "learn {model} --horizon 12 --start new --episodes 300 --budget 27000",
    "fit": "fit {log} --horizon 12 --cost-limit 90",
    "compare": "compare {model} --horizon 12 --start new --algorithm paced-q ucb-hcq "
    "--episodes 99 --seeds 2 --budget 9000",
}


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_page_draws_offline_and_shows_labels_as_text(browser, tmp_path, kind):
    files = {"model": tmp_path / "<b>model.csv", "log": tmp_path / "<b>log.csv"}
    for file, name in zip(files.values(), ("machine.csv", "machine_log.csv"), strict=True):
        file.write_text(
            (ROOT / "examples" / name).read_text().replace("worn", LABEL).replace("service", "<i>mend</i>")
        )
    assert main([*COMMANDS[kind].format(**files).split(), "--out", str(tmp_path)]) == 0

    page = opened(browser, tmp_path / "report.html")
    assert page.locator(".plot").count() >= 1
    buttons = page.eval_on_selector_all(".modebar-btn", "all => all.map(button => button.dataset.title)")
    assert {title.split()[0] for title in buttons} == {"Download", "Zoom", "Pan", "Reset"}
    assert not page.locator("a[href^=http], form").count()
    assert "earn" in page.inner_text("#answer")
    assert "<b>" in page.inner_text("body")
    if kind != "compare":
        assert {LABEL, "<i>mend</i>"} <= {text.strip() for text in page.locator("td").all_text_contents()}


def test_each_result_writes_its_page_and_shows_its_opening_in_a_notebook(tmp_path):
    problem = brl.problems.load("inventory")
    plan = brl.solve(problem, cost_limit=3.5)
    results = [
        plan,
        brl.evaluate(problem, plan.policy),
        brl.learn(problem, episodes=50, budget=175),
        brl.fit(ROOT / "examples" / "machine_log.csv", horizon=12, cost_limit=90),
        brl.compare(problem, ["paced-model"], episodes=50, budget=175, seeds=2),
    ]
    for result in results:
        opening = result._repr_html_()
        assert "earn" in opening
        assert "<script" not in opening
        assert opening.split("<p>")[1] in result.write_report(tmp_path / "page.html").read_text()


def test_a_page_fits_a_phone_and_a_figure_is_saved_under_its_name(browser, tmp_path):
    plan = brl.solve(brl.problems.load("inventory"), cost_limit=3.5)
    page = opened(browser, plan.write_report(tmp_path / "plan.html"))
    with page.expect_download() as download:
        page.locator("[aria-label='Reward against cost'] .modebar-btn").first.dispatch_event("click")
    assert download.value.suggested_filename.endswith("reward-against-cost.svg")
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 360")


def test_a_long_table_does_not_scroll_inside_and_an_empty_search_says_so(browser, tmp_path):
    moves = np.roll(np.eye(100), 1, axis=1)[:, None]
    problem = brl.Problem.from_arrays(moves, np.ones((100, 1)), np.zeros((100, 1)), 100, start=0)
    page = opened(browser, brl.solve(problem).write_report(tmp_path / "plan.html"))
    assert (len(visible_rules(page)), page.inner_text("[role=status]")) == (20, "20 of 100 rows are shown.")
    page.click("text=Show all")
    assert len(visible_rules(page)) == 100
    assert page.eval_on_selector(".long", "table => table.scrollHeight <= table.clientHeight")
    page.fill("input[type=search]", LABEL)
    assert (visible_rules(page), page.inner_text("[role=status]")) == (
        [],
        f"No state in this table matches “{LABEL}”.",
    )


def test_a_table_that_is_wider_than_a_phone_says_so(browser, tmp_path):
    compared = brl.compare(brl.problems.load("inventory"), ["paced-q"], episodes=50, budget=175, seeds=2)
    page = opened(browser, compared.write_report(tmp_path / "page.html"))
    cue = "getComputedStyle(document.querySelector('#answer .scroll'), '::before').content"
    assert page.evaluate(cue) == "none"
    page.set_viewport_size({"width": 320, "height": 700})
    page.wait_for_function(f"{cue}.includes('Scroll sideways')")


def test_a_figure_is_saved_on_white_in_dark_mode(browser, tmp_path):
    page = opened(
        browser, brl.solve(brl.problems.load("inventory"), 3.5).write_report(tmp_path / "plan.html")
    )
    page.emulate_media(color_scheme="dark")
    is_dark = "document.querySelector('.plot').layout.paper_bgcolor === '#16191d'"
    page.wait_for_function(is_dark)
    with page.expect_download() as download:
        page.locator(".modebar-btn").first.dispatch_event("click")
    saved = download.value.path().read_text()
    assert "rgb(255, 255, 255)" in re.search("<rect.*?>", saved)[0]
    assert "rgb(22, 25, 29)" not in saved
    assert "rgb(230, 230, 230)" not in saved
    assert "best possible" in saved
    assert page.evaluate(is_dark)
