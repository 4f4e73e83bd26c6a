"""Whether the code behind a figure has changed since the commit at which it was measured.

The digest of a trace depends on the processor and on NumPy's release, so none is committed. Both commits are
traced here instead, and the digests are kept in `results/`.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks import ROOT, SCRATCH

TRACES = Path(__file__).parent / "traces.py"


def _git(*arguments, check=True):
    return subprocess.run(["git", *arguments], cwd=ROOT, check=check, capture_output=True)


@functools.cache
def present_commit():
    """The last one that changed the package."""
    if _git("status", "--porcelain", "src").stdout:
        sys.exit("Commit the changes under src first: a figure is stored with the commit that gave it.")
    return _git("log", "-1", "--format=%h", "src").stdout.decode().strip()


@functools.cache
def has_changed(commit, words, paths):
    """Also true where the commit is not in this clone, or is too old to run a trace."""
    from benchmarks.traces import named

    def differs(*paths):
        return _git("diff", "--quiet", commit, present_commit(), "--", *paths, check=False).returncode != 0

    if paths and differs(*paths):
        return True
    if not words or not differs("src"):
        return False
    before = _digests(commit, names := named(words))
    return None in before or before != _digests(present_commit(), names)


def _digests(commit, names):
    setting = TRACES.read_text() + sys.version + "".join(map(version, ["numba", "numpy", "scipy"]))
    folder = SCRATCH / "commits" / commit
    file = folder / f"{hashlib.sha256(setting.encode()).hexdigest()[:12]}.json"

    def known():
        return json.loads(file.read_text()) if file.exists() else {}

    if missing := [name for name in names if name not in known()]:
        folder.mkdir(parents=True, exist_ok=True)
        environment = dict(os.environ)
        if commit != present_commit():
            archive = _git("archive", commit, "src", check=False)
            if archive.returncode:
                return [None]
            subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
            environment["PYTHONPATH"] = str(folder / "src")
        print(f"tracing {commit}", file=sys.stderr, flush=True)
        subprocess.run([sys.executable, TRACES, file, *missing], env=environment, capture_output=True)
    return list(map(known().get, names))
