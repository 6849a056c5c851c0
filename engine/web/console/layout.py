"""Where a graph's boxes and edges go, from left to right.

Each open group is laid out by itself, and then stands as one large node among its siblings. An edge that crosses
a group's border has a lane in each column on its way there, so no edge passes behind a box.
"""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from itertools import pairwise
from math import isqrt

from ...model.specs import DagSpec
from .layers import Anchor, Layers
from .outline import Item, neighbourhood, outline
from .shapes import TURN, Box, Drawing, Edge, Leg, Port

_NARROWEST = 120
_WIDEST = 300
_LETTER = 7.8
_SIGN = 58
_GAP = 40
_LABELLED_GAP = 116
_STEEPEST = 6
"""A gap is widened, up to `_LABELLED_GAP`, if an edge would climb more than this many times its width."""
_APART = 20
_PADDING = 16
_TITLE = 36
_MOST_BOXES = 400
_MOST_EDGES = 1200
_MOST_LANES = 1500
_NEARBY = 60


class _TooLarge(Exception):
    """The layout would not be quick."""


def draw(spec: DagSpec, toggled: Collection[str] = (), around: str = "") -> Drawing:
    """Lay out a DAG, with these groups folded or unfolded. Of one that is too large, draw the part around a task."""
    root = outline(spec, toggled)
    nearby = _NEARBY
    while True:
        with suppress(_TooLarge):
            drawing = _Layout(root).draw(_shown_edges(spec, root))
            drawing.is_partial = nearby < _NEARBY
            return drawing
        root = outline(spec, (), neighbourhood(spec, around, nearby))
        nearby //= 2


def _shown_edges(spec: DagSpec, root: Item) -> dict[tuple[Item, Item], str | None]:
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


class _Layout:
    """The making of one drawing."""

    def __init__(self, root: Item) -> None:
        self._chains: dict[Item, list[Box]] = {}
        """The boxes from the whole drawing down to each item."""
        self._legs: defaultdict[Box, list[Leg]] = defaultdict(list)
        self._ports: defaultdict[Box, dict[tuple[Box, bool], Port]] = defaultdict(dict)
        self._lanes = 0
        self._whole = self._enclose(root, [])

    def draw(self, links: dict[tuple[Item, Item], str | None]) -> Drawing:
        whole = self._whole
        boxes = [chain[-1] for chain in self._chains.values()]
        if len(boxes) - 1 > _MOST_BOXES or len(links) > _MOST_EDGES:
            raise _TooLarge
        edges = [self._connect(start, end, label) for (start, end), label in links.items()]
        for box in reversed(boxes):
            if box.inside:
                self._arrange(box, _PADDING if box is whole else _TITLE)
        for box in boxes:
            for each in box.inside:
                each.x += box.x
                each.y += box.y
        return Drawing(whole.width, whole.height, boxes[1:], edges)

    def _enclose(self, item: Item, chain: list[Box]) -> Box:
        box = Box(item, _width(item))
        chain = self._chains[item] = [*chain, box]
        box.inside = [self._enclose(child, chain) for child in item.children]
        return box

    def _connect(self, start: Item, end: Item, label: str | None) -> Edge:
        above_start = self._chains[start]
        above_end = self._chains[end]
        shared = sum(left is right for left, right in zip(above_start, above_end, strict=False))
        leg = Leg(self._port(above_start[shared:], True), self._port(above_end[shared:], False), label)
        self._legs[above_start[shared - 1]].append(leg)
        return Edge(start, end, leg)

    def _port(self, chain: list[Box], is_exit: bool) -> Port:
        """Return the port of the chain's first box for its last. Only the edges of one task share a way."""
        box, *below = chain
        if not below:
            return Port(box)
        ports = self._ports[box]
        key = below[-1], is_exit
        if key not in ports:
            inner = self._port(below, is_exit)
            leg = Leg(inner, None) if is_exit else Leg(None, inner)
            self._legs[box].append(leg)
            ports[key] = Port(box, leg)
        return ports[key]

    def _arrange(self, group: Box, top: float) -> None:
        """Place what is directly in a group, and give the group its size and its ports their places."""
        parts = _connected(group.inside, self._legs[group])
        right = 0.0
        for members, legs in parts:
            if legs:
                boxes = self._rank(members, legs)
                group.inside += boxes[len(members) :]
                shift = top - min(box.y for box in boxes)
                for box in boxes:
                    box.y += shift
                right = max(right, max(box.column_end for box in boxes) + _room_to_turn(legs))
                top = max(box.y + box.height for box in boxes) + _APART
        lone = [members[0] for members, legs in parts if not legs]
        across = max(1, isqrt(len(lone) // 4))
        for row in (lone[first : first + across] for first in range(0, len(lone), across)):
            x = _PADDING
            for box in row:
                box.x = x
                box.y = top
                x += box.width + _APART
            top += max(box.height for box in row) + _APART
            right = max(right, x - _APART)
        group.width = max(group.width, right + _PADDING)
        group.height = top - _APART + _PADDING
        for (_, is_exit), port in self._ports[group].items():
            port.drop = _y_at_border(port, is_exit) - group.height / 2

    def _rank(self, members: list[Box], legs: list[Leg]) -> list[Box]:
        """Put connected boxes into columns. Return them, followed by the lanes that their legs need."""
        number = {box: index for index, box in enumerate(members)}

        def anchor(port: Port | None) -> Anchor | None:
            return port and Anchor(number[port.box], port.drop)

        links = [(anchor(leg.start), anchor(leg.end)) for leg in legs]
        layers = Layers(len(members), links)
        self._lanes += layers.size - len(members)
        if self._lanes > _MOST_LANES:
            raise _TooLarge
        boxes = members + [Box(None, height=0) for _ in range(len(members), layers.size)]
        for box, middle in zip(boxes, layers.arrange([box.height for box in boxes], _APART), strict=True):
            box.y = middle - box.height / 2
        for leg, link, lanes in zip(legs, links, layers.lanes, strict=True):
            leg.lanes = [boxes[lane] for lane in lanes]
            leg.leads_back = layers.leads_back(link)
        _space_out([[boxes[node] for node in nodes] for nodes in layers.columns], legs)
        return boxes


def _width(item: Item) -> float:
    letters = max(len(item.label) + 4 * item.is_mapped, 0.8 * len(item.task.operator if item.task else ""))
    return min(_WIDEST, max(_NARROWEST, _SIGN + _LETTER * letters))


def _room_to_turn(legs: list[Leg]) -> float:
    return TURN if any(leg.leads_back for leg in legs) else 0


def _stops(leg: Leg) -> list[Port]:
    """List what a leg meets in each column, from left to right."""
    lanes = [Port(lane) for lane in leg.lanes]
    return lanes if leg.leads_back else [stop for stop in (leg.start, *lanes, leg.end) if stop]


def _y_at_border(port: Port, is_exit: bool) -> float:
    assert port.leg is not None
    return _stops(port.leg)[-1 if is_exit else 0].y


def _space_out(columns: list[list[Box]], legs: list[Leg]) -> None:
    """Place the columns side by side, with room before each for the labels and the curves that lead to it."""
    gaps: defaultdict[Box, float] = defaultdict(lambda: _GAP)
    for leg in legs:
        for left, right in pairwise(_stops(leg)):
            gaps[right.box] = max(gaps[right.box], abs(right.y - left.y) // _STEEPEST)
        if leg.label and leg.end:
            gaps[leg.end.box] = _LABELLED_GAP
    x = _PADDING + _room_to_turn(legs)
    for column in columns:
        if column is not columns[0]:
            x += min(_LABELLED_GAP, max(gaps[box] for box in column))
        width = max(box.width for box in column)
        for box in column:
            box.x = x
            box.column_width = width
        x += width


def _connected(boxes: list[Box], legs: list[Leg]) -> list[tuple[list[Box], list[Leg]]]:
    """Split boxes into the parts that no leg joins, each with its legs."""
    parts = {box: ([box], list[Leg]()) for box in boxes}
    for leg in legs:
        joined = sorted((parts[box] for box in leg.boxes), key=lambda part: len(part[0]))
        small = joined[0]
        large = joined[-1]
        if small is not large:
            large[0].extend(small[0])
            large[1].extend(small[1])
            parts |= dict.fromkeys(small[0], large)
        large[1].append(leg)
    return list({id(part): part for part in parts.values()}.values())
