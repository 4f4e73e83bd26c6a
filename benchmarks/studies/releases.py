"""Speed beside the earlier releases and beside plain C, all in one run. Needs `git` and `cc`.

Each version runs in a process of its own, and they take turns, so a machine's drift slows them alike. A
figure is the least time on the processor in any turn.
"""

import ctypes
import functools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import budgetrl as brl
from benchmarks import ROOT, SCRATCH
from benchmarks.peers import releases as jobs
from benchmarks.runner import measurement, sized, table
from benchmarks.timing import duration
from budgetrl.core.spec import shape_of
from budgetrl.learners.task import make_task
from budgetrl.simulation.environment import Environment

RELEASES = ("1b3e16f", "7570a53")
VERSIONS = ("now", *RELEASES)
THESIS_EPISODES = {"river-swim": 2 * 10**6, "frozen-lake-8x8": 300_000}
README_COMMAND = ["learn", "frozen-lake", "--episodes", "10000", "--budget", "500", "--out"]


@functools.cache
def environment_of(version):
    """The variables of a process that imports this version, with Numba's defaults."""
    source = ROOT / "src" if version == "now" else SCRATCH / "releases" / version / "src"
    if not source.exists():
        archive = subprocess.check_output(["git", "archive", version, "src"], cwd=ROOT)
        source.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x", "-C", source.parent], input=archive, check=True)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "PYTHON"))}
    return kept | {"PYTHONPATH": str(source), "OPENBLAS_NUM_THREADS": "1"}


def new_worker(version):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-P", jobs.__file__], env=environment_of(version), **pipes)


worker_of = functools.cache(new_worker)


def timed(worker, *job):
    """Its seconds for each step, and its steps."""
    print(json.dumps(job), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def least(turns):
    return {rival: min(turn[rival] for turn in turns) for rival in turns[0]}


def c_loop(name, learner, episodes):
    """A function that times peers/thesis_loop.c on the episodes that the job `learn` plays."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(jobs.__file__).with_name("thesis_loop.c"), Path(folder, "loop.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-lm", "-o", library], check=True)
        loop = ctypes.CDLL(library).run
    loop.restype, problem, limit = ctypes.c_long, brl.problems.load(name), brl.problems.SUITE[name]
    settings, env, is_hard = jobs.thesis_learner(learner), Environment.of(problem, 0), learner == "ucb-hcq"
    state = settings.start(make_task(problem.spec, episodes, cost_limit=limit))
    constants = (limit, state.bonus, state.confidence) if is_hard else (settings.price, state.bonus, 0)
    arguments = [
        is_hard,
        *map(ctypes.c_long, (episodes, *shape_of(problem.spec))),
        *(array.ctypes for array in env[:7]),
        ctypes.c_uint64(env.rng[0]),
        *map(ctypes.c_double, constants),
        ctypes.byref(ctypes.c_double()),
    ]

    def run():
        began, steps = time.process_time(), loop(*arguments)
        return (time.process_time() - began) / steps, steps

    return run


@measurement(paths=["src"])
def in_turns(job, turns, *arguments):
    """The first turn, which may compile, is not one of them. The last argument is the job's size."""
    arguments = [*arguments[:-1], sized(arguments[-1], min(arguments[-1], 100))]
    rivals = {version: functools.partial(timed, worker_of(version), job, *arguments) for version in VERSIONS}
    if job == "learn":
        rivals["C"] = c_loop(*arguments)
    if job == "live_on_the_lake":
        rivals["FrozenLake-v1"] = functools.partial(timed, worker_of("now"), "steps_of_the_lake", 300)
    answers = [{name: rival() for name, rival in rivals.items()} for _ in range(1 + sized(turns, 1))]
    if job == "learn":
        assert len({steps for _, steps in answers[0].values()}) == 1, "all must play the very same run"
    return least([{name: seconds for name, (seconds, _) in turn.items()} for turn in answers[1:]])


@measurement(paths=["src"])
def readme_command():
    """Cold is with no compiled code at hand, and warm with what that run left."""

    def run(version, folder):
        command = [sys.executable, "-P", "-m", "budgetrl", *README_COMMAND, tempfile.mkdtemp(dir=folder)]
        variables = environment_of(version) | {"NUMBA_CACHE_DIR": folder}
        began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, env=variables, check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - began

    cold, warm = [], []
    for _ in range(sized(2, 1)):
        with tempfile.TemporaryDirectory() as folder:
            for turns in (cold, warm, warm, warm):
                turns.append({version: run(version, folder) for version in VERSIONS})
    return {"cold": least(cold), "warm": least(warm)}


@measurement(paths=["src"])
def resuming(events):
    """A journal as a crash left it. The first release had no features."""

    def last_of(version, *work):
        with new_worker(version) as worker:
            return [timed(worker, *job) for job in work][-1][0]

    with tempfile.TemporaryDirectory() as folder:
        journals = {version: str(Path(folder, f"{version}.sqlite")) for version in ("now", RELEASES[1])}
        for version, journal in journals.items():
            last_of(version, ("live_with_features", sized(events, 100), journal))

        def turn(*before):
            return {
                version: last_of(version, *before, ("resume", path)) for version, path in journals.items()
            }

        first_calls = "live_with_features", 200, None
        turns = [(turn(first_calls), turn()) for _ in range(sized(2, 1))]
    return dict(zip(["loaded", "new"], map(least, zip(*turns, strict=True)), strict=True))


def of_thesis(problem, learner):
    return in_turns("learn", 3, problem, learner, THESIS_EPISODES[problem])


def of_live_calls():
    return in_turns("live_on_the_lake", 3, 10_000)


@table("releases")
def releases_table():
    rows = {
        f"a step of `learn`, {learner} on {problem}": of_thesis(problem, learner)
        for problem in THESIS_EPISODES
        for learner in ("ucb-scq", "ucb-hcq")
    } | {
        "`act` plus `observe`, FrozenLake-v1": of_live_calls(),
        "`act` plus `observe`, one step": in_turns("live_for_one_step", 3, 100_000),
        "`solve`, frozen-lake-8x8": in_turns("solve", 100, "frozen-lake-8x8", 0.05),
        "`solve`, icu-sepsis": in_turns("solve", 10, "icu-sepsis", 1),
        "the README's command, cold": readme_command()["cold"],
        "the README's command, warm": readme_command()["warm"],
        "`Agent.resume`, 9,500 events with features": resuming(9500)["loaded"],
        "the same, with loading the compiled code": resuming(9500)["new"],
    }
    yield "work", "budgetrl", "plain C", *(f"commit {commit}" for commit in RELEASES)
    for work, seconds in rows.items():
        others = map(seconds.get, ("C", *RELEASES))
        cells = (f"{duration(each)} ({each / seconds['now']:.2f}×)" if each else "" for each in others)
        yield work, duration(seconds["now"]), *cells
