"""Compiling with Numba, which is imported only when the first kernel is called.

`kernel` marks a function that Python calls, `inlined` one that both kernels and Python call, and
`compiled_methods` a NamedTuple whose methods kernels may call. Kernels are built without Numba's allocator,
so they compile sooner and pay for no reference counting. One that makes arrays is an `allocating_kernel`.

Every kernel is also plain Python, and runs as that under `NUMBA_DISABLE_JIT=1`. The speed-ups that reach past
Numba's public interface are in `numba_extensions`. They are used only with the releases that they were tested
on, since a change to its private classes might show only while compiling, or as wrong code.
"""

import contextlib
import functools
import hashlib
import importlib
import inspect
import logging
import operator
import re
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import numpy as np

if TYPE_CHECKING:
    from numba.core.dispatcher import Dispatcher
    from numba.core.event import TimingListener

P = ParamSpec("P")
R = TypeVar("R")
Class = TypeVar("Class", bound=type)

_NEWEST_TESTED_NUMBA = (0, 68)  # Raise it once the tests pass with the extensions on a later release.
_FOLDERS_WITHOUT_KERNELS = ("cli", "experiments", "io", "problems", "report", "serving", "storage")

_unregistered: list[tuple[Callable[..., object], dict[str, object]]] = []
_compiled_types: dict[str, type] = {}
_exposed: set[str] = set()
_registering = threading.Lock()


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    _unregistered.append((function, {}))
    return function


def inlined_sum(function: Callable[P, R]) -> Callable[P, R]:
    """As `inlined`, but the compiler may add in any order, and so with vector instructions."""
    _unregistered.append((function, {"fastmath": {"reassoc", "contract"}}))
    return function


@inlined
def index(position: int) -> int:
    """A position that is plainly not negative, so the compiler drops the code for counting from the end."""
    return np.int64(position) & 0x3FFFFFFFFFFFFFFF  # type: ignore[return-value]


def short_range(count: int) -> range:
    """`range(count)`, for a loop over actions or costs that runs once a step."""
    return range(count)


def compiled_methods(cls: Class) -> Class:
    # Numba tells NamedTuples apart by name, and would run the first one's code for both.
    if _compiled_types.setdefault(cls.__name__, cls) is not cls:
        raise TypeError(f"two compiled state classes are named {cls.__name__}")
    return cls


def is_compiled(state: object) -> bool:
    return _compiled_types.get(type(state).__name__) is type(state)


def kernel(function: Callable[P, R], allocates: bool = False) -> Callable[P, R]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        compiled = _dispatcher(function, "", allocates, keeps_gil=False) if _is_on() else function
        return compiled(*args, **kwargs)

    return call


def allocating_kernel(function: Callable[P, R]) -> Callable[P, R]:
    return kernel(function, allocates=True)


def kernel_binder(
    function: Callable[..., R],
    learner: object,
    *example: object,
    keeps_gil: bool = True,
    is_specialised: bool = False,
) -> Callable[..., Callable[..., R]]:
    """`function` compiled for a kind of learner, and for arguments of exactly the example's types.

    Call the result with the leading arguments, the NamedTuples, for a function of the others. That skips
    Numba's type dispatch and its reading of the tuples, each of which takes longer than a step does.

    Args:
        keeps_gil: it runs to its end with the interpreter held, so no signal or thread comes in between.
        is_specialised: the tuples' shapes and flags are compiled in, so bind only the example's own.
    """
    if not (is_compiled(learner) and _is_on()):
        # The random streams wrap around on purpose, which NumPy would warn of.
        return functools.partial(functools.partial, np.errstate(over="ignore")(function))
    kinds, variant = [_numba().typeof(each) for each in example], type(learner).__name__
    if extensions := _extensions():
        kinds = list(map(extensions.pinned, kinds, example if is_specialised else [None] * len(kinds)))
    if is_specialised or not extensions:
        variant += hashlib.sha256(repr(kinds).encode()).hexdigest()[:12]
    compiled = _dispatcher(function, variant, allocates=False, keeps_gil=keeps_gil).compile(tuple(kinds))
    passing = [getattr(kind, "argument", lambda each: each) for kind in kinds]
    return lambda *fixed: functools.partial(compiled, *map(operator.call, passing, fixed))


@functools.cache
def source_digest() -> str:
    """A hash of all the code that a kernel can contain."""
    folders = [each for each in Path(__file__).parent.parent.iterdir() if each.is_dir()]
    files = (each.rglob("*.py") for each in folders if each.name not in _FOLDERS_WITHOUT_KERNELS)
    contents = (file.read_bytes() for file in sorted(file for found in files for file in found))
    return hashlib.sha256(b"".join(contents)).hexdigest()[:12]


@functools.cache
def _is_on() -> bool:
    return not _numba().config.DISABLE_JIT


@functools.cache
def _dispatcher(
    function: Callable[..., object], variant: str, allocates: bool, keeps_gil: bool
) -> "Dispatcher":
    with _registering:
        numba = _numba()
        while _unregistered:
            helper, options = _unregistered.pop()
            numba.extending.register_jitable(**_options(forceinline=True, **options))(helper)
        if variant:
            _expose_methods()
    # Numba names a cache file after the function and watches only that function's own source file. With
    # the digest in the name, an edit to any inlined code leads to another file. With the variant in it, a
    # file holds one signature, so processes that compile different learners never write the same index.
    copy = types.FunctionType(function.__code__, function.__globals__, function.__name__)
    copy.__qualname__ = f"{function.__name__}_{variant}_{source_digest()}"
    dispatcher = numba.njit(**_options(nogil=not keeps_gil, _nrt=allocates))(copy)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in memory.
        dispatcher.enable_caching()
        if extensions := _extensions():
            dispatcher._cache = extensions.QuickCache(copy)
    return dispatcher


@functools.cache
def _numba() -> types.ModuleType:
    import numba
    import numba.extending
    from numba.core import event

    class Announcer(event.Listener):
        def on_start(self, compilation: event.Event) -> None:
            if (compilation.data["dispatcher"].py_func.__module__ or "").startswith("budgetrl."):
                _explain_the_pause()

        def on_end(self, compilation: event.Event) -> None:
            pass

    event.register("numba:compile", Announcer())
    event.register("numba:compiler_lock", _timer())
    return numba


def seconds_compiling() -> float:
    """So far in this process, with the loading of compiled code."""
    return _timer().duration if _timer().done else 0.0


@functools.cache
def _timer() -> "TimingListener":
    from numba.core.event import TimingListener

    return TimingListener()


@functools.cache
def _extensions() -> types.ModuleType | None:
    if tuple(map(int, re.findall(r"\d+", _numba().__version__)[:2])) <= _NEWEST_TESTED_NUMBA:
        with contextlib.suppress(ImportError, AttributeError):
            return importlib.import_module("budgetrl.base.numba_extensions")
    _numba().extending.overload(short_range)(lambda count: lambda count: range(count))
    return None


def _options(**others: object) -> dict[str, object]:
    extensions = _extensions()
    pipeline = {"pipeline_class": extensions.QuickCompiler} if extensions else {}
    return {"error_model": "numpy", "no_cfunc_wrapper": True, **pipeline, **others}


def _expose_methods() -> None:
    """Let kernels call the methods of every `compiled_methods` class. Only those called are compiled."""
    for cls in _compiled_types.values():
        for name, method in inspect.getmembers(cls, inspect.isfunction):
            if name not in _exposed and not name.startswith("_"):
                _exposed.add(name)
                _expose(name, method)


def _expose(name: str, model: Callable[..., object]) -> None:
    @functools.wraps(model)  # Numba binds a call's arguments by this signature.
    def find(self: types.SimpleNamespace, *args: object) -> object:
        cls = self.instance_class
        return getattr(cls, name, None) if cls in _compiled_types.values() else None

    numba, options = _numba(), _options(forceinline=True)
    numba.extending.overload_method(numba.types.BaseNamedTuple, name, jit_options=options, strict=False)(find)


@functools.cache
def _explain_the_pause() -> None:
    logging.getLogger("budgetrl").warning("budgetrl: compiling for first use; later runs skip this")
