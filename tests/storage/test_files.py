"""Saved files: old ones keep opening, and damaged or oversized ones fail with our own errors."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from helpers import NAMES, ROOT, play

import budgetrl as brl
from budgetrl.report.publishing import write_page
from budgetrl.storage.archive import load_document

SAVED = ROOT / "tests" / "saved" / "v1"


def machine():
    return brl.read_problem(SAVED / "problem.csv")


def test_version_1_problem_and_policy():
    assert brl.evaluate(machine(), brl.Policy.load(SAVED / "policy.zip")).costs == pytest.approx([40])


@pytest.mark.parametrize("name", NAMES)
def test_version_1_agents(name):
    agent = brl.Agent.load(SAVED / f"agent-{name}.zip")
    assert (agent.episodes_played, list(agent.open_episodes), agent.budget[0]) == (6, ["open"], 100)
    agent.observe(0, 0, 0, episode="open")
    assert len(play(agent, brl.problems.load("media-streaming", horizon=3), 10)) == 30


def test_version_1_journal(tmp_path):
    with brl.Agent.resume(shutil.copy(SAVED / "journal.sqlite", tmp_path)) as agent:
        assert (agent.spent[0], agent.budget[0], agent.open_episodes["b"].state) == (1.25, 20, "wet")


def test_version_1_result_and_trial(tmp_path):
    shutil.copy(SAVED / "result.json", tmp_path)
    assert "paced-model earned" in write_page(tmp_path).read_text()
    assert load_document(SAVED / "trial.json", "trial")["record"]["episodes_played"] == 5


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def test_foreign_truncated_and_newer_files(tmp_path):
    source = SAVED / "agent-paced-model.zip"
    (tmp_path / "short").write_bytes(source.read_bytes()[:-200])
    newer = rewritten(
        source, tmp_path / "newer", lambda _, data: data.replace(b'"version": 1', b'"version": 9')
    )
    cases = [
        (tmp_path / "short", "damaged"),
        (SAVED / "policy.zip", "not a budgetrl agent"),
        (newer, "newer budgetrl"),
    ]
    for path, message in cases:
        with pytest.raises(brl.InputError, match=message):
            brl.Agent.load(path)


@pytest.mark.parametrize("array", ["counts.moves", "counts.head", "counts.used", "book.policies"])
def test_no_saved_index_reaches_a_kernel_unchecked(tmp_path, array):
    def change(name, data):
        if name != f"learner.{array}.npy":
            return data
        np.save(buffer := io.BytesIO(), np.load(io.BytesIO(data)) + 10**6)
        return buffer.getvalue()

    with pytest.raises(brl.InputError, match="out of range"):
        brl.Agent.load(rewritten(SAVED / "agent-paced-model.zip", tmp_path / "bad", change))


def test_sizes_that_cannot_fit_are_refused_under_a_memory_cap(tmp_path):
    def claim(name, data):
        np.lib.format.write_array_header_1_0(
            buffer := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**9,)}
        )
        return buffer.getvalue() if name.endswith(".npy") else data

    huge = rewritten(SAVED / "policy.zip", tmp_path / "huge", claim)
    code = f"""
import resource, budgetrl as brl
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
for attempt in (
    lambda: brl.Policy.load({str(huge)!r}),
    lambda: brl.problems.load("river-swim", horizon=10**9),
    lambda: brl.problems.load("river-swim", states=10**9),
    lambda: brl.problems.load("random", states=10**7),
    lambda: brl.Agent(brl.Spec(1000, 10, 10**5, (0, 1), 1), 10, budget=1),
):
    try:
        attempt()
    except brl.InputError as error:
        print(error)
"""
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.count(
            "GB of memory"
        )
        == 5
    )


def mutated(data, rng):
    data = bytearray(data)
    for at in rng.integers(len(data), size=rng.integers(1, 4)):
        data[at : at + rng.integers(3)] = [b"", b",", b'"', b"\n", b"-", b"9", b"e99", b"\xff", b"\0", b";"][
            rng.integers(10)
        ]
    return bytes(data)


def use_agent(path):
    agent = brl.Agent.load(path)
    with contextlib.suppress(brl.BudgetExhausted):
        agent.act(0)


@pytest.mark.parametrize(
    ("source", "read"),
    [
        (SAVED / "problem.csv", lambda path: brl.solve(brl.read_problem(path))),
        (ROOT / "examples" / "machine_log.csv", lambda path: brl.fit(path, 12)),
        (SAVED / "policy.zip", lambda path: brl.Policy.load(path).probabilities()),
        (SAVED / "agent-paced-model.zip", use_agent),
        (SAVED / "journal.sqlite", lambda path: brl.Agent.resume(path).close()),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
@pytest.mark.slow
def test_fuzzed_files_fail_only_with_our_own_error(tmp_path, source, read):
    rng, refused, path = np.random.default_rng(0), 0, tmp_path / source.name
    for _ in range(120):
        if source.suffix == ".zip":
            with zipfile.ZipFile(source) as archive:
                target = rng.choice([*archive.namelist(), *["document.json"] * 10])
            rewritten(
                source, path, lambda name, data, target=target: mutated(data, rng) if name == target else data
            )
        else:
            whole = source.read_bytes()
            path.write_bytes(
                mutated(whole[: whole.index(b"\n", 1500)] if "log" in source.name else whole, rng)
            )
        try:
            read(path)
        except brl.InputError:
            refused += 1
    assert refused > 20


def test_a_result_that_is_not_one_is_refused(tmp_path):
    (tmp_path / "result.json").write_text(
        json.dumps({"format": "budgetrl-result", "version": 1, "kind": "learn"})
    )
    with pytest.raises(brl.InputError, match="damaged"):
        write_page(tmp_path)
