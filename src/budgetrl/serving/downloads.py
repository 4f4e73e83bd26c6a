"""Replies that are files. They hold customers' data, so each has a private folder until it is sent."""

import asyncio
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from starlette.responses import FileResponse, Response
from starlette.types import Receive, Scope, Send

from budgetrl.serving.link import FILE_TYPE

_AT_ONCE = 2  # files being written, which bounds the memory and leaves threads for the journal's flushes


class Downloads:
    def __init__(self, journal: Path) -> None:
        """The caller owns the journal, so any folders of its name were left by a server that was killed."""
        self._prefix = f"budgetrl-{hashlib.blake2b(os.fsencode(journal), digest_size=8).hexdigest()}-"
        self._turns = asyncio.Semaphore(_AT_ONCE)
        for folder in Path(tempfile.gettempdir()).glob(f"{self._prefix}*"):
            shutil.rmtree(folder, ignore_errors=True)

    def response(self, name: str, write: Callable[[Path], object]) -> Response:
        prefix, turns = self._prefix, self._turns

        class Download(Response):
            async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
                with tempfile.TemporaryDirectory(prefix=prefix) as folder:
                    async with turns:
                        await asyncio.to_thread(write, path := Path(folder, name))
                    await FileResponse(path, media_type=FILE_TYPE, filename=name)(scope, receive, send)

        return Download()
