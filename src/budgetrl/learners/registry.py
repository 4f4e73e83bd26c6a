"""The built-in learners by name, and their settings as JSON."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from budgetrl.base.checks import unknown
from budgetrl.base.errors import InputError
from budgetrl.base.jit import is_compiled
from budgetrl.core.actions import actions_in_words, listed_actions
from budgetrl.core.features import Features
from budgetrl.core.labels import Labels
from budgetrl.core.limits import Constraint
from budgetrl.core.spec import Spec, never_ends
from budgetrl.learners.baselines.conrl import ConRl
from budgetrl.learners.baselines.dope import Dope
from budgetrl.learners.baselines.eps_greedy import EpsGreedy
from budgetrl.learners.baselines.opt_cmdp import OptCmdp
from budgetrl.learners.baselines.psrl import Psrl
from budgetrl.learners.baselines.triple_q import TripleQ
from budgetrl.learners.control.settings import PacedControl, is_control, require_control
from budgetrl.learners.features.learner import PacedFeatures
from budgetrl.learners.paced_model.learner import PacedModel
from budgetrl.learners.paced_q import PacedQ
from budgetrl.learners.plain import PlainState
from budgetrl.learners.protocol import Algorithm, LearnerState
from budgetrl.learners.settings import Settings
from budgetrl.learners.task import Task
from budgetrl.learners.thesis.ucb_hcq import UcbHcq
from budgetrl.learners.thesis.ucb_scq import UcbScq
from budgetrl.policies.policy import Policy, states_of
from budgetrl.storage.archive import Document, Json

_BUILT_IN: list[type[Settings]] = [
    PacedModel,
    PacedFeatures,
    PacedControl,
    PacedQ,
    UcbScq,
    UcbHcq,
    EpsGreedy,
    TripleQ,
    ConRl,
    OptCmdp,
    Dope,
    Psrl,
]
_DEFAULTS = PacedModel, PacedFeatures, PacedControl
LEARNERS = {cls.name: cls for cls in _BUILT_IN}


def by_name(name: str, settings: Mapping[str, object]) -> Algorithm:
    if name not in LEARNERS:
        raise unknown("algorithm", name, LEARNERS)
    known = [field.name for field in dataclasses.fields(LEARNERS[name])]
    for key in settings:
        if key not in known:
            raise unknown(f"setting of {name}:", key, known)
    return LEARNERS[name](**settings)


def resolve(algorithm: str | Algorithm) -> Algorithm:
    if isinstance(algorithm, str):
        return by_name(algorithm, {})
    if isinstance(algorithm, type) or not callable(getattr(algorithm, "start", None)):
        raise InputError(f"algorithm must be a name, or an object such as PacedModel(), not {algorithm!r}")
    return algorithm


def _is_listed(spec: Spec) -> bool:
    return isinstance(spec.states, Labels) and isinstance(spec.actions, Labels)


def default_for(spec: Spec) -> str:
    if is_control(spec):
        return PacedControl.name
    return PacedModel.name if _is_listed(spec) else PacedFeatures.name


def resolve_for(spec: Spec, algorithm: str | Algorithm | None) -> Algorithm:
    return resolve(default_for(spec) if algorithm is None else algorithm)


def require_suited(algorithm: Algorithm, spec: Spec) -> None:
    if isinstance(algorithm, PacedControl):
        require_control(spec)
        return
    has_features, name = isinstance(spec.states, Features), name_of(algorithm)
    is_one_step = (
        isinstance(algorithm, PacedFeatures) and spec.horizon == 1
    )  # Any states and actions will do.
    if not (is_one_step or isinstance(spec.actions, Labels)):
        raise InputError(
            f"{name} needs listed actions, not {actions_in_words(spec.actions)}: use {default_for(spec)}"
        )
    if not is_one_step and isinstance(algorithm, PacedFeatures) != has_features:
        needs, has = ("listed states", "features") if has_features else ("features", "listed states")
        raise InputError(f"{name} needs {needs}, and this problem has {has}: use {default_for(spec)}")
    if never_ends(spec.horizon) and not isinstance(algorithm, _DEFAULTS):
        raise InputError(f"{name_of(algorithm)} needs a finite horizon: use {default_for(spec)}")


def start(algorithm: Algorithm, task: Task) -> LearnerState:
    require_suited(algorithm, task.spec)
    if task.risk and not isinstance(algorithm, _DEFAULTS):
        raise InputError(
            f"{name_of(algorithm)} cannot keep a risk: use {default_for(task.spec)}, or leave risk out, "
            "which makes episode_budget a hard cap"
        )
    started = algorithm.start(task)
    learner = (
        cast(LearnerState, started)
        if type(algorithm) is PacedControl or is_compiled(started)
        else PlainState(started, task)
    )
    if task.half_life < np.inf and not learner.forgets:
        instead = "leave it out" if is_control(task.spec) else "use paced-model"
        raise InputError(f"{name_of(algorithm)} cannot forget, so it takes no half_life: {instead}")
    require_floors_kept(learner, algorithm, task.spec, task.floors)
    return learner


def require_floors_kept(
    learner: LearnerState, algorithm: Algorithm, spec: Spec, floors: Sequence[Constraint]
) -> None:
    if floors and not learner.keeps_floors:
        instead = "list the actions" if is_control(spec) else f"use {default_for(spec)}"
        raise InputError(f"{name_of(algorithm)} cannot keep a {floors[0].floor.argument}: {instead}")


def name_of(algorithm: Algorithm) -> str:
    return str(getattr(algorithm, "name", type(algorithm).__name__))


def settings_of(algorithm: object) -> dict[str, object]:
    if dataclasses.is_dataclass(algorithm):
        return {field.name: getattr(algorithm, field.name) for field in dataclasses.fields(algorithm)}
    return {name: value for name, value in getattr(algorithm, "__dict__", {}).items() if name[0] != "_"}


def summary_of(algorithm: Algorithm) -> Document:
    """The settings for a reader: a value that JSON cannot hold appears as its `repr`."""

    def shown(value: object) -> Json:
        if isinstance(value, Mapping):
            return {str(key): shown(each) for key, each in value.items()}
        fits_json = (
            value is None or isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value))
        )
        return value if fits_json else repr(value)

    return shown(settings_of(algorithm))


def described(algorithm: Algorithm) -> tuple[str, Document]:
    return name_of(algorithm), summary_of(algorithm)


def to_json(algorithm: Algorithm) -> Document:
    if type(algorithm) not in _BUILT_IN:
        raise InputError(
            f"only built-in learners can be saved or journalled, and {name_of(algorithm)} is not one"
        )
    settings = settings_of(algorithm)
    policies = {
        name: [states_of(value).to_json(), listed_actions(value.actions).to_json(), value.probabilities()]
        for name, value in settings.items()
        if isinstance(value, Policy)
    }
    settings = {name: value for name, value in settings.items() if name not in policies}
    return {"name": name_of(algorithm), "settings": settings, "policies": policies}


def from_json(saved: Document) -> Algorithm:
    policies = {
        name: Policy.from_probabilities(table, states, actions)
        for name, (states, actions, table) in saved["policies"].items()
    }
    return by_name(saved["name"], {**saved["settings"], **policies})
