"""Small logs and checks that the tests of `fit` share."""

import numpy as np

import budgetrl as brl


def one_step(**columns):
    return brl.read_log({"state": np.zeros(len(columns["action"]), int), **columns})


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


def steady(lengths, **flags):
    """Episodes that earn 1 at every step, and cost 1 at every other."""
    step = np.concatenate([np.arange(length) for length in lengths])
    log = {"episode": np.repeat(np.arange(len(lengths)), lengths), "step": step, "state": 0 * step}
    log |= {"action": step % 2, "reward": 1 + 0 * step, "cost": step % 2, "next_state": 0 * step}
    return log | {name: is_set & (np.roll(step, -1) == 0) for name, is_set in flags.items()}


def treated_share(policy, table):
    return np.mean(np.array(policy.assign(table, rng=0, budget=np.inf), int))
