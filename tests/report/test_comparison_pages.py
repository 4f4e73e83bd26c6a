"""A comparison's page."""

import pytest
from pages import opened

import budgetrl as brl
from budgetrl.report import figures

pytestmark = pytest.mark.slow


def test_a_comparison_shows_the_column_that_orders_it(browser, tmp_path):
    learners = ["ucb-hcq", "paced-model", "paced-q"]
    compared = brl.compare(brl.problems.load("inventory"), learners, episodes=50, budget=175, seeds=2)
    page = opened(browser, compared.write_report(tmp_path / "page.html"))
    header, *rows = (row.split("\t") for row in page.locator("#answer tr").all_inner_texts())
    regrets = [float(row[header.index("regret")].split()[0]) for row in rows]
    assert regrets == pytest.approx(sorted(compared.summary["regret"]), rel=1e-3)


def test_a_comparison_names_a_winner_only_if_its_interval_stands_clear():
    def opening(learners, seeds):
        compared = brl.compare(
            brl.problems.load("inventory"), learners, episodes=200, budget=700, seeds=seeds
        )
        (low, high), margins = sorted(compared.summary["regret"]), sum(compared.summary["regret_ci"])
        return high - low > margins, compared._repr_html_()

    stands_clear, text = opening(["paced-model", "ucb-hcq"], 6)
    assert stands_clear
    assert "On inventory, paced-model came closest" in text
    stands_clear, text = opening({"one": "paced-q", "its twin": "paced-q"}, 3)
    assert not stands_clear
    assert "no clear winner" in text
    assert "one seed cannot show a winner" in opening(["paced-model", "ucb-hcq"], 1)[1]


def test_a_band_stays_within_a_hard_budget():
    spent = figures.Series("spent", [1, 2], [4000, 7900], [100, 4104])
    assert max(figures.lines([spent], "cost", ceiling=8000)["data"][0]["y"]) == 8000
