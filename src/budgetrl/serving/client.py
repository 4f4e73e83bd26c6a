"""`connect`: an agent that lives in a server."""

import functools
import json
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, cast, overload
from urllib.parse import urlencode

from budgetrl.accounting.accounts import AccountName, account_name
from budgetrl.agent.account_status import AccountStatus
from budgetrl.agent.status import OpenEpisode, Status
from budgetrl.base.checks import Array, real
from budgetrl.base.errors import CostAboveBound, InputError, warn
from budgetrl.core.actions import Range, range_label
from budgetrl.core.features import is_missing
from budgetrl.core.keys import key_from_json
from budgetrl.core.labels import Label, as_label
from budgetrl.core.limits import caps_from_json
from budgetrl.core.spec import Spec, spec_from_json
from budgetrl.policies.policy import Policy
from budgetrl.serving.calls import FIELDS, Call, Calls
from budgetrl.serving.link import Link
from budgetrl.storage.archive import Document, Json, reading, unpack
from budgetrl.storage.atomic import PathLike

if TYPE_CHECKING:
    from budgetrl.io.table_source import TableSource


def connect(url: str, token: str | None = None, *, timeout: float = 60.0) -> "RemoteAgent":
    """Return the agent that `budgetrl serve` runs at `url`. It has the calls and exceptions of `Agent`.

    Threads and forked processes may share the result, and it can be pickled. A call that gets no answer is
    sent again, and never counts twice.

    Args:
        token: the server's secret. By default it is the environment variable BUDGETRL_TOKEN, or else the
            one that your own server on this machine has made for that address.
        timeout: the seconds after which a call raises `ConnectionError`. Such a call may or may not have
            taken effect.
    """
    token = os.environ.get("BUDGETRL_TOKEN") if token is None else token
    return RemoteAgent(Link(url, token, real("timeout", timeout, 1e-3)))


@functools.cache
def _default_key(process: int) -> str:
    """Each process has its own, so that those which name no episode do not report on each other's."""
    return f"process-{uuid.uuid4().hex}"


class RemoteAgent(Calls):
    """See `Agent` for each call."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def _make(self, call: Call, arguments: dict[str, object]) -> Json:
        table = next((name for name in ("table", "outcomes") if name in arguments), None)
        fields = {k: None if v is None else FIELDS[k].to_json(k, v) for k, v in arguments.items()}
        if table:
            from budgetrl.io.agent_tables import plain_columns

            titles = (fields.get(name) for name in ("episode", "account", "baseline"))
            fields[table] = plain_columns(source := cast("TableSource", arguments[table]), self.spec, *titles)
        elif (key := call.parameters.get("episode")) and key.default is fields.get("episode") is None:
            fields["episode"] = _default_key(os.getpid())
        # Ids that grow with time keep the journal's index of them quick to write.
        fields["id"] = f"{time.time_ns() // 10**6:x}-{os.urandom(10).hex()}"
        try:
            body = json.dumps(fields, default=_plain).encode()
        except (TypeError, ValueError) as error:
            raise InputError(f"{call.name}: {error}") from None
        reply = self._link.request(call.name, _having(call.result), body)
        for warning in reply.get("warnings", ()):
            warn(warning)
        if "complaint" in reply:
            raise CostAboveBound(reply["complaint"])
        if not (call.result and table):
            return call.result and self._action(reply[call.result])
        if isinstance(result := reply[call.result], list):
            return list(map(self._action, result))
        from budgetrl.io.assignment import frame_like

        return frame_like(source, result)

    def _action(self, given: Json) -> Label:
        return range_label(self._range, given) if isinstance(given, list) and self._range else as_label(given)

    @functools.cached_property
    def _range(self) -> Range | None:
        """For its shape, which a new spec cannot change."""
        return actions if isinstance(actions := self.spec.actions, Range) else None

    @overload
    def status(self, account: None = None) -> Status: ...

    @overload
    def status(self, account: AccountName) -> AccountStatus: ...

    def status(self, account: AccountName | None = None) -> Status | AccountStatus:
        if account is not None:
            return self._link.request(
                f"status?{urlencode({'account': account_name(account)})}", _having("account")
            )
        status = self._link.request("status", _having("costs"))
        for each in status["chosen"]:
            each["action"] = as_label(each["action"])
        return status

    def _of_each_cost(self, figure: Literal["spent", "reserved", "budget"]) -> Array:
        return caps_from_json([cost[figure] for cost in self.status()["costs"].values()])

    @property
    def spec(self) -> Spec:
        return spec_from_json(self._link.request("spec", _having("actions")))

    @property
    def spent(self) -> Array:
        return self._of_each_cost("spent")

    @property
    def reserved(self) -> Array:
        return self._of_each_cost("reserved")

    @property
    def budget(self) -> Array:
        return self._of_each_cost("budget")

    @property
    def episodes(self) -> int:
        return self.status()["planned_episodes"]

    @property
    def episodes_played(self) -> int:
        return self.status()["episodes"]

    @property
    def open_episodes(self) -> dict[Hashable, OpenEpisode]:
        episodes, own = {}, _default_key(os.getpid())
        for each in self._link.request("episodes", lambda reply: isinstance(reply, list)):
            state = each["state"] if isinstance(each["state"], dict) else as_label(each["state"])
            key = None if each["episode"] == own else key_from_json(each["episode"])
            episodes[key] = OpenEpisode(each["step"], state, self._action(each["action"]))
        return episodes

    @property
    def policy(self) -> Policy:
        with tempfile.TemporaryDirectory() as folder:
            self._link.download("policy", path := Path(folder, "policy.zip"))
            return Policy.load(path)

    def save(self, path: PathLike) -> None:
        self._link.download("agent", path)

    def _saved(self) -> tuple[Document, dict[str, Array]]:
        with tempfile.TemporaryDirectory() as folder, reading("the server's agent", "agent"):
            self.save(path := Path(folder, "agent.zip"))
            return unpack(path, "agent")

    def export_log(self, path: PathLike) -> None:
        from budgetrl.agent.export import warn_of_open_window
        from budgetrl.io.writing import table_format

        self._link.download(f"log?format={table_format(path)}", path)
        warn_of_open_window(path, self.status()["creditable"])

    def close(self) -> None:
        """Close this process's connections. The server goes on."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _having(field: str | None) -> Callable[[Json], bool]:
    """Whether a reply has the field that its route always gives, or with none, only what any call may."""
    return lambda reply: (
        isinstance(reply, dict) and (field in reply if field else reply.keys() <= {"complaint", "warnings"})
    )


def _plain(value: Json) -> Json:
    """For what `json` does not know: a row of a data frame, an array, or another kind of number."""
    if hasattr(value, "keys"):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if is_missing(value) else float(value)
