"""A launch's episodes: the learner's share of them, and their count once their rewards are final.

They are counted in the order in which they began, since good news often comes sooner than bad.
"""

import copy
from collections import deque
from collections.abc import Hashable, Mapping, Sequence

import msgspec

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.spec import Spec
from budgetrl.launch.assignment import Assignment, Episode, LaunchTerms, Span
from budgetrl.launch.gain import GainSums
from budgetrl.launch.guard import STAKES, Guard
from budgetrl.launch.lottery import Lottery
from budgetrl.storage.archive import Count, checked_like

RULES, LEARNERS, ALIKE = range(3)  # the kinds of episode
_PATIENCE, _USUAL_LENGTHS = 500, 20  # closed episodes that wait for an open one, before it steps aside


class Tally(msgspec.Struct):
    """By the kind of episode."""

    begun: list[Count]
    counted: list[Count]
    rated: list[Count]  # those counted that have a reward
    totals: list[list[float]]  # (1 + M,) of those
    squares: float = 0.0  # of their rewards
    at_stake: float = 0.0  # the reward so far of the learner's episodes that are yet to be counted
    foregone: float = 0.0  # what the rule is predicted to have earned on those
    blocked: Count = 0  # steps at which the rule's action did not fit a cap
    displaced: float = 0.0  # the reward that the rule lost there, for money that the learner had spent
    latest: Count = 0  # the number of the last episode to begin
    lengths: Count = 0  # of the closed episodes together, each in the episodes that began meanwhile


class SavedLaunch(msgspec.Struct):
    tally: Tally
    guard: Guard
    waiting: dict[int, Episode]
    order: list[int]
    span: Span


class Launch:
    def __init__(self, terms: LaunchTerms, spec: Spec, seed: int) -> None:
        self.terms, self.span, costs = terms, Span.of(spec), len(spec.cost_names)
        self.guard, self.sums = Guard(), GainSums.empty(costs)
        self.tally = Tally([0] * 3, [0] * 3, [0] * 3, [[0.0] * (1 + costs) for _ in range(3)])
        self.waiting: dict[int, Episode] = {}  # to be counted, by number
        self._order, self._open_in_order = deque[int](), set[int]()
        self.lottery = Lottery(terms, seed)

    def reserve(self) -> float:
        """What the next episode and the open ones may yet lose."""
        tally = self.tally
        usual = (tally.totals[RULES][0] + self.span.high) / (tally.rated[RULES] + 1)
        waiting = tally.begun[LEARNERS] - tally.counted[LEARNERS]
        foregone = max(waiting * usual, tally.foregone)
        return self.span.width + (max(foregone - tally.at_stake / 2, 0) if waiting else 0)

    def share(self) -> float:
        """The most that the floor now allows the learner."""
        return 1.0 if self.terms.max_loss is None else self.guard.share(self.reserve(), self.span)

    def usual(self, kind: int) -> list[float]:
        """The mean (1 + M,) totals so far of this kind of episode, or at first of the rule's."""
        kind = kind if self.tally.rated[kind] else RULES
        return [total / max(self.tally.rated[kind], 1) for total in self.tally.totals[kind]]

    def tempered(self, payoffs: list[float]) -> list[float]:
        """A prediction, with its reward within two deviations of the mean so far. A young model may predict
        anything in the range, and that would only add noise."""
        tally, (reward, *costs) = self.tally, payoffs
        count = max(sum(tally.rated), 1)
        mean = sum(each[0] for each in tally.totals) / count
        reach = 2 * max(tally.squares / count - mean**2, 0) ** 0.5
        return [min(max(reward, mean - reach), mean + reach), *costs]

    # An episode's life

    def begin(self, number: int, key: Hashable, assignment: Assignment) -> Episode:
        self.lottery.note(key)
        self.tally.begun[kind := kind_of(assignment)] += 1
        self.tally.foregone += assignment.of_rule[0] * (kind == LEARNERS)
        self.tally.latest = number
        self._order.append(number)
        self._open_in_order.add(number)
        self.waiting[number] = episode = Episode(assignment, [0.0] * len(assignment.of_rule))
        return episode

    def add(self, number: int, payoffs: Sequence[float], unknown: int = 0) -> None:
        """To a waiting episode: a (1 + M,) reward and costs, and a change in its steps with no reward."""
        episode = self.waiting[number]
        episode.totals = [total + more for total, more in zip(episode.totals, payoffs, strict=True)]
        episode.unknown += unknown
        self.tally.at_stake += payoffs[0] * (kind_of(episode.assignment) == LEARNERS)

    def close(self, number: int, last_row: int) -> None:
        self.waiting[number].last_row = last_row
        self.tally.lengths += self.tally.latest - number
        if number not in self._open_in_order:
            self._order.append(number)
        self._open_in_order.discard(number)

    def block(self, displaced: float) -> None:
        self.tally.blocked += 1
        self.tally.displaced += displaced
        self.guard.displaced += displaced

    def has_outspent_the_rule(self) -> Array:
        """(M,) by the episodes that have been counted."""
        return self.sums.predicted[1:] + self.sums.residuals[..., 1:].sum(axis=(0, 1)) > 0

    def count_final(self, first_row: int) -> None:
        """`first_row` is the first that the feedback window still holds."""
        order, still_open, tally = self._order, self._open_in_order, self.tally
        while order:
            if (episode := self.waiting.get(order[0])) is None:
                order.popleft()
            elif episode.last_row is None:
                closed = len(order) - len(still_open)
                if closed <= _PATIENCE + _USUAL_LENGTHS * tally.lengths / (sum(tally.counted) + closed + 1):
                    return
                still_open.remove(order.popleft())
            elif episode.last_row > first_row:
                return
            else:
                del self.waiting[order.popleft()]
                if kind_of(episode.assignment) == LEARNERS:
                    tally.at_stake -= episode.totals[0]
                    tally.foregone -= episode.assignment.of_rule[0]
                self.count(episode, 1)

    def count(self, episode: Episode, sign: int) -> None:
        """With a `sign` of −1, it takes one back, as a correction must."""
        tally, kind = self.tally, kind_of(episode.assignment)
        tally.counted[kind] += sign
        if not episode.unknown:
            tally.rated[kind] += sign
            tally.squares += sign * episode.totals[0] ** 2
            pairs = zip(tally.totals[kind], episode.totals, strict=True)
            tally.totals[kind] = [total + sign * more for total, more in pairs]
        if kind != ALIKE:
            self.sums.add(episode, sign)
        if self.terms.max_loss is not None:
            self.guard.count(episode.assignment, episode.totals[0], self.terms.max_loss, self.span, sign)

    def under(self, spec: Spec) -> "Launch":
        """For a new spec. The floor's evidence holds only for the range of rewards that it began with."""
        new, (low, high) = copy.copy(self), Span.of(spec)
        new.span = Span(min(low, self.span.low), max(high, self.span.high))
        if self.terms.max_loss is not None and new.span != self.span:
            raise InputError(
                "an agent with a max_loss cannot widen its reward_range: start a new one, with this one "
                "as its warm_start"
            )
        return new

    def saved(self) -> tuple[SavedLaunch, dict[str, Array]]:
        arrays = {f"launch.{name}": each for name, each in self._arrays().items()}
        return SavedLaunch(self.tally, self.guard, self.waiting, list(self._order), self.span), arrays

    def restore(self, saved: SavedLaunch, arrays: Mapping[str, Array]) -> None:
        for name, fresh in self._arrays().items():
            fresh[...] = checked_like(fresh, "its launch", arrays[f"launch.{name}"])
        tally, payoffs = saved.tally, [*saved.tally.totals]
        for each in saved.waiting.values():
            payoffs += each.totals, each.assignment.of_learner, each.assignment.of_rule
        kinds = {len(each) for each in (tally.begun, tally.counted, tally.rated, tally.totals)}
        shapes = {*map(len, payoffs)}, kinds, len(saved.guard.evidence)
        if shapes != ({len(self.sums.predicted)}, {3}, len(STAKES)):
            raise ValueError("its launch does not fit its settings")
        self.tally, self.guard, self.waiting, self._order = (
            tally,
            saved.guard,
            saved.waiting,
            deque(saved.order),
        )
        self.span = saved.span
        still_open = {number for number, each in saved.waiting.items() if each.last_row is None}
        self._open_in_order = still_open.intersection(saved.order)

    def _arrays(self) -> dict[str, Array]:
        return {**self.sums._asdict(), "seen": self.lottery.seen}


def kind_of(assignment: Assignment) -> int:
    return ALIKE if not assignment.differs else LEARNERS if assignment.is_learners else RULES
