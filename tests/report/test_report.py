"""Each kind of page in a real browser."""

import contextlib
import copy
import html
import math
import re
import shutil
import sqlite3
import tracemalloc
from datetime import UTC, datetime, timedelta

import gymnasium
import numpy as np
import pytest
from helpers import ROOT, Clock
from playwright.sync_api import sync_playwright

import budgetrl as brl
from budgetrl.cli import main
from budgetrl.report import figures

pytestmark = pytest.mark.slow

START = datetime(2030, 1, 7, tzinfo=UTC)
LABEL, RULES = "<script>alert(1)</script>", "The policy as rules"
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
    rewards = [float(row[-1]) for row in table_under(page, "At other budgets")]
    assert rewards == pytest.approx([0.5, 0.75, 1, 1, 1, 1], rel=1e-3)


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


class Sites(gymnasium.Env):
    """Action 1 pays in the shop, and action 0 elsewhere."""

    observation_space = gymnasium.spaces.Dict(site=gymnasium.spaces.Text(9))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = {"site": str(self.np_random.choice(["news", "shop", "blog"]))}
        return self.state, {}

    def step(self, action):
        return (
            self.state,
            float(action == (self.state["site"] == "shop")),
            True,
            False,
            {"cost": float(action)},
        )


def test_a_run_on_a_simulator_names_the_categories_of_a_text_feature(tmp_path):
    run = brl.learn(Sites(), episodes=300, budget=300, horizon=1, reward_range=(0, 1), max_cost=1)
    rules = rows_of(run.write_report(tmp_path / "run.html"), RULES)
    assert [rule[:2] for rule in rules] == [["site is not shop", "0"], ["site is shop", "1"]]


@pytest.mark.parametrize(
    "saved", sorted(ROOT.glob("tests/saved/*/journal.sqlite")), ids=lambda p: p.parent.name
)
def test_a_releases_journal_gets_its_page(tmp_path, saved):
    assert main(["report", shutil.copy(saved, tmp_path)]) == 0
    assert "As of " in text_of(tmp_path / "journal.sqlite.html")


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


def text_of(path, heading=None):
    """Of the opening, or of one section."""
    page = path.read_text()
    start = page.index(f">{heading}</h2>" if heading else 'id="answer"')
    return html.unescape(page[start:].split("section>")[0])


def rows_of(path, heading):
    rows = re.findall("<tr>(.*?)</tr>", text_of(path, heading))
    return [re.findall("<td.*?>(.*?)</td>", row) for row in rows[1:]]


def journal_page(folder, requests, *, mask=lambda request: None, adjust=None, start=START, **caps):
    """A request comes every 15 minutes, and action 1 earns and costs 1. `adjust` goes by the request."""
    spec, clock = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1]), Clock(start)
    with brl.Agent(spec, **caps, clock=clock, journal=folder / "agent.sqlite") as agent:
        for request in range(requests):
            agent.adjust(**(adjust or {}).get(request, {}))
            with contextlib.suppress(brl.BudgetExhausted):
                bought = agent.act(0, mask(request))
                agent.observe(bought, bought, None)
            clock.advance(minutes=15)
    assert main(["report", str(folder / "agent.sqlite")]) == 0
    return folder / "agent.sqlite.html"


def must_buy(request):
    return [False, True]


def buys_until(last):
    return lambda request: [request >= last, request < last]


FORTNIGHT, PAST = START + timedelta(14), datetime(2020, 1, 6, tzinfo=UTC)
OPENINGS = {
    "refused": (
        {"requests": 140, "mask": must_buy, "budget": 90, "until": FORTNIGHT},
        "It refused 50 of 140 requests",
        "0 of 90 is left. Expect it to spend no more.",
    ),
    "refused with no calendar": (
        {"requests": 140, "mask": must_buy, "budget": 90, "episodes": 200},
        "It refused 50 of 140 requests",
        "0 of 90 is left.",
    ),
    "gone early": (
        {"requests": 96, "mask": buys_until(90), "budget": 90, "until": START + timedelta(8)},
        "7 days before the end",
        "0 of 90 is left. Expect it to spend no more.",
    ),
    "daily cap too small": (
        {"requests": 150, "budget": 1000, "until": FORTNIGHT, "period": "day", "period_budget": 20},
        "The cap on each day cannot spend the budget: it allows at most 280 in all, which leaves 720 of",
        "Expect it to spend about 280 in all.",
    ),
    "ended": (
        {"requests": 100, "mask": buys_until(30), "budget": 200, "until": START + timedelta(1)},
        "The run ended at 2030-01-08 00:00 (UTC), with 170 of 200 left.",
        "96 episodes",
    ),
    "ended since its last call": (
        {"requests": 50, "mask": buys_until(30), "start": PAST, "budget": 200, "until": PAST + timedelta(1)},
        "The run ended at 2020-01-07 00:00 (UTC), with 170 of 200 left.",
        "50 episodes",
    ),
    "all episodes played": (
        {"requests": 50, "mask": buys_until(30), "budget": 200, "episodes": 50},
        "The run ended after its 50 planned episodes, with 170 of 200 left.",
        "50 episodes",
    ),
}


@pytest.mark.parametrize(("run", "alert", "detail"), OPENINGS.values(), ids=OPENINGS)
def test_a_journal_opens_with_what_its_owner_must_not_miss(tmp_path, capsys, run, alert, detail):
    lead, rest = text_of(journal_page(tmp_path, **run)).split("</strong>")
    assert alert in lead
    assert detail in rest
    assert main(["status", str(tmp_path / "agent.sqlite")]) == 0
    printed = capsys.readouterr().out
    assert alert in printed
    assert detail in printed


@pytest.mark.parametrize(("budget", "expected"), [(150, 150), (5000, 384)])
def test_a_sound_run_raises_no_alarm_and_foretells_its_spend(tmp_path, budget, expected):
    """Four days have 384 requests, and each is worth buying."""
    opening = text_of(journal_page(tmp_path, 200, budget=budget, until=START + timedelta(4)))
    assert "<strong>Every cap held.</strong>" in opening
    assert float(re.search(r"spend about (\d+) in all", opening)[1]) == pytest.approx(expected, rel=0.07)


@pytest.mark.parametrize(("adjust", "is_gone"), [({}, True), ({150: {"budget": 500}}, False)])
def test_an_ended_run_says_when_its_money_went_unless_more_came(tmp_path, adjust, is_gone):
    page = journal_page(
        tmp_path, 290, mask=buys_until(90), adjust=adjust, budget=90, until=START + timedelta(3)
    )
    assert bool(re.search("was gone by 2030-01-0(7 2[23]|8 00)", text_of(page))) == is_gone
    assert ("gone" in text_of(page)) == is_gone


def test_a_lowered_cap_is_listed_with_its_time_and_drawn_as_a_step(browser, tmp_path):
    adjust = {2 * 96 + 50: {"period_budget": 20}, 300: {"budget": 150, "until": START + timedelta(5)}}
    caps = {"budget": 300, "until": START + timedelta(6), "period": "day", "period_budget": 50}
    page = opened(browser, journal_page(tmp_path, 320, adjust=adjust, **caps))
    assert table_under(page, "Adjustments") == [
        ["2030-01-10 03:00 (UTC)", "until", "2030-01-13 00:00 (UTC)", "2030-01-12 00:00 (UTC)"],
        ["2030-01-10 03:00 (UTC)", "budget", "300", "150"],
        ["2030-01-09 12:30 (UTC)", "period_budget", "50", "20"],
    ]
    cap = page.eval_on_selector("[aria-label='Spend in each period']", "p => [p.data[1].x, p.data[1].y]")
    assert [time[5:16] for time in cap[0]] == ["01-07 00:00", "01-09 12:30", "01-09 12:30", "01-11 00:00"]
    assert cap[1] == [50, 50, 20, 20]


def test_a_call_with_a_wrong_clock_does_not_stretch_the_figures(browser, tmp_path):
    spec, clock = brl.Spec(1, 2, 1, (0, 1), 1, action_max_costs=[0, 1]), Clock(START)
    with brl.Agent(spec, period="day", period_budget=9, clock=clock, journal=tmp_path / "a.sqlite") as agent:
        for minutes in [60] * 30 + [10**6, -(10**6)] + [60] * 10:
            clock.advance(minutes=minutes)
            agent.observe(bought := agent.act(0), bought, None)
    assert main(["report", str(tmp_path / "a.sqlite")]) == 0
    page = opened(browser, tmp_path / "a.sqlite.html")
    starts, times = (
        page.eval_on_selector(f"[aria-label='{heading}']", "plot => plot.data[0].x")
        for heading in ("Spend in each period", "Reward")
    )
    assert starts == ["2030-01-07 00:00:00", "2030-01-08 00:00:00"]
    assert (times, times[-1]) == (sorted(times), "2030-01-08 16:00:00")


def test_a_journals_page_names_the_categories_of_a_text_feature(tmp_path):
    spec = brl.Spec(brl.Features({"site": str}), ["skip", "bid"], 1, (0, 1), 1, action_max_costs=[0, 1])
    with brl.Agent(spec, episodes=600, budget=200, journal=tmp_path / "agent.sqlite") as agent:
        for site in ["news", "<b>shop", "blog"] * 150:
            has_bid = agent.act({"site": site}) == "bid"
            agent.observe(has_bid and site == "<b>shop", has_bid, None)
    assert main(["report", str(tmp_path / "agent.sqlite")]) == 0
    rules = rows_of(tmp_path / "agent.sqlite.html", "The policy as rules")
    assert [rule[:2] for rule in rules] == [["site is not <b>shop", "skip"], ["site is <b>shop", "bid"]]


def test_the_memory_for_a_journals_page_does_not_grow_with_its_length(tmp_path):
    """The journal is lengthened by repeating its readings."""
    journal_page(tmp_path, 100, budget=100, until=FORTNIGHT)
    peaks = []
    for length in (1200, 4000):
        with contextlib.closing(sqlite3.connect(tmp_path / "agent.sqlite")) as journal, journal:
            readings = journal.execute("SELECT body FROM readings").fetchall()
            journal.executemany(
                "INSERT INTO readings (body) VALUES (?)", readings * (length // len(readings))
            )
        tracemalloc.start()
        assert main(["report", str(tmp_path / "agent.sqlite")]) == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2e6


def test_other_budgets_are_exact_where_the_frontier_has_many_corners(tmp_path):
    """Action i costs i / 200 and earns its square root, so each limit is met by one action."""
    costs = np.arange(201) / 200
    problem = brl.Problem.from_arrays(np.ones((1, 201, 1)), [np.sqrt(costs)], [costs], horizon=1)
    rows = rows_of(brl.solve(problem, 0.44).write_report(tmp_path / "plan.html"), "At other budgets")
    assert [float(row[2]) for row in rows] == pytest.approx([float(row[1]) ** 0.5 for row in rows], abs=1e-7)
    assert f"a reward of {rows[2][2]} per" in text_of(tmp_path / "plan.html")


def trial(seed, rows, effect):
    """A coin decides on an offer, which costs 1. `effect` gives its true gain in each row."""
    rng = np.random.default_rng(seed)
    log = {"basket": rng.uniform(0, 60, rows), "member": rng.integers(2, size=rows)}
    log |= {"site": rng.choice(["news", "shop", "blog"], rows), "action": rng.choice(["no", "offer"], rows)}
    log["cost"] = 1.0 * (log["action"] == "offer")
    log["reward"] = log["cost"] * effect(log) + rng.normal(size=rows)
    return log


def fitted_to(log, **options):
    features = ["basket", "member", "site"]
    return brl.fit(brl.read_log(log, features=features, randomized=True), **options)


def met_by(where, table):
    """Reads a rule as a person would."""
    met = np.ones(len(table["site"]), bool)
    for part in where.split(" and ") if where != "always" else ():
        if found := re.fullmatch(r"(\S+) ≤ basket < (\S+)|basket < (\S+)|basket ≥ (\S+)", part):
            low, high = float(found[1] or found[4] or "-inf"), float(found[2] or found[3] or "inf")
            met &= (low <= table["basket"]) & (table["basket"] < high)
        else:
            name, negation, values = re.fullmatch(r"(member|site) is (not |neither )?(.+)", part).groups()
            met &= np.isin(table[name].astype(str), values.split(" nor ")) != bool(negation)
    return met


def rules_score(page):
    found = re.search(
        r"should earn (\S+) .*interval (\S+) to (\S+)\) at a cost of ([\d.]*\d)", text_of(page, RULES)
    )
    return map(float, found.groups())


def band(table):
    return 3.0 * (abs(table["basket"] - 30) < 12) * table["member"] + (table["site"] == "shop") - 0.5


@pytest.mark.parametrize("handed_over", [lambda fitted: fitted, copy.deepcopy], ids=["itself", "a copy"])
def test_a_fits_rules_are_plain_keep_the_limit_and_earn_what_the_page_says(tmp_path, handed_over):
    page = handed_over(fitted_to(trial(0, 4000, band), cost_limit=0.3)).write_report(tmp_path / "fit.html")
    rules, fresh = rows_of(page, RULES), trial(1, 200_000, band)
    covered = np.array([met_by(rule[0], fresh) for rule in rules])
    assert (covered.sum(axis=0) == 1).all()
    assert covered.mean(axis=1).min() > 0.01
    assert {rule[1] for rule in rules} == {"no", "offer"}
    assert all(rule[0].count("basket") <= 1 for rule in rules)
    assert any(" ≤ basket < " in rule[0] and "member is 1" in rule[0] for rule in rules)
    offered = covered[[rule[1] == "offer" for rule in rules]].any(axis=0)
    _, low, high, cost = rules_score(page)
    assert 0.45 < low < (offered * band(fresh)).mean() < high
    assert cost == pytest.approx(offered.mean(), abs=0.02)
    assert cost <= 0.3


def test_rules_name_a_missing_number_and_a_range_of_whole_numbers(tmp_path):
    log = trial(0, 3000, lambda table: 0)
    log["member"] = np.random.default_rng(1).integers(10, size=3000)
    log["basket"][::3] = np.nan
    log["reward"] += log["cost"] * np.where(np.isnan(log["basket"]) | (abs(log["member"] - 4) < 2), 3, -3)
    rules = rows_of(fitted_to(log).write_report(tmp_path / "fit.html"), RULES)
    offers = {part for rule in rules if rule[1] == "offer" for part in rule[0].split(" and ")}
    assert {"basket is missing", "member is 3 to 5"} <= offers


def test_rules_that_are_fitted_to_noise_are_not_said_to_gain(tmp_path):
    """Every policy earns 0 here, so the page's mean score over logs must be near the logs' own means."""
    gains = []
    for seed in range(12):
        log = trial(seed, 300, lambda table: 0)
        reward, *_ = rules_score(fitted_to(log).write_report(tmp_path / "fit.html"))
        gains.append(reward - log["reward"].mean())
    assert np.mean(gains) < 0.04  # Scored on the rows that chose them, they gain about 0.09.


def test_an_action_that_is_never_taken_is_not_given_a_tiny_count(tmp_path):
    page = brl.fit(ROOT / "examples" / "machine_log.csv", 12, 30).write_report(tmp_path / "fit.html")
    assert ["times action replace is taken", "never"] in [
        row[::2] for row in rows_of(page, "The logged practice beside the new policy")
    ]
    assert not re.search(r"\de-\d\d", text_of(page))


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


def test_a_band_stays_within_a_hard_budget():
    spent = figures.Series("spent", [1, 2], [4000, 7900], [100, 4104])
    assert max(figures.lines([spent], "cost", ceiling=8000)["data"][0]["y"]) == 8000
