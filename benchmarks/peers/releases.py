"""Times the jobs that are named on standard input, with whichever budgetrl is on the path.

This is a script, and its jobs use only what the releases have too. Each is answered with a line of JSON: its
seconds on the processor for each step, and its steps. The process ends as a crash would, closing no journal.
"""

import functools
import json
import os
import sys
import time

import numpy as np

import budgetrl as brl

load, left_open = functools.cache(brl.problems.load), []


def thesis_learner(name):
    return brl.UcbHcq(bonus_scale=1e-4) if name == "ucb-hcq" else brl.UcbScq(price=0.05, bonus_scale=1e-4)


def learn(name, learner, episodes):
    problem, limit = load(name), brl.problems.SUITE[name]
    return lambda: brl.learn(problem, episodes, cost_limit=limit, algorithm=thesis_learner(learner)).steps


def solve(name, limit):
    return lambda: left_open.append(brl.solve(load(name), limit).policy.act(0, 0))


def lake_agent(episodes):
    return brl.Agent(brl.Spec(16, 4, 30, (0, 1), 1.0), episodes, budget=episodes)


@functools.cache
def lake_calls(episodes):
    """The states and outcomes that an agent meets on FrozenLake-v1. A twin agent repeats its actions."""
    import gymnasium

    agent, env, calls = lake_agent(episodes), gymnasium.make("FrozenLake-v1"), []
    for episode in range(episodes):
        state = env.reset(seed=episode)[0]
        for _ in range(30):
            reached, reward, ended, _, _ = env.step(agent.act(state))
            calls.append((state, (reward, float(ended and not reward), reached, ended)))
            agent.observe(*calls[-1][1])
            state = reached
            if ended:
                break
    return calls


def live_on_the_lake(episodes):
    agent, calls = lake_agent(episodes), lake_calls(episodes)

    def work():
        for state, outcome in calls:
            agent.act(state)
            agent.observe(*outcome)
        return len(calls)

    return work


def steps_of_the_lake(episodes):
    import gymnasium

    env, actions = gymnasium.make("FrozenLake-v1"), np.random.default_rng(0).integers(4, size=30).tolist()

    def work():
        env.reset(seed=0)
        for action in actions * episodes:
            env.unwrapped.s = 0  # The episode never ends, so no reset is counted.
            env.step(action)
        return len(actions) * episodes

    return work


def live_for_one_step(episodes):
    costs, rng = [0.0, 0.25, 0.5, 1.0], np.random.default_rng(0)
    agent = brl.Agent(brl.Spec(16, 4, 1, (0, 1), 1.0, action_max_costs=costs), episodes, budget=episodes / 5)
    visitors = list(zip(rng.integers(16, size=episodes).tolist(), rng.random(episodes).tolist(), strict=True))

    def work():
        for state, luck in visitors:
            action = agent.act(state)
            agent.observe(float(luck < 0.1 + 0.1 * action), costs[action], state)
        return episodes

    return work


def live_with_features(events, journal):
    states, costs = brl.Features({f"x{j}": float for j in range(7)} | {"segment": str}), [0.0, 0.25, 0.5, 1.0]
    spec, rng = brl.Spec(states, 4, 1, (0, 1), 1.0, action_max_costs=costs), np.random.default_rng(0)
    left_open.append(agent := brl.Agent(spec, 20_000, budget=4000, journal=journal))

    def work():
        for *values, luck in rng.random((events // 2, 8)).tolist():
            state = {f"x{j}": x for j, x in enumerate(values)} | {"segment": f"s{int(5 * values[6])}"}
            action = agent.act(state)
            agent.observe(float(luck < 0.1 + 0.2 * action * values[0]), costs[action], None)

    return work


def resume(journal):
    return lambda: left_open.append(brl.Agent.resume(journal))


if __name__ == "__main__":
    for line in sys.stdin:
        job, *arguments = json.loads(line)
        work = globals()[job](*arguments)
        began, steps = time.process_time(), work() or 1
        print(json.dumps([(time.process_time() - began) / steps, steps]), flush=True)
    os._exit(0)
