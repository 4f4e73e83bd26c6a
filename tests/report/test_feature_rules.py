"""How a page shows a policy over features."""

import copy
import re

import gymnasium
import numpy as np
import pytest
from pages import RULES, opened, rows_of, table_under, text_of

import budgetrl as brl
from budgetrl.cli import main

pytestmark = pytest.mark.slow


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


def test_a_journals_page_names_the_categories_of_a_text_feature(tmp_path):
    spec = brl.Spec(brl.Features({"site": str}), ["skip", "bid"], 1, (0, 1), 1, action_max_costs=[0, 1])
    with brl.Agent(spec, episodes=600, budget=200, journal=tmp_path / "agent.sqlite") as agent:
        for site in ["news", "<b>shop", "blog"] * 150:
            has_bid = agent.act({"site": site}) == "bid"
            agent.observe(has_bid and site == "<b>shop", has_bid, None)
    assert main(["report", str(tmp_path / "agent.sqlite")]) == 0
    rules = rows_of(tmp_path / "agent.sqlite.html", "The policy as rules")
    assert [rule[:2] for rule in rules] == [["site is not <b>shop", "skip"], ["site is <b>shop", "bid"]]


def test_a_journals_page_does_not_name_what_was_erased(tmp_path):
    spec = brl.Spec(brl.Features({"site": str}), ["skip", "bid"], 1, (0, 1), 1, action_max_costs=[0, 1])
    with brl.Agent(spec, episodes=600, budget=200, journal=tmp_path / "agent.sqlite") as agent:
        for site in ["news", "own-site.example", "blog"] * 100:
            has_bid = agent.act({"site": site}, episode=site) == "bid"
            agent.observe(has_bid and "own" in site, has_bid, None, episode=site)
        assert main(["report", str(tmp_path / "agent.sqlite"), "--out", str(tmp_path / "before.html")]) == 0
        agent.erase("own-site.example")
    assert main(["report", str(tmp_path / "agent.sqlite"), "--out", str(tmp_path / "after.html")]) == 0
    before, after = tmp_path / "before.html", tmp_path / "after.html"
    assert ("own-site" in before.read_text(), "own-site" in after.read_text()) == (True, False)
    assert rows_of(after, "Spending") == rows_of(before, "Spending")
    assert rows_of(after, RULES)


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
