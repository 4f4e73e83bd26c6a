"""The first and the last episodes of a run as paths, with a mark at each step that cost."""

from collections.abc import Iterator, Sequence

import numpy as np

from budgetrl.policies.origins import DRAWN, Trajectory
from budgetrl.report import figures
from budgetrl.report.figures import Figure, Series
from budgetrl.report.words import Result

_MOST_POINTS = 500  # of one path


def trajectory_view(
    paths: Sequence[Trajectory], features: Sequence[str], cost_names: Sequence[str]
) -> Result:
    """In the plane of the first two features, or of the step and the only one."""
    episodes = []
    for states, costs in paths:
        points = states[:, :2] if len(features) > 1 else np.column_stack([range(len(states)), states])
        # A last step that reached no state is marked where it began.
        points = np.vstack([points[:-1], np.where(np.isnan(points[-1]), points[-2], points[-1])])
        starts = np.arange(0, len(costs), -(-len(costs) // _MOST_POINTS))
        points = points[np.append(starts, len(costs))]
        known = ~np.isnan(points).any(axis=1)
        paid = np.vstack([0 * costs[0], np.add.reduceat(costs, starts)])
        episodes.append({"points": points[known].tolist(), "costs": paid[known].tolist()})
    return {"axes": ["step", *features[:2]][-2:], "cost_names": [*cost_names], "episodes": episodes}


def trajectory_figures(view: Result) -> Iterator[tuple[str, str, Figure]]:
    """A heading, a text and a figure for each cost."""
    episodes, (x, y) = [each for each in view["episodes"] if each["points"]], view["axes"]
    groups = {"first episodes": episodes[:DRAWN], "last episodes": episodes[DRAWN:]}
    for i, name in enumerate(view["cost_names"] if episodes else ()):
        lines = [
            Series(label, *zip(*(p for each in group for p in [*each["points"], (None, None)]), strict=True))
            for label, group in groups.items()
            if group
        ]
        points, costs = (np.vstack([each[key] for each in episodes]) for key in ("points", "costs"))
        starts = np.array([each["points"][0] for each in episodes])
        figure = figures.paths(lines, starts, points, costs[:, i], x, y, name)
        text = f"Where the episodes went. A red mark is a step with some {name}, and its area is the amount."
        yield "Trajectories" + f", with {name}" * (len(view["cost_names"]) > 1), text, figure
