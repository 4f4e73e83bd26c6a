"""A real PostgreSQL of the tests' own, on loopback, and a relay to it that can cut a commit short."""

import contextlib
import importlib.util
import itertools
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

PASSWORD = "s3cret"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Database:
    def __enter__(self):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if not (found and importlib.util.find_spec("psycopg")):
            refuse = pytest.fail if os.environ.get("BUDGETRL_TESTS_NEED_POSTGRES") else pytest.skip
            refuse("the tests of PostgreSQL need its server's programs, such as initdb, and psycopg")
        self._programs, self._folder = Path(found).resolve().parent, Path(tempfile.mkdtemp())
        self._user, self.port, self._names = (
            "postgres" if os.geteuid() == 0 else None,
            free_port(),
            itertools.count(),
        )
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-U", "owner", "--auth=password", "--pwfile=password", "--no-sync", "-D", "data")
        self.start()
        return self

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        """With a default that would lose commits in a crash, unless the client overrides it."""
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c synchronous_commit=off"
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def new_url(self):
        return f"postgresql://owner:{PASSWORD}@127.0.0.1:{self.port}/postgres?agent=a{next(self._names)}"

    def execute(self, url, query):
        """On that agent's tables."""
        import psycopg

        server, _, agent = url.partition("?agent=")
        with psycopg.connect(
            server, autocommit=True, options=f"-c search_path=budgetrl_{agent}"
        ) as connection:
            cursor = connection.execute(query)
            return cursor.description and cursor.fetchall()


class Relay:
    """`fate` is asked at each commit that adds events. To cut the line, it says "before" or "after"."""

    def __init__(self, database, fate):
        self._port, self._fate, self._listener = database.port, fate, socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    def for_url(self, url):
        return url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept()[:1], daemon=True).start()

    def _carry(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self._port)) as server,
        ):
            while True:
                for source in select.select([client, server], [], [])[0]:
                    data = source.recv(2**20)
                    fate = data.endswith(b"COMMIT\0") and b".events VALUES" in data and self._fate()
                    if not data or fate == "before":
                        return
                    (server if source is client else client).sendall(data)
                    if fate:
                        server.recv(2**20)
                        return

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
