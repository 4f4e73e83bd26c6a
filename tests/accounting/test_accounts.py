"""Accounts: their caps, their pacing, and where they meet the agent's other calls."""

import contextlib
import itertools
import json
import math
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import Clock
from scipy.optimize import linprog

import budgetrl as brl
from budgetrl.cli import main
from budgetrl.storage.archive import save_archive, unpack

SPEC = brl.Spec(1, ["skip", "buy"], 1, (0, 9), 1, action_max_costs=[0, 1])
BUY, START = [False, True], datetime(2030, 1, 7, tzinfo=UTC)
TWO = {"acme": {"budget": 3}, "bolt": {"budget": 5}}


def buy(agent, account, cost=1, key=None):
    agent.act(0, BUY, key, account=account)
    agent.observe(1, cost, None, episode=key)


def buys_left(agent, account):
    for bought in itertools.count():
        try:
            buy(agent, account)
        except brl.BudgetExhausted:
            return bought
    return None


def money(agent, account):
    cost = agent.status(account=account)["costs"]["cost"]
    return cost["spent"], cost["reserved"]


def test_an_empty_account_blocks_no_other_and_the_run_caps_them_all():
    agent = brl.Agent(SPEC, 100, budget=7, accounts=TWO)
    assert buys_left(agent, "acme") == 3
    with pytest.raises(brl.AccountBudgetExhausted, match="account 'acme', with its budget of 3: 3 is spent"):
        agent.act(0, BUY, account="acme")
    assert agent.act(0, account="acme") == "skip"
    agent.cancel()
    assert buys_left(agent, "bolt") == 4
    with pytest.raises(brl.BudgetExhausted, match="the budget of 7") as refusal:
        agent.act(0, BUY, account="bolt")
    assert not isinstance(refusal.value, brl.AccountBudgetExhausted)
    assert [agent.status(each)["refused"] for each in TWO] == [2, 2]
    assert agent.status()["accounts"] == {"open": 2, "empty": 1, "over": 0}
    assert agent.episodes_played == 7 + 2  # What only an account refused has used up an episode.


def test_each_action_is_paid_by_its_own_account_in_each_cost():
    spec = brl.Spec(1, 3, 1, (0, 1), {"money": 2, "units": 1})
    accounts = {"x": {"budget": {"units": 2}}, 7: {"budget": {"money": 3, "units": 5}}}
    agent, taken = brl.Agent(spec, 50, accounts=accounts), []
    with pytest.raises(brl.AccountBudgetExhausted, match=r"\['x', '7'\]"):  # noqa: PT012
        while True:
            bounds = {"money": [2, 1, 0], "units": [1, 1, 0]}
            taken.append(
                agent.act(0, [1, 1, 0], len(taken), max_costs=bounds, account=["x", np.int64(7), None])
            )
    assert sorted(taken) == [0, 0, 1, 1, 1]
    assert [each["reserved"] for each in agent.status("7")["costs"].values()] == [3, 3]
    assert agent.act(0, account=["x", 7, None]) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda agent: agent.act(0, account="acne"), "unknown account 'acne'. Did you mean 'acme'"),
        (lambda agent: agent.act(0, account=[None, "acne"]), "unknown account 'acne'"),
        (lambda agent: agent.act(0, account=["acme"]), "each of the 2 actions"),
        (lambda agent: agent.act(0, account=1.5), "an account's name"),
        (lambda agent: agent.status(account="acne"), "unknown account 'acne'"),
        (lambda agent: agent.adjust(account="new"), "give its budget"),
        (lambda agent: agent.adjust(account="new", budget=-1), "the budget of account 'new'"),
        (lambda agent: agent.adjust(account="x" * 201, budget=1), "1 to 200 characters"),
        (lambda agent: agent.adjust(account="acme", budget=0.5), "below the 1.0 that is spent"),
        (lambda agent: agent.adjust(account="acme", period_budget=1), "created with a period"),
        (lambda agent: agent.adjust(account="acme", budget=9, episodes=9), "only a budget"),
    ],
)
def test_a_wrong_call_names_its_cause_and_changes_nothing(call, message):
    agent = brl.Agent(SPEC, 100, accounts=TWO, clock=Clock(START))
    buy(agent, "acme")
    before = agent.status(), agent.status("acme")
    with pytest.raises(brl.InputError, match=message):
        call(agent)
    assert (agent.status(), agent.status("acme")) == before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"accounts": ["acme"]}, "accounts must be like"),
        ({"accounts": {"acme": 500}}, "account 'acme' must be like"),
        ({"accounts": {"acme": {"budgte": 5}}}, "Did you mean 'budget'"),
        ({"accounts": {7: {}, "7": {}}}, "'7' is given twice"),
        ({"accounts": dict.fromkeys(range(10**6 + 1))}, "may have 1,000,000 accounts"),
        ({"accounts": TWO, "episodes": None, "period": "day"}, "'acme' needs a length"),
        ({"accounts": TWO, "algorithm": "paced-q"}, "paced-q cannot pace accounts: use paced-model"),
    ],
)
def test_wrong_accounts_are_refused_at_once(settings, message):
    with pytest.raises(brl.InputError, match=message):
        brl.Agent(SPEC, **{"episodes": 10} | settings)


def test_accounts_are_opened_and_changed_while_the_agent_runs(tmp_path):
    with brl.Agent(SPEC, 100, budget=50, journal=tmp_path / "j") as agent:
        agent.act(0, BUY, "before")
        for name in range(9):
            agent.adjust(account=name, budget=name)
            agent.act(0, [name == 0, name > 0], name, account=name)
        agent.adjust(account=8, budget=2)
    with brl.Agent.resume(tmp_path / "j") as agent:
        agent.cancel(3)
        assert [buys_left(agent, name) for name in range(9)] == [0, 0, 1, 3, 3, 4, 5, 6, 1]


def daily_agent(clock, **settings):
    accounts = {"acme": {"budget": 20, "period_budget": 3}, "bolt": {"period_budget": 1}}
    return brl.Agent(SPEC, period="day", accounts=accounts, clock=clock, **settings)


def test_each_period_renews_an_account_and_a_late_outcome_belongs_to_its_action(tmp_path):
    agent = daily_agent(clock := Clock(START), journal=tmp_path / "j")
    agent.act(0, BUY, "late", account="acme")
    buy(agent, "acme", key="amended")
    clock.advance(days=1)
    agent.observe(1, 0, None, episode="late")
    agent.amend("amended", cost=0)
    assert (buys_left(agent, "acme"), buys_left(agent, "bolt")) == (3, 1)
    days = []
    for _ in range(7):
        clock.advance(days=1)
        days.append(buys_left(agent, "acme"))
    assert days == [3, 3, 3, 3, 3, 2, 0]
    agent.close()


def test_a_wrong_clock_gives_no_account_a_period_twice():
    agent, bought = daily_agent(clock := Clock(START)), []
    for day in (0, 9000, 0, 1, 2, 3, 4, 0, 5):  # Day 0 has lost its ledgers by its last turn.
        clock.now = START + timedelta(day)
        bought.append(buys_left(agent, "bolt"))
    assert bought == [1, 1, 0, 1, 1, 1, 1, 0, 1]


def test_an_outcome_that_outlives_its_periods_ledger_is_charged_to_the_total_alone():
    agent = daily_agent(clock := Clock(START))
    agent.act(0, BUY, "slow", account="acme")
    for _ in range(3):
        clock.advance(days=1)
        buy(agent, "acme")
    agent.observe(1, 1, None, episode="slow")
    assert (money(agent, "acme"), buys_left(agent, "acme")) == ((4, 0), 2)


def test_credits_expiries_and_amendments_reach_the_account_without_a_journal(tmp_path):
    agent = brl.Agent(
        SPEC, 100, accounts=TWO, feedback_window=timedelta(hours=1), clock=(clock := Clock(START))
    )
    buy(agent, "acme", 0.5, "sold")
    agent.act(0, BUY, "silent", account="bolt")
    agent.save(tmp_path / "saved")
    agent = brl.Agent.load(tmp_path / "saved", clock=clock)
    agent.credit(4, "sold")
    agent.amend("sold", cost=0.25)
    assert (money(agent, "acme"), agent.status("acme")["reward"], money(agent, "bolt")) == (
        (0.25, 0),
        5,
        (0, 1),
    )
    clock.advance(hours=2)
    assert (money(agent, "bolt"), buys_left(agent, "bolt")) == ((1, 0), 4)


def test_the_log_names_who_paid_and_erasing_keeps_that(tmp_path):
    spec = brl.Spec(brl.Features({"account": float}), ["skip", "buy"], 1, (0, 9), 1, action_max_costs=[0, 1])
    with brl.Agent(spec, 100, accounts=TWO | {"rival": {}}, journal=tmp_path / "j") as agent:
        for key, account in enumerate(["acme", None, ["rival", "bolt"], "acme"]):
            agent.act({"account": key}, BUY, key, account=account)
            agent.observe(key, 1, None, episode=key)
        agent.erase(2)
        agent.export_log(tmp_path / "log.csv")
        assert money(agent, "bolt") == (1, 0)
    assert pl.read_csv(tmp_path / "log.csv")["paying_account"].to_list() == ["acme", None, "bolt", "acme"]
    assert list(brl.read_log(tmp_path / "log.csv").states.kinds) == ["account"]


def test_a_restore_must_be_told_what_each_account_spent(tmp_path):
    journal, backup = tmp_path / "j", tmp_path / "backup"
    with daily_agent(clock := Clock(START), journal=journal) as agent:
        agent.save(backup)
        buy(agent, "acme")
        clock.advance(days=1)
        buy(agent, "acme")
        agent.adjust(account="new", period_budget=2)
        buy(agent, "new")
    for told, message in (
        (None, "give account_spent too"),
        ({"acme": 2, "new": 1, "bolt": None}, "'bolt' needs an amount"),
        ({"acme": 1, "new": 1}, "1.0 more spent or reserved by account 'acme'"),
        ({"acme": 2, "new": 1, "bolt": 9}, "sum cannot be larger"),
        ({"acme": 2, "nwe": 1}, "1.0 more spent or reserved by account 'new'"),
    ):
        with pytest.raises(brl.InputError, match=message):
            brl.Agent.restore(backup, journal, spent=3, account_spent=told, clock=clock)
    told = {"acme": 2, "new": 1}
    with brl.Agent.restore(backup, journal, spent=3, account_spent=told, clock=clock) as agent:
        assert [buys_left(agent, each) for each in ("acme", "bolt", "new")] == [1, 1, 1]
        clock.advance(days=-1)
        assert buys_left(agent, "acme") == 0


@pytest.mark.parametrize("others", [{}, {"acme": {"period_budget": 3}}])
def test_an_account_that_was_opened_after_the_backup_keeps_what_it_spent(tmp_path, caplog, others):
    clock, backup, journal = Clock(START), tmp_path / "backup", tmp_path / "j"
    brl.Agent(SPEC, period="day", accounts=others, clock=clock).save(backup)
    with pytest.raises(brl.InputError, match="give account_spent too"):
        brl.Agent.restore(backup, journal, spent=3, clock=clock)
    with brl.Agent.restore(backup, journal, spent=3, account_spent={"new": 3}, clock=clock) as agent:
        assert "'new'" in caplog.text
        assert (buys_left(agent, "new"), agent.status()["accounts"]["over"]) == (0, 0)
    with brl.Agent.resume(journal, clock=clock) as agent:
        agent.adjust(account="new", period_budget=4)
        assert buys_left(agent, "new") == 1
        clock.advance(days=1)
        agent.adjust(account="new", budget=100)
        assert buys_left(agent, "new") == 4


@pytest.mark.parametrize("floor", [{"quota": 90}, {"cost_floor": 0.6}])
@pytest.mark.parametrize("states", [1, pytest.param(brl.Features({"x": float}), marks=pytest.mark.slow)])
def test_an_account_that_does_not_bind_leaves_a_floor_in_force(floor, states):
    """Buying earns less than skipping, so only the floor's negative price makes the agent buy."""
    spec = brl.Spec(states, ["skip", "buy"], 1, (0, 1), 1, action_max_costs=[0, 1])
    agent, prices = brl.Agent(spec, 150, accounts={"acme": {"budget": 10**6}}, **floor), []
    for _ in range(150):
        bought = agent.act(0, account="acme") == "buy"
        agent.observe(0.3 if bought else 0.8, bought, None)
        prices.append(agent.status("acme")["costs"]["cost"]["price"])
    assert agent.spent[0] == pytest.approx(90, abs=2)
    assert np.median(prices) < 0


def test_the_commands_show_accounts_and_restore_them(tmp_path, capsys):
    journal, label = str(tmp_path / "j"), "<b>old</b>"
    with brl.Agent(SPEC, 100, accounts=TWO, journal=journal) as agent:
        agent.adjust(account=label, budget=2)
        buys_left(agent, label)
        agent.save(tmp_path / "saved")
        live = agent.status(label)
    assert main(["status", journal, "--account", label, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) | {"time": 0} == live | {"time": 0}
    for arguments, words in (([], "Accounts: 3, of which 1 is empty"), (["--account", label], "3 requests")):
        assert (main(["status", journal, *arguments]), words in capsys.readouterr().out) == (0, True)
    assert main(["report", journal]) == 0
    page = (tmp_path / "j.html").read_text()
    assert (label in page, page.count("&lt;b&gt;old"), "Every cap held" in page) == (False, 4, True)

    (tmp_path / "spent.json").write_text('{"bolt": 4}', "utf-8-sig")
    arguments = [
        str(tmp_path / "saved"),
        journal,
        "--spent",
        "4",
        "--account-spent",
        str(tmp_path / "spent.json"),
    ]
    assert main(["restore", *arguments]) == 0
    with brl.Agent.resume(journal) as agent:
        assert buys_left(agent, "bolt") == 1


@pytest.mark.parametrize("damage", ["row", "shape", "names"])
def test_a_damaged_file_cannot_send_a_kernel_out_of_its_table(tmp_path, damage):
    agent = brl.Agent(SPEC, 100, accounts=TWO)
    agent.act(0, BUY, account="bolt")
    agent.save(path := tmp_path / "saved")
    document, arrays = unpack(path, "agent")
    if damage == "row":
        document["treasury"]["open_episodes"][0]["account_ledgers"] = [2, -1]
    elif damage == "shape":
        arrays["accounts.demand"] = arrays["accounts.demand"][:1]
    else:
        document["accounts"]["names"][1] = "acme"
    save_archive(path, "agent", document, arrays)
    with pytest.raises(brl.InputError, match="damaged"):
        brl.Agent.load(path)


# Pacing. A request has one of ten values, which buying earns at a cost of 1.

VALUES = np.arange(10)
VALUED = {
    "paced-model": (brl.Spec(10, 2, 1, (0, 9), 1, action_max_costs=[0, 1]), int),
    "paced-features": (
        brl.Spec(brl.Features({"value": float}), 2, 1, (0, 9), 1, action_max_costs=[0, 1]),
        lambda value: {"value": value},
    ),
}
LEARNERS = ["paced-model", pytest.param("paced-features", marks=pytest.mark.slow)]


def serve(agent, state_of, values, payers, clock=None):
    bought = []
    for value, payer in zip(values.tolist(), payers, strict=True):
        bought.append(agent.act(state_of(value), account=payer))
        agent.observe(bought[-1] * value, bought[-1], None)
        _ = clock and clock.advance(minutes=3)
    return np.array(bought)


def best_within(values, payers, budgets, budget=math.inf):
    """By an LP over these very requests."""
    uses = np.array([payers == name for name in budgets] + [payers == payers], float)
    return -linprog(-values, uses, [*budgets.values(), min(budget, len(values))], bounds=(0, 1)).fun


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("budget", [None, 500])
def test_each_account_is_paced_by_its_own_traffic_and_the_run_spends_what_they_leave(learner, budget):
    (spec, state_of), rng, budgets = (
        VALUED[learner],
        np.random.default_rng(0),
        {"poor": 130, "rare": 120, "rich": 600},
    )
    values, payers = rng.choice(VALUES, 2000), rng.choice([*budgets], 2000, p=[0.55, 0.1, 0.35])
    agent = brl.Agent(
        spec, 2000, budget=budget, accounts={name: {"budget": each} for name, each in budgets.items()}
    )
    bought = serve(agent, state_of, values[:1500], payers[:1500])
    prices = [agent.status(name)["costs"]["cost"]["price"] for name in ("poor", "rich")]
    assert (7 < prices[0] < 9.5, prices[1] < (7 if budget else 2.5)) == (True, True)
    assert agent.status("rare")["forecast"] == pytest.approx(50, rel=0.25)
    bought = np.append(bought, serve(agent, state_of, values[1500:], payers[1500:]))
    assert bought @ values > 0.96 * best_within(values, payers, budgets, budget or math.inf)


@pytest.mark.parametrize("learner", LEARNERS)
def test_accounts_that_never_bind_change_no_decision(learner):
    (spec, state_of), values = VALUED[learner], np.random.default_rng(1).choice(VALUES, 300)
    plain, paying = (
        brl.Agent(spec, 300, budget=90, accounts=each) for each in (None, {"a": {"budget": 1e6}})
    )
    assert (
        serve(plain, state_of, values, [None] * 300) == serve(paying, state_of, values, ["a"] * 300)
    ).all()


@pytest.mark.slow
def test_a_daily_cap_lasts_the_day_and_buys_the_best():
    (spec, state_of), rng, clock = VALUED["paced-model"], np.random.default_rng(2), Clock(START)
    accounts = {"a": {"period_budget": 48}, "b": {"period_budget": 144}}
    agent = brl.Agent(spec, period="day", accounts=accounts, clock=clock)
    values, payers = rng.choice(VALUES, (3, 480)), rng.choice(["a", "b"], (3, 480))
    bought = [serve(agent, state_of, *day, clock) for day in zip(values, payers, strict=True)]
    assert bought[2] @ values[2] > 0.96 * best_within(values[2], payers[2], {"a": 48, "b": 144})


def test_episodes_of_several_steps_are_paced_by_their_steps():
    rng, spec = np.random.default_rng(3), brl.Spec(10, 2, 4, (0, 9), 1, action_max_costs=[0, 1])
    values, payers = rng.choice(VALUES, 2001), rng.choice(["a", "b"], 500).repeat(4)
    agent, earned = brl.Agent(spec, 500, accounts={"a": {"budget": 200}, "b": {"budget": 600}}), 0
    for value, following, payer in zip(values.tolist(), values[1:].tolist(), payers, strict=False):
        bought = agent.act(value, account=payer)
        agent.observe(bought * value, bought, following)
        earned += bought * value
    assert earned > 0.93 * best_within(values[:-1], payers, {"a": 200, "b": 600})


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_resumed_agent_paces_as_one_that_never_stopped(learner, tmp_path):
    (spec, state_of), rng = VALUED[learner], np.random.default_rng(4)
    values, payers = rng.choice(VALUES, 120), rng.choice(["acme", "bolt"], 120)
    settings = {"budget": 30, "accounts": {"acme": {"budget": 8}, "bolt": {"budget": 40}}}
    whole = serve(brl.Agent(spec, 120, **settings), state_of, values, payers)
    brl.Agent(spec, 120, **settings, journal=tmp_path / "j").close()
    for part in np.split(np.arange(120), 3):
        with contextlib.closing(brl.Agent.resume(tmp_path / "j")) as agent:
            assert (serve(agent, state_of, values[part], payers[part]) == whole[part]).all()


def test_a_stock_goes_to_the_requests_that_gain_most_by_it():
    """A scarce candidate earns the request's value, and one with no account earns 2."""
    rng, features = np.random.default_rng(5), brl.Features({"worth": float})
    agent = brl.Agent(brl.Spec(1, features, 1, (0, 9), 1), 400, accounts={"scarce": {"budget": 40}})
    sold, arguments = [], {"max_costs": [0, 1], "account": [None, "scarce"]}
    for value in rng.choice(VALUES, 400).tolist():
        is_scarce = (
            agent.act(0, actions={"plain": {"worth": 2}, "scarce": {"worth": value}}, **arguments) == "scarce"
        )
        agent.observe(value if is_scarce else 2, is_scarce, None)
        sold += [value] * is_scarce
    assert (36 <= len(sold) <= 40, np.mean(sold) > 7.5) == (True, True)


def test_a_range_is_cut_to_what_its_account_has_left():
    spec = brl.Spec(1, brl.Range(0, 4), 1, (0, 4), 4, action_max_costs=[0, 4])
    agent = brl.Agent(spec, 30, accounts=TWO)
    with pytest.raises(brl.InputError, match="give one account"):
        agent.act(0, account=["acme", "bolt"])
    assert 0 < sum(agent.act(0, episode=key, account="acme") for key in range(30)) <= 3


@pytest.mark.parametrize(("of_run", "of_account"), [(900, 100), (100, 900)])
def test_status_says_whether_the_accounts_or_the_run_set_the_pace(of_run, of_account):
    agent = brl.Agent(SPEC, 1000, budget=of_run, accounts={"acme": {"budget": of_account}})
    for _ in range(500):
        bought = agent.act(0, account="acme") == "buy"
        agent.observe(5 * bought, bought, None)
    assert agent.status()["costs"]["cost"]["held_by_accounts"] == (of_account < of_run)
