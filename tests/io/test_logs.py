"""Logs in the user's own columns and formats."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import learner_of

import budgetrl as brl
from budgetrl.cli import main

VISITS = pd.DataFrame(
    {
        "User": ["b", "a", "a", "b", "a"],
        "At": [
            "2026-03-02 09:00",
            "2026-03-10T08:00:00+02:00",
            "2026-03-01",
            "2026-03-01 23:59:59.5",
            "2026-03-10 07:00",
        ],
        "Plan": ["päid", "free", "free", "free", "päid"],
        "Age": [30, 41, 41, 30, None],
        "Offer": [5, 0, 5, 0, 5],
        "Revenue": [1.5, 2, 3, 4, 5],
    }
)
COLUMNS = {"episode": "user", "time": "at", "action": "offer", "reward": "revenue", "cost": "offer"}


def written(folder, form):
    path = folder / f"visits.{form.partition(' ')[0]}"
    if form == "xlsx":
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"About": ["our visits"]}).to_excel(book, sheet_name="Notes")
            VISITS.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    elif form == "parquet":
        pl.DataFrame(VISITS.to_dict("list"), nan_to_null=True).write_parquet(path)
    else:
        VISITS.to_csv(path, sep=";", decimal=",", encoding=form.partition(" ")[2] or None)
    return path


@pytest.mark.parametrize("form", ["frame", "csv", "csv cp1252", "csv utf-16", "parquet", "xlsx"])
def test_an_id_and_a_time_give_steps_and_next_states(form, tmp_path):
    source, encoding = VISITS if form == "frame" else written(tmp_path, form), form.partition(" ")[2] or None
    log = brl.read_log(source, state="plan", encoding=encoding, **COLUMNS)
    rows = log._rows
    assert rows.payoffs.tolist() == [[4, 0], [1.5, 5], [3, 5], [2, 0], [5, 5]]
    assert (rows.step.tolist(), log.episodes, log.horizon) == ([0, 1, 0, 1, 2], 2, 3)
    assert [log.states[each] for each in rows.reached[[0, 2, 3]]] == ["päid", "free", "päid"]
    log = brl.read_log(source, features=["age", "plan"], encoding=encoding, **COLUMNS)
    assert log.states == brl.Features({"age": float, "plan": str})
    np.testing.assert_array_equal(log._rows.state[:, 0], [30, 30, 41, 41, np.nan])


def test_several_columns_make_a_state_and_costs_may_be_given_per_action():
    costs = {0: {"money": 0, "time": 0}, "5": {"money": 5, "time": 1}}
    log = brl.read_log(VISITS, state=["user", "plan"], action="offer", reward="revenue", cost=costs)
    assert [log.states[each] for each in log._rows.state] == list(zip(VISITS.User, VISITS.Plan, strict=True))
    assert (log.episodes, log.cost_names, log._rows.payoffs[0].tolist()) == (
        5,
        ["money", "time"],
        [1.5, 5, 1],
    )


def test_a_log_that_has_been_read_warm_starts_either_kind_of_agent(caplog):
    for states, columns in (
        (["free", "päid"], {"state": "plan"}),
        (brl.Features({"plan": ["free", "päid"]}), {"features": "plan"}),
    ):
        log = brl.read_log(VISITS, early_stops="ended", **columns, **COLUMNS)
        agent = brl.Agent(brl.Spec(states, [0, 5], 3, (0, 5), 5), 10, budget=0, warm_start=log)
        learner = learner_of(agent)
        assert (learner.counts.visits.sum() if "state" in columns else learner.samples.tally[0] - 1) == 4
    assert caplog.text.count("leaves out 1 rows that have no next state") == 1


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"state": "tier"}, r"no column named tier; the columns are \['User', 'At'"),
        ({}, {"features": ["age", "revenue"]}, "'Revenue' is the reward"),
        ({}, {"cost": {5: 1}}, "row 1: cost has no entry for the action 0"),
        ({"Age": ["30", "4l", "41", "30", "NA"]}, {"features": ["age"]}, "row 1: age is '4l'.* category"),
        ({"Age": ["1,200.5"] * 5}, {"features": ["age"]}, "row 0: "),
        ({"At": ["03/02/2026"] * 5}, {}, "row 0: at is '03/02/2026'; it must be a number, or a date"),
        ({"At": pd.date_range("2026-01-01", periods=5)}, {"features": ["at"]}, "holds times"),
        ({"p": [0.5, 0, 1, 1, 1]}, {"probability": "p"}, "row 1: p is '0'; it must be above 0"),
        ({}, {"state": "plan", "features": ["age"]}, "not both"),
        ({"Left": True}, {"episode": None, "time": None, "terminated": "left"}, "need `episode`"),
        ({"Since": ["2025-01-31"] * 5}, {"features": ["since"]}, "since is '2025-01-31'"),
        ({}, {"group": "plan"}, "row 0: plan is 'päid'; it must be the same in all the rows of an episode"),
        ({"Shop": "north"}, {"group": "shop"}, "'Shop' has one value"),
        ({"sample_weight": [1, 1, 0, 1, 1]}, {}, "row 2: sample_weight is '0'; it must be above 0"),
        ({"probability": [0.5, None, 1, 1, 1]}, {}, "row 1: probability is empty"),
        ({"pscore": 0.5, "prob": 0.5}, {}, "both 'pscore' and 'prob' could hold probabilities"),
        ({"p": 0.6, "q": 0.5}, {"probability": {0: "p", 5: "q"}}, "row 0: the probabilities sum to 1.1"),
        ({"p": 1}, {"probability": {0: "p"}}, "row 0: the logged action has a probability of 0"),
        ({"p": 0.5}, {"probability": {"mail": "p"}}, "a column for every action but one"),
        ({"Revenue": [1, None, 3, 4, 5], "outcome_unknown": False}, {}, "row 1: revenue is empty"),
        ({"outcome_unknown": True}, {}, "no row has a known outcome"),
        ({"Age": None}, {"features": ["age"]}, "the feature 'Age' has no values"),
        ({"User": ["b", "NA", "a", "NA", "a"]}, {}, "row 1: user is 'NA'"),
        (
            {"Offer": [5, 0, 5, 0, "Summe"], "Revenue": [1, 2, 3, 4, 10]},
            {"cost": None},
            "row 4: .* the total",
        ),
        ({}, {"ignore": "shop"}, "no column named shop"),
        ({}, {"randomized": "no"}, "must be True or False"),
        ({}, {"early_stops": "never"}, "Choose from: ended, cut"),
        ({}, {"encoding": "cp1252"}, "for CSV files only"),
    ],
)
def test_a_wrong_table_or_option_is_refused_with_its_cause(changes, options, message):
    with pytest.raises(brl.InputError, match=message):
        brl.read_log(VISITS.assign(**changes), **COLUMNS | options)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"At": [1, 2, 2, 3, 4]}, {}, "row 2: the row has the same time as another"),
        ({}, {"time": None}, "no time or step"),
    ],
)
def test_a_guess_is_warned_of(changes, options, message, caplog):
    brl.read_log(VISITS.assign(**changes), **COLUMNS | options)
    assert pl.Series([caplog.text]).str.contains(message).item()


def noted(tmp_path, notes):
    rows = [f"{i},0,a,x,1,0,a,{notes.get(i, '')}" for i in range(1200)]
    (tmp_path / "log.csv").write_text(
        "\n".join(["episode,step,state,action,reward,cost,next_state,note", *rows])
    )
    return tmp_path / "log.csv"


def test_quotes_inside_a_note_hide_no_row(tmp_path):
    assert (
        len(brl.read_log(noted(tmp_path, {5: '5" pipe', 605: '3" pipe', 700: '"two\nlines, one note"'})))
        == 1200
    )


@pytest.mark.parametrize(
    ("notes", "message"),
    [
        ({3: '"two\nlines"', 1100: ","}, "line 1103: 9 cells under a header of 8"),
        ({5: '"long', 605: 'pipe"'}, "line 7: a quote is unclosed"),
        ({1100: '"long'}, "line 1102: a quote is unclosed"),
    ],
)
def test_a_row_that_would_shift_or_swallow_others_is_refused(tmp_path, notes, message):
    with pytest.raises(brl.InputError, match=message):
        brl.fit(noted(tmp_path, notes))


def test_a_short_row_is_warned_of(tmp_path, caplog):
    (path := tmp_path / "log.csv").write_text("state,action,reward,note\na,x,1,fine\n\na,2,1\n")
    assert len(brl.read_log(path)) == 2
    assert "line 4: fewer cells" in caplog.text


def test_a_workbook_with_two_tables_needs_a_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "two.xlsx") as book:
        VISITS.to_excel(book, sheet_name="March"), VISITS[:2].to_excel(book, sheet_name="April")
    with pytest.raises(brl.InputError, match="several sheets"):
        brl.read_log(path, **COLUMNS)
    assert len(brl.read_log(path, sheet="April", **COLUMNS)) == 2


def test_an_outside_file_goes_to_a_report_given_its_columns_and_else_lists_them(tmp_path, capsys):
    rng = np.random.default_rng(0)
    table = {
        "zone": rng.integers(3, size=600),
        "history": rng.random(600),
        "item_id": rng.integers(2, size=600),
    }
    table |= {"click": 1 * (table["item_id"] == (table["zone"] == 1)), "propensity_score": 0.5}
    pd.DataFrame(table).to_csv(path := tmp_path / "outside.csv")
    assert main(["fit", str(path)]) == 2
    assert "the columns are ['', 'zone', 'history', 'item_id'" in capsys.readouterr().err
    columns = "--action item_id --reward click --features history --categories zone --cost 0=0 1=1"
    assert main(f"fit {path} {columns} --cost-limit 0.5 --json --out {tmp_path}".split()) == 0
    assert json.loads(capsys.readouterr().out)["reward"] == pytest.approx(1, abs=0.02)
    assert "The gain is proven" in (tmp_path / "report.html").read_text()
    assert main(f"assign {tmp_path}/policy.zip {path} --out {tmp_path}/out.csv".split()) == 0
    assigned = pd.read_csv(tmp_path / "out.csv")
    assert (assigned.action == (assigned.zone == 1)).mean() > 0.98


def test_a_bracket_in_a_features_name_counts():
    with pytest.raises(brl.InputError, match=r"no column named x\[0\]"):
        brl.read_log({"x[1]": [1], "x[2]": [2], "action": [0], "reward": [0]}, features=["x[0]", "x[1]"])


@pytest.mark.parametrize("named", [None, "propensity_score"])
def test_a_propensity_to_buy_is_not_taken_for_the_loggers(named):
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=2000)
    log = {"state": 0 * action, "action": action, "reward": action}
    log["propensity_score"] = rng.uniform(0.1, 0.4, 2000)
    with pytest.raises(brl.InputError, match=r"taken more often than .* ignore='propensity_score'"):
        brl.read_log(log, probability=named)
    assert brl.fit(brl.read_log(log, ignore="propensity_score")).reward == pytest.approx(1)


def keen_customers(chance, seed=0):
    """Keenness is worth 3 and is not logged. The keen are treated with `chance`, which loses 0.2."""
    rng = np.random.default_rng(seed)
    is_keen = rng.random(4000) < 0.5
    score = np.where(is_keen, chance, 1 - chance)
    is_treated = rng.random(4000) < score
    reward = 3 * is_keen - 0.2 * is_treated + rng.normal(0, 0.1, 4000)
    action = np.where(is_treated, "treat", "skip")
    return pd.DataFrame({"state": "all", "action": action, "reward": reward, "propensity_score": score})


@pytest.mark.parametrize("chance", [0.58, 0.7])
def test_the_chance_of_treatment_on_every_row_is_not_taken_for_the_logged_actions(chance, tmp_path, capsys):
    log = keen_customers(chance)
    for named in (None, "propensity_score"):
        with pytest.raises(brl.InputError, match=r"give probability=\{'treat': 'propensity_score'\}"):
            brl.read_log(log, probability=named)
    log.to_csv(path := tmp_path / "log.csv")
    assert main(f"fit {path} --probability treat=propensity_score --json".split()) == 0
    own = log.propensity_score.where(log.action == "treat", 1 - log.propensity_score)
    fitted = brl.fit(log.assign(propensity_score=own))
    assert json.loads(capsys.readouterr().out)["reward"] == pytest.approx(fitted.reward)
    assert fitted.reward == pytest.approx(1.5, abs=0.1)
    assert fitted.policy.act(0, "all") == "skip"


def test_one_empty_probability_is_refused_with_its_line_but_a_warm_start_needs_none(tmp_path):
    log = keen_customers(0.5).rename(columns={"propensity_score": "probability"}).assign(cost=0)
    log.loc[2998, "probability"] = None
    log.to_csv(path := tmp_path / "log.csv")
    with pytest.raises(brl.InputError, match="line 3000: probability is empty"):
        brl.fit(path)
    spec = brl.Spec(["all"], ["treat", "skip"], 1, (-1, 4), 1)
    keen_customers(0.7).assign(cost=0).to_csv(other := tmp_path / "other.csv")
    assert brl.Agent(spec, 10, budget=10, warm_start=path).act("all") == "skip"
    assert brl.Agent(spec, 10, budget=10, warm_start=other).act("all") == "treat"
    assert len(brl.read_log(log.assign(probability=None))) == 4000


def customers(seed, by_customer=True):
    """200 customers of different worth, with 20 rows each. The action has no effect."""
    rng = np.random.default_rng(seed)
    customer = rng.permutation(np.arange(4000) % 200)
    action = rng.integers(2, size=4000)[customer if by_customer else slice(None)]
    reward = rng.normal(size=200)[customer] + rng.normal(size=4000)
    return pd.DataFrame({"customer_id": customer, "state": 0, "action": action, "reward": reward})


@pytest.mark.parametrize("title", ["customer_id", "Kunde"])
def test_an_unused_column_that_shows_assignment_by_group_is_used_with_a_note(title, tmp_path):
    for seed in range(5):
        table = customers(seed).rename(columns={"customer_id": title})
        table.to_csv(path := tmp_path / "log.csv")
        assert brl.read_log(path).groups.tolist() == pd.factorize(table[title])[0].tolist()
        assert (fitted := brl.fit(brl.read_log(table, randomized=True))).verdict != "proven"
    assert f"{title!r} tended to have the same action" in " ".join(fitted.notes)
    assert brl.read_log(table, ignore=title).groups is None


def test_other_unused_columns_are_not_taken_for_groups():
    for seed in range(5):
        table, rng = customers(seed, by_customer=False), np.random.default_rng(seed)
        table["reward"] = (10 * table.reward).round() + 1000 * table.action
        table = table.assign(
            offer_id=table.action + 7,
            voucher=table.action * rng.integers(1, 30, 4000),
            profit=table.reward - table.action,
            coupon_id=pd.Series(np.arange(4000)).where(table.action == 1),
            day=np.arange(4000) // 100,
        )
        assert brl.read_log(table).groups is None


@pytest.mark.parametrize(("orchards", "actions"), [(4, 2), (6, 2), (6, 3)])
def test_a_few_groups_that_were_assigned_whole_prove_nothing(orchards, actions):
    orchard = np.arange(1800) % orchards
    crop = orchard + np.random.default_rng(0).normal(size=1800)
    table = pd.DataFrame({"orchard": orchard, "state": 0, "action": orchard % actions, "reward": crop})
    log = brl.read_log(table, randomized=True)
    assert log.groups.tolist() == orchard.tolist()
    assert brl.evaluate(log, lambda *_: actions - 1).verdict != "proven"


def ramped(rates=(0.3, 0.7)):
    """The second week is better for everyone, and the action has no effect."""
    rng, week = np.random.default_rng(0), 1 + np.arange(3000) // 1500
    action = rng.random(3000) < (rate := np.array(rates)[week - 1])
    table = pd.DataFrame({"state": 0, "action": action, "reward": 10 * week + rng.normal(0, 5, 3000)})
    return table, week, np.where(action, rate, 1 - rate)


@pytest.mark.parametrize("title", ["Trial week", "region", "timestamp", "Woche"])
def test_an_unused_time_or_place_that_the_chances_went_by_is_refused(title):
    table, week, chances = ramped()
    table[title] = pd.date_range("2026-03-01", periods=3000, freq="min") if title == "timestamp" else week
    order = np.arange(3000) if title == "Woche" else np.random.default_rng(1).permutation(3000)
    for claim in ({"randomized": True}, {"probability": "half"}):
        with pytest.raises(brl.InputError, match=f"`probability`.*`features`.*`group`.*ignore={title!r}"):
            brl.read_log(table.assign(half=0.5).iloc[order], **claim)
    assert len(brl.read_log(table)) == len(brl.read_log(table, randomized=True, ignore=title)) == 3000
    assert brl.fit(table.assign(probability=chances)).verdict != "proven"
    assert len(brl.read_log(ramped((0.3, 0.3))[0].assign(**{title: week}), randomized=True)) == 3000


@pytest.mark.parametrize("order", ["id", "visit", "clicks", "reward"])
def test_columns_that_were_recorded_after_the_action_are_left_alone(order):
    rng = np.random.default_rng(0)
    clicks = rng.poisson(0.3 + (mail := rng.random(4000) < 0.5))
    spend = (clicks * rng.exponential(10, 4000)).round()
    table = pd.DataFrame({"id": range(4000), "state": 0, "action": mail, "reward": spend, "clicks": clicks})
    table = table.assign(visit=np.where(clicks, "yes", "no"), spend_next_week=spend // 2)
    table["date"] = np.where(spend, "2026-03-01", None)
    assert brl.read_log(table.sort_values(order), randomized=True).groups is None


@pytest.mark.parametrize("label", ["{}", "{} Total"])
@pytest.mark.parametrize("has_grand_total", [False, True])
def test_a_row_of_totals_for_each_action_is_refused(label, has_grand_total):
    table = pd.DataFrame({"action": ["mail", "none"] * 20, "reward": np.arange(40) % 7})
    totals = [(label.format(action), total) for action, total in table.groupby("action").reward.sum().items()]
    totals += [("All", table.reward.sum())] * has_grand_total
    assert len(brl.read_log(table, action="action")) == 40
    with pytest.raises(brl.InputError, match=r"row 4[01]: .* the total"):
        brl.read_log(pd.concat([table, pd.DataFrame(totals, columns=table.columns)]), action="action")


def test_arms_whose_sizes_belie_a_fixed_chance_are_refused_but_rounding_is_not():
    def read(sizes, chance):
        action = np.arange(len(sizes)).repeat(sizes)
        return brl.read_log(pd.DataFrame({"state": 0, "action": action, "reward": 1, "probability": chance}))

    with pytest.raises(brl.InputError, match=r"taken more often than .* rows are missing"):
        read([1468, 1212], 0.5)
    assert len(read([1400, 1280], 0.5)) == 2680
    assert len(read([100_000] * 3, 0.33)) == 300_000


def test_short_episodes_with_no_flags_are_refused_unless_they_are_too_few_to_matter():
    def months(lengths):
        step = np.concatenate([np.arange(each) for each in lengths])
        return {"step": step, "state": 0 * step, "action": 0 * step, "reward": 0 * step + 1}

    with pytest.raises(brl.InputError, match=r"row 15: .* like this: 90.* early_stops='cut'"):
        brl.fit(months([12] + [4] * 90))
    assert brl.fit(brl.read_log(months([12] * 10 + [4] * 90), early_stops="cut")).reward == pytest.approx(12)
    assert brl.fit(months([12] * 99 + [4])).logged_reward == pytest.approx(11.92)


def test_a_warm_start_takes_a_stray_cost_at_its_bound_and_refuses_other_units(caplog):
    spec = brl.Spec(1, ["skip", "bid"], 1, (0, 1), max_cost=9, action_max_costs=[0, 2])
    log = pd.DataFrame(
        {"state": 0, "action": ["skip", "bid"] * 50, "reward": [0, 1] * 50, "cost": [0, 2] * 50}
    )

    def bids(costs):
        agent = brl.Agent(spec, 200, budget=200, warm_start=log.assign(cost=costs), seed=0)
        actions = []
        for _ in range(200):
            actions.append(agent.act(0) == "bid")
            agent.observe(1 * actions[-1], 2 * actions[-1], None)
        return actions

    assert bids(log.cost.mask(log.index == 7, 20_000)) == bids(log.cost)
    assert "row 7: cost 20000 is above the action's bound of 2" in caplog.text
    with pytest.raises(brl.InputError, match=r"row 1: cost 200 is above .* Rows like this: 50.* units"):
        bids(log.cost * 100)


def test_other_columns_beside_the_usual_ones_do_no_harm(tmp_path):
    header = "episode,step,state,action,reward,cost,next_state,"
    header += "Time (UTC),Time (local),timeout,q[0],q[1],note"
    (tmp_path / "log.csv").write_text(f'{header}\n1,0,a,x,1,0,a,noon,one,30,0.5,0.5,"a, b\nc, d"\n')
    assert brl.fit(tmp_path / "log.csv").logged_reward == 1


def test_a_price_counts_for_an_action_that_was_never_logged_and_a_policy_table_has_the_logs_columns():
    log = brl.read_log(
        VISITS, state=["user", "plan"], action="offer", reward="revenue", cost={0: 0, 5: 1, 9: 7}
    )
    estimate = brl.evaluate(log, VISITS[["User", "Plan"]].drop_duplicates().assign(action=9))
    assert (estimate.cost_intervals[0].tolist(), estimate.verdict) == (
        pytest.approx([7, 7]),
        "cannot be judged",
    )


@pytest.mark.slow
def test_codes_stay_categories_in_a_users_file_and_in_an_export(tmp_path):
    (tmp_path / "own.csv").write_text("zip,age,action,reward\n01001,3,a,1\n20002,4,b,0\n")
    kinds = brl.Features({"zip": str, "age": float})
    assert brl.read_log(tmp_path / "own.csv", features=["zip", "age"]).states == kinds
    with brl.Agent(brl.Spec(kinds, 2, 1, (0, 1), 1), 5, budget=5, journal=tmp_path / "j") as agent:
        agent.act({"zip": "20002", "age": 4}), agent.observe(1, 0, None)
        agent.export_log(tmp_path / "export.csv")
    assert brl.read_log(tmp_path / "export.csv").states == kinds


def test_each_episode_has_its_group_and_its_weight():
    visits = VISITS.assign(Shop=["north", "south", "south", "north", "south"], N=[20, 1, 1, 20, 1])
    log = brl.read_log(visits, group="shop", weight="n", randomized=True, **COLUMNS)
    assert (log.randomized, log.groups.tolist(), log.weights.tolist()) == (True, [0, 1], [20, 1])
    log = brl.read_log(visits.rename(columns={"N": "Sample weight"}), **COLUMNS)
    assert (log.randomized, log.groups, log.weights.tolist()) == (False, None, [20, 1])
    log = brl.read_log({"state": ["a", "b", "a"], "action": [0, 1, 1], "reward": [1, 2, 3]}, group="state")
    assert (log.states, log.groups.tolist()) == (["a", "b"], [0, 1, 0])


@pytest.mark.parametrize(("column", "best"), [("sample_weight", "sure"), ("remark", "gamble")])
def test_a_warm_start_honours_the_weights(column, best):
    """The gamble pays 1 time in 21, but only 1 in 20 of its failures was kept."""
    log = {"action": ["sure", "gamble", "gamble"], "reward": [0.2, 1, 0], "state": 0, "cost": 0}
    log = pd.concat([pd.DataFrame(log | {column: [20, 1, 20]})] * 2000)
    agent = brl.Agent(brl.Spec(1, ["sure", "gamble"], 1, (0, 1), 1), 10, budget=10, warm_start=log)
    assert agent.act(0) == best
