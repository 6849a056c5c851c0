"""A DAG as a tree for the terminal, and as a picture by Graphviz."""

import subprocess
from pathlib import Path

from ..model.errors import TideloopError
from .output import Row


def as_tree(graph: Row) -> str:
    """A task with several parents is drawn in full under the last of them, and marked ↓ under the others."""
    children: dict[str, list[tuple[str, str | None]]] = {name: [] for name in graph["operators"]}
    parents = dict.fromkeys(children, 0)
    for up, down, label in graph["edges"]:
        children[up].append((down, label))
        parents[down] += 1
    lines: list[str] = []
    todo: list[tuple[str, str | None, str, str]] = [
        (name, None, "", "") for name in reversed(children) if not parents[name]
    ]
    while todo:
        name, label, lead, indent = todo.pop()
        caption = f"[{label}] " if label else ""
        parents[name] -= 1
        if parents[name] > 0:
            lines.append(f"{lead}{caption}{name} ↓")
            continue
        lines.append(f"{lead}{caption}{name} ({graph['operators'][name]})")
        below = children[name]
        for index, (child, label) in reversed(list(enumerate(below, 1))):
            branch, rest = ("└─▶ ", "    ") if index == len(below) else ("├─▶ ", "│   ")
            todo.append((child, label, indent + branch, indent + rest if len(indent) < 80 else indent))
    return "\n".join(lines)


def as_dot(dag_id: str, graph: Row) -> str:
    lines = [
        f"digraph {_quoted(dag_id)} {{",
        f"graph [label={_quoted(dag_id)} labelloc=t rankdir=LR fontname=sans]",
    ]
    lines += [
        'node [shape=box style="rounded,filled" fillcolor="#e6f1f2" fontname=sans]',
        "edge [fontname=sans]",
    ]
    lines += [
        f"{_quoted(name)} [label={_quoted(name + chr(10) + kind)}]"
        for name, kind in graph["operators"].items()
    ]
    opened: list[set[str]] = []
    for group, members in graph["groups"].items():  # an outer group comes before those inside it
        while members and opened and not opened[-1].issuperset(members):
            opened.pop()
            lines.append("}")
        if members:
            opened.append(set(members))
            lines.append(
                f"subgraph {_quoted('cluster_' + group)} {{ label={_quoted(group)} {' '.join(map(_quoted, members))}"
            )
    lines += ["}"] * len(opened)
    lines += [
        f"{_quoted(up)} -> {_quoted(down)}" + (f" [label={_quoted(label)}]" if label else "")
        for up, down, label in graph["edges"]
    ]
    return "\n".join([*lines, "}"])


def save(source: str, name: str) -> None:
    path = Path(name).absolute()
    form = path.suffix.lower().lstrip(".")
    if form not in ("png", "svg", "pdf", "jpg", "dot", "gv"):
        raise TideloopError(f"The name {name} shows no format. End it in .png, .svg, .pdf, .jpg or .dot.")
    data = source.encode()
    if form not in ("dot", "gv"):
        try:
            data = subprocess.run(["dot", f"-T{form}"], input=data, capture_output=True, check=True).stdout
        except FileNotFoundError:
            raise TideloopError(
                "A picture needs Graphviz's `dot`. Install graphviz, or save a .dot file."
            ) from None
        except subprocess.CalledProcessError as error:
            raise TideloopError(f"Graphviz failed: {error.stderr.decode(errors='replace').strip()}") from None
    try:
        path.write_bytes(data)
    except OSError as error:
        raise TideloopError(f"Cannot write {name}: {error.strerror}.") from None


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
