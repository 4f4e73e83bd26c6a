"""A live agent with a quota, a floor per episode or a least return.

A visitor is "good" or "poor". An advert costs 1, and earns 6 or 1 on average. A premium one costs 2, and
earns twice as much. Both count as shown.
"""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from helpers import Clock

import budgetrl as brl
from budgetrl.cli import main

START = datetime(2030, 1, 7, tzinfo=UTC)
KINDS, MONEY, SHOWN = ["good", "poor"], [0, 1, 2], [0, 1, 1]
with_both_learners = pytest.mark.parametrize("features", [False, pytest.param(True, marks=pytest.mark.slow)])

UNFORESEEN = pytest.mark.xfail(strict=True, reason="A plan does not foresee the accounts' own prices.")


def agent_of(episodes=None, features=False, **options):
    states, bounds = brl.Features({"kind": KINDS}) if features else KINDS, {"money": MONEY, "shown": SHOWN}
    spec = brl.Spec(states, 3, 1, (0, 18), {"money": 2, "shown": 1}, action_max_costs=bounds)
    return brl.Agent(spec, episodes, **options)


def visit(agent, rng, key=None, account=None):
    """The reward and costs of one request, a fifth of which are good."""
    kind = int(rng.random() > 0.2)
    action = agent.act(
        {"kind": KINDS[kind]} if isinstance(agent.spec.states, brl.Features) else KINDS[kind],
        episode=key,
        account=account,
    )
    return MONEY[action] * [6, 1][kind] * rng.uniform(0.5, 1.5), [MONEY[action], SHOWN[action]]


def serve(agent, requests, seed=0, clock=None):
    rng = np.random.default_rng(seed)
    for _ in range(requests):
        agent.observe(*visit(agent, rng), None)
        if clock:
            clock.advance(minutes=3)
    return agent.status()["floors"]


@with_both_learners
def test_a_quota_is_met_within_the_budget_by_the_run_and_by_its_policy(features):
    agent = agent_of(1000, features, budget={"money": 600}, quota={"shown": 550})
    (quota,) = serve(agent, 1000)
    assert quota == {
        "name": "quota",
        "cost": "shown",
        "target": 550,
        "so_far": agent.spent[1],
        "out_of_reach": False,
        "at_best": None,
    }
    assert agent.spent[0] <= 600
    assert agent.spent[1] >= 0.99 * 550
    assert len(table := ["good"] * 20 + ["poor"] * 180) == len(
        actions := agent.policy.assign({"kind" if features else "state": table}, rng=0, check=False)
    )
    assert 110 <= np.count_nonzero(actions) <= sum(actions) <= 120


@with_both_learners
def test_a_return_is_met_and_nothing_is_left_over(features):
    """The premium advert for all good visitors, and what that leaves for poor ones, earns 2.67."""
    agent = agent_of(1500, features, min_return={"money": 4})
    (least,) = serve(agent, 1500)
    assert least["so_far"] == pytest.approx(agent.status()["reward"] / agent.spent[0])
    assert least["so_far"] == pytest.approx(4, rel=0.02)
    assert agent.status()["reward"] > 2.3 * 1500


def test_a_floor_that_is_added_later_counts_from_the_start_and_can_be_lifted(tmp_path):
    with agent_of(1000, budget={"money": 700}, journal=tmp_path / "journal") as agent:
        serve(agent, 300)
        agent.adjust(cost_floor={"shown": 0.6}, min_return={"money": 100})
        agent.adjust(min_return={"money": 0})
        floors = serve(agent, 200, 1)
    with brl.Agent.resume(tmp_path / "journal") as agent:
        assert agent.status()["floors"] == floors
        (floor,) = serve(agent, 500, 2)
    assert floor["so_far"] == pytest.approx(0.6, rel=0.01)


@with_both_learners
def test_the_status_says_early_that_a_quota_is_out_of_reach_and_the_budget_still_lasts(
    features, tmp_path, capsys
):
    journal = tmp_path / "journal"
    with agent_of(1000, features, budget={"money": 300}, quota={"shown": 600}, journal=journal) as agent:
        (quota,) = serve(agent, 100)
        assert quota["out_of_reach"]
        assert quota["at_best"] == pytest.approx(300, rel=0.1)
        assert main(["status", str(journal)]) == 0
        assert "The quota of shown, 600, cannot be met: expect at best about" in capsys.readouterr().out
        agent.adjust(budget={"money": 700})
        assert not serve(agent, 1)[0]["out_of_reach"]
        agent.adjust(budget={"money": 300})
        serve(agent, 400, 1)
        assert agent.spent[0] == pytest.approx(150, rel=0.1)


def test_a_floor_that_is_out_of_reach_does_not_take_another_with_it():
    spec = brl.Spec(["a", "b"], 2, 1, (-1, 0), {"a": 1, "b": 1})
    agent = brl.Agent(spec, 400, quota={"a": 390, "b": 100})
    for state in "ab" * 200:
        action = agent.act(state)
        agent.observe(-action, [action * (state == name) for name in "ab"], None)
    assert [each["out_of_reach"] for each in agent.status()["floors"]] == [True, False]
    assert (agent.spent >= [195, 100]).all()


def test_a_quota_that_is_more_than_the_requests_could_bring_is_out_of_reach_at_once():
    assert agent_of(100, quota={"shown": 150}).status()["floors"][0]["at_best"] == 100


def test_actions_that_were_never_observed_count_towards_no_quota(tmp_path):
    agent, rng = agent_of(1000, budget={"money": 800}, quota={"shown": 500}), np.random.default_rng(0)
    shown = 0
    for i in range(1000):
        reward, costs = visit(agent, rng)
        agent.abandon() if i % 5 == 0 else agent.observe(reward, costs, None)
        shown += costs[1] * (i % 5 > 0)
    agent.save(tmp_path / "agent")
    assert brl.Agent.load(tmp_path / "agent").status()["floors"][0]["so_far"] == shown
    assert shown >= 0.95 * 500


def test_a_return_is_of_the_steps_whose_reward_is_known():
    spec = brl.Spec(["visitor"], ["advert"], 1, (0, 10), 2)
    agent = brl.Agent(
        spec, 100, min_return=2, feedback_window=timedelta(hours=1), clock=(clock := Clock(START))
    )
    for key, reward in enumerate([6, None, None, None]):
        agent.act("visitor", episode=key)
        agent.observe(reward, 2, None, episode=key)
    assert agent.status()["floors"][0]["so_far"] == pytest.approx(3)
    agent.credit(2, episode=1)
    agent.amend(2, reward=1, cost=1)
    agent.amend(3, cost=0.5)
    clock.advance(hours=2)
    assert agent.status()["floors"][0]["so_far"] == pytest.approx(9 / 5)


@pytest.mark.slow
@pytest.mark.parametrize("features", [False, True])
def test_rewards_that_are_still_to_be_credited_do_not_make_it_timid(features):
    """Each comes a fifth of the run late."""
    clock, rng, late = Clock(START), np.random.default_rng(0), []
    agent = agent_of(
        3000, features, min_return={"money": 3}, feedback_window=timedelta(minutes=700), clock=clock
    )
    for i in range(3600):
        if i < 3000:
            reward, costs = visit(agent, rng, i)
            agent.observe(0, costs, None, episode=i)
            late.append(reward)
        if i >= 600 and late[i - 600]:
            agent.credit(late[i - 600], episode=i - 600)
        clock.advance(minutes=1)
    assert sum(late) / agent.spent[0] == pytest.approx(3, rel=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("features", [False, True])
def test_a_calendar_spreads_a_quota_over_the_forecast_and_keeps_each_days_cap(features):
    clock, days = Clock(START), {"period": "day", "period_budget": {"money": 300}}
    agent = agent_of(None, features, quota={"shown": 800}, until=START + timedelta(3), clock=clock, **days)
    for day in range(1, 4):
        serve(agent, 480, day, clock)
        assert agent.spent[0] <= 300 * day
        assert agent.spent[1] >= 0.85 * 800 * day / 3  # The first day has no traffic to forecast from.
    assert agent.spent[1] >= 792


def test_a_floor_that_cannot_be_kept_is_refused_and_changes_nothing():
    with pytest.raises(brl.InputError, match="paced-q cannot keep a quota: use paced-model"):
        agent_of(10, budget={"money": 5}, quota={"shown": 1}, algorithm="paced-q")
    agent = agent_of(10, budget={"money": 5}, algorithm="paced-q")
    with pytest.raises(brl.InputError, match="paced-q cannot keep a min_return"):
        agent.adjust(budget={"money": 9}, min_return={"money": 2})
    assert (agent.budget[0], agent.status()["floors"]) == (5, [])
    with pytest.raises(brl.InputError, match="the quota of 'money', 6, is above its budget, 5"):
        agent_of(10, budget={"money": 5}, quota={"money": 6})
    with pytest.raises(brl.InputError, match="give quota by name"):
        agent_of(10, quota=3)
    with pytest.raises(brl.InputError, match="a quota needs an end"):
        agent_of(quota={"shown": 3}, period="day", period_budget={"money": 5})


@pytest.mark.slow
def test_a_return_is_kept_with_features_and_several_steps():
    """An advert costs 1 and earns six times the visitor's interest, which drifts. All would return 3."""
    spec = brl.Spec(brl.Features({"interest": float}), 2, 3, (-9, 15), 1, action_max_costs=[0, 1])
    agent, rng = brl.Agent(spec, 600, min_return=4.5), np.random.default_rng(0)
    for _ in range(600):
        interest = rng.random()
        for step in range(3):
            shown = agent.act({"interest": interest})
            reward = shown * (6 * interest + rng.normal())
            interest = interest if rng.random() < 0.7 else rng.random()
            agent.observe(reward, shown, {"interest": interest} if step < 2 else None)
    assert agent.status()["reward"] / agent.spent[0] == pytest.approx(4.5, rel=0.02)
    assert agent.spent[0] > 0.9 * 1800 / 2


@pytest.mark.slow
@UNFORESEEN
@pytest.mark.parametrize("features", [False, True])
def test_a_quota_of_the_run_is_met_while_each_account_keeps_its_budget(features):
    """Without the quota, the rich account would buy premium adverts. The quota needs 450 plain ones."""
    budgets = {"poor": 100, "rich": 500}
    accounts = {name: {"budget": {"money": each}} for name, each in budgets.items()}
    agent, rng = agent_of(1200, features, accounts=accounts, quota={"shown": 550}), np.random.default_rng(0)
    for name in [*budgets] * 600:
        agent.observe(*visit(agent, rng, account=name), None)
    for name, budget in budgets.items():
        assert 0.9 * budget <= agent.status(account=name)["costs"]["money"]["spent"] <= budget
    assert agent.spent[1] >= 0.99 * 550


@pytest.mark.slow
@pytest.mark.parametrize("features", [False, True])
def test_a_return_of_the_run_is_met_while_each_account_keeps_its_budget(features):
    """The small account can pay only for good visitors, whose surplus lets the large one buy poor ones."""
    accounts = {"small": {"budget": {"money": 100}}, "large": {"budget": {"money": 2000}}}
    agent, rng = (
        agent_of(1500, features, accounts=accounts, min_return={"money": 4}),
        np.random.default_rng(0),
    )
    for name in [*accounts] * 750:
        agent.observe(*visit(agent, rng, account=name), None)
    assert 90 <= agent.status(account="small")["costs"]["money"]["spent"] <= 100
    assert agent.status()["reward"] / agent.spent[0] == pytest.approx(4, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("features", [pytest.param(False, marks=UNFORESEEN), True])
def test_a_quota_is_met_where_the_run_has_the_budget_of_all_its_accounts(features):
    accounts = {"small": {"budget": {"money": 200}}, "large": {"budget": {"money": 400}}}
    agent = agent_of(1200, features, accounts=accounts, budget={"money": 600}, quota={"shown": 550})
    rng = np.random.default_rng(0)
    for name in [*accounts] * 600:
        agent.observe(*visit(agent, rng, account=name), None)
    for name, caps in accounts.items():
        assert agent.status(account=name)["costs"]["money"]["spent"] <= caps["budget"]["money"]
    assert agent.spent[1] >= 0.99 * 550
