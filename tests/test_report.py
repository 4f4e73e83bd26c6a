"""Each kind of page in a real browser."""

import contextlib
import copy
import math
import shutil
from datetime import UTC, datetime, timedelta

import gymnasium
import pytest
from helpers import ROOT, Clock
from playwright.sync_api import sync_playwright

import budgetrl as brl
from budgetrl.cli import main

pytestmark = pytest.mark.slow

START = datetime(2030, 1, 7, tzinfo=UTC)
LABEL = "<script>alert(1)</script>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
COMMANDS = {
    "solve": "solve {model} --horizon 12 --start new --cost-limit 90",
    "learn": "learn {model} --horizon 12 --start new --episodes 300 --budget 27000",
    "fit": "fit {log} --horizon 12 --cost-limit 90",
    "compare": "compare {model} --horizon 12 --start new --algorithm paced-q ucb-hcq "
    "--episodes 99 --seeds 2 --budget 9000",
}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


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


def visible_rules(page):
    return [row.split("\t") for row in page.locator(".long tr:visible").all_inner_texts()[1:]]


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


def test_a_page_fits_a_phone_and_a_figure_is_saved_under_its_name(browser, tmp_path):
    plan = brl.solve(brl.problems.load("inventory"), cost_limit=3.5)
    page = opened(browser, plan.write_report(tmp_path / "plan.html"))
    with page.expect_download() as download:
        page.locator("[aria-label='Reward against cost'] .modebar-btn").first.dispatch_event("click")
    assert download.value.suggested_filename.endswith("reward-against-cost.svg")
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 360")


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


def table_under(page, heading):
    rows = page.locator(f"section:has(h2:text-is('{heading}')) tr").all_inner_texts()
    return [row.split("\t") for row in rows[1:]]


@pytest.mark.parametrize("handed_over", [lambda fitted: fitted, copy.deepcopy], ids=["itself", "a copy"])
def test_a_logs_page_gives_the_reward_at_other_budgets(browser, tmp_path, handed_over):
    """A call costs 1 and earns 2 more than waiting, so the reward is 1 + 2 × the cost."""
    log = {
        "state": ["lead"] * 400,
        "action": ["call", "wait"] * 200,
        "reward": [3, 1] * 200,
        "cost": [1, 0] * 200,
    }
    fitted = handed_over(brl.fit(log, cost_limit=0.4))
    rows = table_under(opened(browser, fitted.write_report(tmp_path / "fit.html")), "At other budgets")
    assert [row[0] for row in rows] == ["50%", "75%", "100%", "150%", "200%"]
    costs, rewards = ([float(row[i]) for row in rows] for i in (1, 2))
    assert costs == pytest.approx([0.2, 0.3, 0.4, 0.6, 0.8], abs=0.02)
    assert rewards == pytest.approx([1 + 2 * cost for cost in costs], abs=0.01)


def test_a_limit_with_no_stationary_optimum_is_not_shown_as_infeasible(browser, tmp_path):
    """Staying in state 0 earns and costs 1 per step, and state 1 is free. The best average is the limit."""
    moves, payoff = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]], [[1, 0], [0, 0]]
    problem = brl.Problem.from_arrays(moves, payoff, {"a": payoff, "b": payoff}, math.inf, 0)
    page = opened(browser, brl.solve(problem, {"a": 1}).write_report(tmp_path / "plan.html"))
    assert [row[-1] for row in table_under(page, "At other budgets")] == ["0.5", "0.75", "1", "1", "1", "1"]


class Threshold(gymnasium.Env):
    """Action 1 pays where the second coordinate is above a half."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (2,), float), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.random(2)
        return self.state, {}

    def step(self, action):
        return self.state, float(action == (self.state[1] > 0.5)), True, False, {"cost": float(action)}


def test_a_run_on_a_simulator_shows_which_features_matter(browser, tmp_path):
    run = brl.learn(Threshold(), episodes=400, budget=400, horizon=1, reward_range=(0, 1), max_cost=1)
    page = opened(browser, run.write_report(tmp_path / "run.html"))
    (first, much), (_, little) = table_under(page, "Which features matter")
    assert (first, int(much[:-1]) > 40, int(little[:-1]) < 10) == ("x[1]", True, True)
    rules = table_under(page, "The policy as rules")
    assert [(rule[0][:6], rule[1]) for rule in (rules[0], rules[-1])] == [("x[1] <", "0"), ("x[1] ≥", "1")]


def test_a_journals_page_draws_each_day_and_each_action(browser, tmp_path):
    spec, clock = brl.Spec(1, [LABEL, "<i>mend</i>"], 1, (0, 1), 1, action_max_costs=[0, 1]), Clock(START)
    caps = {"budget": 200, "until": START + timedelta(4), "period": "day", "period_budget": 60}
    by_day = [0] * 4
    with brl.Agent(spec, **caps, clock=clock, journal=tmp_path / "<b>.sqlite") as agent:
        for request in range(4 * 144):
            by_day[request // 144] += (bought := agent.act(0) != LABEL)
            agent.observe(bought, bought, None)
            clock.advance(minutes=10)
        assert main(["report", str(tmp_path / "<b>.sqlite")]) == 0
    page = opened(browser, tmp_path / "<b>.sqlite.html")
    assert (
        page.evaluate("document.querySelector('[aria-label=\"Spend in each period\"]').data[0].y") == by_day
    )
    # The money is gone, and the policy still spends as the run did: 200 on 576 requests.
    assert "<i>mend</i> at 34." in visible_rules(page)[0][-1]
    assert {LABEL, "<i>mend</i>"} <= set(page.locator("svg text").all_text_contents())


@pytest.mark.parametrize(("cost_afterwards", "verdict"), [(0, "Every cap held"), (1, "Not every cap held")])
def test_lowering_a_cap_below_what_was_spent_is_no_breach(tmp_path, cost_afterwards, verdict):
    spec, clock = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1]), Clock(START)
    journal = tmp_path / "agent.sqlite"
    with brl.Agent(spec, period="day", period_budget=10, clock=clock, journal=journal) as agent:
        for _ in range(8):
            agent.act(0, mask=[False, True])
            agent.observe(1, 1, None)
        agent.adjust(period_budget=2)
        assert agent.act(0) == 0
        with contextlib.suppress(brl.InputError):
            agent.observe(0, cost_afterwards, None)
    assert main(["report", str(journal)]) == 0
    assert verdict in (tmp_path / "agent.sqlite.html").read_text()


def opened(browser, path):
    page, trouble, address = browser.new_page(), [], path.as_uri()
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith((address, "data:")) or trouble.append(request.url)
    )
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.goto(address)
    page.wait_for_function(
        "[...document.querySelectorAll('.plot')].every(p => p.querySelector('.trace, .hm image'))"
    )
    assert not trouble
    return page
