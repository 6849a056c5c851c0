"""How the console lays out a graph."""

from itertools import combinations, pairwise

from hypothesis import example, given, settings
from hypothesis import strategies as st

from tideloop.engine.model.specs import DagSpec, TaskSpec
from tideloop.engine.web.console import layout
from tideloop.engine.web.console.outline import neighbourhood, outline

GROUPS = ["", "", "a.", "a.b.", "a.b.c.", "d."]


@st.composite
def dags(draw):
    """Edges may leave a group and come back, which makes a cycle among the groups."""
    names = [
        f"{group}t{n}"
        for n, group in enumerate(draw(st.lists(st.sampled_from(GROUPS), min_size=1, max_size=16)))
    ]
    tasks = [
        TaskSpec(
            name, upstream=tuple(sorted(draw(st.sets(st.sampled_from(names[:n]), max_size=3)))) if n else ()
        )
        for n, name in enumerate(names)
    ]
    groups = {
        group[:-1]: tuple(name for name in names if name.startswith(group)) for group in GROUPS if group
    }
    return DagSpec(dag_id="d", tasks=tuple(draw(st.permutations(tasks))), groups=groups)


def holds(outer, inner):
    return (
        outer.x < inner.x < inner.x + inner.width < outer.x + outer.width
        and outer.y < inner.y < inner.y + inner.height < outer.y + outer.height
    )


def overlap(a, b):
    return a.x < b.x + b.width and b.x < a.x + a.width and a.y < b.y + b.height and b.y < a.y + a.height


@settings(max_examples=100)
@given(dags(), st.sets(st.sampled_from(["a", "a.b", "d"])))
def test_each_task_is_drawn_once_inside_its_groups_and_over_nothing(spec, folded):
    root = outline(spec, folded)
    drawing = layout.draw(root, edges := layout.shown_edges(spec, root))
    boxes = drawing.boxes
    drawn = [name for box in boxes if not box.item.children for name in box.item.members]
    assert sorted(drawn) == sorted(task.task_id for task in spec.tasks)
    assert {(edge.start[-1].item, edge.end[-1].item) for edge in drawing.edges} == edges.keys()
    for earlier, later in combinations(boxes, 2):
        is_around = later.item.name.startswith(f"{earlier.item.name}.")
        assert holds(earlier, later) if is_around else not overlap(earlier, later)
    assert all(holds(layout.Box(None, drawing.width, drawing.height), box) for box in boxes)


def linked(*upstreams):
    tasks = [TaskSpec(f"t{n}", upstream=tuple(f"t{each}" for each in ups)) for n, ups in enumerate(upstreams)]
    return DagSpec(dag_id="d", tasks=tuple(tasks))


def test_many_long_edges_are_too_much_to_draw():
    def is_drawable(spec):
        return layout.is_drawable(root := outline(spec, ()), layout.shown_edges(spec, root))

    chain = [[n - 1] if n else [] for n in range(300)]
    assert is_drawable(linked(*chain))
    assert not is_drawable(linked(*chain, range(300)))


@settings(max_examples=50)
@given(dags())
@example(linked([], [], [1], [2, 1], [2, 1], [2], [0]))  # two unconnected parts, one of them with lanes
def test_without_groups_every_edge_leads_right_and_through_no_task(spec):
    root = outline(DagSpec(dag_id="d", tasks=spec.tasks), ())
    drawing = layout.draw(root, layout.shown_edges(spec, root))
    for edge in drawing.edges:
        points = edge.points()
        assert points == sorted(points, key=lambda point: point[0])
        for (x0, y0), (x1, y1) in pairwise(points):
            stretch = layout.Box(None, x1 - x0, abs(y1 - y0), x0, min(y0, y1))
            assert not any(overlap(stretch, box) for box in drawing.boxes)


def test_a_chain_is_straight_and_a_tangle_is_undone():
    def drawn(spec):
        root = outline(spec, ())
        return layout.draw(root, layout.shown_edges(spec, root))

    assert len({box.y for box in drawn(linked([], [0], [1], [2])).boxes}) == 1
    zigzag = drawn(linked([], [], [], [], [0, 3], [1, 2], [0, 2]))
    ends = [[box.middle for box in edge.ends] for edge in zigzag.edges]
    assert all((a[0] - b[0]) * (a[1] - b[1]) >= 0 for a, b in combinations(ends, 2))


def test_a_large_dag_starts_folded_and_can_be_drawn_around_one_task():
    tasks = tuple(TaskSpec(f"g.t{n}", upstream=(f"g.t{n - 1}",) if n else ()) for n in range(1000))
    spec = DagSpec(dag_id="d", tasks=tasks, groups={"g": tuple(task.task_id for task in tasks)})
    assert [item.name for item in outline(spec, ()).walk()] == ["g"]
    near = outline(spec, (), neighbourhood(spec, "g.t500", 5))
    assert [item.label for item in near.walk()] == ["g", "t498", "t499", "t500", "t501", "t502"]
