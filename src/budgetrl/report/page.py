"""One self-contained HTML page for a result."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jinja2
from plotly.offline import get_plotlyjs

from budgetrl.report import figures, words
from budgetrl.report.figures import Figure, Point, Series
from budgetrl.report.policy_views import Rule
from budgetrl.report.words import Result
from budgetrl.running.run import column_of

_REGRET = "The expected reward lost so far against the optimum at the cap. A flat line means optimal play."
_VIOLATION = (
    "Expected cost above the cap. In the strict kind, spending less in one episode does not offset "
    "overspending in another."
)
_SPEND = "The total so far, against even spending of what is allowed."
_BANDS = " Bands are 95% intervals for the mean over seeds."
_SETTINGS = (
    "problem",
    "horizon",
    "algorithm",
    "episodes",
    "budget",
    "cost_limit",
    "episode_budget",
    "risk",
    "discount",
    "seed",
)


class Section(NamedTuple):
    heading: str
    text: str = ""
    figure: Figure | None = None
    table: list[list[str]] | None = None
    major: bool = False
    marked_rows: Sequence[int] = ()  # of the table
    is_searchable: bool = False


def render(result: Result) -> str:
    kinds = {"solve": _solve, "learn": _learn, "fit": _from_a_log, "compare": _compare}
    build = (kinds | {"estimate": _from_a_log, "evaluation": _policy_and_settings})[result["kind"]]
    return fill(words.title(result), words.answer(result), list(build(result)))


def fill(title: str, answer: list[str], sections: list[Section]) -> str:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("budgetrl.report", "."), autoescape=True)
    return templates.get_template("page.html").render(
        title=title, answer=answer, sections=sections, plotly=get_plotlyjs()
    )


def _costs_with_caps(result: Result, episodes: int) -> Iterator[tuple[str, str, float | None]]:
    """Each cost's name, the words that tell it from the others, and its cap."""
    names = result["cost_names"]
    for name, cap in zip(names, words.caps_of(result, episodes), strict=True):
        yield name, f" of {name}" if len(names) > 1 else "", cap


def _even_spending(cap: float | None, episodes: int) -> list[Series]:
    return [] if cap is None else [Series("allowed", [0, episodes], [0, cap * episodes])]


def _frontier(result: Result, point: Point, cap: float | None) -> Iterator[Section]:
    if result["frontier"]:
        figure = figures.reward_against_cost(
            result["frontier"], [point], cap, result["cost_names"][0], words.basis(result)
        )
        yield Section(
            "Reward against cost", "The curve's slope is what one more unit of budget would buy.", figure
        )


def _rules(saved: Result) -> Section:
    rules = [Rule(*each) for each in saved["rules"]]
    columns = [
        name for name in ("state", "steps", "spent", "action") if any(getattr(each, name) for each in rules)
    ]
    rows = ([getattr(rule, name) for name in columns] for rule in rules)
    text = "Where a row is marked as mixed, the action is drawn at random, with the chances shown."
    text += " States, steps and amounts that the policy never reaches are left out." * saved["by_visits"]
    if saved["states_left_out"]:
        text += f" {saved['states_left_out']:,} more states are only in the saved policy."
    mixed = [i for i, rule in enumerate(rules) if rule.is_mixed]
    return Section("Policy", text, table=[columns, *rows], marked_rows=mixed, is_searchable=True)


def _policy_and_settings(result: Result) -> Iterator[Section]:
    if rules := result.get("policy_rules"):
        yield _rules(rules)
    for state, view in result.get("spending_maps", {}).items():
        text = "The likeliest action at each step and amount spent. Blank cells are never reached."
        yield Section(f"In state {state}, by what is spent", text, figures.policy(view, "spent"))
    if view := result.get("policy_view"):  # as results were first saved
        text = "The likeliest action. "
        text += "The most visited states come first, and blank cells are never reached. " * view["by_visits"]
        yield Section(
            "Policy",
            text + "Drag to see more states; the saved policy has them all.",
            figures.policy(view, "state"),
        )

    def shown(value: object) -> str:
        if isinstance(value, list):
            return ", ".join(map(shown, value))
        return "none" if value is None else str(value)

    settings = {**{name: result[name] for name in _SETTINGS if name in result}, **result.get("settings", {})}
    if words.unit(result) == "step":
        settings = {{"episodes": "steps"}.get(name, name): value for name, value in settings.items()} | {
            "horizon": "inf"
        }
    yield Section(
        "Settings", table=[["setting", "value"], *([name, shown(value)] for name, value in settings.items())]
    )


def _solve(result: Result) -> Iterator[Section]:
    yield from _frontier(
        result, Point("this policy", result["costs"][0], result["reward"]), result["cost_limit"][0]
    )
    yield from _policy_and_settings(result)


def _learn(result: Result) -> Iterator[Section]:
    curve, episodes, names = result["curve"], result["episodes"], result["cost_names"]
    unit = words.unit(result)

    def series(name: str, column: str, style: int = 0) -> Series:
        return Series(name, curve["episode"], curve[column], style=style)

    yield Section("Regret", _REGRET, figures.lines([series(result["algorithm"], "regret")], "regret", x=unit))
    for name, of_cost, cap in _costs_with_caps(result, episodes):
        spent = [series("spent", column_of("total_cost", name, names))]
        yield Section(
            f"Spend{of_cost}", _SPEND, figures.lines(spent, name, _even_spending(cap, episodes), x=unit)
        )
        if cap is not None:
            kinds = [("net", "violation"), ("strict", "strict_violation")]
            columns = {kind: column_of(figure, name, names) for kind, figure in kinds}
            both = [
                series(kind, column, i) for i, (kind, column) in enumerate(columns.items()) if column in curve
            ]
            yield Section(f"Violation{of_cost}", _VIOLATION, figures.lines(both, "violation", x=unit))
    learned = Point("learned policy", result["policy_costs"][0], result["policy_reward"])
    yield from _frontier(result, learned, words.caps_of(result, episodes)[0])
    yield from _policy_and_settings(result)


def _from_a_log(result: Result) -> Iterator[Section]:
    for i, name in enumerate(result["cost_names"]):
        intervals = result["cost_intervals"][i], result["reward_interval"]
        points = [
            Point(
                "fitted policy" if result["kind"] == "fit" else "policy",
                result["costs"][i],
                result["reward"],
                *intervals,
            ),
            Point("logged practice", result["logged_costs"][i], result["logged_reward"]),
        ]
        figure = figures.reward_against_cost([], points, result["cost_limit"][i], name, words.basis(result))
        yield Section(f"Reward against {name}", "Bars are 95% intervals.", figure)
    if "actions" in result:
        rows = ([str(action), *map(words.number, counts)] for action, *counts in result["actions"])
        yield Section(
            "Actions", "How often each is taken per episode.", table=[["action", "policy", "logged"], *rows]
        )
    if result.get("thin_states"):
        listed = ", ".join(map(str, result["thin_states"][:500]))
        yield Section(
            "Thinly covered states", f"More data would help most in these, in this order: {listed}."
        )
    yield from _policy_and_settings(result)


def _compare(result: Result) -> Iterator[Section]:
    for problem in result["problems"]:

        def bands(column: str, problem: Result = problem) -> list[Series]:
            return [
                Series(each["algorithm"], each["episode"], mean, margin, style)
                for style, each in enumerate(problem["learners"])
                if column in each["bands"]
                for mean, margin in [each["bands"][column]]
            ]

        yield Section(
            problem["name"],
            "Means over seeds, ± a 95% interval.",
            table=words.standings(problem, result["episodes"]),
            major=True,
        )
        yield Section(
            "Regret", _REGRET + _BANDS, figures.lines(bands("regret"), "regret", floor=float("-inf"))
        )
        for (name, of_cost, cap), budget in zip(
            _costs_with_caps(problem, result["episodes"]), problem["budget"], strict=True
        ):
            spent, strict = (
                bands(column_of(f, name, problem["cost_names"])) for f in ("total_cost", "strict_violation")
            )
            yield Section(
                f"Spend{of_cost}",
                _SPEND,
                figures.lines(spent, name, _even_spending(cap, result["episodes"]), ceiling=budget),
            )
            if cap is not None and strict:
                yield Section(
                    f"Strict violation{of_cost}", _VIOLATION, figures.lines(strict, "strict violation")
                )
