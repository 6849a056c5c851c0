"""`check --fix`: installing what a folder lacks, and an older provider where its code needs one."""

import ast
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from importlib.metadata import distributions
from pathlib import Path

from packaging.version import Version

from ...model.findings import FileReport
from ..install.commands import uv_install
from ..install.environment import say
from ..install.installed import Installed
from ..install.piecemeal import install_each
from ..install.pip_settings import PipSettings
from ..install.requirement_files import Wanted
from .causes import find_lacking
from .project import Project

Reports = dict[str, FileReport]


def fix(reports: Reports, project: Project, check: Callable[[], Reports]) -> tuple[Reports, list[str]]:
    """Install and check again, until nothing is left to try. Return the last reports, and what failed to install.

    A provider shows which names it lacks, and which libraries it needs, only once it is there.
    """
    tried: set[str] = set()
    searched: set[str] = set()
    failed: list[str] = []
    while True:
        lacking = find_lacking(reports, project)
        specs = [spec for spec in lacking.specs if spec not in tried]
        files = [file for file in lacking.files if file not in tried]
        too_new = next((package for package in lacking.dropped if package not in searched), None)
        if specs or files:
            tried.update(specs, files)
            failed += install_each(_wanted(specs, files))
            reports = check()
        elif too_new is not None:
            searched.add(too_new)
            reports = _go_back(too_new, lacking.dropped[too_new], reports, check)
        else:
            return reports, failed


def _wanted(specs: list[str], files: Iterable[str] = ()) -> Wanted:
    wanted = Wanted(PipSettings.configured(), specs)
    wanted.read_constraints()
    for file in files:
        wanted.read_requirements(file)
    return wanted


def _go_back(package: str, names: set[str], reports: Reports, check: Callable[[], Reports]) -> Reports:
    """Install the newest version that has these names. Keep it unless a file that was sound then has a fault."""
    installed = Installed()
    if not installed.has(package):
        return reports
    present = installed.version(package)
    older = _newest_with(package, names, Version(present))
    if older is None:
        say(f"No older version of {package} has {', '.join(sorted(names))}. Check the spelling.")
        return reports
    if install_each(_wanted([f"{package}=={older}"])):
        say(f"{package} {older} has what the code imports, but could not be installed.")
        return reports
    after = check()
    broken = [file for file in after if not after[file].is_ok and file in reports and reports[file].is_ok]
    if broken:
        say(f"{package} {older} has what the code imports, but stops {broken[0]}. So {present} stays.")
        install_each(_wanted([f"{package}=={present}"]))
        return check()
    say(f"Installed an older provider, as the code needs. Add {package}=={older} to your requirements.")
    return after


def _newest_with(package: str, names: set[str], below: Version) -> Version | None:
    """Look into the last release of each earlier major version, since a provider drops names only at those."""
    while below.major > 0:
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder, "target")
            wanted = Wanted(PipSettings.configured(), [f"{package}<{below.major}"])
            options = ["--no-deps", "--only-binary=:all:", f"--target={target}"]
            command = uv_install(wanted, sys.executable, options, Path(folder))[-1]
            environment = command.environment | {"UV_COMPILE_BYTECODE": "0"}
            if subprocess.run(command.arguments, env=environment, capture_output=True).returncode:
                return None
            below = Version(next(iter(distributions(path=[str(target)]))).version)
            if all(_has(target, name) for name in names):
                return below
    return None


def _has(folder: Path, dotted: str) -> bool:
    """Tell, without running anything, whether a folder has a module or a name in one."""
    path = folder.joinpath(*dotted.split("."))
    if path.is_dir() or path.with_suffix(".py").is_file():
        return True
    modules = (path.parent.with_suffix(".py"), path.parent / "__init__.py")
    return any(module.is_file() and path.name in _names_in(module) for module in modules)


def _names_in(module: Path) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(ast.parse(module.read_bytes())):
        match node:
            case ast.ClassDef(name) | ast.FunctionDef(name) | ast.Name(name, ast.Store()):
                names.add(name)
            case ast.alias(name, other):
                names.add(other or name)
            case _:
                pass
    return names
