"""The calls of `Agent` that change it, each declared once, for the server and for its client.

A line in `Calls` makes a method a route, a call in a batch, a part of the schema and a method of the client.
Its fields are the method's arguments, and `FIELDS` gives the JSON form of each by its name. Only that form is
checked here. The agent checks the meaning, so its errors are the same as in Python.
"""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from datetime import UTC, datetime
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from budgetrl.accounting.accounts import payers_of
from budgetrl.accounting.calendars import seconds_of
from budgetrl.agent.agent import Agent
from budgetrl.base.checks import floats, real, whole_number
from budgetrl.base.errors import InputError, shown
from budgetrl.core.keys import as_key, key_from_json, key_to_json
from budgetrl.core.labels import as_label
from budgetrl.core.limits import caps_from_json, caps_to_json
from budgetrl.core.spec import Spec, spec_from_json, spec_to_json
from budgetrl.storage.archive import Json

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Field(NamedTuple):
    """The JSON form of an argument or a result. None is null, and is never converted."""

    kind: Json  # a type, which the server enforces
    about: str = ""
    to_json: Callable[[str, Json], Json] = lambda name, value: value
    from_json: Callable[[Json], object] = lambda value: value
    is_optional: bool = False  # in JSON, although Python requires it


def _amounts(name: str, given: Json) -> Json:
    if isinstance(given, Mapping):
        return {key: real(name, each) for key, each in given.items()}
    is_several = isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0
    return [real(name, each) for each in given] if is_several else real(name, given)


def _by_action(name: str, given: Json) -> Json:
    if isinstance(given, Mapping):
        return {key: floats(name, each).tolist() for key, each in given.items()}
    return floats(name, given).tolist()


def _cap(name: str, given: Json) -> Json:
    if isinstance(given, np.ndarray) and given.ndim == 1:  # as `Agent.budget` gives it
        return caps_to_json(given)
    return _amounts(name, given) if isinstance(given, Mapping) else real(name, given)


def _state(given: Json) -> object:
    """Lists become the tuples that labels are."""
    if isinstance(given, dict):
        return {name: _state(each) if type(each) is list else each for name, each in given.items()}
    if not isinstance(given, list):
        return given
    return tuple(given if {list, dict}.isdisjoint(map(type, given)) else map(_state, given))


def _pairs(name: str, given: Json) -> Json:
    if not isinstance(given, Mapping):
        raise InputError(f"{name} must be {{key: its features, or None}}, not {shown(given)}")
    return [[as_label(key), row] for key, row in given.items()]


def _candidates(given: Json) -> object:
    if isinstance(given, list) and any(len(pair) != 2 for pair in given):
        raise InputError("actions must be an object, or a list of [key, features]")
    pairs = given.items() if isinstance(given, dict) else given
    if len(found := {as_label(key): _state(row) for key, row in pairs}) < len(given):
        raise InputError("actions has the same key twice")
    return found


def _action(name: str, given: Json) -> Json:
    return given.tolist() if isinstance(given, np.ndarray) else given


def _assigned(name: str, given: Json) -> Json:
    return (
        [_action(name, each) for each in given] if isinstance(given, list) else given.to_dict(as_series=False)
    )


def _spec_to_json(name: str, given: Json) -> Json:
    if not isinstance(given, Spec):
        raise InputError(f"{name} must be a Spec, not {shown(given)}")
    return spec_to_json(given)


def _spec(given: Json) -> Spec:
    try:
        return spec_from_json({"action_max_costs": None, **given})
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"spec must have the form that GET /spec gives, and fails at {shown(error)}"
        ) from None


def _key(given: Json) -> Hashable:
    try:
        return key_from_json(given)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(
            f"episode must be a string, a number or a list of those, not {shown(given)}"
        ) from None


_AMOUNTS = "A number, or for several costs an object with a number for each name."
_STATE = Field(
    object, "A state's label, or an object with a value or null for each feature.", from_json=_state
)
_MASK = Field(list[bool | float], "True for each action that is available, in their order.", _by_action)
_FLAG, _COUNT = Field(bool, "", lambda name, value: bool(value)), Field(int, "", whole_number)
_CAP = Field(
    float | dict[str, float] | list[float | None],
    _AMOUNTS,
    _cap,
    lambda cap: caps_from_json(cap) if isinstance(cap, list) else cap,
)
_TABLE = Field(dict[str, list[object]], "For each column's title, the list of its cells.")
FIELDS = {
    "episode": Field(
        object,
        "Your name for the episode: a string of at most 1,000 characters, a number or a list.",
        lambda name, key: key_to_json(as_key(key)),
        _key,
    ),
    "state": _STATE,
    "next_state": _STATE._replace(is_optional=True),
    "mask": _MASK,
    "next_mask": _MASK,
    "max_costs": Field(
        list[float] | dict[str, list[float]],
        "The most that each action can cost this time, or such a list for each cost's name.",
        _by_action,
    ),
    "actions": Field(
        dict[str, dict[str, object] | None] | list[list[object]],
        "This request's candidates: for each key, an object of features or null. Keys that are not strings "
        "go as a list of [key, features].",
        _pairs,
        _candidates,
    ),
    "expected_costs": Field(
        list[float] | dict[str, list[float]], "Your prediction for each action, as `max_costs`.", _by_action
    ),
    "expected_rewards": Field(list[float], "Your prediction for each action.", _by_action),
    "baseline": Field(
        object, "The action that today's rule would take, for a holdout or a max_loss.", _action, _state
    ),
    "action": Field(object, "", _action),
    "reward": Field(float | None, "In `observe`, null means unknown, which is not the same as 0.", real),
    "cost": Field(float | dict[str, float] | list[float], _AMOUNTS, _amounts),
    "account": Field(
        str | int | list[str | int | None],
        "An account's name. In `act`, also a list with a name or null for each action.",
        lambda name, given: payers_of(given),
    ),
    "terminated": _FLAG,
    "truncated": _FLAG,
    "budget": _CAP,
    "cost_limit": _CAP,
    "period_budget": _CAP,
    "quota": _CAP,
    "cost_floor": _CAP,
    "min_return": _CAP,
    "spec": Field(
        dict[str, object], "The whole new spec, in the form that `GET /spec` gives.", _spec_to_json, _spec
    ),
    "step_budget": Field(
        float | list[float] | dict[str, float | list[float]],
        "A number or a list by step, or for several costs an object with one of those for each name.",
        _by_action,
    ),
    "table": _TABLE,
    "outcomes": _TABLE,
    "details": _FLAG,
    "check": _FLAG,
    "assigned": Field(object, "", _assigned),
    "episodes": _COUNT,
    "steps": _COUNT,
    "until": Field(
        datetime,
        "With an offset, as in 2030-03-15T00:00:00+01:00.",
        lambda name, time: datetime.fromtimestamp(seconds_of(name, time), UTC).isoformat(),
    ),
}


class Call(NamedTuple):
    name: str
    about: str  # for the page of routes
    parameters: dict[str, inspect.Parameter]
    result: str | None  # the field of the reply that has what the method returns


CALLS: dict[str, Call] = {}


def _declared(
    method: Callable[Concatenate[Agent, Arguments], Result], about: str, result: str | None = None
) -> Callable[Concatenate["Calls", Arguments], Result]:
    """Adds the method to `CALLS`, and returns the client's, which has the same signature and docstring."""
    name, signature = method.__name__, inspect.signature(method)
    call = CALLS[name] = Call(name, about, dict(list(signature.parameters.items())[1:]), result)

    @functools.wraps(method)
    def remote(self: "Calls", /, *positional: Arguments.args, **named: Arguments.kwargs) -> Result:
        _, *given = signature.bind(self, *positional, **named).arguments.items()
        return self._make(call, dict(given))

    return remote


class Calls:
    def _make(self, call: Call, arguments: dict[str, object]) -> Json:
        raise NotImplementedError

    act = _declared(
        Agent.act,
        "Get the `action` to take. Its worst-case cost is reserved. If no action fits, the status is 409.",
        result="action",
    )
    observe = _declared(
        Agent.observe,
        "Report the outcome of the episode's last action, which settles its money. A cost above its "
        "declared bound is charged too, and the reply then has a `complaint`.",
    )
    act_all = _declared(
        Agent.act_all,
        "Get an action for each row, all or none. `episode`, `account` and `baseline` name columns. "
        "The reply's `assigned` is the list of actions, or with `details`, an object of columns.",
        result="assigned",
    )
    observe_all = _declared(
        Agent.observe_all,
        "Report many outcomes, as columns of a log. `episode` names the column of the keys.",
    )
    credit = _declared(
        Agent.credit, "Add a late reward to the episode's last observed step, within the feedback window."
    )
    amend = _declared(
        Agent.amend,
        "Correct the cost or the reward of the episode's last observed step. If the learner cannot take "
        "the step back, the reply has `warnings`.",
    )
    erase = _declared(Agent.erase, "Take the episode's key and features out of the agent. Its money stays.")
    cancel = _declared(
        Agent.cancel, "The episode's last action was not carried out: release its reservation."
    )
    abandon = _declared(
        Agent.abandon, "Close an episode that will not go on. An action with no outcome costs its worst case."
    )
    adjust = _declared(
        Agent.adjust,
        "Raise or lower the caps, move the end, or change the spec. What is left out stays. With `account`, "
        "open that account or change its caps.",
    )
