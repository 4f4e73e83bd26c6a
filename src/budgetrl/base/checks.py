"""Checks on single arguments, and on sizes before they are allocated."""

import contextlib
import difflib
import math
import numbers
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np
import psutil

from budgetrl.base.errors import InputError

# Of any shape and element type. A comment or docstring gives the shape where an array is introduced.
Array = np.ndarray[Any, Any]

LARGEST = 1e100  # of an amount, so that totals and their squares stay finite
_ROOT = Path("/")


def whole_number(name: str, value: object, least: int = 1) -> int:
    """`value` as an int. 1e6 passes; 2.5, True and "3" do not."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise InputError(f"{name} must be a whole number, not {value!r}")
    result = int(value)  # type: ignore[call-overload]
    if not least <= result < 2**63:
        raise InputError(f"{name} must be at least {least} and below 2**63, not {result}")
    return result


def real(name: str, value: SupportsFloat, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a finite float within [low, high]."""
    try:
        result = math.nan if isinstance(value, (str, bytes)) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    if not low <= result <= high:
        bounds = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} must be {bounds}, not {result!r}")
    return result


def amount(name: str, value: SupportsFloat, low: float = -math.inf, most: float = LARGEST) -> float:
    """`value` as a reward or a cost, or a sum of them."""
    if abs(result := real(name, value, low)) > most:
        raise InputError(f"{name} must be within ±{most:g}, so that sums cannot overflow, not {result!r}")
    return result


def floats(name: str, value: object) -> Array:
    """`value` as an array of finite floats."""
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise InputError(f"{name}{where if array.ndim else ''} must be a finite number")
    return array


def flags(name: str, value: object, *shapes: tuple[int, ...]) -> Array:
    """`value` as a boolean array of one of the given shapes."""
    is_boolean = isinstance(value, np.ndarray) and value.dtype == bool
    array = np.asanyarray(value) if is_boolean else floats(name, value)
    if array.shape not in shapes:
        raise InputError(f"{name} must have shape {' or '.join(map(str, shapes))}, not {array.shape}")
    if not is_boolean and ((array != 0) & (array != 1)).any():
        raise InputError(f"{name} must hold only true and false, or 1 and 0")
    return array.astype(bool, order="C")


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    known = list(known)
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(known) or '(none)'}")


def available_memory() -> float:
    """The bytes of the machine or the container, or what this process's address-space limit leaves."""
    limit = min([psutil.virtual_memory().total, *_container_limits()])
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            limit = min(limit, cap - process.memory_info().vms)
    return limit


def _container_limits() -> Iterator[int]:
    """The memory limits of this process's control group on Linux, and of the groups above it.

    Inside a container, its own group is often mounted as the top one, which the walk upwards also reaches.
    """
    try:
        lines = (_ROOT / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # It is absent, or says "max".
                yield int((_ROOT / "sys/fs/cgroup" / controllers / folder / name).read_text())


def require_memory(what: str, size: float) -> None:
    if size >= 2**26 and size > (limit := available_memory()):
        raise InputError(
            f"{what} would need {size / 1e9:,.1f} GB of memory, and {limit / 1e9:,.1f} GB is available"
        )
