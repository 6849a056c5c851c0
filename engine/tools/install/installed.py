"""The packages that this Python has, and what they need of each other."""

import email
import shutil
import sys
import sysconfig
from collections.abc import Container, Generator, Iterable, Mapping
from contextlib import contextmanager
from email.message import Message
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from .requirement_files import applies, parse


class Installed:
    """A snapshot of the installed packages. All names are in their normal form."""

    def __init__(self) -> None:
        self._packages = _packages_in(sys.path)
        folders = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
        self.local = set(_packages_in(list(folders)))
        """Those in the environment itself, and not in one that it borrows from."""

    def has(self, name: str) -> bool:
        return name in self._packages

    def version(self, name: str) -> str:
        return self._packages[name]["Version"]

    def needs(self, name: str) -> list[Requirement]:
        """What a package requires on this Python, without its extras."""
        lines: list[str] = self._packages[name].get_all("Requires-Dist", []) if self.has(name) else []
        return [need for need in map(_need_here, lines) if need]

    def descriptions(self) -> dict[str, str]:
        """For each package, the part of its metadata that an installer reads."""
        return {
            name: description(
                name,
                facts["Version"],
                facts.get_all("Requires-Dist", []),
                facts.get_all("Provides-Extra", []),
            )
            for name, facts in self._packages.items()
        }

    def closure(self, name: str) -> set[str]:
        """A package, and all that it needs directly or not."""
        found: set[str] = set()
        pending = {name}
        while pending:
            found |= pending
            pending = {need.name for each in pending for need in self.needs(each)} - found
        return found

    def unmet(self, ignored: Container[str]) -> set[str]:
        """A sentence for each need that an installed version fails."""
        return {
            f"{name} needs {need.name}{need.specifier}, and {self.version(need.name)} is now installed."
            for name in self._packages
            for need in self.needs(name)
            if need.name not in ignored
            and self.has(need.name)
            and not need.specifier.contains(self.version(need.name), prereleases=True)
        }


def description(name: str, version: str, needs: Iterable[str] = (), extras: Iterable[str] = ()) -> str:
    """The text of a METADATA file."""
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {need}" for need in needs]
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join([*lines, ""])


@contextmanager
def assuming(packages: Mapping[str, str], folder: Path) -> Generator[None]:
    """While the block runs, an installer finds these packages in `folder`, unless it has them already."""
    made: list[Path] = []
    for name in packages.keys() - _packages_in([str(folder)]).keys():
        version = email.message_from_string(packages[name])["Version"]
        record = folder / f"{name.replace('-', '_')}-{version}.dist-info"
        record.mkdir(parents=True)
        made.append(record)
        (record / "METADATA").write_text(packages[name], "utf-8")
        (record / "RECORD").write_text(f"{record.name}/METADATA,,\n{record.name}/RECORD,,\n")
    try:
        yield
    finally:
        for record in made:
            if not (record / "INSTALLER").exists():  # or else the real one has taken its place
                shutil.rmtree(record, ignore_errors=True)


def _packages_in(folders: list[str]) -> dict[str, Message]:
    """Find the packages in these folders, by name. Of two copies, take the one that an import would."""
    metadata.MetadataPathFinder().invalidate_caches()
    packages: dict[str, Message] = {}
    for distribution in metadata.distributions(path=folders):
        # An old `.egg-info` may be the file itself.
        text = next(filter(None, map(distribution.read_text, ("METADATA", "PKG-INFO", ""))), "")
        facts = _parse_headers(text.partition("\n\n")[0])
        if "Name" in facts:
            packages.setdefault(canonicalize_name(facts["Name"]), facts)
    return packages


@cache
def _parse_headers(text: str) -> Message:
    """An install looks at every package several times, and the long descriptions are most of the text."""
    return email.message_from_string(text)


@cache
def _need_here(line: str) -> Requirement | None:
    need = parse(line)
    return need if need and applies(need) else None
