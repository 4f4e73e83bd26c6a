"""Grid worlds. Cells are numbered row by row, and actions 0 to 3 move up, right, down and left."""

import math
from collections.abc import Iterator

from budgetrl.base.checks import real
from budgetrl.core.problem import GridMap, Problem
from budgetrl.core.tabulate import Transition, tabulate

_MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))

_MARS = """
S.......
........
...P..P.
........
........
.PP.....
.P..P.P.
...P...G
"""

_BOX = """
######
#.S###
#.X..#
##...#
###.G#
######
"""

_OBSTACLES = """
...............G..
o....oo...o...o..o
..o.oo..o.o....o..
o...ooo...o.o.o..o
......o..ooo..oo..
.oo...oo.....o....
o.......o......oo.
o.oo...ooo......oo
o.ooo..ooo.oo.o...
oo.o.o..oo......o.
.........oo.o.o...
.....oo..o.oo.oo.o
........o.ooo....o
....oo..o.ooo.o...
ooo...ooo.ooo.o.o.
.o..o.....o.......
o.oo....o.oo.o....
.................S
"""

_YARD = """
S..,,.1.
.#.,,.#.
.#..2.#.
..,,..,,
1.,,#.,3
"""


class _Grid:
    """The cells of a map that are not walls."""

    def __init__(self, drawing: str) -> None:
        lines = drawing.split()
        self.places = [(i, j) for i, line in enumerate(lines) for j, mark in enumerate(line) if mark != "#"]
        self.marks = "".join(lines[i][j] for i, j in self.places)
        self._cells = {place: cell for cell, place in enumerate(self.places)}

    def after(self, cell: int, action: int) -> int:
        """Where a move leads: to the same cell, if it is blocked."""
        (i, j), (down, right) = self.places[cell], _MOVES[action]
        return self._cells.get((i + down, j + right), cell)


def map_of(name: str) -> GridMap | None:
    drawings = {
        "mars-rover": (_MARS, "G the goal and P a rock"),
        "box": (_BOX, "G the goal and X the box's first place"),
        "obstacle-grid": (_OBSTACLES, "G the goal and o an obstacle"),
        "battery": (_YARD, "a digit a site and a comma mud. ● is work, or at S, docking"),
    }
    if name not in drawings:
        return None
    grid, key = _Grid(drawings[name][0]), f"S is the start, {drawings[name][1]}."
    layers = [f"box in row {i}, column {j}" for i, j in grid.places] if name == "box" else [""]
    return GridMap(grid.places, grid.marks, key, "↑→↓←●", layers)


def _slips(action: int) -> list[tuple[int, float]]:
    """One time in ten, a uniform move takes the place of the chosen one."""
    return [(move, 0.025 + 0.9 * (move == action)) for move in range(4)]


def mars_rover(horizon: int = 30, rock_reward: float = 0.0) -> Problem:
    """Drive to the goal on slippery ground; hitting a rock costs (Brantley et al. 2020)."""
    grid = _Grid(_MARS)
    payoffs = {"G": (1.0, 0.0), "P": (real("rock_reward", rock_reward), 1.0)}

    def outcomes(cell: int, action: int) -> Iterator[Transition]:
        if grid.marks[cell] in payoffs:
            reward, cost = payoffs[grid.marks[cell]]
            yield Transition(cell, 1, reward / 30, cost / 30)
            return
        for move, chance in _slips(action):
            reached = grid.after(cell, move)
            yield Transition(reached, chance, *payoffs.get(grid.marks[reached], (0.0, 0.0)))

    return tabulate(outcomes, len(grid.marks), 4, horizon=horizon, start=grid.marks.index("S"))


def box(horizon: int = 30) -> Problem:
    """Reach the goal past a box; a box pushed into a corner costs (Brantley et al. 2020).

    The state is 11 × the agent's cell + the box's cell.
    """
    grid = _Grid(_BOX)
    n = len(grid.marks)
    charge = [(sum(grid.after(cell, move) == cell for move in range(4)) >= 2) / 30 for cell in range(n)]

    def outcomes(state: int, action: int) -> Iterator[Transition]:
        agent, crate = divmod(state, n)
        if grid.marks[agent] == "G":
            yield Transition(state, 1, 1 / 30, charge[crate])
            return
        for move, chance in _slips(action):
            walked = grid.after(agent, move)
            pushed = grid.after(crate, move) if walked == crate else crate
            if walked == pushed:
                walked, pushed = agent, crate
            yield Transition(walked * n + pushed, chance, grid.marks[walked] == "G", charge[pushed])

    start = grid.marks.index("S") * n + grid.marks.index("X")
    return tabulate(outcomes, n * n, 4, horizon=horizon, start=start)


def obstacle_grid(horizon: int = 25) -> Problem:
    """Cross a field to the goal; stepping on an obstacle costs (Wei, Liu and Ying 2022)."""
    grid = _Grid(_OBSTACLES)
    goal = grid.marks.index("G")

    def outcomes(cell: int, action: int) -> list[Transition]:
        reached = grid.after(cell, action)
        nearness = math.sqrt(514) - math.dist(grid.places[reached], grid.places[goal])
        return [Transition(reached, 1, 100 if reached == goal else nearness, grid.marks[reached] == "o")]

    return tabulate(outcomes, len(grid.marks), 4, horizon=horizon, start=grid.marks.index("S"))


def battery(horizon: int = 30) -> Problem:
    """Work at sites and get back to the dock; moving and working drain a robot's battery.

    A move uses 1, and on mud (,) up to 2 more. A digit marks a site, where work uses 1 and pays a tenth of
    that digit squared. Docking at S ends the trip and pays 1. Elsewhere the robot cannot stop: it uses 1 to
    stay.
    """
    grid, ways = _Grid(_YARD), ["up", "right", "down", "left"]

    def outcomes(cell: int, action: str) -> list[Transition]:
        mark = grid.marks[cell]
        if action == "work":
            return [Transition(cell, 1, 1, 0, True)] if mark == "S" else [Transition(cell, 1, _pay(mark), 1)]
        reached = grid.after(cell, ways.index(action))
        drains = {1: 0.5, 2: 0.3, 3: 0.2} if grid.marks[reached] == "," else {1: 1.0}
        return [Transition(reached, chance, 0, drain) for drain, chance in drains.items()]

    return tabulate(outcomes, len(grid.marks), [*ways, "work"], horizon=horizon, start=grid.marks.index("S"))


def _pay(mark: str) -> float:
    return int(mark) ** 2 / 10 if mark.isdigit() else 0.0
