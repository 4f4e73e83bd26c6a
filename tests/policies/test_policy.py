"""The protocol that all policies share, and their saved files."""

import dataclasses
import functools
import math

import numpy as np
import pytest
from helpers import arms

import budgetrl as brl
from budgetrl.policies.choices import Choices
from budgetrl.policies.strategy import Average, Wrapper
from budgetrl.storage.archive import save_archive, unpack

ROWS = 400
X = np.random.default_rng(0).random(ROWS)
SENT = np.arange(ROWS) % 2
LOG = {"x": X, "state": (X > 0.5) * 1, "action": SENT, "reward": SENT * X, "cost": SENT}


def fitted(**columns):
    return brl.fit(brl.read_log(LOG, randomized=True, **columns), cost_limit=0.25).policy


def learned():
    spec = brl.Spec(brl.Features({"x": float}), 2, 1, (0, 1), max_cost=1, action_max_costs=[0, 1])
    log = {name: LOG[name] for name in ("x", "action", "reward", "cost")}
    return brl.Agent(spec, 1000, budget=250, warm_start=log).policy


def solved():
    problem = brl.Problem.from_arrays(
        np.full((2, 2, 2), 0.5), [[0, 0.25], [0, 0.75]], [[0, 1]] * 2, 1, [0.5] * 2
    )
    return brl.solve(problem, 0.25).policy


KINDS = {
    "solved": solved,
    "fitted to listed states": fitted,
    "learned over features": learned,
    "fitted to features": lambda: fitted(features=["x"]),
}
policy_of = functools.cache(lambda kind: KINDS[kind]())
TABLE = {name: LOG[name] for name in ("x", "state")}


def state_in(policy, row):
    return {"x": X[row]} if isinstance(policy.states, brl.Features) else LOG["state"][row]


def with_strategy(policy, strategy):
    return brl.Policy(strategy, policy.states, policy.actions, 1, ["cost"], limit=policy._limit)


@dataclasses.dataclass(frozen=True, eq=False)
class Holdout(Wrapper):
    """That share of the requests gets action 0."""

    share: float

    def choose(self, requests):
        chances = (1 - self.share) * self.inner.choose(requests).table(requests.offered.shape[1])
        chances[:, 0] += self.share
        return Choices.dense(chances * requests.offered)


@pytest.mark.parametrize("kind", KINDS)
def test_one_request_gets_what_its_row_of_a_table_gets(kind):
    policy, rng = policy_of(kind), np.random.default_rng(1)
    one_by_one = [policy.act(0, state_in(policy, row), rng) for row in range(ROWS)]
    assert one_by_one == policy.assign(TABLE, 1, budget=math.inf)
    assert 0.15 < np.mean(one_by_one) < 0.35


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrapper_changes_the_chances_of_any_kind_and_keeps_its_budget(kind):
    policy = policy_of(kind)
    held, table = (
        with_strategy(policy, Holdout(policy._strategy, 0.6)),
        {k: v.repeat(20) for k, v in TABLE.items()},
    )
    before, after = (np.mean(each.assign(table, 0, budget=math.inf)) for each in (policy, held))
    assert after == pytest.approx(0.4 * before, abs=0.015)
    assert sum(held.assign(TABLE, 0, budget=10)) in (9, 10)


def test_wrappers_are_tabulated_and_evaluated_exactly(tmp_path):
    problem = arms((0, 0), (1, 1))
    always = brl.solve(problem).policy
    mixed = with_strategy(always, Average(always._strategy, [Holdout(always._strategy, 0.5)]))
    assert mixed.probabilities().tolist() == [[[0.25, 0.75]]]
    assert brl.evaluate(problem, mixed).reward == 0.75
    mixed.to_csv(tmp_path / "policy.csv")
    assert brl.evaluate(problem, tmp_path / "policy.csv").reward == 0.75


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_policy_assigns_alike(kind, tmp_path):
    (policy := policy_of(kind)).save(tmp_path / "policy.zip")
    loaded = brl.Policy.load(tmp_path / "policy.zip")
    for budget in (None, 30, math.inf):
        assert loaded.assign(TABLE, 0, budget=budget) == policy.assign(TABLE, 0, budget=budget)


@pytest.mark.parametrize("columns", [{}, {"features": ["x"]}])
def test_a_policy_from_a_log_without_costs_is_saved_and_assigned(columns, tmp_path):
    log = brl.read_log({name: LOG[name] for name in LOG if name != "cost"}, randomized=True, **columns)
    brl.fit(log).policy.save(tmp_path / "policy.zip")
    assert np.mean(brl.Policy.load(tmp_path / "policy.zip").assign(TABLE, 0)) > 0.9


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_with_any_array_of_another_shape_is_refused(kind, tmp_path):
    policy_of(kind).save(path := tmp_path / "policy.zip")
    document, arrays = unpack(path, "policy")
    for name in [name for name in arrays if arrays[name].size and name[0] not in "123456789"]:
        save_archive(path, "policy", document, arrays | {name: arrays[name][..., :-1]})
        with pytest.raises(brl.InputError, match="damaged"):
            brl.Policy.load(path)


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"strategy": {"type": "oracle"}}, "strategy.type"),
        ({"strategy": {"type": "greedy", "time_varying": False}}, "another kind of states"),
        ({"limit": {"per_row": [-1], "usable": [1]}}, "limit.per_row"),
        ({"limit": {"per_row": [1, 1], "usable": [1]}}, "limit does not fit"),
        ({"cost_names": "cost"}, "cost_names"),
    ],
)
def test_a_fault_in_the_document_is_named(change, place, tmp_path):
    solved().save(path := tmp_path / "policy.zip")
    document, arrays = unpack(path, "policy")
    save_archive(path, "policy", document | change, arrays)
    with pytest.raises(brl.InputError, match=place):
        brl.Policy.load(path)
