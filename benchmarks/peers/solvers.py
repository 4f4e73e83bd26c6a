"""Q-learning in rlberry-scool, and planning in stormpy. A model is a problem's columns of outcomes."""

import time

import numpy as np

from benchmarks.peers import isolated


@isolated("rlberry-scool")
def rlberry_seconds_a_step(model, steps):
    from rlberry.envs import FiniteMDP
    from rlberry_scool.agents.tabular_rl import QLAgent

    model = {name: np.array(column) for name, column in model.items()}
    states, actions = model["state"].max() + 1, model["action"].max() + 1
    moves, rewards = np.zeros((states, actions, states)), np.zeros((states, actions))
    np.add.at(moves, (model["state"], model["action"], model["next_state"]), model["probability"])
    np.add.at(rewards, (model["state"], model["action"]), model["probability"] * model["reward"])
    agent = QLAgent(FiniteMDP(rewards, moves), exploration_type="epsilon", exploration_rate=0.1)
    began = time.perf_counter()
    agent.fit(steps)
    return (time.perf_counter() - began) / steps


def storm_model(model):
    """One extra first step draws the start. Terminal states already absorb, for nothing."""
    from stormpy import datastructures, models

    states = len(model["start"])
    builder = datastructures.SparseMatrixBuilder(force_dimensions=False, has_custom_row_grouping=True)
    pairs, choice = np.unique(model["state"] * 1000 + model["action"], return_inverse=True)
    for row, pair in enumerate(pairs):
        if row == 0 or pair // 1000 != pairs[row - 1] // 1000:
            builder.new_row_group(row)
        chances = np.bincount(model["next_state"][choice == row], model["probability"][choice == row])
        for reached in np.flatnonzero(chances):
            builder.add_next_value(row, int(reached), chances[reached])
    builder.new_row_group(len(pairs))
    for state in np.flatnonzero(model["start"]):
        builder.add_next_value(len(pairs), int(state), model["start"][state])
    labels = models.StateLabeling(states + 1)
    labels.add_label("init")
    labels.add_label_to_state("init", states)
    labels.add_label("goal")
    for state in np.unique(model["next_state"][model["terminated"] & (model["reward"] > 0)]):
        labels.add_label_to_state("goal", int(state))
    payoffs = {
        name: np.bincount(choice, model["probability"] * model[name].ravel()) for name in ("reward", "cost")
    }
    payoffs |= {"units": payoffs["cost"].round(), "moves": np.ones(len(pairs))}
    rewards = {
        name: models.SparseRewardModel(optional_state_action_reward_vector=[*each, 0])
        for name, each in payoffs.items()
    }
    matrix = builder.build(overridden_column_count=states + 1)
    return models.SparseMdp(models.SparseModelComponents(matrix, labels, rewards))


@isolated("numpy", "stormpy>=2,<3")
def storm_seconds_and_value(model, query):
    import stormpy

    model = {name: np.array(column) for name, column in model.items()}
    mdp, formula, times = storm_model(model), stormpy.parse_properties(query)[0], []
    for _ in range(3):
        began = time.perf_counter()
        value = stormpy.model_checking(mdp, formula, only_initial_states=True)[len(model["start"])]
        times.append(time.perf_counter() - began)
    return min(times), getattr(value, "value", value)
