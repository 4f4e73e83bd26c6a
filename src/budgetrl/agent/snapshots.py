"""An agent as a document and arrays (docs/formats.md)."""

import io
from collections.abc import Mapping
from typing import cast

import msgspec
import numpy as np

from budgetrl.accounting import saving
from budgetrl.accounting.accounts import SavedAccounts
from budgetrl.accounting.saving import SavedTreasury
from budgetrl.agent.events import LearnerStatus
from budgetrl.agent.floors import Unconfirmed
from budgetrl.agent.learning import Learning
from budgetrl.agent.setup import Setup
from budgetrl.agent.starting import count_pending, with_learner
from budgetrl.agent.state import AgentState, Situation
from budgetrl.agent.window import SavedWindow
from budgetrl.base.checks import Array
from budgetrl.core.labels import as_label
from budgetrl.core.limits import Amount
from budgetrl.core.spec import spec_from_json, spec_of_parts, spec_parts, spec_to_json
from budgetrl.core.spec_change import RETIRED
from budgetrl.launch.episodes import SavedLaunch
from budgetrl.learners import registry
from budgetrl.learners.protocol import Algorithm
from budgetrl.learners.saving import experience_section, learner_section, restored_learner
from budgetrl.models.delayed import ACTION, REWARD, HeldOutcomes
from budgetrl.storage import version_2
from budgetrl.storage.archive import Count, Document, Json, checked_like, pack, require_positions, to_plain


class SavedAgent(msgspec.Struct):
    spec: Document
    setup: Setup
    treasury: SavedTreasury
    situations: list[Situation]  # of the treasury's open episodes, in their order
    chosen: list[Count]
    window: SavedWindow | None
    insight: LearnerStatus
    reserves_max_cost: bool
    draws: int
    learner: Document
    bounded_requests: Count = 0
    mean_bounds: list[list[Amount]] | None = None
    chosen_keys: list[tuple[Json, Count]] = []
    unconfirmed: Unconfirmed | None = None
    accounts: SavedAccounts | None = None
    earlier_specs: list[Document] = []
    launch: SavedLaunch | None = None
    averaged_requests: Count | None = None  # in `mean_bounds`, if not all of the bounded ones
    has_given_way: bool = False


def take(agent: AgentState) -> tuple[Document, dict[str, Array]]:
    settings, learner = registry.to_json(cast(Algorithm, agent.algorithm)), agent.learner
    (spec, bounds), (treasury, money) = spec_parts(agent.spec), saving.saved(agent.treasury)
    window, held = agent.window.saved() if agent.window else (None, {})
    (scalars, arrays), (accounts, of_accounts) = learner_section(learner), agent.accounts.saved()
    launch, of_launch = agent.launch.saved() if agent.launch else (None, {})
    situations = [agent.situations[slot] for _, slot in agent.treasury.open_slots()]
    saved = SavedAgent(
        {},
        agent.setup,
        treasury,
        [msgspec.structs.replace(each, state=agent.states.to_json(each.state)) for each in situations],
        agent.chosen,
        window,
        agent.present_learner_status(),
        agent.reserves_max_cost,
        int(cast(Learning, agent.learning).draws[0]),
        {},
        agent.usual_bounds.requests,
        agent.usual_bounds.mean.tolist(),
        list(agent.chosen_keys.items()),
        agent.unconfirmed,
        accounts,
        [spec_to_json(each) for each in agent.earlier_specs],
        launch,
        agent.usual_bounds.averaged,
        agent.has_given_way,
    )
    document = to_plain(saved)
    document |= {"spec": spec, "learner": {**settings, "revision": learner.revision, "state": scalars}}
    if agent.arrivals is not None:
        arrays |= {f"experience.arrivals.{name}": each for name, each in agent.arrivals._asdict().items()}
    return document, arrays | experience_section(learner) | bounds | money | held | of_accounts | of_launch


def packed(document: Document, arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    pack(buffer, "agent", document, arrays)
    return buffer.getvalue()


def restore(document: Document, arrays: Mapping[str, Array], learns: bool = True) -> AgentState:
    """Call it inside `reading`, which turns whatever fails into a message about the file."""
    is_old = document["version"] < 3
    if is_old:
        document, arrays = version_2.upgraded_agent(document, arrays)
    saved = msgspec.convert(document, SavedAgent, str_keys=True)
    agent = AgentState(spec_of_parts(saved.spec, arrays), saved.setup, saved.reserves_max_cost, learns)
    agent.insight, agent.chosen[:] = saved.insight, np.reshape(saved.chosen, len(agent.chosen)).tolist()
    agent.chosen_keys.update({as_label(key): times for key, times in saved.chosen_keys})
    agent.earlier_specs = list(map(spec_from_json, saved.earlier_specs))
    agent.action_means, agent.has_given_way = saved.insight.action_means, saved.has_given_way
    if agent.launch:
        agent.launch.restore(cast(SavedLaunch, saved.launch), arrays)
    agent.plans_in_replay = not (is_old or agent.background)
    if saved.unconfirmed:
        agent.unconfirmed.add(saved.unconfirmed.lost, is_lost=True)
        agent.unconfirmed.add(saved.unconfirmed.unrated)
        agent.unconfirmed.steps = saved.unconfirmed.steps
    if len(saved.insight.nearest) not in (0, 1 + len(agent.cost)):
        raise ValueError("its learner's status does not fit its costs")
    if saved.mean_bounds:
        usual = agent.usual_bounds
        usual.requests, usual.mean[:] = saved.bounded_requests, saved.mean_bounds
        usual.averaged = usual.requests if saved.averaged_requests is None else saved.averaged_requests
    saving.restore(agent.treasury, saved.treasury, arrays)
    agent.accounts.restore(saved.accounts, arrays)
    for (_, slot), situation in zip(agent.treasury.open_slots(), saved.situations, strict=True):
        situation.state = agent.states.from_json(situation.state)
        situation.action = range(RETIRED, len(agent.chosen)).index(situation.action) + RETIRED
        if len(situation.action_features or ()) not in (0, agent.actions.columns.width):
            raise ValueError("an open episode's action does not fit the spec")
        agent.situations[slot] = situation
    if agent.window and saved.window:
        agent.window.restore(saved.window, arrays)
        _check_window(agent.window.held, agent)
    if agent.arrivals is not None:
        for name, fresh in agent.arrivals._asdict().items():
            fresh[...] = checked_like(fresh, name, arrays[f"experience.arrivals.{name}"], True)
        agent.states.codes(agent.arrivals.states.reshape(-1, agent.states.width))  # checks positions
    if learns:
        algorithm = registry.from_json(saved.learner)
        fresh = registry.start(algorithm, saved.setup.first_task(agent.spec))
        with_learner(agent, algorithm, restored_learner(fresh, saved.learner, arrays)).draws[0] = saved.draws
        count_pending(agent)
    return agent


def _check_window(held: HeldOutcomes, agent: AgentState) -> None:
    steps = held.as_steps(rows := held.rows())
    require_positions("its window", steps.step, agent.steps)
    require_positions("its window", rows[:, ACTION] - RETIRED, len(agent.chosen) - RETIRED)
    if not (rows[:, REWARD + 1 : REWARD + steps.payoffs.shape[1]] >= 0).all():
        raise ValueError("its window holds costs that are out of range")
    agent.states.codes(np.vstack([steps.features, steps.reached]))  # checks positions
