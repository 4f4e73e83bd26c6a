"""experiment"""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import compiled_methods, kernel
from budgetrl.learners.counts import Counts, count, is_full, steps_to_come
from budgetrl.learners.playbook import Playbook, look_up, plan_within
from budgetrl.learners.settings import check_settings, setting
from budgetrl.learners.state import Playing
from budgetrl.learners.task import *
from budgetrl.model.policy import Choices
from budgetrl.planning.dynamics import Dynamics, layer
from budgetrl.planning.induction import best_response, corner, follow
from budgetrl.planning.search import Stopping, best_mixture


@dataclass(frozen=True, kw_only=True)
class PacedModel:
    name: ClassVar[str] = "paced-model"

    kappa: float = 0.7
    lp: float = 0.5
    eps: float = 0.002
    ep: float = 0.5
    nu: float = 1.0
    share: float = 0.0
    known: float = 0.1
    kp: float = 0.25
    rr: float = 1.0
    up: float = 1.0
    hyper: float = 0.25
    cv: float = 1.0
    eb: float = 100.0
    rp: float = 0.5
    pcap: float = 100.0
    cmul: float = 4.0
    relief: float = 0.0
    gap: float = 0.1
    stale: float = 0.3
    cprior: float = 0.0
    pess: float = 0.3
    logp: float = 0.5
    tol: float = 1e-3

    def start(self, task: Task) -> "PacedModelState":
        require_cap(task, self.name)
        require_tables(task.spec, 6)
        counts = Counts.empty(task.spec)
        return PacedModelState(availability(task.spec), counts, Playbook.empty(task.spec), np.zeros(counts.visits.shape), np.zeros(3), np.zeros(len(task.cap)), best_returns(task.spec), self.gap, self.stale, self.share, self.pess, self.nu, self.lp)


@compiled_methods
class PacedModelState(NamedTuple):
    available: Array
    counts: Counts
    book: Playbook
    planned_visits: Array
    news: Array
    prices: Array
    ceiling: Array
    gap: float
    stale: float
    share: float
    pess: float
    nu: float
    lp: float

    def due(self, pace: Pace) -> bool:
        made = self.book.made_at[0]
        waited = pace.clock[STARTED] - made
        left = abs(pace.clock[EPISODES] - made)
        return waited >= self.gap * min(made, 2 * left) or self.news[0] > self.stale * waited + 0.5 or is_full(self.counts, pace)

    def replan(self, s, task, pace):
        counts = self.counts
        model, noise, n_eff = _estimate(counts, self.available, s.share)
        visits = counts.visits
        tried = max((visits > 0).sum(), 1)
        length = max(visits.sum() / max(counts.starts.sum(), 1), 1)
        width = s.kappa * length**-s.lp * np.log1p(visits.sum(axis=2, keepdims=True) / np.maximum(visits, 1)) ** s.logp / np.sqrt(np.maximum(n_eff, 1))
        eps = s.eps * max(visits.sum() / tried, 1) ** s.ep
        kn = s.known * max(visits.sum() / tried, 1) ** s.kp
        seen = (visits > 0).any(axis=2)
        u = 1 - (seen | counts.ends | ~self.available.any(axis=2)).mean()
        u = u ** s.up if u else 0.0
        moves = np.diff(model.first.astype(int)).reshape(visits.shape)
        stay = np.bincount(np.repeat(np.arange(visits.size), moves.ravel()), model.chance, visits.size).reshape(visits.shape)
        noisy = (moves + (stay < 1 - 1e-9) > 1) | (noise > 1e-9).any(axis=-1)
        rate = ((noisy & (visits > 1)).sum() + 1) / ((visits > 1).sum() + 1)
        kn *= rate ** s.rp
        eps *= rate ** s.rp
        if s.cprior:
            worst = task.spec._worst_costs() / counts.units.cost
            seen = (visits > 0)[..., None]
            ratio = (model.cost * seen).sum(axis=(0,1,2)) / np.maximum((worst * seen).sum(axis=(0,1,2)), 1e-9)
            w = (s.cprior / (s.cprior + visits))[..., None]
            model = model._replace(cost=(1 - w) * model.cost + w * s.cmul * ratio * worst)
        if s.eb:
            worst = np.broadcast_to(task.spec._worst_costs() / counts.units.cost, model.cost.shape)
            cost = model.cost.copy()
            for i in range(cost.shape[3]):
                on = self.available & (worst[..., i] > 0)
                n = visits[on]; x = counts.sums[..., 1 + i][on] / worst[..., i][on]
                G = 1 / (1 + np.exp(-np.linspace(-6, 6, 25)))
                ll = x[:, None] * np.log(G) + (n - x)[:, None] * np.log1p(-G)
                lk = np.exp(ll - ll.max(axis=1, keepdims=True, initial=-np.inf))
                pr = np.ones(25) / 25
                for _ in range(15):
                    pr = (pr * ((1 / (lk @ pr)) @ lk) + 0.04) / (len(n) + 1)
                post = (lk @ (pr * G)) / (lk @ pr)
                w = s.eb / (s.eb + n) * np.where(n == 0, 1, 1)
                need = (pr @ G) * worst[..., i][on].sum() / max(min(pace.hard[i], pace.cap[i] * 2) / counts.units.cost[i] * max(pace.clock[1] - pace.clock[0], 1), 1e-9)
                post = post * np.where(n == 0, min(1, s.cmul * need), 1)
                cost[..., i][on] = (1 - w) * cost[..., i][on] + w * post * worst[..., i][on]
            model = model._replace(cost=cost)
        hard = rounded(pace.hard / counts.units.cost)
        soft = rounded(pace.soft / counts.units.cost)
        reward, ranking = np.empty((2, *task.spec._shape))
        _optimism(model, model.cost @ self.prices, noise @ np.append(1, s.cv * self.prices**2), visits, width, u * eps / (eps + visits), kn / (1e-9+kn + visits), self.ceiling, s.nu, reward, ranking, counts.units.most * s.rr, s.hyper * (1 + self.prices @ self.prices))
        oracle = partial(corner, model._replace(reward=reward))
        stopping = None
        if np.isfinite(hard).any():
            worst = 0.0 if counts.units.least >= 0 else min(0.0, -model.start @ best_response(model, -1, 0 * self.prices)[1][0])
            stopping = Stopping(worst, hard)
        known = [oracle(1.0, self.prices * f) for f in ((0.8, 1.25) if self.prices.any() else (1,))]
        mixture = best_mixture(oracle, soft, stopping, known, s.tol)
        if not mixture.corners:
            mixture = best_mixture(oracle, np.minimum(soft, hard), None, known, s.tol)
        span = counts.horizon * (max(counts.units.most, 0) - min(counts.units.least, 0))
        prices = np.minimum(mixture.prices, span / np.maximum(rounded(pace.cap / counts.units.cost), 1e-6))
        if s.pcap < 50:
            gain = sum(w * follow(model, Choices.certain(c.actions))[0][0] for w, c in zip(mixture.shares, mixture.corners)) - (stopping.reward if stopping else 0)
            prices = np.minimum(prices, s.pcap * max(gain, 0) / np.maximum(np.minimum(hard, soft), 1e-6))
        self.news[1] += 1
        self.news[0] = 0
        return self._replace(book=Playbook.mixing(mixture, ranking, pace), counts=counts.with_room(steps_to_come(counts, pace)), planned_visits=visits.copy(), prices=prices)

    def act(self, step: int, state: int, allowed: Array, draw: float) -> int:
        action = look_up(self.book, step, state, allowed, draw)
        at = layer(self.available, step)
        if self.planned_visits[at, state, action] == 0 and self.counts.visits[at, state, action] > 0:
            for other in range(len(allowed)):
                if allowed[other] and self.planned_visits[at, state, other] == 0 and self.counts.visits[at, state, other] < self.counts.visits[at, state, action]:
                    action = other
        return action

    def observe(self, step, state, action, reward, cost, reached, terminated) -> None:
        visits = count(self.counts, step, state, action, reward, cost, reached, terminated)
        if visits > 3 * self.planned_visits[layer(self.available, step), state, action]:
            self.news[0] += 1

    def end(self, pace: Pace, totals: Array) -> None:
        pass

    def playing(self) -> Playing:
        return self.book.playing()

    def details(self):
        return {"plans": int(self.news[1])}

    def deploy(self, pace: Pace) -> Choices:
        counts = self.counts
        tried = self.available & (counts.visits > 0)
        usable = tried | (self.available & ~tried.any(axis=2, keepdims=True))
        model, noise, n_eff = _estimate(counts, usable, self.share)
        length = max(counts.visits.sum() / max(counts.starts.sum(), 1), 1)
        width = -self.pess * length**-self.lp / np.sqrt(np.maximum(n_eff, 1))
        reward, ranking = np.empty((2, counts.horizon, *usable.shape[1:]))
        none = np.zeros(width.shape)
        prices = best_mixture(partial(corner, model), rounded(pace.cap / counts.units.cost), tolerance=1e-3).prices
        _optimism(model, model.cost @ prices, noise @ np.append(1, prices**2), counts.visits, width, none, none, self.ceiling, self.nu, reward, ranking, 0.0, 0.0)
        return plan_within(model._replace(reward=reward), rounded(pace.cap / counts.units.cost))


_STRENGTHS = np.array([1e-3, 0.1, 0.3, 1, 3, 10, 30, 100])

def _estimate(counts, available, share):
    pair, target, tally = counts.transitions()
    visits = counts.visits
    means = counts.means()
    noise = np.maximum(counts.squares / np.maximum(visits, 1)[..., None] - means**2, 0)
    if not share or not len(pair):
        return counts.dynamics(available, means, pair, target, tally / visits.ravel()[pair]), noise, visits
    from scipy import sparse
    L, S, A = visits.shape
    n = visits.ravel()
    ends = n - np.bincount(pair, tally, len(n))
    N = sparse.csr_array((np.append(tally, ends[ends > 0]), (np.append(pair, np.flatnonzero(ends > 0)), np.append(target, np.full((ends > 0).sum(), S)))), shape=(len(n), S + 1))
    # siblings, each weighted equally up to 10 visits
    wt = 1 / (n + 10)
    st = np.arange(len(n)) // A
    G = sparse.csr_array((wt, (st, np.arange(len(n)))), shape=(L * S, len(n)))
    pool = G @ N
    tot = G @ n
    C = N.tocoo()
    sib = (pool[st[C.row], C.col] - wt[C.row] * C.data)
    den = tot[st[C.row]] - wt[C.row] * n[C.row]
    ok = den > 1e-9
    q = np.maximum(sib[ok], 0) / den[ok]
    c, m = C.data[ok], n[C.row][ok]
    # leave-one-out Brier-like log score
    ll = [(c * np.log((c - 1 + k * q + 1e-3/S) / (m - 1 + k + 1e-3))).sum() for k in _STRENGTHS]
    k = _STRENGTHS[int(np.argmax(ll))] * share
    if k < 0.01:
        return counts.dynamics(available, means, pair, target, tally / n[pair]), noise, visits
    on = available.ravel() & (n > 0)
    B = sparse.csr_array((np.where(on, k / np.maximum(tot[st], 1e-12), 0), (np.arange(len(n)), st)), shape=(len(n), L * S))
    B.eliminate_zeros()
    P = (N + B @ pool)[:, :S].tocoo()
    sm = (G @ counts.sums.reshape(len(n), -1))[st] / np.maximum(tot[st], 1e-12)[:, None]
    if share != 1.0001:
      means = np.where(on[:, None], (counts.sums.reshape(len(n), -1) + k * sm) / (n + k)[:, None], 0).reshape(means.shape) if share == 1.0002 else means
    return counts.dynamics(available, means, P.row, P.col, P.data / (n[P.row] + k * on[P.row])), noise, visits + k


@kernel
def _optimism(model, charge, noise, visits, width, doubt, doubt2, ceiling, nu, reward, ranking, most, hyper):
    _, n_states, n_actions = model.available.shape
    later = np.zeros(n_states)
    spread = np.zeros((n_states, n_actions))
    plain = np.zeros((n_states, n_actions))
    top = 0.0
    for step in range(model.horizon - 1, -1, -1):
        at = layer(model.available, step)
        pooled, weight = hyper, 1.0
        best = -np.inf
        for state in range(n_states):
            for action in range(n_actions):
                if model.available[at, state, action]:
                    pair = (at * n_states + state) * n_actions + action
                    mean, square = 0.0, 0.0
                    for move in range(model.first[pair], model.first[pair + 1]):
                        value = later[model.target[move]]
                        mean += model.chance[move] * value
                        square += model.chance[move] * value * value
                    spread[state, action] = max(square - mean * mean, 0.0) + noise[at, state, action]
                    plain[state, action] = model.reward[at, state, action] - charge[at, state, action] + mean
                    n = visits[at, state, action]
                    if n > 0:
                        best = max(best, plain[state, action])
                    if n > 1:
                        pooled += spread[state, action]
                        weight += (n - 1) / n
        pooled /= weight
        new_top = 0.0
        for state in range(n_states):
            value = -np.inf
            known = True
            for action in range(n_actions):
                if model.available[at, state, action]:
                    n = visits[at, state, action]
                    known &= n > 0
                    var = (n * spread[state, action] + nu * pooled) / max(n - 1 + nu, nu)
                    head = max(ceiling[step] - plain[state, action], 0.0)
                    bonus = width[at, state, action] * math.sqrt(var) + doubt[at, state, action] * max(head - charge[at, state, action], 0.0) + doubt2[at, state, action] * max(min(ceiling[step], most + top) - plain[state, action] - charge[at, state, action], 0.0)
                    bonus = min(bonus, head)
                    if n == 0:
                        bonus = min(ceiling[step], most + top)
                        bonus += doubt[at, state, action] * (ceiling[step] - bonus)
                    reward[step, state, action] = model.reward[at, state, action] + bonus
                    ranking[step, state, action] = plain[state, action] + bonus
                    value = max(value, plain[state, action] + bonus)
                else:
                    reward[step, state, action] = 0.0
                    ranking[step, state, action] = 0.0
            later[state] = value if value > -np.inf else 0.0
            if known:
                new_top = max(new_top, later[state])
        top = new_top
