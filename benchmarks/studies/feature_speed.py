"""The time and memory of paced-features, beside Vowpal Wabbit's time."""

import resource
import time

import loky
import numpy as np

import budgetrl as brl
from benchmarks.peers.vowpal_speed import vowpal_seconds
from benchmarks.problems.workloads import BLOCK, Workload
from benchmarks.runner import measurement, sized, table
from benchmarks.timing import duration

CASES = {
    "10 numbers, 10 actions": ("numbers", [10**4, 10**5, 10**6]),
    "`Vector(384)`, 5 actions": ("embedding", [10**4, 10**5]),
    "5 numbers, 100 candidates with 4 each": ("candidates", [10**4]),
}
_TURNS, _TURN = 10, 200  # that Vowpal Wabbit gets during a run, and the requests in each


def seconds_by_block(name, requests):
    """On the processor, for `act` and `observe` with all that they refit and plan; and of a usual request."""
    workload = Workload(name)
    names, costs = [f"x{j}" for j in range(workload.numbers)], workload.costs.tolist()
    kinds = {"prompt": brl.Vector(len(names))} if name == "embedding" else dict.fromkeys(names, float)
    item = brl.Features(dict.fromkeys("abcd", float))
    spec = brl.Spec(brl.Features(kinds), item, 1, (0, 1), 1)
    if name != "candidates":
        spec = brl.Spec(spec.states, workload.actions, 1, (0, 1), 1, action_max_costs=costs)
    catalogue = [dict(zip(item.kinds, row, strict=False)) for row in workload.catalogue.tolist()]
    agent = brl.Agent(spec, requests, budget=0.2 * requests)
    for number in range(0, requests, BLOCK):
        rows, offered, rewards = workload.block(number // BLOCK, min(BLOCK, requests))
        rows = rows[:, None] if name == "embedding" else rows.tolist()
        states, offered = [dict(zip(kinds, row, strict=True)) for row in rows], offered.tolist()
        rewards = [dict(zip(*each, strict=True)) for each in zip(offered, rewards.tolist(), strict=True)]
        arguments = [
            {"actions": {i: catalogue[i] for i in own}, "max_costs": [costs[i] for i in own]}
            if name == "candidates"
            else {}
            for own in offered
        ]
        began, ends = time.process_time(), []
        for state, said, reward in zip(states, arguments, rewards, strict=True):
            action = agent.act(state, **said)
            agent.observe(reward[action], costs[action], None)
            ends.append(time.perf_counter())
        yield time.process_time() - began, np.median(np.diff(ends))


def _in_turns(name, requests):
    """The two take turns, so that a change in the machine's speed slows them alike."""
    list(seconds_by_block(name, 300))  # It may compile.
    ours, theirs, gap = [], [], max(requests // BLOCK // _TURNS, 1)
    for number, seconds in enumerate(seconds_by_block(name, requests)):
        ours.append(seconds)
        if number % gap == 0:
            theirs.append(vowpal_seconds(name, number, sized(_TURN, 10)))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    totals, medians = np.transpose(ours)
    return {
        "ours": totals.sum() / requests,
        "median": np.median(medians),
        "vowpal": np.mean(theirs),
        "gigabytes": gigabytes,
    }


@measurement(paths=["src"])
def timed(name, requests):
    """In a process of its own, for the memory's sake."""
    with loky.ProcessPoolExecutor(1) as process:
        return process.submit(_in_turns, name, sized(requests, 300)).result()


@table("feature-speed")
def speed_table():
    yield (
        "a request has",
        "requests",
        "`act` plus `observe`",
        "their median",
        "Vowpal Wabbit",
        "speed ratio",
        "peak memory",
    )
    for title, (name, lengths) in CASES.items():
        for requests in lengths:
            ours, median, theirs, gigabytes = timed(name, requests).values()
            times = duration(ours), duration(median), duration(theirs), f"{theirs / ours:.2f}×"
            yield title, f"{requests:,}", *times, f"{gigabytes:.2f} GB"
