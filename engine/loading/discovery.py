"""Finding the DAG files in a folder."""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import translate
from pathlib import Path

Signature = tuple[int, int, int] | None
"""What tells one version of a file from the next. None if the file is not there."""
_Rule = Callable[[str], object]


def signature(path: str) -> Signature:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino


def is_archive(path: str) -> bool:
    """Airflow loads the DAG files at the top of a zip file."""
    return path.lower().endswith((".zip", ".egg", ".whl"))


class Finder:
    def __init__(self, folder: str, skip: str = "", globs: bool = False, safe_mode: bool = True) -> None:
        self._folder, self._skip, self._globs, self._safe_mode = folder, skip, globs, safe_mode
        self._verdicts: dict[str, tuple[Signature, bool]] = {}

    def find(self) -> list[str]:
        """The Python files that look like DAG files and that no `.airflowignore` rules out."""
        if os.path.isfile(self._folder):
            return [self._folder]
        known, verdicts = self._verdicts, dict[str, tuple[Signature, bool]]()
        for path in self._walk(self._folder, [], set()):
            version = signature(path)
            verdicts[path] = (
                known[path]
                if path in known and known[path][0] == version
                else (version, self._is_dag_file(path))
            )
        self._verdicts = verdicts
        return sorted(path for path, (_, wanted) in self._verdicts.items() if wanted)

    def _walk(self, folder: str, rules: list[_Rule], visited: set[str]) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in visited:
            return
        visited.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            return
        names = {entry.name for entry in entries}
        if "pyvenv.cfg" in names and folder != self._folder:
            return
        if ".airflowignore" in names:
            rules = [*rules, *self._read_rules(folder)]
        for entry in entries:
            if (
                entry.name.startswith(".")
                or entry.name == "__pycache__"
                or any(rule(entry.path) for rule in rules)
            ):
                continue
            if entry.is_dir():
                if entry.path != self._skip:
                    yield from self._walk(entry.path, rules, visited)
            elif entry.name.endswith(".py") and entry.is_file():
                yield entry.path

    def _read_rules(self, folder: str) -> Iterator[_Rule]:
        """Regular expressions, as in Airflow 2. A line that is none, or any under Airflow 3, is a glob."""
        try:
            text = Path(folder, ".airflowignore").read_text("utf-8-sig", "replace")
        except OSError:
            return
        for line in text.splitlines():
            if not (line := line.partition("#")[0].strip()):
                continue
            try:
                pattern = None if self._globs else re.compile(line)
            except re.error:
                pattern = None
            pattern = pattern or re.compile("(^|/)" + translate(line.removeprefix("**/").strip("/")))
            yield lambda path, search=pattern.search: search(path[len(folder) + 1 :])

    def _is_dag_file(self, path: str) -> bool:
        """Airflow's safe mode: helper modules and scripts in the folder are not run."""
        try:
            text = Path(path).read_bytes().replace(b"\0", b"").lower()  # so that UTF-16 gets its error
        except OSError:
            return True  # loading it says what is wrong
        return not self._safe_mode or (
            (b"airflow" in text or b"tideloop" in text) and (b"dag" in text or b"asset" in text)
        )
