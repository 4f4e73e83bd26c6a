"""Makes the server's calls on its agent, in groups that share one flush of the journal.

Calls run on the event loop. A group is flushed on another thread, while the loop reads the next group's
requests. Nobody is answered before that flush, and a reader waits its turn too, so it sees only what is on
disk.
"""

import asyncio
import collections
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from budgetrl.agent.agent import agent_of
from budgetrl.agent.replicas import SharedStore
from budgetrl.agent.stores import JournalStore
from budgetrl.base.errors import InputError
from budgetrl.serving.failures import Answer
from budgetrl.serving.messages import CallBody
from budgetrl.serving.retries import answer_once, names_of

Result = TypeVar("Result")
_Job = tuple[Callable[[], object], asyncio.Future]

_LONGEST_GROUP = 0.05  # seconds of calls, after which the rest wait for the next flush


class Unavailable(Exception):
    """A group failed as a whole. Its calls may be retried."""


class Dispatcher:
    def __init__(self, store: JournalStore) -> None:
        self.store, self.agent = store, agent_of(store)
        self.answered: collections.Counter[tuple[str, int]] = collections.Counter()  # by call and status
        self.retries = self.flushes = 0
        self._trouble: str | None = None  # with the last group, so that a lasting fault is logged once
        self._waiting: collections.deque[_Job] = collections.deque()
        self._unanswered: dict[int, CallBody] = {}
        self._worker: asyncio.Task[None] | None = None

    def run(self, work: Callable[[], Result]) -> "asyncio.Future[Result]":
        """All use of the agent goes through here."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((work, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return future

    def answers(self, requests: Sequence[CallBody]) -> "asyncio.Future[list[Answer]]":
        self._unanswered |= {id(each): each for each in requests}
        future = self.run(lambda: [self._answer(each) for each in requests])
        future.add_done_callback(lambda _: [self._unanswered.pop(id(each)) for each in requests])
        return future

    async def finish(self) -> None:
        if self._worker is not None:
            await self._worker

    async def _work(self) -> None:
        while self._waiting:
            group = [self._waiting.popleft()]
            try:
                with contextlib.ExitStack() as transaction:
                    await self._begin(transaction)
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

    async def _begin(self, transaction: contextlib.ExitStack) -> None:
        if isinstance(self.store, SharedStore):  # While it waits for its turn, more calls may come.
            await asyncio.to_thread(transaction.enter_context, self.store.one_flush())
            self.store.journal.expect_requests(
                name for each in self._unanswered.values() for name in names_of(each)
            )
        else:
            transaction.enter_context(self.store.one_flush())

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

    def _answer(self, request: CallBody) -> Answer:
        answer, is_retry = answer_once(self.store.journal, request, partial(request.make, self.agent))
        self.retries += is_retry
        self.answered[request.call, answer.status] += 1
        return answer
