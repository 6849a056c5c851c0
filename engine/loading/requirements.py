"""Reading a file's source for all that it lacks, where running it would stop at the first."""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ..authoring.options import REFUSED_OPTIONS
from ..authoring.secret_search import find_variable
from ..authoring.variables import VARIABLE, missing_variable
from ..imports.names import MOVED
from ..imports.packages import package_of, provider_of
from ..imports.provider_modules import is_installed, is_provider_module, not_installed
from ..model.errors import TideloopError, describe
from ..model.findings import Finding, Level
from ..model.unsupported import Unsupported
from .importer import why_missing
from .refused_uses import RefusedUses

_ELSEWHERE = re.compile("virtualenv|external_?python|docker|kubernetes|pyspark", re.IGNORECASE)
"""A function that is handed to one of these runs on another interpreter, with other packages."""
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Place(NamedTuple):
    is_deferred: bool = False
    """It runs only once a function is called."""
    is_conditional: bool = False


class SourceReader:
    """Finds what a file's source needs and lacks.

    Use it where the file was loaded, so that imports find what they found then.
    """

    def __init__(self, folders: list[str], has_loaded: bool) -> None:
        self._prefixes = tuple(f"{folder}/" for folder in folders)
        self._has_loaded = has_loaded
        self._seen: set[tuple[str, _Place]] = set()
        self._extends_path = False

    def read(self, path: str, start: _Place = _Place()) -> Iterator[Finding]:  # noqa: B008
        """Find what a file lacks, following its imports into the modules beside it."""
        if (path, start) in self._seen:
            return
        is_own = not self._seen
        self._seen.add((path, start))
        try:
            source = Path(path).read_bytes()
            tree = ast.parse(source)
        except (OSError, SyntaxError, ValueError, RecursionError):
            return  # loading it says what is wrong
        self._extends_path |= b"sys.path" in source
        refused = RefusedUses(tree)
        for node, place in _walk(tree, start, _foreign_functions(tree, source)):
            where = f"{path}:{node.lineno}"
            for used in refused.within(node):
                yield _refused(used, is_own and place == _Place(is_deferred=True), where)
            if not (self._has_loaded or any(place)) and (key := _required_variable(node)):
                yield Finding(Level.FAULT, VARIABLE, key, str(missing_variable(key)), where)
            if not self._has_loaded:
                yield from _refused_arguments(node, is_own and not place.is_conditional, where)
            for module, name in _imported(node):
                if module.partition(".")[0] == "airflow":
                    yield from self._airflow(module, name, place, where)
                else:
                    yield from self._module(module, name, place, path, where)

    def _has_run(self, place: _Place) -> bool:
        """Whether the load has already shown that this import works, or is not reached."""
        return self._has_loaded and not place.is_deferred

    def _airflow(self, module: str, name: str | None, place: _Place, where: str) -> Iterator[Finding]:
        if self._has_run(place):
            return
        whole = f"{module}.{name}" if name else module
        try:
            found = import_module(module)
            if name and not hasattr(found, name):
                import_module(whole)
        except Exception as error:
            level = Level.WARNING if place.is_conditional else Level.FAULT
            yield _failed_import(module, name, error, level, where)

    def _module(
        self, module: str, name: str | None, place: _Place, path: str, where: str
    ) -> Iterator[Finding]:
        specs, missing = _locate(module, path)
        if missing is None and name:
            specs = _locate(f"{module}{'.' * (not module.endswith('.'))}{name}", path)[0]
        for spec in specs:
            origin = spec.origin or ""
            if origin.startswith(self._prefixes) and origin.endswith(".py") and "site-packages" not in origin:
                yield from self.read(origin, place)
        if missing is not None and not (self._has_run(place) or self._extends_path):
            message = (
                f"There is no module {missing}. "
                "Install its package with `tideloop install`; or, if it is your own, put its folder on PYTHONPATH."
            )
            level = Level.WARNING if any(place) else Level.FAULT
            yield Finding(level, "module", missing, message, where, f"{module}.{name}" if name else module)


def _failed_import(module: str, name: str | None, error: Exception, level: Level, where: str) -> Finding:
    """Make the finding for a name of Airflow's that does not import. It may be a provider's, under an old path."""
    whole = f"{module}.{name}" if name else module
    wanted = ".".join(MOVED.get(module, {}).get(name or "", (whole,)))
    missing = error.name or "" if isinstance(error, ImportError) else ""
    if missing == whole:
        missing = wanted
    if is_provider_module(missing):
        found = _of_provider(missing, level, whole, where)
        if not found.is_dropped:
            return found
        if f"{wanted}.".startswith(f"{missing}."):
            return replace(found, wanted=wanted)
    if isinstance(error, ModuleNotFoundError) and missing and missing.partition(".")[0] != "airflow":
        message = f"There is no module {missing}, which {module} needs. Install it with `tideloop install`."
        return Finding(level, "module", missing, message, where)
    message = str(error)
    if name and getattr(error, "name", None) == whole:
        message = why_missing(module, name)
    elif not isinstance(error, ImportError):
        message = f"{whole} cannot be imported. {describe(error)}"
    return Finding(level, "provider" if is_provider_module(wanted) else "airflow", whole, message, where)


def _of_provider(missing: str, level: Level, name: str, where: str) -> Finding:
    provider = provider_of(missing)
    is_dropped = is_installed(provider)
    message = not_installed(provider)
    if is_dropped:
        message = (
            f"The installed version of the provider {provider} has no {missing}. Use what has replaced it there, "
            "or let `tideloop check --fix` install the newest version that has it."
        )
    return Finding(level, "provider", name, message, where, None, package_of(provider), is_dropped)


def _refused(used: Unsupported, is_certain: bool, where: str) -> Finding:
    """Make the finding for a refused use.

    A function of the DAG file itself is sure to be called. One in a shared module may serve other files.
    """
    level = Level.FAULT if is_certain else Level.WARNING
    return Finding(level, "airflow", f"{used.__module__}.{used.__name__}", str(used.__doc__), where)


def _refused_arguments(node: ast.AST, is_certain: bool, where: str) -> Iterator[Finding]:
    """Find the refused arguments of tasks, also in `default_args`, which a load that stops early never reaches."""
    match node:
        case ast.Call(keywords=keywords):
            given = {keyword.arg: keyword.value for keyword in keywords}
            if "task_id" not in given:
                return
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            given = {key.value: value for key, value in pairs if isinstance(key, ast.Constant)}
            is_certain = is_certain and not {"owner", "retries", "start_date"}.isdisjoint(given)
        case _:
            return
    for name, advice in REFUSED_OPTIONS.items():
        if isinstance(value := given.get(name), ast.Constant) and value.value:
            message = f"Tideloop does not support the argument {name}. {advice}"
            yield Finding(Level.FAULT if is_certain else Level.WARNING, "argument", name, message, where)


def _walk(node: ast.AST, place: _Place, foreign: set[str]) -> Iterator[tuple[ast.stmt | ast.expr, _Place]]:
    """The statements and expressions whose failure the file is not prepared for, in the order of the source."""
    pending = [(node, place)]
    while pending:
        node, place = pending.pop()
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.stmt | ast.expr):
            yield node, place
        if isinstance(node, _Function | ast.Lambda):
            if not isinstance(node, ast.Lambda) and node.name in foreign:
                continue
            place = place._replace(is_deferred=True)
        elif isinstance(node, ast.Try) and node.handlers:
            children = node.finalbody
        elif isinstance(node, ast.With) and "suppress(" in ast.unparse(node.items[0]):
            continue
        elif isinstance(node, ast.If) and re.search("TYPE_CHECKING|__main__", ast.unparse(node.test)):
            children = node.orelse
        elif isinstance(node, ast.If | ast.IfExp | ast.BoolOp | ast.Match):
            place = place._replace(is_conditional=True)
        pending += [(child, place) for child in reversed(children)]


def _foreign_functions(tree: ast.AST, source: bytes) -> set[str]:
    names: set[str] = set()
    if not _ELSEWHERE.search(source.decode("latin-1")):
        return names
    for node in ast.walk(tree):
        if isinstance(node, _Function) and _ELSEWHERE.search(" ".join(map(ast.unparse, node.decorator_list))):
            names.add(node.name)
        elif isinstance(node, ast.Call) and _ELSEWHERE.search(ast.unparse(node.func)):
            names.update(given.value.id for given in node.keywords if isinstance(given.value, ast.Name))
    return names


def _imported(node: ast.AST) -> list[tuple[str, str | None]]:
    if isinstance(node, ast.Import):
        return [(alias.name, None) for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    module = "." * node.level + (node.module or "")
    return [(module, None if alias.name == "*" else alias.name) for alias in node.names]


def _required_variable(call: ast.AST) -> str | None:
    """The key in `Variable.get("key")`, if the call has no default and it is nowhere to be found."""
    match call:
        case ast.Call(
            ast.Attribute(ast.Name("Variable") | ast.Attribute(attr="Variable"), "get"),
            [ast.Constant(str(key))],
        ):
            has_default = any(given.arg != "deserialize_json" for given in call.keywords)
            return None if has_default or _has_variable(key) else key
        case _:
            return None


def _has_variable(key: str) -> bool:
    try:
        return find_variable(key) is not None
    except TideloopError:  # a backend is down
        return False


def _locate(module: str, importer: str) -> tuple[list[ModuleSpec], str | None]:
    """The packages on the way to a module, and the first name that is missing. Nothing is run."""
    absolute = module.lstrip(".")
    folders = [str(Path(importer).parents[len(module) - len(absolute) - 1])] if absolute != module else None
    specs: list[ModuleSpec] = []
    parts = absolute.split(".") if absolute else []
    for count, part in enumerate(parts, 1):
        name = ".".join(parts[:count])
        spec = None
        if absolute == module and name in sys.modules:
            if (spec := getattr(sys.modules[name], "__spec__", None)) is None:
                break
        else:
            with suppress(ImportError, ValueError):
                spec = find_spec(part) if folders is None else PathFinder.find_spec(part, folders)
        if spec is None:
            # A package with code of its own may make up modules as it is imported.
            origin = specs[-1].origin if specs else None
            return specs, None if origin and "site-packages" in origin else name
        specs.append(spec)
        if not (
            folders := list(
                getattr(spec.submodule_search_locations, "_path", spec.submodule_search_locations) or ()
            )
        ):
            break
    return specs, None
