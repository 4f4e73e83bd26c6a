"""How far a live run has come towards its floors and returns, for its plans and for its status.

The ledger errs on the side of the caps: it charges an action that was never observed at its worst case, and
takes a reward that is not yet known for 0. Neither would be right for a floor, so both are left out here.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np
from typing_extensions import TypedDict

from budgetrl.accounting.pace import progress
from budgetrl.accounting.reservations import Register
from budgetrl.agent.window import Window
from budgetrl.base.checks import Array
from budgetrl.core.limits import Floor, finite_or_none

_SLIGHT = 0.01  # of a target. A smaller shortfall is no news.
_FEWEST, _EARLY, _ENOUGH = 30, 0.05, 500  # episodes, a part of the run, and episodes: see `Attained.status`


class Unconfirmed(msgspec.Struct):
    """The parts of what was spent of each cost that say nothing of a floor, or of a return."""

    lost: list[float]  # charged for actions that were never observed
    unrated: list[float]  # of steps whose reward is unknown
    steps: int = 0  # of both kinds

    @classmethod
    def none(cls, costs: int) -> "Unconfirmed":
        return cls([0.0] * costs, [0.0] * costs)

    def add(self, costs: Array | list[float], is_lost: bool = False, steps: int = 0) -> None:
        amounts = self.lost if is_lost else self.unrated
        amounts[:] = np.maximum(np.add(costs, amounts), 0).tolist()
        self.steps += steps


class FloorStatus(TypedDict):
    name: str
    cost: str
    target: float
    so_far: float | None
    out_of_reach: bool
    at_best: float | None


class Attained(NamedTuple):
    """The arrays are (M,)."""

    episodes: float
    confirmed: Array  # costs that were observed
    pending: Array  # what the pending actions should add to those
    reward: float  # of the steps whose reward is in
    rated: Array  # their costs
    rated_share: Array  # the part of the costs that ever gets a reward

    @classmethod
    def of(
        cls, register: Register, unconfirmed: Unconfirmed, window: Window | None, now: float
    ) -> "Attained":
        ledger = register.books.ledger
        confirmed = np.maximum(ledger.spent - unconfirmed.lost, 0)
        rated = np.maximum(confirmed - unconfirmed.unrated, 0)
        usual = np.divide(confirmed, ledger.settled, out=np.ones(len(rated)), where=ledger.settled > 0).clip(
            max=1
        )
        share = np.divide(rated, confirmed, out=np.ones(len(rated)), where=rated > 1e-9 * confirmed)
        payoffs = np.append(register.earned, rated) - (window.held.premature_payoffs(now) if window else 0)
        played = float(progress(register.books.pace))
        return cls(played, confirmed, usual * ledger.reserved, payoffs[0], payoffs[1:].clip(0), share)

    def signed_cost(self, floor: Floor) -> float:
        """So far. Steps with no reward are taken to have returned what the others did."""
        if floor.argument != "min_return":
            return -(self.confirmed + self.pending)[floor.cost]
        return (floor.amount * self.rated[floor.cost] - self.reward) / self.rated_share[floor.cost]

    def status(self, floor: Floor, cost: str, to_come: float, nearest: Array, most: Array) -> FloorStatus:
        """`nearest` is the learner's, and `most` (M,) is all that the episodes to come could possibly cost.

        The learner is believed after 5% of the run, but at least 30 episodes and at most 500.
        """
        i, is_endless = floor.cost, to_come == math.inf
        is_believed = len(nearest) > 0 and self.episodes >= np.clip(
            _EARLY * (self.episodes + to_come), _FEWEST, _ENOUGH
        )
        past, ahead = (0, 1.0) if is_endless else (1, to_come)  # Without an end, the past fades.
        best = math.inf
        if floor.argument == "min_return":
            so_far, scale = _ratio(self.reward, self.rated[i]), past / self.rated_share[i]
            if is_believed or not to_come:
                reward, spent = ahead * nearest[[0, 1 + i]] if is_believed else (0, 0)
                best = _ratio(scale * self.reward + reward, scale * self.rated[i] + spent)
        else:
            so_far, more = (
                self.confirmed[i],
                min(most[i], ahead * nearest[1 + i] if is_believed else math.inf),
            )
            best = past * (so_far + self.pending[i]) + more
            if floor.argument == "cost_floor":
                so_far, best = _ratio(so_far, self.episodes), _ratio(best, past * self.episodes + ahead)
        is_out = bool(best < (1 - _SLIGHT) * floor.amount)
        return FloorStatus(
            name=floor.argument,
            cost=cost,
            target=floor.amount,
            so_far=finite_or_none(so_far),
            out_of_reach=is_out,
            at_best=float(best) if is_out else None,
        )


def _ratio(amount: float, per: float) -> float:
    return amount / per if per > 0 else math.inf
