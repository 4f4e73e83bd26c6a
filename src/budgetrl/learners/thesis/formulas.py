"""The step sizes and bonus constant that the thesis's learners share (Kuang 2020, chapter 4)."""

import math

from budgetrl.base.jit import inlined
from budgetrl.core.spec import shape_of
from budgetrl.learners.task import Task

BETA_HELP = "β in the step size 1 / (1 − β + β·t^ω); by default 1 / (2 × horizon)."
OMEGA_HELP = "ω in the step size."
TIES_HELP = "Break ties at random, not towards the first action."


@inlined
def step_size(visits: float, beta: float, omega: float) -> float:
    """Weight of the newest sample: α = 1 / (1 − β + β·t^ω). Eq. 4.6."""
    return 1 / (1 - beta + beta * (visits if omega == 1 else visits**omega))


def beta_of(task: Task, beta: float | None) -> float:
    return beta or 1 / (2 * task.spec.horizon)


def confidence(task: Task, scale: float, delta: float, beta: float | None) -> float:
    """√(2ι/β) with ι = ln(2SAT/δ), scaled. U₁, U₂ and U₃ are 2H, H and γB times this over √t (Lemma 5.2)."""
    iota = math.log(2 * math.prod(shape_of(task.spec)) * task.episodes / delta)
    return scale * math.sqrt(2 * iota / beta_of(task, beta))
