"""The real server and mock ones, on loopback, and plain requests to them."""

import contextlib
import http.server
import json
import os
import re
import socket
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

import budgetrl as brl

SPEC = brl.Spec([0, "new", (1, 2)], ["skip", ("buy", 1)], 2, (0, 10), 1, action_max_costs=[0, 1])
BUY, JSON = [False, True], {"Content-Type": "application/json"}
CAMPAIGN = {"budget": 1e6, "period": "month", "period_budget": 1e5, "feedback_window": timedelta(1)}
ACT = {"id": "refused", "episode": "refused", "state": 0}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(journal, *options, port=0, **popen):
    command = [sys.executable, "-m", "budgetrl", "serve", journal, "--port", str(port), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen) as process:
        try:
            announcement = next(line for line in process.stdout if line.startswith("Serving"))
            yield re.search(r"http://[\d.:]*\d", announcement)[0], process
        finally:
            process.terminate()


def token_file(url):
    (file,) = Path(os.environ["XDG_STATE_HOME"]).rglob(f"*-{url.rpartition(':')[2]}")
    return file


def token_of(url):
    return token_file(url).read_text()


def fetch(url, route, body=None, headers=JSON, token=None, method=None):
    """With the server's own token, or none if `token` is empty."""
    token = token_of(url) if token is None else token
    return urllib3.request(
        method or ("GET" if body is None else "POST"),
        f"{url}/{route}",
        body=json.dumps(body) if isinstance(body, dict) else body,
        headers=headers | ({"Authorization": f"Bearer {token}"} if token else {}),
    )


def send(*request, **options):
    response = fetch(*request, **options)
    return response.status, response.json()


def tallies(url):
    status = brl.connect(url).status()
    return status["episodes"], status["reward"], status["pending"], status["costs"]["cost"]["spent"]


def metrics(url):
    """By the name, and then the labels' values."""
    families = text_string_to_metric_families(fetch(url, "metrics").data.decode())
    samples = (each for family in families for each in family.samples)
    return {(each.name.removeprefix("budgetrl_"), *each.labels.values()): each.value for each in samples}


@contextlib.contextmanager
def mock_server(answer, host="127.0.0.1", port=0):
    """`answer` takes the request's handler and body, and gives a status, headers, and the body's pieces."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, pieces = answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response_only(status)
            for each in headers.items():
                self.send_header(*each)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece)

        do_POST = do_GET

    class Server(http.server.HTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    with Server((host, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}"
        finally:
            server.shutdown()
