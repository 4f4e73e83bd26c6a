"""`connect`: an agent that lives in a server."""

import functools
import json
import os
import tempfile
import time
import uuid
from collections.abc import Hashable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from numpy.typing import ArrayLike

from budgetrl.accounting.calendars import seconds_of
from budgetrl.agent.status import OpenEpisode
from budgetrl.base.checks import Array, real, whole_number
from budgetrl.base.errors import CostAboveBound, InputError
from budgetrl.core.features import is_missing
from budgetrl.core.keys import as_key, key_from_json, key_to_json
from budgetrl.core.labels import Label, as_label
from budgetrl.core.limits import Cap, cap_array, cap_value, caps_from_json
from budgetrl.core.spec import Spec
from budgetrl.core.spec_json import spec_from_json
from budgetrl.policies.policy import Policy
from budgetrl.serving.link import Link
from budgetrl.storage.archive import Json
from budgetrl.storage.atomic import PathLike

if TYPE_CHECKING:
    from budgetrl.agent.arguments import Costs, CostsByAction
    from budgetrl.agent.status import Status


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


class RemoteAgent:
    """See `Agent` for each call."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def _call(self, name: str, **fields: object) -> Json:
        # Ids that grow with time keep the journal's index of them quick to write.
        call_id = f"{time.time_ns() // 10**6:x}-{os.urandom(10).hex()}"
        try:
            body = json.dumps({"id": call_id, **fields}, default=_plain).encode()
        except (TypeError, ValueError) as error:
            raise InputError(f"{name}: {error}") from None
        return self._link.request(name, body)

    def _about(self, episode: Hashable, name: str, **fields: object) -> Json:
        key = _default_key(os.getpid()) if episode is None else key_to_json(as_key(episode))
        return self._call(name, episode=key, **fields)

    def act(
        self,
        state: object,
        mask: ArrayLike | None = None,
        episode: Hashable = None,
        *,
        max_costs: "CostsByAction | None" = None,
    ) -> Label:
        bounds = {} if max_costs is None else {"max_costs": max_costs}
        return as_label(self._about(episode, "act", state=state, mask=mask, **bounds)["action"])

    def observe(
        self,
        reward: float | None,
        cost: "Costs",
        next_state: object,
        terminated: bool = False,
        truncated: bool = False,
        next_mask: ArrayLike | None = None,
        episode: Hashable = None,
    ) -> None:
        outcome = {
            "reward": _amounts("reward", reward),
            "cost": _amounts("cost", cost),
            "next_state": next_state,
        }
        ending = {"terminated": bool(terminated), "truncated": bool(truncated), "next_mask": next_mask}
        if complaint := self._about(episode, "observe", **outcome, **ending).get("complaint"):
            raise CostAboveBound(complaint)

    def credit(self, reward: float, episode: Hashable = None) -> None:
        self._about(episode, "credit", reward=real("reward", reward))

    def amend(
        self, episode: Hashable = None, *, cost: "Costs | None" = None, reward: float | None = None
    ) -> None:
        self._about(episode, "amend", cost=_amounts("cost", cost), reward=_amounts("reward", reward))

    def erase(self, episode: Hashable) -> None:
        self._call("erase", episode=key_to_json(as_key(episode)))

    def cancel(self, episode: Hashable = None) -> None:
        self._about(episode, "cancel")

    def abandon(self, episode: Hashable = None) -> None:
        self._about(episode, "abandon")

    def adjust(
        self,
        *,
        budget: Cap = None,
        episodes: int | None = None,
        cost_limit: Cap = None,
        period_budget: Cap = None,
        until: datetime | None = None,
        steps: int | None = None,
    ) -> None:
        names = self.spec.cost_names
        given = {"budget": budget, "cost_limit": cost_limit, "period_budget": period_budget}
        self._call(
            "adjust",
            **{what: cap_value(cap_array(what, cap, names), names) for what, cap in given.items()},
            episodes=None if episodes is None else whole_number("episodes", episodes),
            steps=None if steps is None else whole_number("steps", steps),
            until=None
            if until is None
            else datetime.fromtimestamp(seconds_of("until", until), UTC).isoformat(),
        )

    def status(self) -> "Status":
        status = self._link.request("status")
        for each in status["chosen"]:
            each["action"] = as_label(each["action"])
        return status

    def _of_each_cost(self, figure: Literal["spent", "reserved", "budget"]) -> Array:
        return caps_from_json([cost[figure] for cost in self.status()["costs"].values()])

    @functools.cached_property
    def spec(self) -> Spec:
        return spec_from_json(self._link.request("spec"))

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
        for each in self._link.request("episodes"):
            state = each["state"] if isinstance(each["state"], dict) else as_label(each["state"])
            key = None if each["episode"] == own else key_from_json(each["episode"])
            episodes[key] = OpenEpisode(each["step"], state, as_label(each["action"]))
        return episodes

    @property
    def policy(self) -> Policy:
        with tempfile.TemporaryDirectory() as folder:
            self._link.download("policy", path := Path(folder, "policy.zip"))
            return Policy.load(path)

    def save(self, path: PathLike) -> None:
        self._link.download("agent", path)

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


def _amounts(name: str, given: Json) -> Json:
    if given is None:
        return None
    if isinstance(given, Mapping):
        return {key: real(name, each) for key, each in given.items()}
    is_several = isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0
    return [real(name, each) for each in given] if is_several else real(name, given)


def _plain(value: Json) -> Json:
    """For what `json` does not know: a row of a data frame, an array, or another kind of number."""
    if hasattr(value, "keys"):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if is_missing(value) else float(value)
