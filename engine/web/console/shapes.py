"""The boxes and edges of a drawn graph, and the line that each edge follows."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from .outline import Item

HEIGHT = 48
TURN = 16
"""The room that an edge needs beside a column to turn round."""
_ARROW = 8


@dataclass(eq=False)
class Box:
    """A task or a group in the drawing. One with no item is a lane for a long edge.

    Its position is relative to its parent's until the whole layout is done.
    """

    item: Item | None
    width: float = 0
    height: float = HEIGHT
    x: float = 0
    y: float = 0
    column_width: float = 0
    inside: list[Box] = field(default_factory=list["Box"])

    @property
    def middle(self) -> float:
        return self.y + self.height / 2

    @property
    def column_end(self) -> float:
        return self.x + self.column_width


class Stretch(NamedTuple):
    """A level part of an edge, within one column. Curves join the stretches, in the gaps between columns."""

    start: float
    end: float
    y: float


@dataclass(eq=False)
class Port:
    """Where edges leave or enter a box. A group has one for each task in it that such edges belong to."""

    box: Box
    leg: Leg | None = None
    """The way between a group's border and that task."""
    drop: float = 0
    """How far below the box's middle it is."""

    @property
    def y(self) -> float:
        return self.box.middle + self.drop

    def way_out(self) -> list[Stretch]:
        """List the stretches from the task to the end of this box's column."""
        box = self.box
        if self.leg is None:
            return [Stretch(box.x + box.width, box.column_end, self.y)]
        *inner, last = self.leg.stretches()
        return [*inner, last._replace(end=box.column_end)]

    def way_in(self) -> list[Stretch]:
        """List the stretches from just before this box to the task."""
        box = self.box
        if self.leg is None:
            return [Stretch(box.x - _ARROW, box.x - 2, self.y)]
        first, *inner = self.leg.stretches()
        return [first._replace(start=box.x), *inner]


@dataclass(eq=False)
class Leg:
    """The part of an edge that lies directly in one group. Where it has no port, it meets the group's border."""

    start: Port | None
    end: Port | None
    label: str | None = None
    lanes: list[Box] = field(default_factory=list[Box])
    leads_back: bool = False

    @property
    def boxes(self) -> list[Box]:
        return [port.box for port in (self.start, self.end) if port]

    def stretches(self) -> list[Stretch]:
        passed = [Stretch(lane.x, lane.column_end, lane.middle) for lane in self.lanes]
        if self.leads_back:
            passed = [Stretch(end, start, y) for start, end, y in reversed(passed)]
        return [
            *(self.start.way_out() if self.start else ()),
            *passed,
            *(self.end.way_in() if self.end else ()),
        ]


@dataclass(eq=False)
class Edge:
    start: Item
    end: Item
    leg: Leg
    """Its part in the innermost group that has both its ends. The other parts hang on that one's ports."""

    @property
    def label(self) -> str | None:
        return self.leg.label

    def path(self) -> str:
        """Write the edge as an SVG path."""
        stretches = self.leg.stretches()
        first = stretches[0]
        steps = [f"M{first.start:.0f} {first.y:.0f}H{first.end:.0f}"]
        for left, reached in pairwise(stretches):
            if (left.end < left.start) == (reached.end < reached.start):
                bend = (left.end + reached.start) / 2
            elif reached.end < reached.start:
                bend = left.end + TURN
            else:
                bend = reached.start - TURN
            y = f"{reached.y:.0f}"
            steps.append(f"C{bend:.0f} {left.y:.0f} {bend:.0f} {y} {reached.start:.0f} {y}H{reached.end:.0f}")
        return "".join(steps)

    def label_at(self) -> tuple[float, float]:
        """Find the place for its label: in the gap before the box that its leg leads to."""
        assert self.leg.end is not None
        stretches = self.leg.stretches()
        arrival = len(stretches) - len(self.leg.end.way_in())
        left, reached = stretches[arrival - 1 : arrival + 1]
        return (left.end + reached.start) / 2, (left.y + 3 * reached.y) / 4


@dataclass
class Drawing:
    width: float
    height: float
    boxes: list[Box]
    """Each group before what is in it."""
    edges: list[Edge]
    is_partial: bool = False
    """The DAG is too large, so this has only the tasks nearest to one."""
