"""The `budgetrl` command."""

import atexit
import gc
import io
import shlex
import sys
from collections.abc import Callable, Sequence

import cyclopts

from budgetrl import __version__
from budgetrl.base.errors import InputError, without_password
from budgetrl.cli.output import COMMAND, say

_BAD_INPUT, _INTERRUPTED = 2, 130


def application() -> cyclopts.App:
    # Here, so that `main` can first spare the imports their garbage collections.
    from budgetrl.cli.commands import compare, learn, problems, report, solve
    from budgetrl.cli.live_commands import (
        archive,
        backup,
        copy,
        erase,
        export,
        init,
        restore,
        serve,
        status,
        token,
    )
    from budgetrl.cli.log_commands import evaluate, fit
    from budgetrl.cli.table_commands import assign, observe

    app = cyclopts.App(
        name="budgetrl",
        help="Learn the policy that earns the most reward within a budget.\n\n"
        "For a log of past decisions, start with `fit`. For a known model, use `solve`. For a live system, "
        "use `serve`. To try a learner on a built-in problem, use `learn`.",
        version=__version__,
        default_parameter=cyclopts.Parameter(negative=()),
    )
    commands: list[Callable[..., int | None]] = [
        problems,
        solve,
        learn,
        fit,
        evaluate,
        assign,
        observe,
        compare,
    ]
    commands += [init, serve, token, status, report, export, backup, restore, archive, copy, erase]
    for order, command in enumerate(commands):
        app.command(command, sort_key=order)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        _collect_garbage_seldom()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A label or a symbol may be beyond its encoding.
    app = application()
    words = map(str, sys.argv[1:] if arguments is None else arguments)
    COMMAND.set(shlex.join(["budgetrl", *map(without_password, words)]))
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        return command(*bound.args, **bound.kwargs) or 0
    except (cyclopts.CycloptsError, InputError, OSError) as error:
        say(f"budgetrl: {without_password(_explained(error))}", sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        say("budgetrl: interrupted", sys.stderr)
        return _INTERRUPTED


def _explained(error: Exception) -> str:
    """The parser suggests an option that is spelt alike, which is no help with the wrong kind of limit."""
    if (
        isinstance(error, cyclopts.UnknownOptionError)
        and "fit" in (error.command_chain or ())
        and "budget" in (error.token.keyword or error.token.value)
    ):
        return "fit takes --cost-limit, the average cost per episode. Give a total to `assign --budget`"
    return str(error)


def _collect_garbage_seldom() -> None:
    """Numba makes millions of lasting objects. Searching them for cycles takes a tenth of a short command."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
