"""Holding BLAS to one thread. On the small matrices of a plan, more are slower whenever a core is busy."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_lock, _limit, _holders = threading.Lock(), contextlib.ExitStack(), set[object]()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it lasts until the last thread that holds it is done."""
    holder = object()
    try:
        with _lock:
            if not _holders:
                _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            _holders.add(holder)
        yield
    finally:
        with _lock:
            _holders.discard(holder)
            if not _holders:
                _limit.close()
