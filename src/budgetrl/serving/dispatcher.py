"""Makes the server's calls on its agent, in groups that share one flush of the journal.

Calls run on the event loop. A group is flushed on another thread, while the loop reads the next group's
requests. Nobody is answered before that flush, and a reader waits its turn too, so it sees only what is on
disk. A call's id and reply are written with its event, which is what makes a retry safe.
"""

import asyncio
import collections
import contextlib
import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from pydantic_core import to_json

from budgetrl.agent.agent import agent_of
from budgetrl.agent.stores import JournalStore
from budgetrl.base.errors import BudgetExhausted, EpisodeBudgetExhausted, InputError
from budgetrl.serving.failures import Answer, failure
from budgetrl.serving.messages import Call
from budgetrl.storage.copies import JournalError

Result = TypeVar("Result")
_Job = tuple[Callable[[], object], asyncio.Future]

_LONGEST_GROUP = 0.05  # seconds of calls, after which the rest wait for the next flush


class Unavailable(Exception):
    """A group failed as a whole. Its calls may be retried."""


def _digest(call: Call) -> bytes:
    """A field that format version 2 lacks counts only if it is given, so that its retries are known."""
    unset = {"max_costs"} if getattr(call, "max_costs", True) is None else None
    return hashlib.blake2b(to_json(call, exclude=unset), digest_size=8).digest()


class Dispatcher:
    def __init__(self, recorder: JournalStore) -> None:
        self.recorder, self.agent = recorder, agent_of(recorder)
        self.answered: collections.Counter[tuple[type[Call], int]] = collections.Counter()  # by status
        self.retries = self.flushes = 0
        self._trouble: str | None = None  # with the last group, so that a lasting fault is logged once
        self._waiting: collections.deque[_Job] = collections.deque()
        self._worker: asyncio.Task[None] | None = None

    def run(self, work: Callable[[], Result]) -> "asyncio.Future[Result]":
        """All use of the agent goes through here."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((work, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return future

    def submit(self, call: Call) -> "asyncio.Future[Answer]":
        return self.run(partial(self._answer, call))

    def answer_all(self, calls: Sequence[Call]) -> list[Answer]:
        """Call it through `run`."""
        return [self._answer(call) for call in calls]

    async def finish(self) -> None:
        if self._worker is not None:
            await self._worker

    async def _work(self) -> None:
        while self._waiting:
            group = [self._waiting.popleft()]
            try:
                with contextlib.ExitStack() as transaction:
                    transaction.enter_context(self.recorder.one_flush())
                    results = self._results(group)
                    flush = transaction.pop_all().close
                await asyncio.to_thread(flush)
            except Exception as error:
                self._fail(group, error)
                continue
            self.flushes, self._trouble = self.flushes + 1, None
            for (_, future), result in zip(group, results, strict=True):
                if not future.cancelled():
                    future.set_result(result)

    def _results(self, group: list[_Job]) -> list[object]:
        """Does the group's one job, and adds others that are waiting."""
        deadline, results = time.monotonic() + _LONGEST_GROUP, [group[0][0]()]
        while self._waiting and time.monotonic() < deadline:
            group.append(self._waiting.popleft())
            results.append(group[-1][0]())
        return results

    def _fail(self, group: list[_Job], error: Exception) -> None:
        if self._trouble != (trouble := str(error) or type(error).__name__):
            is_expected = isinstance(error, OSError | InputError)
            logging.getLogger("budgetrl").error("budgetrl: %s", trouble, exc_info=not is_expected and error)
        self._trouble = trouble
        for _, future in group:
            if not future.cancelled():
                future.set_exception(Unavailable(trouble))

    def _answer(self, call: Call) -> Answer:
        """A refusal is kept too. Made again after the rest of its batch, the call could succeed."""
        journal, digest = self.recorder.journal, _digest(call)
        if (earlier := journal.earlier_request(call.id)) is None:
            journal.add_request(call.id, digest, *(answer := self._made(call)))
        elif earlier[0] == digest:
            answer, self.retries = Answer(*earlier[1:]), self.retries + 1
        else:
            answer = failure("invalid", f"the id {call.id!r} was used for another call: give each a new id")
        self.answered[type(call), answer.status] += 1
        return answer

    def _made(self, call: Call) -> Answer:
        try:
            return Answer(200, to_json(call.make(self.agent)))
        except JournalError:
            raise
        except InputError as error:
            return failure("invalid", error)
        except EpisodeBudgetExhausted as error:
            return failure("episode_budget_exhausted", error)
        except BudgetExhausted as error:
            return failure("budget_exhausted", error)
