import os
import shutil
import subprocess
import sys

import numba
import pytest
from helpers import ROOT

import budgetrl as brl

pytestmark = pytest.mark.slow


def test_kernels_are_compiled_once_never_stale_and_need_no_writable_folder(tmp_path):
    package = shutil.copytree(
        ROOT / "src" / "budgetrl", tmp_path / "budgetrl", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "file").touch()
    blocked = str(tmp_path / "file" / "below")
    env = {
        **os.environ,
        "PYTHONPATH": str(tmp_path),
        "HOME": blocked,
        "XDG_CACHE_HOME": blocked,
        "NUMBA_CACHE_DIR": "",
    }
    code = """
import numpy as np
from budgetrl import problems
from budgetrl.models import dynamics
from budgetrl.planning import induction
model = dynamics.dynamics_of(problems.load("inventory"))
by_step = np.arange(1.0, 8)[:, None, None] + 0 * model.reward
print(round(induction.best_response(model._replace(reward=by_step), 1, np.zeros(1))[1][0, 0]))  # 1 + … + 7
"""

    def run():
        done = subprocess.run(
            [sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True
        )
        return int(done.stdout), "compiling" in done.stderr

    assert [run(), run()] == [(28, True), (28, False)]
    inlined = package / "models" / "dynamics.py"
    inlined.write_text(inlined.read_text().replace("return step if len(table)", "return 0 if len(table)"))
    assert run() == (7, True)
    # A file in the cache folder's place makes it unwritable, even for root.
    shutil.rmtree(package / "planning" / "__pycache__")
    (package / "planning" / "__pycache__").touch()
    assert run() == (7, True)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(brl.InputError, match=r"pip install '\.\[sepsis\]'"):
        brl.problems.load("icu-sepsis")


def test_a_users_own_numba_function_compiles_without_a_module():
    brl.solve(brl.problems.load("inventory"))
    exec("def double(x): return 2 * x", namespace := {})
    assert numba.njit(namespace["double"])(4) == 8


PLAY = """
import budgetrl as brl
problem = brl.problems.load("river-swim", horizon=4)
agent, state = brl.Agent(problem.spec, 20, budget=9, algorithm="{}"), 0
for step in range(80):
    action = agent.act(state)
    agent.observe(0.5 * action, action, state := step % 3)
print(agent.spent[0], agent.policy.probabilities().round(9).tolist(), round(brl.solve(problem, 1).reward, 9))
"""

# The extensions would still load, and fail only while they compile.
LATER_NUMBA = """
import llvmlite.ir, numba
numba.__version__ = "0.999.0rc1"
del llvmlite.ir.IRBuilder.asm
"""


@pytest.mark.parametrize(
    ("name", "setting", "prelude"),
    [
        ("paced-model", {"NUMBA_DISABLE_JIT": "1"}, ""),
        ("eps-greedy", {}, "import sys; sys.modules['budgetrl.base.numba_extensions'] = None"),
        ("eps-greedy", {}, LATER_NUMBA),
    ],
    ids=["without compiling", "without the extensions", "on a later Numba"],
)
def test_plain_code_gives_the_same_answers(name, setting, prelude, capsys, tmp_path):
    exec(PLAY.format(name), {})
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path), **setting}
    command = [sys.executable, "-W", "error", "-c", prelude + PLAY.format(name)]
    assert (
        subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True).stdout == capsys.readouterr().out
    )
