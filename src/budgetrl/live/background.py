"""Making a plan on another thread, while the agent goes on with the last one."""

import threading
import time
from collections.abc import Callable


class PlanInProgress:
    """It takes no lock, so an interrupted caller cannot leave the planner blocked, as it could a `Future`."""

    def __init__(self, job: Callable[[], object]) -> None:
        self._is_done = False
        self._outcome: object = RuntimeError("the plan is not done")
        threading.Thread(target=self._work, args=(job,), name="budgetrl planner").start()

    def _work(self, job: Callable[[], object]) -> None:
        try:
            self._outcome = job()
        except Exception as error:
            self._outcome = error
        finally:
            self._is_done = True

    def poll(self) -> bool:
        """Whether it is done. If not, the planner gets a turn: a caller in a tight loop would otherwise hold
        the interpreter for 5 ms after each of the planner's hundreds of NumPy calls."""
        if not self._is_done:
            time.sleep(0)
        return self._is_done

    def result(self) -> object:
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome
