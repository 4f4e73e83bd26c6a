"""`adjust(spec=...)`, and an earlier agent as a warm start."""

import html
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import learner_of

import budgetrl as brl
from budgetrl.cli import main
from budgetrl.report.journals import write_journal_page

PRICES = {"none": 0, "small": 1, "big": 2, "huge": 3}


def offers(states, actions, horizon=1, top=1):
    bounds = [PRICES[each] for each in actions]
    return brl.Spec(states, actions, horizon, (0, top), max_cost=3, action_max_costs=bounds)


def play(agent, states, rate, first=0):
    """Rewards are their means, so that few episodes settle a choice."""
    taken = []
    for key, state in enumerate(states, first):
        taken.append(action := agent.act(state, episode=key))
        agent.observe(rate(state, action), PRICES[action], None, episode=key)
    return taken


def by_segment(state, action):
    return 0.9 if (state, action) in [("young", "small"), ("old", "big"), ("new", "huge")] else 0.1


def test_counts_follow_their_labels_to_new_places():
    agent = brl.Agent(offers(["young", "old"], ["none", "small", "big"]), 600, budget=2000)
    play(agent, ["young", "old"] * 100, by_segment)
    before, spent = learner_of(agent).counts.visits[0].copy(), agent.spent
    agent.adjust(spec=offers(["new", "old", "young"], ["huge", "big", "small"]))

    expected = [[0, 0, 0], [0, before[1, 2], before[1, 1]], [0, before[0, 2], before[0, 1]]]
    assert learner_of(agent).counts.visits[0].tolist() == expected
    assert (agent.spent, agent.episodes_played) == (spent, 200)
    taken = play(agent, ["young", "old", "new"] * 100, by_segment)
    assert taken[-3:] == ["small", "big", "huge"]
    assert taken[0:30:3].count("small") >= 6
    assert "none" not in taken


def test_moves_follow_their_states():
    agent = brl.Agent(offers(["a", "b"], ["none", "small"], 2), 100, budget=200)
    for _ in range(50):
        action = agent.act("a")
        agent.observe(0, PRICES[action], reached := "b" if action == "small" else "a")
        agent.observe(float(reached == "b"), PRICES[agent.act(reached)] * 0, reached)
    agent.adjust(spec=offers(["c", "b", "a"], ["small", "none"], 2))
    assert agent.policy.act(0, "a") == "small"


def test_a_pending_action_that_is_retired_is_still_paid_logged_and_corrected(tmp_path):
    path = tmp_path / "agent.sqlite"
    with brl.Agent(offers(["young"], ["none", "big"]), 100, budget=50, journal=path) as agent:
        for key in ("early", "late", "lost"):
            agent.act("young", [False, True], key)
        agent.observe(0.5, 2, None, episode="early")
        agent.adjust(spec=offers(["young"], ["small", "none"]), budget=60)
        assert (agent.reserved, agent.budget) == (4, 60)
        agent.act("young", [True, False], "new")
    with brl.Agent.resume(path) as agent:
        assert agent.open_episodes["late"].action == "big"
        agent.observe(0.25, 1.5, None, episode="late")
        agent.observe(1, 1, None, episode="new")
        agent.abandon("lost")
        agent.amend("early", cost=0.5)
        agent.erase("late")
        assert agent.spent == 0.5 + 1.5 + 1 + 2
        assert learner_of(agent).counts.visits.ravel().tolist() == [1, 0]
        assert not learner_of(agent).counts.pending.any()
        agent.export_log(tmp_path / "log.csv")
    rows = pl.read_csv(tmp_path / "log.csv").select("action", "cost").rows()
    assert rows == [("big", 0.5), ("big", 1.5), ("small", 1), ("big", 2)]


def test_a_step_in_the_window_can_be_credited_after_its_action_is_retired(tmp_path):
    now = [datetime(2030, 1, 1, tzinfo=UTC)]
    late = {"feedback_window": timedelta(hours=1), "clock": lambda: now[0]}
    agent = brl.Agent(offers(["young"], ["big", "small"]), 100, budget=50, **late)
    for key, mask in enumerate([[True, False], [False, True]]):
        agent.observe(0, PRICES[agent.act("young", mask, key)], None, episode=key)
    agent.adjust(spec=offers(["young"], ["small", "none"]))
    agent.save(tmp_path / "agent.zip")
    agent = brl.Agent.load(tmp_path / "agent.zip", clock=late["clock"])
    agent.credit(1, 0)
    agent.credit(0.5, 1)
    agent.act("young", episode=2)
    agent.cancel(2)
    now[0] += timedelta(hours=2)
    agent.act("young")
    counts = learner_of(agent).counts
    assert agent.status()["reward"] == 1.5
    assert (counts.visits.ravel().tolist(), counts.payoffs[0, 0, 0, 0, 0]) == ([1, 0], 0.5)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (offers(["old"], ["big"]), "lacks the state 'young'"),
        (offers(["young"], ["big"], 2), "same horizon: it was 1, and is now 2"),
        (offers(brl.Features({"age": float}), ["big"]), "same kind of states"),
        (offers(["young"], ["big"], top=0.5), "a reward of 0.9 was seen"),
        (brl.Spec(["young"], ["big"], 1, (0, 1), 1), "a cost of 2 was seen"),
        (brl.Spec(["young"], ["big"], 1, (0, 1), {"money": 3}), "the costs cannot change"),
        ({"actions": 2}, "must be a Spec"),
    ],
)
def test_a_spec_that_cannot_be_followed_changes_nothing(tmp_path, spec, words):
    with brl.Agent(first := offers(["young"], ["big"]), 100, budget=50, journal=tmp_path / "a") as agent:
        play(agent, ["young"], lambda *_: 0.9)
        with pytest.raises(brl.InputError, match=words):
            agent.adjust(spec=spec, budget=70)
        assert (agent.budget, repr(agent.spec), agent.act("young")) == (50, repr(first), "big")


@pytest.mark.parametrize("source", ["agent", "agent.zip", "agent.sqlite"])
def test_next_month_starts_with_last_months_knowledge_and_its_own_money(tmp_path, source):
    spec = offers(["young", "old"], ["none", "small", "big"])
    with brl.Agent(spec, 400, budget=800, journal=tmp_path / "agent.sqlite") as last:
        play(last, ["young", "old"] * 200, by_segment)
        last.save(tmp_path / "agent.zip")
        start = last if source == "agent" else tmp_path / source
        agent = brl.Agent(offers(["old", "young"], ["big", "none", "small"]), 20, budget=60, warm_start=start)
        assert agent.spent == 0
        assert play(agent, ["young", "old"] * 10, by_segment) == ["small", "big"] * 10
        assert learner_of(last).counts.visits.sum() == 400
        last.act("old")


def test_a_warm_start_leaves_out_only_the_rewards_that_may_still_come(caplog):
    now = [datetime(2030, 1, 1, tzinfo=UTC)]
    spec, clock = offers(["young"], ["big"]), lambda: now[0]
    last = brl.Agent(spec, 100, budget=50, feedback_window=timedelta(hours=1), clock=clock)
    play(last, ["young"] * 3, by_segment)
    now[0] += timedelta(minutes=50)
    play(last, ["young"] * 2, by_segment, 3)
    now[0] += timedelta(minutes=20)
    assert learner_of(brl.Agent(spec, 9, budget=9, warm_start=last, clock=clock)).counts.visits.sum() == 3
    assert "leaves out the last 2 steps" in caplog.text


def test_an_agent_of_another_problem_is_no_warm_start():
    last = brl.Agent(offers(["young"], ["big"]), 9, budget=9)
    with pytest.raises(brl.InputError, match="none of these actions"):
        brl.Agent(offers(["young"], ["small"]), 9, budget=9, warm_start=last)


def visitors(count, seed, **more):
    rng = np.random.default_rng(seed)
    return [
        {"age": rng.uniform(20, 60), **{name: rng.choice(values).item() for name, values in more.items()}}
        for _ in range(count)
    ]


def by_features(state, action):
    best = "huge" if state.get("member") == "yes" else "big" if state["device"] == "phone" else "small"
    return 0.9 if action == best else 0.1


@pytest.mark.slow
@pytest.mark.parametrize("is_warm_start", [False, True])
def test_rows_keep_their_meaning_as_features_and_categories_come_and_go(tmp_path, is_warm_start):
    first = brl.Features({"age": float, "device": ["tv", "phone", "desk"], "site": str})
    second = brl.Features({"member": ["yes", "no"], "device": ["desk", "watch", "phone"], "age": float})
    path = tmp_path / "agent.sqlite"
    agent = brl.Agent(offers(first, ["none", "small", "big"]), 1000, budget=3000, journal=path)
    play(agent, visitors(300, 0, device=["tv", "phone", "desk"], site=["a", "b"]), by_features)
    wider = offers(second, ["huge", "big", "small"])
    if is_warm_start:
        agent.close()
        agent = brl.Agent(wider, 1000, budget=3000, warm_start=path)
    else:
        agent.adjust(spec=wider)
    for device, action in ("phone", "big"), ("desk", "small"):
        assert agent.policy.act(0, {"member": None, "device": device, "age": 30}, [0, 1, 1]) == action

    later = visitors(400, 1, device=["desk", "phone"], member=["yes", "no"])
    taken = play(agent, later, by_features, 300)
    assert np.mean([by_features(*each) for each in zip(later[-100:], taken[-100:], strict=True)]) > 0.85
    if not is_warm_start:
        agent.erase(5)
        agent.export_log(tmp_path / "log.csv")
        agent.close()
        log = pl.read_csv(tmp_path / "log.csv", infer_schema_length=None)
        assert log.select("site", "member").null_count().row(0) == (401, 300)
        assert {"none", "huge"} < set(log["action"])
        assert "tv" in set(log["device"])
        with brl.Agent.resume(path) as resumed:
            assert (resumed.spent, resumed.spec.states) == (agent.spent, second)


@pytest.mark.slow
def test_candidates_keep_what_their_features_taught():
    def shop(kinds):
        return brl.Spec(["visitor"], brl.Features(kinds), 1, (0, 1), max_cost=1)

    agent, rng = brl.Agent(shop({"quality": float}), 1000, budget=1000), np.random.default_rng(0)
    for i in range(200):
        items = {f"{i} {k}": {"quality": rng.random()} for k in range(3)}
        agent.observe(items[agent.act("visitor", actions=items)]["quality"], 0, None)
    agent.adjust(spec=shop({"colour": str, "quality": float}))
    items = {name: {"colour": "red", "quality": each} for name, each in [("poor", 0.2), ("good", 0.9)]}
    assert agent.act("visitor", actions=items) == "good"


def test_the_page_follows_actions_by_their_labels_and_lists_the_change(tmp_path):
    with brl.Agent(offers(["young"], ["none", "big"]), 100, budget=500, journal=tmp_path / "a") as agent:
        for _ in range(30):
            agent.observe(0, PRICES[agent.act("young", [False, True])], None)
        agent.adjust(spec=offers(["young"], ["small", "huge", "none"]))
        for _ in range(20):
            agent.observe(0, PRICES[agent.act("young", [True, False, False])], None)
    write_journal_page(tmp_path / "a", tmp_path / "page.html")
    text = " ".join(html.unescape(re.sub("<[^<>]+>", " ", (tmp_path / "page.html").read_text())).split())
    assert "added the action 'small', the action 'huge'; retired the action 'big'" in text
    assert "small 20 100% huge 0 0% none 0 0% big 30 0%" in text


@pytest.mark.slow
def test_a_request_that_the_new_bounds_would_refuse_can_be_erased(tmp_path):
    def shop(most):
        return brl.Spec(brl.Features({"age": float}), brl.Features({"quality": float}), 1, (0, 1), most)

    items = {"poor": {"quality": 0.2}, "good": {"quality": 0.987654}}
    with brl.Agent(shop(5), 100, budget=100, journal=tmp_path / "a") as agent:
        for key in range(20):
            agent.act({"age": 30 + key}, episode=key, actions=items, max_costs=[4, 5])
            agent.observe(0.5, 1, None, episode=key)
        agent.adjust(spec=shop(2))
        agent.erase(3)
        samples = learner_of(agent).samples
        assert 33 not in samples.table.features
        assert 33 not in samples.recent.features
        assert agent.act({"age": 30}, actions=items) in items


def test_accounts_and_periods_keep_their_money():
    clock = lambda: datetime(2030, 1, 1, tzinfo=UTC)  # noqa: E731
    caps = {"period": "day", "period_budget": 5, "accounts": {"acme": {"budget": 3}}}
    agent = brl.Agent(offers(["young"], ["big"]), 100, budget=50, clock=clock, **caps)
    agent.act("young", episode=1, account="acme")
    agent.adjust(spec=offers(["young"], ["huge", "big"]))
    with pytest.raises(brl.BudgetExhausted):
        agent.act("young", episode=2, account="acme")
    agent.observe(1, 2, None, episode=1)
    assert agent.status("acme")["costs"]["cost"]["spent"] == 2
    agent.observe(1, PRICES[agent.act("young", [True, False])], None)
    with pytest.raises(brl.BudgetExhausted):
        agent.act("young")


@pytest.mark.slow
def test_spending_keeps_its_pace_after_a_change_of_actions_whose_prices_come_with_each_request():
    """The requests that set the prices were for the old actions. "big" is worth it only where it is cheap."""
    states, rng = brl.Features({"age": float}), np.random.default_rng(0)
    algorithm, rewards = brl.PacedFeatures(refit_gap=1), {"none": 0.1, "small": 0.1, "big": 0.9}
    agent = brl.Agent(offers(states, [*rewards]), 50_000, budget=5000, algorithm=algorithm)

    def mean_cost(count):
        before = agent.spent[0]
        for age, part in rng.random((count, 2)):
            bounds = {each: part * PRICES[each] for each in agent.spec.actions}
            action = agent.act({"age": age}, max_costs=[*bounds.values()])
            agent.observe(rng.random() < rewards[action], bounds[action], None)
        return (agent.spent[0] - before) / count

    mean_cost(2500)
    agent.adjust(spec=offers(states, ["none", "big"]))
    assert mean_cost(350) == pytest.approx(0.1, rel=0.3)


def described(**kinds):
    return offers(brl.Features({"x": float, **kinds}), ["big"])


def test_a_name_may_come_back_as_another_kind_of_feature(tmp_path):
    path = tmp_path / "agent.sqlite"
    with brl.Agent(described(e=brl.Vector(2)), 100, budget=50, journal=path) as agent:
        play(agent, [{"x": 1, "e": [1, 2]}, {"x": 2, "e": [3, 4]}], lambda *_: 0.5)
        agent.save(tmp_path / "backup")
        agent.adjust(spec=described())
        agent.adjust(spec=described(e=brl.Vector(3)))
        play(agent, [{"x": 3, "e": [5, 6, 7]}], lambda *_: 0.5, 2)
        agent.amend(0, reward=1)
        agent.erase(1)
        rows = learner_of(agent).samples.since(0)[0]
        np.testing.assert_equal([rows.features[:, 0], rows.payoffs[:, 0]], [[1, np.nan, 3], [1, 0.5, 0.5]])
        agent.export_log(tmp_path / "log.parquet")
    log = pl.read_parquet(tmp_path / "log.parquet").select("e", "earlier_e")
    assert log.rows() == [(None, [1, 2]), (None, None), ([5, 6, 7], None)]
    assert main(["status", str(path)]) == 0
    with brl.Agent.restore(tmp_path / "backup", path, spent=2) as agent:
        assert agent.spec.states.kinds["e"] == brl.Vector(3)


@pytest.mark.parametrize("between", [{}, {"y": ["other"]}], ids=["feature", "category"])
def test_erase_finds_a_row_that_lost_a_value_under_an_earlier_spec(tmp_path, between):
    spec = described(y=["own", "other"])
    with brl.Agent(spec, 100, budget=50, journal=tmp_path / "a") as agent:
        play(agent, [{"x": 123.5, "y": "own"}], lambda *_: 0.5)
        agent.adjust(spec=described(**between))
        agent.adjust(spec=spec)
        assert 123.5 in learner_of(agent).samples.table.features
        agent.erase(0)
        samples = learner_of(agent).samples
        assert 123.5 not in np.append(samples.table.features, samples.recent.features)


def test_a_request_that_offered_only_a_retired_action_can_be_erased(tmp_path):
    states = brl.Features({"x": float})
    with brl.Agent(offers(states, ["none", "big"]), 100, budget=50, journal=tmp_path / "a") as agent:
        agent.act({"x": 123.5}, [False, True], "gone"), agent.observe(1, 2, None, episode="gone")
        agent.adjust(spec=offers(states, ["none"]))
        agent.erase("gone")
        assert 123.5 not in learner_of(agent).samples.recent.features


def test_an_action_that_comes_back_does_not_take_corrections_of_the_steps_that_it_lost(tmp_path):
    spec = offers(["young"], ["none", "big"])
    with brl.Agent(spec, 100, budget=50, journal=tmp_path / "a") as agent:
        agent.act("young", [False, True], "before"), agent.observe(1, 2, None, episode="before")
        agent.adjust(spec=offers(["young"], ["none"]))
        agent.adjust(spec=spec)
        for reward in (0, 1):
            agent.act("young", [False, True]), agent.observe(reward, 2, None)
        agent.amend("before", reward=0.75)
        assert learner_of(agent).counts.payoffs[0, 0, 1, 0, 0] == 0.5
        assert agent.status()["reward"] == 1.75


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_cost_that_was_reserved_under_a_higher_bound_is_paid_in_full_and_learned_at_the_new_one(
    tmp_path, is_saved
):
    high, low = (brl.Spec(["young"], ["big"], 1, (0, 1), most) for most in (4, 2))
    agent = brl.Agent(high, 100, budget=50)
    agent.act("young")
    agent.adjust(spec=low)
    if is_saved:
        agent.save(tmp_path / "saved")
        agent = brl.Agent.load(tmp_path / "saved")
    agent.observe(1, 4, None)
    assert agent.spent == 4
    assert learner_of(brl.Agent(low, 9, budget=9, warm_start=agent)).counts.payoffs[0, 0, 0, 1, 0] == 2


def test_a_bound_cannot_exclude_an_outcome_that_is_still_in_the_window():
    agent = brl.Agent(offers(["young"], ["big"]), 100, budget=50, feedback_window=timedelta(hours=1))
    play(agent, ["young"], lambda *_: 0.9)
    with pytest.raises(brl.InputError, match=r"a reward of 0\.9 was seen"):
        agent.adjust(spec=offers(["young"], ["big"], top=0.5))


def test_only_a_default_learner_follows_the_one_of_its_warm_start():
    last = brl.Agent(spec := offers(["young"], ["big"]), 9, budget=9)
    last.act("young", expected_rewards=[0.5]), last.observe(1, 2, None)
    assert len(learner_of(brl.Agent(spec, 9, budget=9, warm_start=last)).samples.since(0)[0].step) == 1
    named = brl.Agent(spec, 9, budget=9, warm_start=last, algorithm="paced-model")
    assert learner_of(named).counts.visits.sum() == 1
