"""Finding where a file's source uses a name that imports, but that Tideloop refuses."""

import ast
import pkgutil
from collections.abc import Iterator

from ..model.unsupported import Unsupported

_ONLY_MENTION = {"isinstance", "issubclass", "cast", "TypeVar", "patch", "Mock", "MagicMock"}
"""To pass a name to one of these is not to use it."""


class RefusedUses:
    """Finds where one file uses something of Airflow's that Tideloop refuses."""

    def __init__(self, tree: ast.AST) -> None:
        self._paths = dict(_airflow_imports(tree))

    def within(self, node: ast.AST) -> Iterator[Unsupported]:
        """Find the refused uses among the direct operands of a node."""
        for operand in _operands(node):
            path = self._path_of(operand)
            if path is None:
                continue
            try:
                value = pkgutil.resolve_name(path)
            except Exception:
                continue  # the import has a finding of its own
            if isinstance(value, Unsupported):
                yield value

    def _path_of(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            owner = self._path_of(node.value)
            return owner and f"{owner}.{node.attr}"
        return self._paths.get(node.id) if isinstance(node, ast.Name) else None


def _airflow_imports(tree: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that is bound to something of Airflow's, and that thing's dotted path."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and f"{node.module}.".startswith("airflow."):
            yield from ((alias.asname or alias.name, f"{node.module}.{alias.name}") for alias in node.names)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                if f"{alias.name}.".startswith("airflow."):
                    yield (alias.asname, alias.name) if alias.asname else ("airflow", "airflow")


def _operands(node: ast.AST) -> list[ast.expr]:
    """The parts of a node whose values it works with. Annotations and type aliases have none."""
    match node:
        case ast.Call(ast.Name(function) | ast.Attribute(attr=function)) if function in _ONLY_MENTION:
            return []
        case ast.Call():
            return [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
        case ast.Attribute() | ast.FormattedValue():
            return [node.value]
        case ast.BinOp() if not isinstance(node.op, ast.BitOr):
            return [node.left, node.right]
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return node.decorator_list
        case ast.ClassDef():
            return [*node.bases, *node.decorator_list]
        case _:
            return []
