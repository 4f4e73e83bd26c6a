"""Problems whose data comes from other installed packages."""

import importlib.util
from pathlib import Path

import numpy as np

from budgetrl.base.errors import missing_extra
from budgetrl.core.problem import Problem


def frozen_lake(horizon: int = 30) -> Problem:
    """Cross Gymnasium's slippery 4×4 lake; falling into a hole costs."""
    return _lake("4x4", horizon)


def frozen_lake_8x8(horizon: int = 100) -> Problem:
    """Cross Gymnasium's slippery 8×8 lake; falling into a hole costs."""
    return _lake("8x8", horizon)


def _lake(size: str, horizon: int) -> Problem:
    from gymnasium.envs.toy_text import FrozenLakeEnv

    from budgetrl.io.gym.models import from_gymnasium

    env = FrozenLakeEnv(map_name=size)
    hole = np.ravel(env.desc) == b"H"
    return from_gymnasium(env, lambda state, _, reached, *rest: hole[reached] and not hole[state], horizon)


def sepsis_files() -> Path:
    # Importing icu_sepsis would import the retired `gym` package, so only its files are read.
    package = importlib.util.find_spec("icu_sepsis")
    if package is None or package.origin is None:
        raise missing_extra("icu-sepsis", "sepsis")
    return Path(package.origin).parent / "envs" / "assets"


def icu_sepsis(horizon: int = 50) -> Problem:
    """Treat sepsis for survival; vasopressors cost (Choudhary et al. 2024; not medical guidance).

    Action = 5 × fluid level + vasopressor level. Only the actions that the records support are available.
    """
    with np.load(sepsis_files() / "dynamics.npz") as data:
        transitions, rewards, start = data["tx_mat"], data["r_mat"], data["d_0"]
    mask = np.zeros(transitions.shape[:2], bool)
    for state, line in enumerate((sepsis_files() / "admissible_actions.txt").read_text().splitlines()[1:]):
        mask[state, list(map(int, line.split()))] = True
    costs = np.broadcast_to(np.arange(25) % 5, mask.shape)
    return Problem.from_arrays(transitions, rewards, costs, horizon, start, mask, np.arange(716) >= 713)
