"""Seeded traces of every supported combination, as digests, to show that a change alters no behaviour.

    python benchmarks/traces.py before.json     # on the commit before; writes the file
    python benchmarks/traces.py before.json     # after; names each trace that differs

Further arguments choose the traces whose names contain them. Digests hold only on one machine, since NumPy's
rounding differs between processors.
"""

import contextlib
import hashlib
import json
import logging
import math
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np

import budgetrl as brl

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
LEARNERS = {
    "paced-model": brl.PacedModel(),
    "paced-q": brl.PacedQ(),
    "ucb-scq": brl.UcbScq(price=0.5, bonus_scale=1e-4, random_ties=True),
    "ucb-hcq": brl.UcbHcq(bonus_scale=1e-4),
    "eps-greedy": brl.EpsGreedy(),
    "triple-q": brl.TripleQ(paced=True),
    "conrl": brl.ConRl(replan_gap=0.2),
    "opt-cmdp": brl.OptCmdp(radius_scale=0.01),
    "psrl": brl.Psrl(replan_gap=0.1),
}


def learned(name, length, options=None, **caps):
    problem = brl.problems.load(name, **options or {})
    if caps.get("algorithm") == "dope":
        safe = brl.frontier(problem, 2)[0]
        caps["algorithm"] = brl.Dope(safe_policy=safe.policy, safe_cost=safe.costs[0], radius_scale=1e-7)
    run = brl.learn(problem, **{"steps" if problem.horizon == math.inf else "episodes": length}, **caps)
    value = brl.evaluate(problem, run.policy)
    return run.total_reward, run.total_costs, run.curve["regret"], value.reward, value.costs


def solved(name, **caps):
    plan = brl.solve(brl.problems.load(name), **caps)
    return plan.reward, plan.costs, plan.prices


def fitted(file, limit, **columns):
    log = brl.read_log(EXAMPLES / file, **columns)
    fit = brl.fit(log, cost_limit=limit)
    estimate = brl.evaluate(log, fit.policy)
    return fit.reward, fit.costs, fit.gain_interval, estimate.reward, estimate.gain_interval


def lived(has_features, horizon, costs=1, calls=900, **settings):
    """Overlapping episodes with masks, every call and mishap, a load and a resume."""
    rng, now, trace = np.random.default_rng(0), [datetime(2030, 1, 7, tzinfo=UTC)], []
    names, bounds = ["money", "time"][:costs], [0, 1, 2]
    states = brl.Features({"level": float, "site": str}) if has_features else 4
    spec = brl.Spec(
        states, 3, horizon, (0, 2), dict.fromkeys(names, 2), action_max_costs=dict.fromkeys(names, bounds)
    )

    def state():
        level = int(rng.integers(4))
        return {"level": level + rng.random(), "site": "ab"[level % 2]} if has_features else level

    def mask():
        return [True, *(rng.random(2) < 0.7)] if rng.random() < 0.3 else None

    with tempfile.TemporaryDirectory() as folder:
        agent, pending = brl.Agent(spec, **settings, clock=lambda: now[0]), {}
        for call in range(calls):
            now[0] += timedelta(minutes=rng.exponential(5))
            key, luck = int(rng.integers(8 + 20 * (rng.random() < 0.1))), rng.random()
            try:
                if luck < 0.02:
                    agent.abandon(key), pending.pop(key, None)
                elif luck < 0.1:
                    agent.credit(0.5, key)
                elif key not in pending:
                    pending[key] = agent.act(state(), mask() if luck < 0.9 else [False, True, True], key)
                    trace.append(pending[key])
                elif luck < 0.15:
                    pending.pop(key), agent.cancel(key)
                else:
                    action = pending.pop(key)
                    reward, cost = float(rng.random() < 0.2 + 0.3 * action), action * rng.random(costs)
                    ending = luck > 0.95 and horizon < math.inf, 0.92 < luck < 0.95
                    agent.observe(reward, cost, state(), *ending, mask(), key)
            except (brl.InputError, brl.BudgetExhausted) as error:
                trace.append(type(error).__name__)
            if call == calls // 3:
                agent.save(Path(folder, "saved"))
                agent = brl.Agent.load(Path(folder, "saved"), Path(folder, "journal"), clock=lambda: now[0])
            if call == 2 * calls // 3:
                agent.adjust(cost_limit=dict.fromkeys(names, 3)), agent.close()
                agent = brl.Agent.resume(Path(folder, "journal"), clock=lambda: now[0])
                pending = {key: action for key, action in pending.items() if key % 2}
            if call % 100 == 99:
                trace.append(agent.status())
        with contextlib.suppress(brl.InputError):
            policy = agent.policy
            trace += [policy.act(0, state(), rng=seed) for seed in range(30)]
        agent.export_log(Path(folder, "log.csv")), agent.close()
        rows = Path(folder, "log.csv").read_text().splitlines()
        return trace, sorted(agent.open_episodes.items()), [row.partition(",")[2] for row in rows]


def warm_started():
    from benchmarks.problems.traffic import sample_log, uniform

    problem = brl.problems.load("frozen-lake")
    return learned("frozen-lake", 300, budget=15, warm_start=sample_log(problem, uniform(problem), 300, 0))


def under_conditions(family):
    from benchmarks.problems.listed import FAMILIES
    from benchmarks.problems.traffic import CONDITIONS

    chosen = [name for name in CONDITIONS if name != "one_long_episode" or family != "hazards"]
    return [CONDITIONS[name](*FAMILIES[family](0), 400, 0) for name in chosen]


def on_campaign(family, delay):
    from benchmarks.problems import campaigns, playing

    campaign = campaigns.CAMPAIGNS[family](0, 2500)
    return playing.play_campaign(campaign, playing.agent_for(campaign), delay=delay)


def on_system(family):
    from benchmarks.problems import playing, systems

    return playing.play_system(systems.SYSTEMS[family](0), 25, 0)


def on_fortnight():
    from benchmarks.problems import fortnights, playing

    return playing.play_fortnight(fortnights.fortnight("curved", 0, 400), 0)


WINDOW = {"feedback_window": timedelta(hours=2)}
DAYS = {"period": "day", "period_budget": 40, "budget": 110, "until": datetime(2030, 1, 10, tzinfo=UTC)}
LIVE = {
    "budget": {"horizon": 3, "episodes": 150, "budget": 120},
    "two costs": {"horizon": 1, "costs": 2, "episodes": 400, "budget": {"money": 100, "time": 90}},
    "window": {"horizon": 3, "episodes": 150, "cost_limit": 1, "half_life": 60, **WINDOW},
    "calendar": {"horizon": 1, **DAYS, **WINDOW},
    "calendar, several steps": {"horizon": 3, **DAYS},
    "episode_budget": {"horizon": 4, "episodes": 150, "episode_budget": 3, **WINDOW},
    "risk": {"horizon": 4, "episodes": 150, "episode_budget": 2, "risk": 0.2},
    "no end": {"horizon": math.inf, "steps": 500, "budget": 150},
}
MAILING = {"features": ["Months away", "Orders", "Channel"], "action": "Offer", "reward": "Margin"}
TRACES = {
    **{
        f"learn, {name}, {cap}": partial(learned, "inventory", 200, algorithm=learner, **{cap: amount})
        for name, learner in (LEARNERS | {"dope": "dope"}).items()
        for cap, amount in (("budget", 700), ("cost_limit", 3.5))
    },
    "learn, paced-model, termination": partial(learned, "frozen-lake", 500, budget=30, half_life=300),
    "learn, paced-model, warm start": warm_started,
    "learn, paced-model, episode_budget": partial(learned, "battery", 60, episode_budget=24),
    "learn, paced-model, risk": partial(learned, "battery", 60, episode_budget=24, risk=0.1),
    "learn, paced-model, no end": partial(learned, "queue", 3000, budget=900),
    "learn, paced-features, one step": partial(learned, "coupons", 1500, budget=500),
    "learn, paced-features, several steps": partial(learned, "dosing", 40, cost_limit=5),
    "learn, paced-features, risk": partial(
        learned, "dosing", 30, {"points": 25}, episode_budget=12, risk=0.05
    ),
    "learn, paced-features, no end": partial(
        learned, "dosing", 1000, {"points": 25, "horizon": math.inf}, budget=500
    ),
    **{
        f"traffic, listed, {family}": partial(under_conditions, family)
        for family in ("random", "bandit", "hazards")
    },
    **{
        f"traffic, features, one step, {family}": partial(on_campaign, family, delay)
        for family, delay in (("linear", 0), ("doses", 250), ("many_sites", 25))
    },
    **{f"traffic, features, several steps, {each}": partial(on_system, each) for each in ("drug", "machine")},
    "traffic, calendar": on_fortnight,
    **{
        f"agent, {kind}, {name}": partial(lived, kind == "paced-features", **settings)
        for kind in ("paced-model", "paced-features")
        for name, settings in LIVE.items()
    },
    **{
        f"agent, {name}": partial(lived, False, 3, episodes=150, budget=120, algorithm=learner, **WINDOW)
        for name, learner in LEARNERS.items()
    },
    "solve, cost_limit": partial(solved, "frozen-lake", cost_limit=0.05),
    "solve, risk": partial(solved, "battery", episode_budget=24, risk=0.05),
    "solve, no end": partial(solved, "queue", cost_limit=0.3),
    "solve, discount": partial(solved, "queue", cost_limit=5, discount=0.95),
    "fit, listed": partial(fitted, "machine_log.csv", 40),
    "fit, features": partial(
        fitted, "mailing.csv", 0.5, **MAILING, cost={"none": 0, "e-mail": 0.1, "catalogue": 2}
    ),
}


def named(words):
    return [name for name in TRACES if any(word in name for word in words)]


def digest(trace):
    text = json.dumps(trace, sort_keys=True, default=lambda each: np.asarray(each).tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


if __name__ == "__main__":
    sys.path[0] = str(ROOT)  # The traces import their problems from it when they run.
    logging.disable(logging.WARNING)
    file, words = Path(sys.argv[1]), sys.argv[2:] or [""]
    recorded, differing = json.loads(file.read_text()) if file.exists() else {}, []
    for name in named(words):
        if recorded.setdefault(name, found := digest(TRACES[name]())) != found:
            differing.append(name)
            print(f"differs: {name}", flush=True)
        file.write_text(json.dumps(recorded, indent=1))
    sys.exit(bool(differing))
