"""What the studies of speed share."""

import time

from benchmarks.runner import sized


def seconds_each(*works, repeats=5):
    """Each one's least time, after a call that may compile. They take turns, so drift slows them alike."""
    times = [[] for _ in works]
    for _ in range(1 + sized(repeats, 1)):
        for work, taken in zip(works, times, strict=True):
            began = time.perf_counter()
            work()
            taken.append(time.perf_counter() - began)
    return [min(taken[1:]) for taken in times]


def seconds(work, repeats=3):
    return seconds_each(work, repeats=repeats)[0]


def duration(seconds):
    """To three digits, in a unit that suits it."""
    units = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
    unit = next((unit for unit, size in units.items() if seconds >= 0.9995 * size), "ns")
    return f"{seconds / units[unit]:.3g} {unit}"
