"""Requirements and constraints files, read as pip reads them."""

import codecs
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ...model.errors import TideloopError
from ...model.files import ENCODING
from ...model.masking import redact_urls
from .pip_settings import OptionParser, PipSettings

_CONTINUATION = re.compile(r"^((?!\s*#).*)\\\n", re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")


@dataclass
class Wanted:
    """What to install and from where, with every file read."""

    settings: PipSettings
    requirements: list[str] = field(default_factory=list[str])
    constraints: list[str] = field(default_factory=list[str])
    skips_constraints: bool = False
    """The constraints that a file includes are not read. They often have to be downloaded."""

    def read_requirements(self, place: str) -> None:
        self._read(place, self.requirements, ())

    def read_constraints(self) -> None:
        """Read the files that the settings name. Call it before any other file is read."""
        while self.settings.constraint:
            self._read(self.settings.constraint.pop(0), self.constraints, ())

    def _read(self, place: str, into: list[str], includers: tuple[str, ...]) -> None:
        if place in includers:
            raise TideloopError(f"{redact_urls(place)} includes itself. Remove that line.")
        for line in _lines(_contents(place, self.settings)):
            if not line.startswith("-") or line.startswith(("-e", "--editable")):
                into.append(line)
                continue
            parser = OptionParser()
            parser.add_argument("--requirement", "-r")
            parser.add_argument("--constraint", "-c")
            included, options = parser.parse_known_args(shlex.split(line))
            if included.requirement:
                self._read(_beside(place, included.requirement), self.requirements, (*includers, place))
            if included.constraint and not self.skips_constraints:
                self._read(_beside(place, included.constraint), self.constraints, (*includers, place))
            self._apply(options, place)

    def _apply(self, options: list[str], place: str) -> None:
        settings = self.settings
        if any(option.startswith(("-i", "--index-url")) for option in options):
            settings.extra_index_url = []  # in a file, an index replaces all that came before it
        known_links = len(settings.find_links)
        if unknown := settings.take(options):
            raise TideloopError(
                f"Tideloop does not support {redact_urls(unknown[0])} in {redact_urls(place)}. Remove it."
            )
        for number, link in enumerate(settings.find_links[known_links:], known_links):
            if os.path.exists(_beside(place, link)):
                settings.find_links[number] = _beside(place, link)


def parse(line: str) -> Requirement | None:
    """The requirement on a line, with its name in normal form. None for a bare path or address."""
    try:
        requirement = Requirement(re.split(r"\s+--", line)[0])
    except InvalidRequirement:
        return None
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def applies(requirement: Requirement) -> bool:
    """Whether it holds on this Python, with no extras asked for."""
    return requirement.marker is None or requirement.marker.evaluate({"extra": ""})


def local_path(place: str) -> Path | None:
    """The file or folder that a path or a `file:` address names. None for any other address."""
    address = urlsplit(place)
    if address.scheme == "file":
        return Path(unquote(address.path))
    return None if "://" in place else Path(place).expanduser()


def _beside(place: str, name: str) -> str:
    if "://" in place or "://" in name:
        return urljoin(place, name)
    return os.path.abspath(os.path.join(os.path.dirname(place), name))


def _lines(contents: bytes) -> list[str]:
    is_utf16 = contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # from PowerShell's `>`
    text = contents.decode("utf-16" if is_utf16 else ENCODING, "replace")
    text = _CONTINUATION.sub(r"\1", "\n".join([*text.splitlines(), ""]))
    lines = (_COMMENT.sub("", line).strip() for line in text.splitlines())
    return [_VARIABLE.sub(lambda found: os.environ.get(found[1], found[0]), line) for line in lines if line]


def _contents(place: str, settings: PipSettings) -> bytes:
    path = local_path(place)
    try:
        return _download(place, settings) if path is None else path.read_bytes()
    except OSError as error:
        raise TideloopError(redact_urls(f"Could not read {place}: {error.strerror or error}.")) from None


def _download(url: str, settings: PipSettings) -> bytes:
    import requests

    address = urlsplit(url)
    is_trusted = {address.hostname, f"{address.hostname}:{address.port}"} & set(settings.trusted_host)
    proxy = settings.proxy_url()
    response = requests.get(
        url,
        verify=False if is_trusted else settings.authorities() or True,
        cert=settings.identity(),
        proxies={"http": proxy, "https": proxy} if proxy else None,
        timeout=float(settings.timeout or 15),
    )
    response.raise_for_status()
    return response.content
