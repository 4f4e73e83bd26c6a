"""Unknown rewards, `amend` and `erase`."""

import contextlib
import sqlite3
import struct
import subprocess
import sys
import zipfile
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import Clock, buy_until_refused

import budgetrl as brl
from budgetrl.storage.archive import unpack
from budgetrl.storage.journal_reader import JournalReader

LISTED, FEATURES = (1, 0), (brl.Features({"x": float}), {"x": 0.5})
EITHER = pytest.mark.parametrize(("states", "state"), [LISTED, FEATURES], ids=["listed", "features"])
HOUR = timedelta(hours=1)


def spec_of(states=1, horizon=1):
    return brl.Spec(states, 2, horizon, (0, 1), 4, action_max_costs=[4, 4])


def take(agent, action, reward, cost, key=None, state=0):
    agent.act(state, [action == 0, action == 1], key)
    agent.observe(reward, cost, state, episode=key)


def new_clock():
    return Clock(datetime(2030, 1, 7, 12, tzinfo=UTC))


def chance_of_1(agent, state):
    policy = agent.policy
    return np.mean([policy.act(0, state, rng=np.random.default_rng(seed)) for seed in range(200)])


def exported(agent, folder):
    agent.export_log(folder / "log.csv")
    return pl.read_csv(folder / "log.csv", schema_overrides={"key": pl.String})


@pytest.mark.parametrize(
    ("states", "state", "algorithm"),
    [(*LISTED, None), (*FEATURES, None), pytest.param(*LISTED, "paced-q", marks=pytest.mark.slow)],
)
@pytest.mark.parametrize("window", [None, HOUR])
def test_an_unknown_reward_is_not_a_zero(states, state, algorithm, window):
    """The better action's reward is known only one time in five. As zeros, it would earn 0.18 against 0.5."""
    clock, rng = new_clock(), np.random.default_rng(0)
    agent = brl.Agent(
        spec_of(states), 600, budget=5000, algorithm=algorithm, feedback_window=window, clock=clock
    )
    for key in range(600):
        clock.advance(minutes=1)
        is_better = agent.act(state, episode=key)
        reward = float(rng.random() < (0.9 if is_better else 0.5))
        agent.observe(None if is_better and rng.random() < 0.8 else reward, 1, None, episode=key)
    assert agent.spent == 600
    assert chance_of_1(agent, state) > 0.95


@EITHER
def test_rewards_that_go_missing_only_when_money_is_spent_do_not_make_an_action_look_cheap(states, state):
    """Half the bids win and cost 4, so a limit of 1 pays for bidding on half the requests."""
    agent, rng = brl.Agent(spec_of(states), 2000, cost_limit=1), np.random.default_rng(0)
    for _ in range(2000):
        wins = agent.act(state) and rng.random() < 0.5
        agent.observe(None if wins and rng.random() < 0.8 else wins, 4 * wins, None)
    assert chance_of_1(agent, state) == pytest.approx(0.5, abs=0.12)


@EITHER
@pytest.mark.parametrize(("chance_of_paying", "horizon"), [(0.5, 1), (1, 1), (1, 2)])
def test_the_limit_holds_where_no_paid_outcome_ever_has_a_reward(states, state, chance_of_paying, horizon):
    agent, rng = brl.Agent(spec_of(states, horizon), 400, cost_limit=1), np.random.default_rng(0)
    for _ in range(400 * horizon):
        pays = (action := agent.act(state)) and rng.random() < chance_of_paying
        agent.observe(None if pays else 0.1 + 0.4 * action, 4 * pays, state)
    assert agent.spent[0] < 1.05 * 400


@EITHER
def test_an_agent_that_never_learns_a_reward_keeps_its_budget_and_can_be_saved(states, state, tmp_path):
    agent = brl.Agent(brl.Spec(states, 2, 2, (0, 1), 1, action_max_costs=[0, 1]), 100, budget=30)
    for _ in range(200):
        agent.observe(None, agent.act(state), state)
    agent.save(tmp_path / "saved")
    assert brl.Agent.load(tmp_path / "saved").spent == agent.spent <= 30
    assert agent.status()["reward"] == 0


def test_a_credit_or_a_correction_supplies_an_unknown_reward(tmp_path):
    with brl.Agent(spec_of(), 10, budget=50, feedback_window=HOUR, journal=tmp_path / "j") as agent:
        for key in "abc":
            take(agent, 1, None, 1, key)
        agent.credit(0.25, "a"), agent.amend("b", reward=0.5)
        log = exported(agent, tmp_path)
        assert agent.status()["reward"] == 0.75
    assert log["reward"].to_list() == [0.25, 0.5, None]
    assert log["cost"].to_list() == [1, 1, 1]


@pytest.mark.parametrize(
    ("states", "state", "limit"), [(*LISTED, 1), (*FEATURES, 4)], ids=["listed", "features"]
)
@pytest.mark.parametrize("holder", ["journal", "window", "both", "journal, after the window"])
def test_corrections_leave_the_agent_as_if_the_reports_had_been_right(states, state, limit, holder, tmp_path):
    def played(name, is_slipping):
        clock, rng = new_clock(), np.random.default_rng(0)
        options = {"journal": tmp_path / name} if holder != "window" else {}
        window = None if holder == "journal" else HOUR
        agent = brl.Agent(
            spec_of(states), 1000, cost_limit=limit, feedback_window=window, clock=clock, **options
        )
        rewards = 0.25 * rng.random(60).round(2) + 0.5
        for key, reward in enumerate(rewards):
            take(agent, 0, 0.25, 0, f"other {key}", state)
            take(agent, 1, *((0, 1) if is_slipping and key % 4 else (reward, 4)), key, state)
        if "after" in holder:
            clock.advance(hours=2)
        for key in [key for key in range(60) if key % 4] * is_slipping:
            agent.amend(key, cost=4, reward=rewards[key])
        clock.advance(hours=2)
        take(agent, 0, 0.25, 0, "last", state)
        if options:
            agent.close()
            return brl.Agent.resume(tmp_path / name, clock=clock)
        return agent

    with played("right", False) as right, played("slipped", True) as amended:
        assert amended.spent == right.spent == 240
        assert amended.status()["reward"] == pytest.approx(right.status()["reward"])
        assert chance_of_1(amended, state) == pytest.approx(chance_of_1(right, state), abs=0.03)
        assert chance_of_1(amended, state) == pytest.approx(limit / 4, abs=0.1)
        if holder != "window":
            assert exported(amended, tmp_path).equals(exported(right, tmp_path))


def test_a_mistyped_cost_is_taken_back_and_the_money_is_spent(tmp_path):
    with brl.Agent(spec_of(), 100, budget=50, journal=tmp_path / "j") as agent:
        with pytest.raises(brl.InputError, match="correct it with amend"):
            take(agent, 1, 1, 20_000, "slip")
        assert buy_until_refused(agent, 4) == 0
        agent.amend("slip", cost=2)
        assert (buy_until_refused(agent, 4), agent.spent[0]) == (12, 50)


def test_a_correction_that_passes_the_budget_is_recorded_and_stops_the_spending(tmp_path):
    spec = brl.Spec(1, 2, 1, (0, 1), 4, action_max_costs=[0, 4])
    with brl.Agent(spec, 100, budget=10, journal=tmp_path / "j") as agent:
        take(agent, 1, 1, 1, "a")
        agent.amend("a", cost=15)
    with brl.Agent.resume(tmp_path / "j") as agent:
        assert (agent.spent[0], buy_until_refused(agent), agent.act(0)) == (15, 0, 0)
        assert exported(agent, tmp_path)["cost"].to_list() == [15]


@pytest.mark.parametrize("has_journal", [True, False])
def test_a_correction_belongs_to_the_period_of_its_act(tmp_path, has_journal):
    clock, options = (
        new_clock(),
        {"journal": tmp_path / "j"} if has_journal else {"feedback_window": 48 * HOUR},
    )
    with brl.Agent(spec_of(), period="day", period_budget=8, clock=clock, **options) as agent:
        take(agent, 1, 1, 1, "monday")
        clock.advance(days=1)
        take(agent, 1, 1, 1, "tuesday")
        agent.amend("monday", cost=4), agent.amend("tuesday", cost=3)
        assert (agent.status()["costs"]["cost"]["period"]["spent"], agent.spent[0]) == (3, 7)


def test_a_lost_actions_charge_is_corrected_and_the_keys_earlier_visit_is_left_alone(tmp_path):
    clock = new_clock()
    with brl.Agent(
        spec_of(), 10, budget=50, feedback_window=HOUR, journal=tmp_path / "j", clock=clock
    ) as agent:
        take(agent, 1, 1, 3, "a"), agent.act(0, episode="a"), clock.advance(hours=2)
        with pytest.raises(brl.InputError, match="only its cost can be amended"):
            agent.amend("a", cost=1, reward=1)
        agent.amend("a", cost=2), agent.amend("a", cost=1)
    with brl.Agent.resume(tmp_path / "j", clock=clock) as agent:
        assert (agent.spent[0], exported(agent, tmp_path)["cost"].to_list()) == (4, [3, 1])


def test_a_correction_warns_if_it_passes_over_a_later_action_that_was_lost(tmp_path, caplog):
    with brl.Agent(spec_of(horizon=3), 10, budget=50, journal=tmp_path / "j") as agent:
        take(agent, 1, 1, 3), agent.act(0), agent.abandon(), agent.amend(cost=1)
        assert exported(agent, tmp_path)["cost"].to_list() == [1, 4]
    assert "stays charged at its worst case" in caplog.text


def test_a_step_that_began_before_the_journal_is_corrected_in_its_own_period(tmp_path):
    agent = brl.Agent(spec_of(), period="day", period_budget=8, clock=(clock := new_clock()))
    agent.act(0, episode="monday"), agent.save(tmp_path / "saved"), clock.advance(days=1)
    with brl.Agent.load(tmp_path / "saved", tmp_path / "j", clock=clock) as agent:
        agent.observe(1, 4, None, episode="monday")
        assert buy_until_refused(agent, 4) == 2
        agent.amend("monday", cost=0)
        assert buy_until_refused(agent, 4) == 0


def test_a_correction_above_the_bound_gives_a_warning(tmp_path, caplog):
    with brl.Agent(spec_of(), 10, budget=500, journal=tmp_path / "j") as agent:
        take(agent, 1, 1, 3), agent.amend(cost=4)
        assert not caplog.text.count("declared bound")
        agent.amend(cost=450), agent.amend(reward=0)
        assert (agent.spent[0], caplog.text.count("declared bound of 4")) == (450, 1)


def test_a_correction_counts_in_the_episodes_own_cap(tmp_path):
    with brl.Agent(spec_of(horizon=9), 10, episode_budget=8, journal=tmp_path / "j") as agent:
        take(agent, 1, 1, 1), take(agent, 1, 1, 1)
        agent.amend(cost=4)
        assert buy_until_refused(agent) == 0
        for cost, over in [(9, 1), (12, 1), (2, 0)]:
            agent.amend(cost=cost)
            assert agent.status()["over"] == over


def test_a_correction_reaches_the_last_observed_step_while_the_next_is_pending(tmp_path):
    with brl.Agent(spec_of(horizon=3), 10, budget=50, journal=tmp_path / "j") as agent:
        take(agent, 0, 0, 1), take(agent, 1, 0, 2), agent.act(0)
        agent.amend(cost=3)
        assert (agent.spent[0], agent.reserved[0]) == (4, 4)
        assert exported(agent, tmp_path)["cost"].to_list() == [1, 3]


@pytest.mark.parametrize(
    ("has_journal", "correction", "cause"),
    [
        (False, {"episode": "a", "cost": 1}, "no journal and no feedback_window"),
        (True, {"episode": "b", "cost": 1}, "holds no observed step"),
        (True, {"episode": "a"}, "needs the corrected"),
        (True, {"episode": "a", "cost": -1}, "at least 0"),
        (True, {"episode": "a", "cost": 1e300}, "taken for a slip"),
        (True, {"episode": "a", "cost": 1, "reward": 7}, "reward"),
    ],
)
def test_a_wrong_correction_changes_nothing(tmp_path, has_journal, correction, cause):
    with brl.Agent(spec_of(), 10, budget=50, journal=tmp_path / "j" if has_journal else None) as agent:
        take(agent, 1, 1, 2, "a")
        with pytest.raises(brl.InputError, match=cause):
            agent.amend(**correction)
        assert (agent.spent[0], agent.status()["reward"]) == (2, 1)


CUSTOMER = brl.Features({"income": float, "town": str})
KEY, INCOME, TOWN = "anna@example.org", 98765.4375, "Llanfairpwll"


def traces_in(folder):
    """Which of the customer's values the files hold, as text or as numbers, their archives included."""
    contents = [file.read_bytes() for file in folder.iterdir() if file.is_file()]
    with JournalReader(folder / "j") as reader:
        (folder.parent / "snapshot").write_bytes(reader.snapshot()[1])
    with zipfile.ZipFile(folder.parent / "snapshot") as archive:
        contents += map(archive.read, archive.namelist())
    forms = {"key": [KEY.encode()], "town": [TOWN.encode(), b"[[3.984375]"]}
    forms["income"] = [b"98765.4", struct.pack("d", INCOME), struct.pack("f", INCOME)]
    return {name for name in forms if any(form in each for form in forms[name] for each in contents)}


@pytest.mark.parametrize("horizon", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "options",
    [{}, {"feedback_window": HOUR, "period": "day", "period_budget": 900}],
    ids=["plain", "calendar"],
)
@pytest.mark.parametrize("is_open", [False, True])
def test_an_erased_customer_leaves_no_trace_and_the_money_stays(tmp_path, horizon, options, is_open):
    (folder := tmp_path / "live").mkdir()
    clock, rng, anna = new_clock(), np.random.default_rng(0), {"income": INCOME, "town": TOWN}
    spec, journal = spec_of(CUSTOMER, horizon), folder / "j"
    with brl.Agent(spec, 500, budget=2000, journal=journal, clock=clock, **options) as agent:
        for key in range(120):
            clock.advance(minutes=1)
            state = anna if key % 40 == 9 else {"income": rng.normal(5e4, 1e4), "town": "Ely"}
            for _ in range(horizon):
                take(agent, key % 2, rng.random(), 2, KEY if state is anna else key, state)
        agent.amend(KEY, cost=3)
        if is_open:
            agent.act(anna, episode=KEY, max_costs=[3.984375] * 2)
    assert traces_in(folder) == {"key", "income", "town"}

    with brl.Agent.resume(journal, clock=clock) as agent:
        money, before = agent.spent + agent.reserved, exported(agent, tmp_path)
        agent.erase(KEY)
        assert traces_in(folder) == set()
        take(agent, 0, 0, 0, "next", {"income": 1.0, "town": "Ely"})
    with brl.Agent.resume(journal, clock=clock) as agent:
        after = exported(agent, tmp_path)
        assert agent.spent == money == after["cost"].sum()
        with pytest.raises(brl.InputError, match="holds nothing of this episode"):
            agent.erase(KEY)
    assert traces_in(folder) == set()
    others = pl.col("key").is_in(list(map(str, range(120))))
    before = before.drop("candidates", "max_costs", "expected_costs", "expected_rewards", strict=False)
    assert after.filter(others).select(before.columns).equals(before.filter(others))


@pytest.mark.parametrize("window", [None, HOUR])
def test_erase_leaves_the_row_of_another_customer_with_the_same_features(tmp_path, window):
    journal, state = tmp_path / "j", {"x": 0.5}
    with brl.Agent(spec_of(FEATURES[0]), 10, budget=50, feedback_window=window, journal=journal) as agent:
        take(agent, 1, 0.25, 1, "a", state), take(agent, 1, 0.75, 1, "b", state)
        agent.erase("a"), agent.save(tmp_path / "saved")
    arrays = unpack(tmp_path / "saved", "agent")[1]
    features = arrays["window.rows"][:, 8] if window else arrays["experience.rows.features"][:, 0]
    assert np.array_equal(features, [np.nan, 0.5], equal_nan=True)


def test_an_erased_key_cannot_be_guessed_from_the_journals_index(tmp_path):
    def indexed():
        with contextlib.closing(sqlite3.connect(tmp_path / "j")) as db:
            return {event for (event,) in db.execute("SELECT event FROM keys WHERE digest >= 0")}

    with brl.Agent(spec_of(), 10, budget=50, journal=tmp_path / "j") as agent:
        take(agent, 1, 1, 2, 48213), agent.amend(48213, cost=1)
        assert indexed() == {1, 2}
        agent.erase(48213)
        assert indexed() == set()


def test_erase_needs_a_journal_and_the_keys_own_type(tmp_path):
    with pytest.raises(brl.InputError, match="only an agent with a journal"):
        brl.Agent(spec_of(), 10, budget=50).erase(7)
    with brl.Agent(spec_of(), 10, budget=50, journal=tmp_path / "j") as agent:
        take(agent, 1, 1, 2, 7)
        with pytest.raises(brl.InputError, match="check the key and its type"):
            agent.erase("7")
        agent.erase(7)
        assert exported(agent, tmp_path)["key"].to_list() == [None]


@EITHER
def test_the_status_command_builds_no_learner(tmp_path, states, state):
    with brl.Agent(spec_of(states), 10, budget=50, journal=tmp_path / "j") as agent:
        take(agent, 1, 1, 2, "a", state), agent.amend("a", cost=3.5)
        program = (
            "import sys; from budgetrl.cli import main; from budgetrl.learners import registry;"
            "del registry.start; main(['status', sys.argv[1]]); assert 'numba' not in sys.modules"
        )
        done = subprocess.run([sys.executable, "-c", program, tmp_path / "j"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "3.5" in done.stdout
