"""A built-in learner's section of a saved agent: its fields at one revision, without its experience."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar, cast

import numpy as np

from budgetrl.base.checks import Array, real
from budgetrl.base.errors import InputError
from budgetrl.experience.counts import Counts
from budgetrl.experience.offers import Offers
from budgetrl.experience.saving import checked_like
from budgetrl.learners.plan import Plan
from budgetrl.learners.protocol import LearnerState, ModelBased
from budgetrl.storage.archive import Document

Part = TypeVar("Part")


def with_parts(whole: Part, parts: Mapping[str, object]) -> Part:
    """A NamedTuple with some fields replaced."""
    return cast(Part, cast(NamedTuple, whole)._replace(**parts))


def _own_parts(whole: object) -> dict[str, object]:
    parts = cast(NamedTuple, whole)._asdict()
    return {name: part for name, part in parts.items() if not isinstance(part, Offers | Counts)}


def _leaves(whole: object, prefix: str) -> Iterator[tuple[str, object]]:
    for name, part in _own_parts(whole).items():
        yield from _leaves(part, f"{prefix}{name}.") if isinstance(part, tuple) else [(prefix + name, part)]


def learner_section(learner: LearnerState) -> tuple[Document, dict[str, Array]]:
    """Its scalars and its arrays."""
    leaves = dict(_leaves(learner, ""))
    scalars = {name: leaf for name, leaf in leaves.items() if not isinstance(leaf, np.ndarray)}
    return scalars, {f"learner.{name}": leaf for name, leaf in leaves.items() if isinstance(leaf, np.ndarray)}


def restored_learner(fresh: LearnerState, section: Document, arrays: Mapping[str, Array]) -> LearnerState:
    """At another revision, a model-based learner stays fresh, and so plans anew from its experience."""
    if section["revision"] == fresh.revision:
        return _restored(fresh, "", section["state"], arrays)
    if isinstance(fresh, ModelBased):
        return fresh
    raise InputError(
        f"it holds revision {section['revision']} of {section['name']}, and this budgetrl has revision "
        f"{fresh.revision}: upgrade to a newer budgetrl"
    )


def _restored(fresh: Part, prefix: str, scalars: Document, arrays: Mapping[str, Array]) -> Part:
    """Checked so that no kernel can index out of bounds. A scalar that was not saved stays as it is."""
    parts: dict[str, object] = {}
    is_plan = isinstance(fresh, Plan)
    for field, part in _own_parts(fresh).items():
        name = prefix + field
        if isinstance(part, tuple):
            parts[field] = _restored(part, f"{name}.", scalars, arrays)
        elif isinstance(part, np.ndarray):
            saved = arrays[f"learner.{name}"]
            # A plan's shapes vary, so it checks them itself.
            parts[field] = checked_like(np.empty(saved.shape, part.dtype) if is_plan else part, name, saved)
        elif isinstance(part, float) or is_plan:
            parts[field] = type(part)(real(name, scalars.get(name, part)))  # type: ignore[call-arg]
        elif scalars.get(name, part) != part:  # Whole numbers follow from the task, and may be positions.
            raise ValueError(f"{name} does not fit the agent's settings")
    restored = with_parts(fresh, parts)
    if isinstance(restored, Plan) and not restored.fits(cast(Plan, fresh)):
        raise ValueError("its plan holds positions that are out of range")
    return restored
