"""A built-in learner in a saved agent: its experience, and its other fields as they are at one revision."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar, cast

import numpy as np

from budgetrl.base.checks import Array, real
from budgetrl.base.errors import InputError
from budgetrl.learners.features.plan import FeaturePlan, PackedMemories
from budgetrl.learners.features.trials import RecentEpisodes
from budgetrl.learners.plan import TablePlan
from budgetrl.learners.protocol import LearnerState, Planning
from budgetrl.models.saving import EXPERIENCE
from budgetrl.policies.rule import PricedRule, Workspace
from budgetrl.policies.saving import named_arrays, saved_rule
from budgetrl.policies.spending_grid import Grid
from budgetrl.storage.archive import Document, checked_like

Part = TypeVar("Part")


def _with_parts(whole: Part, parts: Mapping[str, object]) -> Part:
    """A NamedTuple with some fields replaced."""
    return cast(Part, cast(NamedTuple, whole)._replace(**parts))


def _own_parts(whole: object) -> dict[str, object]:
    parts = cast(NamedTuple, whole)._asdict()
    return {name: part for name, part in parts.items() if not isinstance(part, (*EXPERIENCE, Workspace))}


def _leaves(whole: object, prefix: str) -> Iterator[tuple[str, object]]:
    for name, part in _own_parts(whole).items():
        if isinstance(part, PricedRule):
            yield from named_arrays(part, f"{prefix}{name}.").items()
        elif isinstance(part, tuple):
            yield from _leaves(part, f"{prefix}{name}.")
        else:
            yield prefix + name, part


def _experience(learner: LearnerState) -> dict[str, object]:
    return {
        name: part for name, part in cast(NamedTuple, learner)._asdict().items() if type(part) in EXPERIENCE
    }


def experience_section(learner: LearnerState) -> dict[str, Array]:
    parts = _experience(learner).values()
    return {name: array for part in parts for name, array in EXPERIENCE[type(part)][0](part).items()}


def _with_experience(learner: LearnerState, arrays: Mapping[str, Array]) -> LearnerState:
    parts = {name: EXPERIENCE[type(part)][1](part, arrays) for name, part in _experience(learner).items()}
    return _with_parts(learner, parts).loaded()


def learner_section(learner: LearnerState) -> tuple[Document, dict[str, Array]]:
    """Its scalars and its arrays."""
    leaves = dict(_leaves(learner, ""))
    scalars = {name: leaf for name, leaf in leaves.items() if not isinstance(leaf, np.ndarray)}
    return scalars, {f"learner.{name}": leaf for name, leaf in leaves.items() if isinstance(leaf, np.ndarray)}


def restored_learner(fresh: LearnerState, section: Document, arrays: Mapping[str, Array]) -> LearnerState:
    """At another revision, a learner that plans does so anew, from its experience."""
    if section["revision"] == fresh.revision:
        return _with_experience(_restored(fresh, "", section["state"], arrays), arrays)
    if isinstance(fresh, Planning):
        return _with_experience(fresh, arrays)
    raise InputError(
        f"it holds revision {section['revision']} of {section['name']}, and this budgetrl has revision "
        f"{fresh.revision}: upgrade to a newer budgetrl"
    )


def with_own_parts(learner: LearnerState, scalars: Document, arrays: Mapping[str, Array]) -> LearnerState:
    """From the `learner_section` of another one that has had the same experience."""
    return _restored(learner, "", scalars, arrays).loaded()


def _restored(fresh: Part, prefix: str, scalars: Document, arrays: Mapping[str, Array]) -> Part:
    """Checked so that no kernel can index out of bounds. A scalar that was not saved stays as it is."""
    parts: dict[str, object] = {}
    is_plan = isinstance(fresh, TablePlan | FeaturePlan | PackedMemories | Grid)
    for field, part in _own_parts(fresh).items():
        name = prefix + field
        if isinstance(part, PricedRule):
            parts[field] = saved_rule(arrays, f"learner.{name}.", part)
        elif isinstance(part, tuple):
            parts[field] = _restored(part, f"{name}.", scalars, arrays)
        elif isinstance(part, np.ndarray):
            saved = (
                arrays.get(f"learner.{name}", part)
                if isinstance(fresh, Grid | RecentEpisodes) or field in ("nearest", "cuts")
                else arrays[f"learner.{name}"]
            )
            # A plan's shapes vary, so it checks them itself.
            like = np.empty(saved.shape, part.dtype) if is_plan and saved.ndim == part.ndim else part
            parts[field] = checked_like(like, name, saved)
        elif isinstance(part, float) or is_plan:
            parts[field] = type(part)(real(name, scalars.get(name, part)))  # type: ignore[call-arg]
        elif scalars.get(name, part) != part:  # Whole numbers follow from the task, and may be positions.
            raise ValueError(f"{name} does not fit the agent's settings")
    restored = _with_parts(fresh, parts)
    if isinstance(restored, TablePlan | FeaturePlan) and not restored.fits(fresh):  # type: ignore[arg-type]
        raise ValueError("its plan holds positions that are out of range")
    return restored
