"""Other libraries, each run in an environment of its own, and their tuning.

A module here is imported on both sides. So it imports its library inside its functions, and never budgetrl.
"""

import functools
import hashlib
import importlib
import json
import os
import subprocess
import sys

from benchmarks import ROOT, SCRATCH

_is_serving = False


def isolated(*packages):
    """Marks a function that runs where `uv` has installed the packages. It takes and returns JSON values."""

    def mark(work):
        @functools.wraps(work)
        def call(*arguments, **named):
            process = _process(packages)
            print(_json([work.__module__, work.__name__, arguments, named]), file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise RuntimeError(f"{work.__name__} failed in the environment of {', '.join(packages)}")
            return json.loads(answer)

        return work if _is_serving else call

    return mark


def remembered(work):
    """Keeps each result in `results/`, so no setting is tried twice, and an interrupted search resumes."""

    @functools.wraps(work)
    def call(*arguments, **named):
        file = SCRATCH / "runs" / work.__name__ / _key([arguments, sorted(named.items())])
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(_json(work(*arguments, **named)))
        return json.loads(file.read_text())

    return work if _is_serving else call


def tuned(choices, score):
    """The best of `{setting: its values}`, searched one setting at a time, from the first value of each."""
    best = {name: values[0] for name, values in choices.items()}
    for name, values in choices.items():
        best = max(({**best, name: value} for value in values), key=score)
    return best


def _json(value):
    return json.dumps(value, default=lambda array: array.tolist())


def _key(value):
    return hashlib.sha256(_json(value).encode()).hexdigest()[:16]


@functools.cache
def _process(packages):
    folder = SCRATCH / "environments" / _key(packages)
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run(["uv", "venv", "-q", folder], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--python", python, *packages], check=True)
    return subprocess.Popen(
        [python, "-c", "from benchmarks.peers import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"},
    )


def serve():
    """Answers each line of standard input. What a library prints goes to standard error."""
    global _is_serving
    _is_serving, answers = True, os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        module, name, arguments, named = json.loads(line)
        work = getattr(importlib.import_module(module), name)
        print(_json(work(*arguments, **named)), file=answers, flush=True)
