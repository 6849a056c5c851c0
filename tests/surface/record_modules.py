"""Writes down the modules and names of real Airflow 2 and 3, and what their small functions answer.

Run it with no arguments, after `.ci/airflow`. It runs itself in each Airflow, and then rewrites
engine/compat/airflow_modules.tsv and modules.json.
"""

import ast
import builtins
import functools
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path

import modules_samples

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
HEADING = (
    "module (a leading dot is airflow)\tits own names, an exception with its bases\tthe names that it imports"
)
SKIPPED = re.compile(
    r"airflow\.(_vendor|.*__main__|migrations\.versions\.|providers\.(?!standard|common\.compat))"
)
PROVIDER = re.compile(r"airflow\.providers\.(?!standard)")
SERVER = re.compile(r"airflow\.(www|api_\w+|cli|migrations|.*example_dags)\b")
"""Of these packages only their own public names are kept."""
NEVER_TRUE = re.compile(r"\S*TYPE_CHECKING|STATICA_HACK|.*'__main__'")
MAKES_UP_NAMES = re.compile(r"^(def __getattr__|__getattr__ =|add_deprecated_classes\()", re.MULTILINE)


def statements(body):
    """Those that run as a module is imported."""
    for node in body:
        if isinstance(node, ast.If):
            yield from statements(node.orelse)
            if not NEVER_TRUE.fullmatch(ast.unparse(node.test)):
                yield from statements(node.body)
        elif isinstance(node, ast.Try):
            for part in (*node.handlers, node):
                yield from statements(part.body)
            yield from statements(node.orelse)
        elif isinstance(node, ast.With):
            yield from statements(node.body)
        else:
            yield node


def bindings(tree, module, package):
    """Each name that the source binds, and the dotted path that it comes from."""
    for node in statements(tree.body):
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name, f"{module}.{node.name}"
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                if alias.name == "*":
                    yield from ((name, f"{origin}.{name}") for name in starred(origin))
                else:
                    yield alias.asname or alias.name, f"{origin}.{alias.name}"
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for part in (part for target in targets for part in ast.walk(target)):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    yield part.id, f"{module}.{part.id}"


def starred(module):
    names = {}
    with suppress(ImportError):
        exec(f"from {module} import *", names)
    return names


def late_bindings(tree, module):
    """The names that a module makes up when it is asked. Its source holds the candidates, as strings."""
    strings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    with suppress(Exception):
        live = importlib.import_module(module)
        for name in strings:
            with suppress(Exception):
                yield name, path_of(getattr(live, name)) or f"{module}.{name}"


def path_of(value):
    if isinstance(value, type(sys)):
        return value.__name__
    if hasattr(value, "__name__") and hasattr(sys.modules.get(value.__module__), value.__name__):
        return f"{value.__module__}.{value.__name__}"
    return None


def redirections():
    """The modules that have a table of where their names went."""
    for module, live in list(sys.modules.items()):
        look_up = getattr(live, "__dict__", {}).get("__getattr__")
        if module.startswith("airflow") and isinstance(look_up, functools.partial):
            yield module, look_up.args[0]


def keywords(function):
    """The parameters that may be passed by position, a star, and those that need their keyword."""
    given = function.args
    return [*(one.arg for one in given.args), "*", *(one.arg for one in given.kwonlyargs)]


def read_airflow():
    """What the Airflow of this interpreter has."""
    folder = Path(find_spec("airflow").origin).parent
    modules = {}
    bases = {}
    parameters = {}
    for file in sorted(folder.rglob("*.py")):
        package = ".".join(file.parent.relative_to(folder.parent).parts)
        module = package if file.stem == "__init__" else f"{package}.{file.stem}"
        if SKIPPED.match(module):
            continue
        modules.setdefault(package, {})
        modules.setdefault(package.rpartition(".")[0] or package, {})  # a folder may have no file of its own
        source = file.read_text()
        tree = ast.parse(source)
        late = late_bindings(tree, module) if MAKES_UP_NAMES.search(source) else ()
        names = modules[module] = dict(late) | dict(bindings(tree, module, package))
        for node in statements(tree.body):
            if isinstance(node, ast.ClassDef):
                bases[f"{module}.{node.name}"] = [
                    names.get(base, base) for base in map(ast.unparse, node.bases)
                ]
            elif isinstance(node, ast.FunctionDef):
                parameters[f"{module}.{node.name}"] = keywords(node)
        definitions = {getattr(node, "name", None) for node in statements(tree.body)}
        for name in list(names):
            # Providers probe for private constants, and have their own to fall back on.
            if name.startswith("_") and name not in definitions:
                del names[name]
    for module, targets in redirections():
        everything = targets.get("*")
        redirected = {name: f"{everything}.{name}" for name in modules.get(everything, ())} | targets
        for name, target in redirected.items():
            # Some entries name only the module that the thing has moved to.
            is_module_alone = name in modules.get(target, ()) or (target in modules and not name.islower())
            modules.setdefault(module, {})[name] = f"{target}.{name}" if is_module_alone else target
    return {
        "modules": modules,
        "bases": bases,
        "parameters": parameters,
        "sdk": " ".join(importlib.import_module("airflow.sdk").__all__) if "airflow.sdk" in modules else "",
        "answers": modules_samples.answers(),
    }


def ask(major):
    with tempfile.TemporaryDirectory() as home:
        answer = Path(home, "answer.json")
        python = ROOT / f".venv/airflow-{major}/bin/python"
        subprocess.run([python, __file__, answer], env=os.environ | {"AIRFLOW_HOME": home}, check=True)
        return json.loads(answer.read_text())


def home_of(modules, path):
    """Where a name is defined, at the end of its chain of imports."""
    seen = set()
    while path not in seen:
        seen.add(path)
        module, _, name = path.rpartition(".")
        path = modules.get(module, {}).get(name, path)
        # Airflow 3 ships this package twice.
        twin = module.replace("airflow._shared", "airflow.sdk._shared")
        if twin != module and name in modules.get(twin, ()):
            path = f"{twin}.{name}"
    return path


def is_kept(module, name, home):
    if (
        PROVIDER.match(module)
        or name.startswith("__")
        or not all(map(str.isidentifier, [name, *home.split(".")]))
    ):
        return False
    is_own = home == f"{module}.{name}"
    if SERVER.match(module):
        return is_own and not name.startswith("_")
    # Editors complete `timedelta` or `json` from whichever module has imported it, and Airflow's have.
    return is_own or not (name.startswith("_") or name in ("annotations", "TYPE_CHECKING"))


def offers(modules):
    """For each home, the paths that lead to it."""
    found = defaultdict(set)
    for module, names in modules.items():
        for name in names:
            path = f"{module}.{name}"
            home = home_of(modules, path)
            if is_kept(module, name, home) and not (home == path and path in modules):
                found[home].add(path)
    return found


def merged(old, new):
    """One entry for a thing that both releases have, under its home in the new one."""
    homes = {path: home for home, paths in new.items() for path in paths}
    arrivals = defaultdict(list)
    for home in new.keys() - old.keys():
        if home.startswith("airflow.") and not SERVER.match(home):
            arrivals[home.rpartition(".")[2]].append(home)
    found = defaultdict(set, {home: set(paths) for home, paths in new.items()})
    for home, paths in old.items():
        namesakes = arrivals[home.rpartition(".")[2]]
        if home in homes:
            home = homes[home]
        elif len(namesakes) == 1 and home.startswith("airflow.") and not SERVER.match(home):
            home = namesakes[0]
        found[home] |= paths - homes.keys()
    return found


def exception_bases(release, home):
    """The bases of a class that are exceptions, of Python's or of Airflow's."""
    found = []
    for base in release["bases"].get(home, ()):
        builtin = getattr(builtins, base, None)
        base = home_of(release["modules"], base)
        if isinstance(builtin, type) and issubclass(builtin, BaseException):
            found.append(f"builtins.{base}")
        elif base != home and exception_bases(release, base):
            found.append(base)
    return found


def short(path):
    return "." if path == "airflow" else re.sub(r"^airflow\.", ".", path)


def write_table(old, new):
    defined = defaultdict(list)
    imported = defaultdict(lambda: defaultdict(list))
    for home, paths in sorted(merged(offers(old["modules"]), offers(new["modules"])).items()):
        origin, _, original = home.rpartition(".")
        bases = exception_bases(new, home) or exception_bases(old, home)
        for path in sorted(paths):
            module, _, name = path.rpartition(".")
            if path == home:
                defined[module].append(":".join([name, *map(short, bases)]))
            else:
                imported[module][origin].append(name if name == original else f"{name}={original}")
    lines = [HEADING]
    for module in sorted({*old["modules"], *new["modules"]}):
        imports = (f"{short(origin)}:{','.join(names)}" for origin, names in imported[module].items())
        if not PROVIDER.match(module):
            lines.append("\t".join([short(module), " ".join(defined[module]), " ".join(imports)]))
    (ROOT / "engine/compat/airflow_modules.tsv").write_text("\n".join(lines) + "\n")


def facts(release):
    """What the tests compare, for the exceptions and functions that Tideloop has."""
    from tideloop.engine.imports.names import MODULES

    ours = {f"{module}.{name}" for module, names in MODULES.items() for name in names}
    bases = {}
    parameters = {}
    for path in sorted(ours):
        module, _, name = path.rpartition(".")
        if name in release["modules"].get(module, ()):
            home = home_of(release["modules"], path)
            bases.setdefault(home, " ".join(exception_bases(release, home)))
            parameters.setdefault(home, " ".join(release["parameters"].get(home, ())))
    return {
        "bases": {home: text for home, text in bases.items() if text},
        "parameters": {home: text for home, text in parameters.items() if text},
        "sdk": release["sdk"],
        "answers": release["answers"],
    }


def write(old, new):
    write_table(old, new)
    (HERE / "modules.json").write_text(json.dumps({2: facts(old), 3: facts(new)}, indent=0) + "\n")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        warnings.simplefilter("ignore")
        Path(sys.argv[1]).write_text(json.dumps(read_airflow()))
    else:
        write(ask(2), ask(3))
