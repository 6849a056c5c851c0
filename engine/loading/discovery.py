"""Finding the DAG files in a folder."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

from ..model.files import Signature, signature
from ..model.settings import Settings
from .archives import is_archive, top_modules
from .ignoring import Rule, Syntax, is_ignored, read_rules

_Rules = dict[Syntax, list[Rule]]
"""The rules so far, in each syntax under which the walk has come this far."""
_DEEPEST = 200
"""Folders below this depth are not searched, since the walk would run out of stack."""


def looks_like_dags(source: bytes) -> bool:
    """Whether Airflow's safe mode would run a file with this text."""
    text = _plain(source)
    return (b"airflow" in text or b"tideloop" in text) and (b"dag" in text or b"asset" in text)


def _plain(source: bytes) -> bytes:
    return source.replace(b"\0", b"").lower()  # so that UTF-16 gets its error


def misnamed(shown_path: str) -> str:
    """The error of a DAG file whose path is not UTF-8, and so can be neither stored nor shown as it is."""
    return f"{shown_path}: The file's path is not UTF-8. Rename it, for example with `convmv`."


class Finder:
    def __init__(self, folder: str, settings: Settings, safe_mode: bool = True) -> None:
        self._folder = folder
        self._home = settings.home
        self._safe_mode = safe_mode and settings.airflow.dag_discovery_safe_mode
        self._plugins = settings.import_folders(folder)[1]
        self._syntax: Syntax | None = _chosen_syntax(settings)
        self._verdicts: dict[str, tuple[Signature, Syntax | None]] = {}

    def find(self) -> list[str]:
        """The files that look like DAG files and that no `.airflowignore` rules out."""
        if os.path.isfile(self._folder):
            return [self._folder]
        known = self._verdicts
        verdicts = dict[str, tuple[Signature, Syntax | None]]()
        found = list[str]()
        rules: _Rules = {self._syntax: []} if self._syntax else {"regexp": [], "glob": []}
        for path, allowed in self._walk(self._folder, "", rules, set()):
            version = signature(path)
            verdicts[path] = (
                known[path] if path in known and known[path][0] == version else (version, self._judge(path))
            )
            if verdicts[path][1] in allowed:
                found.append(path)
        self._verdicts = verdicts
        return sorted(found)

    def find_all(self) -> list[str]:
        """Find the DAG files, and the plugins too.

        Those are loaded only so that their errors are reported.
        """
        found = self.find()
        if not os.path.isfile(self._folder):
            modules = (
                path for path, _ in self._walk(self._plugins, "", {self._syntax or "regexp": []}, set())
            )
            found += (
                path for path in modules if path.endswith(".py") and b"AirflowPlugin" in (_read(path) or b"")
            )
        return list(dict.fromkeys(found))

    def _walk(
        self, folder: str, prefix: str, rules: _Rules, visited: set[str]
    ) -> Iterator[tuple[str, _Rules]]:
        if (real := os.path.realpath(folder)) in visited or prefix.count("/") > _DEEPEST:
            return
        visited.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            return
        names = {entry.name for entry in entries}
        if "pyvenv.cfg" in names and prefix:
            return
        if ".airflowignore" in names and (text := _read(f"{folder}/.airflowignore")):
            lines = os.fsdecode(text.removeprefix(BOM_UTF8))  # as the names that it is matched against
            rules = {each: rules[each] + read_rules(lines, prefix, each, not self._syntax) for each in rules}
        for entry in entries:
            name = entry.name
            # The entry's own method is quicker, but raises at a link to itself.
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            if name.startswith(".") or name == "__pycache__" or entry.path == self._home:
                continue
            if not (is_folder or ((name.endswith(".py") or is_archive(name)) and os.path.isfile(entry))):
                continue
            allowed: _Rules = {
                each: own for each, own in rules.items() if not is_ignored(own, prefix + name, is_folder)
            }
            if allowed and is_folder:
                yield from self._walk(entry.path, f"{prefix}{name}/", allowed, visited)
            elif allowed:
                yield entry.path, allowed

    def _judge(self, path: str) -> Syntax | None:
        """The syntax that applies to a DAG file: with none chosen, that of the Airflow it was written for.

        None for any other file. As in Airflow's safe mode, helper modules and scripts are not run.
        """
        sources = _sources_in(path) if is_archive(path) else [_read(path)]
        for source in sources:
            if source is None:  # loading it says what is wrong
                return self._syntax or "regexp"
            if not self._safe_mode or looks_like_dags(source):
                return self._syntax or ("glob" if b"airflow.sdk" in _plain(source) else "regexp")
        return None


def _chosen_syntax(settings: Settings) -> Syntax | None:
    by_version: dict[int | None, Syntax] = {2: "regexp", 3: "glob"}
    return settings.dag_ignore_file_syntax or by_version.get(settings.airflow_version)


def _read(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes() if os.path.isfile(path) else None  # A named pipe would block.
    except OSError:
        return None


def _sources_in(archive: str) -> Iterator[bytes | None]:
    from zipfile import BadZipFile

    try:
        yield from (source for _, source in top_modules(archive))
    except BadZipFile:
        return
    except Exception:  # it is locked or damaged, and may hold a DAG
        yield None
