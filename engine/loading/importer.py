"""Importing a DAG file, and the modules beside it, as if for the first time."""

import hashlib
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from importlib import import_module, machinery
from importlib.util import module_from_spec, spec_from_file_location
from types import CodeType, ModuleType
from typing import NamedTuple
from zipimport import zipimporter

from ..authoring.dag import DAG
from ..authoring.describe import describe
from ..authoring.host import HOST, current_host
from ..authoring.scope import DECLARED, OPEN_GROUPS
from ..imports.plugins import NO_LINKS, plugin_folders, plugin_links
from ..model.errors import AirflowException, DefinitionError, format_error
from ..model.errors import describe as describe_error
from ..model.files import Signature, signature
from ..model.schemas import import_checker
from ..model.specs import DagSpec
from .archives import ArchivePaths, MemberLoader, is_archive, top_modules
from .discovery import looks_like_dags
from .own_code import OwnSourceLoader, is_installed, own_folders
from .policies import apply_policies, load_policies


class _SiblingLoader(OwnSourceLoader):
    """Loads a module of the team's, and notes it if DAG code is what imports it."""

    def get_code(self, fullname: str) -> CodeType:
        if _is_loading.get() or HOST.get() is not None or self.path.startswith(tuple(own_folders)):
            _imported[fullname] = self.path, signature(self.path)
        return super().get_code(fullname)


class _ArchiveFinder(zipimporter):
    """Does the same for the modules that are packaged with a DAG file."""

    def get_code(self, fullname: str) -> CodeType:
        _imported[fullname] = self.archive, signature(self.archive)
        return super().get_code(fullname)


_imported: dict[str, tuple[str, Signature]] = {}
"""The team's modules that DAG files and tasks have imported, with their files. A host program's are not among them."""
_is_loading = ContextVar("is_loading", default=False)


class Declared(NamedTuple):
    dags: list[DAG]
    rejections: list[BaseException]
    """Why cluster policies have rejected the file's other DAGs, and why the other files of an archive do not load."""


class Importer:
    """Loads DAG files, so that each load sees the present code of the team's own modules."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders
        """The DAG folder first, then any other whose modules DAG files may import."""
        self._archives = ArchivePaths()

    @contextmanager
    def installed(self) -> Generator[None]:
        """Put Airflow's names and the folders within reach of `import`."""
        from ..imports import hook  # it reads the tables, which the daemon may never need

        with hook.installed():
            added = [folder for folder in dict.fromkeys(self._folders) if folder not in sys.path]
            sys.path += added
            plugin_folders.extend(self._folders[1:2])
            own_folders.extend(f"{folder}/" for folder in self._folders)
            sys.path_hooks.insert(0, self._finder_for)
            self._forget_finders(sys.path)
            try:
                yield
            finally:
                self.forget_modules()
                self._archives.clear()
                sys.path_hooks.remove(self._finder_for)
                for folder in self._folders:
                    own_folders.remove(f"{folder}/")
                for folder in self._folders[1:2]:
                    plugin_folders.remove(folder)
                for folder in added:
                    with suppress(ValueError):
                        sys.path.remove(folder)

    def load(self, path: str) -> Declared:
        """Run a DAG file, and apply the policies to its DAGs. Call `forget_modules` first, for their new code."""
        self._archives.arrange_for(path)
        if not is_archive(path):
            return self._load_module(path, OwnSourceLoader(self._module_name(path), path))
        is_safe_mode = current_host().settings.airflow.dag_discovery_safe_mode
        found = Declared([], [])
        for name, source in top_modules(path):
            if is_safe_mode and not looks_like_dags(source):
                continue
            member = f"{path}/{name}"
            try:
                dags, rejections = self._load_module(
                    path, MemberLoader(self._module_name(member), member, source)
                )
            except (Exception, SystemExit) as error:
                dags, rejections = [], [error]
            found.dags.extend(dag for dag in dags if dag not in found.dags)
            found.rejections.extend(rejections)
        return found

    def _module_name(self, path: str) -> str:
        relative = os.path.relpath(path, self._folders[0])
        stem = re.sub(r"\W", "_", os.path.basename(path).removesuffix(".py"))
        return f"dag_{hashlib.sha1(os.fsencode(relative), usedforsecurity=False).hexdigest()[:8]}_{stem}"

    def _load_module(self, path: str, loader: OwnSourceLoader) -> Declared:
        """Run one module, whose DAGs then belong to the file at `path`."""
        name = loader.name
        spec = spec_from_file_location(name, loader.path, loader=loader)
        assert spec is not None
        # Only its own reload replaces a DAG file's module: XCom finds the file's classes through it.
        module = sys.modules[name] = module_from_spec(spec)
        declared: list[DAG] = []
        declaring = DECLARED.set(declared)
        opening = OPEN_GROUPS.set(())
        loading = _is_loading.set(True)
        try:
            policies = load_policies(self._folders, _SiblingLoader)
            loader.exec_module(module)
        finally:
            _is_loading.reset(loading)
            DECLARED.reset(declaring)
            OPEN_GROUPS.reset(opening)
        named = [value for value in vars(module).values() if issubclass(type(value), DAG)]
        dags: list[DAG] = list(dict.fromkeys([*declared, *named]))
        dags = list(dict.fromkeys([*dags, *(subdag for dag in dags for subdag in dag.subdags)]))
        found = Declared([], [])
        for dag in dags:
            dag.fileloc = path  # also for one that a factory in another module made
            try:
                if apply_policies(policies, dag):
                    found.dags.append(dag)
            except AirflowException as error:
                found.rejections.append(error)
        return found

    def import_current(self, name: str) -> ModuleType:
        """Import a module, from the team's code as it is now."""
        if has_edited_modules():
            self.forget_modules()
        else:
            self._forget_finders(sys.path_importer_cache)  # They may not know a new file.
        return import_module(name)

    def _finder_for(self, path: str) -> machinery.FileFinder | zipimporter:
        if self._archives.hold(path):
            return _ArchiveFinder(path)
        if is_installed(os.path.abspath(path)) or not os.path.isdir(path):
            raise ImportError("not a folder of DAG modules")
        extensions = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)
        sources = (_SiblingLoader, machinery.SOURCE_SUFFIXES)
        compiled = (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES)
        return machinery.FileFinder(path, extensions, sources, compiled)

    def _forget_finders(self, paths: Iterable[str]) -> None:
        for path in list(paths):
            if not is_installed(str(path)):
                sys.path_importer_cache.pop(path, None)

    def forget_modules(self) -> None:
        """Drop the team's modules, so that the next import runs them anew. One that is being imported stays."""
        self._forget_finders(sys.path_importer_cache)
        for name in _imported.copy():
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if not getattr(spec, "_initializing", False):
                _imported.pop(name, None)
                sys.modules.pop(name, None)
                # `from package import module` would find the old module on its package.
                package, _, child = name.rpartition(".")
                getattr(sys.modules.get(package), "__dict__", {}).pop(child, None)


def has_edited_modules() -> bool:
    """Say whether any of the team's modules has changed since it was imported into this process."""
    return any(signature(path) != seen for path, seen in _imported.copy().values())


def is_dag_module(name: str) -> bool:
    return bool(re.match(r"dag_[0-9a-f]{8}_", name))


class Described(NamedTuple):
    dags: dict[str, DAG]
    specs: list[DagSpec]
    error: str | None
    """What is wrong with the file. Its sound DAGs are there all the same."""


def load_and_describe(
    importer: Importer,
    path: str,
    watching: Callable[[], AbstractContextManager[object]] = nullcontext,
    *,
    with_links: bool = True,
) -> Described:
    """Load a file and describe its DAGs. Errors are returned, and not raised.

    Without `with_links` the plugins are not searched, which an attempt's own load has no need of.
    """
    if _imported:
        importer.forget_modules()
    try:
        with watching():
            dags, rejections = importer.load(path)
            if any(param.schema for dag in dags for param in dag.params.values()):
                import_checker()  # Describing needs it, and is not watched.
    except BaseException as error:  # a file may call sys.exit()
        return Described({}, [], explain(error, path))
    sound: dict[str, DAG] = {}
    specs: list[DagSpec] = []
    errors = [explain(error, path) for error in rejections]
    plugins = plugin_links() if with_links and dags else NO_LINKS
    for dag in dags:
        try:
            if dag.dag_id in sound:
                raise DefinitionError(f"The DAG id {dag.dag_id!r} is used twice. Give each DAG its own.")
            specs.append(describe(dag, plugins=plugins))
            sound[dag.dag_id] = dag
        except Exception as error:
            errors.append(explain(error, path))
    return Described(sound, specs, "\n".join(errors) or None)


def explain(error: BaseException, path: str) -> str:
    """Describe a load's error: one line with the file, the line and the cause, and then the traceback."""
    if is_archive(path):
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        files.append(error.filename or "" if isinstance(error, SyntaxError) else "")
        path = next((file for file in files if file.startswith(f"{path}/")), path)
    lines = [
        line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path
    ]
    cause = describe_error(error)
    if isinstance(error, SyntaxError) and error.filename == path and error.lineno:
        lines.append(error.lineno)
    if isinstance(error, SystemExit):
        cause = f"The file called exit({error.code!r}) as it loaded. Move that under `if __name__ == '__main__':`."
    elif isinstance(error, SyntaxError | ValueError) and re.search(
        "null bytes|'utf-8' codec|Non-UTF-8", cause
    ):
        cause += " Save the file as UTF-8."
    elif isinstance(error, ImportError) and (error.name or "").partition(".")[0] == "airflow":
        if missing := re.match(r"cannot import name '(\w+)'", str(error)):
            cause = f"ImportError: {why_missing(str(error.name), missing[1])}"
        elif lines:
            statement = linecache.getline(path, lines[-1])
            if whole := re.search(r"airflow[\w.]+( import \w+)?", statement):
                cause += f" The file asks for {whole[0].replace(' import ', '.')}."
    if not lines:
        return f"{path}: {cause}"
    return f"{path}:{lines[-1]}: {cause}\n{format_error(error)}".rstrip()


def why_missing(module: str, name: str) -> str:
    """What the module says of a name that it lacks. `from module import name` drops those words."""
    try:
        getattr(sys.modules.get(module), name)
    except AttributeError as error:
        return str(error)
    return f"{module} did not have {name} when it was asked for."
