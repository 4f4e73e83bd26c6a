"""How budgetrl uses Numba.

`kernel` marks a function that Python calls, `inlined` one that both kernels and Python call, and
`compiled_methods` a NamedTuple whose plain methods kernels may call. Kernels that run once a step are
built without Numba's allocator: they cannot allocate, and so pay for no reference counting.
"""

import contextlib
import functools
import hashlib
import logging
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.extending import overload_method, register_jitable

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T", bound=type)

_OPTIONS: dict[str, Any] = {"error_model": "numpy"}
_INLINE = {**_OPTIONS, "forceinline": True}
_COMPILED_FOLDERS = ("base", "model", "planning", "learners", "running")


@functools.cache
def source_digest() -> str:
    """A hash of all the code that a kernel can contain."""
    package = Path(__file__).parent.parent
    files = sorted(file for folder in _COMPILED_FOLDERS for file in (package / folder).glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def _compile(function: Any, variant: str, **options: Any) -> Any:
    # Numba names a cache file after the function and watches only that function's own source file. With
    # the digest in the name, an edit to any inlined code leads to another file. With the variant in it, a
    # file holds one signature, so processes that compile different learners never write the same index.
    copy = types.FunctionType(function.__code__, function.__globals__, function.__name__)
    copy.__qualname__ = f"{function.__name__}_{variant}_{source_digest()}"
    dispatcher = numba.njit(nogil=True, **_OPTIONS, **options)(copy)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in memory.
        dispatcher.enable_caching()
    return dispatcher


def kernel(function: F) -> F:
    return _compile(function, "")


@functools.cache
def step_kernel(function: F, state_type: type) -> F:
    """`function` compiled for one learner's state, or as it is for a learner in plain Python."""
    if state_type not in _compiled_types.values():
        return function
    return _compile(function, state_type.__name__, _nrt=False)


def inlined(function: F) -> F:
    return register_jitable(**_INLINE)(function)


_compiled_types: dict[str, type] = {}


def compiled_methods(*names: str) -> Callable[[T], T]:
    """Let kernels call these methods of a NamedTuple."""

    def register(cls: T) -> T:
        # Numba tells NamedTuples apart by name, and would run the first one's code for both.
        if _compiled_types.setdefault(cls.__name__, cls) is not cls:
            raise TypeError(f"two compiled state classes are named {cls.__name__}")
        for name in names:
            _expose(name)
        return cls

    return register


@functools.cache
def _expose(name: str) -> None:
    def find(self: Any, *args: Any) -> Any:
        if self.instance_class in _compiled_types.values():
            return getattr(self.instance_class, name, None)
        return None

    overload_method(numba.types.BaseNamedTuple, name, jit_options=_INLINE, strict=False)(find)


def bind(function: Any, *example: Any) -> Any:
    """The machine code of `function` for arguments of exactly the example's types.

    Calling it skips Numba's type dispatch, which on a learner's state takes longer than a step does.
    """
    if not isinstance(function, numba.core.dispatcher.Dispatcher):
        return function
    return function.compile(tuple(numba.typeof(value) for value in example))


class _Announcer(event.Listener):
    """Explains the pause, once, when one of our kernels is not in the cache."""

    said = False

    def on_start(self, compilation: Any) -> None:
        if not self.said and compilation.data["dispatcher"].py_func.__module__.startswith("budgetrl."):
            self.said = True
            logging.getLogger("budgetrl").warning("budgetrl: compiling for first use; later runs skip this")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
