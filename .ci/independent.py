"""Fails if the tests import from the benchmarks, or the benchmarks from the tests."""

import ast
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def names_in(folder):
    """What an import could begin with, if the folder or any within it were on the path."""
    return {
        part
        for file in (ROOT / folder).rglob("*.py")
        for part in file.relative_to(ROOT).with_suffix("").parts
    }


def imports_in(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.lineno, node.module


def crossings(folder, other):
    foreign = names_in(other) - names_in(folder) - sys.stdlib_module_names
    for file in sorted((ROOT / folder).rglob("*.py")):
        for line, name in imports_in(file):
            if name.partition(".")[0] in foreign:
                yield f"{file.relative_to(ROOT)}:{line} imports {name} from {other}/"


if __name__ == "__main__":
    sys.exit("\n".join([*crossings("tests", "benchmarks"), *crossings("benchmarks", "tests")]) or None)
