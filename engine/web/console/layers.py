"""Sugiyama's layered layout: nodes go into columns, each column is ordered, and then linked nodes are aligned."""

from bisect import bisect_right, insort
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from random import Random
from statistics import fmean, median
from typing import NamedTuple

_ORDERING_ROUNDS = 6
_MOST_STARTS = 5
_NODES_RESTARTED = 150
_ALIGNING_ROUNDS = 8
_WITHIN_ROW = 1e-7
"""Scales a drop so that it orders the links of one node, and never reaches the next row."""


class Anchor(NamedTuple):
    """Where a link meets a node."""

    node: int
    drop: float = 0
    """How far below the node's middle."""


Link = tuple[Anchor | None, Anchor | None]
"""One with no start comes in from the left of all columns, and one with no end goes out to their right."""
Neighbours = list[list[tuple[int, float, float]]]
"""For each node its links to one side: the other node, the drop there, and the drop at this one."""


class Layers:
    """The columns of a connected graph, whose nodes are numbered from 0.

    A link gets a further node, its lane, in each column that it passes, so it never meets another node.
    """

    def __init__(self, size: int, links: Sequence[Link]) -> None:
        """Give each node and lane its column. This is quick, so `size` can be checked before `arrange`."""
        self._links = links
        self._ranks = _ranks(size, [(start.node, end.node) for start, end in links if start and end])
        self.columns: list[list[int]] = [[] for _ in range(max(self._ranks) + 1)]
        self._passed = [self._columns_passed(link) for link in links]
        self.size = size + sum(map(len, self._passed))
        self.lanes: list[range] = []
        """The lanes of each link, from left to right."""
        self._before: Neighbours = []
        self._after: Neighbours = []
        self._row: list[int] = []

    def leads_back(self, link: Link) -> bool:
        """Tell whether a link closes a cycle. There can be cycles, because edges can leave a group and return."""
        start, end = link
        return start is not None and end is not None and self._ranks[start.node] > self._ranks[end.node]

    def arrange(self, heights: list[float], gap: float) -> list[float]:
        """Order the columns, and return how far down the middle of each node and lane is."""
        self._before = [[] for _ in range(self.size)]
        self._after = [[] for _ in range(self.size)]
        for link, passed in zip(self._links, self._passed, strict=True):
            self._add_lanes(link, passed)
        self._row = [0] * self.size
        for node in self._depth_first():
            column = self.columns[self._ranks[node]]
            self._row[node] = len(column)
            column.append(node)
        self._untangle()
        return self._align(heights, gap)

    def _columns_passed(self, link: Link) -> range:
        start, end = link
        left = self._ranks[start.node] if start else -1
        right = self._ranks[end.node] if end else len(self.columns)
        return range(right, left + 1) if self.leads_back(link) else range(left + 1, right)

    def _add_lanes(self, link: Link, passed: range) -> None:
        lanes = range(len(self._ranks), len(self._ranks) + len(passed))
        self.lanes.append(lanes)
        self._ranks += passed
        start, end = link
        stops = [Anchor(lane) for lane in lanes]
        if self.leads_back(link):
            # Its outer lanes share the columns of its ends, which are drawn to them by way of the next lanes.
            steps = [(end, stops[1]), *pairwise(stops), (stops[-2], start)]
        else:
            steps = pairwise([start, *stops, end])
        for left, right in steps:
            if left and right:
                self._after[left.node].append((right.node, right.drop, left.drop))
                self._before[right.node].append((left.node, left.drop, right.drop))

    def _align(self, heights: list[float], gap: float) -> list[float]:
        """Move each node to where its links are level, a column at a time."""
        middles = [0.0] * self.size
        both = [before + after for before, after in zip(self._before, self._after, strict=True)]

        def sweep(columns: list[list[int]], neighbours: Neighbours) -> None:
            for column in columns:
                guides = [neighbours[node] or both[node] for node in column]
                wanted = [
                    median([middles[other] + there - here for other, there, here in links])
                    for links in guides
                ]
                placed = _stack(wanted, [heights[node] for node in column], gap)
                for node, middle in zip(column, placed, strict=True):
                    middles[node] = middle

        if self.size > 1:
            sweep(self.columns, self._before)
            for _ in range(_ALIGNING_ROUNDS):
                earlier = list(middles)
                sweep(self.columns[::-1], self._after)
                sweep(self.columns, self._before)
                if middles == earlier:  # further rounds would give the same
                    break
        return middles

    def _depth_first(self) -> Iterable[int]:
        """Order the nodes so that a tree has no crossings, and siblings are as they were declared."""
        seen: dict[int, None] = {}
        pending = [next(node for node in range(self.size) if not self._before[node])]
        while pending:
            node = pending.pop()
            if node not in seen:
                seen[node] = None
                pending += [other for other, _, _ in reversed(self._after[node] + self._before[node])]
        return seen

    def _untangle(self) -> None:
        """Keep the order with the fewest crossings that sweeps find. A small graph gets several starts."""
        fewest, best = self._sweep()
        random = Random(0)  # so that a graph is always drawn alike
        for _ in range(min(_MOST_STARTS, _NODES_RESTARTED // self.size)):
            if not fewest:
                break
            for column in self.columns:
                random.shuffle(column)
                for row, node in enumerate(column):
                    self._row[node] = row
            crossings, order = self._sweep()
            if crossings < fewest:
                fewest = crossings
                best = order
        self.columns = best

    def _sweep(self) -> tuple[int, list[list[int]]]:
        """Sweep right and left in turn. Return the fewest crossings that there were, and the order that had them."""
        fewest = self._crossings()
        best = [list(column) for column in self.columns]
        sweeps = [(self.columns, self._before), (self.columns[::-1], self._after)] * _ORDERING_ROUNDS
        for columns, neighbours in sweeps:
            if not fewest:
                break
            for column in columns:
                self._sort(column, neighbours)
            for column in columns:
                self._swap_pairs(column)
            crossings = self._crossings()
            if crossings < fewest:
                fewest = crossings
                best = [list(column) for column in self.columns]
        return fewest, best

    def _sort(self, column: list[int], neighbours: Neighbours) -> None:
        """Sort by the mean row of a node's neighbours. One that has none keeps its row."""
        linked = [node for node in column if neighbours[node]]
        rows = [self._row[node] for node in linked]
        linked.sort(key=lambda node: fmean(self._places(neighbours[node])))
        for row, node in zip(rows, linked, strict=True):
            column[row] = node
            self._row[node] = row

    def _swap_pairs(self, column: list[int]) -> None:
        """Move each node up for as long as that saves crossings."""
        for row in range(1, len(column)):
            while row and self._saving(column[row - 1], column[row]) > 0:
                column[row - 1], column[row] = column[row], column[row - 1]
                self._row[column[row]] = row
                row -= 1
                self._row[column[row]] = row

    def _places(self, links: list[tuple[int, float, float]]) -> list[float]:
        """List where these links meet the next column, as rows."""
        return [self._row[other] + drop * _WITHIN_ROW for other, drop, _ in links]

    def _saving(self, upper: int, lower: int) -> int:
        """Count how many crossings fewer there are once these two have changed places."""
        saving = 0
        rows = self._row
        for neighbours in (self._before, self._after):
            for first, first_drop, _ in neighbours[upper]:
                for second, second_drop, _ in neighbours[lower]:
                    lead = rows[first] - rows[second] or first_drop - second_drop
                    saving += (lead > 0) - (lead < 0)
        return saving

    def _crossings(self) -> int:
        count = 0
        for column in self.columns:
            reached: list[float] = []
            for node in column:
                for place in sorted(self._places(self._after[node])):
                    count += len(reached) - bisect_right(reached, place)
                    insort(reached, place)
        return count


def _acyclic(size: int, links: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Drop the links by which a depth-first walk returns to a node that it has not yet left."""
    unwalked: list[list[int]] = [[] for _ in range(size)]
    for start, end in reversed(links):
        unwalked[start].append(end)
    entered: set[int] = set()
    left_at: dict[int, int] = {}
    for first in range(size):
        path = [] if first in entered else [first]
        while path:
            entered.add(node := path[-1])
            if not unwalked[node]:
                left_at[path.pop()] = len(left_at)
            elif (following := unwalked[node].pop()) not in entered:
                path.append(following)
    return [(start, end) for start, end in links if left_at[start] > left_at[end]]


def _ranks(size: int, links: list[tuple[int, int]]) -> list[int]:
    """Give each node the first column that it can have, unless a later one shortens more links than it lengthens."""
    before: dict[int, list[int]] = {node: [] for node in range(size)}
    after: dict[int, list[int]] = {node: [] for node in range(size)}
    for start, end in _acyclic(size, links):
        before[end].append(start)
        after[start].append(end)
    order = list(TopologicalSorter(before).static_order())
    ranks = [0] * size
    for node in order:
        ranks[node] = max((ranks[other] + 1 for other in before[node]), default=0)
    for node in reversed(order):
        if len(after[node]) > len(before[node]):
            ranks[node] = min(ranks[other] for other in after[node]) - 1
    return ranks


def _stack(wanted: list[float], heights: list[float], gap: float) -> list[float]:
    """Place a column's nodes as near to the wanted middles as room allows. Those that collide move as a block."""
    offsets: list[float] = []
    reach = 0.0
    for height in heights:
        offsets.append(reach + height / 2)
        reach += height + gap

    blocks: list[tuple[float, int]] = []
    for middle, offset in zip(wanted, offsets, strict=True):
        shift = middle - offset
        count = 1
        while blocks and blocks[-1][0] > shift:
            earlier_shift, earlier_count = blocks.pop()
            shift = (shift * count + earlier_shift * earlier_count) / (count + earlier_count)
            count += earlier_count
        blocks.append((shift, count))
    shifts = [shift for shift, count in blocks for _ in range(count)]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=True)]
