"""The JSON of the server's requests and replies. The docstrings appear on its OpenAPI page.

These models check only the form. The agent checks the meaning, so its errors are the same as in Python.
"""

from collections.abc import Hashable
from typing import Annotated, Literal, NotRequired

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, JsonValue
from typing_extensions import TypedDict

from budgetrl.agent.agent import Agent
from budgetrl.base.errors import CostAboveBound, InputError, shown
from budgetrl.core.keys import key_from_json
from budgetrl.core.labels import Label
from budgetrl.storage.archive import Json

MOST_BYTES, MOST_CALLS = 2**20, 1000  # in one request


def _canonical(value: Json) -> Json:
    """Lists become the tuples that labels are. Fields are sorted, so a retry is known in any order."""
    if isinstance(value, dict):
        return {
            name: _canonical(each) if type(each) is list else each for name, each in sorted(value.items())
        }
    return tuple(map(_canonical, value)) if isinstance(value, list) else value


Amounts = Annotated[
    float | dict[str, float],
    AfterValidator(_canonical),
    Field(description="A number, or for several costs an object with a number for each name."),
]
State = Annotated[
    JsonValue,
    AfterValidator(_canonical),
    Field(description="A state's label, or an object with a value or null for each feature."),
]
Mask = Annotated[
    list[bool | float] | None, Field(description="True for each action that is available, in their order.")
]
Key = Annotated[
    JsonValue,
    Field(description="Your name for the episode: a string of at most 1,000 characters, a number or a list."),
]


class Reply(TypedDict):
    action: NotRequired[JsonValue]
    complaint: NotRequired[str]


class Failure(TypedDict):
    error: str
    message: str


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Call(Request):
    id: str = Field(
        min_length=1,
        max_length=200,
        description="A new name for each call, such as a UUID. A retry repeats it, and gets the first reply.",
    )

    def make(self, agent: Agent) -> Reply:
        raise NotImplementedError


class EpisodeCall(Call):
    episode: Key = None

    @property
    def key(self) -> Hashable:
        try:
            return key_from_json(self.episode)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"episode must be a string, a number or a list of those, not {shown(self.episode)}"
            ) from None


class Act(EpisodeCall):
    """Get the `action` to take. Its worst-case cost is reserved. If no action fits, the status is 409."""

    call: Literal["act"] = "act"
    state: State
    mask: Mask = None
    max_costs: Annotated[
        list[float] | dict[str, list[float]] | None,
        Field(
            description="The most that each action can cost this time, or such a list for each cost's name."
        ),
    ] = None

    def make(self, agent: Agent) -> Reply:
        return {"action": agent.act(self.state, self.mask, self.key, max_costs=self.max_costs)}


class Observe(EpisodeCall):
    """Report the outcome of the episode's last action, which settles its money.

    A cost above its declared bound is charged too, and the reply then has a `complaint`.
    """

    call: Literal["observe"] = "observe"
    reward: float | None = Field(description="Null if it is not known, which is not the same as 0.")
    cost: Amounts | list[float]
    next_state: State = None
    terminated: bool = False
    truncated: bool = False
    next_mask: Mask = None

    def make(self, agent: Agent) -> Reply:
        ending = self.terminated, self.truncated
        try:
            agent.observe(self.reward, self.cost, self.next_state, *ending, self.next_mask, self.key)
        except CostAboveBound as complaint:
            return {"complaint": str(complaint)}
        return {}


class Credit(EpisodeCall):
    """Add a late reward to the episode's last observed step, within the feedback window."""

    call: Literal["credit"] = "credit"
    reward: float

    def make(self, agent: Agent) -> Reply:
        agent.credit(self.reward, self.key)
        return {}


class Amend(EpisodeCall):
    """Correct the cost or the reward of the episode's last observed step."""

    call: Literal["amend"] = "amend"
    cost: Amounts | list[float] | None = None
    reward: float | None = None

    def make(self, agent: Agent) -> Reply:
        agent.amend(self.key, cost=self.cost, reward=self.reward)
        return {}


class Erase(EpisodeCall):
    """Take the key and its features out of the journal and the agent. Its money stays."""

    call: Literal["erase"] = "erase"

    def make(self, agent: Agent) -> Reply:
        agent.erase(self.key)
        return {}


class Cancel(EpisodeCall):
    """The episode's last action was not carried out: release its reservation."""

    call: Literal["cancel"] = "cancel"

    def make(self, agent: Agent) -> Reply:
        agent.cancel(self.key)
        return {}


class Abandon(EpisodeCall):
    """Close an episode that will not go on. An action with no outcome costs its worst case."""

    call: Literal["abandon"] = "abandon"

    def make(self, agent: Agent) -> Reply:
        agent.abandon(self.key)
        return {}


class Adjust(Call):
    """Raise or lower the caps, or move the end. What is left out stays as it is."""

    call: Literal["adjust"] = "adjust"
    budget: Amounts | None = None
    episodes: int | None = None
    cost_limit: Amounts | None = None
    period_budget: Amounts | None = None
    until: AwareDatetime | None = None
    steps: int | None = None

    def make(self, agent: Agent) -> Reply:
        agent.adjust(**self.model_dump(exclude={"id", "call"}))
        return {}


CALLS = (Act, Observe, Credit, Amend, Erase, Cancel, Abandon, Adjust)


class Batch(Request):
    """Make several calls, in order. Each names its `call`, and succeeds or fails alone."""

    calls: list[
        Annotated[
            Act | Observe | Credit | Amend | Erase | Cancel | Abandon | Adjust, Field(discriminator="call")
        ]
    ] = Field(max_length=MOST_CALLS)


class Replies(TypedDict):
    replies: list[Failure | Reply]


class OpenEpisode(TypedDict):
    episode: JsonValue
    step: int
    state: Label
    action: Label
