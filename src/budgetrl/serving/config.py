"""The TOML file that describes a new agent. Its names are the arguments of `Spec` and `Agent`."""

import contextlib
import inspect
import re
import time
import tomllib
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self, cast

import msgspec
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, field_validator

from budgetrl.accounting.accounts import Terms
from budgetrl.accounting.calendars import zone_named
from budgetrl.agent.replicas import created
from budgetrl.agent.setup import Setup
from budgetrl.agent.starting import new_agent
from budgetrl.agent.state import AgentState
from budgetrl.agent.status import Status, status_of
from budgetrl.agent.warm_starts import start_from
from budgetrl.base.checks import unknown
from budgetrl.base.errors import InputError, warn
from budgetrl.core.actions import Range
from budgetrl.core.features import Features, Kind, Vector
from budgetrl.core.limits import CAPS, FLOORS
from budgetrl.core.spec import Spec, spec_to_json
from budgetrl.launch.assignment import LaunchTerms
from budgetrl.learners import registry
from budgetrl.learners.paced_model.learner import PacedModel
from budgetrl.learners.protocol import Algorithm
from budgetrl.serving.failures import faults
from budgetrl.storage.addresses import is_database
from budgetrl.storage.archive import Document, Json

_MOST_BYTES = 2**24
_KINDS: dict[str, Kind] = {"number": float, "text": str}
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_LISTS = ("actions", "reward_range", "action_max_costs", "mask")  # settings that could pass for categories
_Amounts = float | dict[str, float]


class _Ends(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    low: float | list[float]
    high: float | list[float]


class _File(BaseModel):
    model_config = ConfigDict(strict=True)

    states: int | list[Json] | None = None
    features: dict[str, JsonValue] | None = None
    actions: int | list[Json] | _Ends | None = None
    action_features: dict[str, JsonValue] | None = None
    horizon: int | float = 1
    reward_range: list[float]
    max_cost: _Amounts
    action_max_costs: list[Json] | dict[str, list[Json]] | None = None
    mask: list[Json] | None = None
    time_varying: bool = False
    max_return: float | None = None

    episodes: int | float | None = None
    steps: int | float | None = None
    budget: _Amounts | None = None
    cost_limit: _Amounts | None = None
    episode_budget: _Amounts | None = None
    risk: float | None = None
    step_budget: float | list[float] | dict[str, float | list[float]] | None = None
    quota: _Amounts | None = None
    cost_floor: _Amounts | None = None
    min_return: _Amounts | None = None
    until: datetime | None = None
    period: str | None = None
    period_budget: _Amounts | None = None
    timezone: str | None = None
    feedback_window: timedelta | None = None
    algorithm: str | None = Field(None, min_length=1)
    settings: dict[str, JsonValue] = {}
    seed: int = 0
    half_life: float | None = None
    warm_start: str | None = Field(None, min_length=1)
    accounts: dict[str, dict[str, _Amounts]] | None = None
    holdout: float | None = None
    max_loss: float | None = None

    @field_validator("until", mode="before")
    @classmethod
    def _moment(cls, given: object) -> object:
        if not isinstance(given, datetime):
            shown = repr(given) if isinstance(given, str) else given
            raise ValueError(
                f"give a date and a time, with no quotes, as in 2030-03-15T00:00:00, not {shown}"
            )
        return given

    @field_validator("feedback_window", mode="before")
    @classmethod
    def _duration(cls, given: object) -> timedelta:
        found = re.fullmatch(r"(\d{1,7}(?:\.\d+)?)\s*([a-z]+)", str(given).strip().lower())
        unit = re.sub(r"(?<=..)s$", "", found[2]) if found else ""  # "ms" is not the plural of "m".
        if not found or not (units := [n for name, n in _SECONDS.items() if name.startswith(unit)]):
            raise ValueError(f'give a number and a unit, as in "90 minutes" or "2 days", not {given!r}')
        return timedelta(seconds=float(found[1]) * units[0])

    def spec(self) -> Spec:
        states = self.states if self.features is None else Features(dict(_kinds(self.features)))
        if states is None or None not in (self.states, self.features):
            raise InputError("give either states or a [features] table")
        bounds = self.model_dump(include={"mask", "time_varying", "action_max_costs", "max_return"})
        reward_range: Json = self.reward_range
        if (self.actions is None) == (self.action_features is None):
            raise InputError("give either actions or an [action_features] table")
        actions: Json = (
            Range(self.actions.low, self.actions.high) if isinstance(self.actions, _Ends) else self.actions
        )
        actions = actions if self.action_features is None else Features(dict(_kinds(self.action_features)))
        return Spec(states, actions, self.horizon, reward_range, self.max_cost, **bounds)

    def end(self) -> datetime | None:
        if self.until is None or self.until.tzinfo:
            return self.until
        if self.timezone is None:
            raise InputError('until has no time zone: add one, as in timezone = "Europe/Berlin" or "UTC"')
        return self.until.replace(tzinfo=zone_named(self.timezone))


def _kinds(features: dict[str, Json]) -> Iterator[tuple[str, Kind]]:
    for name, kind in features.items():
        if isinstance(kind, dict) and kind.keys() == {"vector"}:
            try:
                yield name, Vector(kind["vector"])
            except InputError as error:
                raise InputError(f"feature {name!r}: {error}") from None
            continue
        if not isinstance(kind, list) and str(kind) not in _KINDS:
            raise InputError(
                f'feature {name!r} must be "number", "text", a list of categories or {{ vector = LENGTH }}, '
                f"not {kind!r}"
            )
        yield name, kind if isinstance(kind, list) else _KINDS[kind]


def _require_settings_above_tables(content: Document, text: str) -> None:
    """TOML puts a line in the table above it, so a setting at the end would name a feature or a cost."""
    for table in re.findall(r"^\s*\[\s*(features|action_features|max_cost)\s*\]", text, re.M):
        for name, value in content.get(table, {}).items():
            is_kind = str(value) in _KINDS or (isinstance(value, list) and name not in _LISTS)
            if name in _File.model_fields and name not in content and not is_kind:
                raise InputError(
                    f"{name} stands in the table [{table}], so it is not read as a setting: move it above "
                    f"[{table}]. If it does belong there, write the table as {table} = {{ {name} = ... }}"
                )


class Config(NamedTuple):
    path: Path
    spec: Spec
    setup: Setup
    accounts: Terms
    algorithm: Algorithm | None  # None if the file says nothing of it
    warm_start: Path | str | None

    @classmethod
    def read(cls, path: Path) -> Self:
        with _naming(path):
            if path.stat().st_size > _MOST_BYTES:
                raise InputError(f"it is larger than {_MOST_BYTES:,} bytes")
            content = tomllib.loads(text := path.read_text("utf-8-sig"))
            if strangers := [name for name in content if name not in _File.model_fields]:
                raise unknown("setting", strangers[0], _File.model_fields)
            _require_settings_above_tables(content, text)
            file = _File.model_validate(content)
            spec, named = file.spec(), {*CAPS, *FLOORS, *inspect.signature(Setup.of).parameters} - {"until"}
            setup, accounts = Setup.of(
                spec, **file.model_dump(include=named), until=file.end(), background=True
            )
            name = file.algorithm or registry.default_for(spec)
            algorithm = registry.by_name(name, file.settings) if file.algorithm or file.settings else None
        start = file.warm_start
        return cls(
            path,
            spec,
            setup,
            accounts,
            algorithm,
            path.parent / start if start and not is_database(start) else start,
        )

    def create(self, journal: str) -> Status:
        with _naming(self.path):
            start = start_from(self.warm_start, self.spec, now := time.time())
            agent = new_agent(self.spec, self.setup, self.algorithm, start, now, self.accounts)
        created(journal, agent).close()
        return status_of(agent, agent.treasury.now)

    def require_same(self, agent: AgentState, journal: str) -> None:
        """Each setting must be what the journal's agent began with, or what it was adjusted to."""
        own = registry.resolve_for(self.spec, self.algorithm)
        algorithm = own if agent.has_given_way and own == PacedModel() else cast(Algorithm, agent.algorithm)
        first = _settings(agent.specs[0], agent.setup, algorithm)
        now = _settings(agent.spec, agent.present_setup(), algorithm)
        now["accounts"] = agent.accounts.terms().digest() if agent.accounts.rows else first["accounts"]
        described = _settings(self.spec, self.setup, own)
        if changed := [name for name in first if described[name] not in (first[name], now[name])]:
            raise InputError(
                f"{self.path} differs from the agent in {journal} in its {', '.join(changed)}. `serve` only "
                "checks a config: leave out --config to go on, and change caps with the /adjust route"
            )
        words = {name: f"{name} is {value}" for name, value in now.items()} | {"accounts": "accounts differ"}
        if adjusted := [words[name] for name in now if described[name] != now[name]]:
            warn(f"the agent was adjusted after {self.path} created it, so its {' and its '.join(adjusted)}")


def _settings(spec: Spec, setup: Setup, algorithm: Algorithm) -> Document:
    return {
        **spec_to_json(spec),
        **setup.terms(),
        "feedback_window": setup.feedback_window,
        "algorithm": registry.name_of(algorithm),
        "settings": registry.summary_of(algorithm),
        "seed": setup.seed,
        "half_life": setup.half_life,
        "accounts": setup.accounts,
        **msgspec.structs.asdict(setup.launch or LaunchTerms()),
    }


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InputError(f"{path}: {faults(error.errors())}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, which TOML requires: save it again as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
