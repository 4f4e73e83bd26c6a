"""Actions that a request describes: a range, candidates, and the user's predictions."""

import contextlib
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from helpers import Clock, learner_of

import budgetrl as brl

PEOPLE = brl.Features({"x": float})
DOSES = brl.Spec(PEOPLE, brl.Range(0, 4), 1, (-20, 20), 8, action_max_costs=[0, 8])
ITEMS = brl.Spec(PEOPLE, brl.Features({"size": float}), 1, (-20, 20), 8)
WIDE = brl.Spec(PEOPLE, brl.Features({"size": float, "text": brl.Vector(1999)}), 1, (-20, 20), 8)
PLAIN = brl.Spec(["request"], ["skip", "a", "b"], 1, (-20, 20), 8, action_max_costs=[0, 8, 8])


def dose(agent, rng, key=None):
    """At a price p, the best dose is x − p."""
    x = rng.uniform(1, 3)
    amount = agent.act({"x": x}, episode=key)
    return amount, 5 - (amount - x) ** 2 + rng.normal(0, 0.1), 2 * amount


def item(agent, rng, key=None):
    """No item ever comes twice. Each earns its size, and costs 1."""
    sizes = {f"item {rng.integers(10**9)}": rng.uniform(0, 1) for _ in range(rng.integers(1, 6))}
    actions = {name: {"size": size} for name, size in sizes.items()} | {None: None}
    chosen = agent.act({"x": rng.normal()}, episode=key, actions=actions, max_costs=[1] * len(sizes) + [0])
    return chosen, sizes.get(chosen, 0.0), float(chosen is not None)


def predicted(agent, rng, key=None):
    rewards, costs = [0, *rng.uniform(0, 1, 2)], [0, *rng.uniform(0, 2, 2)]
    chosen = agent.act("request", episode=key, expected_rewards=rewards, expected_costs=costs)
    return chosen, rewards[at := PLAIN.actions.index(chosen)], costs[at]


KINDS = pytest.mark.parametrize(("spec", "ask"), [(DOSES, dose), (ITEMS, item), (PLAIN, predicted)])


def played(agent, ask, count, seed=0):
    rng, steps = np.random.default_rng(seed), []
    for _ in range(count):
        steps.append(ask(agent, rng))
        agent.observe(*steps[-1][1:], None)
    return steps


@pytest.mark.slow
def test_a_dose_follows_the_patient_and_the_price(tmp_path):
    """A mean cost of 3 allows a mean dose of 1.5, so the best one is x − 0.5."""
    agent = brl.Agent(DOSES, 600, budget=1800)
    amounts = [amount for amount, _, _ in played(agent, dose, 600)]
    assert len(set(amounts)) > 400
    assert 0.99 * 1800 < agent.spent[0] <= 1800
    agent.policy.save(tmp_path / "policy")
    policy = brl.Policy.load(tmp_path / "policy")
    assert [policy.act(0, {"x": x}) for x in (1.3, 2, 2.7)] == pytest.approx([0.8, 1.5, 2.2], abs=0.2)
    assert 2 * sum(policy.assign({"x": np.linspace(1, 3, 200)}, budget=400)) == pytest.approx(400, rel=0.01)
    assert policy.act(0, {"x": 2}, max_costs=[0, 0.1]) == pytest.approx(2, abs=0.2)  # It is then nearly free.


@pytest.mark.slow
def test_what_is_learned_of_items_serves_for_new_ones(tmp_path):
    agent = brl.Agent(ITEMS, 400, budget=120)
    steps = played(agent, item, 400)
    rng = np.random.default_rng(1)
    best = np.sort([rng.random(rng.integers(1, 6)).max() for _ in range(10**4)])[-3000:].mean()
    assert sum(reward for _, reward, _ in steps) > 0.93 * 120 * best
    assert agent.status()["chosen"][0] == {"action": None, "times": 280}
    agent.policy.save(tmp_path / "policy")
    policy = brl.Policy.load(tmp_path / "policy")
    for size, wanted in ((0.99, ("new", 1)), (0.6, None)):
        offers = {"small": {"size": 0.2}, ("new", 1): {"size": size}, None: None}
        assert policy.act(0, {"x": 0}, actions=offers, max_costs=[1, 1, 0]) == wanted
    with pytest.raises(brl.InputError, match="actions="):
        policy.act(0, {"x": 0})


def lagrangian_bound(rewards, costs, budget):
    return min(
        (rewards - price * costs).max(axis=1).sum() + price * budget for price in np.linspace(0, 5, 500)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("told", "least"),
    [
        (lambda truth, rng: truth, 0.97),
        (lambda truth, rng: truth * [[[1, 3, 0.3]], [[1, 0.2, 2]]], 0.9),
        (lambda truth, rng: rng.random(truth.shape), 0.6),
    ],
    ids=["right", "biased", "useless"],
)
def test_with_no_features_it_paces_the_users_predictions(told, least):
    """Only `a` is worth its cost on average, which is all that useless predictions leave to learn."""
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.5, 1.5, (2, 800, 3)) * [[[0, 1, 0.6]], [[0, 1, 1.2]]]
    agent, earned = brl.Agent(PLAIN, 800, budget=300), 0
    for rewards, costs, said_rewards, said_costs in zip(*truth, *told(truth, rng), strict=True):
        at = PLAIN.actions.index(
            agent.act("request", expected_rewards=said_rewards, expected_costs=said_costs)
        )
        agent.observe(rewards[at] + rng.normal(0, 0.1), costs[at], None)
        earned += rewards[at]
    assert earned > least * lagrangian_bound(*truth, 300)


def test_the_first_predictions_keep_what_was_seen_without_them():
    agent = brl.Agent(PLAIN, 100, budget=100)
    for reward in (1, 4, 2):
        agent.act("request", [False, True, False])
        agent.observe(reward, 0.5, None)
    agent.act("request", expected_costs=[0, 1, 1])
    rows = learner_of(agent).samples.since(0)[0]
    assert (rows.action.tolist(), rows.payoffs.sum(axis=0).tolist()) == ([1] * 3, pytest.approx([7, 1.5]))
    assert agent.spent[0] == 1.5


@KINDS
@pytest.mark.parametrize("restart", ["save", "resume"])
def test_a_restart_changes_nothing(tmp_path, spec, ask, restart):
    def run(restarts):
        clock = Clock(datetime(2030, 1, 1, tzinfo=UTC))
        journal = tmp_path / "journal" if restarts and restart == "resume" else None
        agent = brl.Agent(
            spec, 14, budget=20, feedback_window=timedelta(minutes=5), clock=clock, journal=journal
        )
        rng, actions = np.random.default_rng(0), []
        for key in range(14):
            action, reward, cost = ask(agent, rng, key)
            if restarts and key == 9:
                waiting = agent.open_episodes
                agent.save(tmp_path / "saved"), agent.close()
                agent = (brl.Agent.resume if journal else brl.Agent.load)(
                    journal or tmp_path / "saved", clock=clock
                )
                assert agent.open_episodes == waiting
                assert waiting[key].action == action
            agent.observe(reward, cost, None, episode=key)
            clock.now += timedelta(minutes=2)
            actions.append(action)
        agent.close()
        return actions, agent.spent[0], agent.status()["chosen"]

    assert run(True) == run(False)


@pytest.mark.parametrize("seed", range(3))
def test_a_range_never_reserves_past_the_budget(seed):
    rng = np.random.default_rng(seed)
    ends = rng.permutation([0.5, 8])
    spec = brl.Spec(2, brl.Range(-1, 3), 1, (0, 1), 8, action_max_costs=ends)
    agent = brl.Agent(spec, 2, budget=(budget := rng.uniform(1, 12)), seed=seed)
    bounds = []
    with contextlib.suppress(brl.BudgetExhausted):
        for key in range(30):
            bounds.append(np.interp(agent.act(key % 2, episode=key), [-1, 3], ends))
    assert agent.reserved[0] == pytest.approx(sum(bounds))
    assert budget - 0.5 < agent.reserved[0] <= budget


@KINDS
def test_amend_and_erase_find_the_step(tmp_path, spec, ask):
    with brl.Agent(spec, 9, budget=99, journal=tmp_path / "journal") as agent:
        rng = np.random.default_rng(0)
        for key in range(3):
            agent.observe(*ask(agent, rng, key)[1:], None, episode=key)
        agent.amend(episode=1, reward=-7)
        assert (learner_of(agent).samples.since(0)[0].payoffs[:, 0] == -7).tolist() == [False, True, False]
        agent.erase(0)
        samples = learner_of(agent).samples
        assert np.isnan(samples.table.action_features[:3]).all(axis=1).tolist() == [True, False, False]
        assert set(samples.actions.kept()[:, 0]) == {1, 2}


@pytest.mark.parametrize("window", [None, timedelta(hours=1)])
@pytest.mark.parametrize("states", [PEOPLE, [1.0]])
@pytest.mark.parametrize("actions", [brl.Range(0, 1), 2])
def test_erase_takes_a_requests_bounds_out_of_all_that_is_saved(tmp_path, actions, states, window):
    """A later customer has the same state."""
    spec, secret = brl.Spec(states, actions, 1, (0, 1), 8), 3.14159
    with brl.Agent(spec, 9, budget=99, journal=tmp_path / "journal", feedback_window=window) as agent:
        for key, bound in enumerate([secret, 2.5]):
            agent.act(1.0, episode=key, max_costs=[bound, bound])
            agent.observe(1, 0.5, None, episode=key)
        for is_erased in (False, True):
            agent.save(tmp_path / "saved")
            with np.load(tmp_path / "saved") as saved:
                arrays = [each for each in saved.values() if isinstance(each, np.ndarray)]
            is_kept = window or states is PEOPLE or actions != 2  # Counts keep no bounds.
            assert any(np.isclose(each, secret).any() for each in arrays) == bool(is_kept and not is_erased)
            assert any((each == 2.5).any() for each in arrays) == bool(is_kept)
            is_erased or agent.erase(0)


def test_a_log_can_be_read_after_a_request_with_masked_candidates_is_erased(tmp_path):
    spec, items = brl.Spec(["visitor"], ITEMS.actions, 1, (0, 1), 1), {"a": {"size": 1}, "b": {"size": 2}}
    with brl.Agent(spec, 9, budget=9, journal=tmp_path / "journal") as agent:
        for key in range(3):
            agent.act("visitor", [False, True], key, actions=items)
            agent.observe(1, 1, None, episode=key)
        agent.erase(1)
        agent.export_log(tmp_path / "log.csv")
    assert len(brl.read_log(tmp_path / "log.csv")) == 3


def test_a_refused_request_does_not_change_the_learner():
    agent = brl.Agent(PLAIN, 9, budget=1)
    with pytest.raises(brl.BudgetExhausted):
        agent.act("request", [False, True, True], expected_rewards=[0, 1, 1])
    assert hasattr(learner_of(agent), "counts")


@pytest.mark.parametrize(
    ("spec", "arguments", "message"),
    [
        (ITEMS, {}, "give from 1 to 10,000 of them as actions="),
        (ITEMS, {"actions": dict.fromkeys(range(10_001))}, "not 10,001 of them"),
        (
            ITEMS,
            {"actions": {"a": None, "b": {"size": "big"}}},
            "action 'b': feature 'size' must be a finite",
        ),
        (ITEMS, {"actions": {"b": None, 1: None, "1": None}}, "keys 1 and '1' have the same text"),
        (WIDE, {"actions": dict.fromkeys(range(1001))}, "1,001 candidates of 2,000 numbers each"),
        (ITEMS, {"actions": {"a": {"sise": 1}}}, "action 'a': unknown feature 'sise'"),
        (ITEMS, {"actions": {"a": None, "b": None}, "max_costs": [1]}, r"in the order \['a', 'b'\]"),
        (ITEMS, {"actions": {"a": None}, "max_costs": [9]}, "action 'a' a cost of 9, above the 8"),
        (ITEMS, {"actions": {"a": None}, "mask": [False]}, "leaves none"),
        (DOSES, {"mask": [True]}, "not a Range"),
        (DOSES, {"max_costs": [1, 8]}, "action 'low' a cost of 1, above the 0"),
        (PLAIN, {"actions": {"a": None}}, "takes no actions"),
        (PLAIN, {"expected_rewards": [1, 2]}, "expected_rewards must have a number for each action"),
        (PLAIN, {"expected_costs": [0, -1, 2]}, "expected_costs must have a number of 0 or more"),
        (brl.Spec(["request"], 2, 3, (0, 1), 1), {"expected_costs": [0, 1]}, "a horizon of 1"),
    ],
)
def test_a_bad_request_changes_nothing(spec, arguments, message):
    agent = brl.Agent(spec, 10, budget=10)
    with pytest.raises(brl.InputError, match=message):
        agent.act({"x": 1} if spec.states is PEOPLE else "request", **arguments)
    assert (agent.episodes_played, agent.reserved[0]) == (0, 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: brl.Range(1, 1), "low must be below its high"),
        (lambda: brl.Range([0, 0], [1, 1, 1]), "shape"),
        (lambda: brl.Range(0, np.inf), "finite"),
        (lambda: brl.Spec(1, ITEMS.actions, 2, (0, 1), 1), "horizon of 1"),
        (lambda: brl.Spec(1, brl.Range([0, 0], 1), 1, (0, 1), 1, action_max_costs=[0, 1]), "one number"),
        (lambda: brl.Agent(DOSES, 9, algorithm="paced-q"), "paced-q needs listed actions"),
        (lambda: brl.Agent(DOSES, 9, episode_budget=3), "narrow the Range"),
        (lambda: predicted(brl.Agent(PLAIN, 9, budget=9, algorithm="psrl"), np.random), "psrl takes no"),
        (
            lambda: predicted(
                brl.Agent(PLAIN, 9, budget=9, algorithm=brl.PacedModel(bonus_scale=0.2)), np.random
            ),
            "settings of its own",
        ),
    ],
)
def test_what_is_not_supported_is_refused(make, message):
    with pytest.raises(brl.InputError, match=message):
        make()


def test_neither_states_nor_candidates_need_any_features(tmp_path):
    nothing, costs = brl.Features({}), {"a": 1, "b": 0}
    with brl.Agent(brl.Spec(nothing, nothing, 1, (0, 1), 1), 8, budget=4, journal=tmp_path / "j") as agent:
        for key in range(8):
            chosen = agent.act(
                None, episode=key, actions={"a": {}, "b": None}, max_costs=[1, 0], expected_rewards=[1, 0]
            )
            agent.observe(costs[chosen], costs[chosen], None, episode=key)
        agent.erase(0), agent.export_log(tmp_path / "log.csv"), agent.policy.save(tmp_path / "policy")
    assert brl.Agent.resume(tmp_path / "j").spent[0] == 4
    assert brl.Policy.load(tmp_path / "policy").act(0, {}, actions={"c": None}) == "c"


def test_an_action_has_the_precision_of_its_ranges_ends(tmp_path):
    ends = np.float32([[0.1, 0.1], [0.7, 0.7]])
    brl.Agent(brl.Spec(1, brl.Range(*ends), 1, (0, 1), 1), 5, budget=5).save(tmp_path / "saved")
    action = brl.Agent.load(tmp_path / "saved").act(0)
    assert action.dtype == np.float32
    assert ((ends[0] <= action) & (action <= ends[1])).all()


@pytest.fixture(scope="module")
def item_policy():
    played(agent := brl.Agent(ITEMS, 200, budget=100), item, 200)
    return agent.policy


@pytest.mark.slow
def test_a_table_of_candidates_gets_its_best_items_within_a_budget(item_policy):
    rng = np.random.default_rng(1)
    sizes = [rng.uniform(0, 1, rng.integers(1, 6)) for _ in range(100)]
    offers = [{f"i{k}": {"size": size} for k, size in enumerate(row)} | {"none": None} for row in sizes]
    table = {
        "x": rng.normal(size=100),
        "candidates": [*map(json.dumps, offers)],
        "max_costs": [json.dumps([1] * len(row) + [0]) for row in sizes],
    }
    keys = item_policy.assign(table, budget=20)
    earned = [offer[key]["size"] for offer, key in zip(offers, keys, strict=True) if key != "none"]
    assert 19 <= len(earned) <= 20
    assert sum(earned) > 0.95 * sum(sorted(map(max, sizes))[-20:])
    table["mask"] = [json.dumps([False] * len(row) + [True]) for row in sizes]
    assert item_policy.assign(table, budget=20) == ["none"] * 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no column named candidates"),
        ({"candidates": ["a, b"]}, "row 0: candidates must be JSON"),
        ({"candidates": [{"a": None}]}, "'candidates' must hold JSON as text. Apply json.dumps"),
        ({"candidates": [""]}, "row 0: .*from 1 to 10,000"),
        ({"candidates": ['{"a": {"size": "big"}}']}, "row 0: action 'a': feature 'size'"),
        ({"candidates": ['{"a": null}'], "max_costs": ["[1, 2]"]}, "row 0: max_costs must have"),
        ({"candidates": ['{"a": null}'], "mask": ["[false]"]}, "row 0: .*no available action"),
    ],
)
def test_a_table_with_bad_candidates_is_refused_by_row(item_policy, columns, message):
    with pytest.raises(brl.InputError, match=message):
        item_policy.assign({"x": [0.0], **columns})
