"""A learner's settings are declared once: for Python, the command line and saved files."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar, Protocol, TypeVar

import numpy as np

from budgetrl.base.checks import real
from budgetrl.base.errors import InputError
from budgetrl.learners.task import Task

BONUS_HELP = "Multiplies the exploration bonuses."
DELTA_HELP = "The chance of failure that the confidence bounds allow."

Value = TypeVar("Value")
PACED_HELP = "Aim at what is left of the budget per episode, in place of the fixed cap."


class Settings(Protocol):
    """A built-in learner's frozen dataclass."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[object]]]
    name: ClassVar[str]

    def start(self, task: Task) -> object: ...


def setting(default: Value, help: str, low: float = 0.0, high: float = np.inf, zero: bool = True) -> Value:
    """A field that is a flag if its default is one, and else a number or `{cost name: number}`."""
    return dataclasses.field(default=default, metadata={"help": help, "bounds": (low, high), "zero": zero})


def check_settings(settings: Settings) -> None:
    for field in dataclasses.fields(settings):
        value, name = getattr(settings, field.name), f"{field.name} of {settings.name}"
        if "bounds" not in field.metadata or (value is None and field.default is None):
            continue
        if isinstance(field.default, bool):
            if not isinstance(value, bool):
                raise InputError(f"{name} must be true or false, not {value!r}")
        elif isinstance(value, Mapping) and "Mapping" in str(field.type):
            value = {cost: real(name, each, *field.metadata["bounds"]) for cost, each in value.items()}
        else:
            value = real(name, value, *field.metadata["bounds"])
        if value == 0 and not field.metadata["zero"]:
            raise InputError(f"{name} must be above 0")
        object.__setattr__(settings, field.name, value)
