"""What differs from machine to machine."""

import pytest

import budgetrl as brl

NO_LIMIT = "9223372036854771712"


def with_files(root, monkeypatch, groups, limits):
    files = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    monkeypatch.setattr("budgetrl.base.checks._ROOT", root)


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/", {"memory.max": "200000000"}),
        ("0::/pods/one:a", {"pods/one:a/memory.max": "max", "pods/memory.max": "200000000"}),
        ("5:cpu,cpuacct:/x\n4:memory:/docker/one\n0::/", {"memory/memory.limit_in_bytes": "200000000"}),
        (
            "4:memory:/jobs/one",
            {"memory/jobs/one/memory.limit_in_bytes": "200000000", "memory/memory.limit_in_bytes": NO_LIMIT},
        ),
    ],
    ids=["version 2", "version 2, on a parent", "version 1, mounted as the top", "version 1"],
)
def test_a_containers_memory_limit_is_seen(tmp_path, monkeypatch, groups, limits):
    with_files(tmp_path, monkeypatch, groups, limits)
    with pytest.raises(brl.InputError, match=r"0\.5 GB of memory, and 0\.2 GB is available"):
        brl.Agent(brl.Spec(1000, 10, 1000, (0, 1), 1), 10, budget=5)


@pytest.mark.parametrize("groups", ["0::/", "4:memory:/", "nonsense", ""])
def test_a_container_without_a_limit_refuses_nothing(tmp_path, monkeypatch, groups):
    with_files(tmp_path, monkeypatch, groups, {"memory.max": "max", "memory/memory.limit_in_bytes": NO_LIMIT})
    assert len(brl.Spec(3000, 3000, 1, (0, 1), 1).actions) == 3000
