"""Where a graph's boxes and edges go, from left to right.

Each open group is laid out by itself, and then stands as one large node among its siblings.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from math import isqrt

from ...model.specs import DagSpec
from .layers import Layers
from .outline import Item

HEIGHT = 48
_NARROWEST = 120
_WIDEST = 260
_LETTER = 7.8
_SIGN = 58
_GAP = 40
_LABELLED_GAP = 116
_APART = 20
_PADDING = 16
_TITLE = 36
_MOST_BOXES = 400
_MOST_EDGES = 1200
_MOST_LANES = 1500
Point = tuple[float, float]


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
    column_end: float = 0
    """How far to the right of `x` its column reaches."""
    inside: list["Box"] = field(default_factory=list["Box"])

    @property
    def middle(self) -> float:
        return self.y + self.height / 2


@dataclass(eq=False)
class Edge:
    start: list[Box]
    """The boxes from the outermost group down to the task or folded group."""
    end: list[Box]
    label: str | None
    lanes: list[Box] = field(default_factory=list[Box])
    level: int = 0
    """Where `start` and `end` part."""

    @property
    def ends(self) -> tuple[Box, Box]:
        """The two siblings that it joins."""
        return self.start[self.level], self.end[self.level]

    def points(self) -> list[Point]:
        """List the edge's corners in pairs. Each pair is a straight stretch, and a curve leads to the next."""
        first = self.start[-1]
        last = self.end[-1]
        left, right = self.ends
        points = [(first.x + first.width, first.middle), (left.x + left.column_end, first.middle)]
        for lane in self.lanes:
            points += [(lane.x, lane.middle), (lane.x + lane.column_end, lane.middle)]
        return [*points, (right.x - 8, last.middle), (last.x - 2, last.middle)]

    def path(self) -> str:
        """Write the edge as an SVG path."""
        points = self.points()
        steps = ["M{:.0f} {:.0f}".format(*points[0])]
        for index, ((x0, y0), (x, y)) in enumerate(pairwise(points)):
            half = (x0 + x) / 2
            if index % 2:
                steps.append(f"C{half:.0f} {y0:.0f} {half:.0f} {y:.0f} {x:.0f} {y:.0f}")
            else:
                steps.append(f"H{x:.0f}")
        return "".join(steps)

    def label_at(self) -> Point:
        (x0, y0), (x, y) = self.points()[-3:-1]
        return (x0 + x) / 2, (y0 + 3 * y) / 4


@dataclass
class Drawing:
    width: float
    height: float
    boxes: list[Box]
    """Each group before what is in it."""
    edges: list[Edge]


def shown_edges(spec: DagSpec, root: Item) -> dict[tuple[Item, Item], str | None]:
    """Find the edges to draw, with their labels. An edge to a task of a folded group goes to the group."""
    shown = {name: item for item in root.walk() if not item.children for name in item.members}
    labels = {(up, down): label for up, down, label in spec.labels}
    edges: dict[tuple[Item, Item], str | None] = {}
    for task in spec.tasks:
        for name in task.upstream:
            start = shown.get(name)
            end = shown.get(task.task_id)
            if start and end and start is not end:
                edges[start, end] = edges.get((start, end)) or labels.get((name, task.task_id))
    return edges


def is_drawable(root: Item, links: Collection[tuple[Item, Item]]) -> bool:
    """Tell whether the layout would be quick. An edge needs a lane in each column that it skips."""
    place = {item: index for index, item in enumerate(root.walk())}
    if len(place) > _MOST_BOXES or len(links) > _MOST_EDGES:
        return False
    column = dict.fromkeys(place, 0)
    for start, end in sorted(links, key=lambda link: place[link[1]]):
        column[end] = max(column[end], column[start] + 1)
    return sum(abs(column[end] - column[start]) - 1 for start, end in links) <= _MOST_LANES


def draw(root: Item, links: dict[tuple[Item, Item], str | None]) -> Drawing:
    """Lay out the items below `root` and the edges between them."""
    chains: dict[Item, list[Box]] = {}

    def enclose(item: Item, chain: list[Box]) -> Box:
        box = Box(item, _width(item))
        chain = [*chain, box]
        chains[item] = chain
        box.inside = [enclose(child, chain) for child in item.children]
        return box

    whole = enclose(root, [])
    within: dict[Box, list[Edge]] = {}
    for (start, end), label in links.items():
        edge = Edge(chains[start], chains[end], label)
        edge.level = next(
            i for i, pair in enumerate(zip(edge.start, edge.end, strict=False)) if pair[0] is not pair[1]
        )
        within.setdefault(edge.start[edge.level - 1], []).append(edge)
    boxes = [chain[-1] for chain in chains.values()]
    for box in reversed(boxes):
        if box.inside:
            _arrange(box, within.get(box, []), _PADDING if box is whole else _TITLE)
    for box in boxes:
        for each in box.inside:
            each.x += box.x
            each.y += box.y
    return Drawing(
        whole.width, whole.height, boxes[1:], [edge for edges in within.values() for edge in edges]
    )


def _width(item: Item) -> float:
    letters = max(len(item.label) + 4 * item.is_mapped, 0.8 * len(item.task.operator if item.task else ""))
    return min(_WIDEST, max(_NARROWEST, _SIGN + _LETTER * letters))


def _arrange(group: Box, edges: list[Edge], top: float) -> None:
    """Place what is directly in a group, and give the group its size."""
    parts = _connected(group.inside, edges)
    right = 0.0
    for members, links in parts:
        if links:
            boxes = _rank(members, links)
            group.inside += boxes[len(members) :]
            shift = top - min(box.y for box in boxes)
            for box in boxes:
                box.y += shift
                right = max(right, box.x + box.width)
            top = max(box.y + box.height for box in boxes) + _APART
    lone = [members[0] for members, links in parts if not links]
    across = max(1, isqrt(len(lone) // 4))
    for row in (lone[first : first + across] for first in range(0, len(lone), across)):
        x = _PADDING
        for box in row:
            box.x = x
            box.y = top
            box.column_end = box.width
            x += box.width + _APART
        top += max(box.height for box in row) + _APART
        right = max(right, x - _APART)
    group.width = max(group.width, right + _PADDING)
    group.height = top - _APART + _PADDING


def _connected(boxes: list[Box], edges: list[Edge]) -> list[tuple[list[Box], list[Edge]]]:
    """Split boxes into the parts that no edge joins, each with its edges."""
    parts = {box: ([box], list[Edge]()) for box in boxes}
    for edge in edges:
        small, large = sorted((parts[box] for box in edge.ends), key=lambda part: len(part[0]))
        if small is not large:
            large[0].extend(small[0])
            large[1].extend(small[1])
            parts |= dict.fromkeys(small[0], large)
        large[1].append(edge)
    return list({id(part): part for part in parts.values()}.values())


def _rank(members: list[Box], edges: list[Edge]) -> list[Box]:
    """Put connected boxes into columns. Returns them, followed by the lanes that their edges need."""
    number = {box: index for index, box in enumerate(members)}
    links = {edge: (number[edge.ends[0]], number[edge.ends[1]]) for edge in edges}
    layers = Layers(len(members), links.values())
    boxes = members + [Box(None, height=0) for _ in range(len(members), layers.size)]
    for edge, link in links.items():
        edge.lanes = [boxes[lane] for lane in layers.lanes.get(link, ())]
    for box, middle in zip(boxes, layers.middles([box.height for box in boxes], _APART), strict=True):
        box.y = middle - box.height / 2

    labelled = {edge.ends[1] for edge in edges if edge.label}
    x = _PADDING - _GAP
    for nodes in layers.columns:
        column = [boxes[node] for node in nodes]
        x += _GAP if labelled.isdisjoint(column) else _LABELLED_GAP
        width = max(box.width for box in column)
        for box in column:
            box.x = x
            box.column_end = width
        x += width
    return boxes
