"""The terms of a launch, and what is fixed about an episode before its first action."""

from typing import Annotated, NamedTuple, Self

import msgspec

from budgetrl.base.checks import real
from budgetrl.base.errors import InputError
from budgetrl.core.spec import Spec, never_ends
from budgetrl.storage.archive import Fraction

GROUPS = 1000  # into which keys are hashed, so that an interval allows for a key that comes back


class LaunchTerms(msgspec.Struct, frozen=True):
    holdout: Fraction = 0.0
    max_loss: Fraction | None = None

    @classmethod
    def of(cls, spec: Spec, holdout: float | None, max_loss: float | None) -> Self | None:
        """None if the learner is to take every episode."""
        terms = cls(_fraction("holdout", holdout or 0), max_loss and _fraction("max_loss", max_loss))
        if terms.max_loss == 0:
            raise InputError("max_loss must be above 0: a learner that may lose nothing can try nothing")
        if terms == cls():
            return None
        if never_ends(spec.horizon):
            raise InputError(
                "holdout and max_loss give whole episodes to the rule, and this problem never ends. "
                "Give it a finite horizon"
            )
        if terms.max_loss and spec.reward_range[1] <= 0:
            raise InputError(
                "max_loss is a part of what the rule earns, and no reward here is above 0. Measure rewards "
                "from the worst outcome, or use only a holdout"
            )
        return terms


def _fraction(name: str, given: float) -> float:
    if not 0 <= (value := real(name, given)) < 1:
        raise InputError(f"{name} must be a fraction below 1, such as 0.05 for 5%, not {value:g}")
    return value


class Assignment(msgspec.Struct, array_like=True, frozen=True, gc=False):
    is_learners: bool
    differs: bool  # False if the learner was known to act as the rule does. The side is then of no account.
    share: Fraction  # the chance that it had of being the learner's
    fresh_share: Fraction  # that chance, given the side of the holdout if its key had been seen before
    group: Annotated[int, msgspec.Meta(ge=0, lt=GROUPS)]
    of_learner: list[float]  # (1 + M,) predicted reward and costs
    of_rule: list[float]


class Episode(msgspec.Struct, array_like=True, gc=False):
    assignment: Assignment
    totals: list[float]  # (1 + M,) so far
    unknown: int = 0  # steps with no reward
    belief: Fraction = 0.0  # the chance that it is the learner's, given only its actions so far
    last_row: int | None = None  # None while it is open. Then the end of its rows in the feedback window.


class Span(NamedTuple):
    """The bounds of an episode's total reward."""

    low: float
    high: float

    @classmethod
    def of(cls, spec: Spec) -> "Span":
        """An unknown reward counts as 0, and an episode may end early, so 0 is always within."""
        low, high = (bound * spec.horizon for bound in spec.reward_range)
        high = high if spec.max_return is None else min(high, spec.max_return)
        return cls(min(low, 0.0), max(high, 0.0))

    @property
    def width(self) -> float:
        return self.high - self.low

    def clip(self, reward: float) -> float:
        return min(max(reward, self.low), self.high)
