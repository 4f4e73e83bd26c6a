"""`act_all` and `observe_all`, and where they meet the agent's other parts.

A call costs 1 and a gift 3. They gain 4 and 5 from a keen customer, and 0.5 from any other.
"""

import contextlib
import json
import os
import signal
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import Clock, interrupted_at

import budgetrl as brl
from budgetrl.agent import tables
from budgetrl.agent.replicas import resumed
from budgetrl.cli import main
from budgetrl.io.agent_tables import read_rows

START = datetime(2030, 1, 7, 9, tzinfo=UTC)
ACTIONS, COSTS, GAINS = ["none", "call", "gift"], np.array([0, 1, 3]), np.array([[0, 0.5, 0.5], [0, 4, 5]])
LISTED = brl.Spec(["cool", "keen"], ACTIONS, 1, (-5, 10), 3, action_max_costs=COSTS)
FEATURES = brl.Spec(
    brl.Features({"x": float, "shop": str, "state": ["cool", "keen"]}),
    ACTIONS,
    1,
    (-5, 10),
    3,
    action_max_costs=COSTS,
)
with_both_learners = pytest.mark.parametrize("spec", [LISTED, pytest.param(FEATURES, marks=pytest.mark.slow)])


def customers(rows, week=0):
    rng = np.random.default_rng(week)
    return pl.DataFrame(
        {
            "id": week * 10**6 + np.arange(rows),
            "state": np.where(np.arange(rows) % 4, "cool", "keen"),
            "x": rng.random(rows).round(3),
            "shop": rng.choice(["north", "south"], rows),
        }
    )


def results(table, actions):
    taken, rng = np.array([*map(ACTIONS.index, actions)]), np.random.default_rng(table["id"][0])
    reward = GAINS[(table["state"] == "keen").to_numpy().astype(int), taken] + rng.uniform(-1, 1, len(table))
    return table.select("id").with_columns(reward=reward, cost=COSTS[taken])


def cost_of(actions):
    return sum(COSTS[ACTIONS.index(each)] for each in actions)


def weekly(spec=LISTED, **terms):
    clock = Clock(START)
    return brl.Agent(spec, clock=clock, **{"period": "week", "period_budget": 100} | terms), clock


@with_both_learners
def test_each_week_is_spent_and_the_list_comes_to_call_the_keen(spec):
    """The optimum calls the 100 keen customers of 400. Their results come sorted, and in two parts."""
    agent, clock = weekly(spec)
    for week in range(4):
        actions = agent.act_all(table := customers(400, week))
        assert cost_of(actions) == agent.reserved[0] == 100
        found = results(table, actions).sort("reward")
        for part in (found[300:], found[:300]):
            clock.advance(days=3, hours=11 + week % 2)
            agent.observe_all(part)
    assert np.count_nonzero((np.array(actions) == "call") & (table["state"] == "keen").to_numpy()) >= 90
    assert (agent.spent[0], agent.status()["changes_noticed"]) == (400, 0)


@pytest.mark.parametrize(
    ("terms", "days", "first", "expected"),
    [
        ({"episodes": 1600, "budget": 200}, [0, 1, 2, 3], None, [50] * 4),
        ({"budget": 200, "until": START + timedelta(28)}, [0, 7, 14, 21], 50, [50] * 4),
        ({"period": "week", "period_budget": 90}, [0, 0, 0, 7, 7, 7], 30, [30, 60, 0, 30, 30, 30]),
        (
            {"period": "week", "period_budget": 90, "budget": 200, "until": START + timedelta(27)},
            [0, 7, 14, 21],
            None,
            [50] * 4,
        ),
        (
            {"period": "quarter", "period_budget": 90, "episodes": 2400, "until": START + timedelta(173)},
            [0, 28, 56, 84, 112, 140],
            None,
            [30] * 6,
        ),
    ],
)
def test_a_table_gets_its_part_of_the_money(terms, days, first, expected):
    clock, spent = Clock(START), []
    agent = brl.Agent(LISTED, clock=clock, **terms)
    for number, day in enumerate(days):
        clock.now = START + timedelta(day, minutes=number)
        spent.append(
            cost_of(
                actions := agent.act_all(table := customers(400, number), budget=None if number else first)
            )
        )
        agent.observe_all(results(table, actions))
    assert spent == pytest.approx(expected, abs=3)


def test_a_first_table_whose_part_cannot_be_told_is_refused():
    agent = brl.Agent(LISTED, budget=200, until=START + timedelta(28), clock=Clock(START))
    with pytest.raises(brl.InputError, match="give this first one a budget"):
        agent.act_all(customers(400))


@pytest.mark.parametrize(
    ("period", "start", "end"),
    [("quarter", "2030-10-01", "2031-01-01"), ("year", "2030-01-01", "2031-01-01")],
)
def test_quarters_and_years_go_by_the_calendar(period, start, end):
    clock = Clock(datetime(2030, 12, 31, 12, tzinfo=UTC))
    agent = brl.Agent(LISTED, period=period, period_budget=9, timezone="Europe/Berlin", clock=clock)
    assert [agent.status()["period"][name][:16] for name in ("start", "end")] == [
        f"{start}T00:00",
        f"{end}T00:00",
    ]


def test_the_probabilities_are_how_often_each_action_comes():
    """Weighted by their inverses, the rows that got an action stand for all the rows."""
    agent, clock = weekly(period_budget=4000)
    agent.observe_all(results(first := customers(30), agent.act_all(first, budget=40)))
    clock.advance(days=7)
    found = agent.act_all(pd.DataFrame(customers(8000, 1).to_dict(as_series=False)), details=True)
    assert list(found) == ["action", "probability", "expected_reward", "expected_cost"]
    assert found["expected_cost"].sum() == pytest.approx(4000)
    for _, own in found.groupby(np.arange(8000) % 4 > 0):
        shares = own["action"].map(own["action"].value_counts(normalize=True))
        assert own["probability"].to_numpy() == pytest.approx(shares.to_numpy(), abs=0.02)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (
            lambda t: t.with_columns(id=pl.col("id").clip(0, 10**6 + 7)),
            "row 8: episode 1000007: an earlier row has the same key",
        ),
        (
            lambda t: t.with_columns(id=pl.col("id").replace(10**6 + 5, 3)),
            "row 5: episode 3: its last action awaits",
        ),
        (lambda t: t.with_columns(id=pl.col("id").replace(10**6 + 5, None)), "row 5: id is empty"),
        (lambda t: t.with_columns(state=pl.col("state").replace("cool", "cold")), "row 1: state is 'cold'"),
        (lambda t: t.drop("id"), "no column named episode or id"),
        (lambda t: t.with_columns(mask=pl.lit("[0, 0, 0]")), "row 0: .*no available action"),
        (lambda t: t.with_columns(mask=pl.lit("[0, 0, 1]")), "none was taken"),
    ],
)
def test_a_bad_row_is_named_and_nothing_of_its_table_is_reserved(slip, message):
    agent = brl.Agent(LISTED, 20, budget=20, clock=Clock(START))
    agent.act_all(customers(10))
    before = agent.status(), agent.open_episodes
    with pytest.raises((brl.InputError, brl.BudgetExhausted), match=message):
        agent.act_all(slip(customers(10, 1)))
    assert (agent.status(), agent.open_episodes) == before


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda t: t.with_columns(id=pl.col("id").replace(9, 77)), "row 9: episode 77: no action awaits"),
        (lambda t: pl.concat([t, t[:1]]), "row 10: episode 0: an earlier row"),
        (
            lambda t: t.with_columns(reward=pl.col("id") * 2.0),
            "row 6: reward is '12'; it must be within reward_range",
        ),
        (lambda t: t.with_columns(reward=None), "row 0: reward is empty.*outcome_unknown"),
        (lambda t: t.with_columns(cost=-1), "row 0: cost is '-1'"),
        (lambda t: t.drop("cost"), "no column named cost"),
        (lambda t: t.with_columns(cost_calls=1), "no cost for the column 'cost_calls'"),
        (lambda t: t.with_columns(action=pl.lit("gift")), "the table says 'gift', and the agent chose"),
    ],
)
def test_a_bad_outcome_is_named_and_nothing_of_its_table_is_recorded(slip, message):
    agent = brl.Agent(LISTED, 20, budget=20, clock=Clock(START))
    found, before = results(table := customers(10), agent.act_all(table)), agent.status()
    with pytest.raises(brl.InputError, match=message):
        agent.observe_all(slip(found))
    assert agent.status() == before
    agent.observe_all(found.with_columns(pl.col("id").cast(pl.String)))
    assert agent.status()["reward"] == pytest.approx(found["reward"].sum())


def test_a_cost_above_its_bound_is_charged_with_the_rest():
    agent = brl.Agent(LISTED, 20, budget=20)
    found = results(table := customers(10), agent.act_all(table))
    with pytest.raises(brl.InputError, match=r"row 4: cost 7 is above.*whole table is recorded"):
        agent.observe_all(found.with_columns(cost=pl.when(pl.col("id") == 4).then(7).otherwise(0)))
    assert (agent.spent[0], agent.reserved[0]) == (7, 0)


@pytest.mark.parametrize("algorithm", ["paced-model", "paced-q"])
def test_rows_that_do_not_all_fit_are_all_given_back(algorithm):
    agent = brl.Agent(LISTED, 10**5, budget=8, algorithm=algorithm)
    with pytest.raises(brl.BudgetExhausted, match="none was taken"):
        agent.act_all(customers(9).with_columns(mask=pl.lit("[0, 1, 0]")))
    assert (agent.reserved[0], agent.open_episodes, agent.episodes_played) == (0, {}, 0)


def test_accounts_keep_their_own_caps_and_an_empty_one_blocks_no_other():
    accounts = {"north": {"period_budget": 12}, "south": {"budget": 0, "period_budget": 50}}
    agent, _ = weekly(accounts=accounts)
    table = customers(400).with_columns(shop=pl.when(pl.col("id") % 3 > 0).then("shop"))
    table = table.with_columns(action=np.array(agent.act_all(table, account="shop")))
    assert [
        cost_of(table.filter(pl.col("shop").eq_missing(each))["action"]) for each in (*accounts, None)
    ] == [12, 0, 88]
    with pytest.raises(brl.InputError, match="no column named account"):
        agent.act_all(customers(9, 1))


def test_a_quota_takes_the_cheaper_action():
    """Gifts earn more for their money here, but only calls reach 90 customers with 100."""
    bounds = {"money": COSTS, "reached": [0, 1, 1]}
    spec = brl.Spec(1, ACTIONS, 1, (0, 9), {"money": 3, "reached": 1}, action_max_costs=bounds)
    agent = brl.Agent(spec, 1200, budget={"money": 300}, quota={"reached": 270})
    for week in range(3):
        taken = np.array([*map(ACTIONS.index, agent.act_all(table := customers(400, week).select("id")))])
        agent.observe_all(
            table.with_columns(
                reward=np.array([0, 1, 9])[taken], cost_money=COSTS[taken], cost_reached=taken.clip(0, 1)
            )
        )
    assert agent.spent.tolist() == [300, 270]


@with_both_learners
def test_a_holdout_keeps_its_rows_on_the_rule_and_tells_the_gain(spec):
    """The rule calls every tenth customer, and so earns 0.5 × 4 + 0.5 × 0.5 for each of those."""
    agent, clock = weekly(spec, holdout=0.2, period_budget=400)
    for week in range(4):
        table = customers(2000, week).with_columns(
            baseline=pl.when(pl.col("id") % 10 == 0).then(pl.lit("call")).otherwise(pl.lit("none"))
        )
        agent.observe_all(results(table, actions := agent.act_all(table)))
        assert cost_of(actions) == 400
        clock.advance(days=7)
    status = agent.status()
    low, high = status["gain"]["interval"]
    assert 0 < low < status["reward"] / 8000 - 0.225 < high


@with_both_learners
def test_rows_are_ordinary_episodes_to_the_journal(spec, tmp_path):
    table = customers(200)
    with weekly(spec, journal=tmp_path / "j")[0] as agent:
        found = agent.act_all(table, details=True)
    with brl.Agent.resume(tmp_path / "j", clock=Clock(START)) as agent:
        agent.cancel(0)
        agent.observe_all(results(table, found["action"])[1:])
        agent.amend(1, reward=9)
        agent.erase(2)
        agent.export_log(tmp_path / "log.parquet")
    log = pl.read_parquet(tmp_path / "log.parquet").with_columns(pl.col("key").cast(int)).sort("key")
    shared = [name for name in ("x", "shop", "state", "action", "probability") if name in log.columns]
    assert (
        log.drop_nulls("key").select(shared).rows()
        == table.hstack(found).filter(~pl.col("id").is_in([0, 2])).select(shared).rows()
    )
    assert (len(log), log.filter(key=1)["reward"].item()) == (199, 9)


@pytest.mark.parametrize("seed", range(4))
def test_no_table_passes_a_cap_or_is_half_reserved_across_kills_and_interrupts(seed, tmp_path):
    """Costs of a tenth do not add up exactly. The tally is of what the open episodes say."""
    rng, costs, clock = np.random.default_rng(seed), COSTS * 0.1, Clock(START)
    spec = brl.Spec(["cool", "keen"], ACTIONS, 1, (-5, 10), costs.max(), action_max_costs=costs)
    terms = {
        "period": "day",
        "period_budget": 3,
        "budget": 10,
        "episodes": 600,
        "accounts": {"north": {"budget": 2}, "south": {"budget": 99}},
    }
    journal = tmp_path / "j" if seed % 2 else None
    agent, spent = brl.Agent(spec, journal=journal, clock=clock, **terms), []
    for number in range(12):
        table = customers(40, number).rename({"shop": "account"})
        call = lambda agent, table=table: agent.act_all(table, budget=rng.choice([0.7, 2, 99]))  # noqa: E731
        line = int(rng.integers(9000)) if number else 10**9
        if journal and number:
            agent.adjust(episodes=601 + number)  # which brings it to the present day
            agent.close()
            rows = read_rows(table, spec, None, None, None, ["account"])  # polars hangs in a forked process.
            if not (child := os.fork()):
                with contextlib.suppress(BaseException):
                    doomed = partial(
                        tables.act_all,
                        resumed(journal),
                        rows,
                        clock.now.timestamp(),
                        np.array([2.0]),
                    )
                    interrupted_at(line, doomed, lambda: os.kill(os.getpid(), signal.SIGKILL))
                os._exit(0)
            os.waitpid(child, 0)
            agent = brl.Agent.resume(journal, clock=clock)
        else:
            interrupted_at(line, lambda: call(agent))  # noqa: B023
        waiting = agent.open_episodes
        assert len(waiting) in (0, 40)
        actions = [waiting[key].action for key in table["id"]] if waiting else call(agent)
        agent.observe_all(found := results(table, actions).with_columns(pl.col("cost") * 0.1))
        spent.append(found.with_columns(table["account"], day=clock.now.day))
        clock.advance(hours=int(rng.integers(14)))
    tally = pl.concat(spent).with_columns((pl.col("cost") * 10).round())
    assert tally.group_by("day").agg(pl.sum("cost"))["cost"].max() <= 30
    assert tally.filter(account="north")["cost"].sum() <= 20
    assert 60 <= tally["cost"].sum() <= 100
    assert agent.spent[0] == pytest.approx(tally["cost"].sum() / 10)
    agent.close()


def test_candidates_are_decided_row_by_row():
    spec = brl.Spec(1, brl.Features({"size": float}), 1, (0, 1), 1)
    offers = [json.dumps({f"item {row}": {"size": 1}, "none": None}) for row in range(6)]
    agent = brl.Agent(spec, 6, budget=2)
    actions = agent.act_all({"id": range(6), "candidates": offers, "max_costs": ["[1, 0]"] * 6})
    assert all(each in ("none", f"item {row}") for row, each in enumerate(actions))
    assert agent.reserved[0] == 6 - actions.count("none") <= 2


def test_a_weekly_job_is_two_commands(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    brl.Agent(LISTED, 800, budget=200, journal="j").close()
    customers(400).rename({"id": "Customer"}).write_csv("week.csv", separator=";")
    command = ["assign", "j", "week.csv", "--episode", "customer", "--out"]
    assert (main([*command, "nowhere/list.csv"]), main([*command, "list.csv", "--details"])) == (2, 0)
    assert (main([*command, "twice.csv"]), main([*command, "twice.csv", "--again"])) == (2, 0)
    assert "line 2: episode 0: its last action awaits its outcome" in capsys.readouterr().err
    listed, twice = (pl.read_csv(name, separator=";") for name in ("list.csv", "twice.csv"))
    assert (cost_of(listed["action"]), listed["action"].to_list()) == (100, twice["action"].to_list())
    listed.hstack(results(customers(400), listed["action"]).drop("id"))[:390].write_csv("results.csv")
    assert main(["observe", "j", "results.csv", "--episode", "Customer"]) == 0
    assert "await their outcome: 10." in capsys.readouterr().out
    assert len(brl.read_log("results.csv")) == 390


def test_the_ledgers_refuse_a_list_that_would_pass_a_cap(monkeypatch):
    find = tables.chosen_together

    def dearest(*given):
        choice = find(*given)
        return choice._replace(actions=np.full_like(choice.actions, np.argmax(COSTS)))

    monkeypatch.setattr(tables, "chosen_together", dearest)
    agent = brl.Agent(LISTED, 200, budget=30)
    with pytest.raises(brl.BudgetExhausted, match="would pass a cap"):
        agent.act_all({"id": range(200), "state": ["keen"] * 200})
    assert agent.reserved[0] == 0


def fleet_agent(**options):
    spec = brl.Spec(["unit"], ["wait", "call"], 3, (0, 1), 1, action_max_costs=[0, 1])
    return brl.Agent(spec, 100, step_budget=10, **options)


def fleet_step(agent, ids, reported=slice(None)):
    calls = np.array(agent.act_all({"id": ids, "state": ["unit"] * len(ids)})) == "call"
    outcomes = pl.DataFrame({"id": ids, "reward": calls * 1.0, "cost": calls * 1.0, "next_state": "unit"})
    agent.observe_all(outcomes[reported])
    return calls.sum()


def test_a_restored_fleet_gets_no_later_steps_capacity_twice(tmp_path):
    with fleet_agent(journal=tmp_path / "journal") as agent:
        fleet_step(agent, [*range(50)])
        agent.save(tmp_path / "saved")
    with brl.Agent.restore(tmp_path / "saved", tmp_path / "journal", spent=7) as agent:
        assert [fleet_step(agent, [*range(50)]) for _ in range(2)] == [3, 3]


def test_a_new_fleet_is_refused_while_a_unit_of_the_last_is_open():
    agent = fleet_agent()
    for reported in (slice(None), slice(None), slice(1, None)):
        fleet_step(agent, [*range(50)], reported)
    with pytest.raises(brl.InputError, match="episode 0: it is still at step 2"):
        fleet_step(agent, [*range(50, 100)])
    agent.abandon(0)
    assert fleet_step(agent, [*range(50, 100)]) == 10


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (pl.col("gift") * 100, "other units"),
        (pl.col("region").str.to_uppercase(), "written 'north'"),
        (pl.col("gift").replace_strict({}, default=None, return_dtype=pl.Float64), "is empty in"),
    ],
)
def test_an_agent_refuses_a_table_with_a_slip(slip, message):
    features = brl.Features({"gift": float, "region": str})
    agent = brl.Agent(brl.Spec(features, 2, 1, (0, 1), 1, action_max_costs=[0, 1]), 900, budget=90)
    table = pl.DataFrame(
        {"id": range(300), "gift": np.linspace(5, 50, 300), "region": ["north", "south"] * 150}
    )
    total = pl.DataFrame({"id": 300, "gift": table["gift"].sum(), "region": "north"})
    with pytest.raises(brl.InputError, match="looks like a total"):
        agent.act_all(pl.concat([table, total]))
    agent.observe_all({"id": table["id"], "reward": [0] * 300, "cost": agent.act_all(table)})
    with pytest.raises(brl.InputError, match=message):
        agent.act_all(table.with_columns(slip))
    assert agent.status()["pending"] == 0
    assert len(agent.act_all(table.with_columns(slip), check=False)) == 300


def test_masks_may_be_lists_and_a_table_with_no_money_says_so(caplog):
    agent = brl.Agent(LISTED, 400, budget=300)
    dearest = [cost == max(COSTS) for cost in COSTS]
    table = {"id": range(100), "state": ["keen"] * 100, "mask": [dearest] * 100}
    assert cost_of(agent.act_all(table, budget=999)) == pytest.approx(300)
    assert "but only 300 is left" in caplog.text
    agent.act_all({"id": range(100, 200), "state": ["keen"] * 100})
    assert "too little of 'cost' is left" in caplog.text


def test_a_list_is_not_written_over_its_policy(tmp_path, capsys):
    weekly()[0].policy.save(policy := tmp_path / "policy.zip")
    pl.DataFrame({"state": ["keen"]}).write_csv(table := tmp_path / "table.csv")
    assert main(["assign", str(policy), str(table), "--out", str(policy)]) == 2
    assert "holds a policy" in capsys.readouterr().err
    assert brl.Policy.load(policy).horizon == 1
