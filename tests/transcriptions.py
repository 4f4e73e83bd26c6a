"""Algorithms 1 and 2 of the thesis in plain Python, for rewards and costs in [0, 1]."""

import math
from collections import defaultdict


class Thesis:
    def __init__(self, problem, episodes, scale=1.0, beta=None, omega=1.0):
        self.H, self.actions = problem.horizon, range(len(problem.actions))
        self.iota = math.log(2 * len(problem.states) * len(self.actions) * episodes * self.H / 0.05)
        self.scale, self.beta, self.omega = scale, beta or 1 / (2 * self.H), omega
        self.N = defaultdict(int)

    def alpha(self, t):
        return 1 / (1 - self.beta + self.beta * t**self.omega)

    def bonus(self, factor, t):
        return self.scale * math.sqrt(factor * self.iota / (self.beta * t))

    def later(self, table, h, state, terminated):
        return 0 if terminated or h + 1 == self.H else table[h + 1, state]


class Scq(Thesis):
    def __init__(self, problem, episodes, price, **settings):
        super().__init__(problem, episodes, **settings)
        self.price, self.F, self.W = price, defaultdict(lambda: self.H), defaultdict(lambda: self.H)

    def act(self, h, s):
        return max(self.actions, key=lambda a: self.F[h, s, a])

    def observe(self, h, s, a, r, c, reached, terminated):
        t = self.N[h, s, a] = self.N[h, s, a] + 1
        target = (
            r - self.price * c + self.later(self.W, h, reached, terminated) + self.bonus(8 * self.H**2, t)
        )
        self.F[h, s, a] = (1 - self.alpha(t)) * self.F[h, s, a] + self.alpha(t) * target
        self.W[h, s] = min(self.H, max(self.F[h, s, b] for b in self.actions))


class Hcq(Thesis):
    def __init__(self, problem, episodes, allowance, **settings):
        super().__init__(problem, episodes, **settings)
        self.allowance, self.empty_sets = allowance, 0
        self.Q, self.V = defaultdict(lambda: self.H), defaultdict(lambda: self.H)
        self.P, self.C = defaultdict(float), defaultdict(float)

    def act(self, h, s):
        self.feasible = [a for a in self.actions if self.P[h, s, a] <= self.allowance]
        if not self.feasible:
            self.feasible = [min(self.actions, key=lambda a: self.P[h, s, a])]
            self.empty_sets += 1
        return max(self.feasible, key=lambda a: self.Q[h, s, a])

    def observe(self, h, s, a, r, c, reached, terminated):
        t = self.N[h, s, a] = self.N[h, s, a] + 1
        reward = r + self.later(self.V, h, reached, terminated) + self.bonus(2 * self.H**2, t)
        cost = c + self.later(self.C, h, reached, terminated) - self.bonus(2 * self.allowance**2, t)
        self.Q[h, s, a] = (1 - self.alpha(t)) * self.Q[h, s, a] + self.alpha(t) * reward
        self.P[h, s, a] = (1 - self.alpha(t)) * self.P[h, s, a] + self.alpha(t) * cost
        self.V[h, s] = min(self.H, max(self.Q[h, s, b] for b in self.feasible))
        self.C[h, s] = max(0, min(self.P[h, s, b] for b in self.feasible))
