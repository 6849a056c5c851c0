"""A DAG as a tree for the terminal, and as a picture by Graphviz."""

import subprocess
from pathlib import Path
from typing import NamedTuple

from ..model.errors import TideloopError
from ..model.views import GraphInfo

_DEEPEST_INDENT = 80
"""A long chain of tasks is indented no further, so that it fits a terminal."""


class _Branch(NamedTuple):
    """A task that is still to be drawn in a tree."""

    task_id: str
    label: str | None = None
    lead: str = ""
    """What its own line begins with."""
    indent: str = ""
    """What the lines below it begin with."""


def as_tree(graph: GraphInfo) -> str:
    """Draw a DAG as a tree of text.

    A task with several parents is drawn in full under the last of them, and marked ↓ under the others.
    """
    children: dict[str, list[tuple[str, str | None]]] = {task_id: [] for task_id in graph.operators}
    parents_left = dict.fromkeys(children, 0)
    for upstream, downstream, label in graph.edges:
        children[upstream].append((downstream, label))
        parents_left[downstream] += 1

    lines: list[str] = []
    stack = [_Branch(task_id) for task_id in reversed(children) if not parents_left[task_id]]
    while stack:
        branch = stack.pop()
        caption = f"[{branch.label}] " if branch.label else ""
        line = f"{branch.lead}{caption}{branch.task_id}"
        parents_left[branch.task_id] -= 1
        if parents_left[branch.task_id] > 0:
            lines.append(f"{line} ↓")
            continue
        lines.append(f"{line} ({graph.operators[branch.task_id]})")
        stack += reversed(_branches(children[branch.task_id], branch.indent))
    return "\n".join(lines)


def _branches(children: list[tuple[str, str | None]], indent: str) -> list[_Branch]:
    branches: list[_Branch] = []
    for number, (task_id, label) in enumerate(children, 1):
        is_last = number == len(children)
        arrow = "└─▶ " if is_last else "├─▶ "
        below = indent
        if len(indent) < _DEEPEST_INDENT:
            below += "    " if is_last else "│   "
        branches.append(_Branch(task_id, label, indent + arrow, below))
    return branches


def as_dot(dag_id: str, graph: GraphInfo) -> str:
    """Write a DAG as Graphviz source."""
    lines = [
        f"digraph {_quoted(dag_id)} {{",
        f"graph [label={_quoted(dag_id)} labelloc=t rankdir=LR fontname=sans]",
        'node [shape=box style="rounded,filled" fillcolor="#e6f1f2" fontname=sans]',
        "edge [fontname=sans]",
    ]
    for task_id, operator in graph.operators.items():
        caption = f"{task_id}\n{operator}"
        lines.append(f"{_quoted(task_id)} [label={_quoted(caption)}]")
    lines += _clusters(graph.groups)
    for upstream, downstream, label in graph.edges:
        edge = f"{_quoted(upstream)} -> {_quoted(downstream)}"
        if label:
            edge += f" [label={_quoted(label)}]"
        lines.append(edge)
    lines.append("}")
    return "\n".join(lines)


def _clusters(groups: dict[str, tuple[str, ...]]) -> list[str]:
    """Write task groups as nested subgraphs. An outer group comes before those inside it."""
    lines: list[str] = []
    opened: list[set[str]] = []
    for group, members in groups.items():
        if not members:
            continue
        while opened and not opened[-1].issuperset(members):
            opened.pop()
            lines.append("}")
        opened.append(set(members))
        names = " ".join(map(_quoted, members))
        lines.append(f"subgraph {_quoted('cluster_' + group)} {{ label={_quoted(group)} {names}")
    return lines + ["}"] * len(opened)


def save(source: str, name: str) -> None:
    """Write Graphviz source to a file, as a picture if the file's name asks for one."""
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
