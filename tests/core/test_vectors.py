"""A `Vector` is one feature wherever features go."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import budgetrl as brl
from budgetrl.storage.archive import save_archive, unpack

LENGTH = 24
FEATURES = brl.Features({"prompt": brl.Vector(LENGTH), "team": str})
SPEC = brl.Spec(FEATURES, ["small", "large"], 1, (-9, 9), 1, action_max_costs=[0, 1])


def prompts(count, seed=0):
    """With the gain of "large". It lies along the last number, and twelve others vary far more."""
    vectors = np.random.default_rng(seed).normal(size=(count, LENGTH)) * np.repeat([3, 1], LENGTH // 2)
    return vectors + 5, vectors[:, -1]


def route(agent, count, seed=0):
    taken, rng = [], np.random.default_rng(seed)
    for key, (vector, gain) in enumerate(zip(*prompts(count, seed), strict=True)):
        state = {"prompt": None if key % 20 == 7 else vector, "team": "ab"[key % 2]}
        taken.append(is_large := agent.act(state, episode=key) == "large")
        agent.observe(is_large * gain + 0.2 * rng.normal(), is_large, None, episode=key)
    return taken


def share(policy):
    """Of what the best half of new prompts would gain."""
    vectors, gains = prompts(500, seed=1)
    chosen = np.equal(policy.assign({"prompt": vectors, "team": ["a"] * 500}), "large")
    return gains @ chosen / gains.clip(0).sum()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a journal, its exports and its policy."""
    folder = tmp_path_factory.mktemp("vectors")
    with brl.Agent(
        SPEC, 400, budget=200, algorithm=brl.PacedFeatures(refit_gap=1), journal=folder / "j.sqlite"
    ) as agent:
        route(agent, 300)
        agent.erase(episode=0)
        for name in ("log.csv", "log.parquet"):
            agent.export_log(folder / name)
        agent.policy.save(folder / "policy.zip")
    return folder


def test_a_signal_outside_the_leading_components_is_found(folder):
    assert share(brl.Policy.load(folder / "policy.zip")) > 0.9


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_an_exported_log_holds_the_vectors_exactly(folder, name):
    log, seen = brl.read_log(folder / name), []
    assert log.states == FEATURES
    brl.evaluate(log, lambda step, state: seen.append(state["prompt"]) or "small")
    found = {tuple(each) for each in seen if each is not None}
    assert found == {tuple(each) for key, each in enumerate(prompts(300)[0]) if key and key % 20 != 7}


@pytest.mark.slow
def test_fit_and_a_warm_start_learn_from_a_log_and_the_report_names_the_vector(folder):
    (vectors, gains), large = prompts(700), np.random.default_rng(5).random(700) < 0.5
    table = {"prompt": vectors, "team": ["a"] * 700, "action": np.where(large, "large", "small")}
    table |= {"reward": gains * large, "cost": 1.0 * large}
    fitted = brl.fit(brl.read_log(table, features=["prompt", "team"], randomized=True), cost_limit=0.5)
    fitted.policy.save(folder / "fitted.zip")
    assert share(brl.Policy.load(folder / "fitted.zip")) > 0.8
    assert share(brl.Agent(SPEC, 100, budget=50, warm_start=folder / "log.csv").policy) > 0.9
    fitted.write_report(folder / "page.html")
    assert "prompt" in (folder / "page.html").read_text()


@pytest.mark.slow
def test_a_resumed_agent_and_a_loaded_one_go_on_alike(tmp_path):
    twin = brl.Agent(SPEC, 100, budget=50)
    with brl.Agent(SPEC, 100, budget=50, journal=tmp_path / "j.sqlite") as agent:
        assert route(agent, 40) == route(twin, 40)
    twin.save(tmp_path / "agent.zip")
    with brl.Agent.resume(tmp_path / "j.sqlite") as resumed:
        assert route(resumed, 20, seed=2) == route(brl.Agent.load(tmp_path / "agent.zip"), 20, seed=2)


def test_every_form_of_column_gives_the_same_actions(folder, tmp_path):
    policy, vectors = brl.Policy.load(folder / "policy.zip"), prompts(40, seed=3)[0].round(3)
    cells, team = [None, *vectors[1:]], ["a"] * 40
    lists = pl.Series([None, *vectors[1:].tolist()])
    pd.DataFrame({"prompt": cells, "team": team}).to_csv(tmp_path / "printed.csv")
    pl.DataFrame({"prompt": lists.list.to_array(LENGTH), "team": team}).write_parquet(tmp_path / "t.parquet")
    tables = [
        pd.DataFrame({"prompt": cells, "team": team}),
        pl.DataFrame({"prompt": lists, "team": team}),
        {"prompt": [each and json.dumps(each) for each in lists.to_list()], "team": team},
        tmp_path / "printed.csv",
        tmp_path / "t.parquet",
    ]
    expected = policy.assign(tables[0], rng=0, budget=np.inf)
    assert len({*expected}) == 2
    assert all(policy.assign(table, rng=0, budget=np.inf) == expected for table in tables)
    alone = [policy.act(0, {"prompt": each, "team": "a"}, rng=np.random.default_rng(0)) for each in cells]
    assert np.mean(np.equal(alone, expected)) > 0.9


BAD = {
    "23": [0.0] * 23,
    "position 2": [0, 0, np.nan, *[0] * 21],
    "position 1": [0, np.inf, *[0] * 22],
    "must be a list": 3.0,
    "a list": ["one"] * LENGTH,
    "list": [[0.0] * LENGTH] * 2,
}


@pytest.mark.parametrize(("cause", "value"), BAD.items())
def test_a_bad_vector_is_refused_by_name_in_a_call_and_in_a_table(folder, cause, value):
    agent = brl.Agent(SPEC, 10, budget=5)
    with pytest.raises(brl.InputError, match=f"'prompt'.*{cause}"):
        agent.act({"prompt": value, "team": "a"})
    assert not agent.open_episodes
    with pytest.raises(brl.InputError, match=f"row 1.*prompt.*{cause}"):
        brl.Policy.load(folder / "policy.zip").assign(
            {"prompt": [np.ones(LENGTH), value], "team": ["a", "b"]}
        )


def test_what_is_not_supported_is_refused_at_once():
    with pytest.raises(brl.InputError, match="at most 16,384"):
        brl.Vector(16_385)
    with pytest.raises(brl.InputError, match=r"'a', 'b'.* 20,000"):
        brl.Features({"a": brl.Vector(10_000), "b": brl.Vector(10_000)})
    with pytest.raises(brl.InputError, match=r"'prompt'.*one step"):
        brl.Spec(FEATURES, 2, 3, (0, 1), 1)


def test_an_export_whose_columns_were_moved_asks_for_its_features(folder):
    moved = pl.read_csv(folder / "log.csv").select(pl.exclude("prompt", "team"), "team", "prompt")
    with pytest.raises(brl.InputError, match="name them as features"):
        brl.read_log(moved)
    assert brl.read_log(moved, features=["prompt", "team"]).states == FEATURES


WRITTEN = {
    "a PostgreSQL array": lambda vector: "{" + ",".join(map(str, vector)) + "}",
    "a tuple": lambda vector: str(tuple(vector.tolist())),
    "a batch of one": lambda vector: str([vector.tolist()]),
    "NumPy's scalars": lambda vector: "[" + ", ".join(f"np.float64({each})" for each in vector) + "]",
}


@pytest.mark.parametrize("written", WRITTEN.values(), ids=WRITTEN)
def test_a_vector_is_read_from_the_texts_that_other_programs_write(written):
    vectors, seen = prompts(20)[0], []
    table = {"prompt": [*map(written, vectors)], "action": [0, 1] * 10, "reward": range(20), "cost": [0] * 20}
    log = brl.read_log(table, features=["prompt"], randomized=True)
    brl.evaluate(log, lambda step, state: seen.append(state["prompt"]) or 0)
    assert {*map(tuple, seen)} == {*map(tuple, vectors)}


@pytest.mark.parametrize(
    "texts",
    [
        ["[0, 10]", "[10, 20]"],
        ["{0,1,2,3}", "{1.5,2.5,3.5}"],
        ["[[0.5, 1.5], [2.5, 3.5]]", "[[0], [1]]"],
    ],
)
def test_short_lists_and_tuples_that_recur_in_text_stay_categories(texts):
    table = {
        "band": texts * 10,
        "action": [0, 0, 1, 1] * 5,
        "reward": range(20),
        "cost": [0] * 20,
    }
    assert brl.read_log(table, features=["band"]).states == brl.Features({"band": str})


@pytest.mark.parametrize("damage", [lambda spans: spans + 1, lambda spans: spans[:, ::-1].copy()])
def test_a_policy_whose_vectors_lie_outside_its_rows_is_refused(folder, tmp_path, damage):
    document, arrays = unpack(folder / "policy.zip", "policy")
    arrays["payoffs.projection.spans"] = damage(arrays["payoffs.projection.spans"])
    save_archive(tmp_path / "damaged.zip", "policy", document, arrays)
    with pytest.raises(brl.InputError, match="out of range"):
        brl.Policy.load(tmp_path / "damaged.zip")


@pytest.mark.slow
def test_vectors_of_the_state_and_of_candidates_are_learned_live_and_from_the_log(tmp_path):
    """An item earns the last number of its vector. No item comes twice."""
    items = brl.Features({"text": brl.Vector(LENGTH), "price": float})
    spec = brl.Spec(brl.Features({"user": brl.Vector(3)}), items, 1, (-9, 9), 1)
    (vectors, gains), earned = prompts(900), []
    with brl.Agent(
        spec, 300, algorithm=brl.PacedFeatures(refit_gap=1), journal=tmp_path / "j.sqlite"
    ) as agent:
        for first in range(0, 900, 3):
            offer = {f"i{k}": {"text": vectors[k], "price": 1.0} for k in range(first, first + 3)}
            earned.append(gains[int(agent.act(vectors[first, :3], actions=offer)[1:])])
            agent.observe(earned[-1], 0, None)
        agent.export_log(tmp_path / "log.csv")
    assert sum(earned[150:]) > 0.8 * gains.reshape(-1, 3).max(axis=1)[150:].sum()
    log = brl.read_log(tmp_path / "log.csv")
    assert log.action_features == items
    brl.Agent(spec, 10, warm_start=log).policy.save(tmp_path / "policy.zip")
    offer = {
        "good": {"text": np.r_[[5] * 23, 7], "price": 1},
        "bad": {"text": np.r_[[5] * 23, 3], "price": 1},
    }
    assert brl.Policy.load(tmp_path / "policy.zip").act(0, [5, 5, 5], actions=offer) == "good"


@pytest.mark.slow
@pytest.mark.parametrize("actions", [["small", "large"], brl.Features({})], ids=["listed", "candidates"])
def test_a_budget_lasts_where_each_request_has_a_vector_and_its_own_prices(actions):
    """The large model is always better, and the money would pay for it on a third of the requests."""
    agent = brl.Agent(brl.Spec(FEATURES, actions, 1, (0, 1), 100), 600, budget=200)
    offer = {"actions": {"small": None, "large": None}} if isinstance(actions, brl.Features) else {}
    prices, paid = np.random.default_rng(0).uniform(0.1, 2, 600), []
    for vector, price in zip(prompts(600)[0], prices, strict=True):
        is_large = agent.act({"prompt": vector, "team": "a"}, max_costs=[0, price], **offer) == "large"
        paid.append(is_large * price)
        agent.observe(0.2 + 0.6 * is_large, paid[-1], None)
    assert np.reshape(paid, (3, -1)).sum(axis=1) == pytest.approx([200 / 3] * 3, rel=0.25)
    assert np.count_nonzero(paid) > 0.9 * np.sort(prices).cumsum().searchsorted(200)
