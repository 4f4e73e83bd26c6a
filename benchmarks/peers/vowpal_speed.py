"""The time that Vowpal Wabbit takes on the requests of `workloads.py`."""

import functools
import time

from benchmarks.peers import isolated
from benchmarks.problems.workloads import Workload


@functools.cache
def _started(name):
    import vowpalwabbit

    workload = Workload(name)
    lines = [
        f"|a a{i} " + " ".join(f"z{j}:{value:.4f}" for j, value in enumerate([cost, *row]))
        for i, (cost, row) in enumerate(zip(workload.costs, workload.catalogue, strict=True))
    ]
    return workload, lines, vowpalwabbit.Workspace("--cb_explore_adf --cb_type mtr -q sa --quiet")


@isolated("numpy", "vowpalwabbit==9.11.9")
def vowpal_seconds(name, block, size):
    """On the processor, of one `predict` and `learn`. The lines of text are made beforehand."""
    workload, lines, model = _started(name)
    states, offered, rewards = workload.block(block, size)
    requests = [
        [
            "shared |s " + " ".join(f"x{j}:{value:.4f}" for j, value in enumerate(row)),
            *(lines[i] for i in own),
        ]
        for row, own in zip(states.tolist(), offered.tolist(), strict=True)
    ]
    rewards, began = rewards.tolist(), time.process_time()
    for turn, (request, reward) in enumerate(zip(requests, rewards, strict=True)):
        chances, taken = model.predict(request), turn % len(reward)
        request[1 + taken] = f"0:{-reward[taken]}:{chances[taken]:.6f} {request[1 + taken]}"
        model.learn(request)
    return (time.process_time() - began) / size
