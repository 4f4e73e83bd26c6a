"""`check_learner`: the behaviour that the loop, the ledger and `compare` rely on."""

from collections.abc import Callable

from budgetrl.base.errors import InputError
from budgetrl.core.problem import Problem
from budgetrl.core.tabulate import Transition, tabulate
from budgetrl.learners import registry
from budgetrl.learners.protocol import Algorithm
from budgetrl.learners.task import make_task
from budgetrl.planning.evaluations import exact_evaluation
from budgetrl.simulation.learn import learn
from budgetrl.simulation.runners import ProblemRunner

_EPISODES = 200


def check_learner(algorithm: str | Algorithm | Callable[[Problem], Algorithm]) -> None:
    """Raise `AssertionError`, naming the rule, unless the learner keeps to the protocol.

    It must take only allowed actions, also when the budget narrows them; give a valid policy without
    changing its behaviour; repeat itself for a seed; and share nothing between runs. How well it learns is
    not checked.

    A learner whose settings depend on the problem may be given as a function from a `Problem` to them.

    Examples:
        >>> import budgetrl as brl
        >>> brl.check_learner(brl.EpsGreedy())
    """
    for problem in (
        _problem("rewards in [0, 1]", 1.0, 0.0),
        _problem("large and negative rewards", 500.0, -300.0),
    ):
        is_factory = (
            callable(algorithm) and not isinstance(algorithm, type) and not hasattr(algorithm, "start")
        )
        settings = registry.resolve(algorithm(problem) if is_factory else algorithm)  # type: ignore[operator,arg-type]
        try:
            _check(problem, settings)
        except (InputError, AssertionError) as error:
            raise AssertionError(
                f"{registry.name_of(settings)}, on a problem with {problem.name}: {error}"
            ) from error


def _check(problem: Problem, algorithm: Algorithm) -> None:
    for budget in (0.5 * _EPISODES, 3.0):
        first, second = (
            learn(problem, _EPISODES, budget=budget, algorithm=algorithm, progress=False) for _ in "12"
        )
        exact_evaluation(problem, first.policy)
        if (first.total_reward, first.steps) != (second.total_reward, second.steps):
            raise AssertionError(
                "two runs with one seed differ: draw from task.seed, and keep state out of the settings"
            )
        unasked = ProblemRunner(problem, make_task(problem.spec, _EPISODES, budget=budget), algorithm)
        unasked.advance(_EPISODES)
        if unasked.measure(_EPISODES)["total_reward"] != first.total_reward:
            raise AssertionError("asking for its policy changes what it does")


def _problem(name: str, scale: float, shift: float) -> Problem:
    """Three states in a ring, with a free action, an action that may end the episode, and a masked one."""

    def outcomes(state: int, action: int) -> list[Transition]:
        if (state, action) == (1, 2):
            return []
        pay, cost = (0.2, 0.6, 1.0)[action] * scale, action / 2
        ends = action == 2
        return [
            Transition((state + 1) % 3, 0.7, pay + shift, cost),
            Transition(state, 0.3, pay / 3 + shift, cost / 2, ends),
        ]

    return tabulate(outcomes, 3, 3, horizon=4, start={0: 0.5, 1: 0.5}, name=name)
