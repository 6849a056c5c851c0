"""Python locks each module while it imports it. So of two threads that enter a cycle of imports at once, one fails.

The daemon does that: a thread loads a DAG file while the loop imports what a sensor needs.
"""

import ast
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FILES = {
    ".".join(("tideloop", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): path
    for folder in ("engine", "operators", "sensors")
    for path in (ROOT / folder).rglob("*.py")
}
VALUES = "tideloop.engine.model.values"
"""It imports its own modules, which is safe while all others come in through the package."""


def statements_run_at_import(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom):
            yield child
        elif isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING":
            yield from statements_run_at_import(ast.Module(child.orelse, []))
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            yield from statements_run_at_import(child)


def imported_by(module):
    parent = module.rpartition(".")[0]
    package = module if FILES[module].name == "__init__.py" else parent
    found = {parent}
    for statement in statements_run_at_import(ast.parse(FILES[module].read_bytes())):
        source = resolve_name("." * statement.level + (statement.module or ""), package)
        found |= {source, *(f"{source}.{each.name}" for each in statement.names)}
    return found & FILES.keys()


def test_no_module_takes_part_in_a_cycle_of_imports():
    graph = {module: imported_by(module) for module in FILES}
    inner = {module for module in FILES if module.startswith(f"{VALUES}.")}
    assert {module for module in FILES.keys() - inner if graph[module] & inner} == {VALUES}
    for module in inner:
        graph[module].remove(VALUES)
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


@pytest.mark.parametrize("name", ["tideloop.operators", "tideloop.sensors"])
def test_a_package_gives_the_names_that_a_type_checker_sees(name):
    package = import_module(name)
    statements = [
        node for node in ast.walk(ast.parse(FILES[name].read_bytes())) if isinstance(node, ast.ImportFrom)
    ]
    seen = {
        each.asname: getattr(import_module("." * node.level + node.module, name), each.name)
        for node in statements
        for each in node.names
        if each.asname
    }
    assert {each: getattr(package, each) for each in package.__all__} == seen
    assert seen.keys() <= set(dir(package))
