"""`python -m benchmarks COMMAND [TABLE...]`. With no table named, a command takes them all."""

import argparse
import os
import sys

from benchmarks import runner
from benchmarks.runner import Case, NotMeasured


def write(name, options):
    """Put the table in the docs, from the stored figures."""
    page, text = runner.page_with(name, runner.markdown(name))
    page.write_text(text)


def check(name, options):
    """Fail if the docs do not show the stored figures."""
    page, text = runner.page_with(name, runner.markdown(name))
    if page.read_text() != text:
        return f"{page.name} differs from the stored figures; run `python -m benchmarks write {name}`"
    return None


def status(name, options):
    """Say how many of the table's cases were measured on code that has changed since."""
    cases = {}
    runner.markdown(name, lambda case: cases.setdefault((case.study, case.name), case).stored())
    stale = [case for case in cases.values() if case.is_stale()]
    commits = ", ".join(sorted({case.record["commit"] for case in stale or cases.values()}))
    print(f"{name}: {f'{len(stale)} of {len(cases)} cases stale' if stale else 'fresh'}, from {commits}")


def measure(name, options):
    """Measure the table's stale cases, and write it."""

    def answer(case: Case):
        is_chosen = all(word in case.name for word in options.only) or case.record is None
        if is_chosen and (case.study, case.name) not in options.done and (options.again or case.is_stale()):
            case.measure()
            options.done.add((case.study, case.name))
        return case.stored()

    runner.markdown(name, answer)
    write(name, options)


def trial(name, options):
    """Run one case of each measurement at a tiny size, to see that it works. Nothing is stored."""
    os.environ[runner.TRIAL] = "1"

    def answer(case: Case):
        if case.record and (case.work in options.done or any(word not in case.name for word in options.only)):
            return case.stored()
        options.done.add(case.work)
        return case.run()

    print(runner.markdown(name, answer))


def main():
    commands = {"status": status, "measure": measure, "try": trial, "write": write, "check": check}
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        epilog="\n".join(f"{name:9}{command.__doc__}" for name, command in commands.items()),
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("tables", nargs="*", help="by default, all")
    parser.add_argument("--only", nargs="+", default=[], help="the cases whose names hold all these words")
    parser.add_argument("--again", action="store_true", help="measure cases whether or not they are stale")
    parser.add_argument("--workers", type=int, help="processes; by default, one for each core")
    options = parser.parse_intermixed_args(namespace=argparse.Namespace(done=set()))
    if options.workers:
        os.environ[runner.WORKERS] = str(options.workers)
    runner.load_studies()
    if unknown := set(options.tables) - set(runner.TABLES):
        parser.error(f"no table is named {min(unknown)}; there are {', '.join(runner.TABLES)}")
    has_failed = False
    for name in options.tables or runner.TABLES:
        try:
            fault = commands[options.command](name, options)
        except NotMeasured as error:
            fault = f"{error}; run `python -m benchmarks measure {name}`"
        if fault:
            has_failed = True
            print(f"{name}: {fault}", file=sys.stderr)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
