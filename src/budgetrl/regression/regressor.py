"""One outcome's fit. It starts from the last one's terms and weights, so a refit takes a few Newton steps."""

import itertools
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.regression.design import Design, Inputs
from budgetrl.regression.jumps import JUMP_VARIANCE, Residuals, moved, new_jumps
from budgetrl.regression.levels import Levels
from budgetrl.regression.posterior import Posterior, determined, evidence_for, likeliest_variances
from budgetrl.regression.response import Response
from budgetrl.regression.screening import candidates
from budgetrl.regression.slopes import Slopes
from budgetrl.regression.terms import BEND, PARTS, SHARED, Products, Term, functions_of_action

_MOST_WEIGHTS, _MOST_LINEAR_WEIGHTS, _MOST_CROSSED_WEIGHTS = 900, 700, 160
_MOST_NEW_TERMS = 6  # per round
_ENTRY = (1.0, 1.5, 3.5, 5.0)  # nats that a term of 0 to 3 features must gain: more where candidates are many
_JUMP_ENTRY = (0.0, 5.0, 7.0)  # the same for a jump, whose thresholds were chosen too
_GATED_ENTRY = (1.5, 3.5)  # more in a gated amount: for a term of the state alone, and for one of the action
_JUMP_ROWS, _MOST_JUMPS = 1000, 48  # Fewer rows can seldom tell a jump from a curve.
_STAYING = 0.3  # the part of that which keeps a term in. A jump must keep earning all of it.
_MOST_STEPS = 8
_SETTLED = 3.0  # nats: a Newton step is the last if it gains less than this, beyond what noise gives
_HALVINGS = 12
_INTERCEPT, _INTERCEPT_VARIANCE = Term((), False, SHARED), 10.0


class TermFit(NamedTuple):
    variance: float
    weights: Array  # empty for a new term, and for a category's levels


# What the next fit starts from. A category has no waves, so its curved terms stand for its `Levels`.
Memory = dict[Term, TermFit]


class ActionRole(Enum):
    """How the outcome is expected to depend on the action. Evidence can bring in any other term."""

    INTERACTS = auto()  # differently in each state
    UNKNOWN = auto()  # only as far as the evidence says
    ADDS = auto()  # alike in every state
    NONE = auto()

    @property
    def is_gated(self) -> bool:
        """Whether the outcome is the amount of an event, and the action mainly moves that event's chance."""
        return self in (ActionRole.ADDS, ActionRole.NONE)


class Regression:
    """Attributes: `design`, `posterior`, `levels` by feature, `slopes` by vector, `noise`, and the next
    fit's `memory`."""

    posterior: Posterior
    _is_settled: bool

    def __init__(
        self,
        inputs: Inputs,
        outcome: Response,
        memory: Memory,
        rounds: int = 1,
        role: ActionRole = ActionRole.INTERACTS,
        may_jump: bool = False,
    ) -> None:
        """`rounds` of screening. A fit that `may_jump` is for a `Predictor`, which alone reads cuts."""
        self.inputs, self.outcome, self._products = inputs, outcome, Products(inputs.basis, inputs.of_action)
        self._role, self._may_jump, self._determined = role, may_jump, 0.0
        self._linear_terms = self._straight_terms()
        parts = [
            each[: 0 if role.is_gated and part != SHARED else None] for part, each in enumerate(inputs.parts)
        ]
        self.levels = {
            j: Levels(inputs.features[:, j], inputs.action, parts, _level_variances(memory, j))
            for j in np.flatnonzero(inputs.basis.is_category).tolist()
            if _has_rare_levels(inputs, j)
        }
        self.slopes = [Slopes(rest, inputs.action_slices(), inputs.parts) for rest in inputs.rests]
        self._random: list[Levels | Slopes] = [*self.levels.values(), *self.slopes]
        estimates = {term: TermFit(self._first_guess(term), np.zeros(0)) for term in self._linear_terms}
        features = set(range(len(inputs.basis.knots)))  # The last fit may have had more.
        estimates |= {
            t: each for t, each in memory.items() if features.issuperset(t.features) and self._size(t)
        }
        self._fit(estimates, 1 if rounds and memory else _MOST_STEPS)
        for _ in range(rounds):
            new = self._worth_adding()
            if not new and self._is_settled:
                break
            self._fit(self._carried_over() | new, _MOST_STEPS)
            if not new:
                break
        self.memory = self._carried_over() | {
            Term((j,), True, part): TermFit(variance, np.zeros(0))
            for j, levels in self.levels.items()
            for part, variance in levels.variances.items()
        }

    @property
    def fitted(self) -> Array:
        """(N,) in the user's units."""
        return self.outcome.base + self.outcome.unit * self.outcome.mean(self._linear)

    @property
    def degrees(self) -> float:
        """Of freedom: how many weights the data have settled."""
        return self._determined + sum(each.determined for each in self._random)

    @property
    def is_incidental(self) -> Array:
        """(P,) the state's effects on a gated amount. Every action teaches these alike."""
        of_state = [bool(term.features) and not self._is_of_action(term) for term in self._terms]
        return np.repeat(of_state, self.design.sizes) & self._role.is_gated

    @property
    def action_effect(self) -> float:
        """About how widely the linear predictor spreads over the actions, in a typical state."""
        of_action = {*self.inputs.of_action}
        is_own = [self._is_of_action(t) and of_action.issuperset(t.features) for t in self._terms]
        weights = self.posterior.mean * np.repeat(is_own, self.design.sizes)
        return float(np.sqrt((self.design.table(weights[:, None]) ** 2).sum(axis=0).mean()))

    def _is_of_action(self, term: Term) -> bool:
        return term.part != SHARED or any(j in self.inputs.of_action for j in term.features)

    def _size(self, term: Term) -> int:
        products = 1 if term.cuts else len(self._products(term))
        return products * len(functions_of_action(self.inputs.parts, term))

    def _entry(self, term: Term) -> float:
        order = len(term.features) - any(j in self.inputs.of_action for j in term.features)
        entry = _JUMP_ENTRY[len(term.cuts)] if term.cuts else _ENTRY[order]
        return (
            entry + self.inputs.penalty * order + self._role.is_gated * _GATED_ENTRY[self._is_of_action(term)]
        )

    def _straight_terms(self) -> list[Term]:
        """Those of a linear model, as far as there is room. They stay in, whatever the evidence."""
        parts = PARTS if self._role == ActionRole.INTERACTS else [SHARED]
        wanted = [Term((), False, part) for part in (PARTS if self._role == ActionRole.ADDS else parts)]
        features = [j for j in range(len(self.inputs.basis.knots)) if j not in self._left_to_evidence()]
        wanted += [Term((j,), False, part) for part in parts if part != BEND for j in features]
        sizes = np.array([self._size(term) for term in wanted])
        fits = (sizes > 0) & (sizes.cumsum() <= _MOST_LINEAR_WEIGHTS)
        return [term for term, kept in zip(wanted, fits, strict=True) if kept] + self._crossed_terms()

    def _left_to_evidence(self) -> range:
        """Of the action's features. A candidate's stay in, or its key's effects would hide them."""
        of_action = self.inputs.of_action
        has_key = self.inputs.basis.is_category[of_action.start : of_action.stop].any()
        return of_action if self._role == ActionRole.NONE and not has_key else range(0)

    def _crossed_terms(self) -> list[Term]:
        """What stands for the parts of a listed action: its features' bends, and their effects by state."""
        of_action = self.inputs.of_action
        wanted = [Term((k,), False, BEND) for k in of_action if k not in self._left_to_evidence()]
        pairs = list(itertools.islice(itertools.product(range(of_action.start), of_action), _MOST_WEIGHTS))
        for part in (SHARED, BEND) if self._role == ActionRole.INTERACTS else ():
            wanted += sorted((Term(each, False, part) for each in pairs), key=self._size)
        sizes = np.array([self._size(term) for term in wanted], int)
        return [wanted[i] for i in np.flatnonzero((sizes > 0) & (sizes.cumsum() <= _MOST_CROSSED_WEIGHTS))]

    def _first_guess(self, term: Term) -> float:
        """The features share one unit of variance. Effects that differ by action get more, to be explored."""
        if term == _INTERCEPT:
            return _INTERCEPT_VARIANCE
        if term.cuts:
            return JUMP_VARIANCE
        if not term.features:
            return 0.5
        size = 1 / len(self.inputs.basis.knots)
        return size if term.part == SHARED else 2 * size

    def _fit(self, estimates: Memory, most_steps: int) -> None:
        estimates = {_INTERCEPT: estimates[_INTERCEPT]} | estimates
        self._terms = terms = list(estimates)
        self.design = design = Design(self.inputs, self._products, terms)
        self._variances = np.array([each.variance for each in estimates.values()])
        sized = zip(estimates.values(), design.sizes, strict=True)
        weights = np.concatenate(
            [each.weights if len(each.weights) == n else np.zeros(n) for each, n in sized]
        )
        self._of_random = np.zeros(len(self.inputs.action))
        for effects in self._random:
            self._of_random += effects.of_rows()
        self._linear, weight = design.predict(weights) + self._of_random, self.inputs.weight
        constant = self.outcome.constant()
        if self.outcome.loss(self._linear, weight) > self.outcome.loss(constant + self._of_random, weight):
            weights, self._linear = 0 * weights, constant + self._of_random
            weights[0] = constant
        for _ in range(most_steps):
            self._update_random()
            weights = self._newton_step(weights)
            if self._is_settled:
                break
        self.posterior = self.posterior._replace(mean=weights)

    def _derivatives(self) -> tuple[Array, Array]:
        """Of each row's log-likelihood, by its linear predictor."""
        mean, weight = self.outcome.mean(self._linear), self.inputs.weight
        self.noise = self.outcome.noise(mean, weight, self.degrees)
        weight = weight / self.noise
        return weight * (self.outcome.values - mean), weight * self.outcome.variance(mean)

    def _update_random(self) -> None:
        """An estimate of the noise takes some passes to stop counting the random effects."""
        for effects in self._random * (1 if self.outcome.is_binary else 3):
            before = effects.of_rows()
            effects.update(*self._derivatives())
            change = effects.of_rows() - before
            self._linear, self._of_random = self._linear + change, self._of_random + change

    def _newton_step(self, weights: Array) -> Array:
        """It updates the prior variances too. Plain steps diverge on rare events, hence the line search."""
        design, (slopes, curvatures) = self.design, self._derivatives()
        gradient, curvature = design.gradient(slopes), design.curvature(curvatures)
        prior = self._variances.repeat(design.sizes)
        guess = Posterior.near(weights, gradient, curvature, prior)
        settled, first_guess = determined(guess, prior), np.array([*map(self._first_guess, self._terms)])
        self._variances = likeliest_variances(
            self._terms, self._by_term(guess.mean**2), self._by_term(settled), first_guess
        )
        self._determined, prior = settled.sum(), self._variances.repeat(design.sizes)
        self.posterior = Posterior.near(weights, gradient, curvature, prior)

        def loss(weights: Array, linear: Array) -> float:
            of_prior = weights @ (weights / prior) / 2
            return self.outcome.loss(linear, self.inputs.weight) / self.noise + of_prior

        step, before = self.posterior.mean - weights, loss(weights, self._linear)
        change, self._is_settled = design.predict(step), True
        for length in 0.5 ** np.arange(_HALVINGS):
            if (gain := before - loss(weights + length * step, self._linear + length * change)) >= 0:
                self._linear = self._linear + length * change
                self._is_settled = gain < _SETTLED + self._determined / 2
                return weights + length * step
        return weights

    def _by_term(self, values: Array) -> Array:
        return np.add.reduceat(values, self.design.sizes.cumsum() - self.design.sizes)

    def _worth_keeping(self) -> Memory:
        """Strongest first."""
        evidence = self._by_term(evidence_for(self.posterior, self._variances.repeat(self.design.sizes)))
        weights = np.split(self.posterior.mean, self.design.sizes.cumsum()[:-1])
        return {
            term: TermFit(self._variances[i], weights[i])
            for i in np.argsort(-evidence, kind="stable")
            if (term := self._terms[i]) in self._linear_terms
            or evidence[i] > (1 if term.cuts else _STAYING) * self._entry(term)
        }

    def _carried_over(self) -> Memory:
        """What is worth keeping, with each jump's cuts moved to where they fit best."""
        kept = self._worth_keeping()
        if not any(term.cuts for term in kept):
            return kept
        residuals = Residuals(self.inputs, *self._derivatives())
        return {moved(residuals, t, each.weights[0]) if t.cuts else t: each for t, each in kept.items()}

    def _worth_adding(self) -> Memory:
        if not len(self.inputs.action):
            return {}
        residuals, kept = Residuals(self.inputs, *self._derivatives()), self._worth_keeping()
        return self._new_smooth_terms(residuals, kept) | self._new_jumps(residuals, kept)

    def _new_jumps(self, residuals: Residuals, kept: Memory) -> Memory:
        room = _MOST_JUMPS - sum(bool(term.cuts) for term in kept)
        if not (self._may_jump and len(self.inputs.action) >= _JUMP_ROWS and room > 0):
            return {}
        found = new_jumps(residuals, self.design, self.posterior.root, kept, self._entry)
        new = (jump for jump in found if jump not in kept)
        return dict.fromkeys(itertools.islice(new, room), TermFit(JUMP_VARIANCE, np.zeros(0)))

    def _new_smooth_terms(self, residuals: Residuals, kept: Memory) -> Memory:
        found = candidates(*residuals, (term for term in kept if not term.cuts))
        new: Memory = {}
        room = min(_MOST_WEIGHTS - self.design.sizes.sum(), len(self.inputs.action))
        for term, gain, variance in sorted(found, key=lambda each: -each[1]):
            is_new = term not in self._terms and term not in new
            if is_new and gain > self._entry(term) and 0 < (size := self._size(term)) <= room:
                new[term], room = TermFit(float(variance), np.zeros(0)), room - size
            if len(new) == _MOST_NEW_TERMS:
                break
        return new


def _has_rare_levels(inputs: Inputs, feature: int) -> bool:
    codes = inputs.features[:, feature]
    return len(np.unique(codes[~np.isin(codes, inputs.basis.knots[feature])])) > 1


def _level_variances(memory: Memory, feature: int) -> list[float | None]:
    estimates = (memory.get(Term((feature,), True, part)) for part in PARTS)
    return [None if each is None else each.variance for each in estimates]
