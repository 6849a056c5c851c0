"""How the console lays out a graph."""

import re
from itertools import combinations, pairwise
from random import Random

import pytest

from tideloop.engine.model.specs import DagSpec, TaskSpec
from tideloop.engine.web.console.layout import draw
from tideloop.engine.web.console.outline import neighbourhood, outline
from tideloop.engine.web.console.shapes import Box

GROUPS = ["a", "a.b", "a.b.c", "d", "e"]


def dag(upstreams, labels=()):
    """A task is in the groups that its id starts with."""
    groups = {group: tuple(name for name in upstreams if name.startswith(f"{group}.")) for group in GROUPS}
    tasks = tuple(TaskSpec(name, upstream=tuple(ups)) for name, ups in upstreams.items())
    return DagSpec(dag_id="d", tasks=tasks, groups=groups, labels=tuple(labels))


def random_dag(random):
    """Edges may leave a group and come back, which makes a cycle among the groups."""
    prefixes = ["", "", *(f"{group}." for group in random.sample(GROUPS, random.randint(0, 5)))]
    upstreams = {}
    for n in range(random.randint(1, 22)):
        ups = random.sample(list(upstreams), min(n, random.randint(0, 3)))
        upstreams[f"{random.choice(prefixes)}t{n}{'x' * random.choice([0, 0, 30])}"] = ups
    labels = [(up, down, "label") for down, ups in upstreams.items() for up in ups if random.random() < 0.05]
    return dag(dict(random.sample(list(upstreams.items()), len(upstreams))), labels)


def holds(outer, inner):
    return (
        outer.x < inner.x < inner.x + inner.width < outer.x + outer.width
        and outer.y < inner.y < inner.y + inner.height < outer.y + outer.height
    )


def overlap(a, b):
    return a.x < b.x + b.width and b.x < a.x + a.width and a.y < b.y + b.height and b.y < a.y + a.height


def trace(path):
    """Follow an SVG path as a browser draws it. Return its level parts, and short chords of its curves."""
    points = []
    for command, text in re.findall(r"([A-Z])([^A-Z]*)", path):
        numbers = [float(each) for each in text.split()]
        if command == "M":
            points.append(tuple(numbers))
        elif command == "H":
            points.append((numbers[0], points[-1][1]))
        else:
            assert command == "C"
            controls = [points[-1], *zip(numbers[::2], numbers[1::2], strict=True)]
            for t in (0.25, 0.5, 0.75, 1):
                weights = (1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3
                points.append(
                    tuple(
                        sum(w * at[axis] for w, at in zip(weights, controls, strict=True)) for axis in (0, 1)
                    )
                )
    return points


def check_boxes(spec, drawing):
    drawn = [name for box in drawing.boxes if not box.item.children for name in box.item.members]
    assert sorted(drawn) == sorted(task.task_id for task in spec.tasks)
    for earlier, later in combinations(drawing.boxes, 2):
        is_around = later.item.name.startswith(f"{earlier.item.name}.")
        assert holds(earlier, later) if is_around else not overlap(earlier, later)
    assert all(holds(Box(None, drawing.width, drawing.height), box) for box in drawing.boxes)


def check_edges(spec, drawing):
    box_of = {name: box for box in drawing.boxes if not box.item.children for name in box.item.members}
    wanted = {(box_of[up], box_of[task.task_id]) for task in spec.tasks for up in task.upstream}
    drawn = [(box_of[edge.start.members[0]], box_of[edge.end.members[0]]) for edge in drawing.edges]
    assert set(drawn) == {(start, end) for start, end in wanted if start is not end}
    on_level = {}
    for edge, (start, end) in zip(drawing.edges, drawn, strict=True):
        points = trace(edge.path())
        assert points[0] == pytest.approx((start.x + start.width, start.middle), abs=1)
        assert points[-1] == pytest.approx((end.x - 2, end.middle), abs=1)
        assert all(0 < x < drawing.width and 0 < y < drawing.height for x, y in points)
        # A pixel is allowed for rounding.
        pieces = [
            Box(None, abs(x1 - x0) - 2, abs(y1 - y0), min(x0, x1) + 1, min(y0, y1))
            for (x0, y0), (x1, y1) in pairwise(points)
        ]
        for box in drawing.boxes:
            if holds(box, start) or holds(box, end):
                is_in = [box.x < x < box.x + box.width and box.y < y < box.y + box.height for x, y in points]
                assert sum(a != b for a, b in pairwise(is_in)) == (holds(box, start) != holds(box, end))
            else:
                assert not any(overlap(piece, box) for piece in pieces), (edge.path(), box.item.name)
        for piece in pieces:
            if not piece.height and piece.width > 30:
                on_level.setdefault(piece.y, []).append((piece, start, end))
    for level in on_level.values():  # a line that two edges share must not read as a third edge
        for (a, a_start, a_end), (b, b_start, b_end) in combinations(level, 2):
            if a.x < b.x + b.width and b.x < a.x + a.width:
                assert a_start is b_start or a_end is b_end


def test_each_task_is_drawn_once_inside_its_groups_and_no_edge_passes_behind_a_box():
    for seed in range(150):
        print("seed", seed)
        random = Random(seed)
        spec = random_dag(random)
        drawing = draw(spec, random.sample(GROUPS, random.choice([0, 0, 1, 2])))
        check_boxes(spec, drawing)
        check_edges(spec, drawing)


def test_edges_into_and_out_of_a_group_go_round_its_other_tasks():
    spec = dag({"a.a": [], "a.b": ["a.a"], "a.c": ["a.b", "y"], "y": [], "x": ["a.a"]})
    check_edges(spec, drawing := draw(spec))
    middles = {box.item.name: box.middle for box in drawing.boxes}
    assert (middles["y"] - middles["a.b"]) * (
        middles["x"] - middles["a.b"]
    ) < 0  # one passes above, one below


def linked(*upstreams):
    return dag({f"t{n}": [f"t{each}" for each in ups] for n, ups in enumerate(upstreams)})


def test_many_long_edges_are_too_much_to_draw_also_inside_a_group():
    chain = [[n - 1] if n else [] for n in range(300)]
    assert not draw(linked(*chain)).is_partial
    assert draw(linked(*chain, range(300))).is_partial
    inside = {f"a.t{n}": [f"a.t{n - 1}"] if n else [] for n in range(100)}
    assert draw(dag(inside | {f"after{n}": [f"a.t{n}"] for n in range(100)})).is_partial


def test_a_chain_is_straight_also_through_groups_and_a_tangle_is_undone():
    chain = draw(dag({"first": [], "a.t": ["first"], "a.b.t": ["a.t"], "last": ["a.b.t"]}))
    assert len({box.y for box in chain.boxes if box.item.task}) == 1
    zigzag = draw(linked([], [], [], [], [0, 3], [1, 2], [0, 2]))
    ends = [[box.middle for box in edge.leg.boxes] for edge in zigzag.edges]
    assert all((a[0] - b[0]) * (a[1] - b[1]) >= 0 for a, b in combinations(ends, 2))


def test_a_large_dag_starts_folded_and_can_be_drawn_around_one_task():
    tasks = tuple(TaskSpec(f"g.t{n}", upstream=(f"g.t{n - 1}",) if n else ()) for n in range(1000))
    spec = DagSpec(dag_id="d", tasks=tasks, groups={"g": tuple(task.task_id for task in tasks)})
    assert [item.name for item in outline(spec, ()).walk()] == ["g"]
    near = outline(spec, (), neighbourhood(spec, "g.t500", 5))
    assert [item.label for item in near.walk()] == ["g", "t498", "t499", "t500", "t501", "t502"]
