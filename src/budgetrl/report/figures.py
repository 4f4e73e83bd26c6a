"""Plotly figures, as plain dictionaries."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from budgetrl.base.checks import Array

Trace = dict[str, object]


class Figure(TypedDict):
    data: list[Trace]
    layout: dict[str, object]


class PolicyView(TypedDict):
    """The part of a policy that a page shows. `action` and `probability` are (states, steps)."""

    steps: list[int]
    states: list[str]
    actions: list[str]
    action: list[list[int]]  # the likeliest one's position, or −1 for a blank cell
    probability: list[list[float]]
    by_visits: bool


# Okabe and Ito's colours, then others that show on both light and dark. Lines also differ in their dashes.
_COLOURS: tuple[str, ...] = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_COLOURS += ("#7766DD", "#BB3377", "#999933", "#888888")
_DASHES = ("solid", "dash", "dot")
_SYMBOLS = ("diamond", "circle", "square")
ROWS_IN_VIEW, _LINE = 30, 36  # the latter in characters


class Series(NamedTuple):
    name: str
    x: Sequence[float | str]  # numbers or times
    y: Sequence[float | None]
    margin: Sequence[float] | None = None  # half the width of a band
    style: int = 0


def _text(label: object) -> str:
    """Plotly reads tags in text, so users' labels are escaped for it too. A long one is wrapped, never
    cut."""
    return "<br>".join(html.escape(line, quote=False) for line in textwrap.wrap(str(label), _LINE))


def _figure(
    traces: list[Trace],
    x: str,
    y: str,
    *,
    xaxis: Mapping[str, object] | None = None,
    yaxis: Mapping[str, object] | None = None,
    **layout: object,
) -> Figure:
    axis = {"zerolinecolor": "#999999", "automargin": True}
    return {
        "data": traces,
        "layout": {
            "height": 340 + 12 * sum(bool(trace.get("showlegend", True)) for trace in traces),
            "margin": {"t": 30, "r": 20, "b": 50, "l": 60},
            "font": {"family": "system-ui, sans-serif", "size": 13},
            "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
            "showlegend": True,
            "hoverlabel": {"namelength": -1},
            **layout,
            "xaxis": {"title": {"text": _text(x)}, **axis, **(xaxis or {})},
            "yaxis": {"title": {"text": _text(y)}, **axis, **(yaxis or {})},
        },
    }


def _guide(series: Series) -> Trace:
    line = {"color": "#888888", "dash": ("longdash", "dot")[series.style], "width": 1.5}
    return {"name": series.name, "x": series.x, "y": series.y, "mode": "lines", "line": line}


def lines(
    series: Sequence[Series],
    y: str,
    guides: Sequence[Series] = (),
    floor: float = 0,
    x: str = "episode",
    ceiling: float | None = None,
) -> Figure:
    """Bands stop at `floor` and `ceiling`, the least and the most that the figure can be."""
    traces = [_guide(guide) for guide in guides]
    for each in series:
        colour = _COLOURS[each.style % len(_COLOURS)]
        shared = {"name": _text(each.name), "legendgroup": str(each.style), "mode": "lines"}
        if each.margin is not None:
            middle = np.array(each.y)
            low = np.maximum(middle - each.margin, floor)
            edge = [*(middle + each.margin).clip(max=ceiling).tolist(), *low.tolist()[::-1]]
            band = {"x": [*each.x, *each.x[::-1]], "y": edge, "fill": "toself", "fillcolor": colour}
            faint = {"opacity": 0.18, "line": {"width": 0}, "hoverinfo": "skip", "showlegend": False}
            traces.append({**shared, **band, **faint})
        line = {"color": colour, "dash": _DASHES[each.style % len(_DASHES)], "width": 2.2}
        traces.append({**shared, "x": each.x, "y": each.y, "line": line})
    return _figure(traces, x, y)


def bars(series: Series, ends: Sequence[str], x: str, y: str, cap: Series) -> Figure:
    """Each bar reaches from its time in the series to its end."""
    widths = (np.array(ends, "datetime64[ms]") - np.array(series.x, "datetime64[ms]")).astype(float)
    bar: Trace = {
        "type": "bar",
        "name": series.name,
        "x": series.x,
        "y": series.y,
        "width": (0.94 * widths).tolist(),
        "offset": (0.03 * widths).tolist(),
        "marker": {"color": _COLOURS[0], "line": {"width": 0}},
    }
    return _figure([bar, _guide(cap) | {"line": {"color": _COLOURS[1], "width": 2.2}}], x, y)


def shares(series: Sequence[Series], x: str) -> Figure:
    """Stacked, to 100%."""
    traces: list[Trace] = [
        {
            "name": _text(each.name),
            "x": each.x,
            "y": each.y,
            "stackgroup": "all",
            "line": {"color": _COLOURS[each.style % len(_COLOURS)], "width": 1, "shape": "vh"},
        }
        for each in series
    ]
    return _figure(traces, x, "share", yaxis={"range": [0, 1], "tickformat": ".0%"})


class Point(NamedTuple):
    name: str
    cost: float
    reward: float
    cost_interval: Sequence[float] | None = None
    reward_interval: Sequence[float] | None = None


def reward_against_cost(
    corners: Sequence[Sequence[float]], points: Sequence[Point], cap: float | None, cost: str, basis: str
) -> Figure:
    traces: list[Trace] = []
    if corners:
        x, y = zip(*corners, strict=True)
        style = {"mode": "lines+markers", "line": {"color": _COLOURS[0]}, "marker": {"size": 4}}
        traces.append({"name": "best possible", "x": x, "y": y, **style})
    for i, point in enumerate(points):
        marker = {"size": 12, "color": _COLOURS[1 + i], "symbol": _SYMBOLS[i]}
        bars = {
            axis: {"array": [interval[1] - at], "arrayminus": [at - interval[0]]}
            for axis, at, interval in zip(("error_x", "error_y"), point[1:3], point[3:], strict=True)
            if interval is not None
        }
        place = {"x": [point.cost], "y": [point.reward]}
        traces.append({"name": point.name, **place, "mode": "markers", "marker": marker, **bars})
    if cap is not None:
        rewards = [*(y for _, y in corners), *(y for p in points for y in (p.reward_interval or [p.reward]))]
        traces.append(_guide(Series("cap", [cap, cap], [min(rewards), max(rewards)])))
    return _figure(traces, f"{cost} {basis}", f"reward {basis}")


def policy(view: PolicyView, rows_are: str) -> Figure:
    action, states = np.array(view["action"]), view["states"]
    used = np.unique(action[action >= 0])
    names = [_text(view["actions"][each]) for each in used]
    steps = [(i + edge) / len(used) for i in range(len(used)) for edge in (0, 1)]
    distinct = [[at, _COLOURS[i // 2 % len(_COLOURS)]] for i, at in enumerate(steps)]
    heatmap: Trace = {
        "type": "heatmap",
        "x": view["steps"],
        "z": np.where(action >= 0, used.searchsorted(action), np.array(None)).tolist(),
        "text": [
            [
                f"{_text(state)}: {_text(view['actions'][a])} ({p:.0%})" if a >= 0 else ""
                for a, p in zip(row, ps, strict=True)
            ]
            for state, row, ps in zip(states, view["action"], view["probability"], strict=True)
        ],
        "hoverinfo": "x+text",
        "hoverongaps": False,
        "colorscale": distinct if len(used) <= len(_COLOURS) else "Viridis",
        "zmin": -0.5,
        "zmax": len(used) - 0.5,
        "ygap": 1,
        "colorbar": {"title": {"text": "action"}, "tickvals": list(range(len(used))), "ticktext": names},
    }
    rows = min(len(states), ROWS_IN_VIEW) if rows_are == "state" else len(states)
    labelled = range(0, len(states), -(-rows // ROWS_IN_VIEW))
    ticks = {"tickvals": list(labelled), "ticktext": [_text(states[i]) for i in labelled]}
    row, column = np.nonzero((action >= 0) & (np.array(view["probability"]) < 1))
    mixed: Trace = {
        "name": "mixed with another action",
        "x": np.array(view["steps"])[column].tolist(),
        "y": row.tolist(),
        "mode": "markers",
        "marker": {"color": "white", "size": 7, "line": {"color": "black", "width": 1}},
        "hoverinfo": "skip",
    }
    return _figure(
        [heatmap, mixed],
        "step",
        rows_are,
        height=max(130 + 18 * min(rows, ROWS_IN_VIEW), 90 + 16 * min(len(used), 40), 260),
        showlegend=bool(len(row)),
        xaxis={"showgrid": False, "zeroline": False, "fixedrange": True},
        yaxis={**ticks, "range": [rows - 0.5, -0.5], "showgrid": False, "zeroline": False},
    )


def paths(
    groups: Sequence[Series], starts: Array, points: Array, costs: Array, x: str, y: str, cost: str
) -> Figure:
    """Lines through a plane, with their (n, 2) starts, and a mark at each costly one of (N, 2) points."""
    traces: list[Trace] = [
        {
            "name": each.name,
            "x": each.x,
            "y": each.y,
            "mode": "lines",
            "line": {"color": colour, "width": 1.5},
        }
        for each, colour in zip(groups, ("#AAAAAA", _COLOURS[0]), strict=False)
    ]

    def marks(name: str, at: Array, **marker: object) -> Trace:
        return {
            "name": name,
            "x": at[:, 0].tolist(),
            "y": at[:, 1].tolist(),
            "mode": "markers",
            "marker": marker,
        }

    traces.append(marks("start", starts, color=_COLOURS[2], symbol="square", size=7))
    if len(paid := costs[costs > 0]):
        sizes = (9 * np.sqrt(paid / paid.max())).round(1).tolist()
        costly = marks("costly step", points[costs > 0], color=_COLOURS[1], size=sizes, line={"width": 0})
        traces.append(costly | {"text": [f"{_text(cost)} {each:.3g}" for each in paid]})
    return _figure(traces, x, y, height=520)
