"""Sugiyama's layered layout: nodes go into columns, each column is ordered, and then linked nodes are aligned."""

from bisect import bisect_right, insort
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from statistics import fmean, median

Link = tuple[int, int]

_ORDERING_ROUNDS = 6
_ALIGNING_ROUNDS = 8


class Layers:
    """The columns of a connected graph, whose nodes are numbered from 0.

    A link that skips columns gets a further node, its lane, in each of them.
    """

    def __init__(self, size: int, links: Iterable[Link]) -> None:
        forward = _acyclic(links)
        ranks = _ranks(size, forward)
        self.lanes: dict[Link, range] = {}
        for start, end in forward:
            skipped = range(ranks[start] + 1, ranks[end])
            self.lanes[start, end] = range(len(ranks), len(ranks) + len(skipped))
            ranks += skipped
        self.size = len(ranks)

        self._before: list[list[int]] = [[] for _ in ranks]
        self._after: list[list[int]] = [[] for _ in ranks]
        for (start, end), lanes in self.lanes.items():
            for left, right in pairwise([start, *lanes, end]):
                self._after[left].append(right)
                self._before[right].append(left)

        self.columns: list[list[int]] = [[] for _ in range(max(ranks) + 1)]
        self._row = [0] * self.size
        for node in self._depth_first():
            self._row[node] = len(self.columns[ranks[node]])
            self.columns[ranks[node]].append(node)
        self._untangle()

    def middles(self, heights: list[float], gap: float) -> list[float]:
        """Work out how far down each node's middle is. Each moves towards its neighbours, a column at a time."""
        middles = [0.0] * self.size
        both = [before + after for before, after in zip(self._before, self._after, strict=True)]
        sweeps = [(self.columns, self._before), (self.columns[::-1], self._after)] * _ALIGNING_ROUNDS
        for columns, neighbours in [*sweeps, (self.columns, self._before)]:
            for column in columns:
                guides = [neighbours[node] or both[node] for node in column]
                wanted = [median(middles[other] for other in others) for others in guides]
                placed = _stack(wanted, [heights[node] for node in column], gap)
                for node, middle in zip(column, placed, strict=True):
                    middles[node] = middle
        return middles

    def _depth_first(self) -> Iterable[int]:
        """Order the nodes so that a tree has no crossings, and siblings are as they were declared."""
        seen: dict[int, None] = {}
        pending = [next(node for node in range(self.size) if not self._before[node])]
        while pending:
            node = pending.pop()
            if node not in seen:
                seen[node] = None
                pending += reversed(self._after[node] + self._before[node])
        return seen

    def _untangle(self) -> None:
        """Sweep right and left in turn, and keep the order that had the fewest crossings."""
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
        self.columns = best

    def _sort(self, column: list[int], neighbours: list[list[int]]) -> None:
        """Sort by the mean row of a node's neighbours. One that has none keeps its row."""
        linked = [node for node in column if neighbours[node]]
        rows = [self._row[node] for node in linked]
        linked.sort(key=lambda node: fmean([self._row[other] for other in neighbours[node]]))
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

    def _saving(self, upper: int, lower: int) -> int:
        """Count how many crossings fewer there are once these two have changed places."""
        saving = 0
        for neighbours in (self._before, self._after):
            for first in neighbours[upper]:
                for second in neighbours[lower]:
                    if first != second:
                        saving += 1 if self._row[first] > self._row[second] else -1
        return saving

    def _crossings(self) -> int:
        count = 0
        for column in self.columns:
            reached: list[int] = []
            for node in column:
                for row in sorted(self._row[other] for other in self._after[node]):
                    count += len(reached) - bisect_right(reached, row)
                    insort(reached, row)
        return count


def _acyclic(links: Iterable[Link]) -> list[Link]:
    """Drop one link of each cycle. There can be cycles, because edges can leave a group and come back."""
    before: dict[int, list[int]] = {}
    for start, end in sorted(set(links)):
        before.setdefault(end, []).append(start)
    while True:
        try:
            TopologicalSorter(before).prepare()
            return sorted((start, end) for end, starts in before.items() for start in starts)
        except CycleError as error:
            start, end = error.args[1][-2:]
            before[end].remove(start)


def _ranks(size: int, links: list[Link]) -> list[int]:
    """Give each node the first column that it can have, unless a later one shortens more links than it lengthens."""
    before: dict[int, list[int]] = {node: [] for node in range(size)}
    after: dict[int, list[int]] = {node: [] for node in range(size)}
    for start, end in links:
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
