"""Work on another thread, such as a plan, while the agent goes on."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")


class BackgroundJob(Generic[Result]):
    """It takes no lock, so an interrupted caller cannot leave the thread blocked, as it could a `Future`."""

    def __init__(self, job: Callable[[], Result]) -> None:
        self.is_done = False
        self._outcome: Result | Exception = RuntimeError("the job is not done")
        threading.Thread(target=self._work, args=(job,), name="budgetrl background").start()

    def _work(self, job: Callable[[], Result]) -> None:
        try:
            self._outcome = job()
        except Exception as error:
            self._outcome = error
        finally:
            self.is_done = True

    def poll(self) -> bool:
        """Whether it is done. If not, the job gets a turn: a caller in a tight loop would otherwise hold
        the interpreter for 5 ms after each of a plan's hundreds of NumPy calls."""
        if not self.is_done:
            time.sleep(0)
        return self.is_done

    def result(self) -> Result:
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome
