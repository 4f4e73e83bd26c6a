"""The server's side of the calls: a model for each request, and its reply."""

import contextvars
import logging
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, Union

from pydantic import BaseModel, ConfigDict, Field, JsonValue, create_model
from pydantic_core import to_json
from typing_extensions import TypedDict

from budgetrl.agent.agent import Agent
from budgetrl.base.errors import BudgetExhausted, CostAboveBound, InputError
from budgetrl.core.labels import Label
from budgetrl.serving.calls import CALLS, FIELDS, Call
from budgetrl.serving.failures import Answer, refusal
from budgetrl.storage.archive import Document
from budgetrl.storage.copies import JournalError

# In one request. A number takes at most 26 bytes, so there is room for `MOST_CANDIDATE_NUMBERS` in vectors.
MOST_BYTES, MOST_CALLS = 2**26, 1000

_warnings = contextvars.ContextVar[list[str]]("warnings")  # of the call that is being made


def _note_warning(record: logging.LogRecord) -> bool:
    _, is_warning, text = record.getMessage().partition("budgetrl: warning: ")  # as `warn` gives it
    if is_warning:
        _warnings.get([]).append(text)
    return True


logging.getLogger("budgetrl").addFilter(_note_warning)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class CallBody(Body):
    id: str = Field(
        min_length=1,
        max_length=200,
        description="A new name for each call, such as a UUID. A retry repeats it, and gets the first reply.",
    )
    call: str

    def make(self, agent: Agent) -> Answer:
        call, before = CALLS[self.call], _warnings.set(warnings := list[str]())
        reply: Document = {}
        try:
            arguments = {
                name: None if given is None else FIELDS[name].from_json(given)
                for name, given in vars(self).items()
                if name in call.parameters
            }
            result = getattr(agent, call.name)(**arguments)
            if call.result:
                reply[call.result] = FIELDS[call.result].to_json(call.result, result)
        except CostAboveBound as complaint:
            reply["complaint"] = str(complaint)
        except JournalError:
            raise
        except (InputError, BudgetExhausted) as error:
            return refusal(error)
        finally:
            _warnings.reset(before)
        return Answer(200, to_json(reply | {"warnings": warnings} if warnings else reply))


def _model_of(call: Call) -> type[CallBody]:
    fields: Document = {"call": (Literal[call.name], call.name)}
    for name, parameter in call.parameters.items():
        field, default = FIELDS[name], ... if parameter.default is parameter.empty else parameter.default
        default = None if field.is_optional else default
        kind = field.kind | None if default is None else field.kind
        fields[name] = kind, Field(default, description=field.about or None)
    return create_model(call.name.title(), __base__=CallBody, __doc__=call.about, **fields)


REQUESTS = {name: _model_of(call) for name, call in CALLS.items()}
if TYPE_CHECKING:
    _AnyRequest = CallBody
else:
    _AnyRequest = Annotated[Union[*REQUESTS.values()], Field(discriminator="call")]


class Batch(Body):
    """Make several calls, in order. Each names its `call`, and succeeds or fails alone."""

    calls: list[_AnyRequest] = Field(max_length=MOST_CALLS)


BODIES: dict[str, type[Body]] = {**REQUESTS, "batch": Batch}  # by route


class Reply(TypedDict):
    action: NotRequired[JsonValue]
    assigned: NotRequired[JsonValue]
    complaint: NotRequired[str]
    warnings: NotRequired[list[str]]


class Failure(TypedDict):
    error: str
    message: str


class Replies(TypedDict):
    replies: list[Failure | Reply]


class OpenEpisode(TypedDict):
    episode: JsonValue
    step: int
    state: Label
    action: Label
