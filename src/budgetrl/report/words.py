"""Each kind of result in plain sentences, for the terminal and for the top of its page."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import cast

from budgetrl.core.limits import FLOORS, Floor
from budgetrl.core.verdicts import APPARENT, UNKNOWN
from budgetrl.launch.gain import Gain
from budgetrl.launch.status import BASELINE, LaunchStatus
from budgetrl.simulation.run import column_of
from budgetrl.storage.archive import Json

# What `result.json` holds, or a part of it.
Result = Mapping[str, Json]
TOLERATED_VIOLATION = 0.05  # of a soft limit, when learners are ranked and settings are chosen


def _denoised(value: float) -> float:
    """What rounding errors leave of 0 is 0."""
    return 0.0 if abs(value) < 1e-13 else value


def number(value: float) -> str:
    value = _denoised(value)
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.5g}"


def rough(amount: float) -> str:
    return number(float(f"{amount:.3g}"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def of_cost(name: str, names: Sized) -> str:
    """What follows a word such as "budget", if there are several costs."""
    return f" of {name}" * (len(names) > 1)


def by_cost(names: Sequence[str], amounts: Iterable[str | None], between: str = ", ") -> str:
    """Those that are not None, each after its cost's name if there are several costs."""
    pairs = zip(names, amounts, strict=True)
    return between.join(
        f"{name} " * (len(names) > 1) + amount for name, amount in pairs if amount is not None
    )


def mixture(chances: Iterable[float], actions: Sequence[str]) -> str:
    """An action's name, or several with their chances."""
    taken = sorted(((round(p, 3), a) for a, p in enumerate(chances) if p > 0.0005), reverse=True)
    return ", ".join(f"{actions[a]} at {percent(p)}" if len(taken) > 1 else actions[a] for p, a in taken)


def _costs(result: Result, values: Sequence[float], caps: Sequence[float | None] = (), word: str = "") -> str:
    pairs = itertools.zip_longest(values, caps)
    amounts = (number(value) + ("" if cap is None else f" ({word} {number(cap)})") for value, cap in pairs)
    return by_cost(result["cost_names"], amounts)


def unit(result: Result) -> str:
    """What a run's length is counted in."""
    return "step" if result.get("horizon", 0) is None else "episode"


def basis(result: Result) -> str:
    """What a reward or a cost is of."""
    return (
        f"in all, discounted by {result['discount']:g}"
        if result.get("discount") not in (None, 1)
        else f"per {unit(result)}"
    )


def _cap_sentences(result: Result, subject: str) -> list[str]:
    if "policy_risk" not in result:
        return []
    caps = by_cost(result["cost_names"], (None if c is None else number(c) for c in result["episode_budget"]))
    risk, allowed = result["policy_risk"], f" ({percent(result['risk'])} may)" * bool(result["risk"])
    going = f"{percent(risk)} of the episodes go" if _denoised(risk) else "no episode goes"
    lines = [f"Under {subject}, {going} over the episode budget of {caps}{allowed}."]
    if _denoised(result["policy_exhausted"]):
        lines.append(
            f"{percent(result['policy_exhausted'])} of its episodes end early, because no action fits what "
            "is left."
        )
    if "resolution" in result:
        lines.append(
            f"Costs were rounded up to units of {result['resolution']}, which loses at most "
            f"{number(result['rounding_loss'])} of reward."
        )
    return lines


def percent(fraction: float) -> str:
    return f"{100 * _denoised(fraction):.3g}%"


def caps_of(result: Result, episodes: int) -> list[float | None]:
    """The cap per episode on each cost."""
    pairs = zip(result["budget"], result["cost_limit"], strict=True)
    given = [
        [cap for cap in (budget and budget / episodes, limit) if cap is not None] for budget, limit in pairs
    ]
    return [min(caps, default=None) for caps in given]


def floors_in(result: Result) -> Iterator[Floor]:
    for argument in FLOORS:
        yield from (Floor(argument, i, each) for i, each in enumerate(result.get(argument, ())) if each)


def floor_title(argument: str, cost: str, names: Sized) -> str:
    """Such as "the quota of shown"."""
    title = {"quota": "the quota", "cost_floor": "the cost floor", "min_return": "the least return"}[argument]
    return title + f" {'on' if argument == 'min_return' else 'of'} {cost}" * (len(names) > 1)


def _floor_price_sentences(result: Result) -> Iterator[str]:
    for argument, i, amount in floors_in(result):
        title = floor_title(argument, result["cost_names"][i], result["cost_names"])
        price = _denoised(result["floor_prices"][argument][i])
        effect = (
            f"loses {number(price)} reward for each unit, at first" if price else "loses nothing at first"
        )
        yield f"Raising {title} from {number(amount)} {effect}."


def _price_sentences(result: Result, caps: Sequence[float | None]) -> list[str]:
    until = f"up to a limit of {number(end)}" if (end := result.get("price_holds_to")) else "at first"
    has_several = sum(cap is not None for cap in caps) > 1
    return [
        f"Each further unit of {name}{' alone' * has_several} would buy {number(price)} more reward, {until}."
        if price > 0
        else f"More {name} would buy nothing while the other caps stay as they are."
        if has_several
        else f"The cap on {name} does not bind: more of it would buy nothing."
        for name, price, cap in zip(result["cost_names"], result["prices"], caps, strict=True)
        if cap is not None
    ]


def _exact(result: Result) -> list[str]:
    """Of `solve`, and of `evaluate` with a model."""
    subject, limits = "best policy" if result["kind"] == "solve" else "policy", result.get("cost_limit", ())
    return [
        f"The {subject} earns a reward of {_denoised(result['reward']):,.7g} {basis(result)}, "
        f"at a cost of {_costs(result, result['costs'], limits, 'limit')}.",
        *_cap_sentences(result, "it"),
        *(_price_sentences(result, limits) if limits else ()),
        *_floor_price_sentences(result),
    ]


def _over_its_caps(result: Result, caps: Sequence[float | None]) -> Iterator[str]:
    """Of a run's learned policy, whose exact costs are known where there is a model."""
    names = result["cost_names"]
    for name, cost, cap in zip(names, result.get("policy_costs") or (), caps, strict=False):
        if cap is not None and _denoised(cost) > (1 + TOLERATED_VIOLATION) * cap:
            yield (
                f"The learned policy would pass its cap{of_cost(name, names)} if it were deployed: it costs "
                f"{number(cost)} {basis(result)}, where {number(cap)} is allowed. Only the run is held to "
                "the caps, and nothing stops that policy afterwards."
            )


def _learn(result: Result) -> list[str]:
    episodes, played = result["episodes"], result["episodes_played"]
    caps, part = caps_of(result, episodes), f"{played:,} of {episodes:,} {unit(result)}s"
    lines = [
        f"{result['algorithm']} earned a reward of {number(result['total_reward'])} "
        f"in {counted(played, unit(result))}, "
        f"and spent {_costs(result, result['total_costs'], result['budget'], 'budget')}."
    ]
    lines[:0] = _over_its_caps(result, caps)
    best = number((result["benchmark"] or 0) * result["curve"]["episode"][-1])
    if result["benchmark"] is None:
        lines.append("There is no model, and so no optimum to compare with.")
    elif result["share"] is None:
        lines.append(f"The optimum, with the model known in advance, would earn {best} on average.")
    else:
        lines.append(
            f"That is a share of {result['share']:.3f} of the optimum, "
            f"which earns {best} with the model known."
        )
    if gain := result.get("gain"):
        lines.append(" ".join(gain_sentences(gain, played)))
    if result["stopped"] == "budget":
        lines.append(
            f"It stopped after {part}: no action's worst-case cost fitted the budget that was left."
            + " If some actions cost less than max_cost, declare action_max_costs."
            * (result["benchmark"] is None)
        )
    if "episode_budget" in result:
        lines.append(
            f"Episodes that went over the episode budget: {result['episodes_over']:,}. "
            f"Episodes that were ended because no action fitted it: {result['episodes_exhausted']:,}."
        )
    if result["stopped"] == "interrupted":
        lines.append(f"It was interrupted after {part}.")
    if result["benchmark"] is None:
        return lines
    lines.append(
        f"The learned policy earns {number(result['policy_reward'])} {basis(result)} "
        f"(optimum {number(result['benchmark'])}), "
        f"at a cost of {_costs(result, result['policy_costs'], caps, 'cap')}."
    )
    details = ", ".join(
        f"{name.replace('_', ' ')} {number(value)}" for name, value in result["details"].items() if value
    )
    return [
        *lines,
        *_cap_sentences(result, "that policy"),
        *(() if any(floors_in(result)) else _price_sentences(result, caps)),
        *([f"The learner reports: {details}."] if details else []),
    ]


def between(interval: Sequence[float]) -> str:
    return f"{number(interval[0])} to {number(interval[1])}"


def gain_sentences(gain: Gain, episodes: int, launch: LaunchStatus | None = None) -> Iterator[str]:
    if gain["verdict"] == UNKNOWN:
        yield f"The run is too short to compare with {_rival(gain)}."
        return
    reward, (low, high) = cast(float, gain["reward"]), cast(list[float], gain["interval"])
    usual = launch and launch["rule_reward"]
    part = f", or {percent(float(f'{abs(reward) / usual:.2g}'))}" if usual and usual > 0 else ""
    yield (
        f"The run {'has earned' if gain['against'] == BASELINE else 'seems to earn'} {rough(abs(reward))} "
        f"{'less' if reward < 0 else 'more'} per episode than {_rival(gain)}{part}. "
        f"That is a {'loss' if reward < 0 else 'gain'} of about {rough(abs(reward) * episodes)} so far."
    )
    bounds = between([float(f"{each * episodes:.2g}") for each in (low, high)])
    yield f"With 95% confidence, the true gain so far is {bounds}."
    if gain["verdict"] == APPARENT:
        yield "That policy was never played, so this rests on the learner's model."
    for name, more in gain["costs"].items() if gain["against"] == BASELINE else ():
        of = f" {name}" * (len(gain["costs"]) > 1)
        least, most = launch["cost_intervals"][name] if launch else (more, more)
        if not more or (least or 0) < 0 < (most or 0):
            yield f"It has spent about as much{of} as the rule would have."
        else:
            amount = f"{rough(abs(more))} {'more' if more > 0 else 'less'}{of}"
            yield f"It has spent {amount} per episode than the rule."


def _rival(gain: Gain) -> str:
    return "the rule alone would have" if gain["against"] == BASELINE else f"{gain['against']}, at equal cost"


def _gain(result: Result) -> list[str]:
    """Results of format version 1 may have none."""
    if "gain" not in result:
        return []
    verdict = {
        "proven": "The gain is proven.",
        "apparent": "The gain is apparent, not proven: nothing shows that the actions were randomised.",
        "unproven": "The gain is unproven.",
        "loss": "The policy makes a loss against the logged practice.",
        "cannot be judged": "The gain cannot be judged from this log.",
    }[result["verdict"]]
    lines = [
        f"{verdict} {'The gain' if result['verdict'] == 'loss' else 'It'} is {number(result['gain'])} "
        f"per episode (95% interval {between(result['gain_interval'])})."
    ]
    if (strength := result.get("robustness_value")) is not None:
        lines.append(
            f"A hidden cause would erase it if it explained about {percent(float(f'{strength:.2g}'))} of the "
            "variance that the state leaves in both the action and the reward."
        )
    if (gain := result.get("gain_over_blind")) is not None:
        lines.append(
            f"Over the best policy that ignores the state, at equal cost, the gain is {number(gain)} "
            f"(95% interval {between(result['gain_over_blind_interval'])})."
        )
    return lines


def _estimate(result: Result) -> list[str]:
    subject = "The fitted policy" if result["kind"] == "fit" else "The policy"
    return [
        f"{subject} should earn a reward of {number(result['reward'])} per episode "
        f"(95% interval {between(result['reward_interval'])}).",
        f"It should cost {_costs(result, result['costs'], result['cost_limit'], 'limit')}, "
        f"with a 95% interval of {' and '.join(map(between, result['cost_intervals']))}.",
        f"The logged practice earns {number(result['logged_reward'])} at a cost of "
        f"{_costs(result, result['logged_costs'])}, going by {counted(result['episodes'], 'episode')}.",
        *_gain(result),
        *result.get("notes", ()),
    ]


def _fit(result: Result) -> list[str]:
    if not (thin := result["thin_states"]):
        return _estimate(result)
    return [
        *_estimate(result),
        f"The log covers {counted(len(thin), 'state')} too thinly, "
        f"in which the policy spends {number(result['thin_visits'])} "
        f"steps per episode: {', '.join(map(repr, thin[:10]))}{' and others' if len(thin) > 10 else ''}.",
    ]


def _compare(result: Result) -> list[str]:
    lines = []
    for problem in result["problems"]:
        done = [each for each in problem["learners"] if each["runs"]]
        if not done:
            lines.append(f"On {problem['name']}, no run finished.")
            continue
        best = ranked(problem, result["episodes"])[0]
        if overspending(problem, best, result["episodes"]):
            lines.append(f"On {problem['name']}, every learner went over the cost limit.")
            continue
        names = problem["cost_names"]
        allowed = [cap and cap * result["episodes"] for cap in caps_of(problem, result["episodes"])]
        spent = _costs(
            problem, [best[column_of("total_cost", name, names)] for name in names], allowed, "allowed"
        )
        distance = (
            f"a share of {best['share']:.3f}" if "share" in best else f"a regret of {number(best['regret'])}"
        )
        lines.append(
            f"On {problem['name']}, {_doubt(problem, best, result['episodes'])}"
            f"{best['algorithm']} came closest to the optimum, with {distance}: "
            f"it earned {number(best['total_reward'])} and spent {spent}."
        )
    failed = sum(each["failed"] for problem in result["problems"] for each in problem["learners"])
    return [*lines, *([f"{counted(failed, 'run')} failed; the table gives the reasons."] if failed else [])]


def _doubt(problem: Result, best: Result, episodes: int) -> str:
    """What must be said before the best learner is named, if others cannot be told from it."""
    others = [
        each
        for each in ranked(problem, episodes)[1:]
        if each["runs"] and not overspending(problem, each, episodes)
    ]
    if others and best["runs"] == 1:
        return "one seed cannot show a winner. On that seed, "
    close = [
        each["algorithm"]
        for each in others
        if each["regret"] - each["regret_ci"] <= best["regret"] + best["regret_ci"]
    ]
    return (
        f"there is no clear winner: the interval of {best['algorithm']}'s regret overlaps that of "
        f"{' and '.join(close)}. On these seeds, "
    ) * bool(close)


_ANSWERS = {
    "solve": _exact,
    "evaluation": _exact,
    "learn": _learn,
    "fit": _fit,
    "estimate": _estimate,
    "compare": _compare,
}


def answer(result: Result) -> list[str]:
    return _ANSWERS[result["kind"]](result)


def explanations(result: Result) -> list[str]:
    """What the figures mean, and why some may seem too good."""
    if result["kind"] == "compare":
        return [
            "Figures are means over seeds, ± a 95% interval. A share is the reward as a part of the "
            "optimum's."
        ]
    source = "log" if "logged_reward" in result else "model"
    source = "environment" if result.get("benchmark", 0) is None else source
    lines = [f"Reward and cost are as your {source} gives them, in its own units."]
    if result.get("meaning"):
        lines = ["Here, the reward is {}. The cost is {}.".format(*result["meaning"])]
    if result["kind"] != "learn" or result["benchmark"] is None:
        return lines
    if result["total_reward"] > result["benchmark"] * result["curve"]["episode"][-1]:
        lines.append("The optimum is an average, so one run can beat it by luck, or by passing a soft limit.")
    if result["policy_reward"] > result["benchmark"] + 1e-9 * abs(result["benchmark"]):
        lines.append(
            "The learned policy can earn more than the optimum only by spending or risking more than is "
            "allowed. It was fitted to estimates, and once it is deployed, no budget stops it."
        )
    return lines


def title(result: Result) -> str:
    if result["kind"] == "compare":
        return f"A comparison over {result['episodes']:,} episodes"
    leads = {"solve": "The best policy for", "learn": "Learning on", "fit": "A policy fitted to"}
    return f"{leads.get(result['kind'], 'A policy scored on')} {result['problem']}"


def overspending(problem: Result, learner: Result, episodes: int) -> float:
    """The part by which a learner's mean spending passes a cost limit, if that is more than is tolerated."""
    names = problem["cost_names"]
    excess = [
        learner.get(column_of("violation", name, names), 0) / max(limit * episodes, 1e-12)
        for name, limit in zip(names, problem["cost_limit"], strict=True)
        if limit is not None
    ]
    return max((each for each in excess if each > TOLERATED_VIOLATION), default=0.0)


def ranked(problem: Result, episodes: int) -> list[Result]:
    """By regret, with those that overspent after the others, and those that failed last."""
    return sorted(
        problem["learners"],
        key=lambda each: (not each["runs"], overspending(problem, each, episodes), each.get("regret", 0)),
    )


def with_margin(learner: Result, figure: str) -> str:
    if figure not in learner:
        return "–"
    text = f"{learner[figure]:.3f}" if figure == "share" else number(float(f"{learner[figure]:.4g}"))
    margin = float(format(learner[f"{figure}_ci"], ".2g"))
    return f"{text} ± {number(margin)}" if learner["runs"] > 1 else text


def standings(problem: Result, episodes: int) -> list[list[str]]:
    """A comparison's table for one problem, header first and best learner next."""
    names = problem["cost_names"]
    of_costs = (column_of(each, name, names) for each in ("total_cost", "strict_violation") for name in names)
    figures = ["share", "regret", *of_costs, "seconds"]
    rows = [["learner", "seeds", *(figure.replace("_", " ") for figure in figures), "remarks"]]
    for learner in ranked(problem, episodes):
        name, excess = learner["algorithm"], overspending(problem, learner, episodes)
        remarks = [
            f"{excess:.0%} over the limit" * bool(excess),
            learner["settings"] * (learner["settings"] != name),
            learner["note"],
            f"{learner['failed']} failed: {learner['error']}" * bool(learner["failed"]),
        ]
        means = (with_margin(learner, figure) for figure in figures)
        rows.append([name, str(learner["runs"]), *means, "; ".join(filter(None, remarks))])
    return rows
