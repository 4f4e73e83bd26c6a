"""How budgetrl uses Numba, which is imported only when the first kernel is called.

`kernel` marks a function that Python calls, `inlined` one that both kernels and Python call, and
`compiled_methods` a NamedTuple whose plain methods kernels may call. Kernels that run once a step are
built without Numba's allocator: they cannot allocate, and so pay for no reference counting.
"""

import contextlib
import functools
import hashlib
import logging
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T", bound=type)

_OPTIONS: dict[str, Any] = {"error_model": "numpy"}
_INLINE = {**_OPTIONS, "forceinline": True}
_COMPILED_FOLDERS = ("base", "model", "planning", "learners", "running", "live", "training", "offline")
_STEP_METHODS = ("due", "act", "observe", "end")

_unregistered: list[Callable[..., Any]] = []
_compiled_types: dict[str, type] = {}
_registering = threading.Lock()


def inlined(function: F) -> F:
    _unregistered.append(function)
    return function


@inlined
def index(position: Any) -> int:
    """A position that is plainly not negative, so the compiler drops the code for counting from the end."""
    return int(position) & 0x3FFFFFFFFFFFFFFF


def short_range(count: int) -> range:
    """`range(count)`, for a loop over actions or costs that runs once a step."""
    return range(count)


def compiled_methods(cls: T) -> T:
    # Numba tells NamedTuples apart by name, and would run the first one's code for both.
    if _compiled_types.setdefault(cls.__name__, cls) is not cls:
        raise TypeError(f"two compiled state classes are named {cls.__name__}")
    return cls


def is_compiled(state: Any) -> bool:
    return _compiled_types.get(type(state).__name__) is type(state)


def kernel(function: F) -> F:
    @functools.wraps(function)
    def call(*args: Any) -> Any:
        return _dispatcher(function, "", True)(*args)

    return cast(F, call)


def step_kernel(function: F, state: Any, *example: Any) -> F:
    """`function` compiled for a learner's state and arguments of exactly the example's types.

    The result skips Numba's type dispatch, which on a learner's state takes longer than a step does. For a
    learner in plain Python it is `function` itself.
    """
    if not is_compiled(state):
        return function
    dispatcher = _dispatcher(function, type(state).__name__, False)
    return dispatcher.compile(tuple(_numba().typeof(value) for value in (state, *example)))


@functools.cache
def source_digest() -> str:
    """A hash of all the code that a kernel can contain."""
    package = Path(__file__).parent.parent
    files = sorted(file for folder in _COMPILED_FOLDERS for file in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


@functools.cache
def _dispatcher(function: Any, variant: str, allocates: bool) -> Any:
    with _registering:
        numba = _numba()
        while _unregistered:
            numba.extending.register_jitable(**_INLINE)(_unregistered.pop())
        for name in _STEP_METHODS if variant else ():
            _expose(name)
    # Numba names a cache file after the function and watches only that function's own source file. With
    # the digest in the name, an edit to any inlined code leads to another file. With the variant in it, a
    # file holds one signature, so processes that compile different learners never write the same index.
    copy = types.FunctionType(function.__code__, function.__globals__, function.__name__)
    copy.__qualname__ = f"{function.__name__}_{variant}_{source_digest()}"
    dispatcher = numba.njit(nogil=True, **_OPTIONS, **({} if allocates else {"_nrt": False}))(copy)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in memory.
        dispatcher.enable_caching()
    return dispatcher


@functools.cache
def _numba() -> Any:
    import numba
    import numba.extending
    from numba.core import event

    import budgetrl.base.short_range  # noqa: F401

    class Announcer(event.Listener):
        def on_start(self, compilation: Any) -> None:
            if compilation.data["dispatcher"].py_func.__module__.startswith("budgetrl."):
                _explain_the_pause()

        def on_end(self, compilation: Any) -> None:
            pass

    event.register("numba:compile", Announcer())
    return numba


@functools.cache
def _expose(name: str) -> None:
    def find(self: Any, *args: Any) -> Any:
        return getattr(self.instance_class, name) if self.instance_class in _compiled_types.values() else None

    # Numba binds a call's arguments by the signature of `find`, so it must be the method's own.
    functools.update_wrapper(find, getattr(next(iter(_compiled_types.values())), name))
    numba = _numba()
    numba.extending.overload_method(numba.types.BaseNamedTuple, name, jit_options=_INLINE, strict=False)(find)


@functools.cache
def _explain_the_pause() -> None:
    logging.getLogger("budgetrl").warning("budgetrl: compiling for first use; later runs skip this")
