"""The page of each kind of result."""

from collections.abc import Iterator

from budgetrl.report import figures, words
from budgetrl.report.caps_held import caps_held, floor_sentences
from budgetrl.report.figures import Point, Series
from budgetrl.report.fleets import fleet_sections
from budgetrl.report.page import Opening, Section, Table, fill, policy_sections
from budgetrl.report.words import Result, number
from budgetrl.simulation.run import column_of
from budgetrl.storage.archive import Json

_REGRET = "The expected reward lost so far against the optimum at the cap. A flat line means optimal play."
_VIOLATION = "Expected cost above the cap."
_STRICT = " In the strict kind, spending less in one episode does not offset overspending in another."
_SPEND = "The total so far, against even spending of what is allowed."
_BANDS = " Bands are 95% intervals for the mean over seeds."
_SETTINGS = (  # of the problem, the caps and the run
    "command problem horizon start units discount reward_range max_cost action_max_costs "
    "budget cost_limit episode_budget risk quota cost_floor min_return resolution "
    "algorithm episodes seeds seed half_life warm_start budgetrl"
)


def opening(result: Result) -> Opening:
    held, table = caps_held(result)
    table = _across_problems(result) if result["kind"] == "compare" else table
    return Opening(
        words.title(result),
        [held, *floor_sentences(result), *words.answer(result), *words.explanations(result)],
        table,
    )


def render(result: Result) -> str:
    kinds = {
        "solve": _solve,
        "learn": _learn,
        "fit": _from_a_log,
        "compare": _compare,
        "fleet": fleet_sections,
    }
    build = (kinds | {"estimate": _from_a_log, "evaluation": policy_sections})[result["kind"]]
    return fill(opening(result), [*build(result), _settings(result)])


def _costs_with_caps(result: Result, episodes: int) -> Iterator[tuple[str, str, float | None]]:
    """Each cost's name, the words that tell it from the others, and its cap."""
    names = result["cost_names"]
    for name, cap in zip(names, words.caps_of(result, episodes), strict=True):
        yield name, words.of_cost(name, names), cap


def _even_spending(cap: float | None, episodes: int) -> list[Series]:
    return [] if cap is None else [Series("allowed", [0, episodes], [0, cap * episodes])]


def _other_budgets(result: Result, point: Point, caps: list[float | None]) -> Iterator[Section]:
    names, basis = result["cost_names"], words.basis(result)
    as_in_the_opening = "{:,.7g}".format if result["kind"] == "solve" else number
    if result.get("other_budgets"):
        # The plan itself may have been made at another resolution.
        rewards = dict(result["other_budgets"]) | ({1: result["reward"]} if result["kind"] == "solve" else {})
        scaled = {f"{name} {basis}": cap for name, cap in zip(names, caps, strict=True) if cap is not None}
        for name, cap in zip(names, result.get("episode_budget", ()), strict=False):
            scaled |= {f"{name} in any episode": cap} if cap is not None else {}
        rows = (
            [
                f"{factor:.0%}",
                *(number(factor * cap) for cap in scaled.values()),
                "no policy meets it" if reward is None else as_in_the_opening(reward),
            ]
            for factor, reward in sorted(rewards.items())
        )
        table = [["of these caps", *scaled, f"best reward {basis}"], *rows]
        yield Section("At other budgets", "With the model known.", table=table)
    if result.get("frontier"):
        figure = figures.reward_against_cost(result["frontier"], [point], caps[0], names[0], basis)
        yield Section(
            "Reward against cost", "The curve's slope is what one more unit of budget would buy.", figure
        )


def _settings(result: Result) -> Section:
    def shown(value: object) -> str:
        if isinstance(value, list):
            return ", ".join(map(shown, value))
        return "none" if value is None else str(value)

    settings = {name: result[name] for name in _SETTINGS.split() if result.get(name) is not None}
    if words.unit(result) == "step":
        settings = {{"episodes": "steps"}.get(name, name): value for name, value in settings.items()}
        settings["horizon"] = "inf"
    rows = ([name, shown(value)] for name, value in (settings | result.get("settings", {})).items())
    return Section("Settings", table=[["setting", "value"], *rows], major=result["kind"] == "compare")


def _solve(result: Result) -> Iterator[Section]:
    yield from policy_sections(result)
    yield from _other_budgets(
        result, Point("this policy", result["costs"][0], result["reward"]), result["cost_limit"]
    )


def _learn(result: Result) -> Iterator[Section]:
    curve, episodes, names = result["curve"], result["episodes"], result["cost_names"]

    def drawn(y: str, guides: list[Series], columns: dict[str, str]) -> figures.Figure:
        series = [
            Series(name, curve["episode"], curve[each], style=i)
            for i, (name, each) in enumerate(columns.items())
            if each in curve
        ]
        return figures.lines(series, y, guides, x=words.unit(result))

    yield from policy_sections(result)
    if result["benchmark"] is None:
        yield Section("Reward", "The total so far.", drawn("reward", [], {"earned": "total_reward"}))
    else:
        learned = Point("learned policy", result["policy_costs"][0], result["policy_reward"])
        yield from _other_budgets(result, learned, words.caps_of(result, episodes))
        yield Section("Regret", _REGRET, drawn("regret", [], {result["algorithm"]: "regret"}))
    for name, of_cost, cap in _costs_with_caps(result, episodes):
        spent = {"spent": column_of("total_cost", name, names)}
        yield Section(f"Spend{of_cost}", _SPEND, drawn(name, _even_spending(cap, episodes), spent))
        if cap is not None and result["benchmark"] is not None:
            net, strict = (column_of(each, name, names) for each in ("violation", "strict_violation"))
            text = _VIOLATION + _STRICT * (strict in curve)
            yield Section(f"Violation{of_cost}", text, drawn("violation", [], {"net": net, "strict": strict}))


_MOST_ACTIONS = 100


def _from_a_log(result: Result) -> Iterator[Section]:
    subject, names = "new policy" if result["kind"] == "fit" else "policy", result["cost_names"]
    logged, own = ([result[f"{whose}reward"], *result[f"{whose}costs"]] for whose in ("logged_", ""))
    amounts = zip(
        ["reward", *names], logged, own, [result["reward_interval"], *result["cost_intervals"]], strict=True
    )
    rows = [[name, number(old), number(new), words.between(interval)] for name, old, new, interval in amounts]
    rows += (
        [f"times action {action} is taken", _times(logged), _times(times), ""]
        for action, times, logged in _most_taken(result.get("actions", []))
    )
    header = ["per episode", "logged practice", subject, "95% interval"]
    yield Section(f"The logged practice beside the {subject}", table=[header, *rows])
    yield from policy_sections(result)
    yield from _other_limits(result)
    for i, name in enumerate(names):
        intervals = result["cost_intervals"][i], result["reward_interval"]
        points = [
            Point(subject, result["costs"][i], result["reward"], *intervals),
            Point("logged practice", result["logged_costs"][i], result["logged_reward"]),
        ]
        figure = figures.reward_against_cost([], points, result["cost_limit"][i], name, words.basis(result))
        yield Section(f"Reward against {name}", "Bars are 95% intervals.", figure)
    if result.get("thin_states"):
        listed = ", ".join(map(str, result["thin_states"][:500]))
        yield Section(
            "Thinly covered states", f"More data would help most in these, in this order: {listed}."
        )


def _most_taken(actions: list[tuple[Json, float, float]]) -> list[tuple[Json, float, float]]:
    """All in their order, unless there is a whole catalogue."""
    return (
        actions
        if len(actions) <= _MOST_ACTIONS
        else sorted(actions, key=lambda each: -max(each[1:]))[:_MOST_ACTIONS]
    )


def _times(count: float) -> str:
    """Models leave a trace of an action that a policy never takes."""
    return "never" if count < 1e-7 else number(round(count, 7))


def _other_limits(result: Result) -> Iterator[Section]:
    if not result.get("other_limits"):
        return
    own = 1, result["reward"], result["reward_interval"], result["costs"]
    rows = (
        [f"{factor:.0%}", *map(number, costs), number(reward), words.between(interval)]
        for factor, reward, interval, costs in sorted([own, *map(tuple, result["other_limits"])])
    )
    text = (
        "Per episode, each row scored on episodes that did not choose its policy. The other rows keep no "
        "margin below their limit, so fit again before you use one. A limit that no policy meets is left out."
    )
    table = [["of the limit", *result["cost_names"], "reward", "95% interval"], *rows]
    yield Section("At other budgets", text, table=table)


def _across_problems(result: Result) -> Table:
    """A row for each problem and learner, by regret, with those that overspent last."""
    rows = [["problem", "learner", "seeds", "regret", "share", "reward", "spent", "allowed"]]
    for problem in result["problems"]:
        names, caps = problem["cost_names"], words.caps_of(problem, result["episodes"])
        totals = ("no cap" if cap is None else number(cap * result["episodes"]) for cap in caps)
        allowed = words.by_cost(names, totals, "; ")
        for each in words.ranked(problem, result["episodes"]):
            amounts = (words.with_margin(each, column_of("total_cost", name, names)) for name in names)
            spent = words.by_cost(names, amounts, "; ")
            spent += " (over the limit)" * bool(words.overspending(problem, each, result["episodes"]))
            earned = (words.with_margin(each, figure) for figure in ("regret", "share", "total_reward"))
            rows.append([problem["name"], each["algorithm"], str(each["runs"]), *earned, spent, allowed])
    return rows


def _compare(result: Result) -> Iterator[Section]:
    for problem in result["problems"]:
        yield from _on_one_problem(problem, result["episodes"])


def _on_one_problem(problem: Result, episodes: int) -> Iterator[Section]:
    def bands(column: str) -> list[Series]:
        learners = ((i, each) for i, each in enumerate(problem["learners"]) if column in each["bands"])
        return [
            Series(each["algorithm"], each["episode"], *each["bands"][column])._replace(style=style)
            for style, each in learners
        ]

    text = "Means over seeds, ± a 95% interval. The least regret comes first, and any learner that went "
    text += "over the limit comes last."
    yield Section(problem["name"], text, table=words.standings(problem, episodes), major=True)
    yield Section("Regret", _REGRET + _BANDS, figures.lines(bands("regret"), "regret", floor=float("-inf")))
    names, budgets = problem["cost_names"], problem["budget"]
    for (name, of_cost, cap), budget in zip(_costs_with_caps(problem, episodes), budgets, strict=True):
        spent, strict = (bands(column_of(each, name, names)) for each in ("total_cost", "strict_violation"))
        figure = figures.lines(spent, name, _even_spending(cap, episodes), ceiling=budget)
        yield Section(f"Spend{of_cost}", _SPEND, figure)
        if cap is not None and strict:
            figure = figures.lines(strict, "strict violation")
            yield Section(f"Strict violation{of_cost}", _VIOLATION + _STRICT, figure)
